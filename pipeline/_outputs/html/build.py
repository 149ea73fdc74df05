"""``report.html``, with its tables as LaTeX and Markdown and its figures as PDF."""

import base64
import io
from pathlib import Path

import jinja2

from marginbench._analysis.caveats import caveats
from marginbench._analysis.summary import once_for_all_attacks, outdated_warnings, summarize_for_metric
from marginbench._outputs.html.accuracy import accuracy_section
from marginbench._outputs.html.blocks import Plot, Section, Table
from marginbench._outputs.html.failures import failure_table, shown_failures
from marginbench._outputs.html.provenance import config_text, progress, provenance_section
from marginbench._outputs.html.scaling import scaling_section
from marginbench._outputs.html.significance import significance_section
from marginbench._outputs.html.solvers import solvers_section
from marginbench._outputs.html.speed import speed_section
from marginbench._outputs.html.style import Palette, plotting, save
from marginbench._outputs.html.worst_case import worst_case_section
from marginbench._outputs.tables import write_csv
from marginbench._store.files import write_text
from marginbench._store.outputs import remove_output, write_output, writing_output
from marginbench._store.results import Results

_FOLDERS = ("tables", "figures")
# What the last report wrote. Only those files are ever removed: the folders may also hold the user's own.
_MANIFEST = ".report-files"


def write_report(results: Results) -> Path:
    """Write the report of a sweep in any state, and return its path."""
    folder, summary = results.folder, summarize_for_metric(results)
    palette = Palette(summary["formulation"])
    grid = summary[summary["axis"].isna()]
    with plotting():
        sections = [
            accuracy_section(grid, palette, results.metric),
            worst_case := worst_case_section(grid, palette),
            significance_section(once_for_all_attacks(grid, results.metric), results.table, palette, results.metric),
            speed_section(summary, results.table, palette),
            scaling_section(results, palette),
            solvers_section(grid, results.table, palette),
            provenance_section(results),
        ]
        findings = [
            line for section in sections if section.blocks or section is worst_case for line in section.findings
        ]
        sections = [section for section in sections if section.blocks]
        written = _export(sections, folder)
        images = {block.name: _image(block) for own in sections for block in own.blocks if isinstance(block, Plot)}
    failures = failure_table(results)
    if len(failures):
        written.append("tables/failures.csv")
        write_csv(failures.drop(columns="traceback"), folder / written[-1])
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("marginbench._outputs.html", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html.jinja").render(
        name=folder.resolve().name,
        findings=[
            *progress(summary),
            *outdated_warnings(results),
            *caveats(results, summary),
            *findings,
        ],
        sections=sections,
        images=images,
        failures=shown_failures(failures),
        failure_count=len(failures),
        config=config_text(results),
    )
    write_output(folder / "report.html", page)
    _remove_stale(folder, written)
    return folder / "report.html"


def _export(sections: list[Section], folder: Path) -> list[str]:
    written = []
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Table):
            for suffix, content in (("tex", block.latex()), ("md", block.markdown())):
                written.append(f"tables/{block.name}.{suffix}")
                write_output(folder / written[-1], content)
        else:
            written.append(f"figures/{block.name}.pdf")
            with writing_output(folder / written[-1]) as temporary:
                save(block.figure, temporary, "pdf")
            if block.points is not None:
                written.append(f"tables/{block.name}.csv")
                write_csv(block.points, folder / written[-1])
    return written


def _image(plot: Plot) -> str:
    """As an image and not inline, so that figures cannot clash over ids or run anything."""
    svg = io.BytesIO()
    save(plot.figure, svg, "svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode("ascii")


def _remove_stale(folder: Path, written: list[str]) -> None:
    manifest = folder / _MANIFEST
    stale = set(manifest.read_text(encoding="utf-8").splitlines()) - set(written) if manifest.exists() else set()
    present = {f"{name}/{path.name}": path for name in _FOLDERS for path in (folder / name).glob("*")}
    held = [name for name, path in present.items() if name in stale and not remove_output(path)]
    write_text(manifest, "\n".join([*written, *held]))
