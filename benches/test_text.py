"""Strings

Columns of lineitem, repeated as separate copies: `--rows` ship modes, half as many instructions,
and an eighth as many comments, of 26 bytes on average.
"""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from tests import lineitem

# One partition's worth. Its copies are then alike, and so are their kernels.
SOURCE_ROWS = 1 << 22
# Comments are long, so they get fewer rows, which also keeps their offsets to 32 bits.
COMMENT_SHARE = 8
SHARES = {"l_shipmode": 1, "l_shipinstruct": 2}
FILTERS = {
    "equal": (lambda text: col("a") == text, pc.equal, None),
    "prefix": (col("a").str.starts_with, pc.starts_with, "furiously"),
    "contains": (col("a").str.contains, pc.match_substring, "special"),
}


@pytest.fixture(scope="module")
def source(scale_factor):
    path = lineitem.path(min(scale_factor, 1))
    table = pq.read_table(path, columns=["l_shipmode", "l_shipinstruct", "l_comment"])
    return {
        name: table[name][:SOURCE_ROWS].cast(pa.string()).combine_chunks()
        for name in table.column_names
    }


def copies_of(strings, rows, encoding):
    return ge.array(pa.chunked_array([strings] * max(rows // len(strings), 1)), encoding)


@pytest.fixture(scope="module", params=[ge.FSST, ge.Plain], ids=["fsst", "plain"])
def comments(request, source, rows):
    column = copies_of(source["l_comment"], rows // COMMENT_SHARE, request.param)
    return column, f"{request.param.__name__} comments"


def check_decode(measure, column, title, strings):
    result = measure(
        f"Decode {title}",
        column.canonicalize,
        inputs=[column],
        moved=lambda result: column.nbytes + result.nbytes,
        ceiling="copy",
        policy=ge.DecodePolicy,
    )
    assert len(result) == len(column)
    for start in range(0, len(result), len(strings)):
        assert result.slice(start, len(strings)).to_arrow().equals(pa.chunked_array([strings]))


@pytest.mark.parametrize("name", SHARES)
def test_dictionary_strings(measure, source, rows, name):
    column = copies_of(source[name], rows // SHARES[name], ge.Dictionary)
    check_decode(measure, column, f"`{name}`", source[name])


def test_decode_comments(measure, source, comments):
    check_decode(measure, *comments, source["l_comment"])


@pytest.mark.parametrize("kind", FILTERS)
def test_filter_comments(measure, source, comments, kind):
    strings, (condition, oracle, text) = source["l_comment"], FILTERS[kind]
    (comments, title), text = comments, text or strings[7].as_py()
    query = ge.table({"a": comments}).filter(condition(text)).agg(ge.len())
    result = measure(
        f"Count {title}: {kind}",
        query.collect,
        inputs=[comments],
        policy=ge.ReducePolicy,
    )
    expected = pc.sum(oracle(strings, text)).as_py() * (len(comments) // len(strings))
    assert result.to_arrow()[0].to_pylist() == [expected]
