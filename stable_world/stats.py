"""Intervals and tests, as pure functions of counts and arrays. Rates are in percent."""

import math
from statistics import NormalDist


def wilson_interval(successes: int, count: int, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval for a success rate, in percent."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (successes + z**2 / 2) / (count + z**2)
    half = z * math.sqrt(successes * (count - successes) / count + z**2 / 4) / (count + z**2)
    low = 0.0 if successes == 0 else 100 * (centre - half)
    return low, 100.0 if successes == count else 100 * (centre + half)
