"""The policy contract, and base classes that save writing it out."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import Any, Protocol, TypeVar

import gymnasium as gym
import numpy as np

from stable_world.core.actions import Chunks, joined_actions, split_chunks
from stable_world.core.seeding import fresh_seed, stream
from stable_world.core.values import stack
from stable_world.errors import UsageError, whole_number
from stable_world.policy.outputs import Outputs, lengths_of, paired, split_outputs, with_outputs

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
      match on resume;
    - ``version``, a text that stands for the policy: saved episodes are used again while it is the
      same, after a spot check.

    With ``reset_envs(seeds)``, which maps the envs that start an episode to their seeds, a finished
    env is refilled at once, unless ``refills`` is False. Such a policy may also have
    ``get_chunks(infos, envs)``, as ``ChunkedPolicy`` describes it.
    """

    def get_action(self, infos: Infos, /) -> Any:
        """Choose the next actions.

        Args:
            infos: Arrays of shape ``(num_envs, history_size, ...)``, by key.

        Returns:
            One action for each env: an array of ``(num_envs, *action shape)``, a dict or tuple of
            such arrays, or a list. A finished env's action is ignored. Or the pair ``(actions,
            {"logp": logp})``, whose outputs have a value for each env, and are recorded as
            ``policy.logp`` on the action's row.
        """


#: What every job takes: a function stands for ``get_action``.
PolicyLike = Policy | Callable[[Infos], Any]


def ignores_infos(method: _Method) -> _Method:
    """Mark a method that never reads its infos, so that none are stacked or drawn for it."""
    method.ignores_infos = True  # type: ignore[attr-defined]
    return method


def checked_chunks(
    space: gym.Space, answer: Any, due: Mapping[int, object]
) -> tuple[Chunks, Outputs | None]:
    """From what ``get_chunks`` returned."""
    chunks, outputs = with_outputs(space, answer, len(due), -1)  # Chunks have any length.
    chunks = split_chunks(space, chunks, due)
    return chunks, None if outputs is None else split_outputs(outputs, len(due), lengths_of(chunks))


class BasePolicy:
    """A base class that keeps the World's envs as ``self.env``. A subclass writes ``get_action``.

    Args:
        **attributes: Each becomes an attribute of the policy.
    """

    #: Whether a goal without an entry in ``process`` or ``transform`` gets its column's.
    _goals_follow_columns = True
    _keys_checked = False

    def __init__(self, **attributes: Any) -> None:
        self.env: Any = None
        self.__dict__.update(attributes)

    def set_env(self, env: Any) -> None:
        """Learn of the envs. The World calls this before the policy acts.

        Args:
            env: The World's envs, with ``num_envs`` and ``single_action_space``.
        """
        self.env = env

    def get_action(self, infos: Infos) -> Any:
        """Choose the next actions.

        Args:
            infos: Arrays of shape ``(num_envs, history_size, ...)``, by key.

        Returns:
            One action for each env, alone or with outputs, as ``Policy.get_action`` describes.
        """
        raise NotImplementedError(f"{type(self).__name__} must define get_action(infos).")

    def _prepare_info(self, infos: Infos) -> Infos:
        """For subclasses: infos as tensors, after ``self.process`` and ``self.transform``."""
        # This loads torch.
        from stable_world.policy.learned.inputs import check_keys, prepare_infos, with_goals

        process, transform = (getattr(self, name, None) or {} for name in ("process", "transform"))
        if not self._keys_checked:  # Once, as an info may come at the reset alone.
            check_keys("process", process, infos)
            check_keys("transform", transform, infos)
            self._keys_checked = True
        if self._goals_follow_columns:
            process, transform = with_goals(process, infos), with_goals(transform, infos)
        return prepare_infos(infos, process, transform)


class SeededPolicy(BasePolicy):
    """A base class for random policies, with one generator for each env.

    ``self.generators[i]`` follows the seed of env i's episode. Draw that env's randomness from it
    alone, and episodes do not depend on ``num_envs``.

    Args:
        seed: Mixed with each episode's seed, so that two policies can draw different numbers.
        **attributes: Each becomes an attribute of the policy.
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
        """Use another seed from the next ``reset`` on.

        Args:
            seed: Takes the place of the constructor's.
        """
        self.seed = seed

    def reset(self, seeds: Sequence[int]) -> None:
        """Start an episode in every env, with new generators.

        Args:
            seeds: The seed of each env's episode.
        """
        self.generators = [self._generator(seed) for seed in seeds]

    def reset_envs(self, seeds: Mapping[int, int]) -> None:
        """Start an episode in some envs, with new generators.

        A subclass allows refill by overriding this, and calling it.

        Args:
            seeds: Maps the position of each env that starts an episode to that episode's seed.
        """
        for env, seed in seeds.items():
            self.generators[env] = self._generator(seed)

    def _generator(self, seed: int) -> np.random.Generator:
        return stream(seed, "policy", *(() if self.seed is None else (self.seed,)))


class ChunkedPolicy(SeededPolicy):
    """A base class for policies that give several actions at once, and allow refill.

    It is asked only about the envs that need an action. A subclass writes ``get_chunks``, and
    extends ``reset_envs`` if it keeps a state for each env.

    Args:
        seed: As for ``SeededPolicy``.
        **attributes: Each becomes an attribute of the policy.
    """

    def get_chunks(self, infos: Infos, envs: list[int]) -> Any:
        """Choose the next actions of some envs.

        An env plays its whole chunk, or until its episode ends, before it is asked about again.

        Args:
            infos: Arrays of shape ``(len(envs), history_size, ...)``, by key.
            envs: The positions of the envs that need an action.

        Returns:
            An array of ``(len(envs), steps, *action shape)``, or a list of actions for each env.
            It may be paired with outputs to record, as ``(chunks, {"logp": logp})``. One of
            ``(len(envs), steps, ...)`` has a value for each action, and any other for each chunk.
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
        """Give the chunks out one action at a time, for loops that step all envs together.

        Args:
            infos: Arrays of shape ``(num_envs, history_size, ...)``, by key.
            active_mask: Of shape ``(num_envs,)``, and False for finished envs. None means that all
                are running.

        Returns:
            One action for each env. Finished envs get a filler. If the chunks have outputs, the
            pair of the actions and a dict of those.

        Raises:
            UsageError: ``set_env`` was not called, or a chunk does not fit the action space.
        """
        if self.env is None:
            raise UsageError("This policy has no envs yet. Call world.set_policy(policy) first.")
        queued, space = self._queued, self.env.single_action_space
        live = [env for env in range(len(queued)) if active_mask is None or active_mask[env]]
        if due := [env for env in live if not queued[env]]:
            answer = self._chunks_for(infos, due)
            chunks, outputs = checked_chunks(space, answer, {n: f"env {n}" for n in due})
            for env, chunk in zip(due, chunks, strict=True):
                own = next(outputs) if outputs else repeat({})
                queued[env].extend(zip(chunk, own, strict=False))
        taken = {env: queued[env].popleft() for env in live}
        filler: tuple = taken[live[0]] if live else (space.sample(), {})
        actions, rows = zip(*[taken.get(env, filler) for env in range(len(queued))], strict=True)
        batches = {
            name: (stack if all(name in row for row in rows) else list)([r.get(name) for r in rows])
            for name in dict.fromkeys(name for row in rows for name in row)
        }
        return paired(joined_actions(space, actions), batches)

    def _chunks_for(self, infos: Infos, envs: list[int]) -> Any:
        """As ``get_chunks``, given the infos of every env."""
        if len(envs) < len(self._queued):
            infos = {key: value[envs] for key, value in infos.items()}
        return self.get_chunks(infos, envs)
