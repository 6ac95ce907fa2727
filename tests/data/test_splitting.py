import numpy as np
import pytest

import stable_world as sw
from stable_world.data.store import MemoryColumn
from stable_world.errors import UsageError
from tests.toys import record


def write(name, contents, **labels):
    """Episodes of one length, which are equal where their contents are."""
    with sw.data.EpisodeWriter(name) as writer:
        for at, content in enumerate(contents):
            episode = {"state": [0, content, 0], "action": [0, 0], "timestamp": np.random.rand(3)}
            writer.add_episode(episode | {key: [each[at]] * 3 for key, each in labels.items()})
    return sw.data.HDF5Dataset(name)


def held(dataset, fraction=0.8, seed=0):
    train, rest = dataset.split(fraction, seed)
    assert sorted([*train.episodes, *rest.episodes]) == sorted(dataset.episodes)
    return rest.episodes.tolist()


def values(part, key="state", step=1):
    return set(part.get_col_data(key)[part.offsets + step].tolist())


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.7, 0.8, 0.99])
def test_growth_moves_nothing_and_sizes_stay_within_one(fraction):
    dataset = write("run", range(40))
    in_the_end = held(dataset, fraction)
    for count in range(2, 40):
        found = held(dataset.select(range(count)), fraction)
        assert found == [episode for episode in in_the_end if episode < count]
        assert 0 < len(found) < count and abs(len(found) - (1 - fraction) * count) <= 1
    assert len({tuple(held(dataset, fraction, seed)) for seed in range(9)}) > 1


def test_equal_episodes_share_a_side_and_count_once():
    train, rest = write("run", [*range(10), *range(10)]).split(0.8)
    assert (len(values(train)), len(values(rest)), len(rest.episodes)) == (8, 2, 4)
    with pytest.raises(UsageError, match="all equal"):
        write("same", [1, 1, 1]).split(0.5)


def test_shards_of_overlapping_seeds_do_not_leak():
    record("run/0", 12), record("run/1", 12, seed=1)
    train, rest = (values(part, "seed") for part in sw.data.load_dataset("run").split(0.75))
    assert not train & rest and len(rest) in (3, 4)


def test_recorded_shards_are_split_as_one_file_is_while_they_grow():
    expected = values(sw.data.HDF5Dataset(record("whole", 20)).split(0.75)[1], "seed")
    for count in (4, 7, 10):
        record("run/0", count), record("run/1", count, seed=10)
        clips = sw.data.load_dataset("run")
        assert values(clips.split(0.75)[1], "seed") == expected & values(clips, "seed")


def test_an_earlier_shard_without_seeds_may_grow_and_another_may_come_between():
    write("run/a", range(10)), write("run/c", range(100, 110))
    before = sw.data.load_dataset("run").split(0.8)
    write("run/a", range(10, 13)), write("run/b", range(50, 57))
    for old, new in zip(before, sw.data.load_dataset("run").split(0.8), strict=True):
        assert values(old) < values(new)


def test_no_side_is_empty_with_one_episode_a_shard():
    for number in range(3):
        write(f"run/{number}", [number])
    assert {len(held(sw.data.load_dataset("run"), 0.99, seed)) for seed in range(5)} <= {1, 2}


@pytest.mark.parametrize(
    "labels",
    [
        {"split": ["train"] * 7 + ["validation"] * 3},
        {"split.train": np.arange(10) < 7, "split.valid": np.arange(10) >= 7},
    ],
)
def test_a_sources_own_split_is_honoured_and_its_parts_can_be_split_again(labels):
    dataset = write("run", [9, *range(1, 10)], **labels)
    assert held(dataset, 0.5) == held(dataset, 0.9, seed=3) == [0, 7, 8, 9]
    assert len(held(dataset.split(0.5)[0], 0.5)) == 3


def test_distinct_episodes_cost_at_most_one_action_each(monkeypatch):
    dataset, rows = sw.data.HDF5Dataset(record("walk", 20, image_shape=(16, 16))), []
    take = MemoryColumn.take
    monkeypatch.setattr(MemoryColumn, "take", lambda self, at: rows.extend(at) or take(self, at))
    dataset.reader._columns["pixels"] = None
    dataset.split(0.5)
    assert 0 < len(rows) <= 21


def test_a_sources_split_survives_a_choice_of_columns_and_a_merge():
    write("a", range(10), split=["train"] * 8 + ["validation"] * 2), write("b", range(20, 30))
    assert held(sw.data.HDF5Dataset(sw.data.repack("a", "c", columns=["state"])), 0.5) == [8, 9]
    merged = held(sw.data.HDF5Dataset(sw.data.merge(["a", "b"], "ab")))
    assert merged[:2] == [8, 9] and len(merged) == 4


def add_tasks(*tasks, twin=False):
    with sw.data.EpisodeWriter("tasks") as writer:
        for task in tasks:
            state = np.full(2, 0.5 if twin else writer.episodes + 0.5)
            writer.add_episode({"state": state, "task": task if len(task) == 2 else [task] * 2})
    return sw.data.HDF5Dataset("tasks", keys_to_load=["state"])


def tasks_of(parts):
    return [set(part.get_col_data("task")) - {""} for part in parts]


@pytest.mark.parametrize("seed", range(3))
def test_whole_tasks_are_held_out_and_stay_so_as_the_file_grows(seed):
    parts = add_tasks(*"aaabcabdefghijaj").split(0.8, seed, by="task")
    train, held = tasks_of(parts)
    assert (len(train), len(held), train & held) == (8, 2, set())
    grown = add_tasks(*"klajmbcndefoghi")
    assert sum(part.refresh() for part in parts) == 15
    assert tasks_of(parts) == tasks_of(grown.split(0.8, seed, by="task"))
    assert [len(now - then) for now, then in zip(tasks_of(parts), (train, held), strict=True)] == [
        4,
        1,
    ]


@pytest.mark.parametrize("seed", range(4))
def test_tasks_that_meet_in_an_episode_or_in_its_twin_share_a_side(seed):
    add_tasks("a", "b", ["a", "b"], ["c", ""], ["d", None])
    sides = tasks_of(add_tasks("e", twin=True).split(0.5, seed, by="task"))
    assert any({"a", "b", "e"} <= side for side in sides)
    assert not sides[0] & sides[1]


@pytest.mark.parametrize(
    ("tasks", "by", "message"),
    [
        ("aa", "task", "has only 'a'. Leave out by="),
        (["a", ["a", "b"]], "task", "2 that all meet"),
        ("ab", "tsak", "Did you mean 'task'"),
        ("ab", ["task"], "must name a column"),
    ],
)
def test_a_split_by_task_needs_tasks_that_can_part(tasks, by, message):
    with pytest.raises(UsageError, match=message):
        add_tasks(*tasks).split(0.8, by=by)
