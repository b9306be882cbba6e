"""How much a GPU's work-item can keep in registers, for shortlists and for copies."""

from tuner.device.capabilities import Capabilities
from tuner.ops.core.estimates.constants import constants

ROOMY = 64
"""With fewer `kept_floats`, shortlists spare registers, and leave it to more work-items to hide latency."""


def kept_floats(device: Capabilities) -> int:
    """Through a kernel's loops, beside operands and addresses."""
    return int(constants(device)["work_item"].kept_floats)


def computed_width(width: int, device: Capabilities) -> int:
    """For vectors that are computed with, and not just moved. A long function of 8 floats fills 64 registers."""
    return width if kept_floats(device) >= ROOMY else min(width, 4)
