import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.primitives import encode
from gpu_encodings.core.process.threads import parallel_map
from tests.backends.policies.runtimes import DEVICE, IdleRuntime, install
from tests.errors import refused
from tests.spy import watching

ROWS = np.arange(5000)
COLUMNS = {"key": ROWS // 100, "value": ROWS * 7919 % 1000}
# A call that uses the primitive of each policy.
CALLS = {
    ge.DecodePolicy: lambda t: t["value"] + 1,
    ge.ReducePolicy: lambda t: t.agg(col("value").sum()).collect(),
    ge.SelectPolicy: lambda t: t.filter(col("value") < 300).select("value").collect(),
    ge.ReduceByKeyPolicy: lambda t: ge.reduce_by_key(t["key"], t["value"])[1],
    ge.GroupByPolicy: lambda t: t.group_by("value").agg(col("key").sum()).sort("value").collect(),
    ge.JoinPolicy: lambda t: (
        t.join(t, None, "semi", left_on="value", right_on="key").agg(ge.len()).collect()
    ),
    ge.WindowPolicy: lambda t: t.select(col("value").rank().over("key")).collect(),
}
KERNELS = {
    ge.DecodePolicy: "ge_decode",
    ge.ReducePolicy: "ge_reduce",
    ge.SelectPolicy: "ge_compact",
    ge.ReduceByKeyPolicy: "ge_reduce_runs",
    ge.GroupByPolicy: "ge_group_shared",
    ge.JoinPolicy: "ge_mark_keys",
    ge.WindowPolicy: "ge_invert",
}
each_policy = pytest.mark.parametrize("kind", CALLS, ids=lambda kind: kind.__name__)


@pytest.fixture(scope="module")
def table(kernel_device):
    return ge.table(COLUMNS, dict.fromkeys(COLUMNS, ge.BitPacked), kernel_device)


def launches(table, kind):
    with watching(table.device) as calls:
        CALLS[kind](table)
    return calls.launches


def threads(table, kind=ge.ReducePolicy):
    (found,) = {each.threads for each in launches(table, kind) if each.name == KERNELS[kind]}
    return found


@each_policy
def test_a_policy_reaches_only_its_own_primitive(monkeypatch, kind):
    install(monkeypatch, IdleRuntime())
    table = ge.table(COLUMNS, dict.fromkeys(COLUMNS, ge.BitPacked), "cpu").to_device(DEVICE)
    defaults = {each: threads(table, each) for each in CALLS}
    assert defaults[kind] != 352
    with ge.tuning(kind(threads=352)):
        assert {each: threads(table, each) for each in CALLS} == defaults | {kind: 352}


def test_a_selector_gets_the_compute_capability(table):
    seen = set()

    def selector(capability):
        seen.add(capability)
        return ge.ReducePolicy(threads=352)

    with ge.tuning(selector):
        assert threads(table) == 352
        assert threads(table, ge.DecodePolicy) != 352
    assert seen == {devices.resolve(table.device).runtime.capability}


def test_blocks_nest_and_are_undone(table):
    default = threads(table)
    with ge.tuning(ge.ReducePolicy(threads=352), ge.DecodePolicy(threads=352)):
        with ge.tuning(ge.ReducePolicy(threads=32)):
            assert (threads(table), threads(table, ge.DecodePolicy)) == (32, 352)
        with pytest.raises(ZeroDivisionError), ge.tuning(ge.ReducePolicy(threads=32)):
            raise ZeroDivisionError
        assert threads(table) == 352
    assert threads(table) == default


def test_a_block_is_local_to_its_thread(table):
    with ThreadPoolExecutor(1) as pool:
        default = pool.submit(threads, table).result()
        with ge.tuning(ge.ReducePolicy(threads=352)):
            assert pool.submit(threads, table).result() == default != threads(table)


def test_a_block_is_local_to_its_task_and_reaches_those_that_it_starts(table):
    def explained():
        return int(re.search(r"threads=(\d+)", table.agg(col("value").sum()).explain())[1])

    async def child():
        return explained()

    async def task(count, barrier):
        with ge.tuning(ge.ReducePolicy(threads=count)):
            await barrier.wait()
            found = await asyncio.create_task(child()), await asyncio.to_thread(explained)
            await barrier.wait()
            return found

    async def main():
        barrier = asyncio.Barrier(2)
        return await asyncio.gather(task(32, barrier), task(352, barrier))

    assert asyncio.run(main()) == [(32, 32), (352, 352)]


def test_a_block_reaches_the_threads_of_a_parallel_map(table):
    with ge.tuning(ge.ReducePolicy(threads=352)):
        plans = parallel_map(lambda query: query.explain(), [table.agg(col("value").sum())] * 2)
    assert all("threads=352" in plan for plan in plans)


def test_a_block_reaches_the_threads_that_encode(kernel_device, monkeypatch):
    class AskedError(Exception):
        pass

    def selector(capability):
        raise AskedError(threading.current_thread())

    monkeypatch.setattr(encode, "UPLOAD_ROWS", 0)
    with ge.tuning(selector), pytest.raises(AskedError) as caught:
        ge.array(np.tile(ROWS, 8), ge.BitPacked, kernel_device)
    assert caught.value.args[0] is not threading.current_thread()


@pytest.mark.parametrize("kind", [ge.ReducePolicy, ge.GroupByPolicy])
def test_explain_names_the_policy_and_its_origin(table, kind):
    def by_capability(capability):
        return kind(threads=64)

    query = (table if kind is ge.ReducePolicy else table.group_by("key")).agg(col("value").sum())
    assert f", for {kind.__name__}/" in query.explain()
    with ge.tuning(by_capability):
        assert "from the selector by_capability in ge.tuning" in query.explain()
        with ge.tuning(kind(threads=96)):
            assert f"policy: {kind(threads=96)}\n      from ge.tuning\n" in query.explain()


@pytest.mark.parametrize("kind", [ge.JoinPolicy, ge.WindowPolicy])
def test_explain_names_the_policy_of_a_step_that_is_not_fused(table, kind):
    query = table.join(table, "key", "semi").select(col("value").rank().over("key"))
    with ge.tuning(kind(threads=352)):
        assert f"policy: {kind(threads=352)}\n    from ge.tuning\n" in query.explain()


@each_policy
@pytest.mark.parametrize("count", [32, 1024])
@pytest.mark.host_subset("kind", "count", one_in=2)
def test_a_policy_never_changes_an_answer(table, kind, count):
    expected = CALLS[kind](table.to_device("cpu")).to_arrow()
    with ge.tuning(kind(threads=count)):
        assert count in {each.threads for each in launches(table, kind)}
        assert CALLS[kind](table).to_arrow() == expected


@pytest.mark.parametrize(("codec", "count"), [("snappy", 1024), ("zstd", 32)])
def test_a_policy_reaches_each_kernel_that_reads_parquet(kernel_device, tmp_path, codec, count):
    pq.write_table(source := pa.table(COLUMNS), tmp_path / "a.parquet", compression=codec)
    with ge.tuning(ge.ParquetPolicy(count)), watching(kernel_device) as calls:
        loaded = ge.read(tmp_path / "a.parquet", device=kernel_device)
    own = {each for each in calls.launches if re.search(f"pages|{codec}|gather_rows", each.name)}
    assert len(own) >= 4
    assert {each.threads for each in own} == {count}
    assert loaded.to_device("cpu").to_arrow() == source


def test_a_policy_that_needs_too_much_shared_memory_is_refused(kernel_device, monkeypatch):
    array = ge.array(ROWS // 3 * 10**10, ge.RunEnd, kernel_device)
    expected = array.canonicalize().to_arrow()
    monkeypatch.setattr(devices.resolve(kernel_device).runtime, "shared_limit", 1024)
    message = r"DecodePolicy\(threads=992.* bytes of shared memory.*use fewer threads"
    with ge.tuning(ge.DecodePolicy(threads=992)), refused(ValueError, message):
        array.canonicalize()
    monkeypatch.undo()
    assert array.canonicalize().to_arrow() == expected


@pytest.mark.parametrize("count", [512, 1024])
def test_unpacking_fits_every_gpus_shared_memory(kernel_device, monkeypatch, count):
    array = ge.array(ROWS * 10**10, ge.BitPacked, kernel_device)
    monkeypatch.setattr(devices.resolve(kernel_device).runtime, "shared_limit", 99 << 10)
    with ge.tuning(ge.DecodePolicy(threads=count)):
        decoded = array.canonicalize()
    assert decoded.to_arrow().to_pylist() == (ROWS * 10**10).tolist()


@pytest.mark.parametrize("count", [0, -32, 48, 1056, 64.0, True, "64"])
def test_threads_are_whole_warps_up_to_1024(count):
    with refused(ValueError, r"ReducePolicy\.threads must be"):
        ge.ReducePolicy(threads=count)


@pytest.mark.parametrize("kind", [ge.WindowPolicy, ge.ParquetPolicy])
def test_a_policy_for_kernels_that_read_no_tiles_has_no_field_for_them(kind):
    assert vars(kind(64, 2, 3)) == {"threads": 64, "blocks_per_sm": 2, "max_blocks_per_sm": 3}
    with pytest.raises(TypeError, match="tiles_per_warp"):
        kind(tiles_per_warp=2)


def test_a_numpy_integer_makes_the_same_policy():
    assert repr(ge.ReducePolicy(np.int64(64))) == repr(ge.ReducePolicy(64))


@pytest.mark.parametrize("entry", [ge.ReducePolicy, 256, None])
def test_only_policies_and_selectors_are_accepted(entry):
    with refused(TypeError, "tuning takes policies"), ge.tuning(entry):
        pass


def test_a_selector_must_return_a_policy(table):
    with ge.tuning(lambda capability: 256), refused(TypeError, "returned 256, not a policy"):
        table["value"].sum()
