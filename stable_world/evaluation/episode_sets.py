"""The two kinds of episodes that policies are scored on: seeded ones, and dataset tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stable_world.episode import EpisodeSpec
from stable_world.errors import whole_number
from stable_world.evaluation.scoring import SuccessRule
from stable_world.evaluation.task_loader import TaskLoader
from stable_world.evaluation.tasks import Tasks
from stable_world.rollout.engine import Engine
from stable_world.rollout.episodes import checked_count, checked_options, checked_seed
from stable_world.settings import encode


@dataclass(frozen=True)
class EpisodeSet:
    count: int
    #: The first episode's seed, or None if one is to be drawn.
    seed: int | None
    #: Makes a spec from that seed, whether it is to be filmed, and its index.
    spec: Callable[[int, bool, int], EpisodeSpec]
    rule: SuccessRule
    #: What else tells these episodes from others, as JSON.
    settings: dict[str, Any]


def seeded_episodes(episodes: Any, seed: Any, options: Any, rule: SuccessRule) -> EpisodeSet:
    options = checked_options(options)
    return EpisodeSet(
        checked_count(episodes),
        checked_seed(seed),
        lambda first_seed, _, index: EpisodeSpec(index, first_seed + index, options),
        rule,
        {"options": encode(options or None)},
    )


def task_episodes(
    engine: Engine,
    dataset: Any,
    tasks: Tasks,
    eval_budget: Any,
    callables: Any,
    rule: SuccessRule,
) -> EpisodeSet:
    """Checks the tasks against the dataset and the env. Nothing runs yet."""
    budget = whole_number("eval_budget", eval_budget)
    loader = TaskLoader(engine, dataset, tasks, budget, callables)
    loader.warn_if_goal_is_lost(scored_by_function=callable(rule.test))
    settings = {"options": None, "max_episode_steps": budget, "tasks": loader.settings()}
    return EpisodeSet(
        len(tasks), 0, lambda _, filmed, index: loader.spec(index, filmed), rule, settings
    )
