"""The one table of scored episodes, whoever ran them. Schedules and analysis read nothing else."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import xxhash

from stable_world.evaluate.result import EvalResult, bounds_of, top_of
from stable_world.metrics import Metric, as_metric

#: The name of the only scenario of a job without a suite.
ONE_ENV = ""
ALWAYS = ("success", "return", "length")


class Cell(NamedTuple):
    """One training run of one policy in one scenario. A single policy is its own run 0."""

    policy: str = ""
    run: int = 0
    scenario: str = ONE_ENV
    #: The factor that is varied, with its level as in "mass=2", or "" in the baseline.
    variation: str = ""

    @property
    def label(self) -> str:
        """For people. The first run goes by its policy's name."""
        parts = self.policy, f"run {self.run}" * bool(self.run), self.scenario, self.variation
        return ", ".join(filter(None, parts))


@dataclass(frozen=True)
class Scores:
    """The rows of one cell, as columns. Each array has an entry for each episode."""

    #: By ``key_of`` a metric. A success is 100, and NaN is no value.
    values: Mapping[str, np.ndarray]
    #: Equal numbers are the same episode, and make a pair. None if nothing is paired.
    episodes: np.ndarray | None = None
    #: Episodes with one label tell no more than one of them would.
    clusters: np.ndarray | None = None
    start_digests: Sequence[str] = field(default=(), repr=False)
    ignores_seed: bool = False
    #: Whose env failed, so that nobody knows how they would have gone.
    lost: Sequence[int] = ()
    #: Tasks that were solved at their start. They have no values.
    left_out: Sequence[int] = ()
    unit: str = "trials"
    seconds_per_action: float = math.nan
    group: str | None = None
    #: What another library's file calls the task that was run.
    task: str = ""
    reference_scores: tuple[float, float] | None = None
    #: Each trial's row, if they come from a table.
    rows: Sequence[int] = field(default=(), repr=False)
    #: The same episodes as users see them, with settings and notices, if this library ran them.
    result: EvalResult | None = field(default=None, repr=False)

    @classmethod
    def of(cls, result: "EvalResult | Scores", metric: Metric | None = None) -> "Scores":
        if isinstance(result, Scores):
            return result
        counted = result.counted
        metrics = [*map(as_metric, ALWAYS), *filter(None, [metric])]
        values = {name: each["values"] for name, each in result.metrics.items()}
        values |= {key_of(each): result.values_of(each) for each in metrics}
        values = {key: np.where(counted, each, np.nan) for key, each in values.items()}
        episodes = np.asarray(result["seeds"])
        if "start_steps" in result:
            episodes = numbered(np.c_[result["episodes_idx"], result["start_steps"]].tolist())
        scenario = result.settings.get("scenario", {})
        references = scenario.get("reference_scores")
        return cls(
            values,
            episodes,
            result.clusters,
            result.start_digests,
            bool(result.settings.get("ignores_seed")),
            [each["episode"] for each in result.errors],
            np.flatnonzero(~counted).tolist(),
            result.unit,
            result.seconds_per_action,
            scenario.get("group"),
            reference_scores=(references[0], references[1]) if references else None,
            result=result,
        )

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def __getitem__(self, key: str) -> np.ndarray:
        return self.values[key] if key in self.values else np.full(len(self), np.nan)

    @property
    def has_success(self) -> bool:
        return not np.isnan(self["success"]).all()

    def unknown(self, key: str) -> np.ndarray:
        """The episodes that count, and whose value could be anything."""
        is_unknown = np.isnan(self[key])
        is_unknown[[*self.lost]], is_unknown[[*self.left_out]] = True, False
        return np.flatnonzero(is_unknown)

    def failed_without(self, key: str) -> np.ndarray:
        """The episodes that ran to their end, have no value, and are not known as successes."""
        is_failed = np.isnan(self[key]) & (self["success"] != 100)
        is_failed[[*self.lost, *self.left_out]] = False
        return np.flatnonzero(is_failed)

    def filled(self, key: str, places: np.ndarray, value: float) -> "Scores":
        values = self[key].copy()
        values[places] = value
        return replace(self, values={**self.values, key: values})


@dataclass(frozen=True)
class Results(Mapping[Cell, Scores]):
    """A row for each episode, stored by cell. Labels keep their order, with the reference first."""

    cells: Mapping[Cell, Scores]
    #: The policies that were given as a list of training runs, if only of one.
    listed: frozenset[str] = frozenset()
    #: If the job was free to stop early, the most episodes that it could have taken.
    budget: int | None = None

    def __getitem__(self, cell: Cell) -> Scores:
        return self.cells[cell]

    def __iter__(self) -> Iterator[Cell]:
        return iter(self.cells)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def first(self) -> Scores:
        return next(iter(self.cells.values()))

    @property
    def runs(self) -> int:
        """The most training runs that a policy has."""
        return 1 + max(cell.run for cell in self.cells)

    def column(self, key: str) -> np.ndarray:
        """One metric of every episode, cell after cell."""
        return np.concatenate([each[key] for each in self.values()])

    def top(self, key: str) -> float:
        return max(top_of(key, each.reference_scores) for each in self.values())

    def bounds(self, key: str) -> tuple[float, float]:
        limits = (each.result.step_limit if each.result else math.inf for each in self.values())
        return bounds_of(key, max(limits))

    def facing(self, other: "Results") -> list[tuple[Cell, Cell]]:
        """The cells of two policies that have the same run and scenario."""
        theirs = {(cell.run, cell.scenario): cell for cell in other}
        return [(c, theirs[c.run, c.scenario]) for c in self if (c.run, c.scenario) in theirs]

    def by(self, label: str) -> dict[str, "Results"]:
        """The rows of each "policy", "scenario" or "variation"."""
        groups: dict[str, dict[Cell, Scores]] = {}
        for cell, scores in self.cells.items():
            groups.setdefault(getattr(cell, label), {})[cell] = scores
        return {name: replace(self, cells=cells) for name, cells in groups.items()}

    def where(self, keep: Callable[[Cell], object]) -> "Results":
        return replace(self, cells={cell: each for cell, each in self.items() if keep(cell)})

    def map(self, change: Callable[[Cell, Scores], Scores]) -> "Results":
        return replace(self, cells={cell: change(cell, each) for cell, each in self.items()})


def key_of(metric: Metric) -> str:
    return metric.name if metric.reads_infos else str(metric.value)


def numbered(labels: Iterable[object]) -> np.ndarray:
    """A number for each label, which is the same wherever that label comes."""
    return np.array([xxhash.xxh64_intdigest(ascii(each).encode()) >> 1 for each in labels])
