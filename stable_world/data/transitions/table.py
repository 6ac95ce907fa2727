"""The transitions of a growing list of episodes, in arrays that are only added to."""

import copy

import numpy as np

from stable_world.core.episode import PRESENT
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import TEXT
from stable_world.data.transitions.returns import Request, Roles, returns_of

#: How much memory a table's columns may take before the largest are read from the file instead.
MEMORY_BUDGET = 2 * 2**30
_RESERVED_ROWS, _RESERVED_BYTES = 2**22, 2**30
_ROWS_AT_ONCE = 2**15
#: The arrays of a table's own. No column has a slash in its name.
_ROW, _FIRST, _LAST = "/row", "/first", "/last"
Batch = dict[str, np.ndarray]


class Table:
    """The transitions of some episodes. It never changes, so threads and objects can share it.

    A *place* is the number of a row among those of the episodes. Where they begin with the episodes
    of an ``earlier`` table, only the rest are read.
    """

    def __init__(
        self,
        reader: DatasetReader,
        episodes: np.ndarray,
        request: Request,
        earlier: "Table | None" = None,
    ) -> None:
        self.reader, self.episodes, self._request, self.count = reader, episodes, request, 0
        if not len(episodes):  # The file may have no columns yet.
            return
        self._roles = roles = Roles.of(reader, request.keys)
        names = [*roles.seen, *roles.done, *(key + PRESENT for key in roles.masked)]
        self._kinds = {name: reader.kinds[name] for name in names + roles.earned}

        places = np.append(0, reader.lengths[episodes].cumsum(dtype=np.int64))
        steps_before = places - np.arange(len(places))
        too_old = max(0, int(steps_before[-1]) - request.last) if request.last else 0
        oldest = int(steps_before[:-1].searchsorted(too_old, "right")) - 1
        #: The place of the oldest step within ``last``.
        self._first_place = too_old + oldest
        self._held = self._fitting(names, int(places[-1] - places[oldest]))
        self._rows, self._steps, unread = _Growing(int(places[oldest])), _Growing(0), oldest
        if earlier and oldest < len(earlier.episodes) and self._continues(earlier):
            self._rows, self._steps, unread = earlier._rows, earlier._steps, len(earlier.episodes)
            self._held = [name for name in self._held if name in earlier._held]

        cuts = np.flatnonzero(np.diff(places[unread:-1] // _ROWS_AT_ONCE)) + 1
        for some in filter(len, np.split(episodes[unread:], cuts)):
            self._add(some)
        self._first = self._steps.search(_FIRST, self._first_place)
        self.count = self._steps.stop - self._first

    def batch(self, numbers: np.ndarray) -> Batch:
        """Transitions by their numbers, which count from the oldest."""
        roles, found = self._roles, self._steps.take(numbers + self._first)
        firsts, lasts = found.pop(_FIRST), found.pop(_LAST)
        batch = {}
        for key in roles.seen:
            ends = lasts
            if key in roles.masked:
                is_there = batch[f"next.{key}{PRESENT}"] = self._take(key + PRESENT, lasts)
                ends = np.where(is_there, lasts, firsts)
            batch[key], batch[f"next.{key}"] = self._take(key, firsts), self._take(key, ends)
        for key in roles.flags:
            for name in (key, f"next.{key}"):
                batch[name] = np.nan_to_num(batch[name])
        for key in roles.done:
            batch[key] = self._take(key, firsts)
        return batch | found

    def _take(self, name: str, places: np.ndarray) -> np.ndarray:
        if name in self._held:
            return self._rows.column(name, places)
        return self.reader.take(name, self._rows.column(_ROW, places))

    def _continues(self, earlier: "Table") -> bool:
        """Not if the new episodes bring a column or a mask, or need a wider dtype."""
        return (
            (self._roles, self._kinds) == (earlier._roles, earlier._kinds)
            # add_column fills and replaces rows that were saved before.
            and self._kinds.keys().isdisjoint(self.reader.metadata.get("added_columns", ()))
            and np.array_equal(self.episodes[: len(earlier.episodes)], earlier.episodes)
            and self.reader.continues(earlier.reader)
        )

    def _fitting(self, names: list[str], rows: int) -> list[str]:
        """The smallest columns, up to the budget. The reader holds all text anyway."""
        kinds = self._kinds
        small = [name for name in names if not kinds[name].is_frame and kinds[name].dtype != TEXT]
        small.sort(key=lambda name: kinds[name].row_bytes)
        sizes = np.cumsum([kinds[name].row_bytes * rows for name in small])
        return small[: sizes.searchsorted(MEMORY_BUDGET, "right")]

    def _add(self, episodes: np.ndarray) -> None:
        rows, place = self.reader.rows_of(episodes), self._rows.stop
        firsts, lasts, values = returns_of(self.reader, episodes, self._roles, self._request)
        values |= {_FIRST: firsts + place, _LAST: lasts + place}
        columns = self.reader.take_all(dict.fromkeys(self._held, rows)) | {_ROW: rows}
        reserve = min(_RESERVED_ROWS, 4 * (self._request.last or _RESERVED_ROWS))
        oldest = self._steps.search(_FIRST, self._first_place)
        self._rows = self._rows.plus(columns, self._first_place, reserve)
        self._steps = self._steps.plus(values, oldest, reserve)


class _Growing:
    """Arrays that gain entries at their end and lose them at their start. Each keeps its number.

    They reserve far more memory than they fill, which costs nothing until it is written. So none is
    copied before it has millions of entries, or has lost most of them.
    """

    def __init__(self, first: int) -> None:
        self._arrays: Batch = {}
        self._first = self.stop = first

    def column(self, name: str, numbers: np.ndarray) -> np.ndarray:
        return self._arrays[name].take(numbers - self._first if self._first else numbers, 0)

    def take(self, numbers: np.ndarray) -> Batch:
        return {name: self.column(name, numbers) for name in self._arrays}

    def search(self, name: str, value: int) -> int:
        """The number of the first entry that is at least ``value``, in a rising array."""
        filled = self._arrays.get(name, ())[: self.stop - self._first]
        return self._first + int(np.searchsorted(filled, value))

    def plus(self, values: Batch, oldest: int, reserve: int) -> "_Growing":
        """With these entries too. Those before ``oldest`` may be left out."""
        grown, filled = copy.copy(self), self.stop - self._first
        grown.stop += len(next(iter(values.values())))
        arrays = {name: self._arrays.get(name, each[:0]) for name, each in values.items()}
        if grown.stop - self._first > min(map(len, arrays.values())):
            grown._first = min(oldest, self.stop)
            widest = max(1, *(each[:1].nbytes for each in values.values()))
            room = max(2 * (grown.stop - grown._first), min(reserve, _RESERVED_BYTES // widest))
            for name, old in arrays.items():
                kept = old[grown._first - self._first : filled]
                arrays[name] = np.empty((room, *old.shape[1:]), old.dtype)
                arrays[name][: len(kept)] = kept
        for name, each in values.items():
            arrays[name][self.stop - grown._first : grown.stop - grown._first] = each
        grown._arrays = arrays
        return grown
