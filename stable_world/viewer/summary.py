"""``sw.inspect_dataset``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from stable_world import pages
from stable_world.data.reader import DatasetLike, DatasetReader, episode_ranges, open_dataset
from stable_world.data.schema import TEXT
from stable_world.stats import wilson_interval
from stable_world.viewer.episodes import EpisodeList, SortKey

FORMAT_VERSION = 1
_RUNS_SHOWN = 5
#: A terminal gets a longer list only if it was asked for.
_EPISODES_PRINTED = 100
#: Of one dict or list in a run's settings.
_ENTRIES_PRINTED = 10


@dataclass(frozen=True, repr=False, eq=False)
class DatasetSummary(pages.BaseReport):
    """What is in a dataset. It prints as text, and shows as a page in a notebook."""

    facts: dict[str, Any]
    episodes: EpisodeList
    prints_all: bool = False
    #: What ``view_dataset`` adds, and the episodes that play in it.
    player: Sequence[pages.Block] = ()
    playing: Sequence[int] = ()

    def to_dict(self) -> dict[str, Any]:
        head = {"format": "stable_world.dataset_summary", "version": FORMAT_VERSION}
        return head | self.facts | {"episode_list": self.episodes.plain()}

    def document(self) -> pages.Document:
        figure = self.episodes.figure(self.playing, [self._printed_list()])
        details = pages.Details("Columns and origin", self._details())
        return pages.Document(
            self.facts["name"], [*self._top(), *self.player, *self._listed(figure), details]
        )

    def __str__(self) -> str:
        blocks = [*self._top(), *self._details(brief=True), *self._listed(self._printed_list())]
        return pages.to_text(pages.Document("Dataset", blocks, self.facts["name"]))

    def _listed(self, block: pages.Block) -> list[pages.Block]:
        return [pages.Heading("Episodes"), block] if len(self.episodes) else []

    def _printed_list(self) -> pages.Block:
        if self.prints_all or len(self.episodes) <= _EPISODES_PRINTED:
            return self.episodes.table()
        keys = ", ".join(self.episodes.columns)
        return pages.Paragraph(
            f"To list them all, add --sort-by (or sort_by=) with one of: {keys}."
        )

    def _top(self) -> list[pages.Block]:
        facts, lengths, success = self.facts, self.facts["episode_rows"], self.facts["success"]
        lines = [
            f"{facts['episodes']:,} episodes, {facts['rows']:,} rows, {_size(facts['bytes'])}."
        ]
        if lengths:
            lines.append("Rows in an episode: {min} to {max}, median {median:g}.".format(**lengths))
        if success:
            low, high = success["interval"]
            some = f" of the {success['episodes']:,} that tell"
            lines.append(
                f"{success['key']!r} holds in {success['count']:,} episodes"
                f"{some * (success['episodes'] < facts['episodes'])}: "
                f"{success['rate']:.1f}% (95% interval {low:.1f} to {high:.1f})."
            )
        if rounds := {run["round"] for run in facts["metadata"].get("runs", []) if "round" in run}:
            lines.append(f"Rounds: {len(rounds):,}, from {min(rounds)} to {max(rounds)}.")
        lines += self.episodes.notable()
        if cut := facts["cut_short"]:
            lines.append(f"Cut short before their end: {episode_ranges(cut)}.")
        for run in facts["metadata"].get("runs", [])[-_RUNS_SHOWN:]:
            if "keep" in run:
                rest = f", and {run['rejected']:,} were rejected" if "rejected" in run else ""
                lines.append(
                    f"From episode {run['first_episode']:,}, only those that meet {run['keep']} "
                    f"were kept{rest}."
                )
        if errors := sum(len(run.get("errors", ())) for run in facts["metadata"].get("runs", [])):
            lines.append(f"Episodes left out because they raised an error: {errors:,}.")
        lines += [
            f"{name!r} is lossy: its frames went through {each['lossy']}."
            for name, each in facts["columns"].items()
            if each["lossy"]
        ]
        lines += [
            f"{name!r} is no column, but {what}." for name, what in facts["other_entries"].items()
        ]
        return [pages.Bullets(lines), *map(pages.Notice, self.episodes.damage)]

    def _details(self, brief: bool = False) -> list[pages.Block]:
        rows = [
            [name, each["dtype"], tuple(each["shape"]), _size(each["bytes"])]
            for name, each in self.facts["columns"].items()
        ]
        blocks: list[pages.Block] = [pages.Table(["Column", "Type", "Row shape", "Stored"], rows)]
        runs = self.facts["metadata"].get("runs", [])
        groups = [list(group) for _, group in groupby(runs, _maker)]
        for run, *later in groups[:_RUNS_SHOWN]:
            title = f"How it was made, from episode {run['first_episode']} on"
            shown = {k: v for k, v in run.items() if k not in ("first_episode", "spaces")}
            shown = {key: _shortened(value) for key, value in shown.items()} if brief else shown
            blocks += [pages.Heading(title), pages.Settings(shown)]
            if later:
                text = f"A policy of this kind went on until round {later[-1]['round']}."
                blocks.append(pages.Paragraph(text))
        if hidden := sum(map(len, groups[_RUNS_SHOWN:])):
            blocks.append(pages.Paragraph(f"The metadata has {hidden} more runs."))
        elif not runs:
            blocks.append(pages.Paragraph("The file does not say how it was made."))
        return blocks


def inspect_dataset(
    dataset: DatasetLike, *, sort_by: SortKey | None = None, descending: bool = False
) -> DatasetSummary:
    """Tell a dataset's size, columns and origin, and each episode's length and outcome.

    It reads no frame.

    Args:
        dataset: A name, a path, anything else that ``load_dataset`` takes, or an ``HDF5Dataset``.
        sort_by: Sorts the list of episodes by ``"episode"``, ``"length"``, ``"outcome"``,
            ``"return"`` or ``"seed"``. Without it, a list of more than 100 is not printed.
        descending: Puts the highest first.

    Returns:
        A summary that prints as text, and shows as a page in a notebook. Its ``to_dict()`` has
        every fact, and under ``"episode_list"`` a list for each of the names above that the file
        tells of. A length is in rows: an episode of T actions has T + 1.

    Raises:
        UsageError: The file does not tell of ``sort_by``.
        NotFoundError: There is no such dataset.
        DatasetError: The file is no dataset, or its column of successes is damaged.

    Example:
        >>> with sw.data.EpisodeWriter("walks") as writer:
        ...     for rows in (3, 5, 4):
        ...         _ = writer.add_episode({"x": np.zeros(rows), "action": np.zeros(rows - 1)})
        >>> summary = sw.inspect_dataset("walks", sort_by="length", descending=True)
        >>> summary.to_dict()["episode_list"]
        {'episode': [1, 2, 0], 'length': [5, 4, 3]}
    """
    reader, covered = open_dataset(dataset)
    episodes = EpisodeList.of(reader).take(covered)
    if sort_by is None and not descending:
        return summarize(reader, episodes)
    episodes = episodes.sorted_by(sort_by or "episode", descending)
    return replace(summarize(reader, episodes), prints_all=True)


def summarize(reader: DatasetReader, episodes: EpisodeList) -> DatasetSummary:
    sizes, lossy = reader.store.stored_bytes(), reader.lossy
    columns = {
        name: {
            "dtype": "text" if kind.dtype == TEXT else kind.dtype.name,
            "shape": list(kind.shape),
            "bytes": sizes.get(name, 0),
            "codec": kind.codec,
            "lossy": lossy.get(name),
        }
        for name, kind in reader.kinds.items()
    }
    lengths, spread, success = episodes.columns["length"], None, None
    if len(lengths):
        spread = {"min": int(lengths.min()), "max": int(lengths.max())}
        spread["median"] = np.median(lengths).item()
    numbers = episodes.columns["episode"].tolist()
    outcomes = episodes.columns.get("outcome", np.zeros(0))
    if judged := int((~np.isnan(outcomes)).sum()):
        count = int((outcomes == 1).sum())
        success = {"key": episodes.signal, "count": count, "rate": 100 * count / judged}
        success |= {"episodes": judged, "interval": list(wilson_interval(count, judged))}
    return DatasetSummary(
        {
            "name": reader.path.name,
            "path": str(reader.path),
            "bytes": reader.store.size,
            "episodes": len(episodes),
            "rows": int(lengths.sum()),
            "episode_rows": spread,
            "success": success,
            "cut_short": sorted(n for n in numbers if "cut_short" in reader.run_of(n)),
            "columns": columns,
            "other_entries": reader.others,
            "metadata": reader.metadata,
        },
        episodes,
    )


def _maker(run: Mapping[str, Any]) -> object:
    """Equal for the rounds of one kind of policy, whose settings would fill the page."""
    return run.get("policy", {}).get("name") if "round" in run else object()


def _shortened(value: object) -> object:
    if isinstance(value, Mapping | list) and len(value) > _ENTRIES_PRINTED:
        return f"({len(value):,} entries: see --json or to_dict())"
    if isinstance(value, Mapping):
        return {key: _shortened(each) for key, each in value.items()}
    return value


def _size(count: float) -> str:
    return next(
        f"{count / n:.1f} {u}"
        for n, u in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
        if count >= n or u == "kB"
    )
