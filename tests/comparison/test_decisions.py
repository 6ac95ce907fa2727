"""Rankings, published scores, recordings, and runs that lack a scenario."""

import itertools
import re

import numpy as np
import pytest
from scipy import stats as reference_stats

import stable_world as sw
from stable_world.errors import UsageError
from stable_world.evaluate.results import Cell, Results, Scores
from tests.comparison.test_evidence import said
from tests.comparison.test_methods import Push, Pushed
from tests.comparison.test_outside import ours
from tests.comparison.test_report import runs_of
from tests.toys import notices_of, record, world_of

pytestmark = pytest.mark.filterwarnings("error::stable_world.errors.StableWorldWarning")
PAPER = sw.Published(successes=493, episodes=500)


def won(count, of=40):
    return [1] * count + [0] * (of - count)


def test_any_two_policies_have_a_verdict_in_the_family_of_all_pairs():
    scores = {"A": won(20), "B": won(33), "C": won(8), "D": won(30), "E": won(26)}
    report = sw.compare_results(scores, paired=True)
    assert report.ranking == ["B", "D", "E", "A", "C"] == report.to_dict()["ranking"]
    pairs = list(itertools.combinations(scores, 2))
    alone = [sw.stats.paired_difference(scores[a], scores[b]) for a, b in pairs]
    adjusted = sw.stats.holm([each.p_value for each in alone])
    letters = dict(re.findall(r"([A-E]) \d \S+ \(\S+ to \S+\) ([a-z]+)", said(report)))
    for (a, b), found, p in zip(pairs, alone, adjusted, strict=True):
        pair, turned = report.between(a, b), report.between(b, a)
        assert pair["metric_difference"] == -turned["metric_difference"] == found.difference
        assert pair["p_adjusted"] == turned["p_adjusted"] == pytest.approx(p)
        verdicts = ["worse", "better"][:: 1 if found.difference < 0 else -1]
        assert [pair["verdict"], turned["verdict"]] == (
            verdicts if p <= 0.05 else ["undecided"] * 2
        )
        assert bool(set(letters[a]) & set(letters[b])) == (p > 0.05)
    assert report.pairs[3]["p_adjusted"] < report.between("A", "E")["p_adjusted"]
    assert "B ranks first." in said(report) and "cannot be told apart from D." in said(report)
    ranks = re.findall(r"(\d) \{\\scriptsize ([a-z]+)\}", report.to_latex())
    assert ranks == [(str(report.ranking.index(name) + 1), letters[name]) for name in scores]


def test_a_cost_ranks_the_lowest_first_and_unlike_scales_rank_by_scenario():
    cost = sw.Metric("cost", "cost", higher_is_better=False)
    report = sw.compare_results({"A": [5, 6], "B": [2, 3], "C": [9, 8]}, metric=cost)
    assert report.ranking == ["B", "A", "C"]
    scores = {"A": (900, 2, 2), "B": (800, 5, 5)}
    with notices_of():
        report = sw.compare_results(
            {n: {str(s): [v, v + 1] for s, v in enumerate(own)} for n, own in scores.items()}
        )
    assert report.ranking == ["B", "A"] and "is furthest behind in 0 (800" in said(report)
    for names, words in (("AB", "same_scale"), ("AA", "twice"), ("AZ", "'Z'")):
        with pytest.raises(UsageError, match=words):
            report.between(*names)


def test_failures_without_a_value_rank_nobody():
    def timed(*seconds):
        values = np.array(seconds, float)
        return Scores({"success": 100.0 * np.isfinite(values), "seconds": values})

    cells = {"sure": timed(5, 6, 7), "rash": timed(1, np.nan, np.nan), "slow": timed(8, 9, 9)}
    results = Results({Cell(name): each for name, each in cells.items()})
    metric = sw.Metric("seconds", "seconds", higher_is_better=False)
    report = sw.Report(results, metric=metric)
    assert "ranks first" not in said(report) and "mathbf" not in report.to_latex()
    with pytest.raises(UsageError, match="failed_as"):
        report.ranking  # noqa: B018
    assert sw.Report(results, metric=metric, failed_as=60).ranking == ["sure", "slow", "rash"]


def test_a_published_count_is_a_sample_of_other_episodes():
    report = sw.compare_results({"paper": PAPER, "ours": won(96, 100)})
    (pair,), (plain,) = (
        report.pairs,
        sw.compare_results({"a": won(493, 500), "b": won(96, 100)}).pairs,
    )
    assert all(pair[key] == plain[key] for key in ("p_value", "metric_ci", "verdict"))
    assert "could be chance. The true difference may be anywhere from -8.5 to +0.2" in said(report)
    assert "episodes_needed" not in pair and "would probably show" not in said(report)
    in_percent = {"paper": sw.Published(mean=98.6, episodes=500), "ours": won(96, 100)}
    assert sw.compare_results(in_percent).pairs[0]["p_value"] == pair["p_value"]
    assert "<span>paper</span>" not in report._repr_html_().replace("&lt;", "<").replace(
        "&gt;", ">"
    )


@pytest.mark.parametrize("unit", ["episodes", "runs"])
def test_a_published_mean_takes_welchs_test_and_no_made_up_value_is_shown(unit, tmp_path):
    own = np.array([880.0, 905, 870, 890])
    given = own.tolist() if unit == "episodes" else own[:, None].tolist()
    paper = sw.Published(mean=850, sd=10, **{unit: 5})
    report = sw.compare_results({"ours": given, "paper": paper}, out=tmp_path)
    expected = reference_stats.ttest_ind_from_stats(
        850, 10, 5, own.mean(), own.std(ddof=1), 4, equal_var=False
    )
    assert report.pairs[0]["p_value"] == pytest.approx(expected.pvalue)
    texts = "".join(path.read_text() for path in tmp_path.iterdir())
    assert not re.search(r"\b(837\.35|862\.6|863\b)", texts) and "850" in texts


def test_a_published_mean_of_a_suite_meets_ours_with_each_scenario_weighing_the_same():
    suite = {"x": won(50, 50), "y": won(10, 20)}
    report = sw.compare_results(
        {"old": suite, "paper": PAPER, "new": {"y": won(20, 20), "x": won(49, 50)}}
    )
    assert [pair["metric_difference"] for pair in report.pairs] == pytest.approx([23.6, 24])
    assert report.between("paper", "old")["verdict"] == "worse"
    assert report.between("paper", "new")["verdict"] == "undecided"
    assert report.ranking == ["new", "paper", "old"] and "2 scenarios" in said(report)


@pytest.mark.parametrize("flawless", [sw.Published(successes=10, episodes=10), won(10, 10)])
def test_a_few_flawless_trials_are_no_proof(flawless):
    suite = dict.fromkeys("abcde", won(48, 50))
    report = sw.compare_results({"few": dict.fromkeys(suite, flawless), "many": suite})
    assert report.pairs[0]["verdict"] == "undecided" and len(report.to_dict()["scenarios"]) == 5


def test_flawless_repeats_of_a_few_starts_do_not_beat_a_paper():
    report = sw.compare_results({"paper": PAPER, "ours": ours([1] * 100)})
    assert report.pairs[0]["verdict"] == "undecided"


def test_a_published_mean_is_plain_or_normalized_as_the_user_says():
    def scores(mean):
        return Scores({"score": mean + np.arange(3.0) - 1}, reference_scores=(0, 1000))

    def gap(mean, **said):
        paper = sw.Published(mean=mean, sd=mean / 9, runs=3)
        results = {"paper": paper, "ours": {"x": scores(200), "y": scores(600)}}
        return sw.compare_results(results, **said).pairs[0]["metric_difference"]

    assert gap(300, same_scale=True) == pytest.approx(100)
    assert gap(0.5, reference_scores={"x": (0, 200), "y": (0, 1200)}) == pytest.approx(0.25)
    with pytest.raises(UsageError, match="plain or of normalized"):
        gap(300)


@pytest.mark.parametrize(
    ("numbers", "metric", "words"),
    [
        ({"mean": 3}, None, "Published takes"),
        ({"mean": 3, "sd": 1, "runs": 3, "episodes": 9}, None, "Published takes"),
        ({"mean": 3, "sd": 1, "runs": 1}, None, "runs"),
        ({"mean": np.nan, "episodes": 9}, None, "finite"),
        ({"successes": 10, "episodes": 9}, None, "Check the paper's numbers"),
        ({"mean": 0.97, "episodes": 500}, None, "in percent"),
        ({"mean": 97.1, "episodes": 20}, None, "No number of successes"),
        ({"mean": 50, "sd": 9, "episodes": 20}, None, "metric='return'"),
        ({"successes": 5, "episodes": 9}, "return", "mean and sd"),
    ],
)
def test_published_numbers_that_are_unclear_are_refused(numbers, metric, words):
    with pytest.raises(UsageError, match=words):
        sw.compare_results({"paper": sw.Published(**numbers), "ours": won(5)}, metric=metric)


def test_a_run_may_lack_a_scenario(tmp_path):
    scores = np.random.default_rng(0).normal(
        [[[[0.3], [5], [9]]], [[[0.8], [5.5], [9.5]]]], 0.02, (2, 5, 3, 1)
    )
    results = {name: runs_of(each) for name, each in zip("AB", scores, strict=True)}
    whole = sw.compare_results(results, same_scale=True).pairs[0]
    del results["B"][1]["c"]
    report = sw.compare_results(results, same_scale=True, out=tmp_path)
    scores[1, 1, 2] = np.nan
    (pair,), data = report.pairs, report.to_dict()
    assert pair["metric_difference"] == pytest.approx(
        np.diff(np.nanmean(scores, 1).mean((1, 2)))[0]
    )
    assert pair["metric_ci"] == pytest.approx(whole["metric_ci"], abs=0.01)
    assert pair["verdict"] == "better" and "B has fewer than its 5 runs in c." in said(report)
    assert np.isnan(data["policies"]["B"]["run_means"]).tolist() == [0, 1, 0, 0, 0]
    assert data["policies"]["B"]["interquartile_mean"] == pytest.approx(5.4, abs=0.1)
    assert re.findall(r'"c","B","score",(\d)', (tmp_path / "runs.csv").read_text()) == [*"0234"]


def test_the_luck_of_shared_episodes_widens_every_summary():
    hard = np.random.default_rng(0).normal(size=20)

    def summary(stretch):
        runs = [
            {
                name: Scores({"score": hard + level + run / 1000}, np.arange(20) + run * stretch)
                for level, name in enumerate("xyz")
            }
            for run in range(3)
        ]
        return sw.compare_results({"A": runs}, same_scale=True).to_dict()["policies"]["A"]

    expected = np.ptp(reference_stats.ttest_1samp(hard, 0).confidence_interval())
    for key in ("metric_ci", "median_ci", "interquartile_mean_ci"):
        assert np.ptp(summary(0)[key]) == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("order", [1, -1])
def test_from_one_start_a_policy_that_varies_counts_every_episode(order):
    def cell(outcomes, clusters):
        return Scores({"success": 100.0 * np.array(outcomes)}, np.arange(40), clusters, ["s"] * 40)

    sides = [("fixed", cell(won(0), np.zeros(40))), ("varies", cell(won(20), None))][::order]
    assert sw.compare_results(dict(sides)).pairs[0]["verdict"] != "undecided"
    suites = {name: {"x": own, "copies": cell(won(0), np.zeros(40))} for name, own in sides}
    assert sw.compare_results(suites).pairs[0]["verdict"] != "undecided"


def test_a_recording_scores_as_its_evaluation(tmp_path):
    with world_of(Pushed, steps=4) as world:
        world.set_policy(Push("A", 0.5))
        world.record_dataset(tmp_path / "all.h5", 6, seed=5)
        world.record_dataset(tmp_path / "good.h5", 1, seed=5, keep="success")
        result = world.evaluate(6, seed=5)
    report = sw.compare_results({"evaluated": result, "recorded": tmp_path / "all.h5"})
    assert report.pairs[0]["all_alike"] and report.pairs[0]["paired"]
    with pytest.raises(UsageError, match="keep="):
        sw.compare_results({"good": tmp_path / "good.h5"})
    cut = sw.data.repack(tmp_path / "all.h5", tmp_path / "cut.h5", trim=lambda _: slice(2, None))
    with pytest.raises(UsageError, match="was trimmed"):
        sw.compare_results({"cut": cut})
    with pytest.raises(UsageError, match="6 of the 6 episodes are in the training data"):
        sw.compare_results({"evaluated": result}, training_data=cut)
    shorter = record(tmp_path / "short.h5", 2, Pushed, steps=4, max_episode_steps=3)
    with pytest.raises(UsageError, match="max_episode_steps was 3"):
        sw.compare_results({"evaluated": result, "short": sw.data.HDF5Dataset(shorter)})


@pytest.mark.parametrize("ours", [[1] * 10, [[1] * 10] * 2], ids=["one run", "two runs"])
@pytest.mark.parametrize(
    "theirs",
    [sw.Published(mean=95, sd=1, runs=5), [[1] * n + [0] * (100 - n) for n in (94, 95, 96)]],
    ids=["published", "measured"],
)
def test_a_few_flawless_trials_do_not_beat_steady_runs_of_95_percent(theirs, ours):
    (pair,) = sw.compare_results({"theirs": theirs, "ours": ours}).pairs
    assert pair["verdict"] == "undecided" and pair["metric_ci"][0] < -10
