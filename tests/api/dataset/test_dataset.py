"""The methods of a dataset, beside those of pyarrow's own."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
from pyarrow.compute import field

import gpu_encodings as ge
from gpu_encodings.execution import canonical
from gpu_encodings.io.exchange import host
from tests.errors import refused

ROWS, STREAM_ROWS = 5000, 2048
NAMES = ['a "b"', "it's", "日本 語", "a.b", ".a", "[0]", "", "__filename"]
FILTERS = {
    "none": None,
    "pushed": field("n") >= 50,
    "declined": field("n") + 1 > 50,
    "both": (field("row") > 2100) & (field("n") + 1 > 50),
    "constant": pc.add(pc.scalar(1), pc.scalar(1)) > 0,
}
PROJECTIONS = {
    "all": None,
    "none": [],
    "some": ["list", "row", "row"],
    "computed": {"twice": field("n") * 2, "renamed": field("text")},
}


@pytest.fixture(autouse=True)
def _short_stretches(monkeypatch, small_partitions):
    monkeypatch.setattr(host, "STREAM_ROWS", STREAM_ROWS)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    n = pa.array(rng.integers(0, 100, ROWS), mask=rng.random(ROWS) < 0.1)
    lists = [[i] * (i % 3) for i in range(ROWS)]
    columns = {"row": range(ROWS), "n": n, "text": n.cast(pa.string()), "list": lists}
    return pa.table(columns, metadata={"from": "here"})


@pytest.fixture
def dataset(data):
    return ge.table(data, device="cpu").to_dataset()


@pytest.fixture
def decoded(monkeypatch):
    """The length of each column that is decoded for the host."""
    lengths, to_arrow = [], canonical.to_arrow

    def watch(column, backend):
        lengths.append(column.length)
        return to_arrow(column, backend)

    monkeypatch.setattr(canonical, "to_arrow", watch)
    return lengths


def contents(table):
    return len(table), table.schema, [column.to_pylist() for column in table.columns]


@pytest.mark.parametrize("columns", PROJECTIONS.values(), ids=PROJECTIONS)
@pytest.mark.parametrize("condition", FILTERS.values(), ids=FILTERS)
def test_methods_give_what_those_of_pyarrow_give(data, dataset, columns, condition):
    options = {"columns": columns, "filter": condition}
    expected = ds.dataset(data).to_table(**options)
    (fragment,) = dataset.get_fragments()
    for source in (dataset, fragment):
        assert contents(source.to_table(**options)) == contents(expected)
        assert source.count_rows(filter=condition) == len(expected)
    batches = list(dataset.to_batches(batch_size=300, **options))
    assert all(0 < len(batch) <= 300 for batch in batches)
    assert contents(pa.Table.from_batches(batches)) == contents(expected)
    scanner = dataset.scanner(**options)
    assert scanner.count_rows() == len(scanner.to_reader().read_all()) == len(expected)
    for count in (0, 3, 1200, 2 * ROWS):
        first = dataset.head(count, **options)
        assert len(first) == min(count, len(expected))
        assert contents(first)[1:] == contents(expected.slice(0, count))[1:]
    rows = [1100, 0, 7, 7]
    taken = dataset.take(rows, **options)
    assert len(taken) == len(rows)
    assert contents(taken)[1:] == contents(expected.take(rows))[1:]
    with refused(IndexError, str(len(expected))):
        dataset.take([len(expected)], **options)


def test_a_slice_is_scanned_from_several_threads_at_once(data, device):
    scanner = ge.table(data, device=device).slice(37).to_dataset(strict=True)
    scanner = scanner.scanner(["row", "text"], FILTERS["pushed"])
    expected = data.slice(37).filter(FILTERS["pushed"]).select(["row", "text"])
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: scanner.to_table(), range(3))) == [expected] * 3


def test_it_is_a_dataset_with_the_schema_of_the_table(data, dataset):
    assert isinstance(dataset, ds.Dataset)
    assert dataset.schema.equals(data.schema, check_metadata=True)
    assert dataset.to_table().equals(data, check_metadata=True)


def test_filters_accumulate_and_reach_fragments(data, dataset):
    a, b, c = field("n") > 10, field("n") + 1 < 90, field("row") > 99
    filtered, expected = dataset.filter(a).filter(b), data.filter(a & b & c)
    assert filtered.to_table(filter=c) == expected
    assert next(filtered.get_fragments()).to_table(filter=c) == expected
    assert dataset.count_rows() == ROWS


def test_only_the_rows_and_columns_asked_for_are_decoded(data, dataset, decoded):
    batches = dataset.to_batches(columns=["text"], filter=field("row") >= 48)
    assert dataset.count_rows(filter=field("n") > 3) == len(data.filter(field("n") > 3))
    assert decoded == []
    next(batches)
    assert decoded == [STREAM_ROWS - 48]
    dataset.head(3, columns=["n"], filter=field("row") >= 48)
    dataset.take([4000, 1], columns=["n"])
    assert decoded[1:] == [3, 2]


def test_a_count_decodes_only_what_pyarrow_must_filter(data, decoded):
    views = pa.array([["a"]] * ROWS, pa.list_(pa.string_view()))  # pyarrow cannot filter these.
    dataset = ge.table(data.append_column("views", views), device="cpu").to_dataset()
    assert dataset.count_rows(filter=FILTERS["declined"]) == len(data.filter(FILTERS["declined"]))
    assert sum(decoded) == ROWS


def test_views_are_offered_as_plain_text():
    texts = ["a", None, "longer than twelve bytes"]
    data = pa.table([pa.array(texts, pa.string_view()), pa.array(texts, pa.binary_view())], "sb")
    result = ge.table(data, device="cpu").to_dataset(True).to_table(filter=field("s") > "a")
    assert result == pa.table({"s": texts[2:], "b": [texts[2].encode()]})


@pytest.mark.parametrize("name", NAMES)
def test_any_name_works(name):
    data = pa.table({each: [i, i + 1, None] for i, each in enumerate(NAMES)})
    dataset, value = ge.table(data, device="cpu").to_dataset(), NAMES.index(name)
    for condition in (field(name) == value, field(name) + 0 == value):
        assert dataset.to_table(columns=[name], filter=condition).to_pydict() == {name: [value]}


def test_a_table_without_rows_has_none(data):
    dataset = ge.table(data.slice(0, 0), device="cpu").to_dataset()
    for condition in FILTERS.values():
        assert dataset.to_table(filter=condition) == data.slice(0, 0)
        assert dataset.count_rows(filter=condition) == 0


def test_what_bypasses_the_scanner_raises(data, dataset):
    for bypass in (
        lambda: ds.Scanner.from_dataset(dataset).to_table(),
        lambda: ds.Scanner.from_dataset(dataset).count_rows(),
        lambda: dataset.sort_by("n"),
    ):
        with pytest.raises(OSError, match="has no files"):
            bypass()


def test_bad_requests_are_refused(data, dataset):
    with refused(KeyError, "absent"):
        dataset.scanner(["absent"])
    with refused(TypeError, "list of names"):
        dataset.scanner("row")
    with refused(ValueError, "batch_size"):
        dataset.scanner(batch_size=0)
    with refused(NotImplementedError, "computed columns"):
        ge.table(data, device="cpu").to_dataset(strict=True).scanner(PROJECTIONS["computed"])
    with refused(NotImplementedError, "pickle its table"):
        pickle.dumps(dataset)
    with refused(NotImplementedError, "before calling to_dataset"):
        dataset.replace_schema(data.schema)
    with refused(NotImplementedError, "before calling to_dataset"):
        ds.dataset([dataset, dataset])
    with refused(ValueError, "'a' repeats"):
        ge.table(pa.table([[1], [2]], ["a", "a"]), device="cpu").to_dataset()


def test_no_engine_is_imported():
    code = (
        "import sys, gpu_encodings as ge; ge.table({'a': [1]}, device='cpu').to_dataset().head(1);"
        "assert not {'duckdb', 'datafusion', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_pandas_dtypes_follow_the_columns_of_a_projection():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {"n": pd.array([1, None, 3], "Int64"), "m": pd.array([4, 5, None], "Int8")}
    )
    dataset = ge.table(frame, device="cpu").to_dataset()
    scanner = dataset.scanner({"n": field("m") > 4, "m": field("n"), "other": field("m")})
    for result in (scanner.to_table(), scanner.head(3), scanner.to_reader().read_all()):
        found = result.to_pandas()
        assert found.dtypes.astype(str).to_dict() == {"n": "object", "m": "Int64", "other": "Int8"}
        assert found["n"].tolist() == [False, True, None]
