import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from marginbench._config.tracking import resolve_uri

MANUAL = Path(__file__).resolve().parents[4] / "docs" / "mlflow.md"
ON_A_FRAME = "import pandas; print(model.predict(pandas.DataFrame({'x': [-1, 2], 'y': [0, 0]})))"


@pytest.mark.slow
def test_the_manuals_code_finds_runs_and_loads_the_model_after_a_move(
    sweep, view, new_view, publish, refit, start_mlflow, tmp_path
):
    sweep.plan({"c0": {"formulation": "mkl_newton"}})
    sweep.record("c0", (1.0, 1.0, 1.0))
    refit(sweep.folder, "one")
    here = new_view(view.uri, "marginbench")
    message = publish(sweep.folder, here)
    assert here.parent().data.tags["model_uri"] in message

    moved = shutil.move(tmp_path / "work", tmp_path / "moved")
    assert publish(moved / "night", new_view(resolve_uri(f"sqlite:///{moved}/mlflow.db"), "marginbench")) == message
    shutil.rmtree(moved / "night")  # so the user's module can only come from the model
    code = "\n".join([*re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S), ON_A_FRAME])
    printed = start_mlflow(code, cwd=moved, stdout=subprocess.PIPE, text=True).stdout.read()
    assert "mkl_newton wine" in printed
    assert printed.splitlines()[-2:] == ["['red' 'red' 'red']", "['white' 'red']"]


@pytest.mark.slow
def test_a_model_is_logged_once_for_each_key(sweep, view, publish, refit):
    sweep.fill(1)
    uris = []
    for key in ("one", "one", "two", "one"):
        refit(sweep.folder, key)
        publish(sweep.folder, view)
        uris.append(view.parent().data.tags["model_uri"])
    assert uris[0] == uris[1] == uris[3] != uris[2]
    assert len(view.client.search_logged_models([view.parent().info.experiment_id])) == 2

    (sweep.folder / "model.pkl").unlink()
    assert publish(sweep.folder, view) == ""
    assert "model_uri" not in view.parent().data.tags


def test_a_model_that_a_user_deleted_is_not_logged_again(sweep, view, publish, refit):
    refit(sweep.fill(1).folder, "one")
    publish(sweep.folder, view)
    view.client.delete_logged_model(view.parent().data.tags["model_uri"].removeprefix("models:/"))
    assert publish(sweep.folder, view) == ""
    assert "model_uri" not in view.parent().data.tags
    assert not view.client.search_logged_models([view.parent().info.experiment_id])


@pytest.mark.parametrize("code", ["../private", "model_code/../../private", "{private}", "model_code", 7])
def test_a_model_whose_code_lies_outside_the_folder_is_not_published(sweep, view, publish, refit, code):
    refit(sweep.fill(1).folder, "one")
    (private := sweep.folder.parent / "private").write_text("mine")
    (sweep.folder / "model_code/linked.py").symlink_to(private)
    index = sweep.folder / "model.json"
    named = code.format(private=private) if isinstance(code, str) else code
    index.write_text(json.dumps({**json.loads(index.read_text()), "code": [named]}))
    publish(sweep.folder, view)
    assert not view.client.search_logged_models([view.parent().info.experiment_id])


def test_a_model_that_holds_a_secret_stays_in_the_folder(sweep, view, publish, refit):
    refit(sweep.fill(1).folder, "one")
    index = sweep.folder / "model.json"
    index.write_text(json.dumps({**json.loads(index.read_text()), "holds_secret": True}))
    assert "holds a secret" in publish(sweep.folder, view)
    assert not view.client.search_logged_models([view.parent().info.experiment_id])
