"""Checks the texts that a copy replaces against those that its source holds."""

import difflib
import re
from collections.abc import Collection, Mapping
from unicodedata import normalize

import numpy as np

from stable_world.data.reader import DatasetReader
from stable_world.data.schema import TEXT
from stable_world.data.writing.packs import to_column
from stable_world.errors import UsageError, unknown_name

#: For each column of text, the new text for each old one.
Relabel = Mapping[str, Mapping[str, str]]
#: Open X-Embodiment's datasets keep one of these beside the instruction.
_EMBEDDING = re.compile(r"(.*\.)?(natural_)?language_embedding")


def replacements(
    reader: DatasetReader, episodes: np.ndarray, relabel: Relabel, copied: Collection[str]
) -> dict[str, dict[str, str]]:
    """``relabel`` with the old texts as the file spells them. ``copied`` are the kept columns."""
    if not isinstance(relabel, Mapping) or not all(map(_maps_texts, relabel.values())):
        raise UsageError(
            "relabel maps a column to its old and new texts, as in {'task': {'opn': 'open'}}, not "
            f"{relabel!r}."
        )
    texts = [name for name in copied if reader.kinds[name].dtype == TEXT]
    for name, new in relabel.items():
        if name not in texts:
            raise unknown_name("column of text in the copy:", name, texts)
        to_column(name, ["", *new.values()])  # Refuses what no file can hold.
        inputs = reader.metadata.get("added_columns", {})
        stale = [key for key in copied if name in inputs.get(key, ())]
        if stale := stale + [key for key in copied if name == "task" and _EMBEDDING.fullmatch(key)]:
            raise UsageError(
                f"{stale[0]!r} was computed from the old texts of {name!r}. Leave it out with "
                f"skip_keys={stale}, and make it again with add_column."
            )
    return {name: _as_spelt(reader, episodes, name, new) for name, new in relabel.items()}


def relabelled(texts: np.ndarray, present: np.ndarray, new: Mapping[str, str]) -> np.ndarray:
    """An absent row stays empty, or goes on repeating the row before."""
    changed = np.frompyfunc(lambda text: new.get(text, text), 1, 1)(texts)
    return np.where(((texts != "").T | present).T, changed, texts)


def _maps_texts(given: object) -> bool:
    return isinstance(given, Mapping) and all(isinstance(t, str) for p in given.items() for t in p)


def _as_spelt(
    reader: DatasetReader, episodes: np.ndarray, name: str, new: Mapping[str, str]
) -> dict[str, str]:
    """An accent may be one character or two, and looks the same."""
    wanted = {normalize("NFC", old): str(text) for old, text in new.items()}
    held: dict[str, str] = {}
    # One mapping serves each part of a dataset, so an old text may be in another episode.
    for part in episodes, np.setdiff1d(np.arange(len(reader.lengths)), episodes):
        for rows, block in reader.blocks(name, reader.rows_of(part)):
            found = set(block[reader.present(name, rows)].flat)
            held |= {text: normalize("NFC", text) for text in found}
        if not (missing := sorted(wanted.keys() - held.values())):
            return {text: wanted[plain] for text, plain in sorted(held.items()) if plain in wanted}
    nearest = ", ".join(map(repr, difflib.get_close_matches(missing[0], list(held), cutoff=0)))
    raise UsageError(
        f"No {name!r} of {reader.path} is {missing[0]!r}. The nearest are {nearest}. Give the "
        "whole text, as it is stored."
    )
