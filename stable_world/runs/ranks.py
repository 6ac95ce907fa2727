"""The ranks of a ``torch.distributed`` job that keep one run. Rank 0 leads, and writes the folder.

They talk through the job's key-value store. A collective would hang a program in which only one
rank makes a Logger.
"""

import itertools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from torch import distributed

from stable_world.errors import UsageError
from stable_world.quirks.torch import job_store

#: How long a rank waits for rank 0's Logger, and rank 0 for the others' part of a checkpoint.
PATIENCE = timedelta(minutes=5)
#: How long rank 0's first save waits to learn whether the others make a Logger at all.
GRACE = timedelta(seconds=5)
_loggers_made = itertools.count()


def rank_and_size() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


class Ranks:
    """One Logger's place among them. A Logger with a folder of its own is rank 0 of 1."""

    def __init__(self, log_dir: Path) -> None:
        self.rank, self.size = rank_and_size()
        self._folder, self._saves = str(log_dir), 0
        if self.size == 1:
            return
        # torchrun's store outlives a restart of its workers.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = distributed.PrefixStore(
            f"stable_world/{attempt}/{next(_loggers_made)}",
            job_store(),
        )
        self._store.set(f"folder/{self.rank}", self._folder)
        if self.rank and not (self._arrive(["folder/0"], PATIENCE) and self._shares_folder(0)):
            self.rank, self.size = 0, 1

    @contextmanager
    def telling(self, event: str) -> Iterator[None]:
        """Let other ranks ``hear`` how the block went."""
        fault = ""
        try:
            yield
        except BaseException as error:
            fault = f"Rank {self.rank} failed: {error!r}"
            raise
        finally:
            if self.size > 1:
                self._store.set(f"{event}/{self.rank}", fault)

    def hear(self, event: str, rank: int = 0) -> None:
        if fault := self._store.get(f"{event}/{rank}").decode():
            raise UsageError(fault)

    @contextmanager
    def leading_save(self, name: str) -> Iterator[Callable[[Path], None]]:
        """Gives a function that has the other ranks write their part into a draft of ``name``."""
        save, others = self._next_save(), self._others()

        def gather(draft: Path) -> None:
            if not others:
                return
            self._store.set(f"{save}/draft", json.dumps([name, str(draft), others]))
            if not self._arrive([f"{save}/{rank}" for rank in others], PATIENCE):
                raise UsageError(
                    f"Rank 0 waited {PATIENCE} for the other ranks to save {name!r}. Every rank "
                    "that makes the Logger must call save_checkpoint, since each has generators "
                    "of its own."
                )
            for rank in others:
                self.hear(save, rank)

        with self.telling(save):
            try:
                yield gather
            finally:
                if self.size > 1:  # Frees those who wait for a draft that will not come.
                    self._store.set(f"{save}/draft", json.dumps([name, "", []]))

    def follow_save(self, name: str, write: Callable[[Path], None]) -> None:
        """Write this rank's part when rank 0 asks, and wait until the checkpoint is in place."""
        save = self._next_save()
        leaders, draft, asked = json.loads(self._store.get(f"{save}/draft"))
        with self.telling(save):
            if leaders != name:
                raise UsageError(
                    f"Rank 0 saves {leaders!r}, and rank {self.rank} saves {name!r}. Call "
                    "save_checkpoint on every rank, at the same step."
                )
            if self.rank in asked:
                write(Path(draft))
        self.hear(save)

    def _next_save(self) -> str:
        self._saves += 1
        return f"save {self._saves}"

    def _others(self) -> list[int]:
        keys = {rank: f"folder/{rank}" for rank in range(1, self.size)}
        if keys and self._saves == 1:
            self._arrive(list(keys.values()), GRACE)
        return [r for r, key in keys.items() if self._store.check([key]) and self._shares_folder(r)]

    def _shares_folder(self, rank: int) -> bool:
        return self._store.get(f"folder/{rank}").decode() == self._folder

    def _arrive(self, keys: list[str], within: timedelta) -> bool:
        try:
            self._store.wait(keys, within)
        except RuntimeError:  # Each kind of store raises another subclass.
            return False
        return True
