"""What is particular to each numeric encoding. The conformance suite holds the rest."""

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.encodings import sampling
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.testing import oracle
from tests import samples

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _reseed():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def root(array):
    return array._column.partitions[0].values


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_alp_keeps_every_bit(device, kind):
    bits = np.dtype(f"u{np.dtype(kind).itemsize}")
    info = np.finfo(kind)
    odd = np.array([-0.0, np.inf, -np.inf, info.max, info.smallest_subnormal, 2.0**63], kind)
    payloads = (np.full(3, np.inf, kind).view(bits) + np.array([1, 77, 2**22], bits)).view(kind)
    values = np.concatenate([(rng.integers(-9999, 9999, 3000) / 10).astype(kind), odd, payloads])
    array = ge.array(values, ge.ALP, device)
    assert 9 <= root(array).children["patches"].length < 600
    assert np.array_equal(array.to_arrow().to_numpy().view(bits), values.view(bits))


@pytest.mark.parametrize(("low", "step"), [(-(2**31), 2**31 + 5), (-700, 100), (10**18, 10**9)])
def test_a_comparison_falls_between_steps(device, low, step):
    values = np.array([low + step * (row % (2 if step > 2**31 else 9)) for row in range(100)])
    array = ge.array(values, ge.FrameOfReference, device)
    assert root(array).parameters == {"reference": low, "step": step}
    for base in (low, low + step, int(values.max())):
        for literal in (base - 1, base, base + 1):
            for operation in oracle.COMPARISONS:
                oracle.assert_rows(operation(array, literal), operation(values, literal).tolist())


@pytest.mark.parametrize(("strays", "step"), [(1, 10**9), (20_000, 25 * 10**7)])
def test_rows_off_the_grid_are_patches_unless_a_finer_step_is_smaller(device, strays, step):
    values = rng.integers(1, 1000, 100_000) * 10**9
    unsampled = np.setdiff1d(np.arange(len(values)), sampling.rows(len(values)))
    values[unsampled[:strays]] -= 1001 * 10**9 + 25 * 10**7
    array = ge.array(values, ge.FrameOfReference, device)
    assert root(array).parameters["step"] == step
    assert array.to_arrow() == pa.chunked_array([values])
    assert (array < 0).filter(array < 0).count().as_py() == strays


def test_a_dictionary_is_not_shared_with_one_that_is_equal_in_its_low_bits(monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 2048)
    codes = np.append(np.array([0, 1, 2**32 + 2])[np.arange(2048) % 3], np.arange(2048) % 3)
    array = ge.array(codes * 10, samples.frame(samples.dictionary(samples.PLAIN)), "cpu")
    assert array.to_arrow() == pa.chunked_array([codes * 10])


@pytest.mark.parametrize("largest", [2**26 - 1, 2**26, 2**31])
def test_deltas_add_up_past_32_bits(device, largest):
    values = np.arange(2000) * largest
    array = ge.array(values, ge.Delta, device)
    assert root(array).parameters["sum_bits"] == (32 if largest < 2**26 else 64)
    assert array.to_arrow() == pa.chunked_array([values])
    assert array.take([31, 1999]).to_arrow().to_pylist() == [31 * largest, 1999 * largest]


def test_a_sequence_may_span_its_whole_type(device):
    values = np.arange(3, dtype=np.uint64)[::-1] * np.uint64(2**63 - 1)
    array = ge.array(values, ge.Sequence, device)
    assert array.nbytes == 0
    assert array.to_arrow() == pa.chunked_array([values])


def test_rare_nulls_cost_far_less_than_a_bit(device):
    values = pa.array(np.full(100_000, 3), mask=rng.random(100_000) < 0.002)
    array = ge.array(values, device=device)
    assert array.nbytes * 8 < len(values) / 10
    assert array.sum().as_py() == 3 * (len(values) - values.null_count)
