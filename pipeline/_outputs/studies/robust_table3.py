"""The robust paper's Table 3: accuracy against the level of noise."""

from collections.abc import Iterator

from marginbench._outputs.html.blocks import Section
from marginbench._outputs.studies.robust_tables import RobustTable
from marginbench._store.results import Results

TITLE = "The robust paper's Table 3: accuracy against noise"


def sections(results: Results) -> Iterator[Section]:
    return RobustTable(results, "noise").sections()
