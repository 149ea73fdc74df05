"""The slides' Figure 3: where proteins are found in the cell, from kernels on their sequences."""

from collections.abc import Iterator

from marginbench._outputs.html.blocks import Section
from marginbench._outputs.studies.combination import combination_sections
from marginbench._store.results import Results

TITLE = "Protein localisation: the slides' Figure 3"
_UNAVAILABLE = (
    'This follows Figure 3 of the slides on A. Zien and C. S. Ong, "Multiclass Multiple Kernel Learning". Their data '
    "and the heights of their bars are not available to us, so no figure here can be set beside theirs."
)
_CREDIT = (
    "multiloc is the homology-reduced set behind the MultiLoc predictor, from KohlbacherLab/MultiLoc2. Cite Blum, "
    "Briesemeister and Kohlbacher, BMC Bioinformatics 10:274, 2009. Only the sequences are used, never the headers."
)


def sections(results: Results) -> Iterator[Section]:
    remarks = [_UNAVAILABLE, _CREDIT] if "multiloc" in results.datasets else [_UNAVAILABLE]
    return combination_sections(results, by_class=True, remarks=remarks)
