"""The robust paper's Table 2: accuracy against the share of the kernel's trace that is kept."""

from collections.abc import Iterator

from marginbench._outputs.html.blocks import Section
from marginbench._outputs.studies.robust_tables import RobustTable
from marginbench._store.results import Results

TITLE = "The robust paper's Table 2: accuracy against R_a"


def sections(results: Results) -> Iterator[Section]:
    return RobustTable(results, "r_a").sections()
