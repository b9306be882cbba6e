"""Building programs."""

import os
import subprocess
import sys
from unittest.mock import Mock

from tuner.device.builds.programs import binary_of


def test_a_binary_is_read_once_its_kernels_exist():
    built = Mock(devices=["device"], binaries=[b"unfinished"])
    built.all_kernels.side_effect = lambda: setattr(built, "binaries", [b"finished"])
    assert binary_of(built, "device") == b"finished"


STORING = """
import tuner
from tuner.device.builds.programs import cache_slot
from tuner.plan.plan import Program
rt, programs = tuner.Runtime(), [Program(f"kernel void f(global int *a) {{ *a = {i}; }}") for i in range(11)]
for program in programs:
    rt.executor.program(program)
print(sum(cache_slot(program, rt.device).path.exists() for program in programs))
"""


def test_a_process_leaves_pocl_room_for_the_kernels_that_it_launches(rt, tmp_path):
    """Each binary that is read takes one of the driver's 128 places for good. A later process stores the rest."""
    command, env = [sys.executable, "-c", STORING], os.environ | {"CLTUNE_CACHE": str(tmp_path)}
    stored = [int(subprocess.check_output(command, env=env)) for _ in range(2)]
    assert stored == [8 if rt.device.slow_binaries else 11, 11]
