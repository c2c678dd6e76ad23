"""The conformance suite, for the authors of encodings. docs/extending.md shows its use."""

from gpu_encodings.testing.conformance import Case, cases
from gpu_encodings.testing.host.runtime import host_device

__all__ = ["Case", "cases", "host_device"]
