"""The ranks of a ``torch.distributed`` job that keep one run. Rank 0 leads, and writes the folder.

They talk through the job's key-value store. A collective would hang a program in which only one
rank makes a Logger.
"""

import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stable_world.errors import UsageError

#: Seconds that a Logger waits to learn whether any other rank makes one.
GRACE = 10.0
#: Seconds to wait for a rank that has to come: to a shared Logger, or with its part of a save.
PATIENCE = 300.0
_loggers_made = itertools.count()


def rank_and_size() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


class Ranks:
    """One Logger's place among them. Unless every rank names its folder, it is rank 0 of 1."""

    def __init__(self, log_dir: Path) -> None:
        self.rank, self.size = rank_and_size()
        #: How many ranks' states a checkpoint needs. One, if each rank has a run of its own.
        self.replicas = self.size
        self._saves = itertools.count()
        if self.size == 1:
            return
        from torch.distributed import PrefixStore

        from stable_world.quirks.torch import job_store

        # torchrun's store outlives a restart of its workers.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        prefix, folder = f"stable_world/{attempt}/{next(_loggers_made)}", str(log_dir)
        store = self._store = PrefixStore(prefix, job_store())
        store.add(folder, 1)
        store.set(f"folder/{self.rank}", folder)
        keys = [f"folder/{rank}" for rank in range(self.size)]
        # Once two ranks have named this folder, the rest are only late.
        met = self._arrive(keys, GRACE) or (
            store.add(folder, 0) > 1 and self._arrive(keys, PATIENCE)
        )
        agree = met and all(store.get(key).decode() == folder for key in keys)
        # The first rank to decide does so for all, so a late one never joins a lone Logger.
        if store.compare_set("shared", "", str(agree)) != b"True":
            self.rank, self.size, self.replicas = 0, 1, 1 if met else self.size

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
        save, others = f"save {next(self._saves)}", range(1, self.size)

        def gather(draft: Path) -> None:
            if not others:
                return
            self._store.set(f"{save}/draft", json.dumps([name, str(draft)]))
            if not self._arrive([f"{save}/{rank}" for rank in others], PATIENCE):
                raise UsageError(
                    f"Rank 0 waited {PATIENCE:g} s for the other ranks to save {name!r}. Every "
                    "rank that makes the Logger must call save_checkpoint, since each has "
                    "generators of its own."
                )
            for rank in others:
                self.hear(save, rank)

        with self.telling(save):
            try:
                yield gather
            finally:
                if self.size > 1:  # Frees those who wait for a draft that will not come.
                    self._store.set(f"{save}/draft", json.dumps([name, ""]))

    def follow_save(self, name: str, write: Callable[[Path], None]) -> None:
        """Write this rank's part when rank 0 asks, and wait until the checkpoint is in place."""
        save = f"save {next(self._saves)}"
        leaders, draft = json.loads(self._store.get(f"{save}/draft"))
        with self.telling(save):
            if leaders != name:
                raise UsageError(
                    f"Rank 0 saves {leaders!r}, and rank {self.rank} saves {name!r}. Call "
                    "save_checkpoint on every rank, at the same step."
                )
            if draft:
                write(Path(draft))
        self.hear(save)

    def _arrive(self, keys: list[str], seconds: float) -> bool:
        # Not the store's own wait, which prints errors when its time is up.
        deadline = time.monotonic() + seconds
        while not (arrived := self._store.check(keys)) and time.monotonic() < deadline:
            time.sleep(0.01)
        return arrived
