"""Uniformly random actions."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from stable_world.core.values import batch_of
from stable_world.policy.base import Infos, SeededPolicy, ignores_infos

_STEPS_DRAWN, _STEPS_SAMPLED = 32, 8


class RandomPolicy(SeededPolicy):
    """Samples the action space, from a generator that follows each episode's seed.

    Args:
        seed: Mixed with each episode's seed, so that two policies can draw different actions.
        **attributes: Each becomes an attribute of the policy.
    """

    _drawn: list[np.ndarray]

    def set_env(self, env: Any) -> None:
        super().set_env(env)
        space = self._space = env.single_action_space
        # Space.sample would take longer than a whole step of a cheap env.
        self._uniform = (
            isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded()
        )
        if self._uniform:
            self._range = space.high.astype(np.float64) - space.low
        self._samplers = [] if self._uniform else [copy.deepcopy(space) for _ in self.generators]
        self._restart()

    def reset(self, seeds: Sequence[int]) -> None:
        super().reset(seeds)
        self._restart()

    def reset_envs(self, seeds: Mapping[int, int]) -> None:
        super().reset_envs(seeds)
        self._seed_samplers(seeds)
        for env in seeds if self._drawn else ():  # The other envs keep what was drawn for them.
            (actions,) = self._draw([self.generators[env]], len(self._drawn))
            for row, action in zip(reversed(self._drawn), actions, strict=True):
                row[env] = action

    @ignores_infos
    def get_action(self, infos: Infos) -> Any:
        if not self._uniform:
            return batch_of(self._space, [sampler.sample() for sampler in self._samplers])
        if not self._drawn:
            self._drawn = list(self._draw(self.generators).swapaxes(0, 1)[::-1].copy())
        return self._drawn.pop()

    def get_chunks(self, infos: Infos, envs: list[int]) -> np.ndarray | list[list]:
        """Draw several actions for each of some envs.

        Args:
            infos: Arrays of shape ``(len(envs), history_size, ...)``, by key.
            envs: The positions of the envs that need an action.

        Returns:
            An array of ``(len(envs), steps, *action shape)``, or a list of actions for each env.
        """
        if self._uniform:
            return self._draw([self.generators[env] for env in envs])
        chunks = [[self._samplers[env].sample() for _ in range(_STEPS_SAMPLED)] for env in envs]
        return np.array(chunks) if isinstance(self._space, spaces.Discrete) else chunks

    def _draw(
        self, generators: Iterable[np.random.Generator], steps: int = _STEPS_DRAWN
    ) -> np.ndarray:
        space = self._space
        draws = np.array([each.random((steps, *space.shape)) for each in generators])
        return (space.low + draws * self._range).astype(space.dtype)

    def _restart(self) -> None:
        self._drawn = []
        self._seed_samplers(range(len(self.generators)))

    def _seed_samplers(self, envs: Iterable[int]) -> None:
        for env in envs if self._samplers else ():
            self._samplers[env].seed(int(self.generators[env].integers(2**31)))
