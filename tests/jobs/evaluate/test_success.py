"""What counts as a success on envs that we did not write, and what is said where nothing does."""

import warnings

import gymnasium as gym
import numpy as np
import pytest

import stable_world as sw
from stable_world.cli.main import main
from stable_world.errors import StableWorldWarning, UsageError
from tests.toys import Walk, world_of

pytestmark = pytest.mark.filterwarnings("error::stable_world.errors.StableWorldWarning")


def balance(infos):
    return (infos["observation"][:, -1] @ [0.1, 0.5, 10, 2] > 0).astype(int)


def balancing():
    return balance


def swing_up(infos):
    cos, sin, speed = infos["observation"][:, -1].T
    pump = -2 * np.sign(speed + 1e-6) * np.sign(speed**2 / 2 + 15 * (cos - 1))
    torque = np.where(cos > 0.85, -10 * np.arctan2(sin, cos) - 2 * speed, pump)
    return torque.clip(-2, 2)[:, None]


def push(amount):
    return lambda infos: np.full((len(infos["reward"]), 2), amount)


def said(report):
    return " ".join(str(report).split())


def test_a_balancing_controller_beats_random_on_return(tmp_path):
    policies = {"random": sw.policy.RandomPolicy(), "good": balance}
    with (
        world_of("CartPole-v1", num_envs=10, max_episode_steps=None) as world,
        pytest.warns(StableWorldWarning, match="success=.*metric=") as caught,
    ):
        report = sw.compare(world, policies, 10, early_stop=False, out=tmp_path)
    (pair,) = report.pairs
    assert (pair["verdict"], pair["metric"], len(caught)) == ("better", "return", 1)
    assert pair["metric_difference"] == pair["return_difference"] > 400
    assert (pair["difference"], report.results["random"]["success_rate"]) == (-100, 100)
    assert "good is better than random: its mean return is higher by" in said(report)
    for text in (str(report), (tmp_path / "report.md").read_text(), str(report.results["good"])):
        assert "Terminated" in text and "Success" not in text
    files = {name: each.save(tmp_path / f"{name}.json") for name, each in report.results.items()}
    assert sw.compare_results(files, metric="return").pairs == report.pairs  # And no warning.


@pytest.mark.long
def test_the_command_line_needs_no_flag_to_get_cartpole_right(capfd):
    warnings.simplefilter("default")
    good = f"good={__name__}:balancing"
    assert main(["compare", "CartPole-v1", "random", good, "--fail-if-worse"]) == 0
    assert "good is better than random" in capfd.readouterr().out
    assert main(["compare", "CartPole-v1", good, "random", "--fail-if-worse"]) == 1


def test_steps_to_a_success_that_nobody_defined_are_warned_of():
    policies = {"stay": push(-1), "fall": push(1)}
    with world_of(Cliff) as world:
        with pytest.warns(StableWorldWarning, match="does not say what success is"):
            world.evaluate(2, seed=0, metrics=["return", "steps_to_success"])
        with pytest.warns(StableWorldWarning, match="does not say what success is"):
            report = sw.compare(world, policies, 10, metric="steps_to_success")
    assert "mean steps to termination is lower" in said(report)


def test_an_env_that_never_terminates_is_decided_on_return():
    policies = {"swing": swing_up, "random": sw.policy.RandomPolicy()}
    with (
        world_of("Pendulum-v1", num_envs=8, max_episode_steps=None) as world,
        pytest.warns(StableWorldWarning) as caught,
    ):
        report = sw.compare(world, policies, 8, early_stop=True)
    assert report.pairs[0]["verdict"] == "worse" and report.pairs[0]["metric_ci"][1] < -500
    assert "early_stop was not used" in str(caught[0].message)
    assert report.to_dict()["test"] == "paired t"


class Cliff(Walk):
    """No reward. It terminates if pushed to the right."""

    def step(self, action):
        return super().step(action)[0], 0.0, action[0] > 0, self.t == 3, {}


def test_termination_decides_among_equal_returns_but_is_not_called_better():
    with world_of(Cliff) as world, pytest.warns(StableWorldWarning, match="may mean failure"):
        report = sw.compare(world, {"stay": push(-1), "fall": push(1)}, 20)
    assert report.pairs[0]["verdict"] == "better"
    assert "fall terminates more often than stay" in said(report) and "better" not in said(report)


def test_termination_is_success_where_the_user_or_a_convention_says_so():
    gym.register("swm/Cliff-v0", Cliff)
    policies = {"stay": push(-1), "fall": push(1)}
    with world_of("swm/Cliff-v0") as by_convention, world_of(Cliff) as plain:
        for report in (
            sw.compare(by_convention, policies, 20),
            sw.compare(plain, policies, 20, success="terminated"),
        ):
            assert "fall is better than stay, by 100.0 percentage points" in said(report)


@pytest.mark.parametrize(
    ("info", "rule", "rate"),
    [
        (lambda won: {"is_success": {"task": won, "grasp": True}}, "is_success", 50),
        (lambda won: {"success": {"left": won, "right": True}}, "success", 50),
        (lambda won: {"episode": {"success": float(won)}}, "episode.success", 50),
        (lambda won: {"success": np.nan, "is_success": won}, "is_success", 50),
        (lambda won: {"success": 1.0 if won else np.nan}, "success", 50),
    ],
)
def test_the_envs_own_signal_is_found(info, rule, rate):
    with world_of(extra=lambda seed, step: info(seed % 2 == 0)) as world:
        result = world.evaluate(4, seed=0)
    assert (result["success_rule"], result["success_rate"]) == (rule, rate)


@pytest.mark.parametrize(
    "info", [{"success": np.nan}, {"a": {"success": False}, "b": {"success": False}}]
)
def test_what_is_no_signal_leaves_termination(info):
    with world_of(extra=lambda seed, step: info) as world:
        with pytest.warns(StableWorldWarning, match="does not say what success is"):
            result = world.evaluate(4, seed=0)
        assert world.evaluate(4, seed=0, metrics="return").warnings == []
    assert (result["success_rule"], result["success_rate"]) == ("terminated", 100)
    assert "Terminated: 100.0%" in str(result) and "Warning: This env" in str(result)


def test_a_named_key_that_is_always_nan_is_pointed_out():
    with (
        world_of(extra=lambda seed, step: {"won": np.nan}) as world,
        pytest.warns(StableWorldWarning, match="'won' was NaN at every step"),
    ):
        assert world.evaluate(2, seed=0, success="won")["success_rate"] == 0


def wins_at_its_seed(seed, step):
    return {"success": step == seed, "height": step * (6 - step) if step else 99, "cost": seed}


def test_episodes_can_stop_at_their_first_success():
    with world_of(extra=wins_at_its_seed, steps=5) as world:
        whole, short = (world.evaluate(seed=[2, 9, 4], stop_on_success=s) for s in (False, True))
        with pytest.raises(UsageError, match="Use one of them"):
            world.evaluate(stop_on_success=True, success_at="last")
    assert (whole["episode_lengths"].tolist(), short["episode_lengths"].tolist()) == (
        [5, 5, 5],
        [2, 5, 4],
    )
    for result in (whole, short):
        np.testing.assert_array_equal(result["steps_to_success"], [2, np.nan, 4])
    with pytest.raises(UsageError, match="stop_on_success"):
        sw.compare_results({"whole": whole, "short": short})


@pytest.mark.parametrize(
    ("reduce", "value"),
    [("any", 1), ("last", 5), ("sum", 35), ("mean", 7), ("min", 5), ("max", 9)],
)
def test_a_metric_reduces_the_steps_after_the_reset(reduce, value):
    metrics = [sw.Metric("key", "height", reduce), sw.Metric("call", lambda i: i["height"], reduce)]
    with world_of(extra=wins_at_its_seed, steps=5, max_episode_steps=8) as world:
        result = world.evaluate(seed=[2, 9], metrics=[*metrics, "steps_to_success"])
    found = {name: each["values"].tolist() for name, each in result["metrics"].items()}
    assert found["key"] == found["call"] == [value, value]
    assert (found["length"], found["steps_to_success"]) == ([5, 5], [2, 8])


def test_a_verdict_follows_the_metrics_direction(tmp_path):
    effort = sw.Metric("effort", lambda info: abs(info["action"][0]), "sum", higher_is_better=False)
    with world_of(extra=wins_at_its_seed, image_shape=(16, 16)) as world:
        report = sw.compare(world, {"a": push(1), "b": push(0.5)}, 12, metric=effort, videos=1)
        with pytest.raises(UsageError, match="Did you mean 'height'"):
            world.evaluate(100, seed=0, metrics="heigth")
    (pair,), lengths = report.pairs, report.results["a"]["episode_lengths"]
    assert (pair["verdict"], pair["won"], pair["lost"]) == ("better", 12, 0)
    assert pair["metric_difference"] == pytest.approx(-0.5 * lengths.mean())
    assert "its mean effort is lower by" in said(report)
    assert list(report.clips) == [lengths.argmax()]
    files = {name: each.save(tmp_path / f"{name}.json") for name, each in report.results.items()}
    assert sw.compare_results(files, metric="effort").pairs == report.pairs


def test_an_eval_key_keeps_its_entry_and_ours_is_then_an_attribute(tmp_path):
    def extra(seed, step):
        return {"success": True, "warnings": 7, "metrics": step}

    with world_of(extra=extra, steps=3) as world:
        result = world.evaluate(2, ["warnings", "metrics"], seed=0)
    for each in (result, sw.load_result(result.save(tmp_path / "result.json"))):
        assert (each["warnings"].tolist(), each["metrics"].tolist()) == ([7, 7], [3, 3])
        assert each.warnings == [] and each.metrics["length"]["mean"] == 3


def test_unpaired_results_without_a_signal_are_judged_on_return_too():
    warnings.simplefilter("ignore")
    results = {}
    for seed, (name, policy) in enumerate(
        {"bad": sw.policy.RandomPolicy(), "good": balance}.items()
    ):
        with world_of("CartPole-v1", policy) as world:
            results[name] = world.evaluate(10, seed=100 * seed)
    (pair,) = sw.compare_results(results, paired=False).pairs
    assert (pair["metric"], pair["verdict"]) == ("return", "better")
