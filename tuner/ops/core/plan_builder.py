"""A plan under construction. It copies views into the layout that a kernel needs, so that no family refuses one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.ops.core.map_launch import copy_launch
from tuner.ops.core.tensor import TensorInfo, dense_strides, round_up
from tuner.plan.dtypes import DType
from tuner.plan.joining import with_fixed_preparation
from tuner.plan.plan import Image, Launch, Memory, Plan, Scratch, ScratchKind, Step, Transfer, Value
from tuner.plan.sizes import is_multiple, same
from tuner.plan.sources import BUILT_INS, after_header

Fits = Callable[[TensorInfo], bool]
PIXEL = 4


def has_rows(tensor: TensorInfo) -> bool:
    return tensor.has_rows


def is_dense(tensor: TensorInfo) -> bool:
    return tensor.is_dense


def why_image_illegal(
    what: str, dtype: DType, row_length: int, rows: int, device: Capabilities, *, integers: bool = False
) -> str | None:
    """With `integers`, the kernel can read those too."""
    if not ((dtype.is_float or integers) and dtype.channel_type):
        return "images hold floats only"
    if not device.image_width:
        return "the device has no images"
    if row_length % PIXEL:
        return f"an image needs {what} rows of a multiple of 4 elements"
    if row_length // PIXEL > device.image_width or rows > device.image_height:
        return f"{what} exceeds the device's largest image, {device.image_width} x {device.image_height} pixels"
    return None


def why_buffer_image_illegal(what: str, elements: int, device: Capabilities) -> str | None:
    if not device.image_buffer_size:
        return "the device has no images"
    if elements % PIXEL:
        return f"an image needs {what} to have a multiple of 4 elements"
    if elements // PIXEL > device.image_buffer_size:
        return f"{what} exceeds the device's largest buffer image, {device.image_buffer_size:,} pixels"
    return None


def _with_built_ins(step: Step) -> Step:
    if not isinstance(step, Launch) or step.user_kernel:
        return step
    return replace(step, program=replace(step.program, source=after_header(BUILT_INS, step.program.source)))


class PlanBuilder:
    def __init__(self, device: Capabilities) -> None:
        self.device = device
        self._steps: list[Step] = []
        self._preparation: list[Step] = []
        self._endings: list[Step] = []
        self._scratch: list[Scratch] = []
        self._images: list[Image] = []

    def add(self, step: Step, *, constant: bool = False) -> None:
        """With `constant`, the step reads constant data alone and runs once."""
        images = {Memory(image.name) for image in self._images}
        if isinstance(step, Launch) and not self.device.inlines_helpers and not images.isdisjoint(step.args):
            step = replace(step, program=replace(step.program, options=(*step.program.options, "-DALWAYS_INLINE=1")))
        (self._preparation if constant else self._steps).append(step)

    @contextmanager
    def naming_values(self, prefix: str) -> Iterator[None]:
        """The values of the launches that are added meanwhile get this before their names."""
        first = len(self._steps)
        yield
        for number, step in enumerate(self._steps[first:], first):
            if isinstance(step, Launch):
                args = (replace(arg, name=prefix + arg.name) if isinstance(arg, Value) else arg for arg in step.args)
                self._steps[number] = replace(step, args=tuple(args))

    def end_outputs(self) -> None:
        """Makes the copies into outputs now, so that later steps can read those."""
        self._steps += reversed(self._endings)
        self._endings.clear()

    def last_launch(self) -> Launch | None:
        """The last step after the copies into outputs, if it is a launch."""
        self.end_outputs()
        return self._steps[-1] if isinstance(self._steps[-1], Launch) else None

    def replace_last(self, step: Step) -> None:
        self._steps[-1] = step

    def finish(self) -> Plan:
        self.end_outputs()
        if "called-built-ins" in self.device.quirks:
            self._steps = list(map(_with_built_ins, self._steps))
            self._preparation = list(map(_with_built_ins, self._preparation))  # they may share a program
        plan = Plan(tuple(self._steps), tuple(self._preparation), tuple(self._scratch), tuple(self._images))
        return with_fixed_preparation(plan) if plan.preparation or plan.images else plan

    def scratch(self, shape: Sequence[int], dtype: str, *, row_multiple: int = 1, constant: bool = False) -> TensorInfo:
        """A new tensor, whose rows have room for a multiple of `row_multiple` elements."""
        padded = TensorInfo((*shape[:-1], round_up(shape[-1], row_multiple)), dtype)
        name = self._declare(padded.nbytes, "prepared" if constant else "temporary")
        return TensorInfo(tuple(shape), dtype, padded.strides, constant=constant, buffer=name)

    def state(self, shape: Sequence[int], dtype: str) -> TensorInfo:
        """A new tensor of the plan's own, for one constant launch that reads no other to set up."""
        name = self._declare(TensorInfo(tuple(shape), dtype).nbytes, "state")
        return TensorInfo(tuple(shape), dtype, constant=True, buffer=name)

    def _declare(self, nbytes: int, kind: ScratchKind) -> str:
        lasts = kind != "temporary"
        name = f"{'kept' if lasts else 'scratch'}{sum(scratch.constant == lasts for scratch in self._scratch)}"
        self._scratch.append(Scratch(name, nbytes, kind))
        return name

    def input(self, tensor: TensorInfo, shape: Sequence[int], fits: Fits = has_rows) -> TensorInfo:
        """The tensor in `shape`: a view if that `fits`, else a dense copy."""
        view = tensor.reshaped(shape)
        if view and fits(view):
            return view
        copy = self.scratch(tensor.shape, tensor.dtype, constant=tensor.constant)
        self.add(copy_launch(tensor, copy, self.device), constant=tensor.constant)
        return copy.view(shape, dense_strides(shape, copy.itemsize))

    def output(self, tensor: TensorInfo, shape: Sequence[int], fits: Fits = has_rows) -> TensorInfo:
        """Like `input`, but the copy is made the other way, at the end of the plan."""
        view = tensor.reshaped(shape)
        if view and fits(view):
            return view
        copy = self.scratch(tensor.shape, tensor.dtype)
        self._endings.append(copy_launch(copy, tensor, self.device))
        return copy.view(shape, dense_strides(shape, copy.itemsize))

    def aligned(self, tensor: TensorInfo, elements: int) -> TensorInfo:
        """With aligned rows of whole chunks of `elements`: itself, or a copy that has zeros after each row."""
        if tensor.has_rows and tensor.align >= elements * tensor.itemsize and is_multiple(tensor.shape[-1], elements):
            return tensor
        copy = self.scratch(tensor.shape, tensor.dtype, row_multiple=elements, constant=tensor.constant)
        self.add(copy_launch(tensor, copy, self.device, pad_to=elements), constant=tensor.constant)
        return copy

    def image(self, tensor: TensorInfo, *, writable: bool = False) -> Memory:
        """The tensor as an image that has a line for each of its rows."""
        shape = (tensor.size // tensor.shape[-1], tensor.shape[-1])
        return self._image((self.output if writable else self.input)(tensor, shape, is_dense), shape[0], writable)

    def buffer_image(self, tensor: TensorInfo) -> Memory:
        """The tensor's elements in order, as an `image1d_buffer_t` to read. Every device lays that over its buffer."""
        return self._image(self.input(tensor, (1, tensor.size), is_dense), 0, False)

    def _image(self, rows: TensorInfo, height: int, writable: bool) -> Memory:
        aliases = self._can_alias(rows) if height else same(rows.offset, 0)
        image = Image(
            f"image{len(self._images)}",
            rows.buffer,
            rows.dtype,
            width=rows.shape[1] // PIXEL,
            height=height,
            offset=rows.offset,
            alias_pitch=(rows.strides[0] if height else rows.nbytes) if aliases else None,
            writable=writable,
            constant=rows.constant,
        )
        self._images.append(image)
        if not aliases and writable:
            self._endings.append(Transfer(image))
        elif not aliases:
            self.add(Transfer(image), constant=rows.constant)
        return Memory(image.name)

    def _can_alias(self, rows: TensorInfo) -> bool:
        alignment = self.device.image_pitch_alignment * PIXEL * rows.itemsize
        return bool(alignment) and same(rows.offset, 0) and is_multiple(rows.strides[0], alignment)
