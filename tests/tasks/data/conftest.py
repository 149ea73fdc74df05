import numpy as np
import pandas as pd
import pytest
import yaml

from marginbench._config.overrides import parse_override
from marginbench.tasks._data.answers import UnsettledError
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.spec import parse_dataset


@pytest.fixture
def load(tmp_path):
    def load(entry):
        return load_dataset(parse_dataset(entry, folder=tmp_path))

    return load


@pytest.fixture
def read(tmp_path, load):
    """Write text or bytes to a file, and load it with these keys."""

    def read(content, file="table.csv", **keys):
        (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return load({"path": file, **keys})

    return read


@pytest.fixture
def answers():
    """The entry that is printed when a call stops for doubts. A sweep file and a command must read it alike."""

    def answers(call, *arguments, match=None, **keys):
        with pytest.raises(UnsettledError, match=match) as stop:
            call(*arguments, **keys)
        written = str(stop.value).splitlines()[-1]
        assert parse_override(f"datasets=[{written}]").value() == [yaml.safe_load(written)]
        return yaml.safe_load(written)

    return answers


@pytest.fixture
def trees():
    """Numbers, categories, missing cells and text labels."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "length": rng.normal(0, 3, 24).round(2),
            "mass": rng.uniform(900, 5000, 24).round(1),
            "colour": ["red", "dark blue", "grün", "red"] * 6,
            "class": ["oak", "red pine", "élm"] * 8,
        }
    )
    frame.loc[3, "length"] = frame.loc[5, "colour"] = None
    return frame


@pytest.fixture
def dataset_of():
    def dataset_of(labels, features=None, **fields):
        labels = np.asarray(labels)
        if features is None:
            features = np.random.default_rng(0).normal(size=(len(labels), 3))
        features = np.asarray(features, dtype=float)
        return Dataset(
            name="test",
            features=features,
            labels=labels,
            class_names=tuple(f"c{code}" for code in range(labels.max() + 1)),
            feature_names=tuple(f"x{column}" for column in range(features.shape[1])),
            **fields,
        )

    return dataset_of
