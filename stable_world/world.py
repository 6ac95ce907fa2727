"""The front of the library: many copies of one env, a policy, and the jobs that they can do."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
import numpy as np

from stable_world.core.files import PathLike
from stable_world.core.progress import notify
from stable_world.data.paths import dataset_path
from stable_world.data.schema import Frames
from stable_world.engine.driver import PolicyDriver
from stable_world.engine.engine import Engine
from stable_world.engine.env_processes import make_pool
from stable_world.engine.envs.keywords import env_arguments, env_comes_first
from stable_world.engine.envs.limits import DEFAULT_LIMIT
from stable_world.engine.envs.pool import MEANINGS
from stable_world.engine.envs.setup import EnvSetup, Wrapper
from stable_world.engine.envs.wrappers import Transform
from stable_world.engine.seeds_and_options import EpisodeOptions, Options
from stable_world.errors import Default, UsageError, whole_number
from stable_world.jobs.evaluate.episode_sets import seeded_episodes, task_episodes
from stable_world.jobs.evaluate.evaluation import Evaluation
from stable_world.jobs.evaluate.metrics import MetricLike, metric_list
from stable_world.jobs.evaluate.result import EvalResult
from stable_world.jobs.evaluate.success import SuccessRule, SuccessTest
from stable_world.jobs.evaluate.tasks.task_list import Tasks
from stable_world.jobs.record_video import record_video
from stable_world.policy.base import Infos, PolicyLike
from stable_world.provenance.settings import name_of

if TYPE_CHECKING:
    from stable_world.jobs.record.keeping import Keep


class World:
    """``num_envs`` copies of an env that step together under one policy.

    Args:
        env_name: A Gymnasium id, or a function that makes an env. It gets all other keywords.
        image_shape: The (height, width) of ``pixels`` and ``goal``. None renders nothing.
        goal_transform, image_transform: Functions of a PIL image that shape the infos.
        seed: Seeds the World's own spaces. Episodes take their seed from each call.
        history_size, frame_skip: Infos hold this many steps, this many apart.
        max_episode_steps: The step limit; None keeps the env's own.
        verbose: 0 prints nothing.
        pre_wrappers, extra_wrappers: Wrap the bare env, and the one whose info is complete.
        goal_conditioned: False leaves the ``goal`` image out.
        workers, backend: Record and evaluate in this many processes or Ray actors.
        worker_timeout: Seconds without a step after which a worker or env process counts as hung.
        worker_resources: Ray's options for each actor, such as ``{"num_gpus": 0.5}``.
        video_shape: The (height, width) of videos, in place of ``image_shape``. These frames are
            drawn only for videos, and a policy never sees them.
        env_kwargs: Arguments for the env, also those that the World has too, such as ``seed``.
        env_workers: Step the envs in this many processes, at most one for each, while the one
            policy stays in this one. With ``workers``, each worker has so many.
        gpus: Spread the ``workers`` over these GPUs, to infer and to render. Each sees only one.
    """

    @env_comes_first("env_name", "video_shape", "env_workers", "gpus")
    def __init__(
        self,
        env_name: str | Callable[..., gym.Env],
        num_envs: int = 1,
        image_shape: tuple[int, int] | None = None,
        goal_transform: Transform | None = None,
        image_transform: Transform | None = None,
        seed: int = 2349867,
        history_size: int = 1,
        frame_skip: int = 1,
        max_episode_steps: int | None = DEFAULT_LIMIT,
        verbose: int = 1,
        extra_wrappers: Sequence[Wrapper] | None = None,
        goal_conditioned: bool = True,
        *,
        pre_wrappers: Sequence[Wrapper] | None = None,
        workers: int = 0,
        backend: str = "process",
        worker_timeout: float = 300,
        worker_resources: dict[str, Any] | None = None,
        video_shape: tuple[int, int] | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        env_workers: int = 0,
        gpus: Sequence[int] | None = None,
        **env_keywords: Any,
    ) -> None:
        setup = EnvSetup(
            env_name,
            env_arguments(env_kwargs, env_keywords),
            max_episode_steps,
            image_shape,
            image_transform,
            goal_transform,
            bool(goal_conditioned),
            history_size,
            frame_skip,
            tuple(pre_wrappers or ()),
            tuple(extra_wrappers or ()),
            video_shape,
        )
        self.seed, own_seed = seed, 0 if seed is None else whole_number("seed", seed, 0)
        self.envs = make_pool(setup, num_envs, env_workers, worker_timeout, own_seed)
        self.envs.sample.warn_of_surprises()
        self._attach(
            Engine(self.envs, verbose, workers, backend, worker_timeout, worker_resources, gpus)
        )

    @classmethod
    def from_vector_env(
        cls,
        envs: Any,
        image_shape: tuple[int, int] | None = None,
        *,
        max_episode_steps: int | None = None,
        history_size: int = 1,
        frame_skip: int = 1,
        video_shape: tuple[int, int] | None = None,
        autoreset: str | None = None,
        verbose: int = 1,
    ) -> Self:
        """A World of a simulator that is vectorized already, with NumPy or torch batches.

        Episodes run in waves, and each that starts is counted. The World's ``seed_promise`` is
        "episode" if each depends on its own seed alone, "batch" if it takes the same ``num_envs``
        to repeat them, and else "none". The other arguments are as for a World.

        Args:
            envs: The simulator, or a function that makes it. One that is seeded only when it is
                made needs a function that takes ``seed``. Closing the World closes it.
            max_episode_steps: None keeps the simulator's own limit.
            autoreset: "next_step", "same_step" or "disabled", where its metadata does not say.

        Raises:
            UsageError: It is no vector env in Gymnasium's sense.
        """
        from stable_world.engine.vector.pool import VectorPool
        from stable_world.engine.vector.simulator import is_function

        setup = EnvSetup(
            envs if is_function(envs) else type(envs),
            max_episode_steps=max_episode_steps,
            image_shape=image_shape,
            history_size=history_size,
            frame_skip=frame_skip,
            video_shape=video_shape,
        )
        world, pool = cls.__new__(cls), VectorPool(envs, setup, autoreset)
        world.seed, world.envs = 0, pool
        world._attach(Engine(pool, verbose))
        notify(MEANINGS[world.seed_promise], verbose)
        return world

    def _attach(self, engine: Engine) -> None:
        self.engine, self.seed_promise = engine, self.envs.seed_promise or "episode"
        self.policy: PolicyLike | None = None
        self.num_envs = self.envs.num_envs
        self.observation_space = self.envs.observation_space
        self.action_space = self.envs.action_space
        self.variation_space = self.envs.variation_space
        self.single_observation_space = self.envs.single_observation_space
        self.single_action_space = self.envs.single_action_space
        self.single_variation_space = self.envs.single_variation_space
        # Bound to the policy and told of the current episodes by the next step().
        self._driver: PolicyDriver | None = None

    @cached_property
    def infos(self) -> Infos:
        """Everything about the latest steps, as arrays of ``(num_envs, history_size, ...)``."""
        self.envs.draw_earlier_frames()
        return self.envs.infos() if self.envs.started else {}

    @cached_property
    def states(self) -> Any:
        """The latest observations, batched."""
        return self.envs.observations() if self.envs.started else None

    @cached_property
    def rewards(self) -> np.ndarray | None:
        return self.envs.rewards if self.envs.started else None

    @cached_property
    def terminateds(self) -> np.ndarray | None:
        return self.envs.flags("terminated") if self.envs.started else None

    @cached_property
    def truncateds(self) -> np.ndarray | None:
        return self.envs.flags("truncated") if self.envs.started else None

    def set_policy(self, policy: PolicyLike) -> None:
        """Act with this policy, or plain function of ``infos``, from now on."""
        self.engine.admit(policy)
        self.policy, self._driver = policy, None

    def reset(
        self,
        seed: int | Sequence[int | None] | None = None,
        options: Options | Sequence[Options] = None,
    ) -> None:
        """Start an episode in every env. Give one value or a list; env i gets ``seed + i``."""
        self._forget_step()
        self.states, self.infos = self.envs.reset(seed=seed, options=options)
        self._driver = None
        if self.policy is not None:
            self._current_driver()

    def step(self) -> None:
        """Step every live env with the policy's action. A finished env is left as it is."""
        driver = self._current_driver()
        if self.envs.active_mask.any():
            self.envs.advance(driver.act(dict(self.infos)))
        else:
            self.envs.rewards = np.zeros(self.num_envs)
        self._forget_step()

    def record_dataset(
        self,
        dataset_name: PathLike,
        episodes: int = Default(10),
        seed: int | Sequence[int] | None = None,
        cache_dir: PathLike | None = None,
        options: EpisodeOptions = None,
        *,
        mode: str = "resume",
        skip_keys: Sequence[str] = (),
        on_error: str = "raise",
        frames: Frames = "lossless",
        keep: "Keep" = None,
    ) -> Path:
        """Record episodes to ``<cache_dir>/<dataset_name>.h5``; episode i uses ``seed + i``.

        ``mode="resume"`` brings the file up to ``episodes``, ``"append"`` adds that many, and
        ``"overwrite"`` starts again. After a kill, the same call carries on. ``seed`` and
        ``options`` are as for ``evaluate``. With ``on_error="continue"``, an episode whose env
        fails is left out and listed, and the next seed takes its place. ``frames`` may be
        ``"jpeg"`` or ``"video"``, which store camera images with a loss, or a dict by key.

        ``keep`` is ``"success"``, or a function that gets a mapping of a finished episode's columns
        and returns True to save it. ``episodes`` then counts the kept ones. It is a ``UsageError``
        if the env never tells of success, or 1,000 episodes in a row are rejected.
        """
        from stable_world.jobs.record.recording import record_dataset  # Loads the writer.

        path = dataset_path(dataset_name, cache_dir)
        asked = path, episodes, seed, options, mode, skip_keys, on_error, frames, keep
        return record_dataset(self.engine, self._policy_for_job(), *asked)

    def evaluate(
        self,
        episodes: int = Default(10),
        eval_keys: Sequence[str] | None = None,
        seed: int | Sequence[int] | None = None,
        options: EpisodeOptions = None,
        dump_every: int = -1,
        *,
        success: SuccessTest = None,
        success_at: str = "any",
        stop_on_success: bool = False,
        metrics: MetricLike | Sequence[MetricLike] | None = None,
        on_error: str = "raise",
        checkpoint_path: PathLike | None = None,
        video_path: PathLike | None = None,
        same_policy: bool = False,
    ) -> EvalResult:
        """Score the policy on seeded episodes.

        Args:
            eval_keys: Info keys whose last value in each episode the result keeps.
            seed: Episode i gets ``seed + i``. Or a list, with one for each episode.
            options: The reset options, or a function from an episode's seed to its own.
            dump_every, checkpoint_path: Progress is saved this often, and the same call carries on.
            success: "terminated", "truncated", an info key or a function of one env's info.
            success_at: Whether it counts at "any" step, or only at the "last".
            stop_on_success: End each episode at its first success.
            metrics: Info keys or ``Metric``s to report beside the return and the length.
            on_error: With "continue", an episode whose env fails counts as a failure.
            video_path: A folder that receives a video of each episode.
            same_policy: Vouches that saved progress is this policy's, so that none is rerun.
        """
        rule = SuccessRule(success, success_at, bool(stop_on_success))
        episode_set = seeded_episodes(episodes, seed, options, rule)
        return Evaluation(
            self.begin_job(),
            self._policy_for_job(),
            episode_set,
            eval_keys=eval_keys,
            metrics=metric_list(metrics),
            on_error=on_error,
            dump_every=dump_every,
            checkpoint_path=checkpoint_path,
            same_policy=same_policy,
            video_path=video_path,
        ).run()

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
        success_at: str = "any",
        metrics: MetricLike | Sequence[MetricLike] | None = None,
        on_error: str = "raise",
        eval_keys: Sequence[str] | None = None,
        dump_every: int = -1,
        checkpoint_path: PathLike | None = None,
        same_policy: bool = False,
    ) -> EvalResult:
        """Score the policy on reaching a later row of a recorded episode from an earlier one.

        Task j starts at row ``start_steps[j]`` of episode ``episodes_idx[j]``, and has
        ``eval_budget`` steps to reach row ``start + goal_offset_steps - 1``.
        """
        tasks = Tasks(episodes_idx, start_steps, goal_offset_steps)
        rule = SuccessRule(success, success_at)
        episode_set = task_episodes(self.engine, dataset, tasks, eval_budget, callables, rule)
        return Evaluation(
            self.begin_job(),
            self._policy_for_job(),
            episode_set,
            eval_keys=eval_keys,
            metrics=metric_list(metrics),
            on_error=on_error,
            dump_every=dump_every,
            checkpoint_path=checkpoint_path,
            same_policy=same_policy,
            video_path=video_path if save_video and self.envs.setup.film_shape else None,
        ).run()

    def record_video(
        self,
        video_path: PathLike,
        max_steps: int | None = 500,
        fps: float = 30,
        viewname: str | Sequence[str] = "pixels",
        seed: int | None = None,
        extension: str = "mp4",
        options: Options | Sequence[Options] = None,
    ) -> list[Path]:
        """Write ``env_<i>.mp4`` or ``.gif`` in a folder: one whole episode for each env."""
        policy = self._policy_for_job()
        return record_video(
            self.engine, policy, video_path, max_steps, fps, viewname, seed, extension, options
        )

    def begin_job(self) -> Engine:
        """The engine, for work that runs episodes of its own. ``reset`` starts afresh after it."""
        self._forget_step()
        self._driver = None
        return self.engine

    def close(self, **_: object) -> None:
        """Stop the workers and close the envs."""
        self.engine.close()
        self.envs.close()

    def __repr__(self) -> str:
        setup, policy = self.envs.setup, self.policy
        env = setup.source if isinstance(setup.source, str) else name_of(setup.source)
        acting = "no policy" if policy is None else f"policy {name_of(policy)}"
        return f"<World {env!r}: {self.num_envs} envs, image_shape={setup.image_shape}, {acting}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _policy_for_job(self) -> PolicyLike:
        if self.policy is None:
            raise NoPolicyError
        self.begin_job()
        return self.policy

    def _current_driver(self) -> PolicyDriver:
        if self.policy is None:
            raise NoPolicyError
        if not self.envs.started:
            raise UsageError("Call reset() before step().")
        if self._driver is None or self._driver.policy is not self.policy:
            self._driver = PolicyDriver(self.policy, self.envs)
            self._driver.begin([spec.policy_seed if spec else 0 for spec in self.envs.episodes])
        return self._driver

    def _forget_step(self) -> None:
        for name in ("infos", "states", "rewards", "terminateds", "truncateds"):
            self.__dict__.pop(name, None)


class NoPolicyError(UsageError, RuntimeError):
    """Also a RuntimeError, which is what scripts for stable-worldmodel expect."""

    def __init__(self) -> None:
        super().__init__("There is no policy yet: call set_policy(policy) first.")
