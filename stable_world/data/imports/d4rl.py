"""D4RL, and d3rlpy before version 2: flat arrays in HDF5, cut by flags."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from stable_world.data.imports import arrays, flat
from stable_world.data.imports.source import Episode, Reader, Source
from stable_world.errors import warn
from stable_world.provenance.records import Run

#: d3rlpy's flag. Its ``terminals`` may be set on the last two rows of an episode.
_ENDS = "episode_terminals"
MAX_METADATA_SIZE = 1024


def recognises(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        has_flags = any(name in file for name in ("terminals", "timeouts", _ENDS))
        return has_flags and "actions" in file and "observations" in file


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Source]:
    with arrays.open_hdf5(path) as file:
        datasets, steps = arrays.datasets_in(file), len(file["actions"])
        metadata = {n: d for n, d in datasets.items() if not d.shape or n.startswith("metadata/")}
        large = [name for name, each in metadata.items() if each.size > MAX_METADATA_SIZE]
        about = {n: arrays.as_text(d[()]) for n, d in metadata.items() if n not in large}
        found = {name: arrays.Rows(each) for name, each in datasets.items() if name not in metadata}
        cuts = [_ENDS] if _ENDS in found else [n for n in ("terminals", "timeouts") if n in found]
        arrays.check_lengths({name: found[name] for name in cuts}, steps, (), path)
        ends = flat.ends_at([found[name] for name in cuts], steps)
        read = flat.reader(found, ends, Run(about=arrays.attributes_of(file) | about), path)

        notes = [f"Episodes end at {' and '.join(cuts)}."]
        if large:
            notes.append(f"Too large for the metadata, and left out: {', '.join(large)}.")
        if cuts == ["terminals"]:
            warn(f"{path} has no timeouts, so an episode that ran out of time joins the next.")
        if single := int((np.diff(ends, prepend=0) == 1).sum()):
            warn(f"{single:,} episodes of {path} have one step, since end flags follow each other.")
        columns = flat.columns_of(found)
        if _ENDS in found and "terminals" in found and "timeouts" not in found:
            columns[_ENDS] = flat.COLUMNS["timeouts"]
            read = partial(_read_with_timeouts, read)
        yield Source(path.name, len(ends), steps, columns, read, notes)


def _read_with_timeouts(read: Reader, number: int, skipped: Collection[str]) -> Episode:
    """An end that is no termination is a timeout."""
    episode = read(number, set(skipped) - {_ENDS, "terminals"})
    steps = (step | {_ENDS: bool(step[_ENDS]) and not step["terminals"]} for step in episode.steps)
    return replace(episode, steps=steps)
