"""Each public name's docstring tells of every parameter and the result, and its examples run."""

import doctest
import inspect

import docstring_parser
import numpy as np
import pytest

import stable_world as sw
import stable_world.compat

WITH_EXAMPLES = """
    World World.record_dataset World.evaluate World.record_video World.from_vector_env compare
    compare_results Suite Metric sample_tasks check_env check_dataset view_dataset inspect_dataset
    Logger data.HDF5Dataset data.EpisodeWriter data.Mix data.GoalDataset data.import_dataset
    data.add_column data.merge policy.Stateless policy.PerEnv policy.FeedForwardPolicy
    policy.WorldModelPolicy solver.CEMSolver runs.step_batches stats.paired_difference
"""


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("stable_world")


def members(cls):
    owners = [each for each in cls.__mro__ if is_ours(each)]
    for name in sorted({name for owner in owners for name in vars(owner)}):
        member = getattr(cls, name, None) if not name.startswith("_") else None
        if inspect.isroutine(member) or isinstance(member, property):
            yield name, member


def public_names(module):
    for name in module.__all__:
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(thing):
            yield from public_names(thing)
        elif callable(thing):
            yield path, thing
            for key, member in members(thing) if inspect.isclass(thing) else ():
                yield f"{path}.{key}", member


def described():
    """Each thing once, under its shortest name, but for those that only the library calls."""
    found = {}
    everything = [*public_names(sw), *public_names(stable_world.compat)]
    for path, thing in sorted(everything, key=lambda pair: pair[0].count(".")):
        if ":meta private:" not in (inspect.getdoc(thing) or ""):
            found.setdefault(getattr(thing, "__func__", thing), (path.partition(".")[2], thing))
    return dict(found.values())


PUBLIC = described()
EXAMPLES = [name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_is_whole(name):
    thing = PUBLIC[name]
    text = thing.__doc__ if inspect.isclass(thing) else inspect.getdoc(thing)
    assert text, "has no docstring"
    if not callable(thing):  # A property, cached or not.
        return
    if not (inspect.isroutine(thing) or (inspect.isclass(thing) and is_ours(thing.__init__))):
        return
    parsed = docstring_parser.parse(text, docstring_parser.DocstringStyle.GOOGLE)
    signature = inspect.signature(thing)
    parameters = set(signature.parameters) - {"self"}
    told = {word.strip(" *") for each in parsed.params for word in each.arg_name.split(",")}
    assert not {each for each in parameters - told if not each.startswith("_")}, "not in Args"
    if inspect.isroutine(thing):
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        assert takes_any or not told - parameters, "in Args, but no parameter"
        if parameters and signature.return_annotation not in (None, "None"):
            assert parsed.returns, "has no Returns or Yields"


@pytest.mark.parametrize("name", WITH_EXAMPLES.split())
def test_a_main_name_has_an_example(name):
    assert name in EXAMPLES


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_as_written(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(PUBLIC[name])
    example = doctest.DocTestParser().get_doctest(text, {"sw": sw, "np": np}, name, None, 0)
    output = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example, out=output.append).failed == 0, "".join(output)
