"""The one choice of intercepts that every solver of the MKL family is scored with."""

from dataclasses import replace

import numpy as np

from marginbench.tasks._families._base.intercepts import centre_keeping_margins, centre_of_least_hinge_loss
from marginbench.tasks._families._base.margins import leads
from marginbench.tasks._families.mkl.certificate import total_loss
from marginbench.tasks._families.mkl.problem import MKLModel, MKLProblem


def canonical(problem: MKLProblem, model: MKLModel, objective: float, tol: float) -> tuple[MKLModel, float]:
    """The model with the centre of the intercepts that are optimal for its weights, and its objective."""
    weights, coef, intercept = (
        np.array(values, dtype=np.float64) for values in (model.kernel_weights, model.dual_coef, model.intercept)
    )
    scores, labels = problem.kernels.weighted_product(weights, coef), problem.labels
    margins = leads(scores + intercept, labels)
    least = margins.min(axis=1)
    if problem.loss == "hinge":
        intercept += centre_of_least_hinge_loss(margins, labels, problem.sample_weight, worst_only=True)
    else:
        # These losses are strictly convex wherever they are positive, so all optima charge an example the same.
        intercept += centre_keeping_margins(margins, labels, least if problem.loss == "logistic" else least.clip(max=1))
    intercept -= intercept.mean()
    # The regulariser has not changed, and computing it again would take a product with every kernel.
    rise = total_loss(problem, leads(scores + intercept, labels).min(axis=1)) - total_loss(problem, least)
    return replace(model, intercept=intercept), objective + rise
