"""``World.record_video``, and the frames that films of episodes are made of."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from stable_world import identity
from stable_world.core.episode import EpisodeSpec
from stable_world.core.files import PathLike
from stable_world.core.progress import notify
from stable_world.core.seeds_and_options import Options, checked_options, checked_seed, drawn_seed
from stable_world.engine.engine import Engine
from stable_world.engine.sink import Sink, Step
from stable_world.episode import Episode
from stable_world.errors import UsageError, name_list, unknown_name, whole_number
from stable_world.media.images import Scale, scale_of, stack_vertically, viewable
from stable_world.media.video import VideoWriter
from stable_world.notices import warn
from stable_world.policy.base import PolicyLike


def require_frames(engine: Engine) -> None:
    if engine.pool.film_shape is None:
        raise UsageError(
            "Videos need frames: make the World with video_shape=(height, width) (--video-size), "
            "or with image_shape (--image) if the policy is to see them too."
        )


class Composer:
    """Stacks views and then the goal. Every frame of an episode gets the first one's layout."""

    def __init__(
        self,
        views: Sequence[str] = ("pixels",),
        label: Callable[[np.ndarray, str], np.ndarray] | None = None,
    ) -> None:
        """``label`` marks each picture with its name, if one of them is a goal."""
        self._views, self._label = views, label
        self._with_goal: bool | None = None
        self._scales: dict[str, Scale] = {}
        #: The frames that the env has offered and the layout has no place for.
        self.left_out: set[str] = set()

    def __call__(self, step: Step) -> np.ndarray:
        frames = step.frames()
        if self._with_goal is None:
            self._with_goal = "goal" in frames and "goal" not in self._views
        names = [*self._views, "goal"] if self._with_goal else self._views
        shown = {key for name in names for key in _keys_of(name, frames)}
        self.left_out |= frames.keys() - shown
        pictures = [
            self._label(picture, name) if self._label and self._with_goal else picture
            for name in names
            for picture in pictures_of(name, frames, step, self._scales)
        ]
        return pictures[0] if len(pictures) == 1 else stack_vertically(pictures)


def pictures_of(
    name: str, frames: dict[str, np.ndarray], step: Step, scales: dict[str, Scale] | None = None
) -> list[np.ndarray]:
    """The view of this name. For an env with named views only, "pixels" means them all.

    ``scales`` keeps the range that each view of floats has had so far, so that it does not flicker.
    """
    if not (shown := {key: frames[key] for key in _keys_of(name, frames)}):
        if name not in step.row:
            raise unknown_name("view", name, frames)
        shown = {name: np.asarray(step.row[name])}
    scales = {} if scales is None else scales
    for key, frame in shown.items():
        if frame.dtype.kind == "f":
            scales[key] = scale_of([frame], scales.get(key, (0.0, 1.0)))
    return [viewable(frame, scales.get(key)) for key, frame in shown.items()]


def _keys_of(name: str, frames: dict[str, np.ndarray]) -> list[str]:
    for key in (name, f"pixels.{name}"):
        if key in frames:
            return [key]
    return [key for key in frames if key != "goal"] if name == "pixels" else []


class _Film(Sink):
    def __init__(self, spec: EpisodeSpec, path: Path, fps: float, compose: Composer) -> None:
        self._spec, self._video, self._compose = spec, VideoWriter(path, fps), compose

    def add(self, step: Step) -> bool:
        self._video.add(self._compose(step))
        return True

    def finish(self, step: Step) -> Episode:
        self._video.close()
        return Episode(self._spec.index, self._spec.seed, step.steps)

    def discard(self) -> None:
        self._video.discard()


def record_video(
    engine: Engine,
    policy: PolicyLike,
    folder: PathLike,
    max_steps: int | None,
    fps: float | None,
    viewname: str | Sequence[str],
    seed: int | Sequence[int | None] | None,
    extension: str,
    options: Options | Sequence[Options],
) -> list[Path]:
    require_frames(engine)
    pool = engine.pool
    rate = 30 / pool.setup.action_repeat if fps is None else fps
    max_steps = None if max_steps is None else whole_number("max_steps", max_steps)
    views = name_list("viewname", viewname)
    if not views:
        raise UsageError("viewname must name at least one view, such as 'pixels'.")
    seeds = pool.seed_list(drawn_seed(engine.verbose) if seed is None else seed)
    seeds = [drawn_seed(engine.verbose) if each is None else checked_seed(each) for each in seeds]
    wave = [
        EpisodeSpec(index, seeds[index], checked_options(each), 0, max_steps)
        for index, each in enumerate(pool.one_each("options", options))
    ]

    suffix = extension.removeprefix(".")
    paths = [Path(folder, f"env_{spec.index}.{suffix}").expanduser().absolute() for spec in wave]
    composers = [Composer(views) for _ in wave]

    def make_sink(spec: EpisodeSpec) -> _Film:
        return _Film(spec, paths[spec.index], rate, composers[spec.index])

    with identity.acting(policy), engine.run(policy, [wave], make_sink, here=True) as episodes:
        list(episodes)
    notify(f"Wrote {len(paths)} videos to {paths[0].parent}", engine.verbose)
    # Views that were given as a list were chosen, but a goal that comes late was not.
    left_out = sorted({key for each in composers for key in each.left_out})
    if left_out := [key for key in left_out if viewname == "pixels" or key == "goal"]:
        warn(
            "views_left_out",
            "The videos leave out {views}. To choose what they show, give viewname a list of views "
            "(--views). A goal is shown only if the first step has one.",
            views=", ".join(left_out),
        )
    return paths
