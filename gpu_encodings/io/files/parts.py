"""A dataset as the parts that a scan may read or skip, and what is known of each unread.

A part is a row group of Parquet. In other files, or if a log deletes rows, it is a piece.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.backends.devices import CPU
from gpu_encodings.core.dtypes import TEXT, NDArray
from gpu_encodings.core.logical_types import has_kernels, is_ordered, logical, value_type
from gpu_encodings.execution.scans.sources import Extremes
from gpu_encodings.io.files.datasets import Dataset, Label
from gpu_encodings.io.files.encoded import EncodedFile
from gpu_encodings.io.files.parquet.files import ParquetFile
from gpu_encodings.io.files.parquet.statistics import Statistics, statistics
from gpu_encodings.io.files.pieces import Piece

# For each row of a column whose values have no one size: an offset or a code, and some to spare.
_VARIABLE_BYTES = 8


class Parts:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._types = dict(zip(dataset.labels, map(value_type, dataset.schema.types), strict=True))
        self.are_row_groups = not dataset.deletes_rows and all(
            isinstance(file, ParquetFile) for file in dataset.files
        )
        table = np.array(list(self._listed()), np.int64).reshape(-1, 4)
        # `_numbers` are of row groups in their files, or of pieces in the dataset.
        self.files, self._numbers, self.rows, self._sizes = table.T

    def _listed(self) -> Iterator[tuple[int, int, int, int]]:
        for number, piece in enumerate(self._dataset.only([]).pieces()):
            file = self._dataset.files[piece.file]
            if isinstance(file, EncodedFile):
                rows = file.columns([], CPU)[1]
                yield piece.file, number, rows, file.path.version().size
            elif isinstance(file, ParquetFile) and self.are_row_groups:
                for group in piece.groups:
                    yield piece.file, group, file.rows[group], file.sizes[group]
            else:
                yield piece.file, number, piece.rows or 0, piece.nbytes

    def nbytes(self, labels: Sequence[Label]) -> NDArray:
        """Strings and nested values are taken to be all that a part holds."""
        kinds = [self._types[label] for label in labels]
        dtypes = (logical(kind).dtype for kind in kinds if has_kernels(kind))
        widths = [dtype.size for dtype in dtypes if dtype is not TEXT]
        others = len(kinds) - len(widths)
        fixed = self.rows * float(sum(widths) + others * _VARIABLE_BYTES)
        return fixed + np.maximum(self._sizes, 0) * bool(others)

    def pieces(self, narrow: Dataset, parts: NDArray) -> Iterator[Piece]:
        """Those parts of a dataset that has the same files, and fewer columns."""
        files, numbers = self.files[parts].tolist(), self._numbers[parts].tolist()
        if self.are_row_groups:
            return narrow.pieces_of(zip(files, numbers, strict=True))
        return map(list(narrow.pieces()).__getitem__, numbers)

    def extremes(self, label: Label, parts: NDArray) -> Extremes | None:
        kind = self._types[label]
        if not has_kernels(kind) or is_ordered(kind) or len(parts) == 0:
            return None
        files = self.files[parts]
        if label in self._dataset.keys:
            values = self._dataset.keys[label].take(files)
            return Extremes(values, values, values.is_null(), values.is_valid())
        if not self.are_row_groups:
            return None
        kind = pa.large_binary() if logical(kind).dtype is TEXT else kind
        by_file = np.split(parts, np.flatnonzero(np.diff(files)) + 1)
        narrow = self._dataset.only([label])
        found = [self._statistics(narrow, own, kind) for own in by_file]
        low, high, nulls = map(pa.concat_arrays, zip(*found, strict=True))
        return Extremes(low, high, pc.not_equal(nulls, 0), pc.not_equal(nulls, self.rows[parts]))

    def _statistics(self, narrow: Dataset, parts: NDArray, kind: pa.DataType) -> Statistics:
        """Of a dataset's one column, in parts of one file."""
        index, unknown = int(self.files[parts[0]]), pa.nulls(len(parts), kind)
        file, stored = narrow.files[index], narrow.stored(index)
        assert isinstance(file, ParquetFile)
        if not stored:
            return Statistics(unknown, unknown, pa.array(self.rows[parts]))
        (position,) = stored.values()
        found = statistics(file, position, self._numbers[parts].tolist())
        try:
            if found is not None:
                return Statistics(found.low.cast(kind), found.high.cast(kind), found.nulls)
        except pa.ArrowException:
            pass  # A bound need not be a value, so it need not fit the type of the other files.
        return Statistics(unknown, unknown, pa.nulls(len(parts), pa.int64()))
