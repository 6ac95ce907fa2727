"""Turns what earlier releases stored into today's formats, as it is read.

Most functions take and give parsed JSON. Their caller has checked the version, checks the outcome
as it would a new file, and takes a KeyError or TypeError from here for damage.
"""

import re
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import Any

from stable_world.core.signals import direction_of
from stable_world.provenance.settings import digest
from stable_world.quirks.success_rules import known_rule

_Object = dict[str, Any]
_NAN = {"__float__": "nan"}
#: An info in ``eval_keys`` could have one of these names, which are now the result's own.
_TAKEN_NAMES = (
    *("warnings", "errors", "metrics", "distinct_starts", "steps_to_success", "solved_at_start"),
    *("counted", "fixed_starts", "success_rate_all", "success_ci_all"),
)
#: Parts of warnings about numbers that are worked out anew.
_OUTDATED = ("does not say what success is", "were solved before the policy acted")


def result(stored: _Object) -> _Object:
    """Versions 1 and 2 rated terminations for want of a signal, and counted solved tasks."""
    if int(stored["version"]) >= 3:
        return stored
    settings = _settings(stored["settings"])
    values = {f"info.{k}" if k in _TAKEN_NAMES else k: v for k, v in stored["result"].items()}
    count = values["episode_count"]
    values |= {"warnings": [], "errors": [], "fixed_starts": False}
    values |= {"steps_to_success": [_NAN] * count, "solved_at_start": [False] * count}
    values["distinct_starts"] = len(set(stored["start_digests"]) - {""})
    values["metrics"] = {n: {"values": values[f"episode_{n}s"]} for n in ("return", "length")}
    values |= stored.get("findings", {})  # Version 1 has none.
    if not values.get("cut_off"):
        values.pop("cut_off", None)
    notices = [
        {"code": "earlier_release", "words": "{text}", "facts": {"text": text}}
        for text in values["warnings"]
        if not any(part in text for part in _OUTDATED)
    ]
    for name, metric in values["metrics"].items():
        # True was the default, and so tells nothing.
        is_cost = metric.get("higher_is_better") is False
        metric["higher_is_better"] = False if is_cost else direction_of(name)
    env, was_default = settings.get("env", {}), settings.get("success", {}).get("rule", "") is None
    is_by_termination = was_default and values["success_rule"].split()[0] == "terminated"
    if is_by_termination and not known_rule(env["id"], env.get("arguments")).ends_on_success:
        _drop_success(values)
    if "episodes_idx" in values:
        solved = values["solved_at_start"]
        values["counted"] = [not n for n in (solved["__array__"] if "dtype" in solved else solved)]
    return stored | {"settings": settings, "result": values, "notices": notices}


def _drop_success(values: _Object) -> None:
    count = values["episode_count"]
    values.setdefault("terminated", {"__array__": values["episode_successes"], "dtype": "bool"})
    values |= {"success_rule": None, "steps_to_success": [_NAN] * count}
    values |= dict.fromkeys(("episode_successes", "solved_at_start"), [False] * count)
    for name in ("success", "steps_to_success"):
        values["metrics"].pop(name, None)


def log_head(head: _Object, own_limit: int | None) -> _Object:
    """``own_limit`` is that of the env, if the World that resumes was given none.

    Versions 1 and 2 have no identity, and do not say whether a seed was the caller's or a default.
    """
    if int(head["version"]) >= 3:
        return {key: value for key, value in head.items() if key not in ("format", "version")}
    settings, seed = _settings(head["settings"]), head["first_seed"]
    settings["max_episode_steps"] = settings.get("max_episode_steps") or own_limit
    settings.pop("identity", None)
    if not settings["eval_keys"]:
        del settings["eval_keys"]
    videos, is_unseeded = settings.pop("videos", None), not isinstance(seed, list)
    return {"settings": settings, "seed": seed, "is_unseeded": is_unseeded, "videos": videos}


def log_lines(whole: _Object) -> list[_Object]:
    """Version 1 was one object. It kept less of each episode, and knew of no solved task."""
    for entry in whole["outcomes"]:
        entry["traits"] = {"start": entry.pop("start")}
        if restoration := entry.get("restoration"):
            restoration.update(solved=False, key=restoration.get("key") or "")
    return [whole, *whole["outcomes"]]


def episode(entry: _Object) -> _Object:
    entry.pop("partial_success", None)
    return entry


def earlier_logs(
    root: Path, policy: str, run: int, scenario: str, with_finished: bool
) -> list[Path]:
    """Where in ``root`` earlier releases saved a cell. code.txt marked a finished comparison's."""
    if not policy:
        folders = [root / f"scenario-{digest(scenario)}" if scenario else root]
    else:
        name = digest([scenario, policy, run] if scenario or run else policy)
        folders = [root / ".cells" / name, *root.glob(f".compare-*/{name}")]
    folders = [each for each in folders if with_finished or not (each / "code.txt").exists()]
    return [path for each in folders for path in each.glob("evaluation-*.json")]


def seeds_between_runs(
    seed: object, run: int, count: int, saved_from: Callable[[int], Iterable[Container[str]]]
) -> int:
    """Releases, which stored no identity, gave each training run the seeds after the last one's.

    A job that carries theirs on must too. ``saved_from`` finds a run's logs by their first seed.
    """
    saved = saved_from(seed + run * count) if isinstance(seed, int) else ()
    return count * any("identity" not in settings for settings in saved)


def _settings(stored: _Object) -> _Object:
    settings = dict(stored, success=dict(stored.get("success", {})))
    if limit := settings.pop("step_limit", None):  # max_episode_steps was None for the env's own.
        settings["max_episode_steps"] = limit
    # These digests of code can be compared only with others that were taken in the same way.
    python = ".".join(settings.get("versions", {}).get("python", "").split(".")[:2])
    codes = {
        "success rule": settings["success"].pop("code", ""),
        "env": settings.pop("env_code", ""),
    }
    identity: dict[str, str | None] = {
        part: f"bytecode {python}:{code}" for part, code in codes.items() if code
    }
    for name, mark in settings.pop("fingerprints", {}).items():
        metric = re.fullmatch("the code of the metric .(.*).", name)
        part = f"metric {metric[1]}" if metric else "env" if "env's" in name else "success rule"
        identity[part] = None if mark.endswith("?") else f"source:{mark}"
    return settings | {"identity": identity} if identity else settings
