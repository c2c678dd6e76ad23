"""`scan`: files as a lazy query, which reads only what it needs, when it runs."""

from __future__ import annotations

from collections.abc import Sequence, Set
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_encodings.api.read import checked_columns, checked_limit, load_pieces
from gpu_encodings.api.tables import Query
from gpu_encodings.backends import devices
from gpu_encodings.backends.spilling import Limited
from gpu_encodings.core.columns import Column, Signature
from gpu_encodings.core.dtypes import Bounds, NDArray
from gpu_encodings.core.errors import InvalidValueError, UnreadableError
from gpu_encodings.core.logical_types import (
    Kind,
    has_categories,
    has_kernels,
    is_ordered,
    logical,
    value_type,
)
from gpu_encodings.core.process.once import once
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.scans.sources import Extremes
from gpu_encodings.io.files.datasets import Dataset, Label
from gpu_encodings.io.files.delta import Snapshot
from gpu_encodings.io.files.parquet import chunk_plans as parquet_chunks
from gpu_encodings.io.files.parquet.files import ParquetFile
from gpu_encodings.io.files.parts import Parts
from gpu_encodings.io.files.paths import Found, Path, anchored, locate
from gpu_encodings.io.files.pieces import unchanged, versions
from gpu_encodings.plan.inputs import Inputs, distinct, inputs
from gpu_encodings.plan.logical.nodes import FileScan

# A column's bounds are estimated from this many parts, the first and the last among them.
_SAMPLED_PARTS = 8


def scan(
    path: Path | Sequence[Path],
    columns: Sequence[str] | None = None,
    device: str | None = None,
    memory_limit: int | None = None,
    *,
    filesystem: Any = None,
) -> Query:
    """A query over the files that `read` would load. Now it reads only their footers.

    Each time that it runs, it reads the columns, row groups and Hive folders that it needs, in
    batches if they do not fit on the device or in `memory_limit`.
    """
    files = Files(path, checked_columns(columns), device, checked_limit(memory_limit), filesystem)
    return Query(FileScan(files, files.names))


class Files:
    """The `Source` of a scan: files as they were when it was made."""

    def __init__(
        self,
        path: Path | Sequence[Path],
        columns: list[str] | None,
        device: str | None,
        limit: int | None,
        filesystem: Any,
    ) -> None:
        self._found = locate(path, filesystem)
        self._path, self._filesystem = anchored(path, filesystem), filesystem
        self.batch, self.limit = Batch(devices.resolve(device), (), [], 0), limit
        with unchanged(self._found.files) as self._versions:
            self._dataset = dataset = Dataset(*self._found, columns, prefers_codes=False)
            self._parts = Parts(dataset)
        fields = [field.with_type(value_type(field.type)) for field in dataset.schema]
        self.schema = pa.schema(fields, dataset.schema.metadata)
        self.names = distinct(tuple(self.schema.names))
        self.fields = dict(zip(self.names, fields, strict=True))
        self.part_rows = self._parts.rows
        self.length = sum(self.part_rows.tolist())
        # The least and greatest stored integers that runs have met so far, by column.
        self.seen: dict[str, Bounds] = {}
        self._labels = dict(zip(self.names, dataset.labels, strict=True))
        self._extremes: dict[str, Extremes | None] = {}
        self._estimated_columns: Set[str] = frozenset()
        # By name and whether it is estimated. Twins share it, since finding one may read the files.
        self._signatures: dict[tuple[str, bool], Signature | str] = {}

    @once
    def inputs(self) -> Inputs:
        """What holds whatever the files' statistics claim, unless this is `estimated`."""
        return inputs(self.names, tuple(map(self._signature, self.names)), self.length)

    def estimated(self, columns: Set[str]) -> Files:
        twin = copy(self)
        twin._estimated_columns = columns
        vars(twin).pop("inputs", None)
        return twin

    def _signature(self, name: str) -> Signature | str:
        key = name, name in self._estimated_columns
        if key not in self._signatures:
            self._signatures[key] = self._found_signature(*key)
        return self._signatures[key]

    def _found_signature(self, name: str, is_estimated: bool) -> Signature | str:
        field = self.fields[name]
        if not has_kernels(field.type):
            return str(field.type)
        if is_ordered(field.type):
            # Its categories are part of its type, and only its rows' dictionaries list them.
            every = np.arange(len(self.part_rows))
            return self.load((name,), every, self.limit).columns[0].signature
        kind, bounds = logical(field.type), (0, 0)
        if kind.dtype.kind == "int":
            bounds = kind.dtype.low, kind.dtype.high
        if is_estimated and kind.kind is Kind.INTEGER:
            bounds = self._sampled_bounds(name) or bounds
        # Only Parquet has no way to store a null in a column that is declared to have none.
        is_parquet = all(isinstance(file, ParquetFile) for file in self._dataset.files)
        is_required = is_parquet and not field.nullable and not self._dataset.is_declared
        return Signature(kind, not is_required, bounds, False)

    def _sampled_bounds(self, name: str) -> Bounds | None:
        count = len(self.part_rows)
        sample = np.unique(np.linspace(0, count - 1, min(count, _SAMPLED_PARTS)).astype(np.int64))
        known = self._parts.extremes(self._labels[name], sample)
        if known is None or known.low.null_count or known.high.null_count:
            return None
        return min(known.low.to_pylist()), max(known.high.to_pylist())

    def require_unchanged(self) -> None:
        """Also finds files that were added or removed, and a newer version of a table."""
        current = locate(self._path, self._filesystem)
        if _identity(current) != _identity(self._found):
            first = "".join(f" with {file}" for file in self._found.files[:1])
            raise UnreadableError(
                f"the files that were scanned{first} are no longer the same ones: scan them again"
            )
        self._require_versions(range(len(current.files)))

    def _require_versions(self, indexes: Sequence[int]) -> None:
        paths = [self._found.files[index] for index in indexes]
        for index, path, current in zip(indexes, paths, versions(paths), strict=True):
            if current != self._versions[index]:
                raise UnreadableError(f"{path} has changed since it was scanned: scan it again")

    def is_divisible(self, columns: Sequence[str]) -> bool:
        """Categories come from all parts together, and a saved table is loaded as it is stored."""
        lists_categories = any(has_categories(self.fields[name].type) for name in columns)
        return not (lists_categories or self._dataset.is_one_encoded_file)

    def part_bytes(self, columns: Sequence[str]) -> NDArray:
        return self._parts.nbytes([self._labels[name] for name in columns])

    def is_key(self, column: str) -> bool:
        return self._labels[column] in self._dataset.keys

    def extremes(self, column: str) -> Extremes | None:
        if column not in self._extremes:
            every = np.arange(len(self.part_rows))
            self._extremes[column] = self._parts.extremes(self._labels[column], every)
        return self._extremes[column]

    def load(
        self, columns: tuple[str, ...], parts: NDArray, limit: int | None, is_kept: bool = False
    ) -> Batch:
        wanted = {self._labels[name] for name in columns}
        labels = [label for label in dict.fromkeys(self._labels.values()) if label in wanted]
        backend = self.batch.backend
        try:
            dataset = self._dataset.only(labels).with_codes()
            pieces = list(self._parts.pieces(dataset, parts))
            loaded = load_pieces(dataset, pieces, backend.name, limit, not is_kept)._batch
        except UnreadableError:
            raise
        except InvalidValueError as error:
            raise UnreadableError(*error.args) from error.__cause__
        finally:
            # A file that was replaced meanwhile looks damaged, or gives another table's rows. The
            # first file, if there is one, decided which strings come as codes.
            first = range(len(self._found.files))[:1]
            self._require_versions(sorted({*first, *self._parts.files[parts].tolist()}))
        by_label: dict[Label, Any] = dict(zip(labels, loaded.columns, strict=True))
        found = [by_label[self._labels[name]] for name in columns]
        for name, column in zip(columns, found, strict=True):
            if isinstance(column, Column):
                ends = *column.signature.bounds, *self.seen.get(name, ())
                self.seen[name] = min(ends), max(ends)
        return Batch(loaded.backend, columns, found, loaded.length)

    def decoders(self, columns: Sequence[str], parts: NDArray, limit: int | None) -> list[str]:
        backend = devices.for_loading(self.batch.backend, limit)
        if not (isinstance(backend, Limited) and backend.has_room_to_work):
            why = "too little device memory" if backend.tiled else "on the CPU"
            return [f"pyarrow decodes all ({why})"] if self._parts.are_row_groups else []
        dataset = self._dataset.only(list(dict.fromkeys(self._labels[name] for name in columns)))
        return parquet_chunks.decoders(dataset, self._parts.pieces(dataset, parts))

    def describe(self, parts: NDArray) -> str:
        files = len(np.unique(self._parts.files[parts])), len(self._found.files)
        counts = [(int(self.part_rows[parts].sum()), self.length, "rows"), (*files, "files")]
        if self._parts.are_row_groups:
            counts.insert(1, (len(parts), len(self.part_rows), "row groups"))
        return ", ".join(f"{some:,} of {whole:,} {noun}" for some, whole, noun in counts)


def _identity(found: Found) -> object:
    paths = [file.path for file in found.files]
    if not isinstance(log := found.origin, Snapshot):
        return paths
    return paths, log.schema, {index: rows.tobytes() for index, rows in log.deleted.items()}
