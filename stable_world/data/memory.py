"""Arrays for batches of frames, in memory that an earlier batch has left.

malloc gives each block of 32 MiB or more back to the system, which clears it before it is used
again. That takes a quarter of the time of reading such a batch.
"""

import contextlib
import math
import weakref
from collections import deque

import numpy as np

_SMALLEST, _LARGEST = 32 * 2**20, 256 * 2**20
_spare: deque[np.ndarray] = deque(maxlen=2)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """As ``np.empty``. The memory is reused once no array or tensor is a view of it."""
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or not _SMALLEST <= size <= _LARGEST:
        return np.empty(shape, dtype)
    memory = None
    with contextlib.suppress(IndexError):
        memory = _spare.popleft()
    if memory is None or not size <= len(memory) < 2 * size:
        memory = np.empty(size, np.uint8)
    # NumPy makes ``lent`` the base of all its views, since what lies behind it is no array.
    lent = np.frombuffer(memory[:size].data, dtype)
    weakref.finalize(lent, _spare.append, memory).atexit = False  # It may still be held then.
    return lent.reshape(shape)
