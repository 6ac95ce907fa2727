"""Who leads a race of candidates, and the ``Choice`` that ends it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from stable_world import pages
from stable_world.comparison.analysis.criterion import FAILED_AS, Criterion
from stable_world.comparison.analysis.sections import Analysis, Section, net_wins
from stable_world.comparison.report.wording import counted
from stable_world.errors import UsageError
from stable_world.evaluate.result import EvalResult
from stable_world.evaluate.results import ONE_ENV, Results, Scores
from stable_world.evaluate.suite_result import SuiteResult
from stable_world.notices import Notice

FORMAT_VERSION = 1
_LUCK = "The leaders are partly there by luck, so their scores in the race flatter them."
_BY_RANK = "The scenarios' scales may differ, so the race went by the mean rank in them."


class Standing(TypedDict):
    name: str
    #: In all scenarios.
    episodes: int
    score: float


class Standings(NamedTuple):
    #: Those that ran longest come first, and of those the best.
    rows: list[Standing]
    #: What a score is the mean of. None if the scenarios' scales may differ: ranks then decide.
    criterion: Criterion | None


def standings(analysis: Analysis) -> Standings:
    """A tie goes to the higher return, and then to the later candidate, as training goes on."""
    criterion, parts = analysis.criterion, analysis.results.by("scenario").values()
    scores = np.array([_means(part, criterion) for part in parts])
    counts = np.sum([[len(each) for each in part.values()] for part in parts], 0)
    if analysis.common.is_normalized:
        low, high = np.array([part.first.reference_scores for part in parts]).T[:, :, None]
        scores = (scores - low) / (high - low)
    gains = criterion.sign * scores.mean(0)
    if not analysis.has_overall:
        gains = net_wins(criterion.sign * scores, counts[:, None] == counts)
        scores = np.full_like(scores, np.nan)
    sides = analysis.results.by("policy").values()
    returns = [np.nan_to_num(side.column("return").mean(), nan=-np.inf) for side in sides]
    level = [float(f"{gain:.12g}") for gain in gains]  # Rounding must not break a tie.
    rows = [
        Standing(name=analysis.names[n], episodes=int(counts[n]), score=float(scores[:, n].mean()))
        for n in np.lexsort((returns, level, counts))[::-1]
    ]
    return Standings(rows, analysis.common if analysis.has_overall else None)


def _means(scenario: Results, criterion: Criterion) -> list[float]:
    """Each policy's. An episode whose value is unknown counts as the worst one seen."""
    key = criterion.key
    if any(each.failed_without(key).size for each in scenario.values()):
        raise UsageError(
            f"Some episodes have no {criterion.name!r}, and no success either. A mean of the "
            f"others would flatter a candidate that fails. {FAILED_AS}"
        )
    seen = criterion.sign * scenario.column(key)
    worst = criterion.sign * min(seen[~np.isnan(seen)], default=0.0)

    def mean(scores: Scores) -> float:
        return float(np.nanmean(scores.filled(key, scores.unknown(key), worst)[key]))

    return list(map(mean, scenario.values()))


class Choice(pages.BaseReport):
    """What ``select`` found.

    It prints as a summary, shows as a page in a notebook, and saves as HTML, Markdown and JSON.

    Attributes:
        best: The winner's name.
        result: The winner's ``EvalResult``, or ``SuiteResult``, on episodes that played no part in
            the choice. This is the score to report.
        race: A dict for each candidate with its ``name``, ``episodes`` and ``score``: the winner,
            and then those that lasted longest. The leaders' scores flatter them. Scores are NaN
            where the scenarios' scales may differ.
        notices: What could make the numbers mislead. Each has a ``code`` for programs to test.

    Args:
        results: The winner's.
        analysis: Of the same.
    """

    def __init__(
        self, race: Standings, results: SuiteResult, analysis: Analysis, notices: Sequence[Notice]
    ) -> None:
        self.best, self.race, self.notices = race.rows[0]["name"], race.rows, list(notices)
        self.result: EvalResult | SuiteResult = results.get(ONE_ENV, results)
        self._raced_by, self._analysis = race.criterion, analysis

    def to_dict(self) -> dict[str, Any]:
        """Give every finding in plain Python types, as report.json holds it.

        Returns:
            ``best`` and ``race`` as the attributes. ``overall`` and each of ``scenarios`` has the
            winner's ``metric``, its ``mean``, the 95% interval ``ci`` and the ``episodes``.
            ``overall`` is None where the scenarios' scales may differ.
        """
        analysis = self._analysis
        return {
            "format": "stable_world.choice",
            "version": FORMAT_VERSION,
            "best": self.best,
            "overall": _score(analysis.overall) if analysis.has_overall else None,
            "scenarios": {name: _score(each) for name, each in analysis.scenarios.items()},
            "race": [dict(each) for each in self.race],
            "warnings": list(map(str, self.notices)),
        }

    def document(self) -> pages.Document:
        """:meta private:"""
        analysis, unit, criterion = self._analysis, self._analysis.unit, self._raced_by
        verdict = f"{self.best} is chosen."
        if analysis.has_overall:
            score, judged = _score(analysis.overall), analysis.overall.criterion
            verdict += (
                f" On {counted(score['episodes'], unit)} that played no part in the choice, its "
                f"{judged.quantity} is {judged.score(score['mean'])} "
                f"({judged.interval_words(score['ci'])})."
            )
        blocks: list[pages.Block] = [pages.Verdict(verdict, "good")]
        blocks += (pages.Notice(str(each)) for each in self.notices)
        if rows := [[name, _amount(each)] for name, each in analysis.scenarios.items()]:
            heading = f"Its {analysis.criterion.quantity}, with the 95% interval"
            blocks.append(pages.Table(["Scenario", heading], rows))
        lines: dict[str, dict[str, object]] = {}
        for each in self.race:
            score = {criterion.title: criterion.number(each["score"])} if criterion else {}
            lines[each["name"]] = {unit.capitalize(): each["episodes"], **score}
        blocks += [pages.Heading("The race"), pages.Table.of("Candidate", lines)]
        said = _LUCK if criterion else _BY_RANK
        blocks.append(pages.Paragraph(f"{said} The others need not be worse.", "muted"))
        spent = sum(each["episodes"] for each in self.race)
        subtitle = f"{len(self.race)} candidates, {spent:,} {unit} for choosing"
        return pages.Document("Choice of a policy", blocks, subtitle)


def _score(section: Section) -> dict[str, Any]:
    (policy,) = section.policies.values()
    found = {"mean": policy["metric_mean"], "ci": list(policy["metric_ci"])}
    return {"metric": section.criterion.name, **found, "episodes": policy["episodes"]}


def _amount(section: Section) -> pages.Cell:
    score, criterion = _score(section), section.criterion
    return pages.Cell(criterion.score(score["mean"]), note=criterion.span(score["ci"]))
