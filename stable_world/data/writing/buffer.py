"""Collects the rows of one episode into columns, compressing frames as they arrive."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import zstandard

from stable_world.core.episode import OUTPUT, Row, is_action, is_skipped, padded_action
from stable_world.core.values import ListArray
from stable_world.data import codecs
from stable_world.data.hdf5.compression import Compressor, Method, MethodChooser, compress
from stable_world.data.schema import (
    FRAME_SIZE,
    LOSSLESS,
    ZSTD_LEVEL,
    ColumnType,
    Frames,
    UnstorableKeyError,
    exactly,
)
from stable_world.data.writing import lists
from stable_world.data.writing.packs import Pack, Unpacked, to_column
from stable_world.data.writing.spool import Spool
from stable_world.media.jpeg import Jpeg
from stable_world.notices import warn

MEMORY_BUDGET = 32 * 2**20
# As objects, numbers take several times their room, so this many rows are packed at a time.
_ROWS_PER_PACK = 512
_LISTS = frozenset({list, ListArray})
_SCALARS = frozenset({bool, int, float, np.float64})
# An episode of a few steps would spend as long on these as on its values.
_column_type, _is_skipped = (
    functools.lru_cache(4096)(ColumnType),
    functools.lru_cache(4096)(is_skipped),
)


@dataclass(slots=True)
class EpisodeColumn:
    """One key's values in one episode."""

    kind: ColumnType
    #: The steps that have the key.
    steps: Sequence[int]
    #: For those steps, an array of values; or for frames, each one's spool number and dtype.
    values: Any
    #: Whether each value was a list, which unlike an array may change its length.
    is_list: bool = False


@dataclass
class Episode:
    """A finished episode, ready to be written."""

    seed: int | None
    rows: int
    columns: dict[str, EpisodeColumn]
    spool: Spool
    #: The keys whose value on the last row only repeats the row before, and is marked absent.
    repeated: frozenset[str] = frozenset()
    #: The keys that could not be stored and were skipped, each with the reason.
    left_out: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def nbytes(self) -> int:
        small = [getattr(column.values, "nbytes", 0) for column in self.columns.values()]
        return self.spool.size + sum(small)

    def joined(self, other: "Episode") -> "Episode":
        """With the columns of another that has the same rows. Its frames move to this spool."""
        columns, first = self.columns | other.columns, self.spool.count
        for number in range(other.spool.count):
            self.spool.add(other.spool.get(number))
        for key, column in other.columns.items():
            if column.kind.is_frame:
                columns[key] = replace(column, values=[(first + n, t) for n, t in column.values])
        return replace(self, columns=columns, left_out=self.left_out | other.left_out)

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
        *,
        lists_may_grow: bool = True,
        frames: Frames = LOSSLESS,
        keeps_frames: bool = True,
        skips_unstorable: bool = False,
    ) -> None:
        """Without ``keeps_frames``, the only large values that are stored are actions."""
        self._keeps_frames, self._skips_unstorable = keeps_frames, skips_unstorable
        self._left_out: dict[str, str] = {}
        self._codecs = frames
        self._encoders: dict[str, codecs.Encoders] = defaultdict(codecs.Encoders)
        self._choosers: dict[str, MethodChooser] = defaultdict(MethodChooser)
        self._skip_keys, self._lists_may_grow = tuple(skip_keys), lists_may_grow
        self._compressor = compressor or Compressor()
        self._spool, self._numbers = Spool(budget), itertools.count()
        self._steps = 0
        #: The latest rows, and by key the values of those before, all without their frames.
        self._rows = Unpacked(0)
        self._packs: dict[str, list[Pack]] = {}
        self._frames: dict[str, EpisodeColumn] = {}
        self._last_frames: dict[str, np.ndarray] = {}

    def add(self, row: Row) -> bool:
        """Add a step, and say whether it has no frames.

        As in infos, its action is the one that led to it; the first has none.
        """
        if not self._steps:
            row = {key: value for key, value in row.items() if not is_action(key)}
        elif self._steps - self._rows.first_step >= _ROWS_PER_PACK:
            for key, pack in self._pack_rows().items():
                self._packs.setdefault(key, []).append(pack)
            self._rows = Unpacked(self._steps)
        kept = row.copy()
        for key, value in row.items():
            if type(value) in _SCALARS:
                continue
            if (
                isinstance(value, np.ndarray)
                and value.size >= FRAME_SIZE
                and value.dtype.kind in "biufc"
                and not (type(value) is ListArray and self._was_small(key))
            ):
                del kept[key]
                if (self._keeps_frames or is_action(key)) and self._wanted(key):
                    try:
                        self._add_frame(key, value, self._steps)
                    except UnstorableKeyError as error:
                        self._refuse(key, error)
            elif type(value) is Jpeg and not is_action(key):
                del kept[key]
                if self._wanted(key):
                    self._add_jpeg(key, value, self._steps)
        self._rows.extend([kept])
        self._steps += 1
        return len(kept) == len(row)

    def extend(self, rows: Iterable[Row]) -> None:
        """Add later steps with the same keys in the same order. Without frames, that is quick."""
        rest = iter(rows)
        for row in rest:
            # A later value that became a frame would fit no column.
            if self.add(row) and (small := list(itertools.islice(rest, _ROWS_PER_PACK))):
                self._rows.extend(small)
                self._steps += len(small)

    def skip(self, keys: Sequence[str]) -> None:
        self._skip_keys += tuple(keys)

    def add_to_last(self, values: Row) -> None:
        self._steps -= 1
        self.add(self._rows.pop() | values)

    def finish(self, seed: int | None, *, is_part: bool = False) -> Episode:
        """The episode, with each action moved to the row that it was taken from.

        A part has only a policy's outputs, and is to be joined to the env's rows.
        """
        columns, packs = {}, self._pack_rows()
        for key in filter(self._wanted, self._packs):
            packs[key] = Pack.joined(self._packs[key] + ([packs[key]] if key in packs else []))
        for key, pack in packs.items():
            try:
                column = self._column(key, pack)
                if key in self._frames:
                    self._frames[key].kind.widened(column.kind, key)
                columns[key] = column
            except UnstorableKeyError as error:
                self._refuse(key, error)
        columns |= {key: column for key, column in self._frames.items() if self._wanted(key)}
        for key in filter(is_action, columns):
            columns[key] = self._shifted(columns[key])
        if isinstance(self._codecs, Mapping):
            for key in self._codecs.keys() - self._frames.keys():
                if key.startswith(OUTPUT) == is_part:
                    words = "frames names {key!r}, but an episode has no frames of that key."
                    warn("no_such_frames", words, key=key)
        self._compressor.flush()
        return Episode(seed, self._steps, columns, self._spool, left_out=self._left_out)

    def _refuse(self, key: str, error: UnstorableKeyError) -> None:
        if not self._skips_unstorable:
            raise error
        self.skip([key])
        self._left_out[key] = error.reason

    def _wanted(self, key: str) -> bool:
        return not _is_skipped(key, self._skip_keys)

    def _was_small(self, key: str) -> bool:
        if key in self._frames:
            return False
        return key in self._packs or key in self._rows

    def _pack_rows(self) -> dict[str, Pack]:
        by_key, skipped = self._rows.by_key(), self._skip_keys
        return {k: Pack.of(*each) for k, each in by_key.items() if not _is_skipped(k, skipped)}

    def _column(self, key: str, pack: Pack) -> EpisodeColumn:
        steps, types, array = pack
        is_list = types <= _LISTS and self._lists_may_grow and not is_action(key)
        if isinstance(array, list):
            try:
                array = to_column(key, array)
            except UnstorableKeyError:
                if not is_list:
                    raise
                array = lists.as_json(key, array)
        return EpisodeColumn(_column_type(array.dtype, array.shape[1:]), steps, array, is_list)

    def _frame_column(self, key: str, kind: ColumnType) -> EpisodeColumn:
        column = self._frames.setdefault(key, EpisodeColumn(kind, [], []))
        column.kind = column.kind.widened(kind, key)
        return column

    def _add_frame(self, key: str, frame: np.ndarray, step: int) -> None:
        column = self._frames.get(key)
        is_usual = column and frame.dtype is column.kind.dtype and frame.shape == column.kind.shape
        if not column or not is_usual or column.kind.codec != LOSSLESS:
            kind = codecs.stored_as(key, ColumnType(frame.dtype, frame.shape), self._codecs)
            column = self._frame_column(key, kind)
        if frame is self._last_frames.get(key) and column.kind.codec != "video":
            column.values.append(column.values[-1])
        elif column.kind.codec == LOSSLESS:
            column.values.append(self._spooled(frame, self._choosers[key].method_for(frame)))
        else:
            column.values.append(self._spooled(frame, self._encoders[key].at(step, column.kind)))
        self._last_frames[key] = frame
        column.steps.append(step)  # type: ignore[attr-defined]

    def _add_jpeg(self, key: str, image: Jpeg, step: int) -> None:
        column = self._frame_column(key, ColumnType(np.dtype(np.uint8), image.shape, "jpeg"))
        stream = np.frombuffer(codecs.ready_stream(image), np.uint8)
        column.values.append(self._spooled(stream, np.ndarray.tobytes))
        self._last_frames.pop(key, None)
        column.steps.append(step)  # type: ignore[attr-defined]

    def _spooled(self, frame: np.ndarray, method: Method = ZSTD_LEVEL) -> tuple[int, np.dtype]:
        self._compressor.add(frame, self._spool.add, method)
        return next(self._numbers), frame.dtype

    def _shifted(self, actions: EpisodeColumn) -> EpisodeColumn:
        kind = actions.kind
        steps: Sequence[int] = range(self._steps)
        if len(actions.steps) < self._steps - 1:
            steps = [*(step - 1 for step in actions.steps), self._steps - 1]
        padding = _padding(kind)
        if kind.is_frame:
            return EpisodeColumn(kind, steps, [*actions.values, self._spooled(padding[0])])
        return EpisodeColumn(kind, steps, np.concatenate([actions.values, padding]))


@functools.lru_cache(64)
def _padding(kind: ColumnType) -> np.ndarray:
    return np.full((1, *kind.shape), padded_action(kind.dtype), kind.dtype)
