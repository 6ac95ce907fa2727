"""The online example: it learns, and kills change nothing in its data, weights or metrics."""

import json
import multiprocessing
import os
import random
import re
import runpy
import signal
import sys
import threading
import time
import warnings
from collections import Counter

import pytest
import torch

import stable_world as sw
from stable_world.errors import StableWorldWarning
from tests.test_examples import run
from tests.toys import ROOT, assert_same_data

PHASES = ("collecting", "training", "evaluating", "saving", "elsewhere")
ELSEWHERE = PHASES.index("elsewhere")
SMALL = ["--seeds", 1, "--rounds", 6, "--updates", 10, "--save-every", 3, "--eval-episodes", 2]


def live(arguments, now, seconds, kill):
    """Run the example, with its phase in `now` and how long each last took in `seconds`.

    `kill` is a phase, how many of its beginnings to let pass, and a delay after the next.
    """
    aim, passes, delay = kill or (None, 0, 0)
    began = time.monotonic()

    def enter(phase):
        nonlocal passes, began
        if phase != now.value:
            seconds[now.value], began = time.monotonic() - began, time.monotonic()
            now.value = phase
            if phase == aim and (passes := passes - 1) == -1:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()

    def watch(owner, name, during, after="elsewhere"):
        method = getattr(owner, name)

        def watched(*args, **kwargs):
            enter(PHASES.index(during))
            result = method(*args, **kwargs)
            enter(PHASES.index(after))
            return result

        setattr(owner, name, watched)

    watch(sw.World, "record_dataset", "collecting")
    watch(sw.data.Transitions, "sample", "training", after="training")
    watch(sw.World, "evaluate", "evaluating")
    watch(sw.Logger, "save_checkpoint", "saving")
    warnings.simplefilter("error", StableWorldWarning)
    sys.path.insert(0, str(ROOT / "examples"))
    sys.argv[1:] = map(str, arguments)
    runpy.run_path(str(ROOT / "examples" / "learn_online.py"), run_name="__main__")


def assert_same_runs(folder, other):
    names = [path.parent.name for path in other.glob("*/buffer.h5")]
    assert len(names) >= 2
    for name in names:
        pair = folder / name, other / name
        assert_same_data(*(each / "buffer.h5" for each in pair))
        weights = (sw.runs.load_pretrained(each).weights for each in pair)
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        assert len({(each / "metrics.jsonl").read_text() for each in pair}) == 1
    assert report_of(folder)["curves"] == report_of(other)["curves"]


def report_of(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize(
    ("start_method", "size", "kills"),
    [
        pytest.param("forkserver", SMALL, 1, id="small", marks=pytest.mark.long),
        pytest.param("spawn", [], 10, id="full", marks=pytest.mark.slow),
    ],
)
def test_kills_in_each_phase_change_nothing(tmp_path, start_method, size, kills):
    context = multiprocessing.get_context(start_method)
    context.set_forkserver_preload(["torch._dynamo", "scipy.stats", __name__])
    now, seconds = context.RawValue("i"), context.RawArray("d", len(PHASES))

    def finishes(name, kill=None):
        now.value = ELSEWHERE
        arguments = [*size, "--out", tmp_path / name]
        (process := context.Process(target=live, args=(arguments, now, seconds, kill))).start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode == 0

    assert finishes("whole")
    assert report_of(tmp_path / "whole")["pairs"][0]["metric"] == "return"
    rng, landed, attempt = random.Random(0), Counter(), 0
    while missing := [phase for phase in range(ELSEWHERE) if landed[PHASES[phase]] < kills]:
        aim = rng.choice(missing)
        # Past a round or more, so that the buffer is ahead of the checkpoint.
        passes = rng.randint(0, 1) if PHASES[aim] == "saving" else rng.randint(1, 3)
        kill = aim, passes, rng.uniform(0, seconds[aim])
        if finishes(f"killed{attempt}", kill):
            assert_same_runs(tmp_path / f"killed{attempt}", tmp_path / "whole")
            attempt += 1
        else:
            landed[PHASES[now.value]] += 1
    print(f"Kills: {dict(landed)}")
    assert finishes(f"killed{attempt}")
    assert_same_runs(tmp_path / f"killed{attempt}", tmp_path / "whole")


@pytest.mark.slow
def test_the_longer_horizon_wins_and_ends_far_above_random(tmp_path):
    output = run(tmp_path, "learn_online", "--out", "run")
    (pair,) = report_of(tmp_path / "run")["pairs"]
    assert (pair["metric"], pair["verdict"]) == ("return", "better")
    assert float(re.search(r"Random: return (\S+)", output)[1]) < -1100
    for seed in range(3):
        last = sw.runs.read_metrics(tmp_path / "run" / f"horizon8-seed{seed}", "eval")[-1]
        assert last["mean_return"] > -250
