"""The paired test for a job that may stop before its budget of episodes is spent.

It is Wang and Tsiatis's group sequential test. At each look, the usual z statistic must pass
``c * (seen / budget) ** -0.1``, and ``c`` is such that all the looks together err in 5% of jobs.
The interval holds the differences that would not pass, so it is right wherever a job ends, and for
whatever reason.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stable_world import stats
from stable_world.evaluate.results import ONE_ENV, Results

#: Fewer pairs could hardly give a verdict.
FIRST_LOOK = 8
#: Each look has so many times the episodes of the one before. A suite opens its envs for each.
_GROWTH, _SUITE_GROWTH = 1.07, 1.5
_EXPONENT = 0.1
#: The density of z is known at so many places, within this distance of 0.
_NODES, _REACH = 96, 8


@functools.cache
def looks(budget: int, is_suite: bool = False) -> tuple[int, ...]:
    """The counts at which a job may stop. The last is the budget."""
    growth = _SUITE_GROWTH if is_suite else _GROWTH
    steps = range(math.ceil(math.log(budget, growth)))
    earlier = (math.ceil(budget / growth**step) for step in steps)
    return tuple(sorted({budget, *(count for count in earlier if count >= FIRST_LOOK)}))


@dataclass(frozen=True)
class Look:
    """Where a job stands. Both counts are of one policy's episodes in one scenario."""

    seen: int
    budget: int
    is_suite: bool = False

    @classmethod
    def of(cls, results: Results) -> "Look | None":
        """None if the job was not free to stop."""
        if results.budget is None:
            return None
        is_suite = next(iter(results)).scenario != ONE_ENV
        return cls(max(map(len, results.values())), results.budget, is_suite)

    def between(self, reference: Results, variant: Results, key: str) -> stats.PairedDifference:
        """Each side has one cell for each scenario, and only episodes that are pairs."""
        sides = list(zip(reference.values(), variant.values(), strict=True))
        gains = [other[key] - one[key] for one, other in sides]
        units = [_by_start(n, one.clusters) for n, (one, _) in zip(gains, sides, strict=True)]
        top = reference.top(key)
        is_rate = stats.is_yes_or_no(np.r_[reference.column(key), variant.column(key)], top)
        rounds, rate_top = _rounds(units), top if is_rate else None
        p_value, (low, high) = float(self.p_value(rounds, rate_top)), self._ends(rounds, rate_top)
        if p_value > stats.ALPHA:
            low, high = min(low, 0), max(high, 0)
        counts = stats.lost_and_won(np.concatenate(gains))
        interval = float(low), float(high)
        return stats.PairedDifference(float(rounds.mean()), interval, p_value, *counts)

    def p_value(self, units: np.ndarray, top: float | None = None) -> np.ndarray:
        """How often equal policies get this far, at any look.

        ``units`` has independent differences along its last axis. ``top`` is what a success counts
        as, if they are of a rate.
        """
        from scipy.special import ndtr, ndtri, stdtr

        count, untied = units.shape[-1], np.count_nonzero(units, axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            t = abs(units.mean(-1)) / units.std(-1) * math.sqrt(count - 1)
        by_sizes = np.nan_to_num(stdtr(count - 1, -t))
        by_signs = ndtr(-abs(np.sign(units).sum(-1)) / np.sqrt(np.maximum(1, untied)))
        tail = np.where(_has_only_signs(units, top), by_signs, by_sizes)
        # However alike a few differences are, their signs could be luck.
        z = -ndtri(np.maximum(tail, 0.5 ** np.minimum(untied + 1, 1000)))
        return 2 * ndtr(-np.interp(z * self._weight, *self._scale))

    def _ends(self, units: np.ndarray, top: float | None) -> stats.Interval:
        """Tango's interval or the t interval, at the level that this look demands."""
        from scipy.special import ndtr, stdtrit

        count, mean, limit, z = len(units), units.mean(), top or math.inf, self.z
        if _has_only_signs(units, top):
            ends = stats.tango_interval(*stats.lost_and_won(units), count, z)
            lows, highs = np.outer(ends, [limit, abs(units).max()]) / 100
            return lows.min(), highs.max()
        if np.ptp(units) <= 1e-12 * abs(mean):
            return -limit, limit
        half = -stdtrit(count - 1, ndtr(-z)) * units.std(ddof=1) / math.sqrt(count)
        return max(mean - half, -limit), min(mean + half, limit)

    @property
    def z(self) -> float:
        """What a verdict needs at this look."""
        heights, worths = self._scale
        return float(np.interp(stats.Z, worths, heights)) / self._weight

    @property
    def _weight(self) -> float:
        return (self.seen / self.budget) ** _EXPONENT

    @property
    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        return _calibration(looks(self.budget, self.is_suite))


def after_stop(
    side: Results, key: str, mean: float, interval: stats.Interval
) -> tuple[float, stats.Interval]:
    """Widen one policy's usual interval, if its luck may have ended the job."""
    if (look := Look.of(side)) is None or look.seen >= look.budget:
        return mean, interval
    ends = mean + (np.array(interval) - mean) * look.z / stats.Z
    low, high = ends.clip(0, 100) if key == "success" else ends
    return mean, (float(low), float(high))


def _has_only_signs(units: np.ndarray, top: float | None) -> np.ndarray | bool:
    """Whether they are a rate's wins, ties and losses, or so alike that they might as well be."""
    if top is None:
        return False
    return ((units == 0) | (abs(units) == top)).all(-1) | (np.ptp(units, axis=-1) < 1e-12 * top)


def _by_start(gains: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """One difference for each start, in the order in which they came."""
    if clusters is None:
        return gains
    return stats.cluster_means(gains, clusters)[np.unique(clusters, return_index=True)[1].argsort()]


def _rounds(scenarios: Sequence[np.ndarray]) -> np.ndarray:
    """The mean difference of each round through the scenarios, which may do alike on one seed.

    A scenario with more starts than the others deals them out among the rounds.
    """
    count = min(map(len, scenarios))

    def dealt(gains: np.ndarray) -> np.ndarray:
        sums = np.bincount(np.arange(len(gains)) % count, gains - gains.mean())
        return gains.mean() + sums * count / len(gains)

    return np.mean([each if len(each) == count else dealt(each) for each in scenarios], 0)


@functools.cache
def _calibration(counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Heights of the boundary, and for each the z that is as rare in a test with a single look."""
    from scipy.special import ndtri

    heights = np.arange(0.5, 6.1, 0.25)
    worths = -ndtri([_chance_to_cross(counts, height) / 2 for height in heights])
    far = 40  # Out there the two differ by a constant, or by less.
    return np.r_[0, heights, heights[-1] + far], np.r_[0, worths, worths[-1] + far]


def _chance_to_cross(counts: Sequence[int], height: float) -> float:
    """For equal policies. It carries the density of z from look to look, within the boundary."""
    from scipy.special import ndtr

    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    chance, before, places, masses = 0.0, 0, np.zeros(1), np.ones(1)
    for count in counts:
        bound = height / (count / counts[-1]) ** _EXPONENT
        centres, spread = places * math.sqrt(before / count), math.sqrt(1 - before / count)
        chance += 2 * masses @ ndtr((centres - bound) / spread)
        places, before = min(bound, _REACH) * nodes, count
        densities = np.exp(-0.5 * ((places[:, None] - centres) / spread) ** 2) @ masses
        masses = densities * min(bound, _REACH) * weights / (spread * math.sqrt(2 * math.pi))
    return chance
