"""Which rows of each episode a copy keeps, and what its new first and last rows hold."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from stable_world.core.episode import OUTPUT, is_action, padded_action
from stable_world.data.copies.idle import busy_rows
from stable_world.data.outcomes import Columns, successes
from stable_world.data.reader import DatasetReader, episode_ranges
from stable_world.data.schema import FINAL
from stable_world.data.steps import is_outcome, is_reward
from stable_world.errors import UsageError

Trim = Literal["idle"] | Callable[[Mapping[str, np.ndarray]], slice]


class Trimming:
    """Each array has an entry for every episode of the file. Only ``episodes`` are cut."""

    def __init__(self, reader: DatasetReader, episodes: np.ndarray, trim: Trim) -> None:
        self._episodes, self._lengths = episodes, reader.lengths.astype(np.int64)
        self.starts, self.stops = np.zeros_like(self._lengths), self._lengths.copy()
        #: The episodes in which nothing happens, and those whose success is cut off.
        self.idle: list[int] = []
        self.unfinished: set[int] = set()
        if callable(trim):
            for episode in episodes.tolist():
                rows = reader.episode_rows(episode)
                kept = self._keep(episode, trim(Columns.of(reader, rows)))
                if _succeeds(reader, episode, rows) and not _succeeds(reader, episode, rows[kept]):
                    self.unfinished.add(episode)
        elif trim == "idle":
            for episode, busy in zip(episodes.tolist(), busy_rows(reader, episodes), strict=True):
                self._keep(episode, busy or slice(None))
                self.idle += [] if busy else [episode]
        else:
            raise UsageError(
                f"trim must be 'idle', or a function from an episode to a slice of its rows, such "
                f"as lambda episode: slice(10, None), not {trim!r}."
            )

    def __str__(self) -> str:
        before, after = self.starts, self._lengths - self.stops
        text = (
            f"Cut {before.sum() + after.sum():,} of {self._lengths[self._episodes].sum():,} rows, "
            f"in {np.count_nonzero(before + after):,} of {len(self._episodes):,} episodes: "
            f"{before.sum():,} at starts and {after.sum():,} at ends."
        )
        if (cut := before + after).any():
            text += f" The most is {cut.max():,}, in episode {cut.argmax()}."
        if self.idle:
            text += (
                f" Nothing moves in {episode_ranges(sorted(self.idle))}, kept whole: choose the "
                "others with episodes= (--episodes)."
            )
        if self.unfinished:
            lost = episode_ranges(sorted(self.unfinished))
            text += f" The success of {lost} lies in rows that were cut, and is now unknown."
        return text

    def rows(self, reader: DatasetReader, name: str | None) -> np.ndarray:
        """The source's row behind each row of the copy.

        What a column holds because a row is the first or the last comes from that row.
        """
        episodes, all_rows = self._episodes, reader.rows_of(self._episodes)
        firsts, lengths = reader.offsets[episodes], self._lengths[episodes]
        counts = (self.stops - self.starts)[episodes]
        begins = np.cumsum(counts) - counts
        rows = np.arange(counts.sum()) + np.repeat(firsts + self.starts[episodes] - begins, counts)
        if name is None:
            return rows
        if _is_taken_from_row(reader, name) or (name == "done" and "truncated" in reader.kinds):
            rows[begins + counts - 1] = firsts + lengths - 1
        elif _is_reward(reader, name):
            rows[begins] = firsts
        else:  # A fact of the whole episode, such as its reset options, is on its first row alone.
            held = np.add.reduceat(reader.present(name, all_rows), np.cumsum(lengths) - lengths)
            is_fact = (held == 1) & reader.present(name, firsts)
            rows[begins[is_fact]] = firsts[is_fact]
        return rows

    def mend(self, reader: DatasetReader, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        """Make the values of some of those rows true of the shorter episodes, in place."""
        episodes = reader.offsets.searchsorted(rows, "right") - 1
        firsts = reader.offsets[episodes]
        starts, stops = self.starts[episodes], self.stops[episodes]
        is_first = (rows == firsts) & (starts > 0)
        is_last = (rows >= firsts + stops - 1) & (stops < self._lengths[episodes])
        if is_action(name):
            values[is_last] = padded_action(values.dtype)
        elif _is_final_action(reader, name):
            is_last &= reader.present(name, rows)
            values[is_last] = reader.take(name.removeprefix(FINAL), (firsts + stops - 1)[is_last])
        elif values.dtype.kind not in "biuf":
            return
        elif _is_reward(reader, name):
            values[is_first] = np.where(np.isnan(values[is_first]), values[is_first], 0)
        elif name == "truncated":
            values[is_last] = 1
        elif name in ("step_idx", "timestamp") and starts.any():
            first, second, new = (reader.take(name, firsts + n) for n in (0, starts > 0, starts))
            # A clock's own times stay true. Those since the episode began start again.
            values -= np.where(name == "step_idx" or first < second - first, new - first, 0)

    def _keep(self, episode: int, kept: object) -> slice:
        length = int(self._lengths[episode])
        if isinstance(kept, slice):
            with contextlib.suppress(TypeError, ValueError):
                start, stop, step = kept.indices(length)
                if step == 1 and stop - start >= min(2, length):
                    self.starts[episode], self.stops[episode] = start, stop
                    return kept
        raise UsageError(
            f"trim gave {kept!r} for episode {episode}, which has {length} rows. It must give a "
            "slice of at least 2 rows that follow one another, such as slice(10, None). To leave "
            "an episode out, choose the others with episodes=."
        )


def _succeeds(reader: DatasetReader, episode: int, rows: np.ndarray) -> bool:
    run = reader.run_of(episode) | {"first_episode": 0}
    with contextlib.suppress(UsageError):  # Its column holds a score, which does not tell.
        return successes(Columns.of(reader, rows), np.zeros(1, int), [run]).values[0] == 1
    return False


def _is_reward(reader: DatasetReader, name: str) -> bool:
    return is_reward(name) and is_outcome(reader, name)


def _is_final_action(reader: DatasetReader, name: str) -> bool:
    action = name.removeprefix(FINAL)
    return action != name and action in reader.action_columns and not reader.kinds[name].is_frame


def _is_taken_from_row(reader: DatasetReader, name: str) -> bool:
    """Whether a column holds the action, or what the policy gave with it."""
    return is_action(name) or _is_final_action(reader, name) or name.startswith(OUTPUT)
