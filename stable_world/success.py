"""What counts as a success."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from stable_world.core.episode import Row
from stable_world.core.signals import FINAL_INFO, OWN_KEYS, deciding_signal, signal_sources
from stable_world.core.values import to_array
from stable_world.errors import UsageError, unknown_name
from stable_world.provenance.records import Provenance, RuleRecord
from stable_world.provenance.settings import name_of
from stable_world.quirks.success_rules import known_rule

SuccessTest = str | Callable[[Row], object] | None


class _Envs(Protocol):
    single_observation_space: Any

    @property
    def seed_promise(self) -> str | None: ...
    @property
    def sample(self) -> Any: ...
    def settings(self) -> Provenance: ...


@dataclass(frozen=True)
class SuccessRule:
    """An info key or a function of a row, or None for the env's own signal."""

    test: SuccessTest = None
    #: "any" step or the "last". None leaves it to ``on``.
    at: str | None = None
    #: Whether a seeded episode ends at its first success.
    stops: bool = False
    #: Whether termination is success where no info says otherwise. ``on`` finds that out.
    ends_on_success: bool = False
    #: Whether tasks that are solved at their start count, as in stable-worldmodel.
    counts_solved: bool = False
    #: Whether it must see each step of a repeated action. A row shows only the env's usual rule.
    sees_repeats: bool = False

    def __post_init__(self) -> None:
        if not (self.test is None or isinstance(self.test, str) or callable(self.test)):
            raise UsageError(f"success must be an info key or a function, not {self.test!r}.")
        if self.at not in (None, "any", "last"):
            raise unknown_name("success_at", self.at, ["any", "last"])
        if self.stops and self.at == "last":
            raise UsageError("stop_on_success would undo success_at='last'. Use one of them.")

    def on(self, pool: _Envs, *, is_task: bool = False) -> "SuccessRule":
        """With what is known of this env's benchmark in place of what was left open."""
        env = pool.settings()["env"]
        kind = object if pool.seed_promise else type(pool.sample.env.unwrapped)
        known = known_rule(env["id"], env.get("arguments"), kind)
        if self.stops and not self.at and known.at == "last" and not known.ends_on_success:
            raise UsageError(
                f"{env['id']} is scored at its last step, so stop_on_success would raise its rate. "
                "Leave that out, or pass success_at='any' (--success-at any) to count any step."
            )
        # A task's goal is a recorded row, which the policy may well pass on its way.
        at = self.at or ("any" if is_task or self.stops else known.at)
        ends = self.test == "terminated" or (self.test is None and known.ends_on_success)
        is_usual = self.test == "terminated" or (self.test is None and at == known.at)
        # A row keeps a success on the way only among the infos: its observation is the last one.
        sees_repeats = "action_repeat" in env and (
            not is_usual or "success" in repr(pool.single_observation_space)
        )
        return replace(self, at=at, ends_on_success=ends, sees_repeats=sees_repeats)

    @property
    def name(self) -> str | None:
        return self.test if isinstance(self.test, str | None) else name_of(self.test)

    def signals(self, row: Row) -> dict[str, bool]:
        """Whether each signal holds, among those to which this step gives a truth value."""
        if callable(self.test):
            holds = _truth(self.test(row.copy()), "The success function", may_count=True)
            return {name_of(self.test): bool(holds)}
        found = {}
        for name, keys in signal_sources(self.test, tuple(row)):
            is_named = keys[0] in (name, FINAL_INFO + name) and name in (self.test, *OWN_KEYS)
            source = f"The info {name!r}" if is_named else None
            each = [_truth(row[key], source, may_count=bool(self.test)) for key in keys]
            if None not in each:
                found[name] = all(each)
        return found

    def deciding(self, given: Iterable[str]) -> str:
        return self.name or deciding_signal(given)

    def means_success(self, signal: str) -> bool:
        """In most envs that say nothing else, to terminate is to fail."""
        return self.ends_on_success if signal == "terminated" else bool(signal)

    def settings(self) -> RuleRecord:
        described = RuleRecord(rule=self.name, at=self.at or "any")
        return described | {"stops": True} if self.stops else described


def _truth(value: object, source: str | None, *, may_count: bool) -> bool | None:
    """None for NaN. Without a ``source`` to blame, also for anything but true, false, 1 or 0.

    With ``may_count``, it may also be a number of things achieved.
    """
    if isinstance(value, bool):
        return value
    array = to_array(value)
    if array.size == 1 and array.dtype.kind in "biuf":
        number = float(array.item())
        if number in (0, 1) or (source and may_count and number > 1 and number.is_integer()):
            return bool(number)
        if math.isnan(number):
            return None
    if source is None:
        return None
    raise UsageError(
        f"{source} must give one true or false value, not {value!r}. Give success= a function "
        "that says how much is enough, such as lambda info: info['success'] >= 1."
    )
