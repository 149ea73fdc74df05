"""A sweep's folder can be copied, moved or taken from someone else. It leads nowhere that this user did not choose."""

import errno
import shlex
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

import marginbench
from marginbench._api.destinations import from_its_folder, tracking_of
from marginbench._config.compose import compose
from marginbench._config.hydra_calls import resolved
from marginbench._outputs.html.failures import failure_table
from marginbench._store.files import write_text
from marginbench._store.folder import write_config
from marginbench._store.ledger import Ledger, read_results
from marginbench._store.recorded import destination, is_trusted, of_new_run
from marginbench._store.superseded import keep_superseded
from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import with_texts

THEIRS, OURS = "http://127.0.0.1:1", "http://127.0.0.1:2"


def write_rows(path, shift=0, names=("oak", "elm")):
    path.write_text("size,kind\n" + "".join(f"{row % 2 + row / 100 + shift},{names[row % 2]}\n" for row in range(20)))


@pytest.fixture
def project(lab, running, monkeypatch):
    """A folder with data, code and the output of a sweep, in which the test starts."""
    (folder := lab.folder / "project").mkdir()
    shutil.copy("specimens.py", folder / "methods.py")
    write_rows(folder / "mine.csv")
    write_rows(folder / "other.csv", shift=5)
    methods = [
        {"name": "sound", "_target_": "methods.Majority"},
        {**lab.faulty("divide"), "_target_": "methods.Faulty"},
    ]
    lab.sweep("project/s.yaml", datasets=["mine.csv", str(folder / "other.csv")], formulations=methods, cluster=running)
    monkeypatch.chdir(folder)
    assert lab("run", "s.yaml").status == 1
    del sys.modules["methods"]  # as at the end of a real command
    sys.path.remove(str(folder))
    locate.cache_clear()
    return folder


@pytest.mark.slow
def test_a_copy_of_a_project_reads_its_own_files(lab, project, monkeypatch):
    assert str(lab.folder) not in (project / "out/config.yaml").read_text()
    monkeypatch.chdir(copy := shutil.copytree(project, lab.folder / "deeper/copy"))
    assert "4 to run" in lab("plan", "out/config.yaml").out  # those that failed
    write_rows(copy / "other.csv", shift=7)
    assert "6 to run" in lab("plan", "out/config.yaml").out
    key = lab.table(output=copy / "out").query("dataset == 'other' and formulation == 'sound'")["key"].iloc[0]
    assert "has changed" in lab("rerun", "out", key).out
    with (copy / "methods.py").open("a") as file:
        file.write("EDITED = True\n")
    del sys.modules["methods"]
    locate.cache_clear()
    assert "8 to run" in lab("plan", "out/config.yaml").out


@pytest.mark.slow
def test_a_moved_project_resumes_and_the_reports_commands_work(lab, project, monkeypatch):
    command = failure_table(read_results(Path("out")))["command"].iloc[0]
    monkeypatch.chdir(project.rename(lab.folder / "moved"))
    assert "4 to run" in lab("plan", "out/config.yaml").out
    again = lab(*shlex.split(command)[1:])
    assert (again.status, "ZeroDivisionError" in again.err, "has changed" in again.out) == (1, True, False)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["archive/2026/first", "archive/out"])
def test_a_folder_that_left_its_project_still_finds_it(lab, project, place):
    (lab.folder / "archive/2026").mkdir(parents=True)
    write_rows(lab.folder / "archive/mine.csv", shift=9)
    folder = (project / "out").rename(lab.folder / place)
    assert "4 to run" in lab("plan", folder / "config.yaml").out
    again = lab("rerun", folder, lab.table(output=folder).query("formulation == 'sound'")["key"].iloc[0])
    assert (again.status, "has changed" in again.out) == (0, False)


@pytest.mark.slow
def test_a_copy_without_its_project_names_what_it_lacks(lab, project):
    folder = shutil.copytree(project / "out", lab.folder / "alone")
    again = lab("rerun", folder, lab.table(output=folder).query("formulation == 'sound'")["key"].iloc[0])
    assert (again.status, "mine.csv" in again.err) == (2, True)
    assert "relative_to.datasets=DIR" in lab("plan", folder / "config.yaml").out


@pytest.mark.slow
def test_folders_made_from_others_follow_a_copy_of_the_project(lab, project, monkeypatch):
    assert lab("merge", "out", "--into", "joined/all").status == 0
    keep_superseded(project / "out")
    monkeypatch.chdir(copy := shutil.copytree(project, lab.folder / "copy"))
    write_rows(copy / "mine.csv", shift=7)
    key = lab.table(output=copy / "out").query("dataset == 'mine' and formulation == 'sound'")["key"].iloc[0]
    for folder in ("joined/all", "out/superseded/1"):
        assert "has changed" in lab("rerun", folder, key).out
    assert "6 to run" in lab("plan", "joined/all/config.yaml").out


@pytest.mark.slow
@pytest.mark.parametrize("keeps_link", [True, False])
def test_a_project_whose_sweeps_are_a_link_can_be_copied(lab, running, keeps_link):
    (project := lab.folder / "project").mkdir()
    (scratch := lab.folder / "scratch/sweeps").mkdir(parents=True)
    (project / "sweeps").symlink_to(scratch)
    write_rows(project / "mine.csv")
    keys = {"output": "sweeps/mine", "datasets": ["mine.csv"], "formulations": ["svc"], "cluster": running}
    assert lab("run", lab.sweep("project/s.yaml", **keys)).status == 0
    write_rows(shutil.copytree(project, lab.folder / "copy", symlinks=keeps_link) / "mine.csv", shift=7)
    for start, due in (("project", 0), ("scratch", 0), ("copy", 2)):
        assert f"{due} to run" in lab("plan", f"{start}/sweeps/mine/config.yaml").out


def recorded(lab, uri, *, mark=True, **keys):
    """A folder that was published to the store."""
    (sweep,) = compose([lab.sweep(tracking={"uri": uri}, study_output="pages", **keys)])
    (folder := lab.folder / "out").mkdir()
    config = {**sweep.data, "store": sweep.data["tracking"]["uri"] or THEIRS}
    with closing(Ledger(folder, create=True)) as ledger:
        ledger.plan([], config=of_new_run(config, folder) if mark else config, environment={}, datasets={})
    write_config(folder, config)
    return folder


def chosen(folder, *overrides):
    """The store of ``report``, the store of ``run`` on config.yaml, the study's folder, and what was said."""
    config, said = read_results(folder).config, []
    (sweep,) = compose([str(folder / "config.yaml"), *overrides])
    data = from_its_folder(sweep, said.append).data
    assert data["study_output"] == destination(config, folder, "study_output")
    return tracking_of(config, folder, overrides, said.append).uri, data["tracking"]["uri"], data["study_output"], said


def test_only_the_folder_that_was_run_leads_to_its_store_and_its_page(lab, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", OURS)
    folder = recorded(lab, THEIRS)
    assert chosen(folder) == (THEIRS, THEIRS, str(lab.folder / "pages"), [])
    copy = shutil.copytree(folder, lab.folder / "copy")
    *places, said = chosen(copy)
    assert places == [OURS, None, None]
    assert f"add tracking.uri={THEIRS}" in said[-1]
    assert chosen(copy, f"tracking.uri={THEIRS}")[:2] == (THEIRS, THEIRS)
    assert chosen(folder.rename(lab.folder / "moved"))[0] == THEIRS


def test_a_released_folder_is_trusted_only_where_it_ran(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "released/dc57d13.tar.xz", tmp_path, filter="data")
    folder = tmp_path / "sweep"
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as db, db:
        places = ("/release", str(tmp_path))
        db.execute("UPDATE runs SET config = replace(config, ?1, ?2), yaml = replace(yaml, ?1, ?2)", places)
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert [is_trusted(read_results(place).config, place) for place in (folder, copy)] == [True, False]


def test_a_config_without_a_mark_is_not_trusted(lab, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", OURS)
    assert chosen(recorded(lab, THEIRS, mark=False))[:3] == (OURS, None, None)


@pytest.mark.parametrize("uri", [None, "sqlite:///elsewhere/theirs.db"])
def test_a_copy_is_published_to_the_default_store(lab, uri):
    copy = shutil.copytree(recorded(lab, uri), lab.folder / "copy")
    assert chosen(copy)[:2] == (f"sqlite:///{lab.folder}/mlflow.db", None)


def test_a_ledger_that_was_changed_to_name_another_store_is_not_believed(lab):
    folder = recorded(lab, OURS)
    forged = with_texts(read_results(folder).config, lambda text: text.replace(OURS, THEIRS))
    with closing(Ledger(folder, create=True)) as ledger:
        ledger.plan([], config=forged, environment={}, datasets={})
    assert chosen(folder)[0].startswith("sqlite:")


def test_a_store_moves_with_its_project(lab, monkeypatch):
    (stores := lab.folder / "project/stores").mkdir(parents=True)
    (stores / "mine.db").touch()
    monkeypatch.chdir(stores.parent)
    monkeypatch.setattr(lab, "folder", stores.parent)
    recorded(lab, "sqlite:///stores/mine.db")
    moved = stores.parent.rename(stores.parent.with_name("moved"))
    assert chosen(moved / "out")[:2] == (f"sqlite:///{moved}/stores/mine.db",) * 2


def test_a_stores_credentials_come_from_the_environment_again(lab, monkeypatch):
    folder = recorded(lab, "http://***@127.0.0.1:1")
    with pytest.raises(InputError, match="credentials are not kept"):
        chosen(folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", whole := "http://TOKEN@127.0.0.1:1")
    assert chosen(folder)[:2] == (whole, whole)


@pytest.mark.parametrize("name", ["tables", "saved/ab", ".lock", "ledger.sqlite-journal", "results.csv", "superseded"])
def test_no_command_follows_a_link_out_of_the_folder(lab, name):
    folder, private = recorded(lab, None), lab.folder / "private"
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).symlink_to(private)
    for command in (("report", "out"), ("status", "out"), ("merge", "out", "--into", "all"), ("run", "sweep.yaml")):
        ran = lab(*command)
        assert (ran.status, f"{name} is a link" in ran.err) == (2, True), command
    with pytest.raises(InputError, match="is a link"):
        marginbench.load(folder)
    assert not private.exists()


def test_a_folder_may_itself_be_a_link_and_hold_the_users_own(lab):
    (lab.folder / "link").symlink_to(folder := recorded(lab, None))
    (folder / "results_old.csv").symlink_to(lab.folder)
    assert lab("status", "link").status == 0


@pytest.mark.slow
def test_escape_sequences_in_names_are_shown_as_text(lab, running):
    write_rows(lab.folder / "mine.csv", names=("\x1b]0;oak\x07", "\x9b2Jelm"))
    file = lab.sweep(datasets=[{"path": "mine.csv", "name": "\x1b[2J"}], formulations=[lab.counting()], cluster=running)
    printed = [lab(command, file).out for command in ("plan", "run")] + [lab("status", "\x1b[2J").err]
    assert all("\N{SYMBOL FOR ESCAPE}[2J" in text and not {"\x1b", "\x07", "\x9b"} & set(text) for text in printed)


def bomb():
    levels = [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}' if level else '1'] * 10)}]" for level in range(9)]
    return "\n".join(levels)


@pytest.mark.parametrize("where", ["sweep.yaml", "base.yaml", "size/deep/er.yaml", "conf/experiment/mine.yaml"])
def test_aliases_that_multiply_are_refused_in_any_config(lab, where):
    large = "# @package _global_\ndefaults: [deep@_global_: er]"
    files = {"sweep.yaml": "defaults: [base]", "base.yaml": "", "size/large.yaml": large}
    for name, text in {**files, "size/deep/er.yaml": "", "conf/experiment/mine.yaml": "", where: bomb()}.items():
        write_text(lab.folder / name, text)
    ran = lab("plan", "sweep.yaml", "+size=large", "experiment=mine", "--config-dir", "conf")
    assert (ran.status, f"{where} repeat more than 10,000 values" in ran.err) == (2, True)


def test_a_few_aliases_work(lab):
    (lab.folder / "few.yaml").write_text("datasets: [iris]\nformulations: [svc]\nnoise: &both [1, 2]\nc: *both")
    assert "in 4 configurations" in lab("plan", "few.yaml").out


def test_aliases_that_multiply_in_a_ledger_are_damage(lab):
    with closing(sqlite3.connect(recorded(lab, None) / "ledger.sqlite")) as db, db:
        db.execute("UPDATE runs SET yaml = ?", (bomb(),))
    with pytest.raises(InputError, match="damaged"):
        marginbench.load("out")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
def test_a_full_disk_is_reported_with_the_path(lab, monkeypatch):
    folder, opened = recorded(lab, None), Path.open

    def on_a_full_disk(path, mode="r", *more, **keys):
        return opened(Path("/dev/full") if "w" in mode else path, mode, *more, **keys)

    monkeypatch.setattr(Path, "open", on_a_full_disk)
    error = lab("report", "out", "tracking.enabled=false").err
    assert f"[Errno {errno.ENOSPC}]" in error and f"{folder.name}/results.csv" in error


def test_config_yaml_keeps_text_that_looks_like_an_interpolation(tmp_path):
    config = {"output": str(tmp_path), "texts": ["${a}", "\\${a}", "${b}"], "b": 1, "interpolations": ["${b}"]}
    write_config(tmp_path, config)
    assert resolved(yaml.safe_load((tmp_path / "config.yaml").read_text()))["texts"] == ["${a}", "\\${a}", 1]
