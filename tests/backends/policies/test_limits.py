import io
import re

import numpy as np
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.cuda.compiler import compile_source
from gpu_encodings.backends.policies import limits
from gpu_encodings.backends.policies.environment import trial
from gpu_encodings.backends.policies.tables import KINDS, Row, Table, shipped_table
from tests.backends.policies.runtimes import DEVICE, IdleRuntime, install
from tests.errors import refused

CAPABILITIES = [(7, 5), (8, 0), (8, 6), (8, 7), (8, 9), (9, 0), (10, 0), (10, 7), (11, 0), (12, 0)]
ROWS = np.arange(3000)
COLUMNS = {"few": ROWS % 16, "many": ROWS % 1000, "sparse": ROWS % 999 * 10**12, "x": ROWS * 7919}


def load():
    return ge.table(COLUMNS, dict.fromkeys(COLUMNS, ge.BitPacked), "cpu").to_device(DEVICE)


def everywhere(threads):
    return Table(saved={name: Row(kind(threads)) for name, kind in KINDS.items()})


@pytest.mark.parametrize("capability", CAPABILITIES, ids=limits.architecture)
def test_the_bounds_that_are_refused_are_those_that_the_assembler_ignores(capability):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    if 10 * capability[0] + capability[1] not in nvrtc.nvrtcGetSupportedArchs()[1]:
        pytest.skip("needs a newer NVRTC")
    most = limits.limits(capability)
    edges = [(32, most.blocks), (128, most.threads // 128)]
    bounds = {f"k{t}_{n}": (t, n) for t, blocks in edges for n in (blocks, blocks + 1)}
    source = "".join(
        f'extern "C" __global__ void __launch_bounds__{each} {name}() {{}}'
        for name, each in bounds.items()
    )
    compile_source(source, limits.architecture(capability), report := io.StringIO())
    assert set(re.findall(r"entry (\w+) is out of range", report.getvalue())) == {
        name
        for name, (threads, blocks) in bounds.items()
        if limits.broken_limit(ge.DecodePolicy(threads, blocks_per_sm=blocks), capability)
    }


@pytest.mark.parametrize(
    ("threads", "blocks", "message"),
    [(512, 4, "2,048 threads on a .* sm_86 holds 1,536"), (32, 17, "17 blocks .* holds 16")],
)
def test_a_policy_is_refused_with_the_limit_that_it_breaks(monkeypatch, threads, blocks, message):
    runtime = install(monkeypatch, IdleRuntime((8, 6))).runtime
    table = load()
    with ge.tuning(ge.ReducePolicy(threads, blocks_per_sm=blocks)):
        for call in (table["x"].sum, table.agg(col("x").sum()).explain):
            with refused(ValueError, message):
                call()
        assert not runtime.launches
        runtime.capability = (9, 0)
        table["x"].sum()
    assert runtime.launches[0][2] == threads


@pytest.mark.parametrize("capability", CAPABILITIES, ids=limits.architecture)
def test_every_shipped_row_is_within_the_limits(capability):
    table = shipped_table(capability)
    assert not any(limits.broken_limit(table.row(name).policy, capability) for name in KINDS)


CALLS = {
    "decode": lambda t: t["x"].canonicalize(),
    "reduce": lambda t: t["x"].sum(),
    "select": lambda t: t.filter(col("x") > 5).select("many").collect(),
    "reduce by key": lambda t: ge.reduce_by_key(t["few"], t["x"]),
    "private groups": lambda t: t.group_by("few").agg(col("x").sum()).collect(),
    "shared groups": lambda t: t.group_by("many").agg(col("x").sum()).collect(),
    "hashed groups": lambda t: t.group_by("sparse").agg(col("x").sum()).collect(),
    "join": lambda t: t.join(t, "many", "semi").agg(ge.len()).collect(),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_tuned_policy_gives_up_threads_where_a_given_one_is_refused(monkeypatch, name):
    """Every kernel here, with a program or without, needs as much as the widest readers."""
    runtime = install(monkeypatch, IdleRuntime(warp_bytes=18_000)).runtime
    table = load()
    with trial(everywhere(1024)):
        CALLS[name](table)
    assert max(threads for _, _, threads in runtime.launches) <= 256
    given = [kind(1024) for kind in set(KINDS.values())]
    with ge.tuning(*given), refused(ValueError, "bytes of shared memory"):
        CALLS[name](table)


def test_every_field_reaches_a_kernel_without_a_program(monkeypatch):
    runtime = install(monkeypatch, IdleRuntime()).runtime
    with ge.tuning(ge.WindowPolicy(threads=64, blocks_per_sm=2, max_blocks_per_sm=3)):
        load().select(col("x").cum_sum()).collect()
    ((kernel, blocks, threads),) = [each for each in runtime.launches if each[0].name == "ge_fold"]
    assert (blocks, threads) == (-(-len(ROWS) // 64), 64)
    assert "ge_fold, 64, 2)" in kernel.function
    assert kernel.shared_bytes == runtime.shared_limit // 4


def test_a_given_policy_is_refused_for_a_kernel_without_a_program(monkeypatch):
    install(monkeypatch, IdleRuntime(warp_bytes=18_000))
    table = load()
    # A least value's totals are filled before any program runs.
    with ge.tuning(ge.GroupByPolicy(1024)), refused(ValueError, "needs 576,000 bytes"):
        table.group_by("many").agg(col("x").min()).collect()


@pytest.mark.parametrize("threads", [32, 1024])
def test_a_table_never_changes_the_strategy_of_a_group_by(monkeypatch, threads):
    runtime = install(monkeypatch, IdleRuntime()).runtime
    table = load()
    with trial(everywhere(threads)):
        for groups in (40, 100):
            narrow = ge.table({"key": ROWS % groups}, {"key": ge.BitPacked}, "cpu")
            both = ge.table({"key": narrow["key"].to_device(DEVICE), "x": table["x"]})
            both.group_by("key").agg(col("x").sum()).collect()
    assert [each[0].name for each in runtime.launches] == ["ge_group_private", "ge_group_shared"]
