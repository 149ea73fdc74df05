"""What both estimators share: checking input, warm starts, fitting through the family, and scoring."""

import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from marginbench.tasks._common.checks import flag, number
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._data.examples import Examples, dense_rows
from marginbench.tasks._declarations.axes import N_COMPONENTS, RADIUS, SOLVER, TOL, Axis
from marginbench.tasks._families._base import estimator_arguments, estimator_inputs
from marginbench.tasks._families._base.certified import CertifiedFamily
from marginbench.tasks._families._base.cvxpy_runner import SolverFailedError
from marginbench.tasks._families._base.formulation import Formulation, Method
from marginbench.tasks._families._base.margins import SCORE_TOLERANCE, safe_radius
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.sample_weights import example_weights, per_example
from marginbench.tasks._families._base.solution import Solution, Status
from marginbench.tasks._families._base.steps import BuiltProblem, CertifiedSolution, TrainingSet
from marginbench.tasks._kernels.linear import NotLinearError, feature_weights
from marginbench.tasks._kernels.raw import FeatureKernel
from marginbench.tasks._kernels.spec import KernelSet
from marginbench.tasks._worst_case.expansion import DecisionRule, KernelExpansion
from marginbench.tasks._worst_case.radius import certified_radii

_FEATURES: dict[str, Any] = {"dtype": np.float64, "accept_sparse": "csr"}
# Values that are not finite get through here, to be refused later with the name of their kernel.
_MATRICES: dict[str, Any] = {"dtype": np.float64, "allow_nd": True, "ensure_all_finite": False}
# From the user's call of fit, through its decorator, _fit and the method that that calls, to the warning.
_WARNING_DEPTH = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class FitData:
    """The data of one fit. Examples of zero weight are left out, as if they had never been given.

    Attributes:
        X: As given.
        kernels: With their columns as positions in X. None if X is precomputed.
        rows: The rows of X that were kept. ``training`` covers only those.
        classes: The label that each class's number stands for.
        function_digest: With ``warm_start``, a hash of what any kernel functions of the user's returned.
        checked: The estimator's ``check_kernels``.
    """

    X: Features
    kernels: KernelSet | None
    rows: Ints
    classes: np.ndarray
    training: TrainingSet
    function_digest: bytes | None
    checked: bool

    def has_kernels_for(self, X: Features, kernels: KernelSet | None, rows: Ints) -> bool:
        """Whether fitting ``kernels`` to those rows of X would give the kernels that ``training`` has."""
        return (
            self.function_digest is not None
            and estimator_inputs.same_kernels(self.kernels, kernels)
            and np.array_equal(self.rows, rows)
            and estimator_inputs.same(self.X, X)
            and self.function_digest == estimator_inputs.function_digest(self.training.kernels.gram)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class _LastFit:
    """What ``warm_start`` keeps for the next fit."""

    data: FitData
    method: Method
    solution: Solution[Any, Any]


class KernelClassifier(ClassifierMixin, BaseEstimator):
    """Scores are ``sum_k weight_k K_k(X, train) @ coef + intercept_``, whichever family found them.

    Truncated kernels each have a ``coef`` of their own.
    """

    _family: ClassVar[CertifiedFamily[Any]]
    # A warm start is dropped when one of these changes, since the last solution is then no guide to the next.
    _cold_axes: ClassVar[tuple[Axis[Any], ...]]

    formulation: str | Callable[..., Solution[Any, Any]]
    tol: float
    solver: str
    class_weight: Mapping[Any, float] | str | None
    warm_start: bool
    classes_: np.ndarray
    intercept_: Floats
    _last: _LastFit | None = None
    # Raise it when the same arguments give another model, as after a change of default. Sweeps then fit it again.
    _revision = 1
    # A stored pickle that lacks these arguments reads them from the class.
    n_components: int | None = None
    check_kernels: bool = True
    max_iter: int | None = None
    verbose: bool | int = False
    # The |w_i - w_j| in feature space, for precomputed kernels, whose matrices are not kept.
    _distances: Floats | None = None
    # If those came from other coefficients than ``_coef``, the sizes that their rounding grows with.
    _distance_sizes: Floats | float = 0.0

    @property
    def _precomputed(self) -> bool:
        """Whether X holds kernel values, and not features."""
        raise NotImplementedError

    @property
    def coef_(self) -> Floats:
        """Each class's weights on the features, shape (n_classes, n_features), if every kernel is linear.

        The classes' scores are ``X @ coef_.T + intercept_``. Where they cannot be, this raises AttributeError.
        """
        check_is_fitted(self)
        try:
            return feature_weights(self._gram, self._weights, self._coef, self.n_features_in_)
        except NotLinearError as error:
            raise AttributeError(f"coef_ is not available: {error}") from None

    def decision_function(self, X: ArrayLike) -> Floats:
        """Compute each class's score.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The examples, or with precomputed kernels their values against the training examples.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes, the second class's score less the first's.
        """
        scores = self._scores(self._examples(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def certified_radius(self, X: ArrayLike) -> Floats:
        """Compute, for each example, a radius within which no move changes its prediction.

        It is a proof for the whole ball. The nearest point with another prediction may lie a little further out.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The examples, or with precomputed kernels their values against the training examples.

        Returns
        -------
        radii : ndarray of shape (n_samples,)
            In input space, or with precomputed kernels in feature space. It is 0 at a tie, and may be infinite.
        """
        examples = self._examples(X)
        scores = self._scores(examples)
        needed = np.full((len(self.classes_),) * 2, SCORE_TOLERANCE)  # so that it holds however ties are broken
        model = self._expansion(needed, np.arange(len(needed)))
        if self._from_matrices:
            if self._distances is None:
                raise InputError("this model was saved without what certified_radius needs; fit it again")
            return safe_radius(model, examples, scores, self._distances, 0.0)
        if not model.smooth:
            raise InputError("certified_radius needs rbf, linear, poly or precomputed kernels, not a kernel function")
        if any(member.raw.is_sparse for member in self._gram.members if isinstance(member.raw, FeatureKernel)):
            raise InputError(
                "certified_radius needs dense rows, and this model was fitted on sparse ones; fit X.toarray()"
            )
        return certified_radii(model, dense_rows(examples.features), scores.argmax(axis=1))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.sparse = not self._precomputed
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_last"}

    def _expansion(self, needed_leads: Floats, order: Ints) -> KernelExpansion:
        """The fitted model as the attack and the bound take it, with its classes in that order."""
        return KernelExpansion(
            gram=self._gram,
            weights=self._weights,
            coef=self._coef[..., order],
            sizes=np.maximum(np.abs(self._coef).sum(axis=-2), self._distance_sizes)[..., order],
            intercept=self.intercept_[order],
            rule=DecisionRule.highest_score(needed_leads[np.ix_(order, order)]),
        )

    def _needed_leads(self) -> Floats:
        """The lead in score above which ``predict`` is sure to prefer each class to each other, shape (K, K)."""
        return np.zeros((len(self.classes_),) * 2)

    def _predicts_by_expansion(self) -> bool:
        """Whether ``_expansion`` describes ``predict`` on features, which a subclass may have changed."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("marginbench."))
        steps = ("predict", "_examples", "_scores")
        return not self._precomputed and all(getattr(self, name) == getattr(ours, name).__get__(self) for name in steps)

    def _method(self, formulation: Formulation, settings: Mapping[str, Any]) -> Method:
        """The formulation with the subclass's settings and those that both estimators have."""
        # Unlike a sweep, an estimator takes tol=1, which asks for any model at all.
        shared: dict[str, Any] = {TOL.name: number(above=0, at_most=1)("tol", self.tol), SOLVER.name: self.solver}
        shared[N_COMPONENTS.name] = estimator_arguments.optional_count(N_COMPONENTS.name, self.n_components)
        return Method(formulation=formulation, settings={**settings, **shared})

    def _fit_data(
        self,
        X: Any,
        y: Any,
        kernels: KernelSet | None,
        sample_weight: ArrayLike | None,
        sample_radius: ArrayLike | None = None,
    ) -> FitData:
        """Check the arguments of ``fit``, and fit the kernels unless a warm start has them."""
        # A fit that fails must not leave the old model beside the new data's shape.
        if self.__sklearn_is_fitted__():
            del self.intercept_
        X, y = self._checked(X, y)
        weights = example_weights(y, sample_weight, self.class_weight)
        rows = np.flatnonzero(weights)
        classes, labels = np.unique(y[rows], return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"fitting needs examples of at least 2 classes, and there is only one class: {classes[0]}")
        if kernels is not None:
            names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(X.shape[1])])
            kernels = estimator_inputs.bound_to_columns(kernels, tuple(names))
        last = self._last.data if self.warm_start and self._last else None
        check = flag("check_kernels", self.check_kernels)
        if last and last.checked == check and last.has_kernels_for(X, kernels, rows):
            X, examples, fitted, digest = last.X, last.training.examples, last.training.kernels, last.function_digest
        else:
            self._last = None  # the kernels are refitted, so the last solution is dropped too
            # A copy, or changing X in place would look like the same data.
            X = deepcopy(X) if self.warm_start else X
            fitted, examples = estimator_inputs.fitted_kernels(kernels, X, rows, check=check)
            digest = estimator_inputs.function_digest(fitted.gram) if self.warm_start else None
        training = TrainingSet(
            examples=examples,
            labels=labels,
            n_classes=len(classes),
            sample_weight=weights[rows],
            fitted_kernels=fitted,
            sample_radius=None if sample_radius is None else per_example("sample_radius", sample_radius, len(y))[rows],
            radii_in_feature_space=kernels is None,
        )
        return FitData(
            X=X, kernels=kernels, rows=rows, classes=classes, training=training, function_digest=digest, checked=check
        )

    def _checked(self, X: Any, y: Any) -> tuple[Features, np.ndarray]:
        if not self._precomputed:
            X, y = validate_data(self, X, y, **_FEATURES)
            X = estimator_inputs.as_features(X)
        else:
            X, y = validate_data(self, X, y, validate_separately=(_MATRICES, {"dtype": None, "ensure_2d": False}))
            y = column_or_1d(y, warn=True)
            estimator_inputs.check_training_matrices(X, len(y))
        check_classification_targets(y)
        return X, y

    def _fit(self, method: Method, data: FitData) -> tuple[BuiltProblem[Any], Any]:
        """Build and solve the problem as a sweep does, and return it with the family's predictor."""
        monitor = estimator_arguments.checked_monitor(method.formulation, self.max_iter, self.verbose)
        built = self._family.build(method, data.training)
        certified = self._solve(built, self._warm_solution(method, data), monitor)
        self._record_verdict(certified, monitor)
        self._last = _LastFit(data=data, method=method, solution=certified.solution) if self.warm_start else None
        predictor = self._family.predictor(built, certified.solution.model)
        self._warn_of_collapse(built, predictor)
        return built, predictor

    def _warn_of_collapse(self, built: BuiltProblem[Any], predictor: Any) -> None:
        if collapse := self._family.collapse(built, predictor, None):
            own_radii = built.training.sample_radius
            settings = {**built.method.settings, **({} if own_radii is None else {RADIUS.name: own_radii.max()})}
            message = f"The model has collapsed: it {collapse.symptom}. {self._family.collapse_advice(settings)}"
            warnings.warn(message, UserWarning, _WARNING_DEPTH)

    def _solve(
        self, built: BuiltProblem[Any], start: Solution[Any, Any] | None, monitor: IterationMonitor
    ) -> CertifiedSolution:
        formulation = built.method.formulation
        try:
            certified = self._family.solve(built, start, **estimator_arguments.monitor_arguments(formulation, monitor))
        except SolverFailedError as error:
            if monitor.exhausted:
                raise SolverFailedError(_no_model_in_time(monitor)) from error
            raise
        if not formulation.shipped:  # a user's solver counts its iterations itself
            monitor.count = certified.solution.iterations or 0
        return certified

    def _warm_solution(self, method: Method, data: FitData) -> Solution[Any, Any] | None:
        """The last solution, if the solver may start from it."""
        last = self._last
        if last is None or not np.array_equal(last.data.training.labels, data.training.labels):
            return None
        same = last.method.formulation == method.formulation and all(
            last.method[axis] == method[axis] for axis in self._cold_axes
        )
        return last.solution if same else None

    def _record_verdict(self, certified: CertifiedSolution, monitor: IterationMonitor) -> None:
        """Put the certificate's verdict in the fitted attributes. Raise if there is no model, and warn of a gap."""
        name, solution, certificate = monitor.name, certified.solution, certified.certificate
        if certificate.status is Status.INFEASIBLE:
            raise InputError(
                "the hard-margin problem (nu=1) is infeasible: no model separates the classes at this radius; "
                "use nu < 1, a smaller radius or a more flexible kernel"
            )
        if solution.model is None or certificate.status is Status.ERROR:
            if certificate.status is Status.INACCURATE and not monitor.exhausted:
                raise InputError(f"{name} found no model: {certified.message}. Scale the features, or use nu < 1.")
            cause = _no_model_in_time(monitor) if monitor.exhausted else f"{name} found no model"
            raise MarginbenchError(f"{cause}: {certified.message}")
        if certificate.status is not Status.SOLVED:
            message = f"{name} ended {certificate.status}: {certified.message}. {_advice(certificate.status, monitor)}"
            warnings.warn(message, ConvergenceWarning, _WARNING_DEPTH)
        self.formulation_, self.status_, self.n_iter_ = name, str(certificate.status), solution.iterations
        self.objective_, self.gap_ = certificate.objective, certificate.gap

    def _keep(self, data: FitData, weights: Floats, coef: Floats, intercept: Floats) -> None:
        """Keep the scoring rule. It is all that a pickle needs, and holds no n x n matrix."""
        self._gram, self._weights, self._coef = data.training.kernels.gram, weights, coef.copy()
        self._from_matrices = data.kernels is None
        self.classes_, self.intercept_ = data.classes, intercept.copy()

    def _examples(self, X: ArrayLike) -> Examples:
        check_is_fitted(self)
        if not self._from_matrices:
            return Examples(features=estimator_inputs.as_features(validate_data(self, X, reset=False, **_FEATURES)))
        values = check_array(X, **_MATRICES)
        return estimator_inputs.matrix_examples(values, self.n_features_in_, len(self._weights), type(self).__name__)

    def _scores(self, examples: Examples) -> Floats:
        gram, weights, coef = self._gram, self._weights, self._coef
        if coef.ndim == 2:
            return gram.cross(examples, weights, coef) + self.intercept_
        scores = np.zeros((len(examples), len(self.classes_))) + self.intercept_
        for k in np.flatnonzero(weights).tolist():
            scores += weights[k] * gram.cross(examples, gram.only(k), coef[k])
        return scores


def _no_model_in_time(monitor: IterationMonitor) -> str:
    return f"{monitor.name} found no model within max_iter={monitor.max_iter} iterations"


def _advice(status: Status, monitor: IterationMonitor) -> str:
    """What a user can do about a fit that did not end ``solved``."""
    if monitor.exhausted:
        return f"It stopped at max_iter={monitor.max_iter}; raise max_iter or tol."
    if status is Status.UNCERTIFIED:
        return "Return multipliers in the Solution to have the model certified."
    return "Scale the features, raise tol, or try another formulation or solver."
