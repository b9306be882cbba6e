"""A table's entries of `acl-matmul`, and else its `direct` matmul configs, as Compute Library's heuristics."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tuner.custom.libraries.acl import NAME, is_tile, layout
from tuner.custom.libraries.product import matmul_of
from tuner.errors import InputError, warn
from tuner.export.c_text import braces
from tuner.export.choices import best_direct, ranked
from tuner.ops.core.config import Config
from tuner.ops.core.user_kernel import Kernel
from tuner.ops.matmul.problem import MatMul
from tuner.table.table import Table

_DTYPES = {"float32": "f32", "float16": "f16", "uint8": "qasymm8", "int8": "qasymm8_signed"}
_HEAD = "// Written by `cltune export`. Each row is {M, N, K, B, M0, N0, K0, IMG_RHS}; a fallback list has no images.\n"


class _Choice(NamedTuple):
    problem: MatMul
    best: Config
    plain: Config | None
    """The best without an image."""
    kernel: str
    """Whose kernel it was timed with, for the row's comment."""


def _unusual_options(problem: MatMul) -> tuple[bool, ...]:
    return problem.broadcast is not None, problem.const_rhs, problem.gemm_shape.half_sums, bool(problem.out_dtype)


def _from_library(table: Table) -> Iterator[_Choice]:
    for entry in table.one_for_each_problem():
        if isinstance(entry.problem, Kernel) and entry.problem.name == NAME:
            configs = [config for config in ranked(entry) if is_tile(config)]
            plain = next((config for config in configs if not config.uses_images), None)
            if configs:
                yield _Choice(matmul_of(entry.problem), configs[0], plain, "Compute Library's")
            else:
                warn(f"{entry.problem} is passed over: its config is none of that kernel's")


def _from_operator(table: Table) -> Iterator[_Choice]:
    matmuls = [(entry.problem, entry) for entry in table.one_for_each_problem() if isinstance(entry.problem, MatMul)]
    # A row has only sizes, so among entries of the same sizes the one with default options is exported.
    for problem, entry in sorted(matmuls, key=lambda pair: _unusual_options(pair[0])):
        if problem.weights:
            warn(f"{problem} is passed over: Compute Library has no block-quantized weights")
        elif problem.dtype not in _DTYPES:
            warn(f"{problem} is passed over: Compute Library's matmul has no such type")
        elif best := best_direct(entry, images=True):
            yield _Choice(problem, best, best_direct(entry, images=False), "cltune's")
        else:
            warn(f"{problem} is passed over: its entry has no direct config; tune it with --set family=direct")


def _row(problem: MatMul, config: Config, image: bool, remark: str) -> str:
    return f"    {braces(*problem.sizes, config.m0, config.n0, config.k0, image)}, // {remark}\n"


def acl_rows(table: Table) -> str:
    """C++ definitions of two lists for each dtype and layout, which have the same shapes in the same order."""
    lists: dict[str, dict[tuple[int, ...], tuple[str, str]]] = defaultdict(dict)
    for problem, best, plain, kernel in (*_from_library(table), *_from_operator(table)):
        shapes, timed = lists[f"{layout(problem)}_{_DTYPES[problem.dtype]}"], f"timed with {kernel} kernel"
        if problem.sizes in shapes:
            continue
        if plain is None:
            warn(f"{problem} has no timed config without an image, so its fallback is its best tile, untimed")
        fallback = _row(problem, plain or best, False, timed if plain else "not timed")
        shapes[problem.sizes] = (_row(problem, best, best.uses_images, timed), fallback)
    if not lists:
        raise InputError(
            f"the table has no entry of {NAME}, and no matmul entry with a direct config; "
            f"tune one with `cltune kernel {NAME} --source DIR`, or with --set family=direct"
        )

    parts = [_HEAD]
    for suffix, shapes in sorted(lists.items()):
        for index, kind in enumerate(("best", "fallback")):
            body = "".join(shapes[sizes][index] for sizes in sorted(shapes))
            parts.append(f"const MatMulNativeConfigsMatrix configs_mnkb_{kind}_{suffix} = {{\n{body}}};\n")
    return "\n".join(parts)
