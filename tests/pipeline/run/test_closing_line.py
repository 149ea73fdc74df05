"""The counts that end a run read the same whichever solve ended first."""

from itertools import permutations

from marginbench._outputs.cells import status_counts
from marginbench.tasks._families._base.solution import Status


def test_statuses_go_by_count_and_then_by_name():
    counts = [(Status.UNCERTIFIED, 6), (Status.ERROR, 6), (Status.SOLVED, 1200), (Status.CRASHED, 1)]
    lines = {status_counts(dict(order)) for order in permutations(counts)}
    assert lines == {"1,200 solved, 6 error, 6 uncertified, 1 crashed"}
