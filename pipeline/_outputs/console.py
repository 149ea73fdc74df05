"""What a run prints at its end: tables of scores and exponents, the caveats, and the best methods."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from marginbench._analysis.comparisons import competitors, paired_comparisons
from marginbench._analysis.frames import records
from marginbench._analysis.labels import DATA_LABELS, group_numbers, groups, settings, text, varying
from marginbench._analysis.summary import once_for_all_attacks
from marginbench._outputs import cells
from marginbench._outputs.annotations import exponent_table, shown_summary, solve_exponents
from marginbench._outputs.answer import answer_table, largest_class_findings
from marginbench._outputs.caveats import caveats
from marginbench._outputs.text_table import Row
from marginbench._store.results import Results
from marginbench.tasks._common.wording import printable
from marginbench.tasks._declarations.measures import ACCURACY, Measure

_MOST_ROWS = 60
_MOST_DATASETS = 12
_MOST_LEADERS = 24
_MOST_LABEL_COLUMNS = 5


def print_results(results: Results, console: Console) -> None:
    summary = shown_summary(results)
    if len(grid := summary[summary["axis"].isna()]):
        _print_scores(grid, results.metric, console)
    if len(exponents := solve_exponents(results)):
        _print_exponents(exponents, console)
    if found := caveats(results):
        console.print(Text("\nWhat to distrust", style="bold"))
        console.print(Text("\n".join(f"- {caveat.text}" for caveat in found)), soft_wrap=True)
    _print_leaders(results, console)  # last, so that it is still on the screen when the run ends


def print_table(
    console: Console, title: str, header: Sequence[str], rows: Iterable[Sequence[str]], *, left: int = 1
) -> None:
    """Print cells as plain text, never as markup, with the first ``left`` columns aligned left."""
    rows = [list(map(printable, row)) for row in rows]  # before they are measured
    fits_with_padding = _width([header, *rows], gap=2) <= console.width
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, int(fits_with_padding)))
    for position, name in enumerate(header):
        table.add_column(Text(name), justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console.print(Text(f"\n{title}", style="bold"))
    console.print(table)


def _width(rows: Sequence[Sequence[str]], *, gap: int) -> int:
    return sum(max(map(cell_len, column)) + gap for column in zip(*rows, strict=True)) - gap


def _print_leaders(results: Results, console: Console) -> None:
    metric = results.metric
    every = paired_comparisons(competitors(results), results.table, metric, results.equivalence)
    shown = list(islice(every, _MOST_LEADERS))
    if any(comparison.others for comparison in shown):
        table, score = answer_table(shown, results.equivalence), cells.title_with_unit(metric)
        columns = [name for name in table.header if name not in ("runner-up", "p", "close rivals")]
        # A heading of two words takes two lines, which leaves the names more room.
        header = [(cells.unit(metric) or "mean") if name == score else name.replace(" ", "\n") for name in columns]
        rows = [[row[name] for name in columns] for row in table.rows]
        print_table(console, f"Best by {metric.title}", header, rows, left=2)
        console.print(Text(table.caption + " report.html has the other lines." * (next(every, None) is not None)))
    for sentence in largest_class_findings(shown, metric):
        console.print(Text(sentence))


def _print_scores(summary: pd.DataFrame, metric: Measure, console: Console) -> None:
    name = cells.capitalised(cells.title_with_unit(metric))
    title = f"{name}: mean (standard deviation) over folds, and mean time of a fit"
    distinct = once_for_all_attacks(summary, metric)
    shown = _print_by_dataset(console, title, distinct, partial(cells.mean_score, metric=metric), "fit_seconds", metric)
    hidden = len(distinct) - len(shown)
    if len(attacked := summary[summary["attack_radius"] > 0]):
        radii = attacked["attack_radius"].unique()
        radius = text(radii[0]) if len(radii) == 1 else "noise"
        where = "" if "attack_radius" in varying(attacked) else f" at attack_radius={radius}"
        title = f"Worst-case accuracy{where}, %: certified-attacked, and mean scoring time"
        bracketed = _print_by_dataset(console, title, attacked, cells.worst_case, "score_seconds", ACCURACY)
        shown, hidden = pd.concat([shown, bracketed]), max(hidden, len(attacked) - len(bracketed))
    if legend := cells.legend(shown, times=True):
        console.print(Text(legend))
    if hidden:
        console.print(Text(f"{hidden:,} more configurations are in summary.csv."))


def _print_by_dataset(
    console: Console, title: str, summary: pd.DataFrame, cell: Callable[[Row], str], time: str, metric: Measure
) -> pd.DataFrame:
    """Settings down and datasets across, in as many tables as the width needs. Returns the rows that were shown."""
    names = varying(summary)
    datasets = summary["dataset"].unique()[:_MOST_DATASETS]
    line = group_numbers(summary, ["formulation", *names])
    shown = summary.assign(line=line)[(line < _MOST_ROWS) & summary["dataset"].isin(datasets)]
    # Lines on the same data stand together, since those are the ones to compare.
    shown = pd.concat(groups(shown, [name for name in names if name in DATA_LABELS]))
    header = ["formulation", *names]
    if len(names) > _MOST_LABEL_COLUMNS:
        header, shown["settings"] = ["formulation", "settings"], [settings(row, names) for row in records(shown)]
    lines = [part.to_dict("records") for part in groups(shown, ["line"])]
    largest = cells.largest_class_by(shown, "dataset", metric)

    def table(chosen: list[str]) -> list[list[str]]:
        """The header, then the rows."""
        rows = [[*header, *map(text, chosen), "time"]]
        for line in lines:
            if here := {row["dataset"]: row for row in line if row["dataset"] in chosen}:
                by_dataset = [cell(here[name]) if name in here else "" for name in chosen]
                labels = [text(line[0][name]) for name in header]
                rows.append([*labels, *by_dataset, cells.mean_time(list(here.values()), time)])
        if any(shares := [largest[name] for name in chosen]):
            rows.append([cells.LARGEST_CLASS, *[""] * (len(header) - 1), *shares, ""])
        return rows

    datasets_by_table: list[list[str]] = []
    for dataset in shown["dataset"].unique():
        if datasets_by_table and _width(table([*datasets_by_table[-1], dataset]), gap=1) <= console.width:
            datasets_by_table[-1].append(dataset)
        else:
            datasets_by_table.append([dataset])
    for head, *rows in map(table, datasets_by_table):
        print_table(console, title, head, rows, left=len(header))
    return shown


def _print_exponents(exponents: pd.DataFrame, console: Console) -> None:
    lines = exponent_table(exponents).rows[:_MOST_ROWS]
    # One number for all of a row's notes: a list of them would squeeze the names at 80 columns.
    distinct = dict.fromkeys(line["notes"] for line in lines if line["notes"])
    footnotes = {note: str(number) for number, note in enumerate(distinct, 1)}
    columns = [name for name in ("method", "axis", "exponent", "whole fit", "published") if any(x[name] for x in lines)]
    # Two lines for each, which also leaves the names room.
    lines = [{**line, "axis": f"{line['axis']}\n{line['sizes']}"} for line in lines]
    rows = [
        [*(line[name].replace(", ", ",\n") for name in columns), footnotes.get(line["notes"], "")] for line in lines
    ]
    print_table(console, "Scaling exponents of solve time", [*columns, "note" * bool(footnotes)], rows, left=2)
    notes = Table.grid(padding=(0, 1))
    for note, number in footnotes.items():
        notes.add_row(f"{number:>2}.", Text(note, overflow="fold"))
    console.print(notes)
    if len(exponents) > _MOST_ROWS:
        console.print(Text(f"{len(exponents) - _MOST_ROWS:,} more exponents are in exponents.csv."))
