"""Preparing a fold's rows for the kernels: imputing, one-hot encoding, scaling and adding noise."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Literal, Self

import numpy as np
from scipy import sparse

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.sparse_rows import less_vector
from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.examples import Examples, dense_rows
from marginbench.tasks._data.sampling import in_order_of_appearance
from marginbench.tasks._data.scalers import Scaler, fit_scaler, quartiles, scaled
from marginbench.tasks._data.streams import stream

# Part of every result's key. Raise it whenever folds, samples, synthetic data, encoding or noise change.
REVISION = 1

FeatureScaling = Literal["fold", "global", "none"]
NoiseOn = Literal["both", "train", "test"]
NoiseKind = Literal["sphere", "gaussian"]

_MISSING_CATEGORY = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Encoder:
    """The fitted map from rows of ``Dataset.features`` to finite, scaled features.

    Attributes:
        origins: The raw column behind each feature.
        fill: For each raw column, what stands for a missing cell: the median, or a category of its own.
        indicators: The features that are one-hot.
        levels: The code that each of those indicates. A category that was not seen sets none of them.
        centre, half_range: Each feature's centre and spread under its scaler; None without scaling.
        bounded: Whether the robust scaler's curve follows.
    """

    origins: Ints
    fill: Floats
    indicators: Ints
    levels: Ints
    centre: Floats | None = None
    half_range: Floats | None = None
    bounded: bool = False
    # What ``transform`` leaves out. See SparseEncoder.
    shift = None

    @classmethod
    def fit(cls, raw: Floats, categorical: list[int], scaler: Scaler | None) -> Self:
        fill = (summary := quartiles(raw))[2].copy()
        fill[categorical] = _MISSING_CATEGORY
        # Order the categories as they appear in these rows, since the order of their codes depends on test rows too.
        levels = [in_order_of_appearance(np.nan_to_num(raw[:, at], nan=_MISSING_CATEGORY)) for at in categorical]
        widths = np.ones(raw.shape[1], dtype=np.intp)
        widths[categorical] = [len(codes) for codes in levels]
        origins = np.repeat(np.arange(raw.shape[1]), widths)
        encoder = cls(
            origins=origins,
            fill=fill,
            indicators=np.flatnonzero(np.isin(origins, categorical)),
            levels=np.concatenate([np.empty(0, dtype=np.intp), *levels]),
        )
        if scaler is None:
            return encoder
        centre, spread = (values[origins] for values in fit_scaler(raw, summary, scaler))
        # An indicator is scaled as any column of 0 and 1 is. That of a column's only category is constant.
        zero_and_one = np.array([[0.0], [1.0]])
        at = encoder.indicators
        centre[at], spread[at] = fit_scaler(zero_and_one, quartiles(zero_and_one), scaler)
        spread[at[widths[origins[at]] == 1]] = np.inf
        return replace(encoder, centre=centre, half_range=spread, bounded=scaler == "robust")

    def transform(self, raw: Features) -> Floats:
        _check_width(raw, len(self.fill))
        raw = dense_rows(raw)
        features = np.where(np.isnan(raw), self.fill, raw)
        if len(self.indicators):
            size = memory.FLOAT_BYTES * len(raw) * len(self.origins)
            memory.require(size, f"one-hot encoding into {len(self.origins):,} features")
            features = features.take(self.origins, axis=1)
            features[:, self.indicators] = features[:, self.indicators] == self.levels
        if self.centre is not None and self.half_range is not None:
            features = scaled(features, self.centre, self.half_range, bounded=self.bounded)
        return np.ascontiguousarray(features)


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseEncoder:
    """The same for sparse features, which are all numbers. It scales them as ``Encoder`` does, but for a shift.

    Attributes:
        centre: What is subtracted from each feature first. It is 0 for a feature whose range includes 0.
        factors: What each feature is then multiplied by.
        shift: What ``Encoder`` would then add to every row. That would fill in the zeros, so it is left to the kernels.
        robust: The robust scaler's centres and spreads. Its curve is no stretch, so it takes the place of the factors.
    """

    origins: Ints
    centre: Floats
    factors: Floats
    shift: Floats | None
    robust: tuple[Floats, Floats] | None = None

    @classmethod
    def fit(cls, raw: sparse.csr_array, scaler: Scaler | None) -> Self:
        zeros = np.zeros(raw.shape[1])
        encoder = cls(origins=np.arange(len(zeros)), centre=zeros, factors=zeros + 1, shift=None)
        if scaler is None:
            return encoder
        least, *_, greatest = summary = quartiles(raw)
        centre, spread = fit_scaler(raw, summary, scaler)
        if scaler == "robust":
            return replace(encoder, shift=scaled(zeros, centre, spread, bounded=True), robust=(centre, spread))
        # A feature without zeros may lie far from 0, and would lose its digits in the kernels. Any other's shift is
        # no larger than its scaled values.
        subtracted = np.where((least > 0) | (greatest < 0), centre, 0.0)
        return replace(encoder, centre=subtracted, factors=1 / spread, shift=(subtracted - centre) / spread)

    def transform(self, raw: Features) -> sparse.csr_array:
        _check_width(raw, len(self.origins))
        features = less_vector(sparse.csr_array(raw, dtype=np.float64), self.centre)
        if not np.isfinite(features.data).all():
            raise InputError("a model of sparse features takes only finite values, and none may be missing")
        at = features.indices
        if self.robust is None or self.shift is None:
            features.data *= self.factors[at]
        else:
            centre, spread = self.robust
            features.data = scaled(features.data, centre[at], spread[at], bounded=True) - self.shift[at]
        features.sort_indices()
        # Most of scikit-learn refuses 64-bit indices. The limits on a file's size keep these within 32 bits.
        features.indices, features.indptr = features.indices.astype(np.int32), features.indptr.astype(np.int32)
        return features


def fit_encoder(dataset: Dataset, rows: Ints | slice, scaler: Scaler | None) -> Encoder | SparseEncoder:
    """The encoder that suits the dataset, fitted on those rows. Without a scaler, it leaves numbers as they are."""
    if isinstance(raw := dataset.features[rows], np.ndarray):
        return Encoder.fit(raw, sorted(dataset.categories), scaler)
    return SparseEncoder.fit(raw, scaler)


def encoded(encoder: Encoder | SparseEncoder, raw: Features) -> Examples:
    return Examples(features=encoder.transform(raw), shift=encoder.shift, origins=encoder.origins)


def _check_width(raw: Features, width: int) -> None:
    if raw.ndim != 2 or raw.shape[1] != width:
        raise InputError(f"expected rows of {width} features, received shape {raw.shape}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Prepared:
    """One fold. ``clean_train`` is ``train`` without its noise; the labels are the dataset's codes."""

    train: Examples
    test: Examples
    clean_train: Examples
    train_labels: Ints
    test_labels: Ints
    encoder: Encoder | SparseEncoder


def prepare(
    dataset: Dataset,
    train: Ints,
    test: Ints,
    *,
    feature_scaling: FeatureScaling,
    noise: float,
    noise_on: NoiseOn,
    seed: int,
    repeat: int,
    scaler: Scaler = "range",
    noise_kind: NoiseKind = "sphere",
    matrices: Mapping[str, Floats] = MappingProxyType({}),
) -> Prepared:
    """Encode a fold. Only ``feature_scaling="global"`` fits anything on rows outside ``train``."""
    check_noise(dataset, noise)
    fitted_on = slice(None) if feature_scaling == "global" else train
    encoder = fit_encoder(dataset, fitted_on, None if feature_scaling == "none" else scaler)

    def examples(rows: Ints) -> Examples:
        return replace(
            encoded(encoder, dataset.features[rows]),
            sequences=None if dataset.sequences is None else tuple(dataset.sequences[row] for row in rows),
            index=rows,
            matrices=dict(matrices),
        )

    clean_train = train_part = examples(train)
    test_part = examples(test)
    if noise:
        moves = noise * _unit_moves(len(dataset.labels), len(encoder.origins), noise_kind, seed, repeat)
        if noise_on != "test":
            train_part = replace(train_part, features=train_part.features + moves[train])
        if noise_on != "train":
            test_part = replace(test_part, features=test_part.features + moves[test])
    return Prepared(
        train=train_part,
        test=test_part,
        clean_train=clean_train,
        train_labels=dataset.labels[train],
        test_labels=dataset.labels[test],
        encoder=encoder,
    )


def check_noise(dataset: Dataset, noise: float) -> None:
    """Refuse noise on a dataset without features, whose results would record a noise that was never added."""
    if noise and not dataset.features.shape[1]:
        raise InputError(f"dataset {dataset.name!r} has no features for noise to move; set noise=0")
    if noise and sparse.issparse(dataset.features):
        raise InputError(
            f"dataset {dataset.name!r} has sparse features, and noise needs dense rows, since it moves every feature; "
            "set noise=0, and radius for the robust model"
        )


def with_moved_labels(dataset: Dataset, train: Ints, share: float, *, seed: int, repeat: int) -> Dataset:
    """The dataset with that share of the rows ``train`` each given another of their classes, uniformly at random.

    Every row has its own place in the order of being moved, so a larger share moves the same rows and more.
    """
    classes, positions = np.unique(dataset.labels[train], return_inverse=True)
    if not share or len(classes) < 2:
        return dataset
    place, choice = stream("label noise", seed, repeat).random((len(dataset.labels), 2))[train].T
    moved = np.argsort(place)[: round(share * len(train))]
    labels = dataset.labels.copy()
    labels[train[moved]] = classes[
        (positions + 1 + (choice * (len(classes) - 1)).astype(np.intp))[moved] % len(classes)
    ]
    return replace(dataset, labels=labels)


def _unit_moves(rows: int, features: int, kind: NoiseKind, seed: int, repeat: int) -> Floats:
    """A random move of mean squared length 1 for each row of the dataset. Row i's does not depend on their number."""
    normal = stream("noise", seed, repeat).standard_normal((rows, features))
    return normal / (np.linalg.norm(normal, axis=1, keepdims=True) if kind == "sphere" else np.sqrt(features))
