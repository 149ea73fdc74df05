"""What went wrong: collapsed models, and each fold-solve that failed or missed its tolerance, with how to rerun it."""

import os
import shlex
import subprocess
from pathlib import Path

import pandas as pd

from marginbench._analysis.diagnostics import distinct_models, failed_inner_solves
from marginbench._analysis.labels import SOLVER_LABELS, method, text, varying
from marginbench._analysis.summary import FAILURES
from marginbench._outputs.annotations import collapse_symptoms
from marginbench._outputs.html.figures import Section
from marginbench._outputs.shortening import shortened
from marginbench._outputs.text_table import MOST_ROWS, Table, only_first
from marginbench._store.inner_solves import NO_SCORE, NO_WORST_CASE
from marginbench._store.results import Results

_MOST_SHOWN = 2000
_MOST_TRACEBACKS = 100
_MOST_CHARACTERS = 600
_MOST_TRACEBACK_CHARACTERS = 12_000


def collapse_section(results: Results) -> Section:
    section, models, symptoms = Section(title="Collapsed models"), distinct_models(results), collapse_symptoms(results)
    if len(collapsed := models[models["configuration"].isin(symptoms)]):
        names = varying(models)
        lines = [
            {"dataset": text(row["dataset"]), "method": method(row, names), "the model": symptoms[row["configuration"]]}
            for row in collapsed.head(MOST_ROWS).to_dict("records")
        ]
        caption = "What to change is at the top of the report, and under collapse_note in summary.csv."
        caption += only_first(MOST_ROWS, len(collapsed), "configurations")
        section.blocks.append(Table(name="collapsed", caption=caption, rows=lines, words=list(lines[0])))
    return section


def rerun_command(folder: Path, key: str) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["marginbench", "rerun", str(folder), key])


def failure_table(results: Results) -> pd.DataFrame:
    """Every failure, worst status first. Within a status, the first failure with each message comes first.

    Those of inner solves have an ``inner_fold`` and a ``candidate``.
    """
    statuses = [*reversed(FAILURES), NO_SCORE, NO_WORST_CASE, "inaccurate"]
    labels = ["dataset", "formulation", *dict.fromkeys(["solver", *varying(results.configurations)])]
    columns = ["key", "status", *labels, "repeat", "fold", "message", "traceback"]
    failed = results.table.loc[results.table["status"].isin(statuses), columns]
    inner = failed_inner_solves(results).drop(columns=["dataset", *SOLVER_LABELS])
    # The configuration's labels, since a row's hold the candidate that was chosen and not the one that failed.
    named = results.configurations[["configuration", *labels]]
    inner = inner[inner["status"].isin(statuses)].merge(named, on="configuration").drop(columns="configuration")
    failed = pd.concat([failed.astype(object), inner.astype(object)], ignore_index=True)
    order = pd.DataFrame(
        {
            "repeat": failed.groupby(["status", "message"], dropna=False).cumcount().clip(upper=1),
            "status": failed["status"].map(statuses.index),
        }
    )
    table = failed.loc[order.sort_values(["status", "repeat"], kind="stable").index]
    folder = Path(os.path.abspath(results.folder))
    if folder.is_relative_to(Path.cwd()):  # so that the commands also work in a copy of the project
        folder = folder.relative_to(Path.cwd())
    table.insert(len(columns), "command", [rerun_command(folder, key) if text(key) else "" for key in table["key"]])
    return table


def shown_failures(table: pd.DataFrame) -> list[dict[str, str]]:
    """The first rows of ``failure_table``, cut to a size that a page can hold, with each traceback once."""
    apart = ("key", "status", "formulation", "message", "traceback", "command", "candidate")
    names = [name for name in table if name not in apart]
    table = table.head(_MOST_SHOWN)
    first = table["traceback"].notna() & ~table["traceback"].duplicated()
    table = table.assign(traceback=table["traceback"].where(first & (first.cumsum() <= _MOST_TRACEBACKS), ""))
    return [
        {
            "status": row["status"],
            "where": method(row, names) + (f", candidate {text(row['candidate'])}" if text(row["candidate"]) else ""),
            "cause": shortened(text(row["message"]), _MOST_CHARACTERS),
            "command": row["command"],
            "traceback": shortened(row["traceback"], _MOST_TRACEBACK_CHARACTERS),
        }
        for row in table.to_dict("records")
    ]
