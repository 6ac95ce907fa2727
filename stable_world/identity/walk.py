"""Hashes all that an object reaches, taking objects apart as pickle does.

Pickle's own bytes would not do: they change with the order of sets and with which equal objects
are one, and they name the user's functions in place of holding them.
"""

import copyreg
import functools
import io
import operator
import os
import random
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
import xxhash
from gymnasium.envs.registration import EnvSpec, load_env_creator

from stable_world.identity import code, weights

_PLAIN = {type(None), bool, int, float, complex, type(...)}
#: Objects of these modules log, lock, train or run the job. They decide nothing.
_BYSTANDERS = (
    *("logging.", "loguru.", "tqdm.", "wandb.", "rich.", "_csv.writer", "torch.utils.tensorboard."),
    *("_thread.lock", "_thread.RLock", "_contextvars.", "_abc.", "torch.device", "torch.optim."),
    *("stable_world.world.", "stable_world.compat.world.", "stable_world.engine."),
    "stable_world.runs.logger.",
)
#: Code that uses these gets answers from outside the process.
_CLIENTS = {"socket", "http", "requests", "httpx", "websockets", "grpc", "zmq", "xmlrpc", "ray"}
#: Code that has one of these names may read what no walk can see.
_READERS = {
    *("open", "load", "load_file", "loadtxt", "read_text", "read_bytes", "read_csv", "File"),
    *("from_pretrained", "load_pretrained", "environ", "getenv", "import_module"),
    *("subprocess", "recv", "urlopen"),
}
#: Code that calls these reaches what it does not name.
_REFLECTION = {("eval",), ("exec",), ("globals",), ("__import__",)}
_TRAINING = {"env", "_logger", "replay_buffer", "rollout_buffer", "start_time"}
_GLOBAL_GENERATORS = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]


class _Unknown(str):
    """The digest of something that holds what cannot be read. It is good in this process only."""


class _Weight(NamedTuple):
    """A parameter or a file. It is read last, and no job's change to it is taken for state."""

    key: int | Path
    read: Callable[[], str]


class _State(NamedTuple):
    """A field that jobs have changed. While it is as they left it, it counts as it was before."""

    left: str | None
    before: str | None
    #: The weights that they put there, as a ``set_env`` that loads a model does.
    loaded: frozenset[tuple[int | Path, str]]


#: By the id of a living object, and the name of its field.
_states: dict[int, dict[str, _State]] = {}


class Walk:
    """One pass over some objects. Given the pass ``before`` a job, it notes what that changed."""

    def __init__(self, before: "Walk | None" = None) -> None:
        self._before = before
        #: The objects are kept, so that no other takes their id.
        self._seen: dict[int, tuple[object, str]] = {}
        self._fields_of: dict[int, dict[str, str]] = {}
        self._weights: list[_Weight] = []
        self._weight_keys: set[int | Path] = set()
        #: Weights that jobs loaded, with what they then were.
        self._loaded: set[tuple[int | Path, str]] = set()
        self._depth = 0
        #: Whether it has met code that reads files or the environment, or the path of a file.
        self.reads_outside = False
        #: The libraries whose code it has met.
        self.packages: set[str] = set()
        self._is_library = functools.cache(code.is_library)

    def weights(self) -> dict[int | Path, str]:
        """The digests of the parameters and files that it has met, but for those jobs loaded."""
        found = [(each.key, _attempt(each.read, each)) for each in self._weights]
        return dict(each for each in found if each not in self._loaded)

    def digest(self, thing: object) -> str:
        """Of all but the values of weights."""
        if type(thing) in _PLAIN:
            return repr(thing)
        if id(thing) not in self._seen:
            self._depth += 1
            self._seen[id(thing)] = thing, f"cycle {self._depth}"
            self._seen[id(thing)] = thing, _attempt(lambda: self._digest(thing), thing)
            self._depth -= 1
        return self._seen[id(thing)][1]

    def _digest(self, thing: Any) -> str:
        kind = type(thing)
        if kind is str or isinstance(thing, Path):
            return self._text(os.fspath(thing))
        if kind in (bytes, bytearray):
            return xxhash.xxh3_128_hexdigest(thing)
        if kind in (list, tuple):
            is_plain = _PLAIN.issuperset(map(type, thing))
            return _join([kind.__name__, *map(repr if is_plain else self.digest, thing)])
        if kind in (set, frozenset):
            return _join(["set", *sorted(map(self.digest, thing))])
        if kind in (dict, MappingProxyType):
            keys = (repr(key) if type(key) is str else self.digest(key) for key in thing)
            return _join(["dict", *keys, *map(self.digest, thing.values())])
        if kind in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            return _join([str(thing.dtype), str(thing.shape), weights.array_digest(thing)])
        if kind is FunctionType:
            return self._function(thing)
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, ModuleType):
            if self._is_library(thing.__name__):
                return self._named(thing.__name__, "")
            return self._fields(thing, {k: v for k, v in vars(thing).items() if k[:2] != "__"})
        return self._object(thing)

    def _all(self, *things: object) -> str:
        return _join(map(self.digest, things))

    def _text(self, text: str) -> str:
        """A text may stand for more: weights that are loaded later, or an env of the user's."""
        for path in weights.files_named(text):
            self._weigh(path, functools.partial(weights.file_digest, path))
        self.reads_outside |= os.path.isfile(text)  # noqa: PTH113
        spec = gym.registry.get(text)
        return _join([repr(text), *map(self.digest, self._own_makers(spec) if spec else ())])

    def _own_makers(self, spec: EnvSpec) -> Iterator[object]:
        """The user's code behind a registered env. No library is imported for it."""
        wrappers = (each.entry_point for each in spec.additional_wrappers)
        for point in filter(None, (spec.entry_point, spec.vector_entry_point, *wrappers)):
            module, _, name = str(point).partition(":")
            if not isinstance(point, str):
                yield point
            elif not self._is_library(module):
                yield load_env_creator(point)
            elif isinstance(
                kind := getattr(sys.modules.get(module), "__dict__", {}).get(name), type
            ):
                yield from self._patches(kind)

    def _patches(self, kind: type) -> list[FunctionType]:
        """The methods that the user has put into a library's class."""
        members = (each for base in kind.__mro__ for each in vars(base).values())
        functions = (each for each in members if isinstance(each, FunctionType))
        return [each for each in functions if not self._is_library(_module_of(each))]

    def _function(self, function: FunctionType) -> str:
        module = _module_of(function)
        own = {"()": (function.__defaults__, function.__kwdefaults__)}
        if self._is_library(module):
            name = self._named(module, function.__code__.co_qualname)
            if self._is_importable(function):
                return self._named(function.__module__, function.__qualname__)
            return _join([name, self._fields(function, own | code.closure_of(function))])
        read = code.read_code(function.__code__)
        if any(name not in function.__globals__ for (name,) in read.reads & _REFLECTION):
            return _unknown(function)
        self.reads_outside |= not _READERS.isdisjoint(read.names)
        fields = own | code.values_read(function) | {f".{k}": v for k, v in vars(function).items()}
        for spec in code.own_modules(read, function.__globals__.get("__package__")):
            self._source(spec)
            loaded = getattr(sys.modules.get(spec.name), "__dict__", {})
            fields |= {f"{spec.name}:{name}": loaded[name] for name in read.names & loaded.keys()}
        clients = [self._named(name, "") for name in read.imports & _CLIENTS]
        return _join(
            [read.steps, self.digest(read.constants), self._fields(function, fields), *clients]
        )

    def _source(self, spec: ModuleSpec) -> None:
        """A module that is imported only when a function runs counts by its file."""
        if not spec.has_location or (path := Path(str(spec.origin))) in self._weight_keys:
            return
        if path.suffix != ".py":
            self._weigh(path, functools.partial(weights.file_digest, path))
            return
        read = code.read_source(path.read_bytes())
        self.reads_outside |= not _READERS.isdisjoint(read.names)
        digest = _join([read.steps, self.digest(read.constants)])
        self._weigh(path, lambda: digest)
        for imported in code.own_modules(read, spec.parent):
            self._source(imported)

    def _class(self, kind: type) -> str:
        is_made_in_c = "__module__" not in vars(kind)
        if self._is_library(kind.__module__) and (is_made_in_c or self._is_importable(kind)):
            return _join(
                [self._named(kind.__module__, kind.__qualname__), self._all(*self._patches(kind))]
            )
        fields = {
            name: value
            for name, value in vars(kind).items()
            if name[:2] != "__" or isinstance(value, FunctionType | staticmethod | classmethod)
        }
        return _join([kind.__name__, self._all(*kind.__bases__), self._fields(kind, fields)])

    def _is_importable(self, thing: Any) -> bool:
        """Whether it is what a library has under its name, and so holds nothing of the user's."""
        try:
            found = operator.attrgetter(thing.__qualname__)(sys.modules[thing.__module__])
        except (AttributeError, KeyError):
            return False
        return getattr(found, "__func__", found) is thing and self._is_library(thing.__module__)

    def _object(self, thing: Any) -> str:
        kind, torch = type(thing), sys.modules.get("torch")
        is_log = isinstance(thing, io.IOBase) and (thing.closed or not thing.readable())
        is_bystander = f"{kind.__module__}.{kind.__name__}".startswith(_BYSTANDERS)
        if is_log or is_bystander or any(thing is each for each in _GLOBAL_GENERATORS):
            return "bystander"
        if hasattr(kind, "_identified_by"):
            fields = thing._identified_by()
            return _unknown(thing) if fields is None else self._instance(thing, fields)
        if torch and isinstance(thing, torch.Tensor):
            form = f"{thing.dtype}{tuple(thing.shape)}"
            if not isinstance(thing, torch.nn.Parameter):
                return _join([form, weights.tensor_digest(thing)])
            self._weigh(id(thing), functools.partial(weights.tensor_digest, thing))
            return form
        if torch and isinstance(thing, torch.nn.Module):
            return self._instance(thing, weights.module_fields(thing))
        if isinstance(thing, np.random.Generator) and _seed_given(thing) is None:
            return "unseeded"
        if isinstance(thing, gym.Env | gym.vector.VectorEnv):  # EzPickle would hide its values.
            return self._instance(thing, vars(thing))
        if hasattr(kind, "get_vec_normalize_env"):  # A model of Stable-Baselines3.
            fields = {name: each for name, each in vars(thing).items() if name not in _TRAINING}
            return self._instance(thing, fields)
        if isinstance(thing, gym.Space):
            return self._instance(
                thing, vars(thing) | {"_np_random": _seed_given(thing._np_random)}
            )
        if isinstance(thing, EnvSpec):
            return self._all(thing.id, thing.kwargs, *self._own_makers(thing))
        if isinstance(thing, MethodType):
            return self._all(thing.__func__, thing.__self__)
        if isinstance(thing, property):
            return self._all(thing.fget, thing.fset)
        if isinstance(thing, functools.cached_property):
            return self.digest(thing.func)
        if kind.__module__.startswith("numba.") and hasattr(thing, "py_func"):
            return self.digest(thing.py_func)  # Its pickle holds a random id.
        if isinstance(thing, MappingView):
            return self.digest(list(cast(Iterable[object], thing)))
        if isinstance(thing, weakref.ref):
            return self.digest(thing())
        if isinstance(thing, staticmethod | classmethod):
            return self.digest(thing.__func__)
        return self._reduced(thing)

    def _reduced(self, thing: Any) -> str:
        reducer = copyreg.dispatch_table.get(type(thing))
        reduced: Any = reducer(thing) if reducer else thing.__reduce_ex__(4)
        if isinstance(reduced, str):  # It goes by its name, as a function under functools.cache.
            name = self._named(str(getattr(thing, "__module__", "")), reduced)
            return _join([name, self.digest(getattr(thing, "__wrapped__", None))])
        make, arguments, state, items, pairs = [*reduced, None, None, None][:5]
        is_by_name = type(state) is dict and all(type(key) is str for key in state)
        fields: Any = state if is_by_name else {} if state is None else {"()": state}
        made = self._all(make, arguments, list(items or ()), dict(pairs or ()))
        return _join([made, self._instance(thing, fields)])

    def _instance(self, thing: object, fields: Mapping[str, object]) -> str:
        lasting = {
            name: fields[name] for name in fields.keys() - code.set_for_episodes(type(thing))
        }
        return _join([self.digest(type(thing)), self._fields(thing, lasting)])

    def _fields(self, owner: object, fields: Mapping[str, object]) -> str:
        """Of named values, each as it was before any job changed it."""
        now, brought = {}, {}
        for name in sorted(fields):
            count = len(self._weights)
            now[name] = self.digest(fields[name])
            brought[name] = self._weights[count:]
        if self._before and id(owner) in self._before._fields_of:
            self._note_states(self._before, owner, now, brought)
        counted: dict[str, str | None] = dict(now)
        for name, state in _states.get(id(owner), {}).items():
            if now.get(name) == state.left:
                counted[name] = state.before
                self._loaded |= state.loaded
        kept = self._fields_of[id(owner)] = {k: v for k, v in counted.items() if v is not None}
        return _join(part for name in sorted(kept) for part in (name, kept[name]))

    def _note_states(
        self, before: "Walk", owner: object, now: dict[str, str], brought: dict[str, list[_Weight]]
    ) -> None:
        if not type(owner).__weakrefoffset__:  # Then its change is one of the field that holds it.
            return
        then = before._fields_of[id(owner)]
        for name in then.keys() | now.keys() | _states.get(id(owner), {}).keys():
            new = [each for each in brought.get(name, ()) if each.key not in before._weight_keys]
            earlier = _states.get(id(owner), {}).get(name)
            if new or earlier or now.get(name) != then.get(name):
                if id(owner) not in _states:
                    weakref.finalize(owner, _states.pop, id(owner))
                loaded = frozenset((each.key, _attempt(each.read, each)) for each in new)
                if earlier and earlier.before == then.get(name):
                    loaded |= earlier.loaded
                state = _State(now.get(name), then.get(name), loaded)
                _states.setdefault(id(owner), {})[name] = state

    def _named(self, module: str, name: str) -> str:
        """Our own things keep their name when a release moves them."""
        self.packages.add(package := module.partition(".")[0])
        place = package if package in code.OURS else module
        return (_Unknown if package in _CLIENTS else str)(f"{place}:{name}")

    def _weigh(self, key: int | Path, read: Callable[[], str]) -> None:
        if key not in self._weight_keys:
            self._weight_keys.add(key)
            self._weights.append(_Weight(key, read))


def watch_for_change(policy: object) -> Callable[[], bool]:
    """The function tells whether acting has since left something in it that outlasts an episode."""
    digest = (before := Walk()).digest(policy)

    class Later(Walk):
        def _fields(self, owner: object, fields: Mapping[str, object]) -> str:
            if type(owner).__module__.partition(".")[0] in code.OURS:  # Its new fields are caches.
                had = before._fields_of.get(id(owner), fields)
                fields = {name: each for name, each in fields.items() if name in had}
            return super()._fields(owner, fields)

    return lambda: Later().digest(policy) != digest


def known(digests: Iterable[str]) -> str | None:
    """One digest of them all, or None if any is of something unknown."""
    return None if isinstance(digest := _join(digests), _Unknown) else digest


def _join(digests: Iterable[str]) -> str:
    parts = list(digests)
    digest = xxhash.xxh3_128_hexdigest("\0".join(parts).encode(errors="backslashreplace"))
    return _Unknown(digest) if _Unknown in map(type, parts) else digest


def _seed_given(generator: np.random.Generator | None) -> object:
    """None for one that took 128 random bits, whose noise is as good as any other such one's."""
    if generator is None:
        return None
    seed = getattr(generator.bit_generator.seed_seq, "entropy", "legacy")
    return None if isinstance(seed, int) and seed >= 2**64 else seed


def _module_of(function: FunctionType) -> str:
    """Where its code was written. A decorator gives it the ``__module__`` of what it wraps."""
    return str(function.__globals__.get("__name__", "builtins"))


def _unknown(thing: object) -> str:
    return _Unknown(f"unknown {id(thing)}")


def _attempt(digest: Callable[[], str], thing: object) -> str:
    try:
        return digest()
    except Exception:  # An object's own __reduce__ may raise anything.
        return _unknown(thing)
