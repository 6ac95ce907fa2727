"""An evaluation's results, laid out for a notebook."""

from collections.abc import Mapping, Sequence

import numpy as np

from stable_world import pages
from stable_world.jobs.evaluate.result import EvalResult

_KEY = "Each rate and mean has its 95% interval."


def result_document(result: EvalResult) -> pages.Document:
    count = f"{result['episode_count']:,} {result.unit}"
    blocks: list[pages.Block] = []
    if result.defines_success:
        text = "The policy succeeds in {:,} of {}: {:.1f}% (95% interval {:.1f} to {:.1f}).".format(
            np.sum(result["episode_successes"]),
            count,
            result["success_rate"],
            *result["success_ci"],
        )
        blocks.append(pages.Verdict(text))
    blocks += map(pages.Notice, result.warnings)
    blocks += _scores("Policy", {result.settings.get("policy", {}).get("name", ""): result})
    blocks.append(pages.Details("Settings", [pages.Settings(result.settings)]))
    env = result.settings.get("env", {}).get("id")
    return pages.Document("Evaluation", blocks, f"{env}, {count}" if env else count)


def suite_document(results: Mapping[str, EvalResult], warnings: Sequence[str]) -> pages.Document:
    blocks: list[pages.Block] = []
    if results and all(each.defines_success for each in results.values()):
        mean = np.mean([each["success_rate"] for each in results.values()])
        blocks.append(pages.Verdict(f"Success: {mean:.1f}%, as the mean of the scenarios."))
    blocks += [*map(pages.Notice, warnings), *_scores("Scenario", results)]
    return pages.Document("Evaluation of a suite", blocks)


def _scores(heading: str, results: Mapping[str, EvalResult]) -> list[pages.Block]:
    rows = {name: _cells(result) for name, result in results.items()}
    return [pages.Table.of(heading, rows), pages.Paragraph(_KEY, "muted")]


def _cells(result: EvalResult) -> dict[str, object]:
    def cell(form: str, value: float, low: float, high: float) -> pages.Cell:
        return pages.Cell(f"{value:{form}}", note=f"{low:{form}} to {high:{form}}")

    rate = "Success, %" if result.defines_success else "Terminated, %"
    return {
        result.unit.capitalize(): result["episode_count"],
        rate: cell(".1f", result["success_rate"], *result["success_ci"]),
        **{
            f"Mean {n}": cell(".4g", each["mean"], *each["ci"])
            for n, each in result.metrics.items()
        },
    }
