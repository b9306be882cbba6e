"""`packed`: cache blocks and packed panels, for CPUs."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo, ceil_div, round_up
from tuner.ops.gemm.cpu_vector import WIDTH, native_width, vector_registers
from tuner.ops.gemm.integers import OPERANDS_SOURCE, QUAD, in_words, open_words, words_time
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K, Gemm, GemmProblem, GemmShape, matrix_args, unsplit
from tuner.ops.gemm.register_tile import why_local_memory_illegal
from tuner.plan.plan import sizes
from tuner.plan.sizes import most
from tuner.plan.sources import Defines

_PADDING_WORK = 4000
"""For each pixel whose channels are first padded to whole words, byte by byte."""


def _shape(problem: GemmProblem) -> GemmShape:
    return in_words(problem.gemm_shape, QUAD)


def _block_m(config: Config, shape: GemmShape) -> int:
    """At most `block_m` rows, shared evenly, and rounded up to whole tiles."""
    return round_up(ceil_div(shape.m, ceil_div(shape.m, config.block_m)), config.m0)


def _reads_in_place(problem: GemmProblem) -> bool:
    """Whether lhs goes unpacked on any CPU. Whether 8-bit values do depends on its instructions."""
    shape = problem.gemm_shape
    return shape.lhs_type.bits == 32 and not shape.adj_lhs


def _tile_vectors(across: int, usual: int) -> int:
    """The usual count, or one fewer where that leaves much less of the last tile empty."""
    if across <= usual or usual < 3:
        return min(across, usual)
    return usual - 1 if 1.1 * round_up(across, usual - 1) < round_up(across, usual) else usual


def _block_bytes(config: Config) -> int:
    return int(4 * config.n0 * config.panels * config.block_k)


class Packed(Family[GemmProblem]):
    sources = ("cpu/matmul_packed.cl", REDUCE_SOURCE, OPERANDS_SOURCE)
    parameters = {
        "m0": Parameter(range(1, 17), 6),
        "n0": Parameter(range(4, 129, 4), 16),
        "vector_width": WIDTH,
        "block_m": Parameter(range(1, 65537), 512),
        "panels": Parameter(range(1, 257), 4),
        "block_k": Parameter(range(16, 2049, 16), 256),
        "split_k": SPLIT_K,
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if config.n0 % config.vector_width or config.m0 * config.n0 > 32 * config.vector_width:
            return "n0 must be a multiple of vector_width, and the tile at most 32 vectors"
        return why_local_memory_illegal(_block_bytes(config), device)

    def why_illegal_for_problem(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        widened = 2 * _block_bytes(config) * (problem.gemm_shape.lhs_type.is_integer and device.kind == "cpu")
        return why_local_memory_illegal(widened, device) or _shape(problem).why_split_illegal(
            config.split_k, config.vector_width, device
        )

    def prune(self, config: Config, problem: GemmProblem | None, device: Capabilities) -> bool:
        if problem is None:
            return False
        shape, vectors = _shape(problem), config.n0 // config.vector_width
        block_n = config.n0 * config.panels
        return not (
            config.vector_width * 2 >= native_width(device) >= config.vector_width
            and min(8, shape.m) <= config.m0 * vectors <= vector_registers(device) - vectors - 1
            and config.m0 < 2 * shape.m
            and config.block_m < max(2 * shape.m, 129)
            and config.block_k < max(2 * shape.k, 65)
            and (config.panels == 1 or block_n < 2 * shape.n)
            and shape.split_pays(config.split_k, 16, 4 * shape.tiles(config.block_m, block_n), device)
        )

    def shortlist(self, problem: GemmProblem, device: Capabilities) -> Iterator[Config]:
        is_depthwise = problem.gemm_shape.channels == 1 and problem.gemm_shape.batch > 1  # it would pack single values
        if device.kind != "cpu" or is_depthwise:
            return
        shape, width = _shape(problem), native_width(device)
        vectors = vector_registers(device) // 8
        n0 = width * _tile_vectors(ceil_div(shape.n, width), vectors)
        m0 = min((6, 5), key=lambda m0: round_up(shape.m, m0) * (1.05 if m0 == 5 else 1))
        tile = {"m0": min(m0, shape.m), "n0": n0, "vector_width": width}
        blocks = [(1024, 256, 256), (256, 256, 256), (128, 64, 128), (32, 64, 64), (32, 1024, 16)]
        if shape.constant_rhs:  # nothing is gained by more rows, and the next block of weights needs room in the cache
            depth = 256 if problem.gemm_shape.lhs_type.is_float else 128
            blocks = [(128, 128, depth), (32, 64, 64)]
            if _reads_in_place(problem):  # then nothing is gained by more columns either
                blocks = [(96, width * vectors, 1024), (32, width * vectors, 1024)]
        for block_m, block_n, block_k in blocks:
            config = self.config(tile, block_m=block_m, panels=block_n // (width * vectors), block_k=block_k)
            yield from self._variants(config, problem, device)

    def _variants(self, config: Config, problem: GemmProblem, device: Capabilities) -> Iterator[Config]:
        """With K whole. If that leaves cores idle, also with fewer rows in a block, and with K split."""
        shape, whole = _shape(problem), Config(config, split_k=1)
        across = shape.tiles(shape.m, config.n0 * config.panels)
        blocks = across * ceil_div(shape.m, config.block_m)
        if blocks >= 4 * device.compute_units:
            yield whole
            return
        shorter = Config(
            whole, block_m=min(config.block_m, ceil_div(shape.m, ceil_div(2 * device.compute_units, across)))
        )
        split = Config(config, split_k=max(1, min(device.compute_units // blocks, shape.k // 1024)))
        yield from dict.fromkeys((whole, shorter, split))

    def adapt(self, config: Config, problem: GemmProblem, device: Capabilities) -> Adaptation:
        return Adaptation(unsplit(config), self._variants(config, problem, device))

    def estimate(self, config: Config, problem: GemmProblem, device: Capabilities) -> float:
        shape, m0, vectors = _shape(problem), config.m0, config.n0 // config.vector_width
        rows, cols = _block_m(config, shape), min(config.n0 * config.panels, round_up(shape.n, config.n0))
        slices, depth = shape.slices(config.split_k, 16), min(config.block_k, shape.k)
        products = max(1, 8 / (m0 * vectors), (m0 + 2 * vectors) / (m0 * vectors), 5 / m0) + 16 / depth
        products *= native_width(device) / config.vector_width * (1 + 2 * cols * depth / device.local_memory) ** 0.3
        packing = (2 if _reads_in_place(problem) else 24) / cols + (0 if shape.constant_rhs else 24 / rows)
        time = kernel_time(
            device,
            groups=shape.tiles(rows, cols) * slices,
            threads=1,
            group_work=rows * cols * shape.k / slices * (products + packing),
            nbytes=shape.nbytes * (0.75 if shape.constant_rhs else 1 + 32 / (depth if shape.adj_rhs else cols)),
        )
        own, units = problem.gemm_shape, device.compute_units
        if own.lhs_type.is_integer and (own.channels or 0) % QUAD:
            time += kernel_time(device, groups=units, threads=1, group_work=_PADDING_WORK * own.m / units, nbytes=0)
        return time + shape.reduce_time(slices, device) + words_time(own, device)

    def add_launches(self, config: Config, call: Call[GemmProblem], builder: PlanBuilder) -> None:
        gemm = open_words(call, builder, QUAD)
        shape, block_n = gemm.shape, config.n0 * config.panels
        defines = {
            "M0": config.m0,
            "N0": config.n0,
            "WIDTH": config.vector_width,
            "BLOCK_N": block_n,
            "BLOCK_K": config.block_k,
            "PREPACKED": gemm.rhs.constant,
            # The kernel takes any alignment, so one binary serves them all.
            **dict.fromkeys(("HALF_SUMS", "LHS_ALIGN", "RHS_ALIGN", "OUT_ALIGN"), 0),
        }
        whole = gemm.split(builder, config.split_k, config.vector_width)
        parts = replace(whole, rhs=self._pack_rhs(config, whole, builder, defines)) if gemm.rhs.constant else whole
        block_m = _block_m(config, shape)
        items = (ceil_div(shape.n, block_n), ceil_div(shape.m, block_m), parts.layers)
        args = (*sizes(block_m=block_m), *matrix_args("carried", self._carried(config, parts, builder)))
        parts.launch(builder, self.sources[0], defines, items, (1, 1, 1), args, run=config.vector_width)
        gemm.join(builder, whole)

    def _carried(self, config: Config, gemm: Gemm, builder: PlanBuilder) -> TensorInfo:
        """Where the sums wait between blocks of K."""
        shape, out = gemm.shape, gemm.out
        is_free = out.itemsize == 4 and not (gemm.residual and gemm.residual.buffer == out.buffer)
        if is_free or most(shape.k) <= config.block_k:
            return out
        return builder.scratch((shape.batch, shape.m, shape.n), "float32")

    def _pack_rhs(self, config: Config, gemm: Gemm, builder: PlanBuilder, defines: Defines) -> TensorInfo:
        batch, panels = gemm.rhs.shape[0], ceil_div(gemm.shape.n, config.n0)
        panel = round_up(gemm.shape.k, config.vector_width) * config.n0
        packed = builder.scratch((batch, panels, panel), "float32", constant=True)
        packing, form = gemm.weights_only(packed), (config.n0, config.vector_width)
        packing.launch(
            builder, self.sources[0], defines, (panels, batch), (1, 1), kernel="pack_rhs", constant=True, form=form
        )
        return packed


FAMILIES = (Packed("packed"),)
