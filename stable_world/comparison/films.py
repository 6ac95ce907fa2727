"""Chooses the episodes that a comparison's report shows, and films them."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from stable_world.comparison.report import failures
from stable_world.comparison.report.failures import name_of
from stable_world.comparison.report.report import Report
from stable_world.evaluate.kept.films import Stage, cameras_of, films
from stable_world.evaluate.kept.replay import Film
from stable_world.evaluate.kept.showing import in_turn, shown
from stable_world.evaluate.result import EvalResult
from stable_world.evaluate.results import ONE_ENV, Cell
from stable_world.evaluate.runner import Runner
from stable_world.provenance.settings import action_repeat_of

#: So many failures show their actions and states, with a video or without.
_PLAYED = 12
_UNFILMED = "This report has no video of it. The text below says how to film it."


def add_episodes(report: Report, runner: Runner | None = None, videos: int = 3) -> None:
    """Give the report its failures, and the episodes on which the policies differ most.

    Each policy has at most ``videos`` films of either kind. Without a ``runner`` no env runs, so
    they can only be of frames that were kept.
    """
    analysis, failed = report.analysis, failures.failed(report.analysis)
    kept = {c: n.result for c, n in analysis.results.items() if n.result and _opens(n.result)}
    filmable = {c: r for c, r in kept.items() if not c.run and _has_frames(c, r, runner)}
    disputed = _disputed(report, filmable, videos)
    stored = {c: _stored(kept[c], each) for c, each in failed.items() if c in kept}
    filmed: dict[Cell, list[int]] = {}
    for policy in analysis.names:
        own = {c: each for c, each in stored.items() if c.policy == policy and c in filmable}
        filmed |= in_turn(own, videos)
    wanted = {
        cell: sorted({*filmed.get(cell, ()), *_stored(result, disputed.get(cell.scenario, ()))})
        for cell, result in filmable.items()
    }
    found = dict(_films(kept, wanted, runner))
    for name, chosen in disputed.items():
        for index, cell in itertools.product(chosen, filmable):
            if cell.scenario == name and (film := found.get((cell, index))):
                clips = report.scenario_clips.setdefault(name, {}).setdefault(index, {})
                repeat = action_repeat_of(kept[cell].settings)
                clips[cell.policy] = film if isinstance(film, str) else film.mp4(repeat)
    playing = [
        shown(kept[cell], index, found.get((cell, index), _UNFILMED), name_of(cell, analysis))
        for cell, first in in_turn(stored, _PLAYED).items()
        for index in dict.fromkeys([*filmed.get(cell, ()), *first])
    ]
    is_lasting = runner is None or runner.keeps_episodes
    report.failures = list(failures.blocks(analysis, failed, playing, is_lasting and bool(kept)))


def _opens(result: EvalResult) -> bool:
    """Its scores are good without its episodes' file."""
    try:
        return bool(result.kept and result.kept.reader())
    except OSError:
        return False


def _has_frames(cell: Cell, result: EvalResult, runner: Runner | None) -> bool:
    is_replayable = runner is not None and cell.scenario in runner.filmable
    return is_replayable or bool(cameras_of(result.kept_episodes().reader()))


def _stored(result: EvalResult, indices: Sequence[int]) -> list[int]:
    return [index for index in indices if index in result.kept_episodes().numbers]


def _films(
    results: Mapping[Cell, EvalResult], wanted: Mapping[Cell, Sequence[int]], runner: Runner | None
) -> Iterator[tuple[tuple[Cell, int], Film]]:
    """A scenario's envs are made once for all the policies, and only if one needs a replay."""
    for name in dict.fromkeys(cell.scenario for cell in wanted):
        with contextlib.ExitStack() as stack:
            opened = functools.cache(partial(_opened, stack, runner, name))
            for cell in (each for each in wanted if each.scenario == name):
                for index, film in films(results[cell].kept_episodes(), wanted[cell], opened):
                    yield (cell, index), film


def _opened(stack: contextlib.ExitStack, runner: Runner | None, name: str) -> Stage:
    assert runner is not None
    engine, starts = stack.enter_context(runner.stage(name))
    return contextlib.nullcontext((engine, starts[""]))


def _disputed(
    report: Report, filmable: Mapping[Cell, EvalResult], videos: int
) -> dict[str, list[int]]:
    """Episodes of the scenarios in which the policies lie furthest apart."""
    key, widest = report.analysis.criterion.key, {}
    firsts = report.analysis.results.where(filmable.__contains__).by("scenario")
    for name in filter(firsts.__contains__, report.most_different() or [ONE_ENV]):
        cells = list(firsts[name].values())
        # Policies that stopped early, or ran on other seeds, share only their first episodes.
        count = min(map(len, cells))
        seeds = [filmable[cell]["seeds"][:count] for cell in firsts[name]]
        if all(np.array_equal(each, seeds[0]) for each in seeds):
            widest[name] = _disagreements(*(each[key][:count] for each in cells))
    return {name: sorted(each) for name, each in in_turn(widest, videos).items()}


def _disagreements(reference: np.ndarray, *variants: np.ndarray) -> list[int]:
    """The episodes with the widest gaps, for each variant and either way round in turn."""
    kinds = [
        [int(each) for each in np.argsort(-gaps, kind="stable") if gaps[each] > 0]
        for variant in variants
        for gaps in (reference - variant, variant - reference)
    ]
    turns = itertools.chain.from_iterable(itertools.zip_longest(*kinds))
    return [each for each in dict.fromkeys(turns) if each is not None]
