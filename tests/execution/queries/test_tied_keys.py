"""Top-k whose first keys mostly tie, as the flag does that puts nulls first."""

import pytest

from gpu_encodings import col
from gpu_encodings.testing import pools
from gpu_encodings.testing.oracle import assert_rows
from tests.execution.queries import test_ordering
from tests.execution.queries.test_ordering import ROWS, load, order_of

sorted_lengths = test_ordering.sorted_lengths


@pytest.mark.usefixtures("sorted_lengths")
@pytest.mark.parametrize("null_share", [0, 0.1, 0.995, 1])
@pytest.mark.parametrize("name", pools.TYPES)
def test_later_keys_settle_the_ties(name, null_share):
    names = list(dict.fromkeys([name, "bool", "float64", "string", "int8"]))
    table, columns = load(names, "cpu", null_share=null_share)
    for descending in ([False] * len(names), [at % 2 == 0 for at in range(len(names))]):
        found = table.sort(*names, descending=descending).head(20).to_arrow()
        assert_rows(found["row"], order_of(columns, names, descending)[:20])


def test_few_rows_are_sorted_although_nearly_all_tie_on_the_first_key(
    device, sorted_lengths, monkeypatch
):
    monkeypatch.setattr(test_ordering.ordering, "LEAST_SAMPLED", ROWS)
    table, _ = load([], device)
    query = table.sort(col("row") % 1000 == 7, col("row"), descending=True).head(5)
    assert query.to_arrow()["row"].to_pylist() == [2007, 1007, 7, ROWS - 1, ROWS - 2]
    assert max(sorted_lengths) < 40
