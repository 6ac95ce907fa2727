"""Our factors at work in one episode."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym

from stable_world.core.episode import Row
from stable_world.core.seeding import stream
from stable_world.core.unread import Picture
from stable_world.variations.signals import Actions, Senses, Sights
from stable_world.variations.table import DYNAMICS, OURS, Kind, Levels


class Varied:
    def __init__(
        self, levels: Levels, imposed: Levels, seed: int, action_space: gym.Space, sights: Sights
    ) -> None:
        """``imposed`` are a task's, over those of its recording. Their dynamics await ``begin``."""
        self._levels, self._acted = levels | imposed, set[str]()
        in_force = levels | {k: v for k, v in imposed.items() if OURS[k].kind not in DYNAMICS}
        kinds = self._in_force = _by_kind(in_force)
        #: What each row gets.
        self.values: Row = {f"variation.{k}": v for k, v in self._levels.items() if v is not None}
        if texts := self._levels.get("instruction"):
            text = "" if texts == "blank" else texts[stream(seed, "text").integers(len(texts))]
            self.values |= {"task": text, "variation.instruction": text}
            self._acted.add("instruction")
        self.scene: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if looks := kinds.get("scene"):
            from stable_world.variations.scene import Scene  # It imports MuJoCo.

            self.scene = Scene(looks, seed, self._acted)
        self._has_scene, self.senses = bool(looks), None
        if seen := kinds.get("observation", {}) | kinds.get("pixels", {}):
            self.senses = Senses(sights, seen, seed, self._acted)
        self.actions, named = None, {OURS[name].kind for name in self._levels}
        if "action" in named:
            self.actions = Actions(action_space, in_force, seed, self._acted)
        self._physics: Any = None
        self._is_due = "physics" in kinds
        #: Whether the env must take its steps through ``step``.
        self.wraps_steps = not named.isdisjoint((*DYNAMICS, "scene"))

    @property
    def effects(self) -> dict[str, bool]:
        """For each factor that is off its neutral level, whether it has changed anything so far."""
        return {k: k in self._acted for k, v in self._levels.items() if v != OURS[k].neutral}

    @property
    def changes_frames(self) -> bool:
        return self._has_scene or "pixels" in self._in_force

    @property
    def changes_env(self) -> bool:
        return self._has_scene or "physics" in self._in_force

    def begin(self) -> None:
        """A task's start has been reached."""
        if self._in_force != (kinds := _by_kind(self._levels)):
            self.end()
            self._in_force, self._is_due = kinds, "physics" in kinds
            if self.actions:
                self.actions.set_levels(self._levels)

    def step(self, env: gym.Env, action: Any, find_data: Callable[[], object]) -> Any:
        if self._is_due:
            from stable_world.variations.physics import Physics  # It imports MuJoCo.

            self._is_due = False
            self._physics = Physics(find_data(), self._in_force["physics"], self._acted)
        if self.actions:
            action = self.actions(action)
        if self._has_scene:
            with self.scene:
                result = env.step(action)
        else:
            result = env.step(action)
        if self._physics:
            self._physics.watch()
        return result

    def change(self, row: Row) -> None:
        """Have a row show what the policy is to see. Undrawn cameras stay so, unless delayed."""
        row.update(self.values)
        if self._has_scene:
            for key, value in row.items():
                if type(value) is Picture:
                    row[key] = Picture(partial(self._drawn, value))
        if self.senses:
            self.senses.change(row)

    @contextlib.contextmanager
    def unseen(self) -> Iterator[None]:
        """A block that draws for a film, which is no effect on the episode."""
        acted = self._acted.copy()
        yield
        self._acted &= acted

    def end(self) -> None:
        """Put the model back as it was."""
        physics, self._physics = self._physics, None
        if physics:
            physics.undo()

    def _drawn(self, picture: Picture) -> Any:
        with self.scene:
            return picture()


def _by_kind(levels: Levels) -> dict[Kind, Levels]:
    """Those that are off their neutral level."""
    kinds: dict[Kind, Levels] = {}
    for name, level in levels.items():
        if level != OURS[name].neutral:
            kinds.setdefault(OURS[name].kind, {})[name] = level
    return kinds
