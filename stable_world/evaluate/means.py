"""One method's mean over its scenarios and training runs, with its interval.

A side is the ``Results`` of one policy, in order of scenario and then of run.
"""

import math
from collections.abc import Callable

import numpy as np

from stable_world import stats
from stable_world.evaluate.result import top_of
from stable_world.evaluate.results import Results, Scores, numbered
from stable_world.evaluate.variance import Sample, mean_and_error


def estimated(
    side: Results,
    key: str,
    estimator: Callable[[Sample], tuple[np.ndarray, ...]] = mean_and_error,
) -> tuple[float, stats.Interval]:
    """``estimator`` gives the value of several cells, its error and its degrees of freedom."""
    if not has_values(known := known_of(side, key)):
        return math.nan, (math.nan, math.nan)
    if len(known) == 1:
        return _mean_of_cell(known.first, key)
    sample = sample_of(known, key)
    return with_interval(sample, side.top(key), *map(float, estimator(sample)))


def with_interval(
    sample: Sample, top: float, mean: float, error: float, freedom: float
) -> tuple[float, stats.Interval]:
    """A t interval, which is widened for a rate where its error says too little."""
    low, high = stats.t_test(mean, error, freedom)[0]
    if not stats.is_yes_or_no(sample.values, top):
        return mean, (low, high)
    # Equal runs, and rates near 0 or 100%, would otherwise look surer than their episodes allow.
    count = int(sample.clusters.max()) + 1
    successes = min(1, max(0, mean / top)) * count
    least, most = np.multiply(stats.wilson_interval(successes, count), top / 100).tolist()
    if freedom and error <= 1e-7 * top:
        low, high = least, most
    elif 0.1 < mean / top < 0.9:
        least, most = low, high
    return mean, (max(0.0, min(low, least)), min(float(top), max(high, most)))


def _mean_of_cell(cell: Scores, key: str) -> tuple[float, stats.Interval]:
    values, clusters, top = cell[key], cell.clusters, top_of(key, cell.reference_scores)
    is_open = key in ("return", "length") and top == 1 and np.ptp(values)
    if is_open and (clusters is None or cell.unit == "tasks"):
        return stats.mean_interval(values, clusters)
    return stats.estimate(values, clusters, top)


def known_of(side: Results, key: str) -> Results:
    if not np.isnan(side.column(key)).any():
        return side
    return side.map(lambda _, each: only_rows(each, key, np.flatnonzero(~np.isnan(each[key]))))


def only_rows(cell: Scores, key: str, rows: np.ndarray) -> Scores:
    """What a test reads of these episodes."""
    if len(rows) == len(cell) and (rows[1:] > rows[:-1]).all():
        return cell
    episodes, clusters = (None if n is None else n[rows] for n in (cell.episodes, cell.clusters))
    starts = [cell.start_digests[row] for row in rows] if cell.start_digests else ()
    values = {key: cell[key][rows]}
    return Scores(values, episodes, clusters, starts, cell.ignores_seed, unit=cell.unit)


def sample_of(side: Results, key: str, number: int = 0, sign: int = 1) -> Sample:
    """``number`` keeps the unpaired episodes of two sides apart."""
    starts, used = [], number << 40
    for cell in side.values():
        labels = cell.episodes if cell.clusters is None else numbered(cell.clusters.tolist())
        starts.append(-1 - used - np.arange(len(cell)) if labels is None else labels)
        used += len(cell)
    runs, scenarios = (each.repeat([*map(len, starts)]) for each in places_of(side))
    return Sample(sign * side.column(key), runs, scenarios, np.concatenate(starts))


def places_of(side: Results) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's run and scenario, counted from 0."""
    names = {name: n for n, name in enumerate(dict.fromkeys(cell.scenario for cell in side))}
    runs = np.unique([cell.run * (len(side) > len(names)) for cell in side], return_inverse=True)[1]
    return runs, np.array([names[cell.scenario] for cell in side])


def has_values(side: Results) -> bool:
    return all(map(len, side.values()))
