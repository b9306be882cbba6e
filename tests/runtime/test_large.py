"""Tensors of 2³¹ elements are refused, and smaller ones may lie further apart than 32 bits reach."""

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import Array

from tests.ops.test_conv2d import reference
from tests.random_calls import generator, require_family
from tuner import Conv2d, InputError, MatMul, TensorInfo
from tuner.runtime import ActivationOperator, Conv2dOperator, FloorOperator, MatMulOperator, SelectOperator

SIDE = 46_341
"""Its square is just over 2³¹."""
SQUARE = TensorInfo((SIDE, SIDE))
SPAN = (1 << 32) + (1 << 20)


@pytest.mark.parametrize(
    ("operator", "tensors"),
    [
        (MatMulOperator(), (SQUARE, TensorInfo((SIDE, 1)))),
        (MatMulOperator(), (TensorInfo((1, SIDE)), SQUARE)),
        (MatMulOperator(), (TensorInfo((SIDE, 1)), TensorInfo((1, SIDE)))),
        (Conv2dOperator(), (TensorInfo((1, SIDE, SIDE, 1)), TensorInfo((1, 1, 1, 1)))),
        (Conv2dOperator(), (TensorInfo((1, 1, SIDE, 1)), TensorInfo((SIDE, 1, 1, 1)))),
        (ActivationOperator("relu"), (SQUARE,)),
        (FloorOperator(), (SQUARE,)),
        (SelectOperator(), (TensorInfo((SIDE,), bool), SQUARE, SQUARE)),
    ],
)
def test_too_many_elements_are_refused(operator, tensors):
    with pytest.raises(InputError, match="too large"):
        operator.validate(*tensors)


@pytest.fixture
def spread(rt):
    """Puts an array on the device with its first axis spread over 4 GB, of which few pages are ever touched."""
    if rt.device.max_allocation < SPAN:
        pytest.skip("the device has no buffers of 4 GB")

    def spread(array):
        pitch = -(-(1 << 28) // (len(array) - 1)) * 16
        memory = cl.Buffer(rt.queue.context, cl.mem_flags.READ_WRITE, SPAN)
        for index, part in enumerate(array):
            cl.enqueue_copy(rt.queue, memory, part, dst_offset=index * pitch)
        return Array(rt.queue, array.shape, array.dtype, strides=(pitch, *array.strides[1:]), data=memory)

    return spread


def gathered(array):
    return np.stack([array[index].get() for index in range(len(array))])


def integers(dtype, *shapes):
    return (generator(shape).integers(-3, 4, shape).astype(dtype) for shape in shapes)


@pytest.mark.parametrize("family", MatMul(1, 1, 1).families())
def test_rows_of_a_product_far_apart(rt, spread, family):
    require_family(family, rt.device)
    dtype, adj_rhs = "float16" if family.endswith("ma") else "float32", family != "strips"
    a, b, out = integers(dtype, (5, 32), (8, 32) if adj_rhs else (32, 8), (5, 8))
    result = rt.matmul(spread(a), spread(b), adj_rhs=adj_rhs, out=spread(out), config={"family": family})
    np.testing.assert_array_equal(gathered(result), a @ (b.T if adj_rhs else b))


@pytest.mark.parametrize("family", Conv2d(1, 1, 1, 1, 1, 1, 1).families())
def test_images_of_a_convolution_far_apart(rt, spread, family):
    require_family(family, rt.device)
    problem = Conv2d(3, 4, 4, 8, 8, 3, 3, padding=1, groups=8 if family.startswith("depthwise") else 1)
    x, w, out = integers("float16" if family.endswith("ma") else "float32", *problem.shapes.values())
    result = rt.conv2d(spread(x), w, padding=1, groups=problem.groups, out=spread(out), config={"family": family})
    np.testing.assert_allclose(gathered(result), reference(problem, x, w), atol=0.01)


def test_elements_far_apart(rt, spread):
    x, out = (integer / 2 for integer in integers("float32", (3, 9), (3, 9)))
    np.testing.assert_array_equal(gathered(rt.floor(spread(x), out=spread(out))), np.floor(x))
