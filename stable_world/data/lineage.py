"""How episodes were made: which may share a file, which repeat, and the runs of a copy."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from stable_world.errors import DatasetError
from stable_world.provenance.records import Cut, Run
from stable_world.provenance.settings import Record, decode, differences, only

#: Episodes of one file agree in these, so that its columns mean one thing.
FILE_SETTINGS = ("env", "view")
#: Of two episodes that agree in these and in their seed, one is the other or its beginning.
REPEAT_SETTINGS = ("env", "options", "policy")
EPISODE_SETTINGS = (*REPEAT_SETTINGS, "max_episode_steps")
#: These say where a run lies and how it was batched, not what its episodes are.
_PLACEMENT = {"first_episode", "episodes", "seed", "mode", "num_envs", "first_wave", "rejected"}
_Value = TypeVar("_Value")
#: Each source of episodes, such as a file, with its runs.
Sources = Sequence[tuple[object, Iterable[Run]]]


def built_in_id(run: Run) -> str | None:
    """The id of a run's env, if it is one of ours. A file may choose no other code."""
    env_id = str((run.get("env") or {}).get("id"))
    return env_id if env_id.startswith("sw/") and env_id in gym.registry else None


def built_in_env(run: Run) -> tuple[str, dict[str, Any]] | None:
    """That id and the env's arguments, if they are all that it takes to make the env again."""
    env_id = built_in_id(run)
    if env_id is None or run["env"].get("wrappers") or "factory" in run["env"]:
        return None
    return env_id, decode(run["env"].get("arguments", {}))


def file_differences(stored: Record, given: Record) -> list[str]:
    """What keeps the episodes of two runs from sharing a file."""
    old, new = only(FILE_SETTINGS, stored), only(FILE_SETTINGS, given)
    for settings in (old, new):  # Single frames are stored, whatever history the policy had.
        view = settings["view"] if isinstance(settings["view"], dict) else {}
        settings["view"] = only(view.keys() - {"history_size", "frame_skip"}, view)
    return differences(old, new)


def cut_of(run: Run, episode: int) -> Cut | None:
    """Which rows were kept, if this episode of the run's file was trimmed."""
    return run["cuts"][episode - run["first_episode"]] if "cuts" in run else None


def seeds_before_trimming(seeds: np.ndarray, runs: Iterable[Run]) -> np.ndarray:
    """All of a file's seeds, with those of the episodes that lost theirs with their first rows."""
    seeds = seeds.copy()
    for run in runs:
        for episode, cut in enumerate(run.get("cuts", ()), run["first_episode"]):
            if cut:
                seeds[episode] = cut["seed"]
    return seeds


def joined_runs(
    episodes: Iterable[tuple[Run, int, Cut | None]], dropped_keys: Sequence[str]
) -> list[Run]:
    """The runs of a file that holds these episodes, each given as its old run, seed and cut.

    A run keeps its ``seed``, and so can be resumed, only while its episodes count up from that.
    """
    runs: list[Run] = []
    previous = None
    for number, (old, seed, cut) in enumerate(episodes):
        last = runs[-1] if runs else Run()
        is_alike = old is previous or (previous is not None and how_made(old) == how_made(previous))
        follows = isinstance(first := last.get("seed"), int) and seed == first + last["episodes"]
        begins = old.get("seed") == seed
        if is_alike and (follows or not begins):
            last["episodes"] += 1
            if not follows:
                last.pop("seed", None)
        else:
            runs.append(old | {"first_episode": number, "episodes": 1})
            runs[-1].pop("rejected", None)  # While it has its seed, the copy lacks no episode.
            runs[-1].pop("cuts", None)
            if not begins:
                runs[-1].pop("seed", None)
            if dropped_keys:
                runs[-1]["skip_keys"] = sorted({*old.get("skip_keys", ()), *dropped_keys})
        if cut or "cuts" in runs[-1]:
            cuts = runs[-1].setdefault("cuts", [])
            cuts += [*[None] * (runs[-1]["episodes"] - 1 - len(cuts)), cut]
        previous = old
    return runs


def rounds_of(runs: Iterable[Run], path: object) -> dict[int, int]:
    """The place among the runs at which each round begins. The rounds rise."""
    places: dict[int, int] = {}
    for place, run in enumerate(runs):
        if "round" in run:
            if run["round"] < (last := next(reversed(places), 0)):
                raise DatasetError(
                    f"{path} has round {run['round']} after round {last}, as a merge of two "
                    "recordings does, so it can only be used whole. Leave out round=, or open the "
                    "files that it was merged from as a list."
                )
            places.setdefault(run["round"], place)
    return places


def how_made(run: Record) -> dict[str, object]:
    return {key: value for key, value in run.items() if key not in _PLACEMENT and key != "cuts"}


def rate_of(run: Run) -> float | None:
    """Steps a second, as an import or an ``EpisodeWriter``'s notes give them."""
    about = run.get("about")
    rate = run.get("fps", about.get("fps") if isinstance(about, dict) else None)
    return rate if isinstance(rate, int | float) else None


def check_same_rate(sources: Sources) -> None:
    found = [(place, rate) for place, runs in sources for run in runs if (rate := rate_of(run))]
    if pair := _disagreeing(found):
        unlike = "; ".join(f"{rate:g} steps a second in {place}" for place, rate in pair)
        raise DatasetError(
            f"The rates differ: {unlike}. Keep them as datasets of their own. sw.data.Mix trains "
            "on several, each with its own frameskip."
        )


def unlike_parts(sources: Sources, key: str) -> str | None:
    """Says how the sources name the numbers in a column, if they name them differently."""
    found = [
        (place, tuple(names))
        for place, runs in sources
        for run in runs
        if (names := run.get("part_names", {}).get(key))
    ]
    return (
        ", but ".join(f"{list(names)} in {place}" for place, names in _disagreeing(found)) or None
    )


def _disagreeing(found: list[tuple[object, _Value]]) -> list[tuple[object, _Value]]:
    """Two places with unlike values. One file that holds several is left as it is."""
    firsts = dict.fromkeys(each for each in found if each[0] == found[0][0])
    others = dict.fromkeys(each for each in found if each[0] != found[0][0])
    return next(([one, other] for one in firsts for other in others if one[1] != other[1]), [])
