import pytest
import yaml

from marginbench._config.compose import compose
from marginbench._config.defaults import defaults, group_options
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan


def plan(*arguments):
    (sweep,) = compose(arguments)
    return make_plan(parse_settings(sweep))


def keys(*arguments):
    return {c.job(fold).key for c in plan(*arguments).configurations for fold in c.folds}


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("nosie=0.1", ["nosie", "noise"]),
        ("+nosie=0.1", ["nosie", "noise"]),
        ("limits.second=3", ["limits.second", "limits.seconds"]),
        ("limits={second:3}", ["limits.second"]),
        ("limits=3", ["limits"]),
        ("limits.memory=lots", ["limits.memory", "4GB"]),
        ("limits.memory=500", ["limits.memory", "500MB"]),
        ("datasets=[irs]", ["irs", "iris"]),
        ("datasets=[]", ["datasets", "empty"]),
        ("datasets=[a (b).csv]", ["quotes"]),
        ("formulations=[qcqp]", ["qcqp", "qcqp_unfolded"]),
        ("formulations=[{_target_:nowhere.Thing}]", ["nowhere"]),
        ("formulations=[{_target_:sklearn.svm.SVC,CC:1}]", ["CC"]),
        ("formulations=[{_target_:sklearn.decomposition.PCA}]", ["fit and predict"]),
        ("formulations=[svc,{name:svc,_target_:sklearn.svm.SVC}]", ["two different", "svc"]),
        ("kernels=[rfb]", ["rfb", "rbf_bank"]),
        ("solver=mosek", ["mosek", "scs", "clarabel"]),
        ("experiment=complex", ["complex", "complexity"]),
        ("cluster=slrum", ["slrum", "slurm"]),
        ("cluster.workers=0", ["cluster.workers", "at least 1"]),
        ("r_a=[0.5,1.5]", ["r_a", "at most 1", "1.5"]),
        ("noise=-1", ["noise", "at least 0"]),
        ("noise=nan", ["noise"]),
        ("noise=true", ["noise"]),
        ("noise=[[0]]", ["noise"]),
        ("noise=0,0.3", ["noise", "--multirun"]),
        ("nu=0", ["nu", "above 0"]),
        ("c=${missing}", ["missing"]),
        ("folds=1", ["folds", "at least 2"]),
        ("folds=151", ["151"]),
        ("select=[solver]", ["solver", "kappa"]),
        ("sizes.examples=[50,500]", ["iris", "500"]),
        ("per_dataset.iris.nosie=1", ["nosie"]),
        ("per_formulation.svm.c=1", ["svm", "svc"]),
        ("tracking.uri=./mlruns", ["sqlite"]),
        ("repeats=1000000000", ["30,000,000,000", "1,000,000"]),
        ("~noise", ["null"]),
        ("wine", ["KEY=VALUE"]),
        ("missing.yaml", ["missing.yaml"]),
    ],
)
def test_a_mistake_is_named_before_anything_runs(lab, override, words):
    ran = lab("run", "datasets=[iris]", override)
    assert ran.status == 2
    assert all(word in ran.err for word in words), ran.err
    assert [path.name for path in lab.folder.iterdir() if path.name != "__pycache__"] == ["specimens.py"]


@pytest.mark.parametrize(
    "text", ["nosie: 1", "- iris", "noise: [0", "3", "noise: 0\nnoise: 1", "limits: 5", "noise: 0"]
)
def test_a_bad_sweep_file_is_refused(lab, text):
    (lab.folder / "bad.yaml").write_text(text)
    ran = lab("plan", "bad.yaml")
    assert (ran.status, ran.err.startswith("marginbench: error")) == (2, True)


def test_later_layers_win(lab):
    file = lab.sweep(experiment="default", noise=[0.1], nu=0.2)
    (sweep,) = compose([file, "nu=0.3"])
    assert [sweep.data[key] for key in ("c", "r_a", "noise", "nu")] == [1, [0.7, 0.99], [0.1], 0.3]


def test_an_override_beats_a_files_setting_for_one_dataset(lab):
    file = lab.sweep(formulations=["svc"], datasets=["iris", "wine"], c=2, per_dataset={"wine": {"c": 5}})
    assert [c.labels["c"] for c in plan(file).configurations] == [2, 5]
    assert [c.labels["c"] for c in plan(file, "c=7").configurations] == [7, 7]
    assert [c.labels["c"] for c in plan(file, "c=7", "per_dataset.iris.c=9").configurations] == [9, 7]


def test_a_files_paths_start_from_it_and_an_overrides_from_here(lab):
    (lab.folder / "study").mkdir()
    for folder, rows in ((lab.folder / "study", 8), (lab.folder, 12)):
        (folder / "a.csv").write_text("x,class\n" + "".join(f"{i * i % 7}.5,{'ab'[i % 2]}\n" for i in range(rows)))
    # Named like a packaged config, which Hydra would otherwise prefer.
    file = lab.sweep("study/config.yaml", datasets=["a.csv"], tracking={"uri": "sqlite:///m.db"})
    from_file, overridden = plan(file), plan(file, "datasets=[a.csv]", "output=here")
    assert (from_file.datasets["a"]["rows"], from_file.settings.output) == (8, lab.folder / "study" / "out")
    assert plan(file, "datasets.0={path:a.csv,label:class}").datasets["a"]["rows"] == 8
    assert from_file.settings.tracking.uri.endswith("study/m.db")
    assert (overridden.datasets["a"]["rows"], overridden.settings.output) == (12, lab.folder / "here")


def test_the_default_sweep_runs_only_when_nothing_is_named(lab):
    default = plan("folds=10").configurations
    control = [c for c in default if c.labels.get("radius") == 0 and c.labels["noise"] == 0.3]
    assert len(control) == 3 * 2 * 2
    assert sum(len(c.folds) for c in default if c.protocol.size is None) == (3 * 2 * 2 * 2 * 3 + len(control)) * 10
    timed = {(c.labels["formulation"], c.labels["axis"]) for c in default if c.protocol.size}
    assert {name for name, _ in timed} == {"qp_unfolded", "qcqp_unfolded", "silp_unfolded"}
    assert sum({c.template.labels["formulation"]: c.auto_seconds for c in default}.values()) <= 30
    assert {c.labels["dataset"] for c in plan("datasets=wine").configurations} == {"wine"}


def test_an_unused_axis_is_empty_and_makes_no_duplicates(lab):
    formulations = (
        "formulations=[robust_ipm,msvm_dual,mkl_newton,svc,{name:tree,_target_:sklearn.tree.ExtraTreeClassifier}]"
    )
    made = plan(
        "datasets=iris",
        formulations,
        "c=[1,2,1.0]",
        "nu=[0.1,0.2,0.3]",
        "radius=[noise,0,0.5]",
        "solver=[scs,clarabel]",
    )
    names = [c.labels["formulation"] for c in made.configurations]
    assert {name: names.count(name) for name in names} == {
        "robust_ipm": 6,
        "msvm_dual": 6,
        "mkl_newton": 2,
        "svc": 2,
        "tree": 1,
    }
    assert not {"c", "nu", "radius", "solver", "kernel", "r_a", "tol"} & made.configurations[-1].labels.keys()


def test_spelling_and_scheduling_are_no_part_of_a_key(lab):
    plain = keys("datasets=[iris]", "formulations=[robust_ipm,mkl_newton]", "kernels=rbf", "noise=0.3", "c=[1,10]")
    assert plain == keys(
        "c=[10.0,1e0]",
        "datasets=[{name:flowers,shipped:iris}]",
        "formulations=[mkl_newton,robust_ipm]",
        "kernels=[{name:k,type:rbf,kappa:scale}]",
        "noise=[0.3]",
        "radius=0.3",
        "solver=scs",
        "cluster.workers=5",
        "limits.seconds=1",
        "output=elsewhere",
    )


@pytest.fixture(scope="module")
def unchanged():
    base = ["datasets=iris", "formulations=socp_compact", "noise=0.1"]
    return base, keys(*base)


@pytest.mark.parametrize(
    "change",
    [
        *("noise=0.2", "radius=0", "r_a=0.9", "n_components=3", "kappa=2", "nu=0.1", "tol=1e-5", "seed=1", "folds=5"),
        *("feature_scaling=global", "noise_on=test", "components_from=clean", "ties=wrong", "holdout=0.2"),
        *("kernels=poly", "datasets=wine", "solver=scs", "formulations=socp_dual"),
    ],
)
def test_every_setting_that_matters_changes_the_key(lab, unchanged, change):
    base, base_keys = unchanged
    assert not base_keys & keys(*[o for o in base if o.split("=")[0] != change.split("=")[0]], change)


def test_hydras_flags_work_on_either_side_of_overrides(lab):
    ran = lab("run", "noise=0.25", "--cfg", "job", "c=4")
    shown = yaml.safe_load(ran.out)
    assert (ran.status, shown["noise"], shown["c"]) == (0, 0.25, 4)
    assert [sweep.data["seed"] for sweep in compose(["-m", "seed=range(3)", "datasets=iris"])] == [0, 1, 2]
    assert "at most" in lab("run", "-m", "seed=range(1000000000)").err


def test_help_shows_the_flags_and_the_config(lab):
    ran = lab("plan", "--help", "folds=7")
    assert (ran.status, "--multirun" in ran.out, "\nfolds: 7\n" in ran.out) == (0, True, True)
    shown = [yaml.safe_load(lab("run", "c=${folds}", "--cfg", "job", *flag).out)["c"] for flag in ([], ["--resolve"])]
    assert shown == ["${folds}", 10]


def test_experiments_use_only_known_keys():
    for name in group_options("experiment"):
        assert defaults(name).keys() == defaults().keys()


def test_list_names_everything(lab):
    out = lab("list").out
    assert all(name in out for name in ("complexity", "letter", "rbf_bank", "silp_compact"))


def test_narrowing_an_experiment_leaves_its_other_settings_unused(lab):
    narrowed = plan("experiment=complexity", "formulations=[mkl_newton]", "sizes.classes=[]")
    assert list(narrowed.settings.config["per_formulation"]) == ["mkl_newton"]
    assert {c.labels["axis"] for c in narrowed.configurations} == {"examples", "kernels"}
    assert {c.protocol.size.examples for c in narrowed.configurations if c.labels["axis"] == "kernels"} == {1000}


def test_a_module_that_exits_on_import_is_named(lab):
    (lab.folder / "script.py").write_text("raise SystemExit(0)")
    ran = lab("plan", "datasets=iris", "formulations=[{_target_:script.Thing}]")
    assert (ran.status, "script.Thing" in ran.err) == (2, True)


def test_an_edit_to_a_library_of_the_users_changes_the_key(lab, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("library")
    monkeypatch.syspath_prepend(elsewhere)
    (lab.folder / "mine.py").write_text("from specimens import Majority\ndef later():\n    import far_away\n")
    found = []
    for value in (1, 2):
        (elsewhere / "far_away.py").write_text(f"K = {value}")
        found.append(keys("datasets=iris", "formulations=[{_target_:mine.Majority}]"))
    assert not found[0] & found[1]


def test_sizes_that_a_dataset_cannot_fill_are_left_out_with_a_note():
    common = ("datasets=[iris]", "formulations=[mkl_newton]")
    beyond = (*common, "sizes.examples=[50,149,150,1000]", "sizes.classes=[2,3,4]", "sizes.base.examples=60")
    assert keys(*beyond) == keys(*common, "sizes.examples=[50,149]", "sizes.classes=[2,3]", "sizes.base.examples=60")
    notes = " ".join(plan(*beyond).datasets["iris"]["notes"])
    assert "sizes.examples leaves out 150 and 1,000:" in notes
    assert "sizes.classes leaves out 4:" in notes
