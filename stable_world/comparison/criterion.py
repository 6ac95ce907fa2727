"""What a comparison's verdicts follow, and how it is put into words."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from stable_world.comparison.findings import TONES, Verdict
from stable_world.comparison.scores import Scores, key_of
from stable_world.jobs.evaluate.metrics import Metric, as_metric
from stable_world.jobs.evaluate.result import EvalResult
from stable_world.pages import Tone

_BY_TERMINATION = {"success": "terminated", "steps_to_success": "steps to termination"}


@dataclass(frozen=True)
class Criterion:
    metric: Metric
    #: False if the rates count terminations, which nobody said are successes.
    defines_success: bool
    #: Whether termination decides only because nothing else tells the policies apart.
    is_last_resort: bool = False
    #: Whether each scenario's reference scores count as 0 and 1.
    is_normalized: bool = False

    @classmethod
    def choose(cls, asked: Metric | None, results: Iterable[EvalResult | Scores]) -> "Criterion":
        """The metric asked for; else success, if anybody defined it; else the return."""
        scores = [Scores.of(result) for result in results]
        defined = all(each.defines_success for each in scores)
        if asked is not None or defined or scores[0].unit == "tasks":
            return cls(asked or as_metric("success"), defined)
        returns = np.concatenate([each["return"] for each in scores])
        if len(np.unique(returns[~np.isnan(returns)])) > 1:
            return cls(as_metric("return"), False)
        return cls(as_metric("success"), False, is_last_resort=True)

    @property
    def is_rate(self) -> bool:
        return self.metric.value == "success"

    @property
    def key(self) -> str:
        """Where ``Scores`` hold the values. No metric has an empty name."""
        return "" if self.is_normalized else key_of(self.metric)

    @property
    def name(self) -> str:
        name = self.metric.name
        name = name if self.defines_success else _BY_TERMINATION.get(name, name)
        return f"normalized {name}" if self.is_normalized else name

    @property
    def sign(self) -> int:
        """Turns a difference into a gain."""
        return 1 if self.metric.higher_is_better else -1

    @property
    def title(self) -> str:
        rates = "Success rates" if self.defines_success else "Termination rates"
        return rates if self.is_rate else f"Mean {self.name}"

    @property
    def quantity(self) -> str:
        rate = f"rate of {'success' if self.defines_success else 'termination'}"
        return rate if self.is_rate else f"mean {self.name}"

    @property
    def unit(self) -> str:
        """Of a difference."""
        return "points" if self.is_rate else self.name

    def number(self, value: float, sign: str = "") -> str:
        """Points to one decimal. Other metrics have any scale, so keep three digits or more."""
        form = ".1f" if self.is_rate else ",.0f" if abs(value) >= 100 else "#.3g"
        return "-" if math.isnan(value) else f"{value:{sign}z{form}}".rstrip(".")

    def amount(self, value: float, sign: str = "", points: str = "points") -> str:
        return self.number(value, sign) + f" {points}" * self.is_rate

    def span(self, interval: Sequence[float], sign: str = "") -> str:
        return " to ".join(self.number(end, sign) for end in interval)

    def tone(self, verdict: Verdict) -> Tone:
        return "plain" if self.is_last_resort else TONES[verdict]
