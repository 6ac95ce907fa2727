"""Reads what training leaves behind: a Logger's folder, and the files of Stable-Baselines3."""

import csv
import itertools
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stable_world.comparison.analysis.curves import STEP, Logged
from stable_world.errors import UsageError, unknown_name
from stable_world.evaluate.results import ONE_ENV, Scores, numbered
from stable_world.runs.metrics import Row, episodes_behind, stored_rows, without_episodes

#: What Stable-Baselines3's files may call their only count of training.
_STEPS = (None, STEP, "timesteps")
#: So many of the latest episodes make its ``rollout/ep_rew_mean``.
_WINDOW = 100
#: Further keys of a metric, in an evaluation that ``log_dict`` was given.
_OF_EVALUATIONS = {
    "success": ["success_rate"],
    "return": ["mean_return", "mean_episode_returns"],
    "length": ["mean_length", "mean_episode_lengths"],
}


def read_log(path: Path, metric: str | None, x: str | None) -> Scores | dict[str, Logged] | None:
    """One training run, or None if this is no such file or folder."""
    if (path / "metrics.jsonl").is_file():
        return _logger_run(path, metric, x or STEP)
    file = path / "evaluations.npz" if path.is_dir() else path
    if file.suffix == ".npz" and file.is_file():
        return _evaluations(file, x)
    files = sorted(path.glob("*monitor.csv")) if path.is_dir() else [path]
    return _monitors(files, x) if files and all(map(_is_monitor, files)) else None


def _logger_run(folder: Path, metric: str | None, x: str) -> Logged | dict[str, Logged]:
    rows = stored_rows(folder)
    keys = list({key: None for row in rows for key in without_episodes(row) if key != "mode"})
    if x not in keys:
        raise unknown_name(f"x in {folder}:", x, keys)
    # A suite's evaluation is logged under each scenario's name.
    prefixes = [key.removesuffix("success_ci_low") for key in keys if "success_ci_low" in key]
    found = {}
    for prefix in [""] if "" in prefixes or metric in keys else prefixes or [""]:
        for name in [metric] if metric else ["success", "return", "score"]:
            spellings = name, *_OF_EVALUATIONS.get(name, [f"mean_{name}"])
            if curve := _curve(rows, x, name, [prefix + each for each in spellings]):
                found[prefix.removesuffix("/")] = curve
                break
        else:
            raise UsageError(
                f"{folder} has logged no {metric or 'success, return or score'} beside {x!r}. "
                f"Give metric= one of its keys: {', '.join(keys)}."
            )
    return found.get(ONE_ENV) or found


def _curve(rows: Sequence[Row], x: str, name: str, keys: Sequence[str]) -> Logged | None:
    """That of the first key that has any values, in evaluations before training."""
    for mode, key in itertools.product(("eval", "train"), keys):
        points = [
            (row[x], *episode)
            for row in rows
            if row["mode"] == mode and all(isinstance(row.get(n), int | float) for n in (x, key))
            for episode in episodes_behind(row, key) or [(None, None, row[key])]
        ]
        if not all(math.isnan(each[-1]) for each in points):
            steps, starts, clusters, values = zip(*points, strict=True)
            scores = {name: np.array(values, float)}
            return Logged(
                scores, numbered(starts), numbered(clusters), steps=np.array(steps, float)
            )
    return None


def _evaluations(path: Path, x: str | None) -> Logged:
    """EvalCallback's file has a row of episodes for each evaluation."""
    _check_steps(path, x)
    names = {"success": "successes", "return": "results", "length": "ep_lengths"}
    try:
        with np.load(path, allow_pickle=False) as file:
            steps = np.broadcast_to(file["timesteps"][:, None], file["results"].shape).ravel()
            values = {n: file[key].astype(float).ravel() for n, key in names.items() if key in file}
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{path} is not as Stable-Baselines3's EvalCallback writes it ({error}). Give its "
            "timesteps and results as a table."
        ) from None
    if any(len(each) != len(steps) for each in values.values()):
        raise UsageError(
            f"In {path}, some episodes lack a success or a length. Give it as a table."
        )
    if "success" in values:
        values["success"] *= 100
    return Logged(values, unit="episodes", steps=steps.astype(float))


def _is_monitor(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"#{"


def _monitors(files: Sequence[Path], x: str | None) -> Scores:
    """The envs of one run have a file each. Their episodes are put in order of time."""
    _check_steps(files[0], x)
    episodes, envs = [], set()
    for path in files:
        try:
            head, *lines = path.read_text("utf-8").splitlines()
            about = json.loads(head[1:])
            envs.add(str(about.get("env_id")))
            for row in csv.DictReader(lines):
                won = row.get("is_success", "nan").replace("True", "1").replace("False", "0")
                time = about["t_start"] + float(row["t"])
                episodes.append([time, float(row["r"]), float(row["l"]), 100 * float(won)])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(
                f"{path} is not as Stable-Baselines3's Monitor writes it ({error!r}). If its last "
                "row is cut short, delete that."
            ) from None
    if len(envs) > 1 or not episodes:
        raise UsageError(
            f"{files[0]} and the Monitor files beside it hold {len(episodes)} episodes of "
            f"{', '.join(sorted(envs))}. Give files that hold episodes of one env."
        )
    _, returns, lengths, successes = np.array(sorted(episodes, key=lambda each: each[0])).T
    values = {} if np.isnan(successes).all() else {"success": successes}
    values |= {"return": returns, "length": lengths}
    task = "".join(envs - {"None"})
    if x:
        means = {key: _latest_mean(each) for key, each in values.items()}
        return Logged(means, task=task, steps=lengths.cumsum())
    _refuse_learning(files[0], returns)
    return Scores(values, unit="episodes", task=task)


def _latest_mean(values: np.ndarray) -> np.ndarray:
    """After each episode. One alone is too noisy to be a run's score."""
    sums = np.convolve(values, np.ones(_WINDOW))[: len(values)]
    return sums / np.arange(1, len(values) + 1).clip(max=_WINDOW)


def _refuse_learning(path: Path, returns: np.ndarray) -> None:
    """A Monitor's file does not say whether the policy stayed the same, but a trend does."""
    from scipy.stats import kendalltau

    if np.ptp(returns) and kendalltau(np.arange(len(returns)), returns).pvalue < 1e-6:
        raise UsageError(
            f"The returns in {path} drift from its first episode to its last, as in training, so "
            "their mean is that of no one policy. Pass x='step' (--x step) for a learning curve."
        )


def _check_steps(path: Path, x: str | None) -> None:
    if x not in _STEPS:
        raise UsageError(f"{path} counts training only in steps, not in {x!r}. Pass x='step'.")
