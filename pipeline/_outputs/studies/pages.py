"""Writing the page of a sweep's study, and printing its main table."""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from rich.console import Console
from rich.markdown import Markdown

from marginbench._outputs.console import print_table
from marginbench._outputs.text_table import Table
from marginbench._store.recorded import destination
from marginbench._store.results import Results


@dataclass(frozen=True, kw_only=True)
class StudyPage:
    """A study's Markdown page, and its main table, whose caption is Markdown too."""

    path: Path
    table: Table | None

    def show(self, console: Console) -> None:
        if (table := self.table) is not None:
            rows = [[row[name] for name in table.header] for row in table.rows]
            # Headings of two words take two lines, so that numbers keep to one on a narrow console.
            header = [name.replace(" ", "\n", 1) for name in table.header]
            left = len(list(takewhile(lambda name: name in table.words, table.header)))
            print_table(console, self.path.stem, header, rows, left=left)
            console.print(Markdown(table.caption))


def write_study(results: Results) -> StudyPage | None:
    """Write the page of the sweep's study, if it has one, into this user's ``study_output`` or else its folder."""
    if (study := results.config.get("study")) is None:
        return None
    from marginbench._outputs.studies.document import write_document  # matplotlib is slow to import

    path = Path(destination(results.config, results.folder, "study_output") or results.folder) / f"{study}.md"
    return StudyPage(path=path, table=write_document(study, results, path))
