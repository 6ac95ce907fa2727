import h5py
import numpy as np
import pytest

import stable_world as sw
from stable_world.errors import DatasetError, UsageError
from tests.toys import assert_same_data, columns, record

pytestmark = pytest.mark.filterwarnings("error::stable_world.errors.StableWorldWarning")


def changing(seed, step):
    return {"a/b": 0.5 if seed > 4 else 0, "text": "é" * seed} | ({"late": 1} if seed > 3 else {})


def shard(name, episodes, seed, **arguments):
    return record(
        name, episodes, seed=seed, **{"extra": changing, "image_shape": (16, 16)} | arguments
    )


def test_shards_merge_to_one_run_without_recompressing_and_resume(monkeypatch):
    shards = [shard("a", 3, 0), shard("b", 4, 3, num_envs=3)]
    with monkeypatch.context() as patch:
        patch.delattr("stable_world.data.copies.copying.compress")
        merged = sw.data.merge(shards, "all")
    assert_same_data(merged, shard("whole", 7, 0))
    assert_same_data(shard("all", 9, 0), shard("whole", 9, 0))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"seed": 2}, "Episode 0 of .*b.h5 repeats episode 2 of .*a.h5"),
        ({"image_shape": (8, 8)}, "image_shape"),
        ({"call": {"skip_keys": ["text"]}}, "'text' is in .*a.h5 but not in"),
    ],
)
def test_repeats_and_unlike_columns_are_refused(cache_home, other, message):
    shards = [shard("a", 3, 0), shard("b", 1, **{"seed": 3} | other)]
    with pytest.raises(DatasetError, match=message):
        sw.data.merge(shards, "all")
    assert sorted(cache_home.iterdir()) == shards


def test_a_file_without_seeds_is_told_from_its_copy_by_its_values():
    for name, value in (("a", 1), ("b", 1), ("c", 2)):
        with sw.data.EpisodeWriter(name) as writer:
            writer.add_episode({"state": [value, 0]})
    assert columns(sw.data.merge(["a", "c"], "fine"))["state"].tolist() == [1, 0, 2, 0]
    with pytest.raises(DatasetError, match="the same values"):
        sw.data.merge(["a", "b"], "twice")


def test_some_episodes_and_columns_are_kept():
    whole = columns(shard("run", 6, 10))
    part = columns(sw.data.repack("run", "part", episodes=[4, 1], columns=["pixels", "a/b"]))
    assert part.keys() == {"pixels", "a_b", "ep_len", "ep_offset", "ep_idx", "seed"}
    assert part["seed"][part["ep_offset"]].tolist() == [14, 11]
    rows = np.concatenate([np.flatnonzero(whole["ep_idx"] == n) for n in (4, 1)])
    np.testing.assert_array_equal(part["pixels"], whole["pixels"][rows])


def test_an_archive_is_smaller_and_comes_back_whole():
    arguments = "sw/TwoRoom-v0", sw.policy.ExpertPolicy()
    path = record("run", 8, *arguments, image_shape=(64, 64))
    archive = sw.data.repack(path, "archive", archive=True)
    assert archive.stat().st_size < path.stat().st_size / 2
    with h5py.File(archive) as file:
        assert file["pixels"].chunks[0] > 100
    assert_same_data(archive, path)
    with pytest.raises(DatasetError, match="is an archive"):
        record("archive", 9, *arguments, image_shape=(64, 64))
    sw.data.repack(archive, "back")
    assert_same_data(
        *(record(name, 9, *arguments, image_shape=(64, 64)) for name in ("back", "run"))
    )


def test_no_file_is_replaced_by_accident():
    shard("a", 1, 0), shard("b", 1, 1)
    with pytest.raises(UsageError, match="one of the inputs"):
        sw.data.merge(["a", "b"], "a", overwrite=True)
    with pytest.raises(DatasetError, match="exists"):
        sw.data.repack("a", "b")


def test_the_seeds_can_be_left_out():
    path = record("walk", 3)
    copy = sw.data.repack(path, "copy", skip_keys=["seed"], verbose=0)
    assert columns(copy).keys() == columns(path).keys() - {"seed"}
    assert all(run.get("seed") is None for run in sw.data.DatasetReader(copy).metadata["runs"])


def test_an_attribute_that_a_copy_leaves_out_is_named():
    with h5py.File(record("run", 1), "r+") as file:
        file.attrs["licence"] = "CC-BY"
    with pytest.warns(UserWarning, match="'licence' in .*run.h5 is an attribute"):
        sw.data.repack("run", "copy")
    sw.data.repack("run", "quiet", skip_keys=["licence"], skip_damaged=True)


def test_the_advice_to_repack_leads_to_a_file_that_takes_episodes():
    with h5py.File(record("run", 2), "r+") as file:
        file["grade"] = [1, 2]
    with pytest.raises(DatasetError, match="sw.data.repack.*mode='append'"):
        record("run", 3)
    sw.data.repack("run", "copy", skip_keys=["grade", "reward"])
    assert len(columns(record("copy", 1, seed=2, call={"mode": "append"}))["ep_len"]) == 3


def test_padding_stays_padding_when_actions_are_widened():
    files = {"one": [[1], [0.5], [2]], "parts/a": [[1]], "parts/b": [[0.5], [2]]}
    for name, episodes in files.items():
        with sw.data.EpisodeWriter(name) as writer:
            for actions in episodes:
                writer.add_episode({"state": [0, 1], "action": actions})
    for source in ("one", "parts"):
        found = sw.data.DatasetReader(source).take("action", range(6))
        np.testing.assert_array_equal(found, [1, np.nan, 0.5, np.nan, 2, np.nan])


@pytest.mark.parametrize("frames", ["lossless", "video"])
def test_a_copy_keeps_a_last_row_that_repeats_and_is_marked_absent(frames):
    frame = np.full((32, 32, 3), 90, np.uint8)
    with sw.data.EpisodeWriter("source", frames=frames) as writer:
        writer.add_episode({"pixels": [frame, None], "state": [0.5, None]})
        for _ in range(2):
            writer.add_step({"pixels": frame, "state": 1.5})
        writer.mark_repeated(["pixels", "state"])
        writer.end_episode()
    source, copy = map(sw.data.DatasetReader, ["source", sw.data.repack("source", "copy")])
    assert copy.take("pixels", 3).min() > 80
    for name in source.kinds:
        np.testing.assert_array_equal(copy.take(name, range(4)), source.take(name, range(4)))


def test_a_policys_outputs_may_be_lacking_in_a_merge():
    with sw.World("CartPole-v1", 1, None) as world:
        world.set_policy(lambda infos: ([0], {"logp": [-1.0]}))
        told = world.record_dataset("told", 1, seed=5)
    stored = columns(sw.data.merge([record("plain", 1, "CartPole-v1"), told], "both"))
    assert set(stored["ep_idx"][stored["policy.logp.present"]]) == {1}
