"""The round of each dataset that this process has come to.

After a kill, a file has rounds that the resumed script has yet to ask for again. Readers leave
those out, so that it trains on what the unbroken run did. Like the global generators, the positions
belong to the process, and checkpoints store them. A dataset goes by its resolved path.
"""

import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict

from stable_world.provenance.records import LoggerRecord, Run

#: Where a process stands that has yet to ask for a round.
BEFORE_ROUNDS = -1

_positions: dict[str, int] = {}
#: In the order in which they were opened.
_open_runs = weakref.WeakValueDictionary[int, "TrainingRun"]()


class Stand(TypedDict):
    """Where a checkpoint stands in a dataset."""

    round: int
    #: The id of the Logger that recorded that round.
    recorder: str | None


class TrainingRun:
    """What an open Logger has to do with rounds."""

    def __init__(self, record: LoggerRecord) -> None:
        self.record, self.stands = record, dict[str, Stand]()
        #: Those of the checkpoint that it has loaded, if it has.
        self.restored: Mapping[str, Stand] | None = None
        _open_runs[id(self)] = self

    def restore(self, saved: Mapping[str, Stand]) -> None:
        self.restored = saved
        self.stands.update(saved)
        _positions.update({dataset: stand["round"] for dataset, stand in saved.items()})

    def restored_stand(self, dataset: object) -> Stand:
        """The dataset may have been moved since the checkpoint."""
        saved, nowhere = self.restored or {}, Stand(round=BEFORE_ROUNDS, recorder=None)
        moved = (saved[each] for each in saved if Path(each).name == Path(str(dataset)).name)
        return saved.get(str(dataset)) or max(
            moved, key=lambda each: each["round"], default=nowhere
        )

    def close(self) -> None:
        _open_runs.pop(id(self), None)


def latest_training_run() -> TrainingRun | None:
    return next(reversed(list(_open_runs.values())), None)


def recorder_of(run: Run) -> str | None:
    return logger["id"] if (logger := run.get("logger")) else None


def position_in(dataset: object, runs: Iterable[Run]) -> int | None:
    """None if this process reads all of the file, which has these runs."""
    if (position := _positions.get(str(dataset))) is not None:
        return position
    training = latest_training_run()
    if training and training.record["id"] in map(recorder_of, runs):
        return training.restored_stand(dataset)["round"]
    return None


def move_to(dataset: Path, round: int, recorder: str | None = None) -> None:
    _positions[str(dataset)] = round
    for training in _open_runs.values():
        training.stands[str(dataset)] = Stand(round=round, recorder=recorder)


def stand_before_rounds(dataset: object) -> None:
    """For a process that repeats what came before them, unless it has asked for one."""
    _positions.setdefault(str(dataset), BEFORE_ROUNDS)


def forget(dataset: Path) -> None:
    _positions.pop(str(dataset), None)
    for training in _open_runs.values():
        training.stands.pop(str(dataset), None)
