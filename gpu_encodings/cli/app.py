"""The commands' arguments. Each imports its own module, so that `--help` waits for none."""

import math
import sys
from collections.abc import Sequence
from typing import Annotated, cast

import typer
from typer import Argument, Option

import gpu_encodings as ge
from gpu_encodings.cli.failures import one_line, reported
from gpu_encodings.cli.options import Format

# Typer gives the class of all usage errors no public name.
_UsageError = cast(type[typer.BadParameter], typer.BadParameter.__base__)
_DEVICE_HELP = "cpu, cuda or cuda:N. By default, a GPU if there is one."
_FILES_HELP = "Parquet, Arrow IPC, Feather, Vortex or a saved table: a file, folder, glob or URL."

app = typer.Typer(
    help="Keep Arrow columns compressed on a GPU, and compute on them there.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Device = Annotated[str | None, Option("--device", metavar="DEVICE", help=_DEVICE_HELP)]
Columns = Annotated[
    list[str] | None,
    Option("--columns", "-c", metavar="A,B", help="Only these columns. It may be repeated."),
]


def main(arguments: Sequence[str] | None = None) -> None:
    given = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        status = typer.main.get_command(app).main(given, "gpu-encodings", standalone_mode=False)
    except _UsageError as error:
        print(f"error: {one_line(error.format_message())} (see --help)", file=sys.stderr)
        status = 2
    sys.exit(status or 0)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpu-encodings {ge.__version__}")
        raise typer.Exit


def _positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise typer.BadParameter(f"must be a positive number, not {text!r}")
    return number


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    scale_factor: Annotated[
        float | None,
        Option(
            parser=_positive,
            metavar="NUMBER",
            help="1 is six million rows of lineitem. By default, 1 on a GPU and 0.1 on the CPU.",
        ),
    ] = None,
    device: Device = None,
) -> None:
    """Compare answers and times with DuckDB's, on TPC-H's 22 queries."""
    with reported():
        from gpu_encodings.cli.demo import run

        run(scale_factor, device)


@app.command()
def info(
    files: Annotated[list[str], Argument(metavar="FILE", help=_FILES_HELP)],
    columns: Columns = None,
    tree: Annotated[bool, Option("--tree", help="Show every node's parameters and size.")] = False,
    device: Annotated[
        str, Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N.")
    ] = "cpu",
) -> None:
    """Show each column's encodings and sizes.

    A saved table shows the encodings that it stores, and another file those that would be chosen.
    """
    with reported():
        from gpu_encodings.cli.info import run

        run(files, columns, tree, device)


@app.command()
def compress(
    source: Annotated[str, Argument(metavar="IN", help=_FILES_HELP)],
    target: Annotated[str, Argument(metavar="OUT", help="The saved table to write.")],
    columns: Columns = None,
    force: Annotated[
        bool, Option("--force", help="Replace OUT if it exists, unless it is an input.")
    ] = False,
    device: Device = None,
) -> None:
    """Save a table compressed, so that it loads without encoding."""
    with reported():
        from gpu_encodings.cli.compress import run

        run(source, target, columns, force, device)


@app.command()
def sql(
    query: Annotated[str, Argument(metavar="QUERY", help="SQL in DuckDB's dialect.")],
    tables: Annotated[
        list[str] | None,
        Argument(
            metavar="NAME=FILE",
            help=f"{_FILES_HELP} Files given the same name are one table.",
        ),
    ] = None,
    form: Annotated[
        Format | None,
        Option(
            "--format",
            "-f",
            case_sensitive=False,
            help="By default, what the suffix of --output says, or a table on a terminal, or CSV.",
        ),
    ] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write the result to this file.")
    ] = None,
    max_rows: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Rows that the table format shows: 40 on a terminal."),
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Fail if DuckDB would filter, join, group or sort.")
    ] = False,
    explain: Annotated[
        bool, Option("--explain", help="Print what would run where, in place of the result.")
    ] = False,
    device: Device = None,
) -> None:
    """Run SQL over files.

    \b
    gpu-encodings sql "SELECT city, sum(price) FROM s GROUP BY city" s=sales.parquet
    """
    if explain and (form or output or strict):
        raise typer.BadParameter("--explain takes no --format, --output or --strict")
    with reported():
        from gpu_encodings.cli import sql as commands

        if explain:
            commands.explain(query, tables or [], device)
        else:
            commands.run(query, tables or [], device, strict, form, output, max_rows)


@app.command()
def tune(
    budget: Annotated[
        float, Option(parser=_positive, metavar="SECONDS", help="Stop after this long.")
    ] = 120.0,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="ROW",
            help="A policy type, or one row, such as ReducePolicy/streaming. It may be repeated.",
        ),
    ] = None,
    rows: Annotated[
        int | None,
        Option(min=1024, metavar="N", help="The size of each job. By default, up to 2^28."),
    ] = None,
    export: Annotated[
        str | None,
        Option(metavar="FILE", help="Also write the library's tables, with this GPU's among them."),
    ] = None,
    device: Annotated[str, Option("--device", metavar="DEVICE", help="cuda or cuda:N.")] = "cuda",
) -> None:
    """Find the launch policies that suit this GPU, and save them.

    Later runs on the same model of GPU use them. Ctrl-C keeps what has been found.
    """
    with reported():
        from gpu_encodings.cli.tune import run

        run(budget, only or [], rows, export, device)


@app.command()
def doctor() -> None:
    """Check the driver, GPUs and cache, and say what to install.

    It fails only if a GPU is there and cannot be used.
    """
    with reported():
        from gpu_encodings.cli.doctor import run

        run()
