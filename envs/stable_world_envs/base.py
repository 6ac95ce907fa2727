"""What the built-in envs share: variations, a goal, an expert and frames of any size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from stable_world import spaces
from stable_world.errors import UsageError, unknown_name, whole_number

DEFAULT_IMAGE_SHAPE = (224, 224)


class GoalEnv(gym.Env[np.ndarray, np.ndarray], ABC):
    """An env whose task is to bring ``state`` to ``goal_state``, a vector of the same layout.

    The observation is the two joined. The reward is 1 on success, which ends the episode.
    A subclass sets the three spaces in ``__init__`` and fills in the abstract methods.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    #: The factors that place the start and the goal, and so are drawn in every episode.
    default_variations: ClassVar[tuple[str, ...]] = ()
    #: An env that needs GL draws its goal only when it was made to render.
    needs_gl: ClassVar[bool] = False

    variation_space: spaces.Dict
    goal_state: np.ndarray

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise unknown_name("render_mode", render_mode, ["rgb_array"])
        self.render_mode = render_mode
        self.image_shape = DEFAULT_IMAGE_SHAPE
        self._draws_goal = render_mode is not None or not self.needs_gl
        self._goal_image: np.ndarray | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        for key in options or ():
            if key not in ("variation", "variation_values"):
                raise unknown_name("reset option", key, ["variation", "variation_values"])
        episode_seed = int(self.np_random.integers(2**63))
        spaces.reset_variation_space(
            self.variation_space, episode_seed, options, self.default_variations
        )
        self.goal_state = self._begin_episode()
        self._goal_image = None
        return self._observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        # As float32, so that an action replays exactly from a file of either width.
        command = np.asarray(action, dtype=np.float32)
        if command.shape != self.action_space.shape:
            raise UsageError(
                f"Expected an action of shape {self.action_space.shape}, got {command.shape}."
            )
        if not all(map(math.isfinite, command.tolist())):
            raise UsageError(f"Expected an action of finite numbers, got {command}.")
        self._advance(command)
        observation, info = self._observe()
        return observation, float(info["success"]), info["success"], False, info

    def render(self) -> Any:
        return None if self.render_mode is None else self._draw()

    def set_image_shape(self, image_shape: tuple[int, int] | None) -> None:
        """Draw at this (height, width) from the next reset on. ``None`` draws no goal image."""
        height, width = DEFAULT_IMAGE_SHAPE if image_shape is None else image_shape
        self.image_shape = whole_number("height", height), whole_number("width", width)
        self._draws_goal = image_shape is not None

    def set_goal_row(self, goal_row: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        """Aim for the state in a dataset row of this env. Gives the new observation and info."""
        state = np.array(goal_row.get("state", ()), dtype=self.goal_state.dtype)
        if state.shape != self.goal_state.shape or not np.isfinite(state).all():
            raise UsageError(
                f"A goal row of {type(self).__name__} needs a 'state' of {len(self.goal_state)} "
                f"finite numbers, but has {goal_row.get('state')!r}. Use a dataset that was "
                "recorded on this env, with its 'state' column."
            )
        self.goal_state = state
        self._goal_image = None
        return self._observe()

    def row_reaches_goal(self, row: Mapping[str, Any], goal_row: Mapping[str, Any]) -> bool:
        """Whether one dataset row would count as a success if the other were the goal."""
        return self.reaches(np.asarray(row["state"]), np.asarray(goal_row["state"]))

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        state = self._state()
        info = {
            "state": state,
            "proprio": self._proprio(),
            "goal_state": self.goal_state.copy(),
            "success": bool(self.reaches(state, self.goal_state)),
        }
        if self._draws_goal:
            if self._goal_image is None:
                self._goal_image = self._draw_goal()
            info["goal"] = self._goal_image.copy()
        return np.concatenate((state, self.goal_state)), info

    @abstractmethod
    def reaches(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        """The success rule. It reads nothing but its arguments."""

    @abstractmethod
    def expert_action(self) -> np.ndarray:
        """A good float32 action for the current state and goal. It leaves the episode as it is."""

    @abstractmethod
    def _begin_episode(self) -> np.ndarray:
        """Build the scene afresh from the factors' values, and return the goal state."""

    @abstractmethod
    def _advance(self, action: np.ndarray) -> None:
        """Apply one action, clipped to the action space."""

    @abstractmethod
    def _state(self) -> np.ndarray:
        """A new float32 array that describes the agent and the objects, without the goal."""

    @abstractmethod
    def _proprio(self) -> np.ndarray:
        """A new float32 array of what the agent senses of its own body."""

    @abstractmethod
    def _draw(self) -> np.ndarray:
        """A new HWC uint8 frame of ``image_shape``."""

    @abstractmethod
    def _draw_goal(self) -> np.ndarray:
        """The frame that ``goal_state`` would give. It leaves the episode as it is."""
