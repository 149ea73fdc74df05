"""Doubts about the data stop a command before any solve."""

import numpy as np
import pandas as pd


def test_the_doubts_of_all_datasets_stop_a_run_and_their_entries_can_be_pasted(lab):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"tree": ["ash", "elm", "oak"] * 10, "a": rng.normal(size=30), "n": rng.integers(3, size=30)})
    frame.to_csv("first one.csv", index=False)
    frame[["a", "tree"]].replace({"ash": "Oak"}).to_csv("spelt.csv", index=False)
    ran = lab("run", lab.sweep(datasets=["first one.csv", "iris", "spelt.csv"], formulations=[lab.counting()]))
    entries = [line.strip() for line in ran.err.splitlines() if line.startswith("  {")]
    assert entries == ['{path: "first one.csv", label: tree}', "{path: spelt.csv, spelling: loose}"]
    assert (ran.status, lab.fits(), (lab.folder / "out").exists()) == (2, [], False)
    planned = lab("plan", f"datasets=[{', '.join(entries)}]", "folds=2")
    assert "2 features, 3 classes" in planned.out and "1 features, 2 classes" in planned.out
