"""The runs of a schedule's steps that a fused operator can take. Whether one does is up to the device's table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from tuner.errors import InputError
from tuner.graph.layout import Schedule, Step
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.fused.chain import MAIN, Chain, Stages, input_role, is_simple, named
from tuner.ops.fused.problem import ConvBlock, ConvPool, FeedForward, MatMulNorm, SqueezeExcite
from tuner.ops.gemm.operands import GemmShape
from tuner.ops.matmul.problem import MatMul
from tuner.ops.normalize.problem import Normalize
from tuner.ops.pool.problem import Pool
from tuner.ops.reduce.problem import Reduce
from tuner.plan.sizes import most, same

_MOST_WEIGHTS = 2**20
"""Of a feed-forward pair. Each work-group reads them all."""
_WIDEST_NORM = 2048
_UNSTEADY = ("sqrt", "square")
"""Activations that make too much of a small error for a chain to be verified."""


@dataclass(frozen=True)
class FusedStep:
    step: Step
    numbers: tuple[int, ...]
    """Of the steps that it stands for. It takes the place of the last."""


def _all_same(left: Sequence[int], right: Sequence[int]) -> bool:
    return all(map(same, left, right))


def _conv(call: Call[Any]) -> Conv2d | None:
    problem = call.problem
    return problem if isinstance(problem, Conv2d) and problem.const_weights else None


def _layer(call: Call[Any]) -> GemmShape | None:
    """Of a product of rows by one constant matrix."""
    problem = call.problem
    is_plain = isinstance(problem, MatMul) and problem.const_rhs and not (problem.weights or problem.adj_lhs)
    is_pointwise = (conv := _conv(call)) and conv.is_pointwise
    return problem.gemm_shape if (is_plain or is_pointwise) and same(problem.gemm_shape.batch, 1) else None


def _feeds(first: GemmShape, second: GemmShape) -> bool:
    return _all_same((first.m, first.n), (second.m, second.k))


def _block(*calls: Call[Any]) -> Chain | None:
    *first, middle, last = convs = [_conv(call) for call in calls]
    if not (middle and last and all(convs)) or not all(map(_layer, (*calls[:-2], calls[-1]))):
        return None
    start = convs[0] or middle
    if not all(one and other and _all_same(one.shapes["out"], other.shape) for one, other in pairwise(convs)):
        return None
    if not 1 < middle.groups == middle.c == middle.filters:
        return None
    sizes = (*start.shape, last.filters, middle.kh, middle.kw, middle.c)
    return ConvBlock(*sizes, bool(first), middle.dtype, middle.stride, middle.dilation, middle.padding)


def _squeeze(mean: Call[Any], *layers: Call[Any]) -> Chain | None:
    problem, (first, last) = mean.problem, map(_layer, layers)
    if isinstance(problem, Reduce) and problem.reduction == "mean":
        n, pixels, c = problem.shape
    elif isinstance(problem, Pool) and problem.pooling == "average" and problem.dilation == (1, 1):
        if any(map(most, problem.padding)) or not _all_same((problem.kh, problem.kw), (problem.h, problem.w)):
            return None
        n, pixels, c = problem.n, problem.h * problem.w, problem.c
    else:
        return None
    if not (first and last and _feeds(first, last) and _all_same((n, c, c), (first.m, first.k, last.n))):
        return None
    return SqueezeExcite(n, pixels, c, first.n, problem.dtype)


def _pooled(call: Call[Any], pooling: Call[Any]) -> Chain | None:
    conv, pool = _conv(call), pooling.problem
    if not (conv and isinstance(pool, Pool) and pool.pooling == "max" and is_simple(call.epilogue)):
        return None
    is_square = _all_same((pool.kh, pool.stride[0], *pool.padding[:2]), (pool.kw, pool.stride[1], *pool.padding[2:]))
    is_plain = conv.groups == 1 and conv.dilation == pool.dilation == (1, 1) and not pool.ceil_mode
    if not (is_square and is_plain and _all_same(conv.shapes["out"], pool.shape)):
        return None
    sizes = (*conv.shape, conv.filters, conv.kh, conv.kw)
    return ConvPool(*sizes, conv.dtype, conv.stride, conv.padding, pool.kh, pool.stride[0], pool.padding[:2])


def _normed(call: Call[Any], normalizing: Call[Any]) -> Chain | None:
    layer, norm = _layer(call), normalizing.problem
    if not (layer and isinstance(norm, Normalize)) or norm.with_residual or norm.with_total:
        return None
    if not _all_same((layer.m, layer.n, 1), norm.shape) or most(layer.n) > _WIDEST_NORM:
        return None
    rows = (
        view.reshaped((layer.m, layer.n)) for role, view in normalizing.tensors.items() if role in ("scale", "bias")
    )
    if not all(view and (same(layer.m, 1) or same(view.strides[0], 0)) and view.has_rows for view in rows):
        return None
    if not is_simple(replace(call.epilogue, alpha=False, residual=False)):
        return None
    return MatMulNorm(layer.m, layer.n, layer.k, norm.dtype, norm.rms, norm.with_scale, norm.with_bias)


def _pair(*calls: Call[Any]) -> Chain | None:
    first, last = map(_layer, calls)
    if not (first and last and _feeds(first, last)) or most(first.n * (first.k + last.n)) > _MOST_WEIGHTS:
        return None
    return FeedForward(first.m, last.n, first.k, first.n, first.lhs_type.name)


_RULES: Sequence[tuple[int, Callable[..., Chain | None]]] = (
    *((3, _block), (2, _block), (3, _squeeze)),
    *((2, _pooled), (2, _normed), (2, _pair)),
)
"""How many steps each takes. A step goes to the first rule that wants it."""


def _views(call: Call[Any], constants: Iterable[str]) -> dict[str, TensorInfo]:
    """As the stage of a chain has them."""
    problem, views = call.problem, dict(call.tensors)
    if isinstance(problem, MatMul) and not problem.adj_rhs:
        views["rhs"] = views["rhs"].transposed()
    for role in views.keys() & {"scale", "bias"} if isinstance(problem, Normalize) else ():
        views[role] = replace(views[role], shape=(1, problem.length, 1), strides=())
    if "bias" in views and views["bias"].buffer in constants:
        views["bias"] = replace(views["bias"], constant=True)
    return views


def _fused_call(problem: Chain, calls: Sequence[Call[Any]], schedule: Schedule) -> Call[Any] | None:
    stages = dict(zip(problem.stages(), calls, strict=True))
    early = {name: call.epilogue for name, call in stages.items() if name != MAIN and "rhs" in call.tensors}
    without_post_ops = calls[:-1] if problem.post_ops_type else calls
    if not all(map(is_simple, early.values())) or any(call.epilogue.post_ops for call in without_post_ops):
        return None
    tensors = {"lhs": calls[0].tensors[input_role(calls[0].problem)], "out": calls[-1].tensors["out"]}
    values: dict[str, int | float] = {}
    for name, call in stages.items():
        views = _views(call, schedule.weights if name in early else ())
        tensors |= {named(name, role): view for role, view in views.items() if role not in ("lhs", "x", "out")}
        values |= {named(name, key): value for key, value in call.values.items()}
    dense = problem.tensors()
    tensors |= {role: tensors[role].reshaped(dense[role].shape) or tensors[role] for role in dense}
    variant = Stages(tuple(sorted(early.items())), tuple(calls))
    return Call(problem, tensors, stages[MAIN].epilogue, variant, values=values)


def _may_join(call: Call[Any], dtype: str) -> bool:
    ends, epilogue = (call.tensors[role] for role in call.tensors.keys() & {"lhs", "x", "out"}), call.epilogue
    is_float = dtype in FLOATS and all(view.dtype == dtype for view in ends)
    return is_float and "status" not in call.tensors and epilogue.function not in _UNSTEADY


def _successors(schedule: Schedule) -> dict[int, int]:
    """For each step whose result is nothing but one other step's whole input: that step."""
    uses: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for number, step in enumerate(schedule.steps):
        for role, view in step.call.tensors.items():
            uses[view.buffer].append((number, role))
    successors = {}
    for buffer, own in uses.items():
        if len(own) == 2 and buffer in schedule.temporaries and own[0][1] == "out" and own[1][1] in ("lhs", "x"):
            out, x = (schedule.steps[number].call.tensors[role] for number, role in own)
            out = out.stored if isinstance(schedule.steps[own[0][0]].call.problem, Reduce) else out
            if out.is_dense and x.is_dense and _all_same((out.offset, out.size), (x.offset, x.size)):
                successors[own[0][0]] = own[1][0]
    return successors


def fusable_steps(schedule: Schedule) -> list[FusedStep]:
    """No two share a step."""
    steps, successors = schedule.steps, _successors(schedule) if schedule.may_fuse else {}
    found, taken = list[FusedStep](), set[int]()
    for length, rule in _RULES:
        for first in sorted(successors):
            numbers = [first]
            while len(numbers) < length and numbers[-1] in successors:
                numbers.append(successors[numbers[-1]])
            calls = [steps[number].call for number in numbers]
            x = calls[0].tensors.get(input_role(calls[0].problem))
            if len(numbers) < length or taken.intersection(numbers) or not x:
                continue
            passed = (step.call for step in steps[first : numbers[-1]])
            is_overwritten = any(call[role].buffer == x.buffer for call in passed for role in call.results)
            with suppress(InputError):  # such as a pool's padding that is as large as its window
                problem = not is_overwritten and all(_may_join(call, x.dtype) for call in calls) and rule(*calls)
                if problem and (call := _fused_call(problem, calls, schedule)):
                    found.append(FusedStep(replace(steps[numbers[-1]], call=call), tuple(numbers)))
                    taken.update(numbers)
    return sorted(found, key=lambda fused: fused.numbers[-1])


def with_fused(schedule: Schedule, chosen: Iterable[FusedStep]) -> Schedule:
    """With those in the place of their steps."""
    steps, temporaries = dict(enumerate(schedule.steps)), dict(schedule.temporaries)
    for fused in chosen:
        *earlier, last = fused.numbers
        call = fused.step.call
        steps[last] = replace(fused.step, call=replace(call, variant=replace(call.variant, steps=())))
        for number in earlier:
            del temporaries[steps.pop(number).call.tensors["out"].buffer]
    return replace(schedule, steps=list(steps.values()), temporaries=temporaries, may_fuse=False)
