"""A device, described for people."""

from tuner.device.capabilities import Capabilities
from tuner.device.quirks import QUIRKS


def device_text(index: int, device: Capabilities, chosen: bool) -> str:
    aliasing = "aliasing buffers" if device.image_pitch_alignment else "as copies"
    features = {
        f"images up to {device.image_width} x {device.image_height}, {aliasing}": device.image_width,
        "native half": device.fp16,
        f"8-bit dot products ({device.dot_product})": device.dot_product != "none",
        "arm_matrix_multiply": device.mmul,
        "sub-groups": device.subgroups,
        "mma.sync": device.mma,
        "wgmma": device.wgmma,
        "persistent launches": device.group_waits,
        "Arm printf": device.arm_printf,
    }
    lines = (
        f"{'*' if chosen else ' '} {index}: {device.name}",
        f"{device.kind.upper()} by {device.vendor}, driver {device.driver}",
        f"{device.compute_units} compute units at {device.clock_mhz} MHz, work-groups up to {device.max_group_size}",
        f"{device.global_memory >> 20:,} MB of memory, buffers up to {device.max_allocation >> 20:,} MB, "
        f"{device.local_memory >> 10} KB local",
        *([f"a launch costs {device.launch_us} us"] if device.launch_us else []),
        "features: " + ("; ".join(name for name, present in features.items() if present) or "none"),
        *(f"quirk {quirk.name}: {quirk.reason}" for quirk in QUIRKS if quirk.name in device.quirks),
    )
    return "\n     ".join(lines)
