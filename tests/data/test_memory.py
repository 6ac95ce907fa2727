"""The memory of a large batch is used again, but never while any part of it is held."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from stable_world.data import memory


def batch():
    return memory.empty((8, 2**20), np.dtype("f4"))


@pytest.mark.parametrize(
    "part",
    [lambda a: a[1][2:].view("u1"), lambda a: torch.from_numpy(a)[3], lambda a: a[0].data],
    ids=["array", "tensor", "memoryview"],
)
def test_memory_is_reused_only_after_its_last_view(part):
    memory._spare.clear()
    first = batch()
    address, held = first.ctypes.data, part(first)
    del first
    second = batch()
    assert second.ctypes.data != address and not memory._spare
    del held
    assert len(memory._spare) == 1 and batch().ctypes.data == address


def test_a_held_batch_is_not_reused_while_python_exits():
    program = """
import atexit
atexit.register(lambda: print(np.shares_memory(held, memory.empty(held.shape, held.dtype))))
import numpy as np
from stable_world.data import memory
held = memory.empty((2**25,), np.dtype("u1"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
