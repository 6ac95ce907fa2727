"""The synchronized vector env."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from stable_world import gl, identity
from stable_world.core.actions import split_actions
from stable_world.core.episode import EpisodeSpec, Row
from stable_world.core.seeding import derive_seed, stream
from stable_world.core.seeds_and_options import check_depth
from stable_world.core.values import batch_of
from stable_world.engine.envs.cameras import views_in
from stable_world.engine.envs.lane import Lane, infos_of
from stable_world.engine.envs.making import env_settings
from stable_world.engine.envs.slot import Slot
from stable_world.engine.local import LocalEnvs
from stable_world.engine.lockstep import LEAST_ENVS, LockstepEnvs
from stable_world.engine.protocol import Assignment, Envs
from stable_world.errors import UsageError, whole_number
from stable_world.policy.base import Infos
from stable_world.provenance.records import Provenance
from stable_world.scenario import Scenario
from stable_world.spaces import Dict, factors
from stable_world.variations.table import Factor, variation_space_of

MAX_ENVS = 65_536
SeedPromise = Literal["episode", "batch", "none"]
MEANINGS: dict[SeedPromise, str] = {
    "episode": "Each episode of this simulator depends on its own seed alone.",
    "batch": (
        "This simulator takes one seed for all its envs. The same call with the same num_envs "
        "gives the same episodes, but no single env replays one from its seed."
    ),
    "none": (
        "This simulator does not repeat itself for the same seed. So its episodes cannot be "
        "repeated or paired, and a resumed job may run some twice. If it is seeded when it is "
        "made, give from_vector_env a function that takes seed and makes it."
    ),
}


class EnvPool(VectorEnv):
    """Envs that step together and never reset by themselves: a finished one is left as it is."""

    #: The processes in which jobs step the envs.
    env_workers = 0
    #: Known beforehand only of a vector simulator. Single envs are watched as they run.
    seed_promise: SeedPromise | None = None
    #: Whether ``envs`` has been read outside a job, and whether at all.
    were_handed_out = _are_read = False

    def __init__(self, setup: Scenario, num_envs: int, seed: int = 0) -> None:
        self.setup = setup
        self.num_envs = whole_number("num_envs", num_envs, 1, MAX_ENVS)
        #: For questions about the env, and for trying a start outside a run.
        self.sample = Slot(setup)
        self._slots = [self.sample]
        #: The World's limit, or else the env's own. None if only the env knows.
        self.step_limit = self.sample.step_limit
        #: The size of a view in videos. None if there can be no video.
        self.film_shape = self.sample.film_shape
        #: The observations that stand in place of rendered frames.
        self.cameras = views_in(self.sample.own_space)
        first = self.sample.env
        if not self.env_workers:
            self.slots  # noqa: B018 (makes them)
        self.spec = first.spec
        self.render_mode = first.render_mode
        self.metadata = {**first.metadata, "autoreset_mode": AutoresetMode.DISABLED}
        actions = copy.deepcopy(first.action_space)  # Policies sample it, and so may the env.
        self._set_spaces(first.observation_space, actions, variation_space_of(first), seed)

    def _set_spaces(
        self, observations: gym.Space, actions: gym.Space, variations: Dict | None, seed: int
    ) -> None:
        self.single_observation_space, self.single_action_space = observations, actions
        self.single_variation_space = variations
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.variation_space = _batched(self.single_variation_space, self.num_envs)
        for label in ("observation_space", "variation_space"):
            if space := getattr(self, label):
                space.seed(derive_seed(seed, label))
        self.seed_action_spaces(seed)
        self._unseeded_resets = stream(seed, "resets")
        self.rewards = np.zeros(self.num_envs)

    @cached_property
    def slots(self) -> list[Slot]:
        while len(self._slots) < self.num_envs:
            self._slots.append(Slot(self.setup))
        return self._slots

    @property
    def envs(self) -> list[gym.Env]:
        self._are_read = True
        self.were_handed_out |= not identity.is_acting()
        return [slot.env for slot in self.slots]

    @property
    def factors(self) -> dict[str, Factor]:
        """All that the reset options may name: the env's own, and then ours."""
        return self.sample.factors

    @property
    def lanes(self) -> Sequence[Lane]:
        return self.slots

    @property
    def episodes(self) -> list[EpisodeSpec | None]:
        """The episode that each env is running."""
        return [lane.spec for lane in self.lanes]

    @property
    def active_mask(self) -> np.ndarray:
        return np.array([lane.live for lane in self.lanes])

    @property
    def started(self) -> bool:
        return len(self._slots) == self.num_envs and bool(self._slots[-1].row)

    @property
    def steps(self) -> list[int]:
        """How many actions each env has taken in its episode."""
        return [lane.steps for lane in self.lanes]

    @property
    def borrows(self) -> bool:
        """Whether a running episode's reset drew from a generator that the policy may use too."""
        return any(lane.borrows for lane in self.lanes if lane.live)

    def portable(self) -> Scenario:
        """The scenario, for another process to make these envs."""
        return self.setup.resolved(self.sample.env.unwrapped.spec)

    def settings(self) -> Provenance:
        return env_settings(self.setup, self.sample.env, self.sample.own_space)

    def refuse_altered_scores(self) -> None:
        """Raise if the env's own episodes and points cannot be told. Single envs' always can."""

    def show(self, histories: Sequence[Sequence[Row]]) -> None:
        """Have the infos be these rows, for each env, as if its episode had come to them."""
        for slot, rows in zip(self.slots, histories, strict=True):
            slot.rewrite_history(rows)
            slot.live = True

    def seed_action_spaces(self, seed: int) -> None:
        self.action_space.seed(derive_seed(seed, "actions"))
        self.single_action_space.seed(derive_seed(seed, "single action"))

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Any = None
    ) -> tuple[Any, Infos]:
        """Reset the envs. Each argument is one value or a list; env i gets ``seed + i``.

        As in Gymnasium, ``options["reset_mask"]`` says which envs to reset.
        """
        seeds, (mask, options) = self.seed_list(seed), self._split_mask(options)
        if seeds[0] is not None:
            self._unseeded_resets = stream(seeds[0], "resets")
        uses: Counter[int] = Counter()
        each_options = copy.deepcopy(self.one_each("options", options))
        for index in np.flatnonzero(mask).tolist():
            given = seeds[index]
            label = int(self._unseeded_resets.integers(2**31)) if given is None else given
            spec = EpisodeSpec(index, label, each_options[index], variant=uses[label])
            uses[label] += 1
            self.slots[index].begin(spec, reseed=given is not None)
        self.rewards = np.where(mask, 0.0, self.rewards)
        return self.observations(), self.infos()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Infos]:
        """Step the live envs. A finished env's action is ignored, and its reward is 0."""
        self.advance(actions)
        ends = self.flags("terminated"), self.flags("truncated")
        return self.observations(), self.rewards, *ends, self.infos()

    def open(self, assignment: Assignment) -> Envs:
        """The envs, for one run of the loop."""
        self.rewards = np.zeros(self.num_envs)
        is_cheap = self.num_envs >= LEAST_ENVS and self.sample.is_bare
        kind = LockstepEnvs if is_cheap and self.setup.history_size == 1 else LocalEnvs
        return kind(self.slots, assignment, are_read=self._are_read)

    def draw_latest(self) -> None:
        """Draw the frames that a run has left out at its end, for whoever reads the infos next."""
        for slot in () if self.closed else self._slots:
            slot.whole_row()

    def advance(self, actions: Any) -> None:
        if not self.started:
            raise UsageError("Call reset() before step().")
        live = {position: slot.spec for position, slot in enumerate(self.slots) if slot.live}
        each = split_actions(self.single_action_space, actions, live, self.num_envs)
        self.rewards = np.zeros(self.num_envs)
        for position, action in zip(live, each, strict=True):
            slot, step = self.slots[position], self.slots[position].steps + 1
            try:
                with slot.generators:
                    slot.step(action)
                    slot.whole_row()
            except Exception as error:
                error.add_note(f"In step {step} of {slot.spec}.")
                raise
            self.rewards[position] = slot.row["reward"]

    def flags(self, key: str) -> np.ndarray:
        return np.array([slot.row[key] for slot in self.slots], dtype=bool)

    def observations(self) -> Any:
        each = [copy.deepcopy(slot.shown_observation()) for slot in self.slots]
        return batch_of(self.single_observation_space, each)

    def infos(self) -> Infos:
        """New arrays of shape ``(num_envs, history_size, ...)``."""
        return infos_of(self.lanes)

    def render(self) -> tuple[Any, ...]:
        frames = []
        for slot in self.slots:
            gl.bind_gl_context(slot.env)
            frames.append(slot.env.render())
        return tuple(frames)

    def close_extras(self, **_: object) -> None:
        for slot in self._slots:
            slot.close()

    def __del__(self) -> None:
        """Gymnasium 1.1 would close a pool here, even one whose making failed."""

    def seed_list(self, seed: Any) -> list[Any]:
        """One seed or None for each env, from a list or from the first env's."""
        if seed is not None and (not isinstance(seed, Sized) or getattr(seed, "ndim", 1) == 0):
            seed = [whole_number("seed", seed, 0) + offset for offset in range(self.num_envs)]
        return [s if s is None else whole_number("seed", s, 0) for s in self.one_each("seed", seed)]

    def one_each(self, name: str, value: Any) -> list[Any]:
        check_depth(name, value)
        if value is None or isinstance(value, Mapping):
            return [value] * self.num_envs
        if not hasattr(value, "__len__") or len(value) != self.num_envs:
            raise UsageError(
                f"{name} must be one value, or a list of {self.num_envs}, one per env; "
                f"got {value!r}."
            )
        return list(value)

    def _split_mask(self, options: Any) -> tuple[np.ndarray, Any]:
        """Which envs to reset, and the options that are for the envs themselves."""
        if not isinstance(options, Mapping) or "reset_mask" not in options:
            return np.ones(self.num_envs, bool), options
        mask = np.asarray(options["reset_mask"])
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise UsageError(f"reset_mask needs {self.num_envs} booleans, one per env: {mask!r}.")
        if not self.started and not mask.all():
            raise UsageError("Reset every env once, before a reset_mask leaves some out.")
        return mask, {key: value for key, value in options.items() if key != "reset_mask"} or None


def _batched(variation_space: object, num_envs: int) -> gym.Space | None:
    if not isinstance(variation_space, gym.Space) or not factors(variation_space):
        return None
    return batch_space(variation_space, num_envs)
