"""The distances between an MKL model's weight vectors, from which certified accuracy is computed."""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.problem import MKLModel, MKLProblem


def pair_distances(problem: MKLProblem, model: MKLModel) -> Floats:
    """|w_i - w_j| for each pair of classes, shape (K, K), in the feature space of the weighted sum of the kernels.

    If the problem holds only the kernels' mean, that has all the weight.
    """
    weights = model.kernel_weights.sum(keepdims=True) if len(problem.kernels) == 1 else model.kernel_weights
    coef = np.asarray(model.dual_coef, dtype=np.float64)
    scores = problem.kernels.weighted_product(weights, coef)
    # Subtracting before multiplying keeps the digits of a small distance between long vectors.
    squares = [np.einsum("iu,iu->u", coef - coef[:, [j]], scores - scores[:, [j]]) for j in range(problem.n_classes)]
    return np.sqrt(np.maximum(squares, 0))
