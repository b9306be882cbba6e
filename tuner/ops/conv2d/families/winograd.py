"""Winograd's F(2x2, 3x3) and F(4x4, 3x3): transforms around a batch of products by one of matmul's families."""

import math
from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ELEMENTS, TensorInfo, ceil_div
from tuner.ops.gemm.operands import Gemm, GemmProblem
from tuner.ops.matmul.families.packed import Packed
from tuner.ops.matmul.families.reshaped import Reshaped
from tuner.ops.matmul.families.tiled import Tiled
from tuner.ops.matmul.problem import MatMul
from tuner.plan.plan import Argument, Memory, divisors, sizes
from tuner.plan.sizes import cache_plain, maximum, most

_SOURCE = "conv/conv_winograd.cl"
_PATCHES = (2, 4)
_OTHER_REGISTERS = 52
"""That the output transform needs beside its patch."""


def _patches(problem: Conv2d, patch: int) -> tuple[int, int]:
    return ceil_div(problem.out_h, patch), ceil_div(problem.out_w, patch)


@cache_plain
def _products(problem: Conv2d, patch: int) -> MatMul:
    rows = problem.n * math.prod(_patches(problem, patch))
    return MatMul(rows, problem.filters, problem.c, (patch + 2) ** 2, adj_rhs=True, const_rhs=problem.const_weights)


def _why_shape_illegal(problem: Conv2d, patch: int, device: Capabilities) -> str | None:
    plain = (problem.kh, problem.kw, problem.stride, problem.dilation, problem.groups) == (3, 3, (1, 1), (1, 1), 1)
    if not plain or problem.gemm_shape.lhs_type.bits != 32:
        return "Winograd needs float32 and a 3x3 filter, without stride, dilation or groups"
    rows = problem.n * math.prod(_patches(problem, patch))
    largest = maximum(rows * problem.c, rows * problem.filters, problem.c * problem.filters) * (patch + 2) ** 2
    if largest > min(MAX_ELEMENTS, device.max_allocation // 4):
        return "the transformed tensors would not fit in a buffer"
    return None


def _widest_run(patch: int, device: Capabilities) -> int:
    """That the transforms hold in registers; 0 if they would spill even single channels."""
    if device.kind == "cpu":
        return 8
    spare: int = constants(device)["hardware"].most_registers - _OTHER_REGISTERS
    return min(2, spare // (patch + 2) ** 2)


class Winograd(Family[Conv2d]):
    mixes_terms = True

    def __init__(self, inner: Family[GemmProblem]) -> None:
        super().__init__(f"winograd_{inner.name}")
        self._inner = inner
        self.sources = (_SOURCE, *inner.sources)
        self.parameters = {
            "patch": Parameter(_PATCHES, 4, any_device=True),
            "channel_run": Parameter((1, 2, 4, 8), 2, any_device=True),
            **inner.parameters,
        }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return self._inner.why_illegal_on_device(config, device)

    def why_illegal_for_problem(self, config: Config, problem: Conv2d, device: Capabilities) -> str | None:
        if reason := _why_shape_illegal(problem, config.patch, device):
            return reason
        if problem.c % config.channel_run or problem.filters % config.channel_run:
            return "channel_run must divide the channels and the filters"
        return self._inner.why_illegal_for_problem(config, _products(problem, config.patch), device)

    def prune(self, config: Config, problem: Conv2d | None, device: Capabilities) -> bool:
        if problem is None:
            return self._inner.prune(config, None, device)
        return problem.c < 16 or self._inner.prune(config, _products(problem, config.patch), device)

    def shortlist(self, problem: Conv2d, device: Capabilities) -> Iterator[Config]:
        for patch in _PATCHES:
            if problem.c >= 16 and not _why_shape_illegal(problem, patch, device):
                widest = _widest_run(patch, device)
                run = math.gcd(widest, problem.c, problem.filters)
                for config in self._inner.shortlist(_products(problem, patch), device) if widest else ():
                    yield self.config(config, patch=patch, channel_run=run)

    def estimate(self, config: Config, problem: Conv2d, device: Capabilities) -> float:
        products = _products(problem, config.patch)
        unread = device.kind == "cpu" and problem.const_weights  # GPUs' constants were fitted with the weights counted
        moved = (own.nbytes - unread * own.tensors()["rhs"].nbytes for own in (problem, products))
        transforms = sum(pass_time(nbytes, device) for nbytes in moved)
        return self._inner.estimate(config, products, device) + 1.3 * transforms

    def flops(self, config: Config, problem: Conv2d) -> int:
        return min(problem.flops, _products(problem, config.patch).flops)

    def add_launches(self, config: Config, call: Call[Conv2d], builder: PlanBuilder) -> None:
        problem, products = call.problem, _products(call.problem, config.patch)
        gemm = problem.open_windows(call, builder)
        planes = {
            name: builder.scratch(tensor.shape, "float32", constant=tensor.constant)
            for name, tensor in products.tensors().items()
        }
        # What `winograd_accuracy.h` notes of the operands' magnitudes.
        scales = builder.scratch((problem.filters + problem.c + 1,), "float32", constant=planes["rhs"].constant)
        energies = builder.scratch((products.m, products.batch), "float32")
        defines = {
            **gemm.defines(builder.device),  # the same for all three, so that they share a program
            "PATCH": config.patch,
            "RUN": config.channel_run,
            "RHS_ALIGN": math.gcd(gemm.rhs.align, 4 * problem.c),
        }

        def transform(of: Gemm, kernel: str, transformed: TensorInfo, pixels: Memory | None) -> None:
            _, count, channels = transformed.shape
            runs = channels // config.channel_run
            patches = _patches(problem, config.patch)
            down, across = patches if pixels else map(most, patches)  # the weights' transform does not read them
            counts = (*sizes(count=count), *divisors(runs=runs), *sizes(down=down, across=across))
            args: tuple[Argument, ...] = (Memory(transformed.buffer), Memory(scales.buffer), pixels, *counts)
            form = (config.patch, config.channel_run)
            group = (min(128, builder.device.max_group_size),)
            of.launch(
                builder,
                _SOURCE,
                defines,
                (count * runs,),
                group,
                args,
                kernel=kernel,
                constant=transformed.constant,
                form=form,
                run=config.channel_run * (kernel == "winograd_output"),
            )

        transform(gemm.weights_only(planes["rhs"]), "winograd_weights", planes["rhs"], None)
        transform(gemm, "winograd_input", planes["lhs"], Memory(energies.buffer))
        self._inner.add_launches(config, Call(products, planes), builder)
        transform(gemm, "winograd_output", planes["out"], Memory(energies.buffer))


FAMILIES = (Winograd(Tiled("tiled")), Winograd(Packed("packed")), Winograd(Reshaped("reshaped")))
