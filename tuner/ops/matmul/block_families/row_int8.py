"""`block_int8_row`: quantized weights by one rounded row on NVIDIA's GPUs, as a phase of a persistent launch."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.blocks.packing import CHUNK, PACK_SOURCE
from tuner.ops.blocks.rounding import ROUNDED_WORDS
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div, round_up
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.ops.matmul.block_family import format_of, open_blocks, signed_dot_defines, why_rounding_illegal
from tuner.ops.matmul.block_prologue import open_norm
from tuner.ops.matmul.problem import MatMul

_COLUMNS = 4
"""Of a work-item."""
_MOST_OCTETS = 16
"""That a work-item rounds, all from its registers."""


class Int8Row(Family[MatMul]):
    """`share` is the count of work-groups for each compute unit, which divide the columns evenly."""

    sources = ("blocks/block_int8_row.cl", PACK_SOURCE)
    parameters = {
        "threads": Parameter(powers_of_two(32, 1024), 512),
        "ahead": Parameter(range(1, 5), 2),
        "share": Parameter((1, 2, 4), 1),
    }

    def _layout(self, config: Config, problem: MatMul, device: Capabilities) -> tuple[int, int]:
        """A group's work-items across the columns, which take whole sectors of memory, and those along K."""
        across = min(round_up(ceil_div(problem.n, _COLUMNS * config.share * device.compute_units), 2), config.threads)
        chunks = ceil_div(problem.k, CHUNK)
        return across, ceil_div(chunks, ceil_div(chunks, config.threads // across))

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.threads, device)

    def why_illegal_for_problem(self, config: Config, problem: MatMul, device: Capabilities) -> str | None:
        if problem.k > 8 * _MOST_OCTETS * config.threads:
            return "the row is too long for the registers of so few work-items"
        words = ROUNDED_WORDS * ceil_div(problem.k, CHUNK) + (_COLUMNS + 2) * config.threads
        return why_rounding_illegal(problem) or why_local_memory_illegal(4 * words, device)

    def prune(self, config: Config, problem: MatMul | None, device: Capabilities) -> bool:
        if problem is None:
            return not device.inline_ptx or not 256 <= config.threads * config.share <= 1024
        along = self._layout(config, problem, device)[1]
        return problem.m > 1 or config.ahead > ceil_div(problem.k, CHUNK * along)

    def shortlist(self, problem: MatMul, device: Capabilities) -> Iterator[Config]:
        if device.inline_ptx:
            yield from self.phase_configs(problem, device, 512)

    def phase_configs(self, problem: MatMul, device: Capabilities, threads: int) -> Iterator[Config]:
        if problem.m == 1:
            turns = ceil_div(problem.k, CHUNK * self._layout(self.config(threads=threads), problem, device)[1])
            for ahead in (4, 2) if format_of(problem).level_bits == 4 else (2, 1):
                yield self.config(threads=threads, ahead=min(turns, ahead))

    def adapt(self, config: Config, problem: MatMul, device: Capabilities) -> Adaptation:
        return Adaptation(config, (config,), (problem.n, problem.k))

    def estimate(self, config: Config, problem: MatMul, device: Capabilities) -> float:
        across, along = self._layout(config, problem, device)
        turns = ceil_div(problem.k, CHUNK * along)
        return kernel_time(
            device,
            groups=problem.m * ceil_div(problem.n, _COLUMNS * across),
            threads=config.threads * config.ahead,
            group_work=across * along * turns * 140 + 12 * problem.k + 60 * config.threads,
            nbytes=problem.nbytes * problem.m,
            loads=(2 + turns / config.ahead) * problem.m,
        )

    def add_launches(self, config: Config, call: Call[MatMul], builder: PlanBuilder) -> None:
        (gemm, defines), norm = open_blocks(call, builder, takes_norm=True), open_norm(call, builder)
        problem, threads = call.problem, config.threads
        across, along = self._layout(config, problem, builder.device)
        own = {"THREADS": threads, "AHEAD": config.ahead, "GROUP_N": across, "GROUP_K": along}
        own |= {"CHUNKS": ceil_div(problem.k, CHUNK), "LANES": _COLUMNS, "M0": 1, "K0": CHUNK}
        own["CONSTANT_RHS"] = gemm.rhs.constant
        defines = {**defines, **norm.defines, **signed_dot_defines(builder.device), **own}
        items = (ceil_div(problem.n, _COLUMNS * across) * threads, problem.m, 1)
        gemm.launch(builder, self.sources[0], defines, items, (threads, 1, 1), norm.args, run=_COLUMNS)


FAMILIES = (Int8Row("block_int8_row"),)
