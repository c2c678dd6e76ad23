"""Arrow IPC files, which version 2 of Feather is too, and Arrow IPC streams.

Values are read and not mapped: a table may keep them, and must outlive a change to its file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from gpu_encodings.encodings.arrow.stretches import Stretch, of_batches
from gpu_encodings.io.damage import DamageError
from gpu_encodings.io.files import messages
from gpu_encodings.io.files.pieces import Piece, gathered, naming, validated
from gpu_encodings.io.storage.locations import Location

_FILE, _STREAM = "an Arrow IPC file", "an Arrow IPC stream"


def container_schema(path: Location) -> pa.Schema:
    """Of an IPC file, whose batches are not looked at."""
    with naming(path, _FILE), path.open_buffered() as source:
        messages.footer(source)
        return _schema(pa.ipc.open_file, source)


def _schema(reader: Callable[[pa.NativeFile], Any], source: pa.NativeFile) -> pa.Schema:
    try:
        return reader(source).schema
    except TypeError as error:
        raise _lost_categories(error) from error


def _lost_categories(error: Exception) -> DamageError:
    return DamageError(
        "pyarrow cannot rebuild a column's extension type, as for a pandas Categorical of "
        f"intervals: write its labels as strings ({error})"
    )


class IpcFile:
    """A stream, unless its `container_schema` is given."""

    def __init__(self, path: Location, container: pa.Schema | None = None) -> None:
        self.path, self._is_stream = path, container is None
        self._kind = _STREAM if self._is_stream else _FILE
        with naming(path, self._kind), path.open_buffered() as source:
            if container is None:
                found = list(messages.of_stream(source, str(path)))
                source.seek(0)
                self.schema = _schema(pa.ipc.open_stream, source)
            else:
                found, self.schema = list(messages.of_file(source)), container
            self._names = self.schema.names
        self._rows = [each.rows for each in found if each.rows is not None]
        self._sizes = [each.nbytes for each in found if each.rows is not None]
        self._dictionary_bytes = sum(each.nbytes for each in found if each.rows is None)

    def pieces(self, wanted: Sequence[int], types: Sequence[pa.DataType]) -> Iterator[Piece]:
        # A stream is read from its start. Each piece of a file reads the dictionaries again, and
        # so is made to outweigh them.
        least_bytes = sum(self._sizes) + 1 if self._is_stream else self._dictionary_bytes
        for batches, rows, nbytes in gathered(self._rows, self._sizes, least_bytes):
            yield Piece(partial(self._read, batches, wanted), rows, nbytes + self._dictionary_bytes)

    def _read(self, batches: range, wanted: Sequence[int], at_once: bool) -> Iterator[Stretch]:
        if not wanted:  # To pyarrow, no fields would mean all.
            yield Stretch([], sum(self._rows[batches.start : batches.stop]))
            return
        names = [self._names[index] for index in wanted]
        options = pa.ipc.IpcReadOptions(included_fields=list(wanted))
        # A stream is read in order, with a few small reads for each message.
        opened = self.path.open_buffered if self._is_stream else self.path.open
        with naming(self.path, self._kind), opened() as source:
            if self._is_stream:
                found = reader = pa.ipc.open_stream(source, options=options)
            else:
                reader = pa.ipc.open_file(source, options=options)
                found = map(reader.get_batch, batches)
            try:
                for stretch in of_batches(reader.schema, found):
                    yield validated(stretch, names, self.path)
            except pa.ArrowInvalid as error:
                # Before version 3.1, pandas gives such categories the type of their values.
                extensions = (getattr(kind, "extension_name", "") for kind in self.schema.types)
                if self._dictionary_bytes and "pandas.interval" in extensions:
                    raise _lost_categories(error) from error
                raise
