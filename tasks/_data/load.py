"""From a checked entry to its dataset."""

from dataclasses import replace
from importlib.resources import files

import pandas as pd
import sklearn.datasets

from marginbench.tasks._catalog import catalog
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.sampling import subsample
from marginbench.tasks._data.spec import DatasetSpec
from marginbench.tasks._data.synthetic import synthetic
from marginbench.tasks._errors import InputError


def load_dataset(spec: DatasetSpec) -> Dataset:
    """Read and check the data. Of synthetic data, which each repeat draws anew, this is the draw with seed 0."""
    if spec.synthetic is not None:
        return replace(synthetic(**spec.synthetic, seed=0), name=spec.name)
    if spec.shipped is None:
        raise InputError(f"dataset {spec.name!r}: files cannot be read yet")
    entry = catalog("datasets")[spec.shipped]
    if "loader" in entry:
        bunch = getattr(sklearn.datasets, entry["loader"])(as_frame=True)
        frame = bunch.data.assign(**{"class": bunch.target_names[bunch.target]})
    else:
        frame = pd.read_csv(files(__package__) / "bundle" / entry["file"], float_precision="round_trip")
    labels, class_names = pd.factorize(frame.pop("class"))
    groups = None if spec.groups is None else pd.factorize(frame[spec.groups])[0]
    frame = frame.drop(columns=list(spec.drop))
    dataset = Dataset(
        name=spec.name,
        features=frame.to_numpy(dtype=float).copy(),
        labels=labels,
        class_names=tuple(map(str, class_names)),
        feature_names=tuple(frame.columns),
        groups=groups,
        source=entry["credit"],
    )
    return dataset if spec.rows is None else subsample(dataset, spec.rows)
