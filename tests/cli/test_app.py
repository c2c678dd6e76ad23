import subprocess
import sys
import warnings

import pytest

import gpu_encodings as ge


def test_help_names_every_command_and_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "gpu_encodings", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert {"demo", "info", "compress", "sql", "tune", "doctor"} <= set(done.stdout.split())
    assert not {"duckdb", "cupy", "polars", "vortex"} & set(done.stderr.split())


def test_version(cli):
    assert cli("--version").text == f"gpu-encodings {ge.__version__}\n"


def test_no_arguments_give_help(cli):
    assert cli().text.startswith("Usage: gpu-encodings")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nope"], "nope"),
        (["info"], "FILE"),
        (["sql", "SELECT 1", "--format", "xml"], "xml"),
        (["sql", "SELECT 1", "--explain", "--output", "a.csv"], "--explain takes no"),
        (["demo", "--scale-factor", "nan"], "must be a positive number"),
        (["tune", "--budget", "0"], "must be a positive number"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(cli, arguments, cause):
    done = cli(*arguments)
    assert cause in done.error
    assert done.status == 2


def test_a_missing_gpu_names_the_flag_to_pass(cli):
    assert "Pass --device cpu" in cli("demo", "--device", "cuda:77").error


def test_a_warning_is_one_line(cli, sales, monkeypatch):
    def read(*arguments):
        warnings.warn("two\nlines", stacklevel=1)
        return ge.table(sales, device="cpu")

    monkeypatch.setattr(ge, "read", read)
    assert cli("info", "sales.parquet").errors == "warning: two lines\n"


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_interrupt_ends_quietly(cli, sales, monkeypatch, wrapped):
    def read(*arguments):
        if wrapped:
            raise RuntimeError("Query interrupted") from KeyboardInterrupt()
        raise KeyboardInterrupt

    monkeypatch.setattr(ge, "read", read)
    assert cli("info", "sales.parquet") == (130, b"", "")
