import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from marginbench import InputError
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._kernels.spec import bank, parse_kernels


def names(entry):
    return [member.name for member in parse_kernels(entry).members]


@pytest.mark.parametrize("name", catalog("kernels"))
def test_catalogue_entries_are_described_named_and_portable(name):
    kernels = parse_kernels(name)
    assert kernels.name == name
    assert catalog("kernels")[name]["about"]
    assert len(set(names(name))) == len(kernels.members)
    assert hash(pickle.loads(pickle.dumps(kernels))) == hash(kernels)
    assert json.loads(json.dumps(kernels.identity())) == kernels.identity()


def test_the_bank_is_seven_widths_normalised_by_variance():
    members = parse_kernels("rbf_bank").members
    assert [member.width for member in members] == [2.0**power for power in range(-4, 3)]
    assert {member.normalize for member in members} == {"variance"}
    assert bank(7).members == members


@pytest.mark.parametrize("count", [1, 2, 500])
def test_a_bank_of_any_size_stays_within_the_range(count):
    members = bank(count).members
    assert len({member.name for member in members}) == len({member.width for member in members}) == count
    assert all(2**-4 <= member.width <= 4 for member in members)


def test_a_range_of_kappas_is_geometric():
    members = parse_kernels({"type": "rbf", "kappa": {"from": 2**-10, "to": 2**10, "count": 21}}).members
    np.testing.assert_allclose([member.kappa for member in members], 2.0 ** np.arange(-10, 11), rtol=1e-12)


def test_members_have_readable_unique_names():
    assert names({"type": "rbf", "kappa": [0.5, 8]}) == ["rbf_kappa0.5", "rbf_kappa8"]
    assert names({"name": "wide", "type": "rbf", "kappa": 8}) == ["wide"]
    assert names(["rbf", "rbf", {"name": "rbf_2", "type": "linear"}]) == ["rbf", "rbf_2", "rbf_2_2"]


def test_unnamed_entries_that_differ_get_different_names():
    entries = [
        "rbf",
        "rbf_bank",
        {"type": "rbf_bank", "widths": 3},
        {"type": "rbf", "kappa": 2},
        {"type": "rbf", "kappa": [1, 2]},
        {"type": "rbf", "normalize": "trace"},
        {"type": "rbf", "center": True},
        {"type": "rbf", "view": "left"},
        ["rbf", "linear"],
    ]
    assert len({parse_kernels(entry).name for entry in entries}) == len(entries)


def test_a_set_passes_its_normalisation_to_members_without_one():
    kernels = parse_kernels(
        {"name": "x", "normalize": "trace", "kernels": ["poly", {"type": "rbf", "normalize": "none"}]}
    )
    assert kernels.name == "x"
    assert [member.normalize for member in kernels.members] == ["trace", "none"]


def test_the_kappa_axis_replaces_only_scale():
    kernels = parse_kernels(["rbf", {"type": "rbf", "kappa": 8}, "linear"])
    assert kernels.has_kappa
    assert [member.kappa for member in kernels.with_kappa(2).members] == [2, 8, None]
    assert kernels.with_kappa("scale") == kernels
    assert not parse_kernels(["linear", {"type": "rbf", "kappa": 8}]).has_kappa


def test_identity_ignores_spelling_and_sees_every_setting():
    identity = parse_kernels({"name": "a", "type": "rbf", "kappa": 2.0, "normalize": "none"}).identity()
    assert json.dumps(identity) == json.dumps(parse_kernels(["rbf"]).with_kappa(2).identity())
    for change in ({"kappa": 3}, {"widths": [2]}, {"normalize": "trace"}, {"center": True}, {"columns": [0]}):
        assert parse_kernels({"type": "rbf", "kappa": 2, **change}).identity() != identity


def test_a_function_takes_the_other_keys_as_arguments():
    kernels = parse_kernels({"_target_": "mine.kernel", "degree": 2, "arguments": {"center": 1}})
    assert kernels.members[0].arguments == {"degree": 2, "center": 1}
    assert kernels.targets == ("mine.kernel",)
    assert kernels.needs_features
    assert not kernels.bounded
    assert parse_kernels({"_target_": "mine.kernel", "feature_radius": 0.1}).bounded


def test_a_path_is_relative_to_the_folder():
    kernels = parse_kernels("k.npy", folder=Path("sweeps"))
    assert kernels.members[0].path == Path("sweeps", "k.npy")
    assert not kernels.needs_features


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("rfb", "unknown kernel 'rfb'.*rbf_bank"),
        ({"type": "rbf", "kapa": 1}, "did you mean 'kappa'"),
        ({"type": "linear", "degree": 2}, "'degree'"),
        ({"kappa": 1}, "needs a path, a _target_ or a type"),
        ({"type": ["rbf"]}, "unknown kernel"),
        *[({"type": "rbf", "kappa": bad}, "kappa") for bad in (0, -1, "auto", True, float("nan"), float("inf"), [])],
        ({"type": "rbf", "kappa": {"from": 1, "to": 2}}, "from, to and a count"),
        ({"type": "rbf", "widths": 0}, "at least 1"),
        ({"type": "rbf", "widths": 10**12}, "at most 10,000"),
        ({"type": "poly", "degree": 2.5}, "whole number"),
        ({"type": "rbf", "normalize": "unit"}, "cosine, trace, variance"),
        ({"type": "rbf", "center": "yes"}, "true or false"),
        ({"type": "rbf", "columns": [0.5]}, "names, or positions"),
        ({"type": "rbf", "columns": [0], "view": "a"}, "not both"),
        ({"type": "spectrum", "pattern": "x."}, "pattern"),
        ({"type": "spectrum", "region": "middle"}, "region"),
        ("precomputed", "needs the path"),
        ("function", "needs _target_"),
        ([], "at least one kernel"),
        (3, "a name, a mapping or a list"),
    ],
)
def test_bad_entries_are_named(entry, message):
    with pytest.raises(InputError, match=message):
        parse_kernels(entry)


def test_the_manuals_entries_parse():
    page = (Path(__file__).parents[3] / "docs" / "kernels.md").read_text(encoding="utf-8")
    blocks = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    sizes = {kernels.name: len(kernels.members) for block in blocks for kernels in map(parse_kernels, block["kernels"])}
    assert {"three": 3, "gauss21": 21, "many": 500, "mixed": 9, "rbf+linear": 2, "ends": 4}.items() <= sizes.items()
    assert all(f"| `{name}` |" in page for name in catalog("kernels"))
