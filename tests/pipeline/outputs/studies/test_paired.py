import numpy as np
import pytest
from scipy import stats

from marginbench._analysis.statistics import holm
from marginbench._outputs.studies.configurations import competing
from marginbench._outputs.studies.paired import pair_up, with_leads
from marginbench.tasks._declarations.measures import ACCURACY

GRID = ["experiment=robust_table2", "datasets=[iris,wine]", "r_a=[0.5,0.6]", "folds=5", "repeats=1"]


@pytest.mark.parametrize("seed", range(3))
def test_leads_are_nadeau_and_bengios_tests_with_holms_correction(results_of, seed):
    rng, scores = np.random.default_rng(seed), {}

    def outcome(row):
        accuracy = rng.uniform(0.6, 0.7) + 0.2 * (row["r_a"] == 0.5)
        scores.setdefault(row["configuration"], []).append(accuracy)
        return {"accuracy": accuracy, "certified_accuracy": accuracy - 0.5, "attacked_accuracy": accuracy}

    results = results_of(GRID, outcome)
    summary = competing(results, ACCURACY)
    pairs = pair_up(summary[summary["radius"] > 0], summary[summary["radius"] == 0])
    differences = np.array([scores[name] for name in pairs["configuration"]])
    differences -= [scores[name] for name in pairs["configuration_rival"]]
    means, errors = differences.mean(axis=1), differences.std(axis=1, ddof=1) * np.sqrt(1 / 5 + 1 / 9)
    p_values = 2 * stats.t.sf(np.abs(means) / errors, 4)

    leads = with_leads(results, pairs)
    assert leads["least"].tolist() == leads["most"].tolist() == pytest.approx(means)
    assert leads["p"].tolist() == pytest.approx(holm(p_values))
    assert leads["winner"].tolist() == list(np.sign(means) * (holm(p_values) < 0.05))
    assert set(leads["winner"]) == {-1, 0, 1}
    on_iris = (pairs["dataset"] == "iris").to_numpy()
    assert with_leads(results, pairs, per=["dataset"])["p"][on_iris].tolist() == pytest.approx(holm(p_values[on_iris]))
    # The brackets are wider than any lead, so they decide nothing.
    worst = with_leads(results, pairs, worst_case=True)
    assert worst[["least", "most"]].to_numpy() == pytest.approx(means[:, None] + [-0.5, 0.5])
    assert (set(worst["p"]), set(worst["winner"])) == ({1}, {0})


def test_one_split_gives_a_lead_and_no_test(results_of):
    arguments = [*GRID, "holdout=0.2"]
    results = results_of(arguments, lambda _: {"certified_accuracy": 0.5, "attacked_accuracy": 0.6})
    summary = competing(results, ACCURACY)
    worst = with_leads(results, pair_up(summary.head(1), summary.iloc[[1]]), worst_case=True)
    assert worst[["least_text", "most_text", "winner"]].to_numpy().tolist() == [["-10.0", "+10.0", 0]]
    assert worst["p"].isna().all()
