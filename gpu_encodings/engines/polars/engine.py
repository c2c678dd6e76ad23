"""The Polars engine that takes over filters and aggregates."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import polars as pl

from gpu_encodings.engines.polars import terms
from gpu_encodings.engines.polars.takeover import Takeover
from gpu_encodings.errors import InvalidTypeError, InvalidValueError, UnsupportedError


class Engine(pl.InMemoryEngine):
    """For `collect(engine=...)`: runs filters and aggregates above `scan` on the table's device.

    Polars' in-memory engine runs the rest. With `strict`, a filter or an aggregate over one table
    that cannot be pushed down is an error.
    """

    def __init__(self, strict: bool = False) -> None:
        super().__init__()
        self._strict = strict

    def __repr__(self) -> str:
        return f"<gpu_encodings Polars engine: strict={self._strict}>"

    def explain(self, frame: pl.LazyFrame) -> str:
        """What runs on the device, what is left to Polars, and why. Nothing is run."""
        if not isinstance(frame, pl.LazyFrame):
            raise InvalidTypeError(f"explain takes a LazyFrame, not a {type(frame).__name__}")
        if reason := terms.unknown_version():
            return reason
        traverser = frame._ldf.with_optimizations(pl.QueryOptFlags()._pyoptflags).visit()
        takeover = Takeover(terms.Reader(traverser, frame.explain), True, lambda _: None)
        takeover.run()
        return "\n".join(takeover.lines) or "Polars runs it all: it reads no table through scan"

    def collect(
        self,
        lf: pl.LazyFrame,
        *,
        optimizations: pl.QueryOptFlags,
        background: bool = False,
        post_opt_callback: Any = None,
    ) -> Any:
        if background:
            raise UnsupportedError("this engine cannot collect in the background")
        if reason := terms.unknown_version():
            self._on_decline(reason)
            warnings.warn(reason, RuntimeWarning, stacklevel=3)
            return super().collect(lf, optimizations=optimizations)
        failures: list[BaseException] = []

        def take_over(traverser: Any, *rest: Any) -> None:
            reader = terms.Reader(traverser, lambda: lf.explain(optimizations=optimizations))
            try:
                Takeover(reader, False, self._on_decline).run()
            except BaseException as error:
                failures.append(error)
                raise
            if post_opt_callback:
                post_opt_callback(traverser, *rest)

        try:
            return super().collect(lf, optimizations=optimizations, post_opt_callback=take_over)
        except pl.exceptions.ComputeError:
            if not failures:
                raise
        # Polars turns whatever a callback raises into an error of its own.
        raise failures[0]

    def collect_all(
        self, lfs: Iterable[pl.LazyFrame], *, optimizations: pl.QueryOptFlags
    ) -> list[pl.DataFrame]:
        return [self.collect(lf, optimizations=optimizations) for lf in lfs]

    def _unsupported(self, *_: Any, **__: Any) -> Any:
        raise UnsupportedError(
            "Polars shows this engine no plan when it collects in batches or asynchronously: use "
            "collect, or leave the engine out"
        )

    collect_async = collect_all_async = collect_batches = _unsupported

    def _on_decline(self, message: str) -> None:
        if self._strict:
            raise InvalidValueError(f"{message} (strict=False lets Polars compute it)")
