"""The result of an evaluation, and its file format."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stable_world.errors import UsageError
from stable_world.evaluation.scoring import Outcome, SuccessRule, successes_by
from stable_world.files import PathLike, read_stamped, write_atomically
from stable_world.settings import decode, encode
from stable_world.stats import wilson_interval
from stable_world.values import stack

FORMAT_VERSION = 1
_FORMAT = "stable_world.result"
_PER_EPISODE = {
    "episode_successes": bool,
    "seeds": np.int64,
    "episode_returns": np.float64,
    "episode_lengths": np.int64,
}
_PER_TASK = {
    "episodes_idx": np.int64,
    "start_steps": np.int64,
    "start_methods": object,
    "start_errors": np.float64,
}
RESERVED_KEYS = (
    "episode_count",
    "success_rate",
    "success_ci",
    "success_rule",
    *_PER_EPISODE,
    *_PER_TASK,
)


class EvalResult(dict[str, Any]):
    """A dict of the success rate, its interval and per-episode arrays. It prints as a summary.

    ``settings`` says what was evaluated. ``seconds_per_action`` is the policy's time for one action
    of one env, and ``start_digests`` tells which episodes began alike.
    """

    def __init__(
        self,
        values: Mapping[str, Any] = (),  # type: ignore[assignment]
        settings: dict[str, Any] | None = None,
        seconds_per_action: float = float("nan"),
        start_digests: Sequence[str] = (),
    ) -> None:
        super().__init__(values)
        self.settings = settings or {}
        self.seconds_per_action = seconds_per_action
        self.start_digests = list(start_digests)

    @classmethod
    def from_outcomes(
        cls,
        outcomes: Sequence[Outcome],
        rule: SuccessRule,
        signal: str,
        eval_keys: Sequence[str],
        settings: dict[str, Any],
    ) -> "EvalResult":
        successes = successes_by(signal, outcomes)
        lengths = np.array([each.length for each in outcomes])
        values = {
            "episode_count": len(outcomes),
            "success_rate": 100 * int(successes.sum()) / len(outcomes),
            "success_ci": wilson_interval(int(successes.sum()), len(outcomes)),
            "success_rule": signal if rule.at == "any" else f"{signal} at the last step",
            "episode_successes": successes,
            "seeds": np.array([each.seed for each in outcomes]),
            "episode_returns": np.array([each.total_reward for each in outcomes]),
            "episode_lengths": lengths,
        }
        if restorations := [each.restoration for each in outcomes if each.restoration]:
            for key, field in zip(_PER_TASK, ("episode", "step", "method", "error"), strict=True):
                values[key] = np.array([each[field] for each in restorations], _PER_TASK[key])
        for key in eval_keys:
            values[key] = _last_values([each.last_values.get(key) for each in outcomes])
        seconds = sum(each.policy_seconds for each in outcomes) / int(lengths.sum())
        return cls(values, settings, seconds, [each.start for each in outcomes])

    def __str__(self) -> str:
        low, high = self["success_ci"]
        count, seeds = self["episode_count"], self["seeds"]
        unit = "tasks" if "start_methods" in self else "episodes"
        lines = [
            f"Success: {self['success_rate']:.1f}% (95% interval {low:.1f} to {high:.1f}), "
            f"{int(np.sum(self['episode_successes']))} of {count} {unit}",
            f"Success rule: {self['success_rule']}",
            f"Mean return {np.mean(self['episode_returns']):.4g}, "
            f"mean length {np.mean(self['episode_lengths']):.1f} steps",
        ]
        if "start_methods" in self:
            ways = ", ".join(f"{n} by {way}" for way, n in Counter(self["start_methods"]).items())
            errors = self["start_errors"][~np.isnan(self["start_errors"])]
            check = f"at most {errors.max():.3g} from the record" if errors.size else "unchecked"
            lines.append(f"Starts: {ways}; {check}")
        else:
            lines.append(f"Seeds {seeds[0]} to {seeds[-1]}")
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))  # IPython would otherwise show it as a plain dict.

    def to_json(self) -> dict[str, Any]:
        """What ``save`` writes."""
        typed = _PER_EPISODE | _PER_TASK
        values = dict(self) | {key: np.asarray(self[key]).tolist() for key in typed if key in self}
        return {
            "format": _FORMAT,
            "version": FORMAT_VERSION,
            "settings": self.settings,
            "seconds_per_action": encode(self.seconds_per_action),
            "start_digests": self.start_digests,
            "result": encode(values),
        }

    def save(self, path: PathLike) -> Path:
        """Write the result and its settings as JSON."""
        return write_atomically(path, json.dumps(self.to_json(), ensure_ascii=False) + "\n")


def load_result(path: PathLike) -> EvalResult:
    """Read a result that ``EvalResult.save`` wrote."""
    content = read_stamped(path, "result", _FORMAT, FORMAT_VERSION)
    try:
        values = decode(content["result"], strict=False)
        values["success_ci"] = tuple(values["success_ci"])
        for key, dtype in (_PER_EPISODE | _PER_TASK).items():
            if key in _PER_EPISODE or key in values:
                values[key] = np.array(values[key], dtype).reshape(values["episode_count"])
        seconds = decode(content["seconds_per_action"])
        return EvalResult(values, content["settings"], seconds, content["start_digests"])
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"The result {path} is damaged ({error!r}).") from error


def _last_values(values: list[Any]) -> np.ndarray:
    """One array, with NaN where an episode never gave a numeric key."""
    array = stack(values)
    absent = [value is None for value in values]
    if any(absent) and array.dtype.kind in "biu":
        array = array.astype(np.float64)
        array[absent] = np.nan
    return array
