"""Streams frames to an mp4 or gif file, through imageio and the ffmpeg that PyAV brings."""

import contextlib
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from stable_world.core.files import PathLike, drafted, put_in_place
from stable_world.core.values import to_array
from stable_world.errors import StableWorldError, UsageError, unknown_name
from stable_world.media.images import viewable
from stable_world.quirks.imageio import abandon, finish, video_stream

if TYPE_CHECKING:
    from imageio.plugins.pyav import PyAVPlugin

_X264 = {"preset": "veryfast", "crf": "17", "colorspace": "smpte170m", "x264-params": "log=0"}
# The codec, its pixels and its options. yuv420p plays everywhere, but needs even sides.
_ENCODINGS = {
    "mp4": ("libx264", "yuv420p", _X264),
    "gif": ("gif", "pal8", {}),
}
# A palette for each frame, since one for the whole film would hold every frame in memory.
_PALETTES = (
    {
        "split": ("split", ""),
        "make": ("palettegen", "stats_mode=single"),
        "use": ("paletteuse", "new=1:dither=none"),
    },
    [
        ("video_in", "split", 0, 0),
        ("split", "make", 0, 0),
        ("split", "use", 1, 0),
        ("make", "use", 0, 1),
        ("use", "video_out", 0, 0),
    ],
)
# A GIF counts time in hundredths of a second, and viewers slow down frames shorter than two.
MAX_GIF_FPS = 50


class VideoError(StableWorldError, RuntimeError):
    """ffmpeg could not write a video."""


def save_video(frames: Iterable[ArrayLike], path: PathLike, fps: float = 30) -> Path:
    """Write frames to an .mp4 or a .gif. The file appears only when it is whole.

    Args:
        frames: An array, a tensor or any iterable of frames of one size: HWC, CHW or grey, as uint8
            or as floats from 0 to 1. A frame with floats beyond that is scaled to fit.
        path: The file, whose suffix picks the format. Its folder is created.
        fps: Frames a second. A GIF takes 50 at most.

    Returns:
        The file's absolute path.

    Raises:
        UsageError: There are no frames, they differ in size, or the suffix or rate is wrong.
        StableWorldError: ffmpeg could not write the file.
    """
    with VideoWriter(path, fps) as video:
        for frame in frames:
            video.add(to_array(frame))
    return video.path


def mp4_bytes(frames: Iterable[ArrayLike], fps: float) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return save_video(frames, Path(folder, "video.mp4"), fps).read_bytes()


class VideoWriter:
    """Writes ``path``, whose suffix picks the format. The file appears only when it is whole."""

    def __init__(self, path: PathLike, fps: float = 30) -> None:
        self.path = Path(path).expanduser().absolute()
        self._format = self.path.suffix.removeprefix(".").lower()
        if self._format not in _ENCODINGS:
            raise unknown_name("video format", self._format, _ENCODINGS)
        if not isinstance(fps, int | float | np.number) or not 0 < float(fps) < math.inf:
            raise UsageError(f"fps must be a positive number, not {fps!r}.")
        if self._format == "gif" and float(fps) > MAX_GIF_FPS:
            raise UsageError(f"A GIF plays at {MAX_GIF_FPS} fps at most, not {fps}. Use mp4.")
        self._fps = float(fps)
        self._encoder: PyAVPlugin | None = None
        self._cleanup = contextlib.ExitStack()

    def add(self, frame: ArrayLike) -> None:
        """Append a frame: RGB, grey, RGBA, CHW or float, of the same size as the first."""
        picture = viewable(frame)
        height, width, _ = picture.shape
        if self._encoder is None:
            self._shape = picture.shape
        elif picture.shape != self._shape:
            raise UsageError(f"A frame of {picture.shape} follows frames of {self._shape}.")
        if self._format == "mp4" and (height % 2 or width % 2):
            picture = np.pad(picture, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        with self._named_errors():
            self._encoder = self._encoder or self._start(*picture.shape[:2])
            self._encoder.write_frame(picture)

    def close(self) -> Path:
        """Finish the file, or raise if ffmpeg failed."""
        with self._cleanup, self._named_errors():
            if self._encoder is None:
                raise UsageError(f"{self.path} was given no frames.")
            finish(self._encoder)
            put_in_place(self._draft, self.path)
        return self.path

    def discard(self) -> None:
        """Stop without leaving a file. After ``close`` it does nothing."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()
        self.discard()

    def _start(self, height: int, width: int) -> "PyAVPlugin":
        import imageio.v3

        self._draft: Path = self._cleanup.enter_context(drafted(self.path))
        # A player can begin such an mp4 before it has all of it.
        layout = {"movflags": "+faststart"} if self._format == "mp4" else {}
        encoder: PyAVPlugin = imageio.v3.imopen(  # type: ignore[call-overload]
            self._draft,
            "w",
            plugin="pyav",
            extension=f".{self._format}",
            container=self._format,
            container_options=layout,
        )
        self._cleanup.callback(abandon, encoder)
        codec, pixels, options = _ENCODINGS[self._format]
        encoder.init_video_stream(codec, fps=self._fps, pixel_format="rgb24")
        stream = video_stream(encoder)
        stream.height, stream.width, stream.thread_count = height, width, 1
        if self._format == "gif":
            encoder.set_video_filter(filter_graph=_PALETTES)
        stream.pix_fmt, stream.options = pixels, dict(options)
        return encoder

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            raise VideoError(f"ffmpeg could not write {self.path}: {error}") from error
