"""Times that were not taken alike are marked wherever they meet."""

import io

import numpy as np
import pytest
from rich.console import Console

from marginbench._outputs.annotations import annotated_exponents, annotated_summary
from marginbench._outputs.compare import compare
from marginbench._outputs.console import print_results

FIRST_METHOD = {"timing_method": 1, "finished": "2026-01-01T00:00:00+00:00"}
CURRENT = {
    "timing_method": 2,
    "python": "3.11.7",
    "blas": "openblas 0.3.30",
    "libraries": "numpy 2.4.6, scs 3.4.0",
    "finished": "2026-03-01T00:00:00+00:00",
}
EARLIER = {**CURRENT, "finished": "2026-02-01T00:00:00+00:00"}
UNLIKE = pytest.mark.parametrize(
    ("setup", "part", "mixture"),
    [
        (FIRST_METHOD, "timing method 1", "timing method 1 and 2 (latest: 2)"),
        ({**EARLIER, "cpu": "Epyc"}, "processor Epyc", "processor Epyc and Xeon (latest: Xeon)"),
        ({**EARLIER, "python": "3.13.0"}, "Python 3.13.0", "Python 3.11.7 and 3.13.0 (latest: 3.11.7)"),
        (
            {**EARLIER, "blas": "mkl 2025"},
            "BLAS mkl 2025",
            "BLAS mkl 2025 and openblas 0.3.30 (latest: openblas 0.3.30)",
        ),
        ({**EARLIER, "libraries": "numpy 2.0, scs 3.4.0"}, "numpy 2.0", "numpy 2.0 and 2.4.6 (latest: 2.4.6)"),
    ],
)


def printed(write):
    console = Console(file=io.StringIO(), width=300)
    write(console)
    return console.file.getvalue()


def folds(formulation, *setups, seconds=1.0):
    return [
        {"formulation": formulation, "fold": fold, "problem": str(fold), **setup}
        | dict.fromkeys(("solve_seconds", "fit_seconds"), seconds + fold / 100)
        for fold, setup in enumerate(setups)
    ]


@UNLIKE
def test_exponents(results_of, series, setup, part, mixture):
    mixed = [{**row, **(setup if row["size"] < 80 else CURRENT)} for row in series(float, seed=0)]
    rows = [*mixed, *series(float, seed=1, **setup), *series(float, seed=2, **CURRENT)]
    notes = annotated_exponents(results_of(rows)).query("measure == 'solve_seconds'")["notes"].tolist()
    assert (notes[0], notes[1].startswith(f"timed with {part} (latest: "), notes[2]) == (
        f"timed with {mixture}",
        True,
        "",
    )


@UNLIKE
def test_summary_terminal_and_profiles(results_of, setup, part, mixture):
    results = results_of([*folds("a", setup, CURRENT), *folds("b", setup, setup), *folds("c", CURRENT, CURRENT)])
    notes = annotated_summary(results)["timing_note"].fillna("").tolist()
    assert (notes[0], part in notes[1], notes[2]) == (f"timed with {mixture}", True, "")
    text = printed(lambda console: print_results(results, console))
    assert [line.split()[0] for line in text.splitlines() if line.rstrip().endswith("s^")] == ["a", "b"]
    assert "^ marks" in text
    assert mixture in text


@UNLIKE
def test_compare(results_of, setup, part, mixture):
    before, after = results_of(folds("a", *[setup] * 8)), results_of(folds("a", *[CURRENT] * 8, seconds=3))
    text = printed(lambda console: compare(before, after, console))
    assert f"{part} -> " in text
    assert "not timed alike" in text


def test_times_taken_alike_carry_no_mark(results_of):
    before, after = results_of(folds("a", *[EARLIER] * 8)), results_of(folds("a", *[CURRENT] * 8, seconds=3))
    crashed_elsewhere = {"formulation": "b", "status": "crashed", "cpu": "Epyc"}
    both = results_of([*folds("a", EARLIER, CURRENT), crashed_elsewhere])
    text = printed(lambda console: (compare(before, after, console), print_results(both, console)))
    assert "slower" in text
    assert not any(word in text for word in (" alike", "^", "timing method"))


def test_a_folder_of_an_earlier_timing_method_says_that_its_times_can_be_too_long(results_of):
    text = printed(lambda console: print_results(results_of(folds("a", FIRST_METHOD, FIRST_METHOD)), console))
    assert "timing method 1" in text
    assert "^" not in text


@pytest.mark.parametrize("recorded", [True, False])
def test_a_coarse_clock_does_not_bias_an_exponent(results_of, series, recorded):
    rng, tick = np.random.default_rng(0), 1 / 64

    def ticks(size):
        return tick * np.floor(2e-6 * size**2 / tick + rng.random())  # a solve starts anywhere within a tick

    sizes, known = (20, 40, 80, 160, 320, 640, 1280), {"clock_tick": tick} if recorded else {}
    rows = [row for seed in range(20) for row in series(ticks, sizes=sizes, repeats=5, seed=seed, **known)]
    fits = annotated_exponents(results_of(rows))
    assert fits["exponent"].mean() == pytest.approx(2, abs=0.01)
    assert set(fits["smallest"]) == {320}
    assert fits["notes"].str.contains(r"too small to measure at size 20 \(5 of 5\), 40 .* 160 \(5 of 5\)").all()


def test_a_few_ticks_are_too_few_even_without_a_zero(results_of, series):
    rows = series(lambda size: np.ceil(size**2 / 1000) / 64, clock_tick=1 / 64)
    assert annotated_exponents(results_of(rows))["smallest"].tolist() == [80]


@pytest.mark.slow
def test_a_coarse_clock_raises_no_alarm(results_of, series):
    def timed(seed):
        rng = np.random.default_rng(seed)
        return series(lambda size: np.floor(size**2 / 2000 + rng.random()) / 64, repeats=5, clock_tick=1 / 64)

    for seed in range(5):
        pair = results_of(timed(seed)), results_of(timed(100 + seed))
        assert "No significant change" in printed(lambda console, pair=pair: compare(*pair, console))


def test_memory_gets_an_exponent_only_from_true_peaks(results_of, series):
    def memory_fit(rise, **setup):
        results = results_of([{**row, "rise_mb": rise(row["size"], row["repeat"])} for row in series(float, **setup)])
        return annotated_exponents(results).set_index("measure").loc["rise_mb"]

    assert memory_fit(lambda size, _: size, **CURRENT, exact_peak=True)["exponent"] == pytest.approx(1)
    fit = memory_fit(lambda size, _: size, **CURRENT, exact_peak=False)
    assert np.isnan(fit["exponent"])
    assert "cannot measure a peak" in fit["notes"]
    in_pages = memory_fit(lambda size, repeat: size if size > 20 else [0, 0, 1][repeat], **CURRENT)
    assert (in_pages["smallest"], in_pages["exponent"]) == (40, pytest.approx(1))
