from contextlib import contextmanager

import pytest

import gpu_encodings as ge


@contextmanager
def refused(builtin, match):
    """Expects an error that is both a `ge.Error` and the fitting built-in."""
    with pytest.raises(builtin, match=match) as caught:
        yield caught
    assert isinstance(caught.value, ge.Error), f"{caught.value!r} is not a ge.Error"
