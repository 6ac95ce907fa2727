"""Learning curves: every run at the same steps, the scores at the last of them, and the bands."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np

from stable_world import stats
from stable_world.comparison.analysis.bounds import RATE, Bounds
from stable_world.comparison.analysis.sections import Analysis, Section
from stable_world.errors import UsageError
from stable_world.evaluate.means import sample_of, with_interval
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


class Run:
    """One run's curve, with the episodes behind each of its points."""

    def __init__(self, log: Logged) -> None:
        ((self.key, self._values),), self.log = log.values.items(), log
        self.steps, self._counts = np.unique(log.steps, return_counts=True)
        self._rows = np.split(log.steps.argsort(kind="stable"), self._counts.cumsum()[:-1])
        self.means = stats.cluster_means(self._values, log.steps)

    def at(self, step: float) -> Scores:
        """The evaluation at this step, or a mix of the two around it."""
        rows, episodes = self._rows[self.steps[:-1].searchsorted(step)], self.log.episodes
        is_own = self.log.steps[rows[0]] == step
        if is_own and (episodes is None or len(set(episodes[rows].tolist())) == len(rows)):
            return self._scores(self._values[rows], rows)
        return self.mixed(np.array([step]), np.ones(1))

    def mixed(self, steps: np.ndarray, weights: np.ndarray) -> Scores:
        """A weighted mean of the curve at ``steps``, as a score for each episode behind it.

        Each is that mean plus the episode's luck in all the evaluations that played it. So luck
        stays whole if every evaluation plays the same episodes, and evens out if each has its own.
        """
        mean = np.interp(steps, self.steps, self.means) @ weights
        if self.log.episodes is None:
            return self._scores(np.array([mean]), np.zeros(1, int))
        places = np.interp(steps, self.steps, np.arange(len(self.steps)))
        ends = np.r_[np.floor(places), np.ceil(places)].astype(int)
        shares = np.bincount(ends, np.r_[weights * (1 - places % 1), weights * (places % 1)])
        used = np.flatnonzero(shares)
        rows, counts = np.concatenate([self._rows[n] for n in used]), self._counts[used]
        luck = self._values[rows] - self.means[used].repeat(counts)
        luck *= (shares[used] / np.sqrt(counts * np.maximum(1, counts - 1))).repeat(counts)
        _, firsts, numbers = np.unique(self.log.episodes[rows], True, True)
        luck = np.bincount(numbers, luck) * np.sqrt(len(firsts) * (len(firsts) - 1))
        # Rounded, or else equal runs that are read at other places would differ in the last digit.
        return self._scores(mean + luck.astype(np.float32), rows[firsts])

    def _scores(self, values: np.ndarray, rows: np.ndarray) -> Scores:
        """One value alone is a run's score, and tells nothing of episodes."""
        log = self.log
        scores = Scores({self.key: values}, unit=RUN_SCORES, group=log.group, task=log.task)
        if len(rows) == 1:
            return scores
        episodes = None if log.episodes is None else log.episodes[rows]
        clusters = None if log.clusters is None else stats.shared_labels(log.clusters[rows])
        return replace(scores, episodes=episodes, clusters=clusters, unit="episodes")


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
    runs: Mapping[Cell, Run]

    @classmethod
    def of(cls, results: Results, x: str, metric: Metric, failed_as: float | None) -> "Curves":
        key = key_of(metric)
        runs = {cell: Run(_checked(cell, each, key, failed_as)) for cell, each in results.items()}
        steps = {
            name: _common_steps({cell: runs[cell].steps for cell in part}, x)
            for name, part in results.by("scenario").items()
        }
        final = results.map(lambda cell, _: runs[cell].at(steps[cell.scenario][-1]))
        are_episodes = all(len(each) > 1 for each in final.values())
        if key == "success" and not (are_episodes and stats.is_yes_or_no(final.column(key), 100)):
            metric = Metric(RATE, RATE, higher_is_better=metric.higher_is_better)
        unit = "episodes" if are_episodes else RUN_SCORES
        final = final.map(lambda _, n: replace(n, values={key_of(metric): n[key]}, unit=unit))
        return cls(x, metric, final, steps, runs)

    @property
    def is_interpolated(self) -> bool:
        """Whether a run has no score of its own at a last common step."""
        return any(self.steps[c.scenario][-1] not in run.steps for c, run in self.runs.items())

    @property
    def last_steps(self) -> dict[str, float]:
        return {name: float(each[-1]) for name, each in self.steps.items()}

    @property
    def end_alike(self) -> bool:
        return len(set(self.last_steps.values())) == 1

    def area(self, cell: Cell) -> Scores:
        """That under a run's curve, over its width, so that it is a mean score."""
        gaps = np.diff(steps := self.steps[cell.scenario]) / np.ptp(steps)
        return self.runs[cell].mixed(steps, (np.r_[0, gaps] + np.r_[gaps, 0]) / 2)

    def areas(self, final: Analysis) -> Analysis:
        """The comparison of the areas, on the scales of the ``final`` scores."""
        areas, metric = {cell: self.area(cell) for cell in final.measured}, self.metric
        successes = Results(areas).column("success")
        if final.criterion.is_rate and not stats.is_yes_or_no(successes, 100):
            metric = replace(metric, name=RATE, value=RATE)

        def with_area(cell: Cell, scores: Scores) -> Scores:
            area = areas[cell]
            values = {key_of(metric): area[self.runs[cell].key]}
            return replace(scores, values=values, episodes=area.episodes, clusters=area.clusters)

        return Analysis(final.measured.map(with_area), metric, same_scale=final.has_overall)

    def bands(self, row: Section) -> dict[str, Band]:
        """By method. Scenarios that end at other steps are joined by the percent of training."""
        lasts = {name: self.steps[name][-1] for name in row.results.by("scenario")}
        spans = {name: 1 if len({*lasts.values()}) == 1 else n / 100 for name, n in lasts.items()}
        own = {name: self.steps[name] / span for name, span in spans.items()}
        first, xs = max(each[0] for each in own.values()), max(own.values(), key=len)
        xs = np.r_[first, xs[xs > first]]
        xs = xs[np.linspace(0, len(xs) - 1, min(len(xs), _MOST_POINTS)).round().astype(int)]

        def scaled(cell: Cell, x: float) -> Scores:
            ends = row.results[cell].reference_scores if row.judged_by.is_normalized else None
            low, high = ends or (0, 1)
            run = self.runs[cell]
            scores = run.at(np.interp(x, own[cell.scenario], self.steps[cell.scenario]))
            return replace(scores, values={"": (scores[run.key] - low) / (high - low)})

        samples = {
            name: [sample_of(Results({c: scaled(c, x) for c in side}), "") for x in xs]
            for name, side in row.results.by("policy").items()
        }
        seen = np.concatenate([each.values for side in samples.values() for each in side])
        bounds = Bounds.of([seen], key := row.judged_by.key, row.results.bounds(key))
        is_rate = self.metric.value == "success"
        return {name: band_of(xs, each, bounds, is_rate) for name, each in samples.items()}


def band_of(xs: np.ndarray, samples: Sequence[Sample], bounds: Bounds, is_rate: bool) -> Band:
    """Each x has a sample. Those whose episodes are shared alike are worked out at once."""

    def layout(sample: Sample) -> list[list[int]]:
        starts = np.unique(sample.starts, return_inverse=True)[1]
        return np.array([sample.runs, sample.scenarios, starts]).tolist()

    points = []
    for _, group in itertools.groupby(samples, layout):
        alike = list(group)
        means, errors, freedoms = mean_and_error(
            replace(alike[0], values=np.array([each.values for each in alike]))
        )
        for sample, *found in zip(
            alike, *np.broadcast_arrays(means, errors, freedoms), strict=True
        ):
            ends = with_interval(sample, 100, *found)[1] if is_rate else stats.t_test(*found)[0]
            points.append([found[0], *bounds.clip(ends if alike[0].has_runs else stats.ANYTHING)])
    mean, low, high = np.where(np.isinf(points), np.nan, points).T.tolist()
    return {"x": xs.tolist(), "mean": mean, "low": low, "high": high}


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
