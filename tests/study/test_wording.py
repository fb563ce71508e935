import math

import pytest

from glassfit.study.wording import gap_text


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [(-0.0123, 45.6, "-0.012 to +46"), (0, 0, ""), (None, None, ""), (-math.inf, math.inf, "unknown")],
)
def test_a_gap_is_an_interval_unless_nothing_bounds_it(low, high, text):
    assert gap_text({"difference_low": low, "difference_high": high}) == text
