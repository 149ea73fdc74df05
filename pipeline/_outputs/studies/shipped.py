"""The published figures, and recognising the datasets and kernels that they go with.

Those are known by what they are, since a user's may bear the same name.
"""

from collections.abc import Collection, Iterator, Mapping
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
    meaning = kernel_meaning(parse_kernels(name))
    sets = [parse_kernels(entry) for entry in (name, *_kernel_entries(results.config))]
    same = {kernels.name for kernels in sets if kernel_meaning(kernels) == meaning}
    return same - {kernels.name for kernels in sets if kernel_meaning(kernels) != meaning}


@cache
def _whole(name: str) -> Dataset:
    return load_dataset(parse_dataset({"name": name, "groups": False}, folder=Path()))


def _is_sample(about: Mapping[str, Any], whole: Dataset) -> bool:
    same_classes = set(about["class_names"]) == set(whole.class_names)
    return same_classes and about["digest"] == subsample(whole, about["rows"]).digest


def _kernel_entries(config: Mapping[str, Any]) -> Iterator[Any]:
    for keys in (config, *(entry for block in BLOCKS for entry in config[block].values())):
        yield from listed(keys.get("kernels") or [])
