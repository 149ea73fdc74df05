"""A fitted ``SVC`` as sums of kernel values: one function for each pair of classes, which then vote."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.truncated import Truncated
from marginbench.tasks._worst_case.expansion import DecisionRule, KernelExpansion


@dataclass(frozen=True, kw_only=True, eq=False)
class SVCPredictor:
    """An ``SVC`` that was fitted on the mean of ``kernels``."""

    svc: Any
    kernels: Truncated

    def __call__(self, examples: Examples) -> Ints:
        return self.classes_and_scores(self.kernels.mean_cross(examples))[0]

    def scores(self, examples: Examples) -> Floats:
        return self.classes_and_scores(self.kernels.mean_cross(examples))[1]

    def classes_and_scores(self, kernel: Floats) -> tuple[Ints, Floats]:
        """What ``predict`` and ``decision_function`` give, which together take LIBSVM nearly as long as its fit."""
        (coef, intercept), ends = self._pair_functions(), self.svc.n_support_.cumsum()
        rule = DecisionRule.one_against_one(len(ends))
        values = np.append(intercept, 0.0)[:, None].repeat(len(kernel), axis=1)
        for own, rows in enumerate(map(slice, ends - self.svc.n_support_, ends)):
            pairs = np.append(rule.plus[:own, own], rule.plus[own, own + 1 :])
            values[pairs] += coef[:, rows] @ kernel[:, self.svc.support_[rows]].T
        votes, scores = np.empty((2, len(kernel), len(ends)))
        for own in range(len(ends)):
            leads = values[rule.plus[own]] - values[rule.minus[own]]
            wins, ties, total = (leads > 0).sum(axis=0), leads == 0, leads.sum(axis=0)
            # A pair that ties votes for its later class in `predict`, and for its earlier one in `decision_function`.
            votes[:, own], won = wins + ties[:own].sum(axis=0), wins + ties[own + 1 :].sum(axis=0)
            scores[:, own] = total / 2 if len(ends) == 2 else won + total / (3 * (abs(total) + 1))
        return votes.argmax(axis=1), scores

    def expansion(self, gram: Gram) -> KernelExpansion:
        (dual_coef, intercept), n_classes = self._pair_functions(), len(self.svc.classes_)
        rule = DecisionRule.one_against_one(n_classes)
        classes, rows = np.repeat(np.arange(n_classes), self.svc.n_support_), np.arange(n_classes - 1)[:, None]
        other = rows + (rows >= classes)
        coef = np.zeros((gram.order, len(intercept) + 1))
        coef[self.svc.support_, rule.plus[np.minimum(classes, other), np.maximum(classes, other)]] = dual_coef
        whole = self.kernels.on_whole_kernels(gram.uniform, coef)
        intercept = np.append(intercept, 0.0) + whole.offset
        return KernelExpansion(
            gram=gram, weights=gram.uniform, coef=whole.coef, sizes=whole.sizes, intercept=intercept, rule=rule
        )

    def _pair_functions(self) -> tuple[Floats, Floats]:
        """The coefficients and intercepts of the pairs' functions, each positive for its earlier class.

        Row r has each support vector's coefficient against the r-th of the classes other than its own.
        """
        sign = -1.0 if len(self.svc.classes_) == 2 else 1.0  # scikit-learn makes the second of two the positive one
        return sign * self.svc.dual_coef_, sign * self.svc.intercept_
