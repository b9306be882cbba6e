"""`vector`: a few vectors for each work-item."""

from collections.abc import Iterator
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.activations import ACTIVATIONS
from tuner.ops.core.config import VECTOR_WIDTHS, Config, Parameter, powers_of_two
from tuner.ops.core.dtypes import itemsize
from tuner.ops.core.epilogue import PLAIN
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.estimates.registers import computed_width
from tuner.ops.core.family import Family
from tuner.ops.core.map_launch import SOURCE, map_launch
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import ceil_div
from tuner.ops.core.traversal import as_bits
from tuner.ops.elementwise.problem import Activate, Elementwise, Select
from tuner.ops.gemm.register_tile import why_group_illegal
from tuner.ops.map.expression import Apply, Expression, Given, Input, apply, cast
from tuner.ops.map.source import QUANTIZE, map_code
from tuner.plan.dtypes import DTYPES
from tuner.plan.plan import Value


def _activation(problem: Activate) -> Expression:
    definition, x = ACTIVATIONS[problem.function], Input(0, problem.dtype)
    constants = definition.arguments(Given("a"), Given("b"))
    if DTYPES[problem.dtype].is_float:
        return cast(apply(definition.function, x, *constants), problem.dtype)
    units = cast(apply("sub", cast(x, "int32"), Given("lhs_zero", "int32")), "float32")
    real = apply(definition.function, apply("mul", units, Given("scale")), *constants)
    return Apply(QUANTIZE, (apply("mul", real, Given("out_steps")), Given("out_zero", "int32")), problem.dtype)


class Vector(Family[Elementwise]):
    sources = (SOURCE,)
    spaces = ("elementwise/elementwise.toml",)
    parameters = {
        "vector_width": Parameter(VECTOR_WIDTHS, 4),
        "vectors_per_item": Parameter(range(1, 17), 1),
        "group_size": Parameter(powers_of_two(1, 4096), 64),
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.group_size, device)

    def shortlist(self, problem: Elementwise, device: Capabilities) -> Iterator[Config]:
        width = 16 if device.kind == "cpu" else 16 // itemsize(problem.dtype)
        width = computed_width(width, device) if isinstance(problem, Activate) else width
        yield self.config(vector_width=width, group_size=min(256, 1 << device.max_group_size.bit_length() - 1))

    def estimate(self, config: Config, problem: Elementwise, device: Capabilities) -> float:
        per_item = config.vector_width * config.vectors_per_item
        run = config.vector_width * itemsize(problem.dtype)
        return kernel_time(
            device,
            groups=ceil_div(problem.elements, per_item * config.group_size),
            threads=max(1, config.group_size // 4),
            group_work=config.group_size * (4 * per_item + 20 * config.vectors_per_item) + 2000,
            nbytes=problem.nbytes * (1 + abs(run - (64 if device.kind == "cpu" else 16)) / 128),
        )

    def add_launches(self, config: Config, call: Call[Elementwise], builder: PlanBuilder) -> None:
        problem, views, values = call.problem, {"x0": call["x"], "out": call["out"]}, list[Value]()
        if isinstance(problem, Activate):
            expression = _activation(problem)
            values = [arg for arg in PLAIN.args(DTYPES[problem.dtype]) if isinstance(arg, Value)]
        elif isinstance(problem, Select):
            x, y, out = (as_bits(call[name]) for name in ("x", "y", "out"))
            views = {"x0": replace(call["condition"], dtype="bool"), "x1": x, "x2": y, "out": out}
            expression = apply("where", Input(0, "bool"), Input(1, x.dtype), Input(2, y.dtype))
        else:
            expression = apply("floor", Input(0, problem.dtype))
        width = 4 if config.vector_width == 3 else config.vector_width  # the kernel's vectors are powers of two
        code = map_code(expression, call, builder.device, values)
        builder.add(map_launch(code, views, builder.device, width, config.vectors_per_item, config.group_size))


FAMILIES = (Vector("vector"),)
