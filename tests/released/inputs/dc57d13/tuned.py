"""A user's file that imports another."""

from my_methods import Centroids


class Shrunken(Centroids):
    """Moves each class's mean towards the mean of all rows."""

    def __init__(self, shrinkage=0):
        super().__init__()
        self.shrinkage = shrinkage

    def fit(self, X, y):
        super().fit(X, y)
        self.means += self.shrinkage * (X.mean(axis=0) - self.means)
        return self
