"""The values that pass from one step of a fit to the next: training set, built problem, fit and evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families._base.formulation import Method
from marginbench.tasks._families._base.solution import Certificate, Solution, Status
from marginbench.tasks._kernels.fitted import Components, FittedKernels
from marginbench.tasks._kernels.truncated import Truncated

# A fitted model: it gives each example a class, numbered as in the training set.
Predictor = Callable[[Examples], Ints]


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingSet:
    """The examples that a sweep or an estimator fits on.

    Attributes:
        labels: In 0 .. n_classes - 1. Every class occurs.
        class_names: What a sweep's dataset calls each of those classes.
        sample_weight: Positive, shape (n,).
        fitted_kernels: None for a family that uses no kernels.
        groups: Each example's group, if a sweep's dataset has groups.
        sample_radius: Each example's own radius, in place of the axis ``radius``.
        radii_in_feature_space: Whether a radius is already one in the kernel's feature space, as it is when an
            estimator is given precomputed kernels.
        timed: Whether it belongs to a scaling sweep, where the time to build the problem gets an exponent too.
    """

    examples: Examples
    labels: Ints
    n_classes: int
    sample_weight: Floats
    fitted_kernels: FittedKernels | None
    class_names: Sequence[str] = ()
    groups: Ints | None = None
    sample_radius: Floats | None = None
    radii_in_feature_space: bool = False
    timed: bool = False

    @property
    def kernels(self) -> FittedKernels:
        assert self.fitted_kernels is not None, "this family declares no default_kernels"
        return self.fitted_kernels

    def feature_radii(self, examples: Examples, radius: float | Floats, kernel_weights: Floats) -> Floats | None:
        """How far a move of ``radius`` can shift each example in the feature space of a weighted sum of the kernels.

        It is None if a kernel has no such bound.
        """
        if self.radii_in_feature_space:
            return np.full(len(examples), radius)
        radii = self.kernels.radii(examples, radius)
        return None if radii is None else np.sqrt(kernel_weights @ radii**2)


class Untruncated:
    """The basis of a problem on the whole mean kernel, whose components are neither found nor counted."""

    count, r_t, approximation = None, 1.0, ""


ProblemT = TypeVar("ProblemT")


@dataclass(frozen=True, kw_only=True, eq=False)
class BuiltProblem(Generic[ProblemT]):
    """The problem that a solver gets, with what it was built from.

    ``basis`` is the components or truncated kernels that the problem is posed on, if it has any.
    """

    method: Method
    training: TrainingSet
    problem: ProblemT
    basis: Components | Truncated | Untruncated | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class CertifiedSolution:
    """A solver's answer, the certificate's verdict on it, and the CPU time of each."""

    solution: Solution[Any, Any]
    certificate: Certificate
    solve_seconds: float
    certify_seconds: float

    @property
    def message(self) -> str:
        return "; ".join(filter(None, (self.certificate.message, self.solution.message)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """How fitting ended. ``predictor`` is None if it gave no model, and ``certified`` if there is no certificate."""

    status: Status
    predictor: Predictor | None
    solve_seconds: float
    certified: CertifiedSolution | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class HeldOutSet:
    """A fold's test examples. ``labels`` are numbered as in the training set, with -1 for a class that it lacks.

    Without ``wants_scores``, a family may leave the scores out of its evaluation.
    """

    examples: Examples
    labels: Ints
    wants_scores: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation:
    """What a model does on a fold's test examples. What the family cannot give is None.

    Attributes:
        scores, probabilities: Each class's, shape (m, K).
        no_scores, no_probabilities: Why there are none.
        collapse: How the model fails to tell classes apart, if it does. The runner fills it in.
    """

    built: BuiltProblem[Any]
    predictor: Any
    test: HeldOutSet
    predicted: Ints
    scores: Floats | None = None
    no_scores: str = "its family gives no scores"
    probabilities: Floats | None = None
    no_probabilities: str = "it needs probabilities=true"
    collapse: str | None = None

    @property
    def correct(self) -> Bools:
        return self.predicted == self.test.labels
