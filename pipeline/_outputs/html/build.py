"""``report.html``, with its tables as LaTeX and Markdown and its figures as PDF."""

import base64
import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from marginbench._analysis.comparisons import competitors, paired_comparisons
from marginbench._outputs.annotations import shown_summary
from marginbench._outputs.caveats import caveats
from marginbench._outputs.html.accuracy import accuracy_section
from marginbench._outputs.html.failures import collapse_section, failure_table, shown_failures
from marginbench._outputs.html.figures import Palette, Plot, Section, plotting, save
from marginbench._outputs.html.latex import as_latex
from marginbench._outputs.html.paper_tables import paper_section
from marginbench._outputs.html.provenance import config_text, progress_sentences, provenance_section
from marginbench._outputs.html.reliability import reliability_plot
from marginbench._outputs.html.scaling import scaling_section
from marginbench._outputs.html.significance import best_section, significance_section
from marginbench._outputs.html.solvers import solvers_section
from marginbench._outputs.html.speed import speed_section
from marginbench._outputs.html.tuning import tuning_section
from marginbench._outputs.html.worst_case import worst_case_section
from marginbench._outputs.stamps import MANIFEST
from marginbench._outputs.tables import write_csv
from marginbench._outputs.text_table import Bold, Table
from marginbench._store.files import write_text
from marginbench._store.outputs import remove_output, write_output, writing_output
from marginbench._store.results import Results

_MOST_ACROSS = 8  # methods side by side, which is as many as the page has room for
_FOLDERS = ("tables", "figures")
# MLflow shows the page in a sandboxed frame, where a link cannot lead even to a part of the same page. This is the
# page's only script, and its security policy allows no other.
_FOLLOW_LINKS = (
    "const link = event.target.closest('a'); if (link && window !== top) "
    "{ event.preventDefault(); document.getElementById(link.hash.slice(1)).scrollIntoView(); }"
)


def write_report(results: Results) -> Path:
    """Write the report of a sweep in any state, and return its path."""
    folder = results.folder
    with plotting():
        best, *sections = _sections(results)
        blocks = [block for section in (best, *sections) for block in section.blocks]
        written = [name for block in blocks for name in _export(block, folder)]
        images = {block.name: _images(block) for block in blocks if isinstance(block, Plot)}
    failures = failure_table(results)
    if len(failures):
        written.append("tables/failures.csv")
        write_csv(failures.drop(columns="traceback"), folder / written[-1])
    page = _page(
        name=folder.resolve().name,
        progress=" ".join(progress_sentences(results)),
        best=best,
        caveats=caveats(results),
        findings=[line for section in sections for line in section.findings],
        sections=[section for section in sections if section.blocks],
        images=images,
        failures=shown_failures(failures),
        failure_count=len(failures),
        config=config_text(results),
    )
    write_output(folder / "report.html", page)
    _remove_stale(folder, written)
    return folder / "report.html"


def _sections(results: Results) -> list[Section]:
    """The answer, and then the sections of details."""
    summary, rows, metric = shown_summary(results), results.table, results.metric
    palette, grid = Palette(summary["formulation"]), summary[summary["axis"].isna()]
    compared = competitors(results)
    paired = list(paired_comparisons(compared, rows, metric, results.equivalence))
    return [
        best_section(results, compared, paired),
        paper_section(results, compared, paired),
        significance_section(results, compared, paired, palette),
        accuracy_section(grid, palette, metric, reliability_plot(compared, rows, palette)),
        tuning_section(results, palette),
        worst_case_section(grid, palette),
        speed_section(results, palette),
        scaling_section(results, palette),
        solvers_section(grid, rows, palette),
        provenance_section(results),
        collapse_section(results),
    ]


def _export(block: Table | Plot, folder: Path) -> Iterator[str]:
    """Write a table's or a figure's own files, and yield their names."""
    if isinstance(block, Table):
        for suffix, content in (("tex", as_latex(block)), ("md", block.markdown())):
            write_output(folder / (name := f"tables/{block.name}.{suffix}"), content)
            yield name
        return
    with writing_output(folder / (name := f"figures/{block.name}.pdf")) as temporary:
        block.caption += save(block.figure, temporary, "pdf")
    yield name
    if block.points is not None:
        write_csv(block.points, folder / (name := f"tables/{block.name}.csv"))
        yield name


def _images(plot: Plot) -> dict[str, str]:
    """The figure as a ``data:`` address for each kind of screen.

    As images and not inline, figures cannot clash over ids or run anything.
    """
    wide = _image(plot)
    plot.figure.arrange(for_phone=True)
    return {"wide": wide, "phone": _image(plot)}


def _image(plot: Plot) -> str:
    svg = io.BytesIO()
    save(plot.figure, svg, "svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode("ascii")


def _page(**content: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("marginbench._outputs.html", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["bold"] = lambda cell: isinstance(cell, Bold)
    templates.globals["fits_across"] = lambda columns: len(columns) - 1 <= _MOST_ACROSS
    digest = base64.b64encode(hashlib.sha256(_FOLLOW_LINKS.encode()).digest()).decode("ascii")
    return templates.get_template("report.html.jinja").render(script=_FOLLOW_LINKS, script_digest=digest, **content)


def _remove_stale(folder: Path, written: list[str]) -> None:
    manifest = folder / MANIFEST
    stale = set(manifest.read_text(encoding="utf-8").splitlines()) - set(written) if manifest.exists() else set()
    present = {f"{name}/{path.name}": path for name in _FOLDERS for path in (folder / name).glob("*")}
    held = [name for name, path in present.items() if name in stale and not remove_output(path)]
    write_text(manifest, "\n".join([*written, *held]))
