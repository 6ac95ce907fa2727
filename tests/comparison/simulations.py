"""Experiments whose truth is known."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, stdtr

from stable_world import Published, stats
from stable_world.comparison.analysis import aggregates
from stable_world.comparison.analysis.estimates import contrast, mean_of
from stable_world.comparison.analysis.published import published_cells
from stable_world.evaluate.means import with_interval
from stable_world.evaluate.results import Cell, Results, Scores
from stable_world.evaluate.variance import Sample, mean_and_error

BATCH = 50
STARTS = 10


@dataclass(frozen=True)
class Design:
    """Successes come from a logit, and returns are the exponential of a standard normal."""

    runs: int = 1
    scenarios: int = 1
    is_rate: bool = True
    #: Deviations of the logit: of a run in each scenario, of a run in all, and of an episode.
    run_quality: float = 0.5
    shared_quality: float = 0
    difficulty: float = 0.7
    #: How much of an episode's difficulty the two methods share, from -1 to 1.
    agreement: float = 1
    #: "own" to each run, "shared" by all runs, "alike" in all scenarios, "few" or "unpaired".
    starts: str = "own"
    #: How many times the reference's episodes the variant has.
    ratio: int = 1
    #: Whether all runs have the same episodes also where the starts are "alike".
    runs_share: bool = False
    #: The logit of the easiest scenario, and minus that of the hardest.
    ease: float = 0
    #: So many runs of each method, in turn, lack each scenario.
    lacking: int = 0

    @property
    def key(self):
        return "success" if self.is_rate else "return"

    def draw(self, generator, repeats, episodes, gain):
        """Each method's scores, (repeats, runs, scenarios, episodes), and its starts."""
        shape = repeats, self.runs, self.scenarios
        fresh = generator.normal
        pool = STARTS if self.starts == "few" else episodes * self.ratio
        across = 1 if self.runs_share or self.starts in ("shared", "few") else self.runs
        size = repeats, across, 1 if self.starts == "alike" else self.scenarios, pool
        hard = [fresh(size=size)] * 2
        if self.agreement < 1:
            hard[1] = self.agreement * hard[0] + (1 - self.agreement**2) ** 0.5 * fresh(size=size)
        sides = []
        for side, count in enumerate((episodes, episodes * self.ratio)):
            places = np.broadcast_to(np.arange(count), (*shape[1:], count))
            difficulty = np.broadcast_to(hard[side], (*shape, pool))
            if self.starts == "few":
                places = generator.integers(STARTS, size=places.shape)
                difficulty = np.take_along_axis(difficulty, places[None], -1)
            elif self.starts == "unpaired":
                difficulty = fresh(size=(*shape, count))
            level = gain * side + self.difficulty * difficulty
            level += np.linspace(-self.ease, self.ease, self.scenarios)[:, None]
            if self.runs > 1:
                shared = self.shared_quality * fresh(size=(*shape[:2], 1, 1))
                level += shared + self.run_quality * fresh(size=(*shape, 1))
            if self.is_rate:
                values = 100.0 * (generator.random(level.shape) < expit(level))
            else:
                values = np.exp(level + (1 - self.difficulty**2) ** 0.5 * fresh(size=level.shape))
            stretch = np.arange(self.runs)[:, None, None] * pool * (across > 1)
            sides.append((values, places + stretch + side * 10**6 * (self.starts == "unpaired")))
        return sides

    @property
    def is_present(self):
        """(runs, scenarios)."""
        return np.add(*np.indices((self.runs, self.scenarios))) % self.runs >= self.lacking

    def as_sample(self, values, starts):
        """Every experiment's scores of one method."""
        kept = np.broadcast_to(self.is_present[..., None], starts.shape)
        return Sample(values[:, kept], *np.indices(starts.shape)[:2, kept], starts[kept])

    def as_side(self, values, starts):
        """One experiment's scores of one method, as the analysis takes them."""

        def cell(run, scenario):
            own, labels = {self.key: values[run, scenario]}, starts[run, scenario]
            if self.starts == "few":
                return Scores(own, np.arange(len(labels)), labels, labels.tolist(), True)
            return Scores(own, None if self.starts == "unpaired" else labels)

        places = np.argwhere(self.is_present.T).tolist()
        return Results({Cell("", run, str(each)): cell(run, each) for each, run in places})

    def true_mean(self):
        spread = self.run_quality**2 + self.shared_quality**2 if self.runs > 1 else 0
        return 50 if self.is_rate else np.exp((1 + spread) / 2)


DESIGNS = {
    **{
        f"{runs} runs, {text}": Design(runs, scenarios, shared_quality=shared)
        for text, scenarios, shared in (
            ("1 scenario", 1, 0),
            ("10 scenarios, a model for each", 10, 0),
            ("10 scenarios, one model for all", 10, 0.5),
        )
        for runs in (3, 5, 10)
    },
    "1 run, 10 scenarios": Design(1, 10),
    "Other episodes are hard: 1 run": Design(difficulty=2, agreement=0),
    "Other episodes are hard: 1 run, 10 scenarios": Design(1, 10, difficulty=2, agreement=0),
    "Opposite episodes are hard: 5 runs": Design(5, run_quality=0, difficulty=2, agreement=-1),
    "Other episodes are hard, and 5 runs share them": Design(
        5, difficulty=2, agreement=0, starts="shared"
    ),
    "10 scenarios that do alike on a seed": Design(
        1, 10, difficulty=2, agreement=0, starts="alike"
    ),
    "Lognormal returns: 1 run": Design(is_rate=False),
    "Lognormal returns: 1 run, 10 scenarios": Design(1, 10, is_rate=False),
    "Lognormal returns: 5 runs": Design(5, is_rate=False, run_quality=0.2),
    "Unpaired, against three times as many": Design(starts="unpaired", ratio=3),
    "The same, with lognormal returns": Design(is_rate=False, starts="unpaired", ratio=3),
    "The same, with successes in 10 scenarios": Design(1, 10, starts="unpaired", ratio=3, ease=2),
    "10 starts, and the seed is ignored: 1 run": Design(starts="few"),
    "10 starts, and the seed is ignored: 5 runs": Design(5, starts="few", agreement=0),
    "5 runs, of which 2 lack each scenario: a model for each": Design(5, 10, ease=2, lacking=2),
    "5 runs, of which 2 lack each scenario: one model for all": Design(
        5, 10, shared_quality=0.5, ease=2, lacking=2, starts="shared"
    ),
}
#: Three runs on twelve scenarios that do alike on a seed.
SHARING = {
    name: Design(3, 12, True, 0.2, runs, seeds, agreement, "alike")
    for name, runs, seeds, agreement in (
        ("Seeds matter much, runs little", 0.1, 1.9, 1),
        ("Both matter", 0.3, 2, 1),
        ("Runs matter most", 0.5, 0.7, 1),
        ("Each method finds other seeds hard", 0.1, 2, 0),
    )
}
#: Ten scenarios from hard to easy, whose episodes all runs share.
SUMMARIZED = {
    "A model for each scenario": Design(3, 10, starts="shared", ease=2),
    "One model for all": Design(3, 10, shared_quality=0.5, starts="shared", ease=2),
    "Scenarios do alike on a seed": Design(3, 10, True, 0.2, 0, 2, 0, "alike", 1, True, 2),
}


def one_by_one(design, sides, repeat):
    """The p-value, and whether the interval covers 0."""
    first, second = (design.as_side(values[repeat], starts) for values, starts in sides)
    found = contrast(first, second, design.key, as_verdict=True).found
    return found.p_value, found.interval[0] <= 0 <= found.interval[1]


def all_at_once(design, sides):
    """The same for every repeat. Several cells take one call of the analysis's own formula."""
    repeats = len(sides[0][0])
    found, pending = np.zeros((repeats, 2)), range(repeats)
    if design.runs * design.scenarios > 1 and design.starts != "unpaired":
        first, second = (design.as_sample(*each) for each in sides)
        mean, error, freedom = mean_and_error(second, first)
        p_values = 2 * stdtr(freedom, -abs(mean) / np.maximum(error, 1e-9))
        found, pending = np.c_[p_values, p_values >= 0.05], np.flatnonzero(error < 1e-4)
    for repeat in pending:
        found[repeat] = one_by_one(design, sides, repeat)
    return found


@functools.cache
def rates(design, episodes, repeats, gain=0.0):
    """How often the methods are called different, and how often the interval covers 0."""
    generator = np.random.default_rng(0)
    draws = (design.draw(generator, BATCH, episodes, gain) for _ in range(repeats // BATCH))
    p_values, covered = np.concatenate([all_at_once(design, sides) for sides in draws]).T
    return (p_values <= 0.05).mean(), covered.mean()


def mean_coverage(name, episodes, repeats):
    design, generator, covered = DESIGNS[name], np.random.default_rng(1), 0
    for _ in range(repeats // BATCH):
        values, starts = design.draw(generator, BATCH, episodes, 0)[0]
        for each in values:
            low, high = mean_of(design.as_side(each, starts), design.key)[1]
            covered += low <= design.true_mean() <= high
    return covered / repeats


def row(name):
    """A line of the manual's table."""
    design = DESIGNS[name]
    columns = [
        [f"{100 * rates(design, n, 10_000)[0]:.1f}" for n in (20, 100)],
        [f"{100 * rates(design, n, 10_000)[1]:.1f}" for n in (20, 100)],
        [f"{100 * rates(design, n, 1000, 0.7)[0]:.0f}" for n in (20, 100)],
        [f"{100 * mean_coverage(name, n, 1000):.0f}" for n in (20, 100)],
    ]
    return f"| {name} | {' | '.join(map(' / '.join, columns))} |"


def summary_intervals(design, sides):
    """The variant's interquartile mean, median and probability of improvement.

    Returns (repeats, summaries, 3): each with the two ends of its interval.
    """
    sample = design.as_sample(*sides[1])
    one, found = replace(sample, values=sample.values[0]), []
    for aggregate in (aggregates.interquartile_mean, aggregates.median):
        errors = np.transpose(aggregates.value_and_error(aggregate, sample)).tolist()
        found.append([[each[0], *with_interval(one, 100, *each)[1]] for each in errors])
    return np.swapaxes([*found, improvements(design, sides)], 0, 1)


def improvements(design, sides):
    before, after = (design.as_sample(*each) for each in sides)
    found = aggregates.value_and_error(aggregates.probability_of_improvement, after, before)
    return [[n[0], *stats.share_interval(*n, design.runs)] for n in np.transpose(found).tolist()]


@functools.cache
def true_summaries(design, gain, draws):
    """From very many runs, each with other episodes."""
    sides = replace(design, runs=2).draw(np.random.default_rng(2), draws, 20, gain)
    before, after = (values.mean(-1) for values, _ in sides)
    many = after.reshape(-1, design.scenarios)
    chance = aggregates.probability_of_improvement(after, before).mean()
    return aggregates.interquartile_mean(many), aggregates.median(many), chance


def summary_rates(name, runs, repeats):
    """How often each interval covers its truth, and a false or a true improvement is claimed."""
    design, generator = replace(SUMMARIZED[name], runs=runs), np.random.default_rng(3)

    def ends(analyse, gain):
        draws = (design.draw(generator, BATCH, 20, gain) for _ in range(repeats // BATCH))
        return np.concatenate([analyse(design, each) for each in draws]).T[1:]

    (lows, highs), (low, high) = ends(summary_intervals, 0.7), ends(improvements, 0)
    truths = np.array(true_summaries(SUMMARIZED[name], 0.7, max(repeats, 1000)))[:, None]
    covered = ((lows <= truths) & (truths <= highs)).mean(1)
    return covered, ((low > 0.5) | (high < 0.5)).mean(), (lows[2] > 0.5).mean()


def all_pairs_rates(gains, repeats, episodes=100):
    """How often any equal policies are called different, and the first and last are told apart."""
    generator, gains = np.random.default_rng(4), np.array(gains)
    level = gains[:, None] + 0.7 * generator.normal(size=(repeats, 1, episodes))
    wins = generator.random(level.shape) < expit(level)
    first, second = np.triu_indices(len(gains), 1)
    counts = ((wins[:, a] & ~wins[:, b]).sum(-1) for a, b in ((first, second), (second, first)))
    is_decided = stats.holm(np.vectorize(stats.mid_p)(*counts)) <= stats.ALPHA
    are_equal = gains[first] == gains[second]
    return is_decided[:, are_equal].any(1).mean(), is_decided[:, len(gains) - 2].mean()


#: The logit of both, the paper's runs and episodes in each scenario, and then ours.
PUBLISHED = {
    "500 episodes against our 500, at 50%": (0, (1, 50), (1, 50)),
    "500 episodes against our 500, at 97%": (4, (1, 50), (1, 50)),
    "50 episodes against our 500, at 97%": (4, (1, 5), (1, 50)),
    "5 runs against our 3": (0, (5, 20), (3, 20)),
}


def published_rate(name, repeats, loss=0.0):
    """How often a paper's mean over ten scenarios is called different from ours."""
    level, *sizes = PUBLISHED[name]
    designs = [Design(runs, 10, shared_quality=0.5, starts="shared", ease=1) for runs, _ in sizes]
    generator, decided = np.random.default_rng(5), 0
    for _ in range(repeats // BATCH):
        (theirs, _), (ours, starts) = (
            design.draw(generator, BATCH, episodes, gain)[1]
            for design, (_, episodes), gain in zip(
                designs, sizes, (level, level - loss), strict=True
            )
        )
        for scores, own in zip(theirs, ours, strict=True):
            means, side = scores.mean((1, 2)), designs[1].as_side(own, starts)
            paper = Published(successes=int((scores > 0).sum()), episodes=scores.size)
            if len(means) > 1:
                paper = Published(mean=means.mean(), sd=means.std(ddof=1), runs=len(means))
            cells = Results(published_cells("paper", {"": paper}, "success", side))
            decided += contrast(cells, side, "success").found.p_value <= stats.ALPHA
    return decided / repeats
