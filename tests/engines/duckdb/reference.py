"""DuckDB over the same rows, as the judge of `ge.sql`."""

import math

import duckdb
import pytest

import gpu_encodings as ge


class Both:
    def __init__(self, data, device="cpu"):
        self.tables = {name: ge.table(rows, device=device) for name, rows in data.items()}
        self.connection = duckdb.connect(config={"threads": 1})
        for name, rows in data.items():
            self.connection.register(name, rows)

    def explain(self, query):
        return ge.explain(query, self.tables)

    def check(self, query, strict=False, ordered=False, tolerance=0.0, params=None):
        expected = self.connection.sql(query, params=params).to_arrow_table()
        result = ge.sql(query, self.tables, strict, params)
        assert result.schema == expected.schema, query
        ours, theirs = (_rows(each, ordered) for each in (result, expected))
        assert len(ours) == len(theirs), query
        for row, wanted in zip(ours, theirs, strict=True):
            assert all(_same(*pair, tolerance) for pair in zip(row, wanted, strict=True)), (
                f"{query}\n{row} is not {wanted}"
            )
        return result

    def check_or_fail(self, query, **options):
        """Whether the query has an answer. If DuckDB gives none, neither may we."""
        params = options.get("params")
        try:
            self.connection.sql(query, params=params).to_arrow_table()
        except duckdb.Error:
            with pytest.raises(ge.Error):
                ge.sql(query, self.tables, params=params)
            return False
        self.check(query, **options)
        return True


def _rows(table, ordered):
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return rows if ordered else sorted(rows, key=lambda row: [*map(_key, row)])


def _key(value):
    return f"{value + 0.0:.9e}" if isinstance(value, float) else repr(value)


def _same(a, b, tolerance):
    if isinstance(a, float) and isinstance(b, float):
        return (a != a and b != b) or math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance)
    return a == b
