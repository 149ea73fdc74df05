"""The report's section on speed and reliability: outcomes, performance profiles and shifted geometric means."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis.diagnostics import failed_inner_solves
from marginbench._analysis.labels import SOLVER_LABELS, groups, method, text
from marginbench._analysis.profiles import ANSWERED, SHIFT_SECONDS, PerformanceProfile, performance_profiles
from marginbench._analysis.summary import STATUSES, summarize
from marginbench._outputs import cells
from marginbench._outputs.caveats import Topic, caveats
from marginbench._outputs.html.figures import Palette, PanelFigure, Plot, Section, log_axis
from marginbench._outputs.text_table import MOST_ROWS, Table, only_first
from marginbench._store.inner_solves import selecting_folds
from marginbench._store.results import Results
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.wording import counted, listing
from marginbench.tasks._families.registry import CERTIFIED_FAMILIES

_MOST_PROFILES = 6
_MOST_FINDINGS = 2
_SMALL_ROWS = 300  # below this many training rows, fixed costs can decide which solver is fastest
_MOST_STEPS = 400  # a curve with more steps is sampled, to keep the figure small
_SOLVE_TIME = " Solve time compares solvers of one problem, and leaves out kernels; fit time compares methods."


def speed_section(results: Results, palette: Palette) -> Section:
    formulations, rows = results.configurations["formulation"].unique(), results.table
    section = Section(title="Speed and reliability")
    if profiles := performance_profiles(rows):
        section.findings.extend(_fastest_finding(profile, formulations) for profile in profiles[:_MOST_FINDINGS])
        note = " ".join([_SOLVE_TIME, *(caveat.text for caveat in caveats(results, Topic.TIMING))])
        section.blocks.extend([_profile_plot(profiles, palette, note), _means_table(profiles, note)])
    if len(rows):
        section.blocks.append(outcome_table(results))
    return section


def _title(profile: PerformanceProfile) -> str:
    tolerance = "" if pd.isna(profile.tol) else f" at tol {profile.tol:g}"
    return counted(len(profile.seconds), f"{CERTIFIED_FAMILIES[profile.family].title} problem") + tolerance


def _fastest_finding(profile: PerformanceProfile, formulations: Iterable[str]) -> str:
    """Who is first in a profile, and how far that reaches: the size of its problems, and who did not take part."""
    first, (least, most) = profile.order[0], map(float, profile.training_rows)
    if unsolved := profile.unsolved[first]:
        result = f"none solved all, and the fewest left unsolved is {unsolved:,}"
    else:
        result = f"the fastest to solve all is {profile.methods[first]}, at {cells.seconds(profile.means[first])}"
    entries = catalog("formulations").items()
    tuned = [name for name, entry in entries if entry.get("tuned") and entry["family"] == profile.family]
    absent = [text(name) for name in dict.fromkeys([*tuned, *formulations]) if name not in profile.formulations]
    return (
        f"Of the {len(profile.methods)} methods that ran the same {_title(profile)}, {result}. The problems are from "
        f"{listing(map(text, profile.datasets), 3)}"
        + f", with {f'{least:,.0f} to ' * (least < most)}{most:,.0f} training rows" * (most > 0)
        + "."
        + " That is tiny data, and the order may differ on larger." * (most < _SMALL_ROWS)
        + f" This does not compare them with {listing(absent)}, which did not run these problems." * bool(absent)
    )


def _profile_plot(profiles: list[PerformanceProfile], palette: Palette, note: str) -> Plot:
    shown = profiles[:_MOST_PROFILES]
    looks = palette.lines(dict(pair for each in shown for pair in zip(each.methods, each.formulations, strict=True)))
    figure = PanelFigure([_title(profile) for profile in shown], looks, columns=2 if len(shown) < 5 else 3, height=2.2)
    for panel, profile in zip(figure.axes, shown, strict=True):
        _draw_profile(panel, profile, looks)
    caption = (
        "Performance profiles: the share of problems that each method solved within a factor of the fastest one's "
        "time. Higher is better. A solve that failed or was not certified never counts as solved."
    )
    caption += note + only_first(_MOST_PROFILES, len(profiles), "sets of problems")
    return Plot(name="profiles", caption=caption, figure=figure)


def _draw_profile(panel: Axes, profile: PerformanceProfile, looks: dict[str, dict]) -> None:
    ratios = np.sort(profile.ratios, axis=0)
    end = 1.3 * np.max(ratios, where=np.isfinite(ratios), initial=1.5)
    for name, column in zip(profile.methods, ratios.T, strict=True):
        steps = column[np.isfinite(column)]
        factors = np.unique([1, *(steps if len(steps) < _MOST_STEPS else np.geomspace(1, end, _MOST_STEPS)), end])
        shares = 100 * np.searchsorted(column, factors, side="right") / len(column)
        panel.plot(factors, shares, drawstyle="steps-post", markevery=[0, len(factors) // 2, -1], **looks[name])
    panel.set(xlabel="factor of the fastest time", ylabel="problems solved, %", ylim=(-3, 103))
    log_axis(panel, "x")


def _means_table(profiles: list[PerformanceProfile], note: str) -> Table:
    rows = []
    for profile in profiles:
        means, unsolved, order = profile.means, profile.unsolved, profile.order
        solved, fastest = profile.solved_shares, profile.fastest_shares
        rows += [
            {
                "problems": _title(profile),
                "method": profile.methods[place],
                "solved, %": cells.percent(solved[place]),
                "unsolved": f"{unsolved[place]:,}" if unsolved[place] else "",
                "fastest, %": cells.percent(fastest[place]),
                "mean time": cells.seconds(means[place]),
                "relative": "" if unsolved[place] else cells.number(means[place] / means[order[0]]),
            }
            for place in order
        ]
    caption = (
        f"Geometric means of solve time, shifted by {cells.seconds(SHIFT_SECONDS)}, on problems that all attempted. "
        "They are of measured times: a solve that missed the tolerance has one, and one that met a limit or an error "
        "has none. So methods are ordered by the number unsolved first, and only those that solved all are compared."
    )
    caption += note + only_first(MOST_ROWS, len(rows), "rows")
    return Table(name="speed", caption=caption, rows=rows[:MOST_ROWS], words=("problems", "method"))


def outcome_table(results: Results) -> Table:
    """Each formulation's fold-solves by status, and below it those of its inner solves."""
    counts = summarize(results)[[*SOLVER_LABELS, "family", "planned", "recorded", *STATUSES]]
    selecting, failed = (
        {method(part.iloc[0]): part for part in groups(frame, SOLVER_LABELS)}
        for frame in (selecting_folds(results.table, SOLVER_LABELS), failed_inner_solves(results))
    )
    lines = []
    for configurations in groups(counts, SOLVER_LABELS)[:MOST_ROWS]:
        first, totals = configurations.iloc[0], configurations[["planned", "recorded", *STATUSES]].sum()
        good = totals[list(ANSWERED) if first["family"] in CERTIFIED_FAMILIES else ["uncertified"]].sum()
        lines.append(_outcome_line(name := method(first), totals, good))
        if name in selecting:
            inner = failed[name]["status"].value_counts() if name in failed else pd.Series(dtype=int)
            total = selecting[name]["inner_solves"].astype(float).sum(skipna=False)
            good = total - inner.drop("infeasible", errors="ignore").sum()
            lines.append(_outcome_line(f"{name}, inner solves", {**inner, "planned": total, "recorded": total}, good))
    caption = (
        "Fold-solves by outcome. The share solved is of those that ran. It counts a proof of infeasibility, and for a "
        "classifier, which has no certificate, any fit that gave a model."
    )
    if selecting:
        caption += " The same goes for the inner solves, whose lines show only the outcomes without a model."
    return Table(name="outcomes", caption=caption, rows=lines, words=("method",))


def _outcome_line(name: str, counts: Mapping[Any, float] | pd.Series, good: float) -> dict[str, str]:
    shown = {column: cells.number(counts.get(column) or np.nan, ",.0f") for column in ("planned", *STATUSES)}
    share = cells.percent(good / counts["recorded"]) if counts["recorded"] else ""
    return {"method": name, "planned": shown.pop("planned"), "solved, %": share, **shown}
