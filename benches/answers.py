"""Checks of a result against a peer's. Both are Arrow tables, and may have millions of rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa


class Tolerance(NamedTuple):
    """How far floats may differ. All other values must be equal."""

    relative: float
    absolute: float = 0


LAST_BITS = Tolerance(1e-14)  # As averages of exact sums do.
TOLERANCE = Tolerance(1e-9)  # Sums of floats differ with the order of their terms.
_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def assert_same_rows(found, expected, tolerance=LAST_BITS):
    """In the same order, whatever the columns are called."""
    assert found.shape == expected.shape
    for name, ours, theirs in zip(expected.schema.names, found, expected, strict=True):
        if pa.types.is_floating(theirs.type):
            assert ours.is_null().equals(theirs.is_null()), name
            np.testing.assert_allclose(ours.to_numpy(), theirs.to_numpy(), *tolerance, err_msg=name)
        else:
            assert ours.cast(theirs.type).equals(theirs), name


def assert_same_answer(found, expected, tolerance=TOLERANCE):
    """With the same names and types, and in any order, since rows may tie under `ORDER BY`."""
    assert found.schema.names == expected.schema.names
    assert found.schema.types == expected.schema.types
    assert_same_rows(_sorted(found), _sorted(expected), tolerance)


def by_position(table):
    """With columns named c0, c1 and so on. A result's own names may repeat, or need quotes."""
    return table.rename_columns([f"c{index}" for index in range(table.num_columns)])


def _sorted(table):
    """Floats come last among the keys, since they may be rounded otherwise."""
    # pyarrow cannot sort views.
    table = by_position(table)
    plain = (f.with_type(_WITHOUT_VIEWS.get(f.type, f.type)) for f in table.schema)
    table = table.cast(pa.schema(plain))
    fields = sorted(table.schema, key=lambda field: pa.types.is_floating(field.type))
    return table.sort_by([(field.name, "ascending") for field in fields])
