"""What a file's name promises, so that nothing is written under the name of another format."""

from __future__ import annotations

import os
from pathlib import PurePath

from gpu_encodings.core.errors import InvalidValueError

# Each format's suffixes, and a call that writes it. A saved table is an Arrow IPC file, so it may
# be named `.arrow`.
_FORMATS = {
    "parquet": (".parquet .parq .pq .pqt", "table.write_parquet({})"),
    "csv": (".csv", "pyarrow.csv.write_csv(table.to_arrow(), {})"),
    "tsv": (".tsv", "polars.DataFrame(table).write_csv({}, separator='\\t')"),
    "json": (".json", "polars.DataFrame(table).write_json({})"),
    "jsonl": (".jsonl .ndjson", "polars.DataFrame(table).write_ndjson({})"),
    "feather": (".feather .ftr", "pyarrow.feather.write_feather(table.to_arrow(), {})"),
    "arrows": (".arrows", "polars.DataFrame(table).write_ipc_stream({})"),
    "orc": (".orc", "pyarrow.orc.write_table(table.to_arrow(), {})"),
    "avro": (".avro", "polars.DataFrame(table).write_avro({})"),
    "vortex": (".vortex", "vortex.io.write(table.to_arrow(), {})"),
    "excel": (".xlsx .xls", "polars.DataFrame(table).write_excel({})"),
    "pickle": (".pickle .pkl", "pandas.to_pickle(table, {})"),
    "other": (".gz .bz2 .xz .zst .lz4 .zip .npy .npz .h5 .hdf5 .sqlite .duckdb", ""),
}
_BY_SUFFIX = {suffix: name for name, (each, _) in _FORMATS.items() for suffix in each.split()}


def promised_format(path: str | os.PathLike[str]) -> str | None:
    return _BY_SUFFIX.get(PurePath(path).suffix.lower())


def check_saved_name(path: str | os.PathLike[str]) -> None:
    if name := promised_format(path):
        suffix = PurePath(path).suffix
        _, call = _FORMATS[name]
        call = call.format(repr(os.fspath(path)))
        advice = f", or for a {suffix} file use {call}" if call else ""
        raise InvalidValueError(
            f"cannot save to {path}: a saved table is not a {suffix} file, and only gpu_encodings "
            f"reads it. End its name in .arrow{advice}"
        )
