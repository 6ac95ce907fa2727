"""Which episodes a recording keeps, and when it gives up."""

import numpy as np
import zstandard

from stable_world.core.episode import Keep
from stable_world.data import codecs
from stable_world.data.outcomes import Columns, passes, successes, successes_of
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import ColumnType, column_name
from stable_world.data.writing.buffer import Episode
from stable_world.errors import DatasetError, UsageError
from stable_world.provenance.records import Run
from stable_world.provenance.settings import name_of

MAX_REJECTED_IN_A_ROW = 1000
#: An env may give its signal only on success, so one episode without it proves nothing.
MAX_WITHOUT_SIGNAL = 20


def keep_settings(keep: Keep) -> Run:
    if callable(keep):
        return {"keep": name_of(keep)}
    if keep not in (None, "success"):
        raise UsageError(f"keep must be 'success' or a function of an episode, not {keep!r}.")
    return {"keep": keep} if keep else {}


class Keeper:
    """Judges the episodes of one call in their order, and counts the rejected ones in the run."""

    def __init__(self, keep: Keep, run: Run, saved: int) -> None:
        self._keep, self._run = keep, run
        self._has_signal = callable(keep) or saved > 0
        self._in_a_row = 0
        #: How many episodes the run has, with those of earlier calls.
        self.kept = saved

    def takes(self, episode: Episode) -> bool:
        if self._keep is None or self._passes(columns_of(episode)):
            self.kept, self._in_a_row = self.kept + 1, 0
            return True
        self._run["rejected"] = self._run.get("rejected", 0) + 1
        self._in_a_row += 1
        if self._in_a_row == (MAX_REJECTED_IN_A_ROW if self._has_signal else MAX_WITHOUT_SIGNAL):
            raise self.hopeless()
        return False

    def hopeless(self) -> UsageError:
        if not self._has_signal:
            return UsageError(
                f"keep='success' needs an info 'success' or 'is_success' that is not in skip_keys, "
                f"and {self._in_a_row} episodes had none. Say what to keep with a function, as in "
                "keep=lambda episode: episode['terminated'].any()."
            )
        return UsageError(
            f"keep rejected {self._in_a_row:,} episodes in a row, so the recording stops with "
            f"{self.kept}. Check the policy, keep and max_episode_steps. Unless the seeds are a "
            "list, the same call tries the next ones."
        )

    def _passes(self, episode: Columns) -> bool:
        if callable(self._keep):
            return passes(self._keep, episode)
        run = self._run | {"first_episode": 0}
        (outcome,) = successes(episode, np.zeros(1, int), [run]).values
        self._has_signal |= not np.isnan(outcome)
        return bool(outcome == 1)


def check_kept(stored: DatasetReader, run: Run, saved: int) -> None:
    """Successes that were kept by another rule than the env's are not this call's."""
    first = run["first_episode"]
    if len(others := np.flatnonzero(successes_of(stored).values[first : first + saved] != 1)):
        raise DatasetError(
            f"Episode {first + others[0]} of {stored.path} was kept as a success, but is none by "
            "the rule that its env is scored by. Start again with mode='overwrite'."
        )


def columns_of(episode: Episode) -> Columns:
    """As the file would hold them."""
    keys = {column_name(key): key for key in episode.columns}
    kinds = {name: episode.columns[key].kind for name, key in keys.items()}

    def read(name: str) -> np.ndarray:
        if name == "seed":
            return np.full(episode.rows, episode.seed, np.int64)
        column, kind = episode.columns[keys[name]], kinds[name]
        values, filled = column.values, kind.filled(episode.rows)
        if kind.is_frame:
            streams = [stream for _, stream in episode.chunks(keys[name], kind)]
            if kind.is_lossy:
                values = codecs.decoded(kind, streams)
            else:
                frames = b"".join(map(zstandard.decompress, streams))
                values = np.frombuffer(frames, kind.dtype).reshape(-1, *kind.shape)
        filled[list(column.steps)] = values
        return filled

    return Columns(kinds | {"seed": ColumnType(np.dtype(np.int64), ())}, read)
