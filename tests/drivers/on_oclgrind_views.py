"""The operators on views, under Oclgrind. Odd seeds take a GPU's paths, whose loads must be aligned."""

import pytest

from tests.fused import test_kernels as fused
from tests.ops import test_indexing, test_map, test_nhwc, test_selection, test_slices
from tests.ops.test_few_registers import *  # noqa: F403 - they run on this driver too
from tests.random_calls import seeds

CHECKS = (
    test_map.test_a_chain_broadcasts_over_views,
    test_map.test_a_copy_moves_bits_between_any_two_views,
    test_slices.test_softmax,
    test_slices.test_normalisation,
    test_slices.test_reduction,
    test_indexing.test_gather,
    test_indexing.test_pad,
    test_selection.test_top_k,
    test_selection.test_scatter,
    test_selection.test_scan,
    test_selection.test_suppression,
    test_selection.test_pooling_of_regions,
    test_selection.test_recurrence,
    test_nhwc.test_pooling,
    test_nhwc.test_resize,
    test_nhwc.test_transposed_convolution,
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("check", CHECKS, ids=lambda test: test.__name__)
@seeds(2)
def test_operators(rt, check, seed):
    check(rt, seed)


@pytest.mark.parametrize("op", fused.OPERATORS)
@seeds(2)
def test_fused_operators(rt, op, seed):
    fused.check(rt, op, seed)


@pytest.mark.parametrize("op", fused.OPERATORS)
def test_the_separate_steps_of_fused_operators(rt, op):
    fused.check(rt, op, 1, separate=True)
