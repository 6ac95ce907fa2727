"""One policy against another, and the verdicts of a family of such tests."""

import math
from collections.abc import Sequence

import numpy as np

from stable_world import stats
from stable_world.comparison.analysis.bounds import Bounds
from stable_world.comparison.analysis.criterion import Criterion
from stable_world.comparison.analysis.estimates import (
    are_alike,
    compared,
    contrast,
    improvement,
    run_means,
    runs_of,
    verdict_contrast,
)
from stable_world.comparison.analysis.findings import Difference, Judged, Match, Pair
from stable_world.comparison.analysis.published import is_published
from stable_world.errors import UsageError
from stable_world.evaluate.results import Results


def pair_of(first: Results, second: Results, criterion: Criterion, where: str) -> Pair:
    """``where`` is empty overall."""
    check_compared(main := match_of(first, second, criterion), criterion, where)
    rates, returns = (contrast(first, second, key).found for key in ("success", "return"))
    before, after = (
        criterion.sign * np.nanmean(run_means(each, criterion.key), 0)
        for each in compared(first, second, criterion.key)[:2]
    )
    gains = (after - before)[~np.isclose(after, before, 1e-12, 0)]
    lost, won = stats.lost_and_won(gains) if len(before) == len(after) else (0, 0)
    pair: Pair = {
        **main,
        "difference": rates.difference,
        "difference_ci": main["metric_ci"] if criterion.is_rate else list(rates.interval),
        "return_difference": returns.difference,
        "return_difference_ci": list(returns.interval),
        "scenarios_won": won,
        "scenarios_lost": lost,
        "all_alike": are_alike(first, second),
    }
    if not where:
        chance, interval = improvement(first, second, criterion.key, criterion.sign)
        pair["probability_of_improvement"] = chance
        pair["probability_of_improvement_ci"] = list(interval)
    return pair


def match_of(first: Results, second: Results, criterion: Criterion) -> Match:
    names = next(iter(first)).policy, next(iter(second)).policy
    return {"reference": names[0], "variant": names[1], **difference_of(first, second, criterion)}


def difference_of(reference: Results, variant: Results, criterion: Criterion) -> Difference:
    key = criterion.key
    main = verdict_contrast(reference, variant, key)
    found, cells = main.found, [*reference.values(), *variant.values()]
    won, lost = (found.only_variant, found.only_reference)[:: criterion.sign]
    known = Results({**reference, **variant}).bounds(key)
    bounds = Bounds.of([reference.column(key), variant.column(key)], key, known).of_difference
    return {
        "metric": criterion.metric.name,
        **unjudged(found),
        "metric_ci": bounds.clip(found.interval),
        "test": main.test,
        "paired": main.is_paired,
        "compared": main.compared,
        "won": won,
        "lost": lost,
        "unknown": sum(len(cell.unknown(key)) for cell in cells),
    }


def check_compared(found: Difference, criterion: Criterion, where: str) -> None:
    if not found["compared"]:
        raise UsageError(
            f"No episode has a value of {criterion.name!r} for both policies"
            f"{where and f' in {where!r}'}. Check that the env gives a number for it, or use "
            "another metric."
        )


def unjudged(found: stats.PairedDifference) -> Judged:
    return {
        "metric_difference": found.difference,
        "metric_ci": list(found.interval),
        "p_value": found.p_value,
        "p_adjusted": found.p_value,
        "verdict": "undecided",
    }


def judge(family: Sequence[Judged], sign: int) -> None:
    """Gives each its verdict, after Holm's correction. ``sign`` turns a difference into a gain."""
    for entry, p in zip(family, stats.holm([each["p_value"] for each in family]), strict=True):
        decide(entry, float(p), sign)


def decide(entry: Judged, p_adjusted: float, sign: int) -> None:
    entry["p_adjusted"] = p_adjusted
    if p_adjusted <= stats.ALPHA:
        entry["verdict"] = "better" if sign * entry["metric_difference"] > 0 else "worse"
    elif entry.get("test") == "sequential":  # Only a verdict lets its interval leave out 0.
        entry["metric_ci"][:] = min(entry["metric_ci"][0], 0.0), max(entry["metric_ci"][1], 0.0)


def add_outlook(
    pair: Pair, criterion: Criterion, reference: Results, variant: Results, comparisons: int
) -> None:
    """How large a difference is still plausible, and how many episodes or runs would show one."""
    if pair["verdict"] != "undecided":
        return
    runs, scenarios = min(runs_of(reference), runs_of(variant)), len(reference.by("scenario"))
    count, (low, high) = runs if runs > 1 else pair["compared"] // scenarios, pair["metric_ci"]
    plausible, alpha = max(abs(low), abs(high)), stats.ALPHA / comparisons
    gap, pair["largest_plausible"] = abs(pair["metric_difference"]), plausible
    if is_published(reference) or is_published(variant):  # A paper's episodes cannot be added to.
        return
    target = gap if gap > 1e-9 * plausible else plausible / 2
    is_plain = pair["paired"] and runs == scenarios == 1 and pair["test"] != "Welch t on runs"
    needed = 0
    if criterion.is_rate and is_plain and math.isfinite(target):
        needed = stats.pairs_needed(target, 100 * (pair["won"] + pair["lost"]) / count, alpha)
    elif plausible < math.inf:
        margin = (high - low) / 2
        if runs > 1:  # More runs also bring a smaller t.
            margin *= stats.Z / stats.t_test(0, 1, 2 * runs - 2)[0][1]
        needed = stats.means_needed(target, margin, count, alpha) + (runs > 1)
    needed = max(needed, 3 * count // 2, count + 1)  # These did not settle it.
    step = 10 ** max(0, len(str(needed)) - 2)
    pair["difference_to_show"] = target
    pair["runs_needed" if runs > 1 else "episodes_needed"] = math.ceil(needed / step) * step
