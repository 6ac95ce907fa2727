"""A policy that is one forward pass of a model."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from stable_world.core.seeding import derive_seed
from stable_world.policy.base import Infos
from stable_world.policy.learned.base import LearnedPolicy
from stable_world.policy.learned.inputs import Scalers, Transforms
from stable_world.policy.outputs import Outputs, checked_chunk_size, chunks_and_outputs, outputs_at
from stable_world.solver.models import (
    device_of,
    in_eval_mode,
    on_device,
    require_method,
)


class FeedForwardPolicy(LearnedPolicy):
    """Acts with ``model.get_action(infos)``, on the model's device and in eval mode.

    Actions are clipped to the env's bounds.

    Args:
        model: Its ``get_action`` receives tensors of shape ``(num_envs, history_size, ...)``, with
            the goal image as both ``goal`` and ``goal_pixels``. It returns ``(num_envs, *action
            shape)``, or chunks, ``(num_envs, steps, *action shape)``, which are carried out before
            it is asked again. It may pair them with outputs to record: ``(actions, {"value":
            value})``. It receives every env, so it may keep a state for each. Its ``reset()``, if
            it has one, is called before episodes start.
        process: For each info key to normalize, an object with ``transform``, such as a
            ``Normalizer`` or a scikit-learn scaler. The model's actions go through the
            ``inverse_transform`` of ``process["action"]``.
        transform: For each image key, a function of one CHW uint8 frame. Other images stay HWC
            uint8. Here and in ``process``, a goal without an entry gets its column's, and an entry
            of None leaves an info raw.
        actions_per_chunk: Carry out only this many of each chunk's actions.
        stateless: A promise that the model remembers nothing between calls. It then receives just
            the envs that need an action, and a finished env starts its next episode at once. If its
            ``get_action`` has a parameter named ``generators``, that receives a CPU generator for
            each row, which follows the row's episode. Draw from nothing else.
        **attributes: Kept as attributes of the policy.

    Raises:
        UsageError: The model has no ``get_action`` or returns another shape, or a key of
            ``process`` or ``transform`` matches no info.

    Example:
        >>> class Brake:
        ...     def get_action(self, infos):
        ...         return -infos["observation"][:, -1, 2:]
        >>> with sw.World("Pendulum-v1", 2, max_episode_steps=5, verbose=0) as world:
        ...     world.set_policy(sw.policy.FeedForwardPolicy(Brake()))
        ...     path = world.record_dataset("braking", 2, seed=0, cache_dir=".")
    """

    _meant = LearnedPolicy._meant | {"actions_per_chunk": "actions_per_chunk="}

    def __init__(
        self,
        model: Any,
        process: Scalers | None = None,
        transform: Transforms | None = None,
        *,
        actions_per_chunk: int | None = None,
        stateless: bool = False,
        **attributes: Any,
    ) -> None:
        require_method(model, "get_action(infos)")
        super().__init__(process, transform, **attributes)
        self.model, self.refills = model, bool(stateless)
        self.actions_per_chunk = checked_chunk_size(actions_per_chunk)
        self._generators: dict[int, torch.Generator] = {}
        self._draws = stateless and "generators" in inspect.signature(model.get_action).parameters

    def settings(self) -> dict[str, Any]:
        own = {"model": type(self.model).__name__, "actions_per_chunk": self.actions_per_chunk}
        return own | super().settings()

    def reset(self, seeds: Sequence[int]) -> None:
        super().reset(seeds)
        if callable(reset := getattr(self.model, "reset", None)):
            reset()

    def reset_envs(self, seeds: Mapping[int, int]) -> None:
        super().reset_envs(seeds)
        for env, seed in seeds.items() if self._draws else ():
            self._generators[env] = torch.Generator().manual_seed(derive_seed(seed, "policy"))

    def _next_actions(
        self, infos: Infos, rows: list[int], envs: list[int]
    ) -> tuple[np.ndarray, Outputs | None]:
        device = device_of(self.model)
        inputs = {
            key: on_device(value, device) if isinstance(value, torch.Tensor) else value
            for key, value in self._prepare_info(infos).items()
        }
        if "goal" in inputs:
            inputs["goal_pixels"] = inputs["goal"]
        extra = {"generators": [self._generators[env] for env in rows]} if self._draws else {}
        with torch.no_grad(), in_eval_mode(self.model):
            answer = self.model.get_action(inputs, **extra)
        space, limit = self.env.single_action_space, self.actions_per_chunk
        chunks, given = chunks_and_outputs(
            space, answer, len(rows), limit, "The model's get_action"
        )
        places = [rows.index(env) for env in envs]
        return chunks[places], given and outputs_at(given, places)
