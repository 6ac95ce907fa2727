"""Bare Gymnasium loops over the built-in envs."""

import gymnasium as gym
import numpy as np

import stable_world  # noqa: F401

ALL = {"variation": ["all"]}


def make(name, image_shape=None):
    env = gym.make(f"sw/{name}-v0", render_mode=image_shape and "rgb_array").unwrapped
    env.set_image_shape(image_shape)
    return env


def pinned(**values):
    """Reset options that pin ``agent__color`` and the like."""
    return {"variation_values": {name.replace("__", "."): value for name, value in values.items()}}


def succeeds(env, act, steps=100):
    """Whether the running episode reaches its goal."""
    return any(env.step(act())[2] for _ in range(steps))


def success_rate(env, act, episodes, options=None):
    def episode(seed):
        env.reset(seed=seed, options=options)
        return succeeds(env, act)

    rate = 100 * np.mean([episode(seed) for seed in range(episodes)])
    print(f"{rate:g}% of {episodes} episodes")
    return rate


def noisy_expert(env, deviation):
    generator = np.random.default_rng(0)
    return lambda: env.expert_action() + generator.normal(0, deviation, env.action_space.shape)


def random_policy(env):
    env.action_space.seed(0)
    return env.action_space.sample


def repeat(env, action, steps):
    """The states that one action leads to."""
    return np.array([env.step(action)[4]["state"] for _ in range(steps)])
