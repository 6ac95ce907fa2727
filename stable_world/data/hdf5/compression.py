"""Compresses frames, at once or on a second thread while the envs step."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
import zstandard

from stable_world.data.hdf5.raw_frames import raw_frame
from stable_world.data.schema import ZSTD_LEVEL

Receiver = Callable[[bytes], object]
Encode = Callable[[np.ndarray], bytes]
#: A level of zstd, or a function that takes its place and gets its frames in order.
Method = int | Encode
# A smaller batch costs more in switching threads, and a larger one falls out of the CPU's cache.
_BATCH_BYTES = 4 * 2**20
_BATCHES_IN_FLIGHT = 2
_QUICK_LEVEL = 1
#: Matches of two pixels or more, from tables that stay in the CPU's cache. On rendered frames this
#: mostly saves 10 to 20% of the level's time, and takes up to 4% more room.
_FOR_FRAMES = {"min_match": 6, "hash_log": 14, "chain_log": 14}
#: How many times as large a frame may be for a quicker method, and the most frames between trials.
_TOLERATED_GROWTH, _TRIAL_INTERVAL = 7 / 6, 64
_per_thread = threading.local()


def compress(frame: np.ndarray, level: int = ZSTD_LEVEL) -> bytes:
    """One zstd frame that states its content size, as HDF5's filter needs."""
    data = _zstd(level).compress(np.ascontiguousarray(frame))  # type: ignore[arg-type]
    return bytes(memoryview(data))  # zstandard's result keeps the room of a whole frame.


def decompressor() -> zstandard.ZstdDecompressor:
    """This thread's own."""
    if not hasattr(_per_thread, "decompressor"):
        _per_thread.decompressor = zstandard.ZstdDecompressor()
    return _per_thread.decompressor


class MethodChooser:
    """For one key's frames in one episode. Level 3 takes long over noise, and gains little.

    The choice depends on those frames alone, so their bytes are the same on any worker.
    """

    def __init__(self) -> None:
        self._method: Method = ZSTD_LEVEL
        self._seen = self._next_trial = 0

    def method_for(self, frame: np.ndarray) -> Method:
        self._seen += 1
        if self._seen <= self._next_trial:
            return self._method
        self._method, data = _trial(frame)
        # A first frame may be unlike the rest, and a wrong quick method costs room.
        interval = _TRIAL_INTERVAL if self._method == ZSTD_LEVEL else 2 * self._seen
        self._next_trial += min(interval, _TRIAL_INTERVAL)
        return lambda _: data


def _trial(frame: np.ndarray) -> tuple[Method, bytes]:
    """The quickest method that leaves this frame small enough, and its result."""
    usual = compress(frame)
    limit = _TOLERATED_GROWTH * len(usual)
    if frame.nbytes <= limit:
        return raw_frame, raw_frame(frame)
    if 2 * len(usual) > frame.nbytes and len(quick := compress(frame, _QUICK_LEVEL)) <= limit:
        return _QUICK_LEVEL, quick
    return ZSTD_LEVEL, usual


class Compressor:
    """Gives each frame's bytes to its receiver, in order, and by ``flush`` at the latest."""

    def add(self, frame: np.ndarray, receive: Receiver, method: Method) -> None:
        receive(_encoded(frame, method))

    def flush(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def _keep_freed_memory() -> None:
    """Or malloc hands each batch's back to the system, which takes longer than compressing it.

    Once glibc has freed a large block it keeps twice as much: see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(4 * _BATCH_BYTES)  # Its pages are never touched.


class _Batch:
    def __init__(self) -> None:
        self.frames: list[np.ndarray] = []
        self.methods: list[Method] = []
        self.receivers: list[Receiver] = []
        self.nbytes = 0

    def compressed(self) -> list[bytes]:
        done: dict[int, bytes] = {}
        # One call waits for Python's lock once, not once a frame. A shared libzstd lacks it.
        if "multi_compress_to_buffer" in zstandard.backend_features:
            for level in [each for each in set(self.methods) if isinstance(each, int)]:
                numbers = [number for number, each in enumerate(self.methods) if each == level]
                whole = [np.ascontiguousarray(self.frames[number]) for number in numbers]
                parts = _zstd(level).multi_compress_to_buffer(whole, 0)  # type: ignore[arg-type]
                done |= {number: parts[at].tobytes() for at, number in enumerate(numbers)}
        jobs = enumerate(zip(self.frames, self.methods, strict=True))
        return [done.get(number) or _encoded(*job) for number, job in jobs]


class ThreadedCompressor(Compressor):
    """Frames must not change once added. Receivers are called in the thread that adds them."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "stable-world-zstd")
        self._in_flight: deque[tuple[Future[list[bytes]], _Batch]] = deque()
        self._batch = _Batch()
        _keep_freed_memory()

    def add(self, frame: np.ndarray, receive: Receiver, method: Method) -> None:
        batch = self._batch
        batch.frames.append(frame)
        batch.methods.append(method)
        batch.receivers.append(receive)
        batch.nbytes += frame.nbytes
        if batch.nbytes >= _BATCH_BYTES:
            self._batch = _Batch()
            self._in_flight.append((self._thread.submit(batch.compressed), batch))
            if len(self._in_flight) > _BATCHES_IN_FLIGHT:
                self._deliver_oldest()

    def flush(self) -> None:
        batch, self._batch = self._batch, _Batch()
        while self._in_flight and any(map(callable, batch.methods)):
            self._deliver_oldest()
        rest = list(map(_encoded, batch.frames, batch.methods))  # While the other thread finishes.
        while self._in_flight:
            self._deliver_oldest()
        self._deliver(rest, batch)

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _deliver_oldest(self) -> None:
        compressed, batch = self._in_flight.popleft()
        self._deliver(compressed.result(), batch)

    def _deliver(self, compressed: list[bytes], batch: _Batch) -> None:
        for data, receive in zip(compressed, batch.receivers, strict=True):
            receive(data)


def _encoded(frame: np.ndarray, method: Method) -> bytes:
    return method(frame) if callable(method) else compress(frame, method)


def _zstd(level: int) -> zstandard.ZstdCompressor:
    """This thread's own. One for archives holds too much memory to be kept."""
    kept = vars(_per_thread).setdefault("compressors", {})
    if level in kept:
        return kept[level]
    if level == ZSTD_LEVEL:
        tuned = zstandard.ZstdCompressionParameters.from_level(level, **_FOR_FRAMES)
        compressor = zstandard.ZstdCompressor(compression_params=tuned)
    else:
        compressor = zstandard.ZstdCompressor(level=level)
    if level <= ZSTD_LEVEL:
        kept[level] = compressor
    return compressor
