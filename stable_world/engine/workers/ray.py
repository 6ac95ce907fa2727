"""Workers as Ray actors. Jobs and results travel through Ray, so nodes need share no disk."""

import math
import os
from collections.abc import Iterator
from typing import Any

from stable_world.engine.batch import Result
from stable_world.engine.workers.child import START_SECONDS, thread_limits
from stable_world.engine.workers.runner import Job, Message, Runner
from stable_world.engine.workers.scheduler import WorkerDiedError
from stable_world.errors import UsageError, import_extra
from stable_world.quirks.ray import has_cluster, private_cluster

ray = import_extra("ray", "ray")


class RayWorkers:
    def __init__(self, timeout: float, resources: dict[str, Any]) -> None:
        self._timeout = timeout
        self._resources = {"num_cpus": 1} | resources
        try:
            self._actor_class = ray.remote(**self._resources)(_Actor)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Ray does not take worker_resources={resources}: {error}") from error

    def prepare(self) -> None:
        """Ray stays up until the program ends, as other Worlds and the user's code may share it."""
        if ray.is_initialized():
            return
        if has_cluster():
            ray.init()
            return
        with private_cluster():
            ray.init("local", include_dashboard=False)

    def start(self) -> "RayWorker":
        threads = max(1, math.floor(self._resources["num_cpus"]))
        return RayWorker(self._actor_class.remote(threads), self._timeout)


class RayWorker:
    def __init__(self, actor: Any, timeout: float) -> None:
        self._actor, self._timeout = actor, timeout
        self._started = actor.__ray_ready__.remote()

    def is_placed(self) -> bool:
        return bool(ray.wait([self._started], timeout=0)[0])

    def work(self, job: Job[Result] | None, waves: bytes) -> Iterator[Message[Result]]:
        patience = self._timeout if job is None else max(self._timeout, START_SECONDS)
        try:
            messages = self._actor.work.remote(job, waves)
            while ray.wait([messages], timeout=patience)[0]:
                if (message := next(messages, None)) is None:
                    return
                yield ray.get(message)
                patience = self._timeout
        except ray.exceptions.RayError as error:
            raise WorkerDiedError(" ".join(str(error).split())) from None
        raise TimeoutError(patience)

    def stop(self, *, at_once: bool) -> None:
        if not ray.is_initialized():  # Any call would start a new cluster.
            return
        if not at_once and self.is_placed():
            ray.wait([self._actor.close.remote()], timeout=5)
        ray.kill(self._actor)


class _Actor(Runner):
    def __init__(self, threads: int) -> None:
        super().__init__()
        for name, limit in thread_limits(threads).items():
            os.environ.setdefault(name, limit)
