"""zstd frames that hold their values as they are, and so are written and read without zstd.

Any zstd decoder reads them: RFC 8878 calls their blocks raw.
"""

import itertools
import os
import struct
from collections.abc import Iterator

import numpy as np
from xxhash import xxh3_64

_BLOCK_BYTES = 2**17
# The magic number; fields for a dictionary ID and a size of 8 bytes; a window of one block; ID 0.
_FRAME_START = b"\x28\xb5\x2f\xfd\xc1\x38\x00"


def raw_frame(frame: np.ndarray) -> bytes:
    values = np.ascontiguousarray(frame).reshape(-1).view(np.uint8).data
    parts: list[bytes | memoryview] = []
    for header, start, stop in _blocks(len(values)):
        parts += header, values[start:stop]
    return b"".join(parts)


def _blocks(size: int) -> Iterator[tuple[bytes, int, int]]:
    """What comes before each block, and which bytes of the values it holds."""
    for start in range(0, size, _BLOCK_BYTES):
        stop = min(start + _BLOCK_BYTES, size)
        header = ((stop - start) << 3 | (stop == size)).to_bytes(3, "little")
        yield header if start else _FRAME_START + struct.pack("<Q", size) + header, start, stop


class RawReader:
    """Has the system put a raw frame's values straight in their place. For one thread.

    ``tail`` is what lies between the frame and its checksum.
    """

    def __init__(self, size: int, tail: bytes) -> None:
        blocks = list(_blocks(size))
        wrapping = [*(header for header, _, _ in blocks), tail]
        self._expected, self._spans = b"".join(wrapping), [each[1:] for each in blocks]
        self._found = bytearray(len(self._expected) + 8)
        edges = [0, *itertools.accumulate(map(len, wrapping)), len(self._found)]
        parts = [memoryview(self._found)[a:b] for a, b in itertools.pairwise(edges)]
        # Every second buffer is a block's, which ``read`` sets.
        self._buffers = [part for part in parts[:-2] for _ in range(2)] + parts[-2:]
        #: That of a chunk with such a frame, or -1 if it has more parts than one call can read.
        fits = len(self._buffers) <= os.sysconf("SC_IOV_MAX")
        self.chunk_size = size + len(self._found) if fits else -1

    def read(self, descriptor: int, offset: int, seed: int, out: memoryview, at: int) -> bool:
        """Whether the chunk is such a frame, with the right checksum. ``out`` changes anyway."""
        buffers, checksum = self._buffers, xxh3_64(seed=seed)
        buffers[1:-2:2] = [out[at + start : at + stop] for start, stop in self._spans]
        os.preadv(descriptor, buffers, offset)
        for part in buffers[:-1]:
            checksum.update(part)
        return self._found == self._expected + checksum.digest()
