"""Files of any formats as one table: the columns that they agree on, and their Hive keys."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.devices import CPU
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import value_type
from gpu_encodings.core.process.once import once
from gpu_encodings.core.process.threads import parallel_map
from gpu_encodings.encodings import Plain
from gpu_encodings.encodings.arrow import carried
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.execution import canonical
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from gpu_encodings.execution.loading.table_loader import load
from gpu_encodings.io import pandas_metadata
from gpu_encodings.io.files import hive
from gpu_encodings.io.files.common_types import common_field, with_large_offsets
from gpu_encodings.io.files.delta import Snapshot
from gpu_encodings.io.files.encoded import EncodedFile
from gpu_encodings.io.files.formats import open_file
from gpu_encodings.io.files.parquet.files import ParquetFile
from gpu_encodings.io.files.pieces import File, Piece, for_each, naming
from gpu_encodings.io.storage.locations import Location
from gpu_encodings.plan.inputs import find_column

# A column's name, and how many columns before it have that name too.
Label = tuple[str, int]
_NO_ROWS = np.empty(0, np.int64)


class Dataset:
    """Its `origin` is a table's log, which declares the columns, or else a folder.

    Names such as `year=2020` below that folder are columns. Those above it are columns only if
    they are asked for by name.
    """

    def __init__(
        self,
        paths: Sequence[Location],
        origin: Snapshot | str,
        columns: Sequence[str] | None,
        prefers_codes: bool = True,
    ) -> None:
        """Preferring codes reads a page of each string column. `with_codes` can do that later."""
        self.files = for_each(open_file, paths)
        self._positions = [_positions(file.schema.names) for file in self.files]
        self._deleted: dict[int, NDArray] = {}  # By file.
        self._stored_types: dict[Label, pa.DataType] = {}  # Where structs' fields were renamed.
        self.is_declared = isinstance(origin, Snapshot)
        if isinstance(origin, Snapshot):
            self._follow_log(origin, columns)
        else:
            self._follow_files(origin, columns)
        if prefers_codes:
            self._prefer_codes()
        metadata = None if self.is_declared else self.files[0].schema.metadata
        # Of the stretches, with Arrow's own encodings.
        self.schema = pa.schema(map(self._fields.get, self.labels), metadata)
        if len(self.files) > 1 and not self.is_declared:
            self._correct_pandas_metadata()

    def _follow_log(self, snapshot: Snapshot, columns: Sequence[str] | None) -> None:
        self.keys = {(name, 0): values for name, values in snapshot.keys.items()}
        self._deleted = snapshot.deleted
        labels = list(_positions(snapshot.schema.names))
        stored = dict(zip(labels, snapshot.stored, strict=True))
        # The log's value of a key counts, even if a file has the column.
        meant = {
            (field.name, 0): label for label, field in stored.items() if label not in self.keys
        }
        self._positions = [
            {meant[held]: at for held, at in positions.items() if held in meant}
            for positions in self._positions
        ]
        self._choose(labels, columns)
        self._fields = {label: snapshot.schema.field(label[0]) for label in self.labels}
        for label, field in self._fields.items():
            if label in self.keys:
                self._fields[label] = field.with_type(hive.run_type(self.keys[label]))
            elif stored[label].type != field.type:
                self._stored_types[label] = stored[label].type

    def _follow_files(self, root: str, columns: Sequence[str] | None) -> None:
        paths = [file.path for file in self.files]
        held = dict.fromkeys(label for positions in self._positions for label in positions)
        keys = hive.keys(paths, root)
        if any(name not in keys and (name, 0) not in held for name in columns or ()):
            keys = hive.keys(paths, "") | keys
        # A column that the files hold is read from them: its type was only guessed from the path.
        self.keys = {(name, 0): values for name, values in keys.items() if (name, 0) not in held}
        self._choose([*held, *self.keys], columns)
        self._refuse_unexplained_gaps(keys)
        self._fields = {label: self._field(label) for label in self.labels}

    def _choose(self, known: list[Label], columns: Sequence[str] | None) -> None:
        self.names = [name for name, _ in known]  # Of all columns, whether chosen or not.
        self.labels = known
        if columns is not None:
            self.labels = [(self.names[find_column(self.names, name)], 0) for name in columns]
        for label in self.labels:
            self._choose_int96_unit(label)

    def _refuse_unexplained_gaps(self, keys: Collection[str]) -> None:
        """A file may lack a column that was added later, to a file that has all of its others.

        Nulls would be wrong for a renamed column, for a file of another table, and for a column
        whose value a folder gives.
        """
        shapes: dict[frozenset[Label], int] = {}  # The first file with each set of columns.
        for index, positions in enumerate(self._positions):
            shapes.setdefault(frozenset(positions), index)
        for label in self.labels:
            holders = [shape for shape in shapes if label in shape]
            for shape in shapes if holders else ():
                if label in shape or (label[0] not in keys and any(shape < h for h in holders)):
                    continue
                pair = sorted([shapes[holders[0]], shapes[shape]])
                raise _disagreement(label[0], *(self._side(index, label) for index in pair))

    def _side(self, index: int, label: Label) -> tuple[File, pa.Field | None]:
        file, position = self.files[index], self._positions[index].get(label)
        return file, None if position is None else file.schema.field(position)

    @property
    def is_encoded(self) -> bool:
        """Whether a table of these files can keep their encodings."""
        return not self.is_declared and all(isinstance(each, EncodedFile) for each in self.files)

    @property
    def is_one_encoded_file(self) -> bool:
        return len(self.files) == 1 and self.is_encoded

    def stored(self, index: int) -> dict[Label, int]:
        """The columns to read from a file, with their rising positions in it."""
        return {label: at for label, at in self._positions[index].items() if label in self._fields}

    def pieces(self) -> Iterator[Piece]:
        for index, file in enumerate(self.files):
            stored = self.stored(index)
            types = [self._fields[label].type for label in stored]
            start = 0
            for piece in file.pieces(list(stored.values()), types):
                read = partial(self._read, index, list(stored), piece, start)
                if piece.rows is not None:
                    gone = self._gone(index, start, start + piece.rows)
                    start += piece.rows
                    piece = piece._replace(rows=piece.rows - len(gone))
                yield piece._replace(read=read, file=index)
            if len(self._gone(index, start, sys.maxsize)):
                raise InvalidValueError(f"the log deletes rows that {file.path} does not have")

    @once
    def deletes_rows(self) -> bool:
        return any(map(len, self._deleted.values()))

    def pieces_of(self, groups: Iterable[tuple[int, int]]) -> Iterator[Piece]:
        """Some row groups of Parquet files, none of whose rows are deleted.

        Each is its file's place and its own number. Neighbours are read together.
        """
        runs = groupby(enumerate(groups), lambda each: (each[1][0], each[1][1] - each[0]))
        for (index, _), run in runs:
            numbers = [number for _, (_, number) in run]
            file, stored = self.files[index], self.stored(index)
            assert isinstance(file, ParquetFile)
            types = [self._fields[label].type for label in stored]
            within = range(numbers[0], numbers[-1] + 1)
            for piece in file.pieces(list(stored.values()), types, within):
                read = partial(self._read, index, list(stored), piece, 0)
                yield piece._replace(read=read, file=index)

    def only(self, labels: Sequence[Label]) -> Dataset:
        """The same rows, with some of the chosen columns."""
        narrow = copy(self)
        narrow.labels = list(labels)
        narrow._fields = {label: self._fields[label] for label in labels}
        narrow.schema = pa.schema(narrow._fields.values())
        return narrow

    def _gone(self, index: int, start: int, stop: int) -> NDArray:
        """The deleted rows among those of a file, counted from `start`."""
        deleted = self._deleted.get(index, _NO_ROWS)
        return deleted[slice(*deleted.searchsorted([start, stop]))] - start

    def _read(
        self, index: int, stored: list[Label], piece: Piece, start: int, at_once: bool
    ) -> Iterator[Stretch]:
        for columns, length in piece.read(at_once):
            gone = self._gone(index, start, start + length)
            start, rows = start + length, length - len(gone)
            if rows == 0:
                continue
            found = {}
            for label, data in zip(stored, columns, strict=True):
                with naming(f"column {label[0]!r} of {self.files[index].path}"):
                    found[label] = self._typed(label, data)
            if len(gone):
                kept = np.ones(length, bool)
                kept[gone] = False
                found = {label: data.filter(kept) for label, data in found.items()}
            for label in self._fields.keys() & self.keys:
                found[label] = hive.run(self.keys[label].slice(index, 1), rows)
            for label in self._fields.keys() - found:
                found[label] = pa.chunked_array([carried.nulls(rows, self._fields[label].type)])
            yield Stretch([found[label] for label in self.labels], rows)

    def _typed(self, label: Label, data: pa.ChunkedArray) -> pa.ChunkedArray:
        kind = self._fields[label].type
        if label not in self._stored_types:
            return _converted(data, kind)
        # A cast matches a struct's fields by name, and a view by position.
        chunks = _converted(data, self._stored_types[label]).chunks
        return pa.chunked_array([chunk.view(kind) for chunk in chunks], kind)

    def _choose_int96_unit(self, label: Label) -> None:
        """Nanoseconds, unless a time in some file lies outside their range."""
        columns = [
            (file, at[label])
            for file, at in zip(self.files, self._positions, strict=True)
            if isinstance(file, ParquetFile) and at.get(label) in file.int96_units
        ]
        if not all(parallel_map(lambda each: each[0].fits_nanoseconds(each[1]), columns)):
            parallel_map(lambda each: each[0].use_microseconds(each[1]), columns)

    def _field(self, label: Label) -> pa.Field:
        if label in self.keys:
            return pa.field(label[0], hive.run_type(self.keys[label]))
        sides = (self._side(index, label) for index in range(len(self.files)))
        held = [(file, field) for file, field in sides if field is not None]
        # pandas gives the null type to a column that has no value in some file.
        lead = next((side for side in held if side[1].type != pa.null()), held[0])
        field = lead[1]
        for file, other in held:
            if other.equals(field, check_metadata=True):
                continue  # Most files agree, and merging is much of the time to open many.
            if (both := common_field(field, other)) is None:
                raise _disagreement(label[0], lead, (file, other))
            field = both
        return field.with_nullable(field.nullable or len(held) < len(self.files))

    def _correct_pandas_metadata(self) -> None:
        """The first file's entry labels only its own rows, and names only its own types."""
        first = self.files[0].schema
        retyped = {
            label[0]
            for label, at in self.stored(0).items()
            if with_large_offsets(value_type(first.field(at).type))
            != with_large_offsets(value_type(self._fields[label].type))
        }
        self.schema = pandas_metadata.without_dtypes(pandas_metadata.moved(self.schema), retyped)

    def with_codes(self) -> Dataset:
        coded = self.only(self.labels)
        coded._prefer_codes()
        return coded.only(self.labels)

    def _prefer_codes(self) -> None:
        """Parquet can give any strings as a dictionary and codes, and the first file decides."""
        files = [file for file in self.files if isinstance(file, ParquetFile)]
        if not files or len(files) < len(self.files):
            return
        held = files[0].schema.names
        labels = {held[at]: label for label, at in self.stored(0).items()}
        for label in (labels[name] for name in files[0].coded(labels)):
            field = self._fields[label]
            others = (self._side(index, label)[1] for index in range(len(files)))
            if all(other is None or other.type == field.type for other in others):
                self._fields[label] = field.with_type(pa.dictionary(pa.int32(), field.type))


def _positions(names: Sequence[str]) -> dict[Label, int]:
    seen, positions = Counter[str](), {}
    for position, name in enumerate(names):
        positions[name, seen[name]] = position
        seen[name] += 1
    return positions


def _disagreement(name: str, *sides: tuple[File, pa.Field | None]) -> InvalidValueError:
    one, other = (f"{'missing' if f is None else f.type} in {file.path}" for file, f in sides)
    return InvalidValueError(
        f"column {name!r} is {one} but {other}: read them separately, or leave it out of columns"
    )


def _converted(data: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if data.type == kind:
        return data
    if data.type == pa.null():
        return pa.chunked_array([carried.nulls(len(data), kind)])
    if pa.types.is_dictionary(kind):
        # pyarrow cannot make a dictionary of views.
        is_coded = pa.types.is_dictionary(data.type)
        return (
            data if is_coded else data.cast(with_large_offsets(data.type)).dictionary_encode()
        ).cast(kind)
    if value_type(data.type) != data.type:
        data = _decoded(data)
    return data.cast(kind)


def _decoded(data: pa.ChunkedArray) -> pa.ChunkedArray:
    """The loader reads every one of Arrow's encodings of every type, which pyarrow cannot."""
    loader = ColumnLoader("the column", data.type, Plain, CPU)
    (column,), _ = load([loader], [Stretch([data], len(data))], len(data))
    return canonical.to_arrow(column, CPU)
