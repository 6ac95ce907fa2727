"""What must hold of an imported recording, as far as its layout can say it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import default_collate

import stable_world as sw
from tests.data.contract.world import JOINTS

_OUTCOMES = {
    "reward": "rewards",
    "terminated": "terminations",
    "truncated": "truncations",
    "success": "successes",
    "done": "is_last",
}
_FACTS = {*_OUTCOMES, "fps", "joints", "task", "split"}
#: Of 255 levels. Frames of neighbouring rows differ by 37 or more.
_LOSS = 8


@dataclass(frozen=True)
class Written:
    """A recording in some layout, and what of it the layout holds."""

    path: Path
    #: For each column that the import must give: whether it holds "states", "frames" or "forces".
    columns: Mapping[str, str]
    #: Any of "reward", "terminated", "truncated", "success", "done", "fps", "joints", "task" and
    #: "split".
    holds: Collection[str] = ()
    #: Those of the columns that have the observation after the last action.
    last_observed: Collection[str] = ()
    #: How many steps at an episode's start have no observation.
    unobserved: int = 0
    is_lossy: bool = False
    #: For ``import_dataset``, where it would refuse without them.
    arguments: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self):
        assert set(self.holds) <= _FACTS


def assert_imported(path, recording, written):
    reader = sw.data.DatasetReader(path)
    assert len(reader.lengths) == len(recording.demos)
    for number, demo in enumerate(recording.demos):
        rows = reader.read_rows(reader.episode_rows(number))
        _assert_actions(rows, demo, written)
        _assert_observations(reader, number, demo, written)
        _assert_outcomes(rows, demo, written)
        run = reader.run_of(number)
        if "task" in written.holds:
            assert {row["task"] for row in rows[: demo.steps]} == {demo.task}
        if "fps" in written.holds:
            assert run["fps"] == recording.fps
        if "joints" in written.holds:
            assert run["part_names"]["action"] == JOINTS
    _assert_training_sees_it(path, recording, written)
    _assert_transitions(path, recording, written)
    assert (report := sw.check_dataset(path)).ok, report


def _has_last_row(written):
    return bool(written.last_observed or _OUTCOMES.keys() & set(written.holds))


def _assert_actions(rows, demo, written):
    taken = [row["action"] for row in rows[:-1]]
    if not _has_last_row(written):
        taken.append(rows[-1]["final_action"])
    else:
        assert "final_action" not in rows[-1]
    assert_array_equal(np.reshape(taken, (-1, 2)), demo.actions[written.unobserved :])


def _assert_observations(reader, number, demo, written):
    rows = reader.episode_rows(number)
    for column, name in written.columns.items():
        if name == "forces" and not demo.has_force:
            assert column not in reader.kinds or not reader.present(column, rows).any()
            continue
        moments = written.unobserved + np.arange(len(rows))
        is_known = (moments < demo.steps) | (column in written.last_observed)
        assert_array_equal(reader.present(column, rows), is_known, column)
        # A last observation that is not known repeats the one before.
        expected, found = getattr(demo, name)[moments - ~is_known], reader.take(column, rows)
        loss = _LOSS * (name == "frames" and written.is_lossy)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), column
        assert np.abs(found.astype(float) - expected).max() <= loss, column


def _assert_outcomes(rows, demo, written):
    for key in _OUTCOMES.keys() & set(written.holds):
        led_here = [np.nan if key == "reward" else False, *getattr(demo, _OUTCOMES[key])]
        assert_array_equal([row[key] for row in rows], led_here[written.unobserved :], key)


def _assert_training_sees_it(path, recording, written):
    demos = recording.demos
    seen = slice(written.unobserved, None)
    taken = recording.joined("actions", seen)
    if any(demo.steps > 1 for demo in demos):
        default = sw.data.HDF5Dataset(path)
        batch = default_collate(default.__getitems__(range(len(default))))
        assert_array_equal(batch["action"][:, 0], taken)
        assert "final_action" not in batch
        for key in {"success", "done"}.intersection(written.holds):
            assert_array_equal(batch[f"next.{key}"][:, 0], recording.joined(_OUTCOMES[key], seen))
    if "reward" in written.holds and len(taken):
        clips = sw.data.HDF5Dataset(path, keys_to_load=["action"], next_keys=["reward"])
        steps = [clips[n] for n in range(len(clips))]
        found = [(step["action"][0, 1].item(), step["next.reward"].item()) for step in steps]
        assert_array_equal(found, np.c_[taken[:, 1], recording.joined("rewards", seen)])
    if "success" in written.holds and any(demo.success for demo in demos):
        solved = sw.data.HDF5Dataset(path, skip_padded=False).select("success").episodes
        assert solved.tolist() == [demo.number for demo in demos if demo.success]
    if "split" in written.holds and any(demo.held_out for demo in demos):
        _, held_out = sw.data.HDF5Dataset(path, skip_padded=False).split(0.5)
        assert held_out.episodes.tolist() == [demo.number for demo in demos if demo.held_out]


def _assert_transitions(path, recording, written):
    """Of two steps, against a plain loop."""
    key = next(column for column, name in written.columns.items() if name == "states")
    expected = []
    for demo in recording.demos:
        is_done = "done" in written.holds and (
            "reward" in written.holds or ("success" in written.holds and demo.success)
        )
        ends = ("terminated" in written.holds and demo.terminated) or (
            is_done and ("truncated" not in written.holds or demo.terminated)
        )
        is_seen = key in written.last_observed
        end = demo.steps - (not is_seen and not ends)
        for first in range(written.unobserved, end):
            last = min(first + 2, end)
            reward = demo.rewards[first:last] @ [1, 0.5][: last - first]
            discount = 0 if ends and last == end else 0.5 ** (last - first)
            later = demo.states[last if is_seen or last < demo.steps else first]
            earned = [reward] * ("reward" in written.holds)
            expected.append([*demo.states[first], *later, *demo.actions[first], *earned, discount])
    replay = sw.data.Transitions(path, [key], n_step=2, gamma=0.5)
    assert len(replay) == len(expected)
    if expected:
        batch, names = replay[:], (key, f"next.{key}", "action", "reward", "discount")
        columns = [batch[name] for name in names if name in batch]
        assert_allclose(np.column_stack(columns), expected, rtol=1e-6)
