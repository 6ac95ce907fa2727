"""What every solver shares: batches of envs, noise that follows the seed, and the model's costs."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import gymnasium as gym
import numpy as np
import torch

from stable_world.core.plain import Json
from stable_world.core.seeding import derive_seed
from stable_world.errors import UsageError, whole_number
from stable_world.solver.config import PlanConfig
from stable_world.solver.models import (
    CostModel,
    ModelInfos,
    device_of,
    in_eval_mode,
    on_device,
    require_method,
)

#: From candidates, ``(envs, samples, plan size)``, to their costs. NaN becomes infinity.
Score = Callable[[torch.Tensor], torch.Tensor]


class Solution(TypedDict):
    actions: torch.Tensor
    costs: list[float]


def positive_number(name: str, value: float) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise UsageError(f"{name} must be a finite number above 0, not {value!r}.")
    return float(value)


def elite_count(topk: int, num_samples: int) -> int:
    if topk >= num_samples:
        raise UsageError(
            f"topk={topk} would keep all of num_samples={num_samples}, so the search would "
            "never improve. About a tenth of them is usual."
        )
    return topk


class Solver(ABC):
    """Plans for each env within a Box of actions. A subclass says how, in ``_search``."""

    #: The attributes that shape the plans.
    _settings: tuple[str, ...] = ("num_samples", "n_steps", "seed")
    #: In a first guess, an entry that is not guessed. The plans have its dtype.
    blank = torch.tensor(0.0)

    def __init__(
        self,
        model: CostModel,
        batch_size: int,
        num_samples: int,
        n_steps: int,
        device: str | torch.device,
        seed: int,
    ) -> None:
        require_method(model, "get_cost(infos, candidates)")
        self.model = model
        self.batch_size = whole_number("batch_size", batch_size)
        self.num_samples = whole_number("num_samples", num_samples)
        self.n_steps = whole_number("n_steps", n_steps)
        self.device = torch.device(device)
        self.seed = whole_number("seed", seed, 0)
        self.n_envs = 0

    @abstractmethod
    def _search(
        self, score: Score, guess: torch.Tensor, generators: list[torch.Generator]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """One batch's plans, ``(envs, 1, plan size)`` like ``guess``, and their costs."""

    def settings(self) -> dict[str, Json]:
        """What shapes the plans, as plain values.

        :meta private:
        """
        kinds: dict[str, Json] = {"name": type(self).__name__, "model": type(self.model).__name__}
        return kinds | {name: getattr(self, name) for name in self._settings}

    def configure(self, *, action_space: gym.Space, n_envs: int, config: PlanConfig) -> None:
        """Say what to plan. A ``WorldModelPolicy`` calls this for you.

        Args:
            action_space: The actions of all envs, ``(n_envs, ...)``, in the model's units.
            n_envs: The number of envs.
            config: Gives the horizon, and the actions in each of its steps.

        Raises:
            UsageError: The space is not batched, or this solver does not plan its kind of action.
        """
        self._take_bounds(action_space, config.plan_len)
        shape = action_space.shape or ()
        if shape[:1] != (n_envs,):
            raise UsageError(
                f"The action space has shape {shape}, and {n_envs} envs need "
                f"({n_envs}, ...). Pass world.action_space, not single_action_space."
            )
        self.n_envs, self.horizon = n_envs, config.horizon
        self.action_dim = math.prod(shape[1:]) * config.action_block
        self.reset(range(n_envs))

    def reset(self, seeds: Sequence[int]) -> None:
        """Start an episode in each env.

        Args:
            seeds: One for each env. An episode's noise depends only on its seed and the solver's.
        """
        self._episode_seeds = [int(seed) for seed in seeds]
        self._plans_made = [0] * len(self._episode_seeds)

    def reset_envs(self, seeds: Mapping[int, int]) -> None:
        """Start an episode in some envs, and leave the others as they are.

        Args:
            seeds: The new episode's seed, by the number of its env.
        """
        for env, seed in seeds.items():
            self._episode_seeds[env], self._plans_made[env] = int(seed), 0

    def solve(
        self,
        info_dict: ModelInfos,
        init_action: torch.Tensor | None = None,
        *,
        env_indices: Sequence[int] | None = None,
    ) -> Solution:
        """Search for each env's best plan. Calling the solver does the same.

        Args:
            info_dict: The model's inputs, each with one row for each env that is planned for.
            init_action: Where the search starts: ``(envs, at most horizon, action_block * action
                size)``.
            env_indices: The envs to plan for. By default, all.

        Returns:
            A dict with ``actions``, a CPU tensor of ``(envs, horizon, action_block * action
            size)``, and ``costs``, a list with the cost that each env's search reached.

        Raises:
            UsageError: ``configure`` was not called, a shape is wrong, or every candidate of an env
                costs NaN or infinity.
        """
        if not self.n_envs:
            raise UsageError(
                "Call configure before solve, or use the solver in a WorldModelPolicy."
            )
        envs = list(range(self.n_envs) if env_indices is None else env_indices)
        for key, value in info_dict.items():
            if isinstance(value, torch.Tensor | np.ndarray) and value.shape[:1] != (len(envs),):
                raise UsageError(
                    f"infos[{key!r}] has shape {tuple(value.shape)}; expected ({len(envs)}, ...)."
                )
        device = device_of(self.model) if self.device.type == "cpu" else self.device
        # Not inference mode: a cache that the model grows in it could not be trained with.
        with torch.inference_mode(False), torch.no_grad(), in_eval_mode(self.model):
            plans, costs = self._first_guess(len(envs), init_action), torch.empty(len(envs))
            for first in range(0, len(envs), self.batch_size):
                rows = slice(first, first + self.batch_size)
                infos = {key: self._expand(value, rows, device) for key, value in info_dict.items()}
                generators = [self._next_generator(env, device) for env in envs[rows]]
                guess = plans[rows].to(device)
                plans[rows], costs[rows] = self._search(self._scorer(infos), guess, generators)
                self._check_costs(envs[rows], costs[rows])
        return {"actions": plans.view(len(envs), self.horizon, -1), "costs": costs.tolist()}

    def __call__(self, *args: Any, **kwargs: Any) -> Solution:
        return self.solve(*args, **kwargs)

    def _take_bounds(self, space: gym.Space, steps: int) -> None:
        """Keep the least and the greatest value of each entry of a flat plan."""
        if not isinstance(space, gym.spaces.Box) or space.dtype.kind != "f":
            raise UsageError(
                f"{type(self).__name__} plans continuous actions, a Box of floats, not "
                f"{space}. CategoricalCEMSolver plans discrete ones."
            )
        self._low, self._high = (
            torch.tensor(bound[:1], dtype=torch.float32).flatten().repeat(steps)
            for bound in (space.low, space.high)
        )

    def _first_guess(self, count: int, init_action: torch.Tensor | None) -> torch.Tensor:
        plans = self.blank.repeat(count, self.horizon, self.action_dim)
        if init_action is not None:
            shape = tuple(init_action.shape)
            if len(shape) != 3 or shape[::2] != (count, self.action_dim) or shape[1] > self.horizon:
                raise UsageError(
                    f"init_action has shape {shape}; expected {tuple(plans.shape)}, or fewer steps."
                )
            plans[:, : shape[1]] = torch.as_tensor(init_action).detach()
        return plans.view(count, 1, -1)

    def _expand(self, value: object, rows: slice, device: torch.device) -> object:
        """A view with an axis of samples, which takes no memory."""
        if isinstance(value, torch.Tensor):
            moved = on_device(value[rows, None], device)
            moved = moved.clone() if moved.is_inference() else moved
            return moved.expand(-1, self.num_samples, *value.shape[1:])
        if isinstance(value, np.ndarray):
            part = value[rows, None]
            return np.broadcast_to(part, (len(part), self.num_samples, *value.shape[1:]))
        return value[rows] if isinstance(value, list | tuple) else value

    def _next_generator(self, env: int, device: torch.device) -> torch.Generator:
        seed = derive_seed(self._episode_seeds[env], "solver", self.seed, self._plans_made[env])
        self._plans_made[env] += 1
        return torch.Generator(device).manual_seed(seed)

    def _scorer(self, given: ModelInfos) -> Score:
        infos: ModelInfos = {}

        def score(candidates: torch.Tensor) -> torch.Tensor:
            # What the model adds lasts for the plan. What it replaces or removes is put back.
            infos.update(given)
            expected = tuple(candidates.shape[:2])
            costs = self.model.get_cost(infos, candidates.view(*expected, self.horizon, -1))
            is_array = isinstance(costs, torch.Tensor | np.ndarray)
            if not is_array or tuple(costs.shape) != expected:
                got = f"shape {tuple(costs.shape)}" if is_array else type(costs).__name__
                raise UsageError(
                    f"get_cost returned {got}; expected a tensor of shape {expected}, one cost for "
                    "each env and sample."
                )
            costs = on_device(torch.as_tensor(costs), candidates.device)
            costs = costs.to(torch.promote_types(costs.dtype, torch.float32))
            return costs.nan_to_num(nan=math.inf, posinf=math.inf)

        return score

    def _check_costs(self, envs: list[int], costs: torch.Tensor) -> None:
        for env, cost in zip(envs, costs.tolist(), strict=True):
            if math.isnan(cost):
                raise UsageError(
                    f"get_cost gave NaN or infinity for every candidate of env {env} (seed "
                    f"{self._episode_seeds[env]}). Check the model's weights and inputs: "
                    "infos['action'] is NaN after a reset."
                )


def nan_if_failed(costs: torch.Tensor) -> torch.Tensor:
    return costs.masked_fill(costs == math.inf, math.nan)
