"""A seeded sample of the readers' fuzzing. The times of the refusals are left to `python -m tests.stress.readers`."""

import pytest

from tests.stress.readers import LIMITS, READERS, fuzz, refusal_seconds


@pytest.mark.parametrize("name", READERS)
def test_damaged_text_is_used_or_refused_with_our_error(name, tmp_path):
    tally = fuzz(name, tmp_path, range(200))
    assert tally["read"]
    assert tally["refused"]


@pytest.mark.parametrize("name", LIMITS)
def test_input_past_a_limit_is_refused_with_its_cause(name, tmp_path):
    refusal_seconds(name, tmp_path)
