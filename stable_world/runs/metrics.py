"""``metrics.jsonl``: one flat JSON object per ``log_dict``, with no step twice after a resume."""

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stable_world.core.files import PathLike, write_atomically
from stable_world.errors import NotFoundError, UsageError

FILE = "metrics.jsonl"
SUPERSEDED = "metrics.superseded.jsonl"
Row = dict[str, Any]
# Strict JSON has no such numbers, and a diverged loss is just what a log must show.
_NON_FINITE = ("NaN", "Infinity", "-Infinity")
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
    path = Path(log_dir).expanduser() / FILE
    if not path.is_file():
        raise NotFoundError(f"There is no {FILE} in {path.parent}. Give a Logger's log_dir.")
    return [row for _, row in _read(path) if mode in (None, row["mode"])]


def scalars(values: Mapping[str, Any], prefix: str = "") -> Row:
    """``values`` as Python numbers and strings, with nested dicts flattened as ``outer/inner``."""
    if "success_rate" in values and "episode_successes" in values:
        values = _summary(values)
    row: Row = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        if (
            isinstance(value, np.ndarray | np.generic | torch.Tensor)
            and math.prod(value.shape) == 1
        ):
            value = value.item()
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
        self._logged: set[tuple[str, str]] = set()

    def append(self, row: Row, step_key: str, *, redoes: bool) -> None:
        """Without ``redoes``, the row adds to an earlier attempt and replaces nothing of it."""
        mode = row["mode"]
        begun = {key for key in row if (mode, key) not in self._logged} - {"mode", "step", step_key}
        if redoes and begun and self._inherited:
            # A curve that goes on from some step replaces what an earlier attempt had from there.
            self._supersede(
                lambda _, old: (
                    old["mode"] == mode
                    and not begun.isdisjoint(old)
                    and old.get(step_key, -math.inf) >= row[step_key]
                )
            )
        self._logged.update((mode, key) for key in begun)
        strict = {
            key: json.dumps(value)
            if isinstance(value, float) and not math.isfinite(value)
            else value
            for key, value in row.items()
        }
        _append_lines(self.path, json.dumps(strict).encode() + b"\n")
        self.count += 1

    def sync(self) -> None:
        with self.path.open("rb") as file:
            os.fsync(file.fileno())

    def rewind(self, count: int, step: int) -> None:
        """Go back to a checkpoint saved at ``step``, when the file had ``count`` rows.

        Rows logged for that step after the save stay: a resumed loop does not log them again.
        """
        self._inherited, self._logged = self.count, set()
        self._supersede(lambda index, old: index >= count and old.get("step", step) > step)

    def _supersede(self, is_redone: Callable[[int, Row], bool]) -> None:
        kept: list[bytes] = []
        moved: list[bytes] = []
        for index, (line, row) in enumerate(_read(self.path)):
            (moved if index < self._inherited and is_redone(index, row) else kept).append(line)
        if moved:
            _append_lines(self.path.with_name(SUPERSEDED), b"".join(moved))
            write_atomically(self.path, b"".join(kept))
            self._inherited -= len(moved)
            self.count = len(kept)


def _append_lines(path: Path, lines: bytes) -> None:
    """A kill or a full disk can leave half a line, to which the next would be joined."""
    with path.open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read() not in (b"", b"\n"):
            file.truncate(path.read_bytes().rfind(b"\n") + 1)
        file.write(lines)


def _read(path: Path) -> list[tuple[bytes, Row]]:
    rows = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            line = line[max(0, line.rfind(_ROW_START)) :]  # In older files, half a row may lead.
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"Line {number} of {path} is not JSON. Delete it.") from error
            rows.append((line, {k: float(v) if v in _NON_FINITE else v for k, v in row.items()}))
    return rows


def _summary(result: Mapping[str, Any]) -> Row:
    """An ``EvalResult``'s rate and interval, and the mean of each of its numbers per episode."""
    summary = {}
    for key, value in result.items():
        if key == "success_ci":
            summary["success_ci_low"], summary["success_ci_high"] = value
        elif np.isscalar(value):
            summary[key] = value
        elif key not in ("seeds", "episode_successes") and _is_list_of_numbers(value):
            summary[f"mean_{key}"] = value.mean()
    return summary


def _is_list_of_numbers(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf"
