"""Published figures stand beside the published data and kernel, whatever those are called, and beside nothing else."""

import pytest


@pytest.mark.parametrize(
    ("override", "figure"),
    [
        ("datasets=[{name:flowers,shipped:iris}]", "88.00"),
        ("kernels=[{name:gauss,type:rbf}]", "88.00"),
        ("datasets=[{name:iris,shipped:ecoli}]", ""),
        ("datasets=[{name:iris,rows:60}]", ""),
        ("kernels=[{name:rbf,type:rbf,columns:[0]}]", ""),
    ],
)
def test_the_robust_papers_figures(results_of, page_of, override, figure):
    arguments = ["experiment=robust_table2", "datasets=[iris]", "r_a=0.99", "repeats=1", "folds=2", override]
    _, (row,) = page_of(results_of(arguments, lambda row: {"components": 3, "r_t": 0.9}))
    assert row.get("paper I", "") == figure


@pytest.mark.slow
def test_the_published_accuracies_of_mkl(results_of, page_of):
    datasets = [
        "{name:iris,drop:[1]}",
        "vowel",
        "{name:mixed,shipped:vowel,groups:false}",
        "{name:few,shipped:glass,rows:100}",
    ]
    arguments = ["experiment=mkl_accuracy", f"datasets=[{','.join(datasets)}]", "repeats=1", "formulations=svc"]
    _, rows = page_of(results_of(arguments, lambda row: {"c": 2}))
    shown = {row["dataset"]: row["published l1"] for row in rows}
    assert shown == {"iris": "", "vowel": "", "mixed": "98.27", "few (100 rows)": "69.07"}
