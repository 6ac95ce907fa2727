"""The one call by which the engine asks a policy, whichever form that policy has."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_world.core.actions import Chunks, split_actions
from stable_world.core.episode import EpisodeSpec, Row
from stable_world.core.seeding import derive_seed
from stable_world.errors import UsageError
from stable_world.policy.base import ChunkedPolicy, Infos, PolicyLike, SeededPolicy, checked_chunks
from stable_world.policy.expert import ExpertPolicy
from stable_world.policy.outputs import Outputs, lengths_of, outputs_at, split_outputs, with_outputs
from stable_world.quirks import worldmodel


@dataclass(slots=True)
class Context:
    """A running episode."""

    #: Its place in the order of results.
    number: int
    spec: EpisodeSpec
    #: True until the policy has been told of it.
    is_new: bool = True

    def __str__(self) -> str:
        return str(self.spec)


class Actor:
    """A policy, or a plain function of infos, bound to a World's envs."""

    def __init__(self, policy: Any, envs: Any) -> None:
        self.policy, self.envs = policy, envs
        self._get_action = check_policy(policy)
        self._set_env()  # First, as what a policy can do may depend on the envs.
        self._takes_mask = "active_mask" in inspect.signature(self._get_action).parameters
        #: Whether a finished env may start its next episode while others run.
        self.refills = _allows_refill(policy)
        #: Whether ``act`` takes the infos of just the waiting episodes, and not those of all envs.
        self.gives_chunks = gives_chunks(policy)
        self.reads_infos = _reads_infos(policy)
        self.asks_expert = isinstance(policy, ExpertPolicy)
        self._plans = hasattr(type(policy), "_plan_outputs")

    def begin(self, seeds: Sequence[int]) -> None:
        """Make the policy forget its last episodes, and seed it for the next: one seed per env."""
        policy = self.policy
        reset = getattr(policy, "reset", None)
        if reset is None:
            self._set_env()
            worldmodel.restart_policy(policy, derive_seed(seeds[0], "solver"))
        if hasattr(policy, "set_seed") and not isinstance(policy, SeededPolicy):
            self._reseed(seeds[0])
        if reset is not None:
            reset(*([list(seeds)] if _takes_seeds(reset) else []))

    def act(self, infos: Infos, waiting: Mapping[int, Context]) -> tuple[Chunks, Outputs | None]:
        """A checked chunk of actions for each waiting episode, which are given by lane."""
        space = self.envs.single_action_space
        if self.refills and (new := [lane for lane, each in waiting.items() if each.is_new]):
            self.policy.reset_envs({lane: waiting[lane].spec.policy_seed for lane in new})
            for lane in new:
                waiting[lane].is_new = False
        if self.gives_chunks:
            answer = self.policy.get_chunks(infos, list(waiting))
            chunks, outputs = checked_chunks(space, answer, waiting)
        else:
            actions, outputs = self._ask_all(infos)
            actions = split_actions(space, actions, waiting, self.envs.num_envs)
            chunks = actions[:, None] if isinstance(actions, np.ndarray) else list(zip(actions))
            outputs = outputs and outputs_at(outputs, list(waiting))
        return chunks, self._with_plans(waiting, chunks, outputs) if self._plans else outputs

    def get_action(self, infos: Infos) -> Any:
        """One action for every env, for whoever steps them by hand."""
        return self._ask_all(infos)[0]

    def _ask_all(self, infos: Infos) -> tuple[Any, Outputs | None]:
        if self._takes_mask:
            answer = self._get_action(infos, active_mask=self.envs.active_mask)
        else:
            answer = self._get_action(infos)
        count = self.envs.num_envs
        actions, outputs = with_outputs(self.envs.single_action_space, answer, count)
        return actions, split_outputs(outputs, count)

    def _with_plans(self, lanes: Iterable[int], chunks: Chunks, given: Outputs | None) -> Outputs:
        """A planner's methods return only actions, as loops and subclasses expect of them."""
        for lane, length in zip(lanes, lengths_of(chunks), strict=True):
            plan: Row = self.policy._plan_outputs(lane)
            yield [plan | row for row in next(given)] if given else [plan] * length

    def _set_env(self) -> None:
        if hasattr(self.policy, "set_env"):
            self.policy.set_env(self.envs)

    def _reseed(self, first_seed: int) -> None:
        before = getattr(self.policy, "seed", None)
        own = [int(before)] if isinstance(before, int | np.integer) and before >= 0 else []
        self.policy.set_seed(derive_seed(first_seed, "policy", *own))
        # set_seed often overwrites `seed`, and the next wave must not depend on this one.
        if getattr(self.policy, "seed", None) is not before and not callable(before):
            try:
                self.policy.seed = before
            except AttributeError:  # A property, which only set_seed changes.
                self.policy.set_seed(before)


def check_policy(policy: PolicyLike) -> Callable[..., Any]:
    """The function that gives its actions."""
    if inspect.isclass(policy):
        raise UsageError(f"Pass a policy, not its class: write {policy.__name__}().")
    act = getattr(policy, "get_action", policy)
    if not callable(act):
        raise UsageError(
            f"A policy needs a get_action(infos) method, or to be a function; got {policy!r}."
        )
    return act


def gives_chunks(policy: PolicyLike) -> bool:
    return _allows_refill(policy) and _prefers_chunks(policy)


def is_told_seeds(policy: PolicyLike) -> bool:
    return hasattr(policy, "set_seed") or _takes_seeds(getattr(policy, "reset", None))


def has_varying_batches(policy: PolicyLike) -> bool:
    """Whether refill changes the batches that it computes on, and so perhaps its rounding."""
    return _allows_refill(policy) and _reads_infos(policy)


def _takes_seeds(reset: Callable[..., None] | None) -> bool:
    parameters = inspect.signature(reset).parameters.values() if callable(reset) else ()
    return any(each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD) for each in parameters)


def _reads_infos(policy: Any) -> bool:
    act = check_policy(policy)
    if getattr(act, "__func__", None) is ChunkedPolicy.get_action:
        act = getattr(act.__self__, "get_chunks", None)  # type: ignore[attr-defined, assignment]
    return not getattr(act, "ignores_infos", False)


def _allows_refill(policy: PolicyLike) -> bool:
    """Whether it has ``reset_envs``. One of ours does not vouch for what a subclass overrides."""
    has_method = inspect.getattr_static(policy, "reset_envs", None)
    if not (has_method and getattr(policy, "refills", True)):
        return False
    kinds = [
        each for each in type(policy).__mro__ if not each.__module__.startswith("stable_world.")
    ]
    names = {name for each in (policy, *kinds) for name in getattr(each, "__dict__", ())}
    return "reset_envs" in names or names.isdisjoint(("get_action", "reset", "set_env", "set_seed"))


def _prefers_chunks(policy: object) -> bool:
    """Whether it has ``get_chunks``, and no subclass has overridden ``get_action`` since."""
    for holder in (policy, *type(policy).__mro__):
        if names := {"get_action", "get_chunks"}.intersection(getattr(holder, "__dict__", ())):
            return "get_chunks" in names and hasattr(policy, "get_chunks")
    return False
