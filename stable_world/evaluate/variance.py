"""How far a mean over scenarios and training runs could be from that of a repeat.

Scores may have leading axes, so that one call analyses many simulated experiments.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

#: A variance, and its degrees of freedom.
Part = tuple[np.ndarray, np.ndarray | float]
_DRAWS = 64


@dataclass(frozen=True)
class Sample:
    """One method's episodes, along the last axis. A run may lack some scenarios."""

    values: np.ndarray
    #: Both are counted from 0, with no number left out.
    runs: np.ndarray
    scenarios: np.ndarray
    #: Equal numbers began alike, in any run, scenario or method.
    starts: np.ndarray

    @cached_property
    def shape(self) -> tuple[int, int]:
        return int(self.runs.max()) + 1, int(self.scenarios.max()) + 1

    @cached_property
    def cells(self) -> np.ndarray:
        return _joined(self.runs, self.scenarios)

    @cached_property
    def is_present(self) -> np.ndarray:
        """``(runs, scenarios)``."""
        found = np.zeros(self.shape, bool)
        found[self.runs, self.scenarios] = True
        return found

    @cached_property
    def run_counts(self) -> np.ndarray:
        """In each scenario."""
        return self.is_present.sum(0)

    @property
    def has_runs(self) -> bool:
        return bool(self.run_counts.max() > 1)

    @property
    def run_freedom(self) -> float:
        return float(1 / np.mean(1 / (self.run_counts[self.run_counts > 1] - 1)))

    @property
    def is_blind(self) -> bool:
        """Whether nothing shows how much the scores vary."""
        if self.has_runs:
            return False
        # Copies of one episode show that their scenario adds no variance.
        varies = _sums(self.shares**2, self.cells).reshape(-1, self.shape[1]).any(0)
        is_single = self.distinct_starts == 1
        return is_single.all() or (is_single & (varies | (np.bincount(self.cells) == 1))).any()

    @cached_property
    def clusters(self) -> np.ndarray:
        """A number for each start of each scenario."""
        return _joined(self.scenarios, _dense(self.starts))

    @cached_property
    def means(self) -> np.ndarray:
        """``(..., runs, scenarios)``, with NaN where a run lacks a scenario."""
        means = np.full((*self.values.shape[:-1], *self.shape), np.nan)
        means[..., self.is_present] = _sums(self.values, self.cells) / np.bincount(self.cells)
        return means

    @cached_property
    def distinct_starts(self) -> np.ndarray:
        """In each cell."""
        return np.bincount(_labels_of(_joined(self.runs, self.clusters), self.cells))

    @cached_property
    def shares(self) -> np.ndarray:
        """What each episode adds to the error of the mean."""
        starts = self.distinct_starts
        weights = np.sqrt(starts / np.maximum(1, starts - 1)) / np.bincount(self.cells)
        parts = self.shape[1] * self.run_counts[self.scenarios]
        deviations = self.values - self.means[..., self.runs, self.scenarios]
        return deviations * weights[self.cells] / parts


def mean_and_error(
    sample: Sample, minus: Sample | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A mean or a difference of means, its standard error, and its degrees of freedom.

    Each scenario weighs the same, and within it each run. The variance is that between runs, as in
    Welch's test, and that between episodes as far as the runs do not show it.
    """
    samples = [sample] if minus is None else [sample, minus]
    scores = [np.nanmean(each.means, -2).mean(-1) for each in samples]
    parts = [_between_runs(each) for each in samples if each.has_runs]
    variance, freedom = summed([*parts, *_between_episodes(samples)])
    mean = scores[0] - (0 if minus is None else scores[1])
    return mean, np.sqrt(variance), freedom * (not any(each.is_blind for each in samples))


def shared_luck(samples: Sequence[Sample]) -> tuple[list[np.ndarray], np.ndarray]:
    """How far other episodes could move all the runs of one method or two, in each scenario.

    Returns:
        For each method ``(..., draws, scenarios)``, and the degrees of freedom.
    """
    from scipy.linalg import hadamard

    starts = _dense(np.concatenate([each.starts for each in samples])) % _DRAWS
    shifts = []
    for each, own in zip(samples, np.split(starts, [len(samples[0].starts)]), strict=False):
        count = each.shape[1]
        sums = _sums(each.shares, own * count + each.scenarios, _DRAWS * count)
        shifts.append(hadamard(_DRAWS) @ sums.reshape(*sums.shape[:-1], _DRAWS, count) * count)
    drawn = ((shifts[0] - sum(shifts[1:])).mean(-1) ** 2).mean(-1)
    unseen, freedom = summed(_between_episodes(samples))
    scale = np.sqrt(unseen / np.maximum(drawn, unseen / 2 + 1e-300))[..., None, None]
    return [scale * each for each in shifts], freedom


def _between_runs(sample: Sample) -> Part:
    """A scenario with one run counts as varying like the others."""
    counts = sample.run_counts[sample.run_counts > 1]
    means = sample.means[..., sample.run_counts > 1]
    shares = (means - np.nanmean(means, -2, keepdims=True)) / np.sqrt(counts * (counts - 1))
    return (np.nan_to_num(shares).mean(-1) ** 2).sum(-1), sample.run_freedom


def _between_episodes(samples: Sequence[Sample]) -> list[Part]:
    signed = zip((1, -1), samples, strict=False)
    shares = np.concatenate([sign * each.shares for sign, each in signed], -1)
    scenarios = np.concatenate([each.scenarios for each in samples])
    starts = np.concatenate([each.starts for each in samples])
    counts = np.full(samples[0].shape[1], len(starts))
    for each in samples:
        np.minimum.at(counts, each.is_present.nonzero()[1], each.distinct_starts)
    freedoms = np.maximum(1, counts - 1)

    def unseen(clusters: np.ndarray, variances: np.ndarray) -> np.ndarray:
        own = np.split(clusters, [len(samples[0].starts)])
        return np.maximum(0, variances.sum(-1) - sum(map(_seen_between_runs, samples, own)))

    clusters = _joined(scenarios, starts := _dense(starts))
    by_scenario = _sums(_sums(shares, clusters) ** 2, _labels_of(clusters, scenarios))
    freedom = summed(list(zip(np.moveaxis(by_scenario, -1, 0), freedoms, strict=True)))[1]
    parts: list[Part] = [(apart := unseen(clusters, by_scenario), freedom)]
    if len(counts) > 1:  # Scenarios that are one env in other colours do alike on the same seed.
        together = unseen(starts, _sums(shares, starts) ** 2)
        fewest = freedoms[counts > 1].min(initial=freedoms.max())
        parts.append((np.maximum(0, together - apart), fewest))
    return parts


def _seen_between_runs(sample: Sample, clusters: np.ndarray) -> np.ndarray | float:
    """The part of the clusters' variance that differs from run to run."""
    if not sample.has_runs:
        return 0.0
    in_run = _joined(sample.runs, clusters)
    cluster_of = _dense(_labels_of(in_run, clusters))
    sums, runs = _sums(sample.shares, in_run), np.bincount(cluster_of)
    if runs.max() == 1:
        return (sums**2).sum(-1)
    squares, totals = _sums(sums**2, cluster_of), _sums(sums, cluster_of)
    spread = (runs * squares - totals**2) / np.maximum(1, runs - 1)
    return np.where(runs > 1, spread, squares).sum(-1)


def summed(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """The sum of variances, with Satterthwaite's degrees of freedom."""
    total = np.sum([variance for variance, _ in parts], 0)
    scale = np.where(total > 0, total, 1)
    spread = np.sum([(variance / scale) ** 2 / freedom for variance, freedom in parts], 0)
    return total, 1 / np.where(total > 0, spread, 1)


def _sums(values: np.ndarray, labels: np.ndarray, size: int = 0) -> np.ndarray:
    """The last axis, summed by label."""
    size, rows = size or int(labels.max()) + 1, values.size // len(labels)
    places = labels + size * np.arange(rows)[:, None]
    return np.bincount(places.ravel(), values.ravel(), size * rows).reshape(*values.shape[:-1], -1)


def _dense(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each combination of two small labels."""
    return _dense(first * (second.max() + 1) + second)


def _labels_of(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each group, the label that its members share."""
    found = np.empty(groups.max() + 1, labels.dtype)
    found[groups] = labels
    return found
