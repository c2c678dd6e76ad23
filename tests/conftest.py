import gc
import os
import tempfile
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, settings

import gpu_encodings as ge
from gpu_encodings.backends.cpu import morsels
from gpu_encodings.backends.policies import store
from gpu_encodings.execution import rehearsals
from gpu_encodings.execution.loading import partitioning
from tests.targets import GPU, HOST, TARGETS

# No test, and no process that one starts, may meet the tables that this machine was tuned to.
_tuned_tables = tempfile.TemporaryDirectory()
os.environ[store.FOLDER_VARIABLE] = _tuned_tables.name

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Tests start many interpreters, and in each the threads of NumPy's BLAS would spin for nothing.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# By default the cycle collector takes a tenth of the time outside the compilers.
gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)  # Before -k, so that it does not change which cases there are.
def pytest_collection_modifyitems(items):
    """Applies `host_subset`, since on the host each new kernel costs a run of g++.

    A case stays if the positions of its named parameters' values add up to a multiple of `one_in`.
    With several names, the values of one take turns among those of the others, so each still runs.
    """
    values = defaultdict(list)  # By test and parameter, in order of appearance.

    def position(item, name):
        known, value = values[item.function, name], repr(item.callspec.params[name])
        if value not in known:
            known.append(value)
        return known.index(value)

    def is_kept(item):
        marker = item.get_closest_marker("host_subset")
        if marker is None:
            return True
        parameters = item.callspec.params
        if parameters.get("device", parameters.get("kernel_device")) != HOST:
            return True
        return sum(position(item, name) for name in marker.args) % marker.kwargs["one_in"] == 0

    items[:] = filter(is_kept, items)


@pytest.fixture(autouse=True, scope="module")
def _freeze_survivors():
    """Libraries and collected tests stay to the end, so the cycle collector need not visit them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def _no_earlier_builds():
    """A full build that another module began would land in a cache folder that this one counts."""
    ge.wait_for_kernels()


@pytest.fixture(params=TARGETS.values(), ids=TARGETS.keys(), scope="session")
def device(request):
    """The CPU back end, the kernels run on the host, and the GPU if there is one."""
    return request.param


@pytest.fixture(
    params=[pytest.param(d, id=name) for name, d in TARGETS.items() if d != "cpu"], scope="session"
)
def kernel_device(request):
    return request.param


@pytest.fixture(scope="session")
def gpu():
    if GPU not in TARGETS.values():
        pytest.skip("needs a GPU")
    return GPU


@pytest.fixture
def small_partitions(monkeypatch):
    """Makes a few thousand rows span several partitions and morsels."""
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 2048)
    monkeypatch.setattr(morsels, "MORSEL_ROWS", 1500)


@pytest.fixture
def unrehearsed(monkeypatch):
    """For a test that watches the steps of a query, which a GPU's rehearsals go through too."""
    monkeypatch.setattr(rehearsals, "SHARES", ())
