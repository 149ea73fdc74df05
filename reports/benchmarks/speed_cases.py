"""The measurements behind speed.md. Each runs in a process of its own, on one thread, after an untimed warm-up."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import eigsh
from sklearn.svm import SVC

import marginbench
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.preparation import Prepared, prepare
from marginbench.tasks._data.sampling import stratified_order
from marginbench.tasks._data.spec import parse_dataset
from marginbench.tasks._families._base.cvxpy_runner import CompiledModel
from marginbench.tasks._families._base.formulation import shipped_formulation
from marginbench.tasks._families.registry import solve_certified
from marginbench.tasks._families.robust.ties import predict
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.spec import bank, parse_kernels
from marginbench.tasks._worker import host

T = TypeVar("T")
RADIUS = 0.1
_REPEAT_SECONDS = 2.0


@dataclass(frozen=True, kw_only=True)
class Measured:
    seconds: float
    accuracy: float | None = None
    status: str = "solved"
    peak_mb: float = 0.0
    extra: dict[str, Any] = field(default_factory=dict)


def fold(name: str, rows: int) -> Prepared:
    """A stratified sample to train on, and up to 2,000 other rows to test on; the training rows if none is left."""
    dataset = load_dataset(parse_dataset(name, folder=Path()))
    order = stratified_order(dataset.labels, np.random.default_rng(0))
    train, test = np.sort(order[:rows]), order[rows:][:2000] if rows < len(order) else order[:2000]
    return prepare(dataset, train, test, feature_scaling="fold", noise=0, noise_on="both", seed=0, repeat=0)


def timed(work: Callable[[], T], seconds: Callable[[T], float] | None = None) -> tuple[float, T]:
    """The median CPU time of as many runs as fit in a couple of seconds, and the last result."""
    times: list[float] = []
    while sum(times) < _REPEAT_SECONDS and len(times) < 25:
        start = time.process_time()
        result = work()
        times.append(seconds(result) if seconds else time.process_time() - start)
    return median(times), result


def _end_after(budget: float) -> None:
    """End this process once one solve has spent ``budget`` CPU seconds inside the conic solver, even in C code."""
    solve, spent = CompiledModel.solve, 0.0

    def limited(model: CompiledModel, tolerance: float) -> None:
        nonlocal spent
        signal.setitimer(signal.ITIMER_PROF, max(budget - spent, 1e-6))  # by default its signal ends the process
        before = model.solve_seconds
        try:
            solve(model, tolerance)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            spent += model.solve_seconds - before

    CompiledModel.solve = limited  # type: ignore[method-assign]


def _solve(
    formulation: str, solver: str | None, budget: float | None, tol: float, warm_up: object, problem: object
) -> tuple[Measured, Any]:
    """With a ``budget``, the problem is solved only once, and ``_end_after`` applies."""
    solve = partial(
        solve_certified, shipped_formulation(formulation), tol=tol, **({"solver": solver} if solver else {})
    )
    solve(warm_up)
    if budget is None:
        seconds, outcome = timed(lambda: solve(problem), lambda outcome: outcome.solve_seconds)
    else:
        _end_after(budget)
        seconds = (outcome := solve(problem)).solve_seconds
    whole = seconds + outcome.solution.build_seconds + outcome.certify_seconds
    measured = Measured(seconds=seconds, status=outcome.certificate.status.value, peak_mb=host.peak())
    return replace(measured, extra={"whole": whole}), outcome.solution.model


def _robust_problem(data: Prepared, count: int) -> tuple[Any, Any]:
    kernels = FittedKernels(parse_kernels("rbf"), data.train)
    components = kernels.components(1.0, count)
    radii = kernels.radii(data.train, RADIUS)
    assert radii is not None
    labels = data.train_labels
    shared = {"labels": labels, "n_classes": labels.max() + 1, "sample_weight": np.ones(len(labels))}
    return marginbench.RobustProblem(features=components.train, nu=0.05, radii=radii[0], **shared), components


def robust(
    name: str, rows: int, count: int, formulation: str, solver: str | None = None, budget: float | None = None
) -> Measured:
    data = fold(name, rows)
    problem, components = _robust_problem(data, count)
    measured, model = _solve(formulation, solver, budget, 1e-4, _robust_problem(fold("iris", 60), 5)[0], problem)
    scores = components.transform(data.test) @ model.weights.T + model.intercept
    accuracy = float(np.mean(predict(scores) == data.test_labels))
    return replace(measured, accuracy=accuracy)


def _mkl_problem(data: Prepared, count: int, loss: str = "hinge") -> tuple[Any, Any]:
    truncated, labels = FittedKernels(bank(count), data.train).truncated(1.0), data.train_labels
    shared = {"labels": labels, "n_classes": labels.max() + 1, "sample_weight": np.ones(len(labels))}
    return marginbench.MKLProblem(kernels=truncated.stack, c=1.0, loss=loss, **shared), truncated


def mkl(
    name: str,
    rows: int,
    count: int,
    formulation: str,
    solver: str | None = None,
    budget: float | None = None,
    *,
    loss: str = "hinge",
) -> Measured:
    data = fold(name, rows)
    problem, truncated = _mkl_problem(data, count, loss)
    measured, model = _solve(formulation, solver, budget, 1e-3, _mkl_problem(fold("iris", 30), 2, loss)[0], problem)
    scores = truncated.cross_product(data.test, model.kernel_weights, model.dual_coef) + model.intercept
    accuracy = float(np.mean(scores.argmax(axis=1) == data.test_labels))
    return replace(measured, accuracy=accuracy)


def svc_on_each(name: str, rows: int, count: int) -> Measured:
    """LIBSVM on each precomputed kernel. The accuracy is the best kernel's."""
    data = fold(name, rows)
    problem, truncated = _mkl_problem(data, count)
    matrices = np.asarray(problem.kernels)
    seconds, models = timed(lambda: [SVC(kernel="precomputed").fit(kernel, data.train_labels) for kernel in matrices])
    blocks = (truncated.cross_product(data.test, weights, np.eye(rows)) for weights in np.eye(count))
    accuracy = max(model.score(block, data.test_labels) for model, block in zip(models, blocks, strict=True))
    return Measured(seconds=seconds, accuracy=accuracy, status="uncertified")


def easy_mkl(name: str, rows: int, count: int, *, with_svc: bool) -> Measured:
    """EasyMKL, with ``SVC`` or its own slower default as the learner on the combined kernel."""
    import torch
    from MKLpy.algorithms import EasyMKL

    torch.set_num_threads(1)

    def fit(problem: Any) -> Any:
        kernels = [torch.from_numpy(kernel) for kernel in np.asarray(problem.kernels)]
        learner = {"learner": SVC(C=10)} if with_svc else {}
        return EasyMKL(multiclass_strategy="ova", **learner).fit(kernels, torch.from_numpy(problem.labels))

    data = fold(name, rows)
    problem, truncated = _mkl_problem(data, count)
    fit(_mkl_problem(fold("iris", 30), 2)[0])
    seconds, model = timed(lambda: fit(problem))
    peak = host.peak()
    blocks = [torch.from_numpy(truncated.cross_product(data.test, weights, np.eye(rows))) for weights in np.eye(count)]
    accuracy = float(np.mean(np.asarray(model.predict(blocks)) == data.test_labels))
    return Measured(seconds=seconds, accuracy=accuracy, status="uncertified", peak_mb=peak)


def components(name: str, rows: int, r_a: float, method: str, count: int | None = None) -> Measured:
    """From the features to the components, the kernel included. Only ``eigsh`` has to be told their ``count``."""
    data, kernel = fold(name, rows), parse_kernels("rbf")

    def ours() -> tuple[int, float]:
        found = FittedKernels(kernel, data.train).components(r_a)
        return found.count, found.r_t

    def whole() -> tuple[int, float]:
        matrix = FittedKernels(kernel, data.train).truncated(1.0).mean_train()
        shares = np.cumsum(scipy.linalg.eigh(matrix, driver="evd")[0][::-1]) / np.trace(matrix)
        count = int(np.searchsorted(shares, r_a)) + 1
        return count, float(shares[count - 1])

    def leading() -> tuple[int, float]:
        matrix = FittedKernels(kernel, data.train).truncated(1.0).mean_train()
        values, _ = eigsh(matrix, count)
        return len(values), float(values.sum() / np.trace(matrix))

    seconds, (found, r_t) = timed({"ours": ours, "eigh": whole, "eigsh": leading}[method])
    return Measured(seconds=seconds, extra={"count": found, "r_t": r_t})


def path(name: str, rows: int, parameter: str, *, warm: bool) -> Measured:
    """Ten fits through an estimator, from the features."""
    data = fold(name, rows)
    values = np.geomspace(0.1, 100, 10) if parameter == "C" else np.linspace(0.02, 0.2, 10)
    estimator = marginbench.MKLClassifier if parameter == "C" else marginbench.RobustSVC

    def walk() -> tuple[Any, set[str]]:
        model = estimator(warm_start=warm)
        fits = (model.set_params(**{parameter: value}).fit(data.train.features, data.train_labels) for value in values)
        return model, {str(fitted.status_) for fitted in fits}

    estimator().fit(data.train.features[:100], data.train_labels[:100])
    seconds, (model, statuses) = timed(walk)
    accuracy = model.score(data.test.features, data.test_labels)
    return Measured(seconds=seconds, accuracy=accuracy, status=", ".join(sorted(statuses)))
