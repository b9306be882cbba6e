"""A bundle for a range of sizes against one for the largest: its first start, its time for a new size, and its memory.

    python benchmarks/bundles.py model.onnx --dim batch_size=1 --dim sequence_length=1..512 [TABLE]

Each start has empty caches. The first result is at the largest sizes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tuner.plan.dims import parse_dims

HERE = Path(__file__).parent


def measured(program: Path, folder: Path, *export: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "tuner", "export", "--format", "bundle", "-o", folder, *export]
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    caches = dict.fromkeys(("POCL_CACHE_DIR", "CUDA_CACHE_PATH"), str(folder / "cache"))
    printed = subprocess.check_output([program, folder / "model.cltune"], env=os.environ | caches)
    return {**json.loads(printed), "file_bytes": (folder / "model.cltune").stat().st_size}


def compiled(folder: Path) -> Path:
    command = ["cc", "-std=c99", "-O2", f"-I{HERE.parent / 'native'}", str(HERE / "bundles.c"), "-ldl"]
    subprocess.run([*command, "-o", program := folder / "bundles"], check=True)
    return program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--dim", action="append", default=[])
    options = parser.parse_intermixed_args()
    dims, common = parse_dims(options.dim), ("--for", options.model, *options.tables)
    whole = [f"--dim={name}={values}" for name, values in dims.items()]
    largest = [f"--dim={name}={values.high}" for name, values in dims.items()]
    runs = {"range": whole, "largest": largest, "range without binaries": [*whole, "--no-binaries"]}
    with tempfile.TemporaryDirectory() as directory:
        program = compiled(Path(directory))
        found = {name: measured(program, Path(directory, name), *common, *own) for name, own in runs.items()}
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
