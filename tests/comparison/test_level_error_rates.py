"""Two policies under six factors at four levels each, with every verdict of the report."""

import numpy as np
import pytest
from scipy.special import stdtr

from stable_world import stats
from stable_world.comparison.analysis.sections import Analysis
from stable_world.evaluate.result import EvalResult
from stable_world.evaluate.results import Cell, Results, Scores
from stable_world.evaluate.variance import Sample, mean_and_error
from tests.comparison.test_error_rates import show, sizes

FACTORS, LEVELS = 6, 4


def drawn(repeats, episodes, rate, drops):
    """Baselines ``(repeats, policies, 1, 1, episodes)``, and the outcomes by factor and level.

    An episode is as hard at each level, but half of them have their luck drawn again.
    """
    random = np.random.default_rng(0)
    luck = random.random((repeats, 2, 1, 1, episodes), np.float32)
    again = random.random((repeats, 2, FACTORS, LEVELS, episodes), np.float32)
    luck_at_levels = np.where(again < 0.5, 2 * again, luck)
    return luck < rate, luck_at_levels < rate - drops[..., None]


def adjusted(plain, varied):
    """The p-values of the levels and of the losses, and whether each level's change is a loss."""
    lost, won = (plain & ~varied).sum(-1), (varied & ~plain).sum(-1)
    counts = range(plain.shape[-1] + 1)
    table = np.array([[stats.mid_p(one, other) for other in counts] for one in counts])
    levels = stats.holm(table[lost, won].reshape(len(plain), -1)).reshape(lost.shape)
    changes = varied.mean(-2, np.float32) - plain[:, :, 0]
    gaps, count = changes[:, 1] - changes[:, 0], plain.shape[-1]
    t = gaps.mean(-1) / (gaps.std(-1, ddof=1) / count**0.5 + 1e-30)
    return levels, stats.holm(2 * stdtr(count - 1, -abs(t))), lost > won


def drops_of(*first_factor):
    drops = np.zeros((2, FACTORS, LEVELS))
    drops[0, 0] = first_factor
    return drops


def test_the_simulation_has_the_reports_numbers():
    plain, varied = drawn(1, 30, 0.8, drops_of(0, 0.1, 0.3, 0.7))
    cells = {}
    for policy, name in enumerate("AB"):
        cells[Cell(name)] = Scores({"success": 100.0 * plain[0, policy, 0, 0]}, np.arange(30))
        for factor, level in np.ndindex(FACTORS, LEVELS):
            record = {"factor": str(factor), "kind": "own", "level": level + 1, "neutral": 0}
            values = {"success": 100.0 * varied[0, policy, factor, level]}
            scores = Scores(
                values, np.arange(30), result=EvalResult({"episode_count": 30}, {"level": record})
            )
            cells[Cell(name, variation=f"{factor}={level + 1}")] = scores
    sweeps = sorted(Analysis(Results(cells)).sweeps, key=lambda each: each.factor)
    levels, losses, _ = adjusted(plain, varied)
    found = [[[n["p_adjusted"] for n in s.policies[p]["levels"]] for s in sweeps] for p in "AB"]
    assert np.array(found) == pytest.approx(levels[0]) and levels.min() < 0.05
    assert [each.losses[0]["p_adjusted"] for each in sweeps] == pytest.approx(losses[0], rel=1e-4)


@sizes(300)
@pytest.mark.parametrize("rate", [0.5, 0.9])
@pytest.mark.parametrize("episodes", [20, 100])
def test_a_harmless_level_or_an_equal_loss_rarely_gets_a_verdict(episodes, rate, repeats, room):
    levels, losses, _ = adjusted(*drawn(repeats, episodes, rate, drops_of(0, 0, 0, 0)))
    wrong = (levels <= 0.05).any((1, 2, 3)).mean(), (losses <= 0.05).any(1).mean()
    plain, varied = drawn(repeats, episodes, rate, drops := drops_of(0, 0, 0.3, 0.5))
    levels, losses, is_loss = adjusted(plain, varied)
    is_worse = (levels <= 0.05) & is_loss
    too_early, found = is_worse[:, drops == 0].any(1).mean(), is_worse[:, 0, 0, 2].mean()
    show(*wrong, too_early, found, is_worse[:, 0, 0].any(1).mean(), (losses[:, 0] <= 0.05).mean())
    assert max(*wrong, too_early) <= 0.06 + room and (episodes < 100 or found > 0.9 - room)


@sizes(100)
@pytest.mark.parametrize("levels", [4, 24])
@pytest.mark.parametrize("spread", [0, 0.3])
def test_training_runs_that_lose_nothing_on_average_rarely_get_a_verdict(
    spread, levels, repeats, room
):
    """Three runs of 20 episodes. Each has its own skill, and its own change at each level."""
    random = np.random.default_rng(0)
    rates = random.uniform(0.35, 0.65, (repeats, 1, 3, 1))
    shifts = random.uniform(-spread, spread, (repeats, levels, 3, 1))
    plain = random.random((repeats, 1, 3, 20)) < rates
    varied = random.random((repeats, levels, 3, 20)) < rates + shifts
    places = np.arange(3).repeat(20), np.zeros(60, int), np.tile(np.arange(20), 3)

    def wrong(*sides):
        samples = (1.0 * each.reshape(repeats, -1, 60) for each in np.broadcast_arrays(*sides))
        mean, error, freedom = mean_and_error(*(Sample(each, *places) for each in samples))
        return (stats.holm(2 * stdtr(freedom, -abs(mean) / (error + 1e-30))) <= 0.05).any(1).mean()

    changes = varied.reshape(repeats, -1, LEVELS, 3, 20).mean(2) - plain
    shares = wrong(varied, plain), wrong(changes, np.roll(changes, 1, 0))
    show(*shares)
    assert max(shares) <= 0.06 + room
