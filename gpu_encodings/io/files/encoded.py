"""Saved tables and Vortex files, whose columns are encoded already."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Protocol

import pyarrow as pa

from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.core.columns import AnyColumn
from gpu_encodings.encodings.arrow.stretches import Stretch
from gpu_encodings.execution import canonical
from gpu_encodings.io.files import pieces
from gpu_encodings.io.files.pieces import Piece
from gpu_encodings.io.storage.locations import Location


class Format(Protocol):
    """A module, whose errors name the file."""

    def schema(self, path: Location) -> pa.Schema: ...
    def read(
        self, path: Location, wanted: Sequence[int], backend: Backend
    ) -> tuple[list[AnyColumn], int]: ...


class EncodedFile:
    def __init__(self, path: Location, module: Format) -> None:
        self.path = path
        self.schema = module.schema(path)
        self._module = module

    def columns(self, wanted: Sequence[int], backend: Backend) -> tuple[list[AnyColumn], int]:
        return self._module.read(self.path, wanted, backend)

    def pieces(self, wanted: Sequence[int], types: Sequence[pa.DataType]) -> Iterator[Piece]:
        """For a file among those of other formats, or among several that one query scans."""
        yield Piece(partial(self._decode, wanted), None, 0)

    def _decode(self, wanted: Sequence[int], at_once: bool) -> Iterator[Stretch]:
        columns, length = self.columns(wanted, CPU)
        for start in range(0, length, pieces.PIECE_ROWS):
            rows = min(pieces.PIECE_ROWS, length - start)
            yield Stretch([canonical.to_arrow(c.slice(start, rows), CPU) for c in columns], rows)
