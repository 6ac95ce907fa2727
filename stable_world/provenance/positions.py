"""The round of each dataset that this process has come to.

After a kill, a file has rounds that the resumed script has yet to ask for again. Readers leave
those out, so that it trains on what the unbroken run did. Like the global generators, the positions
belong to the process, and checkpoints store them. A dataset goes by its resolved path.
"""

import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path

from stable_world.provenance.records import LoggerRecord, Run

#: Where a process stands that has yet to ask for a round.
BEFORE_ROUNDS = -1

_positions: dict[str, int] = {}
#: In the order in which they were opened.
_open_runs = weakref.WeakValueDictionary[int, "TrainingRun"]()


class TrainingRun:
    """What an open Logger has to do with rounds."""

    def __init__(self, record: LoggerRecord) -> None:
        self.record, self.asked = record, set[str]()
        #: The positions in the checkpoint that it has loaded, if it has.
        self.restored: Mapping[str, int] | None = None
        _open_runs[id(self)] = self

    def has_recorded(self, run: Run) -> bool:
        logger = run.get("logger")
        return logger is not None and logger["id"] == self.record["id"]

    def restored_position(self, dataset: object) -> int:
        """The dataset may have been moved since the checkpoint."""
        saved = self.restored or {}
        moved = (saved[each] for each in saved if Path(each).name == Path(str(dataset)).name)
        return saved.get(str(dataset), max(moved, default=BEFORE_ROUNDS))

    def save(self) -> dict[str, int]:
        return {each: _positions[each] for each in sorted(self.asked & _positions.keys())}

    def restore(self, saved: Mapping[str, int]) -> None:
        self.restored = saved
        _positions.update(saved)
        self.asked.update(saved)

    def close(self) -> None:
        _open_runs.pop(id(self), None)


def latest_training_run() -> TrainingRun | None:
    return next(reversed(list(_open_runs.values())), None)


def position_in(dataset: object, runs: Iterable[Run]) -> int | None:
    """None if this process reads all of the file, which has these runs."""
    if (position := _positions.get(str(dataset))) is not None:
        return position
    training = latest_training_run()
    if training and any(map(training.has_recorded, runs)):
        return training.restored_position(dataset)
    return None


def move_to(dataset: Path, round: int) -> None:
    _positions[str(dataset)] = round
    for training in _open_runs.values():
        training.asked.add(str(dataset))


def stand_before_rounds(dataset: object) -> None:
    """For a process that repeats what came before them, unless it has asked for one."""
    _positions.setdefault(str(dataset), BEFORE_ROUNDS)


def forget(dataset: Path) -> None:
    _positions.pop(str(dataset), None)
