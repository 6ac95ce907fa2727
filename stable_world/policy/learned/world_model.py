"""A policy that plans with a world model, and plans again as it goes."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import batch_space
from torch.nn.functional import pad

from stable_world.core.episode import EARLIER, PRESENT, Row
from stable_world.core.seeding import derive_seed
from stable_world.core.values import to_array
from stable_world.errors import UsageError
from stable_world.policy.base import Infos
from stable_world.policy.learned.base import LearnedPolicy
from stable_world.policy.learned.inputs import Scalers, Transforms
from stable_world.policy.learned.recent_steps import RecentSteps, stack_frames
from stable_world.quirks import worldmodel
from stable_world.solver.config import PlanConfig
from stable_world.solver.models import in_eval_mode, reset_model

__all__ = ["PlanConfig", "WorldModelPolicy"]


class WorldModelPolicy(LearnedPolicy):
    """Asks a solver for a plan, carries out its first steps, and asks again.

    With ``config.history_len`` above 1, each info that the model gets holds that many steps,
    ``action_block`` apart. ``action_history`` holds the blocks of actions between them, in the form
    of the candidates. Early in an episode, the oldest step is repeated, with blocks of zeros.
    Otherwise the model gets the World's ``history_size`` steps, which are ``action_block`` apart
    too, unless the World has a ``frame_skip``. The model's ``reset()``, if it has one, is called
    before episodes start.

    The solver's cost for a plan is recorded as ``policy.cost``, with each action of that plan.

    Args:
        solver: One of ``sw.solver``'s, or any object with their ``configure`` and ``solve``. If
            ``solve`` takes ``env_indices``, finished envs are not planned for.
        config: The horizon, and how much of each plan is carried out.
        process: For each info key to normalize, an object with ``transform``, such as a
            ``Normalizer`` or a scikit-learn scaler. With ``process["action"]``, the search and its
            bounds are in normalized units.
        transform: For each image key, a function of one CHW uint8 frame. Other images stay HWC
            uint8. Here and in ``process``, a goal without an entry gets its column's, and an entry
            of None leaves an info raw.
        stateless: A promise that the model remembers nothing between plans, and draws no random
            numbers. A finished env then starts its next episode at once.
        **attributes: Kept as attributes of the policy.

    Raises:
        UsageError: ``solver`` is no solver or cannot plan in the env's action space, or a key of
            ``process`` or ``transform`` matches no info.

    Example:
        >>> class Kinematics:
        ...     def get_cost(self, infos, candidates):
        ...         end = infos["state"][:, :, -1] + 0.022 * candidates.sum(2)
        ...         return (end - infos["goal_state"][:, :, -1]).norm(dim=-1)
        >>> solver = sw.solver.CEMSolver(Kinematics(), num_samples=50, n_steps=3, topk=5)
        >>> plan = sw.PlanConfig(horizon=10, receding_horizon=10)
        >>> with sw.World("sw/TwoRoom-v0", 2, verbose=0) as world:
        ...     world.set_policy(sw.policy.WorldModelPolicy(solver, plan))
        ...     result = world.evaluate(2, seed=0)
    """

    _meant = LearnedPolicy._meant | {
        name: f"PlanConfig({name}=...)" for name in PlanConfig.__dataclass_fields__
    }

    def __init__(
        self,
        solver: Any,
        config: PlanConfig,
        process: Scalers | None = None,
        transform: Transforms | None = None,
        *,
        stateless: bool = False,
        **attributes: Any,
    ) -> None:
        if not (hasattr(solver, "configure") and hasattr(solver, "solve")):
            raise UsageError(
                f"Expected a solver, such as sw.solver.CEMSolver(model), not a "
                f"{type(solver).__name__}."
            )
        super().__init__(process, transform, **attributes)
        self.solver, self.cfg = solver, config
        self._takes_envs = "env_indices" in inspect.signature(solver.solve).parameters
        self._solves_some = self._takes_envs or worldmodel.solves_for_any_envs(solver)
        if stateless and not (self._takes_envs and hasattr(solver, "reset_envs")):
            raise UsageError(
                f"stateless=True needs a solver whose noise follows each episode, as those of "
                f"sw.solver do. A {type(solver).__name__} has no reset_envs, or no env_indices."
            )
        self.refills = bool(stateless)
        self._solver_seed = worldmodel.solver_seed(solver)
        self._unused_plans: dict[int, torch.Tensor] = {}
        self._recent: dict[int, RecentSteps] = {}

    @property
    def history_span(self) -> int:
        """How many env steps the model's frames span. A start from a dataset brings as many."""
        return (self.cfg.history_len - 1) * self.cfg.action_block + 1

    def settings(self) -> dict[str, Any]:
        describe = getattr(self.solver, "settings", lambda: {"name": type(self.solver).__name__})
        plan = {name: getattr(self.cfg, name) for name in PlanConfig.__dataclass_fields__}
        return {"plan": plan, "solver": describe()} | super().settings()

    @property
    def _frames_kept(self) -> int:
        """How many frames the policy must space itself, or 0 if the World's will do."""
        if self.cfg.history_len > 1:
            return self.cfg.history_len
        setup = getattr(self.env, "setup", None)
        if setup and setup.history_size > 1 and setup.frame_skip == 1 and self.cfg.action_block > 1:
            return setup.history_size
        return 0

    def reset(self, seeds: Sequence[int]) -> None:
        reset_model(worldmodel.solver_model(self.solver))
        # Each time, as several policies may share one solver.
        space = batch_space(self._search_space(), len(seeds))
        self.solver.configure(action_space=space, n_envs=len(seeds), config=self.cfg)
        if hasattr(self.solver, "reset"):
            self.solver.reset(seeds)
        elif self._solver_seed is not None:
            worldmodel.reseed_solver(
                self.solver, derive_seed(seeds[0], "solver", self._solver_seed)
            )
        self._costs: dict[int, float] = {}
        super().reset(seeds)
        self._unused_plans, self._recent = {}, {}

    def reset_envs(self, seeds: Mapping[int, int]) -> None:
        super().reset_envs(seeds)
        if self.refills:
            self.solver.reset_envs(seeds)
        for env in seeds:
            self._unused_plans.pop(env, None)
            self._recent.pop(env, None)
            self._costs.pop(env, None)

    def get_action(self, infos: Infos, active_mask: np.ndarray | None = None) -> np.ndarray:
        if (frames := self._frames_kept) and "action" in infos:
            for env in range(len(infos["action"])):
                if active_mask is None or active_mask[env] or not self._solves_some:
                    new = RecentSteps(frames, self.cfg.action_block)
                    self._recent.setdefault(env, new).add(infos, env)
        return super().get_action(infos, active_mask)

    @property
    def get_chunks(self) -> Callable[[Infos, list[int]], np.ndarray]:
        """Plans for these envs. A policy with history does not have it.

        :meta private:
        """
        if self._frames_kept:
            raise AttributeError("A policy with history must see every step, so it has no chunks.")
        return super().get_chunks

    def _needs_every_env(self) -> bool:
        return not self._solves_some

    def _plan_outputs(self, env: int) -> Row:
        return {"cost": self._costs[env]} if env in self._costs else {}

    def _next_actions(
        self, infos: Infos, rows: list[int], envs: list[int]
    ) -> tuple[np.ndarray, None]:
        infos = {key: infos[key] for key in infos if key not in (EARLIER, EARLIER + PRESENT)}
        real_frames = [_frames_in(infos)] * len(rows)
        if self._recent:
            recent = [self._recent[env] for env in rows]
            infos |= stack_frames(recent)
            if self.cfg.history_len > 1:
                infos["action_history"] = self._action_history(recent)
            real_frames = [len(each.frames()) for each in recent]
        with in_eval_mode(worldmodel.solver_model(self.solver)):
            solution = self.solver.solve(
                self._solver_infos(infos, real_frames),
                init_action=self._first_guess(rows),
                **({"env_indices": rows} if self._takes_envs else {}),
            )
        plans = torch.as_tensor(solution["actions"]).detach().cpu()
        action_shape = self.env.single_action_space.shape
        block_size = self.cfg.action_block * math.prod(action_shape)
        if plans.shape != (expected := (len(rows), self.cfg.horizon, block_size)):
            raise UsageError(f"The solver's plans have shape {tuple(plans.shape)}, not {expected}.")
        plans = plans[[rows.index(env) for env in envs]]
        used, unused = plans.tensor_split([self.cfg.receding_horizon], dim=1)
        self._unused_plans.update(zip(envs, unused, strict=True))
        # Another library's solver may give none, or one for each of its iterations.
        costs = list(given) if np.iterable(given := solution.get("costs")) else []
        if [np.ndim(each) for each in costs] == [0] * len(rows):
            self._costs |= {env: float(costs[rows.index(env)]) for env in envs}
        return to_array(used).reshape(len(envs), -1, *action_shape), None

    def _first_guess(self, envs: list[int]) -> torch.Tensor | None:
        known = [self._unused_plans[env] for env in envs if env in self._unused_plans]
        if not known or not self.cfg.warm_start:
            return None
        blank = torch.zeros_like(known[0]) + getattr(self.solver, "blank", 0)
        return torch.stack([self._unused_plans.get(env, blank) for env in envs])

    def _solver_infos(self, infos: Infos, real_frames: list[int]) -> Infos:
        """What the solver gets for the envs that need a plan. A subclass may cut the history.

        ``infos`` are ``(envs, history, ...)``, before ``process`` and ``transform``, but for
        ``action_history``, which is ready. Only the last ``real_frames`` of an env are no padding.
        """
        return self._prepare_info(infos)

    def _action_history(self, recent: list[RecentSteps]) -> torch.Tensor:
        """``(envs, history_len - 1, block size)``, in the units and the form of the candidates."""
        shape, block = self.env.single_action_space.shape, self.cfg.action_block
        histories = []
        for steps in recent:
            actions = np.reshape(steps.actions(), (-1, *(shape or (1,))))
            if len(actions) and (scaler := self.process.get("action")) is not None:
                actions = np.asarray(scaler.transform(actions))
            blocks = torch.tensor(actions, dtype=torch.float32).view(-1, block * math.prod(shape))
            if hasattr(self.solver, "as_candidates"):
                blocks = self.solver.as_candidates(blocks)
            histories.append(pad(blocks, (0, 0, self.cfg.history_len - 1 - len(blocks), 0)))
        return torch.stack(histories)

    def _search_space(self) -> gym.Space:
        """One env's action space in the model's units."""
        space, scaler = self.env.single_action_space, self.process.get("action")
        if scaler is None or not isinstance(space, gym.spaces.Box):
            return space
        # Scalers refuse infinities, so a finite stand-in tells which way an open side points.
        open_below, open_above = np.isinf(space.low), np.isinf(space.high)
        low = np.where(open_below, np.where(open_above, 0, space.high - 1), space.low)
        high = np.where(open_above, low + 1, space.high)
        low, high = np.asarray(scaler.transform(np.stack((low, high))))
        far = np.where(high >= low, np.inf, -np.inf)
        ends = np.array([np.where(open_below, -far, low), np.where(open_above, far, high)], "f4")
        return gym.spaces.Box(ends.min(0), ends.max(0))


def _frames_in(infos: Infos) -> int:
    return np.shape(infos["action"])[1] if "action" in infos else 0
