"""Local envs that are so cheap that a row for each step would take a third of their time."""

from collections.abc import Generator, Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from stable_world.core.actions import Chunks
from stable_world.core.episode import true_values
from stable_world.engine.envs.limits import BACKSTOP
from stable_world.engine.envs.slot import Slot
from stable_world.engine.local import LocalEnvs
from stable_world.engine.protocol import HEARTBEAT_SECONDS, Assignment, Events
from stable_world.engine.rows import Block, Rows, infos_of
from stable_world.policy.base import Infos
from stable_world.variations.batch import VariedBatch

#: With fewer envs, or fewer steps between the ends of episodes, rows are as quick.
LEAST_ENVS, _CALM_STEPS = 8, 16
_MOST_STEPS, _MOST_BYTES = 1024, 2**22
_NUMBERS = {float, int, np.float32, np.float64}


class LockstepEnvs(LocalEnvs):
    """Keeps steps as columns, while every env takes one and gives only an array and a reward.

    The slots and the sinks catch up when anything else happens. The episodes are the same.
    """

    def __init__(self, slots: Sequence[Slot], assignment: Assignment, are_read: bool) -> None:
        super().__init__(slots, assignment, are_read)
        self._actions: np.ndarray | None = None
        self._held: list[Rows] = []
        self._varied: VariedBatch | None = None
        #: Each episode's share of the policy's time meanwhile, and how many calls to sit out.
        self._share, self._pause = 0.0, 0

    def play(self, lanes: Sequence[int], chunks: Chunks, policy_seconds: float) -> None:
        self._pause -= 1
        is_one_step = isinstance(chunks, np.ndarray) and chunks.shape[:2] == (len(self._slots), 1)
        if is_one_step and (self._held or (self._pause < 0 and self._are_plain())):
            self._actions = np.asarray(chunks)[:, 0]
            self._share += policy_seconds / len(lanes)
        else:
            if self._held:
                self._catch_up()
            super().play(lanes, chunks, policy_seconds)

    def collect(self) -> Generator[None, None, Events]:
        if (actions := self._actions) is not None:
            self._actions = None
            yield from self._step_all(actions)
        events = yield from super().collect()
        if events.ended:
            self._pause = _CALM_STEPS if events.waiting else 0
        return events

    def infos(self, lanes: Sequence[int]) -> Infos:
        return infos_of(self._held[-1:]) if self._held else super().infos(lanes)

    def stop(self) -> None:
        self._catch_up()
        super().stop()

    def _are_plain(self) -> bool:
        running = self._running.values()
        if not all(each.room and each.slot.is_plain for each in running):
            return False
        options = {id(each.slot.spec and each.slot.spec.options) for each in running}
        return len(options) == 1 or not any(each.slot.varied for each in running)

    def _step_all(self, actions: np.ndarray) -> Iterator[None]:
        if not self._held:
            for running in [each for each in self._running.values() if each.unseen]:
                self._show(running)
            varied = [slot.varied for slot in self._slots if slot.varied]
            self._varied = VariedBatch(varied) if varied else None
        taken, results = actions.copy(), list[Any]()
        if self._varied:
            actions = self._varied.actions(actions)
        with self._stepping():
            began = perf_counter()
            for slot, action in zip(self._slots, actions, strict=True):
                try:
                    result = slot.generators.step(slot.step_env, action)
                    if type(result[0]) is np.ndarray:  # The next env may write into the same one.
                        result = (result[0].copy(), *result[1:])
                    results.append(result)
                except Exception as error:
                    results.append(error)
                if perf_counter() > began + HEARTBEAT_SECONDS:
                    yield None
                    began = perf_counter()
            rows = self._as_rows(taken, results)
        if rows is None:
            self._catch_up()
            for slot, result in zip(self._slots, results, strict=True):
                slot.expect(result)
            super().play(range(len(taken)), taken[:, None], 0.0)
            self._pause = _CALM_STEPS
            return
        if self._varied:
            self._varied.change(rows.values)
        self._held.append(rows)
        for slot in self._slots:
            slot.steps += 1
        if len(self._held) >= min(_MOST_STEPS, _MOST_BYTES // rows.values["observation"].nbytes):
            self._catch_up()

    def _as_rows(self, taken: np.ndarray, results: list[Any]) -> Rows | None:
        """None if a step raised, ended its episode or gave anything but what the last one gave."""
        like, count = self._slots[0].row["observation"], len(results)
        try:
            observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
            seen = np.array(observations)
        except (TypeError, ValueError):
            return None
        is_alike = (seen.dtype, seen.shape[1:]) == (like.dtype, like.shape)
        if not is_alike or any(terminated) or any(truncated) or any(infos):
            return None
        if self._held:
            steps, ids = self._held[-1].values["step_idx"] + 1, self._held[-1].values["id"]
        else:
            steps = np.array([slot.steps + 1 for slot in self._slots])
            ids = np.array([slot.row["id"] for slot in self._slots])
        if not set(map(type, rewards)) <= _NUMBERS or steps.max() >= BACKSTOP:
            return None
        going_on = np.zeros(count, bool)
        values = {"action": taken, "reward": np.fromiter(rewards, float, count)}
        values |= {"terminated": going_on, "truncated": going_on, "step_idx": steps, "id": ids}
        return Rows(count, values | {"observation": seen})

    def _catch_up(self) -> None:
        held, self._held, began = self._held, [], perf_counter()
        block = Block(held)
        for lane, running in self._running.items():
            running.slot.policy_seconds += self._share
            if held:
                running.sink.skim(block.of(lane, len(held)))
                running.slot.rewrite_history([row := held[-1].row(lane)])
                running.slot.observation = true_values(row)["observation"].copy()
        self._share = 0.0
        self.time.scoring += perf_counter() - began
