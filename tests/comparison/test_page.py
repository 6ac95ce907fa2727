"""A report states only what the data holds, and first what it is opened for."""

import re
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
import scipy.stats

import stable_world as sw
from stable_world.comparison.analysis.bounds import Bounds
from stable_world.comparison.report import plots
from tests.comparison.test_decisions import won
from tests.comparison.test_evidence import said
from tests.comparison.test_outside import ours
from tests.comparison.test_report import runs_of
from tests.toys import notices_of, world_of

pytestmark = pytest.mark.filterwarnings("error::stable_world.errors.StableWorldWarning")
LIBERO = "pick_up_the_black_bowl_between_the_plate_and_the_ramekin_and_place_it_on_the_plate"
SUITE = {
    "BC": {"x": won(10), "y": won(30), "z": won(5), "w": won(40)},
    "ACT (Zhao et al. 2023)": {"x": won(38), "y": won(20), "z": won(30), "w": won(40)},
}


def page_of(results, folder, **settings):
    return sw.compare_results(results, **settings).save(folder).read_text()


def test_the_grid_sets_each_trial_below_its_partner(tmp_path):
    rows = [f"A,{t},{int(t <= 2)}" for t in (1, 2, 3, 4, 5)]
    rows += [f"B,{t},{int(t <= 2)}" for t in (9, 4, 3, 2, 1)]
    (tmp_path / "t.csv").write_text("\n".join(["policy,episode,success", *rows]))
    with notices_of():
        page = page_of(tmp_path / "t.csv", tmp_path)
    assert re.findall(r'<i [^>]*title="([^"]*)"', page) == [
        *("row 2: success", "row 3: success", "row 4: failure", "row 5: failure"),
        *("row 6: failure", "not run"),
        *("row 11: success", "row 10: success", "row 9: failure", "row 8: failure"),
        *("not run", "row 7: failure"),
    ]
    assert "need not be a pair" in page_of({"A": won(3), "B": won(9)}, tmp_path)


@pytest.mark.parametrize(("level", "spread"), [(120, 0.3), (12, 1e-3), (2e6, 0.3), (1e-4, 1e-8)])
@pytest.mark.parametrize("gap", [1, 0.01])
def test_means_that_a_verdict_parts_are_printed_apart(level, spread, gap):
    first, noise = np.random.default_rng(1).normal(0, spread, (2, 20))
    second = level + first + gap * (spread + noise / 3)
    report = sw.compare_results({"A": level + first, "B": second}, paired=True)
    one, other = re.findall(r"^[AB] +(\S+) +(\S+) to (\S+)$", str(report), re.M)
    assert report.pairs[0]["verdict"] == "better" and one[0] != other[0] and len(set(one)) == 3
    ticks = plots.means(report.analysis).axis
    assert len(set(map(ticks.label, ticks.ticks))) == len(ticks.ticks)


@pytest.mark.parametrize(
    ("first", "second", "low", "high"),
    [
        ([1, 0.75, 1, 1, 1], [0, 0.25, 0, 0, 0], 0, 1),
        ([100, 70, 95, 100, 100], [0, 20, 5, 0, 0], 0, 100),
        ([500] * 9 + [380], [9] * 9 + [160], 0, 500),
        ([[0.7], [0.9]] + [[1.0]] * 3, [[0.0]] * 3 + [[0.1], [0.3]], 0, 1),
        ([-200] * 9 + [-120], [-1, -2] + [-3] * 7 + [-90], -200, 0),
    ],
)
def test_intervals_end_at_a_scores_bounds(first, second, low, high):
    data = sw.compare_results({"A": first, "B": second}).to_dict()
    keys = "metric_ci", "median_ci", "interquartile_mean_ci"
    ends = [end for each in data["policies"].values() for key in keys for end in each[key]]
    assert (min(ends), max(ends)) == (low, high)
    assert np.abs(data["pairs"][0]["metric_ci"]).max() <= high - low


class Lasting(gym.Env):
    """Succeeds at once on one seed in three, and else never."""

    observation_space = action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_easy = seed % 3 == 0
        return seed % 3, {}

    def step(self, action):
        is_won = bool(self.is_easy and action)
        return 0, 0.0, is_won, False, {"success": is_won}


@pytest.mark.parametrize("metric", ["length", "steps_to_success"])
def test_intervals_of_steps_keep_to_the_step_limit_however_few_the_episodes(metric):
    suite = sw.Suite({"a": Lasting, "b": Lasting}, max_episode_steps=20, verbose=0)
    policies = {str(n): lambda infos, n=n: np.full(len(infos["observation"]), n) for n in (0, 1)}
    judged = sw.Metric(metric, metric, higher_is_better=False)
    report = sw.compare(suite, policies, 3, seed=0, metric=judged, same_scale=True)
    results = suite.evaluate(policies["1"], 3, seed=0, metrics=metric)
    assert results["a"].metrics[metric]["ci"] == results.mean(metric)[1] == (0, 20)
    assert report.to_dict()["policies"]["1"]["metric_ci"] == [0, 20]
    assert report.pairs[0]["metric_ci"][0] == -20


#: Each draws scores that often seem to keep to a bound, and has their true mean.
SEEMINGLY_BOUNDED = {
    "stages": (lambda rng, size: rng.choice(5, size, p=[0.3, 0.4, 0.1, 0.1, 0.1]) * 10.0, 13),
    "crashes": (lambda rng, n: np.where(rng.random(n) < 0.1, -10, rng.exponential(1, n)), -0.1),
    "distances": (lambda rng, size: rng.exponential(1.05, size), 1.05),
}


@pytest.mark.parametrize("count", [3, 5, 10])
@pytest.mark.parametrize("kind", SEEMINGLY_BOUNDED)
def test_bounds_that_are_read_from_scores_cost_next_to_no_coverage(kind, count):
    draw, truth = SEEMINGLY_BOUNDED[kind]
    scores = draw(np.random.default_rng(0), (2000, count))
    half = scipy.stats.t.ppf(0.975, count - 1) * scipy.stats.sem(scores, 1)
    covering = scores[abs(scores.mean(1) - truth) <= half]
    bounds = (Bounds.of([each], "score", sw.stats.ANYTHING) for each in covering)
    assert sum(not each.low <= truth <= each.high for each in bounds) < 0.015 * len(scores)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("other", [500, 200])
def test_equal_scores_claim_no_certainty(other, paired):
    report = sw.compare_results({"A": [500] * 12, "B": [other] * 12}, paired=paired)
    (pair,), policies = report.pairs, report.to_dict()["policies"]
    assert pair["verdict"] == ("undecided" if other == 500 else "worse")
    for each in (pair, *policies.values()):
        assert each["metric_ci"] == [-np.inf, np.inf]
    assert "no interval" in said(report) and not re.search(r"\b(inf|nan)\b", said(report))


def test_an_evaluation_whose_returns_are_equal_has_no_interval():
    with world_of("CartPole-v1", max_episode_steps=5) as world:
        assert "Mean return 5 (no interval)" in str(world.evaluate(5))


def test_runs_that_never_score_are_unsure_on_the_scale_of_the_others():
    policies = sw.compare_results({"A": [[0]] * 5, "B": [[900], [400]]}).to_dict()["policies"]
    assert policies["A"]["metric_ci"] == pytest.approx(9 * np.array(sw.stats.wilson_interval(0, 5)))


def test_an_interval_of_an_open_score_is_not_cut():
    summary = sw.compare_results({"A": [-0.5, 0.9, 1.0]}).to_dict()["policies"]["A"]
    assert summary["metric_ci"] == pytest.approx(sw.stats.mean_interval([-0.5, 0.9, 1.0])[1])


def test_the_page_leads_with_the_verdict_and_where_the_best_policy_fails(tmp_path):
    report = sw.compare_results(SUITE, paired=True)
    page = report.save(tmp_path).read_text()
    top = page[: page.index("<h2>")]
    assert re.search(r"<strong>ACT \(Zhao et al. 2023\) is better than BC, [^<]*\).</strong>", top)
    assert "does worst in y (50.0%) and z (75.0%)." in top
    p = report.to_dict()["scenarios"]["y"]["pairs"][0]["p_adjusted"]
    assert f"p = {p:.3f}" in page and p > 0.001


def test_the_factor_that_hurts_most_is_at_the_top():
    with world_of("sw/TwoRoom-v0", num_envs=4, max_episode_steps=30) as world:
        report = sw.compare(world, {"A": sw.policy.ExpertPolicy()}, 4, variations="agent.speed")
    assert re.search("A is hurt most by|No factor clearly hurts A", str(report).split("===")[0])


def test_the_papers_files_are_linked_and_go_with_their_report(tmp_path):
    links = re.findall(r'<a href="([^"]*)"', page_of(SUITE, tmp_path))
    assert sorted(links) == sorted(n.name for n in tmp_path.iterdir() if n.stem != "report")
    assert "profiles.svg" in links and ElementTree.parse(tmp_path / "profiles.svg")
    page_of({"A": won(3)}, tmp_path)
    assert not (tmp_path / "profiles.svg").exists()


def test_the_table_marks_the_best_of_each_row(tmp_path):
    report = sw.compare_results(SUITE, out=tmp_path)
    best = ["80.0", "95.0", "75.0", "75.0", "100.0", "100.0"]
    assert re.findall(r"\\mathbf\{([\d.]+)", report.to_latex()) == best
    assert re.findall(r"\| \*\*([\d.]+)", (tmp_path / "report.md").read_text()) == best
    assert re.findall(r"<b><u>([\d.]+)", (tmp_path / "report.html").read_text()) == best


@pytest.mark.parametrize(("policies", "scenarios", "tables"), [(2, 3, 1), (8, 20, 2)])
def test_long_names_wrap_within_the_width_of_a_page(policies, scenarios, tables):
    suite = {f"{LIBERO}_{n}": [1, 0] for n in range(scenarios)}
    latex = sw.compare_results({f"policy {n}": suite for n in range(policies)}).to_latex()
    columns = re.findall(r"p\{\\dimexpr([\d.]+)\\linewidth.*\*\{(\d)\}.*dimexpr([\d.]+)", latex)
    assert len(columns) == tables and ("longtable" in latex) == (scenarios > 10)
    assert all(float(first) + int(n) * float(each) <= 1 for first, n, each in columns)
    assert r"pick\_\hspace{0pt}up\_\hspace{0pt}the" in latex


@pytest.mark.parametrize("sign", [1, -1])
def test_a_profile_is_the_share_of_scores_that_reach_each_level(sign):
    scores = np.random.default_rng(0).normal(size=(4, 5, 1))
    metric = sw.Metric("gain", "gain", higher_is_better=sign > 0)
    report = sw.compare_results({"A": runs_of(scores)}, metric=metric, same_scale=True)
    (line,) = plots.profiles(report.analysis).lines
    expected = [100 * (sign * scores >= sign * level).mean() for level in line.xs[1::2]]
    assert line.values[1::2] == pytest.approx(expected) and line.values[0] == pytest.approx(100)


def test_the_protocol_and_its_simulator_are_shown_and_compared():
    def result(version):
        found = ours([0, 1])
        protocol = {"name": "Bench", "episodes": 2, "versions": {"mujoco": version}, "changed": []}
        found.settings["protocol"] = protocol
        return found

    report = sw.compare_results({"A": result("3.1"), "B": result("3.1")})
    assert said(report).count("Protocol: Bench (mujoco 3.1).") == 1
    with notices_of() as codes:
        report = sw.compare_results({"A": result("3.1"), "B": result("3.3")})
    assert codes == ["protocols_differ"] and len(report.to_dict()["protocols"]) == 2


@pytest.mark.parametrize(("has_report", "name"), [(False, "curves.svg"), (True, "data.csv")])
def test_a_file_that_the_user_has_linked_in_report_md_is_kept(tmp_path, has_report, name):
    results = {"a": [1, 0], "b": [1, 1]}
    if has_report:
        sw.compare_results(results, out=tmp_path)
    with (tmp_path / "report.md").open("a") as file:
        file.write(f"See [{name}]({name}).")
    (tmp_path / name).write_text("mine")
    sw.compare_results(results, out=tmp_path)
    assert (tmp_path / name).read_text() == "mine"
