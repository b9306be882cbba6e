"""The ways in, and the peers. Each makes of a case something that can be timed, or None where it does not apply."""

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, suppress
from dataclasses import replace
from functools import cached_property
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pyopencl as cl
from pyopencl.array import to_device

from benchmarks.corners.cases import Arrays, Case
from tuner import Runtime, Session, Table
from tuner.cli.bundles import write_bundle
from tuner.cli.models import open_model
from tuner.device.backend import Backend
from tuner.export.c_header import c_header
from tuner.measure.machines import open_machine
from tuner.tuning.models.model_loading import ModelLoader

Timer = Callable[[float], float]
"""Microseconds for a call with its wait, from calls for about so many seconds."""
NATIVE = Path(__file__).parents[2] / "native"
_COMPILE = ("cc", "-std=c99", "-O2", f"-I{NATIVE}", "-I.")


def timer(call: Callable[[], object], wait: Callable[[], object] = lambda: None) -> Timer:
    def time_us(seconds: float) -> float:
        """The median, as one call in a few meets a sleeping core."""
        times, end = [], time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            began = time.perf_counter()
            call()
            wait()
            times.append(time.perf_counter() - began)
        return float(np.median(times)) * 1e6

    time_us(0)
    return time_us


class Bench:
    """What lasts from case to case."""

    def __init__(self, stack: ExitStack, table: Path | None, device: str | None, remote: str) -> None:
        self.table, self.rt, self._stack, self._remote = table, Runtime(table, device=device), stack, remote
        self.folder = Path(stack.enter_context(TemporaryDirectory()))

    def bare_launch(self) -> Timer:
        """PyOpenCL at its fastest, with a kernel that does nothing."""
        queue = self.rt.queue
        kernel = cl.Program(queue.context, "kernel void nothing(void) {}").build().nothing
        return timer(lambda: cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,)), queue.finish)

    @cached_property
    def agent(self) -> Backend:
        machine = open_machine(self._remote)
        return self._stack.enter_context(machine.backend(machine.choose(self.rt.device.model_name)))

    @cached_property
    def runtime_object(self) -> Path:
        subprocess.run([*_COMPILE, "-c", NATIVE / "cltune.c"], cwd=self.folder, check=True)
        return self.folder / "cltune.o"

    def program(self, name: str, *options: str) -> Path:
        sources = (Path(__file__).with_name("timed.c"), self.runtime_object)
        subprocess.run([*_COMPILE, *options, *sources, "-ldl", "-o", name], cwd=self.folder, check=True)
        return self.folder / name

    @cached_property
    def bundle_program(self) -> Path:
        return self.program("bundle")


class Ways:
    def __init__(self, bench: Bench, case: Case) -> None:
        self.bench, self.case, self.rt = bench, case, bench.rt
        self.model, self.inputs = case.built()

    @cached_property
    def _session(self) -> Session:
        return Session(self.model, self.bench.table, queue=self.rt.queue, progress=False)

    @property
    def launches(self) -> int:
        return self._session.plan(self.inputs).launches

    def _on_device(self, arrays: Arrays) -> dict[str, Any]:
        return {
            name: to_device(self.rt.queue, own) if isinstance(own, np.ndarray) else own for name, own in arrays.items()
        }

    def session(self) -> Timer:
        return timer(lambda: self._session.run(self.inputs))

    def session_device(self) -> Timer:
        arrays = self._on_device(self.inputs)
        return timer(lambda: self._session.run(arrays), self.rt.queue.finish)

    @cached_property
    def _opened(self) -> Any:
        onnx.save(self.model, path := self.bench.folder / "model.onnx")
        return open_model(path, None, {}, None, (), self.rt.lookup.models)

    @cached_property
    def _alone(self) -> tuple[Any, Arrays] | None:
        """The problem and its tensors, where the model is just that."""
        schedule = self._opened.schedule
        [step, *others], held = (
            schedule.steps,
            {view.buffer: self.inputs[name] for name, view in schedule.inputs.items()},
        )
        held |= {name: weights.value for name, weights in schedule.weights.items()}
        wanted, views = step.call.problem.tensors(), step.call.tensors
        names = [name for name in wanted if name != "out"]
        if others or not all(name in views and views[name].is_dense and views[name].buffer in held for name in names):
            return None
        if any(held[views[name].buffer].size != wanted[name].size for name in names):
            return None
        return step.call.problem, {name: held[views[name].buffer].reshape(wanted[name].shape) for name in names}

    def _operator(self, place: Callable[[Arrays], Any], wait: Callable[[], object]) -> Timer | None:
        if not self._alone:
            return None
        (problem, arrays), rt = self._alone, self.rt
        tensors = place(
            {name: rt.constant(own) if problem.tensors()[name].constant else own for name, own in arrays.items()}
        )
        return timer(lambda: rt.run(problem, *tensors.values()), wait)

    def arrays(self) -> Timer | None:
        return self._operator(dict, lambda: None)

    def device_arrays(self) -> Timer | None:
        return self._operator(self._on_device, self.rt.queue.finish)

    def _from_c(self, program: Path, what: str, arrays: Arrays) -> Timer:
        """The program takes its own turns."""
        for name, array in arrays.items():
            (self.bench.folder / name).write_bytes(array.tobytes())
        options = {"cwd": self.bench.folder, "env": os.environ | {"CLTUNE_DEVICE": self.rt.device.model_name}}
        found: dict[float, float] = {}

        def time_us(seconds: float) -> float:
            if seconds not in found:
                found[seconds] = float(subprocess.check_output([program, what, str(seconds)], **options))
            return found[seconds]

        return time_us

    def bundle(self) -> Timer:
        table = Table.load(self.bench.table) if self.bench.table else Table(self.rt.device)
        with redirect_stderr(StringIO()):
            write_bundle(self.bench.folder / "app", self._opened, [table], None)
        arrays = {view.buffer: self.inputs[name] for name, view in self._opened.schedule.inputs.items()}
        return self._from_c(self.bench.bundle_program, "app/model.cltune", arrays)

    def header(self) -> Timer | None:
        if not self._alone:
            return None
        problem, arrays = self._alone
        text = c_header(self.rt.device, [(problem, self.rt.lookup.choose(problem).config)])
        (self.bench.folder / "table.h").write_text(text)
        return self._from_c(self.bench.program("header", "-DHEADER"), str(problem), arrays)

    def remote(self) -> Timer:
        """A run and the reading of its outputs. The inputs stay there, as they do for `bench`."""
        loader = ModelLoader(self._opened.schedule, self.inputs, self.bench.agent, progress=False)
        return timer(loader.load(self.rt.lookup).unchecked_outputs)

    @cached_property
    def _reference(self) -> tuple[str, Callable[[], list[np.ndarray]]]:
        """With the type of four bytes where it lacks this one."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, len(os.sched_getaffinity(0))
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would slow the next turn
        wide = replace(self.case, dtype="float32" if "float" in self.case.dtype else "int32")
        for name, built in (
            ("ONNX Runtime", lambda: (self.model, self.inputs)),
            (f"ONNX Runtime in {wide.dtype}", wide.built),
        ):
            with suppress(Exception):  # its errors have no common base
                model, inputs = built()
                session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
                session.run(None, inputs)
                return name, lambda: session.run(None, inputs)  # noqa: B023
        raise ValueError(f"ONNX Runtime does not run {self.case}")

    def peers(self) -> dict[str, Timer]:
        (name, run), function = self._reference, self.case.operator.numpy
        return {name: timer(run)} | ({"NumPy": timer(lambda: function(*self.inputs.values()))} if function else {})

    def agrees(self) -> bool | None:
        """None where the reference has another type."""
        name, run = self._reference
        if name != "ONNX Runtime":
            return None
        share = 2e-2 if self.case.dtype == "float16" else 1e-3
        for ours, wanted in zip(self._session.run(self.inputs).values(), run(), strict=True):
            ours, wanted = ours.astype(float), wanted.astype(float)
            step = float("Q" in self.case.name)  # a tie may round either way
            if not np.allclose(ours, wanted, share, step + share * np.abs(wanted).mean(), equal_nan=True):
                return False
        return True


WAYS = {
    name.replace("_", "-"): getattr(Ways, name)
    for name in ("arrays", "device_arrays", "session", "session_device", "bundle", "header", "remote")
}
