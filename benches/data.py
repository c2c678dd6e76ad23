"""Inputs that several benchmarks share."""


def runs(integers, rows, mean_run):
    """Runs of geometric length, each of a random 30-bit value."""
    run_of = (integers(mean_run, rows) == 0).cumsum(dtype="int32")
    return integers(1 << 30, int(run_of[-1]) + 1)[run_of]
