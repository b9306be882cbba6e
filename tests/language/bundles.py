"""A small language model as a bundle, and the tokens that it must give."""

import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.graph.models import invoke
from tests.language.models import Tiny
from tests.native.tools import SYSTEM_POCL, require, system_driver
from tuner.runtime.models import step_planner

TINY, CONTEXT, END = Tiny(formats={"": "q4_0"}), 24, 100


def greedy(tokens, count):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(TINY.logits(tokens)[-1].argmax()))
    return tokens[-count:]


@contextmanager
def through_the_agent():
    """Gives a command's options for the system's PoCL. A step takes four tokens, so a short prompt has several."""
    require("cc", SYSTEM_POCL)
    with patch.object(step_planner, "CHUNK", 4), patch.dict(os.environ, system_driver()):
        yield "--remote", "local", "--precision", "strict", "--context", CONTEXT


def exported(path, *options):
    with TemporaryDirectory() as folder, through_the_agent() as usual:
        invoke("export", "--format", "bundle", "--for", path, *usual, *options, "-o", folder)
        return Path(folder, "model.cltune").read_bytes()


@cache
def _usual():
    with TemporaryDirectory() as folder:
        return exported(TINY.write(Path(folder, "m.gguf"), general={"tokenizer.ggml.eos_token_id": END}))


def write_bundle(directory):
    directory.mkdir(exist_ok=True)
    (directory / "model.cltune").write_bytes(_usual())
