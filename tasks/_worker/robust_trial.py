"""A fold-solve of the robust family."""

from dataclasses import dataclass, replace

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families.robust import scoring, ties
from marginbench.tasks._families.robust.attack import attack
from marginbench.tasks._families.robust.problem import RobustModel, RobustProblem
from marginbench.tasks._kernels.fitted import Components
from marginbench.tasks._worker.job import Record
from marginbench.tasks._worker.trial import Trial


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustPredictor:
    components: Components
    model: RobustModel

    def scores(self, examples: Examples) -> Floats:
        return self.of_components(self.components.transform(examples))

    def of_components(self, features: Floats) -> Floats:
        return features @ self.model.weights.T + self.model.intercept

    def __call__(self, examples: Examples) -> Ints:
        return ties.predict(self.scores(examples))


class RobustTrial(Trial):
    predictor: RobustPredictor | None

    def prepare(self) -> Record:
        method, train = self.method, self.fold.train
        self._components = components = self.kernels.components(method.r_a, method.n_components)
        self._mean = np.full(len(self.kernels.names), 1 / len(self.kernels.names))
        radii = self.feature_radii(train, method.radius, self._mean)
        if radii is None:
            raise InputError("the kernel gives no bound on a move in its feature space: set feature_radius or radius=0")
        self._problem = RobustProblem(
            features=components.transform(train) if method.components_from == "clean" else components.train,
            labels=self.labels,
            n_classes=len(self.classes),
            nu=method.nu,
            radii=radii,
            sample_weight=np.ones(len(train)),
        )
        approximation = components.approximation or None
        return {"components": components.count, "r_t": components.r_t, "approximation": approximation}

    def solve(self) -> Record:
        model, record = self.solve_problem(self._problem)
        if model is not None:
            model = RobustModel(weights=np.asarray(model.weights), intercept=np.asarray(model.intercept))
            self.predictor = RobustPredictor(components=self._components, model=model)
        return record

    def score(self) -> Record:
        assert self.predictor is not None
        model, truth = self.predictor.model, self.fold.test_labels
        scores = self.predictor.scores(self.fold.test)
        predicted = self._decide(scores)
        correct = self.classes[predicted] == truth
        trained = ties.predict(self.predictor.of_components(self._problem.features))
        record = {
            **self.tally(predicted),
            **self.certified(scores, correct, scoring.pair_distances(model), self._mean),
            "fused_pairs": ties.fused_pairs(model),
            "tied": int(np.sum(ties.tied(scores).sum(axis=1) > 1)),
            "never_predicted": len(self.classes) - len(np.union1d(trained, ties.predict(scores))),
        }
        if not self.job.protocol.noise:
            record["attacked_accuracy"] = record["accuracy"]
        elif self._components.differentiable:
            survived = self.classes[self._decide(self.predictor.scores(self._attacked(model, predicted)))] == truth
            record["attacked_accuracy"] = float(np.mean(correct & survived))
        return record

    def _decide(self, scores: Floats) -> Ints:
        """Each test example's class, with a tie that includes the true class counted as ``ties`` says."""
        return ties.predict_by_rule(scores, self.classes == self.fold.test_labels[:, None], self.method.ties)

    def _attacked(self, model: RobustModel, predicted: Ints) -> Examples:
        test, components = self.fold.test, self._components
        worst = attack(
            model,
            test.features,
            predicted,
            self.job.protocol.noise,
            lambda inputs: components.transform(replace(test, features=inputs)),
            lambda inputs, directions: components.pullback(replace(test, features=inputs), directions),
            seed=self.job.protocol.seed,
        )
        return replace(test, features=worst)
