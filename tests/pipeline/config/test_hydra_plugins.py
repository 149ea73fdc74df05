"""Hydra's launchers and sweepers, other than the basic ones, are refused however they are chosen."""

import hydra
import hydra.version
import pytest

from marginbench import InputError
from marginbench._config.compose import compose

WAY_OUT = {"launcher": "cluster=slurm", "sweeper": "select=[c]"}
MULTIRUN = ["--multirun", "seed=0,1"]
INSTALLED = ["--config-dir", "plugins"]


@pytest.mark.parametrize("kind", WAY_OUT)
@pytest.mark.parametrize(
    "arguments",
    [
        [*MULTIRUN, *INSTALLED, "hydra/KIND=other"],
        [*MULTIRUN, *INSTALLED, "experiment=choosing"],
        [*INSTALLED, "hydra.mode=MULTIRUN", "hydra/KIND=other", "c=1,10"],
        [*INSTALLED, "hydra/KIND=other"],
        [*MULTIRUN, "hydra/KIND=other", "hydra.KIND.n_jobs=2"],
        [*MULTIRUN, "hydra.KIND._target_=hydra_plugins.other.Plugin"],
        [*MULTIRUN, "by_default.yaml"],
        [*MULTIRUN, "by_target.yaml"],
    ],
    ids=" ".join,
)
def test_a_plugin_is_refused_by_name_with_the_way_that_works(lab, kind, arguments):
    files = {
        "plugins/experiment/choosing.yaml": "# @package _global_\ndefaults:\n  - override /hydra/KIND: other",
        "by_default.yaml": "defaults:\n  - override hydra/KIND: other",
        "by_target.yaml": "hydra: {KIND: {_target_: hydra_plugins.other.Plugin}}",
    }
    for name, text in files.items():
        (path := lab.folder / name.replace("KIND", kind)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("KIND", kind))
    ran = lab("run", "datasets=[iris]", *(argument.replace("KIND", kind) for argument in arguments))
    assert (ran.status, ran.out) == (2, "")
    assert ran.err.startswith(f"marginbench: error: Hydra's {kind} ")
    assert all(word in ran.err for word in ("other", WAY_OUT[kind]))
    assert not (lab.folder / "sweeps").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        [*MULTIRUN, "hydra/launcher=basic", "hydra/sweeper=basic"],
        ["hydra.mode=MULTIRUN", "seed=0,1"],
    ],
    ids=" ".join,
)
def test_the_basic_launcher_and_sweeper_give_every_job(arguments):
    assert [sweep.data["seed"] for sweep in compose(["datasets=[iris]", *arguments])] == [0, 1]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("seed=range(0)", "nothing would run"),
        ("+hydra.sweeper.params.seed=1", "list the values"),
        ("c=interval(1,10)", "list the options"),
    ],
)
def test_a_multirun_that_gives_no_jobs_is_refused(lab, override, words):
    ran = lab("run", "datasets=[iris]", "--multirun", override)
    assert (ran.status, words in ran.err) == (2, True)


def test_a_calling_application_keeps_its_hydra():
    with hydra.initialize(version_base="1.2", job_name="theirs"):
        compose(["datasets=[iris]"])
        assert hydra.compose(return_hydra_config=True).hydra.job.name == "theirs"
        assert str(hydra.version.getbase()) == "1.2"


def test_an_unknown_key_of_hydras_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"hydra\.job\.name.* has only runtime\.choices"):
        compose(["output=${hydra:job.name}"])
