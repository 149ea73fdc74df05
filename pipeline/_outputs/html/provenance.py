"""The report's account of what was run and where: progress, data, versions, hardware and config."""

import yaml

from marginbench._analysis.diagnostics import failed_inner_solves
from marginbench._analysis.labels import groups, text
from marginbench._analysis.setups import SETUP
from marginbench._analysis.summary import FAILURES, STATUSES, summarize
from marginbench._outputs import cells
from marginbench._outputs.caveats import single_columns
from marginbench._outputs.html.figures import Section
from marginbench._outputs.text_table import MOST_ROWS, Table, only_first
from marginbench._store.recorded import as_sweep_file
from marginbench._store.results import Results
from marginbench.tasks._common.nested import with_texts
from marginbench.tasks._common.secrets import redact
from marginbench.tasks._common.wording import counted, listing

_SOFTWARE_HEADINGS = {"python": "Python", "blas": "BLAS", "libraries": "libraries", "timing_method": "timing method"}


def progress_sentences(results: Results) -> list[str]:
    """The report's first lines: how much has run, and how it ended."""
    summary = summarize(results)
    planned, recorded = int(summary["planned"].sum()), int(summary["recorded"].sum())
    if not recorded:
        return [f"Nothing has an outcome yet, of {counted(planned, 'planned fold-solve')}."]
    counts = summary[list(STATUSES)].sum()
    ran = f"All {planned:,}" if recorded >= planned else f"The sweep is unfinished. {recorded:,} of {planned:,}"
    lines = [f"{ran} fold-solves have an outcome: {cells.outcomes(counts)}."]
    if len(inner := failed_inner_solves(results)["status"]):
        lines.append(f"Of the inner solves, {cells.outcomes(inner.value_counts())}.")
    if not summary["models"].any():
        causes = " The causes are under Failures." if counts[list(FAILURES)].any() else ""
        lines.append(f"No fold-solve gave a model.{causes}")
    return lines


def provenance_section(results: Results) -> Section:
    tables = [_datasets(results), _hardware(results), _versions(results)]
    return Section(title="Data, hardware and versions", blocks=[table for table in tables if table.rows])


def config_text(results: Results) -> str:
    """The config as config.yaml has it. Reports get passed around, so whatever looks like a secret is hidden."""
    shown = with_texts(as_sweep_file(results.config), redact)
    return yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _datasets(results: Results) -> Table:
    metric, columns = single_columns(results)
    alone = {
        dataset: f"{text(name)}: {metric.title} {cells.score(score, metric)}{cells.unit(metric)}"
        for dataset, (name, score) in columns.items()
    }
    rows = [
        {
            "dataset": text(name),
            "rows": text(about.get("rows")),
            "features": text(about.get("features")),
            "classes": str(len(about.get("class_names") or ()) or ""),
            "best single column": alone.get(name, ""),
            "digest": text(about.get("digest"))[:12],
            "source": text(about.get("source")),
            "notes": text(listing(about.get("notes") or (), most=10)),
        }
        for name, about in list(results.datasets.items())[:MOST_ROWS]
    ]
    caption = "The datasets." + only_first(MOST_ROWS, len(results.datasets), "datasets")
    words = ("dataset", "best single column", "digest", "source", "notes")
    return Table(name="datasets", caption=caption, rows=rows, words=words)


def _hardware(results: Results) -> Table:
    ran = results.table.loc[results.table["cpu"].notna(), [*SETUP, "host", "threads", "version"]]
    rows = [
        {
            "processor": text(part["cpu"].iloc[0]),
            "hosts": text(listing(part["host"].dropna().unique())),
            "threads per solve": listing(part["threads"].dropna().unique()),
            "marginbench": listing(part["version"].dropna().unique()),
            **{heading: text(part[name].iloc[0]) for name, heading in _SOFTWARE_HEADINGS.items()},
            "fold-solves": f"{len(part):,}",
        }
        for part in groups(ran, SETUP)
    ]
    caption = "Where the fold-solves ran. Times compare only within one row of this table."
    return Table(name="hardware", caption=caption, rows=rows, words=("processor", "hosts", "BLAS", "libraries"))


def _versions(results: Results) -> Table:
    machine = {name: value for name, value in results.environment.items() if name not in ("versions", "revisions")}
    facts = {**machine, **results.environment.get("versions", {})}
    rows = [{"driver": text(name), "value": text(value)} for name, value in facts.items()]
    return Table(
        name="versions", caption="The latest driver's machine and packages.", rows=rows, words=("driver", "value")
    )
