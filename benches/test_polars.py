"""Through Polars

One copy of lineitem, beside Polars alone on a frame of its own. Each call builds its query anew,
with a new literal.
"""

import itertools

import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from benches.data import q_columns
from tests import tpch_verbs

pl = pytest.importorskip("polars")

from polars.testing import assert_frame_equal  # noqa: E402

from gpu_encodings.engines.polars import Engine, scan  # noqa: E402
from tests.engines.polars import queries  # noqa: E402


@pytest.fixture(scope="module", params=["decimal", "float"])
def lineitem(request, lineitem_file):
    frame = pl.from_arrow(pq.read_table(lineitem_file, columns=tpch_verbs.Q1_COLUMNS))
    frame = queries.with_floats(frame) if request.param == "float" else frame
    return frame, ge.table(frame), request.param


@pytest.mark.parametrize("name", ["q1", "q6"])
def test_polars(measure, lineitem, name):
    (frame, table, numbers), query = lineitem, getattr(queries, name)
    source, engine = scan(table), Engine(strict=True)
    literals = itertools.cycle(range(60, 120) if name == "q1" else range(1993, 1998))
    measure(
        f"{name.upper()} in Polars, on {numbers}s",
        lambda: query(source, next(literals)).collect(engine=engine),
        inputs=[table[column] for column in q_columns(name)],
        wall_peers={"Polars": query(frame.lazy()).collect},
    )
    expected = query(frame.lazy()).collect()
    assert_frame_equal(query(source).collect(engine=engine), expected, rel_tol=1e-9, abs_tol=0)
