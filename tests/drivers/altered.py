"""A runtime that believes in other capabilities than its device has, with a header that makes them true."""

from dataclasses import replace

from tuner import Runtime
from tuner.device.executor import Executor
from tuner.plan.plan import Program
from tuner.runtime.engine import Engine


def edited_runtime(edit, device=None, **capabilities):
    """It builds `edit(source)` for each source."""
    rt = Runtime(device=device)
    rt.device = replace(rt.device, **capabilities)
    rt.executor = executor = Executor(rt.queue, rt.device)
    build = executor.program
    executor.program = lambda program: build(Program(edit(program.source), program.options))
    rt.engine = Engine(executor, rt.lookup)
    return rt


def altered_runtime(header, **capabilities):
    return edited_runtime(lambda source: header + source, **capabilities)
