"""A sweep's best model, fitted on every row, with all that it needs to predict from raw features."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.types import Ints
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._data.preparation import Encoder
from marginbench.tasks._families._base.steps import Predictor

if TYPE_CHECKING:
    from marginbench.tasks._data.raw import RawFeatures


@dataclass(frozen=True, kw_only=True, eq=False)
class Refitted:
    """What ``model.pkl`` holds. Users keep those files, so the fields of this class and its parts may not change."""

    raw: "RawFeatures"
    encoder: Encoder
    predictor: Predictor
    class_names: NDArray[np.str_]

    @classmethod
    def of(cls, dataset: Dataset, encoder: Encoder, predictor: Predictor, classes: Ints) -> "Refitted":
        from marginbench.tasks._data.raw import RawFeatures  # pandas is slow to import, and only a refit needs it

        names = np.array(dataset.class_names)[classes]
        return cls(raw=RawFeatures.of(dataset), encoder=encoder, predictor=predictor, class_names=names)

    def predict(self, rows: Any) -> NDArray[np.str_]:
        """The class of each row of a DataFrame or an array, given as in the dataset's file."""
        features = self.encoder.transform(self.raw.transform(rows))
        return self.class_names[self.predictor(Examples(features=features, origins=self.encoder.origins))]


def _load_pyfunc(path: str) -> Refitted:
    """Called by ``mlflow.pyfunc.load_model``: a logged model names this module as its loader."""
    return pickle.loads(Path(path).read_bytes())
