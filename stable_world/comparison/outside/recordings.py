"""Scores a dataset's episodes, as an evaluation of its env would have."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stable_world.data.outcomes import returns_of, successes_of
from stable_world.data.reader import DatasetLike, DatasetReader, open_dataset
from stable_world.data.schema import NO_SEED
from stable_world.errors import UsageError
from stable_world.evaluate.results import Scores
from stable_world.provenance.settings import Record, differences, only

#: Episodes that differ in these are not of one task.
TASK_SETTINGS = ("env", "max_episode_steps", "options")


@dataclass(frozen=True)
class Recorded(Scores):
    #: Its ``TASK_SETTINGS``, or nothing if the dataset does not say.
    settings: Record = field(default_factory=dict, repr=False)


def is_recording(given: object) -> bool:
    if isinstance(given, str | os.PathLike):
        return Path(given).suffix.lower() in (".h5", ".hdf5")
    return isinstance(getattr(given, "reader", given), DatasetReader)


def read_recording(given: DatasetLike) -> Recorded:
    """An episode whose env failed is not in the file, and counts as one that is lost."""
    reader, chosen = open_dataset(given)
    runs = list({id(run): run for run in map(reader.run_of, chosen.tolist())}.values())
    settings = [only(TASK_SETTINGS, run) for run in runs if "env" in run]
    if not runs or any("keep" in run for run in runs):
        raise UsageError(
            f"{reader.files[0]} holds none of its policy's episodes, or only those that keep= "
            "chose. Record without keep, or compare the result of world.evaluate."
        )
    if any("trim" in edit for run in runs for edit in run.get("edits", ())):
        raise UsageError(
            f"{reader.files[0]} was trimmed, so its returns and lengths are not its policy's. "
            "Compare the dataset that it was made from."
        )
    if found := [phrase for each in settings for phrase in differences(settings[0], each)]:
        raise UsageError(
            f"{reader.files[0]} holds episodes of several tasks: {found[0]}. Give those of each "
            "as a scenario of its own."
        )
    lost = [each["seed"] for run in runs for each in run.get("errors", ())]
    columns = {
        "success": 100 * successes_of(reader).values,
        "return": returns_of(reader),
        "length": reader.lengths - 1.0,
    }
    values = {
        key: np.r_[each[chosen], [0 if key == "success" else np.nan] * len(lost)]
        for key, each in columns.items()
        if each is not None and not np.isnan(each[chosen]).all()
    }
    seeds = np.r_[reader.seeds(episodes=chosen), lost].astype(np.int64)
    are_telling = len(set(seeds) - {NO_SEED}) == len(seeds)
    return Recorded(
        values,
        seeds if are_telling else None,
        lost=range(len(chosen), len(seeds)),
        unit="episodes",
        settings=settings[0] if settings else {},
    )
