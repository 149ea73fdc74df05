"""A robust model together with its components, which is all that it needs to predict new examples."""

from dataclasses import dataclass

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families.robust import ties
from marginbench.tasks._families.robust.problem import RobustModel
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

    def __call__(self, examples: Examples) -> Ints:
        return ties.predict(self.scores(examples))
