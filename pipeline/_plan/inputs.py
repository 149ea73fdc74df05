"""The datasets, kernels and code that a sweep names: each read once and checked before any solve."""

import hashlib
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from marginbench._plan.user_code import UserCode
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.spec import DatasetSpec
from marginbench.tasks._data.synthetic import synthetic
from marginbench.tasks._kernels.binding import bind
from marginbench.tasks._kernels.spec import KernelSet
from marginbench.tasks._worker.job import Data, digest


@dataclass(kw_only=True)
class Source:
    """A dataset with the kernels bound to it. For synthetic data, ``dataset`` is one draw that stands for all."""

    spec: DatasetSpec
    dataset: Dataset
    notes: dict[str, None]
    matrices: dict[str, Floats] = field(default_factory=dict)
    _bound: dict[KernelSet, KernelSet] = field(default_factory=dict)

    @property
    def rows(self) -> Dataset | None:
        """The rows that travel to workers."""
        return None if self.spec.synthetic is not None else self.dataset

    @property
    def digest(self) -> str:
        return digest(self.spec.synthetic) if self.rows is None else self.dataset.digest

    @property
    def payload_name(self) -> str:
        """Class names are part of it because a refitted model carries them."""
        names = (self.dataset.class_names, self.dataset.feature_names, list(self.dataset.categories.items()))
        return f"data-{digest(self.digest, names, sorted(self.matrices))}"

    def payload(self) -> bytes:
        return pickle.dumps(Data(dataset=self.rows, matrices=self.matrices))

    def bound(self, kernels: KernelSet, *, scale: bool) -> KernelSet:
        if kernels not in self._bound:
            self._bound[kernels], matrices = bind(kernels, self.dataset, scale=scale)
            self.matrices.update(matrices)
        return self._bound[kernels]

    def description(self) -> dict[str, Any]:
        return {
            "digest": self.digest,
            "rows": len(self.dataset.labels),
            "features": self.dataset.features.shape[1],
            "feature_names": list(self.dataset.feature_names),
            "class_names": list(self.dataset.class_names),
            "class_counts": np.bincount(self.dataset.labels).tolist(),
            "source": self.dataset.source,
            "notes": list(self.notes),
        }


class Inputs:
    def __init__(self, code_folders: Sequence[Path]) -> None:
        self.code = UserCode(code_folders)
        self.sources: dict[str, Source] = {}

    def source(self, spec: DatasetSpec) -> Source:
        if spec.name not in self.sources:
            dataset = load_dataset(spec) if spec.synthetic is None else synthetic(**spec.synthetic, seed=0)
            self.sources[spec.name] = Source(spec=spec, dataset=dataset, notes=dict.fromkeys(dataset.notes))
        return self.sources[spec.name]

    def payloads(self) -> tuple[dict[str, bytes], str | None]:
        """What travels to the workers, by name, and the name of the user's code among it."""
        payloads = {source.payload_name: source.payload() for source in self.sources.values()}
        if (code := self.code.payload()) is None:
            return payloads, None
        name = f"code-{hashlib.sha256(code).hexdigest()[:20]}"
        return {**payloads, name: code}, name
