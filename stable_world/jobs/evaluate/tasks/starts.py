"""Puts an env in a recorded state, gives it its goal, and measures how close it came."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from stable_world.core.actions import action_from_row
from stable_world.core.episode import (
    EARLIER,
    EarlierSteps,
    EpisodeSpec,
    Restoration,
    Row,
    is_action,
    is_view,
)
from stable_world.data.schema import column_name
from stable_world.engine.envs.slot import Slot
from stable_world.jobs.evaluate.success import SuccessRule
from stable_world.jobs.evaluate.tasks.callables import Call, names_goal

#: A start further than this from the record, as a share of the values' size, gets a warning.
TOLERANCE = {"replay": 1e-6, "callables": 1e-3}
#: These describe the run that made a row, not the state of the env.
BOOKKEEPING = frozenset({"id", "seed", "ep_idx", "episode_idx", "truncated", "render_time"})
#: These can differ from the record, but agreeing in them alone says nothing about a state.
_UNTELLING = ("reward", "terminated", "step_idx", "variation.")
_STATE_KEYS = ("state", "qpos", "proprio", "observation")


@dataclass(frozen=True)
class DatasetStart:
    """One task, with all that it needs from the file, so that a worker needs no disk."""

    episode: int
    step: int
    #: "replay" of the recorded actions from the seed, or "callables".
    method: str
    #: The episode's actions up to and including the one taken from the start, where they are used.
    actions: Sequence[Row]
    #: The recorded rows that end at the start, as infos have them, and the row after it.
    history: Sequence[Row]
    next_row: Row | None
    #: The start's columns and the ``goal_<column>``s, as stored: what callables may name.
    stored: Row
    goal_row: Row
    #: What the policy is shown of the goal, and the goal image before any transform.
    goal_infos: Row
    goal_frames: dict[str, np.ndarray]
    calls: Sequence[Call]
    #: The column that the goal image and the clip come from.
    view: str
    rule: SuccessRule
    #: The recorded frames from start to goal, compressed, if the task is filmed.
    clip: Sequence[bytes] = ()
    #: How many steps up to the start are wanted by a policy that keeps a history of its own.
    policy_span: int = 1
    #: The columns that were stored with a loss, and so tell nothing of a start's error.
    lossy: frozenset[str] = frozenset()

    def place(self) -> Restoration:
        """What is known of the start before an env has been there."""
        return Restoration(
            episode=self.episode,
            step=self.step,
            method=self.method,
            error=np.nan,
            key="",
            off=False,
            solved=False,
        )

    def restore(self, slot: Slot, spec: EpisodeSpec) -> Restoration:
        if self.policy_span == 1:
            return self._restore(slot, spec)
        with slot.history.spanning(self.policy_span):
            found = self._restore(slot, spec)
            *earlier, row = slot.history.rows
        slot.rewrite_history([row | {EARLIER: EarlierSteps(earlier)}])
        return found

    def _restore(self, slot: Slot, spec: EpisodeSpec) -> Restoration:
        found, solved = self._go_there(slot, spec)
        if solved is None:  # Such an env says so only after a step, so try those that do least.
            for action in _idle_actions(slot.env.action_space):
                slot.advance(action, render=False)
                solved = bool(self._holds(slot.row))
                self._go_there(slot, spec)
                if not solved:
                    break
        found["solved"] = bool(solved)
        return found

    def _go_there(self, slot: Slot, spec: EpisodeSpec) -> tuple[Restoration, bool | None]:
        """How close the env came, and whether the goal already holds if that can be seen."""
        env: Any = slot.env.unwrapped
        takes_goal_row = hasattr(env, "set_goal_row") and not any(c.sets_goal for c in self.calls)
        earlier: list[Row] = []
        if self.method == "replay":
            if takes_goal_row and self.step and slot.history.span > 1:
                # Observations may hold the goal. Only this pass has it early: it might move things.
                self._replay(slot, spec, goal_from=max(0, self.step - slot.history.span + 1))
                earlier = list(slot.history.rows)[:-1]
            error, share, key = self._replay(slot, spec)
        else:
            error, share, key = self._try_callables(slot, spec)
            slot.reset(spec)
        for call in self.calls:
            call.apply(env, self.stored)
        if self.method == "callables":
            own = slot.row | slot.render_again()
            is_told = slot.env.has_wrapper_attr("scenario_instruction")
            told = {"task": own["task"]} if is_told else {}
            slot.rewrite_history([self._over(own, row) | told for row in self.history])
        is_current = self._give_goal(slot) if takes_goal_row else not self.calls
        if earlier:
            slot.rewrite_history([*(row | {"terminated": False} for row in earlier), slot.row])
        slot.pin(self.goal_infos, self.goal_frames)
        solved = None
        if is_current or callable(self.rule.test):
            with contextlib.suppress(Exception):  # It may read what only a step gives.
                solved = self._holds(slot.row, after_step=False)
        if solved is None and self.rule.test is None and hasattr(env, "row_reaches_goal"):
            solved = bool(env.row_reaches_goal(self.stored, self.goal_row))
        is_off = bool(share > TOLERANCE[self.method])
        return self.place() | {"error": error, "key": key, "off": is_off}, solved

    def _holds(self, row: Row, *, after_step: bool = True) -> bool | None:
        signals = self.rule.signals(row)
        name = self.rule.deciding(signals)
        return signals.get(name) if after_step or name != "terminated" else None

    def _give_goal(self, slot: Slot) -> bool:
        """Whether the env then said anew what it observes."""
        env: Any = slot.env.unwrapped
        if (observed := env.set_goal_row(self.goal_row)) is not None:
            observation, info = observed
            slot.observe_again(_through_wrappers(slot.env, observation), info)
        return observed is not None

    def _replay(
        self, slot: Slot, spec: EpisodeSpec, goal_from: int | None = None
    ) -> tuple[float, float, str]:
        found = self._replay_once(slot, spec, goal_from)
        if goal_from is None and found[1] > TOLERANCE["replay"] and any(map(is_view, self.stored)):
            with slot.drawing_every_step():
                return self._replay_once(slot, spec, None)
        return found

    def _replay_once(
        self, slot: Slot, spec: EpisodeSpec, goal_from: int | None
    ) -> tuple[float, float, str]:
        actions = (action_from_row(slot.env.action_space, row) for row in self.actions[: self.step])
        unseen = self.step - slot.history.span
        for step, _ in enumerate(slot.replay(spec, actions, lambda step: step > unseen)):
            if step == goal_from:
                self._give_goal(slot)
        exact = [key for key in self.history[-1] if key not in self.lossy]
        found = distance(slot.row, self.history[-1], exact)
        slot.row.update(terminated=False, truncated=False)  # For the task, it has only begun.
        return found

    def _try_callables(self, slot: Slot, spec: EpisodeSpec) -> tuple[float, float, str]:
        """An env cannot be asked for its state, so take the recorded step and see where it ends."""
        if self.next_row is None or not self.actions:
            return np.nan, 0.0, ""
        slot.reset(spec)
        for call in self.calls:
            if call.sets_start or not call.sets_goal:
                call.apply(slot.env.unwrapped, self.stored)
        slot.advance(action_from_row(slot.env.action_space, self.actions[-1]), render=False)
        # The rest may rightly differ: the goal is not the recorded one.
        shared = [key for key in _STATE_KEYS if key in slot.row and key in self.next_row]
        named = [name for call in self.calls for name in call.columns.values()]
        keys = [name for name in named if not names_goal(name)] + shared[:1]
        return distance(slot.row, self.next_row, [key for key in keys if key not in self.lossy])

    @staticmethod
    def _over(own: Row, recorded: Row) -> Row:
        """A recorded row, with the keys that the env gives and the episode's own id and flags."""
        row = own | {"terminated": False}
        for key in own.keys() - BOOKKEEPING - {"terminated"}:
            row[key] = recorded.get(column_name(key), own[key])
        return row


def _idle_actions(space: gym.Space) -> list[Any]:
    """No discrete action is known to do nothing, so two must each leave the task solved."""
    if isinstance(space, gym.spaces.Box):
        return [np.zeros(space.shape, space.dtype).clip(space.low, space.high)]
    if isinstance(space, gym.spaces.Discrete):
        return [space.start, space.start + space.n - 1]
    if isinstance(space, gym.spaces.MultiDiscrete):
        return [space.start, space.start + space.nvec - 1]
    if isinstance(space, gym.spaces.MultiBinary):
        return [np.full(space.shape, value, space.dtype) for value in (0, 1)]
    if isinstance(space, gym.spaces.Dict):
        return [{key: _idle_actions(part)[end] for key, part in space.items()} for end in (0, -1)]
    if isinstance(space, gym.spaces.Tuple):
        return [tuple(_idle_actions(part)[end] for part in space) for end in (0, -1)]
    sampler = copy.deepcopy(space)
    sampler.seed(0)
    return [sampler.sample() for _ in range(2)]


def _through_wrappers(env: gym.Env, observation: Any) -> Any:
    """An observation of the unwrapped env, as its observation wrappers pass it on."""
    if not isinstance(env, gym.Wrapper):
        return observation
    inner = _through_wrappers(env.env, observation)
    return env.observation(inner) if isinstance(env, gym.ObservationWrapper) else inner


def distance(
    row: Row, recorded: Row, keys: Iterable[str] | None = None
) -> tuple[float, float, str]:
    """The largest absolute difference, the largest as a share of its key's size, and that key.

    Frames are left out, since they differ from one renderer to another. With nothing to compare,
    the difference is NaN.
    """
    errors = {}
    row = {column_name(key): value for key, value in row.items() if key not in BOOKKEEPING}
    for key in recorded if keys is None else keys:
        is_picture = is_view(key) or (key == "goal" and np.ndim(recorded[key]) > 1)
        is_state = not (key in BOOKKEEPING or is_picture or is_action(key))
        if is_state and key in row and key in recorded:
            found, wanted = np.asarray(row[key]), np.asarray(recorded[key])
            if found.dtype.kind in "biuf" and wanted.dtype.kind in "biuf" and wanted.size:
                errors[key] = _difference(found.astype(float), wanted.astype(float))
    if not any(error or not key.startswith(_UNTELLING) for key, (error, _) in errors.items()):
        return np.nan, 0.0, ""
    worst = max(errors, key=lambda key: errors[key][1])
    return max(error for error, _ in errors.values()), errors[worst][1], worst


def _difference(found: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    if found.size != wanted.size:
        return np.inf, np.inf
    found = found.reshape(wanted.shape)
    differs = (found != wanted) & ~(np.isnan(found) & np.isnan(wanted))
    gaps = np.nan_to_num(np.abs(found[differs] - wanted[differs]), nan=np.inf, posinf=np.inf)
    error = float(gaps.max(initial=0))
    return error, error / np.abs(wanted[np.isfinite(wanted)]).max(initial=1)


def start_warnings(restorations: Mapping[int, Restoration]) -> Iterator[str]:
    off = [task for task, each in restorations.items() if each["off"]]
    if off:
        task = max(off, key=lambda task: restorations[task]["error"])
        worst = restorations[task]
        advice = {
            "replay": "Use the env and arguments of the recording, and run sw.check_env on it",
            "callables": "Check that the callables set the whole state",
        }[worst["method"]]
        yield (
            f"The starts of {len(off)} of {len(restorations)} tasks could not be restored, so the "
            f"score may be too low. Task {task} is furthest from the record, by "
            f"{worst['error']:.3g}, most of all in {worst['key']!r}. {advice}. The result's "
            "start_errors has each task's distance."
        )
    if unchecked := sum(np.isnan(each["error"]) for each in restorations.values()):
        yield (
            f"The starts of {unchecked} of {len(restorations)} tasks could not be checked: the "
            "dataset has no action, or no state that the env also gives."
        )
