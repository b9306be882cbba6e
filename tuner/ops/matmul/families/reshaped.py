"""`reshaped`: a register tile for each work-item, on weights that are laid out for it, in a buffer or an image."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import SWITCH, VECTOR_WIDTHS, Config, Parameter
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.estimates.cost import kernel_time, pass_time
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import PIXEL, PlanBuilder, why_image_illegal
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ALIGN, MAX_ELEMENTS, TensorInfo, ceil_div, round_up
from tuner.ops.core.traversal import farthest, offset_type
from tuner.ops.gemm.buffer_image import image_factor, operand_image, prefers_buffer_images, why_operand_image_illegal
from tuner.ops.gemm.integers import OPERANDS_SOURCE, QUAD, dot_cost, dot_defines, in_words, open_words, words_time
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K, Gemm, GemmProblem, GemmShape, unsplit
from tuner.ops.gemm.register_tile import GROUP, prefers_register_tiles, tile_suits, why_group_illegal
from tuner.plan.plan import Argument, sizes
from tuner.plan.sizes import common_divisor, is_multiple, is_symbolic, most
from tuner.plan.sources import Defines

_TILES = ((4, 8), (2, 12), (3, 8), (2, 8), (4, 4), (2, 4), (1, 8))
_DEEP = 8
"""The steps of 16 bits in the widest load."""


def _shape(problem: GemmProblem, config: Config | None = None) -> GemmShape:
    """In the kernel's steps, among which are the zeros that `pad_k` puts after a window's channels."""
    shape = in_words(problem.gemm_shape, QUAD)
    if config and config.pad_k and problem.has_windows and shape.channels:
        channels = round_up(shape.channels, PIXEL)
        return replace(shape, k=math.prod(shape.filter_size) * channels, channels=channels)
    return shape


def _run(shape: GemmShape) -> int:
    """The steps that lie together in lhs."""
    return shape.channels or shape.k


def _registers(config: Config, problem: GemmProblem) -> int:
    """About how many a work-item needs: sums, operands, addresses, and where its windows and its layer lie."""
    line = PIXEL if config.rhs_image else _shape(problem).rhs_type.nbytes(config.n0) // 4
    sums, operands = config.m0 * config.n0, config.m0 * config.k0 + line
    values = (sums + operands) // 2 + sums * config.short_sums if problem.gemm_shape.half_sums else sums + operands
    windows = 3 * config.m0 + 5 if problem.has_windows else 0
    layers = 3 * (config.split_k > 1 or problem.gemm_shape.batch > 1)
    return int(values + 4 * config.m0 + windows + layers + 14)


def _is_ragged(shape: GemmShape) -> bool:
    """The rows of lhs are loaded a step at a time. A transposed lhs is copied to whole pixels anyway."""
    return _run(shape) % PIXEL > 0 and not shape.adj_lhs


def _product_work(config: Config, problem: GemmProblem, device: Capabilities) -> float:
    """In multiply-adds. Arithmetic, loads and images each have a unit, and those mostly work side by side."""
    c, shape, m0, n0, k0 = constants(device), _shape(problem, config), config.m0, config.n0, config.k0
    size, work = shape.lhs_type.block_bytes, c["register_tile"]
    lhs_loads = m0 * (k0 if _is_ragged(shape) and not config.pad_k else ceil_div(k0 * size, MAX_ALIGN)) / k0
    loads, pixels = (lhs_loads, n0 / PIXEL) if config.rhs_image else (lhs_loads + ceil_div(n0 * size, MAX_ALIGN), 0)
    product = 1 + config.short_sums / k0 if shape.lhs_type.is_float else dot_cost(device)
    if config.lhs_image and prefers_buffer_images(device):
        loads, pixels = loads - lhs_loads, pixels + m0 / PIXEL
    units = (product, work.load_work * loads / (m0 * n0), work.pixel_work * pixels / (m0 * n0))
    spilt = max(0, _registers(config, problem) / c["hardware"].most_registers - 1)
    return float(max(units) + c["gpu"].overlap * (sum(units) - max(units)) + work.spill_work * spilt)


def _why_no_lhs_image(problem: GemmProblem, device: Capabilities) -> str | None:
    shape, lhs = _shape(problem), problem.tensors()["lhs"]
    return why_operand_image_illegal(
        "lhs", shape.lhs_type, _run(shape), lhs.nbytes // shape.lhs_type.block_bytes, device
    )


def _columns(config: Config, n: int, device: Capabilities) -> int:
    """Of a copy of rhs: whole tiles, and a few more where an image can then lie over it and needs no second copy."""
    whole = round_up(n, config.n0)
    pitch = PIXEL * max(device.image_pitch_alignment, 1)
    if is_symbolic(n):
        return round_up(n, math.lcm(config.n0, pitch)) if config.rhs_image else whole
    aliased = round_up(whole, pitch)
    return aliased if config.rhs_image and aliased < 2 * whole else whole


def _in_whole_tiles(rhs: TensorInfo, config: Config, builder: PlanBuilder) -> TensorInfo:
    """rhs as [batch, k, n], with aligned rows that reach to the end of their last tile."""
    *outer, n = rhs.shape
    if rhs.has_rows and is_multiple(n, config.n0) and rhs.align >= math.gcd(MAX_ALIGN, config.n0 * rhs.itemsize):
        return rhs
    columns = _columns(config, n, builder.device)
    copy = builder.aligned(rhs, common_divisor(columns))
    return copy.view((*outer, columns), copy.strides)


def _bias_defines(gemm: Gemm) -> Defines:
    """The kernel takes the bias over from the epilogue, where that would add it straight to a float32 sum."""
    shape, bias = gemm.shape, gemm.bias
    if not (bias and gemm.epilogue.bias and shape.lhs_type.is_float) or gemm.epilogue.alpha or shape.half_sums:
        return {}
    apart = gemm.batch_channels * bias.itemsize if most(shape.batch) > 1 else 0
    return {"BIAS": False, "OWN_BIAS": True, "BIAS_ALIGN": common_divisor(MAX_ALIGN, bias.offset, apart)}


class Reshaped(Family[GemmProblem]):
    sources = ("gemm/matmul_reshaped.cl", REDUCE_SOURCE, OPERANDS_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 9), 2),
        "n0": Parameter((4, 8, 12, 16), 8),
        "k0": Parameter(VECTOR_WIDTHS, 4),
        "lhs_image": SWITCH,
        "rhs_image": SWITCH,
        **GROUP,
        "split_k": SPLIT_K,
        "pad_k": SWITCH,
        "short_sums": SWITCH,
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.lhs_image and config.k0 % PIXEL:
            return "lhs_image needs k0 of 4, 8 or 16"
        return why_group_illegal(config.group_m * config.group_n, device)

    def why_illegal_for_problem(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        shape = _shape(problem, config)
        if config.short_sums and not shape.half_sums:
            return "short_sums rounds products to half, so it needs accumulate=float16"
        if config.pad_k and problem.tensors()["lhs"].size * MAX_ALIGN > min(MAX_ELEMENTS, device.max_allocation):
            return "lhs with padded rows might not fit in a buffer"
        rows, columns = shape.batch * shape.k, _columns(config, shape.n, device)
        if rows * columns > min(MAX_ELEMENTS, device.max_allocation // shape.rhs_type.block_bytes):
            return "rhs in whole tiles would not fit in a buffer"
        if config.lhs_image and (reason := _why_no_lhs_image(problem, device)):
            return reason
        image = config.rhs_image and why_image_illegal("rhs", shape.rhs_type, columns, rows, device, integers=True)
        return image or shape.why_split_illegal(config.split_k, config.k0, device)

    def prune(self, config: Config, problem: GemmProblem | None, device: Capabilities) -> bool:
        if problem is None:
            return not prefers_register_tiles(device) or (
                config.short_sums and not (device.fp16 and config.k0 >= PIXEL)
            )
        shape = _shape(problem, config)
        return not (
            tile_suits(config, shape, device)
            and (_is_ragged(_shape(problem)) or not config.pad_k)
            and _registers(config, problem) <= 1.25 * constants(device)["hardware"].most_registers
            and shape.split_pays(config.split_k, config.k0, self._groups(config, shape), device)
        )

    def _groups(self, config: Config, shape: GemmShape) -> int:
        return shape.tiles(config.m0 * config.group_m, config.n0 * config.group_n)

    def shortlist(self, problem: GemmProblem, device: Capabilities) -> Iterator[Config]:
        shape, registers = _shape(problem), constants(device)["hardware"].most_registers
        if not prefers_register_tiles(device) or 2 * shape.n <= PIXEL:
            return
        depths = [{"k0": min(PIXEL, _run(shape))}]
        depths += [{"k0": PIXEL, "pad_k": True}] * _is_ragged(shape)
        deep = shape.lhs_type.bits == 16 and _run(shape) % _DEEP == 0
        depths += [{"k0": _DEEP}] * (deep and shape.half_sums and device.fp16)
        both = prefers_buffer_images(device) and not _why_no_lhs_image(problem, device)
        for (m0, n0), depth in itertools.product(_TILES, depths):
            group_n = min(8, 1 << (ceil_div(shape.n, n0) - 1).bit_length())
            group_m = min(64 // group_n, 1 << (ceil_div(shape.m, m0) - 1).bit_length())
            tile = {"m0": m0, "n0": n0, **depth, "group_m": group_m, "group_n": 64 // group_m}
            if deep and shape.lhs_type.is_bfloat and (m0, n0) == (2, 4):
                tile["k0"] = _DEEP  # it has no images, and moving its addresses would take a third of the loop
            for image in (True, False):
                configs = self._splits(self.config(tile, lhs_image=image and both, rhs_image=image), shape, device)
                yield from (config for config in configs if _registers(config, problem) <= registers)

    def _splits(self, config: Config, shape: GemmShape, device: Capabilities) -> Iterator[Config]:
        """With K whole, and split so that each lane gets a few work-items, where K is long enough."""
        items = self._groups(config, shape) * config.group_m * config.group_n
        split = min(2 * device.lanes * device.compute_units // items, shape.k // 128, 64)
        yield from (Config(config, split_k=slices) for slices in sorted({1, max(split, 1)}))

    def adapt(self, config: Config, problem: GemmProblem, device: Capabilities) -> Adaptation:
        shape = _shape(problem, config)
        return Adaptation(unsplit(config), self._splits(config, shape, device), _run(shape) % config.k0 == 0)

    def estimate(self, config: Config, problem: GemmProblem, device: Capabilities) -> float:
        own, shape, m0, n0, k0 = problem.gemm_shape, _shape(problem, config), config.m0, config.n0, config.k0
        slices, steps = shape.slices(config.split_k, k0), shape.k_slice(config.split_k, k0)
        # Work-items past the edge return at once.
        outputs = round_up(shape.m, m0) * round_up(shape.n, n0) * shape.batch / self._groups(config, shape)
        time = kernel_time(
            device,
            groups=self._groups(config, shape) * slices,
            threads=max(1, config.group_m * config.group_n // 2),
            group_work=outputs * (steps + 40) * _product_work(config, problem, device),
            nbytes=shape.nbytes * 1.5,
            loads=steps / k0,
        )
        time *= image_factor(config.lhs_image, device)
        rhs_copies = (shape.adj_rhs or shape.n % n0 > 0) + (config.rhs_image and not device.image_pitch_alignment)
        copied = [shape.m] * shape.adj_lhs + [shape.n] * rhs_copies * (not shape.constant_rhs)
        copies = sum(pass_time(shape.lhs_type.nbytes(2 * shape.batch * lines * shape.k), device) for lines in copied)
        if config.pad_k and _is_ragged(_shape(problem)):
            copies += pass_time(2 * problem.tensors()["lhs"].nbytes, device)
        return float(time + copies + words_time(own, device) + shape.reduce_time(slices, device))

    def add_launches(self, config: Config, call: Call[GemmProblem], builder: PlanBuilder) -> None:
        gemm = open_words(call, builder, QUAD, PIXEL if config.pad_k and call.problem.has_windows else 1, dot=True)
        if gemm.shape.adj_lhs or (config.pad_k and not gemm.window):
            lhs = builder.aligned(gemm.lhs.transposed() if gemm.shape.adj_lhs else gemm.lhs, PIXEL)
            gemm = replace(gemm, lhs=lhs, lhs_align=lhs.align)
        rhs = _in_whole_tiles(gemm.rhs.transposed() if gemm.shape.adj_rhs else gemm.rhs, config, builder)
        shape = replace(gemm.shape, adj_lhs=False, adj_rhs=False)
        gemm = replace(gemm, shape=shape, rhs=rhs)
        image: tuple[Argument, ...] = ()
        if config.rhs_image:
            image = (builder.image(rhs), *sizes(image_batch_rows=shape.k if most(rhs.shape[0]) > 1 else 0))
        parts = gemm.split(builder, config.split_k, config.k0)
        view = gemm.window.input if gemm.window else gemm.lhs
        pixels = operand_image(view, parts.out, builder) if config.lhs_image else ()
        defines = {
            **{name.upper(): config[name] for name in ("m0", "n0", "k0", "rhs_image", "short_sums")},
            **({"LHS_IMAGE": True} if pixels else {}),
            "LAYERED": most(parts.layers) > 1,
            "WHOLE_STEPS": is_multiple(_run(shape), config.k0),
            **_bias_defines(parts),
            **(dot_defines(builder.device) if gemm.integers else {}),
        }
        if gemm.window:
            defines["OFFSET"] = offset_type(farthest(gemm.window.input), builder.device)
        if gemm.window and parts is not gemm:  # a slice may start within a pixel's channels
            defines["LHS_ALIGN"] = math.gcd(gemm.lhs_align, _run(shape) * gemm.lhs.itemsize)
        items = (ceil_div(shape.n, config.n0), ceil_div(shape.m, config.m0), parts.layers)
        group = (config.group_n, config.group_m, 1)
        parts.launch(builder, self.sources[0], defines, items, group, image + pixels, run=4)
        gemm.join(builder, parts)


FAMILIES = (Reshaped("reshaped"),)
