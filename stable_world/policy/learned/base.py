"""What the policies that run a model share: its inputs, and its units of action."""

import difflib
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch

from stable_world.errors import UsageError
from stable_world.policy.base import ChunkedPolicy, Infos
from stable_world.policy.learned.inputs import Scalers, Transforms
from stable_world.policy.outputs import Outputs, paired


class LearnedPolicy(ChunkedPolicy, ABC):
    """A subclass runs its model in ``_next_actions``."""

    #: Whether a finished env may start its next episode while others run.
    refills = False
    #: What a keyword was probably meant to be, by a name that it resembles.
    _meant: ClassVar[dict[str, str]] = {
        **{name: f"{name}=" for name in ("process", "transform", "stateless")},
        "normalizers": "process=",
    }

    def __init__(
        self, process: Scalers | None, transform: Transforms | None, **attributes: Any
    ) -> None:
        for name in attributes:  # As an attribute, a misspelt argument would do nothing.
            if near := difflib.get_close_matches(name, self._meant, n=1, cutoff=0.82):
                raise UsageError(
                    f"{name}= is no argument of this policy. Did you mean {self._meant[near[0]]}? "
                    f"To keep an attribute of that name, set policy.{name} afterwards."
                )
        super().__init__(**attributes)
        self.process = dict(process or {})
        self.transform = dict(transform or {})
        for key, scaler in self.process.items():
            for method in ("transform", "inverse_transform") if key == "action" else ("transform",):
                if scaler is not None and not hasattr(scaler, method):
                    raise UsageError(
                        f"process[{key!r}] is a {type(scaler).__name__}, which has no {method}(). "
                        "Use dataset.normalizer(columns), or a scikit-learn scaler."
                    )

    def settings(self) -> dict[str, Any]:
        """What is stored with datasets and results, and must match on resume.

        :meta private:
        """
        return {"process": sorted(self.process), "transform": sorted(self.transform)}

    def set_env(self, env: Any) -> None:
        if env.single_action_space.shape is None:
            raise UsageError(
                f"{type(self).__name__} needs actions that are one array, not "
                f"{env.single_action_space}. Flatten them with a wrapper in pre_wrappers."
            )
        super().set_env(env)
        # For a loop of the user's own that never calls reset.
        self.reset(range(env.num_envs))

    def get_chunks(self, infos: Infos, envs: list[int]) -> Any:
        """The next actions of these envs, for a stateless model.

        :meta private:
        """
        return self._answer(infos, envs, envs)

    def _chunks_for(self, infos: Infos, envs: list[int]) -> Any:
        if self._needs_every_env():
            return self._answer(infos, [*range(self.env.num_envs)], envs)
        own = {
            key: value[envs] if isinstance(value, np.ndarray | torch.Tensor) else value
            for key, value in infos.items()
        }
        return LearnedPolicy.get_chunks(self, own, envs)

    def _needs_every_env(self) -> bool:
        """A model that keeps a state for each env must always get them all."""
        return not self.refills

    @abstractmethod
    def _next_actions(
        self, infos: Infos, rows: list[int], envs: list[int]
    ) -> tuple[np.ndarray, Outputs | None]:
        """The chunks of ``envs`` in the model's units, given the infos of the envs in ``rows``."""

    def _answer(self, infos: Infos, rows: list[int], envs: list[int]) -> Any:
        chunks, outputs = self._next_actions(infos, rows, envs)
        return paired(self._in_env_units(chunks), outputs)

    def _in_env_units(self, chunks: np.ndarray) -> np.ndarray:
        space = self.env.single_action_space
        if (scaler := self.process.get("action")) is not None:
            rows = chunks.reshape(-1, *(chunks.shape[2:] or (1,)))
            chunks = np.reshape(scaler.inverse_transform(rows), chunks.shape)
        if isinstance(space, gym.spaces.Box):
            chunks = np.clip(chunks, space.low, space.high)
        if not np.issubdtype(space.dtype, np.floating) and np.any(chunks != np.round(1.0 * chunks)):
            raise UsageError(
                f"The model gave fractions or NaN, and {space} takes whole numbers. "
                "Return the chosen action, such as the argmax of the logits."
            )
        return np.array(chunks, space.dtype)
