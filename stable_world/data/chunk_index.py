"""Lists a column's chunks from HDF5's version 1 B-tree, which is the index that our files have.

h5py's ``chunk_iter`` makes a Python call for each chunk: seconds for a million frames. The layouts
here are those of the HDF5 file format specification.
"""

import re
import struct
from collections.abc import Iterator

import h5py
import numpy as np

from stable_world.data.journal import PagedFile
from stable_world.errors import DatasetError

_NODE = struct.Struct("<4sBBH16x")  # Signature, type, level, entries, and two siblings.
_LEAVES_AT_ONCE = 256


def chunk_tables(file: PagedFile, dataset: h5py.Dataset) -> Iterator[np.ndarray] | None:
    """Tables with each chunk's ``row``, ``offset``, ``size`` and ``skipped`` filters.

    None if the column has no chunk, or another kind of index.
    """
    # The layout message: version 3, chunked, the rank, the tree's address and a chunk's shape.
    sides = (*dataset.chunks, dataset.dtype.itemsize)
    before, after = bytes([3, 2, len(sides)]), struct.pack(f"<{len(sides)}I", *sides)
    info = h5py.h5o.get_info(dataset.id)
    if info.hdr.nchunks != 1:  # The header is in pieces, and what follows here is another's.
        return None
    pattern = re.escape(before) + b"(.{8})" + re.escape(after)
    found = re.search(pattern, file.read_at(info.addr, info.hdr.space.total), re.DOTALL)
    root = int.from_bytes(found[1], "little") if found else file.size
    if root >= file.size or file.read_at(root, 5) != b"TREE\x01":
        return None
    corner = [("row", "<u8"), ("rest", "<u8", (len(sides) - 1,))]
    entry = np.dtype([("size", "<u4"), ("skipped", "<u4"), *corner, ("offset", "<u8")])
    return _tables(file, [root], entry)


def _tables(file: PagedFile, nodes: list[int], entry: np.dtype[np.void]) -> Iterator[np.ndarray]:
    for first in range(0, len(nodes), _LEAVES_AT_ONCE):
        parts = []
        for node in nodes[first : first + _LEAVES_AT_ONCE]:
            signature, _, level, count = _NODE.unpack(file.read_at(node, _NODE.size))
            if signature != b"TREE":
                raise DatasetError(f"{file.path} is damaged: an index of chunks is broken.")
            parts.append(file.read_at(node + _NODE.size, count * entry.itemsize))
        table = np.frombuffer(b"".join(parts), entry)
        if level:
            yield from _tables(file, table["offset"].tolist(), entry)
        else:
            yield table
