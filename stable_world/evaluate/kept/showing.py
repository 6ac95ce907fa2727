"""``view`` and ``film`` of a result."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

import stable_world as sw
from stable_world import pages
from stable_world.core.files import PathLike, write_atomically
from stable_world.data.reader import episode_ranges
from stable_world.errors import UsageError, unknown_name, whole_number
from stable_world.evaluate.episode_videos import Frames, video_name
from stable_world.evaluate.kept.films import cameras_of, films, stage_of
from stable_world.evaluate.kept.replay import Film
from stable_world.evaluate.result import EvalResult
from stable_world.notices import warn
from stable_world.provenance.settings import action_repeat_of
from stable_world.viewer.footage import filmed
from stable_world.viewer.player import Shown, player

#: "failure", "success" or the episodes' numbers. None is all.
Which = str | Iterable[int] | None
_Key = TypeVar("_Key")


def chosen(result: EvalResult, which: Which) -> list[int]:
    """Tasks that were solved at their start are neither failures nor successes."""
    count = result["episode_count"]
    if which is None:
        return list(range(count))
    if not isinstance(which, str):
        numbers = [which] if isinstance(which, int | np.integer) else which
        return [*{whole_number("Each of episodes", each, 0, count - 1): None for each in numbers}]
    if which not in ("failure", "success"):
        raise unknown_name("kind of episodes", which, ["failure", "success"])
    if not result.defines_success:
        raise UsageError(
            f"Nothing says what a {which} is in this env. Give the episodes' numbers, such as "
            "result['episode_returns'].argsort()[:5], or evaluate with success=."
        )
    is_wanted = result.counted & (result["episode_successes"] == (which == "success"))
    return np.flatnonzero(is_wanted).tolist()


def in_turn(lists: Mapping[_Key, Sequence[int]], most: int) -> dict[_Key, list[int]]:
    """The first of each list, then the second of each, and so on, until there are so many."""
    places = sorted((n, at) for at, each in enumerate(lists.values()) for n in range(len(each)))
    counts = Counter(at for _, at in places[:most])
    return {name: list(each[: counts[at]]) for at, (name, each) in enumerate(lists.items())}


def shown(result: EvalResult, index: int, film: Film | None, group: str) -> Shown:
    """Without a ``film``, the player reads the frames that were kept."""
    kept, footage = result.kept_episodes(), filmed(film) if isinstance(film, Frames) else film
    label = _label(result, index)
    return Shown(kept.reader(), kept.numbers[index], label, footage, group, number=index)


def _label(result: EvalResult, index: int) -> str:
    parts = [f"{result.unit.removesuffix('s').capitalize()} {index}"]
    parts += [f"seed {result['seeds'][index]}"] * (result.unit == "episodes")
    if not result.counted[index]:
        parts.append("solved at its start")
    elif result.defines_success:
        parts.append("success" if result["episode_successes"][index] else "failure")
    length, total = result["episode_lengths"][index], result["episode_returns"][index]
    return ", ".join([*parts, f"{length} steps", f"return {total:z.6g}"])


def view(
    results: Mapping[str, EvalResult],
    path: PathLike,
    which: Which,
    sample: int,
    worlds: Mapping[str, "sw.World | sw.Scenario | None"],
) -> Path:
    """``results`` are by scenario, which is "" for one env."""
    if (target := Path(path).expanduser()).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The page needs a name that ends in .html, not {target}.")
    is_listed, most = not isinstance(which, str | None), whole_number("sample", sample)
    which = list(which) if isinstance(which, Iterator) else which  # Each scenario reads it.
    asked = {name: chosen(each, which) for name, each in results.items()}
    kept = {name: results[name].kept_episodes().numbers for name in asked}
    ran = {name: [index for index in each if index in kept[name]] for name, each in asked.items()}
    playing = ran if is_listed else in_turn(ran, most)
    blocks: list[pages.Block] = []
    episodes: list[Shown] = []
    for name, result in results.items():
        if wanted := playing[name]:
            own, stage = result.kept_episodes(), partial(stage_of, result, worlds.get(name))
            found = dict(films(own, () if cameras_of(own.reader()) else wanted, stage))
            episodes += (shown(result, index, found.get(index), name) for index in wanted)
        where = f"{name}: " * bool(name)
        if rest := sorted({*ran[name]} - {*playing[name]}):
            text = f"{where}Not shown: {episode_ranges(rest)}. Raise sample, or list the episodes."
            blocks.append(pages.Paragraph(text, "muted"))
        for each in result.errors:
            if each["episode"] in asked[name]:
                text = f"{where}The env failed in episode {each['episode']}: {each['error']}"
                blocks.append(pages.Notice(text))
    total = sum(each["episode_count"] for each in results.values())
    text = f"Showing {len(episodes)} of {total:,} episodes"
    if isinstance(which, str):
        count = sum(map(len, asked.values()))
        text = f"{count:,} of {total:,} episodes ended in {which}. Showing {len(episodes)}"
    blocks = [pages.Paragraph(f"{text}."), *([player(episodes)] if episodes else []), *blocks]
    policy = next(iter(results.values())).settings.get("policy", {}).get("name", "")
    return write_atomically(target, pages.to_html(pages.Document("Episodes", blocks, policy)))


def film(
    result: EvalResult, folder: PathLike, which: Which, world: "sw.World | sw.Scenario | None"
) -> list[Path]:
    kept, paths, reasons = result.kept_episodes(), {}, {}
    wanted = [index for index in chosen(result, which) if index in kept.numbers]
    for index, frames in films(kept, wanted, partial(stage_of, result, world)):
        if isinstance(frames, str):
            reasons[index] = frames
        else:
            path = Path(folder, video_name(index, is_task=result.unit == "tasks"))
            paths[index] = write_atomically(path, frames.mp4(action_repeat_of(result.settings)))
    if reasons:
        words = "There is no video of {episodes}. Of the first: {reason}"
        which_ones, first = episode_ranges(sorted(reasons)), reasons[min(reasons)]
        if not paths:
            raise UsageError(words.format(episodes=which_ones, reason=first))
        warn("not_filmed", words, episodes=which_ones, reason=first)
    return [paths[index] for index in wanted if index in paths]
