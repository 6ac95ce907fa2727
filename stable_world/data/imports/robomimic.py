"""robomimic, MimicGen, RoboCasa and LIBERO: a group ``data/demo_N`` for each episode."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import h5py

from stable_world.core.episode import Row
from stable_world.core.files import natural, parse_json
from stable_world.data.imports import arrays
from stable_world.data.imports.source import Column, Episode, Source, with_cameras
from stable_world.provenance.records import Run

_COLUMNS = {
    "actions": Column("action"),
    "states": Column("state"),
    "rewards": Column("reward", "outcome"),
    # It marks each successful step, the last step, or both, as the file's maker chose.
    "dones": Column("done", "outcome"),
}
_LIBERO_NOTES = (
    "Frames are upside down, as the file has them.",
    "LIBERO stores each action beside the observation that followed it, and rows stay as they are.",
)
_JSON = ("env_args", "env_info", "problem_info")


def recognises(path: Path) -> bool:
    for name in arrays.hdf5_files(path)[:1]:
        with h5py.File(name) as file:
            return bool(_demos(file))
    return False


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Source]:
    demos: list[tuple[Path, str]] = []
    steps, splits, is_libero = 0, set[str](), False
    columns: dict[str, Column] = {}
    for name in arrays.hdf5_files(path):
        with arrays.open_hdf5(name) as file:
            own = sorted(_demos(file), key=natural)
            demos += [(name, demo) for demo in own]
            steps += sum(len(file["data"][demo]["actions"]) for demo in own)
            splits.update(file.get("mask", ()))
            is_libero |= file["data"].attrs.get("macros_image_convention") == "opengl"
            for demo in own[:1]:
                columns |= _columns(file["data"][demo])

    with contextlib.ExitStack() as current:

        @functools.lru_cache(1)
        def shared(name: Path) -> tuple[h5py.Group, Row, dict[str, set[str]]]:
            current.close()
            file = current.enter_context(arrays.open_hdf5(name))
            about = arrays.attributes_of(file["data"])
            about |= {k: parse_json(about[k], f"{k} of {name}") for k in _JSON if k in about}
            masks = file.get("mask", {}).items()
            return file["data"], about, {key: set(arrays.as_text(m[:])) for key, m in masks}

        def read(number: int, skipped: Collection[str]) -> Episode:
            name, demo = demos[number]
            data, about, masks = shared(name)
            length = len(data[demo]["actions"])
            rows, start = arrays.split_by_length(arrays.datasets_in(data[demo]), length)
            arrays.check_lengths(rows, length, skipped, f"{demo} in {name}")
            start |= arrays.attributes_of(data[demo])
            start.pop("num_samples", None)
            labels: Row = {f"split.{key}": demo in masks.get(key, ()) for key in sorted(splits)}
            own = parse_json(start.get("ep_meta", "{}"), f"ep_meta of {demo} in {name}")
            if task := own.get("lang") or _instruction(about):
                labels["task"] = task
            origin = Run(about=about)
            if fps := about.get("env_args", {}).get("env_kwargs", {}).get("control_freq"):
                origin["fps"] = fps
            steps = arrays.steps_of(rows, range(length), skipped)
            return Episode(steps, origin, labels=labels, start=start)

        yield Source(path.name, len(demos), steps, columns, read, _LIBERO_NOTES * is_libero)


def _demos(file: h5py.File) -> list[str]:
    data = file.get("data")
    names = data if isinstance(data, h5py.Group) else ()
    return [name for name in names if re.fullmatch(r"demo_\d+", name)]


def _columns(demo: h5py.Group) -> dict[str, Column]:
    datasets = arrays.datasets_in(demo)
    columns = {name: column for name, column in _COLUMNS.items() if name in datasets}
    for name in filter(lambda name: name.startswith("obs/"), datasets):
        key, codec = name.removeprefix("obs/"), arrays.codec_of(datasets[name])
        columns[name] = Column(re.sub("_(image|rgb)$", "", key) if codec else key, codec=codec)
        if f"next_{name}" in datasets:
            columns[f"next_{name}"] = Column(name, "next", codec)
    others = [*datasets, *(name for name in demo.attrs if name != "num_samples")]
    return with_cameras(columns) | {name: Column(name) for name in others if name not in columns}


def _instruction(about: Mapping[str, Row]) -> str:
    libero = about.get("problem_info", {}).get("language_instruction", "")
    # LIBERO's own readers join a list, and strip quotes.
    return "".join(libero).strip('"') or about.get("env_args", {}).get("lang") or ""
