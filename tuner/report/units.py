"""Numbers as people read them."""

from tuner.ops.core.problem import Problem


def duration(time_us: float | None) -> str:
    if time_us is None:
        return "-"
    unit, size = ("s", 1e6) if time_us >= 1e6 else ("ms", 1e3) if time_us >= 1e3 else ("us", 1)
    return f"{time_us / size:.4g} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def period(seconds: float) -> str:
    """Of waiting, and so rough."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def energy(joules: float | None) -> str:
    if joules is None:
        return "-"
    unit, size = ("J", 1) if joules >= 1 else ("mJ", 1e-3) if joules >= 1e-3 else ("uJ", 1e-6)
    return f"{joules / size:.4g} {unit}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def rate(problem: Problem, time_us: float) -> str:
    amount, unit = (problem.flops, "GFLOP/s") if problem.flops else (problem.nbytes, "GB/s")
    if not amount:  # a user's kernel, without its spec
        return "-"
    return f"{figure(amount / time_us / 1e3)} {unit}"


def gain(default_us: float | None, time_us: float) -> str:
    return "-" if default_us is None else f"{default_us / time_us:.2f}x"


def of_limit(floor_us: float | None, time_us: float) -> str:
    """A speed as a part of the highest that the device's peaks allow. Caches can take it past 100%."""
    if floor_us is None:
        return "-"
    return f"{floor_us / time_us:.0%}" if floor_us >= time_us / 100 else "<1%"
