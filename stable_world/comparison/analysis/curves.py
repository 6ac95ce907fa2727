"""Learning curves: every run at the same steps, the scores at the last of them, and the bands."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np

from stable_world import stats
from stable_world.comparison.analysis.bounds import RATE, Bounds
from stable_world.comparison.analysis.sections import Analysis, Section
from stable_world.errors import UsageError
from stable_world.evaluate.results import Cell, Results, Scores, key_of
from stable_world.evaluate.variance import Sample, mean_and_error
from stable_world.metrics import Metric

STEP = "step"
#: The unit of results that have a run's mean, and not its episodes.
RUN_SCORES = "scores"
#: A band has no more points than a plot can show.
_MOST_POINTS = 200
#: So much of training is given up to end at a step that every run has logged.
_NEAR = 0.02


@dataclass(frozen=True)
class Logged(Scores):
    """Scores from all through a training run."""

    #: When each was taken. Several at one step are that evaluation's episodes.
    steps: np.ndarray = field(kw_only=True, repr=False)


class Band(TypedDict):
    """The mean of a method's runs at each ``x``, and its 95% interval, or NaN with one run."""

    x: list[float]
    mean: list[float]
    low: list[float]
    high: list[float]


@dataclass(frozen=True)
class Curves:
    x: str
    #: As given, but for a success that is no count of episodes.
    metric: Metric
    #: The scores at each scenario's last common step, which the verdicts follow.
    final: Results
    #: For each scenario, the steps at which all its runs are read.
    steps: Mapping[str, np.ndarray]
    #: Each run's mean at those.
    values: Mapping[Cell, np.ndarray]
    #: The last step that each run has logged.
    ends: Mapping[Cell, float]
    #: Whether a run has no score of its own at a last common step.
    is_interpolated: bool

    @classmethod
    def of(cls, results: Results, x: str, metric: Metric, failed_as: float | None) -> "Curves":
        key = key_of(metric)
        logs = {cell: _checked(cell, each, key, failed_as) for cell, each in results.items()}
        points = {cell: _mean_by_step(each, key) for cell, each in logs.items()}
        steps = {
            name: _common_steps({cell: points[cell][0] for cell in part}, x)
            for name, part in results.by("scenario").items()
        }
        values = {cell: np.interp(steps[cell.scenario], *each) for cell, each in points.items()}
        lasts = {c: np.flatnonzero(n.steps == steps[c.scenario][-1]) for c, n in logs.items()}
        are_episodes = all(len(each) > 1 for each in lasts.values())
        if key == "success" and not (are_episodes and stats.is_yes_or_no(results.column(key), 100)):
            metric = Metric(RATE, RATE, higher_is_better=metric.higher_is_better)

        def final(cell: Cell, _: Scores) -> Scores:
            log, rows = logs[cell], lasts[cell]
            return Scores(
                {key_of(metric): log[key][rows] if len(rows) else values[cell][-1:]},
                log.episodes[rows] if are_episodes and log.episodes is not None else None,
                unit="episodes" if are_episodes else RUN_SCORES,
                group=log.group,
                task=log.task,
            )

        ends = {cell: float(own[-1]) for cell, (own, _) in points.items()}
        is_interpolated = not all(map(len, lasts.values()))
        return cls(x, metric, results.map(final), steps, values, ends, is_interpolated)

    @property
    def last_steps(self) -> dict[str, float]:
        return {name: float(each[-1]) for name, each in self.steps.items()}

    @property
    def end_alike(self) -> bool:
        return len(set(self.last_steps.values())) == 1

    def area(self, cell: Cell) -> float:
        """That under a run's curve, over its width, so that it is a mean score."""
        steps, values = self.steps[cell.scenario], self.values[cell]
        return float((values[1:] + values[:-1]) @ np.diff(steps) / 2 / np.ptp(steps))

    def areas(self, final: Analysis) -> Analysis:
        """The comparison of the areas, on the scales of the ``final`` scores."""
        metric = (
            replace(self.metric, name=RATE, value=RATE) if final.criterion.is_rate else self.metric
        )

        def with_area(cell: Cell, scores: Scores) -> Scores:
            values = {key_of(metric): np.array([self.area(cell)])}
            return replace(scores, values=values, episodes=None)

        return Analysis(final.measured.map(with_area), metric, same_scale=final.has_overall)

    def bands(self, row: Section) -> dict[str, Band]:
        """By method. Scenarios that end at other steps are joined by the percent of training."""
        lasts = {name: self.steps[name][-1] for name in row.results.by("scenario")}
        spans = {name: 1 if len({*lasts.values()}) == 1 else n / 100 for name, n in lasts.items()}
        own = {name: self.steps[name] / span for name, span in spans.items()}
        first, xs = max(each[0] for each in own.values()), max(own.values(), key=len)
        xs = np.r_[first, xs[xs > first]]
        xs = xs[np.linspace(0, len(xs) - 1, min(len(xs), _MOST_POINTS)).round().astype(int)]

        def scaled(cell: Cell) -> np.ndarray:
            ends = row.results[cell].reference_scores if row.judged_by.is_normalized else None
            low, high = ends or (0, 1)
            return (np.interp(xs, own[cell.scenario], self.values[cell]) - low) / (high - low)

        values = {cell: scaled(cell) for cell in row.results}
        bounds = Bounds.of([np.concatenate([*values.values()])], row.judged_by.key)
        sides = row.results.by("policy").items()
        return {name: band_of(xs, {c: values[c] for c in side}, bounds) for name, side in sides}


def band_of(xs: np.ndarray, values: Mapping[Cell, np.ndarray], bounds: Bounds) -> Band:
    labels = [cell.run for cell in values], [cell.scenario for cell in values]
    runs, scenarios = (np.unique(each, return_inverse=True)[1] for each in labels)
    sample = Sample(np.array([*values.values()]).T, runs, scenarios, np.arange(len(values)))
    means, errors, freedoms = mean_and_error(sample)
    ends = np.full((len(xs), 2), np.nan)
    if sample.has_runs:
        tests = map(stats.t_test, means, errors, np.broadcast_to(freedoms, means.shape))
        ends = np.array([bounds.clip(interval) for interval, _ in tests])
    low, high = np.where(np.isinf(ends), np.nan, ends).T.tolist()
    return {"x": xs.tolist(), "mean": means.tolist(), "low": low, "high": high}


def _checked(cell: Cell, scores: Scores, key: str, failed_as: float | None) -> Logged:
    if not isinstance(scores, Logged):
        raise UsageError(
            f"{cell.label} is no learning curve. Give each run as its folder or as a table with "
            "the column that x= names, or else compare final results alone."
        )
    if (is_lost := ~np.isfinite(scores[key])).any() and failed_as is None:
        raise UsageError(
            f"{cell.label} has logged a {key} of {scores[key][is_lost][0]} at "
            f"{scores.steps[is_lost][0]:,.12g}. Leaving that out would flatter a run that "
            "diverged. Say what it counts as, with failed_as= (--failed-as)."
        )
    return replace(scores, values={key: np.where(is_lost, failed_as or 0, scores[key])})


def _mean_by_step(log: Logged, key: str) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(log.steps), stats.cluster_means(log[key], log.steps)


def _common_steps(steps: Mapping[Cell, np.ndarray], x: str) -> np.ndarray:
    """Those of the run that logs least often, within the range that all runs cover.

    Lines between a few points cut the corners of a curve, so all runs must cut the same ones.
    """
    shortest = min(steps, key=lambda cell: steps[cell][-1])
    first, last = max(each[0] for each in steps.values()), steps[shortest][-1]
    if last <= first:
        raise UsageError(
            f"{shortest.label} ends at the {x} {last:,.12g}, and the last run to begin does so at "
            f"{first:,.12g}, so they share no curve. Train it further, or leave it out."
        )
    fewest = min((each[(first <= each) & (each <= last)] for each in steps.values()), key=len)
    logged_by_all = functools.reduce(np.intersect1d, steps.values()).max(initial=first)
    if logged_by_all >= last - _NEAR * (last - first):
        fewest, last = fewest[fewest <= logged_by_all], logged_by_all
    return fewest if len(fewest) > 1 else np.r_[first, last]
