"""The cross-entropy method for discrete actions."""

import math

import gymnasium as gym
import torch
from torch.nn.functional import one_hot

from stable_world.errors import UsageError, whole_number
from stable_world.solver.base import Score, Solver, elite_count, nan_if_failed
from stable_world.solver.models import CostModel


class CategoricalCEMSolver(Solver):
    """The cross-entropy method for ``Discrete`` and ``MultiDiscrete`` actions.

    It fits the probabilities of each step's choices to the best plans, and returns the best plan
    that it scored, as integers.

    Args:
        model: Has ``get_cost(infos, candidates)``, which returns ``(envs, samples)``. It gets each
            action one-hot, as floats: candidates are ``(envs, samples, horizon, action_block *
            choices)``, where ``choices`` is ``n``, or the sum of ``nvec``.
        batch_size: Envs per call of the model. It changes speed and memory, not the noise.
        num_samples: Candidates per env and iteration.
        n_steps: Iterations per plan.
        topk: How many of the best candidates are fitted. It must be below ``num_samples``.
        smoothing: The share of the probability that stays spread over all choices, from 0 to below
            1.
        device: Where to plan. Left at the CPU, planning follows the model's weights.
        seed: Mixed with each episode's seed to give that episode's noise.
    """

    _settings = (*Solver._settings, "topk", "smoothing")
    blank = torch.tensor(torch.iinfo(torch.int64).min)

    def __init__(
        self,
        model: CostModel,
        *,
        batch_size: int = 1,
        num_samples: int = 300,
        n_steps: int = 30,
        topk: int = 30,
        smoothing: float = 0.05,
        device: str | torch.device = "cpu",
        seed: int = 1234,
    ) -> None:
        super().__init__(model, batch_size, num_samples, n_steps, device, seed)
        self.topk = elite_count(whole_number("topk", topk), self.num_samples)
        if not isinstance(smoothing, int | float) or not 0 <= smoothing < 1:
            raise UsageError(f"smoothing must be at least 0 and below 1, not {smoothing!r}.")
        self.smoothing = float(smoothing)

    def as_candidates(self, actions: torch.Tensor) -> torch.Tensor:
        """Whole actions in a row, ``(..., entries)``, one-hot as the model gets them.

        :meta private:
        """
        entries = actions.shape[-1]
        chosen = actions.long() - self._low[:entries].to(actions.device)
        exists = self._exists[:entries].to(actions.device)
        return one_hot(chosen, exists.shape[-1])[..., exists].float()

    def _take_bounds(self, space: gym.Space, steps: int) -> None:
        # A batch of MultiDiscrete spaces is a Box of integers.
        if isinstance(space, gym.spaces.MultiDiscrete):
            bounds = space.start, space.start + space.nvec - 1
        elif isinstance(space, gym.spaces.Box) and space.dtype.kind in "iu" and space.is_bounded():
            bounds = space.low, space.high
        else:
            raise UsageError(
                f"CategoricalCEMSolver plans Discrete or MultiDiscrete actions, batched over envs, "
                f"not {space}. CEMSolver plans continuous ones."
            )
        self._low, self._high = (
            torch.tensor(bound[:1], dtype=torch.int64).flatten().repeat(steps) for bound in bounds
        )
        counts = self._high - self._low + 1
        self._exists = torch.arange(int(counts.max())) < counts[:, None]

    def _search(
        self, score: Score, guess: torch.Tensor, generators: list[torch.Generator]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        low, high, exists = (
            each.to(guess.device) for each in (self._low, self._high, self._exists)
        )
        even = exists / exists.sum(-1, keepdim=True)
        odds = even.expand(len(guess), -1, -1)
        draws = even.new_empty(len(guess), len(low), self.num_samples)
        best, least = guess, torch.full_like(draws[:, 0, 0], math.inf)
        for _ in range(self.n_steps):
            for own_draws, generator in zip(draws, generators, strict=True):
                own_draws.uniform_(generator=generator)
            chosen = torch.searchsorted(odds.cumsum(-1), draws, right=True).mT.contiguous()
            plans = (low + chosen).minimum(high)
            # The best so far stays in the running, as far as a first guess gives it.
            plans[:, :1] = best.where((low <= best) & (best <= high), plans[:, :1])
            # Stable, since costs often tie, and the winner must not depend on the batch.
            costs, order = score(self.as_candidates(plans)).sort(dim=1, stable=True)
            elites = plans.take_along_dim(order[:, : self.topk, None], 1)
            best, least = elites[:, :1], costs[:, 0]
            counts = (costs[:, : self.topk] < math.inf)[..., None, None]
            votes = (one_hot(elites - low, exists.shape[-1]) * counts).sum(1)
            fitted = (votes / counts.sum(1)).lerp(even, self.smoothing)
            odds = fitted.where(counts[:, 0], odds)
        return best, nan_if_failed(least)
