"""The types of DuckDB's bound expressions, and the values of its constants."""

from __future__ import annotations

import re
from decimal import Decimal

import numpy as np

from gpu_encodings.core.logical_types import logical
from gpu_encodings.engines.duckdb.reading.special_values import is_ordinary
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree, is_constant
from gpu_encodings.engines.duckdb.reading.types import FLOATS, SqlType, sql_type


def type_tree(bound: Tree) -> Tree:
    """An expression's type as the plan has it. The plan gives none for a condition."""
    own: Tree | None = bound["value"]["type"] if is_constant(bound) else bound.get("return_type")
    return own or {"id": "BOOLEAN"}


def type_of(bound: Tree) -> SqlType:
    return sql_type(type_tree(bound))


def constant(bound: Tree) -> object:
    kind, value = type_of(bound), bound["value"].get("value")
    if bound["value"]["is_null"]:
        return None
    if "literal" in bound["value"]:
        return bound["value"]["literal"]  # It stands for any value: see `reuse/templates.py`.
    if kind.is_exact:
        whole = (value["upper"] << 64) + value["lower"] if isinstance(value, dict) else value
        scale = logical(kind.arrow).scale
        return Decimal(f"{whole}e-{scale}") if kind.name in ("DECIMAL", "HUGEINT") else whole
    if kind.name in FLOATS:
        return float(np.float32(value) if kind.name == "FLOAT" else value)
    if kind.name == "BLOB":
        return re.sub(rb"\\x(..)", lambda byte: bytes([int(byte[1], 16)]), value.encode())
    if kind.name in ("VARCHAR", "BOOLEAN"):
        return value
    if kind.arrow is None or not is_ordinary(logical(kind.arrow), (value, value)):
        raise Declined(f"kernels have no such {kind.name} constant")
    return logical(kind.arrow).scalar(value)
