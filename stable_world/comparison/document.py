"""Puts a comparison into words, tables and figures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stable_world import pages
from stable_world.comparison.analysis import Entry
from stable_world.pages import Block, Cell, Figure, Heading, Table, Tone

GRID_EPISODES = 500
_TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "undecided": "plain"}
_METHODS = {
    "mid-p McNemar": "Verdicts come from the mid-p McNemar test. Rates have Wilson's interval, and "
    "differences Tango's.",
    "clustered t": "Some tasks start in the same recorded episode. Verdicts come from a t test on "
    "each episode's mean difference, and the intervals are widened to match.",
    "anytime-valid": "The run was free to stop early, so verdicts come from a test that is valid "
    "at any time. The intervals are not, and an early stop tends to overstate a difference.",
}


@dataclass(frozen=True)
class Clip:
    video: bytes
    #: Whether the filmed episode went as the scored one did.
    is_faithful: bool


def comparison_document(data: Entry, clips: Mapping[int, Mapping[str, Clip]]) -> pages.Document:
    count = f"{data['episodes']} {data['unit']}"
    if data["stopped_early"]:
        count += f" of {data['settings']['episodes']}, stopped early"
    blocks: list[Block] = [
        *_verdicts(data),
        *map(pages.Notice, data["warnings"]),
        Heading("Success rates"),
        _rates_figure(data),
        _rates_table(data),
    ]
    if data["pairs"]:
        blocks += [Heading(f"Against {data['pairs'][0]['reference']}"), *_differences(data)]
    if any(data["robustness"].values()):
        blocks += [Heading("Robustness"), *_robustness(data["robustness"])]
    blocks += [
        _episodes(data, clips),
        pages.Paragraph(_method(data), "muted"),
        pages.Details("Settings to repeat this run", [pages.Settings(data["settings"])]),
    ]
    env = data["settings"].get("env", {}).get("id", "")
    return pages.Document("Policy comparison", blocks, ", ".join(filter(None, [env, count])))


def _verdicts(data: Entry) -> Iterator[Block]:
    unit = data["unit"]
    if not data["pairs"]:
        ((name, alone),) = data["policies"].items()
        yield pages.Verdict(
            f"{name} succeeds in {alone['success_rate']:.1f}% of {data['episodes']} {unit} (95% "
            f"interval {_span(alone['success_ci'])}). There is no other policy to compare it with."
        )
    for pair in data["pairs"]:
        variant, reference, verdict = pair["variant"], pair["reference"], pair["verdict"]
        low, high = pair["difference_ci"]
        if verdict != "undecided":
            size = _span((low, high) if verdict == "better" else (-high, -low))
            text = (
                f"{variant} is {verdict} than {reference}, by {abs(pair['difference']):.1f} points "
                f"(95% interval {size})."
            )
        else:
            text = (
                f"It is undecided whether {variant} is better or worse than {reference}. A "
                f"difference from {_span((low, high), '+z.1f')} points is still plausible. About "
                f"{pair['episodes_needed']:,} {unit} would show one of "
                f"{pair['difference_to_show']:.1f}."
            )
            if low > 0 or high < 0:
                text += " That interval leaves out 0, but the test is stricter than it is."
        rates = [data["policies"][name]["success_rate"] for name in (reference, variant)]
        if abs(rates[1] - rates[0] - pair["difference"]) > 0.5:
            text += " Each recorded episode counts once in this, and each task once in the rates."
        yield pages.Verdict(text, _TONES[verdict])


def _rates_figure(data: Entry) -> Figure:
    rows = [
        (name, each["success_rate"], each["success_ci"], "plain", f"{each['success_rate']:.1f}%")
        for name, each in data["policies"].items()
    ]
    return _intervals(rows, [0, 25, 50, 75, 100], "Success rates with their 95% intervals.")


def _rates_table(data: Entry) -> Table:
    columns = ["Policy", "Successes", "Rate", "95% interval", "Return", "Length", "ms per action"]
    rows = [
        [
            name,
            f"{each['successes']} of {data['episodes']}",
            f"{each['success_rate']:.1f}%",
            _span(each["success_ci"]),
            _with_margin(each["mean_return"], each["return_ci"]),
            _with_margin(each["mean_length"], each["length_ci"]),
            f"{1000 * each['seconds_per_action']:.3f}",
        ]
        for name, each in data["policies"].items()
    ]
    return Table(columns, rows)


def _differences(data: Entry) -> Iterator[Block]:
    pairs = data["pairs"]
    widest = max(abs(end) for pair in pairs for end in pair["difference_ci"])
    reach = next(limit for limit in (2, 4, 10, 20, 40, 60, 100) if limit >= widest)
    yield _intervals(
        [
            (
                p["variant"],
                p["difference"],
                p["difference_ci"],
                _TONES[p["verdict"]],
                f"{p['difference']:+z.1f}",
            )
            for p in pairs
        ],
        [reach * step // 2 for step in range(-2, 3)],
        f"Paired differences in points. To the right of 0 is better than {pairs[0]['reference']}.",
    )
    yield Table(
        ["Policy", "Points", "95% interval", "Won", "Lost", "Adjusted p", "Verdict", "Return"],
        [
            [
                pair["variant"],
                f"{pair['difference']:+z.1f}",
                _span(pair["difference_ci"], "+z.1f"),
                pair["only_variant"],
                pair["only_reference"],
                _p(pair["p_adjusted"]),
                Cell(pair["verdict"], _TONES[pair["verdict"]]),
                _with_margin(pair["return_difference"], pair["return_difference_ci"], "+"),
            ]
            for pair in pairs
        ],
    )


def _robustness(ranked: Mapping[str, Sequence[Entry]]) -> Iterator[Block]:
    yield pages.Bullets([_what_hurts(name, entries) for name, entries in ranked.items()])
    by_factor: dict[str, list[Entry]] = {}
    for entries in ranked.values():
        for entry in entries:
            by_factor.setdefault(entry["factor"], []).append(entry)
    rows = sorted(by_factor.items(), key=lambda row: min(each["difference"] for each in row[1]))
    caption = (
        "The change in points when one factor is varied, against the policy's own baseline, with "
        "its 95% interval. A star marks a change that holds after Holm's correction."
    )
    cells = [
        (
            factor,
            [
                (each["difference"], _change(each), _span(each["difference_ci"], "+z.0f"))
                for each in row
            ],
        )
        for factor, row in rows
    ]
    plain = [[factor, *(f"{text} ({span})" for _, text, span in row)] for factor, row in cells]
    yield Figure(
        pages.render(__package__, "heat_map.html", policies=list(ranked), rows=cells),
        caption,
        [Table(["Factor", *ranked], plain), pages.Paragraph(caption)],
    )


def _what_hurts(name: str, entries: Sequence[Entry]) -> str:
    harmful = [
        f"{e['factor']} ({e['difference']:+z.0f})" for e in entries if e["verdict"] == "worse"
    ]
    if not harmful:
        worst = -min(entry["difference_ci"][0] for entry in entries)
        return f"No factor clearly hurts {name}. A loss of up to {worst:.0f} points is plausible."
    return f"{name} is hurt most by {', then '.join(harmful)}."


def _episodes(data: Entry, clips: Mapping[int, Mapping[str, Clip]]) -> Block:
    seeds, policies, unit = data["seeds"], data["policies"], data["unit"].removesuffix("s")
    shown = min(len(seeds), GRID_EPISODES)
    grid = pages.render(__package__, "grid.html", policies=policies, seeds=seeds, shown=shown)
    caption = f"One column for each {unit}. Filled is a success, hollow a failure."
    if shown < len(seeds):
        caption += f" These are the first {shown}; report.json has them all."
    failed = []
    for name, each in policies.items():
        numbers = [str(n) for n in range(shown) if not each["episode_successes"][n]]
        failed.append(f"{name}: {', '.join(numbers) or 'none'}")
    lead = pages.Paragraph(f"The failures among the first {shown}, counted from 0:")
    blocks: list[Block] = [Figure(grid, caption, [lead, pages.Bullets(failed)])]
    for index, by_policy in clips.items():
        items = []
        for name, clip in by_policy.items():
            won = policies[name]["episode_successes"][index]
            label = f"{name}: {'success' if won else 'failure'}"
            label += "" if clip.is_faithful else " (this rerun went differently)"
            items.append(pages.Media(clip.video, "video/mp4", label, "good" if won else "bad"))
        title = f"They disagree on {unit} {index} (seed {seeds[index]})"
        blocks.append(pages.Gallery(items, title))
    return pages.Details(data["unit"].capitalize(), blocks, open=True)


def _method(data: Entry) -> str:
    return (
        f"Success rule: {data['success_rule']}. {_METHODS[data['test']]} The level is 5% after "
        "Holm's correction; intervals are at 95% and unadjusted. Undecided does not mean equal. "
        "This compares these policies, not the methods that trained them."
    )


def _intervals(rows: Sequence[tuple[Any, ...]], ticks: Sequence[int], caption: str) -> Figure:
    return Figure(pages.render(__package__, "intervals.html", rows=rows, ticks=ticks), caption)


def _change(entry: Entry) -> str:
    return f"{entry['difference']:+z.0f}{'' if entry['verdict'] == 'undecided' else '*'}"


def _span(interval: Sequence[float], form: str = ".1f") -> str:
    return f"{interval[0]:{form}} to {interval[1]:{form}}"


def _with_margin(mean: float, interval: Sequence[float], sign: str = "") -> str:
    margin = interval[1] - mean
    digits = 2 if max(abs(mean), margin) < 10 else 1
    return f"{mean:{sign}.{digits}f} ± {margin:.{digits}f}"


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
