"""A sweep's CSV files."""

import json
from pathlib import Path

import pandas as pd

from marginbench._analysis.exponents import fit_exponents
from marginbench._analysis.summary import summarize
from marginbench._store.columns import STRUCTURED
from marginbench._store.files import replacing
from marginbench._store.results import Results
from marginbench.tasks._worker.records import MEASURES


def write_tables(results: Results) -> None:
    """Write results.csv and summary.csv, and exponents.csv and other_exponents.csv where sizes were varied."""
    rows = exported_rows(results)
    for name in rows.columns.intersection(STRUCTURED):
        rows[name] = rows[name].map(lambda value: json.dumps(value, ensure_ascii=False), na_action="ignore")
    write_csv(rows, results.folder / "results.csv")
    write_csv(summarize(results), results.folder / "summary.csv")
    for name, table in zip(("exponents.csv", "other_exponents.csv"), exponent_tables(results), strict=True):
        if table.empty:
            (results.folder / name).unlink(missing_ok=True)
        else:
            write_csv(table, results.folder / name)


def exported_rows(results: Results) -> pd.DataFrame:
    return results.rows.drop(columns=[name for name, measure in MEASURES.items() if not measure.exported])


def exponent_tables(results: Results) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The exponents of solve time, and those of the other costs."""
    exponents = fit_exponents(results)
    solving = exponents["measure"] == "solve_seconds"
    return exponents[solving], exponents[~solving]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write atomically, with an apostrophe before any text that a spreadsheet would take for a formula."""
    texts = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    guarded = table.assign(**{name: _as_text(table[name]) for name in texts})
    with replacing(path) as temporary:
        guarded.to_csv(temporary, index=False, lineterminator="\n", errors="backslashreplace")


def _as_text(column: pd.Series) -> pd.Series:
    return column.map({value: _guard(value) for value in column.dropna().unique()})


def _guard(value: object) -> object:
    if not isinstance(value, str):
        return value
    # Before Python 3.13 the csv module leaves a lone carriage return unquoted, and it would start a new row.
    value = value.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
