"""The policy contract, and base classes that save writing it out."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from stable_world.core.actions import split_chunks
from stable_world.core.seeding import fresh_seed, stream
from stable_world.core.values import batch_of
from stable_world.errors import UsageError, whole_number

Infos = dict[str, Any]
_Method = TypeVar("_Method", bound=Callable[..., object])


class Policy(Protocol):
    """What a World needs of a policy: ``get_action``. All else is optional.

    These are used where they exist:

    - ``set_env(envs)``, called before the policy acts in a World;
    - ``reset(seeds)``, called with one seed per env before episodes start;
    - ``seed`` and ``set_seed(seed)``;
    - an ``active_mask`` parameter of ``get_action``, which receives a boolean array that is False
      for finished envs;
    - ``settings()``, a dict of plain values that is stored with datasets and results, and must
      match on resume.

    With ``reset_envs(seeds)``, which maps the envs that start an episode to their seeds, a finished
    env is refilled at once, unless ``refills`` is False. Such a policy may also have
    ``get_chunks(infos, envs)``, as ``ChunkedPolicy`` describes it.
    """

    def get_action(self, infos: Infos, /) -> Any:
        """One action per env, from infos of shape ``(num_envs, history_size, ...)``."""


#: What every job takes: a function stands for ``get_action``.
PolicyLike = Policy | Callable[[Infos], Any]


def ignores_infos(get_action: _Method) -> _Method:
    """Mark a ``get_action`` that never reads its infos, so that they are not stacked for it."""
    get_action.ignores_infos = True  # type: ignore[attr-defined]
    return get_action


class BasePolicy:
    """Keeps the envs as ``self.env`` and its keyword arguments as attributes."""

    def __init__(self, **attributes: Any) -> None:
        self.env: Any = None
        self.__dict__.update(attributes)

    def set_env(self, env: Any) -> None:
        self.env = env

    def get_action(self, infos: Infos) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define get_action(infos).")

    def _prepare_info(self, infos: Infos) -> Infos:
        """For subclasses: infos as tensors, after ``self.process`` and ``self.transform``."""
        from stable_world.policy.model_inputs import prepare_infos  # loads torch

        process, transform = (getattr(self, name, None) or {} for name in ("process", "transform"))
        return prepare_infos(infos, process, transform)


class SeededPolicy(BasePolicy):
    """A policy with one generator per env, ``self.generators[i]``, that follows the episode's seed.

    Draw env i's randomness from that alone, and episodes do not depend on ``num_envs``.
    """

    def __init__(self, seed: int | None = None, **attributes: Any) -> None:
        super().__init__(**attributes)
        self.seed = None if seed is None else whole_number("seed", seed, 0)
        self.generators: list[np.random.Generator] = []

    def set_env(self, env: Any) -> None:
        super().set_env(env)
        # For a loop of the user's own that never calls reset.
        first = fresh_seed() if self.seed is None else self.seed
        SeededPolicy.reset(self, range(first, first + env.num_envs))

    def set_seed(self, seed: int) -> None:
        """Use this seed from the next ``reset`` on."""
        self.seed = seed

    def reset(self, seeds: Sequence[int]) -> None:
        self.generators = [self._generator(seed) for seed in seeds]

    def reset_envs(self, seeds: Mapping[int, int]) -> None:
        """Renew these envs' generators. A subclass allows refill by overriding and calling this."""
        for env, seed in seeds.items():
            self.generators[env] = self._generator(seed)

    def _generator(self, seed: int) -> np.random.Generator:
        return stream(seed, "policy", *(() if self.seed is None else (self.seed,)))


class ChunkedPolicy(SeededPolicy):
    """A policy that is asked only about the envs that need an action, and lets them be refilled.

    A subclass writes ``get_chunks``, and extends ``reset_envs`` if it keeps a state for each env.
    """

    def get_chunks(self, infos: Infos, envs: list[int]) -> Any:
        """The next actions of these envs, from infos of shape ``(len(envs), history_size, ...)``.

        Returns an array of ``(len(envs), steps, *action shape)``, or a list of actions for each
        env. An env plays them all, or until its episode ends, before it is asked about again.
        """
        raise NotImplementedError(f"{type(self).__name__} must define get_chunks(infos, envs).")

    def set_env(self, env: Any) -> None:
        super().set_env(env)
        self._queued: list[deque] = [deque() for _ in self.generators]

    def reset(self, seeds: Sequence[int]) -> None:
        self.reset_envs(dict(enumerate(seeds)))

    def reset_envs(self, seeds: Mapping[int, int]) -> None:
        super().reset_envs(seeds)
        for env in seeds:
            self._queued[env].clear()

    def get_action(self, infos: Infos, active_mask: np.ndarray | None = None) -> Any:
        """One action per env, for loops that take a step at a time. Finished envs get a filler."""
        if self.env is None:
            raise UsageError("This policy has no envs yet. Call world.set_policy(policy) first.")
        queued, space = self._queued, self.env.single_action_space
        live = [env for env in range(len(queued)) if active_mask is None or active_mask[env]]
        if due := [env for env in live if not queued[env]]:
            if len(due) < len(queued):
                infos = {key: value[due] for key, value in infos.items()}
            names = {env: f"env {env}" for env in due}
            for env, chunk in split_chunks(space, self.get_chunks(infos, due), names).items():
                queued[env].extend(chunk)
        taken = {env: queued[env].popleft() for env in live}
        filler = taken[live[0]] if live else space.sample()
        actions = [taken.get(env, filler) for env in range(len(queued))]
        # A float keeps its precision, as it does where whole chunks are played.
        return np.array(actions) if space.shape is not None else batch_of(space, actions)
