import numpy as np
import pytest

import stable_world as sw
from stable_world.data.writing.writer import DatasetWriter
from stable_world.errors import DatasetError, UsageError
from tests.toys import assert_same_data, record, world_of

STARTED = []


def note_start(seed, step):
    if step == 1:
        STARTED.append(seed)
    return {"success": seed % 3 == 0}


def by_steps(name, count, call=None, **arguments):
    return record(name, None, call={"steps": count} | (call or {}), **arguments)


def steps_in(path):
    return sw.data.DatasetReader(path).lengths - 1


def noisy(infos):
    """Its draws depend on which episodes share a wave."""
    return np.random.uniform(-1, 1, (len(infos["observation"]), 2)).astype(np.float32)


@pytest.mark.parametrize("keep", [None, "success"])
@pytest.mark.parametrize(
    "arguments",
    [{"num_envs": 1}, {"num_envs": 9}, pytest.param({"workers": 2}, marks=pytest.mark.long)],
)
def test_it_ends_with_the_first_episode_that_reaches_the_count(arguments, keep):
    path = by_steps("steps", 60, {"keep": keep}, extra=note_start, **arguments)
    steps = steps_in(path)
    assert steps[:-1].sum() < 60 <= steps.sum()
    assert_same_data(path, record("episodes", len(steps), call={"keep": keep}, extra=note_start))
    (run,) = sw.data.DatasetReader(path).metadata["runs"]
    assert (run["steps"], run["episodes"]) == (60, len(steps))


@pytest.mark.parametrize(
    ("arguments", "spare"),
    [({"steps": 40, "max_episode_steps": 40}, 0), ({"steps": 40}, 0), ({}, 3)],
)
def test_many_envs_start_few_episodes_in_vain(arguments, spare):
    STARTED.clear()
    path = by_steps("few", 100, extra=note_start, num_envs=32, **arguments)
    assert len(STARTED) <= len(steps_in(path)) + spare


def test_a_resume_counts_the_file_and_an_append_its_own_steps():
    by_steps("grown", 20)
    assert_same_data(path := by_steps("grown", 50), by_steps("whole", 50))
    assert_same_data(by_steps("grown", 10), by_steps("whole", 50))
    before = len(steps_in(path))
    added = steps_in(by_steps("grown", 30, {"mode": "append"}, seed=100))[before:]
    assert added[:-1].sum() < 30 <= added.sum()
    with pytest.raises(DatasetError, match="would repeat episode"):
        by_steps("grown", 100, {"mode": "append"}, seed=98)


@pytest.mark.parametrize("call", [{}, {"mode": "append"}, {"round": 0}])
@pytest.mark.parametrize("saved", [2, 7])
def test_an_interruption_changes_no_episode(call, saved, monkeypatch):
    whole, add, added = by_steps("whole", 70, call, policy=noisy, num_envs=3), DatasetWriter.add, []

    def interrupted(writer, episode):
        if len(added) == saved:
            raise KeyboardInterrupt
        added.append(add(writer, episode))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DatasetWriter, "add", interrupted)
        by_steps("broken", 70, call, policy=noisy, num_envs=3)
    assert_same_data(by_steps("broken", 70, call, policy=noisy, num_envs=3), whole)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ({"steps": 5, "episodes": 2}, "not both"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": 5, "seed": [1, 2]}, "seed is one number"),
        ({"round": 0, "seed": [1, 2]}, "seed is one number"),
        ({"round": -1}, "round must be a whole number"),
        ({"round": 10**6, "episodes": 100}, "has seeds for 47 episodes"),
    ],
)
def test_bad_arguments_are_refused_before_a_file_is_made(call, words, cache_home):
    with world_of() as world, pytest.raises(UsageError, match=words):
        world.record_dataset("bad", **call)
    assert not list(cache_home.glob("*.h5"))
