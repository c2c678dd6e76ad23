import subprocess
import sys
from decimal import Decimal

import pytest

import gpu_encodings as ge
from tests import lineitem, tpch_verbs
from tests.targets import GPU

duckdb = pytest.importorskip("duckdb")

Q1 = """
    select l_returnflag, l_linestatus,
        sum(l_quantity) as sum_qty,
        sum(l_extendedprice) as sum_base_price,
        sum(l_extendedprice * (1 - l_discount)) as sum_disc_price,
        sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as sum_charge,
        avg(l_quantity) as avg_qty,
        avg(l_extendedprice) as avg_price,
        avg(l_discount) as avg_disc,
        count(*) as count_order
    from read_parquet(?) where l_shipdate <= date '1998-12-01' - interval 90 day
    group by all order by all
"""


@pytest.fixture(scope="module")
def scale_factor(device):
    return 1 if device == GPU else 0.01


@pytest.fixture(scope="module")
def table(device, scale_factor):
    return ge.read(lineitem.path(scale_factor), tpch_verbs.Q1_COLUMNS, device)


def test_q6_gives_the_known_answer(table, scale_factor):
    revenue = {1: "123141078.2283", 0.01: "1193053.2253"}[scale_factor]
    assert tpch_verbs.q6(table).to_arrow().to_pylist() == [{"revenue": Decimal(revenue)}]


def test_q1_equals_duckdb(table, scale_factor):
    with duckdb.connect() as connection:
        result = connection.execute(Q1, [str(lineitem.path(scale_factor))])
        names, rows = [column[0] for column in result.description], result.fetchall()
    answer = tpch_verbs.q1(table).to_arrow()
    assert answer.column_names == names
    assert len(answer) == len(rows) == 4
    for name, expected in zip(names, zip(*rows, strict=True), strict=True):
        found = answer[name].to_pylist()
        if name.startswith("avg_"):
            assert found == pytest.approx(expected, rel=1e-14, abs=0), name
        else:
            # As text, so that a decimal's scale must match too.
            assert list(map(str, found)) == list(map(str, expected)), name


def test_a_script_never_waits_for_a_late_import(device, tmp_path, request):
    """pyarrow and NumPy import these on some first calls, which is slower than a first query."""
    script = f"""
import sys
import gpu_encodings as ge
from gpu_encodings import testing
from tests import tpch_verbs
from gpu_encodings.execution.loading import table_loader as load

testing.host_device()
load.PARTITION_ROWS = 1 << 15
ge.read(sys.argv[1], tpch_verbs.Q1_COLUMNS, {device!r}).save(sys.argv[2])
before = set(sys.modules)
table = ge.read(sys.argv[2], None, {device!r})
assert len(table["l_discount"].canonicalize()) > load.PARTITION_ROWS
assert len(tpch_verbs.q1(table).to_arrow()) + len(tpch_verbs.q6(table).to_arrow()) == 5
assert "pandas" not in sys.modules
assert not [name for name in set(sys.modules) - before if name.startswith(("numpy", "pyarrow"))]
"""
    command = [sys.executable, "-c", script, lineitem.path(0.01), tmp_path / "t"]
    subprocess.run(command, check=True, cwd=request.config.rootpath)


def test_sql_with_dates_and_lists_does_not_import_pandas():
    pytest.importorskip("duckdb")
    script = """
import sys
import gpu_encodings as ge

tables = {"lineitem": ge.read(sys.argv[1], ["l_shipdate", "l_shipmode"], "cpu")}
for year in 1994, 1995, 1996:
    text = f"select l_shipdate from lineitem where l_shipdate < date '{year}-01-01'"
    assert len(ge.sql(f"{text} and l_shipmode in ('MAIL', 'SHIP')", tables, strict=True))
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, lineitem.path(0.01)], check=True)
