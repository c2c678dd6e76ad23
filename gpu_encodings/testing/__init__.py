"""The conformance suite, for the authors of encodings. docs/extending.md shows its use."""

from gpu_encodings.testing.conformance import Case, cases

__all__ = ["Case", "cases"]
