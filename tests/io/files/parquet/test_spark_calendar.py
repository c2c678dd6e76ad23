from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.errors import refused
from tests.io.files.writers import read

# The keys that each writer adds, and the columns that it writes in the old calendar.
WRITERS = {
    "not Spark": ({}, []),
    "1.6": ({"sql.parquet.row.metadata": "{}"}, ["date", "int64", "int96"]),
    "2.4": ({"version": "2.4.8"}, ["date", "int64", "int96"]),
    "3.0": ({"version": "3.0.3"}, ["int96"]),
    "3.5": ({"version": "3.5.1", "sql.parquet.row.metadata": "{}"}, []),
    "legacy dates": ({"version": "3.5.1", "legacyDateTime": ""}, ["date", "int64"]),
    "legacy INT96": ({"version": "4.0.0", "legacyINT96": ""}, ["int96"]),
}
SPARK_2 = WRITERS["2.4"][0]
# Each column's type, its last value on which the calendars may differ, and the next one.
LAST_TIME, FIRST_TIME = datetime(1899, 12, 31, 23, 59, 59, 999999), datetime(1900, 1, 1)
COLUMNS = {
    "date": (pa.date32(), date(1582, 10, 14), date(1582, 10, 15)),
    "int64": (pa.timestamp("us", "UTC"), LAST_TIME, FIRST_TIME),
    "int96": (pa.timestamp("ns"), LAST_TIME, FIRST_TIME),
    "no zone": (pa.timestamp("us"), LAST_TIME, FIRST_TIME),
}


def write(path, keys, values, int96=False):
    data = pa.table({"at": values, "n": range(len(values))})
    options = {"use_deprecated_int96_timestamps": int96, "store_schema": False}
    with pq.ParquetWriter(path, data.schema, **options) as writer:
        writer.write_table(data, row_group_size=1)
        writer.add_key_value_metadata({f"org.apache.spark.{key}": keys[key] for key in keys})
    return path


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("writer", WRITERS)
def test_only_values_that_would_be_misread_are_refused(tmp_path, writer, column):
    keys, old_columns = WRITERS[writer]
    kind, early, late = COLUMNS[column]
    values = pa.array([late, None, early], kind)
    path = write(tmp_path / "late", keys, values[:2], int96=column == "int96")
    assert read(path)["at"].to_pylist() == values[:2].to_pylist()
    path = write(tmp_path / "early", keys, values, int96=column == "int96")
    if column in old_columns:
        with refused(ValueError, "column 'at' of .*early: .*Spark .*Julian calendar"):
            read(path)
        assert read(path, ["n"])["n"].to_pylist() == [0, 1, 2]
    else:
        assert read(path)["at"].to_pylist() == values.to_pylist()


@pytest.mark.parametrize("early", [date(1, 1, 1), datetime(1, 1, 1)])
def test_nested_values_are_checked(tmp_path, early):
    path = write(tmp_path / "a", SPARK_2, pa.array([None, [{"day": early}]]), int96=True)
    with refused(ValueError, "Julian calendar"):
        read(path)


def test_times_written_in_utc_differ_only_as_dates_do(tmp_path):
    keys = {"version": "3.5.1", "legacyINT96": "", "timeZone": "UTC"}
    times = pa.array([datetime(1582, 10, 15), datetime(1582, 10, 14)])
    assert read(write(tmp_path / "a", keys, times[:1], int96=True))["at"][0] == times[0]
    with refused(ValueError, "time before 1582-10-15"):
        read(write(tmp_path / "b", keys, times, int96=True))
