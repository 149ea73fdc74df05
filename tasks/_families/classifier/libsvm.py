"""A fitted ``SVC`` as sums of kernel values: one function for each pair of classes, which then vote."""

from typing import Any

import numpy as np

from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.truncated import Truncated
from marginbench.tasks._worst_case.expansion import DecisionRule, KernelExpansion


def libsvm_expansion(svc: Any, gram: Gram, kernels: Truncated) -> KernelExpansion:
    """``svc`` was fitted on the mean of ``kernels``."""
    n_classes = len(svc.classes_)
    rule = DecisionRule.one_against_one(n_classes)
    # Row r of dual_coef_ holds each support vector's coefficient against the r-th of the classes other than its own.
    classes, rows = np.repeat(np.arange(n_classes), svc.n_support_), np.arange(n_classes - 1)[:, None]
    other = rows + (rows >= classes)
    coef = np.zeros((gram.order, len(svc.intercept_) + 1))
    coef[svc.support_, rule.plus[np.minimum(classes, other), np.maximum(classes, other)]] = svc.dual_coef_
    sign = -1.0 if n_classes == 2 else 1.0  # with two classes, scikit-learn makes the second the positive one
    whole = kernels.on_whole_kernels(gram.uniform, sign * coef)
    intercept = np.append(sign * svc.intercept_, 0.0) + whole.offset
    return KernelExpansion(
        gram=gram, weights=gram.uniform, coef=whole.coef, sizes=whole.sizes, intercept=intercept, rule=rule
    )
