"""Intervals and tests, as pure functions of counts and arrays.

Rates are in percent, and differences are variant minus reference, in percentage points. SciPy is
imported where it is used, since recording and evaluating never need it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from stable_world.errors import UsageError

ALPHA = 0.05
Interval = tuple[float, float]
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


@dataclass(frozen=True)
class PairedDifference:
    """Two policies on the same episodes. The interval is at 95%."""

    difference: float
    interval: Interval
    p_value: float
    only_reference: int
    only_variant: int


def wilson_interval(successes: float, count: float, confidence: float = 0.95) -> Interval:
    """Wilson's score interval for a success rate."""
    if count <= 0 or not 0 <= successes <= count:
        raise UsageError(f"{successes} successes in {count} episodes is not a rate.")
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (successes + z**2 / 2) / (count + z**2)
    half = z * math.sqrt(successes * (count - successes) / count + z**2 / 4) / (count + z**2)
    low = 0.0 if successes == 0 else 100 * (centre - half)
    return low, 100.0 if successes == count else 100 * (centre + half)


def rate_interval(successes: Any, clusters: Any = None) -> Interval:
    """Wilson's interval. Outcomes that share a cluster count for as much as they are worth."""
    values = _outcomes("successes", successes)
    rate, count = float(values.mean()), float(len(values))
    if clusters is not None:
        residuals = np.bincount(_numbered(clusters, len(values)), values - rate)
        groups = len(residuals)
        if groups == 1 or rate in (0, 1):
            count = groups
        elif variance := groups / (groups - 1) * float(residuals @ residuals) / count**2:
            count = min(count, rate * (1 - rate) / variance)
    return wilson_interval(rate * count, count)


def mean_interval(values: Any, clusters: Any = None) -> tuple[float, Interval]:
    """The mean and its t interval, over the clusters' means if there are clusters."""
    from scipy.special import stdtrit

    units = _units(np.asarray(values, float), clusters)
    mean, half = float(units.mean()), math.inf
    if len(units) > 1:
        half = float(stdtrit(len(units) - 1, 1 - ALPHA / 2) * _standard_error(units))
    return mean, (mean - half, mean + half)


def paired_difference(reference: Any, variant: Any, *, clusters: Any = None) -> PairedDifference:
    """Compare two boolean arrays by the mid-p McNemar test, with Tango's interval.

    ``clusters`` labels pairs that belong together, such as starts from one recorded episode. The
    test is then a t test on each cluster's mean difference.
    """
    from scipy.special import stdtr

    gains = _gains(reference, variant)
    lost, won = int((gains < 0).sum()), int((gains > 0).sum())
    units = _units(gains, clusters)
    mean = float(units.mean())
    if clusters is None:
        (low, high), p_value = tango_interval(lost, won, len(gains)), mid_p(lost, won)
    elif np.ptp(units) > 1e-12:
        low, high = mean_interval(100 * units)[1]
        p_value = float(2 * stdtr(len(units) - 1, -abs(mean) / _standard_error(units)))
    else:  # With no spread a t test would claim certainty, so each cluster is one pair.
        signs = int((units < 0).sum()), int((units > 0).sum())
        (low, high), p_value = tango_interval(*signs, len(units)), mid_p(*signs)
        low, high = min(low, low * abs(mean)), max(high, high * abs(mean))
    return PairedDifference(100 * mean, (max(low, -100), min(high, 100)), p_value, lost, won)


def mid_p(only_reference: int, only_variant: int) -> float:
    """The two-sided mid-p McNemar test."""
    from scipy.special import bdtr

    fewer, count = min(only_reference, only_variant), only_reference + only_variant
    if not count:
        return 1.0
    below = bdtr(fewer - 1, count, 0.5) if fewer else 0.0
    return min(1.0, float(bdtr(fewer, count, 0.5) + below))


def tango_interval(only_reference: int, only_variant: int, count: int) -> Interval:
    """Tango's score interval for a paired difference."""

    def upper(lost: int, won: int) -> float:
        from scipy.optimize import brentq

        def excess(delta: float) -> float:
            # The likeliest share of lost pairs, if the true difference were delta.
            slope = -lost - won + (2 * count - won + lost) * delta
            root = math.sqrt(max(0, slope**2 + 8 * count * lost * delta * (1 - delta)))
            variance = count * ((root - slope) / (2 * count) + delta * (1 - delta))
            return count * delta - (won - lost) - _Z * math.sqrt(max(0, variance))

        return 100.0 if won == count else 100 * brentq(excess, (won - lost) / count + 1e-12, 1)

    return -upper(only_variant, only_reference), upper(only_reference, only_variant)


def anytime_p_values(reference: Any, variant: Any) -> np.ndarray:
    """A p-value after each pair, which holds wherever one chooses to stop."""
    from scipy.special import betaln

    gains = _gains(reference, variant)
    lost, won = np.cumsum(gains < 0), np.cumsum(gains > 0)
    log_evidence = (lost + won) * math.log(2) + betaln(lost + 1, won + 1)
    return np.exp(-np.maximum(log_evidence, 0))


def holm(p_values: Any) -> np.ndarray:
    """Holm's adjustment of the p-values along the last axis."""
    values = np.asarray(p_values, float)
    order = values.argsort(-1)
    scaled = np.take_along_axis(values, order, -1) * np.arange(values.shape[-1], 0, -1)
    adjusted = np.empty_like(values)
    np.put_along_axis(adjusted, order, np.maximum.accumulate(scaled, -1).clip(max=1), -1)
    return adjusted


def safe_stop(reference: Any, variants: Sequence[Any]) -> int | None:
    """The first number of pairs after which every variant is decided, if there is one."""
    p_values = np.stack([anytime_p_values(reference, variant) for variant in variants], -1)
    decided = (holm(p_values) <= ALPHA).all(-1)
    return int(decided.argmax()) + 1 if decided.any() else None


def pairs_needed(difference: float, disagreement: float, alpha: float = ALPHA) -> int:
    """About how many pairs show a difference with 80% power, by Connor's formula.

    ``disagreement`` is the percentage of pairs in which the two policies differ.
    """
    gap, normal = abs(difference) / 100, NormalDist()
    share = max(disagreement / 100, gap)
    spread = normal.inv_cdf(1 - alpha / 2) * math.sqrt(share)
    return math.ceil(((spread + normal.inv_cdf(0.8) * math.sqrt(share - gap**2)) / gap) ** 2)


def _outcomes(name: str, given: Any) -> np.ndarray:
    values = np.asarray(given)
    if values.ndim != 1 or not values.size or not np.isin(values, (0, 1)).all():
        raise UsageError(f"{name} must hold one true or false for each episode, not {given!r}.")
    return values.astype(float)


def _gains(reference: Any, variant: Any) -> np.ndarray:
    first, second = _outcomes("reference", reference), _outcomes("variant", variant)
    if len(first) != len(second):
        raise UsageError(f"Pairs need the same episodes, not {len(first)} and {len(second)}.")
    return second - first


def _numbered(clusters: Any, count: int) -> np.ndarray:
    if np.shape(clusters) != (count,):
        raise UsageError(f"clusters needs {count} labels, one for each episode.")
    return np.unique(clusters, return_inverse=True)[1]


def _units(values: np.ndarray, clusters: Any) -> np.ndarray:
    """The values that are independent of each other."""
    if clusters is None:
        return values
    numbers = _numbered(clusters, len(values))
    return np.bincount(numbers, values) / np.bincount(numbers)


def _standard_error(units: np.ndarray) -> float:
    return float(units.std(ddof=1)) / math.sqrt(len(units))
