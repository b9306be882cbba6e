"""Matmul's families, under their own names. One product weighs every pixel by every tap, and a last launch adds up
those that fall on each output pixel."""

from collections.abc import Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.conv_transpose.families.vector import VECTOR
from tuner.ops.conv_transpose.launch import SOURCE, window_sums
from tuner.ops.conv_transpose.problem import ConvTranspose
from tuner.ops.core.config import Config
from tuner.ops.core.declaration import families
from tuner.ops.core.dtypes import itemsize
from tuner.ops.core.estimates.cost import pass_time
from tuner.ops.core.family import Adaptation, Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ELEMENTS
from tuner.ops.matmul.problem import MatMul
from tuner.plan.sizes import at_example, cache_plain


def _products(problem: ConvTranspose) -> int:
    return problem.n * problem.h * problem.w * problem.kh * problem.kw * problem.filters


def _fits(problem: ConvTranspose, device: Capabilities) -> bool:
    return _products(problem) <= min(MAX_ELEMENTS, device.max_allocation // itemsize(problem.dtype))


@cache_plain
def _matmul(problem: ConvTranspose) -> MatMul:
    m, n = problem.n * problem.h * problem.w, problem.kh * problem.kw * problem.group_filters
    return MatMul(m, n, problem.group_channels, problem.groups, problem.dtype, const_rhs=problem.const_weights)


class Products(Family[ConvTranspose]):
    def __init__(self, inner: Family[MatMul]) -> None:
        super().__init__(inner.name)
        self._inner, self.sources, self.parameters = inner, (*inner.sources, SOURCE), inner.parameters

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return self._inner.why_illegal_on_device(config, device)

    def why_illegal_for_problem(self, config: Config, problem: ConvTranspose, device: Capabilities) -> str | None:
        if not _fits(problem, device):
            return "the products of every pixel and tap would not fit in a buffer"
        return self._inner.why_illegal_for_problem(config, _matmul(problem), device)

    def prune(self, config: Config, problem: ConvTranspose | None, device: Capabilities) -> bool:
        if problem and problem.group_channels == 1:  # there is nothing to sum
            return True
        return self._inner.prune(config, _matmul(problem) if problem else None, device)

    def shortlist(self, problem: ConvTranspose, device: Capabilities) -> Iterator[Config]:
        if _fits(problem, device) and problem.group_channels > 1:
            yield from self._inner.shortlist(_matmul(problem), device)

    def phase_configs(self, problem: ConvTranspose, device: Capabilities, threads: int) -> Iterator[Config]:
        if _fits(problem, device) and problem.group_channels > 1:
            yield from self._inner.phase_configs(_matmul(problem), device, threads)

    def adapt(self, config: Config, problem: ConvTranspose, device: Capabilities) -> Adaptation:
        if not _fits(problem, device):
            return Adaptation(config, ())
        return self._inner.adapt(config, _matmul(problem), device)

    def estimate(self, config: Config, problem: ConvTranspose, device: Capabilities) -> float:
        moved = _products(problem) * itemsize(problem.dtype) + problem.tensors()["out"].nbytes
        return self._inner.estimate(config, _matmul(problem), device) + pass_time(moved, device)

    def add_launches(self, config: Config, call: Call[ConvTranspose], builder: PlanBuilder) -> None:
        problem, matmul = call.problem, _matmul(call.problem)
        pixels = builder.input(call["lhs"], (matmul.m, matmul.batch, matmul.k))
        pixel, group, channel = pixels.strides
        shape = (problem.groups, problem.n, problem.h, problem.w, problem.kh, problem.kw, problem.group_filters)
        products = builder.scratch(shape, problem.dtype)
        tensors = {
            "lhs": pixels.view((matmul.batch, matmul.m, matmul.k), (group, pixel, channel)),
            "rhs": builder.input(call["rhs"], (matmul.batch, matmul.k, matmul.n)),
            "out": builder.output(products, (matmul.batch, matmul.m, matmul.n)),
        }
        self._inner.add_launches(config, Call(matmul, tensors), builder)
        builder.end_outputs()
        builder.add(window_sums(next(VECTOR.shortlist(at_example(problem), builder.device)), call, builder, products))


FAMILIES = tuple(Products(family) for family in families("matmul").values())
