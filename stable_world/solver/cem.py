"""The cross-entropy method."""

import math

import torch

from stable_world.errors import whole_number
from stable_world.solver.base import elite_count
from stable_world.solver.models import CostModel
from stable_world.solver.sampling import SamplingSolver


class CEMSolver(SamplingSolver):
    """The cross-entropy method: fits a Gaussian to the best plans, and returns its last mean.

    Args:
        model: Has ``get_cost(infos, candidates)``. Candidates are ``(envs, samples, horizon,
            action_block * action size)``, infos ``(envs, samples, ...)`` and costs ``(envs,
            samples)``.
        batch_size: Envs per call of the model. It changes speed and memory, not the noise.
        num_samples: Candidates per env and iteration.
        var_scale: The standard deviation of the first candidates, in the model's action units.
        n_steps: Iterations per plan.
        topk: How many of the best candidates are fitted: at least 2, and below ``num_samples``.
        device: Where to plan. Left at the CPU, planning follows the model's weights.
        seed: Mixed with each episode's seed to give that episode's noise.

    Example:
        >>> import gymnasium as gym
        >>> class NearHalf:
        ...     def get_cost(self, infos, candidates):
        ...         return (candidates - 0.5).square().sum((2, 3))
        >>> solver = sw.solver.CEMSolver(NearHalf())
        >>> plan = sw.PlanConfig(horizon=2, receding_horizon=1)
        >>> solver.configure(action_space=gym.spaces.Box(-1, 1, (1, 1)), n_envs=1, config=plan)
        >>> solver.solve({})["actions"].round(decimals=1).tolist()
        [[[0.5], [0.5]]]
    """

    def __init__(
        self,
        model: CostModel,
        batch_size: int = 1,
        num_samples: int = 300,
        var_scale: float = 1,
        n_steps: int = 30,
        topk: int = 30,
        device: str | torch.device = "cpu",
        seed: int = 1234,
    ) -> None:
        topk = whole_number("topk", topk, 2)
        super().__init__(model, batch_size, num_samples, var_scale, n_steps, topk, device, seed)
        elite_count(self.topk, self.num_samples)

    def refit(
        self, elites: torch.Tensor, costs: torch.Tensor, std: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        counts = (costs < math.inf).to(elites.dtype)
        total = counts.sum(1, keepdim=True)
        mean = (elites * counts).sum(1, keepdim=True) / total
        variance = ((elites - mean) * counts).square_().sum(1, keepdim=True) / (total - 1)
        # One plan has no spread to measure.
        return mean, variance.sqrt_().where(total > 1, std)
