"""The round of each dataset that this process has come to.

After a kill, a file has rounds that the resumed script has yet to ask for again. Readers leave
those out, so that it trains on what the unbroken run did. Like the global generators, the positions
belong to the process, and checkpoints store them. A dataset goes by its resolved path.
"""

import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

#: Where a process stands that has yet to ask for a round.
BEFORE_ROUNDS = -1

_positions: dict[str, int] = {}
_open_runs = weakref.WeakSet["RunPositions"]()


class RunPositions:
    """The positions of an open training run.

    ``recorded`` are the datasets that its earlier processes have recorded rounds to, as ``note``
    was told. It stands before their rounds, since it may have been killed before any checkpoint.
    """

    def __init__(self, recorded: Iterable[str], note: Callable[[str], object]) -> None:
        self.resumed, self.note = set(recorded), note
        self.asked = set(self.resumed)
        for dataset in self.resumed:
            stand_before_rounds(dataset)
        _open_runs.add(self)

    def save(self) -> dict[str, int]:
        return {each: _positions[each] for each in sorted(self.asked & _positions.keys())}

    def restore(self, saved: Mapping[str, int]) -> None:
        _positions.update(saved)
        self.asked.update(saved)

    def close(self) -> None:
        _open_runs.discard(self)
        for dataset in self.resumed:
            if _positions.get(dataset) == BEFORE_ROUNDS:
                del _positions[dataset]


def position_in(dataset: object) -> int | None:
    """None if this process reads all that the file has."""
    return _positions.get(str(dataset))


def move_to(dataset: Path, round: int) -> None:
    _positions[str(dataset)] = round
    for run in _open_runs:
        run.asked.add(str(dataset))


def stand_before_rounds(dataset: object) -> None:
    """For a process that repeats what came before them, unless it has asked for one."""
    _positions.setdefault(str(dataset), BEFORE_ROUNDS)


def forget(dataset: Path) -> None:
    _positions.pop(str(dataset), None)


def note_recording(dataset: Path) -> None:
    for run in _open_runs:
        run.note(str(dataset))


def is_of_resumed_run(dataset: Path) -> bool:
    return any(str(dataset) in run.resumed for run in _open_runs)
