"""What a device can do, as a frozen value. Families ask this and never a vendor's name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

Kind = Literal["gpu", "cpu"]
DotProduct = Literal["none", "arm", "arm_accumulate", "khr", "dp4a"]
KINDS, DOT_PRODUCTS = get_args(Kind), get_args(DotProduct)
_ARCHITECTURES = {"arm": "mali", "qualcomm": "adreno", "advanced": "amd"}
"""By the first word of the vendor, where it is not that word."""


def architecture_of(vendor: str) -> str:
    """The kind of a vendor's GPUs, such as mali, adreno, intel, amd, apple or nvidia. It only picks nominal figures."""
    maker = re.split(r"\W", vendor.lower())[0]
    return _ARCHITECTURES.get(maker, maker)


@dataclass(frozen=True)
class Capabilities:
    """The defaults describe the least that an OpenCL 1.2 GPU offers."""

    name: str
    """With the model or the board, where the driver gives that elsewhere."""
    vendor: str = ""
    driver: str = ""
    """With the release, where the driver's own version never changes."""
    kind: Kind = "gpu"
    compute_units: int = 1
    clock_mhz: int = 1000
    max_group_size: int = 256
    local_memory: int = 32 * 1024
    fast_local_memory: bool = False
    """Local memory is on the chip, and not just a part of global memory as on Mali."""
    global_memory: int = 1 << 30
    max_allocation: int = 1 << 28
    vector_width: int = 1
    """Floats in the widest register."""
    lanes: int = 16
    """Multiply-adds in float32 that a compute unit starts in a cycle. A guess, which only ranks configs."""
    image_width: int = 0
    """The largest RGBA image in pixels; 0 without images."""
    image_height: int = 0
    image_pitch_alignment: int = 0
    """In pixels. 0 where an image cannot alias a buffer."""
    fp16: bool = False
    dot_product: DotProduct = "none"
    arm_printf: bool = False
    inline_ptx: bool = False
    mma: bool = False
    wgmma: bool = False
    event_times: bool = True
    slow_binaries: bool = False
    """Reading a program's binary compiles it a second time."""
    needs_linker: bool = False
    quirks: tuple[str, ...] = ()
    reported_name: str = ""
    """`CL_DEVICE_NAME`. Empty in the first release's tables, where `name` is just that."""
    image_base_alignment: int = 0
    """In pixels, of the host's memory under an image."""
    image_buffer_size: int = 0
    """The largest 1-D buffer image in pixels; 0 without images."""
    retains_buffer_images: bool = True
    """One may be released while a launch that reads it is in the queue."""
    int64: bool = True
    watchdog: bool = False
    """The system may end a launch of about two seconds, and reset the driver."""
    kernel_group_limits: bool = True
    """A kernel's `CL_KERNEL_WORK_GROUP_SIZE` is the most that it launches with."""
    parallel_builds: bool = True
    """Threads of one process build programs side by side."""
    fragile_compiler: bool = False
    """Its compiler may crash, so a program is first built in another process."""
    subgroups: bool = False
    """The built-ins of `cl_khr_subgroups`. A program that calls them is built with `subgroup_options`."""
    subgroup_standard: str = ""
    """The version of OpenCL C that declares them, such as CL2.0."""
    replay: bool = False
    """The driver records launches once, and enqueues them again with one call."""
    without: str = ""
    """What `CLTUNE_WITHOUT` hides, with commas between. `name` then ends in that."""
    flush_period: int = 0
    """A run flushes its queue after every so many steps. 0 where the driver needs no flush to start."""
    inlines_helpers: bool = True
    """The compiler inlines every function that takes an image, without being told to."""
    mmul: bool = False
    """`arm_matrix_multiply` of `cl_arm_matrix_multiply`, which gave a probe the right answers."""
    group_waits: bool = False
    """Work-groups of one launch can wait for each other, and then see what the others wrote."""
    launch_us: int = field(default=0, compare=False)
    """What one more short launch adds to a run, by the host's clock. 0 where that was not measured."""
    max_private_bytes: int = field(default=0, compare=False)
    """A kernel with more private memory than this spills. 0 where that figure says nothing about speed."""

    @property
    def slug(self) -> str:
        """The name in lower case, fit for a file name."""
        return re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-")

    @property
    def subgroup_options(self) -> dict[str, str]:
        """For a program's defines."""
        return {"-cl-std": self.subgroup_standard} if self.subgroup_standard else {}

    @property
    def model_name(self) -> str:
        """The same whatever is hidden."""
        return self.name.removesuffix(self._name_ending)

    @property
    def opencl_name(self) -> str:
        """What another program gets for `CL_DEVICE_NAME`."""
        return self.reported_name or self.model_name

    @property
    def _name_ending(self) -> str:
        return self.without and f" without {self.without}"

    @property
    def as_reported(self) -> "Capabilities":
        """Under the name that the first release knew it by, which several models may share."""
        return replace(self, name=self.opencl_name + self._name_ending, reported_name="")

    def is_model(self, other: "Capabilities") -> bool:
        """By vendor and name. A description from the first release fits every model that reports its name."""
        vague = not (self.reported_name and other.reported_name)
        same = self.name == other.name or (vague and self.as_reported.name == other.as_reported.name)
        return same and self.vendor == other.vendor

    def spilled_bytes(self, private_bytes: Iterable[int]) -> int:
        """The most private memory of some kernels, if that shows a spill, and else 0."""
        most = max(private_bytes, default=0)
        return most if 0 < self.max_private_bytes < most else 0

    @property
    def peak_flops_per_us(self) -> float:
        return 2.0 * self.lanes * self.compute_units * self.clock_mhz
