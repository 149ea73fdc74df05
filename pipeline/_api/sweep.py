"""A sweep's results as Python objects."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.trials import trials_of
from marginbench._outputs.annotations import annotated_summary
from marginbench._outputs.cells import status_counts
from marginbench._outputs.tables import exponent_tables, exported_rows
from marginbench._outputs.two_methods import compare_methods
from marginbench._store import saved
from marginbench._store.ledger import Ledger
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._data.raw import names_in
from marginbench.tasks._worker.job import MODELS, PREDICTIONS
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worker.refitted import Refitted


class Sweep:
    """A sweep's results at the moment when they were loaded.

    Attributes
    ----------
    folder : Path
        The sweep's folder.
    results, summary, trials, exponents : DataFrame
        The tables of the CSV files with those names. What those hold as JSON is here a dict or a list.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        with closing(Ledger(folder)) as ledger:
            self._results = ledger.results()
            records = ledger.latest() if (folder / saved.FOLDER).is_dir() else ()
            self._files = {
                key: (files, record.get(saved.POSITIONS))
                for key, record in records
                if (files := saved.files_of(record))
            }

    def __repr__(self) -> str:
        counts = status_counts(self._results.table["status"].value_counts().to_dict())
        return f"<Sweep in {self.folder}: {counts or 'no results'}>"

    @cached_property
    def results(self) -> pd.DataFrame:
        return exported_rows(self._results)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return annotated_summary(self._results)

    @cached_property
    def trials(self) -> pd.DataFrame:
        return trials_of(self._results).drop(columns="candidate")

    @cached_property
    def exponents(self) -> pd.DataFrame:
        return exponent_tables(self._results)[0].reset_index(drop=True)

    def compare(
        self, first: str, second: str, *, metric: str | None = None, equivalence: float | None = None
    ) -> pd.DataFrame:
        """Test whether two methods differ, on each dataset and condition where both ran.

        Nothing is corrected for other methods, so name a pair that was not picked by its scores.

        Parameters
        ----------
        first, second : str
            Methods as the report names them, such as ``"svc c=10 kernel=rbf"``. Any of those words that tell one
            method from the others will do, as ``"svc"`` does if it ran with one setting.
        metric : str or None, default=None
            What to compare them by. None takes the sweep's.
        equivalence : float or None, default=None
            The difference below which they count as equivalent, as a share of 1. None takes the sweep's.

        Returns
        -------
        tests : DataFrame
            ``dataset`` and ``condition``; ``difference``, the first's score less the second's; ``low`` and ``high``,
            its 95% interval; ``p``; ``verdict``, one of real, equivalent, unclear, tie and untested; ``could_find``,
            the least true difference that the test finds 80% of the time; and a ``note`` on what was left out.
        """
        given = {key: value for key, value in (("metric", metric), ("equivalence", equivalence)) if value is not None}
        return compare_methods(self._results.judged_by(**given), first, second)

    def predictions(self, keys: str | Iterable[str] | None = None) -> pd.DataFrame:
        """What each fold's model said of each of its test rows. It needs ``save: [predictions]``.

        Parameters
        ----------
        keys : str, list of str or None, default=None
            Keys from ``results``. None takes every fold-solve whose predictions were saved.

        Returns
        -------
        predictions : DataFrame
            ``key``; ``row``, the position in the dataset from 0; ``true`` and ``predicted``, as the names of classes;
            ``score_NAME`` for each class, which is empty if the model has none or never saw that class;
            ``is_probability``, whether those scores are probabilities; and ``probability_NAME`` if any model has those.
        """
        if keys is None:
            wanted = [key for key in self._rows.index if self._file(key, PREDICTIONS)]
        else:
            wanted = list(dict.fromkeys(keys)) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
        if not wanted:
            raise InputError(
                f"there are no predictions to give; a run in {self.folder} with save=[predictions] keeps them"
            )
        return pd.concat(map(self._predictions, wanted), ignore_index=True)

    def model(self, key: str) -> Refitted:
        """The model of one fold-solve. It needs ``save: [models]``, and is a pickle, so trust the folder first.

        Parameters
        ----------
        key : str
            A key from ``results``.

        Returns
        -------
        model : object
            Its ``predict``, its ``decision_function`` and, if its classifier has one, its ``predict_proba`` take raw
            features: a DataFrame, a dict of columns, records or an array. ``classes_`` names the columns of the scores.
        """
        content, dataset = self._read(key, MODELS), self._dataset(key)
        try:
            model = pickle.loads(content)
        except Exception as error:  # opening a pickle runs the user's code
            raise MarginbenchError(f"cannot open the model of {key}: {type(error).__name__}: {error}") from error
        return model.named(*names_in(dataset))

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """By key. Several configurations may share one, as when ``select`` chooses what another has fixed."""
        return self._results.table[["key", "status", "has_model", "message"]].drop_duplicates("key").set_index("key")

    @cached_property
    def _datasets(self) -> dict[str, list[str]]:
        """The names of the datasets that have each key."""
        datasets = defaultdict(list)
        for key, name in self._results.table[["key", "dataset"]].drop_duplicates().itertuples(index=False):
            datasets[key].append(name)
        return datasets

    def _dataset(self, key: str) -> Mapping[str, Any]:
        first, *others = (self._results.datasets[name] for name in self._datasets[key])
        if any(_presentation(other) != _presentation(first) for other in others):
            raise InputError(
                f"the datasets {' and '.join(self._datasets[key])} share the key {key}, and name their classes, "
                "columns or rows differently. A run with `save` gives each its own keys"
            )
        return first

    def _file(self, key: str, kind: str) -> saved.SavedFile | None:
        """Predictions count only while the rows stand where they did."""
        files, positions = self._files.get(key, ({}, None))
        is_known = kind == PREDICTIONS and positions is not None
        return None if is_known and positions != self._dataset(key).get(saved.POSITIONS, "") else files.get(kind)

    def _read(self, key: str, kind: str) -> bytes:
        if not isinstance(key, str) or key not in self._rows.index:
            raise InputError(f"no fold-solve in {self.folder} has the key {key!r}")
        if file := self._file(key, kind):
            return file.read(self.folder)
        row = self._rows.loc[key]
        said = f" Its message is: {row['message']}" if row["message"] else ""
        remedy = f"A run with save=[{kind}] keeps them." if row["has_model"] else f"It ended as {row['status']}."
        raise InputError(f"the fold-solve {key} has no saved {kind}. {remedy}{said}")

    def _predictions(self, key: str) -> pd.DataFrame:
        stored = Predictions.from_bytes(self._read(key, PREDICTIONS))
        names = np.array(self._dataset(key)["class_names"], dtype=object)
        scores = np.full((len(stored.rows), len(names)), np.nan) if stored.scores is None else stored.scores
        columns = {"key": key, "row": stored.rows, "true": names[stored.true], "predicted": names[stored.predicted]}
        columns |= {f"score_{names[at]}": scores[:, at] for at in np.argsort(names)}
        columns["is_probability"] = pd.array([stored.is_probability] * len(scores), dtype="boolean")
        if (probabilities := stored.probabilities) is not None:
            columns |= {f"probability_{names[at]}": probabilities[:, at] for at in np.argsort(names)}
        return pd.DataFrame(columns)


def _presentation(dataset: Mapping[str, Any]) -> object:
    """What saved files take from their dataset's description."""
    return names_in(dataset), dataset.get(saved.POSITIONS, "")
