"""Videos of evaluated episodes. They travel as bytes, since a worker may share no disk."""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np
import zstandard

from stable_world.core.episode import EpisodeSpec
from stable_world.data.hdf5.compression import compress
from stable_world.data.writing.spool import Spool
from stable_world.engine.sink import Step
from stable_world.evaluate.tasks.starts import DatasetStart
from stable_world.media.images import caption, resize, stack_vertically, viewable
from stable_world.media.video import mp4_bytes
from stable_world.record.video import Composer, pictures_of

FPS = 15
#: Narrower panels are enlarged by a whole factor, so that their labels can be read.
MIN_PANEL_WIDTH = 96
_GREEN, _RED = (22, 128, 61), (185, 28, 28)


class Frames:
    """The pictures of each step, by camera.

    They wait on disk until the episode ends: an encoder for each env would take 40 MB apiece.
    """

    def __init__(self, composed: "Frames | None" = None) -> None:
        """``composed`` are the frames of its mp4, if that has a layout of its own."""
        self._spool, self._composed = Spool(budget=0), composed
        self._shapes: list[dict[str, tuple[int, ...]]] = []

    def add(self, frames: Mapping[str, np.ndarray]) -> None:
        pictures = {name: viewable(frame) for name, frame in frames.items()}
        for picture in pictures.values():
            self._spool.add(compress(picture))
        self._shapes.append({name: picture.shape for name, picture in pictures.items()})

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        packed = map(self._spool.get, itertools.count())
        for shapes in self._shapes:
            yield {name: _unpacked(next(packed), shape) for name, shape in shapes.items()}

    @property
    def nbytes(self) -> int:
        return self._spool.size + (self._composed.nbytes if self._composed else 0)

    def mp4(self, action_repeat: int) -> bytes:
        """The first step's cameras from top to bottom. Beside a goal, each has its name."""
        return mp4_bytes((self._composed or self)._stacked(), FPS / action_repeat)

    def _stacked(self) -> Iterator[np.ndarray]:
        latest: dict[str, np.ndarray] = {}
        for pictures in self:
            latest = {name: pictures.get(name, old) for name, old in (latest or pictures).items()}
            names = ("rollout" if name == "pixels" else name for name in latest)
            panels = map(_panel, latest.values(), names) if "goal" in latest else latest.values()
            yield stack_vertically(list(panels))


class EpisodeFilm:
    """The views above the goal, as ``record_video`` has them."""

    def __init__(self, action_repeat: int = 1) -> None:
        self.frames, self._compose, self._action_repeat = Frames(), Composer(), action_repeat

    def add(self, step: Step, succeeded: bool, goes_on: bool) -> None:
        self._keep(self._compose(step))

    def finish(self) -> bytes:
        return self.frames.mp4(self._action_repeat)

    def discard(self) -> None:
        self.frames = Frames()

    def _keep(self, frame: np.ndarray) -> None:
        self.frames.add({"": frame})


class TaskFilm(EpisodeFilm):
    """The rollout above the recorded clip, with the goal beside both. It lasts until both end."""

    def __init__(self, start: DatasetStart, action_repeat: int = 1) -> None:
        super().__init__(action_repeat)
        self._clip, self._view = start.clip, start.view

    def add(self, step: Step, succeeded: bool, goes_on: bool) -> None:
        frames, shape = step.frames(), step.film_shape
        assert shape is not None
        view = self._view if self._view in frames else "pixels"
        rollout = resize(pictures_of(view, frames, step)[0], shape)
        goal = blank = np.zeros_like(rollout)
        if "goal" in frames:
            goal = resize(pictures_of("goal", frames, step)[0], shape)
        if goes_on:
            top = _panel(rollout, f"rollout, step {step.steps}")
        else:
            outcome, color = ("success", _GREEN) if succeeded else ("failure", _RED)
            top = _panel(rollout, f"{outcome}, step {step.steps}", color)
        right = np.vstack([_panel(goal, "goal")] * 2)
        last = step.steps if goes_on else max(step.steps, len(self._clip) - 1)
        for number in range(step.steps, last + 1):
            recorded = blank
            if self._clip:
                recorded = _unpacked(self._clip[min(number, len(self._clip) - 1)], rollout.shape)
            self._keep(np.hstack([np.vstack([top, _panel(recorded, "recorded")]), right]))


def _unpacked(data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(zstandard.decompress(data), np.uint8).reshape(shape)


def _panel(picture: np.ndarray, label: str, *color: tuple[int, int, int]) -> np.ndarray:
    factor = math.ceil(MIN_PANEL_WIDTH / picture.shape[1])
    enlarged = picture.repeat(factor, 0).repeat(factor, 1)
    return stack_vertically([caption(label, enlarged.shape[1], *color), enlarged])


def film_for(action_repeat: int, spec: EpisodeSpec) -> EpisodeFilm:
    if isinstance(spec.start, DatasetStart):
        return TaskFilm(spec.start, action_repeat)
    return EpisodeFilm(action_repeat)


def video_name(index: int, *, is_task: bool) -> str:
    return f"{'rollout' if is_task else 'episode'}_{index}.mp4"
