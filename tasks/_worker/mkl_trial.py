"""A fold-solve of the MKL family."""

from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families.mkl.problem import MKLModel, MKLProblem
from marginbench.tasks._families.mkl.scoring import pair_distances
from marginbench.tasks._kernels.stack import DenseStack
from marginbench.tasks._kernels.truncated import Truncated, WholeKernels
from marginbench.tasks._worker.job import Job, Record
from marginbench.tasks._worker.trial import Trial


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLPredictor:
    truncated: Truncated
    model: MKLModel

    def scores(self, examples: Examples) -> Floats:
        model = self.model
        return self.truncated.cross_product(examples, model.kernel_weights, model.dual_coef) + model.intercept

    def __call__(self, examples: Examples) -> Ints:
        return self.scores(examples).argmax(axis=1)


def truncation_columns(job: Job, truncated: Truncated) -> Record:
    # Whole kernels' ranks are found only at small sizes, which would put a step into the exponent of preparing.
    count = None if job.timed and isinstance(truncated, WholeKernels) else truncated.count
    return {"components": count, "r_t": truncated.r_t, "approximation": truncated.approximation or None}


class MKLTrial(Trial):
    predictor: MKLPredictor | None

    def prepare(self) -> Record:
        method = self.method
        self._truncated = truncated = self.kernels.truncated(method.r_a, method.n_components)
        kernels = DenseStack(truncated.mean_train()[None]) if method.formulation.mean_kernel else truncated.stack
        self._problem = MKLProblem(
            kernels=kernels,
            labels=self.labels,
            n_classes=len(self.classes),
            c=method.c,
            sample_weight=np.ones(len(self.labels)),
            loss=method.loss,
            norm=method.norm,
        )
        return truncation_columns(self.job, truncated)

    def solve(self) -> Record:
        self._model, record = self.solve_problem(self._problem)
        if self._model is not None:
            weights, count = np.asarray(self._model.kernel_weights, dtype=float), len(self.kernels.names)
            if self.method.formulation.mean_kernel:
                weights = np.full(count, weights[0] / count)
            coef, intercept = np.asarray(self._model.dual_coef), np.asarray(self._model.intercept)
            model = MKLModel(kernel_weights=weights, dual_coef=coef, intercept=intercept)
            self.predictor = MKLPredictor(truncated=self._truncated, model=model)
            record["kernel_weights"] = weights.tolist()
        return record

    def score(self) -> Record:
        assert self.predictor is not None
        scores = self.predictor.scores(self.fold.test)
        predicted = scores.argmax(axis=1)
        correct = self.classes[predicted] == self.fold.test_labels
        distances = pair_distances(self._problem, self._model)
        return {
            **self.tally(predicted),
            **self.certified(scores, correct, distances, self.predictor.model.kernel_weights),
        }
