"""A sweep on sparse features gives the rows that it gives on the same features as dense ones."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file


@pytest.fixture
def words(lab):
    rng, y = np.random.default_rng(0), np.arange(60) % 3
    X = rng.poisson(0.2 + 0.6 * (np.arange(30) % 3 == y[:, None])) * rng.uniform(1, 2, (60, 30)).round(2)
    X[:, 0] = 1.7e9 + rng.integers(20, size=60)  # a time in seconds
    dump_svmlight_file(X, y, str(lab.folder / "words.svm"), zero_based=False)
    return X, y


def entry(stays_sparse):
    return {"name": str(stays_sparse), "path": "words.svm", "sparse": stays_sparse, "keep": ["1"]}


@pytest.mark.slow
def test_it_gives_the_dense_result(lab, words):
    neighbours = {"name": "neighbours", "_target_": "sklearn.neighbors.KNeighborsClassifier"}
    libsvm = {"name": "libsvm", "_target_": "sklearn.svm.SVC", "gamma": 0.1}
    formulations = ["robust_ipm", "mkl_newton", "svc", neighbours, libsvm]
    kernels = ["rbf_bank", "linear", {"name": "cubic", "type": "poly", "normalize": "cosine"}]
    keys = {"formulations": formulations, "kernels": kernels, "radius": 0.05, "r_a": [1, 0.9], "tol": 1e-7}
    assert lab("run", lab.sweep(datasets=[entry(True), entry(False)], **keys)).status == 0
    rows = lab.table().sort_values(["formulation", "kernel", "r_a", "fold"])
    ours, dense = rows[rows["dataset"]], rows[~rows["dataset"]]
    assert len(ours) == 2 * (3 * 3 * 2 + 2) and set(ours["status"]) == {"solved", "uncertified"}
    for column in ("objective", "components", "r_t", "accuracy"):
        np.testing.assert_allclose(ours[column], dense[column], rtol=1e-6)


@pytest.mark.slow
def test_its_model_takes_sparse_or_dense_rows_and_an_attack_says_what_it_needs(lab, words):
    sweep = lab.sweep(datasets=[entry(True)], formulations=["mkl_newton"], attack_radius=0.01, refit=True)
    assert lab("run", sweep).status == 0
    (X, y), model, rows = words, pickle.loads((lab.folder / "out/model.pkl").read_bytes()), lab.table()
    assert model.predict(X).tolist() == model.predict(sparse.csr_matrix(X)).tolist()
    assert np.mean(model.predict(X).astype(float) == y) > 0.9
    assert rows["attacked_accuracy"].isna().all() and rows["why_empty"].str.contains("needs dense rows").all()
    assert (rows["certified_accuracy"] > 0.3).all()


def test_noise_is_refused_before_any_solve(lab, words):
    ran = lab("plan", lab.sweep(datasets=[entry(True)], noise=0.1))
    assert ran.status != 0 and "noise needs dense rows" in ran.err
