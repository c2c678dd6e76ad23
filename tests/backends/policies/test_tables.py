import json
from importlib.resources import files

import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.policies import environment, store, tables
from gpu_encodings.backends.policies.tables import KINDS, Row, Table
from tests.backends.policies.runtimes import DEVICE, IdleRuntime, install
from tests.errors import refused

HOPPER, MODEL, ROW = (9, 0), "NVIDIA H100 80GB HBM3", "ReducePolicy/streaming"
TUNED = Table("sm_90", {ROW: Row(ge.ReducePolicy(96, 2), 'a "measurement" {with braces}')})


def summed(monkeypatch, model=MODEL, capability=HOPPER):
    """The threads of a sum, and its plan."""
    runtime = install(monkeypatch, IdleRuntime(capability)).runtime
    runtime.model = model
    query = ge.table({"a": [1, 2, 9]}, {"a": ge.Plain}, DEVICE).agg(col("a").sum())
    query.collect()
    return runtime.launches[0][2], query.explain()


def test_a_saved_table_serves_its_own_model(monkeypatch, tuned_folder):
    store.save(TUNED, HOPPER, MODEL)
    threads, plan = summed(monkeypatch)
    assert threads == 96
    assert f"from the tuned table {tuned_folder}/nvidia-h100-80gb-hbm3.json, for {ROW}" in plan
    threads, plan = summed(monkeypatch, "NVIDIA H200")
    assert threads != 96
    assert "from the shipped sm_90 table" in plan
    with ge.tuning(ge.ReducePolicy(64)):
        assert summed(monkeypatch)[0] == 64


def test_a_saved_table_serves_the_kernels_that_expand_an_encoding(monkeypatch):
    store.save(Table("sm_90", {"DecodePolicy": Row(ge.DecodePolicy(96))}), HOPPER, MODEL)
    runtime = install(monkeypatch, IdleRuntime()).runtime
    runtime.model = MODEL
    ge.array(["a", "bc"], ge.Zstd, "cpu").to_device(DEVICE).is_in(["a"])
    threads = [n for kernel, _, n in runtime.launches if "SizesToOffsets<" in kernel.function]
    assert set(threads) == {96}


def test_other_architectures_are_marked_as_untuned(monkeypatch):
    assert "from the untuned defaults" in summed(monkeypatch, capability=(8, 9))[1]


def test_a_table_survives_saving():
    table = TUNED.with_rows({"ParquetPolicy/zstd": Row(ge.ParquetPolicy(64, 2))})
    store.save(table, HOPPER, MODEL)
    assert store.load(HOPPER, MODEL).saved == table.saved


def test_a_table_that_release_0_1_saved_still_loads():
    policy = {"threads": 96, "tiles_per_warp": 2, "blocks_per_sm": 0, "max_blocks_per_sm": 0}
    rows = {"SelectPolicy": {"policy": policy | {"sparse_rows": 8}, "measured": "once"}}
    path = store.path_for(MODEL)
    path.parent.mkdir()
    path.write_text(
        json.dumps({"format": 1, "model": MODEL, "architecture": "sm_90", "rows": rows})
    )
    table = store.load(HOPPER, MODEL)
    assert table.saved == {"SelectPolicy": Row(ge.SelectPolicy(96, 2, sparse_rows=8), "once")}
    assert table.row("JoinPolicy") == tables.shipped_table(HOPPER).row("JoinPolicy")


def test_a_class_without_a_row_takes_the_saved_row_of_its_type():
    store.save(Table("sm_90", {"ReducePolicy": Row(ge.ReducePolicy(96))}), HOPPER, MODEL)
    policy, origin, _ = environment.choose(ge.ReducePolicy, HOPPER, "take", MODEL)
    assert policy.threads == 96
    assert origin.endswith("for ReducePolicy")


def test_a_saved_row_serves_no_other_class():
    table = Table("sm_90", {"ReducePolicy": Row(ge.ReducePolicy(96))})
    assert [name for name in KINDS if table.row(name).policy.threads == 96] == ["ReducePolicy"]


def replacing(old, new):
    return lambda text: text.replace(old, new)


DAMAGE = {
    "empty": (lambda text: "", "Expecting value"),
    "cut short": (lambda text: text[:-20], "line"),
    "not text": (lambda text: "\xff\xff\xff", "decode"),
    "nested deeply": (lambda text: "[" * 100_000, "recursion"),
    "a list": (lambda text: "[]", "not a table of format 1"),
    "newer": (replacing('"format": 1', '"format": 2'), "not a table of format 1"),
    "another GPU": (replacing("sm_90", "sm_80"), "is for 'sm_80'"),
    "no rows": (replacing('"rows"', '"raws"'), "no rows"),
    "unknown row": (replacing("streaming", "steaming"), "not the name of a row"),
    "no policy": (replacing('"policy"', '"police"'), "no policy"),
    "no threads": (replacing('"threads": 96, ', ""), "no policy with threads"),
    "unknown field": (replacing("max_blocks", "min_blocks"), "no field 'min_blocks_per_sm'"),
    "part of a warp": (replacing("96", "97"), "multiple of 32"),
    "wrong type": (replacing("96", "[96]"), "must be an integer"),
    "past a limit": (replacing('"blocks_per_sm": 0', '"blocks_per_sm": 30'), "holds 2,048"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_table_is_ignored_with_one_warning(monkeypatch, name):
    damage, cause = DAMAGE[name]
    store.save(TUNED, HOPPER, MODEL)
    path = store.path_for(MODEL)
    path.write_text(damage(path.read_text()), "latin-1")
    with pytest.warns(RuntimeWarning, match=f"{path} is ignored .*{cause}") as caught:
        plans = [summed(monkeypatch)[1] for _ in range(2)]
    assert len(caught) == 1
    assert all("from the shipped sm_90 table" in plan for plan in plans)


def test_a_table_that_cannot_be_read_or_written_is_reported():
    store.path_for(MODEL).mkdir(parents=True)
    with pytest.warns(RuntimeWarning, match="is ignored"):
        assert not store.load(HOPPER, MODEL).saved
    with refused(OSError, "cannot write .*h100"):
        store.save(TUNED, HOPPER, MODEL)


def test_tables_are_kept_with_the_configuration(monkeypatch, tmp_path):
    monkeypatch.delenv(store.FOLDER_VARIABLE)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert store.path_for("A100 / MIG 1g.5gb") == tmp_path / "gpu_encodings/a100-mig-1g-5gb.json"


@pytest.mark.parametrize(("capability", "name"), [(HOPPER, "sm_90"), ((8, 9), "sm_89")])
def test_an_export_can_replace_the_shipped_tables(tmp_path, capability, name):
    before = tables.shipped_table(capability)
    tuned = before.with_rows({"ReducePolicy": Row(ge.ReducePolicy(96), "measured")})
    store.export(tuned, capability, tmp_path / "tables.json")
    exported = json.loads((tmp_path / "tables.json").read_text())
    assert tables.from_json(exported.pop(name)) == {row: tuned.row(row) for row in KINDS}
    shipped = json.loads(
        files("gpu_encodings.backends.policies").joinpath("tables.json").read_text()
    )
    for other in shipped.keys() - {name}:
        assert tables.from_json(exported[other]) == tables.from_json(shipped[other])
