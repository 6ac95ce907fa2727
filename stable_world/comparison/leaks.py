"""Refuses to test policies on the episodes that they learned from."""

from collections.abc import Mapping, Sequence

import numpy as np

from stable_world.data.lineage import seeds_before_trimming
from stable_world.data.reader import DatasetLike, DatasetReader, open_dataset
from stable_world.data.schema import NO_SEED
from stable_world.errors import UsageError
from stable_world.evaluate.runner import Site
from stable_world.notices import Notice, notice
from stable_world.scenario import Scenario


class TrainingData:
    """One dataset or several: names, paths, or the training part of a split."""

    def __init__(self, given: DatasetLike | Sequence[DatasetLike] | None) -> None:
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        self.parts = [open_dataset(each) for each in listed]
        #: Of the datasets that could not be checked.
        self.notices: list[Notice] = []

    def refuse_planned(self, sites: Mapping[str, Site], seeds: Sequence[int]) -> None:
        """``seeds`` are those that would run, where a site has no tasks."""
        for site in sites.values() if self.parts else ():
            with site.opened() as engine:
                self._refuse_starts(engine.settings()["env"]["id"], site.scenarios[""], seeds)

    def _refuse_starts(self, env_id: str, recipe: Scenario, seeds: Sequence[int]) -> None:
        if recipe.tasks is None or recipe.dataset is None:
            return self.refuse(env_id, seeds, "episodes")
        reader, numbers = open_dataset(recipe.dataset)[0], list(recipe.tasks.episodes_idx)
        seeds = _seeds(reader)[numbers].tolist()
        for part, episodes in self.parts:
            if part.path == reader.path:
                _refuse(np.isin(numbers, episodes), part.path.name, "tasks", "episode", numbers)
        return self.refuse(env_id, seeds, "tasks", but=reader.path)

    def refuse(self, env_id: str, seeds: Sequence[int], unit: str, but: object = None) -> None:
        for reader, episodes in (each for each in self.parts if each[0].path != but):
            known, name = _seeds(reader)[episodes], reader.path.name
            if (known == NO_SEED).all():
                words = "{dataset} stores no seeds, so a leak from it cannot be ruled out."
                self.notices.append(notice("leak_unknown", words, dataset=name))
                continue
            ids = [reader.run_of(each).get("env", {}).get("id", env_id) for each in episodes]
            own = known[np.equal(ids, env_id) & (known != NO_SEED)]
            _refuse(np.isin(seeds, own), name, unit, "seed", seeds)


def _seeds(reader: DatasetReader) -> np.ndarray:
    return seeds_before_trimming(reader.seeds(), reader.metadata.get("runs", ()))


def _refuse(seen: np.ndarray, name: str, unit: str, kind: str, labels: Sequence[int]) -> None:
    if seen.any():
        mend = "Draw tasks= from a held-out split" if unit == "tasks" else "Give another seed="
        raise UsageError(
            f"{seen.sum()} of the {len(seen)} {unit} are in the training data {name}, first with "
            f"the {kind} {labels[int(seen.argmax())]}, so the scores would flatter. {mend}."
        )
