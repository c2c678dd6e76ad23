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


class FileError(Error, OSError):
    """A file cannot be written."""


class MissingFileError(Error, FileNotFoundError):
    """A path matches no file."""


class FileAccessError(InvalidValueError, PermissionError):
    """A file or a folder may not be read."""


class SharingError(Error, BufferError, TypeError, ValueError):
    """An array's type, nulls, encoding or device keeps it from being shared as a tensor."""


class MissingInterfaceError(SharingError, AttributeError):
    """The same for `__cuda_array_interface__`, for which libraries test with `hasattr`."""


class UnsupportedError(Error, NotImplementedError):
    """A protocol was called with an option that is not known here."""


class MissingPackageError(Error, ImportError):
    """An optional package is not installed."""
