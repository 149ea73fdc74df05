import numpy as np
import pytest
from sklearn import metrics

from marginbench._outputs.studies.combination import class_scores


@pytest.mark.parametrize("seed", range(5))
def test_class_scores_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    # Class 3 is never predicted, and class 4 never occurs.
    truth, guesses = rng.integers(4, size=60), rng.integers(3, size=60)
    folds = [[[true, guess, 1] for true, guess in zip(truth[at::2], guesses[at::2], strict=True)] for at in (0, 1)]
    scores = class_scores(folds, list("abcde"))
    for label in range(4):
        wanted = [
            score(truth == label, guesses == label)
            for score in (metrics.recall_score, metrics.f1_score, metrics.matthews_corrcoef)
        ]
        assert scores.iloc[label].tolist() == pytest.approx(wanted)
    assert scores.iloc[4].isna().all()


@pytest.fixture
def proteins(tmp_path):
    folder = tmp_path / "private" / "sites"
    folder.mkdir(parents=True)
    for name, residues in (("a[x]b", "ACD"), ("c", "EFG")):
        (folder / f"{name}.fasta").write_text("".join(f">{n}\n{residues * (n + 3)}\n" for n in range(8)))
    return ["experiment=protein", f"datasets=['{folder.as_posix()}']", "folds=2"]


def combining(row):
    if row["n_kernels"] == 1:
        accuracy = 0.6 if (row["kernel"], row["c"]) == ("spectrum_xx_first60_variance", 10) else 0.5
        # A better mean, but over only one fold.
        if row["kernel"] == "spectrum_x_whole_variance":
            return {"status": "timeout"} if row["fold"] else {"accuracy": 1.0, "confusion": [[0, 0, 8]]}
    else:
        accuracy = {1: 0.9, 2: 0.8, 1e6: 0.75, None: 0.7}[row["norm"]]
    confusion = [[0, 0, 3], [0, 1, 1], [1, 1, 4]]
    return {"accuracy": accuracy, "c": row["c"] or 0.1, "confusion": confusion, "kernel_weights": {"p": 0.6, "q": 0.2}}


@pytest.mark.slow
def test_learned_weights_meet_the_sum_the_mean_and_the_best_single_kernel(results_of, page_of, proteins, tmp_path):
    page, rows = page_of(results_of(proteins, combining), render=True)
    assert [(row["weights"], row["accuracy, %"][:4], row["C (folds)"]) for row in rows] == [
        *[("learned norm=1", "90.0", "0.1 (2)"), ("learned norm=2", "80.0", "0.1 (2)"), ("sum", "75.0", "0.1 (2)")],
        *[("mean svc", "70.0", "0.1 (2)"), ("best single", "60.0", "10")],
    ]
    assert "+15.0 against sum (significantly better)" in page
    assert "spectrum_xx_first60_variance. It was picked from 63" in page
    assert "most to p 75%, q 25%" in page
    assert "75 / 86 / 77" in page
    assert r"a\[x\]b" in page
    assert "not available" in page
    assert "MultiLoc" not in page
    assert "private" not in page
    assert (tmp_path / "figures" / "protein_weights_1.png").read_bytes().startswith(b"\x89PNG")


def test_a_sample_is_not_compared_with_the_published_accuracy(results_of, page_of):
    def outcome(row):
        return {"accuracy": 0.9 if row["family"] == "mkl" else 0.95, "c": 4096, "selected": {"c": 4096}}

    arguments = ["experiment=mkl_accuracy", "datasets=[iris,{name:wine,rows:90},ecoli]", "repeats=2"]
    page, rows = page_of(results_of(arguments, outcome))
    assert [(row["dataset"], row["splits"], row["published l1"]) for row in rows] == [
        *[("iris", "2", "95.40"), ("wine (90 rows)", "2", "98.61"), ("ecoli", "2", "")]
    ]
    assert "in points: iris -5.4." in page
    assert "ahead of mean svc on 0 of 3 datasets: significantly worse on 3" in page
    assert "keeps choosing c=4096, the largest value in its grid" in page
    assert "; 10 inner folds." in page


def test_a_dataset_with_a_smaller_search_is_named(results_of, page_of):
    arguments = ["experiment=mkl_accuracy", "datasets=[iris,wine]", "+per_dataset.wine={c:[1,4096],inner_folds:2}"]
    page, _ = page_of(results_of([*arguments, "repeats=2"], lambda _: {"c": 4096}))
    assert "10 inner folds, but 2 on wine." in page
    assert "mean svc on wine, inner cross-validation on the training part chose among c=1, 4096." in page
