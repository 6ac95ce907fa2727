"""Puts an env in a recorded state, gives it its goal, and measures how close it came.

On the way, the env gets no action but those that were recorded, as it may be a real robot.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stable_world.core.actions import action_from_row
from stable_world.core.episode import (
    EARLIER,
    TRUE,
    EarlierSteps,
    EpisodeSpec,
    Restoration,
    Row,
    is_view,
    true_values,
)
from stable_world.data.schema import column_name
from stable_world.engine.envs.slot import Slot
from stable_world.errors import UsageError
from stable_world.evaluate.tasks.callables import Call, method_of, names_goal
from stable_world.evaluate.tasks.distance import (
    BOOKKEEPING,
    EXACT,
    STATE_KEYS,
    Distance,
    distance,
    state_keys,
)
from stable_world.evaluate.tasks.goals import Goal, goals_in
from stable_world.success import SuccessRule

_ADVICE = {
    "replay": "Use the env and the arguments of the recording, and run sw.check_env on it",
    "callables": "Check that the callables set the whole state",
}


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
    #: For a replay, the recorded state at each step before the start.
    trail: Sequence[Row]
    #: The stored row before the start, or at an episode's first step the start's.
    row_before: Row
    #: The start's columns and the ``goal_<column>``s, as stored: what callables may name.
    stored: Row
    goal: Goal
    calls: Sequence[Call]
    #: How the env gets the goal: by "hook", "callables" or reset "options". None if it does not.
    goal_method: str | None
    #: The largest error that is accepted. None accepts what is to be expected of the method.
    tolerance: float | None
    #: The column that the goal image and the clip come from.
    view: str
    rule: SuccessRule
    #: The recorded frames from start to goal, compressed, if the task is filmed.
    clip: Sequence[bytes] = ()
    #: How many steps up to the start are wanted by a policy that keeps a history of its own.
    policy_span: int = 1
    #: The columns that are lossy or varied, and so tell nothing of a start's error.
    lossy: frozenset[str] = frozenset()

    def place(self) -> Restoration:
        """What is known of the start before an env has been there."""
        return Restoration(
            episode=self.episode,
            step=self.step,
            method=self.method,
            error=np.nan,
            key="",
            solved=False,
        )

    def restore(self, slot: Slot, spec: EpisodeSpec) -> Restoration:
        if self.policy_span == 1:
            return self._restore(slot, spec)
        with slot.history.spanning(max(self.policy_span, slot.history.span)):
            found = self._restore(slot, spec)
            *earlier, row = slot.history.rows
        steps = EarlierSteps(earlier[1 - self.policy_span :])
        slot.rewrite_history([*earlier, row | {EARLIER: steps}])
        return found

    def check(self, found: Distance, spec: EpisodeSpec) -> None:
        """Refuse a start that is off: the policy would be blamed for it."""
        if found.is_large if self.tolerance is None else found.error > self.tolerance:
            raise UsageError(
                f"The start of {spec} could not be restored: it is {found.error:.3g} from the "
                f"record, most of all in {found.key!r}. {_ADVICE[self.method]}. To accept such "
                "starts, say how far off they may be with tolerance= (--tolerance)."
            )

    def try_callables(self, slot: Slot, spec: EpisodeSpec) -> Distance:
        """An env cannot be asked for its state, so take the recorded step and see where it ends."""
        if self.next_row is None or not self.actions:
            return Distance()
        slot.reset(spec)
        for call in self.calls:
            if call.sets_start or not call.sets_goal:
                call.apply(slot.env, self.stored)
        self._act(slot, self.step)
        # The rest may rightly differ: the goal is not the recorded one.
        shared = [key for key in STATE_KEYS if key in slot.row and key in self.next_row]
        named = [name for call in self.calls for name in call.columns.values()]
        keys = [name for name in named if not names_goal(name)] + shared[:1]
        found = _nearest(slot.row, self.next_row, self._exact(keys), self.history[-1])
        # A repeated action is cut short at the goal and at the limit, which are others here.
        is_cut = slot.row["terminated"] != self.next_row.get("terminated", False)
        is_cut |= bool(slot.repeat and self.next_row.get("truncated"))
        return Distance() if is_cut and found.is_large else found

    def _restore(self, slot: Slot, spec: EpisodeSpec) -> Restoration:
        found = self.try_callables(slot, spec) if self.method == "callables" else None
        if found is not None:
            self.check(found, spec)
        replayed, own, keys = self._go_there(slot, spec)
        latest = own if self.goal_method == "options" else slot.row
        said = {key: latest[key] for key in goals_in(own) & (keys or set()) if key in latest}
        has_frames = slot.setup.image_shape is not None
        shown = self.goal.shown(own, said, has_frames)
        # Such an env's row still tells of its own goal, until it has taken a step.
        is_stale = keys is None and self.goal_method in ("hook", "callables")
        solved = self._is_solved(slot, _now(slot) | shown, is_stale)
        if self.actions and (solved is None or (is_stale and goals_in(own))):
            tells_of_start = self._step_with_goal(slot, spec)
            if is_stale:
                said = _changed(slot.row, own, goals_in(own))
                shown = self.goal.shown(own, said, has_frames)
            if solved is None and tells_of_start:
                solved = bool(self._holds(_now(slot) | shown))
            self._go_there(slot, spec)
        if solved is None:
            solved = self._distance(self.stored, self.goal.row, slot).error == 0
        found = found or replayed
        if said and (is_stale or self.method == "callables"):
            slot.rewrite_history([row | said for row in slot.history.rows])
        slot.pin(shown, self.goal.frames)
        return self.place() | {"error": found.error, "key": found.key, "solved": solved}

    def _step_with_goal(self, slot: Slot, spec: EpisodeSpec) -> bool:
        """Take the recorded step that leads to the start, with the task's goal in place.

        Where there is none, the step from the start stands in. Returns whether that tells of the
        start, which it does not if the goal is the very next row.
        """
        step = self.step if self.goal_method == "options" else max(0, self.step - 1)
        if self.method == "replay":
            self._replay(slot, spec, step)
        else:
            slot.reset(spec)
        for call in self.calls:
            call.apply(slot.env, self.stored | self.row_before)
        if self.goal_method == "hook":
            self.goal.give(slot)
        self._act(slot, step)
        return step < self.step or self.goal.step > self.step + 1

    def _go_there(self, slot: Slot, spec: EpisodeSpec) -> tuple[Distance, Row, set[str] | None]:
        """How close a replay came, the row with the env's own goal, and what ``give`` returned."""
        found, earlier = Distance(), list[Row]()
        if self.method == "replay":
            if self.goal_method == "hook" and self.step and slot.history.span > 1:
                earlier = self._history_with_goal(slot, spec)
            found = self._replay(slot, spec, self.step)
        else:
            slot.reset(spec)
        own = slot.row
        for call in self.calls:
            call.apply(slot.env, self.stored)
        if self.method == "callables":
            now = own | slot.render_again()
            is_told = slot.env.has_wrapper_attr("scenario_instruction")
            told = {"task": now["task"]} if is_told else {}
            rows = [self._over(now, row) | told for row in self.history]
            slot.rewrite_history(self._varied(slot, rows, now) if spec.imposed else rows)
        keys = self.goal.give(slot) if self.goal_method == "hook" else None
        if earlier:
            slot.rewrite_history([*(row | {"terminated": False} for row in earlier), slot.row])
        return found, own, set(own) if self.goal_method == "options" else keys

    @staticmethod
    def _varied(slot: Slot, rows: list[Row], now: Row) -> list[Row]:
        """Recorded rows as the job's variations show them. Only the start's frames can be drawn."""
        for row in rows if slot.varied else ():
            slot.varied.change(row)  # type: ignore[union-attr]
        views = {key: now[key] for key in filter(is_view, now) if slot.renders}
        is_seen = slot.varied and slot.varied.changes_frames
        return [row | views for row in rows] if is_seen else rows

    def _is_solved(self, slot: Slot, row: Row, is_stale: bool) -> bool | None:
        """Whether the goal holds already. None if only a step can tell."""
        solved = None
        if not is_stale and self.goal_method != "options":
            with contextlib.suppress(Exception):  # A function may read what only a step gives.
                solved = self._holds(row, after_step=False)
        if callable(self.rule.test):  # It may read the reward, which is for the env's own goal.
            return solved or (None if self.goal_method else solved)
        reaches_goal = method_of(slot.env, "row_reaches_goal")
        if solved is None and self.rule.test in (None, "terminated") and reaches_goal:
            return bool(reaches_goal(self.stored, self.goal.row))
        return solved

    def _holds(self, row: Row, *, after_step: bool = True) -> bool | None:
        signals = self.rule.signals({key: value for key, value in row.items() if value is not None})
        name = self.rule.deciding(signals)
        if name == "terminated" and not after_step:
            return None
        return signals.get(name) if self.rule.means_success(name) else False

    def _history_with_goal(self, slot: Slot, spec: EpisodeSpec) -> list[Row]:
        """Observations may hold the goal. Only this pass has it early, as it might move things."""
        self._replay(slot, spec, first := max(0, self.step - slot.history.span + 1))
        self.goal.give(slot)
        for step in range(first, self.step):
            self._act(slot, step, render=True)
        return list(slot.history.rows)[:-1]

    def _replay(self, slot: Slot, spec: EpisodeSpec, last: int) -> Distance:
        """The distance at step ``last``. The first step that is off ends it, and is refused."""
        has_views = any(map(is_view, self.stored))
        for found in self._distances(slot, spec, last):
            if has_views and found.share > EXACT:
                break  # Perhaps its render() changes the env, and the recording drew every step.
            self.check(found, spec)
        else:
            return found
        with slot.drawing_every_step():
            for found in self._distances(slot, spec, last):
                self.check(found, spec)
        return found

    def _distances(self, slot: Slot, spec: EpisodeSpec, last: int) -> Iterator[Distance]:
        """At each step of a replay. An action is taken only when its distance is asked for."""
        actions = (action_from_row(slot.env.action_space, row) for row in self.actions[:last])
        rows = slot.replay(spec, actions, lambda step: step > last - slot.history.span)
        for row, recorded in zip(rows, [*self.trail, self.history[-1]], strict=False):
            yield self._distance(row, recorded, slot)
        slot.row.update(terminated=False, truncated=False)  # For the task, it has only begun.

    def _act(self, slot: Slot, step: int, *, render: bool = False) -> None:
        slot.advance(action_from_row(slot.env.action_space, self.actions[step]), render=render)

    def _distance(self, row: Row, recorded: Row, slot: Slot) -> Distance:
        exact = {key: recorded[key] for key in self._exact(recorded)}
        return _nearest(row, exact, state_keys(exact, slot.env.observation_space))

    def _exact(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if key not in self.lossy]

    @staticmethod
    def _over(own: Row, recorded: Row) -> Row:
        """A recorded row, with the keys that the env gives and the episode's own id and flags."""
        row = own | {"terminated": False}
        for key in own.keys() - BOOKKEEPING - {"terminated"}:
            row[key] = recorded.get(column_name(key.removeprefix(TRUE)), own[key])
        return row


def _now(slot: Slot) -> Row:
    """The latest row, without a success that a repeated action has only passed on its way."""
    row = true_values(slot.row)
    return slot.repeat.infos(row)[-1] if slot.repeat else row


def _nearest(row: Row, recorded: Row, keys: list[str], before: Row | None = None) -> Distance:
    """Noise or a delay may be the recording's own, or only the job's."""
    found = distance(row, recorded, keys, before)
    if (
        found.share
        and (true := distance(true_values(row), recorded, keys, before)).share < found.share
    ):
        return true
    return found


def _changed(row: Row, before: Row, keys: Iterable[str]) -> Row:
    given = (key for key in keys if key in row)
    return {key: row[key] for key in given if not np.array_equal(row[key], before[key])}
