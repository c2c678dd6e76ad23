"""Tells a file's format from its first bytes."""

from __future__ import annotations

from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.io.files import feather, foreign, ipc, messages
from gpu_encodings.io.files.encoded import EncodedFile
from gpu_encodings.io.files.parquet import files as parquet
from gpu_encodings.io.files.pieces import File, naming
from gpu_encodings.io.saved import reader as saved
from gpu_encodings.io.storage.locations import Location
from gpu_encodings.io.vortex import files as vortex

_VORTEX_MAGIC = b"VTXF"


def open_file(path: Location) -> File:
    with naming(path), path.open() as file:
        head = file.read(foreign.HEAD_BYTES)
    if head.startswith(parquet.MAGIC):
        return parquet.ParquetFile(path)
    if head.startswith(messages.MAGIC):
        container = ipc.container_schema(path)
        if saved.is_saved(container):
            return EncodedFile(path, saved)
        return ipc.IpcFile(path, container)
    if head.startswith(feather.MAGIC):
        return feather.FeatherFile(path)
    if head.startswith(_VORTEX_MAGIC):
        return EncodedFile(path, vortex)
    if messages.is_stream(head):
        return ipc.IpcFile(path)
    raise InvalidValueError(f"cannot read {path}: {foreign.explain(path, head)}")
