"""Exports to Minari. Nothing is lost: frames are stored without JPEG."""

import contextlib
import io
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import h5py
import numpy as np
from gymnasium.envs.registration import EnvSpec

from stable_world.bridges.minari_spaces import action_space_of, gathered, observation_space_of
from stable_world.bridges.steps import Steps
from stable_world.core.episode import PRESENT, Row
from stable_world.core.files import drafted, put_in_place
from stable_world.core.overrides import environment
from stable_world.core.progress import ProgressBar
from stable_world.data.imports.layouts.minari import OURS, OUTCOMES, WHOLE
from stable_world.data.lineage import built_in_env, joined_runs
from stable_world.data.reader import DatasetReader, open_dataset
from stable_world.data.reset_options import options_of
from stable_world.data.schema import FINAL, NO_SEED, OWN_COLUMNS
from stable_world.errors import (
    DatasetError,
    UsageError,
    import_extra,
    name_list,
)
from stable_world.notices import warn
from stable_world.provenance.records import Run
from stable_world.provenance.settings import decode

if TYPE_CHECKING:
    from minari.data_collector import EpisodeBuffer

#: What an export hands on of the metadata of a dataset that came from Minari.
_HANDED_ON = (
    *("env_spec", "eval_env_spec", "ref_min_score", "ref_max_score", "num_episodes_average_score"),
    *("algorithm_name", "author", "author_email", "code_permalink", "description", "requirements"),
)


def export_minari(
    dataset: Any, dataset_id: str, *, env: str | EnvSpec | gym.Env | None = None, verbose: int = 1
) -> Path:
    """Write a dataset to Minari's folder, where it appears whole or not at all.

    Columns besides the observation, the action, the reward and the end flags become infos.

    Args:
        dataset: A dataset's name or path, or an open dataset or a split of one.
        dataset_id: The new Minari id, such as "lab/rooms-v0".
        env: An env, its id or its spec, for Minari's ``recover_environment``. It is not needed for
            a built-in env, or for data that came from Minari.
        verbose: 0 shows no progress.

    Returns:
        The new dataset's folder.

    Raises:
        UsageError: ``dataset_id`` is no Minari id.
        DatasetError: The id is taken, or the dataset lacks an observation or an action.
        MissingDependencyError: The ``minari`` extra is not installed.
    """
    minari = import_extra("minari", "minari")
    reader, episodes = open_dataset(dataset)
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise UsageError(f"{dataset_id!r} is not a Minari id, such as 'lab/rooms-v0'.") from None
    folder = Path(minari.storage.get_dataset_path(dataset_id))
    if folder.exists():
        raise DatasetError(f"Minari already has {dataset_id!r}, at {folder}. Use another id.")
    run, seeds = reader.run_of(episodes[0]), reader.seeds()
    observation_space, observed = observation_space_of(reader, run)
    action_space = action_space_of(reader, run)
    irregular = [key for key in OUTCOMES if key in reader.kinds and not _is_regular(reader, key)]
    if "truncated" in reader.kinds and not _all_end(reader):
        irregular.append("truncated")
    if env is None and (built_in := built_in_env(run)) and "action_repeat" not in run["env"]:
        env = gym.make(built_in[0], run.get("max_episode_steps"), **built_in[1])

    def buffers() -> Iterator["EpisodeBuffer"]:
        with ProgressBar("Exported", len(episodes), verbose) as bar:
            for episode in episodes:
                steps = Steps(reader, episode)
                columns = _columns(reader, steps)
                columns |= {key + WHOLE: columns[key] for key in irregular}
                outcomes = {
                    name: columns.pop(key, np.full(len(steps.rows), blank))[1:]
                    for key, (name, blank) in OUTCOMES.items()
                }
                # Minari's users find an episode's end by these flags.
                outcomes["truncations"] = outcomes["truncations"].copy()
                if not outcomes["terminations"][-1:].any():
                    outcomes["truncations"][-1:] = True
                actions = {key: columns.pop(key)[:-1] for key in reader.action_columns}
                yield minari.data_collector.EpisodeBuffer(
                    seed=None if seeds[episode] == NO_SEED else int(seeds[episode]),
                    options=_options(reader, episode),
                    observations=gathered(observation_space, observed, columns),
                    actions=gathered(action_space, "action", actions),
                    infos=columns,
                    **outcomes,
                )
                bar.update()

    with _staged(minari, dataset_id):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(is set to None|env_spec is None)")
            made = minari.create_dataset_from_buffers(
                dataset_id,
                buffers(),
                env=env,
                algorithm_name=run.get("policy", {}).get("name"),
                observation_space=observation_space,
                action_space=action_space,
                jpeg_encoding=False,
            )
        runs = joined_runs(((reader.run_of(e), int(seeds[e]), None) for e in episodes), ())
        lacks = [key for key in OUTCOMES if key not in reader.kinds]
        ours = {"runs": runs, "observed": observed, "lacks": lacks}
        made.storage.update_metadata(_handed_on(run, env is None) | {OURS: json.dumps(ours)})
    return folder


def _handed_on(run: Run, with_env: bool) -> Row:
    """An env's spec stays text here, since no file may choose code to run."""
    about = decode(run.get("about"), strict=False)
    if not isinstance(about, dict) or "minari_version" not in about:
        return {}
    kept = {
        k: about[k]
        for k in _HANDED_ON
        if about.get(k) is not None and (with_env or "spec" not in k)
    }
    people = [key for key in ("author", "author_email") if key in kept]
    return kept | {key: set(name_list(key, kept[key])) for key in people}


def _options(reader: DatasetReader, episode: int) -> Row | None:
    """The reset options, if Minari can hold them: it makes each an attribute in HDF5."""
    try:
        options = options_of(reader, episode)
        with h5py.File(io.BytesIO(), "w") as file:
            file.attrs.update({f"options{k}": v for k, v in _leaves(options or {})})
    except (TypeError, ValueError, OSError, RuntimeError) as error:
        words = "Minari cannot hold the reset options, so only an import gives them back: {error}"
        warn("options_not_exported", words, error=error)
        return None
    return options or None


def _leaves(options: Row, path: str = "") -> Iterator[tuple[str, object]]:
    for key, value in options.items():
        yield from (
            _leaves(value, f"{path}/{key}")
            if isinstance(value, dict)
            else [(f"{path}/{key}", value)]
        )


@contextlib.contextmanager
def _staged(minari: ModuleType, dataset_id: str) -> Iterator[None]:
    """Have Minari build the dataset in a hidden folder, so that a kill leaves no half of one."""
    place = minari.storage.get_dataset_path
    with drafted(place("export")) as staging:
        with environment(MINARI_DATASETS_PATH=str(staging)):
            yield
        namespace = minari.dataset.minari_dataset.parse_dataset_id(dataset_id)[0]
        if namespace and namespace not in minari.namespace.list_local_namespaces():
            minari.namespace.create_namespace(namespace)
        put_in_place(Path(staging, dataset_id), place(dataset_id))


def _columns(reader: DatasetReader, steps: Steps) -> Row:
    """All go into every episode, since Minari's users expect the same infos in each."""
    keys = [key for key in reader.kinds if key not in OWN_COLUMNS and not reader.is_mask(key)]
    columns = {key: steps.take(key) for key in keys}
    may_extend = any(key.startswith(FINAL + "action") for key in keys)
    for key in keys:
        if key + PRESENT in reader.kinds or (may_extend and key not in reader.action_columns):
            columns[key + PRESENT] = steps.present(key)
        if key.startswith(FINAL) and steps.is_extended:  # Its value is in its own column now.
            columns[key + PRESENT][:] = False
    return columns


def _all_end(reader: DatasetReader) -> bool:
    lasts = reader.offsets + reader.lengths - 1
    flags = [reader.take(key, lasts) for key in ("terminated", "truncated") if key in reader.kinds]
    return bool(np.any([each.reshape(len(lasts), -1).any(1) for each in flags], 0).all())


def _is_regular(reader: DatasetReader, key: str) -> bool:
    """Whether an import can tell the column's type and first rows without being told."""
    firsts, blank = reader.take(key, reader.offsets), np.asarray(OUTCOMES[key][1])
    is_alike = firsts.dtype == blank.dtype and firsts.ndim == 1
    return is_alike and np.array_equal(firsts, np.full(len(firsts), blank), equal_nan=True)
