"""Each policy's means and verdicts: overall, by group, by scenario and by varied factor."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from stable_world import stats
from stable_world.comparison.analysis import aggregates
from stable_world.comparison.analysis.bounds import Bounds
from stable_world.comparison.analysis.criterion import Criterion, check_direction
from stable_world.comparison.analysis.estimates import contrast, mean_of, run_means, runs_of
from stable_world.comparison.analysis.findings import (
    FactorEffect,
    Match,
    Mean,
    Pair,
    PolicySummary,
    Test,
    Verdict,
)
from stable_world.comparison.analysis.published import StandIns, is_published
from stable_world.comparison.analysis.robustness import Sweep, sweeps_of
from stable_world.comparison.analysis.verdicts import add_outlook, decide, judge, match_of, pair_of
from stable_world.errors import UsageError
from stable_world.evaluate.results import ALWAYS, ONE_ENV, Cell, Results, Scores, key_of
from stable_world.metrics import Metric

Level = Literal["overall", "group", "scenario"]


@dataclass(frozen=True)
class Section:
    """One row of the main table: a scenario, a group of them, or all."""

    level: Level
    name: str
    results: Results
    judged_by: Criterion
    #: Each variant against the reference.
    pairs: list[Pair]

    @cached_property
    def policies(self) -> dict[str, PolicySummary]:
        keys = {key for each in self.results.values() for key in each.values} | {*ALWAYS}
        sides = self.results.by("policy")
        seen = {key: [side.column(key) for side in sides.values()] for key in keys}
        return {n: _summary(side, self.judged_by, seen, self.level) for n, side in sides.items()}

    @cached_property
    def criterion(self) -> Criterion:
        """With the digits that this row's intervals and verdicts need."""
        gaps = [
            *(np.ptp(each["metric_ci"]) / 2 for each in self.policies.values()),
            *(abs(each["metric_difference"]) for each in self._decided),
        ]
        finest = min([1.0, *(gap for gap in gaps if gap > 1e-11 * self.largest)])
        return replace(self.judged_by, finest=finest)

    @cached_property
    def matches(self) -> dict[tuple[str, str], Match]:
        """Each policy against every one behind it, as one family of tests. Only overall."""
        sides = self.results.by("policy") if self.level == "overall" and self.pairs else {}
        order = sorted(sides, key=lambda name: -self.gains[name])
        found = {
            (behind, ahead): match_of(sides[behind], sides[ahead], self.judged_by)
            for ahead, behind in itertools.combinations(order, 2)
        }
        judge(list(found.values()), self.judged_by.sign)
        return found

    @property
    def _decided(self) -> list[Match]:
        return [n for n in (*self.pairs, *self.matches.values()) if n["verdict"] != "undecided"]

    @cached_property
    def gains(self) -> dict[str, float]:
        """Each policy's mean, turned so that more is better, and without the noise of rounding."""
        means = {n: self.judged_by.sign * each["metric_mean"] for n, each in self.policies.items()}
        return {name: float(f"{mean:.13g}") for name, mean in means.items()}

    @cached_property
    def lacking(self) -> int:
        """The failures without a value. A mean without them flatters, and so ranks nobody."""
        return sum(len(each.failed_without(self.judged_by.key)) for each in self.results.values())

    @property
    def label(self) -> str:
        return f"{self.name} (normalized)" if self.judged_by.is_normalized else self.name

    @property
    def largest(self) -> float:
        return max(abs(each["metric_mean"]) for each in self.policies.values()) or 1

    @property
    def seeds(self) -> list[int]:
        """The reference's in the first scenario, one run after another."""
        first = next(iter(self.results))
        runs = (self.results.get(first._replace(run=run)) for run in range(self.results.runs))
        return [int(seed) for run in runs if run and run.result for seed in run.result["seeds"]]

    def pair(self, variant: str) -> Pair | None:
        return next((each for each in self.pairs if each["variant"] == variant), None)

    def between(self, first: str, second: str) -> Pair:
        """The second against the first, in the family of all pairs."""
        sides, criterion = self.results.by("policy"), self.judged_by
        pair = pair_of(sides[first], sides[second], criterion, "")
        match = self.matches.get((first, second)) or self.matches[second, first]
        decide(pair, match["p_adjusted"], criterion.sign)
        add_outlook(pair, criterion, sides[first], sides[second], len(self.matches))
        return pair


class Analysis:
    """What a table of results shows. Each part is worked out when it is first read.

    Each policy has a cell in each scenario, unless it is a published mean over them all.
    """

    def __init__(
        self,
        results: Results,
        metric: Metric | None = None,
        *,
        same_scale: bool = False,
        failed_as: float | None = None,
    ) -> None:
        prepared = {
            n: _prepared(each, metric, failed_as) for n, each in results.by("variation").items()
        }
        self.results, self.conditions = prepared.pop(""), prepared
        self.reference, *self.variants = self.names = list(self.results.by("policy"))
        if self.variants or self.conditions:
            check_direction(metric)
        self.criterion = Criterion.choose(metric, self.results)
        if self.criterion.key == "return" and (self.variants or self.conditions):
            for scenario in results.by("scenario").values():
                _refuse_cut_returns(scenario)
        common = _common_scale(self.results, self.criterion, same_scale)
        #: False if the scenarios' scales may differ. Then only scenarios have verdicts.
        self.has_overall = common is not None
        #: What a mean over the scenarios follows.
        self.common = common or self.criterion
        #: The results whose every episode is known.
        self.measured = self.results.where(lambda c: not isinstance(self.results[c], StandIns))
        self.unit = self.results.first.unit
        self.has_runs = any(runs_of(side) > 1 for side in self.results.by("policy").values())
        self.stopped_early = max(map(len, results.values())) < (results.budget or 0)

    @cached_property
    def overall(self) -> Section:
        if not self.has_overall:
            return Section("overall", "Overall", self.results, self.criterion, [])
        return _sections("overall", {"Overall": self.results}, self.common)["Overall"]

    @cached_property
    def groups(self) -> dict[str, Section]:
        members: dict[str, dict[Cell, Scores]] = {}
        scenarios = self.results.by("scenario")
        for part in () if ONE_ENV in scenarios else scenarios.values():
            if part.first.group:
                members.setdefault(part.first.group, {}).update(part)
        parts = {name: replace(self.results, cells=cells) for name, cells in members.items()}
        return _sections("group", parts, self.common) if self.has_overall else {}

    @cached_property
    def scenarios(self) -> dict[str, Section]:
        """It is empty for one env, and beside a published mean over the scenarios."""
        parts = self.results.by("scenario")
        return {} if ONE_ENV in parts else _sections("scenario", parts, self.criterion)

    @cached_property
    def rows(self) -> list[Section]:
        """Overall, then the scenarios without a group, then each group above its own."""
        members: dict[str, list[Section]] = {"": [self.overall] * self.has_overall}
        members |= {name: [group] for name, group in self.groups.items()}
        for section in self.scenarios.values():
            members.setdefault(section.results.first.group or "", []).append(section)
        return [section for group in members.values() for section in group]

    @cached_property
    def ranking(self) -> list[str]:
        """The best first: by the mean, or by the mean rank where the scenarios' scales differ."""
        return sorted(self.names, key=lambda name: self.ranks[name])

    @cached_property
    def ranks(self) -> dict[str, int]:
        """From 1. Equal scores share a rank."""
        wins = net_wins(np.array([list(row.gains.values()) for row in self.leading_rows]))
        return {n: 1 + int((wins > own).sum()) for n, own in zip(self.names, wins, strict=True)}

    @cached_property
    def weakest(self) -> list[str]:
        """The scenarios, first those in which the best policy does worst.

        Where their scales differ, that is where it is furthest behind another policy.
        """

        def standing(name: str) -> float:
            row, best = self.scenarios[name], self.ranking[0]
            if not self.has_overall:
                return (row.gains[best] - max(row.gains.values())) / row.largest
            side = _scaled(row.results, self.common).by("policy")[best]
            return self.criterion.sign * mean_of(side, self.common.key)[0]

        return sorted(self.scenarios, key=standing)

    @property
    def leading_rows(self) -> list[Section]:
        """Those that have the main verdicts."""
        return [self.overall] if self.has_overall else self.rows

    @property
    def verdicts(self) -> set[Verdict]:
        """Those that the leading rows have."""
        return {pair["verdict"] for row in self.leading_rows for pair in row.pairs}

    @property
    def is_decided(self) -> bool:
        return "undecided" not in self.verdicts

    @property
    def all_pairs(self) -> list[Pair]:
        return [pair for each in (self.overall, *self.scenarios.values()) for pair in each.pairs]

    @property
    def test(self) -> Test:
        """That of the main verdicts, or the one that a second policy would get."""
        if self.variants:
            return self.all_pairs[0]["test"]
        return contrast(self.results, self.results, self.criterion.key, as_verdict=True).test

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """Each varied factor overall, the most harmful first."""
        varied = {label: _scaled(each, self.common) for label, each in self.conditions.items()}
        return sweeps_of(
            {"": self.overall.results} if self.has_overall else {}, varied, self.common
        )

    @cached_property
    def scenario_sweeps(self) -> list[Sweep]:
        baselines = {name: each.results for name, each in self.scenarios.items()}
        return sweeps_of(baselines, self.conditions, self.criterion)

    @property
    def leading_sweeps(self) -> list[Sweep]:
        return self.sweeps if self.has_overall else self.scenario_sweeps

    @property
    def robustness(self) -> dict[str, list[FactorEffect]]:
        """For each policy, every variation against its own baseline, the most harmful first."""
        return {
            name: sorted(
                (entry for each in self.sweeps for entry in each.policies[name]["levels"]),
                key=lambda entry: self.criterion.sign * entry["metric_difference"],
            )
            for name in self.names
        }


def net_wins(gains: np.ndarray, are_rivals: np.ndarray | bool = True) -> np.ndarray:
    """Orders policies as their mean rank does. ``gains`` is of ``(scenarios, policies)``."""
    own, others = gains[:, :, None], gains[:, None]
    return (np.sign(own - others) * ~np.isclose(own, others, 1e-13, 0) * are_rivals).sum((0, 2))


def _refuse_cut_returns(scenario: Results) -> None:
    """Where episodes that outlast a success collect more than it did, failing pays."""
    cut = scenario.where(lambda cell: (own := scenario[cell].result) and own.ends_at_success)
    if not cut:
        return
    is_won = cut.column("success") > 0
    ends, won = cut.column("length")[is_won], cut.column("return")[is_won].clip(0)
    for name, side in cut.by("policy").items():
        order = np.argsort(-(lengths := side.column("length")))  # The longest first, NaN last.
        longer = np.searchsorted(-lengths[order], -ends)
        collected = np.r_[0, side.column("return")[order].clip(0).cumsum()][longer]
        if collected.sum() > (1 + 1e-6) * (longer @ won):
            raise UsageError(
                f"Episodes ended at their first success, and those of {name!r} that went on for "
                "longer collected more, so the return would favour failing. Judge by success, or "
                "run them with stop_on_success=False (for tasks, success_at='last')."
            )


def _prepared(results: Results, metric: Metric | None, failed_as: float | None) -> Results:
    """In order of policy, scenario and run, with the failures' values and the shared starts."""
    policies, cells = list(results.by("policy")), dict[Cell, Scores]()
    for part in results.by("scenario").values():
        # Starts that repeat for one policy of a scenario do so for all.
        # From a single start, the episodes of a policy that varies all count.
        repeats = any(
            n.clusters is not None
            and n.unit != "tasks"
            and (n.ignores_seed or len({*n.clusters}) > 1)
            for n in part.values()
        )
        for cell in sorted(part, key=lambda cell: cell.run):
            scores = part[cell]
            if metric and failed_as is not None:
                scores = scores.filled(key := key_of(metric), scores.failed_without(key), failed_as)
            if repeats and scores.clusters is None and scores.start_digests:
                starts = [start or str(n) for n, start in enumerate(scores.start_digests)]
                scores = replace(scores, clusters=np.array(starts))
            cells[cell] = scores
    ordered = sorted(cells, key=lambda cell: policies.index(cell.policy))
    return replace(results, cells={cell: cells[cell] for cell in ordered})


def _common_scale(results: Results, criterion: Criterion, same_scale: bool) -> Criterion | None:
    """What a mean over these scenarios follows, or None if their scales may differ."""
    if len(results.by("scenario")) == 1 or criterion.is_rate:
        return criterion
    if all(each.reference_scores for cell, each in results.items() if cell.scenario):
        return replace(criterion, is_normalized=True)
    values = results.column(criterion.key)
    return criterion if same_scale or stats.is_yes_or_no(values[~np.isnan(values)]) else None


def _scaled(results: Results, criterion: Criterion) -> Results:
    def normalized(_: Cell, scores: Scores) -> Scores:
        low, high = scores.reference_scores or (0, 1)
        values = (scores[key_of(criterion.metric)] - low) / (high - low)
        return replace(scores, values={**scores.values, criterion.key: values})

    return results.map(normalized) if criterion.is_normalized else results


def _sections(
    level: Level, parts: Mapping[str, Results], criterion: Criterion
) -> dict[str, Section]:
    """Together they are one family of tests."""
    sections, family = {}, []
    for name, part in parts.items():
        results, where = _scaled(part, criterion), name * (level != "overall")
        reference, *variants = results.by("policy").values()
        pairs = [pair_of(reference, variant, criterion, where) for variant in variants]
        sections[name] = Section(level, name, results, criterion, pairs)
        family += [(pair, reference, each) for pair, each in zip(pairs, variants, strict=True)]
    judge([pair for pair, _, _ in family], criterion.sign)
    for pair, reference, variant in family:
        add_outlook(pair, criterion, reference, variant, len(family))
    return sections


def _summary(
    side: Results, criterion: Criterion, seen: Mapping[str, list[np.ndarray]], level: Level
) -> PolicySummary:
    """``seen`` has each metric's values for each of the policies."""

    def estimate(key: str, aggregate: aggregates.Aggregate | None = None) -> Mean:
        mean, interval = mean_of(side, key, aggregate)
        if side.top(key) == 1 and not side.column(key).any() and math.isfinite(interval[1]):
            # The interval is of a share of episodes. Those could score as much as any did.
            most = np.nanmax(np.concatenate(seen[key])) or (math.inf if key == "return" else 1)
            interval = 0, interval[1] * most
        return {"mean": mean, "ci": Bounds.of(seen[key], key, side.bounds(key)).clip(interval)}

    means = {key: estimate(key) for key in dict.fromkeys([*ALWAYS, *side.first.values])}
    key, published = criterion.key, is_published(side)
    by_run = run_means(side, key).mean(1)
    has_episodes = not published or len(by_run) == 1
    has_values = not published and len(side.by("scenario")) == 1
    summary: PolicySummary = {
        "success_rate": means["success"]["mean"],
        "success_ci": means["success"]["ci"],
        "successes": int((side.column("success") > 0).sum()) * has_episodes,
        "episodes": sum(len(cell) - len(cell.left_out) for cell in side.values()) * has_episodes,
        "mean_return": means["return"]["mean"],
        "return_ci": means["return"]["ci"],
        "mean_length": means["length"]["mean"],
        "length_ci": means["length"]["ci"],
        "metric_mean": means[criterion.key]["mean"],
        "metric_ci": list(means[criterion.key]["ci"]),
        "metrics": {key: mean for key, mean in means.items() if key and key not in ALWAYS},
        "seconds_per_action": float(np.mean([cell.seconds_per_action for cell in side.values()])),
        "run_means": by_run.tolist() if has_episodes else [math.nan] * len(by_run),
        "published": published,
        "episode_values": side.column(key).tolist() if has_values else [],
    }
    if level == "overall":
        median = estimate(key, aggregates.median)
        middle = estimate(key, aggregates.interquartile_mean)
        summary["median"], summary["median_ci"] = median["mean"], median["ci"]
        summary["interquartile_mean"] = middle["mean"]
        summary["interquartile_mean_ci"] = middle["ci"]
    return summary
