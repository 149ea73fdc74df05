"""Two things with one name in a sweep each keep their meaning under their own label, or the sweep is refused."""

import pytest

from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan

BAYES = "_target_:sklearn.naive_bayes.GaussianNB"


@pytest.fixture(autouse=True)
def own_iris(lab):
    rows = "".join(f"{i * i % 41}.5,{i % 11 + i % 2 * 5}.1,{'ab'[i % 2]}\n" for i in range(40))
    (lab.folder / "iris.csv").write_text(f"x,y,class\n{rows}")


def plan(*arguments):
    (sweep,) = compose(arguments)
    return make_plan(parse_settings(sweep))


def keys(made):
    return {key for own in made.configurations for key in own.entry().keys.values()}


def labels(made, name):
    return {own.labels.get(name) for own in made.configurations} - {None}


@pytest.fixture(scope="module")
def default_keys():
    return keys(plan("experiment=default", "also=null"))


@pytest.mark.parametrize(
    ("own", "column", "expected"),
    [
        (["datasets=[iris.csv]"], "dataset", {"iris", "iris (default)", "wine", "glass"}),
        (["datasets=[{name:wine,shipped:iris}]"], "dataset", {"iris", "wine", "wine (default)", "glass"}),
        (
            ["datasets=[iris.csv,{name:'iris (default)',shipped:wine}]"],
            "dataset",
            {"iris", "iris (default)", "iris (default) (default)", "wine", "glass"},
        ),
        (
            ["datasets=[iris]", "kernels=[{name:rbf,type:rbf,normalize:variance}]"],
            "kernel",
            {"rbf", "rbf (default)", "rbf_bank"},
        ),
        (
            ["datasets=[iris]", f"formulations=[{{name:svc,{BAYES}}}]"],
            "formulation",
            {"svc", "svc (own)", "robust_ipm", "mkl_newton"},
        ),
        (["datasets=[iris]", "kernels=[{name:rbf,type:rbf}]"], "kernel", {"rbf", "rbf_bank"}),
        (["datasets=[iris]", "repeats=2"], "dataset", {"iris", "wine", "glass"}),
    ],
)
def test_a_sweep_and_its_also_each_solve_what_they_would_alone(own, column, expected, default_keys):
    together = plan(*own, "also=default")
    assert keys(together) == keys(plan(*own)) | default_keys
    assert labels(together, column) == expected
    assert any("are called" in note for note in together.caveats) == any("(" in name for name in expected)


def test_the_users_dataset_keeps_its_name_its_settings_and_its_folder():
    made = plan("datasets=[iris.csv]", "also=default", "per_dataset.iris.c=7")
    assert (made.datasets["iris"]["rows"], made.datasets["iris (default)"]["rows"]) == (40, 150)
    assert {own.labels["dataset"] for own in made.configurations if own.labels.get("c") == 7} == {"iris"}
    assert made.settings.output.name == "iris-wine-glass"


def test_an_experiment_keeps_its_repeats_where_the_sweep_has_the_same_configuration():
    own = ["experiment=robust_table2", "datasets=[iris]", "repeats=1"]
    assert {len(each.folds) for each in plan(*own, "also=robust_table2").configurations} == {50}


def test_a_generated_bank_is_not_taken_for_the_users():
    made = plan("datasets=[iris]", "kernels=[{name:rbf_bank,type:linear}]", "also=rough")
    assert {(own.timed, own.labels["kernel"]) for own in made.configurations} == {
        (False, "rbf_bank"),
        (True, "rbf_bank (rough)"),
    }


def test_a_formulations_own_kernel_is_told_from_another_of_its_name():
    made = plan("datasets=[iris]", "per_formulation.svc.kernels=[{name:rbf_bank,type:linear},rbf]")
    assert {(own.labels["formulation"], own.labels["kernel"]) for own in made.configurations} == {
        *[("robust_ipm", "rbf"), ("mkl_newton", "rbf_bank"), ("svc", "rbf_bank (svc)"), ("svc", "rbf")]
    }


def test_an_experiments_settings_for_a_shipped_dataset_do_not_reach_the_users():
    assert labels(plan("experiment=robust_table3", "datasets=[{name:iris,rows:60}]"), "n_components") == {2}
    made = plan("experiment=robust_table3", "datasets=[iris.csv]", "per_dataset.iris.nu=0.5")
    assert (labels(made, "n_components"), labels(made, "nu")) == (set(), {0.5})
    assert made.settings.config["per_dataset"] == {"iris": {"nu": 0.5}}
    assert "per_dataset.iris is for the shipped iris" in made.caveats[0]


def test_an_experiments_settings_for_our_formulation_do_not_reach_the_users():
    named, other = (
        plan("experiment=complexity", f"formulations=[{{name:{name},{BAYES}}}]") for name in ("mkl_newton", "other")
    )
    assert keys(named) == keys(other)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--multirun", "datasets=[iris],[iris.csv]"], ["dataset iris", "`name`", "`output`"]),
        (["--multirun", "datasets=iris", "kernels={name:k,type:rbf},{name:k,type:poly}"], ["kernel k", "`name`"]),
        (["--multirun", "datasets=iris", "c=[1,2]", "select=c", "inner_folds=2,3"], ["inner_folds", "`output`"]),
        (
            ["experiment=mkl_accuracy", "datasets=[iris]", "inner_folds=2", "also=mkl_accuracy"],
            ["inner_folds", "`also`"],
        ),
    ],
)
def test_rows_that_would_replace_each_other_are_refused_with_the_remedy(lab, arguments, words):
    ran = lab("run", *arguments)
    assert (ran.status, (lab.folder / "sweeps").exists()) == (2, False)
    assert all(word in ran.err for word in words), ran.err


def test_jobs_with_folders_of_their_own_may_share_a_name(lab):
    assert lab("plan", "--multirun", "datasets=iris,iris.csv", "output=to/${datasets}").status == 0
