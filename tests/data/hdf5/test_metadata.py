import json
import random

import h5py
import numpy as np
import pytest

import stable_world as sw
from stable_world.data.hdf5.metadata import MetadataLog, read_metadata
from stable_world.errors import DatasetError
from tests.toys import record


def test_any_series_of_allowed_changes_is_read_back(tmp_path):
    chance, metadata = random.Random(0), {"runs": []}
    values = [1, 1.0, True, None, "é\n\0", "x" * 3000, {"a": [1]}, {"a": [True]}]
    with h5py.File(tmp_path / "a.h5", "w", libver=("v108", "v108")) as file:
        log = MetadataLog(file)
        for _ in range(300):
            runs = metadata["runs"]
            if chance.random() < 0.4:
                del runs[-1:]
            for _ in range(chance.randrange(3) if len(runs) < 12 else 0):
                run = {key: chance.choice(values) for key in chance.sample("abcd", 2)}
                runs.append(run | {"first_episode": len(runs)})
            if chance.random() < 0.05:
                metadata["note"] = chance.choice(values)
            log.write(metadata)
            assert not log.differs(metadata)
            stored = read_metadata(file, "a.h5")
            expected = metadata | {"format_version": 2}
            assert json.dumps(stored, sort_keys=True) == json.dumps(expected, sort_keys=True)
            if chance.random() < 0.2:
                log = MetadataLog(file, stored)


def test_a_flipped_bit_never_gives_other_settings():
    path = record("run", 1)
    content, settings = path.read_bytes(), sw.data.DatasetReader(path).metadata
    text = content.index(b'{}\n[{"first_episode"')
    names = [content.index(name) for name in (b"stable_world_format", b"stable_world_metadata")]
    places = [*range(text, text + 700, 7), *(at + n for at in names for n in range(0, 70, 2))]
    refused = 0
    for place in places:
        flipped = bytearray(content)
        flipped[place] ^= 1 << place % 8
        path.write_bytes(flipped)
        try:
            assert sw.data.DatasetReader(path).metadata == settings
        except DatasetError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > 100


def test_our_own_checksum_covers_what_hdf5s_does_not(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        MetadataLog(file).write({"runs": [{"seed": 1}]})
        part = file.attrs["stable_world_metadata.0"]
        file.attrs["stable_world_metadata.0"] = np.bytes_(part.replace(b"1", b"3"))
        with pytest.raises(DatasetError, match="a.h5 is damaged.*checksum"):
            read_metadata(file, "a.h5")


@pytest.mark.parametrize(
    ("stored", "where"),
    [
        ({}, "runs"),
        ({"runs": [{}]}, "first_episode"),
        ({"runs": [{"first_episode": "0"}]}, "first_episode"),
        ({"runs": [{"first_episode": 0, "env": "a"}]}, "env"),
        ({"runs": [], "added_columns": ["a"]}, "added_columns"),
    ],
)
def test_mistyped_settings_are_refused_by_name(tmp_path, stored, where):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs.update(stable_world_format=1, stable_world_metadata=json.dumps(stored))
        with pytest.raises(DatasetError, match=f"a.h5 is damaged.*{where}"):
            read_metadata(file, "a.h5")


def test_what_is_only_compared_or_shown_opens_whatever_it_is(tmp_path):
    stored = {"runs": [{"first_episode": 0, "max_episode_steps": 1e3, "own": [1]}], "note": None}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs.update(stable_world_format=1, stable_world_metadata=json.dumps(stored))
        assert read_metadata(file, "a.h5") == stored | {"format_version": 1}


def test_deeply_nested_settings_are_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs.update(stable_world_format=1, stable_world_metadata="[" * 100_000)
        with pytest.raises(DatasetError, match="a.h5 is damaged"):
            read_metadata(file, "a.h5")


def label_each(name, count):
    with sw.data.EpisodeWriter(name) as writer:
        for number in range(count):
            writer.about = {"task": f"pick up object {number} and put it in the bin"}
            writer.add_episode({"state": [number]})
    return writer.path


def append_each(name, count):
    for seed in range(count):
        path = record(name, 1, seed=seed, call={"mode": "append"})
    return path


@pytest.mark.parametrize(("grow", "count"), [(label_each, 150), (append_each, 40)])
def test_a_run_adds_a_bounded_number_of_bytes(grow, count):
    first, path = grow("one", 1).stat().st_size, grow("many", count)
    assert len(sw.data.DatasetReader(path).metadata["runs"]) == count
    assert path.stat().st_size - first < 20_000 + 1000 * count
