"""The errors that the library raises. Each is an `Error` and the fitting built-in."""


class Error(Exception):
    """The base of every error that gpu_encodings raises."""


class InvalidTypeError(Error, TypeError):
    """An operation or an encoding does not apply to a type."""


class InvalidValueError(Error, ValueError):
    """An argument, a buffer or a file is malformed, or past a limit."""


class UnknownColumnError(Error, KeyError):
    """A name matches no column, or more than one."""

    def __str__(self) -> str:
        # KeyError would quote the message.
        return str(self.args[0])


class OutOfRangeError(Error, IndexError):
    """A row number lies outside the array."""


class ArithmeticOverflowError(Error, OverflowError):
    """An exact result does not fit its type."""


class DivisionByZeroError(Error, ZeroDivisionError):
    """`//` or `%` met a zero divisor."""


class OutOfMemoryError(Error, MemoryError):
    """The device has no room for a buffer."""


class DeviceError(Error, RuntimeError, ValueError):
    """The device that was asked for is missing or unusable."""


class MissingFileError(Error, FileNotFoundError):
    """A path matches no file."""


class MissingPackageError(Error, ImportError):
    """An optional package is not installed."""
