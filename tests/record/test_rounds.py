import functools
import itertools
import random
import shutil
import time

import gymnasium as gym
import h5py
import numpy as np
import psutil
import pytest

import stable_world as sw
from stable_world.cli.main import main
from stable_world.core.seeding import EVALUATION_SEED, glimpse_global_generators
from stable_world.errors import DatasetError, StableWorldWarning, UsageError
from stable_world.provenance import positions
from stable_world.record import rounds
from tests.toys import assert_same_data, columns, record, world_of

WEIGHTS = np.random.default_rng(0).normal(0, 0.3, (9, 2, 2))


def linear(weights, scale=1.0):
    return lambda infos: (np.tanh(infos["observation"][:, -1] @ weights) * scale, {"value": [1, 2]})


def in_round(number, episodes=2, policy=None, name="buffer", **call):
    world = {key: call.pop(key) for key in ("seed", "extra", "num_envs") if key in call}
    return record(name, episodes, policy=policy, call={"round": number} | call, **world)


def learn(numbers, weights=WEIGHTS, policy=linear, **call):
    """Round 0 is random, and each later one has its own weights."""
    for number in numbers:
        path = in_round(number, policy=policy(weights[number]) if number else None, **call)
    return path


def count(name="buffer", **arguments):
    return len(sw.data.DatasetReader(name, **arguments).lengths)


@pytest.fixture
def restart(monkeypatch):
    """Forgets what a new process would not know."""

    def forget():
        monkeypatch.setattr(positions, "_positions", {})
        monkeypatch.setattr(rounds, "_earliest_asked", {})

    return forget


def test_no_two_rounds_share_a_seed_and_none_has_an_evaluations():
    numbers = [*range(3000), *range(rounds.MAX_ROUND - 3000, rounds.MAX_ROUND + 1)]
    blocks = [rounds.round_seeds(random.getrandbits(62), number) for number in numbers]
    assert all(one.stop <= other.start for one, other in itertools.pairwise(blocks))
    assert blocks[-1].stop <= EVALUATION_SEED


def test_ten_training_seeds_share_no_episode():
    for number in range(2000):
        assert np.diff(sorted(rounds.round_seeds(n, number).start for n in range(10))).min() > 1000


def test_an_episode_depends_on_its_seed_round_and_number_alone():
    in_round(0, 5)
    long = sw.data.HDF5Dataset(in_round(3, None, steps=30, num_envs=3))
    alone = sw.data.HDF5Dataset(in_round(3, 2, name="alone"))
    for key in ("seed", "observation", "action", "id"):
        np.testing.assert_array_equal(long.load_episode(6)[key], alone.load_episode(1)[key])


@pytest.mark.parametrize("mode", ["resume", "append"])
@pytest.mark.parametrize("seed", [0, None])
def test_a_round_is_recorded_once(mode, seed, restart):
    before = learn(range(3), mode=mode, seed=seed).read_bytes()
    restart()
    assert learn(range(3), mode=mode, seed=seed).read_bytes() == before
    assert len({run["base_seed"] for run in sw.data.DatasetReader("buffer").metadata["runs"]}) == 1


def test_overwrite_starts_again_only_in_the_first_round(restart):
    learn(range(4))
    assert count(learn(range(3), WEIGHTS + 1, mode="overwrite"), round="latest") == 6
    restart()
    assert count(learn([2, 3], WEIGHTS + 1, mode="overwrite")) == 8


def test_only_the_last_round_can_grow():
    in_round(0), in_round(2)
    in_round(0, name="whole")
    assert_same_data(in_round(2, 4), in_round(2, 4, name="whole"))
    for number, episodes, words in [(0, 3, "less than"), (2, 3, "more than"), (1, 2, "left out")]:
        with pytest.raises(DatasetError, match=words):
            in_round(number, episodes)


def test_a_lost_buffer_is_noticed():
    learn(range(2)).unlink()
    with pytest.raises(DatasetError, match="follows round 1, which is missing"):
        in_round(2)


def test_rejected_and_failed_episodes_are_made_up_for():
    def extra(seed, step):
        if seed % 7 == 0 and step == 2:
            raise ValueError("broken")
        return {"success": seed % 2 == 0}

    call = {"extra": extra, "keep": "success", "on_error": "continue"}
    with pytest.warns(StableWorldWarning, match="The env failed"):
        reader = sw.data.DatasetReader(in_round(1, 8, **call))
    wanted = (seed for seed in rounds.round_seeds(0, 1) if seed % 2 == 0 and seed % 7)
    assert reader.seeds().tolist() == list(itertools.islice(wanted, 8))
    assert count(in_round(1, 8, **call)) == 8


@pytest.mark.parametrize("policy", [linear, lambda w: functools.partial(act, w)])
def test_a_script_with_its_own_checkpoint_carries_on_with_weights_that_drifted(policy, restart):
    learn(range(4), policy=policy)
    restart()
    with pytest.warns(StableWorldWarning, match="would now record otherwise"):
        learn([2], WEIGHTS * 1.001, policy)
    with pytest.warns(StableWorldWarning, match="would now record otherwise"):
        in_round(3, 3, policy(WEIGHTS[3] * 1.001))
    assert count(round="latest") == 9


def act(weights, infos):
    return np.tanh(infos["observation"][:, -1] @ weights)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"weights": WEIGHTS * 1.3}, "round 1 already, with other episodes"),
        ({"weights": WEIGHTS * 1.0001}, "other episodes"),
        ({"policy": functools.partial(linear, scale=0.5)}, "other episodes"),
        ({"policy": lambda w: lambda infos: (act(w, infos), {"value": [1, 3]})}, "other episodes"),
        ({"seed": 1}, "base_seed was 0"),
        ({"options": {"hard": True}}, "options was"),
        ({"extra": lambda seed, step: None}, "other settings: env"),
    ],
)
def test_another_experiment_is_refused(changes, words, restart):
    learn(range(3))
    restart()
    with pytest.raises(DatasetError, match=words):
        learn(range(3), **changes)


def test_a_version_does_not_hide_other_weights(restart):
    def versioned(weights):
        (policy := linear(weights)).version = 1
        return policy

    for _ in range(2):
        learn(range(2), policy=versioned)
        restart()
    with pytest.raises(DatasetError, match="other episodes"):
        learn(range(2), WEIGHTS + 1, versioned)


def test_other_code_that_gives_the_same_episodes_carries_on(restart):
    def edited(weights):
        return lambda infos: (act(weights, infos), {"value": [1, 2]})

    learn(range(3)), learn(range(2), name="whole")
    restart()
    learn(range(2), policy=edited)
    path = in_round(2, 5, edited(WEIGHTS[2]))
    assert_same_data(path, in_round(2, 5, linear(WEIGHTS[2]), name="whole"))


def test_a_script_that_resumes_between_collecting_and_training_reads_what_it_did(tmp_path, restart):
    import torch

    model = torch.nn.Linear(1, 1)
    with sw.Logger({}, tmp_path) as logger:
        learn(range(2))
        logger.save_checkpoint(1, model, None)
        learn([2, 3])
    restart()
    with sw.Logger({}, tmp_path) as logger:
        logger.load_last_training_state(model, None)
        assert count() == 4
        assert count(learn([1], WEIGHTS + 1)) == 4


def test_a_loop_that_forgets_to_count_is_refused(tmp_path):
    with sw.Logger({}, tmp_path):
        in_round(0, policy=linear(WEIGHTS[0]))
        with pytest.raises(DatasetError, match="give each round its own number"):
            in_round(0, policy=linear(WEIGHTS[1]))
        assert count(in_round(0, policy=linear(WEIGHTS[1]), same_policy=True)) == 2


def test_only_the_run_that_recorded_may_have_any_weights(tmp_path, restart):
    with sw.Logger({"lr": 1}, tmp_path / "run"):
        learn(range(3))
    for config, folder in [({"lr": 2}, "run"), ({"lr": 1}, "other"), ({"lr": 1}, "other")]:
        restart()
        with (
            sw.Logger(config, tmp_path / folder),
            pytest.raises(DatasetError, match="other episodes"),
        ):
            learn(range(3), WEIGHTS + 1)
    restart()
    with sw.Logger({"lr": 1}, tmp_path / "run"):
        assert count() == 0
        with pytest.warns(StableWorldWarning, match="would now record otherwise"):
            assert count(learn(range(4), WEIGHTS + 1)) == 8


class Agent:
    """Holds all of a run, with values that decide no episode."""

    def __init__(self, folder, **config):
        import torch

        self.logger, self.replay = sw.Logger(config, folder), sw.data.Transitions("buffer")
        self.model, self.weights, self.began = torch.nn.Linear(1, 1), WEIGHTS, time.time()

    def get_action(self, infos):
        return act(self.weights[0], infos)

    def learn(self, numbers):
        return [count(in_round(number, policy=self)) for number in numbers]


def test_an_agent_that_holds_its_run_may_be_edited_and_given_more_rounds(tmp_path, restart):
    with (agent := Agent(tmp_path, rounds=2)).logger:
        agent.learn(range(2))
    restart()
    edited = type("Agent", (Agent,), {"update": lambda self: None})
    with (agent := edited(tmp_path, rounds=3)).logger:
        assert count() == 0
        assert agent.learn(range(3)) == [2, 4, 6]
    assert "changes_policy" not in sw.data.DatasetReader("buffer").metadata["runs"][0]


def test_a_resumed_run_trusts_its_own_rounds_and_no_others(tmp_path, restart):
    with (agent := Agent(tmp_path / "run")).logger as logger:
        agent.learn([0])
        logger.save_checkpoint(1, agent.model, None)
        agent.learn([1])
    restart()
    with (other := Agent(tmp_path / "other")).logger:
        other.learn(range(3))
    restart()
    with (agent := Agent(tmp_path / "run")).logger as logger:
        logger.load_last_training_state(agent.model, None)
        agent.weights = WEIGHTS * 1.001
        assert agent.learn([1]) == [4]
        with pytest.raises(DatasetError, match="round 2 already"):
            agent.learn([2])


def test_a_checkpoint_does_not_go_on_with_a_buffer_that_another_run_overwrote(tmp_path, restart):
    for name in ("first", "second"):
        with (agent := Agent(tmp_path / name)).logger as logger:
            learn(range(2), mode="overwrite")
            logger.save_checkpoint(2, agent.model, None)
    restart()
    with sw.Logger({}, tmp_path / "first") as logger:
        logger.load_last_training_state(agent.model, None)
        with pytest.raises(DatasetError, match="Another run has recorded round 1"):
            learn([2])


def test_a_run_that_is_moved_with_its_buffer_reads_what_it_did(tmp_path, restart):
    with (agent := Agent(tmp_path / "old")).logger as logger:
        learn(range(2), name=tmp_path / "old/buffer")
        logger.save_checkpoint(2, agent.model, None)
        learn([2], name=tmp_path / "old/buffer")
    restart()
    with sw.Logger({}, shutil.move(tmp_path / "old", tmp_path / "new")) as logger:
        logger.load_last_training_state(agent.model, None)
        assert count(tmp_path / "new/buffer") == 4


class Explorer:
    """Has a generator and a counter that outlast its episodes."""

    def __init__(self):
        self.generator, self.calls = np.random.default_rng(0), 0

    def get_action(self, infos):
        self.calls += 1
        return self.generator.uniform(-1, 1, (2, 2)) / self.calls + np.random.uniform(0, 0.1)


def test_a_repeated_round_leaves_the_policy_and_the_generators_as_the_real_one(restart):
    states = []
    for name, numbers in [("whole", 3), ("broken", 2), ("broken", 3)]:
        restart()
        policy, before = Explorer(), glimpse_global_generators()
        for number in range(numbers):
            path = in_round(number, None, policy, name, steps=20)
        assert glimpse_global_generators() == before
        states.append((policy.calls, policy.generator.random()))
    assert states[0] == states[2] != states[1]
    assert_same_data(path, path.with_stem("whole"))


def planner():
    import torch

    class Model(torch.nn.Linear):
        def get_cost(self, infos, actions):
            return self(actions).square().sum((2, 3))

    solver = sw.solver.CEMSolver(Model(2, 1), num_samples=8, n_steps=1, topk=2)
    return sw.policy.WorldModelPolicy(solver, sw.PlanConfig(horizon=2, receding_horizon=1))


@pytest.mark.parametrize(
    "make",
    [
        planner,
        sw.policy.RandomPolicy,
        lambda: sw.policy.Stateless(lambda infos: act(WEIGHTS[0], infos)),
    ],
)
def test_our_policies_need_not_act_in_a_repeated_round(make):
    runs = sw.data.DatasetReader(in_round(0, 3, make())).metadata["runs"]
    assert "changes_policy" not in runs[0]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["workers", "env_workers"])
def test_workers_get_each_rounds_weights_and_stay(kind):
    weights, processes = np.zeros((2, 2)), []
    for name, arguments in [("here", {}), ("there", {kind: 2})]:
        with world_of(policy=linear(weights), **arguments) as world:
            for number in range(3):
                weights[:] = WEIGHTS[number]
                path = world.record_dataset(name, steps=50, seed=0, round=number)
                processes.append(psutil.Process().children(recursive=True))
    assert_same_data(path, path.with_stem("here"))
    assert set(processes[3]) == set(processes[5])


def test_a_repeated_round_starts_no_workers(restart):
    in_round(0)
    restart()
    with world_of(workers=2) as world:
        before = set(psutil.Process().children(recursive=True))
        world.record_dataset("buffer", 2, seed=0, round=0)
        assert set(psutil.Process().children(recursive=True)) <= before


def test_a_simulator_fills_its_waves():
    with sw.World.from_vector_env(gym.make_vec("CartPole-v1", 4), verbose=0) as world:
        world.set_policy(sw.policy.RandomPolicy())
        for number in (0, 1, 0):
            world.record_dataset("buffer", steps=200, seed=0, round=number)
    steps = sw.data.DatasetReader("buffer").lengths - 1
    assert steps[:-1].sum() < 200 <= steps.sum()


def everything(reader):
    rows = np.arange(reader.rows)
    return {name: reader.take(name, rows) for name in reader.kinds}, reader.metadata


def test_a_dataset_opens_with_the_rows_columns_and_dtypes_that_it_had(restart):
    """Round 1 brings the policy's outputs, their mask and wider actions."""
    stood = [everything(sw.data.DatasetReader(learn([number]))) for number in range(3)]
    restart()
    for number, (values, metadata) in enumerate(stood):
        found, its_metadata = everything(sw.data.DatasetReader("buffer", round=number))
        assert (found.keys(), its_metadata) == (values.keys(), metadata)
        for name in values:
            np.testing.assert_array_equal(found[name], values[name], strict=True)
    clips = sw.data.load_dataset("buffer", round=0)
    assert (len(clips.episodes), clips.refresh()) == (2, 0)
    assert columns(sw.data.repack(clips, "copy", verbose=0)).keys() >= stood[0][0].keys()
    assert count(["buffer", learn(range(2), name="second", seed=1)], round=0) == 4
    with pytest.raises(UsageError, match="no round 3 .* ends with round 2"):
        count(round=3)


def test_readers_follow_the_rounds_that_the_process_has_asked_for(restart):
    learn(range(3))
    restart()
    assert count() == 6
    reader = sw.data.DatasetReader(learn([0]))
    assert (count(), count(round="latest"), reader.refreshed()) == (2, 6, reader)
    learn([1])
    assert len((later := reader.refreshed()).lengths) == 4
    assert later.continues(reader)
    assert not reader.continues(later)
    learn(range(3), mode="overwrite")
    assert not later.refreshed().continues(later)


def test_rounds_follow_demonstrations(restart):
    for _ in range(2):
        restart()
        assert count(record("buffer", 3)) == 3
        assert count(learn(range(2))) == 7
    with pytest.raises(DatasetError, match="other settings"):
        record("buffer", 9)
    with sw.data.EpisodeWriter("imported") as writer:
        writer.add_episode({"observation": np.zeros((4, 2)), "action": np.zeros((3, 2))})
    assert (count(learn(range(2), name="imported")), count("imported", round=-1)) == (5, 1)


def test_an_import_with_rounds_on_top_can_be_repeated(restart, tmp_path):
    with h5py.File(source := tmp_path / "demos.hdf5", "w") as file:
        file["observations"], file["actions"] = np.random.rand(2, 8, 2)
        file["rewards"], file["terminals"] = np.ones(8), np.arange(8) % 4 == 3
    for _ in range(2):
        restart()
        assert count(sw.data.import_dataset(source, "buffer", verbose=0)) == 2
        assert count(learn(range(2))) == 6


def test_a_copy_keeps_its_rounds_and_a_merge_of_two_runs_has_none(restart):
    path, other = learn(range(2)), learn(range(2), name="other", seed=1)
    copy = sw.data.repack(path, "copy", verbose=0)
    assert_same_data(learn(range(3), name=copy), learn([2]))
    assert count(sw.data.repack(path, "some", episodes=[1, 3, 4], verbose=0), round=1) == 2
    both = sw.data.merge([path, other], "both", verbose=0)
    assert count(both) == 10
    with pytest.raises(DatasetError, match="round 0 after round 2"):
        count(both, round=0)


def test_the_command_takes_steps_and_rounds():
    for number in "010":
        flags = ["--steps", "300", "--round", number, "--image", "none"]
        assert main(["record", "Pendulum-v1", "buffer", *flags]) == 0
    assert (count(round=0), count(round=1)) == (2, 4)
