"""The published figures, and recognising the datasets and kernels that they go with.

Those are known by what they are, since a user's may bear the same name.
"""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from marginbench._config.defaults import BLOCKS
from marginbench._config.names import kernel_meaning
from marginbench._store.results import Results
from marginbench.tasks._common.checks import listed
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.sampling import subsample
from marginbench.tasks._data.spec import parse_dataset
from marginbench.tasks._kernels.spec import parse_kernels


def published_figures(paper: str) -> pd.DataFrame:
    """The table ``published/PAPER.csv``, whose first lines say what it holds."""
    return pd.read_csv(Path(__file__).with_name("published") / f"{paper}.csv", comment="#")


def shipped_datasets(results: Results, names: Collection[str], *, samples: bool = False) -> dict[str, str]:
    """Each of the sweep's datasets whose content is that of a shipped one among ``names``, with that one's name.

    Its rows must be free of groups, as in the published protocols. With ``samples``, it may have been cut by ``rows``.
    """
    return {
        label: name
        for label, about in results.datasets.items()
        for name in names
        if about["digest"] == _whole(name).digest or (samples and _is_sample(about, _whole(name)))
    }


def shipped_kernels(results: Results, name: str) -> set[str]:
    """The names under which the sweep's config has the catalogue's kernel ``name``."""
    config = results.config
    places = (config, *(entry for block in BLOCKS for entry in config[block].values()))
    sets = [
        parse_kernels(entry) for keys in ({"kernels": name}, *places) for entry in listed(keys.get("kernels") or [])
    ]
    unnamed = [(kernels.name, kernel_meaning(kernels)) for kernels in sets]
    return {label for label, _ in unnamed} - {label for label, members in unnamed if members != unnamed[0][1]}


@cache
def _whole(name: str) -> Dataset:
    return load_dataset(parse_dataset({"name": name, "groups": False}, folder=Path()))


def _is_sample(about: Mapping[str, Any], whole: Dataset) -> bool:
    same_classes = set(about["class_names"]) == set(whole.class_names)
    return same_classes and about["digest"] == subsample(whole, about["rows"]).digest
