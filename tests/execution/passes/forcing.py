"""Makes every step run in passes, on any device, as if nothing but a few rows fitted."""

from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.core.errors import OutOfMemoryError
from gpu_encodings.execution import slicing
from gpu_encodings.execution.passes import merging, rows, shares
from gpu_encodings.execution.work import Work


def force_passes(monkeypatch, most_rows, most_shares=4):
    strictly = budgets.strictly

    def is_large(argument):
        length = argument.batch.length if isinstance(argument, Work) else argument
        return type(length) is int and length > most_rows

    def refusing(work, *arguments):
        # The last argument of a slice's work is its number of rows.
        given = getattr(work, "__self__", None), *arguments[-1:]
        works = (each for each in arguments if isinstance(each, Work))
        if any(map(is_large, (*given, *works))):
            raise OutOfMemoryError("too many rows")
        return strictly(work, *arguments)

    monkeypatch.setattr(budgets, "strictly", refusing)
    monkeypatch.setattr(budgets, "sparingly", lambda _, *arguments: refusing(*arguments))
    monkeypatch.setattr(rows, "room", lambda _: 0)
    monkeypatch.setattr(slicing, "LEAST_ROWS", most_rows)
    monkeypatch.setattr(merging, "HOST_ROWS", most_rows)
    monkeypatch.setattr(shares, "MOST_SHARES", most_shares)
