"""`Session`: a whole model, run on the device as one plan, or as one for each of its stages."""

import secrets
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array, empty_like
from pyopencl.tools import ImmediateAllocator, MemoryPool

from tuner.device.discovery import DeviceChoice
from tuner.device.executor import Buffers, flush_other_queues
from tuner.errors import InputError, printable, warn
from tuner.frontends.opening import open_model
from tuner.graph.joining import ModelPlan, in_turn
from tuner.graph.model import Model
from tuner.graph.scheduling import float_type
from tuner.graph.stages.divisible import staged
from tuner.graph.tensor import Tensor
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.fields import whole_number
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dims import DimValues, given_dims
from tuner.plan.sizes import at_size
from tuner.runtime.checks import check_tensor
from tuner.runtime.events import LazyEvents, make_lazy, pending_on
from tuner.runtime.forks import refuse_forked
from tuner.runtime.host_run import HostRun
from tuner.runtime.models.loaded_model import Rerun, RunStatus, SizedModel, read_array
from tuner.runtime.models.model_plans import ModelPlanner
from tuner.runtime.models.results import CheckedArray, Float16Verdict, Origin, Verdict, unsettled
from tuner.runtime.models.session_plans import SessionPlans
from tuner.runtime.models.session_stages import Enqueued, SessionStages
from tuner.runtime.models.variables import Variables
from tuner.runtime.operands import describe, host_array
from tuner.runtime.runtime import Runtime
from tuner.table.models import Tuning, untuned_notice
from tuner.table.table import PathLike, Table

if TYPE_CHECKING:
    import onnx

_HELD_BYTES = 2**24


class Session:
    """NumPy arrays in give NumPy arrays out. PyOpenCL arrays on `queue` give those out, with no wait.

    A model that cannot run raises `InputError`, which names every unsupported operator. Threads may share a session.
    An index out of range, or an overflow of float16, raises one too: from `run`, or when a PyOpenCL array is read.

    Args:
        model: The path of an ONNX or TFLite file, or an `onnx.ModelProto`.
        table, device, queue, record, any_device, debug: As for `Runtime`.
        dims: Symbolic sizes by name, each a size or a pair of the least and the greatest. All of them are prepared
            at once, with 1 for a name that is left out, and a size outside them is refused.
        outputs: Tensors of an ONNX model, in place of its own outputs. Only what they need is read, so other nodes
            may be unsupported, and other inputs are ignored.
        host_nodes: ONNX Runtime computes the nodes of an ONNX model that cltune cannot, and runs wait for that.
        signature: An entry point of a TFLite file, whose names the inputs and outputs then have.
        dtype: The type that takes the place of the model's floats inside it. Inputs and outputs keep theirs.
        precision: `strict` applies to every matmul and convolution.
        seed: For random operators without one of their own: under 2**32, and by default another for each session.
        fuse: False gives every node a launch of its own, to tell a fault of a fusion from one of an operator.
        progress: False keeps a terminal from showing how many programs are built.

    Attributes:
        inputs: Each input's `dtype` and `dims`, by name. A symbolic size is its name.
        outputs: Their names.
    """

    def __init__(
        self,
        model: "Model | onnx.ModelProto | PathLike",
        table: Table | PathLike | None = None,
        *,
        dims: Mapping[str, int | tuple[int, int] | DimValues] | None = None,
        outputs: Sequence[str] | None = None,
        host_nodes: bool = False,
        signature: str | None = None,
        dtype: Any = None,
        precision: str | None = None,
        device: DeviceChoice = None,
        queue: cl.CommandQueue | None = None,
        record: PathLike | None = None,
        any_device: bool = False,
        debug: PathLike | None = None,
        fuse: bool = True,
        progress: bool = True,
        objective: str = "time",
        seed: int | None = None,
    ) -> None:
        if outputs is not None and not (isinstance(outputs, list | tuple) and {*map(type, outputs)} == {str}):
            raise InputError(f"outputs must be a list of one or more tensors' names, not {printable(repr(outputs))}")
        if (seed := secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)) >= 2**32:
            raise InputError(f"seed must be under 2**32, not {seed}")
        self._model = open_model(model, signature, outputs or (), host_nodes=host_nodes)
        named = self._model.sizes_among(map(str, dims) if isinstance(dims, Mapping) else ())
        floats, ranges = float_type(dtype), given_dims(dims or {}, named)
        self._model.require_supported()
        self._variables, kept = Variables(self._model), self._model.variables
        self.inputs = {name: described for name, described in self._model.inputs.items() if name not in kept}
        self.outputs = tuple(name for name in self._model.outputs if name not in kept.values())
        self.runtime = Runtime(
            table, device=device, queue=queue, record=record, any_device=any_device, debug=debug, objective=objective
        )
        self.queue = self.runtime.queue
        # Making and freeing a buffer can take longer than a small model does.
        self._allocate = MemoryPool(ImmediateAllocator(self.queue))
        self._largest: dict[str, int] = {}
        self._last: SizedModel | None = None
        self._lock = threading.Lock()
        planner = ModelPlanner(self._model, floats, precision, self.runtime.lookup.models, fuse, progress)
        self._options: Tuning | None = Tuning(ranges or {}, floats, precision)
        self._warn_if_untuned({})
        if ranges.keys() >= set(self._model.symbols):  # no run can have other sizes
            self._options = None
        self._plans = (
            SessionStages(divisible, planner, self.runtime, ranges, self._lock)
            if (divisible := staged(self._model))
            else SessionPlans(planner, self.runtime, ranges)
        )
        self._plans.temporaries.seed = seed
        shapes = self._model.shapes({})
        if (
            isinstance(self._plans, SessionPlans)
            and shapes.keys() == self._model.inputs.keys()
            and not self._model.size_inputs
        ):
            dense = {name: TensorInfo(shape, self._model.inputs[name].dtype) for name, shape in shapes.items()}
            self._plans.find(tuple(_layout(view.shape, np.dtype(view.dtype)) for view in dense.values()), dense)

    def plan(self, inputs: Mapping[str, Any]) -> ModelPlan:
        """What runs for such inputs: its `steps`, each with its problem and config, and its count of `launches`.

        A model in stages is run to find that.
        """
        if isinstance(self._plans, SessionStages):
            return in_turn([sized.plan for sized, _, _ in self._run_stages(self._plans, self._checked(inputs))[1]])
        with self._lock:
            return self._sized(self._plans, self._checked(inputs)).plan

    @property
    def nbytes(self) -> int:
        """The device memory of all its plans, without inputs and outputs."""
        with self._lock:
            return self._plans.nbytes

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the inputs by name, and gives the outputs by name, in the model's order."""
        refuse_forked()
        return self._variables.carried_through(self._run, inputs) if self._variables.values else self._run(inputs)

    def reset(self) -> None:
        """Zeroes a TFLite model's variables, such as an LSTM's state. As in LiteRT, they last from run to run."""
        self._variables.reset()

    def _run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        arrays = self._checked(inputs)
        on_device = any(map(isinstance, inputs.values(), repeat(Array)))
        if isinstance(plans := self._plans, SessionStages):
            with self._lock:
                plans.temporaries.runs += 1
            return self._delivered(*self._run_stages(plans, arrays), on_device=on_device)
        host = None if on_device else HostRun(self.runtime.executor, self._allocator)
        with self._lock:
            plans.temporaries.runs += 1
            _, outputs, verdict = self._launch(plans, partial(self._sized, plans, arrays), arrays, host)
        if host:
            host.read()
            if verdict:
                verdict.judge(outputs)
        return outputs

    def _launch(
        self,
        plans: SessionPlans,
        find: Callable[[], SizedModel],
        arrays: Mapping[str, Any],
        host: HostRun | None = None,
    ) -> Enqueued:
        while True:
            sized = find()
            try:
                outputs, verdict = self._enqueue(plans, sized, arrays, host)
                break
            except cl.Error as error:
                plans.pass_over(sized.loaded, error)
        for step in sized.loaded.plan.steps if self.runtime.engine.misses else ():
            if self.runtime.engine.misses and step.choice.source != "exact":
                self.runtime.engine.misses.note(at_size(step.problem, sized.sizes))
        return sized, outputs, verdict

    def _run_stages(self, stages: SessionStages, arrays: Mapping[str, Any]) -> tuple[dict[str, Any], list[Enqueued]]:
        views = {name: view for name, x in arrays.items() if isinstance(view := self._described(name, x), TensorInfo)}
        self._warn_if_untuned({name: view.shape for name, view in views.items()})
        return stages.run(arrays, views, self._launch)

    def _delivered(self, outputs: Mapping[str, Any], ran: Sequence[Enqueued], *, on_device: bool) -> dict[str, Any]:
        """The outputs of a model in stages, some of which the host may have computed."""
        if on_device:
            upload = self.runtime.engine.upload
            return {name: upload(x) if _is_numeric(x) else x for name, x in outputs.items()}
        computed = {name: x for name, x in outputs.items() if isinstance(x, Array)}
        verdicts = (verdict for _, own, verdict in ran if any(own.get(name) is x for name, x in computed.items()))
        results = {name: read_array(self.queue, out.base_data, out.shape, out.dtype) for name, out in computed.items()}
        if verdict := next(verdicts, None):
            verdict.judge(results)
        return {**outputs, **results}

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """In the model's order."""
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise InputError(f"the inputs must be a dict by name, of {', '.join(map(printable, self.inputs))}")
        arrays = {}
        for name, given in (self._variables.values | dict(inputs) if self._variables.values else inputs).items():
            if name in self._model.cut_inputs:
                continue
            if not isinstance(given, Array) or name not in self._model.inputs or name in self._model.size_inputs:
                host = given.get() if isinstance(given, Array) else host_array(given)
                given = self._model.checked_input(name, host)
            elif given.context != self.queue.context:
                raise InputError("a device array belongs to another context; pass its queue to Session(queue=...)")
            arrays[name] = given
        if len(arrays) < len(self._model.inputs):
            raise InputError(
                f"the input {printable(next(name for name in self._model.inputs if name not in arrays))} is missing"
            )
        return {name: arrays[name] for name in self._model.inputs}

    def _sized(self, plans: SessionPlans, arrays: Mapping[str, Any]) -> SizedModel:
        key = tuple(
            (array.shape, array.tobytes())
            if name in self._model.size_inputs
            else _layout(array.shape, array.dtype, array)
            for name, array in arrays.items()
        )
        if recent := plans.recent(key):
            return recent
        sized = plans.find(key, {name: self._described(name, array) for name, array in arrays.items()})
        self._warn_if_untuned({name: array.shape for name, array in arrays.items()})
        return sized

    def _warn_if_untuned(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Once, if the table has this model tuned with other options or sizes."""
        if self._options and (records := self.runtime.lookup.models):
            sizes = {name: DimValues.of([(size, size)]) for name, size in self._model.bind_sizes(shapes).items()}
            running = replace(self._options, dims={**self._options.dims, **sizes})
            if notice := untuned_notice(records, lambda: self._model.digest, running):
                self._options = None
                warn(notice)

    def _described(self, name: str, array: Any) -> TensorInfo | Tensor:
        if not isinstance(array, Array):
            return self._model.described(name, array)
        view, wanted = describe(array), self._model.inputs[name].dtype
        check_tensor(name, view)
        if view.dtype != wanted and not {view.dtype, wanted} <= {*FLOATS}:
            raise InputError(f"the input {printable(name)} must be {wanted}, not {view.dtype}")
        return view

    def _in_float32(self, plans: SessionPlans, narrow: Rerun) -> Rerun:
        with self._lock:
            return Rerun(plans.in_float32(narrow.sized), narrow.inputs, self._lock)

    def _allocator(self, name: str, nbytes: int) -> Any:
        """For a run with host arrays. Each takes the most that it ever has, or the pool would keep one of each size."""
        if nbytes > self._largest.get(name, 0):
            self._largest[name] = nbytes + nbytes // 8 * (name in self._largest)
            self._allocate.free_held()
        return self._allocate(self._largest[name])

    def _enqueue(
        self, plans: SessionPlans, sized: SizedModel, arrays: Mapping[str, Any], host: HostRun | None
    ) -> tuple[dict[str, Any], Verdict | None]:
        """With `host`, the outputs are NumPy arrays, which its `read` fills. Every line here is hot."""
        queue, plan, pool = self.queue, sized.loaded.plan, self._allocate
        if not host and sized is not self._last:
            if pool.managed_bytes > 4 * pool.active_bytes + _HELD_BYTES:  # it keeps blocks of every size
                pool.free_held()
            self._last = sized
        inputs: Buffers = {}
        waits: list[cl.Event] = []
        used: list[Any] = []
        statuses: list[RunStatus] = []
        for name, view in plan.inputs.items():
            array = arrays[name]
            if isinstance(array, Array):
                used.append(array)
                if getattr(array.events, "written_on", None) is not queue:
                    waits += array.events
                inputs[view.buffer] = array.base_data
            elif host:
                inputs[view.buffer] = host.input(view.buffer, array)
            else:
                inputs[view.buffer] = self.runtime.engine.upload(array).base_data
        if waits:  # with a barrier, the launches take the executor's quickest way
            flush_other_queues(queue, waits)
            cl.enqueue_barrier(queue, waits)
        for array in arrays.values():
            if type(array) is CheckedArray and (origin := array.origin):
                statuses = unsettled(statuses + origin.verdict.statuses)
        is_checked = bool(statuses or plan.status_bytes or plan.float16_graph)
        kind = CheckedArray if is_checked else Array
        outputs, memory = dict[str, Any](), inputs.copy()
        for name, view in plan.outputs.items():
            if host:
                outputs[name] = np.empty(sized.shapes[name], view.element.numpy)
                memory[view.buffer] = host.output(view.buffer, outputs[name])
            else:
                outputs[name] = array = empty_like(sized.output_like(name, kind), allocator=pool)
                memory[view.buffer] = array.base_data
                array.events = pending_on(queue)
        own = sized.loaded.run(memory, sized.sizes)
        for array in used:  # whoever writes an input next, on any queue, must wait until it has been read
            if type(array.events) is LazyEvents or make_lazy(array):
                array.events.written_on = queue
            else:
                array.events[:] = [cl.enqueue_marker(queue)]
        queue.flush()
        if not is_checked:
            return outputs, None
        if own:
            statuses.append(own)
        verdict = (
            Float16Verdict(statuses, own, Rerun(sized, inputs, self._lock), partial(self._in_float32, plans))
            if plan.float16_graph
            else Verdict(statuses)
        )
        for name, array in () if host else outputs.items():
            array.allocator = Origin(self._allocate, name, verdict, getattr(array.base_data, "int_ptr", None))
        return outputs, verdict


def _is_numeric(result: object) -> bool:
    return isinstance(result, np.ndarray) and not result.dtype.hasobject


def _layout(shape: tuple[int, ...], dtype: Any, array: Any = None) -> Hashable:
    """Equal for a host array, which is uploaded dense, and a dense one on the device."""
    is_view = isinstance(array, Array) and (array.offset or not array.flags.c_contiguous)
    return (shape, dtype, array.strides, array.offset) if is_view else (shape, dtype)
