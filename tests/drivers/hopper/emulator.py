"""A runtime that believes that its CPU device is a Hopper GPU. The pipeline's kernels run in emulator.c."""

import ctypes
import itertools
import subprocess
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyopencl as cl

from tests.drivers.altered import altered_runtime
from tuner.device.executor import Executor
from tuner.plan.plan import Memory, Scalar, Value
from tuner.plan.sizes import mapped as with_sizes

FOLDER = Path(__file__).parent
HEADER = (FOLDER / "instructions.h").read_text()
CLANG = "clang-15"
CAPABILITIES = {"mma": True, "wgmma": True, "max_group_size": 1024, "local_memory": 226 * 1024, "compute_units": 2}


class Emulator:
    def __init__(self, directory):
        self._directory, self._numbers = directory, itertools.count()
        self._library = directory / "libemulator.so"
        flags = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O2", "-shared", "-fPIC")
        checks = ("-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
        subprocess.run([CLANG, *flags, *checks, FOLDER / "emulator.c", "-lm", "-o", self._library], check=True)
        self._run = ctypes.CDLL(str(self._library)).run_launch
        self._run.restype = ctypes.c_char_p
        self.compile = cache(self._compile)

    def _compile(self, program, kernel, kinds):
        """With a function that calls the kernel on the words of `arguments`."""
        casts = {"memory": "(global void *)arguments[{}]", "float32": "as_float((uint)arguments[{}])"}
        passed = ", ".join(casts.get(kind, "arguments[{}]").format(index) for index, kind in enumerate(kinds))
        entry = f"global long arguments[{len(kinds)}];\nvoid entry(void) {{ {kernel}({passed}); }}\n"
        path = self._directory / f"kernel{next(self._numbers)}.so"
        language = ("-x", "cl", "-cl-std=CL3.0", "-cl-no-stdinc", "-include", "opencl-c-base.h", "-DON_HOST", "-w")
        options = (*language, *program.options, "-O1", "-fno-unroll-loops", "-shared", "-fPIC")
        command = [CLANG, *options, "-", "-x", "none", self._library, "-lm", "-o", path]
        subprocess.run(command, input=HEADER + program.source + entry, text=True, check=True)
        return ctypes.CDLL(str(path))

    def run(self, queue, launch, buffers, values):
        words, spans, mapped = [], [], []
        for arg in launch.args:
            if isinstance(arg, Memory):
                buffer, flags = buffers[arg.name], cl.map_flags.READ | cl.map_flags.WRITE
                mapped.append(cl.enqueue_map_buffer(queue, buffer, flags, 0, buffer.size, np.uint8)[0])
                words.append(mapped[-1].ctypes.data)
                spans += words[-1], buffer.size
            else:
                number = values[arg.name] if isinstance(arg, Value) else arg.value if arg else 0
                words.append(int(np.float32(number).view(np.uint32)) if arg and arg.dtype == "float32" else number)
        kinds = tuple(arg.dtype if isinstance(arg, Scalar | Value) else "memory" for arg in launch.args)
        built = self.compile(launch.program, launch.kernel, kinds)
        (ctypes.c_int64 * len(words)).in_dll(built, "arguments")[:] = words
        shape = map(ctypes.c_size_t, (launch.global_size[0] // launch.local_size[0], launch.local_size[0]))
        error = self._run(
            built.entry, *shape, (ctypes.c_uint64 * (len(spans) + 1))(*spans), len(launch.program.options)
        )
        for array in mapped:
            array.base.release(queue)
        assert not error, error.decode()
        return cl.enqueue_marker(queue)


class EmulatedKernel:
    """It takes the place of the executor's `Kernel`."""

    def __init__(self, emulator, queue, launch):
        buffers, values, sizes = {}, {}, {}
        self.sizes, self.send_struct = [], None
        with_sizes(launch, lambda size: self.sizes.append((size, None, partial(sizes.__setitem__, size))) or size)
        self.memory, self.values = (
            [(arg.name, partial(held.__setitem__, arg.name)) for arg in launch.args if isinstance(arg, kind)]
            for held, kind in ((buffers, Memory), (values, Value))
        )
        self.try_enqueue = lambda: 1
        self.enqueue = lambda wait_for, needs_event: emulator.run(queue, with_sizes(launch, sizes.get), buffers, values)


def hopper_runtime(directory, monkeypatch):
    emulator, on_device = Emulator(directory), Executor.kernel

    def kernel(executor, launch):
        emulated = launch.program.ptx_target or launch.kernel.endswith(("block_mma", "warp_mma"))
        return EmulatedKernel(emulator, executor.queue, launch) if emulated else on_device(executor, launch)

    monkeypatch.setattr(Executor, "kernel", kernel)
    return altered_runtime(HEADER, **CAPABILITIES)
