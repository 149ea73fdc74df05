"""A fit's and a prediction's times on a clock that counts work, so that they can be compared exactly."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import linalg

from marginbench._config.compose import Composed
from marginbench._config.defaults import defaults
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench.tasks._common import clock
from marginbench.tasks._common.stopwatch import Stopwatch, cached
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels import eigen, landmarks
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.raw import RBF, Polynomial
from marginbench.tasks._kernels.spec import parse_kernels
from marginbench.tasks._worker import runner


@pytest.fixture
def work(monkeypatch):
    """The clock, which moves by the number of kernel values and eigenvector entries that are computed."""
    counter = SimpleNamespace(now=0.0)
    monkeypatch.setattr(clock, "time", SimpleNamespace(process_time=lambda: counter.now))
    monkeypatch.setattr(clock, "compile_seconds", lambda: 0.0)
    monkeypatch.setattr(clock, "sys", SimpleNamespace(platform="win32"))  # where no other program's time counts

    def count(owner, name):
        real = getattr(owner, name)

        def counted(*arguments, **options):
            result = real(*arguments, **options)
            counter.now += np.size(result[1] if isinstance(result, tuple) else result)
            return result

        monkeypatch.setattr(owner, name, counted)

    for owner, name in [(RBF, "pairwise"), (Polynomial, "finish"), (linalg, "eigh")]:
        count(owner, name)
    return counter


REQUESTS = [
    *(lambda kernels, r_a=r_a: kernels.components(r_a) for r_a in (0.5, 0.9, 0.999)),
    lambda kernels: kernels.components(0.9, exact=True),
    *(lambda kernels, r_a=r_a: kernels.truncated(r_a).stack for r_a in (0.6, 0.999, 1.0)),
    *(lambda kernels, r_a=r_a: kernels.truncated(r_a).mean_train() for r_a in (0.6, 1.0)),
]
KERNELS = [
    "rbf",
    {"type": "rbf", "center": True},
    {"type": "poly", "degree": 2, "normalize": "variance"},
    [{"type": "poly", "degree": 2, "center": True}, {"type": "poly", "degree": 3, "normalize": "variance"}],
]


@pytest.mark.parametrize("iterative", [False, True])
@pytest.mark.parametrize("entry", KERNELS)
def test_a_request_is_charged_what_it_would_cost_alone_whatever_came_before(work, monkeypatch, entry, iterative):
    if iterative:
        monkeypatch.setattr(eigen, "EXACT_ORDER", 10)
        monkeypatch.setattr(eigen, "_LEAST_VECTORS", 4)
        monkeypatch.setattr(landmarks, "MIN_ORDER", 10)
    random = np.random.default_rng(0)
    train, test = (Examples(features=random.uniform(-1, 1, (rows, 3))) for rows in (150, 7))

    def charged(request, kernels):
        start = work.now
        with Stopwatch().running() as fitting:
            request(kernels)
        fitted = work.now
        with Stopwatch(after=fitting).running() as predicting:
            kernels.gram.cross(test, kernels.gram.uniform)
        return (fitting.seconds, predicting.seconds), (fitted - start, work.now - fitted)

    alone = [charged(request, FittedKernels(parse_kernels(entry), train)) for request in REQUESTS]
    assert all(seconds == pytest.approx(spent) for seconds, spent in alone)
    for _ in range(4):
        shared, start, total = FittedKernels(parse_kernels(entry), train), work.now, 0
        for number in random.integers(len(REQUESTS), size=12):
            assert charged(REQUESTS[number], shared)[0] == pytest.approx(alone[number][0])
            total += sum(alone[number][0])
        assert work.now - start < total  # the caches still serve


def test_work_that_fails_or_is_done_twice_is_charged(work):
    def make(fails=False):
        work.now += 3
        return 1 / (not fails)

    owner = Stopwatch()  # any object
    with pytest.raises(ZeroDivisionError), Stopwatch().running() as failing:
        cached(owner, "result", lambda: make(fails=True))
    with Stopwatch().running() as repeating:
        for _ in range(2):
            owner.result = None
            cached(owner, "result", make)
    assert (failing.seconds, repeating.seconds) == (3, 6)


def plan_of(formulations, **keys):
    data = {**defaults(), "datasets": ["iris"], "output": "unused", "tracking": {"enabled": False}, **keys}
    data["relative_to"] = dict.fromkeys(data["relative_to"], ".")
    return make_plan(parse_settings(Composed(data={**data, "formulations": formulations})))


def times(plan, order):
    solver, found = runner.Runner(), {}
    for configuration in (plan.configurations[number] for number in order):
        job = configuration.job(configuration.folds[0])
        answer = solver.run_or_raise(job, pickle.loads(plan.payloads[job.data]))
        found[configuration.id] = answer.fit_seconds, answer.scores[0]["predict_seconds"]
    return found


@pytest.mark.slow
def test_a_rows_times_do_not_depend_on_the_grid(work):
    plan = plan_of(["robust_ipm", "mkl_newton", "svc"], kernels=["rbf"], r_a=[0.9, 1], c=[1, 10])
    count = len(plan.configurations)
    alone = {id_: seconds for number in range(count) for id_, seconds in times(plan, [number]).items()}
    assert min(map(min, alone.values())) > 0
    for seed in range(3):
        assert times(plan, np.random.default_rng(seed).permutation(count)) == alone


def test_an_inner_solve_has_the_same_metrics_and_times_alone_and_in_a_search(work):
    plan = plan_of(["svc"], kernels=["rbf"], c=[1, 10], kappa=[1, 4], select=["c", "kappa"])
    (configuration,) = plan.configurations
    jobs = [configuration.inner_jobs(configuration.folds[0], candidate)[0] for candidate in configuration.candidates]
    data = pickle.loads(plan.payloads[configuration.data])

    def found(solver, job):
        answer = solver.run_or_raise(job, data)
        return answer.fit_seconds, answer.scores[0]

    alone = {job.key: found(runner.Runner(), job) for job in jobs}
    solver, start = runner.Runner(), work.now
    assert {job.key: found(solver, job) for job in sorted(jobs, key=lambda job: job.method.kernels_identity)} == alone
    assert work.now - start < sum(fit + scores["predict_seconds"] for fit, scores in alone.values())
    assert all({"accuracy", "f1_macro", "roc_auc"} <= scores.keys() for _, scores in alone.values())


def test_an_estimator_costs_what_its_formulation_does_and_warms_up_alike(work, monkeypatch):
    warmed, real = [], runner.warm_up_job
    monkeypatch.setattr(runner, "warm_up_job", lambda method: warmed.append(method.formulation.name) or real(method))
    estimator = {"name": "estimator", "_target_": "marginbench.RobustSVC", "nu": 0.05, "tol": 1e-4}
    plan = plan_of(["robust_ipm", estimator, {"name": "theirs", "_target_": "sklearn.svm.SVC"}])
    (formulation, _), (wrapped, _), _ = times(plan, range(3)).values()
    assert wrapped == pytest.approx(formulation, rel=0.25)  # the estimator also checks its model on some rows
    assert warmed == ["robust_ipm", "estimator"]


def test_a_stopwatch_stands_still_while_another_runs_inside_it(work):
    with Stopwatch().running() as outer:
        work.now += 1
        with Stopwatch().running() as inner:
            work.now += 5
    assert (outer.seconds, inner.seconds) == (1, 5)
