import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from tests import oracle
from tests.errors import refused

ROWS = 1 << 16
rng = np.random.default_rng(0)


def roots(array):
    return [partition.values for partition in array._column.partitions]


# The values, the encoding that suits them, and the most bits that a row may take.
SUITED = {
    "small": (rng.integers(50, size=ROWS), ge.BitPacked, 6),
    "close": (rng.integers(1000, size=ROWS) - 10**15, ge.FrameOfReference, 10),
    "outliers": (
        np.where(rng.random(ROWS) < 0.001, 2**50, rng.integers(4096, size=ROWS)),
        ge.BitPacked,
        12.2,
    ),
    "few_integers": (rng.choice(rng.integers(2**62, size=16), ROWS), ge.Dictionary, 4.1),
    "few_floats": (rng.choice(rng.random(8), ROWS), ge.Dictionary, 3.1),
    "few_strings": (rng.choice(["AIR", "RAIL", "TRUCK"], ROWS), ge.Dictionary, 2.1),
    "sorted": (np.sort(rng.integers(100, size=ROWS)), ge.RunEnd, 0.2),
    "long_flags": (np.arange(ROWS) < 40_000, ge.RunEnd, 0.1),
    "random_flags": (rng.random(ROWS) < 0.5, ge.Plain, 1),
    "random_floats": (rng.random(ROWS), ge.Plain, 64),
    "random_integers": (rng.integers(-(2**63), 2**63, size=ROWS), ge.Plain, 64),
    "unique_strings": ([f"{row:08x}" for row in range(ROWS)], ge.FSST, 32),
    "prices": (
        oracle.arrow(rng.integers(2**24, size=ROWS).tolist(), pa.decimal128(15, 2)),
        ge.BitPacked,
        24,
    ),
}


@pytest.mark.parametrize("name", SUITED)
def test_the_chosen_encoding_suits_the_values(name):
    values, encoding, bits = SUITED[name]
    array = ge.array(values, device="cpu")
    assert roots(array)[0].encoding is encoding, array.tree()
    assert array.nbytes * 8 <= bits * ROWS, array.tree()
    assert array.to_arrow() == pa.chunked_array([pa.array(values)])


@pytest.mark.parametrize("value", [0, -(10**15), 0.5, "same", None], ids=repr)
def test_a_constant_takes_almost_nothing(value):
    source = pa.array([value] * ROWS, pa.int64() if value is None else None)
    assert ge.array(source, device="cpu").nbytes < 400


def test_nulls_cost_a_bit_and_widen_nothing():
    values = np.ma.array(rng.integers(16, size=ROWS) + 10**9, mask=rng.random(ROWS) < 0.3)
    assert ge.array(values, device="cpu").nbytes * 8 == (4 + 1) * ROWS


def test_a_partition_keeps_the_first_width_unless_another_is_clearly_smaller(small_partitions):
    values = np.concatenate([rng.integers(2**bits, size=2048) for bits in (20, 19, 5, 27)])
    array = ge.array(values, ge.BitPacked, "cpu")
    assert [node.parameters["width"] for node in roots(array)] == [20, 20, 5, 27]


@pytest.mark.parametrize(
    "encoding", [ge.Plain, ge.Dictionary, ge.RunEnd, ge.BitPacked, ge.FrameOfReference]
)
def test_a_forced_encoding_is_used_however_poorly_it_suits(small_partitions, encoding):
    array = ge.array(rng.integers(2**63, size=5000), encoding, "cpu")
    assert {node.encoding for node in roots(array)} == {encoding}
    assert array.tree().splitlines()[2].startswith(encoding.__name__)


@pytest.mark.parametrize("encoding", [ge.BitPacked, ge.FrameOfReference])
@pytest.mark.parametrize("values", [[0.5], ["a"], [True]], ids=str)
def test_an_encoding_that_cannot_take_the_type_is_refused(encoding, values):
    with refused(TypeError, f"{encoding.__name__} cannot encode column 'x'"):
        ge.table({"x": values}, {"x": encoding}, "cpu")


@pytest.mark.parametrize("encoding", ["Dictionary", int, ge.Dictionary(), 0])
def test_an_encoding_must_be_a_class(encoding):
    with refused(TypeError, "must be a class such as ge.Dictionary"):
        ge.array([1], encoding, "cpu")


def test_encodings_must_map_known_columns():
    for data in ({"x": [1]}, pa.table({"x": [1]})):
        with refused(KeyError, "no column 'y'"):
            ge.table(data, {"y": ge.Plain}, "cpu")
        with refused(TypeError, "must map column names"):
            ge.table(data, ge.Plain, "cpu")
