"""A robust model together with its components, which is all that it needs to predict new examples."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families.robust import ties
from marginbench.tasks._families.robust.problem import RobustModel, RobustProblem
from marginbench.tasks._kernels.fitted import Components


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustPredictor:
    components: Components
    model: RobustModel

    def scores(self, examples: Examples) -> Floats:
        return self.component_scores(self.components.transform(examples))

    def component_scores(self, features: Floats) -> Floats:
        """The scores of examples that are already given by their components."""
        return features @ self.model.weights.T + self.model.intercept

    def training_features(self, problem: object) -> Floats:
        """The training examples by these components, given the problem that the model solved."""
        return problem.features if isinstance(problem, RobustProblem) else self.components.train

    def compact(self) -> Self:
        """The same scores from one component for each class, so that a pickle holds n x K numbers and not n x S."""
        weights, components = self.model.weights, copy(self.components)
        components.train, components.coef = components.train @ weights.T, components.coef @ weights.T
        components.count = len(weights)
        return replace(self, components=components, model=replace(self.model, weights=np.eye(len(weights))))

    def __call__(self, examples: Examples) -> Ints:
        return ties.predict(self.scores(examples))
