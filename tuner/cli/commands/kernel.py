import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import PATH, tuning_options
from tuner.cli.tuning import tune_problems
from tuner.cli.workloads import load_workload
from tuner.errors import InputError

if TYPE_CHECKING:
    from tuner.custom.spec import KernelSpec

_MAX_PROBLEMS = 1000


def read_sizes(texts: Iterable[str]) -> list[dict[str, int]]:
    """Options that name the same sizes are alternatives, and those that name different ones combine."""
    groups: dict[frozenset[str], list[dict[str, int]]] = {}
    for text in texts:
        named: dict[str, list[int]] = {}
        values: list[int] | None = None
        for part in text.split(","):
            match = re.fullmatch(r"\s*(?:(\w+)\s*=)?\s*(\d(?:_?\d){0,17})\s*", part)
            if match and match[1]:
                values = named.setdefault(match[1], [])
            # n=1,000 is no list of two sizes
            if not match or values is None or re.match(r"0\d", match[2]):
                raise InputError(f"--size takes whole numbers, as in n=4096 or rows=64,cols=128, not {text!r:.80}")
            values.append(int(match[2]))
        groups.setdefault(frozenset(named), []).extend(
            _product([{n: v} for v in values] for n, values in named.items())
        )
    names = [name for group in groups for name in group]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"--size gives {repeated[0]} together with different sizes; name the same ones each time")
    return _product(groups.values())


def _product(alternatives: Iterable[list[dict[str, int]]]) -> list[dict[str, int]]:
    choices = list(itertools.islice(itertools.product(*alternatives), _MAX_PROBLEMS + 1))
    if len(choices) > _MAX_PROBLEMS:
        raise InputError(f"--size makes more than the limit of {_MAX_PROBLEMS:,} problems")
    return [{name: value for part in choice for name, value in part.items()} for choice in choices]


def _library_sizes(
    spec: "KernelSpec", given: list[dict[str, int]], dtype: str | None, workloads: tuple[str, ...]
) -> list[dict[str, int]]:
    from tuner.custom.libraries.product import DTYPES_BY_BITS, LibrarySpec
    from tuner.ops.core.dtypes import dtype_name
    from tuner.plan.dtypes import DTYPES

    if not isinstance(spec, LibrarySpec):
        raise InputError("--dtype and --for are for acl-matmul and clblast-gemm; a spec of your own has --size")
    if dtype:
        bits = DTYPES[dtype_name(dtype, tuple(DTYPES_BY_BITS.values()), spec.name)].bits
        if any(sizes.get("bits", bits) != bits for sizes in given):
            raise InputError("--dtype and the size bits disagree; give one of them")
    if not workloads:
        return [sizes | {"bits": bits} for sizes in given]
    if any(sizes.keys() & {"m", "n", "k"} for sizes in given):
        raise InputError("--for gives the sizes m, n and k, so --size cannot")
    found = [spec.sizes_of(problem) for problem in load_workload(workloads, dtype, {}).counts]
    if not any(found):
        raise InputError(f"the workload has no product that {spec.name} computes")
    if None in found:
        click.echo(f"Passed over, as {spec.name} does not compute them: {found.count(None):,} problems", err=True)
    return [sizes | own for sizes in found if sizes for own in given]


@click.command("kernel")
@click.argument("file", metavar="SPEC", type=click.Path())
@click.option(
    "--size", "sizes", multiple=True, metavar="NAME=N", help="In place of the spec's; repeats, an entry each."
)
@click.option("--no-verify", is_flag=True, help="Do not check the outputs. The entry is marked as unverified.")
@click.option("--source", type=PATH, metavar="DIR", help="For a library's kernel: your copy of its source.")
@click.option("--dtype", metavar="TYPE", help="For a library's kernel: float32 or float16.")
@click.option(
    "--for", "workloads", multiple=True, metavar="WORKLOAD", help="For a library's kernel: its matmuls; repeats."
)
@tuning_options
def command(
    file: str,
    sizes: tuple[str, ...],
    no_verify: bool,
    source: Path | None,
    dtype: str | None,
    workloads: tuple[str, ...],
    **options: Any,
) -> None:
    """Tune your own kernel.

    SPEC is a TOML spec, a T1 problem (.json), or a bundled example: complex_gemv, dot, filter, partial_sums,
    reduction, stencil or transpose. acl-matmul and clblast-gemm are the kernels of those libraries.

    \b
    Examples:
      cltune kernel transpose --trials 20
      cltune kernel scale.toml --size n=4096 --size n=1048576
      cltune kernel blur.toml --size rows=1080,cols=1920 --time 2m
      cltune kernel clblast-gemm --source CLBlast --size m=1024,n=1024,k=1024
    """
    from tuner.custom.libraries.loading import spec_to_tune
    from tuner.custom.tuning import kernel_problems, with_budget

    spec, given = spec_to_tune(file, source, no_verify=no_verify), read_sizes(sizes)
    if dtype or workloads:
        given = _library_sizes(spec, given, dtype, workloads)
    tune_problems(kernel_problems(spec, given, options), **with_budget(spec, options))
