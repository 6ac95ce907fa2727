"""The rounds of online learning: their seeds, and what a call adds to one that the file has."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from stable_world.core.seeding import EVALUATION_SEED
from stable_world.core.seeds_and_options import drawn_seed
from stable_world.data.lineage import EPISODE_SETTINGS, rounds_of
from stable_world.data.reader import DatasetReader
from stable_world.errors import DatasetError, UsageError
from stable_world.identity import has_version, why_not_same
from stable_world.notices import warn
from stable_world.provenance import positions
from stable_world.provenance.positions import Stand, recorder_of
from stable_world.provenance.records import Run
from stable_world.record.plan import Plan, Request

#: The seeds below the evaluations' are cut into bands. Band k is shared out among 2**k rounds.
_BANDS = 20
MAX_ROUND = 2**_BANDS - 2
#: Its multiples, modulo 2**64, lie as far apart as any can: it is 2**64 over the golden ratio.
_SPREAD = 0x9E3779B97F4A7C15
_ROUND_SETTINGS = (
    *(key for key in EPISODE_SETTINGS if key != "policy"),
    *("view", "skip_keys", "keep", "base_seed"),
)
_OTHERWISE = "For a new experiment use another name, or start again with mode='overwrite'."

#: The earliest round of each file that this process has asked for.
_earliest_asked: dict[Path, int] = {}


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
    return path.resolve() in _earliest_asked


def is_before_rounds(plan: Plan) -> bool:
    """Whether the run is one that rounds were recorded on top of, as demonstrations are."""
    first = next((run for run in plan.runs if "round" in run), None)
    return first is not None and plan.run["first_episode"] < first["first_episode"]


@dataclass(frozen=True)
class Repeat:
    """What becomes of the episodes that a round has already. By default they are taken as is."""

    #: Whether the policy acts in them again, with nothing saved.
    acts_again: bool = False
    #: Is called if one then comes out otherwise. None where that need not be checked.
    on_difference: Callable[[], None] | None = None


@dataclass(frozen=True)
class RoundRequest(Request):
    path: Path
    round: int

    @classmethod
    def of(
        cls, request: Request, round: int, path: Path, stored: DatasetReader | None, verbose: int
    ) -> Self:
        runs = [run for run in stored.metadata["runs"] if "round" in run] if stored else []
        position, last = positions.position_in(path, runs), runs[-1]["round"] if runs else -1
        if position is not None and last < position < round:
            raise DatasetError(
                f"Round {round} follows round {position}, which is missing from {path}. Bring that "
                "file back, or start the run again from its first round."
            )
        if not isinstance(seed := request.seed, int):
            seeds = {run["round"]: run["base_seed"] for run in runs}
            seed = seeds.get(round, seeds[last]) if seeds else drawn_seed(verbose)
        training = positions.latest_training_run()
        settings = request.settings | {"round": round, "base_seed": seed}
        settings["logger"] = training.record if training else None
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
        if differing := self._differences(run, _ROUND_SETTINGS):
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

    def arrive(self, plan: Plan, same_policy: bool, acts_here: bool) -> Repeat:
        """Come to this round. What it has already must be what this run would have recorded."""
        run, training = plan.run, positions.latest_training_run()
        is_asked_again = positions.position_in(self.path, plan.runs) == self.round
        earliest = min(_earliest_asked.get(self.path, self.round), self.round)
        _earliest_asked[self.path] = earliest
        is_loaded = training is not None and training.restored is not None
        stand = training.restored_stand(self.path) if training else None
        if stand and not same_policy:
            self._check_not_replaced(stand, plan.runs)
        recorder = recorder_of(run if plan.done == plan.total else self.settings)
        positions.move_to(self.path, self.round, recorder)
        if not plan.done or (stand and stand["round"] >= self.round):
            return Repeat()
        is_resumed = is_loaded and recorder_of(run) == recorder_of(self.settings)
        if same_policy or is_resumed or self._has_made(run):
            return Repeat(acts_again=acts_here and "changes_policy" in run and not is_asked_again)
        may_be_own = not is_asked_again and self._may_have_made(run, plan.runs, earliest)
        return Repeat(acts_again=True, on_difference=self._warn if may_be_own else self._refuse)

    def _check_not_replaced(self, stand: Stand, runs: list[Run]) -> None:
        passed = (run for run in runs if run.get("round") == stand["round"] < self.round)
        if any(recorder_of(run) != stand["recorder"] for run in passed):
            raise DatasetError(
                f"Another run has recorded round {stand['round']} of {self.path} anew since the "
                "checkpoint. Bring this run's file back, or pass same_policy=True to go on with "
                "the other's."
            )

    def _has_made(self, run: Run) -> bool:
        """A ``version`` says nothing of the weights that training has given the policy."""
        is_changed = why_not_same(run["identity"], self.settings["identity"])
        return not (is_changed or has_version(self.policy) or self._differences(run, ("policy",)))

    def _may_have_made(self, run: Run, runs: list[Run], earliest: int) -> bool:
        """On a GPU, the same run gives other episodes when its training is repeated."""
        then, now = run.get("logger"), self.settings["logger"]
        if then and now and then["id"] != now["id"]:
            return False
        has_own_checkpoint = any(each.get("round", earliest) < earliest for each in runs)
        return has_own_checkpoint or (now is not None and then == now)

    def _warn(self) -> None:
        warn(
            "rounds_of_other_weights",
            "This run goes on with rounds of {path} that it would now record otherwise. That is as "
            "it should be if its training does not repeat exactly, as on a GPU. If the script has "
            "changed, use another name or mode='overwrite'.",
            path=self.path,
        )

    def _refuse(self) -> None:
        raise DatasetError(
            f"{self.path} has round {self.round} already, with other episodes than this policy and "
            "env give. To add episodes, give each round its own number. To go on with the file's, "
            f"pass same_policy=True (--same-policy). {_OTHERWISE}"
        )


def _without_arrays(encoded: Any) -> Any:
    """A ``functools.partial`` may have all the weights among its settings."""
    if isinstance(encoded, dict):
        if "__array__" in encoded:
            return {"__object__": "array"}
        return {key: _without_arrays(each) for key, each in encoded.items()}
    return list(map(_without_arrays, encoded)) if isinstance(encoded, list) else encoded
