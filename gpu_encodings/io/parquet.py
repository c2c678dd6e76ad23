"""Reads Parquet files in order, with several row groups being decoded at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from gpu_encodings.arrow.stretches import Stretch
from gpu_encodings.errors import InvalidValueError
from gpu_encodings.logical import Kind, has_kernels, logical
from gpu_encodings.plan.scopes import find_column
from gpu_encodings.threads import thread_count

# Row groups are read in pieces of about this many rows, and at most this much is read ahead.
PIECE_ROWS = 1 << 20
AHEAD_ROWS = 1 << 23
AHEAD_BYTES = 1 << 30
# Data pages with more bytes than this for each row hold strings, not only codes.
_MOST_CODE_BYTES = 3


class Source(NamedTuple):
    schema: pa.Schema  # Of the stretches.
    stretches: Iterator[Stretch]
    rows: int | None


def open_files(files: list[str], root: str, columns: Sequence[str] | None) -> Source:
    """Names such as `year=2020` below the folder `root` are columns."""
    with _naming(files[0] if len(files) == 1 else f"{len(files)} files from {files[0]}"):
        dataset = _open(files, root)
        whole = dataset.schema
        names = whole.names if columns is None else list(columns)
        wanted = [find_column(whole.names, name) for name in names]
        fragments = list(dataset.get_fragments())
        _check_schemas(fragments, names if columns is not None else None)
        coded = _coded(fragments[0], [whole.field(index) for index in wanted])
        for field in coded:
            as_codes = field.with_type(pa.dictionary(pa.int32(), field.type))
            whole = whole.set(whole.get_field_index(field.name), as_codes)
        pieces = [piece for fragment in fragments for piece in _pieces(fragment)]
    schema = pa.schema([whole.field(index) for index in wanted], whole.metadata)
    return Source(schema, _stretches(pieces, schema), sum(piece.rows for piece in pieces))


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InvalidValueError(f"cannot read {path} as Parquet: {error}") from error


def _open(files: list[str], root: str) -> ds.Dataset:
    options = ds.FileSystemFactoryOptions(root, ds.HivePartitioning.discover())
    factory = ds.FileSystemDatasetFactory(LocalFileSystem(), files, ds.ParquetFileFormat(), options)
    stored, *_, from_paths = factory.inspect_schemas()
    # A column that the files hold is read from them: its type was only guessed from the path.
    keys = [key for key in from_paths if key.name not in stored.names]
    schema = pa.schema([*stored, *keys], stored.metadata)
    partitioning = ds.HivePartitioning(pa.schema(keys))
    return ds.dataset(files, schema, "parquet", partitioning=partitioning, partition_base_dir=root)


def _check_schemas(fragments: Sequence[ds.Fragment], names: Sequence[str] | None) -> None:
    """Left alone, pyarrow would fit every file to the first one's schema without a word."""
    first, *others = [{f.name: f.type for f in each.physical_schema} for each in fragments]
    for fragment, types in zip(fragments[1:], others, strict=True):
        for name in first | types if names is None else names:
            if first.get(name) != types.get(name):
                raise InvalidValueError(
                    f"column {name!r} is {first.get(name, 'missing')} in {fragments[0].path} but "
                    f"{types.get(name, 'missing')} in {fragment.path}: read them separately"
                )


def _coded(fragment: ds.ParquetFileFragment, fields: Sequence[pa.Field]) -> list[pa.Field]:
    """The string columns that the first row group holds as a dictionary and codes."""
    if fragment.metadata.num_row_groups == 0:
        return []
    group, coded = fragment.metadata.row_group(0), set()
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY":
            dictionary_bytes = chunk.data_page_offset - chunk.dictionary_page_offset
            # A writer whose dictionary grew too large went on without it, and only sizes tell.
            data_bytes = chunk.total_compressed_size - dictionary_bytes
            if data_bytes <= _MOST_CODE_BYTES * chunk.num_values:
                coded.add(chunk.path_in_schema)
    texts = {f.name: f for f in fields if has_kernels(f.type) and logical(f.type).kind is Kind.TEXT}
    return [field for name, field in texts.items() if name in coded]


class _Piece(NamedTuple):
    """Neighbouring row groups of one file."""

    fragment: ds.ParquetFileFragment
    groups: list[int]
    rows: int
    nbytes: int  # Of all columns, once decompressed.


def _pieces(fragment: ds.ParquetFileFragment) -> Iterator[_Piece]:
    groups, rows, nbytes, metadata = [], 0, 0, fragment.metadata
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        groups.append(index)
        rows, nbytes = rows + group.num_rows, nbytes + group.total_byte_size
        is_full = rows >= PIECE_ROWS or nbytes >= AHEAD_BYTES * PIECE_ROWS / AHEAD_ROWS
        if is_full or index == metadata.num_row_groups - 1:
            yield _Piece(fragment, groups, rows, nbytes)
            groups, rows, nbytes = [], 0, 0


def _stretches(pieces: Sequence[_Piece], schema: pa.Schema) -> Iterator[Stretch]:
    ahead: deque[tuple[Future[list[Stretch]], float]] = deque()
    pool = ThreadPoolExecutor(thread_count())
    try:
        for piece in pieces:
            share = max(piece.rows / AHEAD_ROWS, piece.nbytes / AHEAD_BYTES, 1 / 64)
            while ahead and share + sum(each for _, each in ahead) > 1:
                yield from ahead.popleft()[0].result()
            if share > 1:
                yield from _read(piece, schema, at_once=False)
            else:
                ahead.append((pool.submit(lambda each: [*_read(each, schema)], piece), share))
        while ahead:
            yield from ahead.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)


def _read(piece: _Piece, schema: pa.Schema, at_once: bool = True) -> Iterator[Stretch]:
    """Unlike a dataset's scanner, a file's reader gives numbers as one chunk."""
    fragment = piece.fragment
    stored = set(fragment.physical_schema.names)
    names = [name for name in schema.names if name in stored]
    coded = [f.name for f in schema if pa.types.is_dictionary(f.type) and f.name in stored]
    keys = ds.get_partition_keys(fragment.partition_expression)

    def column(table: pa.Table, field: pa.Field) -> pa.ChunkedArray:
        if field.name not in stored:
            return pa.chunked_array(
                [pa.repeat(pa.scalar(keys.get(field.name), field.type), len(table))]
            )
        data = table[field.name]
        return data if data.type == field.type else data.cast(field.type)

    options = {"metadata": fragment.metadata, "read_dictionary": coded, "pre_buffer": False}
    with _naming(fragment.path), pq.ParquetFile(fragment.path, **options) as file:
        if at_once:
            tables: Iterable[pa.Table] = [file.read_row_groups(piece.groups, names)]
        else:
            batches = file.iter_batches(PIECE_ROWS, piece.groups, names)
            tables = (pa.Table.from_batches([batch]) for batch in batches)
        for table in tables:
            yield Stretch([column(table, field) for field in schema], len(table))
