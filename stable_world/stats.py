"""Intervals and tests, as pure functions of counts and arrays.

Rates are in percent, and differences are variant minus reference, in percentage points. SciPy is
imported where it is used, since recording and evaluating never need it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from stable_world.errors import UsageError

__all__ = [
    "PairedDifference",
    "holm",
    "mean_interval",
    "paired_difference",
    "rate_interval",
    "wilson_interval",
]
ALPHA = 0.05
Interval = tuple[float, float]
#: One for each episode. Those that share a label are one cluster.
Labels = ArrayLike | None
#: That of scores which do not show how far others could lie: a single one, or equal ones.
ANYTHING = -math.inf, math.inf
#: Is shown in place of an interval without an end.
NO_INTERVAL = "no interval"
#: So many standard errors make half of a 95% interval.
Z = NormalDist().inv_cdf(1 - ALPHA / 2)


@dataclass(frozen=True)
class PairedDifference:
    """How a variant differs from the reference.

    Attributes:
        difference: Variant minus reference, in percentage points for rates.
        interval: The difference's 95% interval, as ``(low, high)``.
        p_value: The two-sided p-value against no difference.
        only_reference: The pairs in which the reference did better, or 0 if there are no pairs.
        only_variant: The pairs in which the variant did better, or 0 if there are no pairs.
    """

    difference: float
    interval: Interval
    p_value: float
    only_reference: int
    only_variant: int

    def scaled(self, factor: float) -> "PairedDifference":
        """The same in other units.

        :meta private:
        """
        interval = factor * self.interval[0], factor * self.interval[1]
        return replace(self, difference=factor * self.difference, interval=interval)


def wilson_interval(successes: float, count: float, confidence: float = 0.95) -> Interval:
    """Give Wilson's score interval for a success rate, from counts.

    Args:
        successes: How many episodes succeeded.
        count: How many episodes there were.
        confidence: The interval's level, between 0 and 1.

    Returns:
        ``(low, high)`` in percent.

    Raises:
        UsageError: ``count`` is not positive, or ``successes`` is not from 0 to ``count``.

    Example:
        >>> [round(end, 1) for end in sw.stats.wilson_interval(40, 50)]
        [67.0, 88.8]
    """
    if count <= 0 or not 0 <= successes <= count:
        raise UsageError(f"{successes} successes in {count} episodes is not a rate.")
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (successes + z**2 / 2) / (count + z**2)
    half = z * math.sqrt(successes * (count - successes) / count + z**2 / 4) / (count + z**2)
    low = 0.0 if successes == 0 else 100 * (centre - half)
    return low, 100.0 if successes == count else 100 * (centre + half)


def rate_interval(successes: ArrayLike, clusters: Labels = None) -> Interval:
    """Give Wilson's 95% interval for a success rate, from each episode's outcome.

    Args:
        successes: True or false for each episode, of shape ``(episodes,)``.
        clusters: A label for each episode. Episodes with one label belong together, such as starts
            from one recorded episode. The more alike they are, the wider the interval.

    Returns:
        ``(low, high)`` in percent.

    Raises:
        UsageError: An outcome is neither true nor false, or ``clusters`` has another length.
    """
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


def mean_interval(values: ArrayLike, clusters: Labels = None) -> tuple[float, Interval]:
    """Give a mean and its 95% t interval.

    Args:
        values: A number for each episode, of shape ``(episodes,)``.
        clusters: A label for each episode. Episodes with one label count as one, by their mean.

    Returns:
        ``(mean, (low, high))``. If the values or clusters are all equal, the interval is infinite.

    Raises:
        UsageError: ``clusters`` has another length than ``values``.
    """
    units = cluster_means(np.asarray(values, float), clusters)
    mean = float(units.mean())
    return mean, t_test(mean, _standard_error(units), len(units) - 1)[0]


def t_test(mean: float, error: float, freedom: float) -> tuple[Interval, float]:
    """The t interval of an estimate with this standard error, and its p-value against 0."""
    from scipy.special import stdtr, stdtrit

    if not freedom:
        return ANYTHING, 1.0
    half = float(stdtrit(freedom, 1 - ALPHA / 2) * error)
    p_value = float(2 * stdtr(freedom, -abs(mean) / error)) if error else math.nan
    return (mean - half, mean + half) if half > 1e-12 * abs(mean) else ANYTHING, p_value


def share_interval(share: float, error: float, freedom: float, runs: int) -> Interval:
    """Wilson's interval of a share from 0 to 1, for as many trials as would give this error.

    Where the ``runs`` all agree, each counts as one trial.
    """
    if not freedom:
        return 0.0, 1.0
    share, count = min(1.0, max(0.0, share)), float(runs)
    if error > 1e-9 < share * (1 - share):
        count = share * (1 - share) * (Z / t_test(0, error, freedom)[0][1]) ** 2
    low, high = wilson_interval(share * count, count)
    return low / 100, high / 100


def independent_difference(
    reference: tuple[float, Interval], variant: tuple[float, Interval]
) -> PairedDifference:
    """Compare two estimates by their intervals alone, as Newcombe does for rates."""
    (first, (first_low, first_high)), (second, (second_low, second_high)) = reference, variant
    gap = second - first
    below = math.hypot(second - second_low, first_high - first)
    above = math.hypot(second_high - second, first - first_low)
    p_value = 2 * NormalDist().cdf(-Z * abs(gap) / (below if gap > 0 else above)) if gap else 1.0
    return PairedDifference(gap, (gap - below, gap + above), p_value, 0, 0)


def estimate(values: ArrayLike, clusters: Labels = None, top: float = 1) -> tuple[float, Interval]:
    """The mean of the values that are not NaN, and an interval that allows for their clusters.

    Values that are all 0 or ``top`` are a rate, and get Wilson's interval.
    """
    numbers = np.asarray(values, float)
    if not (known := ~np.isnan(numbers)).any():
        return math.nan, (math.nan, math.nan)
    labels = np.arange(len(numbers)) if clusters is None else np.asarray(clusters)
    numbers, labels, mean = numbers[known], labels[known], float(numbers[known].mean())
    if is_yes_or_no(numbers, top):
        low, high = rate_interval(numbers / top, None if clusters is None else labels)
        return mean, (low / (100 / top), high / (100 / top))
    shares = _residual_shares(numbers, _numbered(labels, len(labels)))
    return mean, t_test(mean, float(np.linalg.norm(shares)), len(shares) - 1)[0]


def clipped(interval: Sequence[float], bounds: Interval) -> Interval:
    """One without an end stays so: the bounds alone would pass for a finding."""
    low, high = np.where(np.isinf(interval), interval, np.clip(interval, *bounds)).tolist()
    return low, high


def span(interval: Sequence[float], show: Callable[[float], str]) -> str:
    """An interval for a table, with each end as ``show`` writes it."""
    return NO_INTERVAL if any(map(math.isinf, interval)) else " to ".join(map(show, interval))


def interval_words(interval: Sequence[float], show: Callable[[float], str]) -> str:
    """The same for a sentence."""
    text = span(interval, show)
    return text if text == NO_INTERVAL else f"95% interval {text}"


def is_yes_or_no(values: ArrayLike, top: float = 1) -> bool:
    """Whether every value is 0 or ``top``."""
    return bool(np.isin(values, (0, top)).all())


def lost_and_won(gains: np.ndarray) -> tuple[int, int]:
    return int((gains < 0).sum()), int((gains > 0).sum())


def shared_labels(labels: Sequence[int] | Sequence[str] | np.ndarray) -> np.ndarray | None:
    """The labels as clusters, if any of them comes more than once."""
    return np.asarray(labels) if len(set(labels)) < len(labels) else None


def paired_mean_difference(
    reference: ArrayLike, variant: ArrayLike, *, clusters: Labels = None
) -> PairedDifference:
    """Compare a number for each episode by the paired t test, on the clusters' means if any."""
    gains = np.asarray(variant, float) - np.asarray(reference, float)
    units = cluster_means(gains, clusters)
    mean = float(units.mean())
    interval, p_value = t_test(mean, _standard_error(units), len(units) - 1)
    if not np.ptp(units) > 1e-12 * abs(mean):  # A t test would claim certainty: only signs count.
        p_value = mid_p(*lost_and_won(units))
    return PairedDifference(mean, interval, p_value, *lost_and_won(gains))


def difference_by_start(
    reference: ArrayLike, variant: ArrayLike, starts: tuple[np.ndarray, np.ndarray], top: float = 1
) -> PairedDifference:
    """Compare episodes whose starts repeat, and need not be the same for both policies.

    This is a t test of the difference of the means, with each start as one cluster.
    """
    sides = np.asarray(reference, float), np.asarray(variant, float)
    gains, size = sides[1] - sides[0], len(sides[0])
    mean, counts = float(gains.mean()), lost_and_won(gains)
    numbers = np.split(_numbered(np.concatenate(starts), 2 * size), 2)
    groups = min(len(set(each)) for each in numbers)
    first, second = (
        _residual_shares(side, own, 2 * size) for side, own in zip(sides, numbers, strict=True)
    )
    error = float(np.linalg.norm(second - first))
    if groups == 1 or error > 1e-12 * abs(mean):
        return PairedDifference(mean, *t_test(mean, error, groups - 1), *counts)
    signs = groups * (mean < 0), groups * (mean > 0)  # With no spread, each start is one pair.
    low, high = np.multiply(tango_interval(*signs, groups), top / 100).tolist()
    interval = (low, high) if is_yes_or_no(sides, top) else ANYTHING
    return PairedDifference(mean, interval, mid_p(*signs), *counts)


def paired_difference(
    reference: ArrayLike, variant: ArrayLike, *, clusters: Labels = None
) -> PairedDifference:
    """Compare two policies' successes on the same episodes.

    The test is the mid-p McNemar test, and the interval is Tango's.

    Args:
        reference: True or false for each episode, of shape ``(episodes,)``.
        variant: The other policy's outcomes of the same episodes, in the same order.
        clusters: A label for each episode. Episodes with one label belong together, such as starts
            from one recorded episode. The test is then a t test on each cluster's mean difference.

    Returns:
        Variant minus reference in percentage points, with its 95% interval and its p-value.

    Raises:
        UsageError: An outcome is neither true nor false, or the lengths differ.

    Example:
        >>> found = sw.stats.paired_difference([1, 0, 0, 1, 0, 0, 0, 0], [1] * 8)
        >>> found.difference, round(found.p_value, 3)
        (75.0, 0.016)
    """
    first, second = _outcomes("reference", reference), _outcomes("variant", variant)
    if len(first) != len(second):
        raise UsageError(f"Pairs need the same episodes, not {len(first)} and {len(second)}.")
    gains = second - first
    lost, won = lost_and_won(gains)
    units = cluster_means(gains, clusters)
    mean = float(units.mean())
    if clusters is None:
        (low, high), p_value = tango_interval(lost, won, len(gains)), mid_p(lost, won)
    elif np.ptp(units) > 1e-12:
        (low, high), p_value = t_test(100 * mean, 100 * _standard_error(units), len(units) - 1)
    else:  # With no spread a t test would claim certainty, so each cluster is one pair.
        signs = lost_and_won(units)
        (low, high), p_value = tango_interval(*signs, len(units)), mid_p(*signs)
        low, high = min(low, low * abs(mean)), max(high, high * abs(mean))
    return PairedDifference(100 * mean, (max(low, -100), min(high, 100)), p_value, lost, won)


def unpaired_difference(reference: ArrayLike, variant: ArrayLike) -> PairedDifference:
    """Compare two sets of outcomes by Fisher's mid-p test, with Newcombe's interval."""
    first, second = _outcomes("reference", reference), _outcomes("variant", variant)
    rates = ((100 * float(each.mean()), rate_interval(each)) for each in (first, second))
    p_value = _fisher_mid_p(int(first.sum()), len(first), int(second.sum()), len(second))
    return replace(independent_difference(*rates), p_value=p_value)


def unpaired_mean_difference(reference: ArrayLike, variant: ArrayLike) -> PairedDifference:
    """Compare two sets of scores by Welch's t test, or by Student's if that is less sure.

    Welch's alone errs too often where a few skewed scores stand against many.
    """
    sides = np.asarray(reference, float), np.asarray(variant, float)
    gap, sizes = float(sides[1].mean() - sides[0].mean()), np.array([len(each) for each in sides])
    if sizes.min() == 1:
        return PairedDifference(gap, ANYTHING, 1.0, 0, 0)
    if not any(map(np.ptp, sides)):  # A t test would claim certainty: only the order counts.
        differ = sides[0][0] != sides[1][0]
        p_value = _fisher_mid_p(0, sizes[0], sizes[1], sizes[1]) if differ else 1.0
        return PairedDifference(gap, ANYTHING, p_value, 0, 0)
    variances = np.array([each.var(ddof=1) for each in sides])
    shares, freedom = variances / sizes, int(sizes.sum()) - 2
    welch = t_test(gap, shares.sum() ** 0.5, shares.sum() ** 2 / (shares**2 / (sizes - 1)).sum())
    student = t_test(gap, (variances @ (sizes - 1) / freedom * (1 / sizes).sum()) ** 0.5, freedom)
    interval = min(welch[0], student[0])
    return PairedDifference(gap, interval, max(welch[1], student[1]), 0, 0)


def mid_p(only_reference: int, only_variant: int) -> float:
    """The two-sided mid-p McNemar test."""
    from scipy.special import bdtr

    fewer, count = min(only_reference, only_variant), only_reference + only_variant
    if not count:
        return 1.0
    below = bdtr(fewer - 1, count, 0.5) if fewer else 0.0
    return min(1.0, float(bdtr(fewer, count, 0.5) + below))


def tango_interval(only_reference: int, only_variant: int, count: int, z: float = Z) -> Interval:
    """Tango's score interval for a paired difference."""

    def upper(lost: int, won: int) -> float:
        from scipy.optimize import brentq

        def excess(delta: float) -> float:
            # The likeliest share of lost pairs, if the true difference were delta.
            slope = -lost - won + (2 * count - won + lost) * delta
            root = math.sqrt(max(0, slope**2 + 8 * count * lost * delta * (1 - delta)))
            variance = count * ((root - slope) / (2 * count) + delta * (1 - delta))
            return count * delta - (won - lost) - z * math.sqrt(max(0, variance))

        return 100.0 if won == count else 100 * brentq(excess, (won - lost) / count + 1e-12, 1)

    return -upper(only_variant, only_reference), upper(only_reference, only_variant)


def holm(p_values: ArrayLike) -> np.ndarray:
    """Correct p-values for the number of tests, by Holm's method.

    Args:
        p_values: Of shape ``(..., tests)``. The last axis is one family of tests.

    Returns:
        The corrected p-values, in the same shape and order. If you act on those of at most 0.05,
        the chance of any false finding in the family is at most 5%.
    """
    values = np.asarray(p_values, float)
    order = values.argsort(-1)
    scaled = np.take_along_axis(values, order, -1) * np.arange(values.shape[-1], 0, -1)
    adjusted = np.empty_like(values)
    np.put_along_axis(adjusted, order, np.maximum.accumulate(scaled, -1).clip(max=1), -1)
    return adjusted


def pairs_needed(difference: float, disagreement: float, alpha: float = ALPHA) -> int:
    """About how many pairs show a difference with 80% power, by Connor's formula.

    ``disagreement`` is the percentage of pairs in which the two policies differ.
    """
    gap, normal = abs(difference) / 100, NormalDist()
    share = max(disagreement / 100, gap)
    spread = normal.inv_cdf(1 - alpha / 2) * math.sqrt(share)
    pairs = ((spread + normal.inv_cdf(0.8) * math.sqrt(share - gap**2)) / gap) ** 2
    return math.ceil(max(pairs, -math.log2(alpha)))  # Fewer wins in a row could be luck.


def means_needed(difference: float, margin: float, count: int, alpha: float = ALPHA) -> int:
    """About how many pairs show a difference of means with 80% power.

    ``margin`` is half the width of the interval that ``count`` pairs gave.
    """
    normal = NormalDist()
    reach = normal.inv_cdf(1 - alpha / 2) + normal.inv_cdf(0.8)
    return math.ceil(count * (reach * margin / Z / difference) ** 2)


def _fisher_mid_p(first: int, first_count: int, second: int, second_count: int) -> float:
    from scipy.special import betaln, softmax

    total = first + second
    splits = np.arange(max(0, total - second_count), min(total, first_count) + 1)
    chances = softmax(
        -betaln(splits + 1, first_count - splits + 1)
        - betaln(total - splits + 1, second_count - total + splits + 1)
    )
    tail = min(chances[splits < first].sum(), chances[splits > first].sum())
    return min(1.0, float(2 * tail + chances[first - splits[0]]))


def _residual_shares(values: np.ndarray, numbers: np.ndarray, length: int = 0) -> np.ndarray:
    """What each cluster adds to the error of the mean. Their squares sum to its variance."""
    groups = len(set(numbers.tolist()))
    sums = np.bincount(numbers, values - values.mean(), length)
    return sums / len(values) * math.sqrt(groups / max(1, groups - 1))


def _outcomes(name: str, given: ArrayLike) -> np.ndarray:
    values = np.asarray(given)
    if values.ndim != 1 or not values.size or not np.isin(values, (0, 1)).all():
        raise UsageError(f"{name} must hold one true or false for each episode, not {given!r}.")
    return values.astype(float)


def _numbered(clusters: ArrayLike, count: int) -> np.ndarray:
    if np.shape(clusters) != (count,):
        raise UsageError(f"clusters needs {count} labels, one for each episode.")
    return np.unique(clusters, return_inverse=True)[1]


def cluster_means(values: np.ndarray, clusters: Labels) -> np.ndarray:
    """The values that are independent of each other."""
    if clusters is None:
        return values
    numbers = _numbered(clusters, len(values))
    return np.bincount(numbers, values) / np.bincount(numbers)


def _standard_error(units: np.ndarray) -> float:
    return float(units.std(ddof=1)) / math.sqrt(len(units)) if len(units) > 1 else math.inf
