import doctest

import pytest

from marginbench import RobustModel, RobustMultipliers, RobustProblem


@pytest.mark.parametrize("public_class", [RobustProblem, RobustModel, RobustMultipliers])
def test_the_docstring_examples_run(public_class):
    examples = doctest.DocTestParser().get_doctest(public_class.__doc__, {}, public_class.__name__, None, 0)
    results = doctest.DocTestRunner().run(examples)
    assert results.attempted > 0
    assert results.failed == 0
