"""While a kernel compiles, the rest of the plan is rehearsed to find the kernels that follow."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda import budgets, tiers
from gpu_encodings.backends.gpu.stand_in import CannotGuessError, StandInRuntime
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.execution import rehearsals
from gpu_encodings.execution.windows.arrangement import Arrangement
from gpu_encodings.testing.host.runtime import HostRuntime
from tests.execution.test_host_calls import printed, seen
from tests.targets import HOST, TARGETS

pytestmark = pytest.mark.skipif(HOST not in TARGETS.values(), reason="runs kernels on the host")
DEVICE = "cuda:998"
SHOPS = pa.table({"shop": np.arange(200), "size": np.arange(200) % 50})
SALES = pa.table({"shop": np.arange(4000) % 200, "city": ["Oslo", "Lima", "Rome", "Oslo"] * 1000})


class Foreseeing(HostRuntime):
    """It has no kernel yet, and looks ahead for each one as a GPU's runtime does."""

    def __init__(self):
        super().__init__()
        self.expected, self.foreseen, self.is_rehearsing = set(), [], False

    def expect(self, source):
        self.expected.add(source)

    def _compile(self, source, name):
        self.foreseen.append(source in self.expected)
        if (weak := tiers.while_compiling.get()) and (look_ahead := weak()):
            self.is_rehearsing = True
            look_ahead()
            self.is_rehearsing = False
        return super()._compile(source, name)


@pytest.fixture
def runtime(monkeypatch):
    runtime, touched = Foreseeing(), []

    def watched(name, method):
        def call(*arguments):
            touched.extend([name] * runtime.is_rehearsing)
            return method(*arguments)

        return call

    for name in ("_allocate", "fill", "write", "copy", "launch"):
        setattr(runtime, name, watched(name, getattr(runtime, name)))
    monkeypatch.setitem(devices.BACKENDS, DEVICE, CudaBackend(DEVICE, runtime))
    monkeypatch.setattr(rehearsals, "thread_count", lambda: 16)
    yield runtime
    assert not touched


def on_device(data):
    return ge.table(data, device="cpu").to_device(DEVICE)


def sales_by_city(sales, shops):
    small = shops.filter(col("size") < 10).select("shop")
    return sales.join(small, on="shop").group_by("city").agg(ge.len().alias("sales")).sort("city")


ANSWER = {"city": ["Lima", "Oslo", "Rome"], "sales": [200, 400, 200]}


def test_every_kernel_but_the_first_is_foreseen_and_the_answer_is_the_real_one(runtime):
    sales, shops = on_device(SALES), on_device(SHOPS)
    for _ in range(2):
        assert sales_by_city(sales, shops).to_arrow().to_pydict() == ANSWER
    assert runtime.foreseen == [False, True, True]


def test_the_last_pipeline_is_rehearsed_too(runtime):
    rows = on_device(SHOPS).filter(col("size") < 1).select("shop").to_arrow()
    assert rows["shop"].to_pylist() == [0, 50, 100, 150]
    assert runtime.foreseen[:3] == [False, True, True]


def test_a_rehearsal_that_fails_changes_nothing(runtime, monkeypatch):
    monkeypatch.setattr(StandInRuntime, "_allocate", lambda *_: 1 / 0)
    assert sales_by_city(on_device(SALES), on_device(SHOPS)).to_arrow().to_pydict() == ANSWER
    assert runtime.foreseen == [False] * 3


def test_a_rehearsal_keeps_no_table_alive(runtime):
    sales = on_device(SALES)
    sales_by_city(sales, on_device(SHOPS)).to_arrow()
    partitions = [weakref.ref(each.partitions[0].values) for each in sales._batch.columns]
    gc.disable()
    try:
        del sales
        assert [each() for each in partitions] == [None, None]
    finally:
        gc.enable()


def test_with_few_cores_nothing_is_guessed(runtime, monkeypatch):
    monkeypatch.setattr(rehearsals, "thread_count", lambda: 2)
    assert sales_by_city(on_device(SALES), on_device(SHOPS)).to_arrow().to_pydict() == ANSWER
    assert not runtime.expected


def test_made_up_rows_of_a_carried_column_are_not_copied(runtime, monkeypatch):
    taken, take_rows = [], carried.take_rows

    def noting(data, rows):
        result = take_rows(data, rows)
        taken.append(result.get_total_buffer_size())
        return result

    monkeypatch.setattr(carried, "take_rows", noting)
    photos = pa.array([[0] * 10_000] + [[1]] * 199, pa.list_(pa.int8()))
    shops = on_device(SHOPS.append_column("photo", photos))
    rows = shops.filter(col("size") == 1).select("photo").to_arrow()
    assert rows["photo"].to_pylist() == [[1]] * 4
    assert len(taken) > 1
    assert max(taken) < 10_000


def test_a_step_that_made_up_sizes_send_into_passes_is_given_up(runtime):
    with pytest.raises(CannotGuessError):
        budgets.overflowing(StandInRuntime(runtime).empty, 1, np.dtype(np.int64))


def test_a_host_function_is_never_given_made_up_values(runtime):
    seen.clear()
    few = on_device(SHOPS).filter(col("size") == 1)
    assert few.select(printed(col("shop")).alias("text")).to_arrow().num_rows == 4
    assert sorted(seen) == [(1,), (51,), (101,), (151,)]


def test_a_thread_that_waits_inside_a_window_holds_up_no_other(monkeypatch):
    """If it held a lock while it waited for a kernel, that kernel's rehearsal might need it."""
    query = ge.table(SHOPS, device="cpu").select(col("shop").rank().over("size"))
    is_inside, may_go_on, runs = threading.Event(), threading.Event(), Arrangement._runs

    def waiting_once(*arguments):
        if not is_inside.is_set():
            is_inside.set()
            assert may_go_on.wait(10)
        return runs(*arguments)

    monkeypatch.setattr(Arrangement, "_runs", waiting_once)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(query.to_arrow)
        assert is_inside.wait(10)
        second = query.to_arrow()
        may_go_on.set()
        assert first.result() == second
