"""Tells whether a dataset holds the first episodes of a source, so that an import may carry on."""

import itertools
from pathlib import Path
from typing import cast

import numpy as np
import xxhash

from stable_world.core.episode import Row, is_action
from stable_world.core.plain import Json
from stable_world.core.progress import ProgressBar
from stable_world.core.values import flatten_into
from stable_world.data.imports.plan import REPEATED, Plan
from stable_world.data.imports.source import Episode, Source
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import column_name
from stable_world.data.writing.episode_writer import FINAL
from stable_world.errors import DatasetError
from stable_world.media.jpeg import Jpeg
from stable_world.provenance.positions import stand_before_rounds

#: In a run's ``imported_from``: how many earlier episodes of the source had no steps.
EMPTY = "empty_episodes"
_ROWS_AT_ONCE = 64
#: Of 255 levels, by how many a lossy frame may be off on average.
_LOSS = 8


def identity_of(layout: str, path: Path, source: Source, plan: Plan) -> dict[str, Json]:
    """While this stays the same, the source has not been written to."""
    digest = xxhash.xxh3_64()
    for root in (path, *source.beside):
        for file in sorted(filter(Path.is_file, [root, *root.rglob("*")])):
            found = file.stat()
            digest.update(
                repr((file, found.st_size, found.st_mtime_ns, found.st_ctime_ns)).encode()
            )
    return {
        "library": layout,
        "name": source.name,
        "episodes": source.episodes,
        "steps": source.steps,
        "files": digest.hexdigest(),
        "columns": {**plan.describe()},
    }


def next_episode(
    target: Path, source: Source, plan: Plan, identity: dict[str, Json], verbose: int
) -> int:
    """The source's first episode that ``target`` lacks. It raises if ``target`` holds others."""
    reader, columns = DatasetReader(target, round="latest"), identity["columns"]
    mend = "Use another name, or pass overwrite=True (--overwrite)."
    # For those that were imported under another identity, their numbers here and in the source.
    doubtful, theirs = {}, -1
    for ours in range(len(reader.lengths)):
        origin = reader.run_of(ours).get("imported_from")
        if origin is None and "round" in reader.run_of(ours) and theirs + 1 == source.episodes:
            stand_before_rounds(reader.path)  # They were recorded on top of the whole import.
            break
        if not isinstance(origin, dict) or origin.get("columns", columns) != columns:
            raise DatasetError(
                f"{target} holds other data, or was imported with other arguments or by an "
                f"earlier release. {mend}"
            )
        theirs = ours + cast(int, origin.get(EMPTY, 0))
        if {key: origin[key] for key in origin if key != EMPTY} != identity:
            doubtful[ours] = theirs
    if theirs >= source.episodes:
        raise DatasetError(f"{target} holds more episodes than {source.name} has now. {mend}")
    with ProgressBar("Compared", len(doubtful), verbose if doubtful else 0) as bar:
        for ours, number in doubtful.items():
            if what := _difference(reader, ours, plan, source.read(number, plan.skipped)):
                raise DatasetError(
                    f"{target} holds other data than {source.name} gives now: episode {ours} "
                    f"differs in {what}. {mend}"
                )
            bar.update()
    return theirs + 1


def _difference(reader: DatasetReader, number: int, plan: Plan, episode: Episode) -> str | None:
    if reader.run_of(number).get("fps") != episode.origin.get("fps"):
        return "its rate"
    rows = reader.episode_rows(number)
    blocks = (rows[at : at + _ROWS_AT_ONCE] for at in range(0, len(rows), _ROWS_AT_ONCE))
    stored = itertools.chain.from_iterable(map(reader.read_rows, blocks))
    for given, found in itertools.zip_longest(plan.rows(episode), stored):
        if given is None or found is None:
            return "its length"
        repeated, values = given.pop(REPEATED, ()), Row()
        for key in given.keys() - repeated:
            flatten_into(values, key, given[key], split_tuples=False)
        for key, value in values.items():
            name = column_name(key)
            kept = found.get(FINAL + name if is_action(key) and FINAL + name in found else name)
            if kept is None or not _is_stored_as(value, kept, name in reader.lossy):
                return repr(key)
    return None


def _is_stored_as(value: object, stored: object, is_lossy: bool) -> bool:
    first = np.asarray(value.decode() if isinstance(value, Jpeg) else value)
    second = np.asarray(stored)
    if is_lossy and first.shape == second.shape:
        return bool(np.abs(first.astype(np.int16) - second).mean() <= _LOSS)
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")
