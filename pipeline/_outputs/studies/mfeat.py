"""Several views of the same rows, with a kernel for each."""

from collections.abc import Iterator

from marginbench._outputs.html.blocks import Section
from marginbench._outputs.studies.combination import combination_sections
from marginbench._store.results import Results

TITLE = "Combining views: learned weights against the mean and the best single view"
INTRODUCTION = (
    "A view is one set of features that describes the examples, and each view gets a kernel. Multiple kernel learning "
    "learns a weight for each kernel, and this page asks whether that beats equal weights, or the best view alone."
)
_CREDIT = (
    "mfeat holds six views of the same handwritten digits, from M. van Breukelen and others, Kybernetika 34(4), 1998, "
    "as mvlearn distributes them."
)


def sections(results: Results) -> Iterator[Section]:
    return combination_sections(results, by_class=False, remarks=[_CREDIT] if "mfeat" in results.datasets else [])
