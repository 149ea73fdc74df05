"""The shipped studies by name, and writing one's page."""

from pathlib import Path
from typing import TYPE_CHECKING

from marginbench.tasks._catalog import locate

if TYPE_CHECKING:
    from marginbench._results import Results

# Each is a module of this package with `write(results, folder) -> Path`, imported only when it is needed.
STUDIES = ("complexity", "robust_table2", "robust_table3", "protein", "mkl_accuracy", "mfeat")


def write_study(results: "Results") -> Path | None:
    """Write the page of the sweep's study, if it has one, into ``study_output`` or else the sweep's folder."""
    if (study := results.config.get("study")) is None:
        return None
    folder = Path(results.config.get("study_output") or results.folder)
    folder.mkdir(parents=True, exist_ok=True)
    return locate(f"marginbench._studies.{study}.write")(results, folder)
