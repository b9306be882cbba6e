"""The options that describe each operator's problems, which its tuning command and `lookup` share."""

import itertools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import Decorator, together
from tuner.errors import InputError

if TYPE_CHECKING:
    from tuner.ops.problem import Problem


@dataclass(frozen=True)
class ProblemOptions:
    options: Decorator
    take: Callable[[dict[str, Any]], list["Problem"]]
    """Makes the problems, and removes its options from the command's arguments."""


def parse_sizes(option: str, text: str, form: str, counts: range, least: int = 1) -> list[int]:
    """Whole numbers between x's or commas."""
    parts = re.split(r"\s*[xX\u00d7,*]\s*", text.strip())
    if len(parts) not in counts or not all(re.fullmatch(r"[0-9]{1,18}", part) and int(part) >= least for part in parts):
        raise InputError(f"{option} must be {form} with {'positive ' * least}whole numbers, not {text!r:.80}")
    return [int(part) for part in parts]


def _shape_option(form: str, *, required: bool = True) -> Decorator:
    return click.option(
        "--shape", multiple=True, required=required, metavar=form, help="Repeat it for several problems."
    )


def _dtype_option(others: str) -> Decorator:
    return click.option("--dtype", default="float32", metavar="TYPE", help=f"float32 (the default), {others}.")


_accumulate_option = click.option(
    "--accumulate",
    default="float32",
    metavar="TYPE",
    help="float16 sums in half, which is less exact. Default: float32.",
)


def _take_matmuls(given: dict[str, Any]) -> list["Problem"]:
    from tuner.ops.matmul.problem import MatMul

    layouts = [(given.pop("adj_lhs"), given.pop("adj_rhs"))]
    if given.pop("all_layouts"):
        layouts = list(itertools.product((False, True), (False, True)))
    rest = {name: given.pop(name) for name in ("dtype", "const_rhs", "accumulate", "broadcast")}
    if not given["shape"]:
        raise InputError("give the sizes with --shape MxNxK or MxNxKxB")
    shapes = [[*parse_sizes("--shape", text, "MxNxK or MxNxKxB", range(3, 5)), 1] for text in given.pop("shape")]
    return [
        MatMul(m, n, k, batch, adj_lhs=lhs, adj_rhs=rhs, **rest)
        for m, n, k, batch, *_ in shapes
        for lhs, rhs in layouts
    ]


def _take_convolutions(given: dict[str, Any]) -> list["Problem"]:
    from tuner.ops.conv2d.problem import Conv2d

    n, h, w, c = parse_sizes("--input", given.pop("input"), "NxHxWxC", range(4, 5))
    filters, kh, kw = parse_sizes("--filter", given.pop("filter"), "OxKHxKW", range(3, 4))
    rest = {name: given.pop(name) for name in ("dtype", "groups", "const_weights", "accumulate")}
    rest |= {
        name: parse_sizes(f"--{name}", given.pop(name), "N or YxX", range(1, 3)) for name in ("stride", "dilation")
    }
    pad = given.pop("pad")
    padding = pad if pad.isalpha() else parse_sizes("--pad", pad, "N, YxX or TOP,BOTTOM,LEFT,RIGHT", range(1, 5), 0)
    return [Conv2d(n, h, w, c, filters, kh, kw, padding=padding, **rest)]


def _elementwise(op: str, dtypes: str, **own: Decorator) -> ProblemOptions:
    def take(given: dict[str, Any]) -> list["Problem"]:
        from tuner.ops.registry import problem_from_json

        rest = {"op": op} | {name: given.pop(name) for name in ("dtype", *own)}
        sizes = [math.prod(parse_sizes("--shape", text, "AxBx...", range(1, 65))) for text in given.pop("shape")]
        return [problem_from_json(rest | {"elements": elements}) for elements in sizes]

    return ProblemOptions(together(_shape_option("AxBx..."), *own.values(), _dtype_option(dtypes)), take)


OPERATORS = {
    "matmul": ProblemOptions(
        together(
            _shape_option("MxNxK[xB]", required=False),
            _dtype_option("float16, uint8 or int8"),
            click.option("--adj-lhs", is_flag=True, help="lhs is stored as [K, M]."),
            click.option("--adj-rhs", is_flag=True, help="rhs is stored as [N, K]."),
            click.option("--all-layouts", is_flag=True, help="All four combinations of those two."),
            click.option("--const-rhs", is_flag=True, help="rhs is constant, so preparing it is left out of the time."),
            click.option("--broadcast", type=click.Choice(("lhs", "rhs")), help="One matrix serves the whole batch."),
            _accumulate_option,
        ),
        _take_matmuls,
    ),
    "conv2d": ProblemOptions(
        together(
            click.option("--input", required=True, metavar="NxHxWxC"),
            click.option("--filter", required=True, metavar="OxKHxKW"),
            click.option("--stride", default="1", metavar="N|YxX"),
            click.option("--pad", default="0", metavar="PAD", help="N, YxX, TOP,BOTTOM,LEFT,RIGHT, same or valid."),
            click.option("--dilation", default="1", metavar="N|YxX"),
            click.option("--groups", type=int, default=1, metavar="N"),
            _dtype_option("float16, uint8 or int8"),
            click.option("--const-weights", is_flag=True, help="Preparing the weights is left out of the time."),
            _accumulate_option,
        ),
        _take_convolutions,
    ),
    "activation": _elementwise(
        "activation",
        "float16, uint8, int8 or int16",
        function=click.option("--function", default="relu", metavar="NAME", help="relu (the default), gelu, tanh..."),
    ),
    "floor": _elementwise("floor", "or float16"),
    "select": _elementwise(
        "select",
        "or any other of 1, 2, 4 or 8 bytes",
        first_axis=click.option("--first-axis", is_flag=True, help="The condition is 1-D, and picks whole slices."),
    ),
}
