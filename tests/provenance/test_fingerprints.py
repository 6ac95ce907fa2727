import importlib.util
import runpy
import types
from functools import partial

import numpy as np
import pytest

from stable_world.provenance.fingerprints import fingerprint
from stable_world.provenance.matching import match


def verdict(one, other):
    found = match(*({"fingerprints": {"it": each}} for each in (one, other)))
    return "differs" if found.differences else "cannot tell" if found.doubts else "same"


def above(info, limit):
    return info["x"] > limit


class Above:
    def __init__(self, limit):
        self.limit = limit

    def __call__(self, info):
        return self.holds(info["x"])

    def holds(self, x):
        return x > self.limit


def closing_over(cfg):
    return lambda info: np.linalg.norm(info["x"]) > cfg["t"]


READERS = {
    "a dict": lambda t: closing_over({"t": t, "unread": object()}),
    "an array": lambda t: closing_over({"t": np.full(2, t)}),
    "an attribute": lambda t: (lambda c: lambda i: i["x"] > c.t)(types.SimpleNamespace(t=t)),
    "a list": lambda t: (lambda limits: lambda info: info["x"] > max(limits))([0, t]),
    "a default": lambda t: lambda info, limit=t: info["x"] > limit,
    "a partial": lambda t: partial(above, limit=t),
    "an object": Above,
    "a method": lambda t: Above(t).holds,
    "another function": lambda t: (lambda f: lambda info: not f(info))(closing_over({"t": t})),
}


@pytest.mark.parametrize("make", READERS.values(), ids=READERS)
def test_a_value_that_a_function_reads_tells_it_apart(make):
    assert verdict(fingerprint(make(1)), fingerprint(make(1))) == "same"
    assert verdict(fingerprint(make(1)), fingerprint(make(2))) == "differs"


def test_lambdas_on_one_line_are_told_apart():
    rules = [lambda i: i > 1, lambda i: i < 1, lambda i: i > 1]
    first, second, third = map(fingerprint, rules)
    assert (verdict(first, second), verdict(first, third)) == ("differs", "same")


def test_what_cannot_be_read_is_never_called_the_same():
    log, cfg = [], {"t": 1}
    logging = lambda info: log.append(info)  # noqa: E731
    before = fingerprint(logging)
    logging(1)
    assert verdict(before, fingerprint(logging)) == "cannot tell"
    for rule in (lambda i: cfg.get("t"), closing_over({"t": object()}), eval("lambda i: i")):
        assert verdict(fingerprint(rule), fingerprint(rule)) == "cannot tell"


def test_comments_do_not_count_and_a_file_edited_since_its_import_proves_nothing(tmp_path):
    def rule(name, text):
        (path := tmp_path / f"{name}.py").write_text(text)
        spec = importlib.util.spec_from_file_location(name, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.rule

    plain = rule("plain", "def rule(i):\n    return i>1\n")
    tidy = rule("tidy", '\n\ndef rule(i: int):\n    "Big."\n    return i > 1  # Far.\n')
    assert verdict(fingerprint(plain), fingerprint(tidy)) == "same"
    edited = rule("plain", "def rule(i):\n    return i>22\n")
    assert verdict(fingerprint(plain), fingerprint(edited)) == "cannot tell"
    assert verdict(fingerprint(tidy), fingerprint(edited)) == "differs"


def test_a_script_that_was_run_by_its_path_object(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from stable_world.provenance.fingerprints import fingerprint\n"
        "def one(info): return 1\n"
        "def two(info): return 2\n"
        "marks = fingerprint(one), fingerprint(two)\n"
    )
    one, two = runpy.run_path(script)["marks"]
    assert one != two
