"""Which frames are stored with a loss, and the bytes of each.

A lossy row is a JPEG file or an H.264 packet, and then one byte: for JPEG whether it is BGR, and
for video how many rows before it belong to its group. An absent row is that byte alone.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from stable_world.core.episode import is_action
from stable_world.data.hdf5.compression import Encode
from stable_world.data.schema import LOSSLESS, Array, ColumnType, Frames
from stable_world.errors import DatasetError, UsageError, unknown_name
from stable_world.media import jpeg
from stable_world.media.codec import CODECS
from stable_world.media.jpeg import Jpeg

ABSENT = b"\0"
#: Smaller arrays of three channels are grids of symbols, as in MiniGrid.
MIN_SIDE = 32
_EXACT_NAME = re.compile("depth|mask|(?<![a-z])seg|segmentation|semantic|label", re.IGNORECASE)


def checked_frames(frames: Frames) -> Frames:
    for codec in frames.values() if isinstance(frames, Mapping) else [frames]:
        if codec not in CODECS:
            raise unknown_name("value of frames", codec, CODECS)
    return dict(frames) if isinstance(frames, Mapping) else frames


def check_named(frames: Frames, keys: Iterable[str]) -> None:
    """A misspelt key would leave its frames as they are."""
    if isinstance(frames, Mapping):
        for key in frames.keys() - set(keys := list(keys)):
            raise unknown_name("key of frames", key, keys)


def stored_as(key: str, kind: ColumnType, frames: Frames) -> ColumnType:
    """``kind`` with the codec that ``frames`` gives this key."""
    codec = frames.get(key, LOSSLESS) if isinstance(frames, Mapping) else frames
    if codec in (LOSSLESS, kind.codec):
        return replace(kind, codec=codec)
    is_rgb = kind.dtype == np.uint8 and kind.shape[2:] == (3,) and not is_action(key)
    if isinstance(frames, Mapping):
        if not is_rgb:
            raise UsageError(
                f"{key!r} cannot be stored as {codec}: it holds {kind}, not uint8 RGB images. "
                "Leave it out of frames."
            )
    elif not is_rgb or min(kind.shape[:2]) < MIN_SIDE or _EXACT_NAME.search(key):
        codec = LOSSLESS
    return replace(kind, codec=codec)


def check_same_codecs(stored: Iterable[Array], frames: Frames, path: object) -> None:
    """Before any episode is run for a file."""
    for array in stored:
        kind = array.kind
        if kind.is_frame and stored_as(array.key, kind, frames).codec != kind.codec:
            raise DatasetError(
                f"{path} stores {array.key!r} with frames={kind.codec!r}, not {frames!r}. Repeat "
                "that, use another name, or convert the file with sw.data.repack(..., frames=...)."
            )


def encoder(kind: ColumnType) -> Encode:
    """For a lossy column's frames in rows that follow one another within an episode."""
    if kind.codec == "jpeg":
        return lambda frame: jpeg.encode(frame) + b"\0"
    from stable_world.media.h264 import Encoder

    video = Encoder(*kind.shape[:2])

    def encode(frame: np.ndarray) -> bytes:
        packet, position = video.encode(frame)
        return packet + bytes([position])

    return encode


class Encoders:
    """Gives the rows of one lossy column their encoder. A video goes on while they follow."""

    def __init__(self) -> None:
        self._following = -1

    def at(self, row: int, kind: ColumnType, *, begins_episode: bool = False) -> Encode:
        if begins_episode or row != self._following:
            self._encode = encoder(kind)
        self._following = row + 1
        return self._encode


def ready_stream(image: Jpeg) -> bytes:
    return image.data + bytes([bool(image.bgr)])


def decoded(kind: ColumnType, streams: Sequence[bytes]) -> np.ndarray:
    """The frames of all the rows that some encoders gave, in their order."""
    frames = np.empty((len(streams), *kind.shape), kind.dtype)
    if kind.codec == "jpeg":
        for frame, stream in zip(frames, streams, strict=True):
            jpeg.decode_into(frame, stream, bgr=bool(stream[-1]))
        return frames
    from stable_world.media.h264 import Decoder

    video = Decoder()
    for frame, stream in zip(frames, streams, strict=True):
        video.decode(stream[:-1], frame)
    return frames
