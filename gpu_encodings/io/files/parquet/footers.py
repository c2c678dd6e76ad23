"""Lists the column chunks that a Parquet footer describes, from its bytes.

pyarrow has parsed the footer already. But it takes longer to hand over each chunk than a GPU takes
to decode it, and asked about a damaged one it aborts the process. So a search finds where the
chunks' descriptions begin, and NumPy reads them all in step.

They are in Thrift's compact form. A field starts with a byte: how far its number lies after that of
the field before, and then its kind. A list starts with its length and its items' kind.
"""

from __future__ import annotations

import numpy as np

from gpu_encodings.core.dtypes import NDArray

CHUNK = np.dtype(
    [
        ("encodings", np.int64),  # A bit for each that its pages use.
        ("codec", np.int64),
        ("values", np.int64),  # With nulls.
        ("claimed", np.int64),  # Its bytes once decompressed.
        ("size", np.int64),
        ("start", np.int64),  # Of its first page in the file. It is negative if it was not found.
        ("dictionary_bytes", np.int64),  # Of its dictionary page, as stored.
        ("statistics", np.int64),  # Where their fields begin in the footer, or zero.
    ]
)

_I32, _I64, _LIST, _STRUCT = 5, 6, 9, 12
_NEXT = 1 << 4  # Starts a field whose number follows that of the one before.
# The fields of a description that follow its type, its encodings and its path, by number.
_CODEC, _VALUES, _CLAIMED, _SIZE, _LABELS, _DATA, _INDEX, _DICTIONARY, _STATISTICS = range(4, 13)
_KINDS = {_CODEC: _I32, _LABELS: _LIST}


class _Cursors:
    """Positions in a footer that move together. One that leaves it reads zeros."""

    def __init__(self, footer: bytes, positions: NDArray) -> None:
        self.positions, self._end = positions, len(footer)
        # For each position, the eight bytes that start there.
        self._words: NDArray = np.ndarray(self._end + 1, "<i8", footer + bytes(8), strides=(1,))

    def _peek(self) -> NDArray:
        return self._words[np.minimum(self.positions, self._end)]

    def byte(self, where: NDArray | bool = True) -> NDArray:
        found = self._peek() & 255
        self.positions += where
        return found * where

    def accept(self, byte: NDArray | int) -> NDArray:
        """Steps over that byte wherever it comes next."""
        is_next: NDArray = self._peek() & 255 == byte
        self.positions += is_next
        return is_next

    def varint(self, where: NDArray) -> NDArray:
        """Seven bits to a byte, and the last byte lacks its top bit. No file needs over eight."""
        words: NDArray = self._peek().view(np.uint64)
        lasts = ~words & 0x8080808080808080
        own = lasts ^ (lasts - 1)
        self.positions += np.bitwise_count(own) // 8 * where
        words &= own
        # The gaps close between bytes, then between their pairs, then between those pairs.
        words = words & 0x007F007F007F007F | (words & 0x7F007F007F007F00) >> 1
        words = words & 0x00003FFF00003FFF | (words & 0x3FFF00003FFF0000) >> 2
        words = words & 0x000000000FFFFFFF | (words & 0x0FFFFFFF00000000) >> 4
        return words.view(np.int64) * where


def listed(footer: bytes, groups: int, leaves: int) -> NDArray | None:
    """By row group and then by leaf. None unless exactly one is found for each."""
    data = np.frombuffer(footer, np.uint8)
    # A description opens with its type, which takes a byte, and then with a list.
    opens = (data[:-2] == _NEXT | _I32) & (data[2:] == _NEXT | _LIST)
    cursors = _Cursors(footer, np.flatnonzero(opens) + 3)
    found = np.zeros(len(cursors.positions), CHUNK)

    count = cursors.byte() >> 4
    for index in range(count.max(initial=0)):
        # Thrift doubles a number to make room for its sign.
        bit = 1 << np.minimum(cursors.byte(index < count) // 2, 62)
        found["encodings"] |= bit * (index < count)
    is_real = cursors.accept(_NEXT | _LIST)
    depth = (cursors.byte() >> 4) * is_real
    for index in range(depth.max(initial=0)):
        name_bytes = cursors.varint(index < depth)
        cursors.positions += name_bytes

    fields, has, previous = {}, {}, np.full(len(found), _CODEC - 1)
    for number in range(_CODEC, _STATISTICS):
        has[number] = cursors.accept((number - previous) << 4 | _KINDS.get(number, _I64))
        fields[number] = cursors.varint(has[number])
        previous = np.where(has[number], number, previous)
    is_real &= has[_CODEC] & has[_VALUES] & has[_CLAIMED] & has[_SIZE]
    if np.count_nonzero(is_real) != groups * leaves:
        return None

    # Only an empty list of labels has been stepped over.
    is_whole = has[_DATA] & (fields.pop(_LABELS) >> 4 == 0)
    signed = {number: value >> 1 ^ -(value & 1) for number, value in fields.items()}
    found["codec"], found["values"] = signed[_CODEC], signed[_VALUES]
    found["claimed"], found["size"] = signed[_CLAIMED], signed[_SIZE]
    data_start, dictionary = signed[_DATA], signed[_DICTIONARY]
    start = np.where((dictionary > 0) & (dictionary < data_start), dictionary, data_start)
    found["start"], found["dictionary_bytes"] = np.where(is_whole, start, -1), data_start - start
    has_statistics = cursors.accept((_STATISTICS - previous) << 4 | _STRUCT) & is_whole
    found["statistics"] = cursors.positions * has_statistics
    return found[is_real].reshape(groups, leaves)
