"""What the families have in common: one method, on one prepared fold, in three timed steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._data.preparation import Prepared
from marginbench.tasks._families._base.formulation import solve_certified
from marginbench.tasks._families._base.margins import safe_radius
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.stack import DenseStack
from marginbench.tasks._worker.job import Job, Record

Predictor = Callable[[Examples], Ints]
_TRACE_POINTS = 40


class Trial(ABC):
    """Call ``prepare``, ``solve`` and ``score`` in turn. Each returns its columns of the result.

    A model knows only the classes of its training part, numbered from 0: ``classes`` maps those to the dataset's.
    ``predictor`` is None unless ``solve`` gave a model.
    """

    def __init__(self, job: Job, fold: Prepared, kernels: Callable[[], FittedKernels]) -> None:
        self.job, self.method, self.fold, self._fit_kernels = job, job.method, fold, kernels
        self.classes, self.labels = np.unique(fold.train_labels, return_inverse=True)
        if len(self.classes) < 2:
            raise InputError("this training part holds a single class")
        self.predictor: Predictor | None = None

    @cached_property
    def kernels(self) -> FittedKernels:
        return self._fit_kernels()

    @abstractmethod
    def prepare(self) -> Record: ...

    @abstractmethod
    def solve(self) -> Record: ...

    def score(self) -> Record:
        assert self.predictor is not None
        return self.tally(self.predictor(self.fold.test))

    def tally(self, predicted: Ints) -> Record:
        truth, guesses = self.fold.test_labels, self.classes[predicted]
        width = int(self.classes[-1]) + 1
        pairs, counts = np.unique(truth * width + guesses, return_counts=True)
        return {
            "accuracy": float(np.mean(truth == guesses)),
            "confusion": np.column_stack([*np.divmod(pairs, width), counts]).tolist(),
        }

    def certified(self, scores: Floats, correct: Bools, distances: Floats, weights: Floats) -> Record:
        """The share of test examples that stay correct under any move as large as the noise level."""
        radii = self.feature_radii(self.fold.test, self.job.protocol.noise, weights)
        if radii is None:
            return {}
        safe = safe_radius(scores, scores.argmax(axis=1), distances) > radii
        return {"certified_accuracy": float(np.mean(correct & safe))}

    def feature_radii(self, examples: Examples, radius: float, weights: Floats) -> Floats | None:
        """An input radius in the feature space of a weighted sum of the kernels, if they bound it."""
        radii = self.kernels.radii(examples, radius)
        return None if radii is None else np.sqrt(weights @ radii**2)

    def solve_problem(self, problem: Any) -> tuple[Any, Record]:
        """The model, if the certificate could evaluate one, and the columns that describe the solve."""
        method = self.method
        options = {"solver": method.solver} if method.solver else {}
        if not method.formulation.shipped:
            problem = replace(problem, **{name: _read_only(value) for name, value in vars(problem).items()})
        outcome = solve_certified(method.formulation, problem, tol=method.tol, **options)
        solution, certificate = outcome.solution, outcome.certificate
        steps = np.unique(np.linspace(0, len(solution.trace) - 1, min(len(solution.trace), _TRACE_POINTS)).round())
        record = {
            "status": certificate.status.value,
            "message": "; ".join(filter(None, (certificate.message, solution.message))) or None,
            "objective": _finite(certificate.objective),
            "gap": _finite(certificate.gap),
            "build_seconds": float(solution.build_seconds),
            "solve_seconds": outcome.solve_seconds,
            "certify_seconds": outcome.certify_seconds,
            "trace": [[float(value) for value in solution.trace[int(step)]] for step in steps] or None,
        }
        for name in ("iterations", "attempts", "variables", "nonzeros"):
            record[name] = None if (count := getattr(solution, name)) is None else int(count)
        return solution.model if _usable(solution.model, certificate.objective) else None, record


def _read_only(value: object) -> object:
    """The certificate and later solves read the same arrays, so a user's solver must not be able to change them."""
    if isinstance(value, DenseStack):
        return DenseStack(np.broadcast_to(value.matrices, value.shape))
    return np.broadcast_to(value, value.shape) if isinstance(value, np.ndarray) else value


def _usable(model: object, objective: float | None) -> bool:
    return model is not None and objective is not None and not np.isnan(objective)


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and np.isfinite(value) else None
