"""The runtime: operators that run with a table's configs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tuner.device.discovery import DeviceChoice, all_devices, choose_device, describe, open_queue, require_toolchain
from tuner.device.executor import Executor
from tuner.errors import InputError
from tuner.ops.core.activations import Activation
from tuner.ops.core.problem import Problem
from tuner.ops.core.registry import DECLARED
from tuner.plan.dtypes import DTYPES
from tuner.runtime.attention import AttentionOperator
from tuner.runtime.blocks import BlockMatMulOperator, BlockQuantized, packed
from tuner.runtime.declared import operator_class
from tuner.runtime.elementwise import ActivationOperator, FloorOperator, SelectOperator
from tuner.runtime.engine import Engine
from tuner.runtime.forks import note_opened, refuse_forked
from tuner.runtime.misses import MissLog
from tuner.runtime.operands import Constant, Quantized, host_array
from tuner.runtime.operator import frozen
from tuner.runtime.products import Conv2dOperator, MatMulOperator
from tuner.table.finding import find_tables, for_objective
from tuner.table.lookup import Lookup
from tuner.table.table import PathLike, Table


class Runtime:
    """NumPy arrays in give a NumPy array out. PyOpenCL arrays give one of those, with no copy to the host and no wait.

    Bad arguments raise a `ValueError` before anything is enqueued. `config=` takes the place of the lookup.

    Args:
        table: A file, a directory of tables, or a `Table`; by default CLTUNE_TABLE. It lies over the shipped one.
        device: An index, a part of a name, `gpu` or `cpu`; by default CLTUNE_DEVICE, else the best there is.
        queue: The caller's own, in place of `device`.
        record: A file that notes each problem without an exact entry, and how often it ran, for `cltune run`.
        any_device: Use a table although it was tuned on another device.
        debug: A directory for each program's source, options and build log.
        objective: With `energy`, the tables' most frugal configs run in place of their fastest.
    """

    def __init__(
        self,
        table: Table | PathLike | None = None,
        *,
        device: DeviceChoice = None,
        queue: cl.CommandQueue | None = None,
        record: PathLike | None = None,
        any_device: bool = False,
        debug: PathLike | None = None,
        objective: str = "time",
    ) -> None:
        if queue is not None and device is not None:
            raise InputError("give a device or a queue, not both: a queue has its device")
        refuse_forked()
        note_opened()
        self.queue = queue or open_queue(all_devices()[choose_device(device)])
        self.device = describe(self.queue.device)
        require_toolchain(self.device)
        tables = find_tables(table, self.device, any_device=any_device)
        self.lookup = Lookup(for_objective(tables, objective), self.device)
        self.executor = Executor(self.queue, self.device, debug=Path(debug) if debug else None)
        self.engine = Engine(self.executor, self.lookup, MissLog(Path(record)) if record else None)

    def matmul(
        self,
        a: Any,
        b: Any,
        adj_lhs: bool = False,
        adj_rhs: bool = False,
        bias: Any = None,
        activation: Activation | str | None = None,
        out: Any = None,
        *,
        config: Any = None,
        accumulate: Any = None,
        out_scale: float | None = None,
        out_zero_point: int | None = None,
        alpha: float = 1.0,
        residual: Any = None,
        out_dtype: Any = None,
        precision: str = "default",
        activations: str | None = None,
    ) -> Any:
        """`activation(alpha * a @ b + bias + residual)`. The residual broadcasts, and it may be `out`.

        An `adj_` operand is stored with its last two axes exchanged. For 8-bit operands, `out_dtype` may be int32 for
        the exact sums, or float32 for their real values. With block-quantized weights, `activations="int8"` lets a be
        rounded to 8 bits.
        """
        config = config if config is None else frozen(config)
        options = (
            adj_lhs,
            adj_rhs,
            activation,
            config,
            accumulate,
            out_scale,
            out_zero_point,
            alpha,
            out_dtype,
            precision,
            activations,
        )
        operands = (a, b, bias, out) if residual is None else (a, b, bias, residual, out)
        if type(b) is BlockQuantized:
            return self.engine.run(BlockMatMulOperator, (*options, b.format, b.shape), (a, b.data, *operands[2:]))
        return self.engine.run(MatMulOperator, options, operands)

    def conv2d(
        self,
        x: Any,
        w: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        activation: Activation | str | None = None,
        out: Any = None,
        *,
        config: Any = None,
        accumulate: Any = None,
        out_scale: float | None = None,
        out_zero_point: int | None = None,
        alpha: float = 1.0,
        residual: Any = None,
        out_dtype: Any = None,
        precision: str = "default",
    ) -> Any:
        """x is [N, H, W, C] and w is [O, KH, KW, C / groups]. `alpha`, `residual` and `out_dtype` are as in `matmul`.

        `stride` and `dilation` are a number or (y, x). `padding` may also be (top, bottom, left, right), "same" or
        "valid".
        """
        geometry = (frozen(stride), frozen(padding), frozen(dilation), groups)
        options = (
            *geometry,
            activation,
            frozen(config),
            accumulate,
            out_scale,
            out_zero_point,
            alpha,
            out_dtype,
            precision,
        )
        operands = (x, w, bias, out) if residual is None else (x, w, bias, residual, out)
        return self.engine.run(Conv2dOperator, options, operands)

    def attention(
        self,
        q: Any,
        k: Any,
        v: Any,
        mask: Any = None,
        causal: bool = False,
        scale: float | None = None,
        out: Any = None,
        *,
        config: Any = None,
    ) -> Any:
        """`softmax(scale * q @ k.T + mask) @ v`. q is [B, H, S, D]; k and v are [B, KH, T, D], where KH divides H."""
        return self.engine.run(AttentionOperator, (causal, scale, frozen(config)), (q, k, v, mask, out))

    def activation(
        self,
        x: Any,
        function: Activation | str,
        a: float | None = None,
        b: float | None = None,
        out: Any = None,
        *,
        config: Any = None,
        out_scale: float | None = None,
        out_zero_point: int | None = None,
    ) -> Any:
        options = (function, a, b, frozen(config), out_scale, out_zero_point)
        return self.engine.run(ActivationOperator, options, (x, out))

    def floor(self, x: Any, out: Any = None, *, config: Any = None) -> Any:
        return self.engine.run(FloorOperator, (frozen(config),), (x, out))

    def select(self, condition: Any, x: Any, y: Any, out: Any = None, *, config: Any = None) -> Any:
        """x where the condition is non-zero, else y. A 1-D condition picks slices along the first axis."""
        return self.engine.run(SelectOperator, (frozen(config),), (condition, x, y, out))

    def run(
        self,
        problem: Problem,
        *tensors: Any,
        config: Any = None,
        values: Mapping[str, float] | None = None,
        **named: Any,
    ) -> Any:
        """Any operator's problem. Tensors go in the order of `problem.tensors()` with `out` last, or by those names.

        `values` takes the place of some of `problem.default_values()`.
        """
        if not isinstance(problem, Problem) or problem.op not in DECLARED:
            raise InputError(f"run takes an operator's problem, such as MatMul(8, 8, 8), not {problem!r:.60}")
        kind = operator_class(problem)
        options = (problem, frozen(config), frozen(dict(values)) if values else None)
        return self.engine.run(kind, options, kind._ordered(tensors, named))

    def constant(self, weights: Any) -> Any:
        """A copy on the device, to serve as rhs or as a filter. Whatever a plan packs it into is packed once."""
        if isinstance(weights, BlockQuantized):
            return packed(weights, self.engine, self.executor)
        if isinstance(weights, Quantized):
            return Quantized(self.constant(weights.data), weights.scale, weights.zero_point)
        if isinstance(weights, Constant):
            return weights
        array = weights if isinstance(weights, Array) else host_array(weights)
        if array.dtype.name not in DTYPES or array.dtype.name == "float64":
            raise InputError(f"no operator takes weights of the dtype {array.dtype}; convert them to float32")
        if not isinstance(array, Array):
            return Constant(self.engine.upload(array))
        copy = self.select(np.ones(array.shape[:1], bool), array, array)  # dense, whatever the view
        self.queue.flush()  # so that other queues can wait for it
        return Constant(copy)
