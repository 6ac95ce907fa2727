"""Small envs and checks that many tests share."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
import warnings
from pathlib import Path

import av
import gymnasium as gym
import h5py
import hdf5plugin  # noqa: F401 (registers the zstd filter)
import numpy as np
import psutil

import stable_world as sw
from stable_world import notices

ROOT = Path(__file__).parents[1]


class Walk(gym.Env):
    """A walk of 3 to 7 steps. ``extra(seed, step)`` gives more info, or misbehaves on purpose."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, extra=None, render_mode=None, steps=None):
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.extra, self.render_mode, self.steps = extra, render_mode, steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.t = seed, 0
        self.length = self.steps or int(self.np_random.integers(3, 8))
        self.position = self.np_random.normal(size=2).astype(np.float32)
        return self.position, self.info()

    def step(self, action):
        self.position += action  # In place, as careless envs do.
        self.t += 1
        return self.position, float(action[0]), self.t == self.length, False, self.info()

    def info(self):
        return (self.extra and self.extra(self.seed, self.t)) or {}

    def render(self):
        frame = np.full((16, 16, 3), self.t % 256, np.uint8)
        frame[0, :8, 0] = self.position.view(np.uint8)
        return frame


class Payload:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def world_of(env=Walk, policy=None, **arguments):
    world = sw.World(env, **{"num_envs": 2, "verbose": 0} | arguments)
    world.set_policy(policy or sw.policy.RandomPolicy())
    return world


def record(name, episodes, env=Walk, policy=None, *, seed=0, call=None, **arguments):
    with world_of(env, policy, **arguments) as world:
        return world.record_dataset(name, episodes, seed, **call or {})


def columns(path):
    """Every column, as plain h5py reads it."""
    with h5py.File(path, "r") as file:
        return {
            name: column.asstr()[:] if column.dtype.kind == "O" else column[:]
            for name, column in file.items()
        }


def assert_same_data(path, other):
    first, second = columns(path), columns(other)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name, strict=True)


def assert_is_start_of(path, whole):
    """The file holds whole episodes, the first of ``whole``. Returns how many."""
    part, full = columns(path), columns(whole)
    count, rows = len(part["ep_len"]), part["ep_len"].sum()
    for name, values in part.items():
        expected = full[name][: count if name in ("ep_len", "ep_offset") else rows]
        np.testing.assert_array_equal(values, expected, err_msg=name)
    return count


def assert_repeats_as_a_loop(episode, env, repeat):
    """Each action is taken ``repeat`` times, or up to the end. Returns the infos of all steps."""
    env.reset(seed=episode.seed)
    infos, ended = [], False
    for step, action in enumerate(episode["action"][:-1], 1):
        assert not ended
        total = 0.0
        for _ in range(repeat):
            observation, reward, *ends, info = env.step(action.copy())
            total, ended = total + float(reward), any(ends)
            infos.append(info)
            if ended:
                break
        assert episode["reward"][step] == total
        np.testing.assert_array_equal(episode["observation"][step], observation)
    assert ended and [episode["terminated"][-1], episode["truncated"][-1]] == ends
    return infos


def train_one_step(path, key):
    """Fit the action to a column through a stock DataLoader, and see the loss fall."""
    import torch

    clips = sw.data.HDF5Dataset(path, num_steps=2, skip_padded=True)
    batch = next(iter(torch.utils.data.DataLoader(clips, 8, shuffle=True)))
    inputs, actions = (batch[name].flatten(1).float() for name in (key, "action"))
    model = torch.nn.Linear(inputs.shape[1], actions.shape[1])
    (before := (model(inputs) - actions).square().mean()).backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    assert (model(inputs) - actions).square().mean() < before


def frames_of(video):
    with av.open(str(video)) as film:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in film.decode(video=0)])


def start_script(folder, source, *arguments, **options):
    """Run a user's script, which can import ``tests.toys``, with its output piped."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    return subprocess.Popen(
        [sys.executable, script, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def run_script(folder, source, *arguments):
    process = start_script(folder, source, *arguments)
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return output


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def notices_of():
    """The code of each notice that the block gives. The list is filled when the block ends."""
    codes = []
    quiet = warnings.catch_warnings(action="ignore", category=sw.errors.StableWorldWarning)
    with quiet, notices.collected() as given:
        yield codes
    codes += [each.code for each in given]
