"""What each level of each factor does to each policy, against that policy's own baseline."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from stable_world import stats
from stable_world.comparison.analysis.bounds import Bounds
from stable_world.comparison.analysis.criterion import Criterion
from stable_world.comparison.analysis.estimates import mean_of, runs_of, verdict_contrast
from stable_world.comparison.analysis.findings import Effect, FactorEffect, Judged, Loss, Tolerance
from stable_world.comparison.analysis.verdicts import check_compared, difference_of, judge, unjudged
from stable_world.evaluate.results import Cell, Results, Scores
from stable_world.provenance.records import LevelRecord
from stable_world.variations.table import OURS

#: The level of a factor that the env draws for each episode.
DRAWN = "drawn"
_CHANGE = "change"


@dataclass(frozen=True)
class Sweep:
    """One factor at all its levels, over the scenarios in which it has an effect."""

    factor: str
    #: Empty if it is not of a single scenario of a suite.
    scenario: str
    baseline: Results
    #: By their labels, as the cells have them.
    varied: Mapping[str, Results]
    criterion: Criterion
    #: The scenarios that are left out, since it has no effect there or their env lacks it.
    left_out: Sequence[str] = ()

    @cached_property
    def levels(self) -> dict[str, Any]:
        """By their labels. Numbers are in rising order."""
        found: dict[str, Any] = {
            n: _level_of(n, each.first)["level"] for n, each in self.varied.items()
        }
        are_numbers = all(isinstance(each, Real) for each in found.values())
        return dict(sorted(found.items(), key=lambda pair: pair[1])) if are_numbers else found

    @cached_property
    def neutral(self) -> Any:
        """The baseline's level, or None if it has no single one."""
        first, *others = (each["neutral"] for each in self._records)
        return first if all(each == first for each in others) else None

    @property
    def kind(self) -> str:
        return self._records[0]["kind"]

    @property
    def is_visual(self) -> bool:
        """Only frames can show whether one of the env's own is."""
        return self.kind != "own" and OURS[self.factor].is_visual

    @property
    def is_ordered(self) -> bool:
        """Whether the levels and the baseline lie on one line."""
        return all(isinstance(each, Real) for each in (self.neutral, *self.levels.values()))

    @property
    def has_effect(self) -> bool:
        return any(_has_effect(self.factor, each) for each in self.varied.values())

    @cached_property
    def policies(self) -> dict[str, Tolerance]:
        return {name: self._tolerance(name) for name in self._plain}

    @cached_property
    def losses(self) -> list[Loss]:
        """For every two policies, the difference of their mean changes over the levels."""
        names = [name for name, each in self.policies.items() if each["measurable"]]
        changes = {name: self._changes(name) for name in names}
        return [
            {"reference": first, "variant": second, **self._gap(changes[first], changes[second])}
            for first, second in itertools.combinations(names, 2)
            if "felt" in (self.policies[first]["effect"], self.policies[second]["effect"])
        ]

    def first_worse(self, policy: str) -> list[FactorEffect]:
        """The worse level nearest to the baseline's on each side. Without an order, all of them."""
        worse = [each for each in self.policies[policy]["levels"] if each["verdict"] == "worse"]
        if not self.is_ordered:
            return worse
        below = [each for each in worse if each["level"] < self.neutral]
        return below[-1:] + worse[len(below) :][:1]

    def worst(self, policy: str) -> FactorEffect:
        """A level with a verdict comes before any without, and of equals the mildest."""

        def standing(entry: FactorEffect) -> tuple[bool, float, float]:
            distance = abs(entry["level"] - self.neutral) if self.is_ordered else 0
            gain = self.criterion.sign * entry["metric_difference"]
            return entry["verdict"] != "worse", gain, distance

        return min(self.policies[policy]["levels"], key=standing)

    def harm(self, policy: str) -> tuple[bool, bool, float, float]:
        """Sorts the most harmful first. A scenario's own scale counts as its largest baseline."""
        own, worst, size = self.policies[policy], self.worst(policy), 1.0
        if self.scenario and not self.criterion.is_rate:
            size = max(abs(each["baseline"]) for each in self.policies.values()) or 1
        gains = (
            self.criterion.sign * n / size for n in (worst["metric_difference"], own["change"])
        )
        return worst["verdict"] != "worse", own["effect"] != "felt", next(gains), next(gains)

    def to_dict(self) -> dict[str, Any]:
        policies = {
            name: {**each, "first_worse": [n["level"] for n in self.first_worse(name)]}
            for name, each in self.policies.items()
        }
        found = {"neutral": self.neutral, "has_effect": self.has_effect}
        found["without_effect_in"] = list(self.left_out)
        return found | {"policies": policies, "losses": self.losses}

    @property
    def _records(self) -> list[LevelRecord]:
        """Of one level, in each of its cells."""
        label, results = next(iter(self.varied.items()))
        return [_level_of(label, each) for each in results.values()]

    @cached_property
    def _plain(self) -> dict[str, Results]:
        return self.baseline.by("policy")

    @cached_property
    def _sides(self) -> dict[str, dict[str, Results]]:
        """By label, and then by policy."""
        return {label: self.varied[label].by("policy") for label in self.levels}

    @cached_property
    def _telling(self) -> list[str]:
        """The labels of the levels that have an effect, unless none has."""
        labels = [label for label in self.levels if _has_effect(self.factor, self.varied[label])]
        return labels or list(self.levels)

    @cached_property
    def _seen(self) -> list[np.ndarray]:
        """Each policy's values at each level."""
        parts = (each.by("policy").values() for each in (self.baseline, *self.varied.values()))
        return [side.column(self.criterion.key) for sides in parts for side in sides]

    def _mean(self, side: Results) -> tuple[float, list[float]]:
        mean, interval = mean_of(side, key := self.criterion.key)
        return mean, Bounds.of(self._seen, key, side.bounds(key)).clip(interval)

    def _tolerance(self, name: str) -> Tolerance:
        plain, sides = self._plain[name], [each[name] for each in self._sides.values()]
        mean, interval = self._mean(plain)
        can_lose = not self.criterion.is_rate or mean > 0
        entries = {label: self._entry(name, label, can_lose) for label in self.levels}
        effects = {each["effect"] for each in entries.values()}
        unfelt = [
            scenario
            for scenario, part in plain.by("scenario").items()
            if scenario and all(_repeats(part, each) for each in sides)
        ]
        return {
            "baseline": mean,
            "baseline_ci": interval,
            "effect": "felt" if "felt" in effects else "unfelt" if "unfelt" in effects else "none",
            "unfelt_in": unfelt,
            "measurable": any(each["measurable"] for each in entries.values()),
            "change": float(np.mean([entries[n]["metric_difference"] for n in self._telling])),
            "levels": list(entries.values()),
        }

    def _entry(self, name: str, label: str, can_lose: bool) -> FactorEffect:
        plain, varied = self._plain[name], self._sides[label][name]
        found = difference_of(plain, varied, self.criterion)
        check_compared(found, self.criterion, label)
        effect: Effect = "unfelt" if _repeats(plain, varied) else "felt"
        effect = effect if _has_effect(self.factor, varied) else "none"
        mean, interval = self._mean(varied)
        return {
            "factor": self.factor,
            "level": self.levels[label],
            "variation": label,
            "effect": effect,
            "measurable": can_lose and effect != "none",
            "mean": mean,
            "ci": interval,
            **found,
        }

    def _changes(self, name: str) -> Results:
        """Each episode's mean over the levels, minus its value in the baseline."""
        key = self.criterion.key

        def changes(cell: Cell, plain: Scores) -> Scores:
            others = [self.varied[label][cell._replace(variation=label)] for label in self._telling]
            every = [plain, *others]
            lost = {int(n) for each in every for n in each.unknown(key)}
            lost -= {int(n) for each in every for n in each.failed_without(key)}
            return replace(
                plain,
                values={_CHANGE: np.mean([each[key] for each in others], 0) - plain[key]},
                clusters=None if any(n.clusters is None for n in others) else plain.clusters,
                lost=sorted(lost),
                left_out=sorted({n for each in every for n in each.left_out}),
            )

        return self._plain[name].map(changes)

    def _gap(self, first: Results, second: Results) -> Judged:
        seen = np.concatenate(self._seen)
        span = 100 if self.criterion.is_rate else np.nanmax(seen) - np.nanmin(seen)
        main = verdict_contrast(first, second, _CHANGE, (-span, span))
        found, gap = unjudged(main.found), main.found.difference
        if self.criterion.is_rate and main.found.interval == stats.ANYTHING and main.compared > 1:
            # With no spread there is no t interval, so each episode is one trial.
            count = main.compared // runs_of(first)
            ends = np.array(stats.tango_interval(0, count * bool(gap), count))
            found["metric_ci"] = sorted((ends * gap / 100 if gap else ends).tolist())
        return found


def sweeps_of(
    parts: Mapping[str, Results], conditions: Mapping[str, Results], criterion: Criterion
) -> list[Sweep]:
    """Each factor against each of these baselines, the most harmful first.

    The levels of all of them are one family of tests, and their losses another.
    """
    factors: dict[str, dict[str, Results]] = {}
    for label, results in conditions.items():
        factors.setdefault(_level_of(label, results.first)["factor"], {})[label] = results
    sweeps = [
        sweep
        for scenario, baseline in parts.items()
        for factor, varied in factors.items()
        for sweep in _within(Sweep(factor, scenario, baseline, varied, criterion))
    ]
    # A level that changed nothing cannot give a false verdict, so it costs the others no power.
    entries = (n for each in sweeps for own in each.policies.values() for n in own["levels"])
    judge([each for each in entries if each["effect"] == "felt"], criterion.sign)
    judge([loss for each in sweeps for loss in each.losses], criterion.sign)
    return sorted(sweeps, key=lambda each: min(map(each.harm, each.policies)))


def _level_of(label: str, scores: Scores) -> LevelRecord:
    drawn = LevelRecord(factor=label, kind="own", level=DRAWN, neutral=None)
    return scores.result.settings.get("level", drawn) if scores.result else drawn


def _within(sweep: Sweep) -> Iterator[Sweep]:
    """Scenarios that the factor cannot touch would dilute its harm, and pass for robustness."""
    scenarios = list(sweep.baseline.by("scenario"))
    levels = [each.by("scenario") for each in sweep.varied.values()]
    present = [name for name in scenarios if name in levels[0]]
    touched = [n for n in present if any(_has_effect(sweep.factor, each[n]) for each in levels)]
    if kept := touched or present:

        def only_kept(results: Results) -> Results:
            return results.where(lambda cell: cell.scenario in kept)

        varied = {label: only_kept(each) for label, each in sweep.varied.items()}
        left_out = [name for name in scenarios if name and name not in touched]
        yield replace(sweep, baseline=only_kept(sweep.baseline), varied=varied, left_out=left_out)


def _has_effect(factor: str, results: Results) -> bool:
    return any(not n.result or factor not in n.result.without_effect for n in results.values())


def _repeats(plain: Results, varied: Results) -> bool:
    """Whether each episode of the baseline has the same actions and scores again."""

    def agree(one: Scores, other: Scores) -> bool:
        actions = [each.result.action_digests if each.result else () for each in (one, other)]
        scores = (np.array_equal(one[key], other[key], equal_nan=True) for key in one.values)
        return any(actions[0]) and actions[0] == actions[1] and all(scores)

    return all(agree(plain[one], varied[other]) for one, other in plain.facing(varied))
