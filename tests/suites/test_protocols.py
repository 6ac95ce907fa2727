import sys

import numpy as np
import pytest
import scipy.stats

import stable_world as sw
from stable_world.errors import MissingDependencyError, UsageError

PROTOCOL = sw.suites.Protocol("Swings", 4, 4, ["gymnasium"], {"max_episode_steps": 7})


def swings(**defaults):
    return sw.Suite({"swing": sw.Scenario("Pendulum-v1", protocol=PROTOCOL)}, verbose=0, **defaults)


def test_a_protocol_gives_the_episodes_and_the_settings_and_is_stored(tmp_path):
    swings().evaluate(sw.policy.RandomPolicy(), out=tmp_path)
    result = sw.load_result(tmp_path)["swing"]
    assert result["episode_lengths"].tolist() == [7] * 4
    versions = {"gymnasium": result.settings["versions"]["gymnasium"]}
    stored = {"name": "Swings", "episodes": 4, "starts": 4, "versions": versions, "changed": []}
    assert result.settings["protocol"] == stored


def test_a_suites_setting_comes_before_the_protocols_and_is_listed_as_a_change():
    result = swings(max_episode_steps=3).evaluate(sw.policy.RandomPolicy(), 2)["swing"]
    assert result["episode_lengths"].tolist() == [3, 3]
    assert result.settings["protocol"]["changed"] == ["max_episode_steps"]


def test_a_protocol_with_an_unknown_setting_is_refused():
    with pytest.raises(UsageError, match="max_episode_steps"):
        sw.suites.Protocol("Swings", 4, settings={"max_episode_step": 7})


@pytest.mark.parametrize(
    ("arguments", "length"),
    [
        ({}, 1),
        ({"success_at": "last"}, 7),
        ({"stop_on_success": False}, 7),
        ({"metrics": "return"}, 7),
        ({"metrics": "return", "stop_on_success": True}, 1),
    ],
)
def test_a_protocol_stops_at_success_unless_later_steps_are_asked_for(arguments, length):
    settings = {"max_episode_steps": 7, "stop_on_success": True, "success": lambda info: True}
    protocol = sw.suites.Protocol("Swings", 2, settings=settings)
    suite = sw.Suite({"swing": "Pendulum-v1"}, protocol=protocol, verbose=0)
    result = suite.evaluate(policy := sw.policy.RandomPolicy(), **arguments)["swing"]
    assert result["episode_lengths"].tolist() == [length] * 2
    with suite["swing"].make_world() as world:
        for place in (suite, world):
            report = sw.compare(place, {"a": policy}, **arguments).to_dict()
            assert report["policies"]["a"]["mean_length"] == length
    assert ("stop_on_success" in result.settings["protocol"]["changed"]) == (length == 7)


def test_no_limit_is_the_protocols_limit():
    assert swings(max_episode_steps=None)["swing"].max_episode_steps == 7


def test_returns_on_one_scale_have_a_mean_with_its_interval():
    scenarios = {"a": "Pendulum-v1", "b": "MountainCarContinuous-v0"}
    suite = sw.Suite(scenarios, protocol=PROTOCOL, verbose=0)
    assert "Return:" not in str(suite.evaluate(sw.policy.RandomPolicy()))
    results = suite.evaluate(sw.policy.RandomPolicy(), reference_scores=(-100, 0))
    returns = np.array([each["episode_returns"] for each in results.values()])
    half = scipy.stats.t.ppf(0.975, 3) * np.linalg.norm(scipy.stats.sem(returns, 1)) / 2
    mean, (low, high) = results.mean("return")
    assert mean == pytest.approx(returns.mean())
    assert (mean - low, high - mean) == pytest.approx((half, half), rel=0.01)
    assert f"(95% interval {low:.4g} to {high:.4g})" in str(results)
    assert "Protocol: Swings (gymnasium" in str(results)


def test_copies_of_a_scenario_do_not_narrow_the_interval_of_the_mean():
    suite = sw.Suite(dict.fromkeys("abcd", "Pendulum-v1"), max_episode_steps=3, verbose=0)
    results = suite.evaluate(sw.policy.RandomPolicy(), 20, success=lambda info: info["reward"] > -3)
    assert 0 < results["a"]["success_rate"] < 100
    assert np.ptp(results.mean()[1]) >= np.ptp(results["a"]["success_ci"])
    reported = sw.compare_results({"ours": results}).to_dict()["policies"]["ours"]
    assert results.mean()[1] == pytest.approx(reported["success_ci"])
    alone = results["a"].metrics["return"]["ci"]
    assert np.ptp(results.mean("return")[1]) == pytest.approx(np.ptp(alone), rel=0.05)


@pytest.mark.parametrize(
    ("name", "arguments"), [("metaworld", ()), ("ogbench", ("scene-play-v0",)), ("dm_control", ())]
)
def test_a_missing_package_gets_the_command_that_installs_it(name, arguments, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MissingDependencyError, match=f"pip install '?{name}"):
        getattr(sw.suites, name)(*arguments)


def unrewarded():
    lake = sw.Scenario("FrozenLake-v1", max_episode_steps=2, reference_scores=(0, 1000))
    return sw.Suite({"lake": lake}, verbose=0)


def test_returns_that_are_all_zero_have_an_interval_on_their_own_scale():
    result = unrewarded().evaluate(sw.policy.RandomPolicy(), 4)["lake"]
    share = scipy.stats.binomtest(0, 4).proportion_ci(method="wilson")
    assert result.metrics["return"]["ci"] == pytest.approx(1000 * np.array(share))
    policies = {"a": sw.policy.RandomPolicy(), "b": sw.policy.RandomPolicy(seed=1)}
    report = sw.compare(unrewarded(), policies, 4, metric="return")
    high = 1000 * share.high
    assert report.to_dict()["policies"]["a"]["return_ci"] == pytest.approx([0, high])
    assert report.pairs[0]["metric_ci"] == pytest.approx([-high, high])
