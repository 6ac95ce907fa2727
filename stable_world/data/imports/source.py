"""What a layout's reader gives the import, and the naming rules that the readers share."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from stable_world.core.episode import Row
from stable_world.data.schema import Codec
from stable_world.errors import DatasetError
from stable_world.provenance.records import Run

Channels = Literal["rgb", "bgr"]


@dataclass(frozen=True)
class Column:
    """What becomes of one of a source's columns."""

    key: str
    #: An "outcome" follows the action of its step, so it belongs to the next row. So does a "next"
    #: observation, whose key is the name of the column that it repeats: it adds only the last row.
    role: Literal["step", "outcome", "next"] = "step"
    #: How the source stores it, if it holds colour frames.
    codec: Codec | None = None
    #: The order of their colours, or None where the source does not say.
    channels: Channels | None = "rgb"
    #: The names of its numbers, such as joints.
    parts: Sequence[str] = ()


@dataclass(frozen=True)
class Episode:
    """Values go by the source's names. A picture that is still encoded is ``bytes``."""

    steps: Iterable[Row]
    origin: Run = field(default_factory=Run)
    seed: int | None = None
    #: Values of the whole episode, for each of its rows.
    labels: Row = field(default_factory=dict)
    #: Values of the whole episode that are stored once, on its first row.
    start: Row = field(default_factory=dict)
    #: What its env was reset with.
    options: Row | None = None


#: Gets an episode's number, and the names that it need not read. Numbers mostly count up.
Reader = Callable[[int, Collection[str]], Episode]


@dataclass(frozen=True)
class Source:
    """An open dataset of another project."""

    name: str
    episodes: int
    steps: int
    #: By the source's names. One that is not listed keeps its name.
    columns: Mapping[str, Column]
    read: Reader
    #: What a user should know of how it is read.
    notes: Sequence[str] = ()
    #: Whether a reward is on the row that it leads to, as ours are.
    is_aligned: bool = False

    def __post_init__(self) -> None:
        if not self.episodes:
            raise DatasetError(f"{self.name} has no episodes.")


def with_cameras(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Colour frames come with their view as key. A lone camera becomes ``pixels``."""
    views = {n: c for n, c in columns.items() if c.codec and c.role == "step"}
    keys = {name: f"pixels.{c.key}" if len(views) > 1 else "pixels" for name, c in views.items()}
    return {name: replace(each, key=keys.get(name, each.key)) for name, each in columns.items()}
