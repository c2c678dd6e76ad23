"""Laws that hold for every encoding, type and device.

Each takes a `Sample`: an array, and the rows that it must behave as.
"""

from __future__ import annotations

import operator
import random
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.testing import oracle
from gpu_encodings.testing.oracle import Row, Rows, assert_aggregates, assert_equal, assert_rows


@dataclass(frozen=True)
class Sample:
    array: ge.Array
    rows: list[Row]
    kind: pa.DataType
    pool: Rows  # Values to compare with.

    def __getitem__(self, rows: slice) -> Sample:
        return replace(self, array=self.array[rows], rows=self.rows[rows])

    def __len__(self) -> int:
        return len(self.rows)

    def literal(self, row: Row) -> pa.Scalar:
        return None if row is None else oracle.scalar(row, self.kind)

    def probes(self) -> tuple[Row, Row]:
        """A value from the lower half, and one from the upper."""
        ordered = sorted(self.pool, key=oracle.key)
        return ordered[len(ordered) // 4], ordered[len(ordered) * 3 // 4]


def _mask(length: int, share: float) -> Rows:
    rng = random.Random(length)
    # A null in a mask drops its row.
    return [None if row % 97 == 1 else rng.random() < share for row in range(length)]


def _indices(sample: Sample, indices: Rows) -> ge.Array:
    return ge.array(pa.array(indices, pa.int64()), ge.Plain, sample.array.device)


def round_trips(sample: Sample) -> None:
    exported = sample.array.to_arrow()
    exported.validate(full=True)
    assert_rows(exported, sample.rows, sample.kind)
    assert_equal((len(sample.array), sample.array.type), (len(sample), sample.kind))
    if pa.types.is_floating(sample.kind):
        found, given = (
            each.drop_null().to_numpy().view(f"u{sample.kind.byte_width}").tolist()
            for each in (exported, oracle.arrow(sample.rows, sample.kind))
        )
        assert found == given, "a NaN has lost its sign or its payload"


def encoded_export_keeps_the_rows_and_comes_back(sample: Sample) -> None:
    for part in (sample, sample[1030:]):
        exported = part.array.to_arrow(encoded=True)
        exported.validate(full=True)
        assert_rows(ge.array(exported, device=sample.array.device), part.rows, sample.kind)


def slices_hold_their_own_rows(sample: Sample) -> None:
    for start, stop in ((1, 1025), (37, 70), (1023, 1025), (2047, None), (2048, 2049), (5, 5)):
        assert_rows(sample.array[start:stop], sample.rows[start:stop], sample.kind)
    assert_rows(sample.array[900:][200:][:1000], sample.rows[1100:2100])
    assert_rows(sample.array.slice(len(sample)), [], sample.kind)


def indexing_gives_a_scalar(sample: Sample) -> None:
    for row in (0, 31, 32, 1023, 1024, 2048, -1):
        if -len(sample) <= row < len(sample):
            assert_rows(sample.array[row], [sample.rows[row]], sample.kind)


def canonicalize_keeps_the_rows(sample: Sample) -> None:
    for part in (sample, sample[1030:]):
        canonical = part.array.canonicalize()
        encodings = {line.split("(")[0].split()[-1] for line in canonical.tree().splitlines()[1:]}
        assert_equal((encodings, canonical.device), ({"Plain"}, sample.array.device))
        assert_rows(canonical, part.rows, sample.kind)


def moving_keeps_the_encoding_and_the_rows(sample: Sample) -> None:
    part = sample[3:]
    moved = part.array.to_device("cpu")
    assert_equal((moved.device, moved.tree()), ("cpu", part.array.tree()))
    assert_rows(moved, part.rows, sample.kind)
    assert_rows(moved.canonicalize(sample.array.device), part.rows, sample.kind)


def take_gives_the_rows_asked_for(sample: Sample) -> None:
    part, rng = sample[7:], random.Random(1)
    rows = [0, len(part) - 1, *(rng.randrange(len(part)) for _ in range(1100))] if part else []
    indices = [*rows, None]
    assert_rows(
        part.array.take(_indices(part, indices)), oracle.taken(part.rows, indices), part.kind
    )


def filter_keeps_rows_in_order(sample: Sample) -> None:
    for share in (0.0, 0.005, 0.5, 0.99):
        mask = _mask(len(sample), share)
        result = sample.array.filter(pa.array(mask, pa.bool_()))
        assert_rows(result, oracle.kept(sample.rows, mask), sample.kind)


def filter_equals_take(sample: Sample) -> None:
    mask = _mask(len(sample), 0.1)
    # The null makes this the same kernel as the law above uses.
    indices = _indices(sample, [*oracle.kept(range(len(sample)), mask), None])
    filtered = sample.array.filter(pa.array(mask, pa.bool_()))
    assert_rows(filtered, oracle.rows_of(sample.array.take(indices))[:-1])


def comparisons_with_literals_follow_sql(sample: Sample) -> None:
    ordered = sorted(sample.pool, key=oracle.key)
    for value in (ordered[0], sample.probes()[1], ordered[-1]):
        for operation in oracle.COMPARISONS:
            expected = [oracle.compare(operation, row, value) for row in sample.rows]
            assert_rows(operation(sample.array, sample.literal(value)), expected, pa.bool_())


def comparisons_of_rows_out_of_step_follow_sql(sample: Sample) -> None:
    left, right = sample[1:], sample[:-1]
    for operation in (operator.eq, operator.lt):
        expected = [
            oracle.compare(operation, *pair) for pair in zip(left.rows, right.rows, strict=True)
        ]
        assert_rows(operation(left.array, right.array), expected, pa.bool_())


def is_null_finds_the_nulls(sample: Sample) -> None:
    part = sample[33:]
    assert_rows(part.array.is_null(), [row is None for row in part.rows], pa.bool_())
    assert_equal(part.array.null_count, part.rows.count(None))


def is_in_finds_its_members(sample: Sample) -> None:
    for members in (sample.probes(), sample.pool[:1]):
        result = sample.array.is_in([sample.literal(member) for member in members])
        assert_rows(result, [oracle.is_in(row, members) for row in sample.rows], pa.bool_())


def _between(sample: Sample) -> Rows:
    low, high = sample.probes()
    return [
        oracle.both(oracle.compare(operator.ge, row, low), oracle.compare(operator.le, row, high))
        for row in sample.rows
    ]


def between_includes_both_ends(sample: Sample) -> None:
    result = sample.array.between(*map(sample.literal, sample.probes()))
    assert_rows(result, _between(sample), pa.bool_())


def _assert_fused_aggregates(query: ge.Table | ge.Query, rows: Rows, kind: pa.DataType) -> None:
    names = list(oracle.aggregates_for(kind))
    try:
        if "sum" in names:
            oracle.aggregate("sum", rows, kind)
    except OverflowError:
        # A sum that overflows would fail the whole query, so it is asked for alone.
        names.remove("sum")
        assert_aggregates("sum", query.agg(col("a").sum()).to_arrow, [rows], kind)
    result = query.agg(*(getattr(col("a"), name)().alias(name) for name in names)).to_arrow()
    for name in names:
        assert_aggregates(name, partial(result.column, name), [rows], kind)


def aggregates_skip_nulls(sample: Sample) -> None:
    for part in (sample, sample[1001:2100], sample[40:43]):
        _assert_fused_aggregates(ge.table({"a": part.array}), part.rows, part.kind)


def aggregates_see_only_the_rows_that_pass(sample: Sample) -> None:
    part = sample[5:]
    query = ge.table({"a": part.array}).filter(col("a").between(*map(part.literal, part.probes())))
    _assert_fused_aggregates(query, oracle.kept(part.rows, _between(part)), part.kind)


def equal_neighbours_are_one_run_of_keys(sample: Sample) -> None:
    part = sample[2:]
    ones = ge.array(pa.array([1] * len(sample), pa.int8()), ge.Plain, sample.array.device)[2:]
    keys, counts = ge.reduce_by_key(part.array, ones, "count")
    expected_keys, groups = oracle.runs(part.rows, part.rows)
    assert_equal(keys.type, part.kind)
    assert_equal(list(map(oracle.key, oracle.rows_of(keys))), list(map(oracle.key, expected_keys)))
    assert_rows(counts, list(map(len, groups)), pa.int64())


def runs_of_keys_aggregate_their_values(sample: Sample) -> None:
    rng, keys = random.Random(2), list[int]()
    while len(keys) < len(sample):
        keys += [len(keys) % 100] * rng.choice((1, 1, 2, 5, 33, 300))
    keys = keys[: len(sample)]
    key_array = ge.array(pa.array(keys, pa.int8()), ge.Plain, sample.array.device)
    groups = oracle.runs(keys, sample.rows)[1]

    def reduced(name: str) -> ge.Array:
        return ge.reduce_by_key(key_array, sample.array, name)[1]

    for name in oracle.aggregates_for(sample.kind):
        assert_aggregates(name, partial(reduced, name), groups, sample.kind)


def equal_values_are_one_group(sample: Sample) -> None:
    part = sample[3:]
    query = ge.table({"a": part.array}).group_by("a").agg(ge.len().alias("rows"))
    result = query.to_arrow()
    found = zip(*map(oracle.rows_of, (result["a"], result["rows"])), strict=True)
    expected = Counter(map(oracle.key, part.rows))
    assert_equal(len(result), len(expected))
    assert_equal({oracle.key(row): count for row, count in found}, expected)


def groups_aggregate_their_values(sample: Sample) -> None:
    keys = [row * 7 % 5 for row in range(len(sample))]
    key_array = ge.array(pa.array(keys, pa.int8()), ge.Plain, sample.array.device)
    grouped = ge.table({"key": key_array, "a": sample.array}).group_by("key")
    result = grouped.agg(col("a").max().alias("most")).to_arrow()
    groups = [
        oracle.kept(sample.rows, [k == key for k in keys]) for key in result["key"].to_pylist()
    ]
    assert_equal(len(groups), len(set(keys)))
    assert_aggregates("max", partial(result.column, "most"), groups, sample.kind)


def sorting_is_stable_with_nulls_last(sample: Sample) -> None:
    part = sample[9:]
    valid = [row for row in part.rows if row is not None]
    expected = sorted(valid, key=oracle.key) + [None] * (len(part) - len(valid))
    assert_rows(ge.table({"a": part.array}).sort("a").to_arrow()["a"], expected, part.kind)


def saving_keeps_the_encoding_and_the_rows(sample: Sample) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.arrow")
        ge.table({"a": sample.array}).save(path)
        loaded = ge.read(path, device=sample.array.device)["a"]
    assert_equal(loaded.tree(), sample.array.tree())
    assert_rows(loaded, sample.rows, sample.kind)


ARRAY_LAWS = (
    round_trips,
    encoded_export_keeps_the_rows_and_comes_back,
    slices_hold_their_own_rows,
    indexing_gives_a_scalar,
    canonicalize_keeps_the_rows,
    moving_keeps_the_encoding_and_the_rows,
    take_gives_the_rows_asked_for,
    filter_keeps_rows_in_order,
    filter_equals_take,
    comparisons_with_literals_follow_sql,
    comparisons_of_rows_out_of_step_follow_sql,
    is_null_finds_the_nulls,
    is_in_finds_its_members,
    between_includes_both_ends,
    aggregates_skip_nulls,
    aggregates_see_only_the_rows_that_pass,
    equal_neighbours_are_one_run_of_keys,
    runs_of_keys_aggregate_their_values,
)
TABLE_LAWS = (
    equal_values_are_one_group,
    groups_aggregate_their_values,
    sorting_is_stable_with_nulls_last,
    saving_keeps_the_encoding_and_the_rows,
)
