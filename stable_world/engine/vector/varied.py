"""Those of our factors that need no single env, on the rows of a simulator."""

from collections.abc import Sequence
from typing import Any

from stable_world.core.episode import EpisodeSpec
from stable_world.engine.envs.cameras import cameras_in
from stable_world.engine.vector.simulator import Simulator
from stable_world.variations.batch import VariedBatch
from stable_world.variations.episode import Varied
from stable_world.variations.signals import Sights
from stable_world.variations.table import check_heard, factors_of, split


class VariedWave:
    def __init__(self, simulator: Simulator, is_instructed: bool) -> None:
        own = simulator.variation_space()
        self.factors = factors_of(own, is_mujoco=False, is_instructed=is_instructed)
        seen, self._action_space = simulator.observation_space, simulator.action_space
        self._sights, self._count = Sights(seen, cameras_in(seen)), simulator.num_envs
        self._wrapped = simulator.wrapped
        #: One for each env, or none.
        self.each: list[Varied] = []
        self.batch: VariedBatch | None = None

    def start(self, wave: Sequence[EpisodeSpec]) -> Any:
        """Returns the options that are for the simulator. Idle envs vary as the first does."""
        check_heard(wave[0].options, *self._wrapped)
        first, self.each = split(self.factors, wave[0].options, wave[0].seed), []
        for spec in [*wave, *[wave[0]] * (self._count - len(wave))] if first.levels else ():
            levels = split(self.factors, spec.options, spec.seed).levels
            self.each.append(Varied(levels, {}, spec.seed, self._action_space, self._sights))
        self.batch = VariedBatch(self.each) if self.each else None
        return first.options

    def effects(self, env: int) -> dict[str, bool]:
        return self.each[env].effects if self.each else {}
