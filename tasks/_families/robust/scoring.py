"""The distances between a robust model's weight vectors, which say how fast a move can change a prediction."""

from scipy.spatial.distance import pdist, squareform

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.problem import RobustModel


def pair_distances(model: RobustModel) -> Floats:
    """The |w_i - w_j|, shape (K, K)."""
    return squareform(pdist(model.weights))
