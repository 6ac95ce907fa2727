"""A policy for one env, run for many."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from stable_world.errors import UsageError
from stable_world.policy.base import ChunkedPolicy, Infos
from stable_world.policy.observations import observation_of
from stable_world.policy.outputs import flat_outputs, with_outputs
from stable_world.provenance.settings import name_of


@dataclass(slots=True)
class _Made:
    """Has slots, so that a search for weights passes it by: what it holds grows during a job."""

    policies: dict[int, Any] = field(default_factory=dict)
    #: The envs whose policy has acted in the current episode.
    begun: set[int] = field(default_factory=set)


class PerEnv(ChunkedPolicy):
    """One single-env policy for each env. Each sees its env's observation, without a batch axis.

    Args:
        make: A class, or a function without arguments, that is called for each episode. It gives
            a function of one observation, or an object with ``get_action(observation)``. An object
            that has a ``reset`` is made only once for each env. That is called before each episode,
            with ``seed=`` if it has that parameter, and must forget the last episode. Either
            may pair its action with outputs to record: ``(action, {"logp": logp})``.

    Raises:
        UsageError: ``make`` takes arguments or, in a job, shares an object that has a reset.

    Example:
        >>> policy = sw.policy.PerEnv(lambda: lambda observation: int(observation[2] > 0))
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        try:
            inspect.signature(make).bind()
        except TypeError as error:
            raise UsageError(
                f"PerEnv takes a class, or a function without arguments that makes a policy "
                f"({error}). For a function of an observation, write PerEnv(lambda: function)."
            ) from None
        super().__init__()
        self.make, self.name = make, name_of(make)
        self._made = _Made()

    def settings(self) -> dict[str, object]:
        """What is stored with datasets and results, and must match on resume.

        :meta private:
        """
        return {"make": self.make}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_made": _Made()}

    def reset_envs(self, seeds: Mapping[int, int]) -> None:
        super().reset_envs(seeds)
        self._made.begun -= seeds.keys()

    def get_chunks(self, infos: Infos, envs: list[int]) -> Any:
        space, chunks, rows = self.env.single_observation_space, [], {}
        for row, env in enumerate(envs):
            policy = self._made.policies[env] if env in self._made.begun else self._begin(env)
            observation = observation_of(space, infos, itemgetter((row, -1)))
            answer = getattr(policy, "get_action", policy)(observation)
            action, outputs = with_outputs(self.env.single_action_space, answer)
            chunks.append([action])
            if outputs:
                rows[env] = flat_outputs(outputs)
        return (chunks, ([rows.get(env, {})] for env in envs)) if rows else chunks

    def _begin(self, env: int) -> Any:
        if not hasattr(self._made.policies.get(env), "reset"):
            self._made.policies[env] = self._new_policy()
        policy = self._made.policies[env]
        if reset := getattr(policy, "reset", None):
            takes_seed = "seed" in inspect.signature(reset).parameters
            reset(**{"seed": int(self.generators[env].integers(2**31))} if takes_seed else {})
        self._made.begun.add(env)
        return policy

    def _new_policy(self) -> Any:
        policy = self.make()
        if not callable(getattr(policy, "get_action", policy)):
            raise UsageError(
                f"{self.name} gave {policy!r}, which is no function and has no get_action."
            )
        owner = _owner(policy)
        if hasattr(owner, "reset") and any(
            owner is _owner(other) for other in self._made.policies.values()
        ):
            raise UsageError(
                f"{self.name} gave the same object twice, and it has a reset(), so its state would "
                "pass between episodes. Make a new one in each call; they may share a model."
            )
        return policy


def _owner(policy: object) -> object:
    return policy.__self__ if inspect.ismethod(policy) else policy
