import argparse
import dataclasses
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from omegaconf import OmegaConf
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from torch import nn

import stable_world as sw
from stable_world.errors import NotFoundError, UsageError

SAMPLE = Path(__file__).with_name("sample_v1")


def filled(value):
    model = nn.Linear(2, 1)
    nn.init.constant_(model.weight, value)
    return model


def names(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


def saved_step(checkpoint):
    """The step of a checkpoint, if its weights and its training state agree on it."""
    step = torch.load(checkpoint / "training_state.pth", weights_only=True)["step"]
    assert sw.runs.load_pretrained(checkpoint).weights["weight"][0, 0] == step
    return step


def test_layout(tmp_path):
    normalizer = sw.data.Normalizer([1, 2], [3, 4])
    checkpoint = sw.Logger({"seed": 1}, tmp_path).save_checkpoint(
        20, filled(20), None, normalization={"state.xy": normalizer}
    )
    assert checkpoint == tmp_path / "checkpoints/000020"
    assert (tmp_path / "checkpoints/last").readlink() == Path("000020")
    folder = checkpoint / "pretrained_model"
    assert json.loads((folder / "config.json").read_text()) == {"seed": 1}
    assert len({file.stat().st_mode for file in folder.iterdir()}) == 1
    statistics = safetensors.torch.load_file(folder / "normalization.safetensors")
    assert {key: value.tolist() for key, value in statistics.items()} == {
        "state.xy.mean": [1, 2],
        "state.xy.std": [3, 4],
    }
    for place in (tmp_path, checkpoint, folder):
        model = filled(0)
        loaded = sw.runs.load_pretrained(place, model)
        assert model.weight.tolist() == [[20, 20]]
        assert loaded.normalizers["state.xy"].transform(np.array([4, 10])).tolist() == [1, 2]


@pytest.mark.parametrize("content", ['{"version": 1}', "[]"])
@pytest.mark.parametrize("name", ["run.json", "checkpoints/000001/checkpoint.json"])
def test_a_damaged_file_of_a_run_is_named(tmp_path, name, content):
    with sw.Logger({}, tmp_path) as logger:
        logger.save_checkpoint(1, filled(1), None)
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=name), sw.Logger({}, tmp_path, keep_last=2) as logger:
        logger.load_last_training_state(filled(0), None)
        logger.save_checkpoint(2, filled(2), None)


def test_keep_last_spares_named_checkpoints_and_sorts_by_step(tmp_path):
    logger = sw.Logger({}, tmp_path, keep_last=2)
    logger.save_checkpoint(1, filled(1), None, identifier="best")
    for step in (5, 999_999, 1_000_000, 1_000_001):
        logger.save_checkpoint(step, filled(step), None)
    assert names(tmp_path) == ["1000000", "1000001", "best", "last"]


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("identifier", [None, "latest"])
def test_last_is_whole_after_a_kill_at_each_file_operation(tmp_path, identifier):
    outcomes = set()
    for doomed in itertools.count():
        run = tmp_path / str(doomed)
        with sw.Logger({}, run, keep_last=1) as logger:
            logger.save_checkpoint(1, filled(1), None, identifier=identifier)
            if not (child := os.fork()):
                save_until_killed(logger, identifier, doomed)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        step = saved_step(run / "checkpoints/last")
        outcomes.add(step)
        with sw.Logger({}, run, keep_last=1) as logger:
            assert logger.load_last_training_state(filled(0), None).step == step
            logger.save_checkpoint(3, filled(3), None, identifier=identifier)
        assert set(names(run)) == {identifier or "000003", "last"}
        assert saved_step(run / "checkpoints/last") == 3
        if status == 0:
            break
    assert outcomes == {1, 2} and doomed > 10


def save_until_killed(logger, identifier, doomed):
    operations = itertools.count()

    def die(event, _):
        changes = ("open", "os.rename", "os.symlink", "os.remove", "os.mkdir", "os.rmdir")
        if event in changes and next(operations) == doomed:
            os._exit(9)

    try:
        model = filled(2)
        sys.addaudithook(die)
        logger.save_checkpoint(2, model, None, identifier=identifier)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("links", ["followed", "dropped"])
def test_a_run_copied_without_its_link_goes_on(tmp_path, links):
    with sw.Logger({}, tmp_path / "run") as logger:
        for step in (1, 2):
            logger.save_checkpoint(step, filled(step), None)
    ignore = shutil.ignore_patterns("last") if links == "dropped" else None
    logger = sw.Logger({}, shutil.copytree(tmp_path / "run", tmp_path / "copy", ignore=ignore))
    assert logger.load_last_training_state(filled(0), None).step == 2
    logger.save_checkpoint(3, filled(3), None)
    assert saved_step(logger.last_checkpoint) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"extra": {"loader": object()}}, "'loader'.* is a object"),
        ({"normalization": {"state": MinMaxScaler()}}, "'state' is a MinMaxScaler"),
        ({"normalization": {"state": np.zeros(2)}}, "no mean and std"),
        ({"identifier": "../up"}, "cannot name"),
        ({"identifier": "last"}, "cannot name"),
        ({"scheduler": [1]}, "not a list"),
    ],
)
def test_a_refused_save_leaves_the_run_as_it_was(tmp_path, arguments, message):
    logger = sw.Logger({}, tmp_path)
    logger.save_checkpoint(1, filled(1), None)
    with pytest.raises(UsageError, match=message):
        logger.save_checkpoint(2, filled(2), None, **arguments)
    assert names(tmp_path) == ["000001", "last"]


def test_tied_strided_and_half_precision_weights_survive(tmp_path):
    def build():
        model = nn.ModuleDict({"embed": nn.Embedding(3, 2), "out": nn.Linear(2, 3)})
        model["out"].weight = model["embed"].weight
        model["conv"] = nn.Conv2d(2, 2, 2).to(torch.bfloat16, memory_format=torch.channels_last)
        return model

    model, other = build(), build()
    sw.runs.save_pretrained(tmp_path, nn.DataParallel(model), {})
    assert set(sw.runs.load_pretrained(tmp_path, other).weights) == set(model.state_dict())
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert other["out"].weight is other["embed"].weight


@pytest.mark.parametrize("with_mean", [True, False])
def test_a_scikit_learn_scaler_comes_back_as_a_normalizer(tmp_path, with_mean):
    rows = np.array([[1.0, 5], [3, 5], [8, 5]])
    scaler = StandardScaler(with_mean=with_mean).fit(rows)
    sw.runs.save_pretrained(tmp_path, filled(0), {}, {"state": scaler})
    normalizer = sw.runs.load_pretrained(tmp_path).normalizers["state"]
    np.testing.assert_allclose(normalizer.transform(rows), scaler.transform(rows), rtol=1e-6)


@dataclasses.dataclass
class Config:
    root: Path
    sizes: tuple
    model: dict


@pytest.mark.parametrize(
    "cfg",
    [
        {"root": "data", "sizes": np.array([4, 8]), "model": {"width": np.int64(8)}},
        Config(Path("data"), (4, 8), {"width": 8}),
        OmegaConf.create({"root": "data", "sizes": [4, 8], "model": {"width": "${sizes[1]}"}}),
        argparse.Namespace(root="data", sizes=[4, 8], model={"width": 8}),
    ],
)
def test_every_kind_of_config_is_saved_alike(tmp_path, cfg):
    sw.Logger(cfg, tmp_path).save_checkpoint(0, filled(0), None)
    expected = {"root": "data", "sizes": [4, 8], "model": {"width": 8}}
    assert sw.runs.load_pretrained(tmp_path).config == expected


def test_a_config_that_json_cannot_hold_is_refused_at_once(tmp_path):
    with pytest.raises(UsageError, match=r"cfg\.model\.layers\[0\] is a ReLU"):
        sw.Logger({"model": {"layers": [nn.ReLU()]}}, tmp_path)


def test_missing_and_damaged_weights_are_named(tmp_path):
    with pytest.raises(NotFoundError, match=r"no model\.safetensors"):
        sw.runs.load_pretrained(tmp_path)
    weights = sw.runs.save_pretrained(tmp_path, filled(0), {}) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-2])
    with pytest.raises(UsageError, match="damaged"):
        sw.runs.load_pretrained(tmp_path)


@pytest.mark.long
def test_a_second_process_is_refused(tmp_path):
    code = "import sys, stable_world as sw; sw.Logger({}, sys.argv[1])"
    with sw.Logger({}, tmp_path):
        second = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True)
    assert b"Another process is logging" in second.stderr


def test_a_run_of_format_version_1_resumes(tmp_path):
    run = shutil.copytree(SAMPLE, tmp_path / "run", symlinks=True)
    model = filled(0)
    optimizer = torch.optim.Adam(model.parameters())
    progress = sw.Logger({"seed": 0}, run).load_last_training_state(model, optimizer)
    assert (progress.step, progress.interaction_step, progress.extra) == (1, 50, {"epoch": 2})
    assert model.weight.tolist() == [[1, 1]]
    assert optimizer.param_groups[0]["lr"] == 0.5
    assert sw.runs.load_pretrained(run).normalizers["action"].std.tolist() == [2]
    assert sw.runs.read_metrics(run) == [{"mode": "train", "step": 1, "loss": 0.25}]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"version": 2}')
    with pytest.raises(UsageError, match="format version 2"):
        sw.Logger({}, tmp_path)
    weights = sw.runs.save_pretrained(tmp_path, filled(0), {}) / "model.safetensors"
    safetensors.torch.save_file({}, weights, {"stable_world_version": "2"})
    with pytest.raises(UsageError, match="format version 2"):
        sw.runs.load_pretrained(tmp_path)
