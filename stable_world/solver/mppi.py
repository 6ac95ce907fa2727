"""Model predictive path integral control."""

import torch

from stable_world.solver.base import positive_number
from stable_world.solver.models import CostModel
from stable_world.solver.sampling import SamplingSolver


class MPPISolver(SamplingSolver):
    """Model predictive path integral control: moves the mean to a weighted mean of the best plans.

    The standard deviation stays at ``var_scale``.

    Args:
        model: Has ``get_cost(infos, candidates)``. Candidates are ``(envs, samples, horizon,
            action_block * action size)``, infos ``(envs, samples, ...)`` and costs ``(envs,
            samples)``.
        batch_size: Envs per call of the model. It changes speed and memory, not the noise.
        num_samples: Candidates per env and iteration.
        var_scale: The standard deviation of the first candidates, in the model's action units.
        n_steps: Iterations per plan.
        topk: How many of the best candidates are averaged. None means all.
        temperature: In the units of the cost. The weights are ``softmax(-cost / temperature)``, so
            lower values trust the single best plan more.
        device: Where to plan. Left at the CPU, planning follows the model's weights.
        seed: Mixed with each episode's seed to give that episode's noise.
    """

    _settings = (*SamplingSolver._settings, "temperature")

    def __init__(
        self,
        model: CostModel,
        batch_size: int = 1,
        num_samples: int = 300,
        var_scale: float = 1,
        n_steps: int = 30,
        topk: int | None = 30,
        temperature: float = 0.5,
        device: str | torch.device = "cpu",
        seed: int = 1234,
    ) -> None:
        super().__init__(model, batch_size, num_samples, var_scale, n_steps, topk, device, seed)
        self.temperature = positive_number("temperature", temperature)

    def refit(
        self, elites: torch.Tensor, costs: torch.Tensor, std: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        excess = (costs - costs[:, :1]).squeeze(-1)
        weights = torch.softmax(-excess / self.temperature, dim=-1).to(elites.dtype)
        return (elites * weights[..., None]).sum(1, keepdim=True), std
