"""The element-wise steps and copies that read a product become post-ops of its call.

This follows the layout, as a product then writes straight to where those would: into a cache, or a concatenation.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.graph.columns import by_rows_and_columns
from tuner.graph.layout import Schedule, Step
from tuner.graph.nodes.elementwise import activated, substituted
from tuner.graph.status import is_traced
from tuner.ops.core.activations import Activation
from tuner.ops.core.dtypes import EIGHT_BIT, FLOATS
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.elementwise.problem import Activate
from tuner.ops.map.expression import Expression, Input, inputs_of
from tuner.ops.map.problem import Map
from tuner.ops.map.text import Formula
from tuner.ops.post_ops.chain import Maps, role
from tuner.ops.post_ops.op import OWN_INPUTS, PostOp
from tuner.plan.sizes import example, is_symbolic, same

_MAX_OPS = 4
_MAX_DISTANCE = 64
"""In steps from the product. A result that is made far too early only takes memory."""


@dataclass(frozen=True)
class _Taken:
    """A step as a post-op that has no name yet."""

    op: PostOp
    views: dict[str, TensorInfo]


def _formula(call: Call[Any], product: TensorInfo) -> tuple[Expression, dict[int, TensorInfo], TensorInfo] | None:
    """The expression, its inputs and its result."""
    problem, out = call.problem, call["out"]
    if isinstance(problem, Activate):
        return activated(Input(0, out.dtype), Activation(problem.function, **call.values)), {0: call["x"]}, out
    if not isinstance(problem, Map) or problem.values:
        return None
    if isinstance(problem.result, Input):  # a copy has the type of its bits
        x, out = (replace(view, dtype=product.dtype) for view in (call[problem.result.name], out))
        return Input(0, product.dtype), {0: x}, out
    return problem.result, {x.index: call[x.name] for x in inputs_of(problem.result)}, out


def _is_alike(view: TensorInfo, other: TensorInfo) -> bool:
    axes = zip(view.shape, view.strides, other.strides, strict=True)
    return same(view.offset, other.offset) and all(same(size, 1) or same(one, two) for size, one, two in axes)


def _as_post_op(call: Call[Any], product: TensorInfo) -> _Taken | None:
    """None unless it reads every row once, and its other tensors lie along the product's columns."""
    if call.watched or not (formula := _formula(call, product)):
        return None
    expression, inputs, out = formula
    own = sorted((i for i in inputs if inputs[i].buffer == product.buffer), key=lambda i: example(inputs[i].offset))
    if len(own) > OWN_INPUTS or out.dtype not in FLOATS + EIGHT_BIT or is_symbolic(inputs[own[0]].offset):
        return None
    places = dict(zip(own, range(OWN_INPUTS), strict=False))
    places |= {index: place for place, index in enumerate((i for i in inputs if i not in own), OWN_INPUTS)}
    named = {f"_x{place}": inputs[index].broadcast_to(out.shape) for index, place in places.items()}
    if not (views := by_rows_and_columns({**named, "": out}, product.shape[-1], pairs=len(own) > 1)):
        return None
    leaves = [Input(places.get(i, 0), inputs.get(i, out).dtype) for i in range(max(inputs) + 1)]
    text = Formula(substituted(expression, leaves)).text("float32")
    op, shape = PostOp("", text, inputs[own[0]].offset // product.itemsize, len(own) > 1), views[""].shape
    read = [views.pop(f"_x{place}") for place in range(len(own))]
    if not (wanted := op.product_views(product, shape)) or not all(map(_is_alike, read, wanted)):
        return None
    steps = ((view.strides[-1], view.itemsize * op.span) for view in views.values())
    lie_along = all(not is_symbolic(step) and 0 <= step <= widest for step, widest in steps)
    return _Taken(op, views) if lie_along else None


def _buffers(views: Iterable[TensorInfo]) -> set[str]:
    return {view.buffer for view in views}


def _written(step: Step) -> set[str]:
    return _buffers(step.call[name] for name in ("out", *step.call.results))


def _conflict(one: Step, other: Step) -> bool:
    """Whether their order matters. Steps that fill one buffer write different parts, but for a scatter."""
    if _written(one) & _written(other) and any(step.call.problem.op == "scatter" for step in (one, other)):
        return True
    return any(_written(a) & _buffers(b.call.operands.values()) for a, b in ((one, other), (other, one)))


class _Fuser:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.is_traced = schedule, bool(schedule.float16_graph and is_traced(schedule.float16_graph))
        self.places = [[step] for step in schedule.steps]
        """What runs in the place of each step."""
        self.writers = Counter(step.call["out"].buffer for step in schedule.steps)
        self.readers: dict[str, list[int]] = defaultdict(list)
        for number, step in enumerate(schedule.steps):
            for buffer in _buffers(step.call.operands.values()):
                self.readers[buffer].append(number)

    def _takes_post_ops(self, step: Step) -> bool:
        """Its result must be the whole of a buffer that only steps read."""
        out = step.call["out"]
        if not step.call.problem.post_ops_type or step.check.hidden or is_symbolic(out.shape[-1]):
            return False
        return self.writers[out.buffer] == 1 and same(self.schedule.temporaries.get(out.buffer, -1), out.nbytes)

    def _candidates(self, number: int) -> dict[int, _Taken]:
        steps, found = self.schedule.steps, dict[int, _Taken]()
        product = steps[number].call
        for place in self.readers[product["out"].buffer]:
            step = steps[place]
            if place - number > _MAX_DISTANCE or len(found) == _MAX_OPS:
                break
            is_free = self.places[place][:1] and self.places[place][0] is step
            is_apart = not any(_conflict(step, steps[other]) for other in found)
            is_apart &= step.call["out"].buffer not in _buffers(product.tensors.values())
            if is_free and is_apart and (taken := _as_post_op(step.call, product["out"])):
                found[place] = taken
        return found

    def _blockers(self, number: int, places: range, members: Sequence[int]) -> list[int]:
        """Those of the places with a step that this one cannot pass."""
        steps = self.schedule.steps
        others = ((at, step) for at in places for step in self.places[at][at in members :])
        return [at for at, step in others if _conflict(steps[number], step)]

    def _placed(self, number: int, maps: list[int]) -> tuple[int, list[int]]:
        """After which place the product runs, with which maps. It waits for their operands if nothing waits for it."""
        members = [number, *maps]
        waits = {own: max(self._blockers(own, range(number, own), members), default=number) for own in maps}
        place = max(waits.values())
        if place > number and any(self._blockers(own, range(own, place + 1), members) for own in members):
            ready = [own for own in maps if waits[own] == number]
            return self._placed(number, ready) if 0 < len(ready) < len(maps) else (number, [])
        return place, maps

    def fuse(self, number: int) -> None:
        steps, product = self.schedule.steps, self.schedule.steps[number]
        if not self._takes_post_ops(product) or not (taken := self._candidates(number)):
            return
        place, maps = self._placed(number, [*taken])
        keeps_product = len(maps) < len(self.readers[product.call["out"].buffer])
        check = steps[maps[-1]].check if maps else None
        if check and self.is_traced:  # a trace sees one result of each step
            check = None if keeps_product or len(maps) > 1 else check.after(product.check)
        if not check:
            return
        ops = tuple(replace(taken[own].op, name=role(index)) for index, own in enumerate(maps))
        views = {
            op.name + suffix: view
            for op, own in zip(ops, maps, strict=True)
            for suffix, view in taken[own].views.items()
        }
        epilogue = replace(product.call.epilogue, post_ops=Maps(ops, keeps_product))
        call = replace(product.call, tensors={**product.call.tensors, **views}, epilogue=epilogue)
        for own in (number, *maps):
            del self.places[own][0]
        self.places[place].append(Step(product.name, call, replace(check, in_float32=None)))


def with_post_ops(schedule: Schedule) -> Schedule:
    """The last product comes first, so that a step which reads two waits for neither."""
    fuser = _Fuser(schedule)
    for number in reversed(range(len(schedule.steps))):
        fuser.fuse(number)
    return replace(schedule, steps=[step for steps in fuser.places for step in steps])
