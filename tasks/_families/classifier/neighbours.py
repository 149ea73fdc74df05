"""The baseline ``knn``."""

from typing import Any, Self

from sklearn.neighbors import KNeighborsClassifier


class NearestNeighbours(KNeighborsClassifier):
    """scikit-learn's, but it takes all the training rows if ``n_neighbors`` is more, so one range suits any table."""

    n_neighbors: int

    def fit(self, X: Any, y: Any) -> Self:
        self.n_neighbors = min(self.n_neighbors, len(y))
        return super().fit(X, y)
