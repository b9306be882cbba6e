"""The host's side of `buffer_image.h`: reading an operand through a 1-D image of the buffer that it already lies in."""

from typing import Literal

from tuner.device.capabilities import Capabilities
from tuner.ops.core.dtypes import BITS
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.plan_builder import PIXEL, PlanBuilder, why_buffer_image_illegal
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dtypes import DType
from tuner.plan.plan import Memory
from tuner.plan.sizes import example, is_multiple, most

Side = Literal["lhs", "rhs"]


def image_factor(has_image: bool, device: Capabilities) -> float:
    """What an estimate is multiplied by."""
    return float(constants(device)["hardware"].buffer_image_time) if has_image and device.kind == "gpu" else 1.0


def prefers_buffer_images(device: Capabilities) -> bool:
    return image_factor(True, device) < 1


def why_operand_image_illegal(side: Side, dtype: DType, run: int, elements: int, device: Capabilities) -> str | None:
    """`run` of the operand's elements lie together. Of a range, one size is asked, as `operand_image` serves any."""
    if not dtype.channel_type:
        return f"no image holds {dtype.name}"
    if example(run) % PIXEL:
        return f"{side}_image needs rows of whole pixels, which have {dtype.nbytes(PIXEL)} bytes here"
    return why_buffer_image_illegal(side, example(elements), device)


def operand_image(view: TensorInfo, out: TensorInfo, builder: PlanBuilder) -> tuple[Memory, ...]:
    """The kernel's argument. There is none for a view that no image fits, which is read in place as a buffer.

    No kernel may write to a buffer while it reads an image of it, so a view beside `out` has none either.
    """
    reaches = ((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True) if most(stride) > 0)
    elements = (view.offset + sum(reaches)) // view.itemsize + 1
    steps = (view.offset, *view.strides[:-1], view.shape[-1] * view.itemsize)
    whole = all(is_multiple(nbytes, PIXEL * view.itemsize) for nbytes in steps)
    if not whole or view.buffer == out.buffer or most(elements) > PIXEL * builder.device.image_buffer_size:
        return ()
    dtype = BITS[view.itemsize] if view.element.is_integer else view.dtype
    return (builder.buffer_image(TensorInfo((elements,), dtype, constant=view.constant, buffer=view.buffer)),)
