"""Appends episodes to the columns of an open file, adding and widening columns as needed."""

from collections.abc import Callable, Iterator, Sequence

import h5py
import numpy as np

from stable_world.data import schema
from stable_world.data.buffer import Episode, EpisodeColumn
from stable_world.data.compression import compress
from stable_world.data.schema import ColumnType, UnstorableKeyError, exactly
from stable_world.episode import PRESENT, absent_value

_BOOL, _INT32, _INT64 = (ColumnType(np.dtype(name), ()) for name in ("bool", "int32", "int64"))
_BLOCK_BYTES = 8 * 2**20
MASK_KEY = "(which steps have {!r})"


class ColumnSet:
    """``admit`` refuses an episode or plans room for it. ``append`` then cannot refuse it."""

    def __init__(self, file: h5py.File, check: Callable[[], None]) -> None:
        self._file, self._check = file, check
        if "ep_len" not in file:
            for name, kind in (("ep_len", _INT32), ("ep_offset", _INT64), ("ep_idx", _INT32)):
                schema.create_column(file, name, kind)
        self._datasets = dict(file.items())
        self.episodes = len(self._datasets["ep_len"])
        self.rows = len(self._datasets["ep_idx"])
        #: The info key behind each column's name, which may have had a slash in it.
        self._keys = {
            name: dataset.attrs.get("key", name)
            for name, dataset in self._datasets.items()
            if name not in schema.OWN_COLUMNS
        }
        #: The type that each key's column has, or will have after the next ``append``.
        self.kinds = {
            key: ColumnType.of(self._datasets[name])
            for name, key in self._keys.items()
            if key != MASK_KEY.format(self._keys.get(name.removesuffix(PRESENT)))
        }
        self._masked = {key for key in self.kinds if MASK_KEY.format(key) in self._keys.values()}
        self._admitted = self.episodes
        # Kept open, so that HDF5 does not reuse their space under a reader that is using it.
        self._retired: list[h5py.Dataset] = []

    def admit(self, episode: Episode, waiting: Sequence[Episode]) -> None:
        """``waiting`` are the episodes that were admitted and not yet appended."""
        keys, kinds, masked = dict(self._keys), dict(self.kinds), set(self._masked)
        for key, column in episode.columns.items():
            if key not in kinds:
                _claim(keys, schema.column_name(key), key)
                kinds[key] = column.kind
                if self._admitted:
                    masked.add(key)
            elif column.kind != kinds[key]:
                kinds[key] = kinds[key].widened(column.kind, key)
            if kinds[key] != self.kinds.get(key, kinds[key]):
                self._check_widening(key, kinds[key], waiting)
            if kinds[key].dtype != column.kind.dtype or _mixed_frames(column):
                _check_exact(episode, key, kinds[key])
            if len(column.steps) < episode.rows:
                masked.add(key)
        masked |= kinds.keys() - episode.columns.keys()
        for key in masked - self._masked:
            _claim(keys, schema.column_name(key) + PRESENT, MASK_KEY.format(key))
        self._keys, self.kinds, self._masked = keys, kinds, masked
        self._admitted += 1

    def append(self, episodes: Sequence[Episode]) -> None:
        lengths = np.array([episode.rows for episode in episodes])
        starts = np.cumsum(lengths) - lengths
        for key, kind in self.kinds.items():
            self._append_key(key, kind, episodes, starts.tolist(), int(lengths.sum()))
        numbers = np.arange(self.episodes, self.episodes + len(episodes))
        self._extend("ep_idx", np.repeat(numbers, lengths))
        if "seed" in self._datasets or any(episode.seed is not None for episode in episodes):
            if "seed" not in self._datasets:
                self._datasets["seed"] = schema.create_column(self._file, "seed", _INT64)
                self._extend("seed", np.full(self.rows, schema.NO_SEED))
            seeds = [schema.NO_SEED if each.seed is None else each.seed for each in episodes]
            self._extend("seed", np.repeat(seeds, lengths))
        self._extend("ep_offset", self.rows + starts)
        self._extend("ep_len", lengths)
        self.episodes += len(episodes)
        self.rows += int(lengths.sum())

    def _append_key(
        self, key: str, kind: ColumnType, episodes: Sequence[Episode], starts: list[int], rows: int
    ) -> None:
        name = schema.column_name(key)
        is_new = name not in self._datasets
        if is_new:
            self._create(name, kind)
        elif self._datasets[name].dtype != kind.dtype:
            self._widen(name, kind)
        parts = [(e, start) for e, start in zip(episodes, starts, strict=True) if key in e.columns]
        if kind.is_frame:
            self._append_frames(key, kind, parts, rows)
        elif key not in self._masked:
            values = [episode.columns[key].values for episode, _ in parts]
            self._extend(name, np.concatenate(values, dtype=kind.dtype))
        if key in self._masked:
            present = np.zeros(rows, bool)
            for episode, start in parts:
                present[np.add(episode.columns[key].steps, start)] = True
            if not kind.is_frame:
                filled = kind.filled(rows)
                if parts:
                    values = [episode.columns[key].values for episode, _ in parts]
                    filled[present] = np.concatenate(values, dtype=kind.dtype)
                self._extend(name, filled)
            if name + PRESENT not in self._datasets:
                self._create(name + PRESENT, _BOOL)[:] = not is_new
            self._extend(name + PRESENT, present)

    def _append_frames(
        self, key: str, kind: ColumnType, parts: Sequence[tuple[Episode, int]], rows: int
    ) -> None:
        dataset = self._datasets[schema.column_name(key)]
        dataset.resize(self.rows + rows, axis=0)
        write, corner = dataset.id.write_direct_chunk, (0,) * len(kind.shape)
        for episode, start in parts:
            first = self.rows + start
            for step, data in episode.chunks(key, kind):
                write((first + step, *corner), data)
                self._check()

    def _create(self, name: str, kind: ColumnType) -> h5py.Dataset:
        dataset = self._datasets[name] = schema.create_column(self._file, name, kind, self.rows)
        if self._keys[name] != name:
            dataset.attrs["key"] = self._keys[name]
        return dataset

    def _extend(self, name: str, values: np.ndarray) -> None:
        dataset = self._datasets[name]
        end = len(dataset)
        dataset.resize(end + len(values), axis=0)
        dataset[end:] = values

    def _check_widening(self, key: str, kind: ColumnType, waiting: Sequence[Episode]) -> None:
        if (stored := self._datasets.get(schema.column_name(key))) is not None:
            for _, block in _blocks(stored):
                exactly(block, kind.dtype, key)
        for episode in waiting:
            if key in episode.columns:
                _check_exact(episode, key, kind)

    def _widen(self, name: str, kind: ColumnType) -> None:
        old, mask = self._datasets[name], self._datasets.get(name + PRESENT)
        self._retired.append(old)
        del self._file[name]
        new = self._create(name, kind)
        for start, block in _blocks(old):
            rows = slice(start, start + len(block))
            widened = block.astype(kind.dtype)
            if mask is not None:
                widened[~mask[rows]] = absent_value(kind.dtype)
            if kind.is_frame:
                for row, frame in enumerate(widened, start):
                    new.id.write_direct_chunk((row,) + (0,) * frame.ndim, compress(frame))
            else:
                new[rows] = widened
            self._check()


def _claim(keys: dict[str, str], name: str, key: str) -> None:
    if keys.setdefault(name, key) != key:
        culprit, other = (keys[name], key) if key.startswith("(which") else (key, keys[name])
        raise UnstorableKeyError(culprit, f"it and {other!r} both need the column {name!r}")


def _mixed_frames(column: EpisodeColumn) -> bool:
    is_float_frame = column.kind.is_frame and column.kind.dtype.kind in "fc"
    return is_float_frame and any(dtype != column.kind.dtype for _, dtype in column.values)


def _check_exact(episode: Episode, key: str, kind: ColumnType) -> None:
    if kind.is_frame:
        for _ in episode.chunks(key, kind):
            pass
    else:
        exactly(episode.columns[key].values, kind.dtype, key)


def _blocks(dataset: h5py.Dataset) -> Iterator[tuple[int, np.ndarray]]:
    step = max(1, _BLOCK_BYTES // max(1, ColumnType.of(dataset).row_bytes))
    return ((start, dataset[start : start + step]) for start in range(0, len(dataset), step))
