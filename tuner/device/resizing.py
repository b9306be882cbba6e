"""Giving a plan's kernels the numbers of another size."""

import struct
from collections import defaultdict
from collections.abc import Iterable

from tuner.device.kernel import Kernel, Setter
from tuner.plan.dtypes import DTYPES
from tuner.plan.expressions import Dims, Expression, compiled


class Resizer:
    """Each distinct expression is evaluated once, and only arguments whose values have changed are set."""

    def __init__(self, kernels: Iterable[Kernel]) -> None:
        setters: dict[tuple[Expression, str | None], list[Setter]] = defaultdict(list)
        users: dict[tuple[Expression, str | None], set[Kernel]] = defaultdict(set)
        for kernel in kernels:
            for expression, dtype, setter in kernel.sizes:
                setters[expression, dtype].append(setter)
                users[expression, dtype].add(kernel)
        self._evaluate = compiled(expression for expression, _ in setters)
        self._values: list[int | None] = [None] * len(setters)
        packers = (struct.Struct(DTYPES[dtype].numpy.char).pack if dtype else int for _, dtype in setters)
        self._uses = list(zip(packers, setters.values(), users.values(), strict=True))

    def resize(self, dims: Dims) -> set[Kernel]:
        """Returns the kernels that have changed."""
        changed: set[Kernel] = set()
        values, before, self._values = self._evaluate(dims), self._values, [None] * len(self._uses)
        for value, old, (pack, setters, users) in zip(values, before, self._uses, strict=True):
            if value != old:
                data = pack(value)
                for setter in setters:
                    setter(data)
                changed |= users
        for kernel in changed:
            if kernel.send_struct:
                kernel.send_struct()
        self._values = values  # only now, so that after an interrupt everything is set again
        return changed
