"""Filling in a study's template, which gives one Markdown page with its figures.

Whatever a template prints with ``{{ }}`` is escaped, so that users' text stays text; a table or a plot is laid out.
``{% call table(rows) %}`` gives rows a caption. A paragraph that the template wraps is one line on the page.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from marginbench._analysis.labels import text
from marginbench._outputs import cells
from marginbench._outputs.caveats import Topic, caveats
from marginbench._outputs.html.figures import Plot, plotting, save
from marginbench._outputs.html.provenance import progress_sentences
from marginbench._outputs.studies import (
    baselines,
    combination,
    complexity,
    mkl_accuracy,
    robust_readings,
    robust_tables,
    robustness,
)
from marginbench._outputs.studies.command import command
from marginbench._outputs.studies.paired import points
from marginbench._outputs.text_table import Table, as_markdown
from marginbench._store.outputs import write_output, writing_output
from marginbench._store.results import Results
from marginbench.tasks._common.checks import one_of
from marginbench.tasks._common.wording import counted, listing
from marginbench.tasks._worker.software import NUMERICAL_LIBRARIES

# What each study's template shows. It is empty if the sweep lacks what the study needs, and the page then says so.
STUDIES: dict[str, Callable[[Results], dict[str, Any]]] = {
    "baselines": baselines.content,
    "complexity": complexity.content,
    "mfeat": partial(combination.content, by_class=False),
    "mkl_accuracy": mkl_accuracy.content,
    "protein": partial(combination.content, by_class=True),
    "robust_readings": robust_readings.content,
    "robust_table2": partial(robust_tables.content, axis="r_a"),
    "robust_table3": partial(robust_tables.content, axis="noise"),
    "robustness": robustness.content,
}
_FILTERS: dict[str, Callable[..., str]] = {
    "counted": counted,
    "each": lambda values, form, separator=", ": separator.join(form.format(*item) for item in values.items()),
    "legend": cells.legend,
    "listing": lambda values, most=6: listing(map(text, values), most),
    "marks": cells.marks,
    "number": cells.number,
    "points": points,
}
_BREAK_IN_A_PARAGRAPH = re.compile(r"(?<=\S) *\n(?![\n|]|- ) *")
_EMPTY_SECTION = re.compile(r"^## .*\n+(?=## )", re.MULTILINE)


def write_document(study: str, results: Results, path: Path) -> Table | None:
    """Write the page, with its figures under ``figures`` beside it, and return its first table."""
    one_of(*STUDIES)("study", study)
    tables: list[Table] = []
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        finalize=partial(_markdown, page=path),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= _FILTERS
    with plotting():
        content = STUDIES[study](results)
        page = templates.get_template(f"{study}.md.jinja").render(
            _shared_content(results) | content, has_content=bool(content), table=partial(_captioned_table, tables)
        )
    page = _EMPTY_SECTION.sub("", _BREAK_IN_A_PARAGRAPH.sub(" ", page))
    write_output(path, re.sub(r"\n{3,}", "\n\n", page).strip() + "\n")
    return tables[0] if tables else None


def _shared_content(results: Results) -> dict[str, Any]:
    """What every template may show. It has no host names, since these pages get published."""
    versions = results.environment.get("versions", {})
    return {
        "command": command(results.config),
        "progress": progress_sentences(results)[0],
        "config": results.config,
        "datasets": results.datasets,
        "caveats": partial(caveats, results, most=None),
        "Topic": Topic,
        "zip": zip,
        "cpus": list(results.rows["cpu"].dropna().unique()),
        "threads": list(results.rows["threads"].dropna().unique()),
        "driver": results.environment,
        "versions": {name: versions[name] for name in versions if name in ("marginbench", *NUMERICAL_LIBRARIES)},
    }


def _markdown(value: Any, page: Path) -> str:
    """A value that a template prints, as Markdown. A plot is saved beside the page."""
    if isinstance(value, Table):
        return f"{value.markdown()}\n"
    if isinstance(value, Plot):
        link = f"figures/{page.stem}_{value.name}.png"
        with writing_output(page.parent / link) as temporary:
            caption = value.caption + save(value.figure, temporary, "png")
        return f"![{value.name.replace('_', ' ')}]({link})\n\n{as_markdown(caption)}\n"
    return str(value) if hasattr(value, "__html__") else as_markdown(value)  # the filter `safe` marks it so


def _captioned_table(tables: list[Table], rows: list[dict[str, str]], caller: Callable[[], str]) -> str:
    """The rows as Markdown, above the body of the template's ``call``. The table is also added to ``tables``."""
    if not rows:
        return ""
    # A column is aligned left unless one of its cells starts with a number.
    words = [name for name in rows[0] if not any(re.match(r"[<>=+-]*\d", row[name]) for row in rows)]
    table, caption = Table(name="study", caption="", rows=rows, words=words), " ".join(caller().split())
    tables.append(replace(table, caption=caption))
    return f"{table.markdown()}{caption}\n\n"
