"""Learning curves, and the files that training leaves behind."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats as reference_stats

import stable_world as sw
from stable_world.cli.main import main
from stable_world.comparison.analysis.bounds import Bounds
from stable_world.comparison.analysis.curves import Curves, Logged, band_of
from stable_world.comparison.analysis.sections import Analysis
from stable_world.errors import UsageError
from stable_world.evaluate.means import sample_of
from stable_world.evaluate.results import Cell, Results
from stable_world.evaluate.variance import Sample, mean_and_error
from tests.comparison.test_compare import Chance, Coin
from tests.comparison.test_evidence import said
from tests.toys import world_of

STEPS = np.arange(0, 101, 10.0)
#: By method, run and step. The second learns faster, peaks and then falls behind.
CURVES = np.array([STEPS, 3 * np.minimum(STEPS, 110 - STEPS)])[:, None] + np.random.default_rng(
    0
).normal(0, 2, (2, 4, 11))


def saved(path, curves, head="policy,run,step,return"):
    """``curves`` has each run's steps and values, by its labels."""
    rows = [(*labels, *point) for labels, own in curves.items() for point in zip(*own, strict=True)]
    path.write_text("\n".join([head, *(",".join(map(str, row)) for row in rows)]))
    return path


def by_run(values=CURVES):
    return {("ab"[m], run): (STEPS, values[m, run]) for m, run in np.ndindex(values.shape[:2])}


def as_table(folder):
    return saved(folder / "curves.csv", by_run()), {"x": "step"}


def as_tables(folder):
    files = {
        name: saved(
            folder / f"{name}.csv",
            {(n,): (STEPS, each) for n, each in enumerate(runs)},
            "seed,Frames,reward",
        )
        for name, runs in zip("ab", CURVES, strict=True)
    }
    return files, {"x": "frames", "columns": {"run": "seed", "return": "reward"}}


def as_folders(folder):
    runs = {"a": [], "b": []}
    for (name, run), curve in by_run().items():
        with sw.Logger({}, folder / f"{name}{run}") as logger:
            for step, value in zip(*curve, strict=True):
                logger.log_dict({"loss": 1 / (1 + step), "return": -1}, int(step) + 1)
                logger.log_dict({"return": value}, int(step), mode="eval")
        runs[name].append(logger.log_dir)
    return runs, {}


def as_evaluations(folder):
    runs = {"a": [], "b": []}
    for (name, run), (steps, values) in by_run().items():
        runs[name].append(folder / f"{name}{run}.npz")
        np.savez(runs[name][-1], timesteps=steps, results=values[:, None] + [-0.1, 0.1])
    return runs, {}


@pytest.mark.parametrize("form", [as_table, as_tables, as_folders, as_evaluations])
def test_the_verdict_is_on_the_last_step_with_the_area_beside_it(tmp_path, form):
    given, keywords = form(tmp_path)
    report = sw.compare_results(given, **keywords)
    (pair,), curves = report.pairs, report.to_dict()["curves"]
    final = reference_stats.ttest_ind(CURVES[1, :, -1], CURVES[0, :, -1], equal_var=False)
    assert pair["verdict"] == "worse" and curves["last_step"] == 100
    assert pair["metric_ci"] == pytest.approx(list(final.confidence_interval()))
    areas = (CURVES[..., 1:] + CURVES[..., :-1]).mean(-1) / 2
    area = reference_stats.ttest_ind(areas[1], areas[0], equal_var=False)
    assert curves["pairs"][0]["metric_ci"] == pytest.approx(list(area.confidence_interval()))
    band, expected = curves["policies"]["b"], reference_stats.ttest_1samp(CURVES[1], 0)
    assert band["x"] == list(STEPS) and band["area"] == pytest.approx(areas[1].mean())
    assert [band["low"], band["high"]] == pytest.approx(np.array(expected.confidence_interval()))
    assert f"at {curves['x']} = 100" in said(report)
    assert f"at {curves['x']} = 100" in report.paper_files()["table.tex"].splitlines()[0]


def test_a_run_that_ends_early_sets_the_step_and_is_named(tmp_path):
    curves = by_run() | {("b", 2): (STEPS[:6], CURVES[1, 2, :6])}
    with pytest.warns(sw.errors.StableWorldWarning, match="b, run 2 at 50, the longest at 100"):
        report = sw.compare_results(saved(tmp_path / "curves.csv", curves), x="step")
    gap = np.diff(CURVES[:, :, 5].mean(1)).item()
    assert report.pairs[0]["metric_difference"] == pytest.approx(gap)
    assert "at step = 50" in report.document().subtitle


def test_one_run_of_each_has_no_band_and_no_verdict(tmp_path):
    report = sw.compare_results(saved(tmp_path / "curves.csv", by_run(CURVES[:, :1])), x="step")
    assert np.isnan(report.to_dict()["curves"]["policies"]["a"]["low"]).all()
    assert report.pairs[0]["verdict"] == "undecided" and "several training runs" in said(report)
    assert "only a mean" in said(report)


def test_logging_more_often_gains_nothing(tmp_path):
    grids = {"a": np.arange(0, 101, 25), "b": np.arange(0, 104, 1)}
    curves = {(n, run): (xs, run + xs**0.5) for n, xs in grids.items() for run in range(2)}
    found = sw.compare_results(saved(tmp_path / "curves.csv", curves), x="step").to_dict()
    gaps = [each["pairs"][0]["metric_difference"] for each in (found, found["curves"])]
    assert gaps == pytest.approx([0, 0])


def test_runs_that_log_at_other_steps_are_read_between_them(tmp_path):
    curves = {("a", n): (xs, 2 * xs) for n, xs in enumerate([STEPS, np.arange(-3, 110, 7)])}
    report = sw.compare_results(saved(tmp_path / "curves.csv", curves), x="step")
    assert report.to_dict()["policies"]["a"]["run_means"] == pytest.approx([200, 200])
    assert "read between its neighbouring two" in said(report)


def test_each_task_has_its_own_last_step_and_the_plots_show_all(tmp_path):
    curves = {
        (*labels, task): (size * steps, size * values)
        for labels, (steps, values) in by_run().items()
        for task, size in (("walk", 1), ("run <fast>", 10))
    }
    path = saved(tmp_path / "curves.csv", curves, "policy,run,task,step,return")
    with pytest.warns(sw.errors.StableWorldWarning, match="another scale"):
        apart = sw.compare_results(path, x="step", out=tmp_path / "apart")
    assert (
        not apart.to_dict()["curves"]["policies"] and not (tmp_path / "apart/curves.svg").exists()
    )
    ranges = {"walk": (0, 100), "run <fast>": (0, 1000)}
    found = sw.compare_results(path, x="step", reference_scores=ranges, out=tmp_path).to_dict()
    curves, overall = found["curves"], found["curves"]["policies"]["a"]
    assert [each["last_step"] for each in curves["scenarios"].values()] == [100, 1000]
    assert overall["mean"] == pytest.approx(CURVES[0].mean(0) / 100)
    assert [overall["low"][-1], overall["high"][-1]] == pytest.approx(
        found["policies"]["a"]["metric_ci"]
    )
    for name, lines, text in (
        ("curves", 2, "Percent of each"),
        ("scenario_curves", 4, "run <fast>"),
    ):
        plot = ElementTree.parse(tmp_path / f"{name}.svg").getroot()
        assert len(plot.findall(".//{*}polygon")) == lines and text in "".join(plot.itertext())


@pytest.mark.parametrize("size", [0.01, 1])
def test_success_in_a_curve_is_a_rate_and_may_have_gaps(tmp_path, size):
    curves = {("a", n): ([0, 5, 10], [0, "", size * last]) for n, last in enumerate([70, 100])}
    path = saved(tmp_path / "curves.csv", curves, "policy,run,step,success")
    found = sw.compare_results(path, x="step").to_dict()
    assert (found["policies"]["a"]["metric_mean"], found["metric"]) == (85, "success_rate")
    assert found["curves"]["policies"]["a"]["high"] == pytest.approx([np.nan, 100], nan_ok=True)


@pytest.mark.parametrize(
    ("changed", "keywords", "message"),
    [
        ({("b", 1): ([0], [1])}, {}, "b, run 1 ends at the step 0"),
        ({("b", 1): ([0, 100], ["", ""])}, {}, "'b' has no return in any trial"),
        ({}, {"x": "steps"}, "heading .* 'steps'. Did you mean 'step'"),
        ({}, {"x": None}, "pass x='step'"),
    ],
)
def test_what_is_no_curve_is_refused(tmp_path, changed, keywords, message):
    with pytest.raises(UsageError, match=message):
        sw.compare_results(
            saved(tmp_path / "c.csv", by_run() | changed), **{"x": "step"} | keywords
        )


def test_a_run_that_diverged_is_not_left_out(tmp_path):
    runs, _ = as_folders(tmp_path)
    with sw.Logger({}, runs["a"][1]) as logger:
        logger.log_dict({"return": float("nan")}, 100, mode="eval")
    with pytest.raises(UsageError, match="a, run 1 .* nan at 100.*failed_as="):
        sw.compare_results(runs)
    means = sw.compare_results(runs, failed_as=-50).to_dict()["policies"]["a"]["run_means"]
    assert means[1] == -50
    with pytest.raises(UsageError, match="b is no learning curve"):
        sw.compare_results({"a": runs["a"][0], "b": [1.5, 2]}, metric="return")
    with pytest.raises(UsageError, match="logged no reward .* loss, return"):
        sw.compare_results(runs, metric="reward")


@pytest.mark.parametrize("scenarios", [[""], ["x", "y"]])
def test_logged_evaluations_are_curves_of_success_or_return(tmp_path, scenarios):
    with sw.Logger({}, tmp_path) as logger:
        for step, rate in enumerate([0, 0.6]):
            with world_of(Coin, Chance(rate)) as world:
                result = world.evaluate(10, seed=0)
            values = dict.fromkeys(scenarios, result).get("") or dict.fromkeys(scenarios, result)
            logger.log_dict({**values, "frames": 7 * step}, step, mode="eval")
    for metric, last in (
        (None, result["success_rate"]),
        ("return", result["episode_returns"].mean()),
    ):
        report = sw.compare_results({"a": tmp_path}, metric=metric, x="frames", same_scale=True)
        curves = report.to_dict()["curves"]
        assert curves["policies"]["a"]["mean"][-1] == pytest.approx(last)
        assert (curves["last_step"], [*curves["scenarios"]]) == (7, [*filter(None, scenarios)])
        assert "only a mean" not in said(report)


def test_the_command_line_draws_curves_of_a_loss(tmp_path, capfd):
    runs, _ = as_folders(tmp_path)
    named = [f"{name}={folder}" for name, folders in runs.items() for folder in folders]
    flags = ["--x", "step", "--metric", "loss", "--lower-is-better", "--json"]
    assert main(["compare", "--results", *named, *flags, "--out", str(tmp_path)]) == 0
    curve = json.loads(capfd.readouterr().out)["curves"]["policies"]["b"]
    assert curve["mean"] == pytest.approx(1 / (1 + STEPS)) and (tmp_path / "curves.svg").exists()


@pytest.mark.long
def test_stable_baselines3s_own_files_give_its_own_numbers(tmp_path):
    from stable_baselines3 import A2C
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.monitor import Monitor, load_results

    envs = make_vec_env("CartPole-v1", 2, seed=0, monitor_dir=str(tmp_path / "train"))
    callback = EvalCallback(
        Monitor(gym.make("CartPole-v1")), eval_freq=30, n_eval_episodes=3, log_path=tmp_path
    )
    model = A2C("MlpPolicy", envs, seed=0, device="cpu").learn(180, callback)
    envs.close()
    found = sw.compare_results(tmp_path).to_dict()
    assert found["policies"][tmp_path.name]["metric_mean"] == pytest.approx(
        callback.last_mean_reward
    )
    assert (found["curves"]["last_step"], found["episodes"]) == (180, 3)
    episodes = load_results(str(tmp_path / "train"))
    found = sw.compare_results({"a": tmp_path / "train"}).to_dict()["policies"]["a"]
    assert found["episode_values"] == episodes["r"].tolist()
    curve = sw.compare_results({"a": tmp_path / "train"}, x="step").to_dict()["curves"]
    assert curve["policies"]["a"]["x"] == episodes["l"].cumsum().tolist()
    logged = np.mean([each["r"] for each in model.ep_info_buffer])
    assert curve["policies"]["a"]["mean"][-1] == pytest.approx(logged)


def monitor(path, returns, env="Toy-v0", last=""):
    rows = [f"{each},10,{n},{each > 1}" for n, each in enumerate(returns)]
    head = "#" + json.dumps({"t_start": 0.0, "env_id": env})
    path.write_text("\n".join([head, "r,l,t,is_success", *rows, last]))
    return path


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"returns": range(30)}, "as in training.*x='step'"),
        ({"returns": [1, 2], "env": "Other-v0"}, "'b' ran 'Other-v0'"),
        ({"returns": [1, 2], "last": "3.5,1"}, "cut short"),
        ({"returns": []}, "hold 0 episodes"),
    ],
)
def test_a_monitors_file_is_of_one_policy_on_one_env(tmp_path, keywords, message):
    files = {"a": monitor(tmp_path / "a.monitor.csv", [1, 2, 2, 3])}
    assert sw.compare_results(files).to_dict()["policies"]["a"]["metric_mean"] == 75
    with pytest.raises(UsageError, match=message):
        sw.compare_results(files | {"b": monitor(tmp_path / "b.monitor.csv", **keywords)})


def test_a_run_in_training_is_scored_by_its_latest_hundred_episodes(tmp_path):
    path = monitor(tmp_path / "monitor.csv", [0] * 50 + [4] * 99 + [-96])
    for metric, score in (("return", 3), ("success", 99)):
        found = sw.compare_results({"a": path}, x="step", metric=metric).to_dict()
        assert found["policies"]["a"]["metric_mean"] == pytest.approx(score)


def test_evaluations_that_are_pickled_are_refused(tmp_path):
    np.savez(tmp_path / "evaluations.npz", timesteps=[1], results=np.array([[{}]]))
    with pytest.raises(UsageError, match="EvalCallback.*allow_pickle=False"):
        sw.compare_results({"a": tmp_path})


def drawn(rng, runs, tasks, gain, are_regular):
    """Runs differ in their level and their speed, and each evaluation has noise of its own."""
    cells = {}
    for name, mean, points in (("a", 100, 11), ("b", 100 + gain, 11 if are_regular else 41)):
        for run in range(runs):
            steps = np.linspace(0, 100, points)
            steps += 0 if are_regular else rng.uniform(0, 100 / points, points)
            curve = rng.normal(mean, 10) * (1 - np.exp(-steps / (20 + 20 * rng.integers(2))))
            for task, values in enumerate(curve + rng.normal(0, 5, (tasks, points))):
                cells[Cell(name, run, str(task))] = Logged({"return": values}, steps=steps)
    return Curves.of(Results(cells), "step", sw.Metric("return", "return"), None)


def decided(experiments, runs, tasks):
    """In percent, for the last step and the area. The report's test is run on all at once."""
    scores = [
        [(each["return"][0], n.area(cell)["return"][0]) for cell, each in n.final.items()]
        for n in experiments
    ]
    places = np.arange(runs * tasks)
    first, second = (
        Sample(side, *np.divmod(places, tasks), places + number * len(places))
        for number, side in enumerate(np.split(np.swapaxes(scores, 1, 2), 2, -1))
    )
    gap, error, freedom = mean_and_error(second, first)
    p_values = 2 * reference_stats.t.sf(abs(gap) / error, freedom)
    final = Analysis(experiments[0].final, same_scale=True)
    own = [each.overall.pairs[0]["p_value"] for each in (final, experiments[0].areas(final))]
    assert p_values[0] == pytest.approx(own)
    return 100 * (p_values <= 0.05).mean(0)


@pytest.mark.parametrize("repeats", [300, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("runs", "tasks", "are_regular"), [(3, 1, True), (5, 1, False), (5, 3, True)]
)
def test_equal_methods_are_seldom_told_apart_and_bands_cover(repeats, runs, tasks, are_regular):
    rng = np.random.default_rng(0)
    equal = [drawn(rng, runs, tasks, 0, are_regular) for _ in range(repeats)]
    unequal = [drawn(rng, runs, tasks, 30, are_regular) for _ in range(repeats // 5)]
    errors, power = decided(equal, runs, tasks), decided(unequal, runs, tasks)[0]
    steps = np.concatenate([each.steps["0"] for each in equal])
    cells = equal[0].final.by("policy")["a"]
    values = [
        np.concatenate([np.interp(n.steps["0"], n.runs[c].steps, n.runs[c].means) for n in equal])
        for c in cells
    ]
    layout = sample_of(cells, "return")
    samples = [replace(layout, values=each) for each in np.transpose(values)]
    band = band_of(steps, samples, Bounds(-np.inf, np.inf), False)
    truth = 100 - 50 * (np.exp(-steps / 20) + np.exp(-steps / 40))
    covered = 100 * np.mean((band["low"] <= truth) & (truth <= band["high"]))
    print(f"{errors=} {covered=:.1f} {power=:.0f}")
    slack = 2.5 * (repeats < 10_000)
    assert errors.max() <= 6 + slack and covered >= 93 - slack and power > 35
