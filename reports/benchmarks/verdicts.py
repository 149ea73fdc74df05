"""Simulates sweeps whose truth is known, counts the false verdicts, and writes reports/verdicts.md.

It takes about 8 minutes on two cores. With --trials it prints the page, and writes nothing.
"""

import argparse
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from page import provenance, table, verdict
from scipy import stats
from threadpoolctl import threadpool_limits
from verdict_trials import BEST, Scenario, Trials, simulate, true_score

from marginbench._analysis.comparisons import PairedComparison
from marginbench._analysis.pairing import Verdict
from marginbench._analysis.ranks import rank_comparisons
from marginbench._analysis.statistics import ALPHA
from marginbench.tasks._data.folds import Split

TRIALS = 1000
DATASETS = 10  # in a comparison across datasets
LEAST_POWER = 0.95
ERRORS = ("false real", "false equivalent", "best not close")
RARE = {"shares": (0.9, 0.07, 0.03), "rows": 400, "margin": 0.15}
FIXED = {"rows": 1000, "test_share": 0.3}

SCENARIOS = (
    Scenario(name="10 folds"),
    Scenario(name="10 folds, unstable", learner="neighbour"),
    Scenario(name="10 folds, 8 methods, unstable", learner="neighbour", methods=8, margin=0.12),
    Scenario(name="3 folds, unstable", learner="neighbour", split=Split(folds=3), margin=0.15),
    Scenario(
        name="leave-one-out of 40 rows, MCC", rows=40, split=Split(folds=40), metric="matthews_corrcoef", margin=0.25
    ),
    Scenario(name="10 folds, 5 repeats", repeats=5),
    Scenario(name="10 folds, 5 repeats, unstable", learner="neighbour", repeats=5),
    Scenario(name="10 holdouts of 0.2", split=Split(holdout=0.2), repeats=10),
    Scenario(name="10 holdouts of 0.2, 8 methods", split=Split(holdout=0.2), repeats=10, methods=8),
    Scenario(name="50 holdouts of 0.2, unstable", learner="neighbour", split=Split(holdout=0.2), repeats=50),
    Scenario(name="60 groups", groups=60),
    Scenario(name="30 groups, unstable, macro F1", groups=30, learner="neighbour", metric="f1_macro", margin=0.14),
    Scenario(name="fixed test", **FIXED),
    Scenario(name="fixed test, 5 equal repeats, 8 methods", repeats=5, methods=8, **FIXED),
    Scenario(name="fixed test, unstable", learner="neighbour", **FIXED),
    Scenario(name="fixed test, 5 seeds", learner="seeded", repeats=5, **FIXED),
    Scenario(name="fixed test of 3,000 rows, 2 seeds", learner="seeded", repeats=2, rows=3600, test_share=5 / 6),
    Scenario(name="fixed test of 3,000 rows, 3 seeds", learner="seeded", repeats=3, rows=3600, test_share=5 / 6),
    Scenario(name="fixed test of 60 groups", groups=200, **FIXED),
    Scenario(name="fixed test of 6 groups, ROC AUC", groups=20, metric="roc_auc", margin=0.03, **FIXED),
    Scenario(name="fixed test, ROC AUC", metric="roc_auc", margin=0.03, **FIXED),
    Scenario(name="fixed test, rare classes, balanced", metric="balanced_accuracy", **RARE | FIXED),
    Scenario(name="rare classes, balanced", metric="balanced_accuracy", **RARE),
    Scenario(name="rare classes, macro F1, unstable", metric="f1_macro", learner="neighbour", **RARE | {"margin": 0.2}),
    Scenario(name="rare classes, MCC, 3 repeats", metric="matthews_corrcoef", repeats=3, **RARE),
    Scenario(name="rare classes, ROC AUC", metric="roc_auc", **RARE | {"rows": 1000, "margin": 0.06}),
    Scenario(name="a class of 2 rows, MCC", metric="matthews_corrcoef", shares=(0.5, 0.5, 0), margin=0.15),
    Scenario(name="2 near copies", likeness=0.999, margin=0.02),
    Scenario(name="2 near copies, fixed test", likeness=0.999, margin=0.02, **FIXED),
    Scenario(name="8 near copies, 2,000 rows", likeness=0.99, methods=8, rows=2000, margin=0.015),
    Scenario(name="2 methods, each listed 3 times", copies=3),
)
LEADS = tuple(
    Scenario(name=f"{likeness:g}", rows=2000, methods=16, likeness=likeness, margin=0.05)
    for likeness in (0.5, 0.8, 0.9, 0.95)
)


def most_by_chance(trials: int) -> float:
    """The share of the trials that a true rate of 5% stays within 99% of the time."""
    return stats.binom.ppf(0.99, trials, ALPHA) / trials


def is_best(row: dict) -> bool:
    return row["method"].rstrip("+") == BEST


def false_real(equal: Trials) -> float:
    return np.mean([comparison.verdict is Verdict.REAL for comparison in equal.comparisons])


def false_equivalent(unequal: Trials) -> float:
    """How often the best method is called equivalent to one that it truly leads by the margin."""
    return np.mean(
        [
            any(
                other.equivalent and is_best(other.summary) != is_best(comparison.leader) for other in comparison.others
            )
            for comparison in unequal.comparisons
        ]
    )


def best_excluded(trials: Trials) -> float:
    return np.mean(
        [
            any(is_best(other.summary) and other.significantly_worse for other in comparison.others)
            for comparison in trials.comparisons
        ]
    )


def found(unequal: Trials) -> float:
    return np.mean([is_best(each.leader) and each.verdict is Verdict.REAL for each in unequal.comparisons])


def false_across_datasets(equal: Trials) -> float:
    """How often a method is significantly behind the first, with the trials taken in turn as sets of datasets."""
    summary = equal.summary.assign(condition=equal.summary["dataset"].astype(int) // DATASETS)
    return np.mean([bool(ranked.behind) for ranked in rank_comparisons(summary, equal.comparisons[0].metric)])


def measure(scenario: Scenario, trials: int) -> dict[str, float]:
    """The rates of one kind of sweep, by the headings of their columns."""
    equal, unequal = (simulate(scenario, trials, with_lead=with_lead) for with_lead in (False, True))
    truth, summary = true_score(scenario), equal.summary
    scores, low, high = (summary[scenario.metric + end] for end in ("", "_low", "_high"))
    return {
        "margin": scenario.margin,
        "false real": false_real(equal),
        "false equivalent": false_equivalent(unequal),
        "best not close": max(best_excluded(equal), best_excluded(unequal)),
        "true equivalent": np.mean([comparison.verdict is Verdict.EQUIVALENT for comparison in equal.comparisons]),
        "true real": found(unequal),
        "winner": np.mean([comparison.leader[scenario.metric] for comparison in equal.comparisons]) - scores.mean(),
        "corrected": np.mean([comparison.corrected_score for comparison in equal.comparisons]) - scores.mean(),
        "interval holds": ((low <= truth) & (truth <= high)).mean(),
        "across datasets": false_across_datasets(equal),
    }


def by_all_pairs(comparison: PairedComparison) -> bool:
    """The baseline rule: the runner-up's test, with Holm's correction over all pairs of methods."""
    p_values = np.sort([other.difference.p_value() for other in comparison.others])
    corrected = np.maximum.accumulate(p_values * (len(p_values) * (len(p_values) + 1) // 2 - np.arange(len(p_values))))
    return corrected[p_values.searchsorted(comparison.others[0].difference.p_value())] < ALPHA


def measure_lead(scenario: Scenario, trials: int) -> dict[str, float]:
    unequal = simulate(scenario, trials, with_lead=True)
    return {
        "found": found(unequal),
        "baseline": np.mean([is_best(each.leader) and by_all_pairs(each) for each in unequal.comparisons]),
        "could find": np.median([each.detectable_lead for each in unequal.comparisons]),
    }


def rates_table(corner: str, measured: Mapping[Scenario, Mapping[str, float]], names: Sequence[str]) -> str:
    rows = ([scenario.name, *(f"{100 * rates[name]:z.1f}" for name in names)] for scenario, rates in measured.items())
    return table([corner, *names], rows)


def page(
    kinds: Mapping[Scenario, Mapping[str, float]], leads: Mapping[Scenario, Mapping[str, float]], trials: int
) -> str:
    limit = most_by_chance(trials)
    worst = {name: max(rates[name] for rates in kinds.values()) for name in ERRORS}
    targets = [
        [name, "5% at most", f"{100 * rate:.1f}% at most", verdict(rate <= limit)] for name, rate in worst.items()
    ]
    across = np.mean([rates["across datasets"] for rates in kinds.values()])
    is_met = across <= most_by_chance(len(kinds) * trials // DATASETS)
    targets.append(["a false finding across datasets", "5% at most", f"{100 * across:.1f}%", verdict(is_met)])
    targets += [
        [
            f"a 5-point lead among 16 methods on 2,000 rows is found, at likeness {scenario.name}",
            f"{LEAST_POWER:.0%} at least",
            f"{100 * rates['found']:.1f}%",
            verdict(rates["found"] >= LEAST_POWER),
        ]
        for scenario, rates in leads.items()
    ]
    return f"""# How often a verdict is wrong

Each trial draws new data, splits it as a sweep does, fits every method on every fold, and hands the results to the \
code that gives a sweep its [verdict](../docs/report.md). There are {trials:,} trials for each figure. A true rate of \
5% then comes out at up to {100 * limit:.1f}%, 99 times in 100.

{table(["check", "target", "measured", ""], targets)}

## The trials

There are three classes, each a normal cloud in three dimensions. Every method is the same learner on its own view of \
the rows, so the methods are exactly equal. *Likeness* is the correlation of two views. In a second set of trials, \
the first method's classes lie further apart, by as much as makes its expected score higher by the *margin*, which is \
also the sweep's `equivalence`. That is the hardest case for `equivalent`. Where the column *true equivalent* is 0, \
the sweep has too few rows or groups ever to give that verdict at its margin.

Unless its name says otherwise, a sweep has 300 rows, 10 folds, two methods of likeness 0.8 that take the nearest \
class mean, and goes by accuracy. *Unstable* methods take the nearest neighbour. A fixed test set is 300 of 1,000 \
rows, and with *seeds* each repeat trains on a random twentieth of the others. Rare classes hold 7% and 3% of the \
rows, which number 400, or 1,000 for ROC AUC. Each group shifts the rows of each class. Near copies have a likeness \
of 0.999, or 0.99 where there are eight.

## False verdicts

In % of the trials, and the margin in points. *Best not close* is how often the truly best method is called \
significantly worse; it is also counted among equal methods, of which the first stands for one that is best by a \
hair. The last two columns say how often the right verdict is given, where the others would be `unclear`. A method \
that is listed several times ties with itself, and so never has a `real` lead.

{rates_table("sweep", kinds, ["margin", *ERRORS, "true equivalent", "true real"])}

For the check across datasets, the trials of equal methods are taken {DATASETS} at a time as the datasets of one \
sweep, and all the kinds of sweep are counted together.

## Finding a lead

One of 16 methods is 5 points ahead of all the others, on 2,000 rows. The baseline is the runner-up's test with \
Holm's correction over all pairs of methods. Methods that are less alike disagree on more rows, so their difference \
is noisier. *Could find* is the median of what the report gives under that name, in points.

The paired test is cautious for these stable learners, as the first row of false verdicts shows. A bolder one would \
find more of these leads, and be wrong more than 5% of the time for unstable learners.

{rates_table("likeness", leads, ["found", "baseline", "could find"])}

## The winner's score, and the intervals

Among equal methods: how many points the winner's score is too high, how many its corrected score is, and the % of \
all the methods' 95% intervals that hold the learner's expected score. On a fixed test set an interval is that of the \
fitted model, whose score differs a little from the learner's.

{rates_table("sweep", kinds, ["winner", "corrected", "interval holds"])}

{provenance("python reports/benchmarks/verdicts.py", ())}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int)
    trials = (given := parser.parse_args()).trials or TRIALS
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        kinds, leads = (
            pool.map(partial(function, trials=trials), scenarios)
            for function, scenarios in ((measure, SCENARIOS), (measure_lead, LEADS))
        )
        text = page(dict(zip(SCENARIOS, kinds, strict=True)), dict(zip(LEADS, leads, strict=True)), trials)
    print(text)
    if not given.trials:
        Path(__file__).parents[1].joinpath("verdicts.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
