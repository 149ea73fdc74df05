"""A fitted model with all that it needs to predict from raw features: a sweep's refit, or one that ``save`` kept."""

import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._data.preparation import Encoder, SparseEncoder, encoded
from marginbench.tasks._worker.calibration import Calibration

if TYPE_CHECKING:  # these are slow to import, and a worker or `marginbench predict` may need neither
    from marginbench.tasks._data.raw import NewRows, RawFeatures
    from marginbench.tasks._families._base.steps import Predictor


@dataclass(frozen=True, kw_only=True, eq=False)
class FoldModel:
    """What ``save`` keeps of a fold's model. Users keep these files, so its fields and their parts may not change.

    It holds no names, since a result goes on answering when classes or columns are renamed. ``classes`` has the
    dataset's number for each of the predictor's classes.
    """

    encoder: Encoder | SparseEncoder
    predictor: "Predictor"
    classes: Ints
    calibration: Calibration | None = None

    def named(self, raw: "RawFeatures", class_names: tuple[str, ...]) -> "Refitted":
        names = np.array(class_names)[self.classes]
        return Refitted(
            raw=raw, encoder=self.encoder, predictor=self.predictor, class_names=names, calibration=self.calibration
        )

    def of_dataset(self, dataset: Dataset) -> "Refitted":
        from marginbench.tasks._data.raw import RawFeatures  # pandas is slow to import, and only a refit needs it

        return self.named(RawFeatures.of(dataset), dataset.class_names)


@dataclass(frozen=True, kw_only=True, eq=False)
class Refitted:
    """What ``model.pkl`` holds. Users keep those files, so the fields of this class and its parts may not change."""

    raw: "RawFeatures"
    encoder: Encoder | SparseEncoder
    predictor: "Predictor"
    class_names: NDArray[np.str_]
    calibration: Calibration | None = None

    @property
    def classes_(self) -> NDArray[np.str_]:
        """The names of the classes that it was trained on, sorted as in scikit-learn."""
        return np.sort(self.class_names)

    def predict(self, rows: Any) -> NDArray[np.str_]:
        """The class of each row of a DataFrame, a dict of columns, records, an array or a sparse matrix."""
        return self.class_names[self.predictor(self._examples(rows))]

    def decision_function(self, rows: Any) -> Floats:
        """Each row's score for each of ``classes_``. With two classes, the second's score less the first's."""
        scores = self.by_class("scores", self._examples(rows))
        return scores[:, 1] - scores[:, 0] if len(self.class_names) == 2 else scores

    @property
    def predict_proba(self) -> Callable[[Any], Floats]:
        """Each row's probability of each of ``classes_``. As in scikit-learn, ``hasattr`` tells if there are any."""
        if not (self.calibration or getattr(self.predictor, "has_probabilities", False)):
            raise AttributeError("this model has no predict_proba; see decision_function, or set probabilities=true")
        return self._predict_proba

    def _predict_proba(self, rows: Any) -> Floats:
        return self.by_class("probabilities", self._examples(rows))

    def get_raw_model(self) -> "Refitted":
        """Called by MLflow's wrapper, which itself offers only ``predict``."""
        return self

    def by_class(self, kind: str, examples: Examples) -> Floats:
        """The predictor's ``scores`` or ``probabilities``, with a column for each of ``classes_``."""
        if kind == "probabilities" and self.calibration:
            return self.calibration.probabilities(self.predictor, examples)[:, np.argsort(self.class_names)]
        if not hasattr(self.predictor, kind):
            raise InputError(f"this model's family gives no {kind}")
        return getattr(self.predictor, kind)(examples)[:, np.argsort(self.class_names)]

    def unseen(self, rows: "NewRows") -> list[str]:
        """A remark on each column in which the rows have categories that it was not trained on."""
        if not isinstance(encoder := self.encoder, Encoder):
            return []
        columns = encoder.origins[encoder.indicators]
        return rows.unseen({at: encoder.levels[columns == at].tolist() for at in rows.categories}, self.raw.names)

    def _examples(self, rows: Any) -> Examples:
        read = self.raw.read(rows)
        for remark in self.unseen(read):
            warnings.warn(remark, stacklevel=3)
        return encoded(self.encoder, read.features)


def _load_pyfunc(path: str) -> Refitted:
    """Called by ``mlflow.pyfunc.load_model``: a logged model names this module as its loader."""
    return pickle.loads(Path(path).read_bytes())
