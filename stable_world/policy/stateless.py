"""A function of a batch as a policy."""

import inspect
from collections.abc import Callable
from typing import Any

from stable_world.errors import UsageError
from stable_world.policy.base import ChunkedPolicy, Infos
from stable_world.policy.outputs import checked_chunk_size, chunks_and_outputs, paired
from stable_world.provenance.settings import name_of


class Stateless(ChunkedPolicy):
    """A function that remembers nothing between calls, so a finished env can be refilled at once.

    Args:
        function: Receives NumPy infos of shape ``(n, history_size, ...)`` for just the n envs that
            need an action. Returns ``(n, *action shape)``, or chunks, ``(n, steps, *action
            shape)``; for a dict or tuple of actions, a dict or tuple of those. It may pair them
            with outputs to record: ``(actions, {"logp": logp})``. If it has a parameter named
            ``generators``, that receives a NumPy generator for each row, which follows the row's
            episode. Draw from nothing else.
        actions_per_chunk: Carry out only this many of each chunk's actions.

    Raises:
        UsageError: In a job, if the function returns another shape.

    Example:
        >>> policy = sw.policy.Stateless(lambda infos: -infos["observation"][:, -1, 2:])
    """

    def __init__(self, function: Callable[..., Any], actions_per_chunk: int | None = None) -> None:
        if not callable(function):
            raise UsageError(f"Stateless takes a function of infos, not {function!r}.")
        super().__init__()
        self.function, self.name = function, name_of(function)
        self.actions_per_chunk = checked_chunk_size(actions_per_chunk)
        called = getattr(function, "forward", function)
        self._draws = "generators" in inspect.signature(called).parameters

    def settings(self) -> dict[str, object]:
        """What is stored with datasets and results, and must match on resume.

        :meta private:
        """
        return {"function": self.function, "actions_per_chunk": self.actions_per_chunk}

    def get_chunks(self, infos: Infos, envs: list[int]) -> Any:
        extra = {"generators": [self.generators[env] for env in envs]} if self._draws else {}
        answer, space = self.function(infos, **extra), self.env.single_action_space
        limit = self.actions_per_chunk
        return paired(*chunks_and_outputs(space, answer, len(envs), limit, self.name))
