"""Checks a recording against Gymnasium alone."""

import gymnasium as gym
import numpy as np
from PIL import Image

from tests.toys import columns


def assert_equals_bare_loop(path, name, limit, image_shape, **arguments):
    """A new env with each episode's seed and actions gives that episode's rows."""
    stored = columns(path)
    if image_shape:
        arguments["render_mode"] = "rgb_array"

    def resized(frame):
        return np.asarray(Image.fromarray(frame).resize(image_shape[::-1], Image.BILINEAR))

    def check(row, observation, reward, terminated, truncated, info):
        if isinstance(observation, tuple):
            expected = {f"observation.{n}": part for n, part in enumerate(observation)}
        else:
            expected = (
                observation if isinstance(observation, dict) else {"observation": observation}
            )
        expected = info | expected | {"reward": reward}
        expected |= {"terminated": terminated, "truncated": truncated}
        if image_shape:
            expected["pixels"] = resized(env.render())
            if "goal" in info:
                expected["goal"] = resized(info["goal"])
        for key, value in expected.items():
            np.testing.assert_array_equal(stored[key][row], value, err_msg=f"{key}, row {row}")
        return terminated or truncated

    assert len(stored["ep_len"])
    for first, length in zip(stored["ep_offset"], stored["ep_len"], strict=True):
        with gym.make(name, max_episode_steps=limit, **arguments) as env:
            observation, info = env.reset(seed=int(stored["seed"][first]))
            check(first, observation, np.nan, False, False, info)
            ends = [
                check(row + 1, *env.step(stored["action"][row]))
                for row in range(first, first + length - 1)
            ]
        assert ends == [False] * (length - 2) + [True]
