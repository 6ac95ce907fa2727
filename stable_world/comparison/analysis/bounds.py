"""The ends that a metric cannot pass, and so neither can an interval of its mean."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

#: The key of successes in percent that are not those of single episodes.
RATE = "success_rate"
#: So many episodes with exactly the most extreme value show a limit, such as that of the steps.
_AT_A_LIMIT = 3
#: Fewer values of a policy too often keep to a bound, of either kind, that its true mean is beyond.
_OF_CREDIT, _OF_ANY = 5, 10


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float

    @classmethod
    def of(cls, sides: Sequence[np.ndarray], key: str) -> "Bounds":
        """A rate's are known. Any other metric's are read from the values of every policy."""
        if key in ("success", RATE):
            return cls(0, 100)
        parts = [each[~np.isnan(each)] for each in sides]
        known, fewest = np.concatenate(parts), min(map(len, parts))
        least, most = float(known.min(initial=math.inf)), float(known.max(initial=-math.inf))
        is_open = key in ("return", "")  # A normalized score has no key.
        if not is_open and fewest >= _OF_CREDIT and least >= 0 and (0 < most <= 1 or most == 100):
            return cls(0, math.ceil(most))  # Partial credit.
        if fewest < _OF_ANY or least == most:
            return cls(0 if key in ("length", "steps_to_success") else -math.inf, math.inf)
        low, high = 0 if least >= 0 else -math.inf, 0 if most <= 0 else math.inf
        if least < 0 and (known == least).sum() >= _AT_A_LIMIT:
            low = least
        return cls(low, most if (known == most).sum() >= _AT_A_LIMIT else high)

    @property
    def of_difference(self) -> "Bounds":
        return Bounds(self.low - self.high, self.high - self.low)

    def clip(self, interval: Sequence[float]) -> list[float]:
        """One without an end stays so: the bounds alone would pass for a finding."""
        clipped = np.clip(interval, self.low, self.high)
        return np.where(np.isinf(interval), interval, clipped).tolist()
