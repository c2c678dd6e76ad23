"""Takes a pyarrow expression apart.

pyarrow has no accessors for one, but pickles it as an Arrow IPC file: the schema's metadata lists
the tree, parents first, and the columns hold the literals and options. Unlike Substrait, that form
has every type and function, and a part of it can be made into an expression again.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.io.exchange.structs import inside

Token = tuple[bytes, bytes]


@dataclass(eq=False)
class Term:
    kind: str  # "call", "field_ref", "nested_field_ref" or "literal".
    name: str  # Of the function or the column.
    start: int  # Its tokens.
    stop: int
    args: list[Term] = field(default_factory=list)  # For a nested field, its path.
    scalar: pa.Scalar = None  # A literal's value, or a struct of a call's options.


class Tree:
    """Raises `pyarrow.ArrowNotImplementedError` if a column is given by number."""

    def __init__(self, expression: pc.Expression) -> None:
        self._load, (data,) = expression.__reduce__()
        reader = pa.ipc.open_file(data)
        self._batch = reader.get_batch(0)
        self._tokens = list(_metadata(reader.schema))
        self.root = _parse(self._tokens, self._batch)

    def expression(self, term: Term) -> pc.Expression:
        tokens = pa.KeyValueMetadata(self._tokens[term.start : term.stop])
        batch = self._batch.replace_schema_metadata(tokens)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return self._load(sink.getvalue())


def conjuncts(term: Term) -> Iterator[Term]:
    """What must all be true for `term` to be, from left to right."""
    pending = [term]
    while pending:
        term = pending.pop()
        if term.kind == "call" and term.name == "and_kleene":
            pending += reversed(term.args)
        else:
            yield term


def walk(term: Term) -> Iterator[Term]:
    """Parents come first. Of a nested field's path, only the column is given."""
    pending = [term]
    while pending:
        term = pending.pop()
        yield term
        pending += term.args[:1] if term.kind == "nested_field_ref" else term.args


def columns(term: Term) -> Iterator[str]:
    return (each.name for each in walk(term) if each.kind == "field_ref")


def printed(expression: pc.Expression) -> str:
    """On one line. pyarrow cannot print a pattern that is not UTF-8, so its bytes are escaped."""
    try:
        text = str(expression)
    except UnicodeDecodeError as error:
        text = error.object.decode(errors="backslashreplace")
    return " ".join(text.split())


def _parse(tokens: Sequence[Token], batch: pa.RecordBatch) -> Term:
    top = Term("call", "", 0, len(tokens))
    unfinished = [top]
    for index, (key, value) in enumerate(tokens):
        kind, text, parent = key.decode(), value.decode(), unfinished[-1]
        if kind == "options":
            parent.scalar = batch.column(int(text))[0]
        elif kind == "end":
            unfinished.pop().stop = index + 1
        else:
            term = Term(kind, text, index, index + 1)
            parent.args.append(term)
            if kind == "literal":
                term.scalar = batch.column(int(text))[0]
            elif kind != "field_ref":
                unfinished.append(term)
            # A path has no end mark, but starts with its length.
            if parent.kind == "nested_field_ref" and len(parent.args) == int(parent.name):
                unfinished.pop().stop = index + 1
    (root,) = top.args
    return root


class _SchemaStart(ctypes.Structure):
    _fields_ = (
        ("format", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
        ("metadata", ctypes.c_void_p),
    )


def _metadata(schema: pa.Schema) -> Iterator[Token]:
    """Through the C interface, since `Schema.metadata` drops keys that repeat."""
    capsule = schema.__arrow_c_schema__()
    at = inside(capsule, "arrow_schema", _SchemaStart).metadata + 4

    def text() -> bytes:
        nonlocal at
        size = ctypes.c_int32.from_address(at).value
        at += 4 + size
        return ctypes.string_at(at - size, size)

    for _ in range(ctypes.c_int32.from_address(at - 4).value):
        yield text(), text()
