"""Frames that are large enough for the compressing thread and for the spool's temporary file."""

import threading

import numpy as np
import pytest
import zstandard

from stable_world.data.writing.buffer import MEMORY_BUDGET
from tests.toys import columns, record


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("stable_world.record.job.usable_cores", lambda: 2)


def noise(*seed):
    return np.random.default_rng(seed).integers(0, 256, (400, 400, 3), np.uint8)


def two_cameras(seed, step):
    return {"left": noise(seed, step), "goal": noise(seed)} | (
        {"right": noise(step, seed, 1).T} if step % 2 else {}
    )


@pytest.mark.long
@pytest.mark.parametrize("features", [zstandard.backend_features, set()], ids=["wheel", "system"])
def test_each_frame_reaches_its_own_row(monkeypatch, features):
    monkeypatch.setattr(zstandard, "backend_features", features)
    before = threading.enumerate()
    stored = columns(record("run", 13, extra=two_cameras, num_envs=8))
    assert set(threading.enumerate()) <= set(before)
    assert stored["ep_len"].max() * noise(0).nbytes * 1.5 > MEMORY_BUDGET / 8
    for row, (seed, step) in enumerate(zip(stored["seed"], stored["step_idx"], strict=True)):
        for key, frame in two_cameras(seed, step).items():
            assert np.array_equal(stored[key][row], frame), (key, seed, step)


def test_an_env_that_raises_leaves_no_thread():
    def fails(seed, step):
        return two_cameras(seed, step) if step < 3 else 1 / 0

    before = threading.enumerate()
    with pytest.raises(ZeroDivisionError):
        record("run", 4, extra=fails, num_envs=4)
    assert set(threading.enumerate()) <= set(before)
