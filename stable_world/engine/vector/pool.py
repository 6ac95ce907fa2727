"""A simulator's envs as a pool: they start together, and a finished one is left as it is."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from stable_world import gl
from stable_world.core.actions import joined_actions, no_action, split_actions
from stable_world.core.episode import EpisodeSpec, Row
from stable_world.core.seeding import stream
from stable_world.engine.envs.cameras import views_in
from stable_world.engine.envs.making import env_settings
from stable_world.engine.envs.pool import EnvPool
from stable_world.engine.envs.repeating import unrolled
from stable_world.engine.envs.statistics import refuse_running_statistics
from stable_world.engine.protocol import Assignment, Envs
from stable_world.engine.rows import Rows, infos_of
from stable_world.engine.vector.envs import VectorEnvs
from stable_world.engine.vector.promise import settle_seeding
from stable_world.engine.vector.repeating import joined
from stable_world.engine.vector.simulator import Simulator
from stable_world.engine.vector.varied import VariedWave
from stable_world.errors import UsageError
from stable_world.media.images import Shape, is_image, resize
from stable_world.policy.base import Infos
from stable_world.policy.observations import observation_of
from stable_world.provenance.records import Provenance
from stable_world.provenance.settings import encode
from stable_world.quirks.success_rules import known_rule
from stable_world.scenario import Scenario
from stable_world.variations.table import Factor


class VectorPool(EnvPool):
    """It has no slots. ``latest`` holds each env's row, which stays once its episode has ended."""

    borrows = False

    def __init__(self, source: Any, setup: Scenario, autoreset: str | None) -> None:
        if setup.film_shape:
            gl.prefer_headless_gl()
        simulator = Simulator(source, autoreset, renders=setup.image_shape is not None)
        self.simulator, self.setup, self.num_envs = simulator, setup, int(simulator.num_envs)
        self.seed_promise = settle_seeding(simulator)
        self.step_limit, self._slots = setup.max_episode_steps, []
        self.film_shape, self.cameras = setup.film_shape, views_in(simulator.observation_space)
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        spaces = copy.deepcopy((simulator.observation_space, simulator.action_space))
        self._set_spaces(*spaces, None, 0)
        self.varied = VariedWave(simulator, setup.instruction is not None)
        self.history: deque[Rows] = deque(maxlen=(setup.history_size - 1) * setup.frame_skip + 1)
        self._specs: list[EpisodeSpec | None] = [None] * self.num_envs
        #: The positions of the envs in mid-episode.
        self.live = np.zeros(0, int)
        self.waves, self.drawing_seconds = 0, 0.0
        self._frames: list[np.ndarray] | None = None
        self._frames_before = self._frames
        self._keeps_success = known_rule(simulator.describe()["id"]).at == "any"
        #: Of each of the simulator's steps within the latest one: its envs, and their rows.
        self._repeats: list[tuple[np.ndarray, Rows]] = []
        #: The last frames of the envs that have ended before the last of those steps.
        self._last_frames: dict[int, np.ndarray] = {}

    @property
    def factors(self) -> dict[str, Factor]:
        return self.varied.factors

    @property
    def latest(self) -> Rows:
        return self.history[-1]

    @property
    def episodes(self) -> list[EpisodeSpec | None]:
        return list(self._specs)

    @property
    def active_mask(self) -> np.ndarray:
        mask = np.zeros(self.num_envs, bool)
        mask[self.live] = True
        return mask

    @property
    def started(self) -> bool:
        return bool(self.history)

    @property
    def steps(self) -> list[int]:
        return self.latest.values["step_idx"].tolist()

    @property
    def _single_envs(self) -> NoReturn:
        raise UsageError(
            "A vector simulator has no single envs, which this needs: an expert, a start from a "
            "dataset, a replay or a policy that reads envs. Use sw.World(env_name, num_envs)."
        )

    sample = slots = envs = lanes = _single_envs

    def settings(self) -> Provenance:
        settings = env_settings(self.setup, gym.Env(), self.single_observation_space)
        described = self.simulator.describe()
        described["arguments"]["seed_promise"] = self.seed_promise
        if self.seed_promise == "batch":
            described["arguments"]["num_envs"] = self.num_envs
        settings["env"].update(described)
        return settings

    def open(self, assignment: Assignment) -> Envs:
        refuse_running_statistics(self.simulator.empty_statistics)
        return VectorEnvs(self, assignment)

    def refuse_altered_scores(self) -> None:
        if mend := self.simulator.score_changer():
            raise UsageError(
                "This simulator may change rewards or end episodes early for training, and its "
                f"returns would then not be the env's. {mend}."
            )

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Infos]:
        if seed is None:
            seed = int(self._unseeded_resets.integers(2**30))
        seeds, each_options = self.seed_list(seed), self.one_each("options", options)
        if None in seeds or "reset_mask" in (each_options[0] or ()):
            raise UsageError("A vector simulator resets all its envs together, with a seed each.")
        self._unseeded_resets = stream(seeds[0], "resets")
        self.start(list(map(EpisodeSpec, range(self.num_envs), seeds, each_options)))
        return self.observations(), self.infos()

    def start(self, wave: Sequence[EpisodeSpec]) -> None:
        """Reset the simulator for these episodes. Any envs after them sit idle."""
        seeds, options = [spec.seed for spec in wave], wave[0].options
        if any(s.options is not options and encode(s.options) != encode(options) for s in wave):
            raise UsageError("A vector simulator takes one dict of options for all its envs.")
        takes_any = self.simulator.seed_form in ("list", "array") or self.simulator.is_envpool
        if not takes_any and seeds != list(range(seeds[0], seeds[0] + len(seeds))):
            raise UsageError(
                "This simulator takes one seed for all its envs: give no list of seeds."
            )
        idle, options = range(len(wave), self.num_envs), self.varied.start(wave)
        self.live, self._steps, self.waves = self.live[:0], 0, self.waves + 1
        rows = self.simulator.reset([*seeds, *(seeds[0] + env for env in idle)], options)
        self._specs = [*wave, *(None for _ in idle)]
        self._ids = np.array([spec.id if spec else 0 for spec in self._specs], np.int64)
        self._most_steps = np.array([(spec and spec.max_steps) or -1 for spec in self._specs])
        last_step = self.step_limit and math.ceil(self.step_limit / self.setup.action_repeat)
        self._limits = {last_step, *(spec.max_steps for spec in wave)}
        self.live, self.rewards = np.arange(len(wave)), np.zeros(self.num_envs)
        self._frames = self._frames_before = None
        self._repeats, self._last_frames = [], {}
        rows.add("action", _repeated(no_action(self.single_action_space), self.num_envs))
        self.history.extend([self._completed(rows, slice(None))] * (self.history.maxlen or 1))

    def advance(self, actions: Any) -> None:
        if not self.started:
            raise UsageError("Call reset() before step().")
        live = {env: self._specs[env] for env in self.live.tolist()}
        each = split_actions(self.single_action_space, actions, live, self.num_envs)
        self.take_step(self.live, each)

    def take_step(self, lanes: np.ndarray, each: Any) -> None:
        """``each`` has a checked action for each of these lanes. The others get the first one's."""
        if len(lanes) < self.num_envs:
            picks = np.zeros(self.num_envs, int)
            picks[lanes] = np.arange(len(lanes))
            each = each[picks] if isinstance(each, np.ndarray) else [each[n] for n in picks]
        live, taken = self.live, Rows(self.num_envs)
        taken.add("action", actions := joined_actions(self.single_action_space, each))
        if self.varied.batch:
            actions = joined_actions(self.single_action_space, self.varied.batch.actions(each))
        self._frames, self._frames_before = None, self._frames
        rows = self.simulator.step(actions, live)
        self._repeats = [(live, rows)]
        if self.setup.action_repeat > 1:
            rows = self._repeat(actions, rows)
        self._steps += 1
        are_all = len(live) == self.num_envs
        rows.values |= (taken if are_all else taken.take(live)).values
        self._completed(rows, envs := slice(None) if are_all else live)
        ended = rows.values["terminated"] | rows.values["truncated"]
        if self._steps in self._limits:
            ended = self._apply_limits(rows, ended)
        self.history.append(rows if are_all else self.latest.with_rows(live, rows))
        if self._steps == 1:  # Else the NaN that idle envs began with would widen the dtype.
            self.latest.values |= taken.values
        self.rewards = np.zeros(self.num_envs)
        self.rewards[envs] = rows.values["reward"]
        if np.count_nonzero(ended):
            self.live = live[~ended]

    def infos_within(self, env: int, info: Row, key: object) -> list[Row]:
        """An env's latest info at each of the simulator's steps that it stands for."""
        own = [
            {name: rows.values[name][place] for name in rows.keys_of(place)}
            for envs, rows in self._repeats
            for place in np.flatnonzero(envs == env).tolist()
        ]
        names = {name for row in own for name in row if not is_image(row[name])}
        return unrolled(info, own, names - {"task", "truncated"}, key)

    def frame(self, env: int, shape: Shape) -> np.ndarray:
        """The scene at the latest step, or at the one before if the simulator has restarted it."""
        if self._frames is None:
            self._frames = self._drawn()
        return resize(self._frames[env], shape)

    def views(self, env: int) -> dict[str, np.ndarray]:
        """For films, at the latest step."""
        assert self.film_shape
        if self.cameras and not self.setup.video_shape:
            return {key: self.latest.values[key][env] for key in self.cameras}
        frame, varied = self.frame(env, self.film_shape), self.varied.each
        if varied and (senses := varied[env].senses):
            with varied[env].unseen():
                frame = senses.filtered("pixels", frame, self._steps)
        return {"pixels": frame}

    def flags(self, key: str) -> np.ndarray:
        return self.latest.values[key].copy()

    def observations(self) -> Any:
        return observation_of(self.single_observation_space, self.latest.values, np.copy)

    def infos(self) -> Infos:
        return infos_of(list(self.history)[:: self.setup.frame_skip])

    def render(self) -> tuple[np.ndarray, ...]:
        return tuple(self.simulator.render())

    def close_extras(self, **_: object) -> None:
        self.simulator.close()

    def _drawn(self) -> list[np.ndarray]:
        frames = list(map(np.array, self.simulator.render()))
        if before := self._frames_before:
            for each in self.simulator.restarted:
                frames[each] = before[each]
        return [self._last_frames.get(env, frame) for env, frame in enumerate(frames)]

    def _repeat(self, actions: Any, rows: Rows) -> Rows:
        """Step on with the same actions. ``rows`` stay as they are for each env that has ended."""
        live, times, simulator = self.live, self.setup.action_repeat, self.simulator
        if self.step_limit:
            times = min(times, self.step_limit - self._steps * times)
        rows = replace(rows, values=dict(rows.values))  # The first step's own stay as they are.
        self._last_frames, restarted = {}, simulator.restarted
        shows_scene = self.setup.video_shape or (self.film_shape and not self.cameras)
        for _ in range(times - 1):
            ended = rows.values["terminated"] | rows.values["truncated"]
            if ended.all():
                break
            if shows_scene and np.count_nonzero(ended) > len(self._last_frames):
                frames = self._drawn()  # The simulator is about to restart them.
                self._last_frames = {env: frames[env] for env in live[ended].tolist()}
            going = np.flatnonzero(~ended)
            self._repeats.append((live[going], later := simulator.step(actions, live[going])))
            if len(simulator.restarted):
                restarted = np.union1d(restarted, np.intersect1d(simulator.restarted, live[going]))
            if ended.any():
                rows = rows.with_rows(going, joined(rows.take(going), later, self._keeps_success))
            else:
                rows = joined(rows, later, self._keeps_success)
        simulator.restarted = restarted
        return rows

    def _completed(self, rows: Rows, envs: np.ndarray | slice) -> Rows:
        rows.values["step_idx"] = np.array(self._steps).repeat(rows.count)
        rows.values["id"] = self._ids[envs]
        if self.setup.instruction is not None:
            if "task" in rows.values:
                rows.values["env.task"] = rows.values["task"]
            rows.values["task"] = np.full(rows.count, self.setup.instruction, object)
        if shape := self.setup.image_shape:
            each, began = np.arange(self.num_envs)[envs], perf_counter()
            for key in set(self.cameras) & rows.values.keys():
                rows.values[key] = np.stack([resize(frame, shape) for frame in rows.values[key]])
            if not self.cameras:
                frames = np.stack([self.frame(env, shape) for env in each])
                rows.add("pixels", frames, ~np.isin(each, self.simulator.restarted))
            self.drawing_seconds += perf_counter() - began
        if self.varied.batch:
            self.varied.batch.change(rows.values, None if isinstance(envs, slice) else envs)
        return rows

    def _apply_limits(self, rows: Rows, ended: np.ndarray) -> np.ndarray:
        taken = (self._steps - 1) * self.setup.action_repeat + len(self._repeats)
        cut = np.isin(self.live, self._repeats[-1][0]) & (taken == self.step_limit)
        stopped = self._most_steps[self.live] == self._steps
        rows.values["truncated"] |= cut | stopped
        return ended | cut | stopped


def _repeated(action: Any, count: int) -> object:
    if isinstance(action, dict):
        return {key: _repeated(part, count) for key, part in action.items()}
    if isinstance(action, tuple):
        return tuple(_repeated(part, count) for part in action)
    return np.broadcast_to(action, (count, *np.shape(action)))
