"""Time zones as DuckDB knows them, through its own copy of the rules."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.time_zones import Zone
from gpu_encodings.engines.duckdb.binding import databases
from gpu_encodings.engines.duckdb.reading.trees import Declined
from gpu_encodings.plan.expressions import Expr

_OFFSETS = "SELECT epoch(timezone(?, to_timestamp(second)))::BIGINT - second FROM asked"


def zone(name: str | None = None) -> Zone:
    """By default it is the one in which DuckDB takes every TIMESTAMPTZ: the machine's."""
    try:
        if name is not None:
            _offsets(name, np.zeros(1, np.int64))
    except databases.library().Error as error:
        raise Declined(f"DuckDB does not know a time zone ({error})") from error
    if (calendar := _setting("Calendar")) != "gregorian":
        raise Declined(f"DuckDB's calendar here is the {calendar}")
    return Zone(own_name() if name is None else name, _offsets)


def own_name() -> str:
    return _setting("TimeZone")


def _setting(name: str) -> str:
    (value,) = databases.shared().row("SELECT current_setting($name)", {"name": name})
    return str(value)


def _offsets(name: str, seconds: NDArray) -> NDArray:
    with databases.shared().binder.cursor() as connection:
        connection.register("asked", pa.table({"second": vectors.as_arrow(seconds)}))
        (found,) = connection.sql(_OFFSETS, params=[name]).to_arrow_table().columns
    return vectors.as_numpy(found.combine_chunks())


def local(instant: Expr, where: Zone) -> Expr:
    return Expr("local_time", (instant,), where)


def placed(clock: Expr, where: Zone) -> Expr:
    """A TIMESTAMPTZ, from a local TIMESTAMP."""
    return Expr("replace_time_zone", (clock,), where)
