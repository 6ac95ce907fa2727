"""Runs one policy on a set of episodes, a part at a time if wanted, with a checkpoint."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stable_world.episode import EpisodeSpec
from stable_world.errors import UsageError, name_list, warn, whole_number
from stable_world.evaluation.checkpoint import Checkpoint
from stable_world.evaluation.episode_sets import EpisodeSet
from stable_world.evaluation.films import film_for
from stable_world.evaluation.result import RESERVED_KEYS, EvalResult
from stable_world.evaluation.scoring import Outcome, Scorer, check_keys_came, deciding_signal
from stable_world.evaluation.starts import warn_of_bad_starts
from stable_world.files import PathLike, write_atomically
from stable_world.filming import require_frames
from stable_world.policy.driver import describe_policy
from stable_world.progress import ProgressBar, notify
from stable_world.rollout.engine import Engine
from stable_world.rollout.episodes import drawn_seed
from stable_world.settings import package_versions

# Where episodes are short, more than the first and the last are rerun to check a checkpoint.
_ACTIONS_CHECKED = 32


class Evaluation:
    """Making one takes up its checkpoint, if there is one and the policy repeats it."""

    def __init__(
        self,
        engine: Engine,
        policy: Any,
        episodes: EpisodeSet,
        *,
        eval_keys: Sequence[str] | None = None,
        dump_every: int = -1,
        checkpoint_path: PathLike | None = None,
        video_path: PathLike | None = None,
    ) -> None:
        self._engine, self._policy, self._episodes = engine, policy, episodes
        self._keys = name_list("eval_keys", eval_keys)
        if clashing := set(self._keys) & set(RESERVED_KEYS):
            raise UsageError(f"A result has its own {sorted(clashing)}. Rename it in a wrapper.")
        self._videos = None if video_path is None else Path(video_path).expanduser()
        if self._videos is not None:
            require_frames(engine)
            self._videos.mkdir(parents=True, exist_ok=True)
        self._settings = {
            **engine.settings(),
            **episodes.settings,
            "success": episodes.rule.settings(),
            "policy": describe_policy(policy),
        }
        self.outcomes: list[Outcome] = []
        self._seed, self._checkpoint = episodes.seed, None
        dump_every = whole_number("dump_every", dump_every, -1)
        self._dump_every = dump_every if dump_every > 0 else engine.pool.num_envs
        if dump_every > 0 or checkpoint_path is not None:
            asked = {
                "episodes": episodes.count,
                "seed": self._seed,
                "eval_keys": self._keys,
                "videos": self._videos and str(self._videos.absolute()),
            }
            self._checkpoint = Checkpoint(checkpoint_path, self._settings | asked)
            self._resume(self._checkpoint)
        if self._seed is None:
            self._seed = drawn_seed(engine.verbose)

    def run(self) -> EvalResult:
        """Run every episode that is left, with a progress bar, and remove the checkpoint."""
        count, verbose = self._episodes.count, self._engine.verbose
        with ProgressBar("Evaluated", count, verbose, initial=len(self.outcomes)) as bar:
            self.advance(count, lambda _: bar.update())
        result = self.result()
        self.remove_checkpoint()
        return result

    def advance(self, count: int, on_outcome: Callable[[Outcome], Any] = lambda _: None) -> None:
        """Run until there are ``count`` outcomes or more: a wave is always run to its end."""
        saved = len(self.outcomes)
        wanted = range(saved, min(count, self._episodes.count))
        waves = self._waves(wanted, filmed=self._videos is not None)
        make_sink = self._scorer(None if self._videos is None else partial(film_for, None))
        try:
            with self._engine.run(self._policy, waves, make_sink) as outcomes:
                for outcome in outcomes:
                    if outcome is None or outcome.index < len(self.outcomes):
                        continue
                    self._keep(outcome)
                    if len(self.outcomes) - saved >= self._dump_every:
                        saved = self._save()
                    on_outcome(outcome)
        finally:
            if len(self.outcomes) > saved:
                self._save()

    def result(self, count: int | None = None, signal: str | None = None) -> EvalResult:
        """The result of the first ``count`` outcomes or of all, by this signal or their own."""
        outcomes, rule = self.outcomes[:count], self._episodes.rule
        check_keys_came(outcomes, rule, self._keys, final=True)
        warn_of_bad_starts([each.restoration for each in outcomes if each.restoration])
        settings = self._settings | {"episodes": len(outcomes), "versions": package_versions()}
        settings |= {"seed": None if "tasks" in settings else self._seed}
        settings["num_envs"] = self._engine.pool.num_envs
        if code := self._engine.pool.setup.code_digests():
            settings["env_code"] = code
        signal = signal or deciding_signal(outcomes, rule)
        return EvalResult.from_outcomes(outcomes, rule, signal, self._keys, settings)

    def film(self, indices: Iterable[int]) -> dict[int, Outcome]:
        """Run these episodes again. Each outcome has its mp4 as ``video``."""
        require_frames(self._engine)
        wanted = sorted(set(indices))
        make_sink = self._scorer(partial(film_for, wanted))
        outcomes = self._engine.collect(self._policy, self._waves(wanted, filmed=True), make_sink)
        return {outcome.index: outcome for outcome in outcomes if outcome.index in wanted}

    def remove_checkpoint(self) -> None:
        if self._checkpoint is not None:
            self._checkpoint.remove()

    def _keep(self, outcome: Outcome) -> None:
        if self._videos is not None and outcome.video is not None:
            name = "episode" if outcome.restoration is None else "rollout"
            write_atomically(self._videos / f"{name}_{outcome.index}.mp4", outcome.video)
            outcome.video = None
        if not self.outcomes:
            for key in check_keys_came([outcome], self._episodes.rule, self._keys, final=False):
                message = f"The first episode gave no {key!r}. If none does, that is an error."
                notify(message, self._engine.verbose)
        self.outcomes.append(outcome)

    def _save(self) -> int:
        if self._checkpoint is not None:
            self._checkpoint.save(self._seed, self.outcomes)
        return len(self.outcomes)

    def _resume(self, checkpoint: Checkpoint) -> None:
        seed, saved = checkpoint.load()
        if not saved:
            return
        self._seed = seed
        # No name or hash tells one policy from another for sure, but what it does will.
        short = _ACTIONS_CHECKED / np.mean([each.length for each in saved])
        spread = np.linspace(0, len(saved) - 1, max(2, min(int(short), len(saved) // 8)))
        waves = self._waves(spread.astype(int).tolist(), filmed=False)
        again = self._engine.collect(self._policy, waves, self._scorer(None))
        if all(each.repeats(saved[each.index]) for each in again if each.index < len(saved)):
            self.outcomes = saved
            notify(f"Resuming after {len(saved)} saved episodes.", self._engine.verbose)
        else:
            warn(
                f"Starting afresh: the policy does not repeat the episodes in {checkpoint.path}. "
                "It or the env has changed, or draws randomness that does not follow the seed."
            )

    def _waves(self, wanted: Iterable[int], *, filmed: bool) -> Iterable[Sequence[EpisodeSpec]]:
        assert self._seed is not None
        spec = partial(self._episodes.spec, self._seed, filmed)
        return self._engine.waves(spec, self._episodes.count, wanted)

    def _scorer(self, make_film: Any) -> Callable[[EpisodeSpec], Scorer]:
        return partial(Scorer, self._episodes.rule, self._keys, make_film)
