"""Giving a plan's kernels the numbers of another size."""

import ctypes
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from tuner.device.kernel import Kernel, Setter
from tuner.device.loader import direct
from tuner.plan.dtypes import DTYPES
from tuner.plan.expressions import Dims, Expression, compiled

_SIZES = [ctypes.c_size_t.from_param(nbytes) for nbytes in range(9)]


@dataclass
class _Uses:
    """Of one number. The first three lists go together, and name the scalar arguments that take it."""

    kernels: list[Kernel] = field(default_factory=list)
    handles: list[Any] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)
    setters: list[Setter] = field(default_factory=list)
    watched: set[Kernel] = field(default_factory=set)
    """Those that need more when it changes: packed ones, and those that set up state."""


class Resizer:
    """Each distinct expression is evaluated once, and only arguments whose values have changed are set.

    A model has thousands of those, so no Python function is called for each.
    """

    def __init__(self, steps: Iterable[Kernel], setup: Iterable[Kernel]) -> None:
        uses: dict[tuple[Expression, str | None], _Uses] = defaultdict(_Uses)
        setup, of_steps = set(setup), set[tuple[Expression, str | None]]()
        for kernel in (*steps, *setup):
            for expression, dtype, place in kernel.sizes:
                own = uses[expression, dtype]
                if isinstance(place, int):
                    own.kernels.append(kernel)
                    own.handles.append(kernel.nd_range[0])
                    own.indices.append(place)
                else:
                    own.setters.append(place)
                if kernel in setup or kernel.send_struct:
                    own.watched.add(kernel)
                if kernel not in setup:
                    of_steps.add((expression, dtype))
        self._evaluate = compiled(expression for expression, _ in uses)
        self._values: list[int | None] = [None] * len(uses)
        packers = (struct.Struct(DTYPES[dtype].numpy.char).pack if dtype else int for _, dtype in uses)
        self._uses = [(pack, own, key in of_steps) for pack, (key, own) in zip(packers, uses.items(), strict=True)]

    def resize(self, dims: Dims) -> tuple[bool, set[Kernel]]:
        """Returns whether any step has changed, and which of the watched kernels have."""
        changed, steps_change, set_argument = set[Kernel](), False, direct("clSetKernelArg")
        values, before, self._values = self._evaluate(dims), self._values, [None] * len(self._uses)
        for value, old, (pack, own, in_steps) in zip(values, before, self._uses, strict=True):
            if value == old:
                continue
            data: Any = pack(value)
            if own.handles and any(
                map(set_argument, own.handles, own.indices, repeat(_SIZES[len(data)]), repeat(data))
            ):
                for kernel, index in zip(own.kernels, own.indices, strict=True):
                    kernel.handle.set_arg(index, data)
            for setter in own.setters:
                setter(data)
            changed |= own.watched
            steps_change |= in_steps
        for kernel in changed:
            if kernel.send_struct:
                kernel.send_struct()
        self._values = values  # only now, so that after an interrupt everything is set again
        return steps_change, changed
