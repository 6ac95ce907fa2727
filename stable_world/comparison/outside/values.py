"""Reads what is given for one policy: our results, lists, and other libraries' results."""

import numbers
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stable_world.comparison.outside.grids import TABLES
from stable_world.comparison.outside.recordings import is_recording, read_recording
from stable_world.comparison.outside.sheets import Columns
from stable_world.comparison.outside.training_logs import read_log
from stable_world.comparison.outside.trials import read_trials
from stable_world.core.files import read_json
from stable_world.errors import UsageError
from stable_world.evaluate.logs.loading import load_result, load_results
from stable_world.evaluate.result import EvalResult
from stable_world.evaluate.results import ONE_ENV, Cell, Results, Scores

#: By scenario.
Run = dict[str, Scores]
#: Holds a plain list's numbers, which are of whichever metric is asked for.
LISTED = "score"
_AXES = ("run", "scenario", "episode")
_Number = numbers.Real | np.bool_


class _Episode(msgspec.Struct):
    sum_reward: float
    max_reward: float
    success: bool
    seed: int | None = None


class _TaskMetrics(msgspec.Struct):
    sum_rewards: list[float]
    max_rewards: list[float]
    successes: list[bool]


class _Task(msgspec.Struct):
    task_group: str
    task_id: int | str
    metrics: _TaskMetrics


class _EvalInfo(msgspec.Struct):
    """LeRobot's eval_info.json, which has one of the two."""

    per_task: list[_Task] = []
    per_episode: list[_Episode] = []


@dataclass(frozen=True)
class Files:
    """Opens what is given by its path, as the user asked for it to be read."""

    columns: Columns
    metric: str | None
    x: str | None
    #: What each heading of the tables so far was read as.
    uses: dict[str, str | None] = field(default_factory=dict)

    def table(self, path: Path, *, is_of_all: bool = True) -> Results:
        results, uses = read_trials(path, self.columns, self.metric, self.x, is_of_all=is_of_all)
        self.uses.update(uses)
        return results

    def opened(self, given: Any) -> Any:
        if is_recording(given):
            return read_recording(given)
        if not isinstance(given, str | os.PathLike):
            return given
        if (log := read_log(path := Path(given).expanduser(), self.metric, self.x)) is not None:
            return log
        if path.suffix.lower() in TABLES:
            table = self.table(path, is_of_all=False)
            if len(table.by("policy")) > 1 or table.budget:
                raise UsageError(f"{given} holds every policy, so give it alone, without a name.")
            return table
        if path.is_dir():
            results = load_results(given)
            if next(iter(results)).policy:
                raise UsageError(f"{given} holds a comparison, so give it alone, without a name.")
            return results
        content = read_json(given, "result")
        if isinstance(content, dict) and "format" in content:
            return load_result(given)
        if isinstance(content, str):
            raise UsageError(f"{given} is not a result. Give another path.")
        return content


def read_results(by_policy: Mapping[str, Any], axes: Sequence[str] | None, files: Files) -> Results:
    if axes is not None and not len(axes) == len(set(axes) & set(_AXES)) > 1:
        raise UsageError(f"axes names two or three of {_AXES}, each once, not {axes!r}.")
    cells, listed = dict[Cell, Scores](), set()
    for name, each in by_policy.items():
        given, where = files.opened(each), repr(name)
        if getattr(given, "ndim", 0) > 1 or (axes and _is_nested(given)):
            given = _by_axes(given, where, axes or ())
        given = list(given) if _is_list(given) else given
        runs = _read_runs(given, where, files)
        if _is_list(given) and not _is_flat(given):
            listed.add(name)
        for number, run in enumerate(_joined_by_task(runs)):
            cells |= {Cell(name, number, scenario): scores for scenario, scores in run.items()}
    return Results(cells, frozenset(listed))


def _by_axes(matrix: Any, where: str, axes: Sequence[str]) -> list[Any]:
    """A list of runs, each of them a list of scores or a dict of those by scenario."""
    scores = np.array(_plain(matrix), object)
    if scores.ndim != len(axes):
        raise UsageError(
            f"{where} is a matrix of the shape {scores.shape}. Say what each of its axes is: "
            "axes=('run', 'scenario') as in rliable, ('run', 'episode'), or all three (--axes)."
        )
    order = [*axes, *(each for each in _AXES if each not in axes)]
    cube = np.atleast_3d(scores).transpose([order.index(each) for each in _AXES])
    if "scenario" not in axes:
        return cube[:, 0].tolist()
    labels = getattr(matrix, "axes", [range(size) for size in scores.shape])  # As pandas has.
    names = list(map(str, labels[axes.index("scenario")]))
    return [dict(zip(names, run, strict=True)) for run in cube.tolist()]


def _joined_by_task(runs: list[Run]) -> list[Run]:
    """Files that name other tasks are parts of one run. A task's next file is of the next run."""
    by_task: dict[str, list[Scores]] = {}
    for run in runs:
        for name, cell in run.items():
            if not cell.task or name not in (ONE_ENV, cell.task):
                return runs
            by_task.setdefault(cell.task, []).append(cell)
    if len(by_task) == 1:
        return runs
    return [_as_suite([*filter(None, cells)]) for cells in zip_longest(*by_task.values())]


def _as_suite(tasks: Sequence[Scores]) -> Run:
    groups = [task.task.rpartition("/")[0] for task in tasks]
    return {
        task.task: replace(task, group=group if len(set(groups)) > 1 else None)
        for task, group in zip(tasks, groups, strict=True)
    }


def _read_runs(given: Any, where: str, files: Files) -> list[Run]:
    if not _is_list(given) or _is_flat(given := list(given)):
        return _read_one(given, where, files)
    found = (_read_one(files.opened(n), f"run {i} of {where}", files) for i, n in enumerate(given))
    return [run for each in found for run in each]


def _read_one(given: Any, where: str, files: Files) -> list[Run]:
    """One run, but for a table with a column of runs, or a dict of runs by scenario."""
    if isinstance(given, EvalResult | Scores):
        return [{ONE_ENV: Scores.of(given)}]
    if isinstance(given, Results):
        runs = range(given.runs)
        return [{c.scenario: each for c, each in given.items() if c.run == run} for run in runs]
    if _is_list(given):
        return [{ONE_ENV: Scores({LISTED: _numbers(given, where)})}]
    if not isinstance(given, Mapping) or not given:
        raise _no_result(given, where)
    if "per_task" in given or "per_episode" in given:
        return [_lerobot(given, where)]
    if "episode_successes" in given:
        return [{ONE_ENV: _worldmodel(given, where)}]
    if not all(isinstance(name, str) and name.strip() for name in given):
        raise UsageError(f"The scenarios of {where} need names, not {reprlib.repr(list(given))}.")
    by_run: dict[int, Run] = {}
    for name, each in given.items():
        for number, run in enumerate(_read_runs(files.opened(each), f"{name!r} of {where}", files)):
            if ONE_ENV not in run:
                raise _no_result(each, f"{name!r} of {where}")
            by_run.setdefault(number, {})[name] = run[ONE_ENV]
    return list(by_run.values())


def _no_result(given: object, where: str) -> UsageError:
    return UsageError(
        f"{where} must be an EvalResult or its file, a list of outcomes or scores, a table, a "
        f"training run's folder, a result of stable-worldmodel or LeRobot's eval_info.json, not "
        f"{reprlib.repr(given)}."
    )


def _worldmodel(result: Mapping[str, Any], where: str) -> Scores:
    successes = _numbers(result["episode_successes"], f"episode_successes of {where}")
    if not np.isin(successes, (0, 1)).all():
        raise UsageError(f"The episode_successes of {where} must each be true or false.")
    values = {"success": 100 * successes}
    for key, each in result.items():  # Its eval_keys, each of which may be the metric.
        is_asked = key not in ("episode_successes", "seeds", "success") and _is_list(each)
        if is_asked and len(each) == len(successes) and all(isinstance(x, _Number) for x in each):
            values[key] = np.array(each, float)
    return Scores(values, _episodes(result.get("seeds"), len(successes)), unit="episodes")


def _lerobot(content: Mapping[str, Any], where: str) -> Run:
    try:
        info = msgspec.convert(content, _EvalInfo)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where} is not as LeRobot writes eval_info.json: {error}.") from None

    def scores(task: _TaskMetrics, seeds: list[int | None], name: str = "") -> Scores:
        lists = {
            "success": task.successes,
            "return": task.sum_rewards,
            "max_reward": task.max_rewards,
        }
        values = {key: _numbers(each, f"{key} of {where}") for key, each in lists.items()}
        if len(set(map(len, values.values()))) > 1:
            raise UsageError(f"In {where}, a task's rewards and successes differ in number.")
        values["success"] *= 100
        return Scores(values, _episodes(seeds, len(task.successes)), unit="episodes", task=name)

    if not (tasks := info.per_task):
        rows = info.per_episode
        returns, peaks = [e.sum_reward for e in rows], [e.max_reward for e in rows]
        successes, seeds = [e.success for e in rows], [e.seed for e in rows]
        return {ONE_ENV: scores(_TaskMetrics(returns, peaks, successes), seeds)}
    found = [scores(task.metrics, [], f"{task.task_group}/{task.task_id}") for task in tasks]
    if len({each.task for each in found}) < len(found):
        raise UsageError(f"{where} lists a task twice. Give each evaluation as a run of its own.")
    return _as_suite(found) if len(found) > 1 else {ONE_ENV: found[0]}


def _episodes(seeds: Any, count: int) -> np.ndarray | None:
    """The seeds, if they tell each episode from the others."""
    given = np.ravel(seeds)
    are_telling = given.dtype.kind in "iu" and len(set(given)) == len(given) == count
    return given.astype(np.int64) if are_telling else None


def _numbers(given: Any, where: str) -> np.ndarray:
    values = [_plain(each) for each in given] if _is_list(given) else []
    if not values:
        raise UsageError(f"{where} has no trials: it is {reprlib.repr(given)}.")
    for place, value in enumerate(values):
        if not isinstance(value, _Number) or not abs(float(value)) < np.inf:
            raise UsageError(
                f"Entry {place} of {where} is {reprlib.repr(value)}, and must be true, false or a "
                "finite number. Mend it, or leave the trial out."
            )
    return np.array(values, float)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _is_list(given: object) -> bool:
    is_scalar = getattr(given, "ndim", 1) == 0
    return isinstance(given, Iterable) and not (
        is_scalar or isinstance(given, str | bytes | Mapping | set | Scores)
    )


def _is_nested(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and all(map(_is_list, given))


def _is_flat(given: Iterable[object]) -> bool:
    """Whether these are trials rather than runs. An empty list counts as trials."""
    return all(isinstance(_plain(each), _Number | None) for each in list(given)[:1])
