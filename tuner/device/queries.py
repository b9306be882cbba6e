"""Describing a device from its driver's raw answers. Nothing here calls OpenCL, so it serves remote devices too."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from email.utils import parsedate
from enum import IntEnum

from tuner.device.capabilities import Capabilities, DotProduct, architecture_of
from tuner.device.quirks import apply_quirks
from tuner.errors import InputError


class PlatformInfo(IntEnum):
    """What to ask of `clGetPlatformInfo`."""

    VERSION = 0x0901
    NAME = 0x0902


class DeviceInfo(IntEnum):
    """What to ask of `clGetDeviceInfo`."""

    TYPE = 0x1000
    MAX_COMPUTE_UNITS = 0x1002
    MAX_WORK_GROUP_SIZE = 0x1004
    MAX_CLOCK_FREQUENCY = 0x100C
    MAX_MEM_ALLOC_SIZE = 0x1010
    IMAGE2D_MAX_WIDTH = 0x1011
    IMAGE2D_MAX_HEIGHT = 0x1012
    IMAGE_SUPPORT = 0x1016
    GLOBAL_MEM_SIZE = 0x101F
    LOCAL_MEM_TYPE = 0x1022
    LOCAL_MEM_SIZE = 0x1023
    NAME = 0x102B
    VENDOR = 0x102C
    DRIVER_VERSION = 0x102D
    PROFILE = 0x102E
    VERSION = 0x102F
    EXTENSIONS = 0x1030
    NATIVE_VECTOR_WIDTH_FLOAT = 0x103A
    IMAGE_MAX_BUFFER_SIZE = 0x1040
    IMAGE_PITCH_ALIGNMENT = 0x104A
    IMAGE_BASE_ADDRESS_ALIGNMENT = 0x104B
    MAX_NUM_SUB_GROUPS = 0x105C
    KERNEL_EXEC_TIMEOUT_NV = 0x4005
    BOARD_NAME_AMD = 0x4038


IDENTITY = (DeviceInfo.VENDOR, DeviceInfo.NAME, DeviceInfo.VERSION, DeviceInfo.DRIVER_VERSION, PlatformInfo.VERSION)
"""What the C runtime knows a driver by."""
_EXTENSIONS = {
    DeviceInfo.IMAGE_PITCH_ALIGNMENT: b"cl_khr_image2d_from_buffer",
    DeviceInfo.IMAGE_BASE_ADDRESS_ALIGNMENT: b"cl_khr_image2d_from_buffer",
    DeviceInfo.KERNEL_EXEC_TIMEOUT_NV: b"cl_nv_device_attribute_query",
    DeviceInfo.BOARD_NAME_AMD: b"cl_amd_device_attribute_query",
}
_TYPE_CPU, _TYPE_GPU, _LOCAL_ON_CHIP = 2, 4, 1
DOT_EXTENSIONS: dict[str, DotProduct] = {
    "cl_arm_integer_dot_product_accumulate_int8": "arm_accumulate",
    "cl_arm_integer_dot_product_int8": "arm",
    "cl_khr_integer_dot_product": "khr",
}
_GPU_LANES = {"nvidia": 128, "apple": 128, "amd": 64, "adreno": 256, "mali": 64, "intel": 8}
"""Multiply-adds a cycle in a compute unit of a recent GPU of each kind. `configs/estimates/` names the models."""


def is_known(query: DeviceInfo, extensions: bytes, version: bytes) -> bool:
    """False for the query of an extension or a version that the device lacks. Its answer is not read."""
    if query == DeviceInfo.MAX_NUM_SUB_GROUPS:
        return version >= b"OpenCL 3"
    return _EXTENSIONS.get(query, b"") in extensions


@dataclass(frozen=True)
class Answers:
    """The bytes that the driver gave for each query. One that it refused is absent or empty."""

    device: Mapping[int, bytes]
    platform: Mapping[int, bytes]

    def _raw(self, query: DeviceInfo | PlatformInfo) -> bytes:
        if isinstance(query, PlatformInfo):
            return self.platform.get(query, b"")
        extensions, version = (self.device.get(key, b"") for key in (DeviceInfo.EXTENSIONS, DeviceInfo.VERSION))
        return self.device.get(query, b"") if is_known(query, extensions, version) else b""

    def number(self, query: DeviceInfo) -> int:
        return int.from_bytes(self._raw(query), "little")

    def text(self, query: DeviceInfo | PlatformInfo) -> str:
        return self._raw(query).partition(b"\0")[0].decode(errors="replace").strip()


def _model_name(answers: Answers) -> str:
    """AMD's name is a code for many boards, and many of Qualcomm's GPUs have the model only in their version."""
    name, board = answers.text(DeviceInfo.NAME), answers.text(DeviceInfo.BOARD_NAME_AMD)
    if board not in name:
        return f"{board} ({name})"
    model = re.search(r"Adreno\S* +(\S+)", answers.text(DeviceInfo.VERSION))
    return f"{name} {model[1]}" if model and model[1] not in name else name


def _driver_release(answers: Answers) -> str:
    """A driver version that is only a version of OpenCL never changes. The release is then in another version."""
    driver = answers.text(DeviceInfo.DRIVER_VERSION)
    versions = [answers.text(DeviceInfo.VERSION), answers.text(PlatformInfo.VERSION)]
    if not re.fullmatch(r"[123]\.\d( 1\.0)?", driver) or "PoCL" in versions[1]:
        return driver
    release = next(filter(None, (re.sub(r"^OpenCL \S+ *", "", version) for version in versions)), "")
    if built := parsedate(release.strip("()")):  # Apple's is a date. With the year first, a later one sorts later.
        release = time.strftime("%Y-%m-%d %H:%M:%S", built)
    return f"{driver} {release}".strip()


def _subgroup_standard(answers: Answers, extensions: set[str]) -> str:
    """Empty without sub-groups. They are an extension of OpenCL C 2.0, and an optional feature of 3.0."""
    version = answers.text(DeviceInfo.VERSION)
    if version >= "OpenCL 2" and ("cl_khr_subgroups" in extensions or answers.number(DeviceInfo.MAX_NUM_SUB_GROUPS)):
        return "CL3.0" if version >= "OpenCL 3" else "CL2.0"
    return ""


def capabilities(answers: Answers) -> Capabilities:
    """All that is known without running a kernel, quirks included."""
    number, text, info = answers.number, answers.text, DeviceInfo
    extensions = set(text(info.EXTENSIONS).split())
    if text(info.VERSION) < "OpenCL 3":
        extensions.discard("cl_khr_integer_dot_product")
    gpu = number(info.TYPE) & (_TYPE_CPU | _TYPE_GPU) == _TYPE_GPU
    width = number(info.NATIVE_VECTOR_WIDTH_FLOAT) or 1
    images = bool(number(info.IMAGE_SUPPORT))
    # Only NVIDIA says whether it has a watchdog.
    watchdog = "cl_nv_device_attribute_query" not in extensions or bool(number(info.KERNEL_EXEC_TIMEOUT_NV))
    subgroup_standard = _subgroup_standard(answers, extensions)
    described = Capabilities(
        name=_model_name(answers),
        vendor=text(info.VENDOR),
        driver=_driver_release(answers),
        reported_name=text(info.NAME),
        kind="gpu" if gpu else "cpu",
        compute_units=number(info.MAX_COMPUTE_UNITS),
        clock_mhz=number(info.MAX_CLOCK_FREQUENCY),
        max_group_size=number(info.MAX_WORK_GROUP_SIZE),
        local_memory=number(info.LOCAL_MEM_SIZE),
        fast_local_memory=number(info.LOCAL_MEM_TYPE) == _LOCAL_ON_CHIP,
        global_memory=number(info.GLOBAL_MEM_SIZE),
        max_allocation=number(info.MAX_MEM_ALLOC_SIZE),
        vector_width=width,
        lanes=_GPU_LANES.get(architecture_of(text(info.VENDOR)), 16) if gpu else 2 * width,
        image_width=number(info.IMAGE2D_MAX_WIDTH) if images else 0,
        image_height=number(info.IMAGE2D_MAX_HEIGHT) if images else 0,
        image_buffer_size=number(info.IMAGE_MAX_BUFFER_SIZE) if images else 0,
        image_pitch_alignment=number(info.IMAGE_PITCH_ALIGNMENT) if images else 0,
        image_base_alignment=number(info.IMAGE_BASE_ADDRESS_ALIGNMENT) if images else 0,
        fp16="cl_khr_fp16" in extensions,
        int64=text(info.PROFILE) != "EMBEDDED_PROFILE" or "cles_khr_int64" in extensions,
        dot_product=next((kind for extension, kind in DOT_EXTENSIONS.items() if extension in extensions), "none"),
        subgroups=bool(subgroup_standard),
        subgroup_standard=subgroup_standard,
        replay=not extensions.isdisjoint(("cl_khr_command_buffer", "cl_qcom_recordable_queues")),
        arm_printf="cl_arm_printf" in extensions,
        watchdog=gpu and watchdog,
    )
    return apply_quirks(described, f"{text(PlatformInfo.NAME)} {text(PlatformInfo.VERSION)}", text(info.VERSION))


def preference(device: Capabilities) -> tuple[bool, bool, float]:
    """A key that sorts the best device first: GPUs before CPUs, then by their peak rate."""
    return not device.int64, device.kind != "gpu", -device.peak_flops_per_us


def matches(choice: str, devices: Sequence[Capabilities]) -> list[int]:
    """The indexes that an index, a part of a name, `gpu` or `cpu` describes, a whole name first."""
    text = choice.strip().lower()
    if text in ("gpu", "cpu"):
        return [index for index, device in enumerate(devices) if device.kind == text]
    if text.isdecimal() and len(text) < 3:  # a longer number is part of a name, as in "4090"
        return [int(text)] if int(text) < len(devices) else []
    found = (index for index, device in enumerate(devices) if text in device.model_name.lower())
    return sorted(found, key=lambda i: text not in (devices[i].model_name.lower(), devices[i].reported_name.lower()))


def choose(choice: str | int | None, devices: Sequence[Capabilities]) -> int:
    """The first of the matching devices; by default for CLTUNE_DEVICE."""
    text = str(os.environ.get("CLTUNE_DEVICE", "") if choice is None else choice).strip().lower()
    if not (found := matches(text, devices)):
        wanted = f"no {text.upper()} is attached" if text in ("gpu", "cpu") else f"no device matches {text!r}"
        present = "; ".join(f"{index}: {device.name}" for index, device in enumerate(devices))
        raise InputError(f"{wanted}. The OpenCL devices are {present}")
    return found[0]


def require_usable(device: Capabilities) -> None:
    if not device.int64:
        raise InputError(
            f"{device.name} has OpenCL's embedded profile without 64-bit integers (cles_khr_int64), which cltune's "
            "kernels use for addresses. Choose another device, or update its driver"
        )
