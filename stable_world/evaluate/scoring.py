"""The sink that scores an episode."""

import contextlib
import difflib
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from stable_world.core.digests import Digest
from stable_world.core.episode import (
    OWN_RETURN,
    TRUE,
    EpisodeSpec,
    Row,
    is_action,
    own_reward,
    true_values,
)
from stable_world.engine.sink import Sink, Step, Steps, as_bytes
from stable_world.engine.watch import Watch, actions_of
from stable_world.episode import Episode
from stable_world.errors import unknown_name
from stable_world.evaluate.episode_videos import EpisodeFilm
from stable_world.metrics import Metric, Tally
from stable_world.success import SuccessRule, signal_sources


@dataclass(frozen=True)
class Scoring:
    """What is to be measured in each episode."""

    rule: SuccessRule
    eval_keys: Sequence[str] = ()
    metrics: Sequence[Metric] = ()


@dataclass(frozen=True)
class Scorers:
    """Makes the sink of each episode."""

    scoring: Scoring
    make_film: Callable[[EpisodeSpec], EpisodeFilm] | None

    @property
    def keeps_frames(self) -> bool:
        return self.make_film is not None

    def __call__(self, spec: EpisodeSpec) -> "Scorer":
        return Scorer(self.scoring, self.make_film, spec)


class Scorer(Sink):
    def __init__(
        self,
        scoring: Scoring,
        make_film: Callable[[EpisodeSpec], EpisodeFilm] | None,
        spec: EpisodeSpec,
    ) -> None:
        rule = self._rule = scoring.rule
        self._eval_keys = scoring.eval_keys
        self._tallies = [Tally(metric) for metric in scoring.metrics if metric.reads_infos]
        self._film = make_film(spec) if make_film else None
        self._episode, self._watch = Episode(spec.index, spec.seed), Watch()
        self._actions = Digest()
        self._action_keys: list[str] = []
        # A task is over once its goal is reached.
        self._stops_at_success = rule.stops or (spec.start is not None and rule.at == "any")
        self.sees_frames, self.reads = self._film is not None, self._eval_keys
        sees_each_step = self._stops_at_success or callable(rule.test) or rule.sees_repeats
        self.skims = not (self._film or self._tallies or sees_each_step)

    def add(self, step: Step) -> bool:
        row, episode, goes_on = step.row, self._episode, True
        judged = step.info if callable(self._rule.test) else true_values(row)
        if not self._watch.is_done:
            self._watch.add(step)
        if step.steps:
            episode.total_reward += own_reward(row)
            for key in self._action_keys:
                self._actions.update(as_bytes(row.get(key)))
            unroll = step.unroll
            for info in unroll(step.info, None) if unroll and self._rule.sees_repeats else [judged]:
                self._judge(info, step.steps)
            for tally in self._tallies:
                for info in unroll(step.info, tally.metric.value) if unroll else [step.info]:
                    tally.add(info)
            goes_on = step.live and not (self._stops_at_success and self._succeeded())
        else:
            self._action_keys = [key for key in row if is_action(key)]
            if step.restoration is None:
                with contextlib.suppress(Exception):  # It may read what only a step gives.
                    episode.held_at_reset = [
                        n for n, on in self._rule.signals(judged).items() if on
                    ]
        self._keep_values(row)
        if self._film:
            self._film.add(step, self._succeeded(), goes_on)
        return goes_on

    def skim(self, steps: Steps) -> None:
        episode, rewards = self._episode, steps.rewards
        episode.total_reward = reduce(operator.add, rewards, episode.total_reward)
        self._actions.update(b"".join(actions := actions_of(steps, self._action_keys)))
        self._watch.skim(steps, actions)
        sources = signal_sources(self._rule.name, steps.keys)
        keys = [key for _, parts in sources for key in parts if key != "terminated"]
        signals = [steps.data(TRUE + key if TRUE + key in steps.keys else key) for key in keys]
        # A step whose signals are those of the step before tells nothing new.
        changes, number = [], 0
        for _, alike in itertools.groupby(zip(*signals, strict=True)):
            changes.append(number)
            number += len(list(alike))
        for number, row in zip(changes, steps.rows(changes), strict=True):
            self._judge(true_values(row), steps.first + number)
        if self._eval_keys:
            self._keep_values(*steps.rows([len(rewards) - 1]))

    def finish(self, step: Step) -> Episode:
        episode = self._episode
        monitored = float(step.row.get(OWN_RETURN, episode.total_reward))
        if not math.isclose(monitored, episode.total_reward, rel_tol=1e-5, abs_tol=1e-5):
            episode.total_reward = monitored  # Else the sum, which a monitor rounds.
        episode.length, episode.policy_seconds = step.steps, step.policy_seconds
        episode.actions, episode.restoration = self._actions.short(), step.restoration
        episode.traits, episode.truncated = self._watch.finish(step), step.row["truncated"]
        episode.metrics = {each.metric.name: each.value() for each in self._tallies if each.steps}
        found = len(episode.last_values) + len(episode.metrics)
        if not episode.signals or found < len(self._eval_keys) + len(self._tallies):
            episode.known_keys = list(step.row)
        if self._rule.means_success(self._rule.deciding(episode.signals)) and episode.signals:
            episode.success = self._succeeded()
        if self._film:
            episode.video = self._film.finish()
        return episode

    def discard(self) -> None:
        if self._film:
            self._film.discard()

    def _keep_values(self, row: Row) -> None:
        for key in self._eval_keys:
            if key in row:
                self._episode.last_values[key] = row.get(TRUE + key, row[key])

    def _judge(self, row: Row, steps: int) -> None:
        episode = self._episode
        if self._rule.at == "last":
            episode.signals = dict.fromkeys(episode.signals, False)
        for name, holds in self._rule.signals(row).items():
            episode.signals[name] = holds or episode.signals.get(name, False)
            if holds:
                episode.first_steps.setdefault(name, steps)

    def _succeeded(self) -> bool:
        signals = self._episode.signals
        if not any(signals.values()):
            return False
        return signals.get(name := self._rule.deciding(signals), False) and (
            self._rule.means_success(name)
        )


def deciding_signal(outcomes: Sequence[Episode], rule: SuccessRule) -> str:
    """Empty if no episode gave it a value."""
    came = {name for each in outcomes for name in each.signals}
    return rule.deciding(came) if came else ""


def successes_by(signal: str, outcomes: Sequence[Episode]) -> np.ndarray:
    return np.array([each.signals.get(signal, False) for each in outcomes])


def check_keys_came(outcomes: Sequence[Episode], scoring: Scoring, *, final: bool) -> list[str]:
    """The keys that no episode gave and that may yet come. A likely misspelling raises at once."""
    if not (ran := [each for each in outcomes if each.error is None]):
        return []
    missing = [key for key in scoring.eval_keys if not any(key in e.last_values for e in ran)]
    missing += [
        metric.value
        for metric in scoring.metrics
        if metric.reads_infos
        and isinstance(metric.value, str)
        and not any(metric.name in each.metrics for each in ran)
    ]
    if scoring.rule.name and not any(each.signals for each in ran):
        missing.append(scoring.rule.name)
    known = ran[0].known_keys
    missing = [key for key in missing if key not in known]  # Those came, though as NaN.
    for key in missing:
        if final or difflib.get_close_matches(key, known, cutoff=0.85):
            raise unknown_name("info key", key, known)
    return missing
