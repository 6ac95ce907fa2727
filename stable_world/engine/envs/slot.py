"""A lane in this process: a wrapped env and the state of its current episode."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np

from stable_world import gl
from stable_world.core.actions import no_action
from stable_world.core.episode import (
    OWN_REWARD,
    TRUE,
    EpisodeSpec,
    Restoration,
    Row,
    is_action,
    true_values,
)
from stable_world.core.seeding import (
    Generators,
    derive_seed,
    glimpse_global_generators,
    seed_global_generators,
)
from stable_world.core.unread import Picture, read
from stable_world.core.values import ListArray, flatten_into
from stable_world.engine.envs.cameras import cameras_in, views_in
from stable_world.engine.envs.deferring import deferring
from stable_world.engine.envs.drawing import DrawWatch, LazyRow
from stable_world.engine.envs.history import History, HistoryWrapper
from stable_world.engine.envs.lane import Lane
from stable_world.engine.envs.making import make_env, step_limit
from stable_world.engine.envs.own_score import reward_meter
from stable_world.engine.envs.repeating import repeat_of
from stable_world.engine.envs.statistics import freeze_statistics
from stable_world.engine.envs.wrappers import (
    CameraWrapper,
    GoalWrapper,
    InfoWrapper,
    PixelsWrapper,
    as_reward,
)
from stable_world.engine.sink import Step
from stable_world.media import images
from stable_world.policy.observations import observation_of
from stable_world.quirks.gymnasium import has_used_seed, new_spaces_seeded
from stable_world.quirks.robosuite import upright
from stable_world.scenario import Scenario
from stable_world.variations.episode import Varied
from stable_world.variations.table import Factor

#: The action, the reward, the two ends, the step, the id and the observation.
_PLAIN_KEYS = 7


class Slot(Lane):
    def __init__(self, setup: Scenario) -> None:
        super().__init__(History(setup.history_size, setup.frame_skip))
        self.setup, shape = setup, setup.image_shape
        env, self._deferred = deferring(make_env(setup))
        env = self._info = InfoWrapper(env, renders=shape is not None)
        self.own_space, bare = env.observation_space, env.unwrapped
        with contextlib.suppress(AttributeError):  # Copies of an env may share one, and sample it.
            bare.action_space = copy.deepcopy(bare.action_space)
        self._cameras, self.repeat = cameras_in(self.own_space), repeat_of(env)
        self.film_shape = setup.film_shape or next(iter(self._cameras.values()), None)
        self._camera = self._pixels = None
        if setup.video_shape and (env.render_mode or not self._cameras):
            self._camera = PixelsWrapper(self._info, setup.video_shape, None)
        if shape is not None:
            kind = CameraWrapper if views_in(self.own_space) else PixelsWrapper
            env = self._pixels = kind(self._info, shape, setup.image_transform)
        env = self._goal = GoalWrapper(env, shape, setup.goal_transform, setup.goal_conditioned)
        # The pool stacks history itself. Only the user's wrappers need it stacked for each env.
        self._stacker = None
        if setup.extra_wrappers:
            env = self._stacker = HistoryWrapper(env, setup.history_size, setup.frame_skip)
            for wrap in setup.extra_wrappers:
                env = wrap(env)
        self._meter, self.empty_statistics = reward_meter(env), freeze_statistics([env])
        self.env, self.step_env = env, self._info.env.step
        #: Whether nothing is added to what the env gives.
        self.is_bare = not (self._pixels or self._stacker or self._meter)
        #: The episode's own state of the global generators, in place whenever the env is at work.
        self.generators = Generators()
        self.resets, self._follows_seed = 0, False
        #: Whether the latest row lacks the frames that ``draw`` would give it.
        self.is_undrawn = self._is_watched = False
        #: The cameras among those. None for an env that defers none.
        self._undrawn: dict[str, Picture] | None = {} if self._deferred else None
        self._watch = DrawWatch(self._pixels) if self._pixels and self.renders else None
        self._max_steps: int | None = None
        self.step_limit = step_limit(setup, env)
        self._draws_every_step = False
        #: Whether frames are shown late, so that each must be drawn at its step.
        self._is_late = False
        self.row: Row = {}
        self.observation: Any = None
        self.policy_seconds = 0.0
        self.restoration: Restoration | None = None
        self._pinned: Row = {}
        self._pinned_frames: dict[str, np.ndarray] = {}

    @property
    def renders(self) -> bool:
        """Whether its rows have frames from ``render()``."""
        return type(self._pixels) is PixelsWrapper

    @property
    def factors(self) -> dict[str, Factor]:
        return self._info.known_factors

    @property
    def varied(self) -> Varied | None:
        return self._info.varied

    @property
    def has_limit(self) -> bool:
        """Whether the episode is known to end."""
        return bool(self.step_limit or self._max_steps)

    @property
    def is_plain(self) -> bool:
        """Whether it runs to the env's own end, and the env gives only an array and a reward."""
        observation, keys = self.observation, len(self.row)
        if varied := self.varied:
            keys -= len(varied.values) + (TRUE + "observation" in self.row)
            if varied.changes_env:
                return False
        is_array = type(observation) is np.ndarray and observation.flags.owndata
        return is_array and keys == _PLAIN_KEYS and not (self._max_steps or self._pinned)

    def expect(self, result: object) -> None:
        """Have the next ``step`` take in what ``step_env`` has given or raised."""
        self._info.ahead = result

    def as_step(self) -> Step:
        own, row = self.row, self.row.copy()
        turn = 0 if self._follows_seed else self.resets
        varied = self.varied
        info: Any = true_values(row) if varied else row
        if self.is_undrawn:
            cameras = set(self._undrawn or ())
            info = LazyRow(info, lambda: self.whole_row() if self.row is own else {}, cameras)
        course = self.steps, self.live, self.policy_seconds, turn, self.restoration
        sights = lambda: self.observation, lambda: list(self.history.rows), self.frames
        unroll = self.repeat.infos if self.repeat else None
        effects = varied.effects if varied else {}
        return Step(row, info, *course, self.film_shape, *sights, effects, unroll)

    def begin(self, spec: EpisodeSpec, *, reseed: bool = True) -> None:
        """Start an episode. Without ``reseed``, the env's generator carries on."""
        self.spec, self._max_steps = spec, spec.max_steps
        if spec.start is None:
            self.reset(spec, reseed=reseed)
        else:
            self.restoration = spec.start.restore(self, spec)
            if self.varied:
                self.varied.begin()
        self.live, self.steps, self.policy_seconds = True, 0, 0.0

    def step(self, action: Any, is_read: bool = True) -> None:
        """Take a step of the episode, whose generators must be in place, and note if it ends.

        ``is_read`` says whether its frames are known to be wanted.
        """
        if self.is_undrawn:
            self.is_undrawn = False
            if self._watch:
                self._watch.has_skipped = True
                gl.act_as_if_drawn(self.env)
        row = self._step(action, is_read)
        self.steps += 1
        if row["terminated"] or row["truncated"] or self.steps == self._max_steps:
            self._end(row)

    def draw(self) -> None:
        """Give the undrawn latest row its frames. The episode's generators must be in place."""
        if self._undrawn:
            drawn = {key: picture().copy() for key, picture in self._undrawn.items()}
            if isinstance(self._pixels, CameraWrapper):
                self._pixels.add_to(drawn)
            self.row.update({key: drawn[key] for key in drawn if key not in self._pinned})
        if self._pixels and self._watch and not self._is_late:
            (self._watch.draw if self._is_watched else self._pixels.add_to)(self.row)
        self.is_undrawn = False

    def whole_row(self) -> Row:
        """The latest row, whose frames are drawn now if they were not."""
        if self.is_undrawn:
            with self.generators:
                self.draw()
        return self.row

    def skip_frame(self) -> None:
        """Leave the latest row undrawn, unless the episode might then go otherwise."""
        if self._watch:
            self._is_watched = self._watch.is_harmless is not False
            if not self._watch.is_harmless:
                self.draw()

    def _end(self, row: Row) -> None:
        assert self.spec is not None
        out_of_steps, is_task = self.steps == self._max_steps, self.spec.start is not None
        if out_of_steps or is_task:  # A task's budget is its only limit.
            row["truncated"] = out_of_steps
            self.stacked.pop("truncated", None)
        self.live = not (row["terminated"] or row["truncated"])

    def close(self) -> None:
        self._info.end_variations()
        gl.release_gl_context(self.env)
        self.env.close()

    def shown_observation(self) -> Any:
        """As the policy sees it, with any noise, delay and filters."""
        if not (self.varied and (senses := self.varied.senses)):
            return self.observation
        return observation_of(self.own_space, self.row | senses.latest, read)

    def expert_action(self) -> Any:
        with self.generators:
            return self.env.unwrapped.expert_action()  # type: ignore[attr-defined]

    def idle_like(self, other: Self) -> None:
        super().idle_like(other)
        self.row, self.observation, self.is_undrawn = other.row, other.observation, False

    @property
    def drawing_seconds(self) -> float:
        """The time that its frames have taken so far."""
        return sum(each.seconds for each in (self._pixels, self._deferred) if each)

    def frames(self) -> dict[str, np.ndarray]:
        """The newest views and the goal image, as they were before any transform.

        They are for films: with a ``video_shape``, each call draws them.
        """
        if self._camera:
            frames = self._camera.draw_aside()
        elif self._pixels:
            frames = dict(self._pixels.frames)
            if self._stacker and not self.setup.image_transform:  # The user's wrappers may draw.
                frames = {key: self.row.get(key, frame) for key, frame in frames.items()}
        else:
            row, seen = self.row, self.observation
            frames = {key: upright(self.env, key, row[key], seen) for key in self._cameras}
        if self._goal.frame is not None and self._pinned.get("goal", True) is not None:
            frames["goal"] = self._goal.frame
        frames |= self._pinned_frames
        if self._pixels and not self.setup.video_shape:
            return frames
        return {key: images.resize(frame, self.film_shape) for key, frame in frames.items()}

    # What follows is also what a start from a dataset is built with.

    def reset(self, spec: EpisodeSpec, *, reseed: bool = True) -> None:
        self._info.episode_id, self._info.episode_seed = spec.id, spec.seed
        self._info.imposed = spec.imposed
        self._pinned, self._pinned_frames, self.restoration = {}, {}, None
        self.is_undrawn = self._is_watched = False
        if self._undrawn:
            self._let_go()
        if self._meter:
            self._meter.take(0)
        if self.repeat:
            self.repeat.ignores_limit = spec.start is not None
        options = copy.deepcopy(spec.options) if self._stacker else spec.options
        seed = spec.seed if reseed else None
        is_seeded = reseed or not self.resets  # Else all envs would draw the same numbers.
        with self.generators, self._seeded(spec.seed) if is_seeded else contextlib.nullcontext():
            self.resets += 1
            self.observation, row = self.env.reset(seed=seed, options=options)
        self._is_late = bool(self.varied and self.varied.senses and self.varied.senses.delay)
        if self._camera:
            gl.aim_camera(self.env)
        if self._draws_every_step and not self.renders:
            gl.act_as_if_drawn(self.env)
        if self._stacker:
            row = self._unstack(row, no_action(self.env.action_space), np.nan, False, False)
        self.row = row
        self.history.restart([row])

    def advance(self, action: Any, *, render: bool = True) -> None:
        """Take a step that does not count for the episode."""
        with self.generators:
            self._step(action, render or self._draws_every_step)
            if self.is_undrawn and (render or self._draws_every_step):
                self.draw()
        self.is_undrawn = False
        if self._draws_every_step and not self.renders:
            gl.act_as_if_drawn(self.env)

    def replay(
        self, spec: EpisodeSpec, actions: Iterable[Any], drawn: Callable[[int], bool]
    ) -> Iterator[Row]:
        """Each row of an episode whose actions are given, made only when it is asked for.

        ``drawn`` says which steps get frames. The first always does.
        """
        number = 0
        try:
            self.reset(spec)
            yield self.row
            for number, action in enumerate(actions, 1):
                self.advance(action, render=drawn(number))
                yield self.row
        except Exception as error:
            error.add_note(f"In {f'step {number}' if number else 'reset'} of seed {spec.seed}.")
            raise

    def play(
        self, spec: EpisodeSpec, actions: Iterable[Any], drawn: Callable[[int], bool]
    ) -> Iterator[Row]:
        """As ``replay``, but it stops at the episode's end, and leaves the actions as they are."""
        for row in self.replay(spec, map(copy.deepcopy, actions), drawn):
            yield row
            if row["terminated"] or row["truncated"]:
                return

    @contextlib.contextmanager
    def drawing_every_step(self) -> Iterator[None]:
        """Replay as a recording with frames ran, for an env whose ``render()`` changes it."""
        self._draws_every_step = True
        try:
            yield
        finally:
            self._draws_every_step = False

    def render_again(self) -> Row:
        """The views of the env as it is now, after its state was set from outside."""
        views: Row = {}
        if self.varied and self.varied.senses:
            self.varied.senses.forget()
        if self.renders:
            self._pixels.add_to(views)  # type: ignore[union-attr]
        return views

    def observe_again(self, observation: Any, info: Row) -> None:
        """Take in what the env says of the current step after its goal was changed."""
        self.observation = observation
        described = self._info.describe(observation, info)
        if "goal" in described:
            self._goal.add_to(described)
        if isinstance(self._pixels, CameraWrapper):
            self._pixels.add_to(described)
        last, again = self.row, self.row | described
        # An episode's first row also pads the history.
        self.rewrite_history([again if row is last else row for row in self.history.rows])

    def rewrite_history(self, rows: Sequence[Row]) -> None:
        """Have the episode's latest steps be these, oldest first."""
        self.row, self.stacked = rows[-1], {}
        self._info.step_idx = int(self.row["step_idx"])
        self.history.restart(rows)
        if self._stacker:
            inner = self._stacker.history.rows[-1].keys()
            self._stacker.history.restart(_only(inner, row) for row in rows)

    def pin(self, values: Row, frames: dict[str, np.ndarray]) -> None:
        """Show these values at every step of the episode, over the env's own. None hides one."""
        self._pinned, self._pinned_frames = values, frames
        self.rewrite_history([_pin(dict(row), values) for row in self.history.rows])

    def _step(self, action: Any, is_read: bool) -> Row:
        if self._info.ahead is None:
            self.generators.begin_step()
        if self._deferred:
            self._deferred.will_be_read = is_read or bool(self._stacker)
            self._let_go()
        if self._stacker:
            taken = copy.deepcopy(action)
            self.observation, reward, terminated, truncated, row = self.env.step(action)
            row = self._unstack(row, taken, reward, terminated, truncated)
        else:  # What the wrappers come to, but for the frames.
            self.observation, _, _, _, row = self._info.step(action, self._undrawn)
            may_wait = self._watch and not self._is_late
            if may_wait or self._undrawn:
                self.is_undrawn = True
            if self._pixels and not may_wait:
                self._pixels.add_to(row)
            if "goal" in row or self._goal.is_set:
                self._goal.add_to(row)
        if self._meter:
            row[OWN_REWARD] = self._meter.take(row["reward"])
        self.row = _pin(row, self._pinned) if self._pinned else row
        self.history.rows.append(row)
        return row

    def _let_go(self) -> None:
        """Before the env moves on, which draws any camera that is still held."""
        self.observation, self._undrawn = None, {}
        if self.varied and self.varied.senses:
            self.varied.senses.latest.clear()

    @contextlib.contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """For a reset: seeds what an env may draw from besides its own ``np_random``."""
        bare, own_seed = self.env.unwrapped, derive_seed(seed, "global")
        if not isinstance(space := getattr(bare, "action_space", None), gym.Space):
            space = self.env.action_space
        seed_global_generators(own_seed)
        space.seed(derive_seed(seed, "single action"))
        fresh, unsampled = glimpse_global_generators(), _generator_states(space)
        with new_spaces_seeded(seed):
            yield
        used = glimpse_global_generators()[: len(fresh)]
        has_drawn, has_used_torch = used != fresh, used[2:] != fresh[2:]
        self.generators.torch_seed = None if has_used_torch or not fresh[2:] else own_seed
        self.borrows = has_drawn or _generator_states(space) != unsampled
        if not has_drawn:  # Then a wave's policy has this stream, and the steps need another.
            seed_global_generators(own_seed ^ 1)
        self._follows_seed = self._follows_seed or has_drawn or has_used_seed(bare, seed)

    def _unstack(
        self, info: Row, action: Any, reward: SupportsFloat, terminated: bool, truncated: bool
    ) -> Row:
        """The newest row in what the user's wrappers returned. Their word is the last."""
        assert self._stacker is not None
        row: Row = {}
        flatten_into(row, "action", action)
        row.update(reward=as_reward(reward), terminated=bool(terminated), truncated=bool(truncated))
        inner, self.stacked = self._stacker.history.rows[-1], {}
        for key, value in info.items():
            if key in row or is_action(key):
                continue
            flatten_into(part := {}, key, value, split_tuples=False)  # type: ignore[var-annotated]
            copied = part.get(key)
            if key in inner and getattr(copied, "shape", ())[:1] == (self.history.size,):
                row[key] = copied[-1]  # type: ignore[index]
                if type(inner[key]) is ListArray and type(row[key]) is np.ndarray:
                    row[key] = row[key].view(ListArray)
                if key not in self._pinned:
                    self.stacked[key] = copied  # type: ignore[assignment]
            else:
                row.update(part)
        return row


@contextlib.contextmanager
def lone_slot(setup: Scenario) -> Iterator[Slot]:
    """A new env, wrapped as a World wraps it."""
    with contextlib.closing(Slot(setup)) as slot:
        yield slot


def _generator_states(space: gym.Space) -> list[object]:
    inner = getattr(space, "spaces", ())
    parts = inner.values() if isinstance(inner, dict) else inner
    return [space.np_random.bit_generator.state, *map(_generator_states, parts)]


def _pin(row: Row, values: Row) -> Row:
    row.update(values)
    for key in [key for key, value in values.items() if value is None]:
        del row[key]
    return row


def _only(keys: Iterable[str], row: Row) -> Row:
    return {key: row[key] for key in keys if key in row}
