"""The Polars engine that runs plans on a table's device."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import polars as pl

from gpu_encodings.core.errors import InvalidTypeError, UnsupportedError
from gpu_encodings.engines.polars.reading import terms
from gpu_encodings.engines.polars.running.dividing import Takeover


def _unreadable(panic: BaseException) -> str:
    return f"Polars cannot show this plan ({panic}), so it runs all of it"


def _collected_first(sink: str) -> Any:
    """Polars streams to a sink, and takes none of our results on the way."""

    def write(self: Engine, lf: pl.LazyFrame, *args: Any, **options: Any) -> None:
        frame = self.collect(lf, optimizations=options["optimizations"])
        getattr(pl.InMemoryEngine(), sink)(frame.lazy(), *args, **options)

    return write


class Engine(pl.InMemoryEngine):
    """For `collect(engine=...)`: runs the steps above `scan` on the tables' device.

    Polars' in-memory engine runs the rest. With `strict`, it is an error for Polars to filter,
    join, aggregate, sort or window any rows.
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
        takeover = Takeover(frame, terms.Reader(traverser, frame.explain), True, lambda _: None)
        try:
            takeover.run()
        except terms.Panic as panic:
            return _unreadable(panic)
        return "\n".join(takeover.lines)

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
            return self._through_the_scan(lf, optimizations, reason)
        failures: list[BaseException] = []

        def take_over(traverser: Any, *rest: Any) -> None:
            reader = terms.Reader(traverser, lambda: lf.explain(optimizations=optimizations))
            try:
                Takeover(lf, reader, False, self._on_decline).run()
            except BaseException as error:
                failures.append(error)
                raise
            if post_opt_callback:
                post_opt_callback(traverser, *rest)

        try:
            return super().collect(lf, optimizations=optimizations, post_opt_callback=take_over)
        except (pl.exceptions.ComputeError, terms.Panic):
            if not failures:
                raise
        if isinstance(failures[0], terms.Panic):
            return self._through_the_scan(lf, optimizations, _unreadable(failures[0]))
        # Polars turns whatever a callback raises into an error of its own.
        raise failures[0]

    def collect_all(
        self, lfs: Iterable[pl.LazyFrame], *, optimizations: pl.QueryOptFlags
    ) -> list[pl.DataFrame]:
        return [self.collect(lf, optimizations=optimizations) for lf in lfs]

    sink_parquet, sink_ipc = _collected_first("sink_parquet"), _collected_first("sink_ipc")
    sink_csv, sink_ndjson = _collected_first("sink_csv"), _collected_first("sink_ndjson")
    sink_batches = _collected_first("sink_batches")

    def _unsupported(self, *_: Any, **__: Any) -> Any:
        raise UnsupportedError(
            "Polars shows this engine no plan when it collects in batches or asynchronously: use "
            "collect, or leave the engine out"
        )

    collect_async = collect_all_async = collect_batches = _unsupported

    def _through_the_scan(
        self, lf: pl.LazyFrame, optimizations: pl.QueryOptFlags, reason: str
    ) -> pl.DataFrame:
        self._on_decline(reason)
        warnings.warn(reason, RuntimeWarning, stacklevel=2)
        return super().collect(lf, optimizations=optimizations)

    def _on_decline(self, message: str) -> None:
        if self._strict:
            raise UnsupportedError(f"{message} (strict=False lets Polars compute it)")
