"""The summaries that papers give of a matrix of scores, and how far a repeat could be from them.

Each takes matrices of ``(..., runs, scenarios)``, with NaN where a run lacks a scenario. Each
scenario weighs the same.
"""

from collections.abc import Callable

import numpy as np

from stable_world.evaluate.variance import Part, Sample, shared_luck, summed

Aggregate = Callable[..., np.ndarray]
#: Beyond so many, several runs are left out at a time.
_GROUPS = 20


def median(scores: np.ndarray) -> np.ndarray:
    """Of the scenarios' means."""
    return np.median(np.nanmean(scores, -2), -1)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all the scores."""
    flat = scores.reshape(*scores.shape[:-2], -1)
    order, count = flat.argsort(-1), np.isfinite(flat).sum(-1, keepdims=True)
    weights = np.take_along_axis(_weights(scores).reshape(flat.shape), order, -1)
    cut = count // 4 / count
    kept = np.diff(weights.cumsum(-1).clip(cut, 1 - cut), prepend=cut)
    return np.average(np.nan_to_num(np.take_along_axis(flat, order, -1)), -1, kept)


def probability_of_improvement(variant: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The chance that a run of the variant scores higher in a scenario. A tie counts half."""
    after, before = (
        np.sort(each, -2)[..., : np.isfinite(each).sum(-2).max(), :]
        for each in (variant, reference)
    )
    pairs = np.isfinite(after).sum(-2) * np.isfinite(before).sum(-2)
    after, before = after[..., None, :], before[..., None, :, :]
    lead = (after > before).sum((-3, -2)) - (after < before).sum((-3, -2))
    return ((lead / pairs).mean(-1) + 1) / 2


def share_reaching(levels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A performance profile: the share of the scores that reach each level."""
    return ((scores >= levels[:, None, None]) * _weights(scores)).sum((1, 2))


def value_and_error(
    aggregate: Aggregate, *samples: Sample
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An aggregate, its standard error, and its degrees of freedom.

    Whole runs are left out in turn, since one model may serve every scenario. The luck of the
    episodes is added as far as the runs do not show it.
    """
    scores = [each.means[..., None, :, :] for each in samples]
    value, parts = aggregate(*scores), list[Part]()
    for place, sample in enumerate(samples):
        if sample.has_runs:
            repeats = aggregate(*scores[:place], _without_each_run(sample), *scores[place + 1 :])
            groups = repeats.shape[-1]
            parts.append(((groups - 1) * repeats.var(-1), min(groups - 1, sample.run_freedom)))
    shifts, freedom = shared_luck(samples)
    repeats = aggregate(*(own + by[..., None, :] for own, by in zip(scores, shifts, strict=True)))
    variance = ((repeats - value) ** 2).mean(-1)
    if parts:
        # A mean of the two degrees of freedom. Satterthwaite's are too sure with three runs.
        of_runs, run_freedom = summed(parts)
        share = of_runs / np.maximum(variance := variance + of_runs, 1e-300)
        freedom = 1 / (share / run_freedom + (1 - share) / freedom)
    return value[..., 0], np.sqrt(variance), freedom * (not any(n.is_blind for n in samples))


def _without_each_run(sample: Sample) -> np.ndarray:
    """``(..., groups, runs, scenarios)``. No scenario loses its last run."""
    groups = min(sample.shape[0], _GROUPS)
    is_out = (np.arange(sample.shape[0]) % groups == np.arange(groups)[:, None])[..., None]
    others_remain = (sample.is_present & ~is_out).any(1, keepdims=True)
    return np.where(is_out & others_remain, np.nan, sample.means[..., None, :, :])


def _weights(scores: np.ndarray) -> np.ndarray:
    is_known = np.isfinite(scores)
    return is_known / is_known.sum(-2, keepdims=True) / scores.shape[-1]
