"""The robust paper's Table 2: accuracy against the share of the kernel's trace that is kept."""

from collections.abc import Iterator

from marginbench._outputs.html.blocks import Section
from marginbench._outputs.studies.robust_paper import BACKGROUND
from marginbench._outputs.studies.robust_tables import RobustTable
from marginbench._store.results import Results

TITLE = "Zhong and Fukushima's Table 2: accuracy against R_a"
INTRODUCTION = BACKGROUND + (
    " Their Table 2 compares the two at noise 0.3 for several values of R_a, and this page repeats it."
)


def sections(results: Results) -> Iterator[Section]:
    return RobustTable(results, "r_a").sections()
