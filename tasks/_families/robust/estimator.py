"""The robust multiclass SVM as a scikit-learn classifier."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families._base import margins
from marginbench.tasks._families._base.estimator import KernelClassifier, Training
from marginbench.tasks._families._base.formulation import shipped_formulation
from marginbench.tasks._families._base.sample_weights import per_example
from marginbench.tasks._families.robust import scoring, ties
from marginbench.tasks._families.robust.problem import RobustProblem
from marginbench.tasks._kernels.settings import number
from marginbench.tasks._kernels.spec import VECTOR_TYPES, KernelSet, parse_kernels


class RobustSVC(KernelClassifier):
    """A multiclass SVM that keeps its margin when each example moves by up to ``radius``. It does not scale its input.

    Args:
        kernel: ``rbf``, ``linear``, ``poly``, ``precomputed``, a function ``f(X, Y)``, or any kernel entry of a sweep
            file. Several kernels are averaged.
        kappa: The RBF's width in exp(-|x - x'|^2 / kappa). ``scale`` is the mean squared distance between examples.
        degree: Of ``poly``.
        nu: The regulariser's weight, in (0, 1], where 1 is the hard margin. It is not ``NuSVC``'s nu.
        radius: In input space; with ``precomputed``, in feature space. 0 gives the ordinary M-SVM.
        r_a: The share of the kernel's trace that its leading components must hold.
        formulation: ``auto`` is ``robust_ipm``; or any formulation of the robust family.
        tol: The relative duality gap to certify.
        solver: ``clarabel`` or ``scs``, for the CVXPY formulations.
        class_weight: ``balanced``, or a dict from class to weight.
        warm_start: Keep the components and the solution, and start from them in the next fit on the same data.

    Attributes:
        objective_, gap_, status_: The certificate's primal objective, relative gap and verdict.
        n_components_, r_t_: The number of components S, and the share of the trace that they hold.
        approximation_: Empty unless the components are approximate.
        intercept_: One for each class.
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        kappa: float | str = "scale",
        degree: int = 3,
        nu: float = 0.05,
        radius: float = 0.0,
        r_a: float = 0.99,
        formulation: str = "auto",
        tol: float = 1e-6,
        solver: str = "clarabel",
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
    ) -> None:
        self.kernel = kernel
        self.kappa = kappa
        self.degree = degree
        self.nu = nu
        self.radius = radius
        self.r_a = r_a
        self.formulation = formulation
        self.tol = tol
        self.solver = solver
        self.class_weight = class_weight
        self.warm_start = warm_start

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, sample_radius: ArrayLike | None = None
    ) -> Self:
        """Fit the model. ``sample_radius`` gives each example its own radius, in place of ``radius``."""
        nu, r_a = number("nu", self.nu, at_most=1), number("r_a", self.r_a, at_most=1)
        radius = number("radius", self.radius, at_least=0)
        formulation = shipped_formulation("robust_ipm" if self.formulation == "auto" else self.formulation, "robust")
        training = self._training(X, y, sample_weight, self._kernel_set())
        moves = per_example("sample_radius", radius if sample_radius is None else sample_radius, len(training.X))
        if moves.any() and "radius" not in formulation.axes:
            raise InputError(f"{formulation.name} is the ordinary M-SVM and has no radius; use formulation='auto'")
        radii = self._feature_radii(training, moves[training.rows])
        components = training.fitted.components(r_a)
        problem = RobustProblem(
            features=components.train,
            labels=training.labels,
            n_classes=len(training.classes),
            nu=nu,
            radii=radii,
            sample_weight=training.weights,
        )
        model = self._solve(formulation, problem, training, (r_a,))
        self.n_components_, self.r_t_, self.approximation_ = components.count, components.r_t, components.approximation
        self._distances = scoring.pair_distances(model)
        self._keep(training, training.fitted.gram.uniform, components.coef @ model.weights.T, model.intercept)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The first of ``classes_`` whose score is within 1e-4 of the best, so that ties owe nothing to the solver."""
        best = ties.predict(self._scores(self._examples(X)))
        return self.classes_[best]

    def certified_radius(self, X: ArrayLike) -> Floats:
        """For each row, a radius within which no move changes its prediction: 0 at a tie, and maybe infinite.

        It is in input space; with ``precomputed``, in feature space.
        """
        examples = self._examples(X)
        scores = self._scores(examples)
        safe = margins.safe_radius(scores, ties.predict(scores), self._distances)
        if self._from_matrices:
            return safe
        if any(member.spec.type not in VECTOR_TYPES for member in self._gram.members):
            raise InputError("certified_radius needs rbf, linear, poly or precomputed kernels, not a kernel function")
        return _largest_within(lambda moves: self._gram.mean_radii(examples, moves), safe)

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _kernel_set(self) -> KernelSet | None:
        if self._precomputed:
            return None
        poly = isinstance(self.kernel, str) and self.kernel == "poly"
        return parse_kernels({"type": "poly", "degree": self.degree} if poly else self.kernel).with_kappa(self.kappa)

    def _feature_radii(self, training: Training, moves: Floats) -> Floats:
        if training.kernels is None:
            return moves
        radii = training.fitted.gram.mean_radii(Examples(features=training.X[training.rows]), moves)
        if radii is None:
            raise InputError(
                "a kernel function does not say how far a move of radius goes in its feature space; "
                "give that as kernel={'_target_': function, 'feature_radius': ...}, or use radius=0"
            )
        return radii


def _largest_within(rising: Callable[[Floats], Any], limits: Floats) -> Floats:
    """The largest x with ``rising(x) <= limits``, entry by entry, by bisection on the exponent of x."""
    low, high = np.full(len(limits), -400.0), np.full(len(limits), 400.0)
    with np.errstate(over="ignore"):
        unlimited = rising(np.exp2(high)) <= limits
        for _ in range(52):
            middle = (low + high) / 2
            within = rising(np.exp2(middle)) <= limits
            low, high = np.where(within, middle, low), np.where(within, high, middle)
    return np.select([limits == 0, unlimited], [0.0, np.inf], np.exp2(low))
