"""JPEG images, through libjpeg-turbo."""

from dataclasses import dataclass, field

import numpy as np

from stable_world.errors import UsageError

QUALITY = 90
_END = b"\xff\xd9"


@dataclass(frozen=True)
class Jpeg:
    """A frame that is a JPEG file already, which an ``EpisodeWriter`` stores as it is.

    Attributes:
        data: The bytes of the file.
        bgr: Whether red and blue changed places, as when OpenCV encodes an RGB array. Reading puts
            them back.
        shape: ``(height, width, 3)``, or ``(height, width, 1)`` for a grey image. It is read from
            the bytes.

    Raises:
        UsageError: The bytes are no whole JPEG file.
    """

    data: bytes = field(repr=False)
    bgr: bool = False
    shape: tuple[int, int, int] = field(init=False)

    def __post_init__(self) -> None:
        import simplejpeg

        try:
            data = bytes(memoryview(self.data))
            data = data[: data.rindex(_END) + len(_END)] if _END in data else data
            height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
            _check_whole(data)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Jpeg takes the bytes of a whole JPEG file ({error}).") from error
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "shape", (height, width, 1 if colors == "Gray" else 3))

    def decode(self) -> np.ndarray:
        """Decode the image.

        Returns:
            A uint8 array of ``shape``, in RGB or grey.
        """
        frame = np.empty(self.shape, np.uint8)
        decode_into(frame, self.data, self.bgr)
        return frame


def encode(frame: np.ndarray) -> bytes:
    import simplejpeg

    colors, sampling = ("GRAY", "Gray") if frame.shape[2] == 1 else ("RGB", "420")
    return simplejpeg.encode_jpeg(np.ascontiguousarray(frame), QUALITY, colors, sampling, False)


def decode_into(frame: np.ndarray, data: bytes, bgr: bool) -> None:
    import simplejpeg

    colors = "GRAY" if frame.shape[2] == 1 else "BGR" if bgr else "RGB"
    if simplejpeg.decode_jpeg(data, colors, buffer=frame, strict=False).shape != frame.shape:
        raise ValueError("the image has another size")


def _check_whole(data: bytes) -> None:
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(data, min_height=1, min_width=1)
    except ValueError as error:
        if "extraneous bytes" not in str(error):  # Many webcams pad their images.
            raise
