"""The rounds of online learning: their seeds, and what a call adds to one that the file has."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from stable_world.core.seeding import EVALUATION_SEED
from stable_world.core.seeds_and_options import drawn_seed
from stable_world.data.lineage import EPISODE_SETTINGS, rounds_of
from stable_world.data.reader import DatasetReader
from stable_world.errors import DatasetError, UsageError
from stable_world.identity import why_not_same
from stable_world.identity.learners import are_near, identify_learner
from stable_world.notices import warn
from stable_world.provenance import positions
from stable_world.provenance.records import LearnerRecord, Run
from stable_world.record.plan import Plan, Request

#: The seeds below the evaluations' are cut into bands. Band k is shared out among 2**k rounds.
_BANDS = 20
MAX_ROUND = 2**_BANDS - 2
#: Its multiples, modulo 2**64, lie as far apart as any can: it is 2**64 over the golden ratio.
_SPREAD = 0x9E3779B97F4A7C15
_ROUND_SETTINGS = (*EPISODE_SETTINGS, "view", "skip_keys", "keep", "base_seed")
_OTHERWISE = "For a new experiment use another name, or start again with mode='overwrite'."

#: For each file that this process has asked a round of, the last round up to which it has had the
#: very policies that made the file, or else -1.
_in_step: dict[Path, int] = {}


def round_seeds(seed: int, round: int) -> range:
    """Each round has a block of its own, in whose first half ``seed`` chooses the start."""
    band, width = (round + 1).bit_length() - 1, EVALUATION_SEED // _BANDS
    half = width >> band + 1
    block = band * width + (round + 1 - 2**band) * 2 * half
    first = block + ((seed + 1) * _SPREAD % 2**64 * half >> 64)
    return range(first, first + half)


def check_room(round: int, tries: int) -> None:
    if tries > (room := len(round_seeds(0, round))):
        raise UsageError(
            f"Round {round} has seeds for {room:,} episodes, and needs more. Ask for fewer, or "
            "number the rounds 0, 1, 2 and so on: the earlier a round, the more seeds it has."
        )


def starts_file(path: Path, round: int) -> bool:
    """Whether ``mode="overwrite"`` acts. In a loop, it must not undo the rounds before this one."""
    with contextlib.suppress(DatasetError):
        stored = DatasetReader(path, round="latest").metadata if path.exists() else {}
        return all(run.get("round", round) >= round for run in stored.get("runs", ()))
    return True


def has_had_round(path: Path) -> bool:
    return path.resolve() in _in_step


def is_before_rounds(plan: Plan) -> bool:
    """Whether the run is one that rounds were recorded on top of, as demonstrations are."""
    first = next((run for run in plan.runs if "round" in run), None)
    return first is not None and plan.run["first_episode"] < first["first_episode"]


@dataclass(frozen=True)
class RoundRequest(Request):
    path: Path
    round: int

    @classmethod
    def of(
        cls, request: Request, round: int, path: Path, stored: DatasetReader | None, verbose: int
    ) -> Self:
        runs = [run for run in stored.metadata["runs"] if "round" in run] if stored else []
        position, last = positions.position_in(path), runs[-1]["round"] if runs else -1
        if position is not None and last < position < round:
            raise DatasetError(
                f"Round {round} follows round {position}, which is missing from {path}. Bring that "
                "file back, or start the run again from its first round."
            )
        if not isinstance(seed := request.seed, int):
            seeds = {run["round"]: run["base_seed"] for run in runs}
            seed = seeds.get(round, seeds[last]) if seeds else drawn_seed(verbose)
        code, form, sketch = identify_learner(request.policy)
        settings = request.settings | {"round": round, "base_seed": seed}
        settings["learner"] = LearnerRecord(code=code, form=form, sketch=sketch)
        settings["policy"] = _without_arrays(settings["policy"])
        request = replace(request, settings=settings, seed=round_seeds(seed, round).start)
        return cls(**vars(replace(request, mode="append")), path=path, round=round)

    def _taken_up(self, stored: DatasetReader, runs: list[Run]) -> Plan | None:
        places, name = rounds_of(runs, stored.path), f"Round {self.round} of {stored.path}"
        if self.round not in places:
            if self.round < (last := max(places, default=0)):
                raise DatasetError(
                    f"{name} was left out, and cannot be added after round {last}. {_OTHERWISE}"
                )
            self._check_same_file(stored, runs)
            return None
        run, count = runs[places[self.round]], len(stored.lengths)
        end = runs[places[self.round] + 1]["first_episode"] if run is not runs[-1] else count
        done = end - run["first_episode"]
        total = self.episodes_for(stored.lengths[run["first_episode"] : end])
        unweighed = run["policy"].copy()
        unweighed.pop("weights", None)
        if differing := self._differences(run | {"policy": unweighed}, _ROUND_SETTINGS):
            raise DatasetError(
                f"{name} was recorded with other settings: {'; '.join(differing)}. {_OTHERWISE}"
            )
        if total > done and run is runs[-1] and "seed" in run:
            return self._continued(stored, runs, done, total)
        # A script may have gone on to its next round after an error.
        if total != done and not self._asks_as(run):
            steps = stored.lengths[run["first_episode"] : end].sum() - done
            raise DatasetError(
                f"{name} has {done} episodes with {steps} steps, which is "
                f"{'more' if total < done else 'less'} than is asked for, and cannot change. Ask "
                f"for the rest in a new round. {_OTHERWISE}"
            )
        return Plan(run, done, done, runs)

    def check_no_repeat(self, stored: DatasetReader, run: Run, first: int, end: int) -> None:
        """No other round has its seeds."""

    def arrive(self, plan: Plan, same_policy: bool) -> bool:
        """Come to this round, unless another experiment made it. True if the policy must replay it.

        Rounding may take a GPU's repeated training ever further from the first. So weights tell
        experiments apart only where they first differ, and only if nothing shows a resumed run.
        """
        earlier = [run["round"] for run in plan.runs if run.get("round", self.round) < self.round]
        is_in_step = not earlier or _in_step.get(self.path, -1) >= earlier[-1]
        position, is_resumed = (
            positions.position_in(self.path),
            positions.is_of_resumed_run(self.path),
        )
        has_passed = position == self.round or (is_resumed and (position or 0) > self.round)
        is_same = not plan.done or self._has_same_policy(plan.run)
        if plan.done and not same_policy:
            self._check_same_code(plan.run)
            if not (is_same or (is_resumed and has_passed)):
                self._check_weights(plan.run, is_in_doubt=is_in_step and not is_resumed)
        _in_step[self.path] = self.round if is_in_step and is_same else -1
        positions.move_to(self.path, self.round)
        if plan.done < plan.total:
            positions.note_recording(self.path)
        return "changes_policy" in plan.run and "seed" in plan.run and not has_passed

    def _has_same_policy(self, run: Run) -> bool:
        now = self.settings["identity"]["policy"]
        return now is not None and now == run["identity"].get("policy")

    def _check_same_code(self, run: Run) -> None:
        then, now = (
            {part: each["identity"].get(part) for part in self.parts}
            | {"policy": f"code:{each['learner']['code']}"}
            for each in (run, self.settings)
        )
        if reason := why_not_same(then, now):
            raise self._refusal(reason)

    def _check_weights(self, run: Run, is_in_doubt: bool) -> None:
        then, now = run["learner"], self.settings["learner"]
        is_near = are_near(then["sketch"], now["sketch"])
        if is_in_doubt and not (now["form"] or now["sketch"]):
            raise self._refusal("it cannot be told whether the policy has changed")
        if is_in_doubt and not (is_near and then["form"] == now["form"]):
            raise self._refusal("the policy's weights or values have changed")
        if not is_near:
            warn(
                "rounds_of_other_weights",
                "This run goes on with rounds of {path} that other weights have recorded. That is "
                "as it should be if its training does not repeat exactly, as on a GPU. Else "
                "another experiment has written to this file.",
                path=self.path,
            )

    def _refusal(self, reason: str) -> DatasetError:
        return DatasetError(
            f"{self.path} has round {self.round} already, and {reason} since it was recorded. To "
            "add episodes, give each round its own number. To go on with the file's, pass "
            f"same_policy=True (--same-policy). {_OTHERWISE}"
        )


def _without_arrays(encoded: Any) -> Any:
    """A ``functools.partial`` may have all the weights among its settings."""
    if isinstance(encoded, dict):
        if "__array__" in encoded:
            return {"__object__": "array"}
        return {key: _without_arrays(each) for key, each in encoded.items()}
    return list(map(_without_arrays, encoded)) if isinstance(encoded, list) else encoded
