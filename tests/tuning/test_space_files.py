"""A space file as people type it."""

from pathlib import Path, PurePath

import pytest

from tuner import CltuneWarning, Floor, MatMul
from tuner.device.capabilities import Capabilities
from tuner.ops.core.declaration import families, families_in, operators
from tuner.tuning.options import Options
from tuner.tuning.space import Space

PROBLEM = MatMul(64, 64, 64)


def candidates(tmp_path, k0, image="false"):
    path = tmp_path / "space.toml"
    path.write_text(f"[direct]\nk0 = {k0}\nexport_rhs_to_cl_image = {image}\n[tiled]\ntile_k = 8\n")
    return Space(Options(space=path), Capabilities("a GPU"), [PROBLEM]).candidates(PROBLEM)


@pytest.mark.parametrize(("k0", "image"), [('"4"', "false"), ("4.0", '"False"'), ('[" 4", 4]', "0")])
def test_a_value_may_be_quoted_or_have_a_point(tmp_path, k0, image):
    found = candidates(tmp_path, k0, image)
    assert found == candidates(tmp_path, 4)
    assert [(config.family, config.get("k0")) for config in found[:1]] == [("direct", 4)]


@pytest.mark.parametrize("k0", ['""', "4.5", "999"])
def test_a_named_family_that_has_no_legal_value_is_not_dropped_in_silence(tmp_path, k0):
    with pytest.warns(CltuneWarning, match="direct is not searched: k0 of direct must be"):
        assert {config.family for config in candidates(tmp_path, k0)} == {"tiled"}


def test_every_bundled_space_serves_a_family():
    folder = Path(__file__).parents[2] / "configs/spaces"
    every = [family for op in operators() for family in families(op).values()]
    every += MatMul(1, 32, 32, weights="q4_0").families().values()
    every += families_in("tuner.ops.gather.block_families").values()
    used = {PurePath(name).with_suffix(".toml") for family in every for name in family.spaces}
    assert {file.relative_to(folder) for file in folder.rglob("*.toml")} <= used
    assert len(Space(Options(), Capabilities("a GPU", max_group_size=1024), [Floor(9)]).candidates(Floor(9))) == 100
