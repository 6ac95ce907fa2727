"""The ways to read rows of a column: from memory, straight from the file, or through h5py."""

import array
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import zstandard

from stable_world.data.chunk_index import chunk_tables
from stable_world.data.schema import TEXT, ColumnType
from stable_world.data.source import Source
from stable_world.errors import DatasetError

_per_thread = threading.local()


class Column(ABC):
    def __init__(self, kind: ColumnType) -> None:
        self.kind = kind

    @abstractmethod
    def take(self, rows: np.ndarray) -> np.ndarray:
        """A new array with these rows, given as a 1-D array of valid numbers in any order."""

    def _empty(self, rows: np.ndarray) -> np.ndarray:
        return np.empty((len(rows), *self.kind.shape), self.kind.dtype)


class MemoryColumn(Column):
    def __init__(self, values: np.ndarray) -> None:
        super().__init__(ColumnType(values.dtype, values.shape[1:]))
        self.values = values

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows]


class H5Column(Column):
    """Any layout that HDF5 can read."""

    def __init__(self, source: Source, name: str, kind: ColumnType) -> None:
        super().__init__(kind)
        self._source, self._name = source, name

    def take(self, rows: np.ndarray) -> np.ndarray:
        dataset, out = self._source.dataset(self._name), self._empty(rows)
        reader = dataset.asstr() if self.kind.dtype == TEXT else dataset
        for first, count, stride in _strided_runs(rows):
            start = int(rows[first])
            out[first : first + count] = reader[start : start + (count - 1) * stride + 1 : stride]
        return out


class _DirectColumn(Column):
    """Lists the chunks' places once. Reading then needs no lock, and survives forks and appends."""

    def __init__(self, source: Source, dataset: h5py.Dataset) -> None:
        super().__init__(ColumnType.of(dataset))
        self._source, self._name = source, dataset.name.lstrip("/")
        self._chunk_rows = dataset.chunks[0]
        self._fill = dataset.fillvalue
        self._offsets, self._sizes = _chunk_places(source, dataset)


class FrameColumn(_DirectColumn):
    """One zstd frame per row, decompressed straight into the result."""

    def chunk(self, row: int) -> bytes:
        """A row's compressed bytes. They are empty if the row lacks the key."""
        return self._source.bytes.read_at(int(self._offsets[row]), int(self._sizes[row]))

    def take(self, rows: np.ndarray) -> np.ndarray:
        if not hasattr(_per_thread, "decompressor"):
            _per_thread.decompressor = zstandard.ZstdDecompressor()
        open_frame, read = _per_thread.decompressor.stream_reader, self._source.bytes.read_at
        out = self._empty(rows)
        flat = out.reshape(len(rows), self.kind.row_bytes // out.itemsize).view(np.uint8)
        places = zip(self._offsets[rows].tolist(), self._sizes[rows].tolist(), strict=True)
        last = None
        for position, (offset, size) in enumerate(places):
            data = read(offset, size)
            if not size:
                out[position] = self._fill
            elif data == last:  # A goal image, or a scene at rest.
                flat[position] = flat[position - 1]
            else:
                try:
                    whole = open_frame(data).readinto(flat[position]) == flat.shape[1]
                except zstandard.ZstdError:
                    whole = False
                if not whole:
                    raise DatasetError(
                        f"Row {rows[position]} of {self._name!r} in {self._source.path} is "
                        "damaged. Copy the file again, or leave that episode out."
                    )
            last = data
        return out


class RawColumn(_DirectColumn):
    """Uncompressed chunks of whole rows."""

    def take(self, rows: np.ndarray) -> np.ndarray:
        out, width = self._empty(rows), self.kind.row_bytes
        if not len(rows):
            return out
        chunks, within = np.divmod(rows, self._chunk_rows)
        # One read for each stretch of rising rows in one chunk.
        breaks = np.flatnonzero((np.diff(chunks) != 0) | (np.diff(rows) < 0)) + 1
        firsts, ends = np.append(0, breaks), np.append(breaks, len(rows))
        spans = within[ends - 1] - within[firsts] + 1
        places = np.cumsum(spans) - spans
        stretches = np.empty((int(spans.sum()), *self.kind.shape), self.kind.dtype)
        view = stretches.reshape(-1).view(np.uint8).data
        offsets = self._offsets[chunks[firsts]] + within[firsts] * width
        stored = self._sizes[chunks[firsts]] > 0
        for place, span, offset, is_stored in zip(
            places.tolist(), spans.tolist(), offsets.tolist(), stored.tolist(), strict=True
        ):
            if is_stored:
                self._source.bytes.read_into(view[place * width : (place + span) * width], offset)
            else:
                stretches[place : place + span] = self._fill
        return stretches.take(within + np.repeat(places - within[firsts], ends - firsts), 0, out)


def open_column(source: Source, dataset: h5py.Dataset) -> Column:
    """The fastest way to read this column."""
    kind, name = ColumnType.of(dataset), dataset.name.lstrip("/")
    if kind.dtype == TEXT and h5py.check_string_dtype(dataset.dtype):
        return MemoryColumn(dataset.asstr(encoding="utf-8")[:])
    direct = direct_layout(dataset)
    if direct and not source.left_open and dataset.file.userblock_size == 0:
        try:
            return direct(source, dataset)
        except _FilterSkippedError:
            pass
    return H5Column(source, name, kind)


def direct_layout(dataset: h5py.Dataset) -> type[_DirectColumn] | None:
    """The class that reads this column without HDF5, if one can."""
    if dataset.chunks is None or dataset.chunks[1:] != dataset.shape[1:]:
        return None
    if dataset.dtype.kind not in "biufc" or not dataset.dtype.isnative:
        return None
    layout = dataset.id.get_create_plist()
    filters = [layout.get_filter(number)[0] for number in range(layout.get_nfilters())]
    if filters == [hdf5plugin.ZSTD_ID] and dataset.chunks[0] == 1:
        return FrameColumn
    return None if filters else RawColumn


class _FilterSkippedError(Exception):
    """HDF5 stored some chunk without compressing it."""


def _chunk_places(source: Source, dataset: h5py.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The offset and size in bytes of each chunk. A chunk that was never written has size 0."""
    chunk_rows = dataset.chunks[0]
    count = -(-len(dataset) // chunk_rows)
    offsets, sizes = array.array("q", bytes(8 * count)), array.array("I", bytes(4 * count))

    def note(chunk: Any) -> Any:
        corner, skipped_filters, offset, size = chunk
        number = corner[0] // chunk_rows
        offsets[number], sizes[number] = offset, size
        return skipped_filters or None  # Anything but None ends the walk.

    tables = chunk_tables(source.bytes, dataset)
    if tables is None and count and dataset.id.chunk_iter(note):
        raise _FilterSkippedError
    places = np.asarray(offsets), np.asarray(sizes)
    for table in tables or ():
        if table["skipped"].any():
            raise _FilterSkippedError
        numbers = table["row"] // chunk_rows
        places[0][numbers], places[1][numbers] = table["offset"], table["size"]
    return places


def _strided_runs(rows: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Cuts row numbers into evenly rising runs: each one's first position, length and stride."""
    strides = np.diff(rows)
    changes = np.append(np.flatnonzero(np.diff(strides)) + 1, len(strides))
    first = 0
    while first < len(rows):
        stride = int(strides[first]) if first < len(strides) else 0
        last = int(changes[np.searchsorted(changes, first, "right")]) if stride > 0 else first
        yield first, last - first + 1, max(stride, 1)
        first = last + 1
