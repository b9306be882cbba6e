"""Configs for work-groups smaller than any shortlist has, as a driver's last resort."""

from collections.abc import Iterable, Iterator

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config
from tuner.ops.core.family import why_illegal
from tuner.ops.core.problem import Problem
from tuner.ops.core.user_kernel import Kernel


def narrowed(configs: Iterable[Config], problem: Problem, device: Capabilities) -> Iterator[Config]:
    """Each with its work-group halved until the device allows it. A user's parameters may mean anything."""
    for config in () if isinstance(problem, Kernel) else configs:
        narrow = config
        while (reason := why_illegal(narrow, problem, device)) and (
            sides := [name for name in narrow if name.startswith("group") and int(narrow[name]) > 1]
        ):
            longest = max(sides, key=narrow.__getitem__)
            narrow = Config(narrow, **{longest: int(narrow[longest]) // 2})
        if not reason:
            yield narrow
