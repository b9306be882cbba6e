"""`direct` and `indirect`: a register tile for each work-item, with Arm Compute Library's parameters."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.config import SWITCH, VECTOR_WIDTHS, Config, Parameter
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PIXEL, PlanBuilder, is_dense, why_image_illegal
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ELEMENTS, ceil_div
from tuner.ops.gemm.integers import OPERANDS_SOURCE, for_register_tile
from tuner.ops.gemm.register_tile import (
    GROUP,
    IMAGE_WIDTHS,
    thin_tile_suits,
    tile_defines,
    tile_suits,
    tile_time,
    why_group_illegal,
    within_registers,
)
from tuner.plan.plan import Argument, Memory

# A switch, with its tensor, its word in messages and the parameter that tiles that tensor's channels.
_IMAGES = {
    "export_input_to_cl_image": ("lhs", "input", "k0"),
    "export_weights_to_cl_image": ("rhs", "weights", "k0"),
    "export_output_to_cl_image": ("out", "output", "n0"),
}


class Direct(Family[Conv2d]):
    sources = ("conv/conv_direct.cl", OPERANDS_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 9), 1),
        "n0": Parameter(VECTOR_WIDTHS, 1),
        "k0": Parameter(VECTOR_WIDTHS, 1),
        **dict.fromkeys(_IMAGES, SWITCH),
        **GROUP,
    }

    def __init__(self, name: str, *, indirect: bool) -> None:
        super().__init__(name)
        self._indirect = indirect

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        for switch, (_, _, tile) in _IMAGES.items():
            if config[switch] and config[tile] not in IMAGE_WIDTHS:
                return f"{switch} needs {tile} of 4, 8 or 16"
        return why_group_illegal(config.group_m * config.group_n, device)

    def why_illegal_for_problem(self, config: Config, problem: Conv2d, device: Capabilities) -> str | None:
        shape = problem.gemm_shape
        if self._indirect and shape.m * problem.kh * problem.kw > min(MAX_ELEMENTS, device.max_allocation // 4):
            return "the table of input lines would not fit in a buffer"
        for switch, (name, word, _) in _IMAGES.items():
            if not config[switch]:
                continue
            *outer, channels = problem.shapes[name]
            if (shape.n if name == "out" else problem.group_channels) % PIXEL:
                return f"an image needs the {word} channels of each group to be a multiple of 4"
            if reason := why_image_illegal(word, getattr(shape, f"{name}_type"), channels, math.prod(outer), device):
                return reason
            if shape.lhs_type.is_integer:
                return "an output image needs a float input"
        return None

    def prune(self, config: Config, problem: Conv2d | None, device: Capabilities) -> bool:
        if problem is None:
            return False
        return (self._indirect and problem.is_pointwise) or not tile_suits(config, problem.gemm_shape, device)

    def shortlist(self, problem: Conv2d, device: Capabilities) -> Iterator[Config]:
        return (within_registers(config, problem.gemm_shape, device) for config in self._usual(problem, device))

    def _usual(self, problem: Conv2d, device: Capabilities) -> Iterator[Config]:
        if not self._indirect:
            k0 = min(4, problem.group_channels)
            yield self.config(m0=4, n0=4, k0=k0)
            if problem.gemm_shape.lhs_type.is_integer and problem.group_channels >= 16:
                yield self.config(m0=4, n0=4, k0=16)
            yield self.config(m0=4, n0=8, k0=k0, group_n=4, group_m=16)
            if thin_tile_suits(problem.gemm_shape.n, device):
                yield self.config(m0=4, n0=1, k0=k0, group_n=1, group_m=32)

    def estimate(self, config: Config, problem: Conv2d, device: Capabilities) -> float:
        shape = problem.gemm_shape
        time = tile_time(config, shape, device) * (
            1 + (4 if self._indirect else 16) / config.n0 / problem.group_channels
        )
        for switch in _IMAGES:
            if config[switch]:
                time *= 3 if device.kind == "cpu" else 1.1 if device.fast_local_memory else 0.95
                time += 0 if device.image_pitch_alignment else pass_time(shape.nbytes, device)
        table = self._indirect and not problem.const_weights
        return float(time) + (pass_time(8 * shape.m * problem.kh * problem.kw, device) if table else 0)

    def add_launches(self, config: Config, call: Call[Conv2d], builder: PlanBuilder) -> None:
        problem, tensors = call.problem, dict(call.tensors)
        if self._indirect:  # its table numbers the input's pixels, so they must lie at one stride
            pixels = builder.input(call["lhs"], (problem.n * problem.h * problem.w, problem.c))
            step, size = pixels.strides
            tensors["lhs"] = pixels.view(
                problem.shapes["lhs"], (problem.h * problem.w * step, problem.w * step, step, size)
            )
        if config.export_output_to_cl_image:
            tensors["out"] = builder.output(call["out"], problem.shapes["out"], is_dense)
            if call.epilogue.residual and call["residual"].buffer == tensors["out"].buffer:
                # No kernel may read a buffer while it writes an image of it.
                tensors["residual"] = builder.input(call["residual"], problem.shapes["out"], lambda view: False)
        call = replace(call, tensors=tensors)
        gemm = for_register_tile(problem.open_windows(call, builder), builder)
        shape = gemm.shape
        if self._indirect:  # the stride across a row is not the pixels' where a row has only one
            gemm = replace(gemm, lhs=gemm.lhs.view(gemm.lhs.shape, (gemm.lhs.strides[0], step, size)))

        defines = {**tile_defines(config, shape.lhs_type, builder.device), "INDIRECT": self._indirect}
        images: list[Argument] = []
        for switch, (name, _, _) in _IMAGES.items():
            defines[f"{name.upper()}_IMAGE"] = config[switch]
            images += [builder.image(call[name], writable=name == "out")] if config[switch] else []
        # A run of channels starts at a multiple of them, not only at a row's start.
        defines["RHS_ALIGN"] = math.gcd(gemm.rhs.align, problem.group_channels * gemm.rhs.itemsize)

        table = None
        if self._indirect:
            taps, constant = problem.kh * problem.kw, gemm.rhs.constant
            lines = builder.scratch((taps, shape.m), "int32", constant=constant)
            table = Memory(lines.buffer)
            alone = gemm.weights_only(lines)
            replace(alone, shape=shape, window=gemm.window).launch(
                builder,
                self.sources[0],
                defines,
                (shape.m, taps),
                (64, 1),
                (table,),
                kernel="conv_lines",
                constant=constant,
            )
        items = (ceil_div(shape.n, config.n0), ceil_div(shape.m, config.m0), shape.batch)
        group, run = (config.group_n, config.group_m, 1), 0 if config.export_output_to_cl_image else config.n0
        gemm.launch(builder, self.sources[0], defines, items, group, (table, *images), run=run)


FAMILIES = (Direct("direct", indirect=False), Direct("indirect", indirect=True))
