"""Reads a column chunk's statistics from the bytes of a Parquet footer.

Asked for damaged statistics, pyarrow aborts the process. `footers.py` finds where they are,
and explains their form.
"""

from __future__ import annotations

_KINDS = _TRUE, _FALSE, _I64, _BINARY = 1, 2, 6, 8
_OLD_MAX, _OLD_MIN, _NULLS, _MAX, _MIN = 1, 2, 3, 5, 6

# The least and greatest values as the writer stored them, both or neither, and the count of nulls.
Claim = tuple[bytes | None, bytes | None, int | None]


def claim(footer: bytes, position: int, is_signed: bool) -> Claim:
    """Raises `ValueError` or `IndexError` if they are malformed. Zero is the position of none.

    The format's first fields for bounds are in signed order, so only such a column uses them.
    """
    values, nulls = _fields(footer, position) if position else ({}, None)
    low, high = values.get(_MIN), values.get(_MAX)
    if is_signed and low is None:
        low, high = values.get(_OLD_MIN), values.get(_OLD_MAX)
    return (None, None, nulls) if low is None or high is None else (low, high, nulls)


def _fields(footer: bytes, at: int) -> tuple[dict[int, bytes], int | None]:
    """The binary fields of the statistics that start there, and their count of nulls."""
    values, nulls, field = {}, None, 0
    while header := footer[at]:
        field, kind, at = field + (header >> 4), header & 15, at + 1
        if header < 16 or kind not in _KINDS:
            raise ValueError("statistics have a field of an unknown kind")
        if kind > _FALSE:
            # Nearly every number is one byte, and a call would double the time.
            number, at = (footer[at], at + 1) if footer[at] < 0x80 else _varint(footer, at)
            if kind == _BINARY:
                values[field], at = footer[at : at + number], at + number
            elif field == _NULLS and number % 2 == 0:  # An odd number is a negative one.
                nulls = number // 2
    return values, nulls


def _varint(data: bytes, start: int) -> tuple[int, int]:
    number = 0
    for at in range(start, start + 10):
        number |= (data[at] & 0x7F) << 7 * (at - start)
        if data[at] < 0x80:
            return number, at + 1
    raise ValueError("a number is too long")
