"""The robust paper's Table 3: accuracy against the level of noise."""

from collections.abc import Iterator

from marginbench._report.blocks import Section
from marginbench._results import Results
from marginbench._studies.robust_tables import RobustTable

TITLE = "The robust paper's Table 3: accuracy against noise"


def sections(results: Results) -> Iterator[Section]:
    return RobustTable(results, "noise").sections()
