"""The results of one policy on a suite."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict

import stable_world as sw
from stable_world.core.files import PathLike, check_version, write_atomically
from stable_world.core.validation import validated
from stable_world.errors import UsageError, unknown_name
from stable_world.evaluate.means import estimated
from stable_world.evaluate.result import EvalResult, result_from_json
from stable_world.evaluate.results import Cell, Results, Scores
from stable_world.notices import Notice
from stable_world.stats import Interval, clipped

FORMAT = "stable_world.suite_result"
FORMAT_VERSION = 1
_NAMES_SHOWN = 5


class SuiteResult(dict[str, EvalResult]):
    """A dict of each scenario's ``EvalResult``, from ``Suite.evaluate``. It prints as a table."""

    @property
    def notices(self) -> list[Notice]:
        """Each notice once, with the scenarios that it holds for."""
        return gathered({name: each.notices for name, each in self.items()})

    @property
    def warnings(self) -> list[str]:
        """The sentence of each of ``notices``."""
        return list(map(str, self.notices))

    def mean(self, metric: str = "success") -> tuple[float, Interval]:
        """Give the mean of the scenarios, which each weigh the same, as benchmarks report it.

        Args:
            metric: "success", in percent, or one of each result's ``metrics``, such as "return".

        Returns:
            The mean and its 95% interval, which is of these scenarios and of no others. They are
            NaN if a scenario has no value.

        Raises:
            UsageError: A scenario has no such metric.
        """
        side = Results({Cell(scenario=name): Scores.of(each) for name, each in self.items()})
        for scores in side.values():
            if metric not in scores.values:
                raise unknown_name("metric", metric, scores.values)
        mean, interval = estimated(side, metric)
        return mean, clipped(interval, side.bounds(metric))

    @property
    def dataset(self) -> dict[str, "sw.data.HDF5Dataset"]:
        """Each scenario's ``EvalResult.dataset``, by name. ``sw.data.Mix`` trains on several."""
        return {name: each.dataset for name, each in self.items()}

    def view(
        self,
        path: PathLike,
        episodes: str | Iterable[int] | None = None,
        *,
        sample: int = 12,
        world: "sw.Suite | None" = None,
    ) -> Path:
        """Write one page for all scenarios, as ``EvalResult.view`` does for one.

        Args:
            path, episodes: As for ``EvalResult.view``.
            sample: How many play in all. The scenarios take turns, the lowest success rate first.
            world: The suite, if its envs cannot be made again without it.

        Returns:
            The page's path.
        """
        from stable_world.evaluate.kept import showing  # Pages are slow to import.

        if not isinstance(world, Mapping | None):
            raise UsageError(
                f"These are a suite's results, so world must be a Suite, not {world!r}."
            )
        ordered = dict(sorted(self.items(), key=lambda pair: pair[1]["success_rate"]))
        return showing.view(ordered, path, episodes, sample, world or {})

    def to_json(self) -> dict[str, object]:
        """Give what ``save`` writes, as a dict."""
        scenarios = {name: each.to_json() for name, each in self.items()}
        return {"format": FORMAT, "version": FORMAT_VERSION, "scenarios": scenarios}

    def save(self, path: PathLike) -> Path:
        """Write the results as JSON, for ``load_result`` and ``compare_results``.

        Args:
            path: The file. One that exists is replaced.

        Returns:
            The file's path.
        """
        return write_atomically(path, json.dumps(self.to_json(), ensure_ascii=False) + "\n")

    def __str__(self) -> str:
        from stable_world.evaluate import result_pages  # Pages are slow to import.

        return result_pages.suite_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from stable_world.evaluate import result_pages

        return result_pages.suite_page(self)


class _File(TypedDict):
    scenarios: dict[str, dict[str, object]]


def suite_from_json(content: dict[str, object], path: PathLike) -> SuiteResult:
    check_version(content.get("version"), FORMAT_VERSION, path)
    scenarios = validated(content, _File, f"result {path}", "Evaluate again.")["scenarios"]
    return SuiteResult({name: result_from_json(each, path) for name, each in scenarios.items()})


def gathered(by_scenario: Mapping[str, Iterable[Notice]]) -> list[Notice]:
    """Notices of one code that differ only in their numbers become one, which names its places."""
    alike: dict[object, list[tuple[str, Notice]]] = {}
    for scenario, notices in by_scenario.items():
        for each in dict.fromkeys(notices):
            texts = [fact for fact in each.facts.values() if isinstance(fact, str)]
            alike.setdefault((each.code, *texts), []).append((scenario, each))
    if len(by_scenario) == 1:
        return [each for found in alike.values() for _, each in found]
    return [_with_places(found, len(by_scenario)) for found in alike.values()]


def _with_places(found: list[tuple[str, Notice]], scenarios: int) -> Notice:
    first, said = found[0]
    if len(found) == scenarios and all(each == said for _, each in found):
        return said
    places = ("its other runs" if name == first else repr(name) for name, _ in found[1:])
    others = list(dict.fromkeys(places))
    more = f" and {len(others) - _NAMES_SHOWN} more" if len(others) > _NAMES_SHOWN else ""
    words = f"In {{scenario!r}}: {said.words}" + " Likewise in {likewise}." * bool(others)
    facts = {"scenario": first, "likewise": ", ".join(others[:_NAMES_SHOWN]) + more}
    return Notice(said.code, words, {**said.facts, **facts})
