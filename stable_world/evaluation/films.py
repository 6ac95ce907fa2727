"""Videos of evaluated episodes. They travel as bytes, since a worker may share no disk."""

import tempfile
from collections.abc import Container
from pathlib import Path

import numpy as np
import zstandard

from stable_world.episode import EpisodeSpec
from stable_world.evaluation.starts import DatasetStart
from stable_world.filming import Composer, pictures_of
from stable_world.images import caption, resize, stack_vertically
from stable_world.vector.slot import Slot
from stable_world.video import VideoWriter

FPS = 15
_GREEN, _RED = (22, 128, 61), (185, 28, 28)


class EpisodeFilm:
    """The views above the goal, as ``record_video`` has them."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._video = VideoWriter(Path(self._folder.name, "episode.mp4"), FPS)
        self._compose = Composer()

    def add(self, slot: Slot, succeeded: bool) -> None:
        self._video.add(self._compose(slot))

    def finish(self) -> bytes:
        return self._video.close().read_bytes()

    def discard(self) -> None:
        self._video.discard()
        self._folder.cleanup()


class TaskFilm(EpisodeFilm):
    """The rollout above the recorded clip, with the goal beside both."""

    def __init__(self, start: DatasetStart) -> None:
        super().__init__()
        self._clip = start.clip

    def add(self, slot: Slot, succeeded: bool) -> None:
        frames = slot.frames()
        rollout = pictures_of("pixels", frames, slot)[0]
        height, width, _ = rollout.shape
        recorded = goal = np.zeros_like(rollout)
        if self._clip:
            data = zstandard.decompress(self._clip[min(slot.steps, len(self._clip) - 1)])
            recorded = np.frombuffer(data, np.uint8).reshape(rollout.shape)
        if "goal" in frames:
            goal = resize(pictures_of("goal", frames, slot)[0], (height, width))
        if slot.live:
            status = caption(f"rollout {slot.steps}", width)
        else:
            status = caption(
                *(("success", width, _GREEN) if succeeded else ("failure", width, _RED))
            )
        left = stack_vertically([status, rollout, caption("recorded", width), recorded])
        self._video.add(np.hstack([left, stack_vertically([caption("goal", width), goal] * 2)]))


def film_for(wanted: Container[int] | None, spec: EpisodeSpec) -> EpisodeFilm | None:
    """A film of the episode, if its index is wanted. None wants every one."""
    if wanted is not None and spec.index not in wanted:
        return None
    return TaskFilm(spec.start) if isinstance(spec.start, DatasetStart) else EpisodeFilm()
