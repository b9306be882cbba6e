"""The options that describe a workload, and reading one from them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from tuner.cli.options import PATH, together
from tuner.errors import InputError, os_errors
from tuner.plan.dims import Dims, parse_dims

if TYPE_CHECKING:
    from tuner.workloads import Workload

WORKLOAD_OPTIONS = ("dtype", "dims", "samples", "precision", "signature", "outputs", "host_nodes")
workload_options = together(
    click.option(
        "--dtype", metavar="TYPE", help="For rows that name none, and in place of a model's floats. Default: float32."
    ),
    click.option(
        "--dim",
        "dims",
        multiple=True,
        metavar="NAME=N",
        callback=lambda _context, _option, texts: parse_dims(texts),
        help="A symbolic size: one (batch=8), some (batch=1,8) or a range (sequence=1..512). Repeats add up.",
    ),
    click.option(
        "--sample",
        "samples",
        multiple=True,
        metavar="NAME=FILE.npy",
        help="A real input of a model, from which shapes are taken. Repeats.",
    ),
    click.option(
        "--precision", type=click.Choice(("default", "strict")), help="strict applies to every matmul and convolution."
    ),
    click.option("--signature", metavar="NAME", help="An entry point of a TFLite model. Default: its first subgraph."),
    click.option(
        "--output",
        "outputs",
        multiple=True,
        metavar="NAME",
        help="Cut an ONNX model down to what this tensor needs. Repeats.",
    ),
    click.option("--host-nodes", is_flag=True, help="Have ONNX Runtime compute the nodes that cltune cannot."),
)


def complete_workload(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    """Shells take either words or file names from one completion, so files are offered where no name fits."""
    from tuner.workloads import bundled_names

    names = [CompletionItem(name) for name in bundled_names() if name.startswith(incomplete)]
    return names or [CompletionItem(incomplete, type="file")]


def read_samples(samples: Sequence[str]) -> dict[str, Any]:
    import numpy as np

    arrays = {}
    for name, _, file in (text.partition("=") for text in samples):
        if not file:
            raise InputError(f"--sample takes an input's name and a file, such as image=cat.npy, not {name!r:.80}")
        with os_errors(f"read {file}"):
            try:
                with Path(file).expanduser().open("rb") as opened:
                    arrays[name] = np.lib.format.read_array(opened, allow_pickle=False)
            except (ValueError, SyntaxError, TokenError):
                raise InputError(f"{file} is not an array of numbers that numpy.save wrote, or it is cut off") from None
    return arrays


def load_workload(
    sources: Sequence[str],
    dtype: str | None,
    dims: Dims,
    precision: str | None = None,
    samples: Sequence[str] = (),
    **reading: Any,
) -> "Workload":
    """Reads all the sources, and says on standard error what was passed over."""
    from tuner.report.workload import workload_notices
    from tuner.workloads import read_workloads

    workload = read_workloads(sources, dtype=dtype, dims=dims, samples=read_samples(samples), **reading)
    if precision:
        workload.demand(precision)
    for notice in workload_notices(workload):
        click.echo(notice, err=True)
    return workload


journal_and_workload_options = together(
    click.option("--journal", type=PATH, metavar="FILE", help="Where the trials are. Default: beside the table."),
    click.option(
        "--for",
        "sources",
        multiple=True,
        metavar="WORKLOAD",
        shell_complete=complete_workload,
        help="As for `cltune run`; repeats.",
    ),
    workload_options,
)


def output_file(given: Path | None, reading: dict[str, Any]) -> Path | None:
    """Without -o, the last --output is the file to write, as for every command that reads no model."""
    if given or not reading["outputs"]:
        return given
    *reading["outputs"], file = reading["outputs"]
    return Path(PATH(file))


def optional_workload(sources: tuple[str, ...], records: Mapping[str, Any], **reading: Any) -> "Workload | None":
    """`reading` has the options of `workload_options`. For a model, those not given are taken from its record."""
    if not sources and any(reading.values()):
        raise InputError(
            "--dtype, --dim, --sample, --precision, --signature, --output and --host-nodes describe a workload, "
            "so they need --for WORKLOAD"
        )
    if not sources:
        return None
    from tuner.cli.remembered import models_among, with_remembered
    from tuner.table.models import Tuning

    given = Tuning(*(reading.pop(name) for name in ("dims", "dtype", "precision")))
    options = with_remembered(
        models_among(sources if records else (), reading),
        given,
        read_samples(reading["samples"]),
        records,
    )
    return load_workload(sources, options.dtype, options.dims, options.precision, **reading, records=records)
