"""A loop that collects, trains and saves is killed at its writes, and run again."""

import warnings
from pathlib import Path

import pytest
import torch

import stable_world as sw
from tests.evaluate.test_kept_after_kills import is_killed
from tests.toys import assert_same_data, run_script, world_of


def online(folder):
    """With a random first round, and checkpoints that are rarer than rounds."""
    torch.manual_seed(0)
    model, buffer = torch.nn.Linear(2, 2), folder / "buffer"
    optimizer = torch.optim.Adam(model.parameters(), 0.05)

    def explore(infos):
        mean = model(torch.from_numpy(infos["observation"][:, -1])).detach()
        return (mean + torch.randn_like(mean)).tanh().double().numpy(), {"mean": mean.numpy()}

    with sw.Logger({}, folder / "run") as logger, world_of() as world:
        replay = sw.data.Transitions(buffer, ["observation"])
        first = (
            logger.load_last_training_state(model, optimizer).step if logger.has_checkpoint else 0
        )
        for round in range(first, 5):
            world.set_policy(explore if round else sw.policy.RandomPolicy())
            world.record_dataset(buffer, steps=20, seed=0, round=round)
            batch = {k: torch.tensor(v) for k, v in replay.sample(16, seed=round).items()}
            seen = batch["observation"] + torch.randn(2)
            optimizer.zero_grad()
            (model(seen) - batch["action"]).square().mean().backward()
            optimizer.step()
            if round % 3 == 2:
                logger.save_checkpoint(round + 1, model, optimizer)
    torch.save(model.state_dict(), folder / "weights.pt")


def sweep(folder, stride):
    """In a process of its own, since it forks. Each run is a fork, and so knows of no other."""
    warnings.simplefilter("error", sw.errors.StableWorldWarning)
    torch.set_num_threads(1)
    online(Path(folder, "warm"))  # The forks then have nothing to import.
    whole = Path(folder, "whole")
    assert not is_killed(online, whole, -1)
    kills = 0
    while is_killed(online, out := Path(folder, str(kills)), at := 1 + kills * stride):
        is_killed(online, out, at % 23)
        assert not is_killed(online, out, -1)
        assert_same_data(out / "buffer.h5", whole / "buffer.h5")
        weights, unbroken = (torch.load(each / "weights.pt") for each in (out, whole))
        assert all(weights[name].equal(unbroken[name]) for name in unbroken), at
        kills += 1
    print(kills)


@pytest.mark.parametrize(
    "stride", [pytest.param(71, marks=pytest.mark.long), pytest.param(3, marks=pytest.mark.slow)]
)
def test_a_killed_loop_ends_with_the_data_and_weights_of_an_unbroken_one(stride, tmp_path):
    source = f"""
        from tests.record.test_rounds_after_kills import sweep
        sweep({str(tmp_path)!r}, {stride})
    """
    assert int(run_script(tmp_path, source)) > 150 // stride
