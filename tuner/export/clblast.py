"""A table's `clblast-gemm` entries, as a C header that overrides CLBlast's parameters and as its tuners' JSON."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from tuner.custom.libraries.clblast import NAME, PARAMS
from tuner.custom.libraries.clblast_database import device_name, vendor_name
from tuner.custom.libraries.product import matmul_of
from tuner.errors import InputError, warn
from tuner.export.c_text import braces, string
from tuner.export.records import read_trials
from tuner.ops.core.config import Config
from tuner.ops.core.user_kernel import Kernel
from tuner.search.journal import Trial
from tuner.table.entry import Entry
from tuner.table.table import Table

_HEADER = """\
/* Parameters for CLBlast's kernel Xgemm, written by `cltune export`. */
#ifndef CLTUNE_CLBLAST_H
#define CLTUNE_CLBLAST_H

#include <clblast_c.h>

typedef struct {{
    int precision;
    double m, n, k; /* what it was tuned for */
    size_t values[{count}];
}} cltune_clblast_row;

static const char *const cltune_clblast_device = {device};
static const char *cltune_clblast_names[{count}] = {names};
static const cltune_clblast_row cltune_clblast_rows[] = {{
{rows}}};

static inline double cltune_clblast_ratio_(double a, double b) {{ return a > b ? a / b : b / a; }}

/* Gives CLBlast the row that is nearest to these sizes, for all its later calls on the device.
 * The library uses Xgemm only where m * n * k is at least the cube of a threshold. 0 keeps the library's own. */
static inline CLBlastStatusCode cltune_clblast_override(cl_device_id device, CLBlastPrecision precision, size_t m,
                                                        size_t n, size_t k, size_t threshold) {{
    const char *threshold_name = "XGEMM_MIN_INDIRECT_SIZE";
    const cltune_clblast_row *nearest = NULL;
    double least = 0;
    (void)cltune_clblast_device;
    for (size_t i = 0; i < sizeof cltune_clblast_rows / sizeof *cltune_clblast_rows; i++) {{
        const cltune_clblast_row *row = &cltune_clblast_rows[i];
        const double distance = cltune_clblast_ratio_(row->m, (double)m) * cltune_clblast_ratio_(row->n, (double)n) *
                                cltune_clblast_ratio_(row->k, (double)k);
        if (row->precision == (int)precision && (!nearest || distance < least)) {{
            nearest = row;
            least = distance;
        }}
    }}
    if (!nearest) return CLBlastMissingOverrideParameter;
    const CLBlastStatusCode status =
        CLBlastOverrideParameters(device, "Xgemm", precision, {count}, cltune_clblast_names, nearest->values);
    if (status != CLBlastSuccess || !threshold) return status;
    return CLBlastOverrideParameters(device, "GemmRoutine", precision, 1, &threshold_name, &threshold);
}}

#endif
"""


class Tuned(NamedTuple):
    sizes: Mapping[str, int]
    entry: Entry


def parameters(config: Config) -> dict[str, int]:
    """A table may be written by hand, and these go into C and into build options."""
    values = {name: value for name in PARAMS if type(value := config.get(name)) is int and 0 <= value < 1 << 16}
    if missing := [name for name in PARAMS if name not in values]:
        raise InputError(f"the config of an entry of {NAME} needs a small whole number for {missing[0]}")
    return values


def clblast_entries(table: Table) -> list[Tuned]:
    """The largest product first."""
    found = []
    for entry in table:
        if isinstance(entry.problem, Kernel) and entry.problem.name == NAME:
            matmul_of(entry.problem)  # refuses sizes that are none of this kernel's
            found.append(Tuned(entry.problem.by_name, entry))
    if not found:
        raise InputError(f"the table has no entry of {NAME}; tune one with `cltune kernel {NAME} --source DIR`")
    return sorted(found, key=lambda entry: (-math.prod(entry.sizes[axis] for axis in "mnk"), -entry.sizes["bits"]))


def _header(table: Table, entries: Iterable[Tuned]) -> str:
    rows = (
        braces(*(sizes[name] for name in ("bits", "m", "n", "k")), braces(*parameters(entry.config).values()))
        for sizes, entry in entries
    )
    return _HEADER.format(
        count=len(PARAMS),
        device=string(table.device.opencl_name),
        names=braces(*map(string, PARAMS)),
        rows="".join(f"    {row},\n" for row in rows),
    )


def _times(entry: Entry, trials: Iterable[Trial]) -> dict[Config, float]:
    """The winner first. The library's defaults for untuned devices come from the other results."""
    times = {trial.config: us for trial in trials if (us := trial.measurement.time_us)}
    times |= dict(entry.timed)
    # CLBlast's scripts pick the least time, so trials that beat the winner only by noise are left out.
    slower = {config: us for config, us in times.items() if config != entry.config and us > entry.time_us}
    return {entry.config: entry.time_us} | dict(sorted(slower.items(), key=lambda item: item[1]))


def _document(table: Table, tuned: Tuned, journal: Path) -> str:
    device, (sizes, entry) = table.device, tuned
    precision, architecture = {"PRECISION": sizes["bits"]}, "SM9.0" if device.wgmma else ""
    if vendor_name(device) in ("AMD", "NVIDIA") and device.kind == "gpu" and not architecture:
        warn("a table does not name the GPU's architecture; fill in clblast_device_architecture for CLBlast's database")
    texts = {
        **{"kernel_family": "xgemm_2", "precision": sizes["bits"], "best_kernel": "Xgemm"},
        "best_time": entry.time_us / 1000,
        "best_parameters": " ".join(
            f"{name}={value}" for name, value in (parameters(entry.config) | precision).items()
        ),
        **{f"arg_{axis}": sizes[axis] for axis in "mnk"},
        **{"arg_alpha": "1.00", "arg_beta": "0.00"},
        **{"clblast_device_type": device.kind.upper(), "clblast_device_vendor": vendor_name(device)},
        **{"clblast_device_architecture": architecture, "clblast_device_name": device_name(device)},
        **{"device": device.opencl_name, "device_vendor": device.vendor, "device_type": device.kind.upper()},
        **{"device_core_clock": device.clock_mhz, "device_compute_units": device.compute_units},
    }
    alone = Table(device, {entry.problem: entry})
    trials = read_trials(alone, journal, as_tuned=True).get(entry.problem, []) if journal.is_file() else []
    results = [
        {"kernel": "Xgemm", "time": us / 1000, "parameters": parameters(config) | precision}
        for config, us in _times(entry, trials).items()
    ]
    return json.dumps({**{key: str(value) for key, value in texts.items()}, "results": results}, indent=1) + "\n"


def clblast_files(table: Table, journal: Path, output: Path) -> dict[Path, str]:
    """A header for a name that ends in .h, the JSON for one in .json or for -, and else a folder with both."""
    entries = clblast_entries(table)
    if output.suffix.lower() in (".h", ".hpp"):
        return {output: _header(table, entries)}
    if (output.suffix or str(output) == "-" or output.is_file()) and not output.is_dir():
        if entries[1:]:
            warn(f"CLBlast's JSON holds one problem, so this is {entries[0].entry.problem}; -o FOLDER writes all")
        return {output: _document(table, entries[0], journal)}
    files = {output / "cltune_clblast.h": _header(table, entries)}
    for tuned in entries:
        sizes = tuned.sizes
        layout = "".join(f"_{name}" for name in ("adj_lhs", "adj_rhs", "col_major") if sizes.get(name))
        name = f"clblast_xgemm_{sizes['bits']}_{sizes['m']}x{sizes['n']}x{sizes['k']}{layout}.json"
        files[output / name] = _document(table, tuned, journal)
    return files
