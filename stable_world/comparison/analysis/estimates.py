"""A method's mean, and its difference from another, by the test that suits their scores.

Each side is the ``Results`` of one policy, in order of scenario and then of run.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from stable_world import stats
from stable_world.comparison.analysis import aggregates
from stable_world.comparison.analysis.findings import Test
from stable_world.comparison.analysis.published import is_published
from stable_world.comparison.sequential import Look, after_stop
from stable_world.evaluate.means import (
    estimated,
    has_values,
    known_of,
    only_rows,
    places_of,
    sample_of,
)
from stable_world.evaluate.results import Results, Scores
from stable_world.evaluate.variance import mean_and_error, summed

_UNKNOWN = math.nan, math.nan


@dataclass(frozen=True)
class Contrast:
    found: stats.PairedDifference
    test: Test
    #: The episodes that count, on the side that has fewer.
    compared: int
    is_paired: bool


def mean_of(
    side: Results, key: str, aggregate: aggregates.Aggregate | None = None
) -> tuple[float, stats.Interval]:
    """Or an ``aggregate`` of the runs' scores, such as their median, which a paper cannot give."""
    if aggregate and is_published(side):
        return math.nan, _UNKNOWN
    estimator = partial(aggregates.value_and_error, aggregate) if aggregate else mean_and_error
    return after_stop(side, key, *estimated(side, key, estimator))


def improvement(
    reference: Results, variant: Results, key: str, sign: int
) -> tuple[float, stats.Interval]:
    """The probability of improvement. ``sign`` turns a difference into a gain."""
    sides = compared(reference, variant, key)[:2]
    if any(is_published(each) or not has_values(each) for each in sides):
        return math.nan, _UNKNOWN
    before, after = (sample_of(side, key, number, sign) for number, side in enumerate(sides))
    found = aggregates.value_and_error(aggregates.probability_of_improvement, after, before)
    share, error, freedom = map(float, found)
    return share, stats.share_interval(share, error, freedom, min(map(runs_of, sides)))


def runs_of(side: Results) -> int:
    """The most training runs that a scenario has."""
    return max(Counter(cell.scenario for cell in side).values())


def run_means(side: Results, key: str) -> np.ndarray:
    """``(runs, scenarios)``, with NaN where a run has no score."""
    runs, scenarios = places_of(side)
    means = np.full((runs.max() + 1, scenarios.max() + 1), np.nan)
    cells = known_of(side, key).values()
    means[runs, scenarios] = [each[key].mean() if len(each) else np.nan for each in cells]
    return means


def verdict_contrast(
    reference: Results, variant: Results, key: str, limits: Sequence[float] = ()
) -> Contrast:
    """A contrast that holds however the episodes without a known value would have gone.

    That is within the ``limits``, or else within the values that their scenario has.
    """

    def tested(first: Results, second: Results) -> Contrast:
        return contrast(first, second, key, as_verdict=True)

    main, cells = tested(reference, variant), [*reference.values(), *variant.values()]
    if not main.compared or not any(cell.unknown(key).size for cell in cells):
        return main
    if any(cell.failed_without(key).size for cell in cells):  # No value seen is bad enough.
        return replace(main, found=replace(main.found, interval=stats.ANYTHING, p_value=1.0))
    both = Results({**reference, **variant}).by("scenario")
    limits = (0, 100) if key == "success" else limits
    seen = {name: limits or each.column(key) for name, each in both.items()}

    def filled(side: Results, end: Callable[[ArrayLike], float]) -> Results:
        return side.map(lambda c, each: each.filled(key, each.unknown(key), end(seen[c.scenario])))

    worst = tested(filled(reference, np.nanmax), filled(variant, np.nanmin)).found
    best = tested(filled(reference, np.nanmin), filled(variant, np.nanmax)).found
    ends = [end for each in (main.found, worst, best) for end in each.interval]
    is_same_way = worst.difference * best.difference > 0
    p_value = max(main.found.p_value, worst.p_value, best.p_value) if is_same_way else 1.0
    return replace(
        main, found=replace(main.found, interval=(min(ends), max(ends)), p_value=p_value)
    )


def contrast(
    reference: Results, variant: Results, key: str, *, as_verdict: bool = False
) -> Contrast:
    """Variant minus reference. With ``as_verdict``, values of only 0 and 1 are a rate."""
    look = Look.of(reference)
    reference, variant, is_paired = compared(reference, variant, key)
    if not (has_values(reference) and has_values(variant)):
        return Contrast(stats.PairedDifference(math.nan, _UNKNOWN, 1.0, 0, 0), "paired t", 0, False)
    count = min(sum(map(len, side.values())) for side in (reference, variant))
    if look is not None:
        return Contrast(look.between(reference, variant, key), "sequential", count, is_paired)
    if not is_paired and (apart := _apart(reference, variant, key)):
        return Contrast(*apart, count, False)
    if len(reference) > 1 or len(variant) > 1:
        has_runs = runs_of(reference) > 1 or runs_of(variant) > 1
        test: Test = "Welch t on runs" if has_runs else "t over scenarios"
        return Contrast(_across_cells(reference, variant, key), test, count, is_paired)

    one, other = reference.first, variant.first
    first, second, clusters, top = one[key], other[key], one.clusters, reference.top(key)
    is_rate = key == "success" or (as_verdict and stats.is_yes_or_no(np.r_[first, second], top))
    if is_paired and clusters is not None and one.unit != "tasks" and not one.ignores_seed:
        _, firsts, numbers = np.unique(clusters, return_index=True, return_inverse=True)
        if all(np.array_equal(each, each[firsts][numbers]) for each in (first, second)):
            once = np.sort(firsts)  # The others are copies, and add nothing.
            first, second, clusters, count = first[once], second[once], None, len(once)
    ignores_seed = one.ignores_seed or other.ignores_seed
    if not is_paired and (one.clusters is not None or other.clusters is not None):
        found, test = _across_cells(reference, variant, key), "Welch t"
    elif is_paired and ignores_seed and one.start_digests and other.start_digests:
        starts = np.array(one.start_digests), np.array(other.start_digests)
        found, test = stats.difference_by_start(first, second, starts, top), "t by start"
    else:
        found, test = _plain_test(first, second, top if is_rate else None, is_paired, clusters)
    return Contrast(found, test, count, is_paired)


def _plain_test(
    first: np.ndarray,
    second: np.ndarray,
    top: float | None,
    is_paired: bool,
    clusters: stats.Labels = None,
) -> tuple[stats.PairedDifference, Test]:
    """Of two lists of values. ``top`` is what a success counts as, if they are of a rate."""
    if not is_paired:
        if top is None:
            return stats.unpaired_mean_difference(first, second), "Welch t"
        found = stats.unpaired_difference(first / top, second / top)
        return found.scaled(top / 100), "mid-p Fisher"
    if top is None:
        found = stats.paired_mean_difference(first, second, clusters=clusters)
        return found, "paired t" if clusters is None else "clustered t"
    found = stats.paired_difference(first / top, second / top, clusters=clusters)
    return found.scaled(top / 100), "mid-p McNemar" if clusters is None else "clustered t"


def _apart(one: Results, other: Results, key: str) -> tuple[stats.PairedDifference, Test] | None:
    """Unpaired sides that are each estimated alone, if no plain test suits them.

    A t test would take a few flawless trials for certain. A paper may give only a suite's mean.
    """
    sides = one, other
    if all(len(each) == 1 and each.first.clusters is None for each in sides):
        return None
    if key == "success" and any(runs_of(n) == 1 or not np.ptp(n.column(key)) for n in sides):
        return stats.independent_difference(*(mean_of(each, key) for each in sides)), "Newcombe"
    if not any(map(is_published, sides)):
        return None
    first, second = (mean_and_error(sample_of(each, key)) for each in sides)
    gap = float(second[0] - first[0])
    if not (first[2] and second[2]):
        return stats.PairedDifference(gap, stats.ANYTHING, 1.0, 0, 0), "Welch t"
    variance, freedom = map(float, summed([(error**2, df) for _, error, df in (first, second)]))
    if variance <= (1e-7 * max(abs(first[0]), abs(second[0]))) ** 2:
        means = (np.nanmean(run_means(each, key), 1) for each in sides)
        return stats.unpaired_mean_difference(*means), "Welch t"
    return stats.PairedDifference(gap, *stats.t_test(gap, variance**0.5, freedom), 0, 0), "Welch t"


def _across_cells(one: Results, other: Results, key: str) -> stats.PairedDifference:
    reference, variant, top = sample_of(one, key, 0), sample_of(other, key, 1), one.top(key)
    mean, error, freedom = map(float, mean_and_error(variant, reference))
    is_paired = np.array_equal([reference.starts, reference.cells], [variant.starts, variant.cells])
    lost, won = stats.lost_and_won(variant.values - reference.values) if is_paired else (0, 0)
    values = np.r_[reference.values, variant.values]
    if not freedom or error > 1e-7 * np.abs(values).max():
        (low, high), p_value = stats.t_test(mean, error, freedom)
        if freedom and key == "success":
            low, high = max(low, -100.0), min(high, 100.0)
        return stats.PairedDifference(mean, (low, high), p_value, lost, won)
    # With no spread at all a t test would claim certainty, so each start is one trial.
    first, second = (stats.cluster_means(n.values, n.clusters) for n in (reference, variant))
    is_rate = stats.is_yes_or_no(np.r_[first, second], top)
    pooled, _ = _plain_test(first, second, top if is_rate else None, is_paired)
    low, high = (end + (mean - pooled.difference) for end in pooled.interval)
    p_value = pooled.p_value if mean * pooled.difference > 0 else 1.0
    return replace(pooled, difference=mean, interval=(low, high), p_value=p_value)


def pairs_of(one: Scores, other: Scores) -> tuple[np.ndarray, np.ndarray] | None:
    """Where each has the episodes that both have, if those are most of them."""
    if one.episodes is None or other.episodes is None:
        return None
    if np.array_equal(one.episodes, other.episodes):
        return np.arange(len(one)), np.arange(len(one))
    _, first, second = np.intersect1d(one.episodes, other.episodes, return_indices=True)
    return (first, second) if 2 * len(first) > max(len(one), len(other)) else None


def are_alike(reference: Results, variant: Results) -> bool:
    """Whether every episode has a partner, with the same values."""

    def cells_agree(one: Scores, other: Scores) -> bool:
        pairs = pairs_of(one, other)
        if pairs is None or not len(pairs[0]) == len(one) == len(other):
            return False
        return all(
            np.array_equal(one[key][pairs[0]], other[key][pairs[1]], equal_nan=True)
            for key in one.values.keys() & other.values.keys()
        )

    facing = reference.facing(variant)
    return len(reference) == len(variant) == len(facing) and all(
        cells_agree(reference[one], variant[other]) for one, other in facing
    )


def compared(reference: Results, variant: Results, key: str) -> tuple[Results, Results, bool]:
    """The episodes of each that count in a difference, and whether all of them are pairs."""
    first, second = {**known_of(reference, key)}, {**known_of(variant, key)}
    is_paired = not (is_published(reference) or is_published(variant))
    for left, right in reference.facing(variant):
        one, other = reference[left], variant[right]
        if (pairs := pairs_of(one, other)) is None:
            is_paired = False
        else:
            both = ~np.isnan(one[key][pairs[0]] + other[key][pairs[1]])
            first[left] = only_rows(one, key, pairs[0][both])
            second[right] = only_rows(other, key, pairs[1][both])
            if (one.clusters is None) != (other.clusters is None):  # One varies from the start.
                first[left] = replace(first[left], clusters=None)
                second[right] = replace(second[right], clusters=None)
    return Results(first), Results(second), is_paired
