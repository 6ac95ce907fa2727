"""The log of one cell. It is the cell's progress, and then its result.

It is a file of JSON lines that only grows: a head, then episodes and notices as they come, and an
end once the job has all that it wants. One job writes it, and later jobs copy what they can use.
"""

import contextlib
import json
import os
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from stable_world import identity, migrations
from stable_world.core.files import check_version, read_stamped, write_atomically
from stable_world.core.validation import validated
from stable_world.episode import Episode
from stable_world.errors import UsageError
from stable_world.evaluate.episode_videos import video_name
from stable_world.evaluate.kept.episodes import Kept, Remake
from stable_world.evaluate.kept.sink import Record
from stable_world.evaluate.result import EvalResult
from stable_world.evaluate.scoring import Scoring, deciding_signal
from stable_world.metrics import Metric
from stable_world.notices import Notice
from stable_world.provenance.records import EvaluationRecord
from stable_world.provenance.settings import decode, encode
from stable_world.success import SuccessRule

FORMAT_VERSION = 3
_FORMAT = "stable_world.evaluation_checkpoint"
#: The folder beside those of the jobs, since a dataset passes from one job to the next.
DATASETS = "episodes"
_MEND = "Remove it to start afresh."
_STORED = [each.name for each in fields(Episode) if each.name not in ("columns", "video")]
#: An episode's other fields are JSON as they are, and encoding those would slow short episodes.
_ENCODED = ("total_reward", "last_values", "metrics", "restoration")


@dataclass(frozen=True)
class Head:
    """What the cell's episodes are, and how they are scored."""

    #: As its result has them. They hold the identity, unless an earlier release wrote them.
    settings: EvaluationRecord
    seed: int | list[int]
    #: Whether the call gave no seed, so that the next such call takes ``seed``.
    is_unseeded: bool
    videos: str | None
    #: The fields of the ``SuccessRule`` and of each ``Metric``, with functions by their names.
    rule: dict[str, Any] = field(default_factory=dict)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    record: Record = False
    #: With ``record``, the name of the file in ``DATASETS`` that has the episodes' rows.
    dataset: str = ""
    remake: Remake = field(default_factory=Remake)
    #: Whether its first episodes are of an earlier release, which kept no rows.
    is_inherited: bool = False

    @classmethod
    def read(cls, path: Path, own_limit: int | None = None) -> "Head":
        """``own_limit`` is the env's step limit, unless the job sets another."""
        with _reading(path) as lines:
            return validated(migrations.log_head(next(lines), own_limit), cls, f"log {path}", _MEND)

    @property
    def predates_rows(self) -> bool:
        return self.is_inherited or "identity" not in self.settings

    @property
    def count(self) -> int:
        return self.settings["episodes"]

    @property
    def scoring(self) -> Scoring:
        metrics = [Metric(**each) for each in self.metrics]
        return Scoring(SuccessRule(**self.rule), self.settings.get("eval_keys", ()), metrics)

    def video_of(self, episode: Episode) -> Path:
        name = video_name(episode.index, is_task=episode.restoration is not None)
        return Path(self.videos or "", name)

    def with_scoring(self, scoring: Scoring) -> "Head":
        rule = vars(scoring.rule) | {"test": scoring.rule.name}
        metrics = [
            vars(n) | {"value": n.name if callable(n.value) else n.value} for n in scoring.metrics
        ]
        return replace(self, rule=rule, metrics=metrics)


@dataclass(frozen=True)
class End:
    """What a job found in its episodes as a whole, and in those of the other policies."""

    count: int
    #: The signal that decides what is a success.
    signal: str
    ignores_seed: bool = False
    has_fixed_starts: bool = False
    notices: list[Notice] = field(default_factory=list)


_Entry = Episode | Notice | End


class Log:
    def __init__(self, head: Head, path: Path | None = None) -> None:
        #: Without a path, nothing is saved.
        self.head, self.path = head, path
        #: By number. Where some were not taken over, such as those that failed, there are gaps.
        self.episodes: dict[int, Episode] = {}
        #: Those that were given while the episodes ran, in whichever call.
        self.notices: list[Notice] = []
        self.end: End | None = None
        self._unsaved: list[Episode | End] = []
        self._saved_notices: set[Notice] = set()
        self._size: int | None = None

    @classmethod
    def read(cls, path: Path, own_limit: int | None = None) -> "Log":
        log, what = cls(Head.read(path, own_limit), path), f"log {path}"
        with _reading(path) as lines:
            next(lines)
            for line in lines:
                if "index" in line:
                    line |= {
                        key: decode(line[key], strict=False) for key in _ENCODED if key in line
                    }
                    log.add(validated(migrations.episode(line), Episode, what, _MEND))
                elif "code" in line:
                    log.notices.append(validated(line, Notice, what, _MEND))
                else:
                    log.add(validated(line, End, what, _MEND))
        return log

    @property
    def dataset(self) -> Path | None:
        if self.path is None or not self.head.dataset:
            return None
        return self.path.absolute().parents[1] / DATASETS / Path(self.head.dataset).name

    def add(self, entry: Episode | End) -> None:
        if isinstance(entry, Episode):
            self.episodes[entry.index] = entry
        else:
            self.end = entry
        self._unsaved.append(entry)

    def note_files_read(self) -> None:
        settings = self.head.settings
        identity.files.disregard(self.path)
        if (now := identity.with_files_read(settings["identity"])) != settings["identity"]:
            settings["identity"], self._size = now, None  # The head is then written anew.

    def save(self) -> None:
        """Add what is new. A file that is not as this left it is written anew, so none is mixed."""
        if self.path is None or not self._unsaved:
            return
        notices = dict.fromkeys(self.notices)
        if self.path.exists() and self.path.stat().st_size == self._size:
            with self.path.open("a") as file:
                file.writelines(_line(n) for n in notices if n not in self._saved_notices)
                file.writelines(map(_line, self._unsaved))
                file.flush()
                os.fsync(file.fileno())
        else:
            head = json.dumps({"format": _FORMAT, "version": FORMAT_VERSION, **vars(self.head)})
            entries: list[_Entry] = [*notices, *self.episodes.values()]
            entries += [self.end] if self.end else []
            write_atomically(self.path, f"{head}\n{''.join(map(_line, entries))}")
        self._unsaved, self._saved_notices, self._size = [], set(notices), self.path.stat().st_size

    def missing(self, count: int) -> list[int]:
        return [index for index in range(count) if index not in self.episodes]

    def first(self, count: int) -> list[Episode]:
        return [self.episodes[index] for index in range(count)]

    def end_so_far(self) -> End:
        """Of a log that has none: up to its first gap."""
        count = min(self.missing(len(self.episodes) + 1))
        signal = deciding_signal(self.first(count), self.head.scoring.rule)
        return End(count, signal, notices=self.notices)

    def result(self, end: End) -> EvalResult:
        scoring, settings = self.head.scoring, self.head.settings | {"episodes": end.count}
        if end.ignores_seed:
            settings["ignores_seed"] = True
        signal = end.signal if scoring.rule.means_success(end.signal) else ""
        episodes = self.first(end.count)
        result = EvalResult.of(episodes, scoring, signal, settings, end.has_fixed_starts)
        result.take_notices(end.notices)
        if path := self.dataset:
            scored = {n: e for n, e in self.episodes.items() if e.number is not None}
            result.kept = Kept(path, scored, self.head.seed, self.head.count, self.head.remake)
        return result


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Iterator[dict[str, Any]]]:
    try:
        with contextlib.closing(_lines(path)) as lines:
            yield lines
    except UsageError:
        raise
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise UsageError(f"The log {path} is damaged ({error!r}). {_MEND}") from error


def _lines(path: Path) -> Generator[dict[str, Any], None, None]:
    with path.open("rb") as file:
        first = file.readline()
        if first.startswith(b'{"format": "%s"' % _FORMAT.encode()) and first.endswith(b"}\n"):
            check_version((head := json.loads(first)).get("version"), FORMAT_VERSION, path)
            yield head
            # A line without its break was cut short by a kill.
            yield from (json.loads(line) for line in file if line.endswith(b"\n"))
        else:
            yield from migrations.log_lines(read_stamped(path, "checkpoint", _FORMAT, 1))


def _line(entry: _Entry) -> str:
    if not isinstance(entry, Episode):
        return json.dumps(asdict(entry)) + "\n"
    last_values = {  # As arrays, NumPy's numbers keep their dtype.
        key: np.asarray(value) if isinstance(value, np.number) else value
        for key, value in entry.last_values.items()
    }
    line = {name: getattr(entry, name) for name in _STORED}
    line |= {"traits": vars(entry.traits), "last_values": last_values}
    for key in _ENCODED:
        line[key] = line[key] and encode(line[key])
    return json.dumps(line, default=encode) + "\n"
