"""An episode under way takes the memory of its compressed frames, and no more."""

import tracemalloc

import numpy as np

from stable_world.data.writing.buffer import EpisodeBuffer


def test_frames_that_compress_well_take_little_memory():
    buffer, size = EpisodeBuffer(), 2**18
    tracemalloc.start()
    try:
        for shade in range(50):
            buffer.add({"pixels": np.full(size, shade, np.uint8)})
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * size  # The last frame is kept whole.
