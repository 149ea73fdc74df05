"""What the inner solves of ``select`` cost, and how those that fail are reported."""

import json
import shlex
import sqlite3
from contextlib import closing

import pytest

from marginbench._outputs.caveats import Topic, caveats
from marginbench._outputs.html.failures import failure_table, shown_failures
from marginbench._outputs.html.provenance import progress_sentences
from marginbench._outputs.html.speed import outcome_table
from marginbench._store.ledger import read_results

SECRET = "hunter2-Zq"
MOODY = """
from specimens import FAULTS, Majority

class Moody(Majority):
    def __init__(self, mood):
        super().__init__()
        self.mood = mood

    def fit(self, X, y):
        if self.mood in FAULTS:
            FAULTS[self.mood]()
        elif self.mood != "fine":
            raise OSError(f"{self.mood} is refused on {len(X)} rows")
        return super().fit(X, y)
"""


@pytest.fixture
def run(lab, running):
    (lab.folder / "moody.py").write_text(MOODY)

    def run_with(moods, **keys):
        entry = {"name": "moody", "_target_": "moody.Moody", "_grid_": {"mood": moods}}
        keys = {"select": ["mood"], "holdout": 0.3, "inner_folds": 2, **keys}
        return lab("run", lab.sweep(formulations=[entry], cluster=running, **keys))

    return run_with


def records(lab):
    with closing(sqlite3.connect(lab.folder / "out" / "ledger.sqlite")) as db:
        return {key: json.loads(text) for key, text in db.execute("SELECT key, record FROM results ORDER BY id")}


def reported(folder):
    results = read_results(folder)
    top = " ".join([*progress_sentences(results), *(caveat.text for caveat in caveats(results, Topic.FAILURES))])
    return top, outcome_table(results).rows, failure_table(results)


@pytest.mark.slow
def test_failed_candidates_are_reported_alike_everywhere_after_a_resume_and_a_merge(lab, run):
    # Two attack radii share their inner solves, which must count once.
    keys = {"limits": {"seconds": 1}, "attack_radius": [0, 0.01]}
    for _ in range(2):
        ran = run(["sour", "fine", "exit", "hang"], **keys)
    assert "8 of them are inner solves" in ran.out
    assert lab("merge", "out", "--into", "merged").status == 0
    for folder in ("out", "merged"):
        top, (outer, inner), failures = reported(lab.folder / folder)
        assert "Of the inner solves, 2 ended in an error, 2 crashed, 2 timed out." in top
        assert "moody had 6 inner solves with nothing to choose by" in top
        assert (outer["solved, %"], inner["planned"], inner["solved, %"], inner["timeout"]) == (
            "100.0",
            "8",
            "25.0",
            "2",
        )
        assert failures[["status", "candidate", "inner_fold"]].values.tolist() == [
            [status, f"mood={mood}", fold]
            for status, mood in [("error", "sour"), ("crashed", "exit"), ("timeout", "hang")]
            for fold in (0, 1)
        ]
        for failure in shown_failures(failures)[:2]:  # the two inner folds differ in size
            again = lab(*shlex.split(failure["command"])[1:])
            assert (again.status, failure["cause"] in again.err, "has changed" in again.out) == (1, True, False)
    assert "10 fold-solves: 4 done, 6 failed, 0 left" in lab("status", "out").out


@pytest.mark.slow
def test_tuning_time_is_that_of_all_inner_solves_and_survives_a_resume(lab, run):
    run(["fine", "hang"], limits={"seconds": 0.5})
    (row,) = lab.table().to_dict("records")
    inner = [record for key, record in records(lab).items() if key != row["key"]]
    times = [r["fit_seconds"] + r["predict_seconds"] if r["has_model"] else r["wall_seconds"] for r in inner]
    assert (len(inner), row["tune_seconds"]) == (4, pytest.approx(sum(times)))
    assert "(0 run now)" in run(["fine", "hang"], limits={"seconds": 0.5}).out
    assert (
        lab.table()["tune_seconds"].tolist() == lab.table("summary")["tune_seconds"].tolist() == [row["tune_seconds"]]
    )
    # A sweep without `select` shares the outer solve, and took no tuning.
    run(["fine"], select=[])
    assert lab.table()["key"].nunique() == 1
    assert lab.table()["tune_seconds"].isna().tolist() == [False, True]


@pytest.mark.slow
def test_a_failed_candidate_keeps_its_secret_and_can_be_rerun(lab, run, monkeypatch):
    monkeypatch.setenv("DB_PASS", SECRET)
    run(["fine", "${oc.env:DB_PASS}"])
    assert not [
        path for path in (lab.folder / "out").rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()
    ]
    again = lab("rerun", "out", reported(lab.folder / "out")[2]["key"].iloc[0][:10])
    assert ("is refused" in again.err, SECRET in again.out + again.err) == (True, False)
