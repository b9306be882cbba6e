"""Tuning a user's own kernel."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.custom.libraries.loading import spec_to_tune
from tuner.custom.reading.reader import parameter_values
from tuner.custom.spec import KernelSpec
from tuner.device.capabilities import KINDS
from tuner.errors import InputError, warn
from tuner.ops.core.config import Setting, spell
from tuner.ops.core.user_kernel import Kernel
from tuner.tuning.job import tune
from tuner.tuning.progress import Result
from tuner.tuning.settings import Values, parse_settings, read_space

Sizes = Mapping[str, int]


def tune_kernel(
    spec: KernelSpec | str | os.PathLike[str],
    sizes: Sizes | Iterable[Sizes] = (),
    *,
    no_verify: bool = False,
    source: str | os.PathLike[str] | None = None,
    **options: Any,
) -> list[Result]:
    """Tunes a kernel as `tune` does an operator, with the same options.

    Args:
        spec: From `kernel_spec` or `load_spec`, or a spec's file.
        sizes: In place of the spec's own. A list of several gives a result and an entry for each.
        no_verify: The outputs are not looked at, and the entries are marked as unverified.
        source: For the specs `acl-matmul` and `clblast-gemm`, the folder of the library's source.
    """
    spec = spec if isinstance(spec, KernelSpec) else spec_to_tune(spec, source, no_verify=no_verify)
    spec = replace(spec, no_verify=True) if no_verify else spec
    return tune(kernel_problems(spec, sizes, options), **with_budget(spec, options))


def with_budget(spec: KernelSpec, options: Mapping[str, Any]) -> dict[str, Any]:
    has_own = options.get("exhaustive") or any(options.get(name) is not None for name in ("trials", "time"))
    return {**options, **({} if has_own else spec.budget)}


def kernel_problems(spec: KernelSpec, sizes: Sizes | Iterable[Sizes], options: Mapping[str, Any]) -> list[Kernel]:
    """The problems to tune, with all the files that they need checked."""
    given = [parse_settings(options.get("set") or ())]
    for space in (read_space(Path(options["space"]), kind) for kind in KINDS if options.get("space")):
        given += [space.shared, space.by_family.get(spec.name, {})]
    spec = _widened(spec, given)
    listed: list[Sizes] = [sizes] if isinstance(sizes, Mapping) else list(sizes) or [{}]
    problems = list(dict.fromkeys(map(spec.problem, listed)))
    for problem in problems:
        spec.require_files(problem)
    return problems


def _widened(spec: KernelSpec, given: Iterable[Values]) -> KernelSpec:
    """Only a spec's values are legal, so for this job it takes in those that the user asks for."""
    added: dict[str, dict[Setting, None]] = {}
    for name, values in (pair for sizes in given for pair in sizes.items() if pair[0] in spec.params):
        parameter = spec.family.parameters[name]
        for value in parameter_values(values, name):
            if parameter.admits(parameter.coerce(value)):
                continue
            if isinstance(value, str) not in {isinstance(value, str) for value in spec.params[name]}:
                raise InputError(f"{name} takes values like {parameter.default!r}, not {value!r:.60}")
            added.setdefault(name, {})[value] = None
    if not added:
        return spec
    texts = " ".join(f"{name}={','.join(map(spell, values))}" for name, values in added.items())
    notice = f"{spec.origin} does not list {texts:.200}. Add a value that wins, or the runtime passes over its entry"
    warn(notice)
    return replace(spec, params={name: (*values, *added.get(name, ())) for name, values in spec.params.items()})
