"""``metrics.jsonl``: one flat JSON object per ``log_dict``, with no step twice after a resume."""

import base64
import itertools
import json
import math
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stable_world.core.files import PathLike, write_atomically
from stable_world.core.values import to_array
from stable_world.errors import NotFoundError, UsageError
from stable_world.runs.files import full_disk_named

FILE = "metrics.jsonl"
SUPERSEDED = "metrics.superseded.jsonl"
Row = dict[str, Any]
#: Ends the key of an evaluation's episodes. They are packed into text, so that the row stays flat.
_EPISODES = "#episodes"
# Strict JSON has no such numbers, and a diverged loss is just what a log must show.
# One object for NaN, so that the rows of two equal runs compare equal.
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_ROW_START = b'{"mode": '


def read_metrics(log_dir: PathLike, mode: str | None = None) -> list[Row]:
    """Read what a ``Logger`` has logged. It is safe while the run goes on.

    Args:
        log_dir: The run's folder.
        mode: "train" or "eval", for just those rows.

    Returns:
        A dict for each row, oldest first, with ``mode``, the step and the logged values.

    Raises:
        NotFoundError: The folder has no ``metrics.jsonl``.
    """
    return [without_episodes(row) for row in stored_rows(log_dir) if mode in (None, row["mode"])]


def stored_rows(log_dir: PathLike) -> list[Row]:
    path = Path(log_dir).expanduser() / FILE
    if not path.is_file():
        raise NotFoundError(f"There is no {FILE} in {path.parent}. Give a Logger's log_dir.")
    return _read(path)


def without_episodes(row: Row) -> Row:
    return {key: value for key, value in row.items() if not _is_packed(key, value)}


def episodes_behind(row: Row, key: str) -> list[tuple[Any, Any, float]]:
    """Each episode's start, cluster and score, if the row's ``key`` is an evaluation's mean."""
    for prefix in (each.removesuffix(_EPISODES) for each in row if _is_packed(each, row[each])):
        if key.startswith(prefix):
            names, *episodes = json.loads(
                zlib.decompress(base64.b64decode(row[prefix + _EPISODES]))
            )
            if (name := key.removeprefix(prefix)) in names:
                column = names.index(name)
                return [(each[0], each[1], each[column]) for each in episodes]
    return []


def scalars(values: Mapping[str, Any], prefix: str = "") -> Row:
    """``values`` as Python numbers and strings, with nested dicts flattened as ``outer/inner``."""
    if "success_rate" in values and "episode_successes" in values:
        values = _summary(values)
    row: Row = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        if hasattr(value, "__array__") and math.prod(np.shape(value)) == 1:
            value = to_array(value).item()
        if isinstance(value, Mapping):
            row.update(scalars(value, f"{name}/"))
        elif value is None or isinstance(value, bool | int | float | str):
            row[name] = value
        else:
            raise UsageError(
                f"The metric {name!r} is a {type(value).__name__}, not one number or string. "
                "Log its mean, or each entry under a name of its own."
            )
    return row


class MetricsFile:
    """Appends rows. Those of an earlier attempt that this one redoes move to ``SUPERSEDED``."""

    def __init__(self, log_dir: Path) -> None:
        self.path = log_dir / FILE
        self.path.touch()
        self.count = self._inherited = self.path.read_bytes().count(b"\n")
        #: How many rows came before the checkpoint. They always stay.
        self._settled = 0
        #: The earlier attempt's rows after those, once they have been read.
        self._unsettled: list[Row] | None = None
        #: The modes and keys in these that this attempt has not logged yet.
        self._old_curves: set[tuple[str, str]] = set()

    def append(self, row: Row, step_key: str, *, redoes: bool) -> None:
        """Without ``redoes``, the row adds to an earlier attempt and replaces nothing of it."""
        if redoes and self._unsettled is None:
            self._read_unsettled()
        mode = row["mode"]
        begun = {key for key in row if (mode, key) in self._old_curves} - {"mode", "step", step_key}
        if begun:
            # A curve that goes on from some step replaces what an earlier attempt had from there.
            def is_redone(old: Row) -> bool:
                key = "step" if "step" in row and "step" in old else step_key
                is_later = old.get(key, -math.inf) >= row[key]
                return old["mode"] == mode and is_later and not begun.isdisjoint(old)

            self._supersede(is_redone)
            self._old_curves -= {(mode, key) for key in begun}
        strict = {key: _spelt_out(value) for key, value in row.items()}
        with full_disk_named(self.path):
            _append_lines(self.path, json.dumps(strict).encode() + b"\n")
        self.count += 1

    def sync(self) -> None:
        with self.path.open("rb") as file:
            os.fsync(file.fileno())

    def rewind(self, count: int, step: int) -> None:
        """Go back to a checkpoint saved at ``step``, when the file had ``count`` rows.

        Rows logged for that step after the save stay: a resumed loop does not log them again.
        """
        self._inherited, self._settled = self.count, min(count, self.count)
        self._read_unsettled()
        self._supersede(lambda old: old.get("step", step) > step)

    def _read_unsettled(self) -> None:
        self._unsettled = _read(self.path, self._settled, self._inherited)
        self._old_curves = {(row["mode"], key) for row in self._unsettled for key in row}

    def _supersede(self, is_redone: Callable[[Row], bool]) -> None:
        rows = list(enumerate(self._unsettled or (), self._settled))
        if not (moved := {index for index, row in rows if is_redone(row)}):
            return
        with self.path.open("rb") as file:
            lines = [line for line in file if line.endswith(b"\n")]
        with full_disk_named(self.path):
            superseded = b"".join(lines[index] for index in sorted(moved))
            _append_lines(self.path.with_name(SUPERSEDED), superseded)
            kept = [line for index, line in enumerate(lines) if index not in moved]
            write_atomically(self.path, b"".join(kept))
        self._unsettled = [row for index, row in rows if index not in moved]
        self.count = len(kept)


def _spelt_out(value: object) -> object:
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _append_lines(path: Path, lines: bytes) -> None:
    """A kill or a full disk can leave half a line, to which the next would be joined."""
    with path.open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read() not in (b"", b"\n"):
            file.truncate(path.read_bytes().rfind(b"\n") + 1)
        file.write(lines)


def _read(path: Path, first: int = 0, stop: int | None = None) -> list[Row]:
    rows = []
    with path.open("rb") as file:
        for number, line in itertools.islice(enumerate(file, 1), first, stop):
            if not line.endswith(b"\n"):
                break
            line = line[max(0, line.rfind(_ROW_START)) :]  # In older files, half a row may lead.
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"Line {number} of {path} is not JSON. Delete it.") from error
            rows.append({k: _NON_FINITE.get(v, v) if type(v) is str else v for k, v in row.items()})
    return rows


def _summary(result: Mapping[str, Any]) -> Row:
    """An ``EvalResult``'s rate and means, their intervals, and the episodes that they are of."""
    summary, scores, successes = {}, {}, np.asarray(result["episode_successes"])
    if math.isfinite(result["success_rate"]):  # Without a signal, all count as failures.
        scores["success_rate"] = 100 * successes
    for key, value in result.items():
        if key == "success_ci":
            summary["success_ci_low"], summary["success_ci_high"] = value
        elif np.isscalar(value):
            summary[key] = value
        elif key not in ("seeds", "episode_successes") and _is_list_of_numbers(value):
            summary[f"mean_{key}"], scores[f"mean_{key}"] = value.mean(), value
    for name, metric in result.get("metrics", {}).items():
        summary[f"mean_{name}"], scores[f"mean_{name}"] = metric["mean"], metric["values"]
        summary[f"{name}_ci_low"], summary[f"{name}_ci_high"] = metric["ci"]
    if np.shape(result.get("seeds", ())) == successes.shape:
        summary.setdefault(_EPISODES, _packed(result, scores))
    return summary


def _packed(result: Mapping[str, Any], scores: Mapping[str, np.ndarray]) -> str:
    """A table with headings, and a line for each episode that counts."""
    seeds = starts = np.asarray(result["seeds"])
    if "start_steps" in result:
        starts = np.c_[result["episodes_idx"], result["start_steps"]]
    columns = {"start": starts, "cluster": np.asarray(result.get("clusters", starts))}
    columns |= {name: each for name, each in scores.items() if len(each) == len(seeds)}
    counted = result.get("counted", slice(None))
    table = [
        list(columns),
        *zip(*(each[counted].tolist() for each in columns.values()), strict=True),
    ]
    return base64.b64encode(zlib.compress(json.dumps(table).encode())).decode()


def _is_packed(key: str, value: object) -> bool:
    """A user's count of episodes may have the same name."""
    return key.endswith(_EPISODES) and isinstance(value, str)


def _is_list_of_numbers(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf"
