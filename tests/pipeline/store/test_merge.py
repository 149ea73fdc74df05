"""``marginbench merge`` gives one folder that answers for all its sources, and leaves them as they were."""

import json
import os
import random
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from marginbench._store import saved
from marginbench._store.choices import Choice
from marginbench._store.entries import Entry
from marginbench._store.folder import environment, locked
from marginbench._store.ledger import Ledger, read_results
from marginbench._store.merge import merged

CONFIG = {"output": "x", "tracking": {"enabled": True, "uri": "sqlite:///theirs.db"}, "study_output": "theirs"}
MODEL = {
    "status": "solved",
    "has_model": True,
    "accuracy": 0.75,
    "confusion": [[0, 0, 3], [1, 0, 1]],
    "objective": 2.0,
    "gap": 1e-4,
}
ERROR = {"status": "error"}


def timeout(seconds, mb=1000):
    return {"status": "timeout", "limit_seconds": seconds, "limit_mb": mb}


def entry(dataset="d", data="1", formulation="f", family="baseline", repeats=1, code="", **labels):
    """A configuration of two folds. Its keys depend on ``data``, ``formulation`` and ``code``."""
    content = f"{data}{formulation}{code}"
    places = [(repeat, fold) for repeat in range(repeats) for fold in range(2)]
    return Entry(
        id=f"{dataset}-{formulation}",
        labels={"dataset": dataset, "formulation": formulation, "family": family, "split": "2 folds", **labels},
        content=content,
        keys={place: None if "select" in labels else "{}-{}-{}".format(content, *place) for place in places},
        entries={f"dataset {dataset}": data, f"formulation {formulation}": formulation + code},
    )


def make(name, entries=(), records=None, choices=(), revisions=None):
    """A sweep's folder. By default, each key of its configurations has a model."""
    (folder := Path(name)).mkdir(exist_ok=True)
    if records is None:
        records = {key: MODEL for planned in entries for key in planned.keys.values()}
    described = {"rows": 8, "features": 1, "class_names": ["a", "b"], "source": name}
    datasets = {
        e.labels["dataset"]: {**described, "digest": e.entries[f"dataset {e.labels['dataset']}"]} for e in entries
    }
    driver = {"revisions": {**environment()["revisions"], **(revisions or {})}}
    with closing(Ledger(folder, create=True)) as ledger:
        ledger.plan(
            entries, config={**CONFIG, "output": name, "planned_in": name}, environment=driver, datasets=datasets
        )
        ledger.record(records.items())
        ledger.choose(choices)
    return folder


def merge(*folders, into="all"):
    """Merge without writing the tables, and check that a second merge changes nothing and meets the same conflicts."""
    with merged(list(map(Path, folders)), Path(into), pytest.fail) as findings:
        before = files(into)
    with merged(list(map(Path, folders)), Path(into), pytest.fail) as again:
        assert files(into) == before
    assert len(again.conflicts) == len(findings.conflicts)
    return findings


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def state(*folders):
    """Every path with its time of change and content."""
    paths = [path for folder in folders for path in (Path(folder), *Path(folder).rglob("*"))]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def latest(folder="all"):
    with closing(Ledger(Path(folder))) as ledger:
        return dict(ledger.latest())


def rows(folder="all"):
    return read_results(Path(folder)).rows.sort_values(["configuration", "repeat", "fold"], ignore_index=True)


def execute(folder, statement, *values):
    with closing(sqlite3.connect(Path(folder) / "ledger.sqlite")) as db, db:
        return db.execute(statement, values).fetchall()


@pytest.fixture(autouse=True)
def in_lab(lab):
    return lab.folder


@pytest.mark.slow
def test_the_merged_folder_answers_for_each_sweep(lab, running):
    common = {"cluster": running, "formulations": ["svc"], "c": [0.1, 10], "select": ["c"], "inner_folds": 2}
    ours = lab.sweep("a.yaml", **common, output="a")
    theirs = lab.sweep("b.yaml", **{**common, "formulations": ["svc", lab.counting()]}, repeats=2, output="b")
    assert [lab("run", sweep).status for sweep in (ours, theirs)] == [0, 0]
    before = state("a", "b")
    ran = lab("merge", "a", "b", "--into", "all")
    assert (ran.status, "onflict" in ran.out, state("a", "b")) == (0, False, before)
    table, columns = lab.table(output="all"), ["key", "configuration", "repeat", "fold", "accuracy", "selected"]
    assert len(table) == 8
    assert table[columns].equals(lab.table(output="b")[columns])
    for row in table.groupby("formulation").tail(1).itertuples():
        assert f"accuracy: {str(row.accuracy)[:10]}" in lab("rerun", "all", row.key).out
    assert lab("report", "all").status == 0
    assert lab("compare", "b", "all").status == 0
    for arguments in (["all/config.yaml"], [ours, "output=all"], [theirs, "output=all"]):
        assert "(0 run now)" in lab("run", *arguments).out
    assert lab.table(output="all").equals(table)


@pytest.mark.slow
def test_the_advice_on_a_conflict_of_names_works(lab, running):
    def run(output, **formulation):
        return lab("run", lab.sweep(cluster=running, output=output, formulations=[lab.counting(**formulation)]))

    run("a"), run("b", seconds=0.001)
    ran = lab("merge", "a", "b", "--into", "all")
    assert ran.status == 1
    assert ("formulation counting: kept a, not b" in ran.out, "the merged tables lack: 2." in ran.out) == (True, True)
    assert list(lab.table(output="all")["key"]) == list(lab.table(output="a")["key"])
    assert "(0 run now)" in run("b", seconds=0.001, name="slower").out
    assert lab("merge", "a", "b", "--into", "all").status == 0
    assert list(lab.table(output="all")["formulation"]) == ["counting"] * 2 + ["slower"] * 2
    assert not Path("all/merge_conflicts.csv").exists()


@pytest.mark.parametrize("seed", range(8))
def test_any_split_of_a_sweep_merges_to_the_whole(seed):
    draw = random.Random(seed)
    grid = [{"dataset": name, "data": name, "formulation": method} for name in "xy" for method in "fg"]
    whole = [entry(**point, repeats=3) for point in grid]
    records = {key: {**MODEL, "objective": draw.random()} for planned in whole for key in planned.keys.values()}
    records["inner"] = MODEL
    parts = [f"part{number}" for number in range(draw.randint(2, 4))]
    holders = {key: draw.sample(parts, draw.randint(1, 2)) for key in records}
    planners = [draw.choice(parts) for _ in grid]
    for part in parts:
        entries = [
            entry(**point, repeats=3 if planner == part else draw.randint(1, 3))
            for point, planner in zip(grid, planners, strict=True)
            if planner == part or draw.random() < 0.5
        ]
        failed = {key: draw.choice([ERROR, timeout(5)]) for key in records if draw.random() < 0.3}
        make(part, entries, failed | {key: records[key] for key in records if part in holders[key]})
    make("whole", whole, records)
    draw.shuffle(parts)
    assert merge(*parts).conflicts == []
    for part in parts[1:]:
        merge(part, into=parts[0])
    for folder in ("all", parts[0]):
        pd.testing.assert_frame_equal(rows(folder), rows("whole"))
        assert latest(folder) == records


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        (ERROR, MODEL),
        (timeout(600), MODEL),
        (MODEL, {**MODEL, "roc_auc": 0.9}),
    ],
)
def test_the_better_record_wins_in_either_order(worse, better):
    make("worse", records={"k": worse}), make("better", records={"k": better})
    assert merge("worse", "better").conflicts == merge("better", into="worse").conflicts == []
    assert merge("worse", into="better").added == 0
    assert latest() == latest("worse") == latest("better") == {"k": better}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"gap": 2e-4, "objective": 2.0 + 1e-9}, None),
        ({"objective": 2.0003}, None),
        ({"objective": 2.001}, "objective 2 and 2.001"),
        ({"status": "inaccurate", "roc_auc": 0.5}, "status solved and inaccurate"),
        ({"accuracy": 0.5}, "accuracy 0.75 and 0.5"),
    ],
)
def test_the_first_of_two_models_is_kept_and_a_disagreement_is_named(change, named):
    make("a", records={"k": MODEL}), make("b", records={"k": {**MODEL, **change}})
    found = [(c.key, str(c.kept), str(c.other), c.differences) for c in merge("a", "b").conflicts]
    assert found == ([("k", "a", "b", named)] if named else [])
    assert latest() == {"k": MODEL}


def test_conflicts_are_summed_up_on_the_console_and_whole_in_the_file(lab):
    entries = [entry(dataset="=[bold]d", repeats=8)]
    keys = [*entries[0].keys.values(), "inner"]
    for name, objective in {"a": 2, "b": 3}.items():
        make(name, entries, {key: {**MODEL, "objective": objective} for key in keys})
    ran = lab("merge", "a", "b", "--into", "all")
    assert ran.status == 0
    assert ("Conflicts of results: 17" in ran.out, ran.out.count("objective 2 and 3: kept a, not b")) == (True, 1)
    listed = lab.table("merge_conflicts", "all")
    assert list(listed["key"]) == keys
    assert list(listed["configuration"].fillna("")) == ["'=[bold]d-f"] * 16 + [""]
    assert listed.loc[1, ["name", "repeat", "fold"]].tolist() == ["f on =[bold]d (split=2 folds)", 0, 1]


def test_the_same_content_under_another_name_has_its_rows_once(lab):
    make("a", [entry()]), make("b", [entry(dataset="renamed", repeats=2)])
    ran = lab("merge", "a", "b", "--into", "all")
    assert ran.status == 0
    assert (list(rows()["dataset"]), rows()["key"].is_unique) == (["d"] * 4, True)
    assert list(read_results(Path("all")).datasets) == ["d"]


def test_a_folder_that_shows_one_computation_under_two_names_keeps_both():
    merge(make("a", [entry(), entry(dataset="twin")]))
    assert rows().equals(rows("a"))


def test_an_edited_dataset_stays_out_of_the_tables_with_all_its_configurations():
    unrelated = entry(dataset="e", data="3")
    make("a", [entry()]), make("b", [entry(data="2"), entry(data="2", formulation="g"), unrelated])
    findings = merge("a", "b")
    assert [(c.conflict, c.differences, c.rows_left_out) for c in findings.conflicts] == [("name", "dataset d", 2)] * 2
    assert set(rows()["configuration"]) == {"d-f", "e-f"}
    assert read_results(Path("all")).datasets["d"]["digest"] == "1"
    assert latest() == latest("a") | latest("b")


def test_other_inner_folds_are_a_conflict():
    first = entry(select="c=1|2")
    make("a", [first], {}), make("b", [Entry(**{**vars(first), "content": "other"})], {})
    (conflict,) = merge("a", "b").conflicts
    assert "inner_folds" in conflict.differences


def test_a_description_of_data_that_has_left_the_target_is_replaced():
    make("all", [entry()], {}), make("all", [entry(dataset="e", data="3")])
    assert merge(make("b", [entry(data="2")])).conflicts == []
    assert read_results(Path("all")).datasets["d"]["digest"] == "2"


def test_choices_are_united_and_different_ones_are_named():
    def choice(repeat, fold, c, note=None):
        key = f"{repeat}{fold}c{c}"
        return Choice(configuration="d-f", repeat=repeat, fold=fold, key=key, selected={"c": c, "new": [1]}, note=note)

    ours = [choice(0, 0, 1), choice(1, 0, 1), choice(1, 1, 1, note="1 of 4 inner solves gave no model")]
    theirs = [choice(0, 1, 2), choice(1, 0, 2), choice(1, 1, 2)]
    for name, choices in {"a": ours, "b": theirs}.items():
        make(name, [entry(select="c=1|2", repeats=2)], {chosen.key: MODEL for chosen in choices}, choices)
    found = [(c.conflict, c.repeat, c.fold, str(c.kept)) for c in merge("a", "b").conflicts]
    assert found == [("choice", 1, 0, "a"), ("choice", 1, 1, "a")]
    assert list(rows()["selected"]) == [{"c": c, "new": [1]} for c in (1, 2, 1, 1)]


@pytest.mark.parametrize(
    ("folders", "into", "keys", "left_out"),
    [
        (["new", "old"], "all", "1f 1h", 2),
        (["old", "new"], "all", "1fold 1gold 1h", 1),
        (["new"], "old", "1fold 1gold 1h", 1),
    ],
)
def test_the_tables_show_only_the_first_revision(folders, into, keys, left_out):
    outdated = [entry(formulation=name, family="robust", code="old") for name in "fg"]
    make("old", [*outdated, entry(formulation="h")], revisions={"robust": 1})
    make("new", [entry(family="robust")])
    assert [(c.conflict, c.rows_left_out) for c in merge(*folders, into=into).conflicts] == [("revision", 2)] * left_out
    assert list(rows(into)["key"]) == [f"{key}-0-{fold}" for key in keys.split() for fold in range(2)]
    assert bool(read_results(Path(into)).outdated) == ("old" in keys)


def test_outdated_results_without_a_rival_stay_and_are_marked():
    make("old", [entry(family="robust", code="old"), entry(formulation="h")], revisions={"robust": 1})
    assert merge("old", make("new", [entry(formulation="g")])).conflicts == []
    assert read_results(Path("all")).outdated == {"d-f"}


def test_a_new_target_is_detached_and_an_existing_one_keeps_its_config():
    make("a", [entry()]), make("b", [entry(formulation="g")])
    first = read_results(Path("a"))
    merge("a", "b"), merge("a", "b", "./b", into="a")
    new, existing = read_results(Path("all")), read_results(Path("a"))
    assert (existing.sweep_id, existing.config, len(existing.rows)) == (first.sweep_id, first.config, 4)
    assert new.sweep_id not in (first.sweep_id, read_results(Path("b")).sweep_id)
    assert (new.config["tracking"], new.config["study_output"]) == ({"enabled": False, "uri": None}, None)
    with closing(Ledger(Path("all"))) as ledger:
        assert [ledger.origin(key)[0]["planned_in"] for key in ("1f-0-0", "1g-0-0")] == ["a", "b"]


def test_saved_files_go_with_the_kept_records():
    def saving(folder, **contents):
        written = {kind: saved.write(Path(folder), content) for kind, content in contents.items()}
        return {**MODEL, "saved": {kind: [file.checksum, file.size] for kind, file in written.items()}}

    ours = {"more": saving("a", predictions=b"1"), "intact": saving("a", models=b"2"), "lost": saving("a", models=b"3")}
    theirs = {"more": saving("b", predictions=b"4", models=b"5"), "intact": saving("b", models=b"2")}
    make("a", records=ours), make("b", records=theirs)
    damaged, lost = (saved.files_of(ours[key])["models"].path(Path("a")) for key in ("intact", "lost"))
    damaged.write_bytes(b"x"), lost.unlink()
    assert merge("a", "b").lost_files == [damaged, lost]
    assert latest() == ours | theirs
    assert sorted(files("all/saved").values()) == [b"1", b"2", b"4", b"5"]  # the first went with a replaced record


@pytest.mark.parametrize("condition", ["running", "killed"])
def test_a_source_in_any_state_gives_its_committed_results_and_is_untouched(condition):
    records = {f"k{number}": {**MODEL, "message": "long" * 500} for number in range(50)}
    source = make("odd ?#% name", [entry()], records)
    with closing(sqlite3.connect(source / "ledger.sqlite")) as driver, locked(source):
        driver.execute("PRAGMA cache_size = 1" if condition == "killed" else "")
        driver.execute("UPDATE results SET record = 'half written'")
        if condition != "running":
            source = shutil.copytree(source, Path("copy"))
        assert (b"half written" in (source / "ledger.sqlite").read_bytes()) == (condition == "killed")
        before = state(source)
        merge(source)
        assert (latest(), state(source)) == (records, before)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda: shutil.rmtree("bad"), "is not a sweep's folder"),
        (lambda: os.truncate("bad/ledger.sqlite", 0), "is damaged"),
        (lambda: os.truncate("bad/ledger.sqlite", 9000), "is damaged"),
        (lambda: Path("bad/ledger.sqlite").write_text("no ledger" * 99), "is damaged"),
        (lambda: execute("bad", "UPDATE results SET record = '{' WHERE id = 2"), "is damaged"),
        (
            lambda: execute("bad", "UPDATE results SET record = json_set(record, '$.saved', json('[1]'))"),
            "is damaged",
        ),
        (lambda: [execute("bad", sql) for sql in ("PRAGMA user_version = 3", "CREATE TABLE new (x)")], "has format 3"),
    ],
)
def test_a_bad_source_is_named_before_anything_changes(lab, spoil, said):
    make("a", [entry()]), make("bad", [entry(formulation="g")]), make("existing")
    spoil()
    before = state(".")
    for into in ("new", "existing"):
        ran = lab("merge", "a", "bad", "--into", into)
        assert (ran.status, ran.err.startswith("marginbench: error: bad"), said in ran.err) == (2, True, True)
    assert state(".") == before


def test_a_target_that_would_change_a_source_or_is_in_use_is_refused(lab):
    make("a", [entry()]), Path("link").symlink_to("a"), Path("linked").mkdir()
    os.link("a/ledger.sqlite", "linked/ledger.sqlite")
    before = state("a")
    with locked(make("busy")):
        for into, said in {"a/x/y": "inside", "link/x": "inside", "linked": "shares", "busy": "is running"}.items():
            ran = lab("merge", "a", "--into", into)
            assert (ran.status, said in ran.err) == (2, True)
    assert (state("a"), latest("busy")) == (before, {})


def test_a_damaged_target_is_repaired_first(lab):
    make("a", [entry()]), make("all", [entry()])
    execute("all", "UPDATE results SET record = '{' WHERE id = 2")
    assert "It is now repaired" in lab("merge", "a", "--into", "all").out
    assert rows().equals(rows("a"))


def test_a_merge_that_is_stopped_leaves_the_target_as_it_was(lab, monkeypatch):
    def stop(*_):
        shutil.copytree("all", "killed")
        raise KeyboardInterrupt

    make("all", [entry()]), make("b", [entry(formulation="g")])
    before = rows(), latest()
    monkeypatch.setattr("marginbench._store.merge._Merge._add_cells", stop)
    assert lab("merge", "b", "--into", "all").status == 1
    for folder in ("all", "killed"):
        assert (rows(folder).equals(before[0]), latest(folder)) == (True, before[1])


def test_memory_does_not_grow_with_the_records():
    record = {**MODEL, "message": "x" * 10_000}
    make("a", records={f"k{number}": record for number in range(500)})
    tracemalloc.start()
    try:
        for _ in ("into a new folder", "into a full one"):
            with merged([Path("a")], Path("all"), pytest.fail):
                _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(latest()) == 500
    assert peak < 500 * len(json.dumps(record)) / 5
