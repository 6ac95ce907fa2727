"""A comparison's findings, in sentences."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from stable_world.comparison.analysis.criterion import Criterion
from stable_world.comparison.analysis.curves import RUN_SCORES
from stable_world.comparison.analysis.estimates import runs_of
from stable_world.comparison.analysis.findings import TONES, Judged, Pair
from stable_world.comparison.analysis.sections import Analysis
from stable_world.evaluate.results import Results
from stable_world.pages import Verdict
from stable_world.provenance.protocols import protocol_words

#: With more variants than this, verdicts of one kind share a sentence, and plots are folded.
FEW = 3
HOLDS = "that holds after Holm's correction."
_IN_FULL = "percentage points"
_METHODS = {
    "mid-p McNemar": "Verdicts come from the mid-p McNemar test. Rates have Wilson's interval, and "
    "differences Tango's.",
    "paired t": "Verdicts come from the paired t test, and means have t intervals, which are too "
    "narrow for a few very skewed values.",
    "clustered t": "Some episodes share their start, or the recorded episode that it is from. "
    "Verdicts come from a t test on each such group's mean difference, and the intervals are "
    "widened to match.",
    "t by start": "The env ignores its seed, and starts repeat. Verdicts come from a t test that "
    "counts each start once, and the intervals are widened to match.",
    "sequential": "The run was free to stop early, so verdicts come from Wang and Tsiatis's group "
    "sequential test, and the intervals allow for the stop. An early stop tends to overstate a "
    "difference, so go by its interval.",
    "mid-p Fisher": "Unpaired verdicts come from Fisher's mid-p test. Rates have Wilson's "
    "interval, and differences Newcombe's.",
    "Welch t": "Unpaired verdicts come from Welch's t test, or from Student's if that is less "
    "sure. Means have t intervals, which are too narrow for a few very skewed values.",
    "t over scenarios": "Each scenario weighs the same, and overall verdicts come from a t test on "
    "the mean of their differences.",
    "Welch t on runs": "Verdicts come from Welch's t test on each training run's score, with the "
    "variance between episodes added where runs are known to share them.",
    "Newcombe": "Unpaired rates are compared by Newcombe's method, from the interval of each.",
}


def alone(analysis: Analysis) -> Verdict:
    criterion, ((name, policy),) = analysis.overall.criterion, analysis.overall.policies.items()
    mean, interval = criterion.score(policy["metric_mean"]), policy["metric_ci"]
    count = (
        counted(policy["episodes"], analysis.unit) if policy["episodes"] else "the published runs"
    )
    if criterion.is_rate:
        does = f"succeeds in {mean} of {count}"
    else:
        does = f"has a mean {criterion.name} of {mean} over {count}"
    reasons = "There is no other policy to compare it with."
    return Verdict(f"{name} {does} ({criterion.interval_words(interval)}).", reasons=reasons)


def extent(analysis: Analysis) -> str:
    """What was run, for the subtitle."""

    def between(counts: Iterable[int]) -> str:
        low, *_, high = sorted(2 * list(counts))
        return f"{low}" if low == high else f"{low} to {high}"

    if not (results := analysis.measured):
        return "Published scores"
    sizes = between(len(each) - len(each.left_out) for each in results.values())
    count = counted(1, analysis.unit) if sizes == "1" else f"{sizes} {analysis.unit}"
    if analysis.stopped_early:
        count += f" of {analysis.results.budget}, stopped early"
    if (runs := between(map(runs_of, results.by("policy").values()))) != "1":
        count = f"{runs} training runs of each method, {count} for each run"
    if (scenarios := len(results.by("scenario"))) > 1:
        return f"{scenarios} scenarios, {count} in each scenario"
    first = results.first
    env = first.result.settings.get("env", {}).get("id") if first.result else first.task
    return f"{env}, {count}" if env else count


def protocols(results: Results) -> list[str]:
    """Each benchmark's protocol that was followed, with its simulator's versions."""
    words = (protocol_words(n.result.settings, len(n)) for n in results.values() if n.result)
    return list(dict.fromkeys(filter(None, words)))


def verdict(pair: Pair, analysis: Analysis) -> Verdict:
    criterion, is_decided = analysis.overall.criterion, pair["verdict"] != "undecided"
    finding, text = (_decided(pair, criterion), "") if is_decided else _undecided(pair, analysis)
    if len(analysis.scenarios) > 1 and not pair["all_alike"]:
        text += (
            f" {pair['variant']} is ahead in {pair['scenarios_won']} of {len(analysis.scenarios)} "
            f"scenarios, and behind in {pair['scenarios_lost'] or 'none'}."
        )
        names = _scenarios_by_verdict(analysis, pair["variant"])
        if names["better"] or names["worse"]:
            text += f" Taken one at a time, it is {_where(names)}."
    first, second = (analysis.overall.policies[n] for n in (analysis.reference, pair["variant"]))
    unexplained = abs(second["success_rate"] - first["success_rate"] - pair["difference"])
    if criterion.is_rate and analysis.results.first.result and pair["paired"] and unexplained > 0.5:
        are_tasks = analysis.unit == "tasks"
        start, each = ("recorded episode", "task") if are_tasks else ("start", "episode")
        text += f" Each {start} counts once in this, and each {each} once in the rates."
    if is_decided and pair["unknown"]:
        seen = "" if criterion.is_rate else ", within the range of the others"
        text += f" This holds however the {_unknown(pair, analysis)} would have gone{seen}."
    return Verdict(finding, TONES[pair["verdict"]], text.strip())


def _unknown(pair: Pair, analysis: Analysis) -> str:
    criterion = analysis.overall.criterion
    why = "lost to errors of the env" if criterion.is_rate else f"without a {criterion.name}"
    return f"{counted(pair['unknown'], analysis.unit)} {why}"


def shared_verdict(pairs: Sequence[Pair], criterion: Criterion) -> Verdict:
    """One sentence for variants that have the same verdict."""
    listed = joined(
        [f"{p['variant']} ({criterion.amount(p['metric_difference'], '+')})" for p in pairs]
    )
    verdict = pairs[0]["verdict"]
    how = "Undecided against" if verdict == "undecided" else f"{verdict.capitalize()} than"
    text = f"{how} {pairs[0]['reference']}, by {criterion.quantity}: {listed}."
    return Verdict(text, TONES[verdict], "Such a gap could be chance." * (verdict == "undecided"))


def by_scenario(analysis: Analysis, variant: str) -> Verdict:
    """A variant's verdicts, where there is no overall one."""
    names = _scenarios_by_verdict(analysis, variant)
    decided = [verdict for verdict in ("better", "worse") if names[verdict]]
    text = f"{variant} against {analysis.reference}: {_where(names)}."
    return Verdict(text, TONES[decided[0]] if len(decided) == 1 else "plain")


def weak_spots(analysis: Analysis) -> Iterator[str]:
    """The scenarios in which the best policy does worst."""
    best, rows = analysis.ranking[0], [analysis.scenarios[name] for name in analysis.weakest]
    if not analysis.has_overall:
        rows = [row for row in rows if row.gains[best] < max(row.gains.values())]
    elif len({row.gains[best] for row in rows}) == 1:
        return
    else:
        rows = [n for n in rows[: len(rows) // 2] if n.gains[best] < 100 or not n.criterion.is_rate]
    spots = [f"{n.name} ({n.criterion.score(n.policies[best]['metric_mean'])})" for n in rows[:3]]
    if spots and not analysis.overall.lacking:
        how = "does worst" if analysis.has_overall else "is furthest behind"
        yield f"{best}{', which ranks first,' * bool(analysis.variants)} {how} in {joined(spots)}."


def _scenarios_by_verdict(analysis: Analysis, variant: str) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {"better": [], "worse": [], "undecided": []}
    for name, section in analysis.scenarios.items():
        names[next(p["verdict"] for p in section.pairs if p["variant"] == variant)].append(name)
    return names


def _where(names: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(
        f"{verdict} in {some(each, 'scenarios')}" for verdict, each in names.items() if each
    )


def limits(analysis: Analysis) -> Iterator[str]:
    """How the design limits what the verdicts mean."""
    policies = analysis.overall.policies.items()
    published = [name for name, each in policies if each["published"]]
    pairs = [n for n in analysis.all_pairs if not {n["reference"], n["variant"]} & {*published}]
    if analysis.unit == RUN_SCORES:
        yield (
            "Some runs have only a mean, and not its episodes. If they played the same ones, the "
            "intervals and verdicts are about those alone. A Logger that is given the whole result "
            "of evaluate keeps them."
        )
    elif not all(pair["paired"] for pair in pairs):
        which = "Some of the" if any(pair["paired"] for pair in pairs) else "The"
        yield f"{which} {analysis.unit} are unpaired: each policy counts as having other starts."
    if published:
        yield (
            f"The score of {joined(published)} is a published one, of other episodes. A gap can "
            "also come from another protocol or simulator."
        )
    single = [name for name, each in policies if len(each["run_means"]) == 1]
    if single and analysis.has_runs:
        yield (
            f"There is one run of {joined(single)}, so a verdict that involves it is about that "
            "checkpoint, not about the method that trained it."
        )


def needed(pair: Pair, analysis: Analysis) -> str:
    """How much more would probably settle an undecided verdict."""
    if pair["unknown"] or "difference_to_show" not in pair:
        return ""
    if "runs_needed" in pair:
        return f"{pair['runs_needed']:,} training runs"
    return counted(pair["episodes_needed"], analysis.unit)


def _decided(pair: Pair, criterion: Criterion) -> str:
    variant, reference, gap = pair["variant"], pair["reference"], pair["metric_difference"]
    low, high = pair["metric_ci"]
    interval = criterion.interval_words((low, high) if gap > 0 else (-high, -low))
    size = f"{criterion.amount(abs(gap), points=_IN_FULL)} ({interval})"
    if criterion.name == "success":
        return f"{variant} is {pair['verdict']} than {reference}, by {size}."
    return (
        f"{variant} is {pair['verdict']} than {reference}: its {criterion.quantity} is "
        f"{'higher' if gap > 0 else 'lower'} by {size}."
    )


def method(analysis: Analysis) -> str:
    rules = success_rules(analysis.results)
    parts = [f"Success rule: {rules}."] if rules else []
    tests = dict.fromkeys([analysis.test, *(pair["test"] for pair in analysis.all_pairs)])
    for test in tests:
        is_of_scenarios = analysis.test == "t over scenarios" != test
        parts.append(f"Within a scenario: {_METHODS[test]}" if is_of_scenarios else _METHODS[test])
    parts.append("The level is 5% after Holm's correction; intervals are at 95% and unadjusted.")
    if analysis.scenarios:
        parts.append(
            "Testing many scenarios gives many chances of a false verdict, so each needs more "
            "evidence than its interval suggests. That does not affect the overall verdict, which "
            "is about these scenarios, not others like them."
        )
    if analysis.has_runs and analysis.has_overall:
        parts.append("Other summaries' intervals come from leaving out each whole run in turn.")
    parts.append("Undecided does not mean equal.")
    if not analysis.has_runs:
        parts.append("This compares these checkpoints, not the methods that trained them.")
    return " ".join(parts)


def success_rules(results: Results) -> str:
    rules = (each.result["success_rule"] for each in results.values() if each.result)
    return ", ".join(dict.fromkeys(filter(None, rules)))


def p_value(found: Judged, equals: str = "") -> str:
    p = found["p_adjusted"]
    return f"<{' ' * bool(equals)}0.001" if p < 0.001 else f"{equals} {p:.3f}".strip()


def counted(count: int, unit: str) -> str:
    """``unit`` is a plural."""
    return f"{count:,} {unit.removesuffix('s') if count == 1 else unit}"


def within(text: str, scenario: str) -> str:
    return f"{text} in {scenario}" if scenario else text


def some(names: Sequence[str], kind: str) -> str:
    """The names, or only their number if they are many."""
    return joined(names) if len(names) <= 4 else f"{len(names)} {kind}"


def star(found: Judged | None) -> str:
    return "*" if found and found["verdict"] != "undecided" else ""


def joined(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _undecided(pair: Pair, analysis: Analysis) -> tuple[str, str]:
    """The finding, and its reasons."""
    unit, criterion = analysis.unit, analysis.overall.criterion
    variant, reference, (low, high) = pair["variant"], pair["reference"], pair["metric_ci"]
    question = f"is better or worse than {reference}"
    if criterion.name != "success":
        question += f" by {criterion.quantity}"
    finding = f"It is undecided whether {variant} {question}."
    plausible = (
        f"The true difference may be anywhere from {criterion.number(low, '+')} to "
        f"{criterion.amount(high, '+')}."
    )
    if pair["unknown"]:
        text = f"The {_unknown(pair, analysis)} could have gone either way."
        return finding, text if math.isinf(high) else f"{text} {plausible}"
    if pair["all_alike"] and pair["compared"] > 1:
        text = f"Whether others would too is undecided. {plausible * math.isfinite(high)}"
        alike = f"went alike for {variant} and {reference}"
        return f"Every one of the {pair['compared']} {unit} {alike}.", text.strip()
    if math.isinf(high):
        if analysis.unit == RUN_SCORES:
            return finding, "One score cannot tell: give several training runs of each method."
        return finding, f"The difference never varied: run more {unit}, which start differently."
    gap, run = pair["metric_difference"], f"a run of about {needed(pair, analysis)}"
    if "runs_needed" in pair:
        run = f"about {needed(pair, analysis)} of each"
    elif len(analysis.scenarios) > 1:
        run += " in each scenario"
    text = f"They scored the same here. {plausible}"
    if abs(gap) > 1e-9 * pair["largest_plausible"]:
        size, side = criterion.amount(abs(gap), points=_IN_FULL), "higher" if gap > 0 else "lower"
        text = f"It scored {size} {side} here, but that could be chance. {plausible}"
    if "difference_to_show" in pair:
        to_show = criterion.amount(pair["difference_to_show"])
        text += f" If the gap really is {to_show}, {run} would probably show it."
    if low > 0 or high < 0:
        text += " Although that range leaves out 0, the test asks for more evidence."
    return finding, text
