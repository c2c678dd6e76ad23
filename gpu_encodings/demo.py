"""Loads TPC-H lineitem, keeps it compressed, and answers Q6 and Q1: on a GPU if there is one."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from gpu_encodings.cli.demo import run
from gpu_encodings.cli.failures import reported
from gpu_encodings.cli.options import DEVICE_HELP, SCALE_FACTOR_HELP, positive


def main(arguments: Sequence[str] | None = None) -> None:
    """`gpu-encodings demo` under its first name, where flags may be abbreviated."""
    parser = argparse.ArgumentParser(prog="python -m gpu_encodings.demo", description=__doc__)
    parser.add_argument("--scale-factor", default="1", help=SCALE_FACTOR_HELP)
    parser.add_argument("--device", help=DEVICE_HELP)
    options = parser.parse_args(arguments)
    try:
        scale_factor = positive(options.scale_factor)
    except ValueError as error:
        parser.error(f"argument --scale-factor: {error}")
    with reported():
        run(scale_factor, options.device)


if __name__ == "__main__":
    main()
