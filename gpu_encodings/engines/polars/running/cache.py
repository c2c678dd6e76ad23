"""Remembers our queries for the LazyFrames that ran here whole, so that a repeat is not planned.

A frame is known by its serialised form, which has every literal in full and each table's number.
Only plans are kept, and they hold their tables weakly.
"""

from __future__ import annotations

import re
import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from gpu_encodings.api.tables import Query
from gpu_encodings.engines.polars.running.results import to_frame
from gpu_encodings.engines.polars.source import BY_NUMBER

MOST_KEPT = 256
_MOST_BYTES = 1 << 17
# These ask Python for part of the plan, so the same bytes may stand for another one next time.
_UNSETTLED = re.compile(b"PipeWithSchema|Resolve")
_VALIDATION = re.compile(b"validation.(?:OneToOne|OneToMany|ManyToOne)", re.DOTALL)


class Translation(NamedTuple):
    query: Query
    schema: Mapping[str, Any]
    struct: str | None  # As in `Rows`.

    def frame(self, result: pa.Table) -> pl.DataFrame:
        frame = to_frame(result, self.schema)
        return frame if self.struct is None else frame.to_struct(self.struct).to_frame()


_kept: OrderedDict[bytes, Translation] = OrderedDict()
_lock = threading.Lock()


def serialised(frame: pl.LazyFrame) -> bytes | None:
    """None if it holds something that pickle refuses."""
    token = BY_NUMBER.set(True)
    try:
        return frame.serialize()
    except pl.exceptions.PolarsError:
        return None
    finally:
        BY_NUMBER.reset(token)


def has_validation(form: bytes) -> bool:
    """Whether any join has `validate`, which the plan that Polars shows us leaves out."""
    return _VALIDATION.search(form) is not None


def find(form: bytes) -> Translation | None:
    with _lock:
        if found := _kept.get(form):
            _kept.move_to_end(form)
        return found


def keep(form: bytes, translation: Translation) -> None:
    if len(form) > _MOST_BYTES or _UNSETTLED.search(form):
        return
    with _lock:
        _kept[form] = translation
        if len(_kept) > MOST_KEPT:
            _kept.popitem(last=False)
