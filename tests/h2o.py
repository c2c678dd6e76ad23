"""The group-bys and joins of H2O's db-benchmark, in SQL, and generated tables for them.

The benchmark calls two different tables `x`. Here that of the group-bys is `g`.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

GROUP_BYS = {
    1: "select id1, sum(v1) as v1 from g group by id1",
    2: "select id1, id2, sum(v1) as v1 from g group by id1, id2",
    3: "select id3, sum(v1) as v1, avg(v3) as v3 from g group by id3",
    4: "select id4, avg(v1) as v1, avg(v2) as v2, avg(v3) as v3 from g group by id4",
    5: "select id6, sum(v1) as v1, sum(v2) as v2, sum(v3) as v3 from g group by id6",
    6: "select id4, id5, median(v3) as middle, stddev(v3) as spread from g group by id4, id5",
    7: "select id3, max(v1) - min(v2) as width from g group by id3",
    8: "select id6, v3 from g where v3 is not null "
    "qualify row_number() over (partition by id6 order by v3 desc) <= 2",
    9: "select id2, id4, pow(corr(v1, v2), 2) as r2 from g group by id2, id4",
    10: "select id1, id2, id3, id4, id5, id6, sum(v3) as v3, count(*) as n from g group by all",
}
# The table that `x` is joined with, the key, and the kind of join.
JOINED = {
    1: ("small", "id1", "inner"),
    2: ("medium", "id2", "inner"),
    3: ("medium", "id2", "left"),
    4: ("medium", "id5", "inner"),
    5: ("big", "id3", "inner"),
}
_KEYS = {"small": "14", "medium": "1245", "big": "123456"}
_CHUNKS = 20


def _join(other, key, how):
    keys = (f"id{digit}" for digit in _KEYS[other])
    columns = ", ".join(f"{other}.{name} as {name}_right" for name in keys if name != key)
    return f"select x.*, {columns}, v2 from x {how} join {other} using ({key})"


JOINS = {number: _join(*each) for number, each in JOINED.items()}


def _in_chunks(seed, make):
    """`make` is given each chunk's number, and its own random numbers."""

    def chunk(number):
        return pa.table(make(number, np.random.default_rng([seed, number])))

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return pa.concat_tables(pool.map(chunk, range(_CHUNKS)))


def _labels(numbers, digits=0):
    text = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), digits, "0")
    return pc.binary_join_element_wise("id", text, "")


def _coded(numbers, labels):
    return pa.DictionaryArray.from_arrays(numbers - 1, labels, safe=False)


def _measures(draw, count):
    return draw.uniform(0, 100, count).round(6)


def group_by_tables(rows):
    """Keys of 100 values, and of one value for every 100 rows, in no order."""
    count, many = rows // _CHUNKS, max(rows // 100, 1)
    short, long = _labels(np.arange(1, 101), 3), _labels(np.arange(1, many + 1), 10)

    def make(_, draw):
        def up_to(most):
            return draw.integers(1, most + 1, count, dtype=np.int32)

        text = {"id1": _coded(up_to(100), short), "id2": _coded(up_to(100), short)}
        text["id3"] = _coded(up_to(many), long)
        numbers = {"id4": 100, "id5": 100, "id6": many, "v1": 5, "v2": 15}
        return (
            text | {n: up_to(most) for n, most in numbers.items()} | {"v3": _measures(draw, count)}
        )

    return {"g": _in_chunks(0, make)}


def join_tables(rows):
    """Each right side's own key is unique, and has nine in ten of the values that `x` has."""
    sizes = [max(rows // share // _CHUNKS, 1) * _CHUNKS for share in (10**6, 10**3, 1)]
    labels = [_labels(np.arange(1, size + size // 10 + 1)) for size in sizes[:2]]

    def table(seed, keys, measure, is_right):
        count = sizes[keys - 1] // _CHUNKS

        def make(chunk, draw):
            found = [draw.integers(1, size + 1, count) for size in sizes[: keys - 1]]
            found.append(draw.permutation(count) * _CHUNKS + chunk + 1)
            if is_right:
                # Every tenth key is replaced by one that `x` lacks.
                pairs = zip(found, sizes, strict=False)
                found = [np.where(key % 10, key, size + key // 10) for key, size in pairs]
            found = [key.astype(np.int32) for key in found]
            text = [*map(_coded, found, labels), *map(_labels, found[2:])]
            columns = {f"id{at}": key for at, key in enumerate(found, 1)}
            columns |= {f"id{at}": key for at, key in enumerate(text, 4)}
            return columns | {measure: _measures(draw, count)}

        return _in_chunks(seed, make)

    right = {name: table(keys, keys, "v2", True) for keys, name in enumerate(_KEYS, 1)}
    return {"x": table(0, 3, "v1", False), **right}
