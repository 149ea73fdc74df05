"""The robust paper's Table 2: accuracy against the share of the kernel's trace that is kept."""

from collections.abc import Iterator

from marginbench._report.blocks import Section
from marginbench._results import Results
from marginbench._studies.robust_tables import RobustTable

TITLE = "The robust paper's Table 2: accuracy against R_a"


def sections(results: Results) -> Iterator[Section]:
    return RobustTable(results, "r_a").sections()
