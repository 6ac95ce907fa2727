"""A batch depends on its seed and the episodes, and not on how the object came by them."""

import copy
import json
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import stable_world as sw
from stable_world.data.hdf5 import chunk_index
from stable_world.data.reader import DatasetReader
from stable_world.data.transitions import table
from stable_world.errors import NotFoundError, UsageError
from stable_world.identity.walk import Walk as IdentityWalk
from tests.data.transitions.test_returns import as_rows, episode, lacking, plain_loop, written
from tests.toys import notices_of, record, run_script, world_of


@pytest.fixture
def rows_read(monkeypatch):
    """How many rows of ``observation`` each read has taken."""
    counts, take_all = [], DatasetReader.take_all

    def counted(reader, rows):
        counts.extend(each.size for name, each in rows.items() if name == "observation")
        return take_all(reader, rows)

    monkeypatch.setattr(DatasetReader, "take_all", counted)
    return counts


def afresh(name, **arguments):
    """A reader of its own shares nothing with the objects that go by the name."""
    return sw.data.Transitions(DatasetReader(name), **arguments)


@pytest.mark.parametrize("budget", [0, 400, 2**30])
@pytest.mark.parametrize("last", [None, 1, 7])
def test_one_that_grew_equals_one_that_is_opened_afresh(last, budget, monkeypatch):
    monkeypatch.setattr(table, "MEMORY_BUDGET", budget)
    monkeypatch.setattr(table, "_RESERVED_ROWS", 4)
    monkeypatch.setattr(table, "_ROWS_AT_ONCE", 8)
    replay, episodes = sw.data.Transitions("steps", n_step=3, last=last), []
    for count in (1, 1, 2, 1, 5, 1, 1, 1):
        new = [episode(n, 1 + n % 5, n % 2 == 0) for n in len(episodes) + np.arange(count)]
        if len(episodes) == 10:  # It brings a mask.
            lacking(new[0], -1)
        episodes += new
        written(new)
        fresh = afresh("steps", n_step=3, last=last)
        assert_equal(replay.sample(32, seed=count), fresh.sample(32, seed=count))
        expected = plain_loop(episodes, 3, 0.99)[-last if last else 0 :]
        np.testing.assert_allclose(as_rows(replay[:]), expected)


@pytest.mark.parametrize("made", ["once", "for each batch"])
def test_each_row_is_read_once(made, rows_read):
    replay = sw.data.Transitions("steps") if made == "once" else None
    for number in range(3):
        written([episode(number, 9)])
        for seed in range(2):
            (replay or sw.data.Transitions("steps")).sample(4, seed)
    assert rows_read == [10] * 3


def test_frames_of_old_episodes_are_found_without_reading_their_index_again(monkeypatch):
    def filmed(number):
        frames = np.zeros((151, 16, 16, 3), np.uint8) + np.uint8(number)
        return episode(number, 150, pixels=frames)

    replay, firsts = sw.data.Transitions(written([filmed(0)]), ["pixels"]), []
    replay.sample(1)
    written([filmed(1)])
    read_tree = chunk_index.read_tree
    monkeypatch.setattr(chunk_index, "read_tree", lambda *a: firsts.append(a[4]) or read_tree(*a))
    assert replay[:]["next.pixels"][:, 0, 0, 0].tolist() == [0] * 150 + [1] * 150
    assert 150 in firsts


def test_steps_before_the_last_are_not_read(rows_read):
    name = written(episode(number, 9) for number in range(5))
    rows_read.clear()
    assert len(sw.data.Transitions(name, last=10)) == 10
    assert rows_read == [20]


def test_it_is_empty_until_the_file_exists():
    replay = sw.data.Transitions("steps")
    assert len(replay) == 0
    with pytest.raises(NotFoundError, match="no dataset at"):
        replay.sample(1)
    written([lacking(episode(0, 1), -1)])
    with pytest.raises(UsageError, match="no transition yet"):
        replay.sample(1)


def test_draws_are_even_and_follow_the_seed_or_the_global_generator():
    replay = sw.data.Transitions(written([episode(0, 1), episode(1, 3)]))
    _, counts = np.unique(replay.sample(4000, seed=0)["observation"], return_counts=True)
    np.testing.assert_allclose(counts, [1000] * 4, rtol=0.1)
    np.random.seed(1)
    batches = [replay.sample(32, seed)["action"].tolist() for seed in (0, 1, None, None)]
    assert len({*map(tuple, batches)}) == 4
    np.random.seed(1)
    assert replay.sample(32)["action"].tolist() == batches[2]


def test_transitions_go_by_their_numbers():
    replay = sw.data.Transitions(written([episode(0, 1), episode(1, 3)]), last=3)
    assert [each["observation"] for each in replay] == [100, 101, 102]
    assert replay[[-1, 0]]["observation"].tolist() == [102, 100]
    replay[:]["observation"][:] = 0
    assert replay[1:]["observation"].tolist() == [101, 102]


@pytest.mark.parametrize("how", ["overwritten", "copied over", "deleted first"])
def test_a_file_that_takes_the_place_of_the_old_one_is_read_anew(how):
    path, other = record("steps", 2), record("other", 3, seed=9)
    replay = sw.data.Transitions("steps")
    replay.sample(1)
    if how == "deleted first":
        path.unlink()
    if how == "copied over":
        shutil.copyfile(other, path)
    else:
        record("steps", 3, seed=9, call={"mode": "overwrite"})
    assert_equal(replay[:], afresh("other")[:])


def test_episodes_count_once_add_column_has_come_to_them():
    def double(rows):
        return 2 * rows["observation"]

    replay = sw.data.Transitions("steps", ["observation", "double"])
    for count in (2, 4):
        written([episode(count, 2)])
        if count > 2:
            with notices_of() as codes:
                assert len(replay) == 2
            assert codes == ["episodes_lack_column"]
        sw.data.add_column("steps", "double", double, inputs=["observation"])
        assert len(replay) == count
    assert_array_equal(replay[:]["next.double"], 2 * replay[:]["next.observation"])


def test_shards_may_grow_and_gain_files():
    episodes = [episode(number, 3, number == 1) for number in range(4)]
    written(episodes[:1], "shards/0")
    replay = sw.data.Transitions("shards", n_step=2)
    for count, name in ((2, "shards/1"), (3, "shards/1"), (4, "shards/2")):
        replay.sample(1)
        written(episodes[count - 1 : count], name)
        np.testing.assert_allclose(as_rows(replay[:]), plain_loop(episodes[:count], 2, 0.99))


def test_a_split_gives_its_own_episodes_until_it_is_refreshed():
    episodes = [episode(number, 3) for number in range(12)]
    part, _ = sw.data.HDF5Dataset(written(episodes[:4])).split(0.5)
    replay = sw.data.Transitions(part, last=14)
    written(episodes[4:])
    for count in (2, 6):
        expected = plain_loop([episodes[number] for number in part.episodes], 1, 0.99)
        assert len(part.episodes) == count
        np.testing.assert_allclose(as_rows(replay[:]), expected[-14:])
        part.refresh()


def test_frames_stay_in_the_file():
    frames = np.zeros((201, 128, 128, 3), np.uint8) + np.arange(201, dtype=np.uint8).reshape(
        -1, 1, 1, 1
    )
    name = written([episode(0, 200, pixels=frames)])
    tracemalloc.start()
    batch = sw.data.Transitions(name, ["observation", "pixels"], n_step=3, last=200).sample(4, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 4
    for prefix in ("", "next."):
        assert_array_equal(
            batch[prefix + "pixels"], frames[batch[prefix + "observation"].astype(int)]
        )


def test_it_follows_the_round_that_the_process_has_come_to(tmp_path):
    replay, batches = sw.data.Transitions("steps"), []
    with world_of() as world:
        for round in (0, 1, 2, 0, 1):
            world.record_dataset("steps", 2, seed=0, round=round)
            batches.append(replay[:])
    assert_equal(batches[3:], batches[:2])
    assert_equal(sw.data.Transitions("steps", round=0)[:], batches[0])
    assert_equal(sw.data.Transitions("steps", round="latest")[:], batches[2])
    (tmp_path / "replay").write_bytes(pickle.dumps(replay))
    script = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))))"
    assert int(run_script(tmp_path, script, tmp_path / "replay")) == len(replay)


def test_a_copy_and_an_identity_hold_none_of_the_data():
    replay = sw.data.Transitions("steps", gamma=0.5)
    before = IdentityWalk().digest(replay)
    written([episode(0, 2000)])
    assert_equal(copy.deepcopy(replay).sample(8, 0), replay.sample(8, 0))
    assert replay[:]["action"][:8].tobytes() not in pickle.dumps(replay)
    assert (
        IdentityWalk().digest(replay)
        == before
        != IdentityWalk().digest(sw.data.Transitions("steps"))
    )


def test_a_loop_runs_and_logs_where_torch_cannot_be_imported(tmp_path):
    script = """
        import json, sys

        class NoTorch:
            def find_spec(self, name, *_):
                assert name.partition(".")[0] != "torch", "torch is imported"

        sys.meta_path.insert(0, NoTorch())
        import stable_world as sw

        replay = sw.data.Transitions("poles", n_step=3)
        with sw.World("CartPole-v1", verbose=0) as world, sw.Logger({}, sys.argv[1]) as logger:
            world.set_policy(sw.policy.RandomPolicy())
            for round in range(2):
                world.record_dataset("poles", 1, seed=0, round=round)
                logger.log_dict({"reward": replay[0]["reward"]}, round)
        print(json.dumps(sw.runs.read_metrics(sys.argv[1])))
    """
    rows = json.loads(run_script(tmp_path, script, tmp_path / "run"))
    assert [row["reward"] for row in rows] == pytest.approx([1 + 0.99 + 0.99**2] * 2)
