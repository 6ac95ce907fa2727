"""Turns results on the same episodes into rates, paired differences and verdicts, as JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stable_world import stats
from stable_world.evaluation.result import EvalResult

Entry = dict[str, Any]
Results = Mapping[str, EvalResult]


def clusters_of(episodes_idx: Any) -> np.ndarray | None:
    """The recorded episode of each task, if any gave more than one."""
    repeated = episodes_idx is not None and len(set(episodes_idx)) < len(episodes_idx)
    return np.asarray(episodes_idx) if repeated else None


def summarize(result: EvalResult) -> Entry:
    clusters, successes = clusters_of(result.get("episodes_idx")), result["episode_successes"]
    mean_return, return_ci = stats.mean_interval(result["episode_returns"], clusters)
    mean_length, length_ci = stats.mean_interval(result["episode_lengths"], clusters)
    return {
        "success_rate": result["success_rate"],
        "success_ci": list(stats.rate_interval(successes, clusters)),
        "successes": int(np.sum(successes)),
        "mean_return": mean_return,
        "return_ci": list(return_ci),
        "mean_length": mean_length,
        "length_ci": list(length_ci),
        "seconds_per_action": result.seconds_per_action,
        "episode_successes": np.asarray(successes, bool).tolist(),
    }


def pairs_of(results: Results, *, sequential: bool) -> list[Entry]:
    """Each variant against the first. ``sequential`` if the run was free to stop early."""
    (name, reference), *variants = results.items()
    pairs = [
        {"reference": name, "variant": other} | _paired(reference, result, sequential)
        for other, result in variants
    ]
    _judge(pairs)
    for pair in pairs:
        if pair["verdict"] == "undecided":
            pair |= _outlook(pair, reference, len(pairs))
    return pairs


def robustness_of(baseline: Results, conditions: Mapping[str, Results]) -> dict[str, list[Entry]]:
    """For each policy, every factor against its own baseline, the most harmful first."""
    ranked = {
        name: [
            {"factor": factor}
            | {key: results[name][key] for key in ("success_rate", "success_ci")}
            | _paired(plain, results[name], sequential=False)
            for factor, results in conditions.items()
        ]
        for name, plain in baseline.items()
    }
    _judge([entry for entries in ranked.values() for entry in entries])
    for entries in ranked.values():
        entries.sort(key=lambda entry: entry["difference"])
        for entry in entries:
            entry["success_ci"] = list(entry["success_ci"])
    return ranked


def _paired(reference: EvalResult, variant: EvalResult, sequential: bool) -> Entry:
    clusters = clusters_of(reference.get("episodes_idx"))
    outcomes = reference["episode_successes"], variant["episode_successes"]
    found = stats.paired_difference(*outcomes, clusters=clusters)
    entry: Entry = {
        "difference": found.difference,
        "difference_ci": list(found.interval),
        "p_value": float(stats.anytime_p_values(*outcomes)[-1]) if sequential else found.p_value,
        "only_reference": found.only_reference,
        "only_variant": found.only_variant,
    }
    for name in ("return", "length"):
        gaps = variant[f"episode_{name}s"] - reference[f"episode_{name}s"]
        mean, interval = stats.mean_interval(gaps, clusters)
        entry |= {f"{name}_difference": mean, f"{name}_difference_ci": list(interval)}
    return entry


def _judge(family: list[Entry]) -> None:
    for entry, p in zip(family, stats.holm([each["p_value"] for each in family]), strict=True):
        direction = "better" if entry["difference"] > 0 else "worse"
        entry |= {"p_adjusted": float(p), "verdict": direction if p <= stats.ALPHA else "undecided"}


def _outlook(pair: Entry, reference: EvalResult, comparisons: int) -> Entry:
    """How large a difference is still plausible, and how many episodes would show one."""
    count, plausible = reference["episode_count"], max(map(abs, pair["difference_ci"]))
    target = abs(pair["difference"]) or plausible / 2
    disagreement = 100 * (pair["only_reference"] + pair["only_variant"]) / count
    needed = stats.pairs_needed(target, disagreement, stats.ALPHA / comparisons)
    needed = max(needed, 3 * count // 2)  # These episodes did not settle it.
    step = 10 ** max(0, len(str(needed)) - 2)
    return {
        "largest_plausible": plausible,
        "difference_to_show": target,
        "episodes_needed": math.ceil(needed / step) * step,
    }
