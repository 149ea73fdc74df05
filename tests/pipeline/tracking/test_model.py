import shutil
import subprocess
import sys

from marginbench._tracking.uri import resolve_uri

PREDICT = """
import sys, mlflow, numpy, pandas
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model(sys.argv[2])
print(*model.predict(numpy.array([[1.0, 0.0]])), *model.predict(pandas.DataFrame({"x": [-1, 2], "y": [0, 0]})))
"""


def test_the_model_loads_elsewhere_with_the_users_code_after_a_move(sweep, view, new_view, publish, refit, tmp_path):
    refit(sweep.fill(1).folder, "one")
    message = publish(sweep.folder, view)
    uri = view.parent().data.tags["model_uri"]
    assert uri in message

    moved = shutil.move(tmp_path / "work", tmp_path / "moved")
    there = new_view(resolve_uri(f"sqlite:///{moved}/mlflow.db"))
    assert uri in publish(moved / "night", there)
    shutil.rmtree(moved / "night")
    predicted = subprocess.run([sys.executable, "-c", PREDICT, there.uri, uri], capture_output=True, text=True)
    assert predicted.stdout.split() == ["red", "white", "red"], predicted.stderr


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
