import pytest

from marginbench._store import model

ABOUT = {"configuration": "c0", "key": "k", "settings": {}, "feature_names": ["x"]}
SOURCES = {"mine/__init__.py": b"", "mine/rule.py": b"class Rule: ..."}


@pytest.fixture
def folder(tmp_path):
    model.save(tmp_path, b"pickled", ABOUT, SOURCES)
    assert model.reason_not_to_use(tmp_path) is None
    return tmp_path


@pytest.mark.parametrize("name", ["model.pkl", "model.json", "model_code/mine/rule.py"])
def test_a_model_with_an_emptied_file_is_not_used(folder, name):
    (folder / name).write_bytes(b"")
    assert model.description(folder) is None
    assert "damaged" in model.reason_not_to_use(folder)


def test_a_model_that_lacks_a_file_of_its_code_is_not_used(folder):
    (folder / "model_code/mine/rule.py").unlink()
    assert "damaged" in model.reason_not_to_use(folder)
