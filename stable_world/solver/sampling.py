"""The loop that sampling solvers share: draw plans, score them, and move towards the best."""

import math
from abc import abstractmethod

import torch

from stable_world.errors import whole_number
from stable_world.solver.base import Score, Solver, nan_if_failed, positive_number
from stable_world.solver.models import CostModel


class SamplingSolver(Solver):
    """Refines a Gaussian over plans, for each env. A subclass says how, in ``refit``.

    Args:
        model: Has ``get_cost(infos, candidates)``. Candidates are ``(envs, samples, horizon,
            action_block * action_dim)``, infos ``(envs, samples, ...)``, costs ``(envs, samples)``.
        batch_size: Envs per call of the model. It changes speed and memory, not the noise.
        num_samples: Candidates per env and iteration.
        var_scale: The standard deviation of the first candidates, in the model's action units.
        n_steps: Iterations per plan.
        topk: How many of the best candidates shape the next iteration. None means all.
        device: Where to plan. Left at the CPU, planning follows the model's weights.
        seed: Mixed with each episode's seed to give that episode's noise.
    """

    _settings: tuple[str, ...] = ("num_samples", "var_scale", "n_steps", "topk", "seed")

    def __init__(
        self,
        model: CostModel,
        batch_size: int = 1,
        num_samples: int = 300,
        var_scale: float = 1,
        n_steps: int = 30,
        topk: int | None = 30,
        device: str | torch.device = "cpu",
        seed: int = 1234,
    ) -> None:
        num_samples = whole_number("num_samples", num_samples, 2)
        super().__init__(model, batch_size, num_samples, n_steps, device, seed)
        self.var_scale = positive_number("var_scale", var_scale)
        self.topk = self.num_samples if topk is None else whole_number("topk", topk)

    @abstractmethod
    def refit(
        self, elites: torch.Tensor, costs: torch.Tensor, std: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Move the Gaussian towards the best plans of one iteration.

        Args:
            elites: The best plans, flattened: ``(envs, topk, plan size)``.
            costs: Their costs in ascending order, ``(envs, topk, 1)``. A plan that must not count
                has an infinite one.
            std: The standard deviation that they were drawn with, ``(envs, 1, plan size)``.

        Returns:
            The next mean and standard deviation, each shaped like ``std``.
        """

    def _search(
        self, score: Score, guess: torch.Tensor, generators: list[torch.Generator]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        low, high = self._low.to(guess.device), self._high.to(guess.device)
        mean = guess.clamp(low, high)
        std = torch.full_like(mean, self.var_scale)
        noise = mean.new_empty(len(mean), self.num_samples // 2, mean.shape[-1])
        noise_by_env = noise.unbind()
        offsets = torch.arange(len(mean), device=mean.device)[:, None] * self.num_samples
        topk = min(self.topk, self.num_samples)
        reached = torch.full_like(mean[..., :1], math.inf)
        for _ in range(self.n_steps):
            for own_noise, generator in zip(noise_by_env, generators, strict=True):
                own_noise.normal_(generator=generator)
            # Refitted as drawn: clipped values would lose their spread at a bound, and stall there.
            drawn = self._around(mean, noise.mul_(std))
            candidates = drawn.clamp_min(low).clamp_max_(high)
            costs, best = score(candidates).topk(topk, largest=False)
            elites = drawn.flatten(0, 1).index_select(0, (best + offsets).flatten())
            costs = costs[..., None]
            next_mean, next_std = self.refit(elites.view(len(mean), topk, -1), costs, std)
            # An env in which every candidate failed keeps its distribution, and draws again.
            usable = costs[:, :1] < math.inf
            mean, std = next_mean.where(usable, mean), next_std.where(usable, std)
            reached = costs.where(usable, reached)
        return mean.clamp(low, high), nan_if_failed(reached).nanmean((1, 2))

    def _around(self, mean: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        """The mean itself, then mirrored pairs, which take half the random numbers."""
        pairs = (self.num_samples - 1) // 2
        return torch.cat((mean, mean + steps, mean - steps[:, :pairs]), dim=1)
