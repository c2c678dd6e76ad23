import re
from datetime import date, timedelta
from decimal import Decimal
from html.parser import HTMLParser

import pandas as pd
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.execution import canonical


@pytest.fixture(autouse=True)
def _terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_query_that_ends_in_head_shows_its_rows(device):
    table = ge.table({"city": ["Oslo", None, "東京"], "n": [4, 1000, None]}, device=device)
    assert repr(table.head()).splitlines() == [
        f"<gpu_encodings.Query: 3 rows on {device}>",
        "city        n",
        "string  int64",
        "------  -----",
        "Oslo        4",
        "null     1000",
        "東京     null",
    ]
    assert Page(table.head(1)._repr_html_()).texts[1:] == [
        "city",
        "n",
        "string",
        "int64",
        "Oslo",
        "4",
    ]


def test_any_other_query_shows_its_steps_and_does_not_run():
    query = ge.table({"n": [0]}, device="cpu").select(1 // col("n"))
    assert repr(query) == "<gpu_encodings.Query: select 1 // n>"
    assert query._repr_html_() is None


def test_a_query_that_fails_can_be_printed():
    query = ge.table({"n": [0]}, device="cpu").select(1 // col("n")).head()
    assert re.search("select 1 // n, then head 5>\nIt fails: .*zero", repr(query))
    assert query._repr_html_() is None


def test_a_large_table_decodes_only_what_it_shows(monkeypatch):
    table = ge.table({f"column {i}": range(3000) for i in range(50)}, device="cpu")
    lengths, to_arrow = [], canonical.to_arrow
    monkeypatch.setattr(
        canonical, "to_arrow", lambda c, backend: lengths.append(c.length) or to_arrow(c, backend)
    )
    lines = repr(table).splitlines()
    assert lengths == [10] * 20
    assert lines[-1] == "and 2,990 more rows and 30 more columns"
    assert max(map(len, lines)) <= 80
    assert "column 19" in "".join(lines)
    assert repr(table.select("column 1").head(500)).endswith("99\nand 400 more rows")


def test_names_and_values_stay_text():
    markup, control = "<script>alert(1)</script>&amp;", "\x1b[2J\n\u202e"
    nested = pa.array([{markup[:8]: 1}] * 2)
    table = ge.table({markup: [markup, control], control: nested}, device="cpu")
    for each in (table, table.head()):
        page = Page(each._repr_html_())
        assert page.tags == {"div", "small", "table", "thead", "tbody", "tr", "th", "td"}
        assert page.texts.count(markup) == 2
    for each in (table, table.head(), table.select(control), table[markup]):
        assert not {"\x1b", "\u202e"} & set(repr(each))


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([True], "true"),
        ([2.0], "2.0"),
        ([10 / 3], "3.333333"),
        ([float("nan")], "nan"),
        (pa.array([0.1], pa.float32()), "0.1"),
        (pa.array([0.5], pa.float16()), "0.5"),
        ([Decimal("1.50")], "1.50"),
        ([date(2024, 2, 29)], "2024-02-29"),
        (pa.array([3_000_000], pa.date32()), "10183-09-21"),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), "1970-01-01 09:00:00+09:00"),
        ([timedelta(minutes=90)], "1:30:00"),
        ([b"\xff"], r"b'\xff'"),
        ([[1, None]], "[1, None]"),
        ([None], "null"),
        (["x" * 500], "x" * 39 + "…"),
        (pd.Series(pd.Categorical(["low"], ["low", "high"], ordered=True)), "low"),
    ],
)
def test_every_type_is_shown(values, shown):
    assert repr(ge.table({"v": values}, device="cpu")).splitlines()[-1].strip() == shown


def test_a_table_without_rows_or_columns_is_shown():
    table = ge.table({"n": [1]}, device="cpu")
    assert repr(table.head(0)).splitlines()[1:] == ["    n", "int64", "-----"]
    assert repr(table.drop("n").collect()) == "<gpu_encodings.Table: 1 row, 0 B on cpu>"


def test_a_long_list_is_not_converted_whole():
    lists = pa.ListArray.from_arrays([0, 2, 100_000], pa.array(range(100_000)))
    shown = repr(ge.table({"list": lists}, device="cpu"))
    assert shown.endswith("[0, 1]\n[2,3,4,5,6,...,99995,99996,99997,99998,…")
