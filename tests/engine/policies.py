"""Policies and an env for the tests of refill, of outputs and of env processes."""

import numpy as np

import stable_world as sw
from tests.toys import Walk


class Homing(sw.policy.ChunkedPolicy):
    """Its chunks depend on all that it is shown, and on the episode's own generator."""

    def __init__(self, chunk=1):
        super().__init__()
        self.chunk, self.calls = chunk, 0

    def get_chunks(self, infos, envs):
        self.calls += 1
        noise = np.array([self.generators[env].normal(size=(self.chunk, 2)) for env in envs])
        if "pixels" in infos:
            noise += infos["pixels"].sum((1, 2, 3, 4))[:, None, None] % 7 / 7
        return (noise - infos["observation"].mean(1, keepdims=True)).astype(np.float32) / 8


def steer(infos):
    actions = np.sin(infos["observation"][:, -1])
    return actions, {"echo": actions, "at": {"step": infos["step_idx"][:, -1]}}


def in_waves(policy):
    policy.refills = False
    return policy


class Uneven(Walk):
    """The episode with the seed i takes ``lengths[i]`` steps."""

    def __init__(self, lengths, extra=None):
        super().__init__(extra)
        self.lengths = lengths

    def reset(self, *, seed=None, options=None):
        self.steps = self.lengths[seed]
        return super().reset(seed=seed, options=options)
