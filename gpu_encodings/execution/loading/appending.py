"""Puts compressed columns end to end, sharing as many of their partitions as it can.

Every partition but a column's last must hold whole tiles. So one that ends within a tile is cut,
and the rows that it loses are encoded again with those that follow. These then start within a
tile of their own partitions, so they cannot be shared either.

Small partitions are merged as they grow, as in a log-structured tree. However many appends there
have been, only a few are left, and each row is encoded a bounded number of times on average.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import pyarrow as pa

from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import Backend
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.spilling import Continued
from gpu_encodings.core.columns import AnyColumn, Column, Partition
from gpu_encodings.core.dtypes import TEXT, TILE_ROWS
from gpu_encodings.core.logical_types import logical
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import registry
from gpu_encodings.encodings.arrow.stretches import of_chunks
from gpu_encodings.encodings.compress.coded import over_codes
from gpu_encodings.encodings.prefix import prefix, uncut
from gpu_encodings.execution import canonical
from gpu_encodings.execution.factoring import factored
from gpu_encodings.execution.loading.column_loader import ColumnLoader, loader_like
from gpu_encodings.execution.loading.table_loader import encode_again, load

# A partition of this many rows is as quick to query as a larger one, so it is never merged.
SETTLED_ROWS = 1 << 18
# One of fewer rows than this is merged with whatever follows, since that takes next to no time.
FEW_ROWS = 1 << 13
# One between the two is merged unless it has this many times as many rows as follow it.
_GROWTH = 4
_CODES = logical(pa.uint32())
# Rows that are merged are decoded on the host if their partitions take at most this much.
_HOST_BYTES = 1 << 16


def backend_for(device: Backend, columns: Iterable[AnyColumn]) -> Backend:
    """As `devices.for_loading`, within the `memory_limit` of any of these columns."""
    encoded = [each for each in columns if isinstance(each, Column)]
    if isinstance(device, CudaBackend) and any(each.room is not None for each in encoded):
        return Continued(device, encoded)
    return devices.for_loading(device)


def appended(columns: Sequence[Column], backend: Backend, label: str) -> Column:
    """Takes columns of one type, and the back end of a load, which `devices.loaded` ends."""
    columns = [column for column in columns if column.length] or columns[:1]
    if len(columns) == 1:
        return columns[0]
    # Later partitions may use the symbol table of rows that a slice has left out.
    columns = [cast(Column, canonical.borrowed(c)) if c.offset else c for c in columns]
    length = after = sum(column.length for column in columns)
    built = _Builder(columns[0], backend, label)
    for column in columns:
        after -= column.length
        is_in_step = after + column.length == length or not (built.rows_past_tile or column.offset)
        shared = _rows_to_share(column, after) if is_in_step else 0
        if shared:
            built.share(column.slice(0, shared), is_last=shared == column.length and not after)
        if shared < column.length:
            built.encode(column.slice(shared, column.length - shared), is_last=not after)
    built.flush()
    return Column(columns[0].logical, built.partitions, built.offset, length)


def _rows_to_share(column: Column, after: int) -> int:
    """Those up to the end of its last large partition, given how many rows follow the column."""
    pieces = list(column.pieces(0, column.length))
    stop = column.length
    for partition, first, end in reversed(pieces):
        loose = end % TILE_ROWS if after else 0
        rows, following = end - first - loose, after + column.length - stop + loose
        is_whole = end - loose == partition.values.length
        # Encoding a lone partition again as it is would gain nothing.
        is_lone = is_whole and len(pieces) == 1
        least = FEW_ROWS if is_lone else min(SETTLED_ROWS, max(FEW_ROWS, _GROWTH * following))
        # What must be expanded has to be the root of its tree, so it cannot be cut.
        can_end = is_whole or not after or not registry.expands([partition.values.encoding])
        if rows >= least and can_end:
            return stop - loose
        stop -= end - first
    return 0


def _has_codes(node: Node) -> bool:
    return getattr(node.encoding, "arrow_form", None) == "dictionary" and "codes" in node.children


class _Builder:
    """Collects a column's partitions, and the rows that wait to be encoded together."""

    def __init__(self, first: Column, backend: Backend, label: str) -> None:
        self.partitions: list[Partition] = []
        self.offset = 0
        self._waiting: list[Column] = []
        self._first, self._backend, self._label = first, backend, label
        self._source = devices.whole(backend)

    @property
    def rows_past_tile(self) -> int:
        return sum(each.length for each in self._waiting) % TILE_ROWS

    def share(self, rows: Column, is_last: bool) -> None:
        self.flush()
        self.offset += rows.offset  # Only the first column can have one.
        *others, last = rows.partitions
        is_whole = rows.offset + rows.length == rows.starts[-1]
        self.partitions += *others, last if is_whole or is_last else self._cut(rows)

    def encode(self, rows: Column, is_last: bool) -> None:
        """Many rows keep their own encodings, and as numbers or codes they never leave a GPU."""
        if rows.length < SETTLED_ROWS:
            self._waiting.append(rows)
            return
        start = -self.rows_past_tile % TILE_ROWS
        stop = rows.length - (0 if is_last else (rows.length - start) % TILE_ROWS)
        self._waiting.append(rows.slice(0, start))
        self.flush()
        body = rows.slice(start, stop - start)
        self.partitions += self._codes_again(body) or self._values_again(body)
        self._waiting.append(rows.slice(stop, rows.length - stop))

    def flush(self) -> None:
        waiting, self._waiting = [each for each in self._waiting if each.length], []
        if not waiting:
            return
        # Too few rows to share are also too few to say how many more should be encoded.
        is_model = bool(self.partitions)
        loader = self._loader((self.partitions or self._first.partitions)[0], is_model)
        stretches = (stretch for each in waiting for stretch in of_chunks(self._decoded(each)))
        (column,), _ = load([loader], stretches, sum(each.length for each in waiting))
        assert isinstance(column, Column)
        self.partitions += column.partitions

    def _values_again(self, rows: Column) -> Sequence[Partition]:
        loader = self._loader(rows.partitions[0], is_model=True)
        return encode_again(loader, rows, self._source).partitions

    def _codes_again(self, rows: Column) -> Sequence[Partition]:
        """For a dictionary of strings, if it is one. No string is decoded."""
        first = rows.partitions[0]
        is_coded = all(_has_codes(uncut(part.values)) for part in rows.partitions)
        found = factored(rows, self._source) if is_coded and rows.logical.dtype is TEXT else None
        if not found:
            return ()
        pairs = zip(found.codes.partitions, rows.partitions, strict=True)
        partitions = [replace(codes, validity=own.validity, room=own.room) for codes, own in pairs]
        loader = ColumnLoader(self._label, _CODES.arrow, None, self._backend, trusts=True)
        loader.follow(replace(first, values=uncut(first.values).children["codes"]))
        codes = encode_again(
            loader, Column(_CODES, partitions, rows.offset, rows.length), self._source
        )
        stored = found.column(self._source).partitions[0].values
        row_bytes = (first.text_bytes or 0) / uncut(first.values).length
        # They share the dictionary of all these rows, so none counts as loaded from its own.
        return [
            Partition(
                over_codes(part.values, stored),
                part.validity,
                None,
                text_bytes=int(row_bytes * part.values.length),
                forced=first.forced,
            )
            for part in codes.partitions
        ]

    def _decoded(self, rows: Column) -> pa.ChunkedArray:
        """Small partitions come in many shapes, and on a GPU each would need a new kernel."""
        decoder = devices.CPU if rows.nbytes <= _HOST_BYTES else self._source
        return canonical.to_arrow(devices.move(rows, self._source, decoder), decoder)

    def _loader(self, earlier: Partition, is_model: bool) -> ColumnLoader:
        loader = loader_like(earlier, self._first.logical, self._backend, self._label)
        if is_model:
            loader.follow(earlier)
        return loader

    def _cut(self, rows: Column) -> Partition:
        """The last partition, as far as the rows go."""
        last, length = rows.partitions[-1], rows.offset + rows.length - rows.starts[-2]
        bounds = last.bounds
        if last.rising and bounds:
            # With its old upper bound, the column would no longer be known to rise.
            row = canonical.decode(rows.slice(rows.length - 1, 1), self._source, narrow=True)
            stored = row.partitions[0].values.map_buffers(self._source.download)
            bounds = bounds[0], int(registry.decode(stored, row.offset, row.offset + 1)[0])
        validity = last.validity and prefix(last.validity, length)
        values = prefix(last.values, length)
        return replace(last, values=values, validity=validity, bounds=bounds, loaded=False)
