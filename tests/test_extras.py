"""The extras admit only versions that work together."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def required(extra, package):
    requirements = map(Requirement, PROJECT["optional-dependencies"][extra])
    (found,) = (each for each in requirements if each.name == package)
    return found


def test_polars_is_a_release_whose_plans_the_engine_knows():
    pytest.importorskip("polars")
    from gpu_encodings.engines.polars.reading import terms

    releases = [f"{major}.{minor}" for major in range(1, 5) for minor in range(50)]
    assert set(required("polars", "polars").specifier.filter(releases)) == set(terms.KNOWN)


@pytest.mark.parametrize(("extra", "nvvm"), [("cuda12", "nvcc"), ("cuda13", "nvvm")])
def test_a_udfs_three_compilers_come_from_one_release(extra, nvvm):
    assert {"nvrtc", "nvjitlink", nvvm} <= required(extra, "cuda-toolkit").extras
