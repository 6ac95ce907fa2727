"""Reads a CSV or TSV table with a row for each trial, as a spreadsheet saves it."""

import csv
import difflib
import io
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stable_world.comparison.scores import ONE_ENV, Scores, numbered
from stable_world.errors import NotFoundError, UsageError, unknown_name

COLUMNS = ("policy", "success", "score", "scenario", "task", "group", "run", "episode")
#: The headings may have this many rows of titles and notes above them.
MAX_TITLE_ROWS = 100
_MOST_NAMED = 20
_OUTCOMES = {
    **dict.fromkeys(("true", "yes", "y", "success", "pass", "✓", "✔"), 100.0),
    **dict.fromkeys(("false", "no", "n", "failure", "fail", "✗", "✘"), 0.0),
}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?%?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NO_VALUE = re.compile(r"(?i:nan|n/a)|#[A-Z/0]+[!?]|#N/A")
_SUMS = ("total", "totals", "subtotal", "grand total", "sum", "mean", "average", "overall")
#: By policy, then by run, then by scenario.
Trials = dict[str, list[dict[str, Scores]]]


@dataclass(frozen=True)
class _Table:
    path: Path
    separator: str
    headings: list[str]
    #: Where each column that we know is.
    places: dict[str, int]
    #: By the number that a spreadsheet shows beside the row.
    rows: dict[int, list[str]]

    @property
    def used(self) -> list[str]:
        return [name for name in self.places if name != "task" or "scenario" not in self.places]

    def error(self, row: int, cause: str) -> UsageError:
        return UsageError(f"Row {row} of {self.path}: {cause}")

    def cells(self, column: str) -> Iterator[tuple[int, str]]:
        place = self.places[column]
        return ((row, "".join(cells[place : place + 1])) for row, cells in self.rows.items())

    def gaps(self, columns: Iterable[str]) -> str:
        """Names the empty cells of these columns, if there are any."""
        empty = {name: [row for row, text in self.cells(name) if not text] for name in columns}
        return "; ".join(
            f"{self.headings[self.places[name]]!r} is empty in {named_rows(rows)}"
            for name, rows in empty.items()
            if rows
        )

    def uses(self) -> dict[str, str | None]:
        """What each heading is read as."""
        names = {self.places[name]: name if name in COLUMNS else "the metric" for name in self.used}
        return {heading: names.get(place) for place, heading in enumerate(self.headings) if heading}

    def names(self, column: str) -> list[str]:
        if column not in self.places:
            return [ONE_ENV] * len(self.rows)
        seen: dict[str, tuple[int, str]] = {}
        for row, text in self.cells(column):
            if _NO_VALUE.fullmatch(text):
                raise self.error(row, f"its {column} is {text!r}. Fill it in, or delete the row.")
            first, spelled = seen.setdefault(_folded(text), (row, text))
            if spelled != text:
                cause = f"its {column} is {text!a}, and that of row {first} is {spelled!a}."
                raise self.error(row, f"{cause} Spell them alike, or tell them further apart.")
        texts = [text for _, text in self.cells(column)]
        is_counted = column in ("run", "episode")  # A spreadsheet may write 1 as 01 or 1.00.
        return [re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", t) for t in texts] if is_counted else texts

    def outcomes(self) -> np.ndarray:
        found = []
        for row, text in self.cells("success"):
            value = _OUTCOMES.get(text.casefold(), 100 * _number(text))
            if value not in (0, 100) or _GROUPED.fullmatch(text):
                raise self.error(
                    row,
                    f"its success is {text!r}, and must be 1 or 0, yes or no, or true or false. "
                    "Each row is one trial, and partial credit goes in a column called score.",
                )
            found.append(value)
        return np.array(found)

    def numbers(self, column: str) -> np.ndarray:
        """NaN for an empty cell."""
        cells = {row: text for row, text in self.cells(column) if text}
        for row, text in cells.items():
            if not math.isfinite(_number(text)):
                mend = "Write a plain number, with no unit and no mark for thousands."
                raise self.error(row, f"its {column} is {text!r}. {mend}")
        # "1,250" may be a decimal or a thousand, unless the column's other numbers tell.
        plain = "".join(text for text in cells.values() if not _GROUPED.fullmatch(text))
        marks = {mark for mark in ".," if mark in plain} or set("." * (self.separator != ";"))
        for row, text in cells.items():
            if _GROUPED.fullmatch(text) and {text[-4]} != marks:
                mend = "Write thousands with no mark, and decimals with two or four digits."
                raise self.error(row, f"its {column} {text!r} may be a decimal or not. {mend}")
        percent = [row for row, text in cells.items() if text.endswith("%")]
        if percent and any(_number(t) for row, t in cells.items() if not t.endswith("%")):
            raise self.error(percent[0], f"its {column} is in percent, and others are not.")
        return np.array([_number(text) for _, text in self.cells(column)])


def read_trials(
    path: Path, columns: Mapping[str, str], wanted: str | None
) -> tuple[Trials, dict[str, str | None], list[str]]:
    """The trials, what each heading was read as, and warnings.

    ``wanted`` is the column that decides, if the user named one.
    """
    table = _read(path, _headings_of(columns, wanted))
    numeric = [name for name in table.places if name in ("score", wanted) and name != "success"]
    if gaps := table.gaps(name for name in table.used if name not in numeric):
        raise UsageError(f"In {path}, {gaps}. Fill in each, or delete a row that is no trial.")
    values = {"success": table.outcomes()} if "success" in table.places else {}
    values |= {column: table.numbers(column) for column in numeric}
    if wanted not in (None, *values) or not values:
        raise UsageError(
            f"{path} has no column {wanted or 'success or score'}, only "
            f"{', '.join(filter(None, table.headings))}. Name yours, as in "
            f"columns={{{wanted or 'success'!r}: 'Outcome'}} (--columns)."
        )
    scenarios = table.names("scenario" if "scenario" in table.places else "task")
    labels = zip(table.names("policy"), table.names("run"), scenarios, strict=True)
    rows, episodes, groups = list(table.rows), table.names("episode"), table.names("group")
    places: dict[tuple[str, str, str], list[int]] = {}
    seen: dict[tuple[str, ...], int] = {}
    group_of: dict[str, str] = {}
    for place, label in enumerate(labels):
        places.setdefault(label, []).append(place)
        row, scenario = rows[place], label[2]
        if episodes[place] and (first := seen.setdefault((*label, episodes[place]), row)) != row:
            cause = f"row {first} has the episode {episodes[place]} of {label[0]!r} too."
            raise table.error(row, f"{cause} {_how_to_tell_apart(table, first, row)}")
        if scenario and group_of.setdefault(scenario, groups[place]) != groups[place]:
            raise table.error(row, f"{scenario!r} is in the group {group_of[scenario]!r} above.")

    deciding = wanted or next(iter(values))
    firsts = {label: rows[own[0]] for label, own in places.items()}
    for label, own in places.items():
        if len(own) == 1 and (sums := [name for name in label if _folded(name) in _SUMS]):
            raise table.error(firsts[label], f"{sums[0]!r} is no trial. Delete the row.")
        if np.isnan(values[deciding][own]).all():
            cause = f"{label[0]!r} has no {deciding} in any trial{label[2] and f' of {label[2]!r}'}"
            raise table.error(firsts[label], f"{cause}. Fill them in, or use another metric.")
    _check_complete(table, firsts)
    runs: dict[str, dict[str, dict[str, Scores]]] = {}
    for (policy, run, scenario), own in places.items():
        runs.setdefault(policy, {}).setdefault(run, {})[scenario] = Scores(
            {key: each[own] for key, each in values.items()},
            numbered(episodes[place] for place in own) if "episode" in table.places else None,
            group=group_of.get(scenario) or None,
            rows=[rows[place] for place in own],
        )
    # In order of their names, so that runs of one name face each other however rows are sorted.
    trials = {
        n: [each[r] for r in sorted(each, key=lambda r: (len(r), r))] for n, each in runs.items()
    }
    notes = [*_unused(table), *_strays(table)]
    if gaps := table.gaps(numeric):
        notes.append(
            f"{gaps}. Such a trial is left out of that column's means, and with its partner out of "
            "a verdict on it. That flatters a policy if the cells of its bad trials are empty."
        )
    return trials, table.uses(), notes


def named_rows(rows: Sequence[int]) -> str:
    more = f" and {len(rows) - _MOST_NAMED} more" if len(rows) > _MOST_NAMED else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_MOST_NAMED]))}{more}"


def _how_to_tell_apart(table: _Table, first: int, second: int) -> str:
    cells = itertools.zip_longest(table.headings, table.rows[first], table.rows[second])
    uses = table.uses()
    differing = [h for h, one, other in cells if h and not uses[h] and (one or "") != (other or "")]
    if not differing:
        return "If both are real trials, give each its own episode. If one is a copy, delete it."
    return (
        f"They differ in columns that are not read: {', '.join(map(repr, differing))}. If one of "
        f"those is the scenario or the run, say so, as in columns={{'scenario': {differing[0]!r}}} "
        "(--columns). Otherwise give each trial its own episode."
    )


def _check_complete(table: _Table, firsts: dict[tuple[str, str, str], int]) -> None:
    """``firsts`` has the first row of each policy, run and scenario."""
    runs = {label[:2]: row for label, row in reversed(firsts.items())}
    scenarios = {label[2]: row for label, row in reversed(firsts.items())}
    for (policy, run), scenario in itertools.product(runs, scenarios):
        if (policy, run, scenario) not in firsts:
            raise table.error(
                runs[policy, run],
                f"{run and f'the run {run!r} of '}{policy!r} has no trial in the scenario "
                f"{scenario!r} of row {scenarios[scenario]}. Mend a misspelled name, add the "
                "trials, or leave the scenario out for every policy.",
            )


def _strays(table: _Table) -> Iterator[str]:
    counts = Counter(table.names("policy"))
    for row, name in table.cells("policy") if max(counts.values()) > 2 else ():
        if counts[name] == 1:
            yield f"Row {row} is the only trial of {name!r}. Check that the name is spelled right."


def _headings_of(columns: Mapping[str, str], wanted: str | None) -> dict[str, str]:
    """The heading of each column that we would use."""
    if not isinstance(columns, Mapping) or not all(isinstance(n, str) for n in columns.values()):
        raise UsageError(f"columns is a dict such as {{'policy': 'Model'}}, not {columns!r}.")
    known, given = [*COLUMNS, *filter(None, [wanted])], {}
    for ours, theirs in columns.items():
        if ours not in known and theirs in known:  # Written the other way round, as pandas does.
            ours, theirs = theirs, ours
        if ours not in known:
            raise unknown_name("column", ours, known)
        given[ours] = str(theirs)
    taken = set(map(_folded, given.values()))
    return {name: name for name in known if _folded(name) not in taken} | given


def _read(path: Path, wanted: Mapping[str, str]) -> _Table:
    if not path.is_file():
        raise NotFoundError(f"There is no table of trials at {path}.")
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"Row {row} of {path} is not UTF-8 text. Save the sheet as 'CSV UTF-8'."
        ) from None
    first, separator = _find_headings(path, text, wanted.get("policy", "policy"))
    rows = dict(itertools.islice(_rows(path, text, separator), first - 1, None))
    headings = rows.pop(first)
    folded = [_folded(each) for each in headings]
    places = {name: folded.index(_folded(h)) for name, h in wanted.items() if _folded(h) in folded}
    filled = {row: cells for row, cells in rows.items() if any(cells) and cells != headings}
    table = _Table(path, separator, headings, places, filled)
    for name, heading in wanted.items():
        if (count := folded.count(_folded(heading))) > 1:
            raise table.error(first, f"{count} columns are called {heading!r}. Keep one.")
        if not count and name != heading:
            raise unknown_name(f"heading in {path}:", heading, filter(None, headings))
    if not filled:
        raise table.error(first, "these headings have no trials below them.")
    for row, cells in filled.items():
        if any(cells[len(headings) :]):
            mend = f"Give each a heading, and quote text that holds a {separator!r}."
            raise table.error(row, f"it has more cells than there are headings. {mend}")
    return table


def _find_headings(path: Path, text: str, policy: str) -> tuple[int, str]:
    """The first row that has a cell ``policy`` among others, and the separator that shows it."""
    found, widest = [], list[str]()
    for separator in ",;\t|":
        for row, cells in itertools.islice(_rows(path, text, separator, False), MAX_TITLE_ROWS + 1):
            widest = max(widest, filled := list(filter(None, cells)), key=len)
            if _folded(policy) in map(_folded, filled) and len(filled) > 1:
                found.append((row, separator))
    if found:
        return min(found)
    if len(widest) < 2:
        raise UsageError(
            f"{path} has no row of headings in its first {MAX_TITLE_ROWS + 1} rows. It needs the "
            "columns policy, and success or score, and below them a row for each trial."
        )
    raise UsageError(
        f"No column of {path} is called {policy!r}. The headings are: "
        f"{', '.join(repr(each[:40]) for each in widest[:_MOST_NAMED])}. Say which names the "
        "policy and which the outcome, as in columns={'policy': 'Model', 'success': 'Worked'} "
        "(--columns policy=Model success=Worked)."
    )


def _rows(
    path: Path, text: str, separator: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    file, row = io.StringIO(text, newline=""), 0
    reader = csv.reader(file, delimiter=separator, strict=strict, skipinitialspace=True)
    try:
        for row, cells in enumerate(reader, 1):
            yield row, [cell.strip() for cell in cells]
    except csv.Error as error:
        if strict:
            raise UsageError(f"Row {row + 1} of {path}: {error}. Check its quotes.") from None


def _unused(table: _Table) -> Iterator[str]:
    """Columns that look as if they should count."""
    if {"scenario", "task"} <= table.places.keys():
        yield (
            "The column 'task' is not used, since 'scenario' is there. To split by it, pass "
            "columns={'scenario': 'task'} (--columns)."
        )
    meanings = {"seed": "run"} | {name: name for name in ("run", "episode", "scenario", "task")}
    for place, heading in enumerate(table.headings):
        stem = re.sub(r" (name|id|number|no|#)$", "", _folded(heading))
        near = difflib.get_close_matches(stem, meanings, 1, 0.7)
        if near and place not in table.places.values() and meanings[near[0]] not in table.places:
            name = meanings[near[0]]
            yield (
                f"The column {heading!r} is not used. If it says which {name} a trial belongs to, "
                f"pass columns={{{name!r}: {heading!r}}} (--columns)."
            )


def _number(text: str) -> float:
    plain = re.sub(r"\s+%", "%", text).replace("−", "-").lower()
    if not _NUMBER.fullmatch(plain):
        return math.nan
    return float(plain.removesuffix("%").replace(",", ".")) / (100 if plain[-1] == "%" else 1)


def _folded(text: str) -> str:
    """Without what a reader would overlook."""
    words = " ".join(unicodedata.normalize("NFKC", text).replace("_", " ").casefold().split())
    return "".join(filter(str.isprintable, words)).rstrip(".")
