"""``sw.compare`` and ``sw.compare_results``."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stable_world.comparison import pairing
from stable_world.comparison.analysis import clusters_of
from stable_world.comparison.conditions import plan_conditions
from stable_world.comparison.report import Report
from stable_world.comparison.study import Study
from stable_world.data.paths import get_cache_dir
from stable_world.data.reader import open_dataset
from stable_world.errors import UsageError, warn, whole_number
from stable_world.evaluation.episode_sets import seeded_episodes, task_episodes
from stable_world.evaluation.result import EvalResult, load_result
from stable_world.evaluation.scoring import SuccessRule
from stable_world.evaluation.tasks import Tasks
from stable_world.files import PathLike
from stable_world.pages import report_folder
from stable_world.policy.driver import PolicyDriver
from stable_world.rollout.episodes import checked_options
from stable_world.settings import digest, encode
from stable_world.world import World


def compare(
    world: World,
    policies: Mapping[str, Any],
    episodes: int = 100,
    seed: int | None = 0,
    options: Mapping[str, Any] | None = None,
    *,
    tasks: Tasks | PathLike | None = None,
    variations: Sequence[str] | str | None = None,
    early_stop: bool = False,
    out: PathLike | None = None,
    success: str | Callable[[dict[str, Any]], Any] | None = None,
    success_at: str = "any",
    keep_variations: Sequence[str] | None = None,
    dataset: Any = None,
    eval_budget: int | None = None,
    callables: Sequence[Mapping[str, Any]] | None = None,
    training_data: Any = None,
    videos: int = 3,
) -> Report:
    """Run each policy on the same episodes, and test each against the first.

    After a kill or an exception, the same call carries on.

    Args:
        episodes, seed, options, success, success_at: As for ``World.evaluate``.
        tasks: Dataset starts, or their JSON file, in place of seeded episodes.
        dataset, eval_budget, callables: For ``tasks``, as for ``World.evaluate_from_dataset``. By
            default the tasks' own dataset, and twice their ``goal_offset_steps``.
        variations: Factors, groups or "all". The episodes are rerun with each factor varied.
        keep_variations: Factors that every condition samples. By default the env's own.
        early_stop: End as soon as every verdict is safe.
        training_data: Datasets that the policies learned from. An overlap gives a warning.
        out: A folder for report.html, report.md and report.json.
        videos: How many episodes on which the policies disagree to film, if there are frames.
    """
    pairing.check_names("policies", policies)
    engine, rule = world.begin_job(), SuccessRule(success, success_at)
    videos = whole_number("videos", videos, 0)
    for policy in policies.values():
        PolicyDriver(policy, engine.pool)  # Refuses a bad one before any other has run.
    training = pairing.open_training_data(training_data)
    options, varied = plan_conditions(
        engine.pool, checked_options(options), variations, keep_variations
    )
    if isinstance(tasks, str | os.PathLike):
        tasks = Tasks.load(tasks)
    elif not isinstance(tasks, Tasks | None):
        raise UsageError(f"tasks must come from sw.sample_tasks or sw.Tasks, not {tasks!r}.")
    asked = encode(
        [engine.settings(), list(policies), episodes, seed, options, tasks and vars(tasks)]
    )
    progress = get_cache_dir() / "checkpoints" if out is None else report_folder(out)
    study = Study(engine, policies, progress / f".compare-{digest(asked)}")

    task_file: Path | None = None
    if tasks is None:
        if any(each is not None for each in (dataset, eval_budget, callables)):
            raise UsageError(
                "dataset, eval_budget and callables go with tasks=sw.sample_tasks(...)."
            )
        seed = study.drawn_seed() if seed is None else seed
        baseline = seeded_episodes(episodes, seed, options, rule)
    else:
        dataset = tasks.dataset_for(dataset, options or varied)
        baseline = task_episodes(engine, dataset, tasks, tasks.budget(eval_budget), callables, rule)
        task_file = open_dataset(dataset)[0].path
    conditions = {
        name: seeded_episodes(episodes, seed, each, rule) for name, each in varied.items()
    }

    notes = []
    if early_stop and (reason := _why_not_stop(policies, tasks, bool(varied))):
        early_stop, notes = False, [f"early_stop was not used: {reason}."]
    results, by_factor = study.run(baseline, conditions, early_stop=early_stop)
    notes += pairing.start_warnings(results, by_factor)
    notes += pairing.leak_warnings(next(iter(results.values())), training, task_file)
    clips = study.film(results, videos if engine.pool.setup.image_shape else 0)
    report = Report(results, by_factor, baseline.count if early_stop else None, notes, clips)
    _deliver(report, out)
    study.finish()
    return report


def compare_results(
    results: Mapping[str, EvalResult | PathLike],
    *,
    out: PathLike | None = None,
    training_data: Any = None,
) -> Report:
    """Compare results of the same episodes, or the files they were saved to, with the first."""
    pairing.check_names("results", results)
    loaded = {}
    for name, result in results.items():
        if not isinstance(result, EvalResult | str | os.PathLike):
            raise UsageError(f"{name!r} must be an EvalResult or its file, not {result!r}.")
        loaded[name] = result if isinstance(result, EvalResult) else load_result(result)
    unchecked = pairing.check_same_episodes(loaded)
    training = pairing.open_training_data(training_data)
    notes = [
        *unchecked,
        *pairing.start_warnings(loaded, {}),
        *pairing.leak_warnings(next(iter(loaded.values())), training, None),
    ]
    return _deliver(Report(loaded, warnings=notes), out)


def _why_not_stop(policies: Mapping[str, Any], tasks: Tasks | None, varies: bool) -> str:
    if len(policies) == 1:
        return "one policy has no verdict to wait for"
    if varies:
        return "variations are measured against every episode of the baseline"
    if tasks is not None and clusters_of(tasks.episodes_idx) is not None:
        return "its rule needs tasks that each come from another episode"
    return ""


def _deliver(report: Report, out: PathLike | None) -> Report:
    if out is not None:
        report.save(out)
    for message in report.warnings:
        warn(message)
    return report
