"""Multiclass multiple kernel learning as a scikit-learn classifier."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._families._base.estimator import KernelClassifier
from marginbench.tasks._families._base.formulation import Formulation, shipped_formulation
from marginbench.tasks._families.mkl.problem import LOSSES, MKLProblem
from marginbench.tasks._kernels.settings import number
from marginbench.tasks._kernels.spec import parse_kernels
from marginbench.tasks._kernels.stack import DenseStack


class MKLClassifier(KernelClassifier):
    """A multiclass SVM that learns a weighted sum of kernels. It does not scale its input.

    Args:
        kernels: Any kernel entry of a sweep file: a name, a mapping, a function ``f(X, Y)`` or a list of these.
            With ``precomputed``, X has shape (n, n_train, p) and is used as given.
        C: The weight of the loss.
        formulation: ``auto`` is ``mkl_newton`` for the hinge loss and ``conjugate_dual`` for the others; or any
            formulation of the MKL family.
        tol: The relative duality gap to certify.
        norm: The kernel weights have unit length in this norm. 1 makes them sparse, and larger values even them out.
        loss: ``hinge``, ``squared_hinge`` or ``logistic``.
        solver: ``clarabel`` or ``scs``, for the CVXPY formulations.
        class_weight: ``balanced``, or a dict from class to weight.
        warm_start: Keep the kernels and the solution, and start from them in the next fit on the same data.

    Attributes:
        objective_, gap_, status_: The certificate's primal objective, relative gap and verdict.
        kernel_names_, kernel_weights_: One for each kernel. The weights are the slides' beta.
        dual_coef_: The slides' alpha, shape (n_train, classes).
        intercept_: Scores are ``sum_k kernel_weights_[k] * K_k @ dual_coef_ + intercept_``.
    """

    def __init__(
        self,
        *,
        kernels: Any = "rbf_bank",
        C: float = 1.0,
        formulation: str = "auto",
        tol: float = 1e-3,
        norm: float = 1.0,
        loss: str = "hinge",
        solver: str = "clarabel",
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
    ) -> None:
        self.kernels = kernels
        self.C = C
        self.formulation = formulation
        self.tol = tol
        self.norm = norm
        self.loss = loss
        self.solver = solver
        self.class_weight = class_weight
        self.warm_start = warm_start

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        c, norm = number("C", self.C), number("norm", self.norm, at_least=1)
        formulation = self._formulation()
        training = self._training(X, y, sample_weight, None if self._precomputed else parse_kernels(self.kernels))
        kernels = training.fitted.truncated(1.0)
        problem = MKLProblem(
            kernels=DenseStack(kernels.mean_train()[None]) if formulation.mean_kernel else kernels.stack,
            labels=training.labels,
            n_classes=len(training.classes),
            c=c,
            sample_weight=training.weights,
            loss=self.loss,
            norm=norm,
        )
        model = self._solve(formulation, problem, training, (norm, self.loss))
        self.kernel_names_ = np.array(training.fitted.names, dtype=object)
        self.kernel_weights_ = model.kernel_weights * (training.fitted.gram.uniform if formulation.mean_kernel else 1)
        self.dual_coef_ = np.zeros((len(training.X), len(training.classes)))
        self.dual_coef_[training.rows] = model.dual_coef
        self._keep(training, self.kernel_weights_, model.dual_coef, model.intercept)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the best score."""
        best = self._scores(self._examples(X)).argmax(axis=1)
        return self.classes_[best]

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernels, str) and self.kernels == "precomputed"

    def _formulation(self) -> Formulation:
        if self.loss not in LOSSES:
            raise unknown("loss", self.loss, LOSSES)
        automatic = "mkl_newton" if self.loss == "hinge" else "conjugate_dual"
        formulation = shipped_formulation(automatic if self.formulation == "auto" else self.formulation, "mkl")
        for axis, value, default in (("loss", self.loss, "hinge"), ("norm", self.norm, 1)):
            if value != default and axis not in formulation.axes:
                raise InputError(f"{formulation.name} takes only {axis}={default!r}; use formulation='auto'")
        return formulation
