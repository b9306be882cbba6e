"""NumPy arrays, in which a CPU device computes: wherever they lie, and whatever else shares their memory."""

import numpy as np
import pytest

from tests.graph.models import model_of
from tuner import InputError, Normalize, Session

COUNT = 20_000


def placed(offset, writeable=True):
    """Numbers that start so many bytes after a multiple of 128."""
    memory = np.empty(4 * COUNT + 256, np.uint8)
    start = -memory.ctypes.data % 128 + offset
    array = memory[start : start + 4 * COUNT].view(np.float32)
    array[:] = np.arange(COUNT) / 3 - 99
    array.flags.writeable = writeable
    return array


@pytest.mark.parametrize("offset", [0, 1, 4, 16, 48])
def test_an_array_may_lie_anywhere_and_be_read_only(rt, offset):
    x, out = placed(offset, writeable=False), placed(offset)
    assert rt.floor(x, out=out) is out
    np.testing.assert_array_equal(out, np.floor(placed(0)))
    session = Session(model_of(f"g (float[{COUNT}] x) => (y) {{ y = Floor(x) }}"), queue=rt.queue)
    first, second = session.run({"x": x})["y"], session.run({"x": -x})["y"]
    np.testing.assert_array_equal([first, second, x], [out, np.floor(-x), placed(0)])


@pytest.mark.parametrize("shift", [0, 4, 4096])
def test_out_may_overlap_an_input(rt, shift):
    whole = np.concatenate([placed(0), placed(0)])
    rt.floor(whole[:COUNT], out=whole[shift : shift + COUNT])
    np.testing.assert_array_equal(whole[shift : shift + COUNT], np.floor(placed(0)))


def test_out_may_have_strides_and_the_other_byte_order(rt):
    spread, swapped = np.zeros(2 * COUNT, np.float32), np.zeros(COUNT, np.dtype(np.float32).newbyteorder())
    for out in (spread[::2], swapped):
        rt.floor(placed(0).astype(swapped.dtype), out=out)
        np.testing.assert_array_equal(out, np.floor(placed(0)))
    assert not spread[1::2].any()


@pytest.mark.parametrize("on_device", [False, True])
def test_a_second_result_arrives_in_its_array(rt, on_device):
    x, residual = np.random.default_rng(0).standard_normal((2, 3, 40), np.float32)
    problem, total = Normalize(3, 40, with_residual=True, with_total=True), np.zeros_like(x)
    rt.run(problem, rt.engine.upload(x) if on_device else x, residual, total)
    np.testing.assert_array_equal(total, x + residual)
    with pytest.raises(InputError, match="total is read-only"):
        rt.run(problem, x, residual, np.broadcast_to(total, x.shape))
