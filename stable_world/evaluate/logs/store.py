"""Where logs lie. Each job writes in a place of its own, which it locks while it runs."""

import contextlib
import glob
import json
import math
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stable_world import identity, migrations
from stable_world.core.files import PathLike, read_stamped, write_atomically
from stable_world.core.validation import validated
from stable_world.data.commits import locks
from stable_world.data.commits.journal import journal_path
from stable_world.data.paths import data_folder
from stable_world.errors import NotFoundError, UsageError
from stable_world.evaluate.logs.log import DATASETS, Head
from stable_world.evaluate.results import Cell
from stable_world.notices import warn
from stable_world.provenance.settings import digest

#: Progress in the cache folder that no job has added to for so long is removed.
ABANDONED_DAYS = 30
_INDEX, _FORMAT, _FORMAT_VERSION = "cells.json", "stable_world.cells", 1
_LOGS, _TOKEN = "evaluation-*.json", "[0-9a-f]" * 8
_KINDS = ["progress", "cells"]
#: Seconds. Another job may hold a lock for a moment, only to see whether it is free.
_PATIENCE = 0.05


@dataclass(frozen=True)
class Index:
    """Names the newest job in an ``out`` folder, whose result the folder's is."""

    job: str
    cells: list[Cell]
    #: As for ``Results``.
    listed: list[str]

    @classmethod
    def read(cls, folder: Path) -> "Index":
        if not (path := folder / _INDEX).exists():
            raise NotFoundError(f"There is no result in {folder}. Give a folder that was an out=.")
        identity.files.disregard(path)
        content = read_stamped(path, "list of cells", _FORMAT, _FORMAT_VERSION)
        del content["format"], content["version"]
        return validated(content, cls, f"list of cells {path}", "Repeat the call that made it.")


def log_path(job: Path, cell: Cell) -> Path:
    return job / f"evaluation-{digest(cell)}.json"  # A name is never part of a path.


def store_for(
    out: PathLike | None, checkpoint_path: PathLike | None = None, *, may_be_file: bool = False
) -> "Store":
    if out is not None and checkpoint_path is not None:
        raise UsageError("The folder out holds the progress too. Leave checkpoint_path out.")
    if out is not None or checkpoint_path is None:
        return Store(out, keeps=out is not None, reports=False)
    is_file = may_be_file and not Path(checkpoint_path).expanduser().is_dir()
    return (FileStore if is_file else Store)(checkpoint_path, keeps=False)


class Store:
    """A folder with a folder of logs for each job. None is the cache folder.

    With ``keeps``, a job's logs outlast it, as its result. ``reports`` says that the job will
    replace the folder's report.
    """

    def __init__(self, root: PathLike | None, *, keeps: bool, reports: bool = True) -> None:
        self._is_given, self.keeps, self._reports = root is not None, keeps, reports
        self.root = data_folder(None) / "checkpoints" if root is None else Path(root).expanduser()
        self.job = self.root / f"{'cells' if keeps else 'progress'}-{secrets.token_hex(4)}"
        self.has_failed = self._is_published = False
        self._earlier: list[Path] = []
        self._held = contextlib.ExitStack()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """A place that the user gave is refused if it cannot be written."""
        with self._held:
            with _refusing(self.root) if self._is_given else self.unless_unwritable():
                self._begin()
            yield

    @contextlib.contextmanager
    def unless_unwritable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self.has_failed:
                warn(
                    "not_saved",
                    "Progress cannot be saved in {place} ({error}). The job runs on, but a kill "
                    "would lose it. Set STABLEWM_HOME or out to a place that can be written.",
                    place=self.root,
                    error=error,
                )
            self.has_failed = True

    def earlier_logs(self, cell: Cell, is_vouched: bool) -> list[Path]:
        paths = [path for job in self._earlier if (path := log_path(job, cell)).exists()]
        return paths + migrations.earlier_logs(self.root, *cell[:3], is_vouched and self.keeps)

    def path_for(self, cell: Cell, replaced: Path | None) -> Path:
        """Of this job's log. ``replaced`` is an earlier one that it makes needless."""
        return log_path(self.job, cell)

    def new_dataset(self, cell: Cell) -> str:
        """A name in ``DATASETS`` that tells a person whose episodes it holds."""
        label = re.sub(r"[^A-Za-z0-9]+", "-", cell.label).strip("-")[:120] or "episodes"
        return f"{label}.{digest(cell)}-{self.job.name[-8:]}.h5"

    @cached_property
    def is_alone(self) -> bool:
        """Only then may it add to an earlier job's datasets. Of two, the later sees the other."""
        return not self._others_running()

    def is_running(self, log: Path) -> bool:
        """Whether its job is. A disk without locks cannot tell, and reading does no harm."""
        try:
            with _locked(self._job_of(log), _PATIENCE):
                return False
        except OSError as error:
            return isinstance(error, locks.BusyError)

    def publish(self, cells: list[Cell], listed: list[str]) -> None:
        """Make this job's result the folder's, unless a later job has begun."""
        if self.keeps and not (self._is_published and self._newest() not in (None, self.job)):
            self._is_published = True
            index = vars(Index(self.job.name, cells, listed))
            with self.unless_unwritable():
                stamped = {"format": _FORMAT, "version": _FORMAT_VERSION, **index}
                write_atomically(self.root / _INDEX, json.dumps(stamped) + "\n")
                if not self._reports and (self.root / "report.json").is_file():
                    from stable_world.pages.report import move_comparison  # Slow to import.

                    move_comparison(self.root, self.root / f"earlier-report-{self.job.name[-8:]}")

    def withdraw(self) -> None:
        """The folder is to hold a report of episodes that are not kept, and no older result."""
        with contextlib.suppress(UsageError):  # A file of the user's stays.
            if self._newest():
                (self.root / _INDEX).unlink()

    def finish(self, replaced: Set[Path]) -> None:
        """Remove what this job has made needless, and what has been abandoned."""
        if self.keeps and self.has_failed:
            return
        for job in set(map(self._job_of, replaced)) - {self.job}:
            logs = {*job.rglob(_LOGS)} if job.is_dir() else {job}
            # A job that has more than this one took may yet carry on, and then needs it all.
            if logs <= replaced:
                _remove(job, job)
            elif self.keeps:
                _remove(job, *(logs & replaced))
        oldest = -math.inf if self._is_given else time.time() - ABANDONED_DAYS * 24 * 3600
        for job in filter(_holds_only_logs, self._earlier):
            with contextlib.suppress(OSError):
                if all(each.stat().st_mtime < oldest for each in job.glob(_LOGS)):
                    _remove(job, job)
        if not self.keeps:
            _delete(self.job)
        self._remove_unused_datasets()

    def _begin(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        if self.keeps:
            self._newest()  # Refuses a file of that name that is not ours.
        kinds = _KINDS if self.keeps else ["progress"]
        self._earlier = [job for kind in kinds for job in self.root.glob(f"{kind}-{_TOKEN}/")]
        self._held.enter_context(_locked(self.job))
        self.job.mkdir()
        self._held.callback(_delete_if_empty, self.job)

    def _newest(self) -> Path | None:
        """The job that the index names."""
        return self.root / Index.read(self.root).job if (self.root / _INDEX).exists() else None

    def _remove_unused_datasets(self) -> None:
        """Those that no log names, unless a job that still runs has made them."""
        files = [*(self.root / DATASETS).glob(f"*.{_TOKEN * 2}-{_TOKEN}.h5")]
        running = {job.name[-8:] for job in self._others_running()} if files else ()
        if files := [path for path in files if path.stem[-8:] not in running]:
            with contextlib.suppress(
                UsageError, OSError
            ):  # A log that cannot be read may name any.
                named = {Head.read(log).dataset for log in self.root.glob(f"*-{_TOKEN}/{_LOGS}")}
                for path in (each for each in files if each.name not in named):
                    _delete(path)
                    _delete(journal_path(path))
                _delete_if_empty(self.root / DATASETS)

    def _others_running(self) -> list[Path]:
        jobs = (each for kind in _KINDS for each in self.root.glob(f"{kind}-{_TOKEN}/"))
        return [job for job in jobs if job != self.job and self.is_running(job)]

    def _job_of(self, log: Path) -> Path:
        return self.root / log.relative_to(self.root).parts[0]


class FileStore(Store):
    """The file of one cell's log. If another job's is there, this one's lies beside it."""

    def earlier_logs(self, cell: Cell, is_vouched: bool) -> list[Path]:
        beside = f"{glob.escape(self.root.stem)}-{_TOKEN}{glob.escape(self.root.suffix)}"
        return [path for path in (self.root, *self.root.parent.glob(beside)) if path.is_file()]

    def path_for(self, cell: Cell, replaced: Path | None) -> Path:
        self.job = self.root.with_stem(f"{self.root.stem}-{secrets.token_hex(4)}")
        if replaced or not self.root.exists():
            with contextlib.suppress(OSError):  # Another job has it.
                self._held.enter_context(_locked(replaced or self.root))
                self.job = replaced or self.root
                return self.job
        with _refusing(self.root):
            self._held.enter_context(_locked(self.job))
        return self.job

    def _begin(self) -> None:
        self.root.parent.mkdir(parents=True, exist_ok=True)

    def _job_of(self, log: Path) -> Path:
        return log


@contextlib.contextmanager
def _refusing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"{place} cannot be written ({cause}). Give another folder.") from error


def _locked(job: Path, patience: float = 0) -> contextlib.AbstractContextManager[None]:
    return locks.held(job.with_name(f".{job.name}.lock"), job, patience)


def _remove(job: Path, *paths: Path) -> None:
    """Unless the job is running."""
    with contextlib.suppress(OSError), _locked(job):
        for path in paths:
            _delete(path)


def _holds_only_logs(folder: Path) -> bool:
    """A folder of the user's, named by a date, has a name like a job's."""
    return all(each.match(_LOGS) or each.match(".drafts-*") for each in folder.glob("*"))


def _delete_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
