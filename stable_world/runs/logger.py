"""A training run's folder: its checkpoints, metrics and videos."""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import shutil
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

from stable_world.core.files import PathLike, check_version, read_json, staged, write_atomically
from stable_world.core.plain import Json
from stable_world.core.seeding import preserved_global_generators
from stable_world.core.validation import validated
from stable_world.data.clips import resumed_runs
from stable_world.data.commits import locks
from stable_world.errors import NotFoundError, UsageError, unknown_name, whole_number
from stable_world.notices import warn
from stable_world.provenance.positions import TrainingRun
from stable_world.provenance.settings import differences, digest, encode
from stable_world.runs import metrics
from stable_world.runs.checkpoints import Checkpoints
from stable_world.runs.config import plain_config
from stable_world.runs.files import VERSION, full_disk_named
from stable_world.runs.ranks import Ranks
from stable_world.runs.tracking import WandbRun, wandb_options

if TYPE_CHECKING:  # Only checkpoints need torch.
    import torch

    from stable_world.runs.settings import Pairs
    from stable_world.runs.training_state import Optimizers, Progress, Schedulers

MODES = ("train", "eval")


class Logger:
    """Keeps a training run in a folder, so that it can be killed at any moment and resumed.

    In a ``torch.distributed`` job, every rank makes the Logger, saves and loads. Each gets its own
    generators and ``extra`` back. The weights, optimizers, metrics and videos are those of rank 0.
    Only checkpoints need torch, so a JAX program can log its metrics and videos here.

    Args:
        cfg: A mapping, dataclass, OmegaConf config or argparse namespace, which is saved with each
            model. With a ``wandb`` section that names a ``project``, the run also goes to Weights &
            Biases.
        log_dir: The run's folder. It is made if need be.
        keep_last: How many numbered checkpoints to keep. By default, all. Named ones, such as
            "best", always stay.

    Raises:
        UsageError: Another process is logging to the folder, or JSON cannot hold the config.

    Example:
        >>> import torch
        >>> model = torch.nn.Linear(4, 2)
        >>> with sw.Logger({"lr": 0.1}, "run") as logger:
        ...     logger.log_dict({"loss": 0.5}, step=1)
        ...     checkpoint = logger.save_checkpoint(1, model, optimizer=None)
        >>> with sw.Logger({"lr": 0.1}, "run") as logger:
        ...     logger.load_last_training_state(model, optimizer=None).step
        1
        >>> sw.runs.read_metrics("run")
        [{'mode': 'train', 'step': 1, 'loss': 0.5}]
    """

    def __init__(self, cfg: Any, log_dir: PathLike, *, keep_last: int | None = None) -> None:
        self.config = plain_config(cfg)
        self.log_dir = Path(log_dir).expanduser().resolve()
        keep_last = None if keep_last is None else whole_number("keep_last", keep_last)
        options = wandb_options(self.config)
        self.wandb: WandbRun | None = None
        self._lock: _FolderLock | None = None
        self._closed = False
        self._rounds: TrainingRun | None = None
        self._ranks = Ranks(self.log_dir)
        if self._ranks.rank:
            self._ranks.hear("opened")
        else:
            with self._ranks.telling("opened"), full_disk_named(self.log_dir):
                self._open(keep_last, options)
        self._awaits_resume = self.has_checkpoint

    def _open(self, keep_last: int | None, options: dict[str, Json] | None) -> None:
        self._lock = _lock_folder(self.log_dir)
        try:
            run_id = _run_id(self.log_dir)
            self._rounds = TrainingRun({"id": run_id, "config": digest(self.config)})
            self._checkpoints = Checkpoints(self.last_checkpoint.parent, keep_last)
            self._metrics = metrics.MetricsFile(self.log_dir)
            if options:
                with preserved_global_generators():
                    prunes = keep_last is not None
                    self.wandb = WandbRun(options, self.config, self.log_dir, run_id, prunes)
        except BaseException:
            self._lock = None
            raise

    @property
    def last_checkpoint(self) -> Path:
        """The link ``checkpoints/last``."""
        return self.log_dir / "checkpoints" / "last"

    @property
    def has_checkpoint(self) -> bool:
        """Whether the folder has a checkpoint to resume from."""
        return self.last_checkpoint.exists()

    def save_checkpoint(
        self,
        step: int,
        model: torch.nn.Module,
        optimizer: Optimizers,
        scheduler: Schedulers = None,
        *,
        identifier: str | int | None = None,
        interaction_step: int | None = None,
        normalization: Mapping[str, Any] | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> Path:
        """Save a checkpoint, with the global generators, and make it the last.

        A kill at any moment leaves either this checkpoint or the one before as the last.

        Args:
            step: The number of updates done.
            model: The network. Put several in a ``torch.nn.ModuleDict``.
            optimizer, scheduler: Each is one object, a dict of them by name, or None.
            identifier: The checkpoint's name, such as "best". By default, the step.
            interaction_step: The number of env steps taken, for training that acts in envs.
            normalization: A policy's ``process``: by column, a ``Normalizer`` or a fitted
                ``StandardScaler``.
            extra: By name, objects with a ``state_dict``, torch or NumPy generators, and plain
                values.

        Returns:
            The folder ``checkpoints/<identifier>``.

        Raises:
            UsageError: The folder holds an earlier run that was not resumed, or a value could only
                be loaded by running code.
            OSError: The disk is full. The checkpoint before is still the last.
        """
        from stable_world.runs import pretrained, training_state

        self._check_writable(trains=True)
        step = whole_number("step", step, 0)
        if interaction_step is not None:
            interaction_step = whole_number("interaction_step", interaction_step, 0)
        name = f"{step:06d}" if identifier is None else str(identifier)

        def write_own(folder: Path) -> None:
            path = folder / training_state.rank_file(self._ranks.rank)
            with full_disk_named(self.log_dir):
                training_state.save(path, None, None, extra or {})

        if self._ranks.rank:
            self._ranks.follow_save(name, write_own)
            return self.last_checkpoint.with_name(name)

        def write(folder: Path) -> None:
            pretrained.save_pretrained(
                folder / pretrained.FOLDER, model, self.config, normalization
            )
            training_state.save(
                folder / training_state.FILE,
                optimizer,
                scheduler,
                extra or {},
                step=step,
                interaction_step=interaction_step,
                metric_rows=self._metrics.count,
                rounds=self._rounds.stands if self._rounds else {},
            )
            gather_ranks(folder)

        with self._ranks.leading_save(name) as gather_ranks, full_disk_named(self.log_dir):
            self._metrics.sync()
            checkpoint = self._checkpoints.save(name, step, write)
        if self.wandb:
            with preserved_global_generators():
                self.wandb.log_model(checkpoint / pretrained.FOLDER, name, step)
        return checkpoint

    def load_last_training_state(
        self,
        model: torch.nn.Module,
        optimizer: Optimizers,
        scheduler: Schedulers = None,
        *,
        extra: Mapping[str, Any] | None = None,
        allow_changes: bool = False,
    ) -> Progress:
        """Restore the saved objects and the global generators from the last checkpoint.

        Call it once everything is built, just before the loop. Metrics that were logged for later
        steps move to ``metrics.superseded.jsonl``.

        Args:
            model, optimizer, scheduler: As given to ``save_checkpoint``. They are filled in place.
            extra: The objects and generators of the saved ``extra``, which are filled in place too.
            allow_changes: Go on although the run would change: with the settings that the
                optimizers and schedulers were built with now, on the data that today's defaults
                give a run of an earlier release, or on one rank of several.

        Returns:
            The checkpoint's steps, and the plain values of its ``extra``.

        Raises:
            NotFoundError: There is no checkpoint.
            UsageError: The objects do not match those that were saved, a file is damaged, or the
                config changes a setting of an optimizer or a scheduler.
        """
        from stable_world.runs import pretrained, settings, training_state

        self._check_writable(trains=False)
        if not self.has_checkpoint:
            raise NotFoundError(
                f"There is no checkpoint in {self.log_dir}. Ask logger.has_checkpoint first."
            )
        if optimizer is not None and self._ranks.size < self._ranks.replicas and not allow_changes:
            raise UsageError(
                f"Only one of {self._ranks.replicas} ranks resumes {self.log_dir}, so the others "
                "would start anew, and their models drift apart. Make the Logger and load on every "
                "rank. If you send them the state yourself, pass allow_changes=True."
            )
        state = training_state.read_for_rank(
            self.last_checkpoint, self._ranks.rank, self._ranks.replicas
        )
        pairs = training_state.match(state, optimizer, scheduler, extra or {})
        saved = pretrained.load_pretrained(self.last_checkpoint)
        own = len(state["optimizer"]) + len(state["scheduler"])
        is_overruled = self._check_config(saved.config, pairs[:own], allow_changes)
        saved.load_into(model)
        if is_overruled:
            pairs[:own] = settings.kept(pairs[:own])
        progress = training_state.restore(state, pairs)
        if training_state.DATA_RULES not in state and not allow_changes:
            resumed_runs.loggers.add(self)
        if self._rounds:  # Only rank 0 has them.
            self._rounds.restore(state.get("rounds", {}))
            self._metrics.rewind(state["metric_rows"], progress.step)
        self._awaits_resume = False
        return progress

    def log_dict(
        self,
        values: Mapping[str, Any],
        step: int | None = None,
        mode: str = "train",
        custom_step_key: str | None = None,
    ) -> None:
        """Add a row to ``metrics.jsonl``.

        Args:
            values: Numbers, strings, one-element tensors and dicts of them, or an ``EvalResult``.
            step: The number of updates done. It may be left out with ``custom_step_key``.
            mode: "train" or "eval".
            custom_step_key: The entry to plot the others against, such as a count of env steps.

        Raises:
            UsageError: A value is not one number or string, or a "train" row is logged to an
                earlier run that was not resumed.
        """
        entries = metrics.scalars(values)
        if custom_step_key is not None:
            if custom_step_key not in entries:
                raise unknown_name("custom_step_key", custom_step_key, entries)
            if not isinstance(count := entries[custom_step_key], int | float):
                raise UsageError(f"The step {custom_step_key!r} must be a number, not {count!r}.")
        row = self._start_row(mode, step, needs_step=custom_step_key is None)
        for key in row.keys() & entries.keys():
            if row[key] != entries[key]:
                raise UsageError(
                    f"The entry {key!r} is {entries[key]!r}, but this row's {key} is {row[key]!r}. "
                    "Log it under another name."
                )
        if self._ranks.rank:
            return
        row |= entries
        self._metrics.append(row, custom_step_key or "step", redoes=not self._awaits_resume)
        if self.wandb:
            self.wandb.log(metrics.without_episodes(row), custom_step_key or "step")

    def log_video(
        self, video_path: PathLike, step: int, mode: str = "eval", *, name: str | None = None
    ) -> Path:
        """Copy a video to ``videos/`` and log it.

        Args:
            video_path: An mp4 or GIF file.
            step: The number of updates done.
            mode: "train" or "eval".
            name: What to log it as. By default, the file's name.

        Returns:
            The path of the copy.

        Raises:
            NotFoundError: There is no such file.
            UsageError: It is neither an mp4 nor a GIF file.
        """
        row = self._start_row(mode, step, needs_step=True)
        source = Path(video_path).expanduser()
        if not source.is_file():
            raise NotFoundError(f"There is no video file at {source}.")
        if source.suffix.lower() not in (".mp4", ".gif"):
            raise UsageError(f"{source} is not an .mp4 or .gif file, as World.record_video writes.")
        label = re.sub(r"[^\w.-]", "_", name or source.stem)
        copy = self.log_dir / "videos" / f"{mode}_{step:06d}_{label}{source.suffix.lower()}"
        if self._ranks.rank:
            return copy
        with full_disk_named(self.log_dir), staged(copy, is_locked=True) as draft:
            shutil.copyfile(source, draft)
        key = f"video/{label}"
        entry = {key: copy.relative_to(self.log_dir).as_posix()}
        self._metrics.append(row | entry, "step", redoes=not self._awaits_resume)
        if self.wandb:
            with preserved_global_generators():
                self.wandb.log_video(row, key, copy)
        return copy

    def close(self, *, failed: bool = False) -> None:
        """Finish the W&B run, and free the folder for another process. A ``with`` block does so.

        Args:
            failed: Mark the W&B run as failed.
        """
        if not self._closed:
            self._closed = True
            resumed_runs.loggers.discard(self)
            if self._rounds:
                self._rounds.close()
            self._lock = None
            if self.wandb:
                self.wandb.finish(failed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.close(failed=kind is not None)

    def _check_config(self, saved: Json, pairs: Pairs, allow_changes: bool) -> bool:
        """Whether the checkpoint would overrule a setting that the config has changed."""
        from stable_world.runs import settings

        configs = plain_config(saved), self.config
        changes = "; ".join(differences(*map(encode, configs)))
        overruled = "; ".join(settings.changed(pairs)) if changes else ""
        if changes and not allow_changes:
            problem = "The run in {folder} resumes with another config ({changes})"
            facts = {"folder": self.log_dir, "changes": changes}
            if overruled:
                raise UsageError(
                    f"{problem.format_map(facts)}, and its checkpoint has other settings "
                    f"({overruled}). Give the saved config, or pass allow_changes=True to go on "
                    "with the new ones."
                )
            warn("config_changed", f"{problem}.", **facts)
        return bool(overruled)

    def _start_row(self, mode: str, step: int | None, needs_step: bool) -> metrics.Row:
        if mode not in MODES:
            raise unknown_name("mode", mode, MODES)
        self._check_writable(trains=mode == "train")
        if step is None and not needs_step:
            return {"mode": mode}
        return {"mode": mode, "step": whole_number("step", step, 0)}

    def _check_writable(self, trains: bool) -> None:
        if self._closed:
            raise UsageError(f"The Logger of {self.log_dir} is closed. Make a new one.")
        if trains and self._awaits_resume:
            raise UsageError(
                f"{self.log_dir} holds the checkpoints of an earlier run. Call "
                "load_last_training_state to continue it, or give a new run another folder."
            )


class _FolderLock:
    """Held for as long as a Logger refers to it."""

    def __init__(self, log_dir: Path) -> None:
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        try:
            stack.enter_context(locks.held(log_dir / ".lock", log_dir))
        except locks.BusyError:
            raise UsageError(
                f"Another process is logging to {log_dir}. Give this run another folder. To share "
                "it in distributed training, make the Logger on every rank, right after "
                "torch.distributed.barrier()."
            ) from None


# One lock per process, so that running a notebook's cell again is not refused.
_folder_locks = weakref.WeakValueDictionary[tuple[int, Path], _FolderLock]()


def _lock_folder(log_dir: Path) -> _FolderLock:
    log_dir.mkdir(parents=True, exist_ok=True)
    key = os.getpid(), log_dir
    return _folder_locks.get(key) or _folder_locks.setdefault(key, _FolderLock(log_dir))


class _Description(TypedDict):
    id: str


def _run_id(log_dir: Path) -> str:
    """The run's lasting name, kept in ``run.json`` with the version of the folder's layout."""
    path = log_dir / "run.json"
    if not path.exists():
        write_atomically(path, json.dumps({"version": VERSION, "id": secrets.token_hex(6)}) + "\n")
    mend = "Delete it, and the run carries on under a new id."
    run = read_json(path, "run description")
    check_version(run.get("version") if isinstance(run, dict) else None, VERSION, path)
    return validated(run, _Description, f"run description {path}", mend)["id"]
