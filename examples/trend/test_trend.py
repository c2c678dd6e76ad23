import numpy as np
import pyarrow as pa
import pytest
from trend_encoding import Trend

from gpu_encodings import testing

ROWS = np.arange(2700)
TICKS = pa.array(ROWS * 10**6 + ROWS**2 % 251, pa.timestamp("ns"), mask=ROWS % 13 == 0)


@pytest.mark.parametrize("case", testing.cases(Trend), ids=str)
def test_every_type_keeps_the_laws(case):
    case.run()  # On the GPU if there is one.


@pytest.mark.parametrize("case", testing.cases(Trend, TICKS), ids=str)
def test_the_reader_keeps_the_laws_without_a_gpu(case):
    case.run(testing.host_device())
