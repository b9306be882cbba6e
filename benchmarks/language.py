"""Tokens a second of `LanguageModel`, beside llama.cpp's on the same file.

    python -m benchmarks.language 135M 1B --folder models --llama-bench llama.cpp/build/bin/llama-bench --table t.json

A model is a file, or one of 135M, 1B and 8B: a well-known Llama's shape with random q4_0 weights, which is written into
the folder unless it is there. `decode` is 128 tokens, each chosen from the last one's logits, `deep` is the same after
2,048 tokens, and `prompt` is 512 tokens at once. llama-bench feeds random tokens, and so chooses none. The two take
turns, and a rate is the median. In each turn the greedy tokens are checked against the logits of a whole prompt.
"""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
import gguf
import numpy as np

from benchmarks.bundles import compiled, measured
from tuner import LanguageModel


class Shape(NamedTuple):
    width: int
    hidden: int
    heads: int
    key_heads: int
    layers: int
    vocabulary: int


class Work(NamedTuple):
    """Counts of tokens. Those that come `before` are not timed."""

    before: int
    prompt: int
    decoded: int


SHAPES = {
    "135M": Shape(576, 1536, 9, 3, 30, 49152),
    "1B": Shape(2048, 8192, 32, 8, 16, 128256),
    "8B": Shape(4096, 14336, 32, 8, 32, 128256),
}
_CLOSE = 0.05
"""Of the logits' spread. Rounded activations make a prompt's logits differ from a single step's."""


def write_model(shape: Shape, path: Path) -> None:
    """It has no vocabulary. Every matrix repeats one stock of blocks, from a place of its own."""
    rng, kind, width = np.random.default_rng(0), gguf.GGMLQuantizationType.Q4_0, shape.width
    writer = gguf.GGUFWriter(partial := path.with_suffix(".partial"), "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_block_count(shape.layers)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(width // shape.heads)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")
    blocks = gguf.quantize(rng.normal(0, 0.5 / width**0.5, (100_003, 32)).astype(np.float32), kind)
    keys = width // shape.heads * shape.key_heads
    layer = {"attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width), "attn_output": (width, width)}
    layer |= {"ffn_gate": (shape.hidden, width), "ffn_up": (shape.hidden, width), "ffn_down": (width, shape.hidden)}
    matrices = {f"blk.{number}.{role}": sizes for number in range(shape.layers) for role, sizes in layer.items()}
    for name, (rows, columns) in (
        dict.fromkeys(("token_embd", "output"), (shape.vocabulary, width)) | matrices
    ).items():
        data = np.resize(np.roll(blocks, rng.integers(len(blocks)), 0), (rows, columns // 32 * blocks.shape[1]))
        writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)
    for name in ("output", *(f"blk.{number}.{role}" for number in range(shape.layers) for role in ("attn", "ffn"))):
        writer.add_tensor(f"{name}_norm.weight", rng.uniform(0.5, 1.5, width).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)


def model_path(name: str, folder: Path) -> Path:
    if name not in SHAPES:
        return Path(name)
    if not (path := folder / f"llama-{name}-q4_0.gguf").exists():
        write_model(SHAPES[name], path)
    return path


def _repeats(*, on_cpu: bool) -> int:
    """In a turn. A GPU's first runs are slow: its clock has to rise, and llama.cpp captures its graphs."""
    return 1 if on_cpu else 7


def our_rate(model: LanguageModel, work: Work) -> float:
    """The tokens that come before stay in the cache from turn to turn."""
    ids = np.random.default_rng(0).integers(model.vocabulary, size=work.before + max(work.prompt, 1)).tolist()
    if model.tokens[: work.before] != tuple(ids[: work.before]):
        model.reset()
        model.logits(ids[: work.before])
    model.reset(work.before)
    began = time.perf_counter()
    tokens = list(model.generate(ids[work.before :], max(work.decoded, 1), stop=()))
    seconds = time.perf_counter() - began
    if work.decoded:
        model.reset(work.before)
        logits = model.logits(ids[work.before :] + tokens[:-1])
        if not logits[tokens[-1]] >= logits.max() - _CLOSE * logits.std():
            raise click.ClickException("decoding chose a token that the same sequence as a prompt does not give")
    return (work.prompt + work.decoded) / seconds


def peer_rate(program: Path, path: Path, work: Work, *, on_cpu: bool) -> float:
    counts = {"-d": work.before, "-p": work.prompt, "-n": work.decoded, "-fa": 1, "-r": _repeats(on_cpu=on_cpu)}
    counts |= {"-ngl": 0, "-t": len(os.sched_getaffinity(0))} if on_cpu else {}
    command = [program, "-m", path, "-o", "json", *(word for pair in counts.items() for word in pair)]
    [row] = json.loads(subprocess.run([*map(str, command)], check=True, capture_output=True).stdout)
    return float(statistics.median(row["samples_ts"]))


def bundle_row(model: LanguageModel, path: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Of decoding. With the C runtime's driver and the one here differing, so may the tokens."""
    given = [f"--{name}={value}" for name, value in options.items() if value and name != "table"]
    with tempfile.TemporaryDirectory() as name:
        export = ("--for", path, "--context", model.context, *given, *filter(None, [options["table"]]))
        found = measured(compiled(Path(name)), Path(name), *export)
    model.reset()
    same = found["tokens"] == [*model.generate([1], len(found["tokens"]), stop=())]
    return {"work": "decode from a bundle", "tokens_per_s": found["tokens_per_s"], "same_tokens": same}


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True)
@click.option("--folder", type=Path, default=".", help="Of the random models.")
@click.option("--llama-bench", type=Path, help="Built for the same device. Without it, only ours is timed.")
@click.option("--work", "works", multiple=True, type=click.Choice(("decode", "deep", "prompt")), help="Default: all.")
@click.option("--decoded", default=128)
@click.option("--depth", default=2048)
@click.option("--prompt-length", default=512)
@click.option("--turns", default=3, help="With 0, the models are only written, and their programs built.")
@click.option("--bundle", is_flag=True, help="Decode from a bundle too.")
@click.option("--table", type=Path)
@click.option("--device")
@click.option("--dtype")
@click.option("--precision")
def main(
    models: tuple[str, ...],
    folder: Path,
    llama_bench: Path | None,
    works: tuple[str, ...],
    decoded: int,
    depth: int,
    prompt_length: int,
    turns: int,
    bundle: bool,
    **options: Any,
) -> None:
    every = {"decode": Work(0, 0, decoded), "deep": Work(depth, 0, decoded), "prompt": Work(0, prompt_length, 0)}
    for name in models:
        path, began = model_path(name, folder), time.perf_counter()
        model = LanguageModel(path, context=max(map(sum, every.values())) + 1, **options)
        next(model.generate([1], stop=()))
        device = model.runtime.device
        loading = {"first_token_s": round(time.perf_counter() - began, 2), "device_bytes": model.nbytes}
        click.echo(json.dumps({"model": name, "device": device.name, "file_bytes": path.stat().st_size, **loading}))
        if bundle:
            click.echo(json.dumps({"model": name} | bundle_row(model, path, options)))
        for kind in (works or every) if turns else ():
            ours, theirs = [], []
            for _ in range(turns):
                repeats = range(_repeats(on_cpu=device.kind == "cpu"))
                ours.append(statistics.median(our_rate(model, every[kind]) for _ in repeats))
                theirs += (
                    [peer_rate(llama_bench, path, every[kind], on_cpu=device.kind == "cpu")] if llama_bench else []
                )
            row = {"tokens_per_s": statistics.median(ours)}
            if theirs:
                row |= {"llama.cpp": (peer := statistics.median(theirs)), "speed": row["tokens_per_s"] / peer}
            click.echo(json.dumps({"model": name, "work": kind} | {key: round(own, 2) for key, own in row.items()}))


if __name__ == "__main__":
    main()
