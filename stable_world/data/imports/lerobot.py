"""LeRobot's formats 2.0, 2.1 and 3.0: Parquet tables, MP4 videos, and JSON that describes them."""

import contextlib
import functools
import itertools
import json
import math
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from stable_world.core.episode import Row
from stable_world.core.files import parse_json, read_json
from stable_world.core.plain import Json
from stable_world.data.imports.arrays import JPEG_START
from stable_world.data.imports.source import Column, Episode, Source, with_cameras
from stable_world.data.schema import Codec
from stable_world.errors import DatasetError, NotFoundError, import_extra
from stable_world.provenance.records import Run
from stable_world.quirks.lerobot import NEXT, key_of

if TYPE_CHECKING:
    from av import VideoFrame
    from pyarrow.parquet import ParquetFile

INFO = "meta/info.json"
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_INDICES = ("index", "episode_index", "task_index")
#: Its "done" marks an episode's end, whatever the cause.
_OUTCOMES = {name: key for key, name in NEXT.items()} | {"next.done": "done"}
_ROWS_AT_ONCE = 32
_DEPTH_LEVELS = 4095


class _Video(msgspec.Struct, rename=lambda name: f"video.{name}"):
    """Depth in a video has 12 bits, for this range of metres."""

    depth_min: float = 0.01
    depth_max: float = 10.0
    shift: float = 3.5
    use_log: bool = True


@dataclass(frozen=True)
class _Feature:
    dtype: str
    names: object = None
    info: dict[str, object] | None = None
    video_info: dict[str, object] | None = None

    @property
    def is_depth(self) -> bool:
        said = (self.video_info or {}) | (self.info or {})
        return bool(said.get("is_depth_map") or said.get("video.is_depth_map"))

    @property
    def is_picture(self) -> bool:
        return self.dtype in ("image", "video")

    @property
    def parts(self) -> list[str]:
        """Older datasets group them, as in {"motors": [...]}."""
        groups = self.names.values() if isinstance(self.names, dict) else [self.names]
        names = [str(name) for group in groups if isinstance(group, list) for name in group]
        return [] if self.is_picture else names


@dataclass(frozen=True)
class _Info:
    codebase_version: str
    fps: int | float
    features: dict[str, _Feature]
    data_path: str
    total_episodes: int
    video_path: str | None = None
    chunks_size: int = 1000
    robot_type: str | None = None
    splits: dict[str, str] | None = None


@dataclass(frozen=True)
class _Place:
    """Where an episode lies: its table, and each camera's file with the second of its start."""

    index: int
    length: int
    table: Path
    videos: dict[str, tuple[Path, float]]


def recognises(path: Path) -> bool:
    return (path / INFO).is_file()


@contextlib.contextmanager
def opened(path: Path, *, literal: bool = False) -> Iterator[Source]:
    """With ``literal``, as ``import_lerobot`` reads it: values stay on their rows."""
    stated = read_json(_file(path, INFO), "LeRobot description")
    if stated.get("codebase_version") not in _VERSIONS:
        raise DatasetError(
            f"{path} has LeRobot's format {stated.get('codebase_version')}, and this release reads "
            f"{', '.join(_VERSIONS)}. Convert it with LeRobot's script."
        )
    info = msgspec.convert(stated, _Info)
    tasks, places = _read_meta(path, info)
    origin = Run(about=stated, fps=info.fps, robot=info.robot_type)
    splits = {} if literal else _splits(info)
    has_two_names = literal and "action" not in info.features and "actions" in info.features

    @functools.cache
    def check_videos(skipped: frozenset[str]) -> None:
        for place in places:
            for name, (video, _) in place.videos.items():
                if name not in skipped and not video.is_file():
                    raise NotFoundError(
                        f"{path} lacks data: there is no {video}. Copy or download the whole "
                        f"folder, or leave the camera out with columns={{{name!r}: None}}."
                    )

    with contextlib.closing(_Tables()) as tables:

        def steps(place: _Place, skipped: Collection[str]) -> Iterator[Row]:
            with contextlib.ExitStack() as stack:
                films = {
                    name: stack.enter_context(contextlib.closing(_Film(*where, info.fps)))
                    for name, where in place.videos.items()
                    if name not in skipped
                }
                for stored in tables.rows(place):
                    step: Row = {"task": tasks[np.asarray(stored["task_index"]).item()]}
                    for name, feature in info.features.items():
                        if name in films:
                            frame = films[name].at(np.asarray(stored["timestamp"]).item())
                            step[name] = _picture(frame, feature)
                        elif name not in skipped and name not in _INDICES:
                            step[name] = _value(stored[name], feature.dtype)
                    yield step | ({"action": step["actions"]} if has_two_names else {})

        def read(number: int, skipped: Collection[str]) -> Episode:
            check_videos(frozenset(skipped))
            place = places[number]
            rows = steps(place, set(skipped) - {"seed"})
            first = next(rows)
            seed = int(np.asarray(first.get("seed", -1)).item())
            rest = (
                {n: v for n, v in row.items() if n != "seed"}
                for row in itertools.chain([first], rows)
            )
            labels = {f"split.{name}": place.index in span for name, span in splits.items()}
            return Episode(rest, origin, seed if seed >= 0 else None, labels)

        first_row = next(tables.rows(places[0])) if places and not literal else {}
        columns = _literal_columns(info) if literal else _columns(info, first_row)
        is_lossy = any(feature.dtype == "video" for feature in info.features.values())
        notes = [
            "Frames come from lossy video." + " They are stored as decoded." * literal
        ] * is_lossy
        total = sum(place.length for place in places)
        yield Source(path.name, len(places), total, columns, read, notes, is_aligned=literal)


def _keys(info: _Info) -> dict[str, str]:
    keys = {name: key_of(name) for name in info.features if name not in (*_INDICES, "seed")}
    return keys | {"frame_index": "step_idx"}


def _literal_columns(info: _Info) -> dict[str, Column]:
    keys = _keys(info)
    cameras = [name for name, each in info.features.items() if each.is_picture]
    cameras = [name for name in cameras if keys[name] != "goal"]
    if len(cameras) == 1:
        keys[cameras[0]] = "pixels"
    if len(set(keys.values())) < len(keys):
        keys |= {name: name for name in cameras}
    return {n: Column(keys[n], parts=f.parts) for n, f in info.features.items() if n in keys}


def _columns(info: _Info, first_row: Row) -> dict[str, Column]:
    keys, columns = _keys(info), dict[str, Column]()
    if "action" not in keys and "actions" in keys:
        keys["actions"] = "action"
    for name, feature in info.features.items():
        view = name.removeprefix("observation.").removeprefix("images.")
        if name in _OUTCOMES:
            columns[name] = Column(_OUTCOMES[name], "outcome")
        elif feature.is_depth:
            columns[name] = Column("depth" if view == "depth" else f"depth.{view}")
        elif feature.is_picture:
            stored = first_row[name]["bytes"] if first_row.get(name) else b""
            kept: Codec = "jpeg" if stored.startswith(JPEG_START) else "lossless"
            columns[name] = Column(view, codec="video" if feature.dtype == "video" else kept)
        elif name in keys:
            columns[name] = Column(keys[name], parts=feature.parts)
    return columns | with_cameras({n: c for n, c in columns.items() if keys[n] != "goal"})


def _splits(info: _Info) -> dict[str, range]:
    """None where all is "train", which LeRobot writes of every dataset."""
    spans = {name: range(*map(int, text.split(":"))) for name, text in (info.splits or {}).items()}
    return {} if spans == {"train": range(info.total_episodes)} else spans


def _read_meta(root: Path, info: _Info) -> tuple[dict[int, str], list[_Place]]:
    cameras = [name for name, feature in info.features.items() if feature.dtype == "video"]
    video_path, places = info.video_path or "", []
    if info.codebase_version.startswith("v2"):
        tasks = {row["task_index"]: row["task"] for row in _lines(root, "meta/tasks.jsonl")}
        for row in _lines(root, "meta/episodes.jsonl"):
            index = row["episode_index"]
            at = {"episode_index": index, "episode_chunk": index // info.chunks_size}
            videos = {
                n: (_inside(root, video_path.format(video_key=n, **at)), 0.0) for n in cameras
            }
            places.append(
                _Place(index, row["length"], _file(root, info.data_path.format(**at)), videos)
            )
    else:
        rows = _parquet(_file(root, "meta/tasks.parquet")).read().to_pylist()
        # pandas wrote the text as its index, which only some versions name.
        tasks = {row["task_index"]: row.get("task", row.get("__index_level_0__")) for row in rows}
        for file in sorted(root.glob("meta/episodes/*/*.parquet")):
            table = _parquet(file)
            names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
            for row in table.read(names).to_pylist():
                data = _file(root, _shard(info.data_path, row, "data"))
                files = {n: _inside(root, _shard(video_path, row, f"videos/{n}")) for n in cameras}
                videos = {n: (files[n], row[f"videos/{n}/from_timestamp"]) for n in cameras}
                places.append(_Place(row["episode_index"], row["length"], data, videos))
    if len(places) < info.total_episodes:
        raise NotFoundError(
            f"{root} lists {len(places)} of its {info.total_episodes} episodes in meta/episodes. "
            "Copy or download the whole folder."
        )
    return tasks, sorted(places, key=lambda place: place.index)


def _shard(pattern: str, row: Row, kind: str) -> str:
    at = {name: row[f"{kind}/{name}"] for name in ("chunk_index", "file_index")}
    return pattern.format(video_key=kind.removeprefix("videos/"), **at)


def _inside(root: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise DatasetError(f"{root / INFO} points outside its folder, to {name}. Mend that path.")
    return root / name


def _file(root: Path, name: str) -> Path:
    if not _inside(root, name).is_file():
        raise NotFoundError(
            f"{root} lacks data: it has no {name}. Copy or download the whole folder."
        )
    return root / name


def _lines(root: Path, name: str) -> list[Row]:
    lines = _file(root, name).read_bytes().splitlines()
    return [parse_json(line, f"line of {root / name}") for line in lines if line.strip()]


def _parquet(path: Path) -> "ParquetFile":
    return import_extra("pyarrow.parquet", "parquet").ParquetFile(path, buffer_size=2**20)


class _Tables:
    """Reads on through a table, which may hold many episodes."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._rows: Generator[Row] | None = None
        self._episodes, self._position = np.zeros(0, int), 0

    def rows(self, place: _Place) -> Iterator[Row]:
        if place.table != self._path:
            self.close()
            numbers = _parquet(place.table).read(["episode_index"]).column(0).to_numpy()
            self._path, self._episodes = place.table, numbers
        own = np.flatnonzero(self._episodes == place.index)
        if not 0 < len(own) == place.length:
            raise DatasetError(
                f"{place.table} has {len(own)} rows of episode {place.index}, where meta/episodes "
                f"says {place.length}. Copy or download the folder again."
            )
        if self._rows is None or own[0] < self._position:
            self._rows, self._position = self._all_rows(place.table), 0
        for number in own.tolist():
            skipped, self._position = number - self._position, number + 1
            yield next(itertools.islice(self._rows, skipped, None))

    @staticmethod
    def _all_rows(path: Path) -> Generator[Row]:
        with _parquet(path) as table:
            # Group by group, since Arrow keeps what it has read until a reader ends.
            for group in range(table.num_row_groups):
                for batch in table.iter_batches(_ROWS_AT_ONCE, [group], use_threads=False):
                    yield from batch.to_pylist()

    def close(self) -> None:
        if self._rows is not None:
            self._rows.close()
        self._rows = None


class _Film:
    """One episode's frames in a video, which are asked for in order."""

    def __init__(self, path: Path, start: float, fps: float) -> None:
        import av

        self._path, self._start, self._tolerance = path, start, 0.5 / fps
        # A stated format keeps FFmpeg from following a playlist.
        self._file = av.open(str(path), format="mp4")
        stream = self._file.streams.video[0]
        self._file.seek(int(start * av.time_base))
        self._frames = self._file.decode(stream)
        self._frame = next(self._frames, None)

    def at(self, seconds: float) -> "VideoFrame":
        wanted = self._start + seconds
        while self._frame is not None and self._frame.time < wanted - self._tolerance:
            self._frame = next(self._frames, None)
        if self._frame is None or self._frame.time > wanted + self._tolerance:
            raise DatasetError(
                f"{self._path} has no frame at {wanted:.3f} s. Copy or download it again."
            )
        return self._frame

    def close(self) -> None:
        self._file.close()


def _picture(frame: "VideoFrame", feature: _Feature) -> np.ndarray:
    if not feature.is_depth:
        return frame.to_ndarray(format="rgb24")
    said = feature.info or {}
    video = msgspec.convert(said, _Video)
    shift = video.shift if video.use_log else 0.0
    low, high = (
        math.log(end + shift) if video.use_log else end
        for end in (video.depth_min, video.depth_max)
    )
    levels = frame.to_ndarray(format="gray12le")
    scaled = (levels * ((high - low) / _DEPTH_LEVELS)).astype(np.float32) + low
    metres = (np.exp(scaled) - shift if video.use_log else scaled).clip(
        video.depth_min, video.depth_max
    )
    return metres if said.get("depth_unit") == "m" else np.rint(1000 * metres).astype(np.uint16)


def _value(stored: Json, dtype: str) -> object:
    if dtype == "language":
        return json.dumps(stored or [], ensure_ascii=False)
    if stored is None or dtype == "string":
        return stored
    return stored["bytes"] if isinstance(stored, dict) else np.array(stored, dtype)[()]
