"""Intervals and lines on axes, drawn for the page and as SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from stable_world import pages
from stable_world.pages.text import width_of

#: The page's name of each colour, and its value on white.
_COLOURS = (
    ("accent", "#2a5bd7"),
    ("bad", "#c23a22"),
    ("good", "#0b7a63"),
    ("purple", "#8438c9"),
    ("warning", "#8a5b00"),
    ("cyan", "#0a6f91"),
    ("pink", "#b8237a"),
)
PERCENT = (0, 25, 50, 75, 100)
#: These tell lines apart in grey, too.
_DASHES = ("none", "7 3", "2 3", "9 3 2 3")


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    title: str = ""
    #: For ticks that count places, what each stands for.
    names: Sequence[str] = ()
    #: Where it ends, if not at its last tick.
    end: float | None = None

    @classmethod
    def of(cls, values: Iterable[float], title: str = "", is_percent: bool = False) -> "Axis":
        """A few round numbers that reach over all the finite values, or from 0 to 100."""
        if is_percent:
            return cls(PERCENT, title)
        low, *_, high = sorted(2 * ([each for each in values if math.isfinite(each)] or [0]))
        if math.isclose(low, high):
            low, high = low - max(1, abs(low) / 10), high + max(1, abs(high) / 10)
        unit = 10.0 ** math.floor(math.log10((high - low) / 4))
        step = next((unit * each for each in (1, 2, 5) if unit * each * 4 >= high - low), unit * 10)
        numbers = range(math.floor(low / step), math.ceil(high / step) + 1)
        return cls([n * step for n in numbers], title)

    @classmethod
    def across(cls, xs: Sequence[float], title: str) -> "Axis":
        """One that ends with the last of these rising values."""
        ticks = cls.of(xs).ticks
        if ticks[-1] > xs[-1] and len(ticks) < 5:  # Too few would be left.
            ticks = np.linspace(ticks[0], ticks[-1], 2 * len(ticks) - 1).tolist()
        return cls([each for each in ticks if each <= xs[-1]], title, end=xs[-1])

    def at(self, value: float) -> float:
        """From 0 at the first tick to 100 at the end."""
        end = self.ticks[-1] if self.end is None else self.end
        share = (value - self.ticks[0]) / (end - self.ticks[0])
        return round(100 * min(1, max(0, share)), 2)

    def label(self, tick: float) -> str:
        if self.names:
            return self.names[int(tick)]
        step = self.ticks[1] - self.ticks[0]
        size, suffix = (1e6, "M") if step >= 1e5 else (1e3, "k") if step >= 1e4 else (1, "")
        return f"{tick / size:.12g}{suffix * bool(tick)}"


@dataclass(frozen=True)
class Bar:
    """One row. With no value it is a heading."""

    name: str
    value: float = math.nan
    interval: Sequence[float] = ()
    label: str = ""
    tone: pages.Tone = "plain"
    #: Each run's score.
    points: Sequence[float] = ()
    is_strong: bool = False
    #: The page sets it smaller, after the label.
    note: str = ""


@dataclass(frozen=True)
class Intervals:
    bars: Sequence[Bar]
    axis: Axis
    caption: str

    @classmethod
    def of(
        cls, bars: Sequence[Bar], caption: str, *, with_zero: bool = False, is_percent: bool = False
    ) -> "Intervals":
        ends = [end for bar in bars for end in (bar.value, *bar.interval, *bar.points)]
        return cls(bars, Axis.of(ends + [0] * with_zero, is_percent=is_percent), caption)

    def figure(self, *instead: pages.Block) -> pages.Figure:
        return pages.Figure(_render("intervals.html", self, self.bars), self.caption, instead)

    def svg(self) -> str:
        return f"{_render('intervals.svg', self, self.bars)}\n"


@dataclass(frozen=True)
class Line:
    """Values along ``xs``, in a band from ``lows`` to ``highs`` if it has them."""

    name: str
    xs: Sequence[float]
    values: Sequence[float]
    lows: Sequence[float] = ()
    highs: Sequence[float] = ()
    #: Which of its points the page marks with a dot.
    marks: Sequence[bool] = ()


@dataclass(frozen=True)
class Lines:
    lines: Sequence[Line]
    x: Axis
    y: Axis
    caption: str

    @classmethod
    def of(
        cls, lines: Sequence[Line], x: Axis, title: str, caption: str, is_percent: bool
    ) -> "Lines":
        """``title`` is that of the y axis, which reaches over every band."""
        values = (n for each in lines for n in (*each.values, *each.lows, *each.highs))
        return cls(lines, x, Axis.of(values, title, is_percent), caption)

    def figure(self) -> pages.Figure:
        return pages.Figure(_render("lines.html", self, self.lines), self.caption)

    def svg(self) -> str:
        return f"{_render('lines.svg', self, self.lines)}\n"

    def style(self, place: int) -> tuple[str, str, str]:
        return *_COLOURS[place % len(_COLOURS)], _DASHES[place % len(_DASHES)]

    def path(self, line: Line, *size: float) -> str:
        return self._points(line.xs, line.values, *size)

    def band(self, line: Line, *size: float) -> str:
        xs = line.xs[: len(line.lows)]
        return self._points([*xs, *xs[::-1]], [*line.lows, *line.highs[::-1]], *size)

    def _points(
        self, xs: Sequence[float], ys: Sequence[float], width: float = 100, height: float = 100
    ) -> str:
        return " ".join(
            f"{width * self.x.at(x) / 100:.5g},{height * (1 - self.y.at(y) / 100):.5g}"
            for x, y in zip(xs, ys, strict=True)
            if not math.isnan(y)
        )


@dataclass(frozen=True)
class Panels:
    """Small plots of the same lines, by their titles."""

    panels: Mapping[str, Lines]
    caption: str

    def svg(self) -> str:
        return f"{_render('panels.svg', self, next(iter(self.panels.values())).lines)}\n"


def _render(template: str, plot: Intervals | Lines | Panels, named: Sequence[Bar | Line]) -> Markup:
    longest = max(width_of(pages.printable(each.name)) for each in named)
    return pages.render(__package__, template, plot=plot, longest=longest)
