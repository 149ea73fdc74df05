from contextlib import closing

import pandas as pd
import pytest

from marginbench._cli import compare, report
from marginbench._store.ledger import Ledger, read_results
from marginbench._store.recorded import with_owner_mark
from marginbench._store.superseded import keep_superseded


@pytest.mark.slow
def test_a_copy_keeps_the_old_results_and_its_report_leaves_the_original_alone(
    sweep, view, publish, helpers, monkeypatch
):
    monkeypatch.chdir(sweep.folder)
    monkeypatch.setattr("marginbench._outputs.html.build.write_report", lambda results: None)
    tracking = {"enabled": True, "uri": view.uri, "experiment": view.experiment}
    config = {"output": str(sweep.folder), "tracking": tracking, "store": view.uri, "study_output": "/paper"}
    with closing(Ledger(sweep.fill(2).folder)) as ledger:
        ledger.plan([], config=with_owner_mark(config, sweep.folder), environment={}, datasets={})
    first = keep_superseded(sweep.folder)
    sweep.record("c0", (0.1, 0.2, 0.3))
    assert [first, keep_superseded(sweep.folder)] == [sweep.folder / "superseded" / name for name in "12"]
    publish(sweep.folder, view)
    original = {run.info.run_id: run.data.metrics for run in view.runs()}

    assert (report.main([str(first)]), helpers) == (0, [])
    assert pd.read_csv(first / "results.csv")["accuracy"].tolist() == [0.7, 0.8, 0.9] * 2
    assert read_results(first).config["study_output"] is None
    assert compare.main([str(first), str(first)]) == 0

    assert report.main([str(first), "tracking.enabled=true"]) == 0
    runs = {run.info.run_id: run.data.metrics for run in view.runs()}
    assert (len(runs), {id_: runs[id_] for id_ in original}) == (6, original)
