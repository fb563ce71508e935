import numpy as np
import pytest

from glassfit.runtime.finite import all_finite


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row", [0, 200_000, -1])
@pytest.mark.parametrize("cell", [0.0, 3e38, np.nan, -np.inf])
def test_one_cell_decides_whether_a_large_table_is_finite(cell, row, dtype):
    values = np.ones((300_001, 3), dtype)
    values[row, -1] = cell
    assert all_finite(values, 2) == np.isfinite(cell)
