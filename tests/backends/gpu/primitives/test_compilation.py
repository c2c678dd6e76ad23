"""What a kernel depends on: the shape of a query and its encodings, not names or literals."""

from datetime import date
from decimal import Decimal

import numpy as np
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.primitives.spans import MAX_VARIANTS
from gpu_encodings.plan.physical.plans import Plan
from tests import lineitem, tpch_verbs
from tests.spy import watching


def count(predicate):
    return lambda table, value: table.filter(predicate(value)).agg(ge.len())


LITERALS = {
    "year": (tpch_verbs.q6, 1994, 1996),
    "days": (tpch_verbs.q1, 90, 700),
    "string": (count(lambda text: col("l_returnflag") == text), "A", "N"),
    "absent string": (count(lambda text: col("l_returnflag") == text), "A", "none such"),
    "pattern": (count(lambda text: col("note").str.contains(text)), "12", "3456"),
    "set": (count(col("l_quantity").is_in), [1, 2, 3], [7, 11, 13, 17, 19]),
    "set of strings": (count(col("note").is_in), ["no. 1"], ["no. 2", "no. 30"]),
}


@pytest.fixture(scope="module")
def table(kernel_device):
    rows = lineitem.small().slice(0, 5000)
    notes = [f"no. {row}" for row in range(len(rows))]
    return ge.table(rows.append_column("note", [notes]), {"note": ge.Plain}, kernel_device)


@pytest.mark.parametrize(("query", "first", "second"), LITERALS.values(), ids=LITERALS)
def test_a_new_literal_is_neither_planned_nor_compiled(table, monkeypatch, query, first, second):
    planned, make_plan = [], Plan.__init__
    with watching(table.device) as before:
        old = query(table, first).to_arrow()
    monkeypatch.setattr(Plan, "__init__", lambda *a, **k: planned.append(make_plan(*a, **k)))
    with watching(table.device) as after:
        new = query(table, second).to_arrow()
    assert not planned
    assert not after.compiled
    assert after.sources == before.sources != set()
    assert old != new == query(table.to_device("cpu"), second).to_arrow()


@pytest.mark.parametrize("encoding", [ge.Plain, ge.Dictionary])
def test_names_and_literals_stay_out_of_the_source(kernel_device, encoding):
    text, number, day = 'zebra"; */ \\', "zebra\n#error", "zebra día"
    columns = {text: ["zebra a", "zebra b"], number: [1, 2], day: [date(2020, 1, 1)] * 2}
    table = ge.table(columns, {text: encoding}, kernel_device)
    matches = col(text).str.like("zebra%") & col(text).is_in(["zebra a", "zebra c"])
    label = ge.when(col(number) < 987654).then(col(text)).otherwise("zebra d").alias("zebra e")
    total = (col(number) * Decimal("9876.54")).sum().alias("zebra f")
    with watching(kernel_device) as calls:
        kept = table.filter(matches & (col(text) != "zebra g") & (col(day).dt.year() < 987654))
        answer = kept.group_by(label).agg(total).to_arrow()
    assert answer.to_pylist() == [{"zebra e": "zebra a", "zebra f": Decimal("9876.54")}]
    assert calls.sources
    for source in calls.sources:
        assert "zebra" not in source
        assert "987654" not in source


@pytest.mark.parametrize("kinds", [2, MAX_VARIANTS, 8])
def test_partitions_that_differ_cost_few_kernels(kernel_device, monkeypatch, kinds):
    rows, random = 1 << 14, np.random.default_rng(0)
    monkeypatch.setattr("gpu_encodings.execution.loading.partitioning.PARTITION_ROWS", rows)
    # Each column has a partition of one of two widths, so that their combinations multiply.
    columns = {
        name: np.concatenate(
            [random.integers(0, 2**21 if part >> bit & 1 else 2**45, rows) for part in range(kinds)]
        )
        for bit, name in enumerate("abc")
    }
    table = ge.table(columns, device=kernel_device)
    with watching(kernel_device) as calls:
        answer = table.agg((col("a") + col("b") + col("c")).max().alias("top")).to_arrow()
    assert answer["top"][0].as_py() == sum(columns.values()).max()
    assert len(calls.sources) == len(calls.launches) == (kinds if kinds <= MAX_VARIANTS else 1)
