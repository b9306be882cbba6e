import textwrap

import pytest

SCALE_CL = """\
#include "factor.h"
kernel void scale(global const float *x, global float *y, int n) {
    for (int i = get_global_id(0) * ITEMS, end = min(i + ITEMS, n); i < end; i++) y[i] = FACTOR * x[i];
}
"""
SCALE_TOML = """\
source = "scale.cl"
kernel = "scale"
global = ["ceil_div(n, ITEMS)"]
local = ["GROUP"]
constraints = ["GROUP * ITEMS <= 32"]
reference = "scale.py:reference"

[sizes]
n = 100

[params]
GROUP = [8, 16]
ITEMS = [1, 4]

[[args]]
name = "x"
type = "float32"
shape = ["n"]
role = "in"

[[args]]
name = "y"
type = "float32"
shape = ["n"]
role = "out"

[[args]]
name = "n"
type = "int32"
value = "n"
"""


def write_scale_files(directory, *edits, **files):
    text = SCALE_TOML
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    contents = {"cl": SCALE_CL, "py": "def reference(x):\n    return 2 * x\n", "toml": text} | files
    for suffix, content in contents.items():
        (directory / f"scale.{suffix}").write_text(textwrap.dedent(content))
    (directory / "factor.h").write_text("#define FACTOR 2.0f\n")
    return directory / "scale.toml"


@pytest.fixture(scope="session")
def write_scale():
    """Writes a kernel that doubles x into a directory, with (old, new) edits to its spec and files by their suffix."""
    return write_scale_files


@pytest.fixture
def scale(tmp_path):
    return lambda *edits, **files: write_scale_files(tmp_path, *edits, **files)
