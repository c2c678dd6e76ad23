import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.encodings import sampling
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.testing import oracle, pools
from tests import lineitem
from tests.encodings.compress.shapes import ROWS, SHAPES
from tests.errors import refused

rng = np.random.default_rng(0)
INTEGER_ENCODINGS = [
    ge.BitPacked,
    ge.FrameOfReference,
    ge.TileFrame,
    ge.ZigZag,
    ge.Delta,
    ge.Sequence,
]


@pytest.fixture(autouse=True)
def _reseed():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def roots(array):
    return [partition.values for partition in array._column.partitions]


def assert_same(array, source):
    oracle.assert_rows(array, oracle.rows_of(pa.array(source)))


@pytest.mark.parametrize("name", SHAPES)
def test_the_chosen_encoding_suits_the_values(name):
    values, encoding, bits = SHAPES[name]
    array = ge.array(values, device="cpu")
    assert roots(array)[0].encoding is encoding, array.tree()
    assert array.nbytes * 8 <= bits * ROWS, array.tree()
    assert_same(array, values)


def unsampled():
    hidden = np.ones(ROWS, bool)
    hidden[sampling.rows(ROWS)] = False
    return hidden


# What the sample shows, and what the other rows hold.
MISLEADING = {
    "constant": (np.full(ROWS, 0.5), rng.random(ROWS)),
    "sequence": (np.arange(ROWS) << 40, rng.integers(-(2**63), 2**63, ROWS)),
    "narrow": (rng.integers(4, size=ROWS), rng.integers(2**63, size=ROWS)),
    "few": (rng.choice(rng.random(4), ROWS), rng.random(ROWS)),
    "decimal": (rng.integers(10**6, size=ROWS) / 100, rng.random(ROWS)),
    "grid": (rng.integers(1000, size=ROWS) * 10**9, rng.integers(10**9, size=ROWS) * 1000),
    "runs": (np.arange(ROWS) // 1024 * 7.3, rng.random(ROWS)),
    "strings": (np.full(ROWS, "x" * 16), [rng.bytes(8).hex() for _ in range(ROWS)]),
}


@pytest.mark.parametrize("name", MISLEADING)
def test_a_misleading_sample_loses_no_value_and_costs_no_more_than_plain(name):
    shown, hidden = MISLEADING[name]
    values = np.where(unsampled(), hidden, shown)
    array = ge.array(values, device="cpu")
    assert_same(array, values)
    assert array.nbytes <= ge.array(values, ge.Plain, "cpu").nbytes, array.tree()


def test_a_few_common_phrases_do_not_make_free_text_look_like_a_dictionary():
    comments = pq.read_table(lineitem.path(0.01), columns=["l_comment"])[0]
    sample, rows = sampling.take(comments.cast(pa.large_binary()).combine_chunks()), 1 << 22
    # Over three quarters of that many comments are distinct.
    assert sampling.distinct_count(sample, rows, rows) > 0.75 * rows


def test_a_refuted_proposal_gives_way_to_the_next_best():
    values = np.where(unsampled(), rng.integers(2**20, size=ROWS), 7)
    assert ge.array(values, device="cpu").nbytes * 8 <= 20.3 * ROWS


@pytest.mark.parametrize("length", [1, 100, 1025, 2049, 9000])
@pytest.mark.parametrize("type_name", ["int8", "uint32", "int64", "float32", "fixed_binary"])
def test_incompressible_rows_grow_by_less_than_a_percent(small_partitions, type_name, length):
    kind = pools.TYPES[type_name][0]
    bitmap = pa.py_buffer(rng.bytes(-(-length // 8))) if length > 1025 else None
    data = pa.py_buffer(rng.bytes(length * kind.byte_width))
    source = pa.Array.from_buffers(kind, length, [bitmap, data])
    array = ge.array(source, device="cpu")
    assert array.nbytes <= 1.01 * source.nbytes, array.tree()
    assert_same(array, source)


def test_a_column_may_change_character(device, monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 16384)
    parts = [np.full(16384, 5), np.arange(16384) * 3, rng.integers(2**40, size=20_000)]
    values = pa.concat_arrays([*map(pa.array, parts), pa.nulls(30_000, pa.int64())])
    array = ge.array(values, device=device)
    chosen = [node.encoding for node in roots(array)]
    assert chosen[:3] + chosen[-1:] == [ge.Constant, ge.Sequence, ge.BitPacked, ge.Constant]
    assert array.sum().as_py() == sum(map(np.sum, parts))
    assert_same(array, values)


@pytest.mark.parametrize("later", ["alike", "sorted", "few", "wide_unseen"])
def test_a_later_partition_is_ranked_only_if_it_differs(monkeypatch, later):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", ROWS // 1024 * 1024)
    first, second = rng.integers(2**22, size=(2, partitioning.PARTITION_ROWS))
    hidden = np.ones(len(second), bool)
    hidden[sampling.rows(len(second))] = False
    second, encoding = {
        "alike": (second, ge.BitPacked),
        "sorted": (np.arange(len(second)) * 64, ge.Sequence),
        "few": (rng.choice(second[:9], len(second)), ge.Dictionary),
        "wide_unseen": (np.where(hidden, -(second << 40), second), ge.ZigZag),
    }[later]
    ranked, estimate = [], ge.RunEnd.estimate
    monkeypatch.setattr(ge.RunEnd, "estimate", lambda *a: ranked.append(1) or estimate(*a))
    array = ge.array(np.append(first, second), device="cpu")
    assert [node.encoding for node in roots(array)] == [ge.BitPacked, encoding], array.tree()
    assert (len(ranked) == 1) == (later == "alike")


def test_partitions_of_one_character_share_one_tree(monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 16384)
    rows = 5 * 16384 + 300
    # Only the first partition has an outlier, and the last is almost empty.
    columns = {"outlier": np.append(2**40, rng.integers(4096, size=rows - 1))}
    columns["sorted"] = rng.integers(1000, size=rows).cumsum()
    columns["price"] = rng.integers(10**5, size=rows) / 100
    trees = ge.table(columns, device="cpu").describe()["tree"].to_pylist()
    assert [tree.count("|") for tree in trees] == [0, 0, 0], trees


@pytest.mark.parametrize("value", [0, -(10**15), 0.5, "same", None], ids=repr)
def test_a_constant_takes_almost_nothing(value):
    source = pa.array([value] * ROWS, pa.int64() if value is None else None)
    assert ge.array(source, device="cpu").nbytes < 400


def test_nulls_cost_a_bit_and_widen_nothing():
    values = np.ma.array(rng.integers(16, size=ROWS) + 10**9, mask=rng.random(ROWS) < 0.3)
    assert ge.array(values, device="cpu").nbytes * 8 <= (4 + 1) * (ROWS + 1024)


def test_a_partition_keeps_the_first_width_unless_another_is_clearly_smaller(small_partitions):
    values = np.concatenate([rng.integers(2**bits, size=2048) for bits in (20, 19, 5, 27)])
    array = ge.array(values, ge.BitPacked, "cpu")
    assert [node.parameters["width"] for node in roots(array)] == [20, 20, 5, 27]


@pytest.mark.parametrize(
    "encoding", [ge.Plain, ge.Dictionary, ge.RunEnd, ge.Sparse, *INTEGER_ENCODINGS]
)
def test_a_forced_encoding_is_used_however_poorly_it_suits(small_partitions, encoding):
    array = ge.array(rng.integers(2**63, size=5000), encoding, "cpu")
    assert {node.encoding for node in roots(array)} == {encoding}
    assert array.tree().splitlines()[2].startswith(encoding.__name__)


def test_a_constant_forced_on_other_rows_gets_patches_around_it():
    array = ge.array([5, 5, 9, 5], ge.Constant, "cpu")
    assert (roots(array)[0].encoding, roots(array)[0].children["fill"].encoding) == (
        ge.Sparse,
        ge.Constant,
    )
    assert_same(array, [5, 5, 9, 5])


@pytest.mark.parametrize(
    ("encoding", "values"),
    [
        *(
            (encoding, values)
            for encoding in INTEGER_ENCODINGS
            for values in ([0.5], ["a"], [True])
        ),
        (ge.ALP, [1]),
        (ge.ALP, np.ones(1, np.float16)),
    ],
    ids=str,
)
def test_an_encoding_that_cannot_take_the_type_is_refused(encoding, values):
    kind = pa.array(values).type
    with refused(TypeError, f"{encoding.__name__} cannot encode column 'x', which has type {kind}"):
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
