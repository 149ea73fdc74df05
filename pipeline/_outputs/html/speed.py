"""The report's section on speed and reliability: outcomes, performance profiles and shifted geometric means."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis import cells
from marginbench._analysis.labels import groups, method
from marginbench._analysis.profiles import ANSWERED, SHIFT_SECONDS, Race, races
from marginbench._analysis.summary import STATUSES
from marginbench._outputs.html.blocks import MOST_ROWS, Plot, Section, Table, only_first
from marginbench._outputs.html.style import Palette, log_axis, panels

_MOST_RACES = 6
_MOST_STEPS = 400


def speed_section(summary: pd.DataFrame, rows: pd.DataFrame, palette: Palette) -> Section:
    section = Section(title="Speed and reliability")
    if found := races(rows):
        section.findings.extend(filter(None, map(_fastest, found[:2])))
        section.blocks.extend([_profiles(found, palette), _means_table(found)])
    if len(rows):
        section.blocks.append(_outcomes(summary))
    return section


def _title(race: Race) -> str:
    tolerance = "" if pd.isna(race.tol) else f" at tol {race.tol:g}"
    return cells.counted(len(race.seconds), "MKL problem" if race.family == "mkl" else "robust problem") + tolerance


def _fastest(race: Race) -> str | None:
    means, solved = race.means, np.isfinite(race.seconds).sum(axis=0)
    first, second = np.lexsort((means, solved == 0))[:2]
    if not solved[first]:
        return None

    def result(place: int) -> str:
        unsolved = len(race.seconds) - solved[place]
        return f"{race.methods[place]} at {cells.seconds(means[place])}" + (
            f" ({unsolved:,} unsolved)" if unsolved else ""
        )

    return (
        f"Of the {len(race.methods)} methods that ran the same {_title(race)}, the fastest is {result(first)}, "
        f"then {result(second)} (shifted geometric means)."
    )


def _profiles(found: list[Race], palette: Palette) -> Plot:
    shown = found[:_MOST_RACES]
    looks = palette.lines(
        {name: own for race in shown for name, own in zip(race.methods, race.formulations, strict=True)}
    )
    figure, axes = panels([_title(race) for race in shown], looks, columns=2 if len(shown) < 5 else 3, height=2.2)
    for panel, race in zip(axes, shown, strict=True):
        _draw_profile(panel, race, looks)
    caption = (
        "Performance profiles: the share of problems that each method solved within a factor of the fastest one's "
        "time. Higher is better. A solve that failed or was not certified never counts as solved."
    )
    return Plot(
        name="profiles", caption=caption + only_first(_MOST_RACES, len(found), "sets of problems"), figure=figure
    )


def _draw_profile(panel: Axes, race: Race, looks: dict[str, dict]) -> None:
    ratios = np.sort(race.ratios, axis=0)
    end = 1.3 * np.max(ratios, where=np.isfinite(ratios), initial=1.5)
    for name, column in zip(race.methods, ratios.T, strict=True):
        steps = column[np.isfinite(column)]
        factors = np.unique([1, *(steps if len(steps) < _MOST_STEPS else np.geomspace(1, end, _MOST_STEPS)), end])
        shares = 100 * np.searchsorted(column, factors, side="right") / len(column)
        panel.plot(factors, shares, drawstyle="steps-post", markevery=[0, len(factors) // 2, -1], **looks[name])
    panel.set(xlabel="factor of the fastest time", ylabel="problems solved, %", ylim=(-3, 103))
    log_axis(panel, "x")


def _means_table(found: list[Race]) -> Table:
    rows = []
    for race in found:
        means, ratios = race.means, race.ratios
        rows += [
            {
                "problems": _title(race),
                "method": race.methods[place],
                "solved, %": cells.percent(np.isfinite(ratios[:, place]).mean()),
                "fastest, %": cells.percent((ratios[:, place] == 1).mean()),
                "mean time": cells.seconds(means[place]),
                "relative": cells.number(means[place] / means.min()),
            }
            for place in np.argsort(means)
        ]
    caption = (
        f"Geometric means of solve time, shifted by {cells.seconds(SHIFT_SECONDS)}, on problems that all attempted. "
        "A solve that failed or was not certified is charged the time limit, or the longest time if more."
    )
    caption += only_first(MOST_ROWS, len(rows), "rows")
    return Table(name="speed", caption=caption, rows=rows[:MOST_ROWS], words=("problems", "method"))


def _outcomes(summary: pd.DataFrame) -> Table:
    rows = []
    for own in groups(summary, ["formulation", "solver"])[:MOST_ROWS]:
        totals = own[["planned", "recorded", *STATUSES]].sum()
        certifiable = own["family"].iloc[0] in ("robust", "mkl")
        good = totals[list(ANSWERED) if certifiable else ["uncertified"]].sum()
        rows.append(
            {
                "method": method(own.iloc[0]),
                "planned": f"{totals['planned']:,}",
                "solved, %": cells.percent(good / totals["recorded"]) if totals["recorded"] else "",
                **{status: f"{totals[status]:,}" if totals[status] else "" for status in STATUSES},
            }
        )
    caption = (
        "Fold-solves by outcome. The share solved is of those that ran. It counts a proof of infeasibility, and for a "
        "classifier, which has no certificate, any fit that gave a model."
    )
    return Table(name="outcomes", caption=caption, rows=rows, words=("method",))
