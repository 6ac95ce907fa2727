"""Workers as processes on this machine."""

import contextlib
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

from stable_world.engine.batch import Result
from stable_world.engine.workers.child import START_SECONDS, Child, thread_limits, usable_cores
from stable_world.engine.workers.devices import gpu_environments
from stable_world.engine.workers.runner import Job, Message, Runner
from stable_world.engine.workers.scheduler import WorkerDiedError


class ProcessWorkers:
    def __init__(self, count: int, timeout: float, gpus: Sequence[int] | None = None) -> None:
        self._timeout, self._environment = timeout, thread_limits(usable_cores() // count)
        self._gpus = gpu_environments(() if gpus is None else gpus) or [{}]
        self._started: list[list[ProcessWorker]] = [[] for _ in self._gpus]

    def prepare(self) -> None:
        pass

    def start(self) -> "ProcessWorker":
        """On the GPU with the fewest workers, so that one that died is replaced where it was."""
        self._started = [[each for each in own if not each.is_stopped] for own in self._started]
        gpu, neighbours = min(zip(self._gpus, self._started, strict=True), key=lambda p: len(p[1]))
        neighbours.append(ProcessWorker(self._environment, gpu, self._timeout))
        return neighbours[-1]


class ProcessWorker(Child):
    def __init__(
        self, default_environment: dict[str, str], gpu: dict[str, str], timeout: float
    ) -> None:
        super().__init__(serve, default_environment, overrides=gpu)
        self._timeout = timeout

    def is_placed(self) -> bool:
        return True

    def work(self, job: Job[Result] | None, waves: bytes) -> Iterator[Message[Result]]:
        patience = self._timeout if job is None else max(self._timeout, START_SECONDS)
        try:
            self.connection.send((job, waves))
            while self.connection.poll(patience):
                if (message := self.connection.recv()) is None:
                    return
                yield message
                patience = self._timeout
        except (EOFError, OSError):
            raise WorkerDiedError(self.cause_of_death()) from None
        raise TimeoutError(patience)


def serve(connection: Connection) -> None:
    runner = Runner()
    with contextlib.suppress(EOFError, ConnectionError):
        while request := connection.recv():
            for message in runner.work(*request):
                connection.send(message)
            connection.send(None)
    runner.close()
