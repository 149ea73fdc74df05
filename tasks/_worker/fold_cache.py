"""The prepared fold and the kernels that consecutive solves share.

The driver sends the solves of one fold together, so keeping only the latest is enough. It also means that the memory
a solve is charged for never holds another fold's kernels.
"""

from dataclasses import dataclass, replace

import numpy as np

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.folds import inner_rows, share_of_rows, split_rows
from marginbench.tasks._data.preparation import Prepared, prepare, with_moved_labels
from marginbench.tasks._data.sampling import sized
from marginbench.tasks._data.synthetic import synthetic
from marginbench.tasks._declarations.axes import (
    CLASS_WEIGHT,
    COMPONENTS_FROM,
    FEATURE_SCALING,
    LABEL_NOISE,
    NOISE,
    NOISE_KIND,
    NOISE_ON,
    SEED,
    TRAIN_SHARE,
    Stage,
)
from marginbench.tasks._declarations.keys import digest, named_part
from marginbench.tasks._families._base.sample_weights import example_weights
from marginbench.tasks._families._base.steps import Evaluation, HeldOutSet, TrainingSet
from marginbench.tasks._families.registry import AXES
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.spec import KernelSet
from marginbench.tasks._worker import calibration
from marginbench.tasks._worker.job import DataPayload, Job, Protocol, SweepMethod
from marginbench.tasks._worker.predictions import Predictions, are_probabilities


@dataclass(frozen=True, kw_only=True, eq=False)
class FoldData:
    """One fold, as a family takes it.

    A model knows only the classes of its training part, numbered from 0. ``classes`` maps those to the dataset's.
    ``has_fixed_test`` is true if the test rows are those of the dataset's ``test`` file.
    """

    dataset: Dataset
    prepared: Prepared
    classes: Ints
    training: TrainingSet
    test: HeldOutSet
    has_fixed_test: bool

    def predictions(self, evaluation: Evaluation) -> Predictions:
        """What a model said of the test rows, in the dataset's own numbers for rows and classes."""
        rows, sampled_from = self.prepared.test.index, self.dataset.sampled_from
        assert rows is not None
        scores = None if evaluation.scores is None else self.for_all_classes(evaluation.scores, np.nan)
        probabilities, no_probabilities = evaluation.probabilities, evaluation.no_probabilities
        if probabilities is not None and not are_probabilities(probabilities):
            probabilities, no_probabilities = None, "predict_proba returned rows that are not probabilities"
        return Predictions(
            rows=rows if sampled_from is None else sampled_from[rows],
            true=self.prepared.test_labels,
            predicted=self.classes[evaluation.predicted],
            scores=scores,
            no_scores=evaluation.no_scores if scores is None else None,
            probabilities=None if probabilities is None else self.for_all_classes(probabilities, 0.0),
            no_probabilities=no_probabilities,
            is_probability=None if scores is None else evaluation.scores is probabilities,
            groups=self.dataset.groups_of(rows),
            positive=names.index(max(names)) if len(names := self.dataset.class_names) == 2 else None,
        )

    def for_all_classes(self, values: Floats, unseen: float | Floats) -> Floats:
        """A model's columns among those of all the dataset's classes. A class that it never saw gets ``unseen``."""
        whole = np.full((len(values), len(self.dataset.class_names)), unseen)
        whole[:, self.classes] = values
        return whole


class FoldCache:
    """The latest fold, with the dataset that it was cut from, and its latest kernels.

    With ``part``, a fold tests on that one of the ``calibration.PARTS`` of its training rows, and trains on the others.
    """

    def __init__(self, part: int | None = None) -> None:
        self._part = part
        self._fold: tuple[Dataset, Prepared] | None = None
        self._kernels: FittedKernels | None = None
        self._fold_key = self._kernels_key = object()

    def fold(self, job: Job, data: DataPayload) -> FoldData:
        self.drop_unused(job)
        method = job.method
        dataset, prepared = self._fold = self._fold or _prepare(job, data, self._part)
        classes, labels = np.unique(prepared.train_labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError("this training part holds a single class")
        if method.kernels is not None and self._kernels is None:
            examples = prepared.clean_train if method.get(COMPONENTS_FROM) == "clean" else prepared.train
            self._kernels = FittedKernels(_with_functions(method.kernels), examples)
        assert prepared.train.index is not None
        training = TrainingSet(
            examples=prepared.train,
            labels=labels,
            n_classes=len(classes),
            class_names=[dataset.class_names[code] for code in classes],
            sample_weight=example_weights(labels, None, method.get(CLASS_WEIGHT)),
            fitted_kernels=None if method.kernels is None else self._kernels,
            groups=None if dataset.groups is None else dataset.groups_of(prepared.train.index),
            timed=job.timed,
        )
        renumbered = np.full(len(dataset.class_names), -1)
        renumbered[classes] = np.arange(len(classes))
        test = HeldOutSet(examples=prepared.test, labels=renumbered[prepared.test_labels], wants_scores=job.scores)
        return FoldData(
            dataset=dataset,
            prepared=prepared,
            classes=classes,
            training=training,
            test=test,
            has_fixed_test=dataset.n_test > 0 and job.fold.inner is None and not job.timed,
        )

    def drop_unused(self, job: Job) -> None:
        """Free what this job will not use. Calling it before measuring keeps that memory out of the job's peak.

        A scaling sweep times preparation too, so its jobs reuse neither the fold nor the kernels.
        """
        if (fold_key := (job.data, job.protocol.identity, job.fold, job.method.scaler)) != self._fold_key or job.timed:
            self._fold_key, self._fold, self._kernels = fold_key, None, None
        if job.method.kernels is not None and (kernels_key := _kernels_key(job.method)) != self._kernels_key:
            self._kernels_key, self._kernels = kernels_key, None


def _with_functions(kernels: KernelSet) -> KernelSet:
    """Put a user's functions in place of their names, so that a pickled model cannot find others by those names."""
    members = (
        replace(kernel, target=locate(kernel.target)) if isinstance(kernel.target, str) else kernel
        for kernel in kernels.members
    )
    return replace(kernels, members=tuple(members))


def _kernels_key(method: SweepMethod) -> object:
    """The key of the cached kernels. They are truncated later, so ``r_a`` and ``n_components`` are left out."""
    from_clean = method.get(COMPONENTS_FROM) == "clean"
    return method.kernels_identity, from_clean, named_part(method.settings, AXES, Stage.KERNELS)


def _draw_rows(protocol: Protocol, dataset: Dataset | None, repeat: int) -> Dataset:
    if (size := protocol.size) is not None:
        seed = _seed_from(protocol[SEED], repeat, list(size.given.values()))
        return sized(dataset, examples=size.examples, classes=size.classes, features=size.features, seed=seed)
    if dataset is not None:
        return dataset
    assert protocol.synthetic is not None
    return synthetic(**protocol.synthetic, seed=_seed_from(protocol[SEED], repeat))


def _seed_from(*parts: object) -> int:
    return int(digest(*parts)[:15], 16)  # 60 bits


def _prepare(job: Job, data: DataPayload, part: int | None) -> tuple[Dataset, Prepared]:
    protocol, fold, dataset = job.protocol, job.fold, _draw_rows(job.protocol, data.dataset, job.fold.repeat)
    draw = {"seed": protocol[SEED], "repeat": fold.repeat}
    if fold.index is None:  # a refit trains on all but a fixed test set, and is not scored
        train = np.arange(len(dataset.labels) - dataset.n_test)
        test = train[:1]
    else:
        train, test = split_rows(dataset, protocol.split, **draw)[fold.index]
        train = share_of_rows(dataset, train, protocol[TRAIN_SHARE], fold=fold.index, **draw)
    # Before the inner split, since whoever chooses a model has only the labels that were given for training.
    noisy = with_moved_labels(dataset, train, protocol[LABEL_NOISE], **draw)
    if fold.inner is not None:
        train, test = inner_rows(dataset, train, fold.inner.total, **draw)[fold.inner.position]
    if part is not None:
        train, test = inner_rows(dataset, train, calibration.PARTS, **draw)[part]
    return dataset, prepare(
        noisy,
        train,
        test,
        feature_scaling=protocol[FEATURE_SCALING],
        scaler=job.method.scaler,
        noise=protocol[NOISE],
        noise_on=protocol[NOISE_ON],
        noise_kind=protocol[NOISE_KIND],
        seed=protocol[SEED],
        repeat=fold.repeat,
        matrices=data.matrices,
    )
