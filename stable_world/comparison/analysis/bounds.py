"""The ends that a metric cannot pass, and so neither can an interval of its mean."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stable_world import stats

#: The key of successes that are not those of single episodes: in percent, or as a logged share.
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
    def of(cls, sides: Sequence[np.ndarray], key: str, known: stats.Interval) -> "Bounds":
        """Unless both ends are ``known``, they are read from the values of every policy."""
        if math.isfinite(known[1]):
            return cls(*known)
        parts = [each[~np.isnan(each)] for each in sides]
        seen, fewest = np.concatenate(parts), min(map(len, parts))
        least, most = float(seen.min(initial=math.inf)), float(seen.max(initial=-math.inf))
        if key == RATE:
            return cls(0, 1 if 0 < most <= 1 else 100)
        is_open = key in ("return", "")  # A normalized score has no key.
        if not is_open and fewest >= _OF_CREDIT and least >= 0 and (0 < most <= 1 or most == 100):
            return cls(0, math.ceil(most))  # Partial credit.
        if fewest < _OF_ANY or least == most:
            return cls(*known)
        low, high = 0 if least >= 0 else -math.inf, 0 if most <= 0 else math.inf
        if least < 0 and (seen == least).sum() >= _AT_A_LIMIT:
            low = least
        return cls(low, most if (seen == most).sum() >= _AT_A_LIMIT else high)

    @property
    def of_difference(self) -> "Bounds":
        return Bounds(self.low - self.high, self.high - self.low)

    def clip(self, interval: Sequence[float]) -> list[float]:
        return list(stats.clipped(interval, (self.low, self.high)))
