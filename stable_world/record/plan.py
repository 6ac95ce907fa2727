"""Decides what a call adds to a file: a new run of episodes, or the rest of the last one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stable_world.core.seeds_and_options import Seeds, drawn_seed
from stable_world.data.lineage import (
    EPISODE_SETTINGS,
    REPEAT_SETTINGS,
    file_differences,
    seeds_before_trimming,
)
from stable_world.data.reader import DatasetReader
from stable_world.errors import DatasetError
from stable_world.identity import why_not_same
from stable_world.policy.base import PolicyLike
from stable_world.provenance.policies import as_released
from stable_world.provenance.records import Run
from stable_world.provenance.settings import differences, only

_RUN_SETTINGS = (*EPISODE_SETTINGS, "view", "skip_keys", "keep", "seed", "round")


@dataclass(frozen=True)
class Plan:
    """Bring ``run`` from ``done`` saved episodes to ``total``."""

    run: Run
    done: int
    total: int
    #: The file's runs. This one is the last, unless it is finished.
    runs: list[Run]


@dataclass(frozen=True)
class Request:
    """What a call of ``record_dataset`` asks for."""

    settings: Run
    policy: PolicyLike
    #: The objects that the identity in ``settings`` is of.
    parts: dict[str, object]
    mode: str
    #: How many to have, unless ``steps`` says that.
    episodes: int
    steps: int | None
    seed: Seeds | None
    #: The step limit, if it is the env's own and not the user's.
    own_limit: int | None

    def plan(self, stored: DatasetReader | None, verbose: int) -> Plan:
        runs: list[Run] = [run.copy() for run in stored.metadata["runs"]] if stored else []
        count = len(stored.lengths) if stored else 0
        total = 1 if self.steps else self.episodes
        run: Run = {"first_episode": count, "episodes": total, "mode": self.mode}
        run |= {"seed": self.seed, **self.settings}
        if self.steps:
            run["steps"] = self.steps
        # A run that saved nothing binds no later call, but its drawn seed is taken up again.
        if (
            runs
            and runs[-1]["first_episode"] == count
            and not self._differences(empty := runs.pop())
        ):
            run["seed"] = empty["seed"] if self.seed is None else self.seed
            # So are its tries, if they are sure to be rejected again.
            is_same = not why_not_same(empty.get("identity", {}), run["identity"])
            if "rejected" in empty and is_same and isinstance(run["seed"], int):
                run["rejected"] = empty["rejected"]
                if "errors" in empty:
                    run["errors"] = empty["errors"]
        if stored and runs and (plan := self._taken_up(stored, runs)):
            return plan
        if run["seed"] is None:
            run["seed"] = drawn_seed(verbose)
        if stored:
            self.check_no_repeat(stored, run, tried(run, 0), tried(run, total))
        return Plan(run, 0, total, [*runs, run])

    def episodes_for(self, lengths: np.ndarray) -> int:
        """How many are asked for, if these are the first. While steps are missing, one more."""
        if self.steps:
            return int(np.cumsum(lengths - 1, dtype=np.int64).searchsorted(self.steps)) + 1
        return self.episodes

    def _taken_up(self, stored: DatasetReader, runs: list[Run]) -> Plan | None:
        """The plan for a stored run, or None if the call begins a new one."""
        known, count = [self._with_limit(stored, run) for run in runs], len(stored.lengths)
        runs[-1] = last = known[-1]
        done, is_resume = count - last["first_episode"], self.mode == "resume"
        wanted = self.episodes_for(stored.lengths[0 if is_resume else last["first_episode"] :])
        if is_resume and wanted <= count:
            ends = [*(run["first_episode"] for run in runs[1:]), count]
            for run, end in zip(known, ends, strict=True):
                if not self._differences(run):
                    return Plan(run, end - run["first_episode"], end - run["first_episode"], runs)
        is_unfinished = last.get("mode") == "append" and done < wanted and self._asks_as(last)
        if is_resume or is_unfinished:
            if not (differing := self._differences(last)):
                total = wanted - last["first_episode"] * is_resume
                return self._continued(stored, runs, done, total)
            limit, *others = last.get("max_episode_steps"), *differing[1:]
            if limit and not others and differing[0].startswith("max_episode_steps "):
                raise DatasetError(
                    f"{stored.path} was recorded with another limit: {differing[0]}. Make the "
                    f"World with max_episode_steps={limit} (--max-steps {limit}) to carry on, or "
                    "start again with mode='overwrite'."
                )
            if is_resume:
                raise DatasetError(
                    f"{stored.path} was recorded with other settings: {'; '.join(differing)}. "
                    "Repeat its settings, add to it with mode='append', start again with "
                    "mode='overwrite', or use another name."
                )
        self._check_same_file(stored, runs)
        return None

    def _asks_as(self, run: Run) -> bool:
        """Whether the call asks for as much as the run's did."""
        if self.steps or "steps" in run:
            return run.get("steps") == self.steps
        return run["episodes"] == self.episodes

    def _check_same_file(self, stored: DatasetReader, runs: list[Run]) -> None:
        with_env = [run for run in runs if "env" in run]  # Another library's episodes do not say.
        if with_env and (differing := file_differences(with_env[-1], self.settings)):
            raise DatasetError(
                f"{stored.path} holds episodes of another env or other frames: "
                f"{'; '.join(differing)}. Record to another name."
            )

    def _continued(self, stored: DatasetReader, runs: list[Run], done: int, total: int) -> Plan:
        run = runs[-1]
        if isinstance(self.seed, list) and isinstance(run["seed"], list):
            run["seed"] = max(run["seed"], self.seed, key=len)
        if "errors" in run:  # A copy of the run's first episodes may list later ones.
            run["errors"] = run["errors"][: len(list(_left_out(run, done)))]
        self.check_no_repeat(stored, run, tried(run, done), tried(run, total))
        run.update({"episodes": total, "skip_keys": self.settings["skip_keys"]})
        run.pop("refused_key", None)
        run.pop("steps", None)
        if self.steps:
            earlier = stored.lengths[: run["first_episode"] * (self.mode == "resume")]
            run["steps"] = self.steps - int((earlier - 1).sum())
        return Plan(run, done, total, runs)

    def _with_limit(self, stored: DatasetReader, run: Run) -> Run:
        """A run that states no limit had the env's own, unless one of its episodes is longer."""
        if (limit := self.own_limit) is None or run.get("max_episode_steps", limit) is not None:
            return run
        lengths = stored.lengths[run["first_episode"] :][: run["episodes"]]
        return run | {"max_episode_steps": limit} if (lengths <= limit + 1).all() else run

    def _differences(self, run: Run, keys: tuple[str, ...] = _RUN_SETTINGS) -> list[str]:
        """A phrase for each setting of a stored run that the call does not repeat."""
        if "seed" in keys and "seed" not in run:
            return ["its last episodes were merged, selected or imported, not recorded in one run"]
        then, now = run.get("policy", {}).copy(), self.settings["policy"].copy()
        if "identity" not in run and "weights" in then:
            now = as_released(self.policy, then)
        if "weights" not in then.keys() & now.keys():  # As when one of them has a version.
            then.pop("weights", None)
            now.pop("weights", None)
        # A key that stopped the run may be skipped from now on, as the error advised.
        refused, skipped = f"{run.get('refused_key')}.", run.get("skip_keys", ())
        given = self.settings["skip_keys"]
        mended = [key for key in given if key in skipped or not refused.startswith(f"{key}.")]
        is_alike = self.seed is None or _begin_alike(self.seed, run.get("seed"))
        seed = run.get("seed") if is_alike else self.seed
        wanted = self.settings | {"policy": now, "skip_keys": mended, "seed": seed}
        return differences(only(keys, run | {"policy": then}), only(keys, wanted))

    def check_no_repeat(self, stored: DatasetReader, run: Run, first: int, end: int) -> None:
        """Refuse these tries of the run, if the file has one of their episodes."""
        seeds = seeds_before_trimming(stored.seeds(), stored.metadata["runs"])
        if isinstance(own := seeds_of(run), list):
            is_used = np.isin(seeds, own[first:end])
        else:
            is_used = (seeds >= own + first) & (seeds < own + end)
        earliest = {
            id(stored.run_of(each)): each for each in np.flatnonzero(is_used).tolist()[::-1]
        }
        for episode in sorted(earliest.values()):
            if not self._differences(stored.run_of(episode), REPEAT_SETTINGS):
                raise DatasetError(
                    f"This would repeat episode {episode} of {stored.path}, which has the seed "
                    f"{seeds[episode]}, the same options and a policy of the same name and "
                    f"settings. Use seed={seeds.max() + 1}, or give a policy that differs a `name` "
                    "of its own."
                )


def seeds_of(run: Run) -> Seeds:
    assert run["seed"] is not None
    return run["seed"]


def tried(run: Run, saved: int) -> int:
    """How many seeds it takes to save this many episodes, as far as is known."""
    count = saved + run.get("rejected", 0) + len(list(_left_out(run, saved)))
    return min(count, len(run["seed"])) if isinstance(run["seed"], list) else count


def _left_out(run: Run, saved: int) -> Iterator[int]:
    """The tries that failed before the run's next episode, if it has saved this many."""
    for earlier, failure in enumerate(run.get("errors", ()), run.get("rejected", 0)):
        if failure["episode"] <= saved + earlier:
            yield failure["episode"]


def _begin_alike(one: Seeds, other: Seeds | None) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return one[: len(other)] == other[: len(one)]
    return one == other
