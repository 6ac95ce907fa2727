"""Factors of variation that the 2D envs share."""

import colorsys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stable_world import spaces

Range = tuple[float, float]


class GuidedBox(spaces.Box):
    """A factor that can be pinned anywhere in its range, but is sampled by ``draw``.

    ``draw`` keeps to values that suit every sample of the other factors, so none has to wait for
    or adapt to another.
    """

    def __init__(
        self, low: Any, high: Any, draw: Callable[[np.random.Generator], Any], **kwargs: Any
    ) -> None:
        super().__init__(low, high, **kwargs)
        self.draw = draw

    def _draw(self, mask: Any, probability: Any) -> np.ndarray:
        return np.array(self.draw(self.np_random), dtype=self.dtype)


class Color(GuidedBox, spaces.RGBBox):
    """Any RGB colour. Samples have any hue, and a saturation and brightness in the given ranges."""

    def __init__(
        self, init_value: tuple[int, int, int], saturation: Range, brightness: Range
    ) -> None:
        spaces.RGBBox.__init__(self, init_value=init_value)
        self.draw = partial(_draw_color, saturation, brightness)


def _draw_color(saturation: Range, brightness: Range, generator: np.random.Generator) -> list[int]:
    hsv = generator.random(), generator.uniform(*saturation), generator.uniform(*brightness)
    return [round(255 * channel) for channel in colorsys.hsv_to_rgb(*hsv)]


# Samples of these four kinds can always be told from one another.
pale_color = partial(Color, saturation=(0.0, 0.3), brightness=(0.85, 1.0))
muted_color = partial(Color, saturation=(0.2, 0.45), brightness=(0.5, 0.62))
dark_color = partial(Color, saturation=(0.0, 0.7), brightness=(0.1, 0.32))
vivid_color = partial(Color, saturation=(0.85, 1.0), brightness=(0.8, 0.95))


def scalar(low: float, high: float, init_value: float) -> spaces.Box:
    return spaces.Box(low, high, (), init_value)
