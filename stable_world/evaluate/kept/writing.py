"""Writes the dataset of one cell.

The file only grows, and an episode is committed to it before the log names its number there. So a
kill can leave the file with more than the log, and never with less.
"""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

from stable_world.core.episode import is_action, is_view
from stable_world.core.progress import notify
from stable_world.data.copies.merging import repack
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import UnstorableKeyError
from stable_world.data.writing.buffer import Episode as Rows
from stable_world.data.writing.writer import DatasetWriter
from stable_world.episode import Episode
from stable_world.provenance.records import Run
from stable_world.record.job import float_action_dtypes


class EpisodeFile:
    """Open it for as long as episodes come. Without any, no file is made."""

    def __init__(self, path: Path, run: Run, verbose: int) -> None:
        self._writer, self._verbose = DatasetWriter(path), verbose
        runs = self._writer.metadata["runs"]
        if not runs:
            runs.append(run | {"first_episode": 0, "episodes": 0})
        self._run, self._count = runs[-1], self._writer.saved

    @property
    def is_full(self) -> bool:
        """Whether the episodes that wait for a commit take too much memory."""
        return self._writer.is_full

    def add(self, rows: Rows) -> int:
        """Returns the episode's number in the file."""
        while True:
            try:
                self._writer.add(rows)
                break
            except UnstorableKeyError as error:  # It does not fit the earlier episodes.
                if rows.columns.pop(error.key, None) is None:
                    raise
                rows.left_out[error.key] = error.reason
        for key, reason in rows.left_out.items():
            if key not in self._run["skip_keys"]:
                self._run["skip_keys"] = [*self._run["skip_keys"], key]
                notify(f"The kept episodes leave out {key!r}: {reason}.", self._verbose)
        if "action_dtypes" not in self._run:
            self._run["action_dtypes"] = float_action_dtypes(rows)
        self._count += 1
        self._run["episodes"] = self._count - self._run["first_episode"]
        return self._count - 1

    def commit(self) -> None:
        if self._count > self._writer.saved:
            self._writer.commit()

    def close(self) -> None:
        self._writer.__exit__(None)


def name_signal(path: Path, signal: str) -> None:
    """Say what would have meant success, in a file whose episodes never gave it."""
    with DatasetWriter(path) as writer:
        run = writer.metadata["runs"][-1]
        run["success_rule"] = run["success_rule"] | {"signal": signal}


def intact(path: Path, episodes: Mapping[int, Episode]) -> dict[int, Episode]:
    """Those that the file still holds. A user may have removed it, to make room."""
    lengths: list[int] = []
    with contextlib.suppress(OSError):
        lengths = DatasetReader(path).lengths.tolist()
    rows = dict(enumerate(lengths))
    return {n: e for n, e in episodes.items() if rows.get(cast(int, e.number)) == e.length + 1}


def holds_just(path: Path, episodes: Iterable[Episode]) -> bool:
    return len(DatasetReader(path).lengths) == len({each.number for each in episodes})


def copied(
    source: Path, target: Path, episodes: Iterable[Episode], with_frames: bool
) -> list[Episode]:
    """Write a file of these episodes alone, and give them with their numbers there."""
    reader, wanted = DatasetReader(source), list(episodes)
    frames = [n for n, k in reader.kinds.items() if (k.is_frame or is_view(n)) and not is_action(n)]
    numbers = [cast(int, each.number) for each in wanted]
    repack(reader, target, episodes=numbers, skip_keys=() if with_frames else frames, verbose=0)
    return [replace(each, number=number) for number, each in enumerate(wanted)]
