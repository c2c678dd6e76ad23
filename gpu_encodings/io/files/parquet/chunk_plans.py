"""Decides which Parquet columns kernels decode, and lists their chunks from the footers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_encodings.backends.gpu.parquet.decompress import CODECS, host_codecs
from gpu_encodings.backends.gpu.parquet.gather import Target
from gpu_encodings.backends.gpu.parquet.pages import DESCRIPTION, Physical
from gpu_encodings.backends.gpu.parquet.records import Form
from gpu_encodings.backends.gpu.parquet.unpack import EXTENT_BYTES, Encoding
from gpu_encodings.core.dtypes import I64, I128, TEXT, NDArray
from gpu_encodings.core.logical_types import Kind, has_kernels, is_ordered, logical, value_type
from gpu_encodings.io.files.common_types import common_type, with_large_offsets
from gpu_encodings.io.files.datasets import Dataset, Label
from gpu_encodings.io.files.parquet.files import ParquetFile, holds_codes
from gpu_encodings.io.files.pieces import Piece

# A row group is decoded whole. Past this much device memory, pyarrow streams its largest columns.
MOST_GROUP_BYTES = 3 << 28

_KNOWN = sum(1 << encoding for encoding in Encoding)
_DELTAS_OR_SPLIT = sum(1 << each for each in Encoding if each.name.startswith(("DELTA", "BYTE")))
_PHYSICAL = {
    "BOOLEAN": (Physical.BOOLEAN, 1),
    "INT32": (Physical.INTEGER, 4),
    "INT64": (Physical.INTEGER, 8),
    "INT96": (Physical.OTHER_NUMBER, 12),
    "FLOAT": (Physical.OTHER_NUMBER, 4),
    "DOUBLE": (Physical.OTHER_NUMBER, 8),
    "BYTE_ARRAY": (Physical.BYTES, 0),
    "FIXED_LEN_BYTE_ARRAY": (Physical.FIXED_BYTES, 0),
}
_LONGEST_STRING = 2**31 - 1
# Before version 1.2.9, parquet-mr left the header of a dictionary out of its chunk's size.
_UNCOUNTED_BYTES = 100
# Before Arrow 3, its version 2 pages were compressed even if they said otherwise.
_ALWAYS_COMPRESSES = re.compile(r"parquet-cpp(-arrow)? version [012]\.")


class Group(NamedTuple):
    """A row group that has rows."""

    file: int
    number: int
    rows: int


class Plan(NamedTuple):
    targets: dict[Label, Target]  # The columns that kernels decode.
    reasons: dict[Label, str]  # Why pyarrow decodes each of the others that some file holds.
    groups: list[Group]
    # By column and then by group. `rows` is zero where a file lacks the column.
    chunks: NDArray
    work_bytes: NDArray  # About the device memory that each group takes while it is decoded.


class _Leaf(NamedTuple):
    """A flat column of one file. After `number`, these are the last fields of `DESCRIPTION`."""

    number: int
    always_compresses: bool
    is_optional: bool
    physical: Physical
    form: Form
    least: int
    most: int


class _Unsuited(Exception):
    """Says why a column is left to pyarrow."""


def plan(dataset: Dataset, pieces: Iterable[Piece]) -> Plan | None:
    """How a GPU reads these pieces, if the dataset's files are all Parquet."""
    files = [file for file in dataset.files if isinstance(file, ParquetFile)]
    if len(files) < len(dataset.files):
        return None
    groups = [
        Group(piece.file, number, rows)
        for piece in pieces
        for number in piece.groups
        if (rows := files[piece.file].rows[number])
    ]
    types = dict(zip(dataset.labels, dataset.schema.types, strict=True))
    reasons: dict[Label, str] = {}
    tables: dict[Label, NDArray] = defaultdict(lambda: np.zeros(len(groups), DESCRIPTION))
    needs: dict[Label, NDArray] = defaultdict(lambda: np.zeros(len(groups)))
    places = slice(0, 0)
    for index, own in groupby(groups, lambda group: group.file):
        numbers = [group.number for group in own]
        places = slice(places.stop, places.stop + len(numbers))
        for label, position in dataset.stored(index).items():
            try:
                if dataset.deletes_rows:
                    raise _Unsuited("the table's log deletes some rows")
                leaf = _leaf(files[index], position, types[label])
                chunks = _chunks(files[index], leaf, numbers)
            except _Unsuited as reason:
                reasons.setdefault(label, str(reason))
            else:
                tables[label][places] = _described(chunks, leaf, files[index].size)
                needs[label][places] = _work_bytes(chunks, leaf)

    for label in _oversized({label: needs[label] for label in needs if label not in reasons}):
        reasons[label] = "a row group is too large to decode at once"
    decoded = [label for label in types if label in tables and label not in reasons]
    # A row takes a byte of validity, even in a file that lacks the column.
    least = [group.rows for group in groups]
    return Plan(
        targets={label: _target(types[label], tables[label]) for label in decoded},
        reasons=reasons,
        groups=groups,
        chunks=np.array([tables[label] for label in decoded], DESCRIPTION),
        work_bytes=np.sum([np.maximum(needs[label], least) for label in decoded], axis=0),
    )


def decoders(dataset: Dataset, pieces: Iterable[Piece]) -> list[str]:
    """Which way each column of Parquet files goes on a GPU."""
    if (found := plan(dataset, pieces)) is None:
        return []
    decoded = ", ".join(name for name, _ in found.targets)
    lines = [f"kernels decode {decoded}"] if found.targets else []
    by_codec: dict[str, list[str]] = {}
    for (name, _), chunks in zip(found.targets, found.chunks, strict=True):
        for codec in host_codecs(chunks):
            by_codec.setdefault(codec, []).append(name)
    for codec, own in by_codec.items():
        lines.append(f"pyarrow first decompresses {', '.join(own)} ({codec})")
    by_reason: dict[str, list[str]] = {}
    for (name, _), reason in found.reasons.items():
        by_reason.setdefault(reason, []).append(name)
    return lines + [f"pyarrow decodes {', '.join(own)} ({why})" for why, own in by_reason.items()]


def _chunks(file: ParquetFile, leaf: _Leaf, groups: list[int]) -> NDArray:
    chunks = file.chunks(leaf.number, groups)
    if chunks is None:
        raise _Unsuited(f"the footer of {file.path} is unusual, damaged or encrypted")
    if not CODECS.keys() >= set(chunks["codec"].tolist()):
        raise _Unsuited("Hadoop's LZ4, or an unknown codec")
    if (chunks["encodings"] & ~_KNOWN).any():
        raise _Unsuited("an encoding that kernels do not know")
    return chunks


def _described(chunks: NDArray, leaf: _Leaf, file_size: int) -> NDArray:
    table = np.zeros(len(chunks), DESCRIPTION)
    table["rows"] = chunks["values"]
    table["size"] = np.minimum(chunks["size"] + _UNCOUNTED_BYTES, file_size - chunks["start"])
    for name in ("start", "claimed", "codec"):
        table[name] = chunks[name]
    for name, value in zip(leaf._fields[1:], leaf[1:], strict=True):
        table[name] = value
    return table


def _work_bytes(chunks: NDArray, leaf: _Leaf) -> NDArray:
    """Its pages as stored and decompressed, and the items that they are unpacked to."""
    stored = chunks["dictionary_bytes"]
    code_bytes = 1 + (stored > 1 << 9) + 2 * (stored > 1 << 17)
    if leaf.physical is Physical.BYTES:
        item_bytes = np.where(holds_codes(chunks), code_bytes, EXTENT_BYTES)
    else:
        is_rewritten = chunks["encodings"] & _DELTAS_OR_SPLIT != 0
        item_bytes = np.where(is_rewritten, leaf.least, code_bytes)
    pages = chunks["size"] + np.maximum(chunks["claimed"], chunks["size"])
    found: NDArray = pages + chunks["values"].astype(float) * item_bytes
    return found


def _oversized(needs: dict[Label, NDArray]) -> list[Label]:
    """The columns without which every row group is small enough."""
    total, dropped = np.zeros(1), []
    for label in sorted(needs, key=lambda each: needs[each].max()):
        if (total + needs[label]).max() <= MOST_GROUP_BYTES:
            total = total + needs[label]
        else:
            dropped.append(label)
    return dropped


def _leaf(file: ParquetFile, position: int, wanted: pa.DataType) -> _Leaf:
    held, wanted = value_type(file.schema.field(position).type), value_type(wanted)
    if held.num_fields:
        raise _Unsuited("nested")
    if is_ordered(wanted):
        raise _Unsuited("ordered categories")
    if not (has_kernels(held) and has_kernels(wanted)):
        raise _Unsuited(f"no kernels for {wanted if has_kernels(held) else held}")
    kind, dtype = logical(held).kind, logical(held).dtype
    if held != wanted and not _only_widens(held, wanted):
        raise _Unsuited(f"{held} in {file.path}")
    if file.old_calendar and kind in (Kind.INSTANT, Kind.ZONED):
        raise _Unsuited("Spark's old calendar")
    stored_name = file.schema.field(position).name
    namesakes = file.schema.get_all_field_indices(stored_name)
    numbers = file.flat_leaves.get(stored_name, [])
    if len(numbers) != len(namesakes):
        raise _Unsuited("a nested column has the same name")
    number = numbers[namesakes.index(position)]
    column = file.metadata.schema.column(number)

    physical, width = _PHYSICAL[column.physical_type]
    least = most = column.length if physical is Physical.FIXED_BYTES else width
    is_bytes = physical in (Physical.BYTES, Physical.FIXED_BYTES)
    if kind is Kind.TEXT:
        form, most = Form.VIEW, most or _LONGEST_STRING
        is_known = is_bytes
    elif kind is Kind.DECIMAL:
        form = Form.SIGNED_BIG if is_bytes else Form.SIGNED_LITTLE
        least, most = least or 1, most or dtype.size
        is_known = most <= dtype.size
    elif column.physical_type == "INT96":
        form = Form.INT96_NANOS if held.unit == "ns" else Form.INT96_MICROS
        is_known = held.unit == file.int96_units.get(position)
    else:
        form = Form.SIGNED_LITTLE if dtype.low < 0 else Form.UNSIGNED_LITTLE
        is_known = most == dtype.size or (kind is Kind.INTEGER and most > dtype.size)
    if not is_known or column.max_repetition_level or column.max_definition_level > 1:
        raise _Unsuited(f"{file.path} stores {held} as {column.physical_type}")
    always_compresses = bool(_ALWAYS_COMPRESSES.match(file.writer))
    is_optional = column.max_definition_level == 1
    return _Leaf(number, always_compresses, is_optional, physical, form, least, most)


def _only_widens(held: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether a cast would change and check nothing. A table's log may declare any type."""
    if logical(held).kind not in (Kind.INTEGER, Kind.DECIMAL, Kind.TEXT):
        return False
    return bool(common_type(held, wanted) == with_large_offsets(wanted))


def _target(given: pa.DataType, chunks: NDArray) -> Target:
    kind = value_type(given)
    dtype = logical(kind).dtype
    # Encoders give the same bytes for a decimal whichever type it comes in, but sooner for this.
    if dtype is I128 and chunks["most"].max() <= I64.size:
        dtype = I64
    null_bytes = kind.byte_width if pa.types.is_fixed_size_binary(kind) else 0
    return Target(dtype, dtype is TEXT and pa.types.is_dictionary(given), null_bytes)
