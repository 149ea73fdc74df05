"""A sweep's CSV files."""

import json
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from marginbench._analysis.trials import PARAMETER, trials_of
from marginbench._outputs.annotations import annotated_exponents, annotated_summary, solve_exponents
from marginbench._outputs.csv_text import write_rows
from marginbench._store.columns import COLUMNS, STRUCTURED
from marginbench._store.contents import check_trials_file
from marginbench._store.outputs import remove_output, writing_output
from marginbench._store.results import PART_ROWS, Results
from marginbench.tasks._worker.records import MEASURES

_EXPORTED = [name for name in COLUMNS if name not in MEASURES or MEASURES[name].exported]
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def write_tables(results: Results) -> None:
    """Write results.csv and summary.csv, and the tables of trials and of exponents if there are any."""
    check_trials_file(results.folder)
    _write_parts(map(_with_json, results.table.parts(_EXPORTED)), results.folder / "results.csv")
    write_csv(annotated_summary(results), results.folder / "summary.csv")
    trials = trials_of(results).drop(columns="candidate")
    for name in (name for name in trials if name.startswith(PARAMETER)):
        trials[name] = pd.Series(
            [_as_json(v) if isinstance(v, list | dict | None) else v for v in trials[name]], dtype=object
        )
    names = ("trials.csv", "exponents.csv", "other_exponents.csv")
    for name, table in zip(names, (trials, *exponent_tables(results)), strict=True):
        if table.empty:
            remove_output(results.folder / name)
        else:
            write_csv(table, results.folder / name)


def exported_rows(results: Results) -> pd.DataFrame:
    return results.table[_EXPORTED]


def _with_json(rows: pd.DataFrame) -> pd.DataFrame:
    structured = rows.columns.intersection(STRUCTURED)
    return rows.assign(**{name: rows[name].map(_as_json, na_action="ignore") for name in structured})


def exponent_tables(results: Results) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The exponents of solve time, and those of the other costs."""
    return solve_exponents(results), annotated_exponents(results).query("measure != 'solve_seconds'")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write atomically, with an apostrophe before any text that a spreadsheet would take for a formula."""
    _write_parts((table.iloc[start : start + PART_ROWS] for start in range(0, len(table) or 1, PART_ROWS)), path)


def _write_parts(parts: Iterable[pd.DataFrame], path: Path) -> None:
    with (
        writing_output(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        write_rows(parts, file)
