"""A seeded sample of the faults. Their times are left to `python -m tests.stress.faults`."""

import random
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("finds the workers through /proc", allow_module_level=True)

from tests.stress.faults import FAULTS


@pytest.mark.parametrize(("name", "seed"), [(name, 0) for name in FAULTS] + [("kill -9", seed) for seed in (1, 2, 3)])
def test_nothing_is_lost(name, seed, tmp_path, cpu_only):
    fault, _ = FAULTS[name]
    fault(tmp_path, random.Random(seed))
