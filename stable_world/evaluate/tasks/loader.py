"""Checks tasks against a dataset and an env, and reads what each one needs."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from stable_world.core.digests import Digest
from stable_world.core.episode import EpisodeSpec, Row, is_action, is_view
from stable_world.core.plain import Json
from stable_world.core.seeding import derive_seed, preserved_global_generators
from stable_world.core.seeds_and_options import Options, Seeds
from stable_world.data.hdf5.compression import compress
from stable_world.data.lineage import seeds_before_trimming
from stable_world.data.reader import open_dataset
from stable_world.data.reset_options import options_of
from stable_world.data.schema import NO_SEED, column_name
from stable_world.data.steps import is_output
from stable_world.engine.engine import Engine
from stable_world.engine.envs.cameras import cameras_in
from stable_world.engine.envs.wrappers import Transform, transformed
from stable_world.errors import UsageError
from stable_world.evaluate.tasks.callables import names_goal, parse_callables
from stable_world.evaluate.tasks.distance import Distance, state_keys, tells_state
from stable_world.evaluate.tasks.goals import Goal, takes_goal_row
from stable_world.evaluate.tasks.starts import DatasetStart
from stable_world.evaluate.tasks.task_list import Tasks
from stable_world.media.images import is_image, resize, viewable
from stable_world.notices import Notice, give, notice
from stable_world.provenance.records import EvaluationRecord
from stable_world.provenance.settings import differences, encode, only
from stable_world.quirks import worldmodel
from stable_world.scenario import Scenario
from stable_world.variations.table import DYNAMICS, split

_VARIATION = "variation."
#: The columns that an env may mean by its ``goal``, if they have its shape.
_GOAL_LIKE = ("observation", "state", "proprio")


class TaskStarts:
    """A scenario's tasks as ``Starts``. Making one checks them, and no env takes a step yet."""

    def __init__(self, scenario: Scenario, engine: Engine) -> None:
        tasks, dataset, callables = scenario.tasks, scenario.dataset, scenario.callables
        assert isinstance(tasks, Tasks)
        self.count, self.rule = len(tasks), scenario.rule
        self.notices: Sequence[Notice] = ()
        self._reader, allowed = open_dataset(dataset)
        self._tasks, self._budget, self._tolerance = tasks, scenario.eval_budget, scenario.tolerance
        self._runs_here = not (engine.workers or engine.pool.env_workers)
        self._pool, self._setup = engine.pool, scenario
        self._env = self._pool.sample.env
        self._rule = self.rule.on(self._pool, is_task=True)
        self._check_rows(set(allowed.tolist()))
        self._seeds = seeds_before_trimming(
            self._reader.seeds(), self._reader.metadata.get("runs", ())
        )
        # The recording's policy gave its outputs, so no env or other policy is shown them.
        kinds = self._columns = [k for k in self._reader.kinds if not is_output(self._reader, k)]
        # The goal row's own goal would only confuse.
        self._goal_columns = [name for name in kinds if not names_goal(name)]
        self._view = "pixels" if "pixels" in kinds else next(filter(is_view, kinds), None)
        goal_names = [f"goal_{name}" for name in self._goal_columns] + ["goal"] * bool(self._view)
        self._loaded = set(getattr(dataset, "column_names", kinds))
        self._by_options = callables is worldmodel.BY_RESET_OPTIONS
        callables = None if self._by_options else callables
        self._calls = parse_callables(callables, self._env, kinds, goal_names)
        sets_start = self._by_options or any(call.sets_start for call in self._calls)
        self._method = "callables" if sets_start else "replay"
        if self._method == "replay":
            self._check_replayable()
        self._goal_method = self._choose_goal_method()
        self._check_transforms()
        self._untelling = frozenset(self._reader.lossy) | self._varied_columns()
        # Tells apart tasks with one seed and start, so that they get other ids and other noise.
        seen: dict[tuple[int, int], Iterator[int]] = defaultdict(itertools.count)
        places = zip(map(self._seed, tasks.episodes_idx), tasks.start_steps, strict=True)
        self._repeats = [next(seen[place]) for place in places]

    def try_out(self) -> None:
        """Refuse now a start that callables miss, which takes one step for each to see.

        A replay may take longer than its task, so it is only checked when the task begins.
        """
        reader = self._reader
        exact = (name for name in reader.kinds if name not in reader.lossy)
        has_state = any(tells_state(name) and not names_goal(name) for name in exact)
        if not has_state or (self._method == "callables" and not reader.action_columns):
            words = "The starts cannot be checked against the record: {path} has no {lacks}."
            lacks = "actions" if has_state else "state"
            self.notices = [notice("starts_unchecked", words, path=reader.path, lacks=lacks)]
            give(*self.notices)
        # With workers, a crash must stay in theirs.
        if self._method != "callables" or self._tolerance == math.inf or not self._runs_here:
            return
        for index in range(len(self._tasks)):
            start = (spec := self.spec(0, False, index)).start
            assert isinstance(start, DatasetStart)
            found = Distance()
            # If the env raises, it will again in its task, where on_error decides.
            with preserved_global_generators(), contextlib.suppress(Exception):
                found = start.try_callables(self._pool.sample, spec)
            start.check(found, spec)

    def settings(self, seeds: Seeds | None, count: int | None = None) -> EvaluationRecord:
        options = encode(self._setup.options or None)
        return EvaluationRecord(options=options, max_episode_steps=self._budget, tasks=self._record)

    @cached_property
    def _record(self) -> dict[str, Json]:
        """The tasks, with a fingerprint of their rows that holds wherever the file is moved."""
        reader, tasks = self._reader, self._tasks
        starts = reader.offsets[tasks.episodes_idx] + tasks.start_steps
        rows, hasher = np.append(starts, starts + tasks.goal_offset_steps - 1), Digest()
        for name, kind in sorted(reader.kinds.items()):
            telling = is_action(name) or name in ("seed", "state", "observation", "proprio")
            if telling and not kind.is_frame and kind.dtype.kind in "biuf":
                hasher.update(reader.take(name, rows).astype(np.float64).tobytes())
        return {
            "episodes_idx": [*tasks.episodes_idx],
            "start_steps": [*tasks.start_steps],
            "goal_offset_steps": tasks.goal_offset_steps,
            "rows": hasher.short(),
            "callables": encode([vars(call) for call in self._calls]),
        }

    def spec(self, _: Seeds, filmed: bool, index: int, policy_span: int = 1) -> EpisodeSpec:
        episode, step = self._tasks.episodes_idx[index], self._tasks.start_steps[index]
        repeat = self._repeats[index]
        variant = derive_seed(episode, step, repeat) if repeat else step + 1
        spec = self.spec_at(episode, step, filmed, policy_span)
        return replace(spec, index=index, variant=variant)

    def spec_at(
        self, episode: int, step: int, filmed: bool = False, policy_span: int = 1
    ) -> EpisodeSpec:
        reader = self._reader
        rows = reader.episode_rows(episode)
        goal_step = step + self._tasks.goal_offset_steps - 1
        row_before, start_row, goal_row = reader.read_rows(
            rows[[max(0, step - 1), step, goal_step]], self._columns
        )
        actions = reader.recorded_actions(episode)[: step + 1] if reader.action_columns else []
        world_span = self._pool.sample.history.span
        policy_span = min(policy_span, step + 1)
        span = 1 if self._method == "replay" else max(world_span, policy_span)
        first = max(0, step + 1 - span)
        recorded = reader.read_rows(rows[first : step + 2], self._columns)
        history = [
            self._as_infos(row, at, episode, actions) for at, row in enumerate(recorded, first)
        ]
        goal = {f"goal_{name}": goal_row[name] for name in self._goal_columns if name in goal_row}
        start = DatasetStart(
            episode=episode,
            step=step,
            method=self._method,
            actions=actions,
            history=history[: step - first + 1],
            next_row=history[-1] if step + 1 < len(rows) else None,
            trail=self._trail(rows[:step], history[step - first]),
            row_before=row_before,
            stored=start_row | goal | ({"goal": goal_row[self._view]} if self._view else {}),
            goal=self._goal(goal_row, episode, goal_step),
            lossy=self._untelling,
            goal_method=self._goal_method,
            tolerance=self._tolerance,
            calls=self._calls,
            view=self._view or "pixels",
            rule=self._rule,
            clip=self._clip(rows[step : goal_step + 1]) if filmed else (),
            policy_span=policy_span,
        )
        if self._by_options:
            options: Options = worldmodel.reset_options(self._env.unwrapped, start.stored)
        else:
            options = self._options(episode, start_row)
        imposed = self._setup.options
        return EpisodeSpec(0, self._seed(episode), options, 0, self._budget, start, imposed)

    def _varied_columns(self) -> set[str]:
        """Those that the job's variations rightly change, and that so tell nothing of a start."""
        factors, cameras = self._pool.factors, cameras_in(self._pool.sample.own_space)
        levels = split(factors, self._setup.options, 0).levels
        kinds = {factors[name].kind for name in levels if levels[name] != factors[name].neutral}
        self._check_recorded_senses(is_varied_again="observation" in kinds)
        if not self._setup.options:
            return set()
        pictures = cameras if kinds - set(DYNAMICS) else {}
        if pictures and self._method == "callables":
            raise UsageError(
                "This env's cameras cannot be drawn again once callables have set a start, so the "
                "policy would first see them unvaried. Leave out the callables that set it."
            )
        columns = {name for name in self._reader.kinds if name.startswith(_VARIATION)}
        return columns | set(map(column_name, pictures))

    def _check_recorded_senses(self, is_varied_again: bool) -> None:
        """A recording holds its observations as its policy saw them, and not the true ones."""
        reader, starts = self._reader, self._reader.offsets[self._tasks.episodes_idx]
        for name, factor in self._pool.factors.items():
            column = _VARIATION + name
            if factor.kind != "observation" or column not in reader.kinds:
                continue
            moves_goals = name == "observation.noise" and "state" not in reader.kinds
            if (moves_goals or is_varied_again) and (reader.take(column, starts) > 0).any():
                raise UsageError(
                    f"{reader.path} was recorded under {name}, so it lacks the true observations "
                    "that judge a task. Take the tasks from episodes without it, and give "
                    "that factor in options=."
                )

    def _trail(self, rows: np.ndarray, start: Row) -> list[Row]:
        if self._method != "replay":
            return []
        kinds, keys = self._reader.kinds, state_keys(start, self._env.observation_space)
        small = [key for key in keys if key in kinds and not kinds[key].is_frame]
        return self._reader.read_rows(rows, small)

    def _seed(self, episode: int) -> int:
        seed = int(self._seeds[episode])
        return derive_seed(episode, "unseeded episode", bits=31) if seed == NO_SEED else seed

    def _check_rows(self, allowed: set[int]) -> None:
        tasks, path = self._tasks, self._reader.path
        for index, episode in enumerate(tasks.episodes_idx):
            length = len(self._reader.episode_rows(episode))
            if episode not in allowed:
                raise UsageError(
                    f"Task {index} is in episode {episode} of {path}, which this split leaves out. "
                    "Tasks use the file's episode numbers: see the split's `episodes`."
                )
            self._setup.check_repeat(self._reader.run_of(episode), path)
            if (goal := tasks.start_steps[index] + tasks.goal_offset_steps - 1) >= length:
                raise UsageError(
                    f"The goal of task {index} is row {goal}, but episode {episode} ends at row "
                    f"{length - 1}. Start earlier, lower goal_offset_steps, or use sw.sample_tasks."
                )

    def _check_replayable(self) -> None:
        reader, episodes = self._reader, self._tasks.episodes_idx
        is_unseeded = (reader.seeds()[episodes] == NO_SEED).any()
        lacks = "seeds, or its starts were trimmed" if is_unseeded else ""
        if not reader.action_columns and any(self._tasks.start_steps):
            lacks = "actions"
        if lacks:
            raise UsageError(
                f"The starts cannot be restored by replay: {reader.path} holds no {lacks}. Give "
                "callables that set the env's state from a column, such as [{'method': "
                "'_set_state', 'args': {'state': {'value': 'state'}}}]. If it was trimmed, draw "
                "the tasks from its source instead."
            )

    def _choose_goal_method(self) -> str | None:
        if self._by_options:
            return "options"
        if any(call.sets_goal for call in self._calls):
            return "callables"
        if takes_goal_row(self._env, self._reader.kinds):
            return "hook"
        if not callable(self._rule.test):
            raise UsageError(
                f"{type(self._env.unwrapped).__name__} never receives the goal of a task, so it "
                "would judge success by a goal of its own. Give success= a function that compares "
                "an info with its 'goal_<column>', or pass the env such a column in callables."
            )
        return None

    def _check_transforms(self) -> None:
        """Frames that were stored transformed can only be shown as they are."""
        setup, reader = self._setup, self._reader
        if not (self._view and setup.image_shape):
            return
        needed = [setup.goal_transform] if setup.goal_conditioned else []
        needed += [setup.image_transform] if self._method == "callables" else []
        for episode, transform in itertools.product(set(self._tasks.episodes_idx), needed):
            view = reader.run_of(episode).get("view") or {}
            own = encode({"image_shape": setup.image_shape, "image_transform": transform})
            if view.get("image_transform") and (unlike := differences(only(own, view), own)):
                raise UsageError(
                    f"The frames in {reader.path} went through an image_transform, and this World "
                    f"would show others: {'; '.join(unlike)}. Give it the recording's image_shape, "
                    "and that transform as image_transform and goal_transform. If the policy needs "
                    "no goal image, pass goal_conditioned=False."
                )

    def _options(self, episode: int, row: Row) -> Options:
        if "options" in self._reader.run_of(episode):
            return options_of(self._reader, episode)
        values = {k.removeprefix(_VARIATION): v for k, v in row.items() if k.startswith(_VARIATION)}
        return {"variation": list(values), "variation_values": values} if values else None

    def _as_infos(self, row: Row, step: int, episode: int, actions: list[Row]) -> Row:
        """A stored row as a policy would have seen it, with the action that led to it."""
        infos = {key: value for key, value in row.items() if not is_action(key) and key != "goal"}
        for key in filter(is_view, row):
            if self._method == "replay":
                del infos[key]
            else:
                infos[key] = self._shown(row[key], episode, self._setup.image_transform)
        return infos | (actions[step - 1] if 0 < step <= len(actions) else {}) | {"step_idx": step}

    def _goal(self, row: Row, episode: int, step: int) -> Goal:
        infos, setup = {}, self._setup
        for column in self._goal_columns:
            if column not in row or column not in self._loaded:
                continue
            key, value = f"goal_{column}", row[column]
            if is_action(column):  # It lies beyond the task, or is the recorded next action.
                infos[key] = np.full(np.shape(value), np.nan, np.float32)
            elif not is_view(column):
                infos[key] = value
            elif setup.goal_conditioned and column != "pixels":
                infos[key] = self._shown(value, episode, setup.goal_transform)
        given = [name for call in self._calls for name in call.columns.values()]
        likely = [*(name.removeprefix("goal_") for name in given if names_goal(name)), *_GOAL_LIKE]
        meanings = [self._as_goal(row[name]) for name in likely if name in row and name != "goal"]
        if self._view not in row:
            return Goal(step, row, infos, None, {}, meanings)
        frame = row[self._view]
        shown = self._shown(frame, episode, setup.goal_transform)
        frames = {"goal": resize(viewable(frame), self._pool.film_shape)}
        return Goal(step, row, infos, shown if setup.goal_conditioned else None, frames, meanings)

    def _as_goal(self, value: object) -> object:
        if not is_image(value):
            return value
        return transformed(resize(value, self._setup.image_shape), self._setup.goal_transform)

    def _shown(self, frame: np.ndarray, episode: int, transform: Transform | None) -> np.ndarray:
        """A stored frame as the World shows frames, unless it was stored already transformed."""
        view = self._reader.run_of(episode).get("view") or {}
        if view.get("image_transform") or not is_image(frame):
            return frame
        return transformed(resize(frame, self._setup.image_shape), transform)

    def _clip(self, rows: np.ndarray) -> list[bytes]:
        if self._view is None:
            return []
        frames = (frame for _, block in self._reader.blocks(self._view, rows) for frame in block)
        return [compress(resize(viewable(frame), self._pool.film_shape)) for frame in frames]
