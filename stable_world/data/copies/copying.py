"""Writes the episodes of other files into a new one, a few megabytes at a time."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np

from stable_world.core.episode import PRESENT, EpisodeSpec, absent_value
from stable_world.core.progress import ProgressBar
from stable_world.data import codecs, schema
from stable_world.data.commits.history import CommitCounter
from stable_world.data.commits.journal import TransactionalFile
from stable_world.data.copies.alignment import CopiedColumn
from stable_world.data.copies.relabelling import relabelled
from stable_world.data.copies.selection import Selection
from stable_world.data.hdf5.compression import compress
from stable_world.data.hdf5.contents import append_contents
from stable_world.data.hdf5.metadata import Metadata, MetadataLog
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import ColumnType
from stable_world.data.writing.appending import ColumnAppender, create_column
from stable_world.data.writing.column_set import MASK_KEY
from stable_world.data.writing.writer import interrupts_deferred


def write_copy(
    path: Path,
    selections: Sequence[Selection],
    columns: Sequence[CopiedColumn],
    metadata: Metadata,
    *,
    archive: bool,
    verbose: int,
) -> None:
    """When this returns, ``path`` is whole and on the disk."""
    lengths = np.concatenate([each.lengths for each in selections])
    megabytes = int(lengths.sum()) * sum(column.kind.row_bytes for column in columns) // 10**6
    with (
        TransactionalFile(path) as file,
        _hdf5(file) as h5,
        ProgressBar("Copied", megabytes, verbose, unit="MB") as bar,
    ):
        copier = _Copier(file, h5, archive, bar)
        copier.begin(selections, lengths, columns)
        for selection in selections:
            copier.add(selection)
        with interrupts_deferred():
            MetadataLog(h5).write(metadata)
            CommitCounter(h5, None).count()
            h5.flush()
            file.commit()
            append_contents(path)


@contextlib.contextmanager
def _hdf5(file: TransactionalFile) -> Iterator[h5py.File]:
    with interrupts_deferred():
        h5 = h5py.File(file, "w", libver=("v108", "v108"), rdcc_nbytes=0)
    try:
        yield h5
    finally:
        with interrupts_deferred():
            file.abandon()
            h5.close()


class _Copier:
    def __init__(
        self, file: TransactionalFile, h5: h5py.File, archive: bool, bar: ProgressBar
    ) -> None:
        self._file, self._h5, self._archive, self._bar = file, h5, archive, bar
        self._appenders: dict[str, ColumnAppender] = {}
        self._ids: set[int] = set()
        self._bytes = 0

    def begin(
        self, selections: Sequence[Selection], lengths: np.ndarray, columns: Sequence[CopiedColumn]
    ) -> None:
        self._columns, rows = columns, int(lengths.sum())
        own = {
            "ep_len": lengths.astype(np.int32),
            "ep_offset": np.cumsum(lengths) - lengths,
            "ep_idx": np.repeat(np.arange(len(lengths), dtype=np.int32), lengths),
        }
        if any(each.has_seeds for each in selections):
            own["seed"] = np.repeat(np.concatenate([each.seeds for each in selections]), lengths)
        with self._writing():
            for name, values in own.items():
                self._create(name, name, ColumnType(values.dtype, ()), len(values)).append(values)
            for column in columns:
                dataset = self._create(column.name, column.key, column.kind, rows).dataset
                if column.lossy and not column.kind.is_lossy:
                    dataset.attrs[schema.LOSSY_ATTRIBUTE] = np.bytes_(column.lossy)
                if column.is_masked:
                    mask = ColumnType(np.dtype(bool), ())
                    self._create(column.name + PRESENT, MASK_KEY.format(column.key), mask, rows)

    def add(self, selection: Selection) -> None:
        self._trimming, self._texts = selection.trimming, selection.texts
        for column in self._columns:
            # Opened for each column, since a reader keeps a cache for every column it has read.
            reader = selection.open()
            name, self._encoders = selection.names.get(column.name), codecs.Encoders()
            rows = reader.rows_of(selection.episodes)
            if name == "id":
                reader = reader.with_column(name, self._distinct_ids(selection, reader, rows))
            if self._trimming:
                rows = self._trimming.rows(reader, name)
            step = column.kind.block_rows
            for start in range(0, len(rows), step):
                block = rows[start : start + step]
                self._copy(column, reader, name, block)
                self._bytes += len(block) * column.kind.row_bytes
                self._bar.update(self._bytes // 10**6 - self._bar.n)

    def _copy(
        self, column: CopiedColumn, reader: DatasetReader, name: str | None, rows: np.ndarray
    ) -> None:
        appender = self._appenders[column.name]
        present = reader.present(name, rows) if name else np.zeros(len(rows), bool)
        if (self._archive and not column.kind.is_lossy) or not column.kind.is_frame:
            values = _values(column, reader, name, rows, present)
            if name and self._trimming:
                self._trimming.mend(reader, name, rows, values)
            if name in self._texts:
                values = relabelled(values, present, self._texts[name])
            with self._writing():
                appender.append(values)
        else:
            copied = _with_repeated(reader, name, rows, present) if name else present
            frames = self._frames(column, reader, name, rows[copied]) if name else []
            positions = np.flatnonzero(copied).tolist()
            with self._writing():
                appender.append_frames(len(rows), zip(positions, frames, strict=True))
        if column.is_masked:
            with self._writing():
                self._appenders[column.name + PRESENT].append(present)

    def _frames(
        self, column: CopiedColumn, reader: DatasetReader, name: str, rows: np.ndarray
    ) -> list[bytes]:
        """Each frame compressed: as it is stored, if the file has our layout and this codec."""
        if reader.kinds[name] == column.kind and (stored := reader.compressed(name, rows)):
            if self._trimming and column.kind.codec == "video":
                episodes = reader.offsets.searchsorted(rows, "right") - 1
                starts = reader.offsets[episodes] + self._trimming.starts[episodes]
                _replace_orphans(stored, reader, name, rows, starts)
            return stored
        frames = schema.exactly(reader.take(name, rows), column.kind.dtype, column.key)
        if not column.kind.is_lossy:
            return [compress(frame) for frame in frames]
        begins = np.isin(rows, reader.offsets)
        return [
            self._encoders.at(row, column.kind, begins_episode=is_first)(frame)
            for row, frame, is_first in zip(rows.tolist(), frames, begins, strict=True)
        ]

    def _distinct_ids(
        self, selection: Selection, reader: DatasetReader, rows: np.ndarray
    ) -> np.ndarray:
        """An id comes from the seed. Episodes that share one get the ids that appending gives."""
        kind = reader.kinds["id"]
        ids = np.zeros((reader.rows, *kind.shape), kind.dtype)
        ids[rows] = reader.take("id", rows)
        for episode, seed, run in zip(
            selection.episodes.tolist(), selection.seeds.tolist(), selection.runs, strict=True
        ):
            if "policy" in run and seed != schema.NO_SEED:
                free, variant = int(ids[reader.offsets[episode]]), 0
                while free in self._ids:
                    free, variant = EpisodeSpec(0, seed, variant=variant).id, variant + 1
                self._ids.add(free)
                if variant:
                    ids[reader.episode_rows(episode)] = free
        return ids

    def _create(self, name: str, key: str, kind: ColumnType, rows: int) -> ColumnAppender:
        dataset = create_column(self._h5, name, key, kind, archived_rows=rows * self._archive)
        self._appenders[name] = ColumnAppender(dataset, 0, self._file.check)
        return self._appenders[name]

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with interrupts_deferred():
            yield
            self._file.check()


def _replace_orphans(
    streams: list[bytes], reader: DatasetReader, name: str, rows: np.ndarray, starts: np.ndarray
) -> None:
    """The frames of a video whose key frame lies before their episode's new start."""
    from stable_world.media.h264 import standing_alone

    keys = rows - [stream[-1] for stream in streams]
    for at in np.flatnonzero(keys < np.minimum(starts, rows)).tolist():
        group = reader.compressed(name, np.arange(keys[at], rows[at] + 1)) or ()
        streams[at] = standing_alone([stream[:-1] for stream in group]) + b"\0"


def _with_repeated(
    reader: DatasetReader, name: str, rows: np.ndarray, present: np.ndarray
) -> np.ndarray:
    """The rows that hold a frame. An episode's last may repeat one, though it is marked absent."""
    held = present.copy()
    last = np.flatnonzero(~present & np.isin(rows, reader.offsets + reader.lengths - 1))
    held[last] = [np.nan_to_num(reader.take(name, row)).any() for row in rows[last]]
    return held


def _values(
    column: CopiedColumn,
    reader: DatasetReader,
    name: str | None,
    rows: np.ndarray,
    present: np.ndarray,
) -> np.ndarray:
    if name is None:
        return column.kind.filled(len(rows))
    values = reader.take(name, rows)
    if values.dtype != column.kind.dtype:
        values = schema.exactly(values, column.kind.dtype, column.key)
        is_last = np.isin(rows, reader.offsets + reader.lengths - 1)
        schema.pad_again(values, reader.kinds[name].dtype, name, is_last)
        if reader.kinds[name].dtype.kind in "biu":
            values[~present] = absent_value(column.kind.dtype)
    return values
