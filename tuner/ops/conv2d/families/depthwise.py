"""`depthwise`: a group for each input channel, at any depth multiplier, at the speed of memory."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.config import SWITCH, VECTOR_WIDTHS, Config, Parameter, powers_of_two
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import kernel_time, launch_time
from tuner.ops.core.estimates.registers import ROOMY, kept_floats
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PIXEL, PlanBuilder, is_dense
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ALIGN, ceil_div
from tuner.ops.core.traversal import farthest, offset_type
from tuner.ops.gemm.buffer_image import image_factor, operand_image, prefers_buffer_images, why_operand_image_illegal
from tuner.ops.gemm.integers import integers_of
from tuner.ops.gemm.local_tiles import EXACT_TERMS
from tuner.ops.gemm.register_tile import why_group_illegal
from tuner.plan.plan import divisors, sizes
from tuner.plan.sizes import common_divisor

_MAX_PRODUCTS = 4096
"""The most multiply-adds that one work-item may unroll."""
_OPERAND_REGISTERS = 38
"""The room for weights and pixels beside `kept_floats`."""


def _tiles(config: Config, problem: Conv2d) -> tuple[int, int, int]:
    return (
        ceil_div(problem.filters, config.n0),
        ceil_div(problem.out_w, config.m0),
        ceil_div(problem.out_h, config.rows),
    )


def _products(config: Config, problem: Conv2d) -> int:
    return int(config.rows * config.m0 * config.n0 * problem.kh * problem.kw)


def _columns(config: Config, problem: Conv2d) -> int:
    """The pixels that a row of the tile reads from one row of the input."""
    return len({i * problem.stride[1] + u * problem.dilation[1] for i in range(config.m0) for u in range(problem.kw)})


def _registers(config: Config, problem: Conv2d) -> int:
    """With `row_loop`: the sums, a row of weights, and the pixels under it, each with its offset and a flag."""
    return int(config.n0 * (config.rows * config.m0 + problem.kw) + (config.n0 + 2) * _columns(config, problem))


class Depthwise(Family[Conv2d]):
    sources = ("conv/conv_depthwise.cl",)
    parameters = {
        "m0": Parameter(range(1, 9), 1),
        "n0": Parameter(VECTOR_WIDTHS, 1),
        "rows": Parameter(range(1, 17), 1),
        "group_size": Parameter(powers_of_two(1, 1024), 64),
        "row_loop": SWITCH,
        "lhs_image": SWITCH,
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.lhs_image and config.n0 % PIXEL:
            return "lhs_image needs n0 of 4, 8 or 16"
        return why_group_illegal(config.group_size, device)

    def why_illegal_for_problem(self, config: Config, problem: Conv2d, device: Capabilities) -> str | None:
        if problem.group_channels != 1:
            return "depthwise needs a group for each input channel"
        if _products(config, problem) > _MAX_PRODUCTS:
            return f"the tile times the filter's taps must be at most {_MAX_PRODUCTS}"
        if not config.lhs_image:
            return None
        if problem.filters != problem.c or problem.c % config.n0:
            return "lhs_image needs one filter for each channel, and n0 to divide them"
        return why_operand_image_illegal(
            "lhs", problem.gemm_shape.lhs_type, problem.c, math.prod(problem.shape), device
        )

    def prune(self, config: Config, problem: Conv2d | None, device: Capabilities) -> bool:
        if problem is None:
            return bool(config.lhs_image) and not constants(device)["hardware"].fast_images
        return not (
            config.m0 <= problem.out_w
            and config.rows <= problem.out_h
            and config.n0 <= problem.filters
            and config.rows * config.m0 * config.n0 <= 64
        )

    def shortlist(self, problem: Conv2d, device: Capabilities) -> Iterator[Config]:
        for config in self._usual(problem, device):
            if prefers_buffer_images(device):
                yield Config(config, lhs_image=True)
            yield config

    def _usual(self, problem: Conv2d, device: Capabilities) -> Iterator[Config]:
        if problem.group_channels != 1:
            return
        kept = kept_floats(device)
        # A larger filter of vectors spills on CPUs and on AMD's GPUs.
        is_small = problem.kh * problem.kw <= 9 or device.inline_ptx
        if device.kind == "cpu" and not is_small:
            yield from (self.config(rows=1, m0=4, n0=n0, row_loop=True) for n0 in (8, 4, 1))
            return
        if kept >= ROOMY and is_small:
            for rows, m0, n0 in ((4, 2, 4), (2, 2, 4), (1, 2, 8), (2, 2, 1)):
                yield self.config(rows=rows, m0=m0, n0=n0)
            return
        for n0 in (4, 2, 1):  # the widest loads with which a tile fits
            tiles = (self.config(m0=m0, n0=n0, row_loop=True) for m0 in (4, 3, 2))
            if fitting := [tile for tile in tiles if _registers(tile, problem) <= kept + _OPERAND_REGISTERS]:
                yield from fitting
                return
        yield self.config(row_loop=True)

    def estimate(self, config: Config, problem: Conv2d, device: Capabilities) -> float:
        (stride_y, stride_x), taps = problem.stride, problem.kh * problem.kw
        pixels = ((config.rows - 1) * stride_y + problem.kh) * ((config.m0 - 1) * stride_x + problem.kw)
        if config.row_loop:
            pixels = config.rows * problem.kh * _columns(config, problem)
        nbytes = problem.gemm_shape.lhs_type.nbytes(config.n0)
        runs = ceil_div(nbytes, 16) if problem.filters % config.n0 == 0 else config.n0
        work = _products(config, problem) + (pixels + 2 * taps) * (2 * config.n0 + 16 * runs) + 100
        work *= 1 + max(0, config.n0 * ((problem.kw if config.row_loop else taps) + config.rows * config.m0) - 96) / 96
        turning = config.row_loop and not problem.const_weights
        return turning * launch_time(device) + image_factor(config.lhs_image, device) * kernel_time(
            device,
            groups=ceil_div(problem.n * math.prod(_tiles(config, problem)), config.group_size),
            threads=config.group_size // 4,
            group_work=config.group_size * work * (1 if device.kind == "gpu" else device.vector_width / 2),
            nbytes=problem.gemm_shape.nbytes,
        )

    def add_launches(self, config: Config, call: Call[Conv2d], builder: PlanBuilder) -> None:
        problem = call.problem
        x = builder.input(call["lhs"], problem.shapes["lhs"])
        gemm = problem.open_windows(replace(call, tensors={**call.tensors, "lhs": x}), builder)
        if config.row_loop:  # a row of taps is few loads only where the filters lie together
            taps, size = problem.kh * problem.kw, gemm.rhs.itemsize
            turned = gemm.rhs.view((1, taps, problem.filters), (0, size, taps * size))
            gemm = replace(gemm, rhs=builder.input(turned, turned.shape, is_dense))
        common = math.gcd(problem.stride[1], problem.dilation[1])
        runs, across, down = _tiles(config, problem)
        total = problem.n * runs * across * down
        pixels = operand_image(x, gemm.out, builder) if config.lhs_image else ()
        defines = {
            **({"LHS_IMAGE": True} if pixels else {}),
            "ROWS": config.rows,
            "M0": config.m0,
            "N0": config.n0,
            "ROW_LOOP": config.row_loop,
            "SHARED_PIXELS": problem.dilation[1] // common,
            "SHARED_TAPS": problem.stride[1] // common,
            "OFFSET": offset_type(max(farthest(x), farthest(gemm.rhs)), builder.device),
            "EXACT_FLOATS": config.row_loop and x.element.is_integer and problem.kh * problem.kw <= EXACT_TERMS,
            "MULTIPLIER": problem.filters // problem.c,
            "WHOLE": problem.filters % config.n0 == 0,
            # Here a row is all the channels of a pixel, or all the weights, and not one group's.
            "LHS_ALIGN": x.align,
            "RHS_ALIGN": common_divisor(MAX_ALIGN, gemm.rhs.offset, gemm.rhs.strides[1] * config.row_loop),
            "OUT_ALIGN": common_divisor(MAX_ALIGN, gemm.out.offset, gemm.out.strides[1]),
        }
        args = (*divisors(runs=runs, across=across, down=down), *sizes(total=total))
        integers = integers_of(gemm) if gemm.shape.lhs_type.is_integer else None
        gemm = replace(gemm, shape=replace(gemm.shape, n=problem.filters, batch=1), integers=integers)
        gemm.launch(builder, self.sources[0], defines, (total,), (config.group_size,), (*args, *pixels), run=config.n0)


FAMILIES = (Depthwise("depthwise"),)
