"""Feeds the readers damaged text, and input past their limits. It needs no device.

    python -m tests.stress.readers

Damaged text must be read or refused with one of the project's errors. What is read is then used, as far as a plan.
"""

import json
import os
import random
import re
import shlex
import tempfile
import time
import warnings
from collections import Counter
from dataclasses import replace
from importlib import resources
from pathlib import Path

import click
from onnx import helper

from tests.custom.conftest import SCALE_TOML, write_scale_files
from tests.recorded_spaces import read_space
from tests.workloads.test_text_workloads import SAMPLES
from tuner import CltuneError, CltuneWarning, Floor, InputError, MatMul, Table, load_spec
from tuner.cli.main import main as cltune
from tuner.cli.problems import take_problems
from tuner.ops.core.family import default_config, make_plan
from tuner.table.lookup import Lookup
from tuner.tuning.options import Options
from tuner.tuning.space import Space
from tuner.workloads import read_workloads

SHIPPED = Table.load(resources.files("tuner.results") / "nvidia-h100-80gb-hbm3.json")
GPU = SHIPPED.device
SECONDS = 1.0
MB = 1 << 20

TOKEN = re.compile(r'"[^"\n]*"|[0-9.]+|[A-Za-wyz_]\w*|\s+|.')
ODD = (
    *("", "0", "1", "-1", "3", "64", "1.5", "1e99", "1e-320", "2147483648", "9" * 30, "9" * 5000, "\u0663", "\u00b2"),
    *("true", "null", "NaN", "nan", "inf", "[]", "[[]]", "{}", "[1, 2]", '""', '"x"', '"4 -DEVIL"', '"\\ud800"', "\0"),
    *'[]{}",=\n;-x*/(',
)
OPTION = re.compile(r"-D(?:[a-z]\w*_)?[A-Z][A-Z0-9_]*=-?\w+|-cl-[\w=.-]+")


def damaged(text, rng):
    """With up to three tokens replaced, by odd ones or by others of the text."""
    tokens = TOKEN.findall(text)
    values = [index for index, token in enumerate(tokens) if token[0].isalnum() or token[0] == '"']
    for _ in range(rng.choice((1, 1, 2, 3))):
        index = rng.choice(rng.choice((values, values, values, range(len(tokens)))))
        tokens[index] = rng.choice(ODD) if rng.random() < 0.7 else tokens[rng.choice(values)]
    return "".join(tokens)


def plan(config, problem, device=GPU):
    for launch in make_plan(config, problem.dense_call(), device).launches:
        options = launch.program.options
        assert all(OPTION.fullmatch(option) and "EVIL" not in option for option in options), options


def use_problems(problems):
    for problem in list(problems)[:8]:
        plan(default_config(problem, GPU), problem)


def use_arguments(op):
    def use(path):
        try:
            given = cltune.get_command(None, op).make_context(op, path.read_text().split(" ")).params
        except click.UsageError as error:
            raise InputError(error.message) from None
        use_problems(take_problems(op, given))

    return use


def use_workload(path):
    use_problems(read_workloads([path]).counts)


def use_space(path):
    problem = MatMul(64, 64, 64)
    for config in Space(Options(space=path), GPU, [problem]).candidates(problem)[:8]:
        plan(config, problem)


def use_spec(path):
    problem = load_spec(path).problem()
    make_plan(Space(Options(), GPU, [problem]).candidates(problem)[-1], problem.dense_call(), GPU)


def use_table(path):
    table = Table.load(path)
    lookup = Lookup([table], table.device)
    for entry in table:
        size = entry.problem.size_fields[0]
        for problem in (entry.problem, replace(entry.problem, **{size: entry.problem.sizes[0] + 1})):
            plan(lookup.choose(problem).config, problem, table.device)
    table.save(path)
    assert Table.load(path).entries.keys() == table.entries.keys()


def sample_table():
    """An entry of each family that the shipped table has."""
    entries = {entry.config.family: entry for entry in SHIPPED}.values()
    short = (replace(entry, runners_up=entry.runners_up[:1]) for entry in entries)
    return json.dumps(Table(GPU, {entry.problem: entry for entry in short}).to_json())


CONVOLUTION = "--input 1x9x9x4 --filter 8x3x3 --stride 2x1 --pad 0,1,0,1 --dilation 1 --groups 2 --dtype fp16"
SPACE = 'family = ["direct", "tiled"]\nm0 = [4]\n[direct]\nn0 = [1, 4]\n[direct.gpu]\nk0 = 4\n[tiled]\ntile_k = [8]\n'
# The file's name, its sound text, and what is done with it.
READERS = {
    "matmul's shapes": ("arguments", "--shape 64x32x16x2 --dtype int8", use_arguments("matmul")),
    "convolution's shapes": ("arguments", CONVOLUTION, use_arguments("conv2d")),
    "element-wise shapes": ("arguments", "--shape 4,5,6 --function gelu --dtype f16", use_arguments("activation")),
    **{f"a workload, {name}": (name, text, use_workload) for name, text in SAMPLES.items()},
    "a space": ("space.toml", SPACE, use_space),
    "a kernel's spec": ("scale.toml", SCALE_TOML, use_spec),
    "a table": ("t.json", sample_table(), use_table),
    "a recorded space": ("r.csv", "family,m0,status,time_ms\na,4,ok,1.5\na,8,timeout,\nb,,ok,2\n", read_space),
}


def fuzz(name, directory, seeds):
    """Returns how many texts were read, and how many refused."""
    file, sound, use = READERS[name]
    path, tally = write_scale_files(directory).with_name(file), Counter(read=0, refused=0)
    path.write_text(sound)
    use(path)
    for seed in seeds:
        path.write_text(text := damaged(sound, random.Random(seed)))
        try:
            with warnings.catch_warnings(action="ignore", category=CltuneWarning):
                use(path)
            tally["read"] += 1
        except CltuneError:
            tally["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed} of {name}: {shlex.quote(text):.3000}")
            raise
    return tally


def sized(start, nbytes):
    def write(path):
        path.write_bytes(start)
        os.truncate(path, nbytes)

    return write


def text(make):
    return lambda path: path.write_text(make())


def many_nodes(path):
    nodes = [helper.make_node("Relu", ["x"], ["y"])] * 200_001
    path.write_bytes(helper.make_model(helper.make_graph(nodes, "g", [], [])).SerializeToString())


def misses(count):
    return "".join(json.dumps({"problem": Floor(size + 1).to_json(), "count": 1}) + "\n" for size in range(count))


def spec_with(expression):
    return text(lambda: SCALE_TOML.replace("GROUP * ITEMS <= 32", expression))


WIDE = list(range(1, 201))
HUGE_SPACE = f"[direct]\nm0 = {WIDE}\nk0 = {WIDE}\nn0 = [1, 2, 4, 8]\ngroup_m = [1, 2, 4, 8]\ngroup_n = [1, 2, 4, 8]"
# The file's name, how it is written, what reads it, and words of the message.
LIMITS = {
    "a table's size": ("t.json", sized(b"{", 512 * MB + 1), use_table, "512 MB"),
    "a CSV file's size": ("w.csv", sized(b"m,n,k\n" * 999, 32 * MB + 1), use_workload, "limit"),
    "a CSV file's rows": ("w.csv", text(lambda: "m,n,k\n" + "1,2,3\n" * 20_001), use_workload, "20,000"),
    "a TOML workload's size": ("w.toml", sized(b"#", MB + 1), use_workload, "limit"),
    "a grid": ("w.toml", text(lambda: f"[[matmul]]\nm = {WIDE}\nn = {WIDE}\nk = {WIDE}"), use_workload, "20,000"),
    "a miss log's lines": ("w.log", text(lambda: misses(1) * 200_001), use_workload, "200,000"),
    "a miss log's problems": ("w.log", text(lambda: misses(20_002)), use_workload, "20,000"),
    "a model's size": ("m.onnx", sized(b"\x08", 2048 * MB + 1), use_workload, "limit"),
    "a model's nodes": ("m.onnx", many_nodes, use_workload, "200,000"),
    "a space's size": ("s.toml", sized(b"#", MB + 1), use_space, "limit"),
    "a space's combinations": ("s.toml", text(lambda: HUGE_SPACE), use_space, "2,000,000"),
    "a spec's size": ("scale.toml", sized(b"#", MB // 4 + 1), use_spec, "limit"),
    "an expression's length": ("scale.toml", spec_with("1 + " * 250 + "1"), use_spec, "1,000"),
    "an expression's numbers": ("scale.toml", spec_with("9 ** 9 ** 9 ** GROUP"), use_spec, "constraints"),
    "a recorded space's rows": ("r.csv", text(lambda: "a,time\n" + "1,1\n" * 200_001), read_space, "200,000"),
    "a recorded space's size": ("r.json", sized(b"{", 256 * MB + 1), read_space, "limit"),
}


def refusal_seconds(name, directory):
    file, write, use, words = LIMITS[name]
    write(path := write_scale_files(directory).with_name(file))
    started, message = time.perf_counter(), "it was read"
    try:
        use(path)
    except InputError as error:
        message = str(error).replace(str(directory), "")
    seconds = time.perf_counter() - started
    path.unlink()
    assert words in message, f"{name}: {message}"
    return seconds


@click.command(help=__doc__)
@click.option("--count", default=10_000, show_default=True, help="Damaged texts for each reader.")
@click.option("--seed", default=0, show_default=True)
def main(count, seed):
    with tempfile.TemporaryDirectory() as directory:
        for name in READERS:
            tally = fuzz(name, Path(directory), range(seed, seed + count))
            click.echo(f"{name}: {tally['read']:,} read, {tally['refused']:,} refused")
        times = {name: refusal_seconds(name, Path(directory)) for name in LIMITS}
    for name, seconds in times.items():
        click.echo(f"past the limit of {name}: refused in {seconds:.3f} s")
    if max(times.values()) > SECONDS:
        raise click.ClickException(f"a refusal took over {SECONDS} s")


if __name__ == "__main__":
    main()
