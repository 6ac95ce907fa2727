"""The parent's hold on one env process."""

import contextlib
import os
import time
from collections import deque

from stable_world.engine.env_processes.messages import (
    Reply,
    Request,
    SharedMemory,
    new_memory,
    pickled,
)
from stable_world.engine.env_processes.server import serve
from stable_world.engine.workers.child import START_SECONDS, Child
from stable_world.errors import StableWorldError


class EnvProcess(Child):
    """It has one request at a time, so neither side can block on a full pipe."""

    def __init__(
        self, setup: bytes, envs: int, environment: dict[str, str], timeout: float
    ) -> None:
        descriptor = new_memory(envs)
        try:
            self.memory = SharedMemory(descriptor)
            super().__init__(serve, environment, [descriptor])
        finally:
            os.close(descriptor)
        self._greeting: object = setup, envs, descriptor
        self._timeout = self.patience = timeout
        #: The first is being worked on, if ``busy``.
        self._requests: deque[Request] = deque()
        self.busy = self.has_answered = False
        self._signs, self._last_sign = 0, 0.0

    def ask(self, request: Request) -> None:
        self._requests.append(request)
        if not self.busy:
            self._send()

    def receive(self) -> Reply:
        """Raises ``EOFError`` or ``OSError`` if the process is gone."""
        reply = self.memory.unpack(self.connection.recv())
        self.busy, self.has_answered = False, True
        self._requests.popleft()
        if isinstance(reply, StableWorldError):
            self._requests.clear()
            raise reply
        if self._requests:
            self._send()
        return reply

    def hangs(self) -> bool:
        now, signs = time.monotonic(), self.memory.signs
        if signs != self._signs:
            self._signs, self._last_sign = signs, now
        is_loading = self._requests[0].assignment is not None and self.memory.marked < 0
        self.patience = max(self._timeout, START_SECONDS if is_loading else 0)
        return now > self._last_sign + self.patience and not self.connection.poll()

    def _send(self) -> None:
        self.busy = True
        data = pickled(self._requests[0], "An episode's options or actions")
        with contextlib.suppress(OSError):  # Receiving will show that it is gone.
            if self._greeting:
                self.connection.send(self._greeting)
                self._greeting = None
            self.connection.send(data)
        self._last_sign = time.monotonic()
