"""Success rules, and the sink that turns an episode into its outcome."""

import difflib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stable_world.episode import EpisodeSpec, Row, is_action
from stable_world.errors import UsageError, unknown_name
from stable_world.evaluation.films import EpisodeFilm
from stable_world.fingerprints import code_digest
from stable_world.settings import encode, name_of
from stable_world.values import to_array
from stable_world.vector.slot import Slot

DEFAULT_SUCCESS_KEYS = ("success", "is_success", "terminated")


@dataclass(frozen=True)
class SuccessRule:
    """An info key or a function of a row; None for the env's own key, or else termination."""

    test: str | Callable[[Row], Any] | None = None
    at: str = "any"

    def __post_init__(self) -> None:
        if not (self.test is None or isinstance(self.test, str) or callable(self.test)):
            raise UsageError(f"success must be an info key or a function, not {self.test!r}.")
        if self.at not in ("any", "last"):
            raise unknown_name("success_at", self.at, ["any", "last"])

    @property
    def names(self) -> tuple[str, ...]:
        """The signals that may decide. The first that any episode gives does."""
        if self.test is None:
            return DEFAULT_SUCCESS_KEYS
        return (self.test if isinstance(self.test, str) else name_of(self.test),)

    def signals(self, row: Row) -> dict[str, bool]:
        if callable(self.test):
            return {self.names[0]: _truth(self.test(dict(row)), "The success function")}
        return {key: _truth(row[key], f"The info {key!r}") for key in self.names if key in row}

    def settings(self) -> dict[str, Any]:
        described = {"rule": None if self.test is None else self.names[0], "at": self.at}
        return described | ({"code": code_digest(self.test)} if callable(self.test) else {})


@dataclass
class Outcome:
    """What one episode came to."""

    index: int
    seed: int
    #: Whether each signal of the success rule held, among those that the episode gave.
    signals: dict[str, bool] = field(default_factory=dict)
    total_reward: float = 0.0
    length: int = 0
    last_values: dict[str, Any] = field(default_factory=dict)
    #: Fingerprints of all the actions, and of the first observation and state.
    actions: str = ""
    start: str = ""
    policy_seconds: float = 0.0
    restoration: dict[str, Any] | None = None
    #: The keys of the last step, where one that was asked for never came.
    known_keys: list[str] = field(default_factory=list)
    video: bytes | None = None

    def repeats(self, other: "Outcome") -> bool:
        same_reward = np.isclose(self.total_reward, other.total_reward, equal_nan=True)
        return bool(same_reward) and all(
            getattr(self, name) == getattr(other, name) for name in ("actions", "start", "signals")
        )


class Scorer:
    def __init__(
        self,
        rule: SuccessRule,
        eval_keys: Sequence[str],
        make_film: Callable[[EpisodeSpec], EpisodeFilm | None] | None,
        spec: EpisodeSpec,
    ) -> None:
        self._rule, self._eval_keys = rule, eval_keys
        self._film = make_film(spec) if make_film else None
        self._outcome = Outcome(spec.index, spec.seed)
        self._actions = hashlib.sha256()
        self._action_keys: list[str] = []
        # A task is over once its goal is reached; a plain episode runs to its end.
        self._stops_at_success = spec.start is not None and rule.at == "any"

    def add(self, slot: Slot) -> None:
        row, outcome = slot.row, self._outcome
        if slot.steps:
            outcome.total_reward += row["reward"]
            for key in self._action_keys:
                self._actions.update(_bytes(row.get(key)))
            if self._rule.at == "last":
                outcome.signals = dict.fromkeys(outcome.signals, False)
            for name, holds in self._rule.signals(row).items():
                outcome.signals[name] = holds or outcome.signals.get(name, False)
            if self._stops_at_success and self._succeeded():
                slot.live = False
        else:
            self._action_keys = [key for key in row if is_action(key)]
            outcome.start = _start_digest(slot)
        outcome.last_values.update({key: row[key] for key in self._eval_keys if key in row})
        if self._film:
            self._film.add(slot, self._succeeded())

    def finish(self, slot: Slot) -> Outcome:
        outcome = self._outcome
        outcome.length, outcome.policy_seconds = slot.steps, slot.policy_seconds
        outcome.actions, outcome.restoration = self._actions.hexdigest()[:16], slot.restoration
        if not outcome.signals or len(outcome.last_values) < len(self._eval_keys):
            outcome.known_keys = list(slot.row)
        if self._film:
            outcome.video = self._film.finish()
        return outcome

    def discard(self) -> None:
        if self._film:
            self._film.discard()

    def _succeeded(self) -> bool:
        signals = self._outcome.signals
        return next((signals[name] for name in self._rule.names if name in signals), False)


def deciding_signal(outcomes: Sequence[Outcome], rule: SuccessRule) -> str:
    """An env may give its success key only when it succeeds, so all episodes have a say."""
    given = (name for name in rule.names if any(name in each.signals for each in outcomes))
    return next(given, rule.names[0])


def successes_by(signal: str, outcomes: Sequence[Outcome]) -> np.ndarray:
    return np.array([each.signals.get(signal, False) for each in outcomes])


def check_keys_came(
    outcomes: Sequence[Outcome], rule: SuccessRule, eval_keys: Sequence[str], *, final: bool
) -> list[str]:
    """The keys that no episode gave and that may yet come. A likely misspelling raises at once."""
    missing = [key for key in eval_keys if not any(key in each.last_values for each in outcomes)]
    if not any(each.signals for each in outcomes):
        missing.append(rule.names[0])
    for key in missing:
        if final or difflib.get_close_matches(key, outcomes[0].known_keys, cutoff=0.85):
            raise unknown_name("info key", key, outcomes[0].known_keys)
    return missing


def _truth(value: Any, source: str) -> bool:
    if isinstance(value, bool):
        return value
    array = to_array(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{source} must give one true or false value, not {value!r}.")
    return bool(array.item()) and not np.isnan(array).item()


def _bytes(value: Any) -> bytes:
    is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "O"
    return value.tobytes() if is_numeric else repr(encode(value)).encode()


def _start_digest(slot: Slot) -> str:
    """Tells whether two episodes began alike, whatever the scene looked like."""
    row = slot.row
    parts = [row["state"] if "state" in row else encode(slot.observation)]
    parts += [row["goal_state"]] if "goal_state" in row else []
    return hashlib.sha256(b"".join(map(_bytes, parts))).hexdigest()[:16]
