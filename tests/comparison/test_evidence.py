"""A verdict rests only on episodes that are new, that ran, and that were not trained on."""

import json

import gymnasium as gym
import numpy as np
import pytest

import stable_world as sw
from stable_world.errors import StableWorldWarning, UsageError
from tests.comparison.test_compare import Chance, Coin, compare
from tests.toys import notices_of, record, world_of

pytestmark = pytest.mark.filterwarnings("error::stable_world.errors.StableWorldWarning")


class FixedStarts(gym.Env):
    """The seed picks one of twenty starts. The action is the outcome, and 2 breaks the env."""

    action_space = observation_space = gym.spaces.Box(0, 20, (1,))

    def reset(self, *, seed=None, options=None):
        self.start = np.float32([seed % 20])
        return self.start, {}

    def step(self, action):
        if action[0] == 2:
            raise TimeoutError("the renderer is gone")
        info = {"success": True, "seconds": 5.0} if action[0] else {"success": False}
        return self.start, float(action[0]), True, False, info


def said(report):
    return " ".join(str(report).split())


def going(outcomes):
    """A digit for each start."""
    actions = np.float32(list(outcomes))
    return sw.policy.Stateless(lambda infos: actions[infos["observation"][:, -1].astype(int)])


def on_starts(first, second, episodes=20, **keywords):
    with world_of(FixedStarts, num_envs=10) as world:
        return sw.compare(world, {"a": going(first), "b": going(second)}, episodes, **keywords)


@pytest.mark.parametrize("keywords", [{}, {"metric": "return"}, {"early_stop": True}])
@pytest.mark.parametrize("episodes", [70, 200])
def test_copies_of_a_fixed_start_add_no_evidence(episodes, keywords):
    outcomes = "1" * 10 + "0" * 10, "1" * 13 + "0" * 7
    once, again = (on_starts(*outcomes, count, **keywords) for count in (20, episodes))
    if "early_stop" in keywords:  # A larger budget has more looks to pay for.
        assert again.pairs[0]["p_value"] >= once.pairs[0]["p_value"]
    else:
        for key in ("p_value", "metric_difference", "metric_ci", "compared"):
            assert again.pairs[0][key] == once.pairs[0][key]
    assert again.pairs[0]["verdict"] == "undecided" and "sharing 20 starts" in said(again)


def test_fixed_starts_count_once_in_a_suite_and_beside_a_random_policy():
    suite = sw.Suite({"x": FixedStarts, "y": FixedStarts}, num_envs=10, verbose=0)
    policies = {"a": going("1" * 10 + "0" * 10), "b": going("1" * 12 + "0" * 8)}
    assert sw.compare(suite, policies, 200).pairs[0]["verdict"] == "undecided"

    class Lucky(Chance):
        def get_action(self, infos):
            return np.float32(super().get_action(infos)[:, :1] > 0)

    with world_of(FixedStarts, num_envs=10) as world:
        (pair,) = sw.compare(world, {"lucky": Lucky(0.65), "a": policies["a"]}, 400).pairs
    assert (pair["test"], pair["verdict"]) == ("clustered t", "undecided")


@pytest.mark.parametrize("keywords", [{}, {"metric": "return"}, {"early_stop": True}])
@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ("1" * 20, "2" * 12 + "1" * 8, "undecided"),
        ("2" * 9 + "0" * 11, "2" * 9 + "1" * 11, "undecided"),
        ("1" * 20, "2" + "0" * 16 + "111", "worse"),
    ],
)
def test_no_verdict_stands_that_lost_episodes_could_overturn(first, second, verdict, keywords):
    with pytest.warns(StableWorldWarning, match="env failed"):
        report = on_starts(first, second, on_error="continue", **keywords)
    (pair,) = report.pairs
    assert (pair["verdict"], pair["unknown"]) == (verdict, (first + second).count("2"))
    assert (pair["metric_ci"][1] >= 0) == (verdict == "undecided")
    assert ("either way" if verdict == "undecided" else "This holds however") in said(report)


def test_a_run_that_lost_an_episode_stops_once_that_cannot_matter():
    with pytest.warns(StableWorldWarning, match="env failed"):
        report = on_starts("1" * 20, "2" + "0" * 19, on_error="continue", early_stop=True)
    assert report.to_dict()["stopped_early"] and report.pairs[0]["verdict"] == "worse"


@pytest.mark.parametrize("keywords", [{}, {"metric": "return"}, {"early_stop": True}])
def test_a_comparisons_folder_gives_its_report_again(tmp_path, keywords):
    report = on_starts("1" * 20, "0" * 17 + "111", out=tmp_path, **keywords)
    again = sw.compare_results(tmp_path, metric=keywords.get("metric"))
    assert json.loads(again.to_json()) == json.loads(report.to_json())


def test_a_run_that_stopped_early_gets_no_verdict_that_ignores_the_stop(tmp_path):
    on_starts("1" * 20, "0" * 20, early_stop=True, out=tmp_path)
    assert sw.compare_results(tmp_path, metric="return").pairs[0]["test"] == "sequential"
    with pytest.raises(UsageError, match="stopped early"):
        sw.compare_results(tmp_path, paired=False)
    on_starts("10" * 10, "01" * 10, early_stop=True, out=tmp_path)
    assert sw.compare_results(tmp_path, paired=False).pairs[0]["test"] == "mid-p Fisher"


def test_an_evaluations_folder_alone_names_its_policy(tmp_path):
    sw.Suite({"x": FixedStarts}, verbose=0).evaluate(going("10" * 10), 4, out=tmp_path / "ours")
    assert "ours succeeds in 50.0% of 4" in said(sw.compare_results(tmp_path / "ours"))


def test_there_is_no_verdict_on_a_number_that_failures_lack():
    outcomes = "1" * 20, "1" * 8 + "0" * 12
    seconds = sw.Metric("seconds", "seconds", higher_is_better=False)
    with notices_of() as codes:
        report = on_starts(*outcomes, metric=seconds)
        filled = on_starts(*outcomes, metric=seconds, failed_as=60)
    assert (
        report.pairs[0]["metric_ci"] == [-np.inf, np.inf]
        and codes.count("failures_lack_metric") == 1
    )
    assert (filled.pairs[0]["verdict"], filled.pairs[0]["metric_difference"]) == ("worse", 33)


def test_seeds_that_were_trained_on_are_refused_before_any_episode():
    path, never = record("coins", 12, Coin), Chance(1, fails_after=0)
    with pytest.raises(UsageError, match="2 of the 5 episodes .* seed 10.* another seed="):
        compare({"a": never}, 5, 10, training_data=path)
    suite = sw.Suite({"other": FixedStarts, "coin": Coin}, verbose=0)
    with pytest.raises(UsageError, match="12 of the 20 episodes"):
        sw.compare(suite, {"a": never}, 20, 0, training_data=path)
    with pytest.raises(UsageError, match="1 of the 5 episodes"):
        sw.compare_results(compare({"a": Chance(1)}, 5, 11).results, training_data=path)
    assert not compare({"a": Chance(1)}, 12, training_data=path).warnings


@pytest.mark.filterwarnings("ignore::stable_world.errors.StableWorldWarning")
def test_tasks_that_are_solved_at_their_start_are_left_out():
    path = record("rooms", 8, "sw/TwoRoom-v0", sw.policy.RandomPolicy())
    tasks = sw.Tasks(list(range(8)), [0] * 8, 40)
    policies = {
        "still": lambda infos: np.zeros((4, 2), "f"),
        "replay": sw.policy.ReplayPolicy(path),
    }
    with world_of("sw/TwoRoom-v0", num_envs=4) as world:
        report = sw.compare(world, policies, tasks=tasks, dataset=path)
    solved = report.results["still"]["solved_at_start"].sum()
    still, (pair,) = report.to_dict()["policies"]["still"], report.pairs
    assert 0 < solved < 8 and f"{solved} of 8 tasks, left out" in said(report)
    assert (still["success_rate"], still["episodes"]) == (0, 8 - solved)
    assert (pair["difference"], pair["compared"], pair["unknown"]) == (100, 8 - solved, 0)


def test_an_env_that_ends_by_failing_is_judged_by_its_return():
    policies = {
        "left": lambda infos: np.zeros(4, int),
        "balancer": lambda infos: 1 * (infos["observation"][:, -1, 2:].sum(1) > 0),
    }
    with world_of("CartPole-v1", num_envs=4) as world:
        report = sw.compare(world, policies, 8)
    assert (report.pairs[0]["metric"], report.pairs[0]["verdict"]) == ("return", "better")
    with pytest.raises(UsageError, match="needs successes"):
        sw.compare_results(report.results, metric="success")


class Corridor(gym.Env):
    """Success is four cells ahead. A step pays ``on_the_way`` before it, and then ``there``."""

    observation_space = action_space = gym.spaces.Box(0, 99, (1,))

    def __init__(self, on_the_way, there):
        self.rewards = on_the_way, there

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.random(1, np.float32)
        return self.place, {}

    def step(self, action):
        self.place = self.place + action
        is_there = bool(self.place[0] >= 4)
        return self.place, self.rewards[is_there], False, False, {"success": is_there}


def corridor(rewards, is_protocol=False):
    stop = {"stop_on_success": True}
    given = {"protocol": sw.suites.Protocol("Walks", 8, settings=stop)} if is_protocol else stop
    return sw.Suite({"walk": lambda: Corridor(*rewards)}, max_episode_steps=12, verbose=0, **given)


def walkers(slow):
    def walker(speed):
        return lambda infos: np.full((len(infos["observation"]), 1), speed, np.float32)

    return {"slow": walker(slow), "fast": walker(2)}


@pytest.mark.parametrize("slow", [0, 0.5], ids=["fails", "succeeds later"])
@pytest.mark.parametrize("is_protocol", [False, True])
def test_returns_that_ended_at_success_get_no_verdict_where_going_on_pays(
    is_protocol, slow, tmp_path
):
    suite, policies = corridor((0.5, 1), is_protocol), walkers(slow)
    sw.compare(suite, policies, 8, out=tmp_path)
    with pytest.raises(UsageError, match="stop_on_success=False"):
        sw.compare_results(tmp_path, metric="return")
    with pytest.raises(UsageError, match="stop_on_success=False"):
        sw.compare(corridor((0.5, 1)), policies, 8, metric="return")
    whole = sw.compare(corridor((0.5, 1), True), policies, 8, metric="return")
    assert whole.pairs[0]["verdict"] == "better"


@pytest.mark.parametrize("rewards", [(-1, 0), (0, 1), (0, 0.1), (-1, 100)])
@pytest.mark.parametrize("is_protocol", [False, True])
def test_sparse_returns_and_costs_of_time_are_judged_though_they_ended_at_success(
    is_protocol, rewards, tmp_path
):
    policies = walkers(0) | {"later": walkers(0.5)["slow"]}
    sw.compare(corridor(rewards, is_protocol), policies, 8, out=tmp_path)
    pairs = sw.compare_results(tmp_path, metric="return").pairs
    assert [each["verdict"] for each in pairs] == ["better", "better"]


def test_an_evaluation_moves_the_report_of_other_results_aside(tmp_path):
    suite, policies, out = corridor((0, 1)), walkers(0), tmp_path / "out"
    sw.compare(suite, policies, 8, out=out)
    (out / "report.md").write_text("My remarks")
    reported = {path.name: path.read_bytes() for path in out.glob("*.*") if path.stem != "cells"}
    (out / "notes.md").write_text("Mine")
    suite.evaluate(policies["fast"], 8, out=out)
    assert {path.name for path in out.glob("*.*")} == {"cells.json", "notes.md"}
    assert {n.name: n.read_bytes() for n in out.glob("earlier-report-*/*")} == reported
    (out / "report.json").write_text('{"format": "mine"}')
    suite.evaluate(policies["fast"], 8, out=out)
    assert (out / "report.json").exists()
