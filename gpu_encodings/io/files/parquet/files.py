"""Parquet files, read by row groups."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import Kind, has_kernels, is_ordered, logical
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.encodings.arrow.validate import validate
from gpu_encodings.io.damage import DamageError, checked_rows
from gpu_encodings.io.files import pieces
from gpu_encodings.io.files.parquet import footers, int96, spark_calendar
from gpu_encodings.io.files.pieces import Piece, gathered, naming
from gpu_encodings.io.storage.locations import Location

MAGIC = b"PAR1"
# Data pages with more bytes than this for each row hold strings, not only codes.
_MOST_CODE_BYTES = 3
# A footer that is not encrypted ends with this many bytes of signature if any column is.
_SIGNATURE_BYTES = 28


class ParquetFile:
    def __init__(self, path: Location) -> None:
        self.path = path
        with naming(path, "Parquet"), path.open_buffered() as source:
            self.size = source.size()
            if source.read_at(len(MAGIC), self.size - len(MAGIC)) != MAGIC:
                raise DamageError("its footer is missing: it is truncated, or still being written")
            length = int.from_bytes(source.read_at(4, max(self.size - 8, 0)), "little")
            start = max(self.size - 8 - length, 0)
            self.footer: bytes = source.read_at(self.size - start, start)
            file = pq.ParquetFile(pa.BufferReader(self.footer))
            self.schema, self.metadata = file.schema_arrow, file.metadata
            self._names = self.schema.names
            # By name, the leaves that are columns themselves, and not parts of nested ones.
            self.flat_leaves: dict[str, list[int]] = {}
            for leaf, names in enumerate(file.reader.column_paths):
                if len(names) == 1:
                    self.flat_leaves.setdefault(names[0], []).append(leaf)
            self.old_calendar = spark_calendar.old_calendar(self.metadata.metadata or {})
            groups = list(map(self.metadata.row_group, range(self.metadata.num_row_groups)))
            self.rows = [checked_rows(group.num_rows) for group in groups]
            self.sizes = [group.total_byte_size for group in groups]
            coarse = pq.ParquetFile(
                source, metadata=self.metadata, coerce_int96_timestamp_unit="us"
            )
            self._microsecond_schema = coarse.schema_arrow
            types = zip(self.schema.types, self._microsecond_schema.types, strict=True)
            # The unit in which to read each column that holds INT96 times, by its position.
            self.int96_units = {at: "ns" for at, (one, other) in enumerate(types) if one != other}

    @once
    def writer(self) -> str:
        """The program that wrote the file, as the footer names it. It may be empty."""
        try:
            return self.metadata.created_by or ""
        except UnicodeError:
            return ""

    @once
    def _chunks(self) -> NDArray | None:
        return footers.listed(self.footer, len(self.rows), self.metadata.num_columns)

    def chunks(self, leaf: int, groups: Sequence[int]) -> NDArray | None:
        """Those of a flat column, unless the footer leaves any doubt about them."""
        is_signed = len(self.footer) - 8 == self.metadata.serialized_size + _SIGNATURE_BYTES
        if is_signed or self._chunks is None:
            return None
        found: NDArray = self._chunks[:, leaf].take(groups)
        is_within = (found["start"] >= 0) & (found["start"] + found["size"] <= self.size)
        is_sound = is_within & (found["size"] >= 0) & (found["claimed"] >= 0)
        has_rows = found["values"] == [self.rows[group] for group in groups]
        return found if np.all(is_sound & has_rows) else None

    def fits_nanoseconds(self, position: int) -> bool:
        """Reads a column that holds INT96 times, since the format keeps no statistics of them."""
        return all(map(int96.is_well_inside_nanoseconds, self._scan(position, "ms"))) or all(
            map(int96.fits_nanoseconds, self._scan(position, "ms"), self._scan(position, "ns"))
        )

    def use_microseconds(self, position: int) -> None:
        """Changes the schema, or raises if that would change a time."""
        with naming(f"column {self._names[position]!r} of {self.path}"):
            for pair in zip(self._scan(position, "ms"), self._scan(position, "ns"), strict=True):
                int96.check_microseconds(*pair)
        self.int96_units[position] = "us"
        self.schema = self.schema.set(position, self._microsecond_schema.field(position))

    def _scan(self, position: int, unit: str) -> Iterator[pa.ChunkedArray]:
        for stretch in self._decode(range(len(self.rows)), [position], [], False, unit):
            yield stretch.columns[0]

    def coded(self, names: Collection[str]) -> list[str]:
        """Those of these string columns that the first row group has as a dictionary and codes."""
        texts = [
            field.name
            for field in self.schema
            if field.name in names and len(self.schema.get_all_field_indices(field.name)) == 1
            if has_kernels(field.type) and logical(field.type).kind is Kind.TEXT
        ]
        first = next((index for index, rows in enumerate(self.rows) if rows), None)
        if first is None:
            return []
        return [name for name in texts if self._is_coded(self.flat_leaves[name][0], first)]

    def _is_coded(self, leaf: int, group: int) -> bool:
        chunks = self.chunks(leaf, [group])
        if chunks is None or self.metadata.schema.column(leaf).physical_type != "BYTE_ARRAY":
            return False
        return bool(holds_codes(chunks)[0])

    def pieces(
        self, wanted: Sequence[int], types: Sequence[pa.DataType], within: range | None = None
    ) -> Iterator[Piece]:
        names = [self._names[index] for index in wanted]
        # Ordered categories come as codes unasked, and asking would drop their order.
        coded = [
            name
            for name, kind in zip(names, types, strict=True)
            if pa.types.is_dictionary(kind) and not kind.ordered
        ]
        within = range(len(self.rows)) if within is None else within
        chosen = slice(within.start, within.stop)
        for places, rows, nbytes in gathered(self.rows[chosen], self.sizes[chosen]):
            groups = within[places.start : places.stop]
            yield Piece(partial(self._read, groups, wanted, coded), rows, nbytes, groups)

    def _read(
        self, groups: range, wanted: Sequence[int], coded: list[str], at_once: bool
    ) -> Iterator[Stretch]:
        for stretch in self._naming_columns(groups, wanted, coded, at_once):
            if self.old_calendar:
                for position, column in zip(wanted, stretch.columns, strict=True):
                    with naming(f"column {self._names[position]!r} of {self.path}"):
                        self.old_calendar.check(column, holds_int96=position in self.int96_units)
            yield stretch

    def _naming_columns(
        self, groups: range, wanted: Sequence[int], coded: list[str], at_once: bool
    ) -> Iterator[Stretch]:
        """pyarrow does not say which column is damaged, so after an error each is read alone."""
        try:
            yield from self._preferring_codes(groups, wanted, coded, at_once)
        except InvalidValueError:
            for position in wanted if wanted[1:] else ():
                deque(self._preferring_codes(groups, [position], coded, False), 0)
            raise

    def _preferring_codes(
        self, groups: range, wanted: Sequence[int], coded: list[str], at_once: bool
    ) -> Iterator[Stretch]:
        """Reads the `coded` columns as dictionaries and codes, for as long as pyarrow can.

        It cannot where a writer went on in a delta encoding, or where a dictionary repeats a value.
        DuckDB's do, as they list every unused member of an ENUM as an empty string. pyarrow drops
        the repeats without renumbering the codes. The greatest code is then out of range, but only
        a whole row group is sure to hold that code.
        """
        if not at_once and self.writer.startswith("DuckDB"):
            coded = []
        rows = 0
        try:
            for stretch in self._in_units(groups, wanted, coded, at_once):
                yield stretch
                rows += stretch.length
        except InvalidValueError:
            if not coded:
                raise
            for columns, length in self._in_units(groups, wanted, [], at_once):
                skipped = min(rows, length)  # These rows were given before the error.
                rows -= skipped
                yield Stretch([column.slice(skipped) for column in columns], length - skipped)

    def _in_units(
        self, groups: range, wanted: Sequence[int], coded: list[str], at_once: bool
    ) -> Iterator[Stretch]:
        """pyarrow reads all INT96 columns in one unit, so two units take two readers."""
        coarse = [at for at in wanted if self.int96_units.get(at) == "us"]
        if not any(self.int96_units.get(at) == "ns" for at in wanted):
            yield from self._decode(groups, wanted, coded, at_once, "us")
        elif not coarse:
            yield from self._decode(groups, wanted, coded, at_once, "ns")
        else:
            others = [at for at in wanted if at not in coarse]
            # The two readers might cut a row group differently, so each is read whole.
            for group in (range(index, index + 1) for index in groups):
                (first,) = self._decode(group, coarse, [], True, "us")
                (second,) = self._decode(group, others, coded, True, "ns")
                found = dict(zip(coarse + others, [*first.columns, *second.columns], strict=True))
                yield Stretch([found[at] for at in wanted], first.length)

    def _decode(
        self, groups: range, wanted: Sequence[int], coded: list[str], at_once: bool, int96_unit: str
    ) -> Iterator[Stretch]:
        """Unlike a dataset's scanner, a file's reader gives numbers as one chunk."""
        options = {
            "metadata": self.metadata,
            "read_dictionary": coded,
            # This joins the ranges of neighbouring chunks, and fetches them all at once.
            "pre_buffer": at_once and self.path.store.is_remote,
            "page_checksum_verification": True,
            "coerce_int96_timestamp_unit": int96_unit,
        }
        names = [self._names[index] for index in wanted]
        # A name selects all the columns that have it.
        ranks = [self.schema.get_all_field_indices(self._names[i]).index(i) for i in wanted]
        distinct = list(dict.fromkeys(names))
        subject = f"column {names[0]!r} of {self.path}" if len(distinct) == 1 else self.path
        rows = 0
        with naming(subject, "Parquet"), self.path.open() as source:
            file = pq.ParquetFile(source, **options)
            if at_once:
                tables: Iterable[pa.Table] = [file.read_row_groups(groups, distinct)]
            else:
                batches = file.iter_batches(pieces.PIECE_ROWS, groups, distinct)
                tables = (pa.Table.from_batches([batch]) for batch in batches)
            for table in tables:
                rows += len(table)
                find = table.schema.get_all_field_indices
                if table.num_columns < len(names):
                    raise DamageError("its schema names a column that it does not hold")
                columns = [table[find(name)[rank]] for name, rank in zip(names, ranks, strict=True)]
                for name, data in zip(names, columns, strict=True):
                    if pa.types.is_dictionary(data.type):  # The reader does not check codes.
                        validate(data, f"column {name!r} of {self.path}")
                    if is_ordered(data.type) and data.null_count < len(data):
                        self._require_categories(groups, name)
                yield Stretch(columns, len(table))
            claimed = sum(self.rows[groups.start : groups.stop])
            if rows != claimed:
                raise DamageError(f"row groups that claim {claimed:,} rows hold {rows:,}")

    def _require_categories(self, groups: range, name: str) -> None:
        """Without a dictionary page, pyarrow would order the categories as it first met them."""
        leaf = self.flat_leaves[name][0]
        chunks = (self.metadata.row_group(group).column(leaf) for group in groups)
        if not all(chunk.has_dictionary_page for chunk in chunks if chunk.num_values):
            raise InvalidValueError(
                f"column {name!r} of {self.path} has ordered categories, but the file does not "
                "list their order: write it with use_dictionary=True, or as plain strings"
            )


def holds_codes(chunks: NDArray) -> NDArray:
    """A writer whose dictionary grew too large went on without it, and only sizes tell."""
    data_bytes = chunks["size"] - chunks["dictionary_bytes"]
    return (chunks["dictionary_bytes"] > 0) & (data_bytes <= _MOST_CODE_BYTES * chunks["values"])
