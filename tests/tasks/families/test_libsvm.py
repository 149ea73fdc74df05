"""The baseline's predictions and scores, against those of scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from marginbench.tasks._families.classifier.libsvm import SVCPredictor


@pytest.mark.parametrize("n_classes", [2, 3, 7])
@pytest.mark.parametrize("seed", range(4))
def test_classes_and_scores_are_scikit_learns(n_classes, seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(8 * n_classes) % n_classes
    train, test = rng.normal(size=(len(labels), 3)), rng.normal(size=(50, 3))
    # On the narrowest kernel every pair ties, since its classes are of one size.
    gamma, weights = (1e9, None) if seed == 0 else (10 ** rng.uniform(-2, 1), rng.uniform(0.1, 3, len(labels)))
    svc = SVC(kernel="precomputed", C=10 ** rng.uniform(-1, 2) if seed else 0.5)
    svc.fit(rbf_kernel(train, gamma=gamma), labels, sample_weight=weights)
    kernel = rbf_kernel(test, train, gamma=gamma)
    classes, scores = SVCPredictor(svc=svc, kernels=None).classes_and_scores(kernel)
    assert classes.tolist() == svc.predict(kernel).tolist()
    found = scores[:, 1] - scores[:, 0] if n_classes == 2 else scores
    np.testing.assert_allclose(found, svc.decision_function(kernel), atol=1e-10)
