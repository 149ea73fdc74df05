"""Long lists of numbers go round Hydra, and must come out as Hydra would have read them."""

import pytest
from omegaconf import OmegaConf

from marginbench._config import long_lists
from marginbench._config.compose import compose_in_python


@pytest.fixture(autouse=True)
def short_is_long(monkeypatch):
    monkeypatch.setattr(long_lists, "_LONG", 2)


@pytest.mark.parametrize(
    ("text", "taken"),
    [
        ("seed: [0, 1,\n  2]  # three\nc: [1e-3, 1.0, -2.5E+3]\n", True),
        ("seed:\n- 0\n- 1\nc:\n  - 1.5\n  - 2\n", True),
        ("seed:\n- 0\n- 1\n# more\n- 2\n", False),
        ("seed:\n- 0\n- 1\n- 010\nc: [1, 1_000, 3]\n", False),
        ("seed: &both [0, 1]\nc: *both\n", False),
        ("seed: [0, 1]\nfolds: ${seed.1}\n", False),
    ],
)
def test_a_file_reads_the_same(text, taken):
    lists = long_lists.LongLists(enabled=True)
    short = lists.out_of_text(text)
    ours, plain = (OmegaConf.to_container(OmegaConf.create(own), resolve=True) for own in (short, text))
    assert (repr(lists.restored(ours)), short != text) == (repr(plain), taken)


@pytest.mark.parametrize(("override", "seeds"), [("c=2", [4, 5]), ("seed=[7]", [7]), ("seed.0=9", [9, 5])])
def test_overrides_still_win(override, seeds):
    assert compose_in_python({"datasets": ["iris"], "seed": [4, 5]}, [override]).data["seed"] == seeds
