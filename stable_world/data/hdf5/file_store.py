"""One HDF5 file as a store of episodes."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from stable_world.core.episode import PRESENT, is_action
from stable_world.core.progress import notify
from stable_world.data.hdf5.columns.opening import direct_column, open_column
from stable_world.data.hdf5.entries import hdf5_errors, opened, read_root
from stable_world.data.hdf5.episode_index import read_index
from stable_world.data.hdf5.live_source import LiveSource
from stable_world.data.hdf5.metadata import read_metadata
from stable_world.data.hdf5.source import Source
from stable_world.data.lineage import rounds_of
from stable_world.data.schema import EPISODE_COLUMNS, ColumnType
from stable_world.data.shards.columns import FittedColumn
from stable_world.data.store import MEND, Column, DamagedRowsError, Round, Store, T
from stable_world.errors import DatasetError
from stable_world.provenance.positions import BEFORE_ROUNDS, position_in

_LABEL = "a value for each episode"
_THEN_APPEND = (
    "A copy that lacks episodes or columns cannot be resumed: record into it with mode='append' "
    "and a new seed."
)


class FileStore(Store):
    def __init__(self, source: Source, round: Round = "latest") -> None:
        self.path, self._source, self._round = source.path, source, round
        self.files, self.size = [source.path], source.bytes.size
        self._stamp = self._stamp_of(source.bytes.descriptor)
        with hdf5_errors(self.path):
            self._source.inspect(self._read_structure)
        self._stored_kinds = self.kinds
        self._all_runs = self.metadata.get("runs", ())
        rounds = (run["round"] for run in self._all_runs if "round" in run)
        self.last_round = max(rounds, default=BEFORE_ROUNDS)
        self._read_to = last = self._round_to_read()
        if isinstance(last, int) and last < self.last_round:
            self._end_after(last)
            if round is None:
                _tell_of_later_rounds(self.path)

    def _read_structure(self, file: h5py.File) -> None:
        self.metadata = read_metadata(file, self.path)
        self.arrays, others = read_root(self._source, file)
        index = read_index(self._source, file, self.arrays)
        self.lengths, self.offsets, self.damaged_index = index.lengths, index.offsets, index.damaged
        self.attributes = [str(n) for n in file.attrs if not str(n).startswith("stable_world_")]
        self.kinds = {name: self.arrays[name].kind for name in index.columns}
        self.others = dict.fromkeys(others, "a group or a single value")
        for name, array in self.arrays.items():
            if name not in self.kinds and name not in EPISODE_COLUMNS:
                is_label = array.rows == len(self.lengths)
                self.others[name] = _LABEL if is_label else f"an array of {array.rows} rows"

    def _round_to_read(self) -> Round:
        return position_in(self.path, self._all_runs) if self._round is None else self._round

    def _end_after(self, round: int) -> None:
        """Become what the file was before a later round began."""
        runs = self.metadata["runs"]
        end = next(place for each, place in rounds_of(runs, self.path).items() if each > round)
        count, runs = runs[end]["first_episode"], runs[:end]
        self.metadata["runs"] = runs
        self.lengths, self.offsets = self.lengths[:count], self.offsets[:count]
        rows, absent = int(self.lengths.sum()), set[str]()
        # Later rounds may have brought columns, masks and wider actions.
        masks = [n + PRESENT for n in self.kinds if n + PRESENT in self.kinds] if rows else []
        for mask, column in self.open_columns(masks).items():
            try:
                present = self.steady(functools.partial(column.take, np.arange(rows)))
            except DamagedRowsError:  # Whoever reads it is told.
                continue
            if present.all() or not present.any():
                absent |= {mask} if present.all() else {mask, mask.removesuffix(PRESENT)}
        self.kinds = {name: kind for name, kind in self.kinds.items() if name not in absent}
        for name in filter(is_action, self.kinds if rows else ()):
            dtypes = [
                run.get("action_dtypes", {}).get(name, self.kinds[name].dtype) for run in runs
            ]
            self.kinds[name] = replace(self.kinds[name], dtype=np.result_type(*set(dtypes)))
        self.arrays = {
            name: replace(array, kind=self.kinds[name], rows=rows) if name in self.kinds else array
            for name, array in self.arrays.items()
            if name not in absent
        }

    def _stamp_of(self, file: int | Path) -> tuple[int | None, ...]:
        """Starts with the inode. A file behind a URL has none, and counts as unchanged."""
        if not isinstance(self.path, Path):
            return (None,)
        found = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
        return found.st_ino, found.st_size, found.st_mtime_ns

    def is_outdated(self) -> bool:
        try:
            return isinstance(self.path, Path) and (
                self._stamp_of(self.path) != self._stamp or self._round_to_read() != self._read_to
            )
        except FileNotFoundError:  # It stays readable for those who have it open.
            return False

    def is_beginning_of(self, later: Store) -> bool:
        try:
            self.steady(lambda: None)
        except DatasetError:  # Another file was copied over it.
            return False
        return (
            isinstance(later, FileStore)
            and (later.path, later._stamp[0]) == (self.path, self._stamp[0])
            and later.metadata.get("added_by") == self.metadata.get("added_by")
            and len(later.lengths) >= len(self.lengths)
        )

    def follow(self, earlier: Self) -> None:
        if isinstance(self._source, LiveSource) and isinstance(earlier._source, LiveSource):
            added = self.metadata.get("added_columns", ())  # Their saved rows may be filled later.
            self._source.follow(earlier._source, [*added, *(name + PRESENT for name in added)])

    def open_columns(self, names: Sequence[str]) -> dict[str, Column]:
        return self._source.inspect(lambda file: {name: self._open(file, name) for name in names})

    def steady(self, read: Callable[[], T]) -> T:
        return self._source.steady(read)

    def _open(self, file: h5py.File, name: str) -> Column:
        if refusal := self.arrays[name].refusal:
            raise DatasetError(
                f"The column {name!r} of {self.path} cannot be read: {refusal}. Leave it out with "
                "keys_to_load or skip_keys."
            )
        with opened(self._source, file, name) as (dataset, is_linked):
            if ColumnType.of(dataset) != self._stored_kinds[name]:
                raise DatasetError(f"{self.path} has changed. Open it again.")
            column = open_column(self._source, dataset, name, is_linked)
        if self.kinds[name] == self._stored_kinds[name]:
            return column
        return FittedColumn(self.kinds[name], column, name, 0, self.offsets + self.lengths)

    def stored_bytes(self) -> dict[str, int]:
        def size(file: h5py.File, name: str) -> int:
            with opened(self._source, file, name) as (dataset, is_linked):
                is_direct = not is_linked and not self.arrays[name].refusal
                column = direct_column(self._source, dataset) if is_direct else None
                return column.stored_bytes if column else dataset.id.get_storage_size()

        return self._source.inspect(lambda file: {n: size(file, n) for n in self.kinds})

    def check_growable(self) -> None:
        """Raise a ``DatasetError`` that names whatever an append would spoil."""
        if not self.arrays["ep_len"].is_unlimited:
            raise DatasetError(
                f"{self.path} is an archive and takes no more episodes. Use another name, or "
                f"bring it back to one frame a chunk with sw.data.repack. {_THEN_APPEND}"
            )
        names = [*EPISODE_COLUMNS, *self.kinds]
        labels = [name for name, what in self.others.items() if what == _LABEL]
        for name in labels + [name for name in names if not self.arrays[name].is_growable]:
            raise DatasetError(
                f"{self.path} takes no more episodes, since {name!r} was added in a form that "
                "cannot grow with them. Use another name, delete that entry, or copy the file "
                f"with sw.data.repack. {_THEN_APPEND}"
            )

    def check_sound(self) -> None:
        """The same for damage that an append would trip over."""
        names = [*EPISODE_COLUMNS, *self.kinds]

        def has_sound_end(file: h5py.File, name: str) -> bool:
            with opened(self._source, file, name) as (dataset, _):
                column = direct_column(self._source, dataset)
                try:
                    if column and len(dataset):
                        column.take(np.array([len(dataset) - 1]))
                except DamagedRowsError:
                    return False
                return column is None or column.is_sound

        unsound = self._source.inspect(
            lambda file: [n for n in names if not has_sound_end(file, n)]
        )
        for name in self.damaged_index + unsound:
            raise DatasetError(
                f"{self.path} is damaged in the column {name!r}, and takes no more episodes. "
                f"{MEND} {_THEN_APPEND}"
            )


@functools.cache
def _tell_of_later_rounds(path: object) -> None:
    notify(
        f"{path} has rounds that this process has yet to ask for, and is read without them until "
        "it does. To read them now, open it with round='latest'."
    )
