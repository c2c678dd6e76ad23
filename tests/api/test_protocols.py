"""Python's own protocols, and what importing the package costs."""

import copy
import pickle
import subprocess
import sys

import pyarrow as pa
import pytest

import gpu_encodings as ge

copiers = pytest.mark.parametrize(
    "copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


def test_importing_loads_no_cuda_library():
    script = "import sys, gpu_encodings; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(loaded) & {"gpu_encodings", "cupy", "cuda"} == {"gpu_encodings"}


def test_in_looks_for_a_value(device):
    array = ge.array([1, None, 3], device=device)
    assert [value in array for value in (1, 2, None)] == [True, False, True]
    assert None not in array[:1]
    assert 1 not in array[1:2]
    assert 1 not in array[:0]


def test_iteration_gives_scalars_and_column_names(device):
    table = ge.table({"b": [1, None], "a": ["x", "y"]}, device=device)
    assert list(table) == ["b", "a"]
    assert list(table["b"]) == list(pa.array([1, None]))


@copiers
def test_a_copy_of_an_array_outlives_it(device, copier):
    copied = copier(ge.array(["a", None, "b", "b"], device=device)[1:])
    assert (copied.device, copied.to_arrow().to_pylist()) == (device, [None, "b", "b"])


@copiers
def test_a_copy_of_a_table_keeps_its_schema(device, copier):
    source = pa.table({"n": [1, None], "nested": [[1], []]}, metadata={"from": "here"})
    copied = copier(ge.table(source, device=device))
    assert copied.device == device
    assert copied.to_arrow().equals(source, check_metadata=True)


def test_printing_an_array_shows_only_the_first_rows(device):
    table = ge.table({"n": range(10, 5000), "s": ["x" * 500] * 4990}, device=device)
    assert repr(table["n"].slice(1)).splitlines()[1:] == ["[11,12,13,14,15] ..."]
    assert repr(table["n"].slice(0, 2)).splitlines()[1:] == ["[10,11]"]
    assert repr(table["n"].slice(0, 0)).splitlines()[1:] == ["[]"]
    assert len(repr(table["s"])) < 200


def test_an_array_of_untyped_nulls_says_how_to_give_it_a_type():
    with pytest.raises(TypeError, match=r"an array of type null.*give it a type"):
        ge.array([None], device="cpu").sum()


def test_an_unpickled_query_prints_what_it_has_become():
    query = ge.table({"x": [1, 2]}, device="cpu").filter(ge.col("x") > 1)
    assert repr(pickle.loads(pickle.dumps(query))) == "<gpu_encodings.Query: all rows of a table>"
