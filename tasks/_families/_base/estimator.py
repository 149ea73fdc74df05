"""What both estimators share: input, warm starts, the certified solve and scoring."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families._base import estimator_inputs
from marginbench.tasks._families._base.formulation import Formulation, solve_certified
from marginbench.tasks._families._base.sample_weights import example_weights
from marginbench.tasks._families._base.solution import Solution, Status
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.settings import number
from marginbench.tasks._kernels.spec import KernelSet


@dataclass(frozen=True, kw_only=True, eq=False)
class Training:
    """The data of one fit. Examples of zero weight are left out, as if they had never been given.

    Attributes:
        X, kernels: As given; ``kernels`` is None if X is precomputed.
        rows: The rows of X that were kept. ``labels``, ``weights`` and ``fitted`` cover only those.
    """

    X: Floats
    kernels: KernelSet | None
    rows: Ints
    classes: np.ndarray
    labels: Ints
    weights: Floats
    fitted: FittedKernels


@dataclass(frozen=True, kw_only=True, eq=False)
class _LastFit:
    """What ``warm_start`` keeps. ``setting`` is all, besides the data, that must stay the same for the solution."""

    training: Training
    setting: tuple[Any, ...]
    solution: Solution[Any, Any]


class KernelClassifier(ClassifierMixin, BaseEstimator):
    """Scores are ``sum_k weight_k K_k(X, train) @ coef + intercept_``, whichever family found them."""

    tol: float
    solver: str
    class_weight: Mapping[Any, float] | str | None
    warm_start: bool
    intercept_: Floats
    _last: _LastFit | None = None

    @property
    def _precomputed(self) -> bool:
        raise NotImplementedError

    def decision_function(self, X: ArrayLike) -> Floats:
        """Each class's score, shape (m, K). With two classes, the second's less the first's, shape (m,)."""
        scores = self._scores(self._examples(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_last"}

    def _training(self, X: Any, y: Any, sample_weight: ArrayLike | None, kernels: KernelSet | None) -> Training:
        # A fit that fails must not leave the old model beside the new data's shape.
        if self.__sklearn_is_fitted__():
            del self.intercept_
        X, y = self._checked(X, y)
        weights = example_weights(y, sample_weight, self.class_weight)
        rows = np.flatnonzero(weights)
        classes, labels = np.unique(y[rows], return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"fitting needs examples of at least 2 classes, and there is only one class: {classes[0]}")
        last = self._last.training if self.warm_start and self._last else None
        if last and last.kernels == kernels and np.array_equal(last.rows, rows) and np.array_equal(last.X, X):
            X, fitted = last.X, last.fitted
        else:
            self._last = None
            fitted = self._fit_kernels(kernels, X, rows)
            # A copy, or changing X in place would look like the same data.
            X = X.copy() if self.warm_start else X
        return Training(
            X=X, kernels=kernels, rows=rows, classes=classes, labels=labels, weights=weights[rows], fitted=fitted
        )

    def _checked(self, X: Any, y: Any) -> tuple[Floats, np.ndarray]:
        if not self._precomputed:
            X, y = validate_data(self, X, y, dtype=np.float64)
        else:
            X, y = validate_data(self, X, y, validate_separately=(_MATRICES, {"dtype": None, "ensure_2d": False}))
            y = column_or_1d(y, warn=True)
            estimator_inputs.check_training_matrices(X, len(y))
        check_classification_targets(y)
        return X, y

    def _fit_kernels(self, kernels: KernelSet | None, X: Floats, rows: Ints) -> FittedKernels:
        if kernels is None:
            return estimator_inputs.fit_to_matrices(X, rows)
        names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(X.shape[1])])
        return estimator_inputs.fit_to_features(kernels, X, rows, tuple(names))

    def _solve(self, formulation: Formulation, problem: Any, training: Training, setting: tuple[Any, ...]) -> Any:
        """The model. The certificate's verdict goes into the fitted attributes."""
        setting = (formulation.name, *setting)
        options = self._options(formulation, training, setting)
        outcome = solve_certified(formulation, problem, tol=number("tol", self.tol, at_most=1), **options)
        solution, certificate = outcome.solution, outcome.certificate
        if certificate.status is Status.INFEASIBLE:
            raise InputError(
                "the hard-margin problem (nu=1) is infeasible: no model separates the classes at this radius; "
                "use nu < 1, a smaller radius or a larger r_a"
            )
        detail = "; ".join(filter(None, [certificate.message, solution.message]))
        if solution.model is None or certificate.status is Status.ERROR:
            raise MarginbenchError(f"{formulation.name} found no model: {detail}")
        if certificate.status is not Status.SOLVED:
            advice = "Scale the features, raise tol, or try another formulation or solver."
            warnings.warn(f"{formulation.name} ended {certificate.status}: {detail}. {advice}", ConvergenceWarning, 3)
        self._last = _LastFit(training=training, setting=setting, solution=solution) if self.warm_start else None
        self.formulation_, self.status_, self.n_iter_ = formulation.name, str(certificate.status), solution.iterations
        self.objective_, self.gap_ = certificate.objective, certificate.gap
        return solution.model

    def _options(self, formulation: Formulation, training: Training, setting: tuple[Any, ...]) -> dict[str, Any]:
        options: dict[str, Any] = {"solver": self.solver} if "solver" in formulation.axes else {}
        last = self._last
        # The solution may stay only if the kernels did.
        if (
            last is not None
            and last.setting == setting
            and np.array_equal(last.training.labels, training.labels)
            and "warm_start" in inspect.signature(locate(formulation.target)).parameters
        ):
            options["warm_start"] = last.solution
        return options

    def _keep(self, training: Training, weights: Floats, coef: Floats, intercept: Floats) -> None:
        """Keep the scoring rule. It is all that a pickle needs, and holds no matrix of order n."""
        self._gram, self._weights, self._coef = training.fitted.gram, weights, coef
        self._from_matrices = training.kernels is None
        self.classes_, self.intercept_ = training.classes, intercept.copy()

    def _examples(self, X: ArrayLike) -> Examples:
        check_is_fitted(self)
        if not self._from_matrices:
            return Examples(features=validate_data(self, X, dtype=np.float64, reset=False))
        values = check_array(X, **_MATRICES)
        return estimator_inputs.matrix_examples(values, self.n_features_in_, len(self._weights), type(self).__name__)

    def _scores(self, examples: Examples) -> Floats:
        return self._gram.cross(examples, self._weights, self._coef) + self.intercept_


# Values that are not finite get through here, to be refused with the name of their kernel.
_MATRICES: dict[str, Any] = {"dtype": np.float64, "allow_nd": True, "ensure_all_finite": False}
