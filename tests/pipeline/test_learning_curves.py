"""``train_share``."""

import json
from dataclasses import replace

import numpy as np
import pytest

import marginbench
from marginbench._outputs.html.build import write_report
from marginbench.tasks._data.folds import share_of_rows
from marginbench.tasks._data.synthetic import synthetic


@pytest.mark.parametrize("seed", range(10))
def test_shares_are_nested_and_keep_every_class_and_whole_groups(seed):
    rng = np.random.default_rng(seed)
    labels = np.append(rng.choice(3, 199, p=[0.8, 0.15, 0.05]), 3)
    groups = rng.integers(40, size=200) if seed % 2 else None
    dataset = replace(synthetic(examples=200, classes=4, seed=0), labels=labels, groups=groups)
    train, smaller = np.arange(40, 200), set()
    for share in (0.001, 0.1, 0.5, 1):
        rows = share_of_rows(dataset, train, share, seed=seed, repeat=0, fold=0)
        assert smaller <= set(rows) <= set(train) and set(labels[rows]) == set(labels[train])
        if groups is None:
            assert len(rows) == max(4, share * 160)
            assert np.abs(np.bincount(labels[rows]) - share * np.bincount(labels[train])).max() <= 2
        else:
            assert set(rows) == set(train[np.isin(groups[train], groups[rows])])
        smaller = set(rows)
    assert len({tuple(share_of_rows(dataset, train, 0.3, seed=seed, repeat=0, fold=fold)) for fold in range(3)}) == 3


@pytest.mark.slow
def test_a_curve_keeps_the_test_rows_and_the_refit_takes_all_rows(lab, running, monkeypatch):
    monkeypatch.setattr("marginbench._outputs.html.build.write_report", write_report)
    keys = {"formulations": [lab.counting(), "svc"], "train_share": [0.12, 1], "save": "predictions", "refit": True}
    sweep = lab.sweep(**keys, cluster=running)
    assert lab("run", sweep).status == 0
    done = marginbench.load("out")
    assert done.results.groupby("train_share")["n_train"].agg(set).tolist() == [{9}, {75}]
    assert len({tuple(done.predictions(key)["row"]) for key in done.results["key"]}) == 2
    assert json.loads((lab.folder / "out/model.json").read_text())["settings"]["train_share"] == 1
    assert (lab.folder / "out/figures/accuracy_by_train_share.pdf").is_file()
    assert len(done.compare("svc", "counting")) == 2
    assert "cannot be combined with sizes" in lab("plan", sweep, "sizes.examples=[20,40]").err
