"""Runs beside one of Mesa's drivers, under `on`. It builds each program that it is sent, with the log in a file."""

import ctypes
import os
import pickle
import sys
from pathlib import Path

import pyopencl as cl

from tuner.device.builds.programs import build_for
from tuner.device.discovery import all_devices, describe, open_queue
from tuner.errors import BuildError


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    queue = open_queue(all_devices()[0])
    pickle.dump(describe(queue.device), replies)
    while sys.stdin.buffer.peek(1):
        code, options, log = pickle.load(sys.stdin.buffer)
        with Path(log).open("wb") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        try:
            built, query = (
                build_for(queue, cl.Program(queue.context, code), options),
                cl.kernel_work_group_info.PRIVATE_MEM_SIZE,
            )
            reply = {
                kernel.function_name: kernel.get_work_group_info(query, queue.device) for kernel in built.all_kernels()
            }
        except (BuildError, cl.Error) as error:
            reply = str(error)
        ctypes.CDLL(None).fflush(None)
        pickle.dump(reply, replies)


if __name__ == "__main__":
    serve()
