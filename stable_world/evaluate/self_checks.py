"""What could make an evaluation's numbers mislead: a refusal beforehand, or a notice afterwards."""

from collections.abc import Iterator, Sequence

import gymnasium as gym
import numpy as np

from stable_world.engine.engine import Engine
from stable_world.engine.envs.pool import EnvPool
from stable_world.engine.watch import ignored_seed_notice, watch_notices
from stable_world.episode import Episode
from stable_world.errors import UsageError
from stable_world.evaluate.result import RESERVED_KEYS, EvalResult, no_step_limit
from stable_world.evaluate.scoring import Scoring
from stable_world.metrics import BUILT_IN
from stable_world.notices import Notice, notice
from stable_world.scenario import Scenario


def refuse_taken_keys(eval_keys: Sequence[str]) -> None:
    if clashing := set(eval_keys) & set(RESERVED_KEYS):
        raise UsageError(
            f"A result has its own {(key := min(clashing))!r}, so eval_keys cannot name it. "
            f"Keep that info under another name, with metrics=sw.Metric('name', {key!r})."
        )


def refuse_unscorable(scoring: Scoring, engine: Engine, scenario: Scenario) -> None:
    engine.pool.refuse_altered_scores()
    has_limit = scenario.tasks is not None or engine.settings()["max_episode_steps"] is not None
    if not has_limit and any(each.value == "steps_to_success" for each in scoring.metrics):
        raise no_step_limit()


def result_notices(
    result: EvalResult, episodes: Sequence[Episode], scoring: Scoring, pool: EnvPool
) -> Iterator[Notice]:
    ran = [each for each in episodes if each.error is None]
    if not result.defines_success and any(each.needs_success for each in scoring.metrics):
        yield notice(
            "no_success_signal",
            "This env does not say what success is, so a metric of success has no values. Say what "
            "it is with success= (--success).",
        )
    yield from _missing_values(result, episodes)
    if result.unit == "episodes":
        yield from _repeated_starts(result, episodes)
        yield from _unused_limit(ran, pool)
    yield from watch_notices([each.traits for each in ran], pool)


def has_fixed_starts(episodes: Sequence[Episode], pool: EnvPool) -> bool:
    """Whether starts repeat, each with the same episode. Floats never do so by chance."""
    firsts: dict[str, Episode] = {}
    seeded = (each for each in episodes if not each.error and not each.restoration)
    again = [each for each in seeded if firsts.setdefault(each.traits.start, each) is not each]
    return (
        (len({each.traits.start for each in again}) > 1 or _are_all_alike(episodes))
        and _has_floats(pool.single_observation_space)
        and all(each.resembles(firsts[each.traits.start]) for each in again)
    )


def _are_all_alike(episodes: Sequence[Episode]) -> bool:
    ran = [each for each in episodes if not each.error and not each.restoration]
    return len(ran) > 1 and all(each.repeats(ran[0]) for each in ran)


def _has_floats(space: gym.Space) -> bool:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.values() if isinstance(space, gym.spaces.Dict) else space.spaces
        return any(map(_has_floats, parts))
    return isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating)


def _missing_values(result: EvalResult, episodes: Sequence[Episode]) -> Iterator[Notice]:
    size = {"count": len(episodes), "unit": result.unit}
    if errors := result.errors:
        words = (
            "The env failed in {failed} of {count} {unit}, first at the seed {seed} with {error}. "
            "They count as failures, and have no return. The result's errors lists them."
        )
        yield notice("env_failed", words, failed=len(errors), **errors[0], **size)
    if not any(each.signals for each in episodes):
        words = (
            "The info {key!r} was NaN at every step, so there is no success rate. Give success= "
            "another key, or 'terminated'."
        )
        yield notice("success_always_nan", words, key=result.settings["success"]["rule"])
    for name, metric in result.metrics.items():
        lacking = int(np.isnan(metric["values"]).sum()) - len(errors)
        if lacking > 0 and (result.defines_success or name not in BUILT_IN):
            words = (
                "{lacking} of {count} {unit} have no value for {metric!r}, and are left out of its "
                "mean. Check that the env gives a number in each."
            )
            yield notice("metric_missing", words, lacking=lacking, metric=name, **size)
    if not result.counted.any():
        words = (
            "All {count} tasks were solved before the policy acted, so there is no success rate. "
            "Draw them with sw.sample_tasks(..., world=world), or with a larger goal_offset_steps."
        )
        yield notice("all_tasks_solved", words, **size)


def _repeated_starts(result: EvalResult, episodes: Sequence[Episode]) -> Iterator[Notice]:
    count = len(episodes)
    if result.settings.get("ignores_seed"):
        said = ignored_seed_notice(result["distinct_starts"], count)
        words = f"{said.words} Until then, intervals count each start once."
        yield Notice(said.code, words, said.facts)
    elif _are_all_alike(episodes):
        words = (
            "All {count} episodes start alike and go alike. This is one episode many times, which "
            "tells nothing of other starts. Vary the start with the seed, or with options."
        )
        yield notice("one_episode_repeated", words, count=count)


def _unused_limit(episodes: Sequence[Episode], pool: EnvPool) -> Iterator[Notice]:
    """An env that truncates by itself, with no TimeLimit, shows its limit only in a run."""
    limit, ends = pool.setup.max_episode_steps, [each.length for each in episodes if each.truncated]
    repeat = pool.setup.action_repeat
    if limit and len(ends) > 1 and min(ends) == max(ends) < limit / repeat:
        words = (
            "max_episode_steps={limit} did not apply: the env ended {count} episodes itself, after "
            "{steps} steps. Raise its own limit in env_kwargs, or leave max_episode_steps out to "
            "keep it."
        )
        yield notice("limit_unused", words, limit=limit, count=len(ends), steps=ends[0] * repeat)
