import math

import pytest

from tests.drivers.compilers import usual_problems
from tuner.tuning.settings import bundled_space
from tuner.tuning.space import MAX_COMBINATIONS


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_every_bundled_space_leaves_users_room_to_double_it(kind):
    families = {family for problem in usual_problems() for family in problem.families().values()}
    assert len(families) > 30
    for family in families:
        values = bundled_space(family.spaces, kind).shared
        count = math.prod(len(values[name]) for name in family.parameters if name in values)
        assert 2 * count <= MAX_COMBINATIONS, family.name
