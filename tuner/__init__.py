"""cltune: an autotuner for OpenCL kernels, and the operator runtime that loads its tables.

Names load when they are first used, so that the command line starts quickly and a deployed program imports no tuner.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tuner.ops.core.declaration import packages as _packages

if TYPE_CHECKING:
    from tuner.custom.reading.loading import kernel_spec as kernel_spec
    from tuner.custom.reading.loading import load_spec as load_spec
    from tuner.custom.runtime import TunedKernel as TunedKernel
    from tuner.custom.runtime import tuned_kernel as tuned_kernel
    from tuner.custom.spec import KernelSpec as KernelSpec
    from tuner.custom.tuning import tune_kernel as tune_kernel
    from tuner.errors import CltuneError as CltuneError
    from tuner.errors import CltuneWarning as CltuneWarning
    from tuner.errors import InputError as InputError
    from tuner.errors import TuningError as TuningError
    from tuner.ops.attention.problem import Attention as Attention
    from tuner.ops.conv2d.problem import Conv2d as Conv2d
    from tuner.ops.core.activations import Activation as Activation
    from tuner.ops.core.config import Config as Config
    from tuner.ops.elementwise.problem import Activate as Activate
    from tuner.ops.elementwise.problem import Floor as Floor
    from tuner.ops.elementwise.problem import Select as Select
    from tuner.ops.matmul.families.direct import MatMulKernelInfo as MatMulKernelInfo
    from tuner.ops.matmul.problem import MatMul as MatMul
    from tuner.runtime import BlockQuantized as BlockQuantized
    from tuner.runtime import Quantized as Quantized
    from tuner.runtime import Runtime as Runtime
    from tuner.runtime import TensorInfo as TensorInfo
    from tuner.runtime.models.language_model import LanguageModel as LanguageModel
    from tuner.runtime.models.session import Session as Session
    from tuner.table.table import Table as Table
    from tuner.tuning.job import tune as tune

_NAMES = {
    "errors": ("CltuneError", "CltuneWarning", "InputError", "TuningError"),
    "ops.core.activations": ("Activation",),
    "ops.core.config": ("Config",),
    "custom.reading.loading": ("kernel_spec", "load_spec"),
    "custom.spec": ("KernelSpec",),
    "ops.matmul.families.direct": ("MatMulKernelInfo",),
    "runtime": ("BlockQuantized", "Quantized", "Runtime", "TensorInfo"),
    "custom.runtime": ("TunedKernel", "tuned_kernel"),
    "runtime.models.language_model": ("LanguageModel",),
    "runtime.models.session": ("Session",),
    "table.table": ("Table",),
    "tuning.job": ("tune",),
    "custom.tuning": ("tune_kernel",),
}
_HOMES = {name: f"tuner.{module}" for module, names in _NAMES.items() for name in names}
_HOMES |= {declared.problem: f"{package}.problem" for declared, package in _packages().items()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
