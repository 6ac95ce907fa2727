"""Collects the rows of one episode into columns, compressing frames as they arrive."""

import io
import itertools
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import zstandard

from stable_world.data.compression import Compressor, compress
from stable_world.data.schema import (
    FRAME_SIZE,
    TEXT,
    ColumnType,
    UnstorableKeyError,
    exactly,
)
from stable_world.episode import Row, is_action, is_skipped, padded_action

MEMORY_BUDGET = 32 * 2**20


class Spool:
    """Numbered compressed frames, in memory up to a budget and in a temporary file past it."""

    def __init__(self, budget: float = MEMORY_BUDGET) -> None:
        self._file: IO[bytes] = io.BytesIO()
        self._budget = budget
        self._offsets = [0]

    @property
    def size(self) -> int:
        return self._offsets[-1]

    def add(self, data: bytes) -> None:
        end = self._offsets[-1] + len(data)
        if end > self._budget:
            assert isinstance(self._file, io.BytesIO)
            spilled = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the spool)
            spilled.write(self._file.getbuffer())
            self._file, self._budget = spilled, math.inf
        self._file.write(data)
        self._offsets.append(end)

    def get(self, number: int) -> bytes:
        offset = self._file.seek(self._offsets[number])
        return self._file.read(self._offsets[number + 1] - offset)

    def __getstate__(self) -> tuple[bytes, list[int]]:
        self._file.seek(0)
        return self._file.read(), self._offsets

    def __setstate__(self, state: tuple[bytes, list[int]]) -> None:
        self._file, self._offsets, self._budget = io.BytesIO(state[0]), state[1], math.inf

    def __del__(self) -> None:
        self._file.close()


@dataclass
class EpisodeColumn:
    """One key's values in one episode."""

    kind: ColumnType
    #: The steps that have the key.
    steps: Sequence[int]
    #: For those steps, an array of values; or for frames, each one's spool number and dtype.
    values: Any


@dataclass
class Episode:
    """A finished episode, ready to be written."""

    seed: int | None
    rows: int
    columns: dict[str, EpisodeColumn]
    spool: Spool = field(default_factory=Spool)

    @property
    def nbytes(self) -> int:
        small = (c.values.nbytes for c in self.columns.values() if not c.kind.is_frame)
        return self.spool.size + sum(small)

    def chunks(self, key: str, kind: ColumnType) -> Iterator[tuple[int, bytes]]:
        """The step and compressed bytes of each of a column's frames, in the dtype of ``kind``."""
        column = self.columns[key]
        last, data = None, b""
        for step, frame in zip(column.steps, column.values, strict=True):
            if frame is not last:
                last = number, dtype = frame
                data = self.spool.get(number)
                if dtype != kind.dtype:
                    values = np.frombuffer(zstandard.decompress(data), dtype)
                    data = compress(exactly(values, kind.dtype, key))
            yield step, data


class EpisodeBuffer:
    """Takes an episode's rows in order. Their values must not change afterwards."""

    def __init__(
        self,
        skip_keys: Sequence[str] = (),
        budget: float = MEMORY_BUDGET,
        compressor: Compressor | None = None,
    ) -> None:
        self._skip_keys = list(skip_keys)
        self._compressor = compressor or Compressor()
        self._spool, self._numbers = Spool(budget), itertools.count()
        self._rows: list[Row] = []
        self._frames: dict[str, EpisodeColumn] = {}
        self._last_frames: dict[str, np.ndarray] = {}

    def add(self, row: Row) -> None:
        """Add a step. As in infos, its action is the one that led to it; the first has none."""
        if not self._rows:
            row = {key: value for key, value in row.items() if not is_action(key)}
        kept = row.copy()
        for key, value in row.items():
            if (
                type(value) is np.ndarray
                and value.size >= FRAME_SIZE
                and value.dtype.kind in "biufc"
            ):
                del kept[key]
                if key in self._frames or self._wanted(key):
                    self._add_frame(key, value, len(self._rows))
        self._rows.append(kept)

    def skip(self, keys: Sequence[str]) -> None:
        self._skip_keys += keys

    def add_to_last(self, values: Row) -> None:
        self.add(self._rows.pop() | values)

    def finish(self, seed: int | None) -> Episode:
        """The episode, with each action moved to the row that it was taken from."""
        rows = self._rows
        keys: Row = {}
        for row in rows:
            keys.update(row)
        columns = {}
        for key in filter(self._wanted, keys):
            steps: Sequence[int] = range(len(rows))
            try:
                values = [row[key] for row in rows]
            except KeyError:
                steps = [step for step in steps if key in rows[step]]
                values = [rows[step][key] for step in steps]
            array = _to_column(key, values)
            columns[key] = EpisodeColumn(ColumnType(array.dtype, array.shape[1:]), steps, array)
            if key in self._frames:
                self._frames[key].kind.widened(columns[key].kind, key)
        columns |= {key: column for key, column in self._frames.items() if self._wanted(key)}
        for key in filter(is_action, columns):
            columns[key] = self._shifted(columns[key])
        self._compressor.flush()
        return Episode(seed, len(rows), columns, self._spool)

    def _wanted(self, key: str) -> bool:
        return not is_skipped(key, self._skip_keys)

    def _add_frame(self, key: str, frame: np.ndarray, step: int) -> None:
        column = self._frames.get(key)
        if column is None:
            column = self._frames[key] = EpisodeColumn(ColumnType(frame.dtype, frame.shape), [], [])
        elif frame.dtype is not column.kind.dtype or frame.shape != column.kind.shape:
            column.kind = column.kind.widened(ColumnType(frame.dtype, frame.shape), key)
        if frame is self._last_frames.get(key):
            column.values.append(column.values[-1])
        else:
            column.values.append(self._spooled(frame))
            self._last_frames[key] = frame
        column.steps.append(step)  # type: ignore[attr-defined]

    def _spooled(self, frame: np.ndarray) -> tuple[int, np.dtype[Any]]:
        self._compressor.add(frame, self._spool.add)
        return next(self._numbers), frame.dtype

    def _shifted(self, actions: EpisodeColumn) -> EpisodeColumn:
        kind, steps = actions.kind, [*(step - 1 for step in actions.steps), len(self._rows) - 1]
        padding = np.full(kind.shape, padded_action(kind.dtype), kind.dtype)
        if kind.is_frame:
            return EpisodeColumn(kind, steps, [*actions.values, self._spooled(padding)])
        return EpisodeColumn(kind, steps, np.concatenate([actions.values, padding[None]]))


def _to_column(key: str, values: list[Any]) -> np.ndarray:
    """The values of one key as one array, with nothing changed."""
    types = set(map(type, values))
    if all(issubclass(each, str) for each in types):
        return _text(key, np.array(values, dtype=object))
    uniform: np.ndarray | None
    if types == {np.ndarray} and len({(value.dtype, value.shape) for value in values}) == 1:
        uniform = np.array(values)
    else:
        uniform = np.array(values) if types in ({bool}, {int}, {float}) else None
    if uniform is not None and uniform.dtype.kind in ("i" if types == {int} else "biufc"):
        return uniform
    arrays = [_to_value(key, value) for value in values]
    kind = ColumnType(arrays[0].dtype, arrays[0].shape)
    for array in arrays:
        kind = kind.widened(ColumnType(array.dtype, array.shape), key)
    if kind.dtype.kind == "f" and types == {int} and min(values) >= 0:
        return np.array(values, dtype=np.uint64)  # NumPy would join int64 and uint64 as floats.
    return np.stack([exactly(array, kind.dtype, key) for array in arrays])


def _to_value(key: str, value: Any) -> np.ndarray:
    if isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype.kind in "UO"):
        return _text(key, np.array(value, dtype=object))
    if isinstance(value, list | tuple):
        raise UnstorableKeyError(key, "it is a ragged list, or one of mixed kinds of values")
    if isinstance(value, int | float | complex | np.generic | np.ndarray):
        array = np.asarray(value)
        if array.dtype.kind in "biufc":
            return array
    what = f"the integer {value}" if isinstance(value, int) else f"a {type(value).__name__}"
    raise UnstorableKeyError(key, f"it is {what}, not a number of up to 64 bits, text or an array")


def _text(key: str, array: np.ndarray) -> np.ndarray:
    for text in array.flat:
        if not isinstance(text, str):
            raise UnstorableKeyError(key, "it is a ragged array, or an array of Python objects")
        if "\0" in text or text.encode(errors="replace").decode() != text:
            raise UnstorableKeyError(key, "its text holds a NUL or a lone surrogate")
    plain = np.fromiter(map(str.__str__, array.flat), dtype=TEXT, count=array.size)
    return plain.reshape(array.shape)
