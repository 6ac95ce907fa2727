"""Checks tasks against a dataset and an env, and reads what each one needs."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stable_world.core.digests import Digest
from stable_world.core.episode import EpisodeSpec, Row, is_action, is_view
from stable_world.core.plain import Json
from stable_world.core.seeding import derive_seed
from stable_world.data.hdf5.compression import compress
from stable_world.data.reader import DatasetLike, open_dataset
from stable_world.data.reset_options import options_of
from stable_world.data.schema import NO_SEED
from stable_world.engine.engine import Engine
from stable_world.engine.envs.wrappers import Transform, transformed
from stable_world.engine.seeds_and_options import Options
from stable_world.errors import UsageError
from stable_world.jobs.evaluate.success import SuccessRule
from stable_world.jobs.evaluate.tasks.callables import Callables, names_goal, parse_callables
from stable_world.jobs.evaluate.tasks.starts import DatasetStart
from stable_world.jobs.evaluate.tasks.task_list import Tasks
from stable_world.media.images import is_image, resize, viewable
from stable_world.provenance.matching import only
from stable_world.provenance.records import Run
from stable_world.provenance.settings import differences, encode
from stable_world.quirks import worldmodel

_VARIATION = "variation."


class TaskLoader:
    def __init__(
        self,
        engine: Engine,
        dataset: DatasetLike,
        tasks: Tasks,
        budget: int,
        callables: Callables,
        rule: SuccessRule,
    ) -> None:
        self._reader, allowed = open_dataset(dataset)
        self._tasks, self._budget, self._rule = tasks, budget, rule
        self._pool, self._setup = engine.pool, engine.pool.setup
        self._env = self._pool.sample.env.unwrapped
        self._check_rows(set(allowed.tolist()))
        self._seeds = self._reader.seeds()
        kinds = self._reader.kinds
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
        self._env_id = engine.settings()["env"]["id"]
        # Tells apart tasks with one seed and start, so that they get other ids and other noise.
        seen: dict[tuple[int, int], Iterator[int]] = defaultdict(itertools.count)
        places = zip(map(self._seed, tasks.episodes_idx), tasks.start_steps, strict=True)
        self._repeats = [next(seen[place]) for place in places]

    def warnings(self) -> Iterator[str]:
        runs = [self._reader.run_of(episode) for episode in sorted(set(self._tasks.episodes_idx))]
        others = {(run.get("env") or {}).get("id", self._env_id) for run in runs} - {self._env_id}
        if others and self._method == "replay":
            path = self._reader.path
            yield f"{path} was recorded on {min(others)}, and is replayed on {self._env_id}."
        yield from self._transform_warnings(runs)
        yield from self._goal_warnings()

    def _goal_warnings(self) -> Iterator[str]:
        by_callables = self._by_options or any(call.sets_goal for call in self._calls)
        by_hook = hasattr(self._env, "set_goal_row") and not by_callables
        setup = self._setup
        if self._view is None and setup.image_shape and setup.goal_conditioned and not by_hook:
            yield (
                f"{self._reader.path} holds no frames, so a `goal` image that the policy sees is "
                "the env's own, and may not show the goal of the task. Record with an "
                "image_shape, or pass goal_conditioned=False."
            )
        if not (by_hook or by_callables or callable(self._rule.test)):
            yield (
                f"{type(self._env).__name__} never receives the goal of a task, so success is "
                "judged by a goal of its own. Pass it a 'goal_<column>' in callables, or give "
                "success= a function that compares the info with its 'goal_<column>'."
            )

    def settings(self) -> dict[str, Json]:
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

    def spec(self, index: int, filmed: bool, policy_span: int = 1) -> EpisodeSpec:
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
        start_row, goal_row = reader.read_rows(rows[[step, goal_step]])
        actions = reader.recorded_actions(episode)[: step + 1] if reader.action_columns else []
        world_span = self._pool.sample.history.span
        policy_span = min(policy_span, step + 1) if world_span == 1 else 1
        span = 1 if self._method == "replay" else max(world_span, policy_span)
        first = max(0, step + 1 - span)
        recorded = reader.read_rows(rows[first : step + 2])
        history = [
            self._as_infos(row, at, episode, actions) for at, row in enumerate(recorded, first)
        ]
        goal = {f"goal_{name}": goal_row[name] for name in self._goal_columns if name in goal_row}
        goal_infos, goal_frames = self._goal_infos(goal, goal_row, episode)
        start = DatasetStart(
            episode=episode,
            step=step,
            method=self._method,
            actions=actions,
            history=history[: step - first + 1],
            next_row=history[-1] if step + 1 < len(rows) else None,
            stored=start_row | goal | ({"goal": goal_row[self._view]} if self._view else {}),
            goal_row=goal_row,
            lossy=frozenset(reader.lossy),
            goal_infos=goal_infos,
            goal_frames=goal_frames,
            calls=self._calls,
            view=self._view or "pixels",
            rule=self._rule,
            clip=self._clip(rows[step : goal_step + 1]) if filmed else (),
            policy_span=policy_span,
        )
        if self._by_options:
            options: Options = worldmodel.reset_options(self._env, start.stored)
        else:
            options = self._options(episode, start_row)
        return EpisodeSpec(0, self._seed(episode), options, 0, self._budget, start)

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
            if (goal := tasks.start_steps[index] + tasks.goal_offset_steps - 1) >= length:
                raise UsageError(
                    f"The goal of task {index} is row {goal}, but episode {episode} ends at row "
                    f"{length - 1}. Start earlier, lower goal_offset_steps, or use sw.sample_tasks."
                )

    def _check_replayable(self) -> None:
        reader, episodes = self._reader, self._tasks.episodes_idx
        lacks = "seeds" if (self._seeds[episodes] == NO_SEED).any() else ""
        if not reader.action_columns and any(self._tasks.start_steps):
            lacks = "actions"
        if lacks:
            raise UsageError(
                f"The starts cannot be restored by replay: {reader.path} holds no {lacks}. Give "
                "callables that set the env's state from a column, such as [{'method': "
                "'_set_state', 'args': {'state': {'value': 'state'}}}]."
            )

    def _transform_warnings(self, runs: list[Run]) -> Iterator[str]:
        setup = self._setup
        views = [run["view"] for run in runs if (run.get("view") or {}).get("image_transform")]
        own = encode({"image_shape": setup.image_shape, "image_transform": setup.image_transform})
        unlike = [phrase for view in views for phrase in differences(only(own, view), own)]
        if views and setup.goal_conditioned and setup.goal_transform is not setup.image_transform:
            unlike.append("goal_transform is not the image_transform")
        if unlike and self._view and setup.image_shape:
            yield (
                f"The frames in {self._reader.path} went through an image_transform, so goals are "
                f"shown as stored, unlike this World's: {'; '.join(dict.fromkeys(unlike))}. Record "
                "without transforms."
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
            if self._method == "replay" or self._setup.image_shape is None:
                del infos[key]
            else:
                infos[key] = self._shown(row[key], episode, self._setup.image_transform)
        return infos | (actions[step - 1] if 0 < step <= len(actions) else {}) | {"step_idx": step}

    def _goal_infos(
        self, goal: Row, goal_row: Row, episode: int
    ) -> tuple[Row, dict[str, np.ndarray]]:
        infos, setup = {}, self._setup
        with_images = setup.goal_conditioned
        for key, value in goal.items():
            column = key.removeprefix("goal_")
            if column not in self._loaded:
                continue
            if is_action(column):  # It lies beyond the task, or is the recorded next action.
                infos[key] = np.full(np.shape(value), np.nan, np.float32)
            elif not is_view(column):
                infos[key] = value
            elif with_images and column != "pixels":
                infos[key] = self._shown(value, episode, setup.goal_transform)
        if self._view not in goal_row:
            return infos, {}
        frame = goal_row[self._view]
        if with_images:
            infos["goal"] = self._shown(frame, episode, setup.goal_transform)
        return infos, {"goal": resize(viewable(frame), setup.film_shape)}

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
        return [compress(resize(viewable(frame), self._setup.film_shape)) for frame in frames]
