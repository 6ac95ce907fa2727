"""What a policy's outputs cost, on an env whose steps are cheap: python -m perf.outputs"""

import tempfile
import time
import timeit
from functools import partial

import gymnasium as gym

import stable_world as sw


def lean(infos):
    return 1 * (infos["observation"][:, -1, 2] > 0)


def with_two_outputs(infos):
    seen = infos["observation"][:, -1]
    return lean(infos), {"logp": seen[:, 0], "value": seen[:, 1]}


def main():
    worlds = {
        "1 env": lambda: sw.World("CartPole-v1", 1, verbose=0),
        "16 envs": lambda: sw.World("CartPole-v1", 16, verbose=0),
        "vector": lambda: sw.World.from_vector_env(gym.make_vec("CartPole-v1", 256), verbose=0),
    }
    print("CPU microseconds a step, without outputs and with two")
    for name, make in worlds.items():
        with make() as world, tempfile.TemporaryDirectory() as folder:
            jobs = {
                "evaluate": partial(world.evaluate, 256, seed=0),
                "record": partial(world.record_dataset, "run", 256, 0, folder, mode="overwrite"),
            }
            world.set_policy(lean)
            steps = sum(each.length for each in world.episodes(256, seed=0))
            for job, run in jobs.items():
                times = []
                for policy in (lean, with_two_outputs):
                    world.set_policy(policy)
                    times.append(min(timeit.repeat(run, timer=time.process_time, number=1)))
                print(f"{name:8} {job:9}", *(f"{1e6 * each / steps:6.1f}" for each in times))


if __name__ == "__main__":
    main()
