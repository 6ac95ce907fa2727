"""Lists a column's chunks from HDF5's version 1 B-tree, which is the index that our files have.

h5py's ``chunk_iter`` makes a Python call for each chunk: seconds for a million frames. It also
trusts the tree, which has no checksum. The layouts are those of the HDF5 file format specification.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import h5py
import numpy as np
from xxhash import xxh3_64_intdigest

from stable_world.data.commits.journal import PagedFile

_NODE = struct.Struct("<5sBHQQ")  # Signature and type, level, entries, and the two siblings.
_NOWHERE = 2**64 - 1
_FAR = 2**61
_NODES_AT_ONCE, _NODE_KEYS = 256, 65
_LAYOUT, _CONTINUATION = 0x08, 0x10


@dataclass
class ChunkPlaces:
    """The offset and size in bytes of each chunk. One that the index lacks has size 0."""

    offsets: np.ndarray
    sizes: np.ndarray
    #: Whether HDF5 would find every chunk through the index, and can add to it.
    is_sound: bool = True
    #: Whether the index says that some chunk was stored without its filters.
    skips_filters: bool = False

    @property
    def digest(self) -> int:
        return xxh3_64_intdigest(self.offsets.data, xxh3_64_intdigest(self.sizes.data))

    @classmethod
    def empty(cls, count: int) -> "ChunkPlaces":
        return cls(np.zeros(count, np.int64), np.zeros(count, np.uint32))


def chunk_places(
    file: PagedFile, dataset: h5py.Dataset, known: ChunkPlaces | None = None
) -> ChunkPlaces:
    """Where the chunks of a column in the root are. Each must hold whole rows.

    ``known`` are its places before rows were appended, which moves none but the last.
    """
    chunk_rows = dataset.chunks[0]
    count = -(-len(dataset) // chunk_rows)
    if tree := tree_of(file, dataset):
        first = max(0, len(known.sizes) - 1) if known and known.is_sound else 0
        places = read_tree(file, *tree, count, first)
        if known:
            places.offsets[:first], places.sizes[:first] = (
                known.offsets[:first],
                known.sizes[:first],
            )
            places.skips_filters |= known.skips_filters
        return places
    places = ChunkPlaces.empty(count)

    def note(chunk: h5py.h5d.StoreInfo) -> None:
        number = chunk.chunk_offset[0] // chunk_rows
        places.offsets[number], places.sizes[number] = chunk.byte_offset, chunk.size
        places.skips_filters |= bool(chunk.filter_mask)

    if count:
        dataset.id.chunk_iter(note)
    return places


def tree_of(file: PagedFile, dataset: h5py.Dataset) -> tuple[int, tuple[int, ...]] | None:
    """The tree's address and a chunk's sides, the last in bytes. None for another kind of index."""
    h5 = dataset.file.id
    if h5.get_create_plist().get_sizes() == (8, 8):
        # Not h5o.get_info, which walks the tree.
        for kind, body in _messages(file, h5.links.get_info(dataset.name.encode()).u):
            if kind == _LAYOUT and body[:2] == b"\x03\x02":  # Version 3, chunked.
                root, *sides = struct.unpack_from(f"<Q{body[2]}I", body, 3)
                return root, tuple(sides)
    return None


def _messages(file: PagedFile, address: int) -> Iterator[tuple[int, bytes]]:
    """The messages of an object header that HDF5 has accepted."""
    head = file.read_at(address, 40)
    if head.startswith(b"OHDR"):
        flags = head[5]
        start, width = 6 + (16 if flags & 0x20 else 0) + (4 if flags & 0x10 else 0), 1 << flags % 4
        blocks = [(address + start + width, int.from_bytes(head[start : start + width], "little"))]
        prefix, margin = struct.Struct("<BH3x" if flags & 0x04 else "<BHx"), 4
    else:
        blocks = [(address + 16, int.from_bytes(head[8:12], "little"))]
        prefix, margin = struct.Struct("<HH4x"), 0
    for block in blocks:
        data, position = file.read_at(*block), 0
        while position + prefix.size <= len(data):
            kind, size = prefix.unpack_from(data, position)
            position += prefix.size + size
            if kind == _CONTINUATION:
                start, length = struct.unpack_from("<QQ", data, position - size)
                blocks.append((start + margin, length - 2 * margin))
            yield kind, data[position - size : position]


def read_tree(
    file: PagedFile, root: int, sides: tuple[int, ...], count: int, first: int = 0
) -> ChunkPlaces:
    """Whatever can be found of ``count`` chunks, from the ``first`` on.

    No more bytes are read than the file has.
    """
    walk = _Walk(file, sides, count, first)
    if root != _NOWHERE:
        walk.visit([root], np.array([[0, 2 * _FAR + 2]]), None)
    return walk.finish()


class _Walk:
    def __init__(self, file: PagedFile, sides: tuple[int, ...], count: int, first: int) -> None:
        self._file, self._size, self._unread = file, file.size, file.size
        self._first_key = 2 * first * sides[0]
        self._sides = np.array(sides, np.uint64)
        key = [("size", "<u4"), ("skipped", "<u4"), ("corner", "<u8", (len(sides),))]
        self._entry = np.dtype([*key, ("offset", "<u8")])
        self._places = ChunkPlaces.empty(count)
        self._repeated = np.zeros(count, bool)
        self._seen: set[int] = set()
        #: For each level, the last node and the right sibling that it names.
        self._last: dict[int, tuple[int, int]] = {}

    def finish(self) -> ChunkPlaces:
        self._require(all(right == _NOWHERE for _, right in self._last.values()))
        self._places.sizes[np.flatnonzero(self._repeated)] = 0
        return self._places

    def visit(self, nodes: list[int], bounds: np.ndarray, level: int | None) -> None:
        """Nodes of one level, each with the range of keys for which HDF5 would look in it."""
        for first in range(0, len(nodes), _NODES_AT_ONCE):
            parts, some = [], nodes[first : first + _NODES_AT_ONCE]
            self._file.expect(some, [_NODE.size + _NODE_KEYS * self._entry.itemsize] * len(some))
            for node in some:
                level, part = self._read(node, level)
                parts.append(part)
            # A node has one key more than entries. That key is read as one more entry.
            counts = np.array([len(part) for part in parts]) // self._entry.itemsize
            table = np.frombuffer(b"".join(parts), self._entry)
            is_entry = np.ones(len(table), bool)
            is_entry[np.cumsum(counts)[counts > 0] - 1] = False
            at, corners = np.flatnonzero(is_entry), table["corner"]
            # Keys compare side by side, and a chunk's is 0 on every side but the first.
            keys = 2 * np.minimum(corners[:, 0], _FAR).astype(np.int64)
            for side in range(1, len(self._sides)):
                if (moved := np.flatnonzero(corners[:, side])).size:
                    keys[moved] |= 1
                    self._require(not (corners[moved, side] % self._sides[side]).any())
            self._require(not (corners[:, 0] % self._sides[0]).any())
            own, following = keys[at], keys[at + 1]
            self._require((own < following).all())
            low, high = np.repeat(
                bounds[first : first + len(parts)].T, np.maximum(counts - 1, 0), axis=1
            )
            offsets = table["offset"][at]
            if level:
                inner = np.stack([np.maximum(low, own), np.minimum(high, following)], axis=1)
                is_wanted = (following > self._first_key) | (not self._first_key)
                self.visit(offsets[is_wanted].tolist(), inner[is_wanted], level - 1)
            else:
                self._require(((low <= own) & (own < high) & (own & 1 == 0)).all())
                self._places.skips_filters |= bool(table["skipped"][at].any())
                self._note((own >> 1) // int(self._sides[0]), offsets, table["size"][at])

    def _read(self, node: int, level: int | None) -> tuple[int | None, bytes]:
        """A node's level and its entries, which are none if it is no node of this level."""
        if node not in self._seen and node + _NODE.size <= self._size:
            self._seen.add(node)
            signature, found, count, left, right = _NODE.unpack(
                self._file.read_at(node, _NODE.size)
            )
            size = (count + 1) * self._entry.itemsize
            if signature == b"TREE\x01" and level in (None, found) and size <= self._unread:
                self._unread -= size
                before = left if self._first_key else _NOWHERE
                self._require(self._last.get(found, (before, node)) == (left, node))
                self._last[found] = node, right
                return found, self._file.read_at(node + _NODE.size, size).ljust(size, b"\0")
        self._places.is_sound = False
        return level, b""

    def _note(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
        places = self._places
        offsets = np.minimum(offsets, _FAR).astype(np.int64)
        fits = (numbers < len(places.sizes)) & (sizes > 0) & (offsets + sizes <= self._size)
        if not fits.all():
            places.is_sound = False
            numbers, offsets, sizes = numbers[fits], offsets[fits], sizes[fits]
        if not places.is_sound:  # Of two entries for one row, neither can be trusted.
            unique, counts = np.unique(numbers, return_counts=True)
            self._repeated[unique] |= (counts > 1) | (places.sizes[unique] > 0)
        places.offsets[numbers], places.sizes[numbers] = offsets, sizes

    def _require(self, holds: bool | np.bool_) -> None:
        self._places.is_sound &= bool(holds)
