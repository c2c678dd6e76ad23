"""As much of Protocol Buffers and FlatBuffers as Vortex's metadata needs."""

from __future__ import annotations

import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from gpu_encodings.vortex.library import require

_VARINT, _BYTES = 0, 2


class Unmapped(Exception):
    """Has no exact counterpart here, or is not known for certain. Vortex must decode it."""


def message(
    data: bytes | None, numbers: Collection[int] = (), messages: Collection[int] = ()
) -> dict[int, Any]:
    """The fields that are present, which must be among the given integers and nested messages."""
    data, at = data or b"", 0
    fields: dict[int, Any] = {}
    while at < len(data):
        key, at = _varint(data, at)
        field, kind = divmod(key, 8)
        if field not in {_VARINT: numbers, _BYTES: messages}.get(kind, ()):
            raise Unmapped
        fields[field], at = _varint(data, at)
        if kind == _BYTES:
            fields[field], at = data[at : at + fields[field]], at + fields[field]
    require(at == len(data), "an encoding's metadata is cut short")
    return fields


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, at + index + 1
    raise ValueError("an encoding's metadata is cut short")


def integer(scalar: bytes | None) -> int:
    """A `ScalarValue` that holds a signed integer, in zigzag form, or an unsigned one."""
    fields = message(scalar, (3, 4))
    if len(fields) != 1:
        raise Unmapped
    return fields[4] if 4 in fields else fields[3] >> 1 ^ -(fields[3] & 1)


@dataclass(frozen=True)
class Flat:
    """A table of a FlatBuffer. Fields are numbered from 0, in the order of the schema."""

    data: bytes
    at: int

    @staticmethod
    def root(data: bytes) -> Flat:
        return Flat(data, struct.unpack_from("<I", data)[0])

    def _read(self, form: str, at: int) -> int:
        require(0 <= at < len(self.data), "an offset points outside the metadata")
        return struct.unpack_from(f"<{form}", self.data, at)[0]

    def _place(self, field: int) -> int | None:
        slots, slot = self.at - self._read("i", self.at), 4 + 2 * field
        offset = self._read("H", slots + slot) if slot < self._read("H", slots) else 0
        return self.at + offset if offset else None

    def _vector(self, field: int, size: int) -> range:
        """Where each element lies."""
        place = self._place(field)
        if place is None:
            return range(0)
        start = place + self._read("I", place) + 4
        stop = start + size * self._read("I", start - 4)
        require(stop <= len(self.data), "a list runs past the end of the metadata")
        return range(start, stop, size)

    def has(self, field: int) -> bool:
        return self._place(field) is not None

    def number(self, field: int, form: str) -> int:
        place = self._place(field)
        return 0 if place is None else self._read(form, place)

    def string(self, field: int) -> bytes:
        places = self._vector(field, 1)
        return self.data[places.start : places.stop]

    def structs(self, field: int, form: str) -> list[tuple[int, ...]]:
        layout = struct.Struct(f"<{form}")
        return [layout.unpack_from(self.data, at) for at in self._vector(field, layout.size)]

    def table(self, field: int) -> Flat:
        place = self._place(field)
        if place is None:
            raise ValueError("a part of the metadata is missing")
        return Flat(self.data, place + self._read("I", place))

    def tables(self, field: int) -> list[Flat]:
        return [Flat(self.data, at + self._read("I", at)) for at in self._vector(field, 4)]
