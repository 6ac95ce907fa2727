"""``evaluate`` on envpool, against envpool's own bare loop: python -m perf.vector

Both use the same linear policy on 64 envs, and take turns. The bare loop restarts finished envs at
once and scores nothing; each of its steps counts, even one that only resets. Ours counts only the
steps of the episodes in its result. The seeded loop is a bare loop that plays just those episodes,
from a new pool for each wave, and so is the most that any evaluator of them could reach. Figures
are wall time, since envpool runs threads.
"""

import argparse
import statistics
import time
import timeit
import warnings
from functools import partial

import envpool
import gymnasium as gym
import numpy as np

import stable_world as sw
from stable_world.quirks.envpool import reseeded

NUM_ENVS = 64
#: The waves in one turn. Episodes of the first two all have one length.
TASKS = {"HalfCheetah-v4": 1, "Pendulum-v1": 20, "Hopper-v4": 4, "CartPole-v1": 20}


def linear_policy(envs):
    space, size = envs.single_action_space, envs.single_observation_space.shape
    weights = np.random.default_rng(0).normal(size=(*size, *space.shape)).astype(np.float32)
    if isinstance(space, gym.spaces.Discrete):
        return lambda observations: (observations @ weights > 0).astype(np.int64)
    return lambda observations: np.tanh(observations @ weights)


def bare_rate(envs, act, steps):
    began = time.perf_counter()
    observations, _ = envs.reset()
    for _ in range(steps):
        observations, *_ = envs.step(act(observations))
    return steps * NUM_ENVS / (time.perf_counter() - began)


def seeded_lengths(envs, act, waves):
    lengths = np.zeros((waves, NUM_ENVS), int)
    for wave, own in enumerate(lengths):
        pool = reseeded(envs, range(wave * NUM_ENVS, (wave + 1) * NUM_ENVS))
        observations, live, steps = pool.reset()[0], np.arange(NUM_ENVS), 0
        while len(live):
            observations, _, terminated, truncated, _ = pool.step(act(observations), live)
            steps += 1
            if np.count_nonzero(ended := terminated | truncated):
                own[live[ended]] = steps
                observations, live = observations[~ended], live[~ended]
    return lengths


def timed_rate(play):
    began = time.perf_counter()
    lengths = play()
    return lengths.sum() / (time.perf_counter() - began), lengths


def measure(task, turns):
    """The task's row of the table."""
    theirs, ours = (envpool.make(task, "gymnasium", num_envs=NUM_ENVS) for _ in range(2))
    act, rates = linear_policy(theirs), []
    with sw.World.from_vector_env(ours, verbose=0) as world:
        world.set_policy(lambda infos: act(infos["observation"][:, -1]))

        def evaluate(waves):
            return world.evaluate(NUM_ENVS * waves, seed=0, metrics="return")["episode_lengths"]

        for waves in [1] + [TASKS[task]] * turns:  # The first warms up.
            rate, lengths = timed_rate(partial(evaluate, waves))
            bare = bare_rate(theirs, act, lengths.sum() // NUM_ENVS)
            seeded, lengths = timed_rate(partial(seeded_lengths, theirs, act, waves))
            rates.append((bare, seeded / bare, rate / bare, rate / seeded))
    bare, *ratios = map(statistics.median, zip(*rates[1:], strict=True))
    new_pool = least_seconds(lambda: reseeded(theirs, range(NUM_ENVS)).reset())
    profile = f"{lengths.mean():.0f} of {lengths.max(axis=1).mean():.0f}", f"{new_pool * 1e3:.0f}"
    return " | ".join([task, f"{bare:,.0f}", *(f"{each:.2f}" for each in ratios), *profile])


class Idle:
    """A simulator that does nothing, so that all the time is ours."""

    num_envs = NUM_ENVS
    single_observation_space = single_action_space = gym.spaces.Box(0, 1, (3,))

    def __init__(self, length):
        self.length, self.rewards = length, np.zeros(NUM_ENVS)
        self.no, self.yes = self.rewards > 0, self.rewards == 0

    def reset(self, seed):
        self.steps, self.seen = 0, np.random.default_rng(seed[0]).random((NUM_ENVS, 3))
        return self.seen, {}

    def step(self, actions):
        self.steps += 1
        ends = self.yes if self.steps == self.length else self.no
        return self.seen, self.rewards, self.no, ends, {}


def least_seconds(work):
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=5))


def print_own_costs():
    def wave(length):
        world = sw.World.from_vector_env(Idle(length), verbose=0)
        world.set_policy(lambda infos: infos["observation"][:, -1])
        return least_seconds(lambda: world.evaluate(4 * NUM_ENVS, seed=0, metrics="return")) / 4

    short, long = wave(30), wave(430)
    step = (long - short) / 400
    episode = (short - 30 * step) / NUM_ENVS
    print(f"\nOur CPU time: {step * 1e6:.0f} µs a batch step, {episode * 1e6:.0f} µs an episode")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*precision lowered")
    print(
        "| envpool | Bare loop, steps a second | Seeded loop / bare | `evaluate` / bare "
        "| `evaluate` / seeded | Steps in an episode, of those in its wave | A new pool, ms |"
    )
    print("|---" * 7 + "|")
    for task in arguments.tasks:
        print(f"| {measure(task, arguments.turns)} |", flush=True)
    print_own_costs()


if __name__ == "__main__":
    main()
