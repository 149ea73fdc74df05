import re
from pathlib import Path

import pytest
from sklearn.exceptions import ConvergenceWarning

from marginbench import MKLClassifier, RobustSVC

PAGE = (Path(__file__).parents[4] / "docs" / "estimators.md").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error")
def test_the_examples_run():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block, names)
    assert names["search"].best_score_ > 0.9
    assert names["model"].status_ == "solved"
    assert names["probabilities"].sum(axis=1) == pytest.approx(1)
    assert names["calibrated"].score(names["X"], names["y"]) > 0.9
    assert names["certificate"].status == "uncertified"
    with pytest.warns(ConvergenceWarning, match="uncertified"):
        assert names["own"].fit(names["X"], names["y"]).score(names["X"], names["y"]) > 0.9


@pytest.mark.parametrize("estimator", [RobustSVC, MKLClassifier])
def test_every_argument_is_described(estimator):
    assert [name for name in estimator().get_params() if f"| `{name}` |" not in PAGE] == []
