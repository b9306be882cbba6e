"""Comparing a spec's arguments with those that the compiler found in the kernel."""

import re
from typing import TYPE_CHECKING

from tuner.device.signatures import Declared, Signature
from tuner.ops.custom.arguments import Argument
from tuner.ops.custom.expression import suggestion
from tuner.ops.dtypes import C_TYPES

if TYPE_CHECKING:
    from tuner.ops.custom.spec import KernelSpec

DTYPES = {name: dtype for dtype, name in C_TYPES.items() if dtype != "float16"} | {"half": "float16"}
"""By their names in OpenCL C."""
_KINDS = {"buffer": "a buffer", "image": "an image", "scalar": "a scalar", "local": "local memory"}


def mismatch(spec: "KernelSpec", signature: Signature) -> str | None:
    if spec.kernel not in signature.kernels:
        hint = suggestion(spec.kernel, signature.kernels)
        return f"{spec.places['kernel']}: the source has no kernel {spec.kernel!r}; {hint}"
    given, taken = [each.name for each in spec.args], [each.name for each in signature.args]
    if len(given) != signature.count:
        listed = f" ({', '.join(taken)})" if taken else ""
        return f"{spec.places['args']}: {spec.kernel} takes {signature.count} arguments{listed}, not {len(given)}"
    if given != taken and sorted(given) == sorted(taken):
        return f"{spec.places['args']}: {spec.kernel} takes its arguments in the order {', '.join(taken)}"
    for arg, declared in zip(spec.args, signature.args, strict=False):
        if reason := _objection(arg, declared):
            where = f"{declared.type} {declared.name}"
            return f"{spec.places[f'args.{arg.name}']}: {arg.name!r} is {reason}, where {spec.kernel} takes {where}"
    return None


def _objection(arg: Argument, declared: Declared) -> str | None:
    if arg.kind != declared.kind:
        return f"{_KINDS[arg.kind]} and not {_KINDS[declared.kind]}"
    if arg.is_output and declared.read_only:
        return "an output and not read-only"
    if arg.kind == "image":
        return None if arg.is_output or declared.read_only else "an input and not write-only"
    element, width = re.findall(r"^(.*?)(\d*)\W*$", declared.type)[0]
    # The compiler does not say what a typedef stands for. Pointers to bytes, and to half's bits, may point to anything.
    opaque = arg.kind != "scalar" and (element in ("char", "uchar") or (element, arg.dtype) == ("ushort", "float16"))
    if element not in DTYPES or opaque:
        return None
    same_bits = DTYPES[element].removeprefix("u") == arg.dtype.removeprefix("u")
    return None if same_bits and not (width and arg.kind == "scalar") else arg.dtype
