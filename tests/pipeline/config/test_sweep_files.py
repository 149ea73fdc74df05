"""Sweep files as users write them: with Hydra's conventions, infinities, quotes and pasted spaces."""

import math

import pytest
from omegaconf import OmegaConf

import marginbench
from marginbench._api.arguments import config_of
from marginbench._config.compose import compose, compose_in_python
from marginbench._config.settings import parse_settings
from marginbench.tasks._common.errors import InputError

GLOBAL = "# @package _global_\n"
FILES = {
    "study/base.yaml": "datasets: [iris]\nfolds: 3\nc: 2\noutput: out",
    "study/size/small.yaml": GLOBAL + "folds: 4",
    "study/size/large.yaml": GLOBAL + "folds: 5",
    "study/datasets/a.csv": "",  # a folder that has the name of a key
    "conf/data/flowers.yaml": GLOBAL + "datasets: [iris]\nc: 7",
    "conf/data/drinks.yaml": GLOBAL + "datasets: [wine]",
    "conf/data/bare.yaml": "datasets: [wine]",
    "conf/limits/quick.yaml": "seconds: 5",
    "conf/experiment/mine.yaml": GLOBAL + "datasets: [iris, wine]\nper_dataset: {wine: {c: 9}}",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="study/sweep.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return name

    for name, text in FILES.items():
        write(text, name)
    return write


def data(*arguments):
    (sweep,) = compose(arguments)
    return sweep.data


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("defaults: [base]\nc: 5", [], {"c": 5, "folds": 3}),
        ("defaults: [_self_, base]\nc: 5", [], {"c": 2}),
        ("defaults: [config, base, {size: small}]\nseed: ${folds}", ["datasets=[wine]"], {"folds": 4, "seed": 4}),
        ("defaults: [base, {size: small}]", ["size=large"], {"folds": 5}),
        ("defaults: [base, {size: small}]", ["~size"], {"folds": 3}),
        ("defaults: [base]\nfolds: 8", ["+size=small"], {"folds": 4}),
        ("defaults: [base, {size: small}]", ["folds=6"], {"folds": 6}),
        ("defaults: [{experiment: rough}, base]", [], {"repeats": 2, "folds": 3}),
        ("defaults: [{override /experiment: rough}]", ["experiment=default"], {"repeats": 1, "also": "exponents"}),
        ("defaults: [config, {experiment: rough}]", [], {"repeats": 2}),
        ("defaults: [base]\nexperiment: rough", [], {"repeats": 2, "folds": 3}),
        ("hydra: {searchpath: [file://../conf]}\ndefaults: [{data: flowers}]", [], {"c": 7}),
        ("hydra: {searchpath: [../conf]}\nexperiment: mine", [], {"datasets": ["iris", "wine"]}),
        ("c: 1", ["hydra.searchpath=[file://conf]", "experiment=mine"], {"datasets": ["iris", "wine"]}),
        (
            "datasets: [{path: a.csv}, iris]",
            ["datasets.0.test=b"],
            {"datasets": [{"path": "a.csv", "test": "b"}, "iris"]},
        ),
        ("limits: {memory: 1GB}", ["limits={seconds:3}"], {"limits": {"seconds": 3, "memory": "1GB"}}),
        ("c: 1", ["--config-dir", "conf", "+data=flowers"], {"c": 7}),
        ("c: 1", ["--config-dir=conf", "+limits=quick"], {"limits": {"seconds": 5, "memory": None}}),
    ],
)
def test_hydras_conventions(write, text, overrides, expected):
    composed = data(write(text), *overrides)
    assert {key: composed[key] for key in expected} == expected


def test_included_configs_count_as_the_file(write, tmp_path):
    file = write("defaults: [{experiment: mine}, base]\nhydra: {searchpath: [../conf]}\ndatasets: [iris, wine]")
    composed = data(file)
    assert (composed["c"], composed["per_dataset"], composed["output"]) == (
        2,
        {"wine": {}},
        str(tmp_path / "study/out"),
    )
    assert compose_in_python(tmp_path / file, ["+size=large"]).data["folds"] == 5


def test_a_cluster_is_chosen_by_an_included_config_and_keeps_its_spelling(write):
    write("defaults: [{override cluster: slurm}]\ncluster: {options: {account: 0123}}", "study/site.yaml")
    file = write("defaults: [base, site]")
    assert (data(file)["cluster"]["backend"], data(file)["cluster"]["options"]["account"]) == ("slurm", "0123")
    assert data(file, "cluster=local")["cluster"]["backend"] is None
    write("defaults: [slurm]\nworkers: 3", "study/cluster/ours.yaml")
    cluster = data(write("defaults: [base, {cluster: ours}]"))["cluster"]
    assert (cluster["backend"], cluster["workers"]) == ("slurm", 3)


def test_a_path_that_python_dumped_can_stand_beside_a_text_option(write, tmp_path):
    composed = data(write("output: !!python/object/apply:pathlib.Path [out]\ncluster: {options: {account: 0123}}"))
    assert (composed["output"], composed["cluster"]["options"]) == (str(tmp_path / "study/out"), {"account": "0123"})


def test_a_multirun_over_a_group_of_the_users(write):
    sweeps = compose(["-m", "-cd", "conf", "+data=flowers,drinks", "output=${hydra:runtime.choices.data}"])
    found = [(sweep.data["datasets"], sweep.data["also"], parse_settings(sweep).output.name) for sweep in sweeps]
    assert found == [(["iris"], None, "flowers"), (["wine"], None, "drinks")]


def test_a_multirun_can_name_its_folders_after_its_jobs(write):
    sweeps = compose(["-m", "datasets=iris", "seed=4,5", "output='${hydra:job.num} ${hydra:job.override_dirname}'"])
    names = [parse_settings(sweep).output.name for sweep in sweeps]
    assert names == ["0 datasets=iris,seed=4", "1 datasets=iris,seed=5"]


def test_a_users_cluster_comes_before_ours_only_in_a_folder_that_they_named(write):
    for folder in ("conf", ".", "study"):
        write("workers: 3", f"{folder}/cluster/slurm.yaml")
    file = write("cluster: slurm")
    found = [data(*arguments)["cluster"]["workers"] for arguments in (["cluster=slurm"], [file], [file, "-cd", "conf"])]
    assert found == [16, 16, 3]


def test_a_range_from_python_does_not_pass_through_omegaconf(write, monkeypatch):
    create = OmegaConf.create

    def creating(*arguments, **options):
        assert "99999" not in repr(arguments)
        return create(*arguments, **options)

    monkeypatch.setattr(OmegaConf, "create", creating)
    composed = compose_in_python(config_of({"experiment": "rough", "seed": range(100_000)}), ["seed.0=7"])
    assert composed.data["seed"] == [7, *range(1, 100_000)]


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("defaults: [nowhere]", [], "nowhere"),
        ("defaults: base", [], "defaults must be a list"),
        ("defaults: [sweep]", [], "includes itself"),
        ("defaults: [{experiment: ruogh}]", [], "rough"),
        ("c: 1", ["-cd", "conf", "+data=bare"], "@package _global_"),
        ("c: 1", ["-cd", "conf", "+data=flowers,drinks"], "--multirun"),
        ("defaults: [../conf/data/bare]", [], "@package _global_"),
        ("c: 1", ["-m", "+size=glob(*)"], "list the options"),
        ("c: 1", ["-cd", "conf", "+dta=flowers"], "unknown key 'dta'"),
        ("c: [1, 2]", ["c.2=3"], "c.2=3: the list has no such entry"),
        ("c: 1", ["--config-dir", "nowhere"], "no folder .*nowhere"),
        ("c: 1", ["--config-name", "other"], "--config-name.*--help"),
        ("experiment: null", [], "unknown experiment None"),
        ("c: 1", ["experimnt=rough"], "did you mean 'experiment'"),
        ("c: 1", ["experiment=[rough,default]"], "unknown experiment"),
        ("datasets: [iris]\nfolds: ???", [], "Missing mandatory value"),
        ("hydra: {searchpath: [nowhere]}", [], "no folder .*nowhere"),
        ("hydra: {searchpath: [pkg://no.such]}", [], "cannot import"),
        ("hydra: {run: {dir: out}}", [], "remove hydra.run.dir, and set output"),
        ("datasets: [iris]\nc: '8.5'", [], "c must be .*'8.5' .*without quotes"),
        ("datasets: [iris]\nfolds: '3'", [], "without quotes"),
        ("datasets: [iris]\nrefit: 'true'", [], "without quotes"),
        ("datasets: [{name: iris, rows: '30'}]", [], "without quotes"),
        ("datasets: [iris]\nkernels: [{type: rbf, kappa: '8.5'}]", [], "without quotes"),
        ("datasets: [iris]\nkernels: [{type: poly, degree: '2'}]", [], "without quotes"),
        ("datasets: [iris]\nc: inf", [], "c must be a finite number above 0, not 'inf'$"),
        ("datasets: [iris]\nnorm: -.inf", [], "at least 1, not -inf"),
        ("folds:\u00a03\ndatasets: [iris]", [], "line 1, column 7: .*no-break space"),
        ("c: 1\nlimits:\n\u00a0\u00a0seconds: 3", [], "line 3, column 1: .*no-break space"),
        ("datasets:\n  -\u00a0iris", [], "line 2, column 4"),
        ("c: [1,\u202f2]", [], "column 7: .*narrow no-break space"),
        ("c: 1\u00a0# one", [], "line 1, column 5"),
    ],
)
def test_a_mistake_is_named(write, text, overrides, message):
    with pytest.raises(InputError, match=message):
        parse_settings(*compose([write(text), *overrides]))


def test_a_mistake_in_an_included_config_is_placed(write):
    for text, message in {"c:\u00a01\nseed: 2": r"base\.yaml, line 1", "c: [1": r"(?s)base\.yaml: .*line 1"}.items():
        write(text, "study/base.yaml")
        with pytest.raises(InputError, match=message):
            compose([write("defaults: [base]")])


def test_a_no_break_space_may_be_text(write):
    composed = data(write("# a:\u00a0remark\ndatasets: [{name: n°\u00a01, shipped: iris}]\noutput: 'a:\u00a0b'"))
    assert (composed["datasets"][0]["name"], composed["output"][-4:]) == ("n°\u00a01", "a:\u00a0b")


def test_infinity_has_one_meaning_in_every_spelling(write):
    file = write("datasets: [iris]\nnorm: [.inf, inf, Infinity, '.inf']")
    for arguments in ([file], [file, "norm=inf"]):
        assert parse_settings(*compose(arguments)).grids[0].axes["norm"] == (math.inf,)


@pytest.mark.slow
def test_an_infinite_norm_is_solved_stored_and_resumed(lab, running):
    file = lab.sweep(
        datasets=[{"name": "iris", "rows": 24}],
        formulations=["mkl_newton", "mkl_primal", "block_norm_primal", "conjugate_dual"],
        kernels=[["linear", "rbf"]],
        norm=math.inf,
        cluster=running,
    )
    assert lab("run", file).status == 0
    results = marginbench.load("out").results
    assert (set(results["status"]), set(results["norm"])) == ({"solved"}, {math.inf})
    objectives = results.pivot(index="fold", columns="formulation", values="objective")
    assert (objectives.max(axis=1) / objectives.min(axis=1)).max() < 1.002
    assert "8 done, 0 to run" in lab("plan", "out/config.yaml").out
