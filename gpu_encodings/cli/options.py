"""What the argument parsers share with the commands."""

import math
from enum import StrEnum

DEVICE_HELP = "cpu, cuda or cuda:N. By default, a GPU if there is one."
SCALE_FACTOR_HELP = "1 is six million rows."


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


def positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise ValueError(f"must be a positive number, not {text!r}")
    return number
