"""The episodes of many files, numbered through, with the columns that their merge has."""

import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from stable_world.core.episode import PRESENT, is_action
from stable_world.data.lineage import Sources, check_same_rate, unlike_parts
from stable_world.data.paths import Place
from stable_world.data.schema import EPISODE_COLUMNS, LOSSLESS, NO_SEED, TEXT, Array, ColumnType
from stable_world.data.shards.columns import ConstantColumn, FittedColumn, Part, joined
from stable_world.data.store import Column, Store, T
from stable_world.errors import DatasetError
from stable_world.provenance.records import Run

_EPISODE_NUMBERS = ("ep_idx", "episode_idx")
_MASK = ColumnType(np.dtype(bool), ())


class ShardStore(Store):
    def __init__(self, path: Path | Place, stores: Sequence[Store]) -> None:
        self.path, self.files = path, [each.path for each in stores]
        self._stores, self.size = stores, sum(each.size for each in stores)
        self._folders = list({each.parent for each in self.files if isinstance(each, Path)})
        self._listed = self._folder_times()
        self.last_round = max(each.last_round for each in stores)
        # A recording that has only begun has no columns yet.
        shards = self._shards = [each for each in stores if len(each.lengths)] or stores[:1]
        check_same_rate(_with_runs(shards))
        self.lengths = np.concatenate([each.lengths.astype(np.int64) for each in shards])
        self.offsets = np.cumsum(self.lengths) - self.lengths
        self._first_episodes = np.cumsum([0, *(len(each.lengths) for each in shards)]).tolist()
        self._first_rows = np.cumsum([0, *(int(each.lengths.sum()) for each in shards)]).tolist()
        self.others = {name: what for each in shards for name, what in each.others.items()}
        self.attributes = sorted({name for each in shards for name in each.attributes})
        self.damaged_index = sorted({name for each in shards for name in each.damaged_index})
        names = dict.fromkeys(name for each in shards for name in each.kinds)
        self.arrays = {name: self._joined_array(name) for name in (*EPISODE_COLUMNS, *names)}
        for name in names:
            is_partial = not all(name in each.kinds for each in shards)
            is_mask = name.endswith(PRESENT) and name.removesuffix(PRESENT) in names
            if is_partial and not (is_mask or name == "seed" or self.arrays[name].refusal):
                mask = replace(self.arrays[name], kind=_MASK, key=name + PRESENT, lossy=None)
                self.arrays.setdefault(name + PRESENT, mask)
        self.kinds = {n: a.kind for n, a in self.arrays.items() if n not in EPISODE_COLUMNS}
        runs = [
            run | {"first_episode": run["first_episode"] + first}
            for each, first in zip(shards, self._first_episodes, strict=False)
            for run in each.metadata.get("runs") or [_unknown_run(each)]
        ]
        ours = [each.metadata for each in shards if each.metadata]
        self.metadata = ours[0] | {"runs": runs} if ours else {}
        if added := {k: v for each in ours for k, v in each.get("added_columns", {}).items()}:
            self.metadata["added_columns"] = added

    def is_outdated(self) -> bool:
        is_changed = any(each.is_outdated() for each in self._stores)
        return is_changed or self._folder_times() != self._listed

    def _folder_times(self) -> list[int]:
        """They change when a shard is added."""
        return [each.stat().st_mtime_ns for each in self._folders if each.exists()]

    def is_beginning_of(self, later: Store) -> bool:
        return (
            isinstance(later, ShardStore)
            and len(self._shards) <= len(later._shards)
            and np.array_equal(self._first_rows[:-1], later._first_rows[: len(self._shards)])
            and all(a.is_beginning_of(b) for a, b in zip(self._shards, later._shards, strict=False))
        )

    def follow(self, earlier: Self) -> None:
        for shard, old in zip(self._shards, earlier._shards, strict=False):
            shard.follow(old)

    def open_columns(self, names: Sequence[str]) -> dict[str, Column]:
        for name in names:
            if refusal := self.arrays[name].refusal:
                raise DatasetError(
                    f"The column {name!r} of {self.path} cannot be read: {refusal}. Leave it out "
                    "with keys_to_load or skip_keys, or open those files apart."
                )
        with ThreadPoolExecutor(16) as threads:  # It starts none unless it is used.
            opened = list(
                (threads.map if self.is_remote else map)(
                    lambda each: each.open_columns([n for n in names if n in each.kinds]),
                    self._shards,
                )
            )
        return {
            name: joined(self.kinds[name], [self._part(name, *each) for each in enumerate(opened)])
            for name in names
        }

    def steady(self, read: Callable[[], T]) -> T:
        return read()  # Each column checks the files that it reads from.

    def stored_bytes(self) -> dict[str, int]:
        return dict(sum((Counter(each.stored_bytes()) for each in self._shards), Counter()))

    def file_of(self, episode: int) -> Path | Place:
        return self._shards[bisect.bisect_right(self._first_episodes, episode) - 1].path

    def _part(self, name: str, number: int, opened: dict[str, Column]) -> Part:
        shard, kind, column = self._shards[number], self.kinds[name], opened.get(name)
        shift = self._first_episodes[number] if name in _EPISODE_NUMBERS else 0
        if column is None:
            is_present = name.removesuffix(PRESENT) in shard.kinds
            value = NO_SEED if name == "seed" else is_present or kind.filled(1)[0]
            column = ConstantColumn(kind, np.asarray(value))
        elif column.kind.dtype != kind.dtype or (shift and kind.dtype.kind in "iuf"):
            column = FittedColumn(kind, column, name, shift, shard.offsets + shard.lengths)
        return Part(shard, column, *self._first_rows[number : number + 2])

    def _joined_array(self, name: str) -> Array:
        is_column = name not in EPISODE_COLUMNS
        having = [each for each in self._shards if name in each.kinds or not is_column]
        arrays, first = [each.arrays[name] for each in having], having[0]
        kind, refusal = arrays[0].kind, next((a.refusal for a in arrays if a.refusal), None)
        for each, other in zip(having, (array.kind for array in arrays), strict=True):
            # A picture of floats has another scale than one of bytes.
            can_widen = TEXT not in (kind.dtype, other.dtype) and not kind.is_image
            if other.shape != kind.shape or (other.dtype != kind.dtype and not can_widen):
                refusal = f"it holds {arrays[0].kind} in {first.path}, but {other} in {each.path}"
            elif other != kind:
                codec = kind.codec if kind.codec == other.codec else LOSSLESS
                kind = ColumnType(np.promote_types(kind.dtype, other.dtype), kind.shape, codec)
        if unlike := unlike_parts(_with_runs(having), arrays[0].key):
            refusal = f"it holds {unlike}"
        if len(having) < len(self._shards) and (kind.is_frame or is_action(name)):
            lacking = next(each for each in self._shards if name not in each.kinds)
            refusal = f"it is in {first.path} but not in {lacking.path}"
        if name in _EPISODE_NUMBERS and kind.dtype.kind in "iu" and kind.dtype.itemsize < 4:
            kind = replace(kind, dtype=np.dtype(np.int32))
        return replace(
            arrays[0],
            kind=kind,
            rows=self._first_rows[-1] if is_column else len(self.lengths),
            has_checksums=all(array.has_checksums for array in arrays),
            lossy=next((array.lossy for array in arrays if array.lossy), None),
            refusal=refusal,
        )


def _with_runs(shards: Sequence[Store]) -> Sources:
    return [(each.path, each.metadata.get("runs", ())) for each in shards]


def _unknown_run(shard: Store) -> Run:
    return {"first_episode": 0, "episodes": len(shard.lengths), "imported_from": shard.path.name}
