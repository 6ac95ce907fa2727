import json
import operator
import os
import shutil

import h5py
import numpy as np
import pytest
import torch

import stable_world as sw
from stable_world.benchmark import Definition, running, stages
from stable_world.benchmark.backends import BACKENDS
from stable_world.benchmark.experiment import Experiment
from stable_world.errors import DatasetError, NotFoundError, UsageError, WorkerError
from tests.toys import columns, record


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "rooms.h5"
    return record(path, 10, "sw/TwoRoom-v0", sw.policy.ExpertPolicy(0.3), image_shape=(32, 32))


@pytest.fixture(scope="module")
def prepared(source):
    definition = Definition(source, list(BACKENDS), chunk=4, batch_size=8, steps=5, validation=0.3)
    return sw.benchmark.prepare(definition, source.parent / "experiment").parent


@pytest.fixture
def folder(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "moved")


def test_the_experiment_is_resolved_from_the_training_split(source, folder):
    plan, stored = Experiment(folder).plan, columns(source)
    train, validation = plan["split"].values()
    assert sorted(train + validation) == list(range(10)) and len(validation) == 3
    for part, count in (("train", 40), ("validation", 16)):
        windows = plan["windows"][part]
        assert len({tuple(each) for each in windows}) == count
        assert all(e in plan["split"][part] and s + 4 < stored["ep_len"][e] for e, s in windows)
    actions = stored["action"][np.isin(stored["ep_idx"], train)]
    np.testing.assert_allclose(plan["normalization"]["action"]["std"], np.nanstd(actions, 0), 1e-5)


@pytest.mark.long
def test_lossless_backends_get_ratios_and_a_lossy_one_is_labelled(folder, tmp_path):
    def run_the_others():  # In one process, since starting torch takes longer than all the rest.
        running._in_a_new_process = operator.call
        for backend in BACKENDS.keys() - {"stable-world"}:
            sw.benchmark.run(folder, backend, rounds=1, verbose=0)

    sw.benchmark.run(folder, "stable-world", rounds=2)
    running._in_a_new_process(run_the_others)
    report = sw.benchmark.compare(folder, out=tmp_path / "report")
    rows = {row["backend"]: row for row in report.to_dict()["backends"]}
    assert {name for name, row in rows.items() if row["ratios"]} == {*BACKENDS} - {"lance-jpeg"}
    assert report.ok and "No ratio for lance-jpeg (lossy): its image tensors" in str(report)
    ours = rows["stable-world"]
    assert np.shape(ours["losses"]) == (2, 7) and ours["losses"][0][4] < ours["losses"][0][0]
    assert all(0 < f["min"] <= f["median"] <= f["max"] for f in ours["figures"].values())

    first, other = folder / "results" / "stable-world.json", tmp_path / "other.json"
    for change, named in [
        ({"experiment": ours["experiment"] | {"windows": "0"}}, "the experiment's windows changed"),
        ({"losses": [[*ours["losses"][0][:2], 0, 0, 0, 0, 0]]}, "at step 3"),
        ({"model": "Mine"}, 'model was "built-in", and is now "Mine"'),
        ({"environment": ours["environment"] | {"threads": 99}}, "threads was"),
    ]:
        other.write_text(json.dumps(json.loads(first.read_text()) | change))
        report = sw.benchmark.compare([first, other])
        assert not report.ok and named in report.to_dict()["backends"][1]["differences"][0]


@pytest.mark.long
def test_a_rounds_error_or_death_is_reported():
    with pytest.raises(NotFoundError, match="no benchmark experiment"):
        running._in_a_new_process(lambda: Experiment("nowhere"))
    with pytest.raises(WorkerError, match="ZeroDivisionError"):
        running._in_a_new_process(lambda: 1 / 0)
    with pytest.raises(WorkerError, match="exit status 7"):
        running._in_a_new_process(lambda: os._exit(7))


@pytest.mark.long
def test_a_changed_store_is_refused_or_shows_in_the_fingerprints(folder):
    class Linear(torch.nn.Module):
        def __init__(self, image_shape, state_size, action_size, chunk):
            super().__init__()
            self.layer, self.chunk = torch.nn.Linear(state_size, chunk * action_size), chunk

        def forward(self, image, state):
            return self.layer(state).unflatten(1, (self.chunk, -1))

    with h5py.File(folder / "stores" / "h5py" / "data.h5", "r+") as file:
        file["pixels"][:] = np.zeros(file["pixels"].shape, np.uint8)  # A lone 0 is written slowly.
    with h5py.File(folder / "stores" / "stable-world" / "data.h5", "r+") as file:
        file["action"][3] = 0
    with pytest.raises(DatasetError, match="no longer holds"):
        stages.timed_round(Experiment(folder), "stable-world", None, "cpu", is_last=True)
    sw.benchmark.run(folder, "h5py", rounds=1, model=Linear)
    (row,) = sw.benchmark.compare(folder).to_dict()["backends"]
    assert (row["model"], row["differences"]) == (
        "Linear",
        ["its image tensors are not the source's"],
    )


def test_paimon_is_read_at_the_pinned_snapshot(source, tmp_path):
    folder = sw.benchmark.prepare(Definition(source, ["paimon"], steps=2), tmp_path / "new").parent
    experiment = Experiment(folder)
    store = experiment.backend("paimon")
    store.open(experiment.pins["paimon"])
    store._table.add(store._table.scan().limit(3).to_arrow().set_column(2, "image", [[b""] * 3]))
    stages.open_checked(experiment, store, "paimon")
    assert stages.fingerprint(experiment, "paimon") == experiment.plan["fingerprints"]
    experiment.pins["paimon"] += 1
    with pytest.raises(DatasetError, match="Prepare again"):
        stages.open_checked(experiment, store, "paimon")


def test_an_edited_experiment_is_refused(folder):
    file = folder / "experiment.json"
    file.write_text(file.read_text().replace('"seed": 0', '"seed": 1'))
    with pytest.raises(UsageError, match="edited, in seed"):
        sw.benchmark.run(folder, "h5py")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backends": ["lanse"]}, "Did you mean 'lance'"),
        ({"batchsize": 3}, "Did you mean 'batch_size'"),
        ({"steps": "5"}, "Expected `int`, got `str` - at `..steps`"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"image": "state"}, "RGB frames"),
        ({"chunk": 500}, "Lower chunk"),
    ],
)
def test_a_bad_definition_is_named_before_anything_is_written(source, tmp_path, change, message):
    (tmp_path / "a.json").write_text(json.dumps({"dataset": str(source)} | change))
    with pytest.raises(UsageError, match=message):
        sw.benchmark.prepare(tmp_path / "a.json", tmp_path / "new")
    assert not (tmp_path / "new").exists()
