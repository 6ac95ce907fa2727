"""Whether results can be paired, and what could make their comparison mislead."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stable_world.comparison.criterion import Criterion
from stable_world.data.reader import DatasetLike, DatasetReader, Location, open_dataset
from stable_world.data.schema import NO_SEED
from stable_world.errors import UsageError
from stable_world.jobs.evaluate.metrics import Metric
from stable_world.jobs.evaluate.result import EvalResult
from stable_world.jobs.evaluate.self_checks import NO_SIGNAL
from stable_world.provenance import version1
from stable_world.provenance.fingerprints import ENV_CODE, SUCCESS_CODE, metric_code
from stable_world.provenance.matching import Record, match, only

Results = Mapping[str, EvalResult]
Training = list[tuple[DatasetReader, np.ndarray]]


def check_names(what: str, named: object) -> None:
    if not isinstance(named, Mapping) or not named:
        raise UsageError(f"{what} is a dict of at least one name, the reference first: {named!r}.")
    for name in named:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f"The names in {what} must be text, not {name!r}.")


def check_same_episodes(results: Results, *, but_seeds: bool = False) -> list[str]:
    """Refuse results of other episodes. Returns a warning for each that cannot be fully checked."""
    (first, reference), *others = results.items()
    notes = []
    for name, result in others:
        shared = set(reference.settings.get("metrics", ())) & {*result.settings.get("metrics", ())}
        records = [_episodes_of(each, shared) for each in (reference, result)]
        if but_seeds:  # Another training run may have had its own episodes.
            records = [only(each.keys() - {"episodes", "seeds", "tasks"}, each) for each in records]
        found, doubts = match(*records)
        if doubts:
            notes.append(
                f"For {first!r} and {name!r}, {' and '.join(doubts)} could not be compared. Check "
                "that both were run with the same."
            )
        if found:
            raise UsageError(
                f"{first!r} and {name!r} are not results of the same episodes: {'; '.join(found)}. "
                "Evaluate both with the same env, options, seed, step limit and success rule."
            )
    return notes


def _episodes_of(result: EvalResult, metrics: set[str]) -> Record:
    settings = version1.upgraded(result.settings)
    marks, wanted = settings.get("fingerprints", {}), {SUCCESS_CODE, ENV_CODE}
    return {
        **only(("env", "options", "max_episode_steps", "tasks"), settings),
        "episodes": result["episode_count"],
        "seeds": np.asarray(result["seeds"]).tolist(),
        "success rule": result["success_rule"],
        "stop_on_success": settings.get("success", {}).get("stops", False),
        "metrics": only(metrics, settings.get("metrics", {})),
        "fingerprints": only(marks.keys() & {*wanted, *map(metric_code, metrics)}, marks),
    }


def all_warnings(
    results: Results,
    conditions: Mapping[str, Results],
    metric: Metric | None,
    training: Training,
    task_file: Location | None,
) -> list[str]:
    criterion = Criterion.choose(metric, results.values())
    return [
        *result_warnings(results, conditions, criterion, is_asked=metric is not None),
        *start_warnings(results, conditions),
        *leak_warnings(next(iter(results.values())), training, task_file),
    ]


def result_warnings(
    baseline: Results, conditions: Mapping[str, Results], criterion: Criterion, *, is_asked: bool
) -> Iterator[str]:
    """Each warning of the results once, with the policies that it holds for."""
    if criterion.is_last_resort:
        yield f"Every return is the same, so termination decides. {NO_SIGNAL}"
    elif not criterion.defines_success and criterion.metric.needs_success:
        yield NO_SIGNAL
    elif not criterion.defines_success and not is_asked:
        yield (
            "This env does not say what success is, so the verdicts follow the return. Termination "
            "may mean failure. Say what success is with success= (--success), or choose what "
            "decides with metric= (--metric)."
        )
    holders: dict[str, list[str]] = {}
    for name, result in baseline.items():
        for message in result.warnings:
            holders.setdefault(message, []).append(repr(name))
    holders.pop(NO_SIGNAL, None)
    for message, names in holders.items():
        yield message if len(names) == len(baseline) else f"For {', '.join(names)}: {message}"
    for factor, results in conditions.items():
        if failed := sum(len(result.errors) for result in results.values()):
            yield f"The env failed in {failed} episodes when {factor} was varied."
    known = ~np.isnan([result.values_of(criterion.metric) for result in baseline.values()])
    if len(baseline) > 1 and not known.all():
        yield (
            f"{(~known.all(0)).sum()} episodes lack a {criterion.name} for one policy or more. "
            "Each verdict leaves out the pairs that lack one, which may favour a policy that "
            "breaks the env."
        )


def start_warnings(baseline: Results, conditions: Mapping[str, Results]) -> Iterator[str]:
    (first, reference), *others = baseline.items()
    for name, result in others:
        if moved := _moved_starts(reference, result):
            yield (
                f"{moved} episodes began differently for {name!r} than for {first!r}, so the "
                "pairs are not alike. Run sw.check_env on the env."
            )
    frozen = [factor for factor, each in conditions.items() if _all_alike(each[first])]
    if frozen and not _all_alike(reference):
        yield (
            f"Every episode starts alike when varying {', '.join(frozen)}: the env stops sampling "
            "its start and goal once another factor is named. Name them in keep_variations."
        )


def _moved_starts(one: EvalResult, other: EvalResult) -> int:
    pairs = zip(one.start_digests, other.start_digests, strict=False)
    return sum(first != second for first, second in pairs if first and second)


def _all_alike(result: EvalResult) -> bool:
    return len(result.start_digests) > 1 and len(set(result.start_digests)) == 1


def open_training_data(given: DatasetLike | Sequence[DatasetLike] | None) -> Training:
    """One dataset or several: names, paths, or the training part of a split."""
    if given is None:
        return []
    return [open_dataset(each) for each in (given if isinstance(given, list | tuple) else [given])]


def leak_warnings(
    result: EvalResult, training: Training, task_file: Location | None
) -> Iterator[str]:
    env_id = result.settings.get("env", {}).get("id", "")
    for reader, episodes in training:
        seeds = reader.seeds()[episodes]
        if reader.path == task_file:
            seen = np.isin(result["episodes_idx"], episodes)
        elif (seeds == NO_SEED).all():
            yield f"{reader.path.name} stores no seeds, so a leak from it cannot be ruled out."
            continue
        else:
            ids = [reader.run_of(each).get("env", {}).get("id", env_id) for each in episodes]
            seen = np.isin(result["seeds"], seeds[np.equal(ids, env_id)])
        if seen.any():
            yield (
                f"Leak: {seen.sum()} of the {len(seen)} {result.unit} overlap the training data "
                f"{reader.path.name}, first with the seed {result['seeds'][seen.argmax()]}. Scores "
                "may be too high. Use other seeds, or tasks from a held-out split."
            )
