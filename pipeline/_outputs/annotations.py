"""The summary and the exponents with their columns of text."""

from marginbench._analysis.exponents import fit_exponents as annotated_exponents  # noqa: F401
from marginbench._analysis.summary import summarize as annotated_summary  # noqa: F401
