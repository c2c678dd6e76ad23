"""A table, and queries that between them use each primitive. Each checks its own answer."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import gpu_encodings as ge
from gpu_encodings import col
from tests import samples

ROWS = 1100
WORDS = pa.array(["fig", "pear", "plum", "quince"])
ENCODINGS = {
    "n": samples.packed(10),
    "word": samples.dictionary(samples.packed(2)),
    "sparse": ge.Plain,
}


def source(rows=ROWS):
    n = np.arange(rows) * 7919 % 1000
    return pa.table({"n": n, "word": WORDS.take(n % 4), "sparse": n % 37 * 10**12})


def table(device, data=None):
    return ge.table(source() if data is None else data, ENCODINGS, device)


def _below(data, k):
    return data.filter(pc.less(data["n"], k))


def total(table, data, k):
    found = table.filter(col("n") < k).agg(col("n").sum()).to_arrow()
    assert found[0][0].as_py() == pc.sum(_below(data, k)["n"]).as_py()


def rows(table, data, k):
    found = table.filter(col("n") < k).select("n", "word").to_arrow()
    assert found == _below(data, k).select(["n", "word"])


def _grouped(table, data, k, key):
    found = table.filter(col("n") < k).group_by(key).agg(col("n").sum().alias("n_sum")).to_arrow()
    assert found.sort_by(key) == _below(data, k).group_by(key).aggregate([("n", "sum")]).sort_by(
        key
    )


def few_groups(table, data, k):
    _grouped(table, data, k, "word")


def hashed_groups(table, data, k):
    _grouped(table, data, k, "sparse")


def members(table, data, k):
    wanted = [k, k + 1, k + 3, 5, 7]
    found = table.filter(col("n").is_in(wanted)).agg(col("n").n_unique()).to_arrow()
    assert found[0][0].as_py() == len(set(wanted) & set(data["n"].unique().to_pylist()))


def ordered(table, data, k):
    found = table.select("n").sort("n", descending=True).head(k).to_arrow()["n"]
    assert found.to_pylist() == np.sort(data["n"])[::-1][:k].tolist()


def taken(table, data, k):
    indices = [len(data) - 1, k, 0]
    assert table["n"].take(indices).to_arrow() == data["n"].take(indices)


def joined(table, data, k):
    """The keys are hashed, and repeat."""
    built = table.filter(col("n") < 7).select("sparse")
    found = table.select("sparse", "n").join(built, "sparse").agg(col("n").sum() + k).to_arrow()
    pairs = data.join(_below(data, 7).select(["sparse"]), "sparse", join_type="inner")
    assert found[0][0].as_py() == pc.sum(pairs["n"]).as_py() + k


def windowed(table, data, k):
    found = table.select(total=col("n").cum_sum().over("word") + k).to_arrow()[0].to_numpy()
    n = data["n"].to_numpy()
    for word in range(len(WORDS)):
        assert np.array_equal(found[n % 4 == word], np.cumsum(n[n % 4 == word]) + k)


def refusal(table, data, k):
    """A flag that one query's kernel sets must never reach another query."""
    try:
        kept = table.filter(col("n") >= k % 2)
        found = kept.agg((1000 // col("n")).max()).to_arrow()[0][0].as_py()
    except ZeroDivisionError:
        found = None
    least = pc.min(data["n"].filter(pc.greater_equal(data["n"], k % 2))).as_py()
    assert found == (1000 // least if least else None)


QUERIES = total, rows, few_groups, hashed_groups, members, ordered, taken, joined, windowed, refusal
