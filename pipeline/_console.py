"""The accuracy and exponent tables that a run prints."""

from collections.abc import Iterable, Sequence

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from marginbench._analysis.exponents import fit_exponents, series_names
from marginbench._analysis.labels import DATA_LABELS, group_numbers, groups, method, settings, text, varying
from marginbench._analysis.summary import summarize
from marginbench._report import cells
from marginbench._results import Results

_MOST_ROWS = 60
_MOST_DATASETS = 12
_MOST_LABEL_COLUMNS = 5


def print_results(results: Results, console: Console) -> None:
    summary = summarize(results)
    summary = summary[summary["axis"].isna()]
    if len(summary):
        _print_accuracy(summary, console)
    exponents = fit_exponents(results)
    exponents = exponents[exponents["measure"] == "solve_seconds"]
    if len(exponents):
        _print_exponents(exponents, console)


def print_table(
    console: Console, title: str, header: Sequence[str], rows: Iterable[Sequence[str]], *, left: int = 1
) -> None:
    """Print cells as plain text, never as markup, with the first ``left`` columns aligned left."""
    rows = list(rows)
    roomy = sum(max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)) - 2 <= console.width
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, int(roomy)))
    for position, name in enumerate(header):
        table.add_column(Text(name), justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console.print(Text(f"\n{title}", style="bold"))
    console.print(table)


def _print_accuracy(summary: pd.DataFrame, console: Console) -> None:
    """Settings down and datasets across, in as many tables as the width needs."""
    names = varying(summary)
    datasets = summary["dataset"].unique()[:_MOST_DATASETS]
    line = group_numbers(summary, ["formulation", *names])
    shown = summary.assign(line=line)[(line < _MOST_ROWS) & summary["dataset"].isin(datasets)]
    # Lines on the same data stand together, since those are the ones to compare.
    shown = pd.concat(groups(shown, [name for name in names if name in DATA_LABELS]))
    header, labels = _label_columns(shown.drop_duplicates("line"), names)
    label_width = sum(max(map(len, column)) + 1 for column in zip(header, *labels.values(), strict=True))
    for chosen in _side_by_side(shown, console.width - label_width - len("1.23 ms")):
        lines = groups(shown[shown["dataset"].isin(chosen)], ["line"])
        rows = [[*labels[own["line"].iloc[0]], *_accuracy_cells(own, chosen)] for own in lines]
        title = "Accuracy, %: mean (standard deviation) over folds, and mean solve time"
        print_table(console, title, [*header, *map(text, chosen), "time"], rows, left=len(header))
    if legend := cells.legend(shown):
        console.print(Text(legend))
    if len(shown) < len(summary):
        console.print(Text(f"{len(summary) - len(shown):,} more configurations are in summary.csv."))


def _side_by_side(summary: pd.DataFrame, room: int) -> list[list[str]]:
    """The datasets in runs whose columns fit in ``room``."""
    runs: list[list[str]] = []
    free = 0
    for dataset, own in summary.groupby("dataset", sort=False):
        width = 1 + max(len(dataset), *(len(cells.accuracy(row)) for row in own.to_dict("records")))
        if width > free:
            runs.append([])
            free = room
        runs[-1].append(dataset)
        free -= width
    return runs


def _label_columns(lines: pd.DataFrame, names: list[str]) -> tuple[list[str], dict[int, list[str]]]:
    records = lines.to_dict("records")
    if len(names) > _MOST_LABEL_COLUMNS:
        labels = {row["line"]: [text(row["formulation"]), settings(row, names)] for row in records}
        return ["formulation", "settings"], labels
    header = ["formulation", *names]
    return header, {row["line"]: [text(row[name]) for name in header] for row in records}


def _accuracy_cells(line: pd.DataFrame, datasets: Sequence[str]) -> list[str]:
    by_dataset = {row["dataset"]: cells.accuracy(row) for row in line.to_dict("records")}
    return [*(by_dataset.get(name, "") for name in datasets), cells.seconds(line["solve_seconds"].mean())]


def _print_exponents(exponents: pd.DataFrame, console: Console) -> None:
    names = series_names(exponents)
    footnotes: dict[str, int] = {}
    rows = []
    for row in exponents.head(_MOST_ROWS).to_dict("records"):
        notes = [footnotes.setdefault(note, len(footnotes) + 1) for note in row["notes"].split("; ") if note]
        rows.append(
            [
                method(row, names),
                row["axis"],
                cells.number(row["exponent"]),
                cells.interval(row["ci_low"], row["ci_high"], ".1f"),
                cells.number(row["published"], ".1f"),
                str(row["points"]),
                ",".join(map(str, notes)),
            ]
        )
    rough = " (rough)" if exponents["rough"].all() else ""
    header = ["formulation", "axis", "exponent", "95% CI", "published", "points", "notes"]
    print_table(console, f"Scaling exponents of solve time{rough}", header, rows, left=2)
    for note, number in footnotes.items():
        console.print(Text(f"{number:>2}. {note}"))
    if len(exponents) > _MOST_ROWS:
        console.print(Text(f"{len(exponents) - _MOST_ROWS:,} more exponents are in exponents.csv."))
