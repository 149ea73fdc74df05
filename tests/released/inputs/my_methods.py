"""A user's file: two classifiers, a solver for each family, and a kernel function."""

import numpy as np

from marginbench import MKLModel, MKLMultipliers, RobustModel, Solution


class Centroids:
    """Predicts the class whose mean is nearest."""

    def __init__(self, power=2):
        self.power = power

    def fit(self, X, y):
        self.means = np.array([X[y == label].mean(axis=0) for label in range(y.max() + 1)])
        return self

    def predict(self, X):
        return (np.abs(X[:, None] - self.means) ** self.power).sum(axis=2).argmin(axis=1)


class Broken(Centroids):
    """Gives a row with the status ``error``."""

    def fit(self, X, y):
        raise RuntimeError("this classifier never fits")


def kernel_ridge(problem, ridge=1.0):
    """Ridge regression on the mean kernel. Its multipliers are all zero, so it ends ``inaccurate``."""
    kernels = np.asarray(problem.kernels)
    targets = np.eye(problem.n_classes)[problem.labels]
    coef = np.linalg.solve(kernels.mean(axis=0) + ridge * np.eye(len(targets)), targets)
    weights = np.full(len(kernels), 1 / len(kernels))
    model = MKLModel(kernel_weights=weights, dual_coef=coef, intercept=np.zeros(problem.n_classes))
    return Solution(model=model, multipliers=MKLMultipliers(alpha=np.zeros_like(coef)))


def least_squares(problem, tol):
    """Least squares on the components. It gives no multipliers, so it ends ``uncertified``."""
    targets = np.eye(problem.n_classes)[problem.labels]
    weights = np.linalg.lstsq(problem.features, targets)[0].T
    return Solution(model=RobustModel(weights=weights, intercept=np.zeros(problem.n_classes)))


def laplace(X, Y, gamma=0.5):
    return np.exp(-gamma * np.abs(X[:, None] - Y).sum(axis=2))
