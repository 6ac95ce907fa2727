"""The resolved experiment, which every run must share, and the files of its folder."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict, TypeVar

import numpy as np

from stable_world.benchmark.backends import BACKENDS, Backend, Batch, Layout
from stable_world.core.digests import Digest
from stable_world.core.files import PathLike, read_stamped, write_atomically
from stable_world.core.validation import validated
from stable_world.errors import UsageError, unknown_name
from stable_world.provenance.settings import digest

FORMAT_VERSION = 1
FILE = "experiment.json"
_Content = TypeVar("_Content")


class Source(TypedDict):
    lengths: list[int]
    hashes: dict[str, str]


class Plan(TypedDict):
    source: Source
    layout: Layout
    split: dict[str, list[int]]
    normalization: dict[str, dict[str, list[float]]]
    seed: int
    batch_size: int
    windows: dict[str, list[list[int]]]
    fingerprints: dict[str, str]


class ExperimentFile(TypedDict):
    dataset: str
    hashes: dict[str, str]
    pins: dict[str, int | None]
    plan: Plan


class Environment(TypedDict):
    versions: dict[str, str]
    threads: int
    device: str
    platform: str
    cores: int | None


class Result(TypedDict):
    backend: str
    lossy: bool
    experiment: dict[str, str]
    model: str
    rounds: int
    figures: dict[str, dict[str, float]]
    disk_bytes: int
    losses: list[list[float]]
    fingerprints: dict[str, str]
    source_fingerprints: dict[str, str]
    environment: Environment
    uncontrolled: list[str]


def write_file(path: Path, kind: str, content: ExperimentFile | Result) -> Path:
    stamp = {"format": f"stable_world.benchmark_{kind}", "version": FORMAT_VERSION}
    return write_atomically(path, json.dumps({**stamp, **content}) + "\n")


def read_file(path: PathLike, kind: str, shape: type[_Content]) -> _Content:
    what = f"benchmark {kind}"
    content = read_stamped(path, what, f"stable_world.benchmark_{kind}", FORMAT_VERSION)
    return validated(content, shape, f"{what} {path}", "Run the step that wrote it again.")


def fingerprints(batches: Iterable[Batch]) -> dict[str, str]:
    """A hash for each role, of the values that training sees."""
    hashers: dict[str, Digest] = {}
    for batch in batches:
        for role, values in batch.items():
            seen = values if role == "image" else values.astype(np.float32)
            hashers.setdefault(role, Digest()).update(seen.tobytes())
    return {role: hasher.short() for role, hasher in hashers.items()}


def batches_of(plan: Plan, part: str) -> np.ndarray:
    """The first row of each window of "train" or "validation", as ``(steps, batch size)``."""
    lengths, windows = np.array(plan["source"]["lengths"]), np.array(plan["windows"][part])
    rows = (np.cumsum(lengths) - lengths)[windows[:, 0]] + windows[:, 1]
    return rows.reshape(-1, plan["batch_size"])


def all_batches(plan: Plan) -> np.ndarray:
    return np.concatenate([batches_of(plan, part) for part in plan["windows"]])


class Experiment:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).expanduser().absolute()
        content = read_file(self.folder / FILE, "experiment", ExperimentFile)
        self.plan, self.hashes, self.pins = content["plan"], content["hashes"], content["pins"]
        if edited := [key for key in self.hashes if self.hashes[key] != digest(self.plan.get(key))]:
            raise UsageError(
                f"{self.folder / FILE} was edited, in {', '.join(edited)}. Prepare it again."
            )

    def backend(self, name: str) -> Backend:
        if name not in self.pins or name not in BACKENDS:
            raise unknown_name("backend of this experiment:", name, self.pins)
        return BACKENDS[name](self.folder / "stores" / name, self.plan["layout"])
