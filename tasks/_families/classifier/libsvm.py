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
        n_classes, on_support = len(ends), kernel[:, self.svc.support_]
        pairs = np.zeros((len(kernel), n_classes, n_classes))
        for own, rows in enumerate(map(slice, ends - self.svc.n_support_, ends)):
            pairs[:, own, np.arange(n_classes) != own] = on_support[:, rows] @ coef[:, rows].T
        pairs[:, *np.triu_indices(n_classes, 1)] += intercept
        later = np.sign(np.arange(n_classes) - np.arange(n_classes)[:, None])
        leads = later * (pairs + pairs.transpose(0, 2, 1))
        # A pair that ties votes for its later class in `predict`, and for its earlier one in `decision_function`.
        votes, score_votes = (np.where(leads == 0, later == tie, leads > 0).sum(axis=2) for tie in (-1, 1))
        total = leads.sum(axis=2)
        return votes.argmax(axis=1), total / 2 if n_classes == 2 else score_votes + total / (3 * (abs(total) + 1))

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
