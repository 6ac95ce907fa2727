"""Learning curves allow for the luck of the episodes that a Logger's evaluations played."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats as reference_stats

import stable_world as sw
from stable_world.comparison.analysis.bounds import Bounds
from stable_world.comparison.analysis.curves import Curves, Logged, Run, band_of
from stable_world.comparison.analysis.sections import Analysis
from stable_world.comparison.report.charts import Axis
from stable_world.errors import UsageError
from stable_world.evaluate.means import sample_of
from stable_world.evaluate.results import Cell, Results
from stable_world.evaluate.variance import mean_and_error
from tests.comparison.test_evidence import said
from tests.toys import world_of


class Throw(gym.Env):
    """One step, which pays for a throw near the target."""

    observation_space = action_space = gym.spaces.Box(-9, 9, (1,))

    def __init__(self, targets):
        self.targets = targets

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = np.float32([self.np_random.integers(self.targets) / self.targets])
        return self.target, {}

    def step(self, action):
        miss = abs(float(action[0] - self.target[0]))
        return self.target, -miss, True, False, {"success": miss < 0.25}


def evaluated(aim, targets=10**6, episodes=12, seed=None, scenarios=()):
    def policy(infos):
        return np.float32(aim * infos["observation"]).reshape(-1, 1)

    suite = sw.Suite(dict.fromkeys(scenarios or ["one"], lambda: Throw(targets)), verbose=0)
    results = suite.evaluate(policy, episodes, seed=seed)
    return results if scenarios else results["one"]


def logged(folder, results, frames=(0, 50, 100)):
    with sw.Logger({}, folder) as logger:
        for step, (result, count) in enumerate(zip(results, frames, strict=True)):
            logger.log_dict({**result, "frames": count}, step, mode="eval")
    return folder


@pytest.mark.parametrize(
    "keywords", [{}, {"targets": 6, "episodes": 60}, {"scenarios": ["x", "y/z"]}], ids=list("abc")
)
def test_curves_have_the_intervals_of_the_evaluations_that_were_logged(tmp_path, keywords):
    aims = {"a": [0.40, 0.42, 0.44], "b": [0.60, 0.61]}
    results = {n: [evaluated(aim, **keywords) for aim in own] for n, own in aims.items()}
    folders = {
        name: [logged(tmp_path / f"{name}{run}", [each] * 3) for run, each in enumerate(runs)]
        for name, runs in results.items()
    }
    for metric in ("return", "success"):
        asked = {"metric": metric, "same_scale": True}
        expected = sw.compare_results(results, **asked).to_dict()
        found = sw.compare_results(folders, x="frames", **asked).to_dict()
        gap, own = expected["pairs"][0]["metric_ci"], expected["policies"]["a"]["metric_ci"]
        assert found["pairs"][0]["metric_ci"] == pytest.approx(gap)
        assert found["policies"]["a"]["metric_ci"] == pytest.approx(own)
        band = found["curves"]["policies"]["a"]
        assert np.c_[band["low"], band["high"]] == pytest.approx(np.array([own] * 3))
        assert found["curves"]["pairs"][0]["metric_ci"] == pytest.approx(gap)
        assert metric == "success" or band["area_ci"] == pytest.approx(own)


def test_an_env_without_success_is_judged_by_its_return(tmp_path):
    with world_of("Pendulum-v1", max_episode_steps=3) as world:
        result = world.evaluate(4)
    found = sw.compare_results({"a": logged(tmp_path, [result] * 3)}).to_dict()
    assert found["policies"]["a"]["metric_ci"] == pytest.approx(result.metrics["return"]["ci"])


def test_runs_that_never_succeed_are_as_unsure_throughout_as_at_the_end(tmp_path):
    results = [evaluated(99)] * 3
    folders = [logged(tmp_path / name, results) for name in "ab"]
    curve = sw.compare_results({"a": folders}).to_dict()["curves"]["policies"]["a"]
    low, high = sw.stats.wilson_interval(0, 12)
    assert curve["area_ci"] == pytest.approx([low, high]) and curve["high"] == [high] * 3


def test_a_rate_that_is_logged_as_a_share_keeps_below_one(tmp_path):
    folders = [logged(tmp_path / str(n), [{"success": n}] * 3) for n in (0.7, 0.95)]
    found = sw.compare_results({"a": folders}).to_dict()
    curve = found["curves"]["policies"]["a"]
    assert found["policies"]["a"]["metric_ci"] == curve["area_ci"] == [0, 1]
    assert curve["high"] == [1, 1, 1]


def test_tasks_are_told_apart_by_their_starts_and_those_left_out_stay_so(tmp_path):
    result = evaluated(0.5)
    result["seeds"][:], result["counted"] = 0, np.arange(12) > 1
    result["episodes_idx"], result["start_steps"] = np.divmod(np.arange(12), 2)
    result.summarize()
    found = sw.compare_results({"a": logged(tmp_path, [result] * 3)}, metric="return").to_dict()
    assert found["policies"]["a"]["metric_ci"] == pytest.approx(result.metrics["return"]["ci"])


def test_runs_whose_steps_differ_keep_their_episodes(tmp_path):
    before, after = evaluated(0.2), evaluated(0.6)
    folders = {
        "a": logged(tmp_path / "a", [before, before, after], (0, 50, 100)),
        "b": logged(tmp_path / "b", [before, before, after], (0, 25, 75)),
    }
    with pytest.warns(sw.errors.StableWorldWarning, match="shortest ends"):
        report = sw.compare_results(folders, x="frames", metric="return")
    halfway = (before["episode_returns"] + after["episode_returns"]) / 2
    expected = reference_stats.ttest_rel(after["episode_returns"], halfway).confidence_interval()
    assert report.pairs[0]["metric_ci"] == pytest.approx(list(expected))


def test_runs_that_are_equal_stay_so_wherever_they_are_read(tmp_path):
    results = [evaluated(0.3, episodes=40)] * 3
    folders = {str(n): logged(tmp_path / str(n), results, (0, 50, 100 + n)) for n in range(6)}
    pairs = sw.compare_results(folders, x="frames", metric="return").pairs
    assert all(each["all_alike"] for each in pairs)


def test_a_run_that_began_with_bare_means_joins_the_others(tmp_path):
    result = evaluated(0.5)
    bare = {"mean_return": result["episode_returns"].mean()}
    rows = {"new": [result] * 3, "resumed": [bare, bare, result], "old": [bare] * 3}
    folders = {name: logged(tmp_path / name, each) for name, each in rows.items()}
    for names, is_bare in ((["new", "resumed"], False), (["new", "old"], True)):
        report = sw.compare_results({"a": [folders[n] for n in names]}, metric="return")
        assert report.to_dict()["curves"]["policies"]["a"]["area"] == pytest.approx(*bare.values())
        assert ("only a mean" in said(report)) == is_bare


def test_an_evaluation_that_is_logged_twice_counts_once(tmp_path):
    result = evaluated(0.5)
    folder = logged(tmp_path, [result] * 3, (0, 9, 9))
    found = sw.compare_results({"a": folder}, x="frames", metric="return").to_dict()
    width = np.ptp(result.metrics["return"]["ci"])
    assert np.ptp(found["policies"]["a"]["metric_ci"]) == pytest.approx(width, rel=0.03)


def test_an_episode_without_a_score_is_not_left_out(tmp_path):
    result = evaluated(0.5)
    result.metrics["return"]["values"][3] = np.nan
    with pytest.raises(UsageError, match="failed_as="):
        sw.compare_results({"a": logged(tmp_path, [result] * 3)}, metric="return")


def test_a_row_stays_flat_and_small_and_is_read_without_its_episodes(tmp_path):
    logged(tmp_path, [evaluated(0.5, episodes=300)], [0])
    text = (tmp_path / "metrics.jsonl").read_text()
    stored, (row,) = json.loads(text), sw.runs.read_metrics(tmp_path)
    assert all(map(np.isscalar, stored.values())) and len(text) < 45 * 300
    assert stored.keys() - row.keys() == {"#episodes"}


def test_a_users_count_of_episodes_is_an_ordinary_entry(tmp_path):
    logged(tmp_path, [{"return": 1, "#episodes": n} for n in (2, 4, 6)])
    assert sw.compare_results({"a": tmp_path}, x="#episodes").to_dict()["curves"]["last_step"] == 6


def test_rows_as_they_were_first_stored_are_read(tmp_path):
    packed = (
        "eJyLjlYqLkksKlHSUVBKziktLkktAjFzUxPz4otSS0qL8pRi"
        "dRSiDXQUgMgQxDQE0joKRiCmEZDWUTCLjQUA86YTOA=="
    )
    rows = [{"mode": "eval", "step": n, "mean_return": 3, "#episodes": packed} for n in (0, 1)]
    (tmp_path / "metrics.jsonl").write_text("".join(f"{json.dumps(n)}\n" for n in rows))
    found = sw.compare_results({"a": tmp_path}).to_dict()["policies"]["a"]
    assert found["episode_values"] == [1, 2, 6]


@pytest.mark.parametrize("xs", [(400, 4800), (0, 100), (1, 12), (0.5, 0.51), (-3, 2_100_000)])
def test_the_axis_of_training_ends_with_the_curves(xs):
    axis = Axis.across(xs, "")
    assert axis.at(xs[1]) == 100 > axis.at(0.99 * xs[1] + 0.01 * xs[0])
    assert axis.ticks[0] <= xs[0] and axis.ticks[-1] <= xs[1] and len(axis.ticks) >= 3


STEPS, EPISODES = 5, 10
#: Which episodes a run plays at a step.
PLANS = {
    "the same": lambda run, step: 0 * step,
    "new at each step": lambda run, step: step,
    "a run's own": lambda run, step: run + 0 * step,
}


def simulated(repeats, runs, plan, gain, key, is_regular):
    """The curves of the first experiment, and each run's scores in all of them.

    An episode's luck has a part for both methods, one for each, and one for each evaluation.
    """
    rng, logs, scores = np.random.default_rng(0), {}, {}
    steps = np.arange(STEPS).repeat(EPISODES)
    luck = rng.normal(0, 20, (3, repeats, max(runs, STEPS) * EPISODES))
    for method, run in np.ndindex(2, runs):
        episodes = EPISODES * PLANS[plan](run, steps) + np.tile(np.arange(EPISODES), STEPS)
        xs = steps + (0 if is_regular else (2 * run + method) / (2 * runs))
        values = 10 * (xs - 2) + gain * method + rng.normal(0, 5, (repeats, 1))
        values += (luck[method] + luck[2])[:, episodes] + rng.normal(0, 10, values.shape)
        scores[cell := Cell("ab"[method], run)] = (
            100.0 * (values > 0) if key == "success" else values
        )
        logs[cell] = Logged({key: scores[cell][0]}, episodes, steps=xs)
    return Curves.of(Results(logs), "step", sw.Metric(key, key), None), scores


def in_all(curves, scores, read):
    """Each method's sample in every experiment. ``read`` is linear, so unit scores reveal it."""

    def of_run(cell):
        log, key = curves.runs[cell].log, curves.runs[cell].key
        units = (Run(replace(log, values={key: unit})) for unit in np.eye(len(log)))
        return scores[cell] @ [read(replace(curves, runs={cell: n}), cell)[key] for n in units]

    for side in curves.final.by("policy").values():
        layout = sample_of(side.map(lambda cell, _: read(curves, cell)), "")
        yield replace(layout, values=np.hstack(list(map(of_run, side))))


def gaps_of(first, second):
    gap, error, freedom = mean_and_error(second, first)
    return gap + np.outer([-1, 1], error * reference_stats.t.ppf(0.975, freedom))


def covered(sample, truth, is_rate):
    samples = [replace(sample, values=each) for each in sample.values]
    band = band_of(np.arange(len(samples)), samples, Bounds(-np.inf, np.inf), is_rate)
    return 100 * np.mean((band["low"] <= truth) & (truth <= band["high"]))


@pytest.mark.parametrize("repeats", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("runs", "plan", "key", "is_regular"),
    [
        *((3, plan, "return", True) for plan in PLANS),
        (3, "the same", "success", True),
        (5, "the same", "return", False),
    ],
)
def test_intervals_cover_whichever_episodes_the_runs_share(repeats, runs, plan, key, is_regular):
    curves, scores = simulated(repeats, runs, plan, 0, key, is_regular)
    steps, final = curves.steps[""], Analysis(curves.final, curves.metric)
    truths = 10 * (steps - 2)
    if key == "success":
        truths = 100 * reference_stats.norm.cdf(truths / np.linalg.norm([5, 20, 20, 10]))
    last, middle = (lambda n, cell, x=x: n.runs[cell].at(x) for x in steps[[-1, 1]])
    errors, covers = [], []
    for read, truth, analysis in (
        (last, truths[-1], final),
        (Curves.area, (truths[1:] + truths[:-1]).mean() / 2, curves.areas(final)),
        (middle, truths[1], None),
    ):
        first, second = in_all(curves, scores, read)
        covers.append(covered(first, truth, key == "success" and read is not Curves.area))
        if analysis:
            low, high = gaps = gaps_of(first, second)
            assert gaps[:, 0] == pytest.approx(analysis.overall.pairs[0]["metric_ci"], abs=1e-4)
            errors.append(100 * np.mean((low > 0) | (high < 0)))
    low, _ = gaps_of(*in_all(*simulated(repeats, runs, plan, 30, key, is_regular), last))
    power, slack = 100 * np.mean(low > 0), 1.0 * (repeats < 10_000)
    print(f"errors={np.round(errors, 1)} covers={np.round(covers, 1)} {power=:.0f}")
    assert max(errors) <= 6 + slack and min(covers) >= 93 - slack and power > 15
