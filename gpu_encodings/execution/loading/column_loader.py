"""Compresses the partitions of one column, each in the manner of the first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gpu_encodings.backends.devices import CPU, Backend, mover, whole
from gpu_encodings.backends.gpu.parquet.gather import PagedRows
from gpu_encodings.backends.spilling import warn_of_host_encoding
from gpu_encodings.core.columns import Column, Partition
from gpu_encodings.core.dtypes import TEXT, Bounds, Vector
from gpu_encodings.core.errors import InvalidTypeError, OutOfMemoryError
from gpu_encodings.core.logical_types import (
    Logical,
    has_categories,
    has_kernels,
    is_ordered,
    logical,
    value_type,
)
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings import Dictionary, Encoding, Plain, plugins, registry, sampling
from gpu_encodings.encodings.arrow import carried, categories
from gpu_encodings.encodings.arrow.ingest import Ingested, from_chunks, ingest
from gpu_encodings.encodings.arrow.validate import validate
from gpu_encodings.encodings.compress.cascade import Recipe, compress, recipe_for
from gpu_encodings.encodings.given import CodedValues, RunValues
from gpu_encodings.encodings.prefix import uncut
from gpu_encodings.encodings.values import Values
from gpu_encodings.execution import canonical

Forced = type[Encoding] | Recipe | None
# For rows that are read once. Codes and runs are kept, numbers narrowed, and all else left plain.
AS_GIVEN = Recipe(Plain)
_CODES = Recipe(Dictionary, {"codes": Recipe(Plain)})
# Beside the first partition, a longer one may have this many times its range of values, and this
# many times its bytes for each row.
_MOST_DRIFT = 1.25
_MOST_GROWTH = 1.002


class ColumnLoader:
    """Encodes one column. Its first partition must be finished before another is begun."""

    def __init__(
        self,
        label: str,
        given: pa.DataType,
        encoding: Forced,
        backend: Backend,
        trusts: bool = False,
    ) -> None:
        plugins.discover()
        self.label = label  # How errors name the column.
        self.given = given  # With Arrow's own encodings, if it has any.
        self.type = value_type(given)
        self.trusts = trusts  # Whether the arrays that it is given have been validated.
        self._recipe = None if encoding is None else self._checked(encoding)
        self.is_forced = encoding is not None
        self.backend = backend
        # What a partition would have if the rows were narrow, or zero if that is not known.
        self.usual_rows = 0
        self._move = mover(backend, backend)
        self._first: Partition | None = None  # With what was encoded on the host still there.
        self._first_outline: Vector = None
        self._is_following = False  # Whether the first is another load's.
        # For ordered categories: the type with all that have been seen, and the type that each
        # partition's ranks were taken from.
        self._ordered = logical(self.type) if is_ordered(self.type) else None
        self._ranked_in: dict[Partition, Logical] = {}
        # For carried ones: the chunks without rows, which reach no partition but list categories.
        self.empty_chunks: list[pa.ChunkedArray] = []

    def _checked(self, encoding: type[Encoding] | Recipe) -> Recipe:
        is_class = isinstance(encoding, type) and issubclass(encoding, Encoding)
        if not (is_class or isinstance(encoding, Recipe)) or encoding is Encoding:
            raise InvalidTypeError(
                f"the encoding of {self.label} must be a class such as ge.Dictionary, not "
                f"{encoding!r}"
            )
        recipe = recipe_for(encoding)
        forced, arrow = recipe.encoding, self.type
        plugins.require_usable(forced)
        if not (forced.accepts(logical(arrow).dtype) if has_kernels(arrow) else forced is Plain):
            raise InvalidTypeError(
                f"{forced.__name__} cannot encode {self.label}, which has type {arrow}: "
                "choose another encoding, or None"
            )
        return recipe

    def follow(self, earlier: Partition) -> None:
        """Tries the trees of another load's partition first, so that both share kernels."""
        # An encoder knows its own nodes by identity, and would lend a symbol table of other rows.
        values = replace(uncut(earlier.values))
        validity = earlier.validity and uncut(earlier.validity)
        self._first, self._is_following = replace(earlier, values=values, validity=validity), True

    def note_categories(self, data: pa.ChunkedArray) -> None:
        """Must be shown every chunk before it is encoded, and by one thread."""
        if self._ordered:
            self._ordered = categories.extended(self._ordered, data, self.label)
        elif len(data) == 0 and has_categories(self.type):
            self.empty_chunks.append(carried.decoded(data))

    def note_type(self, kind: Logical) -> None:
        """Keeps the categories of a column's type, even if the column has no rows."""
        if self._ordered:
            self._ordered = categories.common(self._ordered, kind, self.label)

    def column(self, partitions: Sequence[Partition], length: int) -> Column:
        kind = self._ordered or logical(self.type)
        return Column(kind, [self._ranked_anew(part, kind) for part in partitions], 0, length)

    def _ranked_anew(self, partition: Partition, kind: Logical) -> Partition:
        """A later chunk may have put new categories between those that a partition knew of."""
        earlier = self._ranked_in.get(partition, kind)
        if earlier is kind:
            return partition
        column = Column(earlier, [partition], 0, partition.values.length)
        return self.from_arrow(canonical.to_arrow(column, whole(self.backend)))

    def from_arrow(self, data: pa.ChunkedArray) -> Partition:
        if not self.trusts:
            validate(data, self.label)
        kind = self._ordered
        if kind is None:
            return self._from_rows(ingest(data, logical(self.type).dtype, self.label))
        chunks = [categories.ranked(chunk, kind) for chunk in data.chunks]
        ranks = pa.chunked_array(chunks or [pa.nulls(0, self.type.index_type)])
        partition = self._from_rows(ingest(ranks, kind.dtype, self.label))
        self._ranked_in[partition] = kind
        return partition

    def _from_rows(self, rows: Ingested) -> Partition:
        # A GPU may have no room for an encoder's work, and yet hold or spill its result.
        with suppress(OutOfMemoryError):
            return self._encode(rows, self.backend)
        warn_of_host_encoding(self.backend.name)
        return self._encode(rows, CPU)

    def from_pages(self, rows: PagedRows) -> Partition:
        with suppress(OutOfMemoryError):
            # A forced encoding needs few kernels, so even a few rows are worth compiling them.
            scale = math.inf if self.is_forced else self._scale(len(rows))
            return self._encode(rows.ingest(scale), self.backend)
        warn_of_host_encoding(self.backend.name)
        return self._encode(ingest(rows.to_arrow(), logical(self.type).dtype, self.label), CPU)

    def from_many_pages(self, rows: PagedRows) -> Partition | None:
        """Several partitions' rows as one, if that loses nothing beside the first partition."""
        first = self._first
        assert first
        with suppress(OutOfMemoryError):
            found = rows.ingest(1)
            # Where values drift, the bounds of shorter partitions let filters skip some.
            if first.bounds and _width(found.values.bounds) > _MOST_DRIFT * _width(first.bounds):
                return None
            if self._resembles(found.values):
                partition = self._compressed(found, found.values, self.backend, resembles=True)
                if _row_bytes(partition) <= _MOST_GROWTH * _row_bytes(first):
                    return self._move(partition)
        return None

    def from_device(self, numbers: Column) -> Partition:
        """Takes a column that is on this loader's GPU."""
        decoded = canonical.canonicalize(numbers, self.backend)
        assert isinstance(decoded, Column)
        (partition,) = decoded.partitions
        start, stop = decoded.offset, decoded.offset + decoded.length
        bitmap = partition.validity and partition.validity.map_buffers(self.backend.download)
        valid = registry.decode(bitmap, start, stop) if bitmap else None
        buffer = partition.values.buffers["values"].part(start, decoded.length)
        return self._encode(from_chunks([buffer], valid, decoded.logical.dtype), self.backend)

    @once
    def _disorder(self) -> float:
        return sampling.disorder(self._first_outline)

    def _scale(self, rows: int) -> float:
        """A short partition is encoded where a full one would be, since others share its kernels.

        It is a column's last, or one of many that wide rows have cut short.
        """
        first = 0 if self._first is None or self._is_following else self._first.values.length
        return max(self.usual_rows, first, rows, 1) / max(rows, 1)

    def _resembles(self, values: Values) -> bool:
        if self._is_following:
            return True
        return math.isclose(sampling.disorder(values.outline), self._disorder, rel_tol=0.1)

    def _encode(self, rows: Ingested, worker: Backend) -> Partition:
        values = worker.place(rows.values, scale=self._scale(rows.values.length))
        if not (self._first or self.is_forced):
            self._first_outline = values.outline
        resembles = self._first is not None and not self.is_forced and self._resembles(values)
        partition = self._compressed(rows, values, worker, resembles)
        self._first = self._first or partition
        return self._move(partition)

    def _compressed(
        self, rows: Ingested, values: Values, worker: Backend, resembles: bool
    ) -> Partition:
        """`values` are those of the rows, where the worker has placed them."""
        like, validity = self._first, rows.validity
        place = partial(worker.place, scale=self._scale(values.length))
        recipe = self._recipe
        plain = recipe if recipe and recipe.encoding is Plain else None
        if recipe is AS_GIVEN and isinstance(values, CodedValues | RunValues):
            recipe = _CODES if isinstance(values, CodedValues) else None
        is_integer = values.dtype.kind == "int"
        like_values = like.values if like else None
        like_validity = like.validity if like else None
        return Partition(
            values=compress(values, recipe, like_values, place, resembles),
            validity=compress(validity, plain, like_validity) if validity else None,
            bounds=values.bounds if is_integer and values.length else None,
            rising=is_integer and validity is None and values.rising,
            text_bytes=values.text_bytes if values.dtype is TEXT else None,
            loaded=True,
            forced=self.is_forced,
        )


def loader_like(earlier: Partition, kind: Logical, backend: Backend, label: str) -> ColumnLoader:
    """For rows that have been decoded. An encoding that was forced on `earlier` stays forced."""
    forced = uncut(earlier.values).encoding if earlier.forced else None
    loader = ColumnLoader(label, kind.arrow, forced, backend, trusts=True)
    loader.note_type(kind)
    return loader


def _width(bounds: Bounds) -> int:
    return bounds[1] - bounds[0]


def _row_bytes(partition: Partition) -> float:
    return partition.values.nbytes / partition.values.length
