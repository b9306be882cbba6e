"""The roofline: each product's rate against its operations for each byte, under what the device can do."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.measure.peaks import Peaks
from tuner.measure.work import Work
from tuner.report.charts import COLOURS, DEFAULT, LOG, TUNED, Chart, axis, chart, line, points, text
from tuner.report.units import duration, of_limit

_MARKS = (6, 22)
"""The sizes of the smallest point and of the one that takes most time."""


@dataclass(frozen=True)
class Product:
    """The times are those of one."""

    label: str
    work: Work
    time_us: float
    default_time_us: float | None
    count: int = 1


def best_among(products: Sequence[Product]) -> Peaks:
    """Stands in for the peaks of a device that is not here."""
    rates = {
        arithmetic: max(own.work.flops / own.time_us for own in products if arithmetic in own.work.arithmetic)
        for arithmetic in {arithmetic for product in products for arithmetic in product.work.arithmetic}
    }
    return Peaks(max(product.work.nbytes / product.time_us for product in products), rates)


def roofline(all_timed: Sequence[Product], peaks: Peaks | None) -> Chart | None:
    """What has no operations only moves memory, and has no place in it."""
    if not (products := [product for product in all_timed if product.work.flops]):
        return None
    roof = peaks or best_among(all_timed)

    def point(product: Product, time_us: float) -> tuple[float, float, str]:
        work, count = product.work, f" x {product.count}" * (product.count > 1)
        reached = [f"{of_limit(peaks.floor_us(work), time_us)} of the limit"] if peaks else []
        return (
            work.flops / work.nbytes,
            work.flops / time_us / 1e3,
            text(product.label, duration(time_us) + count, *reached),
        )

    tuned = points("tuned", TUNED, [point(product, product.time_us) for product in products])
    longest = max(product.count * product.time_us for product in products)
    sizes = [max(_MARKS[0], _MARKS[1] * (own.count * own.time_us / longest) ** 0.5) for own in products]
    tuned["marker"] |= {"size": sizes, "opacity": 0.75}
    defaults = [point(product, product.default_time_us) for product in products if product.default_time_us]
    ridges = {arithmetic: rate / roof.bandwidth for arithmetic, rate in sorted(roof.rates.items())}
    first, last = min(*tuned["x"], *ridges.values()) / 2, max(*tuned["x"], *ridges.values()) * 2
    roofs = [
        line(
            f"{'peak' if peaks else 'best'} in {arithmetic}",
            (first, ridge, last),
            [min(x, ridge) * roof.bandwidth / 1e3 for x in (first, ridge, last)],
            color=colour,
            dash="solid" if peaks else "dash",
        )
        for (arithmetic, ridge), colour in zip(ridges.items(), itertools.cycle(COLOURS[1:]))
    ]
    traces = [*roofs, *([points("default", DEFAULT, defaults)] if defaults else []), tuned]
    return chart(traces, axis("FLOP / byte", **LOG), axis("GFLOP/s", **LOG), 400)
