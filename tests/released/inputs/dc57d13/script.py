"""Classifiers in a script, for their keys. They use no library, whose version would enter those."""

import enum
import functools
from dataclasses import dataclass

LABELS = {"first": 0, "others": {1, 2}}


def factorial(n):
    return n * factorial(n - 1) if n else 1


@functools.cache
def label():
    return LABELS["first"]


class Side(enum.Enum):
    LEFT = 0
    RIGHT = 1


class Plain:
    def fit(self, X, y):
        self.label = label()

    def predict(self, X):
        return [label()] * len(X)


class Derived(Plain):
    def fit(self, X, y):
        super().fit(X, y)

    def predict(self, X):
        return super().predict(X)


class Recursive(Plain):
    def fit(self, X, y):
        self.label = factorial(0)

    def predict(self, X):
        return [factorial(1)] * len(X)


@dataclass
class WithEnum(Plain):
    side: int = 0

    def predict(self, X):
        return [Side(self.side).value] * len(X)


class WithModule(Plain):
    def fit(self, X, y):
        import tuned

        self.model = tuned.Shrunken().fit(X, y)
