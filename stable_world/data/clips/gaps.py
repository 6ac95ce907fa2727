"""Which clips would hold a value that the file marks absent."""

from collections.abc import Collection, Iterable

import numpy as np

from stable_world.core.episode import PRESENT, is_action, is_view
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import FINAL
from stable_world.data.steps import is_reward, terminates
from stable_world.notices import warn


def is_feature(reader: DatasetReader, key: str) -> bool:
    """Whether a column is trained on, as far as its name tells. An info may be rare by design."""
    is_state = key.partition(".")[0] in ("observation", "proprio", "state")
    is_added = key in reader.metadata.get("added_columns", {})
    return is_action(key) or is_view(key) or is_state or is_added


class Gaps:
    """The rows that lack a value, in those of some columns that have any such.

    With ``keeps_ends``, the row before stands in for an absent row that terminates an episode.
    Nothing follows a termination, so its reward counts and its observation does not.
    """

    def __init__(
        self, reader: DatasetReader, columns: Collection[str], frameskip: int, keeps_ends: bool
    ) -> None:
        self.absent: dict[str, np.ndarray] = {}
        #: For each column, the rising rows in whose place the row before is read.
        self.stand_ins: dict[str, np.ndarray] = {}
        self._reader = reader
        firsts, lasts = reader.offsets, reader.offsets + reader.lengths - 1
        for key in (key for key in columns if key + PRESENT in reader.kinds):
            absent = np.zeros(reader.rows, bool)
            for rows, present in reader.blocks(key + PRESENT):
                absent[rows] = ~present.astype(bool)
            if is_action(key):
                absent[lasts] = False
            elif is_reward(key):
                absent[firsts] = False
                for _ in range(frameskip - 1):  # The sums that end at later rows lack it too.
                    absent[1:] |= absent[:-1]
                    absent[firsts] = False
            elif keeps_ends:
                ends = lasts[(lasts > firsts) & absent[lasts] & ~absent[lasts - 1]]
                if len(ends := ends[terminates(reader, ends)]):
                    absent[ends], self.stand_ins[key] = False, ends
            if absent.any():
                self.absent[key] = absent

    def note_final_actions(self, keys: Iterable[str]) -> None:
        """For clips that may end on an episode's last row, which only some give an action."""
        reader = self._reader
        lasts = reader.offsets + reader.lengths - 1
        for key in keys:
            if len(lacking := lasts[~reader.present(FINAL + key, lasts)]):
                self.absent.setdefault(key, np.zeros(reader.rows, bool))[lacking] = True

    def free(self, first: int, count: int, steps: Iterable[tuple[str, np.ndarray]]) -> np.ndarray:
        """Whether each of ``count`` rows from ``first`` has each column, so many rows later."""
        free = np.ones(count, bool)
        for key, distances in steps:
            for distance in distances.ravel().tolist() if key in self.absent else ():
                absent = self.absent[key][first + distance :][:count]
                free[: len(absent)] &= ~absent
        return free

    def warn_of_lost(self, episodes: np.ndarray) -> None:
        reader = self._reader
        for key, absent in self.absent.items():
            lacks_all = np.add.reduceat(absent, reader.offsets, dtype=np.int64) == reader.lengths
            if lost := int((lacks_all & (reader.lengths > 1))[episodes].sum()):
                is_added = key in reader.metadata.get("added_columns", {})
                mend = "Call add_column again" if is_added else "Leave it out of keys_to_load"
                words = "{lost} episodes of {path} lack {key!r}, and so give no clips. "
                words += f"{mend} to train on them too."
                warn("episodes_lack_column", words, lost=lost, path=reader.path, key=key)
