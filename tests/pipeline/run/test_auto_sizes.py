"""Series that choose their own sizes within a budget."""

import signal
from collections import defaultdict

import numpy as np
import pytest
from scipy import sparse

import marginbench
from marginbench._analysis.large_end import Trend, large_end
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench._run.climbing import MOST_REPEATS, Timing, next_round, spent
from marginbench._store.ledger import Ledger
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.sampling import sized

RUNGS = sorted({round(10 ** (step / 10)) for step in range(15, 68)})
BURNING = """
import time

import numpy as np


class Burning:
    def __init__(self, hangs_from=None):
        self.hangs_from = hangs_from

    def fit(self, X, y):
        with open({log!r}, "a") as file:
            print(*X.shape, file=file)
        time.sleep(600 * (len(X) >= (self.hangs_from or np.inf)))
        end = time.process_time() + 2e-8 * len(X) ** 2
        while time.process_time() < end:
            pass
        return self

    def predict(self, X):
        return np.zeros(len(X), dtype=int)
"""


def climbed(timing, budget, timings=None, rungs=RUNGS):
    timings = defaultdict(list, {size: list(found) for size, found in (timings or {}).items()})
    wanted = next_round(rungs, dict(timings), budget) if timings else {rungs[0]: 1}
    while wanted:
        for size, count in wanted.items():
            timings[size] += [timing(size) for _ in range(count)]
        wanted = next_round(rungs, dict(timings), budget)
    return dict(timings)


def stand_in(rng, exponent=2.0, overhead=0.01, at_one_second=1000):
    def timing(size):
        seconds = (overhead + (size / at_one_second) ** exponent) * rng.lognormal(0, 0.1)
        return Timing(seconds, seconds)

    return timing


def end_of(timings):
    points = [(size, each.solve_seconds) for size in timings for each in timings[size] if each.solve_seconds]
    return large_end(*zip(*points, strict=True))


@pytest.mark.slow
def test_stand_ins_get_their_exponent_within_the_budget():
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        exponent = rng.uniform(1, 3)
        timings = climbed(stand_in(rng, exponent, rng.uniform(0, 0.05), 10 ** rng.uniform(2, 4)), 300)
        end = end_of(timings)
        low, high = end.interval
        found.append(end.trend is Trend.SETTLED and abs(end.slope.value - exponent) < 0.1 and low < exponent < high)
        assert spent(timings) < 1.05 * 300
        assert max(map(len, timings.values())) <= MOST_REPEATS
    assert np.mean(found) >= 0.9


def test_a_larger_budget_climbs_on_and_a_smaller_one_adds_nothing():
    timing = stand_in(np.random.default_rng(1))
    first = climbed(timing, 20)
    assert not next_round(RUNGS, first, 20) and not next_round(RUNGS, first, 5)
    second = climbed(timing, 200, first)
    assert max(second) > 1.9 * max(first) and 190 < spent(second) < 210


def test_a_slope_that_rises_gets_larger_sizes_than_a_straight_one_of_the_same_cost():
    def largest(seconds):
        return seconds(max(climbed(lambda size: Timing(seconds(size), seconds(size)), 100)))

    assert largest(lambda size: 1e-3 * size + 1e-7 * size**2.5) > 1.5 * largest(lambda size: 1e-5 * size**1.9)


def test_a_limit_is_met_once_and_the_rest_goes_below_it():
    timing = stand_in(np.random.default_rng(2))
    timings = climbed(lambda size: Timing(1.0, None, True) if size >= 2000 else timing(size), 300)
    beyond = [size for size in timings if size >= 2000]
    assert [len(timings[size]) for size in beyond] == [1]
    assert end_of(timings).line.sizes[-1] >= 1000 and end_of(timings).trend is Trend.SETTLED


@pytest.mark.parametrize(("limit", "failures", "largest"), [(120, 1, 100), (90, 2, 79), (70, 2, 63)])
def test_an_unsettled_series_tries_the_sizes_that_it_passed_below_a_limit(limit, failures, largest):
    timing = stand_in(np.random.default_rng(2))
    timings = climbed(lambda size: Timing(1.0, None, True) if size >= limit else timing(size), 300)
    assert sum(len(timings[size]) for size in timings if size >= limit) == failures
    assert max(size for size in timings if size < limit) == largest


def test_one_slow_start_does_not_end_a_series():
    timing = stand_in(np.random.default_rng(2))
    timings = climbed(timing, 100, {RUNGS[0]: [Timing(40.0, 0.01)]})
    assert end_of(timings).slope.value == pytest.approx(2, abs=0.2) and spent(timings) < 105


def test_after_a_crash_at_a_middle_size_the_repeats_go_to_the_large_end():
    timing = stand_in(np.random.default_rng(2))
    timings = climbed(lambda size: Timing(0.1, None, True) if size == 1585 else timing(size), 300)
    assert len(timings[1585]) == 1 and len(timings[max(timings)]) > 1 and max(timings) > 1585


def test_sizes_that_give_no_time_end_the_climb_only_if_they_go_on():
    timing, failure = stand_in(np.random.default_rng(3)), Timing(0.001, None)
    assert sum(map(len, climbed(lambda size: failure, 300).values())) == 7
    late = climbed(lambda size: failure if size < 400 else timing(size), 300)
    assert end_of(late).slope.value == pytest.approx(2, abs=0.1)


def test_a_series_ends_when_its_sizes_and_repeats_run_out():
    timings = climbed(stand_in(np.random.default_rng(4)), 1e9, rungs=[2, 3, 4])
    assert {size: len(found) for size, found in timings.items()} == dict.fromkeys([2, 3, 4], MOST_REPEATS)


def offered(lab, **keys):
    plan, sizes = make_plan(parse_settings(compose([lab.sweep(formulations=["mkl_newton"], **keys)])[0])), {}
    for rung in plan.configurations:
        sizes.setdefault(rung.label("axis"), []).append(rung.label("size"))
    return sizes


def test_auto_offers_what_the_data_can_fill(lab):
    every = dict.fromkeys(("examples", "classes", "features"), "auto")
    assert offered(lab, sizes={**every, "base": {"examples": 60}}) == {
        "examples": [32, 40, 50, 63, 79, 100, 130],
        "classes": [2, 3],
        "features": [2, 3, 4],
    }
    drawn = offered(lab, datasets=None, sizes={**every, "kernels": "auto"})
    most = {"examples": 5_000_000 * 0.8, "classes": 32, "kernels": 1000, "features": 100_000}
    assert {axis: sizes[-1] for axis, sizes in drawn.items()} == most


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sizes": {"examples": "Auto"}}, "sizes.examples must be auto or a list of whole numbers"),
        ({"sizes": {"examples": [20, "auto"]}}, "sizes.examples must be auto or a list of whole numbers"),
        ({"sizes": {"examples": "auto", "seconds": 0}}, "sizes.seconds must be"),
        ({"sizes": {"classes": "auto", "base": {"examples": 5}}}, "auto needs data that can fill two sizes"),
        ({"sizes": {"examples": "auto", "seconds": 1e300}}, "sizes.seconds must be"),
        ({"sizes": {"examples": "auto", "base": {"features": 50}}}, "has 4 features, and the sizes ask for 50"),
        ({"sizes": {"features": [2, 9]}}, "has 4 features, and the sizes ask for 9"),
        ({"sizes": {"features": [2, 3]}, "kernels": [{"type": "rbf", "columns": [0, 3]}]}, "names its columns"),
    ],
)
def test_sizes_that_cannot_run_are_refused(lab, keys, message):
    ran = lab("plan", lab.sweep(formulations=["svc"], **keys))
    assert ran.status == 2 and message in " ".join(ran.err.split())


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_sample_of_the_features_keeps_each_columns_name_and_kind(is_sparse):
    features = np.tile(np.arange(6.0), (40, 1))
    dataset = Dataset(
        name="mine",
        features=sparse.csr_array(features) if is_sparse else features,
        labels=np.arange(40) % 2,
        class_names=("a", "b"),
        feature_names=tuple("012345"),
        categories={} if is_sparse else {0: ("only",)},
    )
    samples = [sized(dataset, examples=10, classes=2, features=3, seed=seed) for seed in range(8)]
    assert len({sample.feature_names for sample in samples}) > 3
    for sample in samples:
        assert sparse.csr_array(sample.features).toarray()[0].tolist() == list(map(float, sample.feature_names))
        assert sample.categories == ({0: ("only",)} if "0" in sample.feature_names and not is_sparse else {})


@pytest.fixture
def burning(lab, running):
    (lab.folder / "burning.py").write_text(BURNING.format(log=str(lab.log)))

    def sweep(sizes, **arguments):
        entry = {"name": "burning", "_target_": "burning.Burning", **arguments}
        return lab.sweep(datasets=None, formulations=[entry], sizes=sizes, cluster=running)

    return sweep


@pytest.mark.slow
def test_a_kill_resumes_and_a_larger_budget_extends(lab, burning, wait):
    sweep = burning({"examples": "auto", "seconds": 2})
    assert "within 2 s, of which 2 s is left" in " ".join(lab("plan", sweep).out.split())
    driver = lab.start("run", sweep)
    wait(lambda: len(lab.fits()) > 4)
    driver.send_signal(signal.SIGKILL)
    driver.wait()
    assert "stopped" in lab("status", "out").out
    kept = marginbench.load("out").results
    assert lab("run", sweep).status == 0
    first = lab.table()
    assert len(kept) and set(zip(kept["key"], kept["finished"], strict=True)) < set(
        zip(first["key"], first["finished"], strict=True)
    )
    assert 1 < first["wall_seconds"].sum() + 0.01 * len(first) < 6  # closer limits are tested on a simulated clock
    again = lab("run", "out/config.yaml", "keep_earlier=false").out
    assert f"{len(first)} fold-solves (0 run now)" in again and "earlier runs" not in again
    assert "of which 0 s is left" in " ".join(lab("plan", sweep).out.split()) and " 0 left" in lab("status", "out").out
    assert lab("run", sweep, "sizes.seconds=9").status == 0
    second, (fit,) = lab.table(), lab.table("exponents").itertuples()
    assert set(first["key"]) < set(second["key"]) and fit.exponent == pytest.approx(2, abs=0.2)
    assert f"n_train: {second['size'].iloc[-1]}" in lab("rerun", "out", second["key"].iloc[-1]).out


@pytest.mark.slow
def test_no_commit_before_the_last_leaves_a_ledger_that_looks_finished(lab, burning, monkeypatch):
    record, left = Ledger.record, []

    def watched(ledger, records):
        record(ledger, records)
        if records:
            left.append(ledger.statuses()[None])

    monkeypatch.setattr(Ledger, "record", watched)
    assert lab("run", burning({"examples": "auto", "seconds": 2})).status == 0
    assert left[0] and all(left[:-1]) and not left[-1]


@pytest.mark.slow
def test_a_solve_that_hangs_costs_half_a_budget_and_is_not_tried_again(lab, burning):
    sweep = burning({"examples": "auto", "seconds": 6}, hangs_from=120)
    lab("run", sweep)
    (stopped,) = lab.table().query("status != 'solved' and status != 'uncertified'").itertuples()
    assert (stopped.status, stopped.limit_seconds) == ("timeout", 3)
    assert {40, 50} < set(lab.table()["size"])  # the rest went to the sizes below
    assert "(0 run now)" in lab("run", sweep).out


@pytest.mark.slow
def test_the_features_axis_gives_the_classifier_that_many(lab, burning):
    assert lab("run", burning({"features": [4, 16], "examples": [30, 40], "base": {"features": 9}})).status == 0
    assert {("100", "4"), ("100", "16"), ("30", "9"), ("40", "9")} <= set(map(tuple, lab.fits()))
    assert sorted(lab.table()["n_features"]) == [4, 9, 9, 16]
