"""How a command ends when something goes wrong."""

from __future__ import annotations

import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator

import pyarrow as pa

from gpu_encodings.api.describe import printable
from gpu_encodings.core.errors import Error
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.io.storage.credentials import redacted

# What a shell reports for SIGINT and SIGPIPE.
INTERRUPTED, PIPE_CLOSED = 130, 141


def one_line(message: object) -> str:
    # DuckDB's caret means nothing once the lines are joined.
    lines = (line.strip() for line in str(message).split("\n") if line.strip(" ^"))
    return printable(redacted(" ".join(lines))).replace('device="cpu"', "--device cpu")


@contextmanager
def reported() -> Iterator[None]:
    """Makes each error and warning one line. Python's development mode keeps the traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        if sys.flags.dev_mode:
            raise
        _flush_or_discard()
        if _is_interrupt(error):
            sys.exit(INTERRUPTED)
        sys.exit(PIPE_CLOSED if isinstance(error, BrokenPipeError) else f"error: {_cause(error)}")


@contextmanager
def killed_by_interrupt() -> Iterator[None]:
    """Python hears Ctrl-C only when native code returns. This is for work that leaves no draft."""
    usual = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.SIG_DFL if callable(usual) else usual)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _show_warning(message: object, *_: object, **__: object) -> None:
    print(f"warning: {one_line(message)}", file=sys.stderr)


def _flush_or_discard() -> None:
    """Python would flush again as it exits, and complain again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _is_interrupt(error: BaseException | None) -> bool:
    """DuckDB raises an error of its own from the interrupt."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _cause(error: BaseException) -> str:
    if isinstance(error, Error | OSError | pa.ArrowException):
        return one_line(error)
    return one_line(f"{type(error).__name__}: {error}")
