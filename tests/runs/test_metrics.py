import json
import math

import numpy as np
import pytest
import torch
from PIL import Image

import stable_world as sw
from stable_world.errors import NotFoundError, UsageError
from tests.toys import run_script


def curve(run, key, axis="step"):
    return [(row[axis], row[key]) for row in sw.runs.read_metrics(run) if key in row]


def test_rows_are_strict_json_with_exact_values(tmp_path):
    values = {"loss": torch.tensor([0.1]), "n": np.int64(2**53 + 1), "grad": {"norm": math.inf}}
    sw.Logger({}, tmp_path).log_dict({**values, "note": "a\nb é"}, 3)
    json.loads((tmp_path / "metrics.jsonl").read_text(), parse_constant=pytest.fail)
    exact = {"loss": float(np.float32(0.1)), "n": 2**53 + 1, "grad/norm": math.inf}
    assert sw.runs.read_metrics(tmp_path) == [
        {"mode": "train", "step": 3, **exact, "note": "a\nb é"}
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"loss": np.zeros(2)}, 1), "'loss' is a ndarray"),
        (({"loss": 1}, 1, "evl"), "Did you mean 'eval'"),
        (({"loss": 1},), "step must be a whole number"),
        (({"step": 2}, 1), "another name"),
        (({"frames": 1}, None, "train", "frame"), "Did you mean 'frames'"),
    ],
)
def test_bad_rows_are_refused(tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        sw.Logger({}, tmp_path).log_dict(*arguments)
    assert sw.runs.read_metrics(tmp_path) == []


def test_a_loop_that_redoes_the_saved_step_repeats_nothing(tmp_path):
    model = torch.nn.Linear(1, 1)
    with sw.Logger({}, tmp_path) as logger:
        for step in range(4):
            if step == 2:
                logger.save_checkpoint(step, model, None)
            logger.log_dict({"loss": "old"}, step)
            logger.log_dict({"reward": "old", "frames": 100 * step}, custom_step_key="frames")
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"mode": "tr')
    with sw.Logger({}, tmp_path) as logger:
        step = logger.load_last_training_state(model, None).step
        logger.log_dict({"loss": "new"}, step)
        logger.log_dict({"reward": "new", "frames": 100 * step}, custom_step_key="frames")
    assert curve(tmp_path, "loss") == [(0, "old"), (1, "old"), (2, "new")]
    assert curve(tmp_path, "reward", "frames") == [(0, "old"), (100, "old"), (200, "new")]
    assert len((tmp_path / "metrics.superseded.jsonl").read_text().splitlines()) == 4


@pytest.mark.parametrize("saves_first", [False, True])
@pytest.mark.parametrize("has_step", [False, True])
def test_rows_that_share_a_custom_step_survive_a_resume(tmp_path, has_step, saves_first):
    model, saves_first = torch.nn.Linear(1, 1), saves_first and has_step
    for stop in (7, 10):
        with sw.Logger({}, tmp_path) as logger:
            done = logger.load_last_training_state(model, None).step if logger.has_checkpoint else 0
            for step in range(done + 1, stop + 1):
                if step == 5 and saves_first:
                    logger.save_checkpoint(step, model, None)
                row = {"loss": step, "frames": 100 * (step // 4)}
                logger.log_dict(row, step if has_step else None, custom_step_key="frames")
                if step == 5 and not saves_first:
                    logger.save_checkpoint(step, model, None)
    assert [row["loss"] for row in sw.runs.read_metrics(tmp_path)] == list(range(1, 11))


def test_new_keys_do_not_have_the_file_parsed_again(tmp_path, monkeypatch):
    first, parsed, loads = sw.Logger({}, tmp_path), [], json.loads
    for step in range(20):
        first.log_dict({f"task{step % 5}": "old"}, step)
    logger = sw.Logger({}, tmp_path)
    monkeypatch.setattr(json, "loads", lambda text: parsed.append(text) or loads(text))
    for task in range(10):
        logger.log_dict({f"task{task}": "new"}, 0)
    assert len(parsed) == 20
    assert [[*row.values()][-1] for row in sw.runs.read_metrics(tmp_path)] == ["new"] * 10


def test_an_eval_result_logs_directly(tmp_path):
    with sw.World("CartPole-v1", num_envs=2, max_episode_steps=15, verbose=0) as world:
        world.set_policy(sw.policy.RandomPolicy())
        result = world.evaluate(
            6, eval_keys=["step_idx", "observation"], seed=0, success="truncated"
        )
    sw.Logger({}, tmp_path).log_dict(result, 7, mode="eval")
    (row,) = sw.runs.read_metrics(tmp_path, "eval")
    assert row["success_rate"] == result["success_rate"]
    assert (row["success_ci_low"], row["success_ci_high"]) == tuple(result["success_ci"])
    assert row["mean_episode_returns"] == np.mean(result["episode_returns"])
    assert (row["return_ci_low"], row["return_ci_high"]) == tuple(result.metrics["return"]["ci"])
    assert row["mean_step_idx"] == np.mean(result["step_idx"])
    assert not any("seeds" in key or "observation" in key for key in row)


def test_two_runs_that_logged_a_nan_compare_equal(tmp_path):
    for run in "ab":
        sw.Logger({}, tmp_path / run).log_dict({"success_rate": float("nan")}, 1)
    assert sw.runs.read_metrics(tmp_path / "a") == sw.runs.read_metrics(tmp_path / "b")


def test_videos_are_kept_in_the_run(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "env_0.gif")
    logger = sw.Logger({}, tmp_path / "run")
    logger.log_video(tmp_path / "env_0.gif", 5)
    ((_, copy),) = curve(logger.log_dir, "video/env_0")
    assert (logger.log_dir / copy).read_bytes() == (tmp_path / "env_0.gif").read_bytes()
    with pytest.raises(NotFoundError):
        logger.log_video(tmp_path / "other.mp4", 5)


@pytest.mark.long
def test_rows_go_on_after_a_full_disk(tmp_path):
    script = """
        import resource, sys, stable_world as sw
        logger = sw.Logger({}, sys.argv[1])
        logger.log_dict({"loss": 0}, 0)
        room = resource.getrlimit(resource.RLIMIT_FSIZE)
        size = (logger.log_dir / "metrics.jsonl").stat().st_size
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + 20, room[1]))
        for step in (1, 2):
            try:
                logger.log_dict({"loss": step}, step)
            except OSError as error:
                assert "The disk is full" in str(error)
                print(len(sw.runs.read_metrics(logger.log_dir)))
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
        logger.log_dict({"loss": 3}, 3)
    """
    assert run_script(tmp_path, script, tmp_path / "run").split() == ["1", "1"]
    assert curve(tmp_path / "run", "loss") == [(0, 0), (3, 3)]
    lines = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [0, 3]


def test_a_row_that_was_joined_to_half_of_one_is_read(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"mode": "train", "st')
    with (tmp_path / "metrics.jsonl").open("a") as file:
        print(json.dumps({"mode": "train", "step": 2, "note": '{"mode": 1}'}), file=file)
    assert curve(tmp_path, "note") == [(2, '{"mode": 1}')]
