"""Where proteins are found in the cell, from kernels on their sequences: Figure 3 of Zien and Ong's slides."""

from collections.abc import Iterator

from marginbench._outputs.html.blocks import Section
from marginbench._outputs.studies.combination import combination_sections
from marginbench._store.results import Results

TITLE = "Protein localisation: learned kernel weights against their sum and the best single kernel"
INTRODUCTION = (
    "The task is to say where in the cell a protein is found, from its sequence. Each kernel counts short motifs in "
    "one part of the sequence. Multiple kernel learning learns a weight for each kernel, and this page asks whether "
    "that beats equal weights, or the best kernel alone."
)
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
