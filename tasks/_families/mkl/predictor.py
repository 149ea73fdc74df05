"""An MKL model together with its kernels, which is all that it needs to predict new examples."""

from dataclasses import dataclass

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families.mkl.problem import MKLModel
from marginbench.tasks._kernels.truncated import Truncated


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLPredictor:
    """``model`` has a weight for each kernel of ``truncated``, even if it was solved on their mean."""

    truncated: Truncated
    model: MKLModel

    def scores(self, examples: Examples) -> Floats:
        model = self.model
        return self.truncated.cross_product(examples, model.kernel_weights, model.dual_coef) + model.intercept

    def __call__(self, examples: Examples) -> Ints:
        return self.scores(examples).argmax(axis=1)
