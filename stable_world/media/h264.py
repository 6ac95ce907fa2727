"""H.264 as bare packets, one for each frame, in short groups that each decode alone."""

from collections.abc import Sequence
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter

#: Reading a frame decodes at most this many.
GROUP = 4
_TICK = Fraction(1, 30)
#: A key frame begins with its parameter set, whose next byte names the profile.
_KEY_FRAME = b"\0\0\0\1\x67"
# With zerolatency a frame's packet comes at once. A fixed quantizer gives every frame one quality.
_OPTIONS = {
    "preset": "superfast",
    "tune": "fastdecode,zerolatency",
    "qp": "23",
    "x264-params": f"keyint={GROUP}:scenecut=0:log=0",
}


class Encoder:
    """For one stretch of RGB frames of one size."""

    def __init__(self, height: int, width: int) -> None:
        self._padding = (0, height % 2), (0, width % 2), (0, 0)  # yuv420p needs even sides.
        self._codec = _x264(height + height % 2, width + width % 2, _OPTIONS)
        self._to_yuv, self._to_rgb, self._count = VideoReformatter(), VideoReformatter(), 0

    def encode(self, frame: np.ndarray) -> tuple[bytes, int]:
        """The frame's packet, and how many packets before it belong to its group."""
        if frame.shape[:2] != (self._codec.height, self._codec.width):
            frame = np.pad(frame, self._padding, mode="edge")
        picture = self._yuv(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24"))
        picture.pts, self._count = self._count, self._count + 1
        (packet,) = self._codec.encode(picture)
        return bytes(packet), (self._count - 1) % GROUP

    def _yuv(self, rgb: av.VideoFrame) -> av.VideoFrame:
        """With the brightness added that reading will take away.

        FFmpeg's fast way back to RGB rounds down, and its exact way would halve the reading speed.
        """
        picture = _converted(self._to_yuv, rgb, "yuv420p")
        read = _converted(self._to_yuv, _converted(self._to_rgb, picture, "rgb24"), "yuv420p")
        luma = _luma(picture)
        luma[...] = (2 * luma.astype(np.int16) - _luma(read)).clip(0, 255)
        return picture


class Decoder:
    """Takes the packets of any group in order, from its first. Use it from one thread."""

    def __init__(self) -> None:
        self._profile: bytes | None = None
        self._colors = VideoReformatter()

    def decode(self, packet: bytes, frame: np.ndarray | None) -> av.VideoFrame:
        """The packet's picture, which is also put in ``frame`` if one is given."""
        profile = packet[: len(_KEY_FRAME) + 1] if packet.startswith(_KEY_FRAME) else b""
        # FFmpeg misreads a lossless packet after lossy ones, so each profile starts afresh.
        if self._profile is None or profile not in (b"", self._profile):
            self._codec, self._profile = av.CodecContext.create("h264", "r"), profile
            self._codec.thread_count = 1
        padded = av.Packet(len(packet))  # ffmpeg reads a little past a packet's end.
        padded.update(packet)
        try:
            (picture,) = self._codec.decode(padded)
        except av.FFmpegError as error:
            raise ValueError(str(error)) from error
        if frame is not None:
            whole = _converted(self._colors, picture, "rgb24").to_ndarray()
            frame[...] = whole[: frame.shape[0], : frame.shape[1]]
        return picture


def standing_alone(packets: Sequence[bytes]) -> bytes:
    """The last of a group's first packets, as a key frame that decodes to the very same pixels."""
    decoder = Decoder()
    *_, picture = (decoder.decode(packet, None) for packet in packets)
    picture.pts, picture.time_base = 0, _TICK
    codec = _x264(picture.height, picture.width, _OPTIONS | {"qp": "0"})
    # For readers that keep one decoder throughout: a new aspect ratio makes it start afresh too.
    codec.sample_aspect_ratio = Fraction(1)
    (packet,) = codec.encode(picture)
    return bytes(packet)


def _x264(height: int, width: int, options: dict[str, str]) -> av.VideoCodecContext:
    codec = av.CodecContext.create("libx264", "w")
    codec.height, codec.width = height, width
    codec.pix_fmt, codec.time_base, codec.thread_count = "yuv420p", _TICK, 1
    codec.options = dict(options)
    return codec


# Newer versions would start threads, which a forked loader worker does not inherit.
_ONE_THREAD = {"threads": 1} if "threads" in (VideoReformatter.reformat.__doc__ or "") else {}


def _converted(colors: VideoReformatter, picture: av.VideoFrame, format: str) -> av.VideoFrame:
    return colors.reformat(picture, format=format, **_ONE_THREAD)


def _luma(picture: av.VideoFrame) -> np.ndarray:
    """A view, through which it can be changed."""
    rows = np.frombuffer(memoryview(picture.planes[0]), np.uint8).reshape(picture.height, -1)
    return rows[:, : picture.width]
