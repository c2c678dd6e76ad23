"""Reads Parquet with kernels, and shows that they did it."""

import random
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.io.files.parquet.files import ParquetFile


@contextmanager
def left_to_pyarrow():
    """Gives the names of the columns whose rows pyarrow is asked for within the block."""
    names, read = set(), ParquetFile._read

    def watched(file, groups, wanted, *rest):
        if any(file.rows):
            names.update(file.schema.names[position] for position in wanted)
        return read(file, groups, wanted, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ParquetFile, "_read", watched)
        yield names


def exact(data):
    """Something that is equal only if every bit is, as floats are not."""
    if not pa.types.is_floating(data.type):
        return data
    return data.combine_chunks().view(pa.type_for_alias(f"uint{data.type.bit_width}"))


def rows_of(table):
    """The CPU decodes the table, so that no kernel is compiled for each of its trees."""
    return table.to_device("cpu").to_arrow()


def assert_same(found, expected):
    assert found.schema.equals(expected.schema, check_metadata=True)
    for name, one, other in zip(found.column_names, found.columns, expected.columns, strict=True):
        assert exact(one).equals(exact(other)), name


def read(source, device, columns=None, by_pyarrow=(), **options):
    """Checks that the table has the rows, and the size, that it has when pyarrow decodes it."""
    with left_to_pyarrow() as names:
        table = ge.read(source, columns, device, **options)
    assert by_pyarrow is None or names == set(by_pyarrow)
    expected = ge.read(source, columns, "cpu", **options)
    found = rows_of(table)
    assert_same(found, expected.to_arrow())
    assert table.nbytes <= 1.01 * expected.nbytes
    return found


def outcome(path, device):
    try:
        return rows_of(ge.read(path, device=device))
    except ge.Error as error:
        return str(error)


def write(path, source, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(source), path, **options)
    return path


def encoded(encoding):
    """The options that make pyarrow write every column so."""
    if encoding == "RLE_DICTIONARY":
        return {}
    return {"use_dictionary": False, "column_encoding": encoding}


def mutations(path, seed, count, in_footer=False):
    """Damages the file anew before each item. Chunks start with headers, so those get extra."""
    data, rng, metadata = path.read_bytes(), random.Random(seed), pq.read_metadata(path)
    footer = len(data) - 8 - metadata.serialized_size
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    starts = [4, *(chunk.data_page_offset for chunk in chunks)]
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.choice([1, 1, 3])):
            anywhere, early = rng.randrange(4, footer), rng.choice(starts) + rng.randrange(50)
            position = rng.choice([anywhere, min(early, footer - 1)])
            if in_footer:
                position = rng.randrange(footer, len(data) - 8)
            changed[position] = rng.choice([0, 0x7F, 0xFF, data[position] ^ 1 << rng.randrange(8)])
        path.write_bytes(changed)
        yield
