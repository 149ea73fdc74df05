"""The robust paper's Table 3: accuracy against the level of noise."""

from collections.abc import Iterator

from marginbench._outputs.html.blocks import Section
from marginbench._outputs.studies.robust_paper import BACKGROUND
from marginbench._outputs.studies.robust_tables import RobustTable
from marginbench._store.results import Results

TITLE = "Zhong and Fukushima's Table 3: accuracy against noise"
INTRODUCTION = BACKGROUND + (" Their Table 3 compares the two at several levels of noise, and this page repeats it.")


def sections(results: Results) -> Iterator[Section]:
    return RobustTable(results, "noise").sections()
