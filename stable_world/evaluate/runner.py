"""The one runner behind evaluations and comparisons: it fills cells, as a schedule asks."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from stable_world import identity, migrations
from stable_world.core.files import PathLike
from stable_world.core.progress import ProgressBar, notify
from stable_world.core.seeding import EVALUATION_SEED
from stable_world.core.seeds_and_options import Seeds
from stable_world.data.reader import open_dataset
from stable_world.engine.engine import Engine
from stable_world.engine.failures import checked_on_error
from stable_world.engine.watch import ignores_seed
from stable_world.errors import PolicyServerError, UsageError, noted, whole_number
from stable_world.evaluate import self_checks
from stable_world.evaluate.cell import CellRun
from stable_world.evaluate.kept.episodes import Remake
from stable_world.evaluate.kept.sink import checked_record
from stable_world.evaluate.logs.log import End, Head, Log
from stable_world.evaluate.logs.reuse import Reuse
from stable_world.evaluate.logs.store import Store
from stable_world.evaluate.player import Player
from stable_world.evaluate.result import EvalResult
from stable_world.evaluate.results import ONE_ENV, Cell, Results, Scores
from stable_world.evaluate.scoring import Scoring, deciding_signal
from stable_world.evaluate.starts import SeededStarts, Starts, prepared, starts_of
from stable_world.evaluate.suite_result import SuiteResult, gathered
from stable_world.metrics import Metric
from stable_world.notices import Notice, collected, give
from stable_world.policy.adapters.remote import RemotePolicy
from stable_world.policy.base import PolicyLike
from stable_world.policy.lazy import Lazy, with_policy
from stable_world.provenance.records import LevelRecord
from stable_world.record.video import require_frames
from stable_world.scenario import Scenario

#: The size of replayed frames, where neither the World nor the env's cameras give one.
_VIDEO_SHAPE = (256, 256)
_Answer = TypeVar("_Answer")
_Key = TypeVar("_Key")

#: How many of its episodes each of these cells is to have, from its first on. None is all.
Counts = Mapping[Cell, int | None]
#: Is given the cells, and a function that runs what some counts lack and gives their results. It
#: calls that as often as it likes, and returns the counts that make the job's result. A job that
#: carries on runs its schedule from the start, and finds in its logs what had been asked for.
Schedule = Callable[[Sequence[Cell], Callable[[Counts], Results]], Counts]


def fixed(cells: Sequence[Cell], run: Callable[[Counts], Results]) -> Counts:
    """The schedule that gives each cell all its episodes."""
    return dict.fromkeys(cells)


class Site(NamedTuple):
    """One env of a job."""

    #: Its prepared scenario under the name "", and each variation of that under its own.
    scenarios: Mapping[str, Scenario]
    #: Gives its envs for a while.
    opened: Callable[[], contextlib.AbstractContextManager[Engine]]
    label: str
    #: A folder that receives each episode's video.
    videos: PathLike | None = None
    #: Of the variations that set a factor's level.
    levels: Mapping[str, LevelRecord] = {}

    @classmethod
    def of(
        cls,
        engine: Engine,
        scenarios: Mapping[str, Scenario],
        label: str,
        videos: PathLike | None = None,
    ) -> "Site":
        """Of a World, whose envs stay open."""
        return cls(scenarios, lambda: contextlib.nullcontext(engine), label, videos)


@dataclass(frozen=True)
class Job:
    """Each run of each policy, at each site."""

    #: The training runs of each. An evaluation has one, under the name "".
    policies: Mapping[str, Sequence[PolicyLike | Lazy]]
    sites: Mapping[str, Site]
    episodes: int
    seed: Seeds | None
    eval_keys: Sequence[str] = ()
    metrics: Sequence[Metric] = ()
    on_error: str = "raise"
    dump_every: int = -1
    same_policy: bool = False
    #: What is kept of each episode, as the user gave it. None is True where there is an ``out``.
    record: bool | str | None = None
    #: Whether a report may film some episodes, which needs their actions even without an ``out``.
    films: bool = False
    #: As for ``SuccessRule`` and for ``Results``.
    counts_solved: bool = False
    listed: frozenset[str] = frozenset()
    budget: int | None = None
    #: For the progress bar: how many episodes run at each site, if its schedule drops some cells.
    planned: int | None = None
    #: Those that were given before it began, and hold for it.
    notices: Sequence[Notice] = ()

    def __post_init__(self) -> None:
        checked_on_error(self.on_error)
        self_checks.refuse_taken_keys(self.eval_keys)
        whole_number("dump_every", self.dump_every, -1)

    @property
    def cells(self) -> list[Cell]:
        return [
            Cell(policy, run, name, variation)
            for name, site in self.sites.items()
            for policy, runs in self.policies.items()
            for run in range(len(runs))
            for variation in site.scenarios
        ]


def evaluate(job: Job, store: Store | None) -> SuiteResult:
    """Run one policy's job to its end. Without a store, nothing is saved."""
    with Runner(job, store).running() as runner:
        results = SuiteResult({cell.scenario: each for cell, each in runner.run(fixed).items()})
    new = {n: [x for x in each.notices if x not in runner.given] for n, each in results.items()}
    for notice in gathered(new):
        give(notice)
    return results


@dataclass(frozen=True)
class _Visit:
    """A site whose envs are open."""

    name: str
    engine: Engine
    bar: ProgressBar
    #: By variation.
    starts: Mapping[str, Starts]
    scoring: Scoring


class Runner:
    """Holds one site's envs and one ``Lazy`` policy at a time. It saves in the store, if any."""

    def __init__(self, job: Job, store: Store | None) -> None:
        self.job, self._store, self._cells = job, store, job.cells
        self._record = checked_record(job.record, has_out=store is not None and store.keeps)
        is_asked = job.record is not None
        self._reuse = None if store is None else Reuse(store, job.same_policy, is_asked)
        #: If the job gives none, its first seeded cell settles it: saved ones may have another.
        self.seed = job.seed
        self._seeds_between_runs = 0
        #: The notices that the user has had, from this job or from its World.
        self.given = list(job.notices)
        #: The sites whose envs have frames.
        self.filmable: set[str] = set()
        self._runs: dict[Cell, CellRun] = {}
        #: What each policy's server had when it was first asked, by the policy's name and run.
        self._served: dict[tuple[str, int], str | None] = {}
        self._given_out: list[EvalResult] = []
        self._visit: _Visit | None = None
        self._open = contextlib.ExitStack()

    @contextlib.contextmanager
    def running(self) -> Iterator["Runner"]:
        """If the block ends well, so does the job. Otherwise its progress stays."""
        with (
            collected(self.given),
            self._store.opened() if self._store else contextlib.nullcontext(),
        ):
            self._of_all = list(self.given)
            yield self
            self._publish()
            if self._reuse is not None:
                self._reuse.store.finish(self._reuse.replaced)
        for result in () if self._store and self._store.keeps else self._given_out:
            result.kept = None  # Its file has gone with the progress.

    @property
    def keeps_episodes(self) -> bool:
        """Whether their rows outlast the job."""
        return bool(self._record)

    @property
    def vouched(self) -> int:
        """How many cells took saved episodes on the user's word alone."""
        return self._reuse.vouched if self._reuse else 0

    def run(self, schedule: Schedule, metric: Metric | None = None) -> dict[Cell, EvalResult]:
        def so_far(counts: Counts) -> Results:
            return self.table(self._results(counts, is_final=False), metric)

        with self._open:
            results = self._results(schedule(self._cells, so_far), is_final=True)
        self._cells, self._given_out = list(results), list(results.values())
        return results

    def table(self, results: Mapping[Cell, EvalResult], metric: Metric | None = None) -> Results:
        cells = {cell: Scores.of(each, metric) for cell, each in results.items()}
        return Results(cells, self.job.listed, self.job.budget)

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[tuple[Engine, Mapping[str, Starts]]]:
        """The envs of a site and the starts of each variation, for films."""
        with self._visiting(name, shows_bar=False) as visit:
            yield visit.engine, visit.starts

    def _results(self, counts: Counts, *, is_final: bool) -> dict[Cell, EvalResult]:
        results: dict[Cell, EvalResult] = {}
        for name, own in _grouped(counts, lambda cell: cell.scenario).items():
            results |= self._results_at(self._go_to(name), own, is_final)
        return {cell: results[cell] for cell in counts}

    def _results_at(self, visit: _Visit, asked: Counts, is_final: bool) -> dict[Cell, EvalResult]:
        most = {cell: visit.starts[cell.variation].count for cell in asked}
        counts = {cell: min(count or most[cell], most[cell]) for cell, count in asked.items()}
        # A policy is loaded once for all its variations.
        for own in _grouped(counts, lambda cell: (cell.policy, cell.run)).values():
            if any(c not in self._runs or self._runs[c].log.missing(n) for c, n in own.items()):
                self._with_policy(next(iter(own)), visit, partial(self._fill, own, visit))
        episodes = {cell: self._runs[cell].log.first(count) for cell, count in counts.items()}
        pool, rule = visit.engine.pool, visit.scoring.rule
        # One rule for all: a policy that never succeeds may never show the env's success key.
        signal = deciding_signal([n for each in episodes.values() for n in each], rule)
        baseline = ([n.traits for n in own] for cell, own in episodes.items() if not cell.variation)
        is_unseeded = isinstance(visit.starts[""], SeededStarts) and any(
            map(ignores_seed, baseline)
        )
        results = {}
        for cell, each in episodes.items():
            end = End(len(each), signal, is_unseeded, self_checks.has_fixed_starts(each, pool))
            run = self._runs[cell]
            result = results[cell] = run.finish(end, pool) if is_final else run.log.result(end)
            scenario = self.job.sites[cell.scenario].scenarios[cell.variation]
            result.kept = result.kept and replace(result.kept, scenario=scenario)
        return results

    def _go_to(self, name: str) -> _Visit:
        """A site stays open until another is needed."""
        if self._visit is None or self._visit.name != name:
            self._open.close()
            self._visit = self._open.enter_context(self._visiting(name, shows_bar=True))
            self._open.callback(setattr, self, "_visit", None)
        return self._visit

    @contextlib.contextmanager
    def _visiting(self, name: str, *, shows_bar: bool) -> Iterator[_Visit]:
        job, site = self.job, self.job.sites[name]
        with site.opened() as engine:
            self.given += engine.notices
            self.filmable |= {name} if engine.pool.film_shape else set()
            starts = {
                n: starts_of(each, engine, job.episodes, job.metrics)
                for n, each in site.scenarios.items()
            }
            rule = starts[""].rule.on(engine.pool, is_task=site.scenarios[""].tasks is not None)
            rule = replace(rule, counts_solved=job.counts_solved)
            scoring = Scoring(rule, job.eval_keys, job.metrics)
            self_checks.refuse_unscorable(scoring, engine, site.scenarios[""])
            if site.videos is not None:
                require_frames(engine)
                Path(site.videos).expanduser().mkdir(parents=True, exist_ok=True)
            total = sum(map(len, job.policies.values())) * sum(n.count for n in starts.values())
            done = sum(len(n.log.episodes) for c, n in self._runs.items() if c.scenario == name)
            verbose = shows_bar and engine.verbose
            with ProgressBar(site.label, job.planned or total, verbose, initial=done) as bar:
                yield _Visit(name, engine, bar, starts, scoring)

    def _with_policy(
        self, cell: Cell, visit: _Visit, use: Callable[[PolicyLike], _Answer]
    ) -> _Answer:
        runs = self.job.policies[cell.policy]
        who = f"run {cell.run} of" if len(runs) > 1 else "the policy"
        note = f"In {who} {cell.policy!r}. Finished episodes are kept for the same call."
        with noted(note) if cell.policy else contextlib.nullcontext():
            scenario = cell.scenario or visit.engine.settings()["env"]["id"]
            return with_policy(runs[cell.run], scenario, use)

    def _player(self, cell: Cell, policy: PolicyLike, visit: _Visit) -> Player:
        starts, seed = (
            visit.starts[cell.variation],
            EVALUATION_SEED if self.seed is None else self.seed,
        )
        if not isinstance(starts, SeededStarts):
            seed = 0
        elif isinstance(seed, int):
            seed += cell.run * self._seeds_between_runs
        on_error = checked_on_error(self.job.on_error)
        return Player(visit.engine, policy, starts, seed, visit.scoring, on_error)

    def _fill(self, counts: Mapping[Cell, int], visit: _Visit, policy: PolicyLike) -> None:
        for cell, count in counts.items():
            self._refuse_swapped(cell)
            if cell in self._runs:
                self._refuse_another(cell, policy, visit)
            run = self._runs.get(cell) or self._begin(cell, policy, visit)
            run.advance(self._player(cell, policy, visit), count, visit.bar.update)
            if len(self._cells) > 1:  # A lone cell's last episodes are followed by the job's end.
                run.save()

    def _refuse_swapped(self, cell: Cell) -> None:
        """A server may be started with another policy between two rounds or scenarios."""
        if isinstance(policy := self.job.policies[cell.policy][cell.run], RemotePolicy):
            now = policy.version
            if self._served.setdefault((cell.policy, cell.run), now) != now:
                raise PolicyServerError("The server has changed its policy since the job began.")

    def _refuse_another(self, cell: Cell, policy: PolicyLike, visit: _Visit) -> None:
        """A checkpoint may be overwritten between two rounds of a schedule."""
        if self.job.same_policy or not isinstance(self.job.policies[cell.policy][cell.run], Lazy):
            return
        visit.engine.admit(policy)
        log, player = self._runs[cell].log, self._player(cell, policy, visit)
        then = {"policy": log.head.settings["identity"]["policy"]}
        ran = {index: each for index, each in log.episodes.items() if not each.error}
        now = identity.identify_job({"policy": policy})
        if ran and identity.changed(then, now) and not player.repeats(ran):
            raise UsageError(
                "Lazy has loaded another policy than for the earlier episodes. Load a checkpoint "
                "that is not being overwritten, and seed whatever loading draws at random."
            )

    def _begin(self, cell: Cell, policy: PolicyLike, visit: _Visit) -> CellRun:
        """Give the cell its log, with the saved episodes that fit."""
        job, engine = self.job, visit.engine
        with collected([*engine.notices, *self._of_all, *visit.starts[""].notices]) as notices:
            # Its set_env may load what tells it from another. A World has called that already.
            if cell.scenario != ONE_ENV or isinstance(job.policies[cell.policy][cell.run], Lazy):
                engine.admit(policy)
            player = self._player(cell, policy, visit)
            is_second_run = cell.run and not any(each.run for each in self._runs)
            if is_second_run and self._reuse and not player.has_tasks:
                saved_from = partial(self._reuse.saved_from, cell, player, self._head(cell, player))
                self._seeds_between_runs = migrations.seeds_between_runs(
                    player.seed, cell.run, player.starts.count, saved_from
                )
                player = self._player(cell, policy, visit)
            head, may_reseed = self._head(cell, player), self.seed is None and not player.has_tasks
            log = Log(head)
            if self._reuse is not None:
                log = self._reuse.begin(cell, player, head, may_reseed=may_reseed and not cell.run)
            if may_reseed:
                self.seed = EVALUATION_SEED if cell.run else log.head.seed
            if not self._runs:
                self._publish()
        if log.episodes and len(self._cells) == 1:
            notify(f"Resuming after {len(log.episodes)} saved episodes.", engine.verbose)
        visit.bar.update(len(log.episodes))
        run = self._runs[cell] = CellRun(log, self._store, job.dump_every, notices)
        run.save()
        return run

    def _head(self, cell: Cell, player: Player) -> Head:
        site, settings = self.job.sites[cell.scenario], player.settings()
        settings["identity"] = identity.identify_job(player.parts())
        if cell.scenario != ONE_ENV:
            settings["scenario"] = site.scenarios[""].record()
        if cell.variation in site.levels:
            settings["level"] = site.levels[cell.variation]
        if self.job.budget:
            settings["early_stop_budget"] = self.job.budget
        videos = None if site.videos is None else str(Path(site.videos).expanduser().absolute())
        head = Head(settings, player.seed, self.job.seed is None, videos)
        is_filmed = self.job.films and cell.scenario in self.filmable
        is_filmed &= self.job.record is None and not (cell.run or cell.variation)
        if (record := self._record or is_filmed) and self._store is not None:
            remake = _remake(site.scenarios[""], player.engine)
            head = replace(
                head, record=record, dataset=self._store.new_dataset(cell), remake=remake
            )
        return head.with_scoring(player.scoring)

    def _publish(self) -> None:
        if self._store is not None:
            self._store.publish(self._cells, sorted(self.job.listed))


def _remake(scenario: Scenario, engine: Engine) -> Remake:
    shape = scenario.video_shape if engine.pool.film_shape else _VIDEO_SHAPE
    remake = Remake(video_shape=list(shape) if shape else None)
    if scenario.tasks is not None:
        reader, _ = open_dataset(prepared(scenario).dataset)
        remake |= {"dataset": str(reader.path), "tolerance": scenario.tolerance}
    return remake


def _grouped(
    cells: Mapping[Cell, _Answer], key: Callable[[Cell], _Key]
) -> dict[_Key, dict[Cell, _Answer]]:
    groups: dict[_Key, dict[Cell, _Answer]] = {}
    for cell, value in cells.items():
        groups.setdefault(key(cell), {})[cell] = value
    return groups
