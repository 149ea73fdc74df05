import shlex
import subprocess
import sys

import pytest

from marginbench._analysis.exponents import PUBLISHED
from marginbench._config.compose import compose
from marginbench._config.defaults import defaults, studies
from marginbench._config.settings import parse_settings
from marginbench._outputs.studies.command import command
from marginbench._outputs.studies.document import STUDIES
from marginbench.tasks._kernels.spec import parse_kernels

SMALL = ["experiment=robust_table2", "datasets=[iris]", "r_a=0.6", "folds=2", "repeats=1"]
MIXED = [*SMALL, "formulations=[robust_ipm,msvm_dual,mkl_newton,svc]"]


def test_the_complexity_experiment_can_give_every_published_exponent():
    (sweep,) = compose(["experiment=complexity"])
    grids = {grid.formulation.name: grid for grid in parse_settings(sweep).grids}
    assert sum(axis in grids[name].sizes.auto for name in PUBLISHED for axis in PUBLISHED[name]) == 11
    for grid in grids.values():
        assert set(grid.axes["solver"]) == {"scs", "clarabel"}
        assert grid.formulation.family != "robust" or None not in grid.axes["n_components"]


def test_the_complexity_page_shows_slopes_and_what_was_left_out(results_of, page_of):
    def outcome(row):
        if (row["solver"], row["size"]) == ("scs", 640):
            return {"status": "timeout"}
        seconds = row["size"] ** 2 * (1 + row["repeat"] / 100) + 1e4 * (row["solver"] == "clarabel")
        return {"solve_seconds": seconds, "rise_mb": row["size"] ** 1.5}

    sizes = ["sizes.examples=[20,40,80,160,320,640]", "sizes.classes=[]", "sizes.kernels=[]"]
    page, rows = page_of(
        results_of(["experiment=complexity", "formulations=[qp_unfolded,mkl_newton]", *sizes], outcome)
    )
    assert [(row["method"], row["examples"][:8], row["slides"]) for row in rows] == [
        *[("qp_unfolded/scs", "2.00 ± 0", "2.5"), ("qp_unfolded/clarabel", "at least", "2.5")],
        ("mkl_newton", "2.00 ± 0", ""),
    ]
    assert "timed out at size 640 (3 of 3)" in page
    assert "in 0 of 1 settled case, lies below it in 1" in page and "On clarabel" not in page
    assert "1.50" in page.partition("## Building the model, and memory")[2]


def test_the_single_protein_kernels_are_the_banks():
    singles = defaults("protein")["per_formulation"]["mkl_single"]["kernels"]
    members = [parse_kernels(entry).identity()[0] for entry in singles]
    assert sorted(map(repr, members)) == sorted(map(repr, parse_kernels("protein_bank").identity()))


@pytest.mark.slow
@pytest.mark.parametrize("study", ["protein", "mfeat"])
def test_the_external_data_is_found_from_the_checkout(external, plan_of, monkeypatch, request, study):
    monkeypatch.chdir(request.config.rootpath)
    (dataset,) = plan_of(f"experiment={study}").datasets.values()
    assert len(dataset["class_names"]) == {"protein": 11, "mfeat": 10}[study]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status"),
    [(MIXED, None), (MIXED, "error"), (["experiment=complexity", "formulations=[qp_unfolded]"], "error")],
)
def test_every_page_survives_a_sweep_with_no_model(results_of, page_of, tmp_path, arguments, status):
    results = results_of(arguments, lambda row: status and {"status": status})
    for study in studies():
        page, _ = page_of(results, study)
        assert ("ended in an error" if status else "Nothing has an outcome yet") in page
        assert "secret" not in page
        assert tmp_path.name not in page
        assert "nan" not in page
        assert ("The sweep has nothing for this page" in page) == (study != "complexity" or arguments == MIXED)


def test_every_study_that_a_config_may_name_has_a_page():
    assert sorted(STUDIES) == sorted(studies())


@pytest.mark.parametrize("study", sorted(STUDIES))
def test_a_users_names_stay_text_on_every_page(results_of, page_of, study):
    name = "<b>a|b*{{7*7}}"
    grid = ["sizes.classes=[]", "solver=scs"] if study == "complexity" else ["r_a=0.6", "kernels=[rbf,rbf_bank]"]
    formulations = "qp_unfolded" if study == "complexity" else "robust_ipm,mkl_newton,svc"
    arguments = [
        "experiment=complexity" if study == "complexity" else "experiment=robust_table2",
        *[
            f"datasets=[{{name:'{name}',shipped:iris}}]",
            f"formulations=[{formulations}]",
            "folds=2",
            "repeats=1",
            *grid,
        ],
    ]
    model = {"certified_accuracy": 0.5, "attacked_accuracy": 0.6, "solve_seconds": 1.0, "fused_pairs": 0, "tied": 0}
    model |= {"confusion": [[0, 0, 9], [1, 0, 1]], "kernel_weights": {"p": 1.0}}
    page, _ = page_of(results_of(arguments, lambda _: model), study)
    # The command is a block of code, in which nothing is markup.
    prose = "\n".join(line for line in page.splitlines() if not line.startswith("    marginbench run"))
    assert r"\<b\>a\|b\*{{7\*7}}" in prose
    assert "<b>" not in prose


@pytest.mark.parametrize(
    "arguments",
    [
        ["experiment=robust_table3"],
        ["experiment=robust_table3", "per_dataset.iris.n_components=3", "tol=1e-06"],
        ["experiment=robust_table3", "n_components=3", "per_dataset.iris.n_components=2"],
        ["experiment=mkl_accuracy", "repeats=20"],
        ["experiment=complexity", "sizes.examples=[20,40]", "solver=scs", "rough=true"],
        ["experiment=protein", "datasets=[{name:'my set',path:'a b/*.fasta',groups:null}]"],
    ],
)
def test_the_stated_command_gives_the_same_config(arguments):
    (sweep,) = compose(arguments)
    stated = shlex.split(command({**sweep.data, "output": "/home/me", "cluster": {"workers": 7}, "owner_mark": "a1"}))
    assert len(stated) == 2 + len(arguments)
    assert compose(stated[2:])[0].data == sweep.data


@pytest.mark.slow
def test_a_run_writes_the_page_and_prints_its_table(tmp_path):
    arguments = [*SMALL, "cluster.workers=1", "tracking.enabled=false", "study_output=reports"]
    run = subprocess.run(
        [sys.executable, "-m", "marginbench", "run", *arguments], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert run.returncode == 0, run.stderr
    page = (tmp_path / "reports" / "robust_table2.md").read_text(encoding="utf-8")
    assert "89.33" in run.stdout
    assert "Accuracy, %: the mean" in run.stdout
    assert "Our mean S rounds to the paper's in 1 of 1 cell" in page
    assert (tmp_path / "reports" / page.partition("](")[2].partition(")")[0]).is_file()
