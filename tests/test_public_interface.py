"""The public names are documented, and typed for a user's type checker."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import marginbench

ROOT = Path(__file__).parents[1]
PUBLIC = [getattr(marginbench, name) for name in marginbench.__all__]
DOCUMENTED = [own for own in PUBLIC if not (inspect.isclass(own) and issubclass(own, Exception))]


@pytest.mark.parametrize("public", DOCUMENTED)
def test_the_docstring_has_every_parameter_and_a_reference(public):
    sections = NumpyDocString(inspect.getdoc(public))
    assert [entry.name for entry in sections["Parameters"]] == list(inspect.signature(public).parameters)
    assert all(entry.type and entry.desc for entry in sections["Parameters"])
    assert sections["Attributes" if inspect.isclass(public) else "Returns"]
    assert sections["References"]


@pytest.mark.parametrize("public", PUBLIC)
def test_the_docstrings_examples_run(public):
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(public), {}, public.__name__, None, 0)
    results = doctest.DocTestRunner().run(examples)
    assert (results.attempted > 0, results.failed) == (True, 0)


@pytest.mark.parametrize("estimator", [marginbench.RobustSVC, marginbench.MKLClassifier])
def test_an_estimator_documents_its_defaults_and_fitted_attributes(estimator):
    sections = NumpyDocString(inspect.getdoc(estimator))
    defaults = {entry.name: eval(entry.type.partition("default=")[2]) for entry in sections["Parameters"]}
    assert defaults == estimator().get_params()
    fitted = {name for name in vars(estimator().fit([[0.0], [1.0]], [0, 1])) if re.fullmatch(r"[a-z]\w*_", name)}
    assert {entry.name for entry in sections["Attributes"]} == fitted | {"feature_names_in_", "coef_"}


@pytest.mark.slow
def test_a_type_checker_sees_the_real_types(tmp_path):
    (package := tmp_path / "marginbench").mkdir()
    for path in (ROOT / "pipeline/__init__.py", ROOT / "pipeline/_api", ROOT / "tasks"):
        (package / path.name).symlink_to(path)
    lines = [f"reveal_type(marginbench.{name})" for name in marginbench.__all__]
    (tmp_path / "user.py").write_text("\n".join(["import marginbench", *lines, "marginbench.RobustSVM"]))
    # Without the libraries' own types, which take most of the time.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent", "--cache-dir=/dev/null"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "user.py"], cwd=tmp_path, capture_output=True, text=True
    )
    returned = re.findall(r'Revealed type is "def .*-> [\w.]*?(\w+)(?:\[.*\])?"', checked.stdout)
    # Calling a class gives an instance of it, and a function what it is annotated with.
    expected = [own if inspect.isclass(own) else inspect.signature(own).return_annotation for own in PUBLIC]
    assert returned == [getattr(kind, "__name__", kind) for kind in expected], checked.stdout
    assert 'Module has no attribute "RobustSVM"' in checked.stdout
