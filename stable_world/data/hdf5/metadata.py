"""A dataset's format version and settings, which are attributes of the file.

The settings are lines of JSON: one for the file, and one for each run with what sets it apart from
the run before. The text is cut into attributes of one size, so that a commit rewrites only the last
in place. docs/format.md has the layout.
"""

import json
import zlib
from collections.abc import Mapping
from typing import NamedTuple, Required, TypedDict, cast

import h5py
import numpy as np

from stable_world.errors import DatasetError
from stable_world.provenance.records import EnvRecord, FailedEpisode, LoggerRecord, Run

FORMAT_VERSION = 2
VERSION_ATTRIBUTE = "stable_world_format"
#: The text's length and checksum. In version 1, all the settings as one JSON string.
METADATA_ATTRIBUTE = "stable_world_metadata"
_PART_BYTES = 4096


class Metadata(TypedDict, total=False):
    """It is empty for another library's file."""

    format_version: int
    runs: list[Run]
    #: The inputs of each column that ``add_column`` made.
    added_columns: dict[str, list[str]]
    #: The identity of each one's function and inputs.
    added_by: dict[str, dict[str, str | None]]


class _CheckedRun(TypedDict, total=False):
    """What is computed with. The rest is only compared or shown, and bars no file from opening."""

    first_episode: Required[int]
    episodes: int
    seed: int | list[int] | None
    env: EnvRecord
    skip_keys: list[str]
    action_dtypes: dict[str, str]
    errors: list[FailedEpisode]
    rejected: int
    steps: int
    round: int
    base_seed: int
    logger: LoggerRecord | None
    identity: dict[str, str | None]


class _Checked(TypedDict, total=False):
    runs: Required[list[_CheckedRun]]
    added_by: dict[str, dict[str, str | None]]
    added_columns: dict[str, list[str]]


def read_metadata(file: h5py.File, path: object) -> Metadata:
    """The file's metadata with its ``format_version``; empty for another library's file."""
    import msgspec  # Workers read no such file.

    try:
        if VERSION_ATTRIBUTE not in file.attrs:
            return {}
        version = file.attrs[VERSION_ATTRIBUTE]
        if isinstance(version, np.integer) and 1 <= version <= FORMAT_VERSION:
            stored = file.attrs[METADATA_ATTRIBUTE]
            metadata = json.loads(stored) if version == 1 else _decode(_read_text(file))
            msgspec.convert(metadata, _Checked)
            return cast(Metadata, {"format_version": int(version)} | metadata)
    except (KeyError, TypeError, ValueError, OSError, RuntimeError, msgspec.MsgspecError) as error:
        raise DatasetError(
            f"The attribute {METADATA_ATTRIBUTE!r} of {path} is damaged ({error!r}). Copy the "
            "file again."
        ) from error
    raise DatasetError(
        f"{path} has format version {version}, and this release reads up to version "
        f"{FORMAT_VERSION}. Upgrade stable-world to open a newer file."
    )


class _Edit(NamedTuple):
    """The text from this run on. Run -1 is the file's own line."""

    run: int
    start: int
    text: bytes


class MetadataLog:
    """The metadata of a file that is being written.

    Of the stored runs only the last may be changed or dropped. Others are not looked at again.
    """

    def __init__(self, file: h5py.File, stored: Metadata | None = None) -> None:
        self._file = file
        self._is_current = stored is not None and stored["format_version"] == FORMAT_VERSION
        self._text = bytearray(_read_text(file) if self._is_current else b"")
        self._runs = 0
        if stored and self._is_current:
            self._runs = len(stored["runs"])
        elif stored:
            self._take(self._edit(stored))
        #: How much of the text has the checksum beside it.
        self._summed = (0, 0)

    def differs(self, metadata: Metadata) -> bool:
        edit = self._edit(metadata)
        return self._text[edit.start :] != edit.text

    def write(self, metadata: Metadata) -> None:
        attributes, edit, old_parts = self._file.attrs, self._edit(metadata), _parts(self._text)
        if self._is_current and self._text[edit.start :] == edit.text:
            return
        self._take(edit)
        if not self._is_current:
            edit, old_parts, self._is_current = _Edit(-1, 0, b""), 0, True
            attributes[VERSION_ATTRIBUTE] = FORMAT_VERSION
            attributes[METADATA_ATTRIBUTE] = np.zeros(2, np.int64)
        for number in range(edit.start // _PART_BYTES, _parts(self._text)):
            part = bytes(self._text[number * _PART_BYTES : (number + 1) * _PART_BYTES])
            attributes.modify(_part_name(number), np.array(part, f"S{_PART_BYTES}"))
        for number in range(_parts(self._text), old_parts):
            del attributes[_part_name(number)]
        length, checksum = self._summed if self._summed[0] <= edit.start else (0, 0)
        self._summed = edit.start, zlib.crc32(self._text[length : edit.start], checksum)
        checksum = zlib.crc32(self._text[edit.start :], self._summed[1])
        attributes.modify(METADATA_ATTRIBUTE, np.array([len(self._text), checksum], np.int64))

    def _edit(self, metadata: Metadata) -> _Edit:
        runs = metadata["runs"]
        head = _line({k: v for k, v in metadata.items() if k not in ("format_version", "runs")})
        first = min(self._runs, len(runs)) - 1 if self._text.startswith(head) else -1
        lines = b"".join(
            _run_line(runs[number], runs[number - 1] if number else {})
            for number in range(max(first, 0), len(runs))
        )
        if first < 0:
            return _Edit(first, 0, head + lines)
        start = len(self._text)
        for _ in range(first, self._runs):
            start = self._text.rfind(b"\n", 0, start - 1) + 1
        return _Edit(first, start, lines)

    def _take(self, edit: _Edit) -> None:
        self._text[edit.start :] = edit.text
        self._runs = edit.run + edit.text.count(b"\n")


def _read_text(file: h5py.File) -> bytes:
    length, checksum = file.attrs[METADATA_ATTRIBUTE].tolist()
    part, parts = np.empty((), f"S{_PART_BYTES}"), []
    form = h5py.h5t.py_create(part.dtype)
    for number in range(-(-length // _PART_BYTES)):  # ``attrs`` takes ten times as long.
        attribute = h5py.h5a.open(file.id, _part_name(number).encode())
        if attribute.shape != ():
            raise ValueError("a part is no single text")
        attribute.read(part, form)
        parts.append(part.item())
    text = b"".join(parts)
    if (len(text), zlib.crc32(text)) != (length, checksum):
        raise ValueError("its checksum is wrong")
    return text


def _decode(text: bytes) -> dict[str, object]:
    head, *lines = json.loads(b"[%s]" % text.rstrip().replace(b"\n", b","))
    runs = []
    run: dict[str, object] = {}
    for changed, *dropped in lines:
        run = run | changed
        for key in dropped:
            del run[key]
        runs.append(run)
    return {**head, "runs": runs}


def _run_line(run: Mapping[str, object], previous: Mapping[str, object]) -> bytes:
    # Compared as text, since 1, 1.0 and True are equal.
    shared = run.keys() & previous.keys()
    alike = {k for k in shared if run[k] is previous[k] or _line(run[k]) == _line(previous[k])}
    changed = {key: value for key, value in run.items() if key not in alike}
    return _line([changed, *(key for key in previous if key not in run)])


def _line(value: object) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def _parts(text: bytearray) -> int:
    return -(-len(text) // _PART_BYTES)


def _part_name(number: int) -> str:
    return f"{METADATA_ATTRIBUTE}.{number}"
