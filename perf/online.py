"""What a batch of transitions and a round cost on a million rows: python -m perf.online

Exits with 1 if a batch takes over twice plain NumPy's time, or a round on a million rows over 1.2
times one on ten thousand. Times are those of the CPU.
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import stable_world as sw

SMALL, LARGE, ROUND, BATCH = 10_000, 1_000_000, 1000, 1024
BATCH_LIMIT, ROUND_LIMIT = 2, 1.2


class Cheetah(gym.Env):
    """HalfCheetah's sizes and step limit, at no cost."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (6,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.states = iter(self.np_random.random((ROUND + 1, 17), np.float32))
        return next(self.states), {}

    def step(self, action):
        state = next(self.states)
        return state, float(state[0]), False, False, {}


def medians(calls, turns, repeats=1):
    """Each call's seconds, taken in turns. It gets a number that it has not had before."""
    seconds, numbers = {name: [] for name in calls}, itertools.count()
    for _, (name, call) in itertools.product(range(turns), calls.items()):
        began = time.process_time()
        for number in itertools.islice(numbers, repeats):
            call(number)
        seconds[name].append((time.process_time() - began) / repeats)
    return {name: (np.median(each), max(each)) for name, each in seconds.items()}


def batches(path):
    """NumPy gets its best case: one generator throughout, and no episode ends to mind."""
    reader, generator = sw.data.DatasetReader(path), np.random.default_rng(0)
    names = "observation", "action", "reward", "terminated"
    seen, actions, rewards, ends = (reader.take(name, np.arange(reader.rows)) for name in names)

    def plain(_):
        rows = generator.integers(reader.rows - 1, size=BATCH)
        later = rows + 1
        return seen[rows], actions[rows], rewards[later], ends[later], seen[later]

    def ours(**arguments):
        replay = sw.data.Transitions(path, **arguments)
        began = time.process_time()
        print(f"{len(replay):,} transitions are read in {time.process_time() - began:.2f} s.")
        return lambda seed: replay.sample(BATCH, seed)

    calls = {"NumPy": plain, "Transitions": ours(), "n_step=3": ours(n_step=3)}
    calls["last=500_000"] = ours(last=500_000)
    calls["made for each batch"] = lambda seed: sw.data.Transitions(path).sample(BATCH, seed)
    found = medians(calls, 15, 200)
    ratios = {name: median / found["NumPy"][0] for name, (median, _) in found.items()}
    for name, (median, _) in found.items():
        print(f"A batch, {name}: {median * 1e6:.0f} µs, {ratios[name]:.2f} times NumPy's")
    del ratios["made for each batch"]
    return max(ratios.values()) <= BATCH_LIMIT


def rounds(world, paths):
    """A round is recorded and taken in, and gives its first batch."""

    def round_of(path):
        replay, numbers, reading = sw.data.Transitions(path), itertools.count(1), []
        replay.sample(BATCH, 0)

        def play(seed):
            world.record_dataset(path, steps=ROUND, seed=0, round=next(numbers))
            began = time.process_time()
            replay.sample(BATCH, seed)
            reading.append(time.process_time() - began)

        return play, reading

    plays = {rows: round_of(path) for rows, path in paths.items()}
    found = medians({rows: play for rows, (play, _) in plays.items()}, 15)
    for rows, (median, worst) in found.items():
        print(
            f"A round on {rows:,} rows: {median * 1e3:.1f} ms, at most {worst * 1e3:.1f}. "
            f"Taking it in and a first batch are {np.median(plays[rows][1]) * 1e3:.1f} of that."
        )
    return found[LARGE][0] <= ROUND_LIMIT * found[SMALL][0]


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        sw.World(Cheetah, 1, max_episode_steps=ROUND, verbose=0) as world,
    ):
        world.set_policy(sw.policy.RandomPolicy())
        paths = {rows: Path(folder, f"{rows}.h5") for rows in (SMALL, LARGE)}
        for rows, path in paths.items():
            world.record_dataset(path, steps=rows, seed=0, round=0)
        sys.exit(not all([batches(paths[LARGE]), rounds(world, paths)]))


if __name__ == "__main__":
    main()
