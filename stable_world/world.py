"""The front of the library: many copies of one env, a policy, and the jobs that they can do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np

import stable_world as sw
from stable_world.core.episode import Keep
from stable_world.core.files import PathLike
from stable_world.core.seeds_and_options import (
    EpisodeOptions,
    Options,
    Seeds,
    checked_episodes,
    options_for,
)
from stable_world.data.paths import dataset_path
from stable_world.data.schema import Frames
from stable_world.engine.engine import Engine
from stable_world.engine.envs.misfits import is_batch
from stable_world.engine.envs.pool import EnvPool
from stable_world.engine.opening import any_envs, simulator_envs, single_envs
from stable_world.errors import UsageError, name_list, whole_number
from stable_world.metrics import MetricLike, metric_list
from stable_world.notices import Notice, collected
from stable_world.policy.actor import Actor
from stable_world.policy.base import Infos, PolicyLike
from stable_world.provenance.settings import name_of
from stable_world.scenario import (
    FIELDS,
    Compute,
    Scenario,
    Transform,
    Wrapper,
    env_arguments,
    usual_episodes,
)
from stable_world.success import SuccessTest

# Each job is imported when it is first run: together they load HDF5's filters and much else.
# Their results are named through the lazy ``sw``, where ``typing.get_type_hints`` finds them too.


class World:
    """Several copies of one env that step together under one policy.

    Use it in a ``with`` block, or call ``close``, to stop its processes and close its envs.

    Args:
        env_name: A Gymnasium id, ``"module:id"``, or a function that makes an env.
        num_envs: How many copies there are, up to 65,536. With ``workers``, each has so many.
        image_shape: The (height, width) in pixels of the infos ``pixels`` and ``goal``. None
            renders nothing. An observation called ``pixels`` keeps its name, and is resized.
        goal_transform: A function of the goal image, as a PIL image, whose result the infos hold.
        image_transform: The same for each frame. Videos show the frames as they were before it.
        seed: Seeds the World's own spaces. Episodes take their seed from each call.
        history_size: How many steps the infos hold. The first step pads them at an episode's start.
        frame_skip: How many steps apart those are. To repeat actions, use ``action_repeat``.
        max_episode_steps: A limit on the env's steps, in place of its own. Without either, an
            episode runs until the env ends it.
        verbose: 0 prints no progress bars or notices.
        extra_wrappers: Functions or classes that wrap each env after the World has added frames and
            history to its info.
        goal_conditioned: False leaves the ``goal`` image out of the infos.
        pre_wrappers: Functions or classes that wrap each env before the World adds anything.
        workers: Record and evaluate in this many processes, each with its own copy of the policy.
        backend: ``"process"``, or ``"ray"`` to make the workers Ray actors.
        worker_timeout: Seconds without a step after which a worker or env process counts as hung.
        worker_resources: Ray's options for each actor, such as ``{"num_gpus": 0.5}``.
        video_shape: The (height, width) in pixels of videos, in place of ``image_shape``. These
            frames are drawn only for videos, and a policy never sees them.
        env_kwargs: Arguments for the env. Use it for names that the World has too, such as
            ``seed``.
        env_workers: Step the envs in this many processes, at most one for each env, while the one
            policy stays in this process. With ``workers``, each worker has so many.
        gpus: Spread the ``workers`` over the GPUs with these numbers. Each worker infers and
            renders on one.
        action_repeat: Take each action for this many of the env's steps, or until the episode ends.
            They are one step of the World, whose reward is their sum.
        **env_keywords: More arguments for the env.

    Attributes:
        envs: The envs, as a ``gymnasium.vector.VectorEnv``.
        policy: What ``set_policy`` was last given, or None.
        seed_promise: ``"episode"``, unless ``from_vector_env`` found that less holds.
        single_observation_space: One env's observations. ``observation_space`` is the batch's.
        single_action_space: One env's actions. ``action_space`` is the batch's.
        single_variation_space: One env's factors of variation, or None. ``variation_space`` is the
            batch's.

    Raises:
        UsageError: An argument is out of range, the env does not take a keyword, or ``env_name``
            makes something other than one Gymnasium env.

    Example:
        >>> with sw.World("Pendulum-v1", num_envs=4, history_size=2) as world:
        ...     world.set_policy(lambda infos: np.zeros((4, 1), np.float32))
        ...     world.reset(seed=0)
        ...     world.step()
        >>> world.infos["observation"].shape
        (4, 2, 3)
    """

    def __init__(
        self,
        env_name: str | Callable[..., gym.Env],
        num_envs: int = Compute.num_envs,
        image_shape: tuple[int, int] | None = None,
        goal_transform: Transform | None = None,
        image_transform: Transform | None = None,
        seed: int = Compute.seed,
        history_size: int = Scenario.history_size,
        frame_skip: int = Scenario.frame_skip,
        max_episode_steps: int | None = None,
        verbose: int = Compute.verbose,
        extra_wrappers: Sequence[Wrapper] | None = None,
        goal_conditioned: bool = Scenario.goal_conditioned,
        *,
        pre_wrappers: Sequence[Wrapper] | None = None,
        workers: int = Compute.workers,
        backend: str = Compute.backend,
        worker_timeout: float = Compute.worker_timeout,
        worker_resources: dict[str, Any] | None = None,
        video_shape: tuple[int, int] | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        env_workers: int = Compute.env_workers,
        gpus: Sequence[int] | None = None,
        action_repeat: int = Scenario.action_repeat,
        **env_keywords: Any,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in FIELDS}
        scenario = Scenario(**given | {"env_kwargs": env_arguments(env_kwargs, env_keywords)})
        self._open(scenario, single_envs)

    @classmethod
    def from_vector_env(
        cls,
        envs: Any,
        image_shape: tuple[int, int] | None = None,
        *,
        max_episode_steps: int | None = None,
        history_size: int = Scenario.history_size,
        frame_skip: int = Scenario.frame_skip,
        video_shape: tuple[int, int] | None = None,
        action_repeat: int = Scenario.action_repeat,
        autoreset: str | None = None,
        verbose: int = Compute.verbose,
    ) -> Self:
        """Make a World of a simulator that steps all its envs in one call.

        Episodes run in waves, and each one that starts is counted. It is reset a few times now, but
        not stepped, to find the World's ``seed_promise``. That is ``"episode"`` if each episode
        depends on its own seed alone, ``"batch"`` if episodes repeat only at the same ``num_envs``,
        and else ``"none"``.

        Args:
            envs: The simulator, with NumPy or torch batches, or a function that makes it. One that
                is seeded only when it is made needs a function that takes ``seed``.
            image_shape: The (height, width) in pixels of the info ``pixels``. None renders nothing.
            max_episode_steps: A step limit. None keeps the simulator's own.
            history_size, frame_skip, video_shape, action_repeat: As for ``World``.
            autoreset: When the simulator restarts a finished env: ``"next_step"``, ``"same_step"``
                or ``"disabled"``. None reads it from the simulator's metadata.
            verbose: 0 prints no progress bars or notices.

        Returns:
            The World. Closing it closes the simulator.

        Raises:
            UsageError: ``envs`` is no vector env in Gymnasium's sense.

        Example:
            >>> import gymnasium as gym
            >>> with sw.World.from_vector_env(gym.make_vec("CartPole-v1", 4), verbose=0) as world:
            ...     print(world.num_envs, world.seed_promise)
            4 batch
        """
        given = {name: value for name, value in locals().items() if name in FIELDS}
        return cls.__new__(cls)._open(Scenario(envs, **given), simulator_envs)

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        """The World of any scenario. A simulator that it holds stays open for its next job.

        :meta private:
        """
        world = cls.__new__(cls)._open(scenario, any_envs)
        world._closes_envs = not is_batch(scenario.env_name)
        return world

    def _open(self, scenario: Scenario, make_envs: Callable[[Scenario], EnvPool]) -> Self:
        scenario.check()
        with collected() as raised:
            self.envs = make_envs(scenario)
        self.scenario, self._closes_envs, on = scenario, True, scenario.compute
        self.engine = Engine(self.envs, on)
        self.engine.notices = raised
        self._policy_notices: list[Notice] = []
        self.seed, self.seed_promise = on.seed, self.envs.seed_promise or "episode"
        self.policy: PolicyLike | None = None
        self.num_envs = self.envs.num_envs
        self.observation_space = self.envs.observation_space
        self.action_space = self.envs.action_space
        self.variation_space = self.envs.variation_space
        self.single_observation_space = self.envs.single_observation_space
        self.single_action_space = self.envs.single_action_space
        self.single_variation_space = self.envs.single_variation_space
        # Bound to the policy and told of the current episodes by the next step().
        self._actor: Actor | None = None
        return self

    @cached_property
    def infos(self) -> Infos:
        """The latest steps, as arrays of ``(num_envs, history_size, ...)``. Empty until a reset."""
        self.envs.draw_latest()
        return self.envs.infos() if self.envs.started else {}

    @cached_property
    def states(self) -> Any:
        """The latest observations, batched as in ``observation_space``. None before a reset."""
        return self.envs.observations() if self.envs.started else None

    @cached_property
    def rewards(self) -> np.ndarray | None:
        """The rewards of the latest ``step``, of shape ``(num_envs,)``. 0 for a finished env."""
        return self.envs.rewards if self.envs.started else None

    @cached_property
    def terminateds(self) -> np.ndarray | None:
        """Which episodes have terminated, of shape ``(num_envs,)``. None before a reset."""
        return self.envs.flags("terminated") if self.envs.started else None

    @cached_property
    def truncateds(self) -> np.ndarray | None:
        """Which episodes were truncated, of shape ``(num_envs,)``. None before a reset."""
        return self.envs.flags("truncated") if self.envs.started else None

    def set_policy(self, policy: PolicyLike) -> None:
        """Act with this policy from now on.

        Args:
            policy: An object with ``get_action(infos)``, or a function of ``infos``. Either returns
                one action for each env. ``sw.policy.Policy`` lists what else it may have.

        Raises:
            UsageError: It is neither, or it is a class and not an instance.
        """
        with collected() as raised:
            self.engine.admit(policy)
        self.policy, self._actor, self._policy_notices = policy, None, raised

    def reset(
        self,
        seed: int | Sequence[int | None] | None = None,
        options: Options | Sequence[Options] = None,
    ) -> None:
        """Start an episode in every env, to be stepped by hand with ``step``.

        Args:
            seed: Env i is reset with ``seed + i``. A list gives each env's seed. With None, an
                env's generator carries on.
            options: The dict for the envs' ``reset(options=)``, or a list with one for each env.

        Raises:
            UsageError: A list does not have ``num_envs`` items.
        """
        self._forget_step()
        self.states, self.infos = self.envs.reset(seed=seed, options=self._options(options, seed))
        self._actor = None
        if self.policy is not None:
            self._current_actor()

    def step(self) -> None:
        """Step every running env with the policy's action. A finished env is left as it is.

        Raises:
            UsageError: There is no policy, ``reset`` was not called, or an action does not fit the
                env.
        """
        actor = self._current_actor()
        if self.envs.active_mask.any():
            self.envs.advance(actor.get_action(dict(self.infos)))
        else:
            self.envs.rewards = np.zeros(self.num_envs)
        self._forget_step()

    def episodes(
        self,
        count: int,
        seed: int | Sequence[int] | None = None,
        options: EpisodeOptions = None,
    ) -> Iterator["sw.Episode"]:
        """Run the policy, and yield each finished episode with its columns, in order.

        Nothing is written. The envs work only while the next episode is asked for, and leaving the
        loop stops them. In between, you may use the World for other jobs.

        Args:
            count: How many episodes to run.
            seed: Episode i is reset with ``seed + i``. A list gives each episode's seed. None draws
                a seed and prints it.
            options: The dict for the env's ``reset(options=)``, or a function from an episode's
                seed to its dict.

        Yields:
            Each ``Episode``, with its scores and an array for each column.

        Raises:
            UsageError: There is no policy, an argument is wrong, or an action does not fit the env.
            WorkerError: A worker or env process raised, hung, or died three times on one episode.

        Example:
            >>> with sw.World("Pendulum-v1", num_envs=2, verbose=0) as world:
            ...     world.set_policy(sw.policy.RandomPolicy())
            ...     for episode in world.episodes(2, seed=5):
            ...         print(episode.seed, episode.length, episode["observation"].shape)
            5 200 (201, 3)
            6 200 (201, 3)
        """
        from stable_world.evaluate.episodes import episodes

        scenario, policy = self.scenario.but(options=options), self._policy_for_job()
        return episodes(self.engine, policy, scenario, *checked_episodes(count, seed))

    def record_dataset(
        self,
        dataset_name: PathLike,
        episodes: int | None = None,
        seed: int | Sequence[int] | None = None,
        cache_dir: PathLike | None = None,
        options: EpisodeOptions = None,
        *,
        steps: int | None = None,
        round: int | None = None,
        mode: str = "resume",
        skip_keys: Sequence[str] = (),
        on_error: str = "raise",
        frames: Frames = "lossless",
        keep: Keep = None,
        same_policy: bool = False,
    ) -> Path:
        """Record the policy's episodes to an HDF5 file. After a kill, the same call carries on.

        Args:
            dataset_name: A name, which gives ``<cache_dir>/<name>.h5``, or a path.
            episodes: How many episodes the file is to have, or with ``mode="append"`` to gain.
                By default 10.
            seed: Episode i is reset with ``seed + i``. A list gives each episode's seed, and then
                says how many there are. None draws a seed and prints it.
            cache_dir: The folder for names. None means ``$STABLEWM_HOME``, or else
                ``~/.stable_worldmodel``.
            options: The dict for the env's ``reset(options=)``, or a function from an episode's
                seed to its dict.
            steps: In place of ``episodes``: end with the first whole episode that reaches so many.
            round: The number of a round of online learning, which is added to the file once.
                ``episodes`` or ``steps`` are then the round's, and its seeds are derived from
                ``seed``. This process reads the file as it stood after that round.
            mode: ``"resume"`` brings the file up to ``episodes``, ``"append"`` adds that many, and
                ``"overwrite"`` starts again.
            skip_keys: Info keys that are not stored.
            on_error: With ``"continue"``, an episode whose env fails is left out and listed in the
                metadata, and the next seed takes its place. With ``"raise"``, it ends the call.
            frames: ``"lossless"``, or ``"jpeg"`` or ``"video"``, which store camera images in less
                room with a loss. A dict gives one of these for each key.
            keep: ``"success"``, or a function that gets a mapping of a finished episode's columns
                and returns True to save it. ``episodes`` then counts the kept ones.
            same_policy: Your word that the file's episodes are of this policy and env, where that
                is not known. Other settings are still refused, and so are other torch weights
                except in a round.

        Returns:
            The file's path.

        Raises:
            DatasetError: The file was recorded with another policy or other settings or is being
                written, an episode would be repeated, or a value cannot be stored.
            UsageError: There is no policy, an argument is wrong, or ``keep`` rejects 1,000 episodes
                in a row.
            EnvError: With ``on_error="continue"``, 20 episodes in a row failed, or all did.
            WorkerError: A worker or env process raised, hung, or died three times on one episode.

        Example:
            >>> with sw.World("CartPole-v1", num_envs=2, verbose=0) as world:
            ...     world.set_policy(sw.policy.RandomPolicy())
            ...     path = world.record_dataset("./poles", episodes=4, seed=0)
            >>> path.name
            'poles.h5'
        """
        from stable_world.record.recording import record_dataset

        self.scenario.check_keep(keep)
        path, options = (
            dataset_path(dataset_name, cache_dir),
            self.scenario.but(options=options).options,
        )
        amount = episodes, steps, round
        asked = path, *amount, seed, options, mode, skip_keys, on_error, frames, keep, same_policy
        return record_dataset(self.engine, self._policy_for_job(), *asked)

    def evaluate(
        self,
        episodes: int | None = None,
        eval_keys: Sequence[str] | None = None,
        seed: int | Sequence[int] | None = None,
        options: EpisodeOptions = None,
        dump_every: int = -1,
        *,
        success: SuccessTest = None,
        success_at: str | None = None,
        stop_on_success: bool | None = None,
        metrics: MetricLike | Sequence[MetricLike] | None = None,
        on_error: str = "raise",
        out: PathLike | None = None,
        checkpoint_path: PathLike | None = None,
        video_path: PathLike | None = None,
        same_policy: bool = False,
        record: bool | str | None = None,
    ) -> "sw.EvalResult":
        """Score the policy on seeded episodes. After a kill, the same call carries on.

        Args:
            episodes: How many episodes to run: by default 10, or as a benchmark's protocol has it.
                Every one counts, however long it is.
            seed: Episode i is reset with ``seed + i``. A list gives each episode's seed, and then
                says how many there are. By default 1,000,000,000, which no recording draws.
            options: The dict for the env's ``reset(options=)``, or a function from an episode's
                seed to its dict.
            success: What counts as a success: ``"terminated"``, ``"truncated"``, an info key, or a
                function of one env's info. None takes the env's ``success`` or ``is_success``, or
                termination if the env is known to end on success. Without any, the rate is NaN.
            success_at: Whether a success counts at ``"any"`` step, or only at the ``"last"``. By
                default as the env's benchmark has it, which for Fetch is the last; else any.
            metrics: Info keys or ``sw.Metric`` objects to report beside the return and the length.
            on_error: With ``"continue"``, an episode whose env raises, crashes or hangs counts as a
                failure. With ``"raise"``, it ends the call.
            eval_keys: Info keys whose last value in each episode the result keeps.
            out: A folder that holds the progress, and then the result, for ``sw.load_result`` and
                ``sw.compare_results``. A later call runs only the episodes that it lacks.
            record: What ``out`` keeps of each episode, for the result's ``dataset`` and ``view``.
                True, the default, keeps the actions, rewards and other small columns. ``"all"``
                keeps frames too, and False only the outcome.
            dump_every: Save the progress every so many episodes. With -1, every second.
            checkpoint_path: A file or folder for that progress, in place of the cache folder. The
                progress is removed in the end.
            same_policy: Your word that the policy and the env are as they were, where that is not
                known. Saved episodes are then used, unless settings or torch weights differ.
            stop_on_success: End each episode at its first success. By default only if its
                scenario does.
            video_path: A folder that receives ``episode_<i>.mp4`` for each episode.

        Returns:
            Each episode's outcome, and the success rate and the metrics with their intervals.

        Raises:
            UsageError: There is no policy, an argument is wrong, an action does not fit the env, a
                success is a fraction, or no episode gives a key that was asked for.
            EnvError: With ``on_error="continue"``, 20 episodes in a row failed, or all did.
            WorkerError: A worker or env process raised, hung, or died three times on one episode.

        Example:
            >>> with sw.World("sw/TwoRoom-v0", num_envs=2, verbose=0) as world:
            ...     world.set_policy(sw.policy.ExpertPolicy())
            ...     result = world.evaluate(episodes=4, seed=0)
            >>> print(result["success_rate"])
            100.0
        """
        scenario = self.scenario.but(
            options=options,
            success=success,
            success_at=success_at,
            stop_on_success=stop_on_success,
        )
        return self._evaluate(
            scenario,
            *checked_episodes(episodes, seed, usual_episodes([scenario])),
            eval_keys=name_list("eval_keys", eval_keys),
            metrics=metric_list(metrics),
            on_error=on_error,
            dump_every=dump_every,
            out=out,
            checkpoint_path=checkpoint_path,
            same_policy=same_policy,
            video_path=video_path,
            record=record,
        )

    def evaluate_from_dataset(
        self,
        dataset: Any,
        episodes_idx: Sequence[int],
        start_steps: Sequence[int],
        goal_offset_steps: int,
        eval_budget: int,
        callables: Sequence[Mapping[str, Any]] | None = None,
        save_video: bool = True,
        video_path: PathLike = "./",
        *,
        success: SuccessTest = None,
        success_at: str | None = None,
        metrics: MetricLike | Sequence[MetricLike] | None = None,
        on_error: str = "raise",
        eval_keys: Sequence[str] | None = None,
        dump_every: int = -1,
        out: PathLike | None = None,
        checkpoint_path: PathLike | None = None,
        same_policy: bool = False,
        tolerance: float | None = None,
        options: Options = None,
        record: bool | str | None = None,
    ) -> "sw.EvalResult":
        """Score the policy on reaching a later row of a recorded episode from an earlier one.

        Each such attempt is a task. ``sw.sample_tasks`` draws a list of them.

        Args:
            dataset: A dataset, or its name or path.
            episodes_idx: For each task, its episode's number in the dataset's file.
            start_steps: For each task, the row of that episode at which it starts.
            goal_offset_steps: A task's goal is the row ``start + goal_offset_steps - 1``.
            eval_budget: How many steps the policy has for each task.
            callables: Methods of the env or its wrappers that set its start or goal after the
                reset, each as ``{"method": name, "args": {parameter: {"value": column}}}``. If none
                sets the start, the recorded actions are replayed up to it.
            save_video: Whether to film each task, if the env has a camera or the World an
                ``image_shape`` or a ``video_shape``.
            video_path: The folder that receives ``rollout_<i>.mp4`` for each task.
            success_at: Whether a success counts at ``"any"`` step, or only at the ``"last"``. By
                default any.
            success, metrics, on_error, eval_keys, out, dump_every, checkpoint_path, same_policy: As
                for ``evaluate``.
            record: As for ``evaluate``. A task's rows begin at its start.
            tolerance: How far a start may be from its record, as ``start_errors`` measures it. None
                allows for rounding only. A start that is further off is refused.
            options: ``variation`` and ``variation_values``, which vary each task from its start on.

        Returns:
            As ``evaluate`` does, and also how closely each start was restored. Tasks that were
            solved at their start are left out of the rate.

        Raises:
            UsageError: There is no policy, a task or a callable does not fit the dataset or the
                env, a start is off, or a goal can be neither set nor judged.
            EnvError: With ``on_error="continue"``, 20 episodes in a row failed, or all did.
            WorkerError: A worker or env process raised, hung, or died three times on one episode.
        """
        scenario = self.scenario.but(
            tasks=sw.Tasks(episodes_idx, start_steps, goal_offset_steps),
            dataset=dataset,
            eval_budget=whole_number("eval_budget", eval_budget),
            callables=callables,
            tolerance=tolerance,
            options=options,
            success=success,
            success_at=success_at,
        )
        return self._evaluate(
            scenario,
            eval_keys=name_list("eval_keys", eval_keys),
            metrics=metric_list(metrics),
            on_error=on_error,
            dump_every=dump_every,
            out=out,
            checkpoint_path=checkpoint_path,
            same_policy=same_policy,
            video_path=video_path if save_video and self.envs.film_shape else None,
            record=record,
        )

    def record_video(
        self,
        video_path: PathLike,
        max_steps: int | None = None,
        fps: float | None = None,
        viewname: str | Sequence[str] = "pixels",
        seed: int | None = None,
        extension: str = "mp4",
        options: Options | Sequence[Options] = None,
    ) -> list[Path]:
        """Film one episode in each env, as ``env_<i>.mp4`` or ``env_<i>.gif``.

        Args:
            video_path: The folder that receives the files.
            max_steps: End a video after this many steps. None films whole episodes.
            fps: Frames a second, one for each step. By default 30 divided by ``action_repeat``.
            viewname: The view to show, or a list of views to stack from top to bottom. A goal image
                goes below them.
            seed: Env i is reset with ``seed + i``. None draws a seed and prints it.
            extension: ``"mp4"`` or ``"gif"``.
            options: The dict for the envs' ``reset(options=)``, or a list with one for each env.

        Returns:
            The files' paths, in the order of the envs.

        Raises:
            UsageError: There is no policy, the env has no such view, or it has no camera and the
                World neither ``image_shape`` nor ``video_shape``.

        Example:
            >>> with sw.World("sw/TwoRoom-v0", video_shape=(64, 64), verbose=0) as world:
            ...     world.set_policy(sw.policy.ExpertPolicy())
            ...     paths = world.record_video("videos", seed=0)
            >>> paths[0].name
            'env_0.mp4'
        """
        from stable_world.record.video import record_video

        policy, options = self._policy_for_job(), self._options(options, seed)
        return record_video(
            self.engine, policy, video_path, max_steps, fps, viewname, seed, extension, options
        )

    def begin_job(self) -> Engine:
        """The engine, for work that runs episodes of its own. ``reset`` starts afresh after it.

        :meta private:
        """
        self._forget_step()
        self._actor = None
        return self.engine

    def close(self, **_: object) -> None:
        """Stop the workers and close the envs."""
        self.engine.close()
        if self._closes_envs:
            self.envs.close()

    def __repr__(self) -> str:
        setup, policy = self.scenario, self.policy
        env = setup.env_name if isinstance(setup.env_name, str) else name_of(setup.env_name)
        acting = "no policy" if policy is None else f"policy {name_of(policy)}"
        return f"<World {env!r}: {self.num_envs} envs, image_shape={setup.image_shape}, {acting}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _evaluate(
        self,
        scenario: Scenario,
        count: int = 0,
        seeds: Seeds | None = None,
        *,
        out: PathLike | None,
        checkpoint_path: PathLike | None,
        video_path: PathLike | None,
        **how: Any,
    ) -> "sw.EvalResult":
        from stable_world.evaluate.logs.store import store_for
        from stable_world.evaluate.runner import Job, Site, evaluate

        policies = {"": [self._policy_for_job()]}
        site = Site.of(self.engine, {"": scenario}, "Evaluated", video_path)
        job = Job(policies, {"": site}, count, seeds, notices=self._policy_notices, **how)
        return evaluate(job, store_for(out, checkpoint_path, may_be_file=True))[""]

    def _options(self, given: Any, seed: Any) -> Any:
        """For one episode in each env: those that are given, or else the scenario's."""
        if given is not None or not callable(own := self.scenario.options):
            return self.scenario.options if given is None else given
        if None in (seeds := self.envs.seed_list(seed)):
            raise UsageError("This scenario's options depend on the seed: pass seed=.")
        return [options_for(own, each) for each in seeds]

    def _policy_for_job(self) -> PolicyLike:
        if self.policy is None:
            raise NoPolicyError
        self.begin_job()
        return self.policy

    def _current_actor(self) -> Actor:
        if self.policy is None:
            raise NoPolicyError
        if not self.envs.started:
            raise UsageError("Call reset() before step().")
        if self._actor is None or self._actor.policy is not self.policy:
            self._actor = Actor(self.policy, self.envs)
            self._actor.begin([spec.policy_seed if spec else 0 for spec in self.envs.episodes])
        return self._actor

    def _forget_step(self) -> None:
        self.engine.free_envs()
        for name in ("infos", "states", "rewards", "terminateds", "truncateds"):
            self.__dict__.pop(name, None)


class NoPolicyError(UsageError, RuntimeError):
    """Also a RuntimeError, which is what scripts for stable-worldmodel expect."""

    def __init__(self) -> None:
        super().__init__("There is no policy yet: call set_policy(policy) first.")
