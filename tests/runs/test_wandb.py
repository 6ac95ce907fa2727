"""With the real client, offline: what it would upload is read back from its own log."""

import json
import struct
import sys

import pytest
import torch
from PIL import Image

import stable_world as sw
from stable_world.errors import MissingDependencyError, UsageError
from tests.toys import notices_of, world_of

CFG = {"policy": {"name": "bc"}, "dataset": "my/rooms", "env": {"id": "sw/TwoRoom-v0"}, "seed": 0}


@pytest.fixture
def offline(tmp_path, monkeypatch):
    for name in ("DATA", "CACHE", "CONFIG", "ARTIFACT"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb", reason="needs the wandb extra")
    yield {"project": "tests", "mode": "offline"}
    wandb.teardown()


def records(path, kind):
    """The records of one kind in a .wandb file, which is a LevelDB log behind a 7-byte header."""
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    wandb.teardown()  # An older client may still be writing after its run has finished.
    content, position, pending, found = path.read_bytes(), 7, b"", []
    while position + 7 <= len(content):
        if (left := -position % 32768) and left < 7:
            position += left
            continue
        _, size, part = struct.unpack_from("<IHB", content, position)
        pending += content[position + 7 : position + 7 + size]
        position += 7 + size
        if part in (1, 4):  # a whole record, or the last part of one
            record, pending = Record.FromString(pending), b""
            if record.HasField(kind):
                found.append(getattr(record, kind))
    return found


def history(path):
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row.item}
        for row in records(path, "history")
    ]


@pytest.mark.long
def test_a_resumed_run_keeps_its_id_and_uploads_models_unless_told_not_to(tmp_path, offline):
    model, run = torch.nn.Linear(1, 1), tmp_path / "run"
    Image.new("RGB", (4, 4)).save(tmp_path / "clip.gif")
    with sw.Logger({**CFG, "wandb": {**offline, "tags": ["mine"]}}, run) as logger:
        logger.log_dict({"loss": 0.5}, 1)
        logger.save_checkpoint(1, model, None)
        with world_of("CartPole-v1") as world:
            values = {**world.evaluate(2), "reward": 2, "frames": 64}
        logger.log_dict(values, mode="eval", custom_step_key="frames")
        logger.log_video(tmp_path / "clip.gif", 1)
    first = next(run.glob("wandb/offline-run-*/*.wandb")).rename(tmp_path / "first")
    with sw.Logger({**CFG, "wandb": {**offline, "disable_artifact": True}}, run) as logger:
        with notices_of() as codes:
            logger.load_last_training_state(model, None)
        assert codes == ["config_changed"]
        logger.log_dict({"loss": 0.25}, 2)
        logger.save_checkpoint(2, model, None)
    (second,) = run.glob("wandb/offline-run-*/*.wandb")

    started, resumed = records(first, "run")[0], records(second, "run")[0]
    tags = ["policy:bc", "dataset:my/rooms", "env:sw/TwoRoom-v0", "seed:0"]
    assert started.run_id == resumed.run_id
    assert (list(started.tags), started.run_group) == ([*tags, "mine"], "-".join(tags))
    loss, reward, video = history(first)
    assert (loss["train/loss"], loss["train/step"], reward["eval/reward"]) == (0.5, 1, 2)
    assert "eval/mean_return" in reward and "eval/#episodes" not in reward
    assert any(key.startswith("eval/video/clip") for key in video)
    assert history(second)[0]["train/loss"] == 0.25
    axes = {metric.name: metric.step_metric for metric in records(first, "metric")}
    assert (axes["train/loss"], axes["eval/reward"]) == ("train/step", "eval/frames")
    (artifact,) = records(first, "artifact")
    assert "model.safetensors" in {entry.path for entry in artifact.manifest.contents}
    assert records(second, "artifact") == []
    assert len(sw.runs.read_metrics(run)) == 4


def test_offline_only_the_kept_models_are_staged_and_one_tag_stays_whole(tmp_path, offline):
    run = tmp_path / "run"
    with sw.Logger({"wandb": {**offline, "tags": "ablation"}}, run, keep_last=1) as logger:
        for step in range(1, 6):
            logger.save_checkpoint(step, torch.nn.Linear(100, 100), None)
    copies = [path for path in tmp_path.rglob("*") if path.stat().st_size in range(40_000, 42_000)]
    assert len(copies) == 2  # The checkpoint's, and one for the sync.
    (log,) = run.glob("wandb/offline-run-*/*.wandb")
    assert [json.loads(each.metadata)["step"] for each in records(log, "artifact")] == [5]
    assert list(records(log, "run")[0].tags) == ["ablation"]


@pytest.mark.parametrize(
    "section", [None, {}, {"enable": False, "project": "x"}, {"project": None}]
)
def test_wandb_is_not_even_imported_unless_configured(tmp_path, monkeypatch, section):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert sw.Logger({"wandb": section}, tmp_path).wandb is None


def test_a_missing_extra_or_project_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(MissingDependencyError, match="'wandb' extra"):
        sw.Logger({"wandb": {"project": "x"}}, tmp_path)
    with pytest.raises(UsageError, match="Name a project"):
        sw.Logger({"wandb": {"enable": True}}, tmp_path)
