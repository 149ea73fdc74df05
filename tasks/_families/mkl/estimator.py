"""Multiclass multiple kernel learning as a scikit-learn classifier."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from marginbench.tasks._common.blas_threads import numpy_on_one_thread
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._declarations import axes
from marginbench.tasks._families._base.estimator import KernelClassifier
from marginbench.tasks._families._base.estimator_arguments import checked_formulation
from marginbench.tasks._families._base.formulation import Method
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.mkl.family import MKL
from marginbench.tasks._families.mkl.scoring import pair_distances
from marginbench.tasks._kernels.spec import parse_kernels


class MKLClassifier(KernelClassifier):
    """A multiclass SVM that learns a weighted sum of kernels, as in [1]_.

    It does not scale its input. Every fit is checked by an independent duality gap.

    Parameters
    ----------
    kernels : str, dict, callable or list of these, default="rbf_bank"
        Any kernel entry of a sweep file, or a function ``f(X, Y)``. With "precomputed", X has shape
        (n_samples, n_train, n_kernels) and is used as given.
    C : float, default=1.0
        The weight of the loss. Positive.
    n_components : int, default=None
        Centre each kernel and keep this many of its leading components, or all of them if its rank is lower. None
        uses the kernels as they are.
    formulation : str or callable, default="auto"
        Any formulation of the MKL family, or your own solver ``solve(problem[, tol])``, from an ``MKLProblem`` to a
        ``Solution``. "auto" is ``mkl_newton``.
    tol : float, default=1e-3
        The relative duality gap to certify.
    norm : float, default=1.0
        The kernel weights have unit length in this norm. 1 makes them sparse, and larger values even them out.
    loss : {"hinge", "squared_hinge", "logistic"}, default="hinge"
        The loss on each example's worst margin.
    solver : {"clarabel", "scs", "scs_mkl"}, default="clarabel"
        The conic solver. Only the CVXPY formulations use it.
    class_weight : dict or "balanced", default=None
        A weight for each class. "balanced" gives every class the same total weight.
    warm_start : bool, default=False
        Keep the kernels and the solution, and start from them in the next fit on the same data.
    max_iter : int, default=None
        The most iterations of the solver, over all its attempts. None leaves it to its own limits.
    verbose : bool or int, default=False
        Print the solver's progress as it runs.
    check_kernels : bool, default=True
        Prove that precomputed kernels are symmetric and positive semidefinite, which can take longer than the fit.
        With False you vouch for that. If it is not so, ``gap_`` and ``status_`` prove nothing.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of the classes that had any weight.
    kernel_names_ : ndarray of str of shape (n_kernels,)
        The name of each kernel.
    kernel_weights_ : ndarray of shape (n_kernels,)
        The learned weight of each kernel: beta in [1]_.
    dual_coef_ : ndarray of shape (n_train, n_classes)
        Alpha in [1]_. The scores are ``sum_k kernel_weights_[k] * K_k @ dual_coef_ + intercept_``. With
        ``n_components``, K_k is the kernel projected on its components.
    coef_ : ndarray of shape (n_classes, n_features)
        Only if every kernel is linear. The classes' scores are ``X @ coef_.T + intercept_``.
    intercept_ : ndarray of shape (n_classes,)
        Each class's intercept.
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
    RobustSVC : A multiclass SVM that keeps its margin when the examples move.

    References
    ----------
    .. [1] A. Zien and C. S. Ong, "Multiclass Multiple Kernel Learning", 2007.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from marginbench import MKLClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MKLClassifier(kernels=["linear", "rbf"]).fit(X, y)
    >>> model.status_, model.kernel_names_.tolist()
    ('solved', ['linear', 'rbf'])
    >>> round(float(model.kernel_weights_.sum()), 6)
    1.0
    >>> model.predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    >>> (model.certified_radius(X[[0, 50, 100]]) > 0.1).tolist()
    [True, True, True]
    """

    _family = MKL
    _cold_axes = (axes.NORM, axes.LOSS, axes.N_COMPONENTS)

    kernel_names_: np.ndarray
    kernel_weights_: Floats
    dual_coef_: Floats

    def __init__(
        self,
        *,
        kernels: Any = MKL.default_kernels,
        C: float = axes.C.typed_default,
        n_components: int | None = None,
        formulation: str | Callable[..., Solution[Any, Any]] = "auto",
        tol: float = MKL.defaults[axes.TOL.name],
        norm: float = axes.NORM.typed_default,
        loss: str = axes.LOSS.default,
        solver: str = axes.SOLVER.default,
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
        max_iter: int | None = None,
        verbose: bool | int = False,
        check_kernels: bool = True,
    ) -> None:
        self.kernels = kernels
        self.C = C
        self.n_components = n_components
        self.formulation = formulation
        self.tol = tol
        self.norm = norm
        self.loss = loss
        self.solver = solver
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.max_iter = max_iter
        self.verbose = verbose
        self.check_kernels = check_kernels

    @numpy_on_one_thread
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training examples, or their precomputed kernels.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each example's loss. An example of weight 0 is left out altogether.

        Returns
        -------
        self : MKLClassifier
            The fitted estimator.
        """
        method = self._checked_method()
        data = self._fit_data(X, y, None if self._precomputed else parse_kernels(self.kernels), sample_weight)
        data.training.kernels.truncated(*method.truncation).one_solve = True
        built, predictor = self._fit(method, data)
        model = predictor.model
        self.kernel_names_ = np.array(data.training.kernels.names, dtype=object)
        self.kernel_weights_ = model.kernel_weights.copy()
        self.dual_coef_ = np.zeros((data.X.shape[0], len(data.classes)))
        self.dual_coef_[data.rows] = model.dual_coef
        whole = predictor.truncated.on_whole_kernels(model.kernel_weights, model.dual_coef)
        self._distances = pair_distances(built.problem, model) if self._precomputed else None
        self._distance_sizes = whole.sizes if self._precomputed else 0.0
        self._keep(data, self.kernel_weights_, whole.coef, model.intercept + whole.offset)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the class with the best score.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The examples, or with precomputed kernels their values against the training examples.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            A label from ``classes_`` for each example.
        """
        best = self._scores(self._examples(X)).argmax(axis=1)
        return self.classes_[best]

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernels, str) and self.kernels == "precomputed"

    def _checked_method(self) -> Method:
        settings = {
            axes.C.name: axes.C.check("C", self.C),
            axes.NORM.name: axes.NORM.check("norm", self.norm),
            axes.LOSS.name: axes.LOSS.check("loss", self.loss),
        }
        formulation = checked_formulation(self.formulation, MKL, auto="mkl_newton")
        for axis in MKL.fixed_axes(formulation):
            if settings[axis.name] != axis.default:
                raise InputError(f"{formulation.name} takes only {axis.name}={axis.default!r}; use formulation='auto'")
        return self._method(formulation, settings)
