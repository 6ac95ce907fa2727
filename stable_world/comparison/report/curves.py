"""What a report says and shows of learning curves."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from stable_world.comparison.analysis.bounds import RATE
from stable_world.comparison.analysis.curves import Band, Curves
from stable_world.comparison.analysis.sections import Analysis, Section
from stable_world.comparison.report import tables
from stable_world.comparison.report.charts import Axis, Line, Lines, Panels
from stable_world.notices import Notice, notice
from stable_world.pages import Block, Cell, Details, Heading, Paragraph, Table

#: A run that ends before this share of another's training is named.
_SHORT = 0.9


class CurveReport:
    def __init__(self, curves: Curves, final: Analysis) -> None:
        self.curves, self.areas = curves, curves.areas(final)

    @cached_property
    def _bands(self) -> dict[tuple[str, str], dict[str, Band]]:
        return {(row.level, row.name): self.curves.bands(row) for row in self.areas.rows}

    @cached_property
    def _passes_one(self) -> bool:
        """Users may have logged a rate as a share."""
        return any(run.means.max() > 1 for run in self.curves.runs.values())

    @property
    def when(self) -> str:
        """Where in training the scores were taken."""
        low, high = (f"{end(self.curves.last_steps.values()):,.12g}" for end in (min, max))
        return f"at {self.curves.x} = {low}" + f" to {high}, by scenario" * (low != high)

    @property
    def note(self) -> str:
        text = f"Scores and verdicts are {self.when}, the last point that every run has reached."
        between = " A run without a score there is read between its neighbouring two."
        return text + between * self.curves.is_interpolated

    def notices(self) -> Iterator[Notice]:
        ends, short = {cell: run.steps[-1] for cell, run in self.curves.runs.items()}, []
        for part in self.curves.final.by("scenario").values():
            first, *_, last = sorted([*part, *part], key=ends.__getitem__)
            end, furthest = ends[first], ends[last]
            if end < _SHORT * furthest:
                short.append(f"{first.label} at {end:,.12g}, the longest at {furthest:,.12g}")
        if short:
            yield notice(
                "run_ended_early",
                "These are not the scores at the end of training, since all runs are read where "
                "the shortest ends: {which}. Finish that run, or leave it out if its end had "
                "nothing to do with how well it was learning.",
                which="; ".join(short),
            )

    def blocks(self) -> Iterator[Block]:
        areas = self.areas
        yield Heading("Learning curves")
        if areas.has_overall:
            yield self._lines(areas.overall).figure()
        if figures := [self._lines(row).figure() for row in areas.scenarios.values()]:
            yield Details("Curves by scenario", figures, open=not areas.has_overall)
        yield Paragraph(
            f"The area under each curve, over its width, is the {areas.criterion.quantity} "
            "throughout training. The verdict does not follow it."
        )
        if areas.has_overall:
            yield Table.of("Policy", {n: _area_cells(areas.overall, n) for n in areas.names})
        else:
            rows = {row.name: {n: tables.cell(row, n) for n in areas.names} for row in areas.rows}
            yield Table.of("Area in", rows)

    def files(self) -> dict[str, str]:
        found = {}
        if self.areas.has_overall:
            found["curves.svg"] = self._lines(self.areas.overall).svg()
        if panels := {name: self._lines(row) for name, row in self.areas.scenarios.items()}:
            caption = f"{self.areas.criterion.title}. {self._key_to_lines}"
            found["scenario_curves.svg"] = Panels(panels, caption).svg()
        return found

    def to_dict(self) -> dict[str, Any]:
        def of_row(row: Section) -> dict[str, object]:
            areas = {
                name: {"area": n["metric_mean"], "area_ci": n["metric_ci"]}
                for name, n in row.policies.items()
            }
            bands = self._bands[row.level, row.name]
            return {"policies": {n: {**bands[n], **areas[n]} for n in areas}, "pairs": row.pairs}

        areas, lasts = self.areas, self.curves.last_steps
        return {
            "x": self.curves.x,
            "last_step": min(lasts.values()) if self.curves.end_alike else None,
            **(of_row(areas.overall) if areas.has_overall else {"policies": {}, "pairs": []}),
            "scenarios": {
                name: {"last_step": lasts[name], **of_row(row)}
                for name, row in areas.scenarios.items()
            },
        }

    @property
    def _key_to_lines(self) -> str:
        if not self.areas.has_runs:
            return "Each line is one training run, so it has no band."
        return "Each line is the mean of a method's runs, in its 95% interval at each point."

    def _lines(self, row: Section) -> Lines:
        bands, x = self._bands[row.level, row.name], self.curves.x
        lines = [Line(name, n["x"], n["mean"], n["low"], n["high"]) for name, n in bands.items()]
        title = row.judged_by.title
        if row.level == "scenario":
            title = f"{row.name}: {row.judged_by.quantity}"
        elif self.areas.scenarios:
            title += f" over {len(self.areas.scenarios)} scenarios"
            x = x if self.curves.end_alike else f"Percent of each scenario's last {x}"
        is_percent = row.judged_by.is_rate or (row.judged_by.key == RATE and self._passes_one)
        return Lines.of(lines, Axis.across(lines[0].xs, x), title, self._key_to_lines, is_percent)


def _area_cells(row: Section, name: str) -> dict[str, object]:
    if len(row.policies[name]["run_means"]) == 1:
        return {"Area": tables.mean_cell(row, name).text}
    cells: dict[str, object] = {"Area": tables.mean_cell(row, name)}
    if pair := row.pair(name):
        gap, span, p, _ = tables.gap_cells(pair, row.criterion).values()
        cells |= {f"Against {pair['reference']}": Cell(str(gap), note=str(span)), "Adjusted p": p}
    return cells
