"""Real plans compile for each architecture. Their sources come from runs on the host."""

import io
import re
import string
from decimal import Decimal
from functools import cache
from itertools import cycle
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.cuda.compiler import compile_source, compiler_version
from gpu_encodings.backends.gpu.primitives import group_partitioned, stash
from tests import lineitem, tpch_verbs
from tests.spy import watching
from tests.targets import GPU, HOST, TARGETS

pytest.importorskip("cuda.core")
ROWS = np.arange(3000)
WIDE = pa.array([Decimal(row**9) for row in ROWS.tolist()], pa.decimal128(38, 0))


@cache
def mixed():
    columns = {
        "run": ROWS // 100,
        "number": pa.array(ROWS * 7919 % 1000, mask=ROWS % 17 == 0),
        "wide": ROWS * 7919 % 3000 * 21,
        "sparse": ROWS * 7919 % 3000 * 10**12,
        "real": ROWS / 7,
        "money": pa.array([Decimal(10**25 + row) for row in ROWS.tolist()], pa.decimal128(38, 2)),
        "text": [f"row {row}" for row in ROWS],
    }
    return ge.table(columns, {"run": ge.RunEnd, "text": ge.Plain}, HOST)


def strings(encoding):
    return ge.array([f"row {row % 90}" for row in ROWS], encoding, HOST)


def far_finer_remainder():
    numbers = [Decimal(10**37), Decimal(3)]
    fine = pa.array([each.scaleb(-38) for each in numbers], pa.decimal128(38, 38))
    table = ge.table({"a": pa.array(numbers, pa.decimal128(38, 0)), "b": fine}, device=HOST)
    table.select(col("a") % col("b")).collect()


def wide_query():
    random, names = np.random.default_rng(0), [f"c{index}" for index in range(32)]
    table = ge.table({name: random.integers(0, 4096, 3000) for name in names}, device=HOST)
    for name in names[20:]:
        table = table.filter(col(name) > 10)
    return table.agg([col(name).sum() for name in names[:20]]).collect()


def encoded(values, encoding):
    return lambda: ge.array(ge.array(values, ge.Plain, HOST), encoding)


def imported(values):
    return lambda: ge.array(ge.array(values, ge.BitPacked, "cpu").to_arrow(True), ge.Plain, HOST)


def stashed():
    with mock.patch.object(stash, "LEAST_ROWS", 0):
        for width in (12, 16):
            table = ge.table({"x": ROWS * 7919 % 2**width}, {"x": ge.BitPacked}, HOST)
            table.filter(col("x") < 99).collect()


def grouped(key, *aggregates):
    return lambda: mixed().group_by(key).agg(*aggregates).collect()


def in_buckets():
    with mock.patch.multiple(group_partitioned, LEAST_ROWS=0, LEAST_GROUPS=0):
        grouped("sparse", col("number").sum())()


def joined(key, payload, aggregate):
    def call():
        build = mixed().filter(col("run") < 20).select(key, col(payload).alias("payload"))
        mixed().join(build, key).agg(aggregate(col("payload"))).collect()

    return call


# A call, and a part of the source that shows it took the intended path.
PLANS = {
    "q6": (lambda: tpch_verbs.q6(ge.table(lineitem.small(), device=HOST)).collect(), "Reduce<"),
    "q1": (
        lambda: tpch_verbs.q1(ge.table(lineitem.small(), device=HOST)).collect(),
        "GroupPrivate<",
    ),
    "decode": (lambda: mixed()["run"].canonicalize(), "Decode<"),
    "select": (lambda: mixed().filter(col("number") < 9).select("wide").collect(), "Compact<"),
    "stash": (stashed, "MarkAndStash<"),
    "reduce by key": (lambda: ge.reduce_by_key(mixed()["run"], mixed()["number"]), "ReduceRuns<"),
    "shared groups": (grouped("number", col("real").sum()), "ge_group_shared"),
    "global groups": (
        grouped(
            "wide", *(f(col(n)) for n in ("real", "sparse") for f in (ge.Expr.max, ge.Expr.sum))
        ),
        "DenseKeys, 1",
    ),
    "hashed groups": (grouped("sparse", ge.len()), "WordTable"),
    "string groups": (grouped("text", ge.len()), "TupleTable<"),
    "groups in buckets": (in_buckets, "ScatterGroups<"),
    "strings": (
        lambda: mixed().filter(col("text").str.like("%1_")).select("text").collect(),
        ".match(",
    ),
    "dictionary strings": (lambda: strings(ge.Dictionary).canonicalize(), "CopyText<"),
    "coded strings": (lambda: strings(ge.FSST).canonicalize(), "Fsst<"),
    "take": (lambda: mixed()["number"].take([5, None, 2999]), "Whole<"),
    "direct join": (joined("number", "real", ge.Expr.sum), "RowQueue"),
    "hashed join": (joined("sparse", "text", ge.Expr.max), "RowsBesideKeys"),
    "join of strings": (joined("text", "money", ge.Expr.min), "HashedKeys<TupleTable<"),
    "slice": (lambda: mixed().select(col("text").str.slice(-3, 2)).collect(), "slice<1>"),
    "sort": (lambda: mixed().select("text").sort("text").collect(), "MergeText<"),
    "128 bits": (lambda: mixed().agg((col("money") * col("wide") % 7).sum()).collect(), "i128"),
    "128 bits to float": (
        lambda: mixed().agg((col("money") * col("wide") / 7).sum()).collect(),
        "i128",
    ),
    "delta": (lambda: ge.array(ROWS * 10**6, ge.Delta, HOST).sum(), "Delta<"),
    "alp": (lambda: ge.array(ROWS / 7, ge.ALP, HOST).canonicalize(), "Patched<Alp<"),
    "sparse": (lambda: ge.array(ROWS % 99 == 0, ge.Sparse, HOST).max(), "Patched<Constant<"),
    "pack": (encoded(np.tile(ROWS, 7) % 256 + 1000, ge.FrameOfReference), "Pack<"),
    "find codes": (encoded(np.tile(ROWS * 7919 % 3000, 7) / 7, ge.Dictionary), "ToCode<"),
    "export bits": (lambda: mixed()["number"].to_arrow(encoded=True), "PackRows<"),
    "export wide bits": (lambda: ge.array(WIDE, ge.BitPacked, HOST).to_arrow(True), "PackRows<"),
    "import bits": (imported(np.tile(ROWS, 7)), "RowBits<"),
    "import wide bits": (imported(pa.concat_arrays([WIDE] * 7)), "RowBits<"),
    "wide query": (wide_query, "Reduce<"),
    "128 bits to float32": (
        lambda: mixed().select(col("money").cast(pa.float32())).collect(),
        "odd_quotient",
    ),
    "128 bits by a far finer divisor": (far_finer_remainder, "scaled_remainder("),
    "128 bits averaged as in SQL": (
        grouped("wide", ge.Expr("average", (col("money").sum(), ge.len()), 64)),
        "extended_quotient",
    ),
}


@cache
def sources(plan):
    call, marker = PLANS[plan]
    with watching(HOST) as calls:
        call()
    assert any(marker in source for source in calls.sources), calls.names
    return sorted(calls.sources)


@cache
def compiled(source, architecture):
    """Plans share many kernels."""
    report = io.StringIO()
    return compile_source(source, architecture, report), report.getvalue()


@pytest.fixture(scope="module")
def met():
    """The headers, templates and functions that the next test has compiled so far."""
    return set()


@pytest.mark.parametrize(
    ("plan", "architecture"), list(zip(PLANS, cycle(["sm_75", "sm_80", "sm_100"])))
)
def test_a_plan_compiles(plan, architecture, met):
    """Plans share their headers, so they take turns. The next test compiles all for sm_90.

    Without a GPU, a kernel that names nothing new is left to that test.
    """
    for source in sorted(sources(plan), key=len):
        names = {name.rstrip(string.digits) for name in re.findall(r'\w+(?=[<(])|"\S+"', source)}
        if GPU in TARGETS.values() or not names <= met:
            assert compiled(source, architecture)[0].startswith(b"\x7fELF")
            met |= names


@pytest.mark.parametrize("plan", PLANS)
def test_a_plan_spills_no_registers_on_sm_90(plan):
    for source in sources(plan):
        _, report = compiled(source, "sm_90")
        spills = max(map(int, re.findall(r"(\d+) bytes spill", report)))
        # The assembler spills a word or two by choice, where that lets one more block fit.
        by_choice = 24 if "join" in plan else 8 if "128 bits" in plan else 0
        # These run under a policy that limits their registers.
        limited = {"coded strings": 24, "dictionary strings": 4, "sort": 8, "find codes": 12}
        allowed = limited.get(plan, by_choice)
        if plan == "join of strings" and compiler_version() < (13, 5):
            allowed = 356  # The assembler of 13.0 spills up to ten words around each of 32 calls.
        if "ScatterGroups<" in source:
            allowed = 144  # Its 512 threads have 128 registers each, and wide keys take half.
        if plan == "reduce by key" and compiler_version() < (13, 5):
            allowed = 4  # The assembler of 13.0 spills one word to stay at 48 registers.
        assert spills <= allowed, f"{report}\n{source}"
