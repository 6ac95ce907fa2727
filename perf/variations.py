"""CPU time of a step under each factor, over a plain one's: python -m perf.variations [ENV]

ENV is an id or a suite, as commands take it. Resets count, and making the env does not. The
actions are random, and varied physics may have other contacts, which also costs or saves time.
A factor may end episodes sooner. So the plain cost is that of episodes as long as the varied ones,
on the line through whole plain episodes and ones of a single step. A vector simulator waits for its
longest episode, so give it an env whose episodes are equally long.
"""

import argparse
import time
import warnings
from functools import partial

import gymnasium as gym
import numpy as np

import stable_world as sw
from stable_world.cli.scenarios import first_of


def timed(world, levels, episodes):
    """The steps that an evaluation takes, and its CPU time."""
    began = time.process_time()
    result = world.evaluate(episodes, options={"variation_values": levels} if levels else None)
    return result["episode_lengths"].sum(), time.process_time() - began


def turn(world, brief, levels, episodes):
    """The time of a plain step, and the share that the levels add."""
    (few, least), (steps, plain) = timed(brief, None, episodes), timed(world, None, episodes)
    own_steps, varied = timed(world, levels, episodes)
    expected = least + (plain - least) * (own_steps - few) / (steps - few)
    return plain / steps, varied / expected - 1


def looking(space):
    """Random actions, from a policy that is shown each step and costs next to nothing."""
    space.seed(0)
    actions, random = np.array([space.sample() for _ in range(1000)]), np.random.default_rng(0)
    return sw.policy.Stateless(lambda infos: actions[random.integers(1000, size=len(infos["id"]))])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", default="HalfCheetah-v5")
    parser.add_argument("--image", type=int, help="the side of frames; by default none")
    parser.add_argument("--episodes", type=int, help="by default 2 for each env")
    parser.add_argument("--steps", type=int, help="by default the env's own limit")
    parser.add_argument("--num-envs", type=int, default=1)
    parser.add_argument("--vector", action="store_true", help="as gym.make_vec makes it")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--factors", nargs="+")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    episodes = given.episodes or 2 * given.num_envs
    settings = {"image_shape": given.image and (given.image,) * 2, "max_episode_steps": given.steps}
    settings |= {"verbose": 0, "num_envs": given.num_envs}
    scenario = first_of(given.env).but(**settings)
    if given.vector:
        scenario = sw.Scenario(partial(gym.make_vec, given.env, given.num_envs), **settings)
    with scenario.make_world() as world, scenario.but(max_episode_steps=1).make_world() as brief:
        for each in (world, brief):
            each.set_policy(looking(each.single_action_space))
            timed(each, None, 1)
        for name, factor in world.envs.factors.items():
            is_unseen = factor.is_visual and not world.envs.film_shape
            if factor.is_own or is_unseen or name not in (given.factors or [name]):
                continue
            level = factor.levels[1] if factor.neutral is not None else "blank"
            # Neighbours in time share the machine's load, so their ratio is the steadiest figure.
            turns = [turn(world, brief, {name: level}, episodes) for _ in range(given.repeats)]
            step, cost = np.median(turns, axis=0)
            print(f"{name:20} {1e6 * step:9.0f} us a step, {cost:+.1%}", flush=True)


if __name__ == "__main__":
    main()
