"""An evaluation's results, laid out for a notebook."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from stable_world import pages, stats
from stable_world.evaluate.result import EvalResult
from stable_world.evaluate.suite_result import SuiteResult
from stable_world.provenance.protocols import protocol_words

_KEY = "Each rate and mean has its 95% interval."


def result_page(result: EvalResult) -> str:
    count = f"{result['episode_count']:,} {result.unit}"
    blocks: list[pages.Block] = []
    if result.defines_success and (counted := result.counted).any():
        text = "The policy succeeds in {:,} of {:,} {}: {:.1f}% (95% interval {:.1f} to {:.1f})."
        won = result["episode_successes"][counted].sum(), counted.sum(), result.unit
        rate = result["success_rate"], *result["success_ci"]
        blocks.append(pages.Verdict(text.format(*won, *rate)))
    blocks += [*_protocols([result]), *map(pages.Notice, result.warnings)]
    blocks += (pages.Paragraph(f"{line}.") for line in result.lines_on_starts())
    blocks += _scores("Policy", {result.settings.get("policy", {}).get("name", ""): result})
    blocks.append(pages.Details("Settings", [pages.Settings(result.settings)]))
    env = result.settings.get("env", {}).get("id")
    return pages.to_notebook(
        pages.Document("Evaluation", blocks, f"{env}, {count}" if env else count)
    )


def suite_text(results: SuiteResult) -> str:
    return pages.to_text(_suite_document(results))


def suite_page(results: SuiteResult) -> str:
    return pages.to_notebook(_suite_document(results))


def _suite_document(results: SuiteResult) -> pages.Document:
    blocks: list[pages.Block] = [*map(pages.Verdict, _overall(results))]
    blocks += _protocols(results.values())
    blocks += [*map(pages.Notice, results.warnings), *_scores("Scenario", results)]
    for name, result in results.items():
        blocks += (pages.Paragraph(f"{name}: {n}.", "muted") for n in result.lines_on_starts())
    return pages.Document("Evaluation of a suite", blocks)


def _overall(results: SuiteResult) -> Iterator[str]:
    """Returns have a mean only where they share a scale."""
    scales = [
        each.settings.get("scenario", {}).get("reference_scores") for each in results.values()
    ]
    if results and not np.isnan((found := results.mean())[0]):
        text = "Success: {:.1f}%, as the mean of the scenarios (95% interval {:z.1f} to {:.1f})."
        yield text.format(found[0], *found[1])
    elif any(scales) and all(each == scales[0] for each in scales):
        mean, interval = results.mean("return")
        words = stats.interval_words(interval, "{:.4g}".format)
        yield f"Return: {mean:.4g}, as the mean of the scenarios ({words})."


def _protocols(results: Iterable[EvalResult]) -> list[pages.Block]:
    words = dict.fromkeys(protocol_words(each.settings, each["episode_count"]) for each in results)
    return [pages.Paragraph(f"Protocol: {each}.") for each in words if each]


def _scores(heading: str, results: Mapping[str, EvalResult]) -> list[pages.Block]:
    rows = {name: _cells(result) for name, result in results.items()}
    return [pages.Table.of(heading, rows), pages.Paragraph(_KEY, "muted")]


def _cells(result: EvalResult) -> dict[str, object]:
    def cell(form: str, value: float, interval: stats.Interval) -> pages.Cell:
        return pages.Cell(form.format(value), note=stats.span(interval, form.format))

    rate = {"Success, %": cell("{:.1f}", result["success_rate"], result["success_ci"])}
    return {
        result.unit.capitalize(): result["episode_count"],
        **(rate if result.defines_success else {}),
        **{
            f"Mean {n}": cell("{:.4g}", each["mean"], each["ci"])
            for n, each in result.metrics.items()
        },
    }
