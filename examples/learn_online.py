"""Learn to swing up a pendulum by acting and training in turns. How far ahead must it plan?

A small model learns Pendulum's dynamics and reward from the episodes that its own plans bring in.
Each of two horizons is trained three times. Kill it at any moment: the same command carries on.
"""

from argparse import Namespace
from itertools import product

import torch
from learning.loop import parse_config
from torch import nn
from torch.nn.functional import mse_loss

import stable_world as sw

DEFAULTS = {
    "out": "outputs/online",
    "seeds": 3,
    "rounds": 12,
    "updates": 200,
    "save_every": 3,
    "eval_episodes": 20,
}
HORIZONS = (2, 8)
REPEAT = 4  # Pendulum's steps for each action, so an episode has 50 actions.
STEPS = 100  # Actions in a round.
# These bring the model's inputs and outputs near 1.
SCALE, REWARD_SCALE = torch.tensor([1.0, 1.0, 4.0]), 20


class WorldModel(nn.Module):
    """Predicts the next observation and the reward."""

    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(4, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 4)
        )

    def forward(self, state, action):
        output = self.network(torch.cat([state, action], -1))
        return state + output[..., :3], output[..., 3]

    def loss(self, batch):
        batch = {key: torch.tensor(value, dtype=torch.float32) for key, value in batch.items()}
        state, reward = self(batch["observation"] / SCALE, batch["action"])
        dynamics_loss = mse_loss(state, batch["next.observation"] / SCALE)
        return dynamics_loss + mse_loss(reward, batch["reward"] / REWARD_SCALE)

    def get_cost(self, infos, candidates):
        state, cost = infos["observation"][:, :, -1] / SCALE, 0
        for action in candidates.unbind(2):
            state, reward = self(state, action)
            cost = cost - REWARD_SCALE * reward
        return cost


def learn(world, cfg, logger):
    torch.manual_seed(cfg.seed)
    model, folder = WorldModel(), logger.log_dir
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    solver = sw.solver.CEMSolver(
        model, batch_size=world.num_envs, num_samples=64, var_scale=2, n_steps=3, topk=8
    )
    planner = sw.policy.WorldModelPolicy(solver, sw.PlanConfig(cfg.horizon, receding_horizon=1))
    replay = sw.data.Transitions(folder / "buffer")

    first = logger.load_last_training_state(model, optimizer).step if logger.has_checkpoint else 0
    for round in range(first, cfg.rounds):
        world.set_policy(planner if round else sw.policy.RandomPolicy())
        world.record_dataset(folder / "buffer", steps=STEPS, seed=cfg.seed, round=round)

        for update in range(cfg.updates):
            loss = model.loss(replay.sample(128, seed=round * cfg.updates + update))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        done = round + 1
        logger.log_dict({"loss": loss}, done)

        world.set_policy(planner)
        result = world.evaluate(cfg.eval_episodes)
        logger.log_dict({**result, "env_steps": REPEAT * len(replay)}, done, mode="eval")
        print(f"{folder.name}, round {done}: return {result['episode_returns'].mean():.0f}")
        if done % cfg.save_every == 0 or done == cfg.rounds:
            logger.save_checkpoint(done, model, optimizer)


def main():
    cfg = parse_config(DEFAULTS, __doc__)
    # These are no settings of a run, so more seeds can be added later.
    out, seeds = vars(cfg).pop("out"), range(vars(cfg).pop("seeds"))
    torch.set_num_threads(1)  # More are slower for so small a model.
    runs = {f"horizon {horizon}": [] for horizon in HORIZONS}
    with sw.World("Pendulum-v1", num_envs=20, action_repeat=REPEAT, verbose=0) as world:
        for horizon, seed in product(HORIZONS, seeds):
            run = Namespace(**vars(cfg), horizon=horizon, seed=seed)
            with sw.Logger(run, f"{out}/horizon{horizon}-seed{seed}", keep_last=1) as logger:
                learn(world, run, logger)
            runs[f"horizon {horizon}"].append(logger.log_dir)
        world.set_policy(sw.policy.RandomPolicy())
        result = world.evaluate(cfg.eval_episodes)
        print(f"Random: return {result['episode_returns'].mean():.0f}")
    report = sw.compare_results(runs, x="env_steps", out=out)
    print(f"\n{report}\n\nOpen {out}/report.html")


if __name__ == "__main__":
    main()
