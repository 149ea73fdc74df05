"""What plan shows of each column, and sweeps on files that need the keys for reading them."""

import re

import numpy as np
import pandas as pd
import pytest

import marginbench

FRAME = pd.DataFrame(
    {
        "id": np.arange(12) * 7,
        "day": ["2024-03-10", "2024-03-11"] * 6,
        "mass": [-9, *np.arange(1, 12) % 3 + 0.5],
        "zone": ["NA", "[red]", "EU"] * 4,
        "plot": list("ppqqrrssttuu"),
        "remark": "none",
        "class": ["x", "y"] * 5 + ["", "y"],
    }
)
KEYS = {"path": "t.csv", "groups": "plot", "drop": ["remark"], "missing": [-9], "unlabelled": "drop"}


def shown(lab, dataset):
    """The lines of the table of columns, split into cells."""
    ran = lab("plan", lab.sweep(datasets=[dataset], formulations=["svc"]))
    lines = ran.out.partition("Columns of ")[2].partition("\n\n")[0].splitlines()[3:]
    return [re.split(r"\s{2,}", line.strip()) for line in lines]


def test_plan_shows_each_columns_role(lab):
    FRAME.to_csv("t.csv", index=False)
    assert shown(lab, KEYS) == [
        ["id", "left out", "it looks like a row id"],
        ["day", "left out", "it holds dates"],
        ["mass", "feature", "0.5 to 2.5; 1 missing"],
        ["zone", "category", "'NA', '[red]', 'EU'"],
        ["plot", "group", "as asked"],
        ["remark", "left out", "it is under drop"],
        ["class", "label", "by its name"],
    ]


def test_a_wide_tables_columns_share_lines(lab):
    lines = shown(lab, {"name": "digits", "drop": ["pixel_0_0"]})
    assert (" ".join(lines[0]), lines[-1]) == ("'pixel_0_0' left out it is under drop", ["'class'", "label"])
    assert "and 43 more" in " ".join(line[0] for line in lines)


@pytest.mark.slow
def test_a_saved_model_and_its_predictions_follow_the_keys(lab, running):
    FRAME.to_csv("t.csv", index=False)
    datasets = [{**KEYS, "dates": ["day"]}]
    file = lab.sweep(datasets=datasets, formulations=["svc"], save=["models", "predictions"], cluster=running)
    assert lab("run", file).status == 0
    sweep = marginbench.load("out")
    predictions = sweep.predictions()
    assert sorted(predictions["row"]) == [*range(10), 11]
    assert predictions["true"].tolist() == FRAME["class"][predictions["row"]].tolist()
    model, first = sweep.model(predictions["key"].iloc[0]), FRAME[:1]
    assert model.decision_function(first) == model.decision_function(first.assign(mass=np.nan))
