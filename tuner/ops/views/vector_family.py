"""What the families have in common that give each work-item one vector of the output, through `axes.h`."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import P
from tuner.ops.core.tensor import MAX_ALIGN, ceil_div
from tuner.ops.core.traversal import HEADER, Traversal, fitted_width, positions
from tuner.ops.gemm.cpu_vector import native_width
from tuner.ops.gemm.register_tile import why_group_illegal
from tuner.plan.plan import Argument
from tuner.plan.sources import Defines

VECTOR_WIDTH = Parameter(powers_of_two(1, 16), 4)
GROUP_SIZE = Parameter(powers_of_two(1, 4096), 64)


def usual_width(length: int, rows: int, itemsize: int, device: Capabilities) -> int:
    """A CPU's registers, or on a GPU the widest load that is aligned in every row."""
    if device.kind == "cpu":
        native = native_width(device)
        halves_fit = rows > 1 and length < 4 * native and length % native == native // 2
        return fitted_width(native // 2 if halves_fit else native, length)  # a ragged vector moves lane by lane
    widest = MAX_ALIGN // itemsize
    return fitted_width(widest, length) if rows == 1 else math.gcd(widest, length)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def largest_group(device: Capabilities, wanted: int) -> int:
    return min(wanted, 1 << device.max_group_size.bit_length() - 1)


def width_penalty(width: int, usual: int) -> float:
    """A factor on the bytes that a kernel moves."""
    return 1 + abs(math.log2(width / usual)) / 8


class VectorFamily(Family[P]):
    parameters: Mapping[str, Parameter] = {"vector_width": VECTOR_WIDTH, "group_size": GROUP_SIZE}

    def __init__(self, name: str, source: str) -> None:
        super().__init__(name)
        self.sources = (source, HEADER)

    @abstractmethod
    def row_length(self, problem: P) -> int:
        """Of the axis of the output that vectors lie along."""

    def loads(self, problem: P) -> int:
        """Vectors that a work-item reads."""
        return 1

    def usual_width(self, problem: P, device: Capabilities) -> int:
        out, length = problem.tensors()["out"], self.row_length(problem)
        return usual_width(length, out.size // length, out.itemsize, device)

    def vectors(self, problem: P, width: int) -> int:
        length = self.row_length(problem)
        return problem.tensors()["out"].size // length * ceil_div(length, width)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.group_size, device)

    def prune(self, config: Config, problem: P | None, device: Capabilities) -> bool:
        width = config.vector_width
        return problem is not None and fitted_width(width, self.row_length(problem)) < width

    def shortlist(self, problem: P, device: Capabilities) -> Iterator[Config]:
        group_size = largest_group(device, 64 if device.kind == "cpu" else 128)
        yield self.config(vector_width=self.usual_width(problem, device), group_size=group_size)

    def estimate(self, config: Config, problem: P, device: Capabilities) -> float:
        width, loads = fitted_width(config.vector_width, self.row_length(problem)), self.loads(problem)
        per_group = config.group_size * int(config.get("vectors_per_item", 1))
        return kernel_time(
            device,
            groups=ceil_div(self.vectors(problem, width), per_group),
            threads=config.group_size,
            group_work=per_group * (loads * (2 * width + 6) + 20) + 2000,
            nbytes=problem.nbytes * width_penalty(width, self.usual_width(problem, device)),
        )

    def launch(
        self,
        config: Config,
        builder: PlanBuilder,
        traversal: Traversal,
        defines: Defines,
        args: Sequence[Argument] = (),
    ) -> None:
        items = (positions(traversal.grid),)
        builder.add(traversal.launch(self.sources[0], builder.device, items, config.group_size, defines, args))
