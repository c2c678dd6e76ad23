"""Asks `deltalake` which files of a Delta Lake table are current, and what their columns are.

It is shown a local copy of the log and its deletion vectors. So it needs no credentials of its
own, and a table can lie in any store. The files themselves are read like any others.
"""

from __future__ import annotations

import base64
import json
import os
import posixpath
import re
import shutil
import string
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pyarrow as pa

from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import Error, InvalidValueError, MissingPackageError
from gpu_encodings.core.process.threads import parallel_map
from gpu_encodings.io.damage import DamageError
from gpu_encodings.io.files.pieces import naming
from gpu_encodings.io.storage.locations import Kind, Location

LOG = "_delta_log"
# A table that needs any other feature of its readers might be misread.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_VERSIONED = re.compile(r"(\d{20})\..*(json|parquet)")
_ABSOLUTE = re.compile(r"/|[a-z][a-z0-9+]*:/", re.IGNORECASE)
# The two codes differ only in their digits.
_Z85_TO_BASE85 = str.maketrans(
    string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


class Snapshot(NamedTuple):
    schema: pa.Schema
    stored: pa.Schema  # The same columns under the names that the files have for them.
    keys: dict[str, pa.Array]  # Each partition column, with a value for each file.
    deleted: dict[int, NDArray]  # The rising numbers of the deleted rows, for files that have any.


def current(root: Location) -> tuple[list[Location], Snapshot]:
    """The files of the newest version, from the oldest to the newest."""
    try:
        import deltalake
    except ImportError as error:
        raise MissingPackageError(
            f"{root} is a table in the Delta Lake format, whose files may hold rows that were "
            "deleted, replaced or never committed: install gpu-encodings with the extra [delta] "
            "to read its current rows"
        ) from error
    with TemporaryDirectory() as copy:
        _copy(root, _log_files(root / LOG), copy)
        try:
            return _snapshot(root, deltalake.DeltaTable(copy), copy)
        except Error:
            raise
        except Exception as error:  # Its errors share no base.
            cause = str(error).replace(copy, str(root))
            raise InvalidValueError(f"cannot read the Delta Lake log of {root}: {cause}") from error


def _snapshot(root: Location, table: Any, copy: str) -> tuple[list[Location], Snapshot]:
    actions = pa.table(table.get_add_actions())
    actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    paths = list(map(unquote, actions["path"].to_pylist()))
    vectors: list[Any] = [None] * len(paths)
    if "deletion_vector" in actions.column_names:
        vectors = actions["deletion_vector"].to_pylist()
    vector_files = {_vector_file(vector) for vector in vectors if vector} - {""}
    _refuse_unreadable(root, table, [*paths, *vector_files])
    _copy(root, sorted(vector_files), copy)
    schema = pa.schema(table.schema().to_arrow())
    stored = pa.schema(map(_as_stored, schema)) if _mapping(table) == "name" else schema
    keys = {
        name: actions["partition"].combine_chunks().field(name).cast(schema.field(name).type)
        for name in (table.metadata().partition_columns if paths else ())
    }
    deleted = _deleted_rows(table, paths, vectors) if any(vectors) else {}
    return [root / path for path in paths], Snapshot(schema, stored, keys, deleted)


def _mapping(table: Any) -> str:
    return table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()


def _as_stored(field: pa.Field) -> pa.Field:
    """With column mapping, a column or a struct's field keeps one name in the files for ever."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_as_stored, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_as_stored(kind.key_field), _as_stored(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_as_stored(kind.value_field))
    name = (field.metadata or {}).get(b"delta.columnMapping.physicalName", field.name)
    return field.with_name(name).with_type(kind)


def _vector_file(vector: dict[str, Any]) -> str:
    """The path of a deletion vector, which is empty if the log itself holds the vector."""
    kind, text = vector["storageType"], vector["pathOrInlineDv"]
    if kind != "u":
        return "" if kind == "i" else text
    # A folder, and then a UUID in 20 digits of Z85.
    number = UUID(bytes=base64.b85decode(text[-20:].translate(_Z85_TO_BASE85)))
    return posixpath.join(text[:-20], f"deletion_vector_{number}.bin")


def _deleted_rows(table: Any, paths: list[str], vectors: list[Any]) -> dict[int, NDArray]:
    top = unquote(table.table_uri).rstrip("/") + "/"
    found = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            mask = kept.values.to_numpy(zero_copy_only=False)
            found[unquote(uri).removeprefix(top)] = np.flatnonzero(~mask)
    deleted = {index: found[paths[index]] for index, vector in enumerate(vectors) if vector}
    for index, rows in deleted.items():
        if len(rows) != vectors[index]["cardinality"]:
            raise DamageError(f"the deletion vector of {paths[index]} has another count of rows")
    return deleted


def _log_files(log: Location) -> list[str]:
    """Leaves out the commits that the last checkpoint sums up."""
    with naming(log):
        names, first = log.names(), 0
        if "_last_checkpoint" in names:
            first = _checkpoint_version(log / "_last_checkpoint")
        wanted = [n for n in names if (match := _VERSIONED.fullmatch(n)) and int(match[1]) >= first]
        if (log / "_sidecars").kind() is Kind.FOLDER:
            wanted += [f"_sidecars/{name}" for name in (log / "_sidecars").names()]
    return [f"{LOG}/{name}" for name in wanted]


def _copy(root: Location, paths: list[str], folder: str) -> None:
    def copy(path: str) -> None:
        target = os.path.join(folder, path)
        with naming(root / path), (root / path).open() as source:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with open(target, "wb") as file:
                shutil.copyfileobj(source, file, 1 << 24)

    parallel_map(copy, paths)


def _checkpoint_version(pointer: Location) -> int:
    """The pointer is only a hint, and a writer may be in the middle of replacing it."""
    with pointer.open() as file:
        text = file.read()
    try:
        return int(json.loads(text)["version"])
    except (ValueError, LookupError, TypeError):
        return 0


def _refuse_unreadable(root: Location, table: Any, paths: list[str]) -> None:
    features = sorted(set(table.protocol().reader_features or ()) - _KNOWN_FEATURES)
    if _mapping(table) not in ("none", "name"):
        reason = f"maps its columns by {_mapping(table)}, and not by name"
    elif any(map(_is_outside, paths)):
        reason = "has files outside its folder, as a shallow clone does"
    elif features:
        reason = f"needs the reader feature {features[0]}"
    else:
        return
    raise InvalidValueError(
        f"the Delta Lake table {root} {reason}: use "
        f"ge.table(deltalake.DeltaTable({str(root)!r}).scan())"
    )


def _is_outside(path: str) -> bool:
    return bool(_ABSOLUTE.match(path)) or ".." in path.split("/")
