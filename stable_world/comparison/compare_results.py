"""``sw.compare_results``."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stable_world import stats
from stable_world.comparison import films, pairing, stills
from stable_world.comparison.analysis.bounds import RATE
from stable_world.comparison.analysis.criterion import FAILED_AS, Criterion, checked_failed_as
from stable_world.comparison.analysis.curves import STEP, Curves, Logged
from stable_world.comparison.analysis.published import Published, by_scenario, published_cells
from stable_world.comparison.blind import series
from stable_world.comparison.leaks import TrainingData
from stable_world.comparison.outside.sheets import folded, named_rows
from stable_world.comparison.outside.training_logs import read_log
from stable_world.comparison.outside.values import LISTED, Files, read_results
from stable_world.comparison.report.report import Report
from stable_world.comparison.report.robustness import Stills
from stable_world.core.files import PathLike
from stable_world.core.signals import direction_of
from stable_world.data.reader import DatasetLike
from stable_world.errors import UsageError, noted, unknown_name
from stable_world.evaluate.logs.loading import load_results
from stable_world.evaluate.results import ONE_ENV, Cell, Results, Scores, key_of
from stable_world.metrics import Metric, MetricLike, as_metric
from stable_world.pages.report import PAPER_FILES
from stable_world.scenario import checked_range

#: By policy, and then by scenario.
_Papers = Mapping[str, Mapping[str, Published]]


def compare_results(
    results: Mapping[str, Any] | PathLike,
    *,
    metric: MetricLike | None = None,
    out: PathLike | None = None,
    training_data: DatasetLike | Sequence[DatasetLike] | None = None,
    paired: bool | None = None,
    columns: Mapping[str, str | None] | None = None,
    reference_scores: Mapping[str, tuple[float, float]] | None = None,
    same_scale: bool = False,
    axes: Sequence[str] | None = None,
    failed_as: float | None = None,
    x: str | None = None,
) -> Report:
    """Compare episodes that have run already, here or anywhere else, with the first policy's.

    Args:
        results: The path of a table, as CSV, TSV or xlsx, with a row for each trial and the columns
            ``policy`` and ``success``, ``score`` or ``return``. Or the ``out`` folder of a
            comparison. Or a dict that has for each policy's name one of: an ``EvalResult``, its
            file or its ``out`` folder, a recorded dataset, a list of outcomes or scores, a table, a
            ``Logger``'s folder, a result of stable-worldmodel, LeRobot's eval_info.json, or
            Stable-Baselines3's monitor.csv or evaluations.npz. A dict of those, by scenario, is a
            suite, and a list of any of them is a method's training runs. A paper's score is a
            ``Published``.
        metric: What the verdicts follow, as for ``compare``. One that reads infos must be among
            each result's ``metrics``. For a table it is the heading of a column of numbers. For any
            but success, a return or a score, give a ``Metric`` that says which way is better.
        out: A folder that receives report.html, report.md and report.json.
        training_data: A dataset or several that the policies learned from. Results with seeds
            that they hold are refused. Only for results of this library.
        paired: True if each policy's n-th trial had the same start, and False if none did. By
            default, trials are paired by their seeds or their ``episode``, and lists are unpaired.
            False lets results of this library differ in their seeds, and in nothing else.
        columns: The table's own headings, such as ``{"policy": "Model", "success": "Worked"}``.
            A heading with None, as in ``{"seed": None}``, is a column that makes no difference.
        reference_scores: For each scenario, the ``(low, high)`` values of the metric that count as
            0 and 1 when the scenarios are averaged.
        same_scale: Says that the metric means the same in every scenario, so that its mean over
            them gets a verdict without ``reference_scores``.
        axes: What the axes of a matrix of scores are, in order: ``("run", "scenario")`` as in
            rliable, ``("run", "episode")``, or all three. An array needs it.
        failed_as: The metric's value for a trial that failed and has none, such as a time limit.
        x: The column or logged key that counts training, which makes the results learning curves.
            The verdict is on its last value that all runs share. For a ``Logger``'s folder and for
            evaluations.npz it is "step" by default.

    Returns:
        The ``Report``. Print it, or read the verdicts in its ``pairs``.

    Raises:
        UsageError: A trial cannot be read, a policy lacks a scenario, or results of this library
            are not of the same episodes. For a table, the message names the row.
        NotFoundError: A file is not there.

    Example:
        >>> old, new = [1, 0, 0, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1, 1, 1]
        >>> (pair,) = sw.compare_results({"old": old, "new": new}, paired=True).pairs
        >>> pair["verdict"], pair["metric_difference"]
        ('better', 75.0)
    """
    asked = None if metric is None else as_metric(metric)
    files = Files(columns or {}, str(asked.value) if asked else None, x)
    table, papers, pictures = _read(results, files, axes, out)
    if files.uses and asked and asked.higher_is_better is None:
        asked = replace(asked, higher_is_better=direction_of(folded(str(asked.value))))
    if columns is not None and not files.uses:
        raise UsageError("columns names the headings of a table. Give the table's path as results.")

    pairing.check_complete(table)
    ours = [each.result for each in table.values() if each.result]
    if ours and isinstance(metric, str) and metric in ours[0].metrics:  # It keeps its direction.
        asked = Metric(metric, metric, higher_is_better=ours[0].metrics[metric]["higher_is_better"])
    training, is_ours = TrainingData(training_data), len(ours) == len(table)
    budgets = [each.settings.get("early_stop_budget", 0) for each in ours]
    if ours and is_ours and not papers and table.runs == 1:  # A stop may have chosen their number.
        table = replace(table, budget=max(budgets) or None)
    elif any(each["episode_count"] < most for each, most in zip(ours, budgets, strict=True)):
        raise UsageError(
            "These results are of a comparison that stopped early, which would bias a verdict "
            "against other results. Run it again without early_stop: its saved episodes are used."
        )
    if training.parts and not is_ours:
        raise UsageError("training_data needs results of World.evaluate. Leave it out.")
    for each in ours:
        training.refuse(each.settings.get("env", {}).get("id", ""), each["seeds"], each.unit)
    table = pairing.on_one_signal(table)
    doubts = pairing.check_same_episodes(table, but_seeds=not is_ours or paired is False)

    judged = asked or _default_metric(table, papers)
    table, curves = table.map(lambda _, each: _measured(each, judged)), None
    failed_as = checked_failed_as(failed_as, asked if is_ours else judged)
    is_one_scale = bool(same_scale) or _is_partial_credit(table, judged)
    if table and (x or any(isinstance(each, Logged) for each in table.values())):
        curves = Curves.of(table, x or STEP, judged, failed_as)
        is_one_scale |= judged.value in ("success", RATE)
        table, judged = curves.final, curves.metric
    table = pairing.paired_as(table, paired)
    if paired is False:
        table = _without_early_stop(table)
    if table and failed_as is None and (asked or not is_ours):
        _refuse_failures_without(judged, table)
    doubts += pairing.check_partners(table, paired)
    if papers:
        table = _with_published(table, papers, list(results), judged)  # type: ignore[arg-type]
    if any(ONE_ENV in each for each in papers.values()) and reference_scores is None:
        table, is_one_scale = _as_the_paper_averages(table, judged, same_scale), True
    if reference_scores is not None:
        table = _with_ranges(table, reference_scores)
    report = Report(
        table,
        metric=judged,
        same_scale=is_one_scale,
        failed_as=failed_as,
        notices=[*training.notices, *doubts],
        columns=files.uses,
        curves=curves,
    )
    films.add_episodes(report)
    report.stills = pictures
    return report.deliver(out)


def _read(
    results: Mapping[str, Any] | PathLike,
    files: Files,
    axes: Sequence[str] | None,
    out: PathLike | None,
) -> tuple[Results, _Papers, Stills]:
    """The measured results, the published ones, and the pictures that a comparison has kept."""
    if not isinstance(results, str | os.PathLike):
        pairing.check_names("results", results)
        papers = {name: scores for name, each in results.items() if (scores := by_scenario(each))}
        measured = {name: each for name, each in results.items() if name not in papers}
        return read_results(measured, axes, files), papers, {}
    path = series.table_at(Path(results).expanduser())
    name = path.resolve().name  # A training run or an evaluation names no policy.
    if log := read_log(path, files.metric, files.x):
        return read_results({name: log}, axes, files), {}, {}
    if path.is_dir():
        table = load_results(path)
        cells = {cell._replace(policy=cell.policy or name): each for cell, each in table.items()}
        return replace(table, cells=cells), {}, stills.load(path, table)
    is_in_out = out is not None and path.parent.resolve() == Path(out).expanduser().resolve()
    if is_in_out and path.name in PAPER_FILES:
        raise UsageError(f"The report would overwrite {path}. Give out= another folder.")
    return files.table(path), {}, {}


def _with_published(results: Results, papers: _Papers, names: list[str], metric: Metric) -> Results:
    cells = dict[Cell, Scores]()
    for name in names:
        if name in papers:
            with noted(f"In the published score of {name!r}."):
                cells |= published_cells(name, papers[name], key_of(metric), results)
        else:
            cells |= results.by("policy")[name]
    pairing.check_complete(results := replace(results, cells=cells))
    return results


def _as_the_paper_averages(results: Results, metric: Metric, same_scale: bool) -> Results:
    """A published mean over scenarios is of their plain scores, unless the user says otherwise."""
    has_ranges = any(each.reference_scores for cell, each in results.items() if cell.scenario)
    if has_ranges and metric.value != "success" and not same_scale:
        raise UsageError(
            "Is the published mean of plain or of normalized scores? Pass same_scale=True for "
            "plain ones, or the reference_scores that the paper counts as 0 and 1."
        )
    return results.map(lambda _, each: replace(each, reference_scores=None))


def _default_metric(results: Results, papers: _Papers) -> Metric:
    if not results:
        are_rates = any(each.sd is None for scores in papers.values() for each in scores.values())
        return as_metric("success" if are_rates else LISTED)
    if any("return" in each.values and not each.has_success for each in results.values()):
        return as_metric("return")
    lists = (each[LISTED] for each in results.values() if "success" not in each.values)
    return as_metric("success" if all(map(stats.is_yes_or_no, lists)) else LISTED)


def _measured(scores: Scores, metric: Metric) -> Scores:
    """With the metric's values under its key."""
    if scores.result:
        return Scores.of(scores.result, metric)
    values, key = dict(scores.values), key_of(metric)
    if list(values) == [LISTED] and key == "success":
        if not stats.is_yes_or_no(values[LISTED]):
            raise UsageError("The metric is success, but a list has other values than 0 and 1.")
        values = {key: 100 * values[LISTED]}
    elif list(values) == [LISTED]:
        values = {key: values[LISTED]}
    elif key not in values:
        if not isinstance(metric.value, str) or metric.value not in values:
            raise unknown_name("metric", metric.value, values)
        values[key] = values.pop(metric.value)
    return replace(scores, values=values)


def _without_early_stop(results: Results) -> Results:
    """The test that allows for an early stop is one of pairs."""
    if max(map(len, results.values())) < (results.budget or 0):
        raise UsageError(
            "This comparison stopped early because of its pairs, which would bias a verdict that "
            "ignores them. Leave out paired=False, or compare again without early_stop."
        )
    return replace(results, budget=None)


def _refuse_failures_without(metric: Metric, results: Results) -> None:
    """A mean without them would flatter the policy that fails most."""
    key = Criterion.choose(metric, results).key
    lacking = [(each, place) for each in results.values() for place in each.failed_without(key)]
    if lacking:
        rows = sorted(each.rows[place] for each, place in lacking if each.rows)
        which = named_rows(rows) if rows else f"{len(lacking)} episodes"
        raise UsageError(
            f"There is no {metric.name} in {which}, and no success either. A mean of the other "
            f"trials would flatter a policy that fails. {FAILED_AS}"
        )


def _is_partial_credit(results: Results, metric: Metric) -> bool:
    if not results or not results.first.rows or metric.value != "score":
        return False
    values = results.column(key_of(metric))
    return 0 <= np.nanmin(values) <= np.nanmax(values) <= 1


def _with_ranges(results: Results, given: Mapping[str, Sequence[float]]) -> Results:
    scenarios = [name for name in results.by("scenario") if name != ONE_ENV]
    if not isinstance(given, Mapping) or set(given) != set(scenarios) or not scenarios:
        raise UsageError(
            f"reference_scores needs (low, high) for each scenario, and these results have "
            f"{', '.join(map(repr, scenarios)) or 'none'}. It is {given!r}."
        )
    wrong = "The reference_scores of {!r} must be (low, high)"
    ranges = {name: checked_range(ends, wrong.format(name)) for name, ends in given.items()}
    return results.map(lambda c, each: replace(each, reference_scores=ranges.get(c.scenario)))
