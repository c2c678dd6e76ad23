"""Values as they are given."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from gpu_encodings.core.dtypes import BOOL
from gpu_encodings.encodings.given import BitValues
from gpu_encodings.encodings.values import Values


@pytest.mark.parametrize("cuts", [(0, 1), (3, 35), (5, 40, 41, 16_389), (1, 999, 20_001, 40_000)])
def test_bits_in_pieces_are_the_same_values_as_their_booleans(cuts):
    flags = np.random.default_rng(0).random(40_000) < 0.7
    whole = pa.array(flags)
    found = BitValues([whole[start:end] for start, end in itertools.pairwise(cuts)])
    expected = Values(flags[cuts[0] : cuts[-1]], BOOL)
    for name in ("bitmap", "sample", "dense"):
        assert np.array_equal(getattr(found, name), getattr(expected, name))
