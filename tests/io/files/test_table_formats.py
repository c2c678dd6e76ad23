"""Folders whose log says which rows are current. The logs here are only their telling names."""

import sys

import pytest

from tests.errors import refused
from tests.io.files.writers import read, write

# A file that marks the format, the folder of its data, and a part of the line that reads it.
FORMATS = {
    "Delta Lake": ("_delta_log/00000000000000000000.json", "k=1", "deltalake.DeltaTable"),
    "Iceberg": ("metadata/v1.metadata.json", "data/k=1", "StaticTable.from_metadata"),
    "Hudi": (".hoodie/hoodie.properties", "k=1", "hudi.HudiTableBuilder"),
    "Paimon": ("schema/schema-0", "snapshot/../bucket-0", "format.'paimon'"),
    "Lance": ("_versions/1.manifest", "data", "lance.dataset"),
    "Spark streaming": ("_spark_metadata/0", "k=1", "spark.read.parquet"),
    "Hive ACID": ("_SUCCESS", "delta_0000001_0000001_0000", "read_sql"),
}


def make(root, name):
    marker, data, _ = FORMATS[name]
    (root / marker).parent.mkdir(parents=True)
    (root / marker).touch()
    return write("parquet", root / data / "old.parquet", {"id": [1, 2, 3]}).resolve()


@pytest.mark.parametrize("name", FORMATS)
def test_a_table_is_refused_however_its_files_are_reached(name, tmp_path, monkeypatch):
    root = tmp_path / "lake" / "events"
    file = make(root, name)
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "a").symlink_to(file)
    monkeypatch.chdir(file.parent)
    sources = [root.parent, file.parent, root / "**" / "*.parquet", [file], "*.parquet", "."]
    for source in [*sources, tmp_path / "links", *([] if name == "Delta Lake" else [root])]:
        with refused(ValueError, f"the {name} format.*: use ge.table.*{FORMATS[name][2]}"):
            read(source)
    assert read(file).to_pydict() == {"id": [1, 2, 3]}


def test_a_delta_table_names_the_extra_that_reads_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    make(tmp_path, "Delta Lake")
    # One partition of it would be refused even with the extra.
    for source, error in (tmp_path, ImportError), (tmp_path / "k=1", ValueError):
        with refused(error, r"the Delta Lake format.*the extra \[delta\]"):
            read(source)


def test_ducklake_is_known_by_the_names_of_its_files(tmp_path):
    write("parquet", tmp_path / "ducklake-0198c1de-7a3b-7c11-8f00-0123456789ab.parquet", {"x": [1]})
    with refused(ValueError, "the DuckLake format"):
        read(tmp_path)


def test_the_line_for_iceberg_names_the_newest_version(tmp_path):
    make(tmp_path, "Iceberg")
    for version in (9, 10):
        (tmp_path / "metadata" / f"v{version}.metadata.json").touch()
    with refused(ValueError, "/v10.metadata.json"):
        read(tmp_path / "data")


def test_plain_files_beside_a_table_or_under_like_names_are_read(tmp_path):
    make(tmp_path / "events", "Delta Lake")
    for name in ("metadata", "data", "snapshot", "schema", "base_1"):
        write("parquet", tmp_path / "plain" / name / "a", {"x": [1]})
    assert len(read(tmp_path / "plain")) == 5


def test_a_table_is_not_shared_out_to_dask_workers(tmp_path):
    pytest.importorskip("distributed")
    from gpu_encodings.engines.dask import shards

    make(tmp_path, "Hudi")
    with refused(ValueError, "the Hudi format"):
        shards.recipes(tmp_path, None, "cpu", None, 2)
