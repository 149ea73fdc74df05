"""The robust multiclass SVM as a scikit-learn classifier."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from marginbench.tasks._common.blas_threads import numpy_on_one_thread
from marginbench.tasks._common.checks import or_word
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._declarations import axes
from marginbench.tasks._families._base.estimator import KernelClassifier
from marginbench.tasks._families._base.estimator_arguments import checked_formulation
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust import ties
from marginbench.tasks._families.robust.family import ROBUST
from marginbench.tasks._families.robust.scoring import pair_distances
from marginbench.tasks._kernels.spec import KernelSet, KernelSpec, parse_kernels

# With nu="auto", the objective is proportional to |W|^2 / 2 plus this many times the loss, whatever the classes. Of 2
# to 20, it was the most accurate on 24 tables that are not among the shipped ones.
_AUTOMATIC_COST = 10


class RobustSVC(KernelClassifier):
    """A multiclass SVM that keeps its margin when each example moves by up to ``radius``, as in [1]_.

    It does not scale its input. Every fit is checked by an independent duality gap.

    Parameters
    ----------
    kernel : str, dict, callable or list of these, default="rbf"
        "rbf", "linear", "poly", "precomputed", a function ``f(X, Y)``, or any kernel entry of a sweep file. Several
        kernels are averaged.
    kappa : float or "scale", default="scale"
        The RBF's width in exp(-|x - x'|^2 / kappa). "scale" is the mean squared distance between examples.
    degree : int, default=3
        The degree of "poly".
    nu : float or "auto", default="auto"
        The regulariser's weight, in (0, 1], where 1 is the hard margin. It is not ``NuSVC``'s nu. One value
        regularises more as classes are added, so "auto" is 1 / (10 K + 11) for K classes. That is about ``SVC``'s C=20.
    radius : float, default=0.0
        The size of the moves to guard against: in input space, or with "precomputed" in feature space. 0 gives the
        ordinary multiclass SVM.
    r_a : float or "auto", default="auto"
        The share of the kernel's trace that its leading components must hold: R_a in [1]_. "auto" is 1: the whole
        kernel, which is also the quickest on up to some tens of thousands of examples.
    n_components : int, default=None
        Keep this many components, in place of ``r_a``, or all of them if the kernel's rank is lower.
    eigen_solver : {"auto", "exact"}, default="auto"
        On more than 600 examples, "auto" approximates the components where that is quicker, and aims to keep at most
        5% more of them. On more than 100,000, it approximates the whole kernel too. "exact" never approximates.
    formulation : str or callable, default="auto"
        Any formulation of the robust family, or your own solver ``solve(problem[, tol])``, from a ``RobustProblem`` to
        a ``Solution``. "auto" is ``robust_ipm``.
    tol : float, default=1e-3
        The relative duality gap to certify.
    solver : {"clarabel", "scs", "scs_mkl"}, default="clarabel"
        The conic solver. Only the CVXPY formulations use it.
    class_weight : dict or "balanced", default=None
        A weight for each class. "balanced" gives every class the same total weight.
    check_kernels : bool, default=True
        Prove that precomputed kernels and kernel functions are symmetric and positive semidefinite, which takes longer
        than most fits. If False you vouch for that, and the certificate holds only if you are right.
    warm_start : bool, default=False
        Keep any components and the solution, and start from them in the next fit on the same data.
    max_iter : int, default=None
        The most iterations of the solver, over all its attempts. None leaves it to its own limits.
    verbose : bool or int, default=False
        Print the solver's progress as it runs.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of the classes that had any weight.
    coef_ : ndarray of shape (n_classes, n_features)
        Only if every kernel is linear. The classes' scores are ``X @ coef_.T + intercept_``.
    intercept_ : ndarray of shape (n_classes,)
        Each class's intercept.
    nu_ : float
        The value that ``nu`` came to.
    n_components_ : int or None
        The number of components that were kept: S in [1]_. None if it solved on the whole kernel, and so found none.
    r_t_ : float
        The share of the trace that they hold: R_t in [1]_.
    approximation_ : str
        Empty unless the components are approximate.
    objective_ : float
        The primal objective, as the certificate computed it.
    gap_ : float
        The certified relative duality gap. None if there is no bound, as when a solver gives no multipliers.
    status_ : str
        "solved" if the gap is within ``tol``. Anything else comes with a ``ConvergenceWarning``.
    formulation_ : str
        The formulation that ran.
    n_iter_ : int
        Its iterations.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str of shape (n_features_in_,)
        Their names, if X had any.

    See Also
    --------
    MKLClassifier : A multiclass SVM that learns a weighted sum of kernels.

    References
    ----------
    .. [1] P. Zhong and M. Fukushima, "Second Order Cone Programming Formulations for Robust Multi-class
       Classification".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from marginbench import RobustSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RobustSVC(radius=0.1).fit(X, y)
    >>> model.status_, model.predict(X[[0, 50, 100]]).tolist()
    ('solved', [0, 1, 2])
    >>> (model.certified_radius(X[[0, 50, 100]]) > 0.1).tolist()
    [True, True, True]
    """

    _family = ROBUST
    _cold_axes = (axes.R_A, axes.N_COMPONENTS, axes.EIGEN_SOLVER)

    _revision = 3
    # A stored pickle that lacks this argument reads it from the class.
    eigen_solver: str = axes.EIGEN_SOLVER.default
    nu_: float
    n_components_: int | None
    r_t_: float
    approximation_: str

    def __init__(
        self,
        *,
        kernel: Any = ROBUST.default_kernels,
        kappa: float | str = axes.KAPPA.default,
        degree: int = KernelSpec.degree,
        nu: float | str = "auto",
        radius: float = 0.0,  # a sweep's default follows its noise, and an estimator adds none
        r_a: float | str = "auto",
        n_components: int | None = None,
        eigen_solver: str = axes.EIGEN_SOLVER.default,
        formulation: str | Callable[..., Solution[Any, Any]] = "auto",
        tol: float = 1e-3,
        solver: str = axes.SOLVER.default,
        class_weight: Mapping[Any, float] | str | None = None,
        check_kernels: bool = True,
        warm_start: bool = False,
        max_iter: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.kernel = kernel
        self.kappa = kappa
        self.degree = degree
        self.nu = nu
        self.radius = radius
        self.r_a = r_a
        self.n_components = n_components
        self.eigen_solver = eigen_solver
        self.formulation = formulation
        self.tol = tol
        self.solver = solver
        self.class_weight = class_weight
        self.check_kernels = check_kernels
        self.warm_start = warm_start
        self.max_iter = max_iter
        self.verbose = verbose

    @numpy_on_one_thread
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, sample_radius: ArrayLike | None = None
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training examples, or their precomputed kernels.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each example's loss. An example of weight 0 is left out altogether.
        sample_radius : array-like of shape (n_samples,), default=None
            Each example's own radius, in place of ``radius``.

        Returns
        -------
        self : RobustSVC
            The fitted estimator.
        """
        settings = {
            axis.name: axis.check(axis.name, getattr(self, axis.name)) for axis in (axes.RADIUS, axes.EIGEN_SOLVER)
        }
        nu = or_word(axes.NU.check, "auto")("nu", self.nu)
        r_a = or_word(axes.R_A.check, "auto")("r_a", self.r_a)
        if self.n_components is None:
            settings[axes.R_A.name] = 1.0 if r_a == "auto" else r_a
        formulation = checked_formulation(self.formulation, ROBUST, auto="robust_ipm")
        method = self._method(formulation, settings)
        data = self._fit_data(X, y, self._kernel_set(), sample_weight, sample_radius)
        moves = self.radius if sample_radius is None else data.training.sample_radius
        if np.any(np.asarray(moves)) and axes.RADIUS.name not in formulation.axes:
            raise InputError(f"{formulation.name} is the ordinary M-SVM and has no radius; use formulation='auto'")
        if nu == "auto":
            nu = 1 / (1 + _AUTOMATIC_COST * (data.training.n_classes + 1))
        built, predictor = self._fit(replace(method, settings={**method.settings, axes.NU.name: nu}), data)
        components, model, basis = predictor.components, predictor.model, built.basis
        assert basis is not None
        self.nu_, self.n_components_, self.r_t_, self.approximation_ = nu, basis.count, basis.r_t, basis.approximation
        self._distances = pair_distances(model) if self._precomputed else None
        self._keep(data, data.training.kernels.gram.uniform, components.dual_coef(model.weights), model.intercept)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the class with the best score.

        Of several scores within 1e-4 of the best, the first class wins, so that a tie does not depend on the solver.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The examples, or with precomputed kernels their values against the training examples.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            A label from ``classes_`` for each example.
        """
        best = ties.predict(self._scores(self._examples(X)))
        return self.classes_[best]

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _needed_leads(self) -> Floats:
        return ties.needed_leads(len(self.classes_), "lowest")

    def _kernel_set(self) -> KernelSet | None:
        if self._precomputed:
            return None
        poly = isinstance(self.kernel, str) and self.kernel == "poly"
        return parse_kernels({"type": "poly", "degree": self.degree} if poly else self.kernel).with_kappa(self.kappa)
