"""The result of an evaluation, and its file format."""

import json
import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

import stable_world as sw
from stable_world import migrations, stats
from stable_world.core.files import PathLike, check_version, write_atomically
from stable_world.core.validation import validated
from stable_world.core.values import stack
from stable_world.engine.time_spent import TimeSpent
from stable_world.episode import Episode
from stable_world.errors import UsageError
from stable_world.evaluate.kept.episodes import Kept
from stable_world.evaluate.scoring import Scoring, successes_by
from stable_world.metrics import Metric, as_metric
from stable_world.notices import Notice, notice
from stable_world.provenance.protocols import protocol_words
from stable_world.provenance.records import EvaluationRecord, FailedEpisode
from stable_world.provenance.settings import action_repeat_of, decode, encode

FORMAT_VERSION = 3
FORMAT = "stable_world.result"
_PER_EPISODE = {
    "episode_successes": bool,
    "seeds": np.int64,
    "episode_returns": np.float64,
    "episode_lengths": np.int64,
    "steps_to_success": np.float64,
    "solved_at_start": bool,
}
_OF_STARTS = {
    "episodes_idx": np.int64,
    "start_steps": np.int64,
    "start_methods": object,
    "start_errors": np.float64,
}
_PER_TASK = _OF_STARTS | {"counted": bool}
RESERVED_KEYS = (
    *("episode_count", "success_rule", "success_rate", "success_ci", "metrics", "warnings"),
    *("success_rate_all", "success_ci_all", "errors", "distinct_starts", "fixed_starts"),
    "clusters",
    *_PER_EPISODE,
    *_PER_TASK,
)


class MetricSummary(TypedDict):
    mean: float
    ci: stats.Interval
    values: np.ndarray
    higher_is_better: bool | None


class _File(TypedDict):
    settings: EvaluationRecord
    seconds_per_action: float | dict[str, str]
    start_digests: list[str]
    notices: list[dict[str, Any]]
    result: dict[str, object]


class EvalResult(dict[str, Any]):
    """What an evaluation found. It is a dict that prints as a summary.

    ``World.evaluate`` and ``load_result`` make one. Besides your ``eval_keys``, it has these keys:

    - ``success_rate``, ``success_ci``: the rate and its 95% interval, in percent. They are NaN if
      nothing says what success is.
    - ``success_rule``, ``episode_count``: what counted as a success or None, and how many episodes
      ran.
    - ``episode_successes``, ``episode_returns``, ``episode_lengths``, ``seeds``: arrays of shape
      ``(episodes,)``. So are ``steps_to_success``, the step of the first success or NaN, and
      ``solved_at_start``, whether the goal held before the policy acted.
    - ``metrics``, ``warnings``, ``errors``: as the attributes of those names.
    - ``distinct_starts``, ``fixed_starts``: how many different starts there were, and whether they
      repeat with the same episode each time. Intervals then count each start once.
    - ``clusters``, only if some episodes count together: a label for each, which those share.
    - For tasks, also ``episodes_idx``, ``start_steps``, ``start_methods`` and ``start_errors``:
      where each began, how the env was put there, and how far from the record it was. The rate and
      the means are of the tasks that ``counted`` marks, those not solved at their start.
      ``success_rate_all`` and ``success_ci_all`` are of all.

    ``a == b`` says whether two evaluations went alike: every key but ``warnings`` is exactly equal,
    and NaN equals NaN. Timings and settings, such as ``num_envs``, do not count.

    Attributes:
        settings: What was evaluated: the env, the policy, the seed and the success rule.
        seconds_per_action: The policy's time for one action of one env.
        start_digests: A text for each episode. Those with equal texts began alike.
        notices: The ``Notice`` behind each of ``warnings``, with its ``code`` and ``facts``.
        time_spent: Prints where the time of this call went, and which setting would help. A loaded
            result has None.

    Args:
        values: The dict's keys and values.
    """

    notices: Sequence[Notice] = ()
    time_spent: TimeSpent | None = None
    #: :meta private:
    kept: Kept | None = None
    #: A fingerprint of each episode's actions, unless ``save`` wrote it.
    #:
    #: :meta private:
    action_digests: Sequence[str] = ()

    def __init__(
        self,
        values: Mapping[str, Any] = (),  # type: ignore[assignment]
        settings: EvaluationRecord | None = None,
        seconds_per_action: float = float("nan"),
        start_digests: Sequence[str] = (),
    ) -> None:
        super().__init__(values)
        self.settings = settings or EvaluationRecord()
        self.seconds_per_action = seconds_per_action
        self.start_digests = list(start_digests)

    @classmethod
    def of(
        cls,
        episodes: Sequence[Episode],
        scoring: Scoring,
        signal: str,
        settings: EvaluationRecord,
        has_fixed_starts: bool,
    ) -> "EvalResult":
        """An empty ``signal`` says that nothing tells of success.

        :meta private:
        """
        successes = successes_by(signal, episodes)
        lengths = np.array([each.length for each in episodes])
        firsts = [each.first_steps.get(signal, np.nan) for each in episodes]
        starts = [each.traits.start for each in episodes]
        rule = signal if scoring.rule.at == "any" else f"{signal} at the last step"
        values: dict[str, Any] = {
            "episode_count": len(episodes),
            "success_rule": rule if signal else None,
            "episode_successes": successes,
            "seeds": np.array([each.seed for each in episodes]),
            "episode_returns": np.array([each.total_reward for each in episodes]),
            "episode_lengths": lengths,
            "steps_to_success": np.where(successes, firsts, np.nan),
            "solved_at_start": np.array([signal in each.held_at_reset for each in episodes]),
            "distinct_starts": len(set(starts) - {""}),
            "fixed_starts": has_fixed_starts,
            "errors": [
                {"episode": each.index, "seed": each.seed, "error": each.error}
                for each in episodes
                if each.error is not None
            ],
            "warnings": [],
            "metrics": {},
        }
        if restorations := [each.restoration for each in episodes if each.restoration]:
            for key, field in zip(_OF_STARTS, ("episode", "step", "method", "error"), strict=True):
                values[key] = np.array([each.get(field) for each in restorations], _OF_STARTS[key])
            solved = np.array([bool(signal) and each["solved"] for each in restorations])
            values |= {"solved_at_start": solved, "counted": ~solved | scoring.rule.counts_solved}
        for key in scoring.eval_keys:
            values[key] = _last_values([each.last_values.get(key) for each in episodes])
        seconds = sum(each.policy_seconds for each in episodes) / max(1, int(lengths.sum()))
        result = cls(values, settings, seconds, starts)
        result.action_digests = [each.actions for each in episodes]
        for metric in (as_metric("return"), as_metric("length"), *scoring.metrics):
            if metric.reads_infos:
                found = np.array([each.metrics.get(metric.name, np.nan) for each in episodes])
            else:
                found = result.values_of(metric)
            summary = {"values": found, "higher_is_better": metric.higher_is_better}
            result["metrics"][metric.name] = summary
        result.summarize()
        return result

    @property
    def metrics(self) -> dict[str, MetricSummary]:
        """Each metric's ``mean``, 95% interval ``ci``, ``values`` and ``higher_is_better``.

        "return" and "length" are always there.
        """
        return self.get("metrics", {})

    @property
    def warnings(self) -> list[str]:
        """Every warning of the job and of its World."""
        return self.get("warnings", [])

    @property
    def errors(self) -> list[FailedEpisode]:
        """The ``episode``, ``seed`` and ``error`` of each episode whose env failed."""
        return self.get("errors", [])

    @property
    def without_effect(self) -> list[str]:
        """The factors that were varied and changed nothing, so that it tells nothing of them."""
        return [str(n.facts["factor"]) for n in self.notices if n.code == "factor_without_effect"]

    @property
    def dataset(self) -> "sw.data.HDF5Dataset":
        """The episodes that were scored, in their order. One whose env failed has no rows.

        It needs ``out``, and a ``record`` other than False. Its successes are the result's.
        """
        kept = self.kept_episodes()
        numbers = [kept.numbers[n] for n in range(self["episode_count"]) if n in kept.numbers]
        return sw.data.HDF5Dataset(kept.reader()).select(numbers)

    def view(
        self,
        path: PathLike,
        episodes: str | Iterable[int] | None = None,
        *,
        sample: int = 12,
        world: "sw.World | sw.Scenario | None" = None,
    ) -> Path:
        """Write an offline page that plays scored episodes: their videos, actions and states.

        No policy runs. A video is of the frames that were kept, or else of a replay of the kept
        actions. Where a replay differs from its episode, the page says so and has no video.

        Args:
            path: The file, ending in ``.html``.
            episodes: ``"failure"``, ``"success"``, or their numbers in this result. None is all.
            sample: How many of those play, from the first on. Listed numbers all do.
            world: A ``World`` or a ``Scenario`` to replay in. By default the env is made again,
                which in a new process takes an id without wrappers, or a ready-made suite.

        Returns:
            The page's path.

        Raises:
            UsageError: No episodes were kept, or there are no such episodes.
        """
        from stable_world.evaluate.kept import showing  # Pages are slow to import.

        return showing.view({"": self}, path, episodes, sample, {"": world})

    def film(
        self,
        folder: PathLike,
        episodes: str | Iterable[int] | None = None,
        *,
        world: "sw.World | sw.Scenario | None" = None,
    ) -> list[Path]:
        """Write videos of scored episodes, as ``episode_<i>.mp4`` or for tasks ``rollout_<i>.mp4``.

        An episode whose replay differs from it gets no file, and a warning says so.

        Args:
            folder: It receives the files.
            episodes, world: As for ``view``.

        Returns:
            The files' paths.

        Raises:
            UsageError: No episodes were kept, or none of these could be filmed.
        """
        from stable_world.evaluate.kept import showing

        return showing.film(self, folder, episodes, world)

    def kept_episodes(self) -> Kept:
        """:meta private:"""
        if self.kept is None:
            raise UsageError(
                "This result has only the scores of its episodes. Evaluate with out= and without "
                "record=False, and load that folder, not a file that save() wrote."
            )
        return self.kept

    @property
    def counted(self) -> np.ndarray:
        """Which episodes are in the rate and the means.

        :meta private:
        """
        return self.get("counted", np.ones(self["episode_count"], bool))

    @property
    def unit(self) -> str:
        """:meta private:"""
        return "tasks" if "episodes_idx" in self else "episodes"

    @property
    def clusters(self) -> np.ndarray | None:
        """A label for each episode, if some with one label tell no more than one of them would.

        :meta private:
        """
        if starts := self.settings.get("protocol", {}).get("starts"):
            return stats.shared_labels(self["seeds"] % starts)
        by_start = self.settings.get("ignores_seed") or self.get("fixed_starts")
        # An episode whose env failed has no known start.
        labels = [each or str(n) for n, each in enumerate(self.start_digests)] if by_start else ()
        return stats.shared_labels(self.get("episodes_idx", labels))

    @property
    def step_limit(self) -> float:
        """In the World's steps, or infinite.

        :meta private:
        """
        limit = self.settings.get("max_episode_steps")
        repeat = 1 if self.unit == "tasks" else action_repeat_of(self.settings)
        return math.ceil(limit / repeat) if limit else math.inf

    @property
    def default_signal(self) -> str:
        """The signal that decided where ``success=`` was not given, or else "".

        :meta private:
        """
        is_default = self.settings.get("success", {}).get("rule", "unknown") is None
        rule = self["success_rule"] or "terminated"
        return rule.removesuffix(" at the last step") if is_default else ""

    @property
    def defines_success(self) -> bool:
        """False if neither the env nor ``success=`` says what success is."""
        return self["success_rule"] is not None

    @property
    def ends_at_success(self) -> bool:
        """Whether episodes were ended at a success after which the env might have gone on.

        :meta private:
        """
        rule = self.settings.get("success", {})
        stops = rule.get("stops") or (self.unit == "tasks" and rule.get("at") == "any")
        return bool(stops) and self["success_rule"] != "terminated"

    def take_notices(self, notices: Iterable[Notice]) -> None:
        """:meta private:"""
        self.notices = list(dict.fromkeys([*self.notices, *notices]))
        self["warnings"] = list(map(str, self.notices))

    def summarize(self) -> None:
        """Work out the rates and the means from each episode's values.

        :meta private:
        """
        counted = self.counted
        if (clusters := self.clusters) is not None:  # As a key, it is in ``{**result}`` too.
            self["clusters"] = clusters.tolist()
        self["success_rate"], self["success_ci"] = self._rate(counted)
        if "counted" in self:
            self["success_rate_all"], self["success_ci_all"] = self._rate(np.ones_like(counted))
        scale = self.settings.get("scenario", {}).get("reference_scores")
        for name, metric in self.metrics.items():
            values = metric["values"] = np.asarray(metric["values"], float)
            is_measured = name in ("return", "length", *self.settings.get("metrics", ()))
            is_success = not is_measured and np.array_equal(values, 100 * self["episode_successes"])
            top = 100 if is_success else top_of(name, scale)
            metric["mean"], interval = stats.estimate(
                values[counted], self._clusters_of(counted), top
            )
            metric["ci"] = stats.clipped(interval, bounds_of(name, self.step_limit))

    def values_of(self, metric: Metric) -> np.ndarray:
        """The metric for each episode, or NaN where it has none. A success is 100.

        :meta private:
        """
        if metric.reads_infos:
            if metric.name not in self.metrics:
                raise UsageError(
                    f"This result has no metric {metric.name!r}, only {', '.join(self.metrics)}. "
                    "Evaluate again with it in metrics=."
                )
            return self.metrics[metric.name]["values"]
        if metric.needs_success and not self.defines_success:
            return np.full(self["episode_count"], np.nan)
        if metric.value == "success":
            return 100.0 * np.asarray(self["episode_successes"])
        if metric.value == "steps_to_success":
            steps = self["steps_to_success"]
            if np.isnan(steps[self["episode_successes"]]).any():
                raise UsageError(
                    "An earlier release, which did not keep steps_to_success, ran some of these "
                    "episodes. Evaluate them again, or use another metric."
                )
            if math.isinf(self.step_limit):
                raise no_step_limit()
            return np.where(self["episode_successes"], steps, self.step_limit)
        values = np.array(self[f"episode_{metric.value}s"], float)
        values[[each["episode"] for each in self.errors]] = np.nan
        return values

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, dict):
            return NotImplemented
        return _are_equal(self | {"warnings": None}, other | {"warnings": None})

    def __ne__(self, other: object) -> bool:
        return not self == other  # dict has one of its own, which fails on arrays.

    def __str__(self) -> str:
        notes = (textwrap.fill(f"Warning: {n}", 100, subsequent_indent="  ") for n in self.warnings)
        return "\n".join([*self._summary(), *notes])

    __repr__ = __str__

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))  # IPython would otherwise show it as a plain dict.

    def _repr_html_(self) -> str:
        from stable_world.evaluate import result_pages  # Pages are slow to import.

        return result_pages.result_page(self)

    def to_json(self) -> dict[str, Any]:
        """Give what ``save`` writes, as a dict."""
        typed = _PER_EPISODE | _PER_TASK
        values = self | {key: np.asarray(self[key]).tolist() for key in typed if key in self}
        return {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "settings": self.settings,
            "seconds_per_action": encode(self.seconds_per_action),
            "start_digests": self.start_digests,
            "notices": [vars(each) for each in self.notices],
            "result": encode(values),
        }

    def save(self, path: PathLike) -> Path:
        """Write the result and its settings as JSON, for ``load_result`` and ``compare_results``.

        Args:
            path: The file. One that exists is replaced.

        Returns:
            The file's path.
        """
        return write_atomically(path, json.dumps(self.to_json(), ensure_ascii=False) + "\n")

    def lines_on_starts(self) -> Iterator[Notice]:
        """Which episodes the rate leaves out or might, and why the intervals are wider.

        :meta private:
        """
        count, solved, clusters = self["episode_count"], self["solved_at_start"], self.clusters
        if solved.any():
            words = f"Solved at their start: {{solved}} of {{count}} {self.unit}"
            if not self.counted.all():
                words += f", left out. With them: {self._rate_text(np.ones(count, bool))}"
            elif not solved.all():
                words += f". Without them: {self._rate_text(~solved)}"
            yield notice("solved_at_start", words, solved=int(solved.sum()), count=count)
        if clusters is not None:
            sources = "recorded episodes" if self.unit == "tasks" else "starts"
            words = f"Intervals allow for the {self.unit} sharing {{count}} {sources}"
            yield notice("shared_starts", words, count=len(set(clusters)))

    def _clusters_of(self, chosen: np.ndarray) -> np.ndarray | None:
        return None if (each := self.clusters) is None else stats.shared_labels(each[chosen])

    def _rate(self, chosen: np.ndarray) -> tuple[float, stats.Interval]:
        successes = self["episode_successes"][chosen]
        if not (self.defines_success and successes.size):
            return np.nan, (np.nan, np.nan)
        interval = stats.rate_interval(successes, self._clusters_of(chosen))
        return 100 * int(successes.sum()) / successes.size, interval

    def _rate_text(self, chosen: np.ndarray) -> str:
        rate, (low, high) = self._rate(chosen)
        won = f"{self['episode_successes'][chosen].sum()} of {chosen.sum()} {self.unit}"
        return f"{rate:.1f}% (95% interval {low:.1f} to {high:.1f}), {won}"

    def _summary(self) -> Iterator[str]:
        if self.defines_success:
            yield f"Success: {self._rate_text(self.counted)}"
            yield f"Success rule: {self['success_rule']}"
        for name, metric in self.metrics.items():
            interval = stats.interval_words(metric["ci"], "{:.4g}".format)
            yield f"Mean {name} {metric['mean']:.4g} ({interval})"
        if not self.defines_success:
            yield f"No success signal in {self['episode_count']} {self.unit}; success= gives one"
        if words := protocol_words(self.settings, self["episode_count"]):
            yield f"Protocol: {words}"
        yield from map(str, self.lines_on_starts())
        if "start_methods" in self:
            ways = ", ".join(f"{n} by {way}" for way, n in Counter(self["start_methods"]).items())
            errors = self["start_errors"][~np.isnan(self["start_errors"])]
            check = f"at most {errors.max():.3g} from the record" if errors.size else "unchecked"
            yield f"Starts: {ways}; {check}"
        else:
            seeds = self["seeds"]
            listed = "" if (np.diff(seeds) == 1).all() else ", as listed"
            yield f"Seeds {min(seeds)} to {max(seeds)}{listed}"


def no_step_limit() -> UsageError:
    return UsageError(
        "steps_to_success counts a failure as the step limit, and this env has none. Make the "
        "World with max_episode_steps."
    )


def result_from_json(stored: object, path: PathLike) -> EvalResult:
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise UsageError(f"{path} is not a result of stable-world. Give another path.")
    check_version(stored.get("version"), FORMAT_VERSION, path)
    mend = "Evaluate again."
    try:
        content = validated(migrations.result(stored), _File, f"result {path}", mend)
        values = decode(content["result"], strict=False)
        for key, dtype in (_PER_EPISODE | _PER_TASK).items():
            if key in _PER_EPISODE or key in values:
                values[key] = np.array(values[key], dtype).reshape(values["episode_count"])
        seconds = decode(content["seconds_per_action"])
        result = EvalResult(values, content["settings"], seconds, content["start_digests"])
        result.take_notices(Notice(**each) for each in content["notices"])
        result.summarize()
    except UsageError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"The result {path} is damaged ({error!r}). {mend}") from error
    return result


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_are_equal(one[k], other[k]) for k in one)
    if all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in (one, other)):
        return np.array_equal(one, other, equal_nan=True)
    if all(isinstance(each, list | tuple) or np.ndim(each) for each in (one, other)):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    return np.array_equal(one, other) or all(isinstance(n, Real) and n != n for n in (one, other))


def _last_values(values: list[object]) -> np.ndarray:
    """One array, with NaN where an episode never gave a numeric key."""
    array = stack(values)
    absent = [value is None for value in values]
    if any(absent) and array.dtype.kind in "biu":
        array = array.astype(np.float64)
        array[absent] = np.nan
    return array


def bounds_of(key: str, step_limit: float) -> stats.Interval:
    """The ends that are known without a look at the scores."""
    if key == "success":
        return 0, 100
    return (0, step_limit) if key in ("length", "steps_to_success") else stats.ANYTHING


def top_of(key: str, reference_scores: Sequence[float] | None) -> float:
    """What a yes counts as. Returns that are all 0 say nothing of their scale, but these do."""
    if key == "return" and reference_scores:
        return max(1, reference_scores[1])
    return 100 if key == "success" else 1
