"""`slices`: `lanes` work-items go through each slice together, or through each of its `parts`."""

from dataclasses import replace

from tuner.ops.core.config import Config
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo, ceil_div
from tuner.ops.core.traversal import Axis, Traversal, positions
from tuner.ops.reduce.problem import Reduce
from tuner.ops.views.slices import SplitSliceFamily, slice_traversal
from tuner.ops.views.status import status_args
from tuner.plan.dtypes import DTYPES, DType
from tuner.plan.plan import sizes, strides
from tuner.plan.sizes import bounded, most, same
from tuner.plan.sources import Defines

# BEFORE, COMBINE and AFTER of the kernel.
_STEPS = {
    "sum": ("SAME", "SUM", "SAME"),
    "mean": ("SAME", "SUM", "MEAN"),
    "prod": ("SAME", "PRODUCT", "SAME"),
    "l1": ("ABSOLUTE", "SUM", "SAME"),
    "l2": ("SQUARE", "SUM", "ROOT"),
    "sum_square": ("SQUARE", "SUM", "SAME"),
    "log_sum": ("SAME", "SUM", "LOGARITHM"),
    "log_sum_exp": ("SAME", "LOG_SUM_EXP", "SAME"),
    **dict.fromkeys(("max", "argmax", "argmax_last"), ("SAME", "MAXIMUM", "SAME")),
    **dict.fromkeys(("min", "argmin", "argmin_last"), ("SAME", "MINIMUM", "SAME")),
}
_LIMITS = {"float32": ("-INFINITY", "INFINITY"), "int64": ("LONG_MIN", "LONG_MAX"), "uint64": ("0", "ULONG_MAX")}


def _number(problem: Reduce) -> DType:
    """The type that values are combined in."""
    return DTYPES[{"float": "float32", "signed": "int64"}.get(DTYPES[problem.dtype].kind, "uint64")]


def _defines(problem: Reduce, before: str, combine: str, after: str) -> Defines:
    number = _number(problem)
    return {
        **{"BEFORE": before, "COMBINE": combine, "AFTER": after, "NUMBER": number.opencl, "FLOAT": number.is_float},
        **dict(zip(("LOWEST", "HIGHEST"), _LIMITS[number.name], strict=True)),
        "INDEX": problem.gives_places * (1 + problem.reduction.endswith("_last")),
        "INDEX_TYPE": "int" if number.is_float else "long",
    }


class Slices(SplitSliceFamily[Reduce]):
    holds = False

    def shared_bytes(self, problem: Reduce) -> int:
        return _number(problem).block_bytes * (1 + problem.gives_places)

    def splits(self, problem: Reduce) -> bool:
        return not problem.gives_places

    def why_subgroups_illegal(self, problem: Reduce) -> str | None:
        return "sub-groups have no product" if problem.reduction == "prod" else super().why_subgroups_illegal(problem)

    def add_launches(self, config: Config, call: Call[Reduce], builder: PlanBuilder) -> None:
        problem, x = call.problem, call["x"]
        whole = slice_traversal(problem, {"x": x, "out": call["out"].broadcast_to(x.shape)}, config.vector_width)
        before, combine, after = _STEPS[problem.reduction]
        places = positions(whole.loop)
        part_size = ceil_div(places, config.parts)
        parts = bounded(ceil_div(places, part_size), 1, config.parts)

        def add(config: Config, traversal: Traversal, defines: Defines, size: int = 0, stride: int = 0) -> None:
            args = (*strides(part=stride), *sizes(count=problem.length), *status_args(call))
            defines = {**defines, "CHECKED": "status" in call.tensors}
            builder.add(self.launch(config, traversal, builder.device, defines, args, size))

        if same(parts, 1):
            add(config, whole, _defines(problem, before, combine, after))
            return
        # Its rows are aligned, so that a store's alignment does not depend on its part.
        shape = (parts, *(axis.size for axis in reversed(whole.grid)))
        results = builder.scratch(shape, _number(problem).name, row_multiple=4)
        first, second = _through(whole, results)
        add(config, first, _defines(problem, before, combine, "SAME"), part_size, results.strides[0])
        lanes = min(config.lanes, 1 << (most(parts) - 1).bit_length())
        add(Config(config, lanes=lanes, subgroups=False), second, _defines(problem, "SAME", combine, after))


def _through(whole: Traversal, results: TensorInfo) -> tuple[Traversal, Traversal]:
    """From x to `results`, which is [part, the axes of the grid], and from there to out."""

    def grid(name: str) -> list[Axis]:
        steps = zip(whole.grid, reversed(results.strides), strict=False)
        return [replace(axis, strides={**axis.strides, name: step}) for axis, step in steps]

    first = replace(whole, views={"x": whole.views["x"], "out": results}, grid=grid("out"))
    along = Axis("along0", results.shape[0], {"x": results.strides[0]})
    return first, Traversal({"x": results, "out": whole.views["out"]}, grid("x"), [along], whole.vectors_in_loop)


FAMILIES = (Slices("slices", "reductions/reduce_slices.cl"),)
