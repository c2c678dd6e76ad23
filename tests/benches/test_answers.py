import pyarrow as pa
import pytest

from benches.answers import assert_same_answer
from benches.workloads.clickbench import ClickBench

NAN = float("nan")
EXPECTED = {"x": [0.1, None, NAN], "key": ["a", None, "b"]}


def test_rows_may_come_in_any_order_and_floats_round_otherwise():
    found = pa.table({"x": [NAN, 0.1 + 1e-12, None], "key": ["b", "a", None]})
    assert_same_answer(found, pa.table(EXPECTED))


@pytest.mark.parametrize(
    "change",
    [
        {"x": [0.1001, None, NAN]},
        {"x": [0.1, NAN, None]},
        {"key": ["b", None, "a"]},
        {"key": pa.array(EXPECTED["key"], pa.large_string())},
    ],
)
def test_any_other_difference_is_found(change):
    with pytest.raises(AssertionError):
        assert_same_answer(pa.table(EXPECTED | change), pa.table(EXPECTED))


def test_a_limit_may_choose_any_of_the_rows_that_tie_and_no_other(monkeypatch):
    connection, workload = pytest.importorskip("duckdb").connect(), ClickBench(None)
    connection.register("hits", pa.table({"k": [1, 1, 2, 2, 3, 3, 4]}))
    text = "SELECT k, COUNT(*) AS c FROM hits GROUP BY k ORDER BY c DESC LIMIT 2"
    monkeypatch.setattr(workload, "sql", lambda _: text)

    def check(keys, counts):
        found, expected = pa.table({"k": keys, "c": counts}), pa.table({"k": [1, 2], "c": [2, 2]})
        workload.check("Q0", found, expected, connection)

    check([3, 1], [2, 2])
    for wrong in ([1, 4], [2, 1]), ([1, 4], [2, 2]), ([3, 3], [2, 2]), ([1], [2]):
        with pytest.raises(AssertionError):
            check(*wrong)
