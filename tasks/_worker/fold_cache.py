"""The prepared fold and the kernels that consecutive solves share.

The driver sends the solves of one fold together, so keeping only the latest is enough. It also means that the memory
a solve is charged for never holds another fold's kernels.
"""

from dataclasses import astuple

import numpy as np

from marginbench.tasks._common.types import Ints
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.folds import inner_rows, split_rows
from marginbench.tasks._data.preparation import Prepared, prepare
from marginbench.tasks._data.sampling import sized
from marginbench.tasks._data.synthetic import synthetic
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._worker.job import Data, Job, Protocol, digest


def draw(protocol: Protocol, dataset: Dataset | None, repeat: int) -> Dataset:
    """The rows that a repeat works on."""
    if protocol.size is not None:
        seed = int(digest(protocol.seed, repeat, astuple(protocol.size))[:15], 16)
        return sized(dataset, examples=protocol.size.examples, classes=protocol.size.classes, seed=seed)
    if dataset is not None:
        return dataset
    assert protocol.synthetic is not None
    return synthetic(**protocol.synthetic, seed=int(digest(protocol.seed, repeat)[:15], 16))


class FoldCache:
    dataset: Dataset
    _splits: list[tuple[Ints, Ints]]

    def __init__(self) -> None:
        self._draw: object = None
        self._fold: object = None
        self._prepared: Prepared | None = None
        self._kernels: dict[object, FittedKernels] = {}

    def keep_for(self, job: Job) -> None:
        """Drop what this job will not use."""
        fold = (job.data, job.protocol.identity, job.fold)
        # Preparation has an exponent of its own, so a timed solve does all of it.
        if fold != self._fold or job.timed:
            self._fold, self._prepared, self._kernels = fold, None, {}
        if _kernels_identity(job) not in self._kernels and job.method.kernels is not None:
            self._kernels = {}

    def prepared(self, job: Job, data: Data) -> Prepared:
        if self._prepared is None:
            protocol = job.protocol
            train, test = self._rows(job, data)
            self._prepared = prepare(
                self.dataset,
                train,
                test,
                feature_scaling=protocol.feature_scaling,
                noise=protocol.noise,
                noise_on=protocol.noise_on,
                seed=protocol.seed,
                repeat=job.fold.repeat,
                matrices=data.matrices,
            )
        return self._prepared

    def kernels(self, job: Job, prepared: Prepared) -> FittedKernels:
        identity, method = _kernels_identity(job), job.method
        if identity not in self._kernels:
            assert method.kernels is not None
            examples = prepared.clean_train if method.components_from == "clean" else prepared.train
            self._kernels[identity] = FittedKernels(method.kernels, examples)
        return self._kernels[identity]

    def _rows(self, job: Job, data: Data) -> tuple[Ints, Ints]:
        protocol, fold = job.protocol, job.fold
        if (wanted := (job.data, protocol.identity, fold.repeat)) != self._draw:
            self._draw = None
            self.dataset = draw(protocol, data.dataset, fold.repeat)
            self._splits = split_rows(self.dataset, protocol.split, seed=protocol.seed, repeat=fold.repeat)
            self._draw = wanted
        if fold.index is None:
            rows = np.arange(len(self.dataset.labels) - self.dataset.n_test)
            return rows, rows[:1]
        train, test = self._splits[fold.index]
        if fold.inner is None:
            return train, test
        count, index = fold.inner
        return inner_rows(self.dataset, train, count, seed=protocol.seed, repeat=fold.repeat)[index]


def _kernels_identity(job: Job) -> object:
    return job.method.kernels_identity, job.method.components_from
