"""From what a policy returns to a chunk of actions for each env, and the outputs beside them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from stable_world.core.actions import Chunks
from stable_world.core.episode import Row
from stable_world.core.values import flatten_into, to_array
from stable_world.errors import UsageError, whole_number

#: For each env, the outputs of each action of its chunk, which may since have been cut shorter.
#: They are made as they are read, since many jobs keep none.
Outputs = Iterator[list[Row]]
_TUPLES = gym.spaces.Tuple, gym.spaces.OneOf


class UnknownSpace(gym.Space):
    """Stands for the space of a server's client that has not described it."""

    def __init__(self) -> None:
        super().__init__((), np.float32)

    def sample(self, *_: object, **__: object) -> NoReturn:
        raise UsageError("The client has not said what actions its env takes. Use a RemotePolicy.")


def checked_chunk_size(actions_per_chunk: int | None) -> int | None:
    return (
        None if actions_per_chunk is None else whole_number("actions_per_chunk", actions_per_chunk)
    )


def with_outputs(space: gym.Space, answer: Any, *batch: int) -> tuple[Any, Any]:
    """The actions and the outputs in an answer. The latter are None unless it is such a pair.

    ``batch`` has the axes that come before an action's own.
    """
    if not (isinstance(answer, tuple) and answer):
        return answer, None
    first, last = answer[0], answer[-1]
    if len(answer) != 2 or not isinstance(last, Mapping | Iterator):
        if space.shape is not None and getattr(first, "shape", None) == (*batch, *space.shape):
            raise UsageError(
                "The policy returned more than its actions. Return just those, or name the "
                'rest in one dict to have it recorded: return actions, {"logp": logp}.'
            )
        return answer, None
    if isinstance(space, _TUPLES) and isinstance(last, Mapping):
        # An action can itself be a pair that ends with a dict.
        names = [part.keys() for part in space.spaces if isinstance(part, gym.spaces.Dict)]
        is_whole = isinstance(first, tuple) and not isinstance(space.spaces[0], _TUPLES)
        if last.keys() in names and not is_whole:
            return answer, None
    return first, last


def paired(actions: Any, outputs: Outputs | Row | None) -> Any:
    """The answer that ``with_outputs`` takes apart again."""
    return (actions, outputs) if outputs else actions


def flat_outputs(outputs: Mapping[str, object]) -> Row:
    """Copies in NumPy's types, with nested parts under dotted names."""
    flat: Row = {}
    for name, value in outputs.items():
        flatten_into(flat, str(name), value)
    return {name: _plain(value) for name, value in flat.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, list):  # It makes no array, as it is ragged or has tensors or None.
        return [None if each is None else _plain(to_array(each).copy()) for each in value]
    if not isinstance(value, np.ndarray):
        return value
    is_bfloat = value.dtype.kind == "V" and value.dtype.name == "bfloat16"  # As JAX has it.
    return np.asarray(value, np.float32 if is_bfloat else None)[()]


def split_outputs(given: Any, count: int, lengths: Sequence[int] | None = None) -> Outputs | None:
    """From a batch for each name. ``lengths`` are the chunks', if the actions came as chunks."""
    if not isinstance(given, Mapping):
        return given
    whole, stepwise = flat_outputs(given), {}
    for name, values in list(whole.items()):
        shape = (len(values),) if isinstance(values, list) else np.shape(values)
        if shape[:1] != (count,):
            raise UsageError(
                f"The policy's output {name!r} has the shape {shape}; expected ({count}, ...), "
                "a value for each env that it gave an action for. Give an array or a list with "
                f"the envs first, or np.full({count}, value) for a value that they share."
            )
        if lengths and all(map(_has_steps, values, lengths)):
            stepwise[name] = whole.pop(name)
    return _rows(whole, stepwise, lengths or [1] * count)


def _has_steps(value: Any, length: int) -> bool:
    return value is None or np.shape(value)[:1] == (length,)


def _rows(whole: Row, stepwise: Row, lengths: Sequence[int]) -> Outputs:
    for env, length in enumerate(lengths):
        row = _of_env(whole, env)
        if stepwise and (own := _of_env(stepwise, env)):
            yield [row | {name: own[name][step] for name in own} for step in range(length)]
        else:
            yield [row] * length


def _of_env(batches: Row, env: int) -> Row:
    return {name: value for name, each in batches.items() if (value := each[env]) is not None}


def outputs_at(outputs: Outputs, places: Sequence[int]) -> Outputs:
    every = list(outputs)
    yield from (every[place] for place in places)


def lengths_of(chunks: Chunks) -> list[int]:
    is_array = isinstance(chunks, np.ndarray)
    return [len(chunks[0])] * len(chunks) if is_array else list(map(len, chunks))


def chunks_and_outputs(
    space: gym.Space, answer: Any, count: int, limit: int | None, source: str
) -> tuple[Any, Outputs | None]:
    """From the answer of a model, which may give one action for each env or a chunk."""
    actions, outputs = with_outputs(space, answer, count)
    chunks = _chunks_of(space, actions, count, limit, source)
    if outputs is None:
        return chunks, None
    while isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        name: Any = next(iter(space)) if isinstance(space, gym.spaces.Dict) else 0
        space, actions = space[name], actions[name]
    shape = np.shape(actions)
    has_steps = len(shape) == len(space.shape or ()) + 2
    return chunks, split_outputs(outputs, count, [shape[1]] * count if has_steps else None)


def array_chunks(space: gym.Space, output: Any, count: int, source: str) -> np.ndarray:
    """``(count, steps, *action shape)``, from that or from one action for each env."""
    shape = space.shape or ()
    got = type(output).__name__
    if hasattr(output, "__array__"):
        array = to_array(output)
        if isinstance(space, UnknownSpace):  # Actions are vectors, as in openpi.
            shape = array.shape[1:][-1:]
        chunks = array[:, None] if array.shape == (count, *shape) else array
        if chunks.ndim > 1 and chunks.size and chunks[:, 0].shape == (count, *shape):
            return chunks
        got = f"shape {array.shape}"
    chunk_shape = ", ".join(map(str, (count, "steps", *shape)))
    raise UsageError(
        f"{source} returned {got}; expected a tensor of shape {(count, *shape)}, or "
        f"({chunk_shape}) for a chunk of actions."
    )


def _chunks_of(
    space: gym.Space, output: Any, count: int, limit: int | None, source: str
) -> np.ndarray | list[list[object]]:
    """As ``array_chunks``, for any space, and with at most ``limit`` actions in a chunk."""
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        output = np.asarray(output) if isinstance(output, list) else output
        return array_chunks(space, output, count, source)[:, :limit]
    is_dict = isinstance(space, gym.spaces.Dict)
    wanted: Mapping = space.spaces if isinstance(space, gym.spaces.Dict) else dict(enumerate(space))
    given = dict(enumerate(output)) if isinstance(output, tuple) else output
    if not isinstance(given, Mapping) or given.keys() != wanted.keys():
        kind = "dict" if is_dict else "tuple"
        raise UsageError(f"{source} must return a {kind} with a batch for each of {list(wanted)}.")
    parts = [
        _chunks_of(part, given[name], count, limit, f"For the part {name!r}, {source}")
        for name, part in wanted.items()
    ]
    if len({len(part[0]) for part in parts}) > 1:
        raise UsageError(f"{source} returned chunks of different lengths for {list(wanted)}.")
    return [
        [
            dict(zip(wanted, each, strict=True)) if is_dict else each
            for each in zip(*env, strict=True)
        ]
        for env in zip(*parts, strict=True)
    ]
