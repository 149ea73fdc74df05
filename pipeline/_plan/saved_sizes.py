"""How much disk the files of ``save`` will take."""

from collections.abc import Iterable, Iterator

from rich.filesize import decimal

from marginbench._plan.configuration import Configuration
from marginbench.tasks._common.memory import FLOAT_BYTES
from marginbench.tasks._worker.job import MODELS, PREDICTIONS, SweepMethod

_NPZ_BYTES = 1000  # the headers of a file of predictions
_ROW_FIELDS = 3  # beside its scores, a test row has its position, its class and the predicted one
_PICKLE_BYTES = 2500  # the encoder, and the names of classes and fields


def saved_sizes(configurations: Iterable[Configuration]) -> Iterator[str]:
    """A sentence for each kind of file that the configurations save, on its size once all of them have run."""
    predictions = least = most = 0
    guessed: dict[str, None] = {}
    for configuration in configurations:
        shape, folds = configuration.shape, len(configuration.folds)
        if PREDICTIONS in configuration.save:
            predictions += folds * (_NPZ_BYTES + FLOAT_BYTES * shape.n_test * (_ROW_FIELDS + shape.n_classes))
        if MODELS in configuration.save:
            lows, highs = zip(
                *(_model_bytes(configuration, method) for method in configuration.template.methods), strict=True
            )
            least, most = least + folds * min(lows), most + folds * max(highs)
            guessed |= {} if shape.n_kernels else {configuration.labels["formulation"]: None}
    if predictions:
        yield f"Saved predictions will take about {decimal(predictions)}."
    if most:
        size = f"about {decimal(most)}" if least == most else f"from {decimal(least)} to {decimal(most)}"
        guess = (
            f" That takes a model of {', '.join(guessed)} to be as large as its training rows; a forest is far larger."
        )
        yield f"Saved models will take {size}.{guess if guessed else ''}"


def _model_bytes(configuration: Configuration, method: SweepMethod) -> tuple[int, int]:
    """The least and the most for one model. They differ where the number of components depends on the data."""
    shape = configuration.shape
    column = FLOAT_BYTES * shape.n_train
    if method.kernels is None:
        return (size := _PICKLE_BYTES + column * shape.n_features), size
    # The kernels share the training rows, and each keeps their diagonal and means. Then come the coefficients.
    kernels = len(method.kernels.members)
    whole = _PICKLE_BYTES + column * (shape.n_features + 2 * kernels + 2 * shape.n_classes)
    r_a, count = method.truncation
    if method.family.compacts or (r_a >= 1 and count is None):
        return whole, whole
    component = 2 * column * kernels  # its values on the training rows, and its coefficients
    return whole + component, whole + component * min(count or shape.n_train, shape.n_train)
