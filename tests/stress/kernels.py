"""Tries random combinations of problem and legal config against the reference, on each installed driver.

    python -m tests.stress.kernels

A build costs as much as a hundred runs, so each config is tried on several problems that mostly share its binaries.
Views, epilogues and values are random too. A failure names the seed of its config, which --seed and --count 1 repeat.
"""

import itertools
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import click

from tests.drivers.mesa import LLVMPIPE, PYTHON_ON_LLVMPIPE
from tests.drivers.mmul import mmul_runtime
from tests.ops import test_attention, test_block_rounding, test_blocks, test_conv2d, test_elementwise, test_matmul
from tests.random_calls import DTYPES, generator, legal_example, pick, unsuited
from tuner import Attention, Conv2d, MatMul, Runtime
from tuner.device.discovery import all_devices, describe, matching_devices
from tuner.measure.pool import default_workers
from tuner.ops.blocks.formats import FORMATS
from tuner.ops.core.family import why_illegal

INTEL = Path(__file__).parents[2] / ".drivers/intel/lib/libintelocl.so"
STEP = 16
"""Sizes that differ by it have the same alignment."""


def grown_matmul(rng, problem):
    return replace(problem, **{size: getattr(problem, size) + STEP * int(rng.integers(8)) for size in "mnk"})


def grown_convolution(rng, problem):
    sizes = {size: getattr(problem, size) + int(rng.integers(STEP)) for size in "hw"}
    if problem.groups == problem.c > 1:
        groups = problem.groups + STEP * int(rng.integers(3))
        return replace(problem, **sizes, c=groups, groups=groups, filters=groups * problem.filters // problem.groups)
    more = {size: getattr(problem, size) + STEP * problem.groups * int(rng.integers(3)) for size in ("c", "filters")}
    return replace(problem, **sizes, **more)


def try_reduction(rt, seed, shapes, tests, family, draw_problem, grown):
    rng = generator("stress", seed)
    first, config = legal_example(rng, family, rt.device, partial(draw_problem, rng))
    drawn = dict.fromkeys((first, *(grown(rng, first) for _ in range(3 * shapes))))
    problems = [problem for problem in drawn if not why_illegal(config, problem, rt.device)][:shapes]
    for problem in problems:
        try:
            tests.check(rt, generator("views", seed), problem, config)
        except Exception as error:
            raise AssertionError(f"{problem} with {config}: {error}") from None
    return len(problems)


def try_matmul(family, rt, seed, shapes):
    draw = partial(test_matmul.random_problem, dtypes=DTYPES, largest=600 if rt.device.kind == "gpu" else 100)
    return try_reduction(rt, seed, shapes, test_matmul, family, draw, grown_matmul)


def try_convolution(family, rt, seed, shapes):
    draw = partial(test_conv2d.random_problem, family=family)
    return try_reduction(rt, seed, shapes, test_conv2d, family, draw, grown_convolution)


def try_attention(family, rt, seed, shapes):
    def grown(rng, problem):
        return replace(
            problem, queries=problem.queries + int(rng.integers(99)), keys=problem.keys + int(rng.integers(99))
        )

    draw = partial(test_attention.random_problem, largest=300 if rt.device.kind == "gpu" else 50)
    return try_reduction(rt, seed, shapes, test_attention, family, draw, grown)


def try_blocks(family, rt, seed, shapes):
    if family in test_block_rounding.ROUNDING:
        test_block_rounding.check_family(rt, family, pick(generator("stress", seed), *FORMATS), seed)
        return 1

    def grown(rng, problem):
        return replace(
            problem,
            m=problem.m + int(rng.integers(9)),
            n=problem.n + STEP * int(rng.integers(8)),
            k=problem.k + 256 * int(rng.integers(3)),
        )

    draw = partial(test_blocks.random_problem, largest=300 if rt.device.kind == "gpu" else 60)
    return try_reduction(rt, seed, shapes, test_blocks, family, draw, grown)


def try_elementwise(rt, seed, shapes):
    rng = generator("stress", seed)
    function, dtype = pick(rng, *test_elementwise.FUNCTIONS), pick(rng, "float32", "float16", "bfloat16")
    test_elementwise.test_activation_matches_its_definition(rt, function, dtype, seed)
    test_elementwise.test_floor_is_numpys_to_the_sign_of_zero(rt, dtype, seed)
    test_elementwise.test_select_copies_bits(rt, seed)
    return 3


def try_emulated_mmul(rt, seed, shapes):
    try_family, name = pick(generator("mmul", seed), (try_matmul, "mmul"), (try_convolution, "implicit_mmul"))
    return try_family(name, mmul_runtime(rt.device.name), seed, shapes)


def kinds_of_trial(device):
    """One for each family. It takes a runtime, a seed and a number of shapes, and returns the number that it tried."""
    operators = (
        (try_matmul, MatMul(1, 1, 1)),
        (try_convolution, Conv2d(*[1] * 7)),
        (try_blocks, MatMul(1, 1, 32, weights="q4_0")),
        (try_attention, Attention(*[1] * 5)),
    )
    suited = [
        partial(try_family, name)
        for try_family, op in operators
        for name in op.families()
        if not unsuited(name, device)
    ]
    return [try_elementwise, *suited, *[try_emulated_mmul] * (device.kind == "cpu")]


def try_seed(rt, seed, shapes):
    """The seeds go round the families."""
    kinds = kinds_of_trial(rt.device)
    return kinds[seed % len(kinds)](rt, seed, shapes)


@cache
def runtime(index):
    return Runtime(device=index)


def in_worker(index, shapes, seed):
    try:
        with redirect_stdout(None):  # tests print what they try
            return try_seed(runtime(index), seed, shapes)
    except Exception as error:
        click.echo(f"seed {seed}: {error!s:.800}", err=True)
        return None


def try_device(index, count, shapes, first_seed):
    """Returns the number of configs that failed."""
    device, started = describe(all_devices()[index]), time.monotonic()
    seeds, results, workers = itertools.count(first_seed), [], default_workers(device)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        while (left := count - sum(filter(None, results))) > 0 and None not in results:
            results += pool.map(partial(in_worker, index, shapes), itertools.islice(seeds, -(-left // shapes)))
    click.echo(
        f"{device.name}, driver {device.driver}: {sum(filter(None, results)):,} combinations right, "
        f"from {len(results):,} seeds, of which {results.count(None)} failed; {time.monotonic() - started:.0f} s"
    )
    return results.count(None)


@click.command(help=__doc__)
@click.option("--device", default="", help="Only the devices that match. Default: all.")
@click.option("--count", default=10_000, show_default=True, help="Combinations for each device.")
@click.option("--shapes", default=40, show_default=True, help="Problems for each config.")
@click.option("--seed", default=0, show_default=True)
def main(device, count, shapes, seed):
    if LLVMPIPE.exists() and "OCL_ICD_VENDORS" not in os.environ and device.lower() in ("", "llvmpipe"):
        options = (f"--count={count}", f"--shapes={shapes}", f"--seed={seed}")
        if subprocess.run([*PYTHON_ON_LLVMPIPE, "-m", "tests.stress.kernels", *options], check=False).returncode:
            raise click.ClickException("llvmpipe failed")
        if device:
            return
    with tempfile.TemporaryDirectory() as vendors:
        if INTEL.exists() and "OCL_ICD_VENDORS" not in os.environ:
            for installed in Path("/etc/OpenCL/vendors").glob("*.icd"):
                shutil.copy(installed, vendors)
            Path(vendors, "intel-cpu.icd").write_text(str(INTEL))
            os.environ["OCL_ICD_VENDORS"] = vendors
        if not (indexes := matching_devices(device)):
            raise click.UsageError(f"no device matches {device!r}")
        if failed := sum(try_device(index, count, shapes, seed) for index in indexes):
            raise click.ClickException(f"{failed} seeds failed")


if __name__ == "__main__":
    main()
