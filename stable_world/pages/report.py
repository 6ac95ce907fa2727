"""What every report can do."""

import itertools
import os
import re
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_world.core.files import PathLike, write_atomically
from stable_world.core.plain import strict_json
from stable_world.errors import UsageError
from stable_world.pages.blocks import Document, Links
from stable_world.pages.html import to_html, to_notebook
from stable_world.pages.markdown import to_markdown
from stable_world.pages.text import to_text

#: What a comparison adds for a paper, whenever it adds anything.
PAPER_FILES = ("table.tex", "table.csv", "runs.csv", "forest.svg", "runs.svg")
#: What only some comparisons add. One is an earlier report's if that links it.
_FURTHER_PLOTS = ("profiles.svg", "curves.svg", "scenario_curves.svg")
#: Patterns of the files that a kind of report writes together, and may not link.
_ATTACHED = (PAPER_FILES, ("videos/episode_*_*.mp4",))


class BaseReport(ABC):
    """A subclass gives ``to_dict`` and ``document``. A dataclass needs ``repr=False``."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Give every finding in plain Python types.

        Returns:
            A dict whose ``format`` and ``version`` say what kind of report it is.
        """

    @abstractmethod
    def document(self) -> Document:
        """The blocks that the text, the Markdown and the page are made from.

        :meta private:
        """

    def paper_files(self) -> dict[str, str]:
        """The texts that ``save`` writes beside the page, and links, by their files' names.

        :meta private:
        """
        return {}

    def to_json(self) -> str:
        """Give ``to_dict`` as JSON.

        Returns:
            Text that any JSON parser reads: NaN and the infinities are ``null``.
        """
        return strict_json(self.to_dict(), indent=1) + "\n"

    def save(self, folder: PathLike) -> Path:
        """Write the report as ``report.json``, ``report.md`` and ``report.html``.

        Args:
            folder: Where to write them. It is made if need be, and an earlier report is replaced.

        Returns:
            The path of ``report.html``, a page that needs no other file and no network.

        Raises:
            UsageError: ``folder`` cannot be made.
        """
        target, document, files = report_folder(folder), self.document(), self.paper_files()
        for path in _attached(target):
            path.unlink(missing_ok=True)
        if files:
            document = replace(document, blocks=[*document.blocks, Links("For a paper", [*files])])
        write_atomically(target / "report.json", self.to_json())
        write_atomically(target / "report.md", to_markdown(document))
        for name, text in files.items():
            write_atomically(target / name, text)
        return write_atomically(target / "report.html", to_html(document))

    def __str__(self) -> str:
        return to_text(self.document())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return to_notebook(self.document())


def _attached(folder: Path) -> list[Path]:
    """The files of an earlier report would pass for the new one's. A lone one is the user's."""
    if not (folder / "report.json").exists():
        return []
    kinds = ([list(folder.glob(pattern)) for pattern in patterns] for patterns in _ATTACHED)
    paths = [path for found in kinds if all(found) for path in itertools.chain(*found)]
    text = earlier.read_bytes() if (earlier := folder / "report.md").is_file() else b""
    return paths + [folder / n for n in _FURTHER_PLOTS if f"[{n}]({n})".encode() in text]


def move_comparison(folder: Path, target: Path) -> None:
    """Move the report of a comparison or a choice, which the user may have added to."""
    with (folder / "report.json").open("rb") as file:
        if not re.search(rb'"format": "stable_world\.(comparison|choice)"', file.read(64)):
            return
    own = (folder / f"report.{kind}" for kind in ("md", "html", "json"))
    for path in filter(Path.exists, [*_attached(folder), *own]):
        os.renames(path, target / path.relative_to(folder))


def report_folder(folder: PathLike) -> Path:
    """Make the folder. Call this before long work, so that a bad path is found at once."""
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"A report needs a folder, and {path} cannot be one ({error.strerror}). Give another."
        ) from error
    return path
