"""Lists of tasks: places to start in recorded episodes, and how far ahead the goal lies."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stable_world.core.files import PathLike, check_version, read_json, write_atomically
from stable_world.core.validation import validated
from stable_world.data.reader import DatasetLike, open_dataset
from stable_world.errors import UsageError, whole_number

FORMAT_VERSION = 1
_REQUIRED = ("episodes_idx", "start_steps", "goal_offset_steps")


@dataclass(frozen=True)
class Tasks:
    """Task j starts at row ``start_steps[j]`` of the file's episode ``episodes_idx[j]``.

    Its goal is row ``start + goal_offset_steps - 1``. ``dataset`` is the file, where it is known.
    """

    episodes_idx: Sequence[int]
    start_steps: Sequence[int]
    goal_offset_steps: int
    dataset: Any = field(default=None, compare=False)  # msgspec could not read a DatasetLike.

    def __post_init__(self) -> None:
        for name in _REQUIRED[:2]:
            given = getattr(self, name)
            given = given.tolist() if hasattr(given, "tolist") else given
            if isinstance(given, str | dict) or not hasattr(given, "__iter__"):
                raise UsageError(f"{name} must be a list with a number for each task: {given!r}.")
            numbers = [whole_number(f"Each of {name}", each, 0) for each in given]
            object.__setattr__(self, name, numbers)
        offset = whole_number("goal_offset_steps", self.goal_offset_steps)
        object.__setattr__(self, "goal_offset_steps", offset)
        if not self.episodes_idx or len(self.episodes_idx) != len(self.start_steps):
            raise UsageError(
                f"episodes_idx and start_steps need one entry for each task, and at least one, "
                f"but have {len(self.episodes_idx)} and {len(self.start_steps)}."
            )

    def __len__(self) -> int:
        return len(self.episodes_idx)

    def budget(self, given: int | None) -> int:
        """The steps that a policy gets: by default twice those that the recording took."""
        return 2 * self.goal_offset_steps if given is None else given

    def dataset_for(self, given: DatasetLike | None, options: object) -> DatasetLike:
        """The dataset to run on, for a caller that also takes reset options."""
        if options:
            raise UsageError(
                "Tasks start from recorded states, which options and variations would change. "
                "Record a dataset with those variations, or use seeded episodes."
            )
        if (dataset := self.dataset if given is None else given) is None:
            raise UsageError("These tasks do not say which dataset they are from: pass dataset.")
        return dataset

    def save(self, path: PathLike) -> Path:
        """Write the tasks as JSON."""
        content = {"version": FORMAT_VERSION, **{name: getattr(self, name) for name in _REQUIRED}}
        if self.dataset is not None:
            named = isinstance(self.dataset, str | os.PathLike)
            content["dataset"] = str(self.dataset if named else open_dataset(self.dataset)[0].path)
        return write_atomically(path, json.dumps(content, ensure_ascii=False) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "Tasks":
        """Read tasks that ``save`` wrote, or a JSON object with the same keys."""
        content = read_json(path, "task list")
        if isinstance(content, dict):
            check_version(content.pop("version", FORMAT_VERSION), FORMAT_VERSION, path)
        return validated(content, cls, f"task list {path}", f"It needs {', '.join(_REQUIRED)}.")
