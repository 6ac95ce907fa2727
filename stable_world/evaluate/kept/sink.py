"""The sink that scores an episode and keeps its rows, for a dataset."""

import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import gymnasium as gym
import numpy as np

from stable_world.core.episode import EpisodeSpec, Row, is_view
from stable_world.core.signals import FINAL_INFO, OWN_KEYS
from stable_world.data.schema import FRAME_SIZE, ColumnType
from stable_world.data.writing.buffer import EpisodeBuffer, EpisodeColumn
from stable_world.engine.sink import Step, Steps, as_bytes
from stable_world.episode import Episode
from stable_world.errors import UsageError
from stable_world.evaluate.kept.scenes import scene_of
from stable_world.evaluate.scoring import Scorer, Scorers
from stable_world.record.sink import OutputRecorder, Recorders

#: What is kept of each episode: its outcome, its small columns too, or its frames as well.
Record = bool | Literal["all"]
LEVELS: tuple[Record, ...] = (False, True, "all")
#: Begins the name of a column that stands for frames which are not kept.
DIGEST = "digest."


def checked_record(record: object, has_out: bool) -> Record:
    if record is None:
        return has_out
    if record not in LEVELS:
        raise UsageError(f"record must be True, False or 'all', not {record!r}.")
    if record and not has_out:
        raise UsageError(f"record={record!r} keeps the episodes in the folder out: pass out= too.")
    return LEVELS[LEVELS.index(record)]


def covers(kept: Record, wanted: Record) -> bool:
    return LEVELS.index(kept) >= LEVELS.index(wanted)


def only_pictures(observations: gym.Space) -> list[str]:
    """The keys of an observation that has no small part, by which a replay could be checked."""

    def parts(space: gym.Space, key: str) -> Iterator[tuple[str, gym.Space]]:
        if isinstance(space, gym.spaces.Dict):
            for name, part in space.items():
                yield from parts(part, f"{key}.{name}" if key else str(name))
        else:
            yield key or "observation", space

    found = dict(parts(observations, ""))
    sizes = (math.prod(each.shape) for key, each in found.items() if each.shape is not None)
    return [] if any(size < FRAME_SIZE for size in sizes) else list(found)


def digests(row: Row, keys: Iterable[str]) -> Row:
    return {DIGEST + key: zlib.crc32(as_bytes(row[key])) for key in keys if key in row}


@dataclass(frozen=True)
class Keepers:
    """Makes the sink of each episode."""

    scorers: Scorers
    with_frames: bool
    #: The bytes of frames that an episode may hold in memory.
    budget: float
    digested: list[str]
    #: As for ``Recorders``.
    has_options: bool
    may_lose_last: bool

    @property
    def keeps_frames(self) -> bool:
        return self.with_frames or self.scorers.keeps_frames

    def __call__(self, spec: EpisodeSpec) -> "_Keeper":
        return _Keeper(self, spec)

    def for_outputs(self) -> OutputRecorder:
        return OutputRecorder(_Rows(self))


class _Rows(EpisodeBuffer):
    """No score depends on the rows, so a key that no column can hold is left out."""

    def __init__(self, how: Keepers) -> None:
        skipped = [] if how.with_frames else ["pixels"]
        super().__init__(skipped, how.budget, keeps_frames=how.with_frames, skips_unstorable=True)
        self._digested = how.digested

    def add(self, row: Row) -> bool:
        return super().add(row | digests(row, self._digested) if self._digested else row)

    def extend(self, rows: Iterable[Row]) -> None:
        if self._digested:
            for row in rows:
                self.add(row)
        else:
            super().extend(rows)


class _Keeper(Scorer):
    def __init__(self, how: Keepers, spec: EpisodeSpec) -> None:
        super().__init__(how.scorers.scoring, how.scorers.make_film, spec)
        new, self._is_task = partial(_Rows, how), spec.start is not None
        self._recorder = Recorders(new, how.has_options, how.may_lose_last)(spec)
        self._films = how.with_frames
        if how.with_frames:
            self.sees_frames, self.skims = True, False

    def add(self, step: Step) -> bool:
        goes_on = super().add(step)
        if not step.steps:
            self._episode.scene = scene_of(step.row)
        if self._films and step.film_shape and not any(map(is_view, step.row)):
            frames = step.frames()  # A camera that the policy does not see.
            if not frames.keys() - {"goal"} <= step.row.keys():
                step = step._replace(row=frames | step.row)
        self._recorder.add(step)
        return goes_on

    def skim(self, steps: Steps) -> None:
        super().skim(steps)
        self._recorder.skim(steps)

    def finish(self, step: Step) -> Episode:
        episode = super().finish(step)
        rows = episode.columns = self._recorder.finish(step).columns
        if self._is_task:
            rows.seed = None  # A reset with it does not lead to this start.
        if self._rule.test is not None:
            rows.columns = {_set_aside(key): each for key, each in rows.columns.items()}
            rows.columns["success"] = self._success_column(episode)
        return episode

    def _success_column(self, episode: Episode) -> EpisodeColumn:
        """By the user's rule, which no reader of the file could apply."""
        steps, holds = range(episode.length + 1), np.zeros(episode.length + 1, bool)
        if episode.success:
            first = episode.first_steps[self._rule.deciding(episode.signals)]
            holds[first if self._rule.at == "any" else -1 :] = True
        return EpisodeColumn(ColumnType(holds.dtype, ()), steps, holds)


def _set_aside(key: str) -> str:
    """The env's own word on success gets a name by which it decides nothing."""
    return f"env.{key}" if key.removeprefix(FINAL_INFO).split(".")[0] in OWN_KEYS else key
