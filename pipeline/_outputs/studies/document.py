"""A study's sections as one Markdown page with its figures, and where its numbers came from."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from marginbench._analysis.labels import listing
from marginbench._analysis.setups import timing_warnings
from marginbench._analysis.summary import outdated_warnings, summarize
from marginbench._outputs.html.blocks import Plot, Section, Table, as_markdown
from marginbench._outputs.html.fonts import missing_font_warning
from marginbench._outputs.html.provenance import progress
from marginbench._outputs.html.style import plotting, save
from marginbench._outputs.studies.command import command
from marginbench._store.outputs import write_output, writing_output
from marginbench._store.results import Results
from marginbench.tasks._worker.software import NUMERICAL_LIBRARIES

_PACKAGES = ("marginbench", *NUMERICAL_LIBRARIES)


def write_document(
    path: Path, title: str, introduction: str, sections: Callable[[Results], Iterable[Section]], results: Results
) -> Table | None:
    """Write the page, with its figures under ``figures`` beside it, and return its first table."""
    parts = [f"# {title}", as_markdown(introduction), "The latest command on this sweep's folder:"]
    parts.append(f"    {command(results.config)}")
    parts.append(as_markdown(" ".join([progress(summarize(results), results.table)[0], *outdated_warnings(results)])))
    tables = []
    with plotting():
        for section in sections(results):
            blocks = [block for block in section.blocks if isinstance(block, Plot) or block.rows]
            if section.findings or blocks:
                parts += [
                    f"## {as_markdown(section.title)}",
                    "\n".join(f"- {as_markdown(line)}" for line in section.findings),
                ]
            parts += [block.markdown() if isinstance(block, Table) else _figure(block, path) for block in blocks]
            tables += [block for block in blocks if isinstance(block, Table)]
    parts += ["## Hardware and versions", as_markdown(" ".join(_environment(results)))]
    write_output(path, "\n\n".join(part.rstrip() for part in parts if part) + "\n")
    return tables[0] if tables else None


def _figure(plot: Plot, page: Path) -> str:
    link = f"figures/{page.stem}_{plot.name}.png"
    with writing_output(page.parent / link) as temporary:
        missing = save(plot.figure, temporary, "png")
    caption = f"{plot.caption} {missing_font_warning(missing)}" if missing else plot.caption
    return f"![{plot.name.replace('_', ' ')}]({link})\n\n{as_markdown(caption)}"


def _environment(results: Results) -> Iterator[str]:
    """No host names, since these pages get published."""
    driver, rows = results.environment, results.rows
    if rows["cpu"].notna().any():
        threads = listing(rows["threads"].dropna().unique())
        yield f"Solved on {listing(rows['cpu'].dropna().unique())}; threads per solve: {threads}."
    yield from timing_warnings(rows)
    if driver:
        versions = [f"{name} {version}" for name, version in driver["versions"].items() if name in _PACKAGES]
        yield f"Driver: {driver['platform']}, {driver['cores']} cores, {driver['memory_gb']:g} GB."
        yield f"Python {driver['python']}, {', '.join(versions)}."
