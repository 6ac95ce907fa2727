"""D4RL, and d3rlpy before version 2: flat arrays in HDF5, cut by flags."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from stable_world.data.imports import arrays, flat
from stable_world.data.imports.source import Column, Source
from stable_world.data.steps import at_step_limit
from stable_world.errors import UsageError
from stable_world.provenance.records import Run

#: d3rlpy's flag. Its ``terminals`` may be set on the last two rows of an episode.
ENDS = "episode_terminals"
MAX_METADATA_SIZE = 1024


def recognises(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        has_flags = any(name in file for name in ("terminals", "timeouts", ENDS))
        return has_flags and "actions" in file and "observations" in file


@contextlib.contextmanager
def opened(path: Path, *, max_episode_steps: int | None = None) -> Iterator[Source]:
    with arrays.open_hdf5(path) as file:
        datasets, steps = arrays.datasets_in(file), len(file["actions"])
        metadata = {n: d for n, d in datasets.items() if not d.shape or n.startswith("metadata/")}
        large = [name for name, each in metadata.items() if each.size > MAX_METADATA_SIZE]
        about = {n: arrays.as_text(d[()]) for n, d in metadata.items() if n not in large}
        found = {name: arrays.Rows(each) for name, each in datasets.items() if name not in metadata}
        notes = [f"Too large for the metadata, and left out: {', '.join(large)}."] if large else []

        terminals = flat.flags(found, "terminals", steps, path)
        goals = {}
        if ENDS in found:
            is_end = flat.flags(found, ENDS, steps, path)
            del found[ENDS]
            found["terminals"] = arrays.Rows(terminals & is_end)
            found["timeouts"] = arrays.Rows(is_end & ~terminals)
        elif _mark_the_goal(terminals, found, path):
            goals["terminals"] = found.pop("terminals")
            notes.append("Its terminals mark the steps at the goal, from which episodes go on.")
        elif _mark_new_goals(terminals, found):
            found["timeouts"] = found.pop("terminals")
            notes.append("Its terminals only mark a new goal, so episodes are truncated there.")
        has_timeouts = "timeouts" in found
        cuts = flat.cut(found, steps, path, max_episode_steps)
        if steps and not cuts.shows_timeouts and not max_episode_steps:
            _check_no_timeout_is_lost(cuts.ends, path)
        if not has_timeouts and (limit := _part_timeouts(found, cuts.ends, max_episode_steps)):
            notes.append(
                f"Its terminals also mark a limit of {limit:,} steps, so episodes are truncated "
                "there. If they do terminate, pass a greater max_episode_steps."
            )

        columns = flat.columns_of(found) | {name: Column("success", "outcome") for name in goals}
        read = flat.reader(
            found | goals, cuts.ends, Run(about=arrays.attributes_of(file) | about), path
        )
        yield Source(path.name, len(cuts.ends), steps, columns, read, notes)


def _mark_the_goal(terminals: np.ndarray, found: dict[str, arrays.Rows], path: Path) -> bool:
    """As in AntMaze: they stay set while the reward is paid, and do not restart the clock."""
    timeouts = flat.flags(found, "timeouts", len(terminals), path)
    lengths = np.diff(np.flatnonzero(timeouts), prepend=-1)
    stays_set = (terminals & ~timeouts)[:-1] & terminals[1:]
    if "rewards" not in found or len(lengths) < 2 or np.ptp(lengths) > 1 or not stays_set.any():
        return False
    rewards = found["rewards"].array[:].reshape(-1)
    return np.array_equal(rewards == rewards.max(), terminals)


def _mark_new_goals(terminals: np.ndarray, found: dict[str, arrays.Rows]) -> bool:
    """As in the first Maze2D files: the goal changes at each, and the state goes on."""
    flagged = terminals[:-1]
    if "timeouts" in found or "infos/goal" not in found or flagged.all() or not flagged.any():
        return False
    goals, moves = (
        np.abs(np.diff(found[name].array[:].astype(float), axis=0)).reshape(len(flagged), -1)
        for name in ("infos/goal", "observations")
    )
    goes_on = (moves[flagged] <= moves[~flagged].max(0)).all()
    return bool(goes_on and np.array_equal(goals.any(1), flagged))


def _part_timeouts(found: dict[str, arrays.Rows], ends: np.ndarray, limit: int | None) -> int:
    """Move the terminals that only mark the step limit to the timeouts. Returns it, or else 0."""
    lengths = np.diff(ends, prepend=0)
    rows = ends[is_at_limit := at_step_limit(lengths, limit)] - 1
    if "terminals" not in found or not len(rows):
        return 0
    terminals, timeouts, paid = (
        np.c_[found[name].array[:] if name in found else np.zeros(ends[-1])].any(1)
        for name in ("terminals", "timeouts", "rewards")
    )
    is_won = (paid[rows] & ~paid[rows - 1]).all()  # As scripted demonstrations are.
    if is_won or not terminals[rows].all():
        return 0
    terminals[rows], timeouts[rows] = False, True
    found["terminals"], found["timeouts"] = arrays.Rows(terminals), arrays.Rows(timeouts)
    return int(lengths[is_at_limit][0])


def _check_no_timeout_is_lost(ends: np.ndarray, path: Path) -> None:
    """Where the greatest length recurs, it is the limit, and ``terminals`` marks it too."""
    lengths = np.diff(ends, prepend=0)
    if (lengths == lengths.max()).sum() < 2:
        raise UsageError(
            f"{path} does not mark where an episode ran out of time, so its longest stretch, of "
            f"{lengths.max():,} steps, may be several. Pass the env's step limit as "
            "max_episode_steps (--max-episode-steps), which is 1000 in D4RL's locomotion tasks. If "
            f"every end is marked, pass {lengths.max()}."
        )
