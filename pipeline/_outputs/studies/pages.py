"""Writing a study's page.

Each study is a module of this package with a ``TITLE``, an ``INTRODUCTION`` and ``sections(results)``.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from marginbench._config.defaults import studies
from marginbench._store.recorded import destination
from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.checks import one_of

if TYPE_CHECKING:
    from rich.console import Console

    from marginbench._outputs.html.blocks import Table
    from marginbench._store.results import Results


@dataclass(frozen=True, kw_only=True)
class StudyPage:
    """A study's Markdown page, and its main table, which is also printed on the console."""

    path: Path
    table: "Table | None" = None

    def show(self, console: "Console") -> None:
        from marginbench._outputs.console import print_table

        if (table := self.table) is not None:
            rows = [[row[name] for name in table.header] for row in table.rows]
            # Headings of two words take two lines, so that numbers keep to one on a narrow console.
            header = [name.replace(" ", "\n", 1) for name in table.header]
            left = sum(name in table.words for name in table.header)
            print_table(console, self.path.stem, header, rows, left=left)
            console.print(table.caption, markup=False)


def write_study(results: "Results") -> StudyPage | None:
    """Write the page of the sweep's study, if it has one, into this user's ``study_output`` or else its folder."""
    if (study := results.config.get("study")) is None:
        return None
    from marginbench._outputs.studies.document import write_document  # matplotlib is slow to import

    one_of(*studies())("study", study)
    path = Path(destination(results.config, results.folder, "study_output") or results.folder) / f"{study}.md"
    parts = (locate(f"marginbench._outputs.studies.{study}.{name}") for name in ("TITLE", "INTRODUCTION", "sections"))
    title, introduction, sections = parts
    return StudyPage(path=path, table=write_document(path, title, introduction, sections, results))
