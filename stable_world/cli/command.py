"""What every command has in common."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class _Report(Protocol):
    def to_dict(self) -> object: ...


@dataclass(frozen=True)
class Answer:
    text: str
    #: What ``--json`` prints.
    data: object
    ok: bool = True

    @classmethod
    def of_report(cls, report: _Report, ok: bool = True) -> "Answer":
        return cls(str(report), report.to_dict(), ok)

    @classmethod
    def of_path(cls, path: Path) -> "Answer":
        return cls(str(path), {"path": str(path)})


class _Formatter(argparse.HelpFormatter):
    """Says each default that is a value."""

    def _get_help_string(self, action: argparse.Action) -> str | None:
        is_value = action.nargs != 0 and action.default not in (None, ())
        if not is_value or "default" in (action.help or ""):
            return action.help
        values = action.default if isinstance(action.default, list) else [action.default]
        return f"{action.help} (default: {' '.join(map(str, values))})"


class Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._choices = parser.add_subparsers(required=True, metavar="command")

    def add(
        self, name: str, run: Callable[[argparse.Namespace], Answer]
    ) -> argparse.ArgumentParser:
        """The function's docstring is the command's help."""
        parser = self._choices.add_parser(
            name, help=run.__doc__, description=run.__doc__, formatter_class=_Formatter
        )
        parser.add_argument("--json", action="store_true", help="print the answer as JSON")
        parser.add_argument(
            "--quiet",
            dest="verbose",
            action="store_const",
            const=0,
            default=1,
            help="hide progress",
        )
        parser.set_defaults(run=run, default_of=parser.get_default)
        return parser

    def group(self, name: str, summary: str) -> "Commands":
        return Commands(self._choices.add_parser(name, help=summary, description=summary))
