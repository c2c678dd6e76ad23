"""A repeated query is not translated again, and what is remembered can never be stale."""

import gc
import pickle
import weakref
from collections import OrderedDict

import polars as pl
import pytest

import gpu_encodings as ge
from gpu_encodings.engines.polars import Engine, scan
from gpu_encodings.engines.polars.running import cache
from gpu_encodings.engines.polars.steps import planner

STRICT = Engine(strict=True)
k = pl.col("k")


@pytest.fixture(autouse=True)
def kept(monkeypatch):
    monkeypatch.setattr(cache, "_kept", OrderedDict())
    return cache._kept


def table(*values):
    return ge.table({"k": values}, device="cpu")


def pairs(rows, above=0):
    frame = scan(rows)
    return (
        frame.filter(k > above).join(frame, on="k").select(pl.len()).collect(engine=STRICT).item()
    )


def test_a_repeat_is_not_translated(monkeypatch):
    rows = table(1, 2, 2)
    assert pairs(rows) == 5
    monkeypatch.delattr(planner, "translate")
    assert pairs(rows) == 5


def test_other_literals_and_other_tables_have_their_own_answers():
    assert [pairs(table(*[2] * count)) for count in range(1, 5)] == [1, 4, 9, 16]
    rows = table(1, 2, 2)
    assert [pairs(rows, above) for above in (0, 1, 2, 0)] == [5, 4, 0, 5]


def test_a_plan_that_python_makes_anew_is_translated_anew():
    frame = scan(table(1, 2, 3))
    for least, total in ((0, 6), (2, 3)):
        LEAST[0] = least
        assert frame.pipe_with_schema(above_least).collect(engine=STRICT).item() == total


LEAST = [0]


def above_least(frame, _):
    return frame.filter(k > LEAST[0]).select(k.sum())


def test_no_table_is_kept_alive(kept):
    rows = table(1, 2, 2)
    assert pairs(rows) == 5
    watched = [weakref.ref(each) for each in (rows, rows._batch, rows._batch.columns[0])]
    del rows
    gc.collect()
    assert len(kept) == 1
    assert [each() for each in watched] == [None] * 3


def test_only_so_many_are_kept(kept, monkeypatch):
    monkeypatch.setattr(cache, "MOST_KEPT", 2)
    rows = table(1)
    for above in range(4):
        pairs(rows, above)
    assert len(kept) == 2


def test_a_pickled_frame_still_holds_its_rows():
    query = scan(table(1, 2, 3)).select(k.sum())
    assert query.collect(engine=STRICT).item() == 6
    saved = pickle.dumps(query)
    del query
    gc.collect()
    assert pickle.loads(saved).collect(engine=STRICT).item() == 6
