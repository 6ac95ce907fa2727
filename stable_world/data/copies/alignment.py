"""Decides the columns of a copy, and refuses files whose columns mean different things."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from stable_world.core.episode import OUTPUT, PRESENT, is_view
from stable_world.data.codecs import check_named, stored_as
from stable_world.data.copies.selection import Selection
from stable_world.data.lineage import (
    EPISODE_SETTINGS,
    check_same_rate,
    file_differences,
    only,
    unlike_parts,
)
from stable_world.data.schema import LOSSLESS, OWN_COLUMNS, SPLIT, TEXT, ColumnType, Frames
from stable_world.errors import DatasetError, UsageError, name_list, unknown_name
from stable_world.notices import warn


@dataclass(frozen=True)
class CopiedColumn:
    name: str
    key: str
    kind: ColumnType
    is_masked: bool
    #: The codec that changed its values before this copy.
    lossy: str | None


def aligned_columns(
    selections: Sequence[Selection],
    columns: Iterable[str] | None,
    skip_keys: Iterable[str],
    frames: Frames | None,
) -> tuple[list[CopiedColumn], list[str]]:
    """The columns to write, and the keys that are left out."""
    keys = {name: column.key for each in selections for name, column in each.columns.items()}
    others = {name: each for each in selections for name in each.others}
    skipped = name_list("skip_keys", skip_keys)
    kept = kept_columns(keys, columns, [k for k in skipped if k in keys or k not in others])
    for name, each in others.items():
        if columns is None and name not in skipped:
            warn(
                "entry_not_copied",
                "{name!r} in {path} is {what}, and only columns are copied. Copy it with h5py, or "
                "name it in skip_keys.",
                name=name,
                path=each.path,
                what=each.others[name],
            )
    if not kept:
        raise UsageError(f"No column would be kept. The columns are {', '.join(keys)}.")
    runs = {id(run): (each, run) for each in selections for run in each.runs}.values()
    recorded = [(each, run) for each, run in runs if "env" in run]
    has_frames = any(is_view(name) or name == "goal" for name in kept)
    for each, run in recorded[1:]:
        first, reference = recorded[0]
        compared = run if has_frames else run | only(["view"], reference)
        if each is not first and (differing := file_differences(reference, compared)):
            raise DatasetError(
                f"{each.path} holds episodes of another env or other frames than {first.path}: "
                f"{'; '.join(differing)}. One file holds one env at one image size."
            )
    sources = [(each.path, [run]) for each, run in runs]
    check_same_rate(sources)
    for name in sorted(kept):
        if unlike := unlike_parts(sources, keys[name]):
            raise DatasetError(
                f"The column {name!r} holds {unlike}. Keep the files apart, or leave it out with "
                f"skip_keys=[{name!r}]."
            )
    one_env = len(recorded) == len(runs)
    made = [only((*EPISODE_SETTINGS, "skip_keys"), run) for _, run in runs]
    are_shards = one_env and all(settings == made[0] for settings in made)
    check_named(frames or {}, keys.values())
    aligned = [_aligned(n, selections, one_env, are_shards, frames) for n in keys if n in kept]
    return aligned, [key for name, key in keys.items() if name not in kept]


def kept_columns(
    keys: dict[str, str], columns: Iterable[str] | None, skip_keys: Iterable[str]
) -> set[str]:
    """The names that a copy keeps, given the info key behind each name."""
    kept = set(keys) if columns is None else _matching(keys, columns)
    labels = set(filter(_is_split, keys))  # Without them, held-out episodes would train.
    return (kept and kept | labels) - _matching(keys, skip_keys)


def _is_split(name: str) -> bool:
    return name.partition(".")[0] == SPLIT


def _aligned(
    name: str,
    selections: Sequence[Selection],
    one_env: bool,
    are_shards: bool,
    frames: Frames | None,
) -> CopiedColumn:
    """Shards give the column that one run would: its key may be rare, or an integer at first."""
    having = [each for each in selections if name in each.columns]
    lacking = [each for each in selections if name not in each.columns]
    first = having[0].columns[name]
    mend = f"Leave it out with skip_keys=[{name!r}]."
    if lacking and not are_shards and not (_is_split(name) or name.startswith(OUTPUT)):
        raise DatasetError(
            f"The column {name!r} is in {having[0].path} but not in {lacking[0].path}. {mend}"
        )
    dtype = first.kind.dtype
    for each in having[1:]:
        kind = each.columns[name].kind
        can_widen = one_env and TEXT not in (kind.dtype, dtype)
        if kind.shape != first.kind.shape or (kind.dtype != dtype and not can_widen):
            raise DatasetError(
                f"The column {name!r} holds {first.kind} in {having[0].path}, but "
                f"{kind} in {each.path}. {mend}"
            )
        dtype = np.promote_types(dtype, kind.dtype)
    is_masked = bool(lacking) or any(each.names[name] + PRESENT in each.masks for each in having)
    stored = [each.columns[name] for each in having]
    codecs = sorted({column.kind.codec for column in stored})
    if frames is None and len(codecs) > 1:
        raise DatasetError(
            f"The column {name!r} is stored as {' and as '.join(codecs)} in these files. Choose "
            "one with frames=."
        )
    kind = ColumnType(dtype, first.kind.shape, codecs[0] if len(codecs) == 1 else LOSSLESS)
    kind = kind if frames is None else stored_as(first.key, kind, frames)
    lossy = next((column.lossy for column in stored if column.lossy), None)
    return CopiedColumn(name, first.key, kind, is_masked, lossy)


def _matching(keys: dict[str, str], wanted: Iterable[str]) -> set[str]:
    """As in ``record_dataset``, a key also stands for those nested in it."""
    found: set[str] = set()
    for given in name_list("Each of columns and skip_keys", wanted):
        names = {
            name
            for name, key in keys.items()
            if any(f"{spelling}.".startswith(f"{given}.") for spelling in (name, key))
        }
        is_automatic = given in OWN_COLUMNS or str(given).removesuffix(PRESENT) in keys
        if not names and not is_automatic:
            raise unknown_name("column", given, keys)
        found |= names
    return found
