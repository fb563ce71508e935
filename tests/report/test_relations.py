import numpy as np
import pytest

from glassfit.report.charts import numbers
from glassfit.report.relations import correlation_text, pearson
from glassfit.report.variables import Variable

rng = np.random.default_rng(0)
x = rng.normal(size=100)
y = x + rng.normal(size=100)


def test_pearsons_r_counts_weights_as_repeats_and_skips_gaps():
    weight = rng.integers(1, 4, 100)
    expected = np.corrcoef(x.repeat(weight), y.repeat(weight))[0, 1]
    assert pearson(np.r_[1e200 * x, np.nan], np.r_[y + 1e6, 0], np.r_[weight, 1.0]) == pytest.approx(expected)
    assert np.isnan(pearson(np.ones(100), y, weight))


def test_a_category_is_correlated_by_its_strongest_level():
    codes = np.where(y > 1, 2.0, np.arange(100) % 2)
    text = correlation_text(
        Variable("c", codes, ("a", "b", "high")), Variable("y", y, numbers=y), np.ones(100)
    )
    assert text == f"Pearson's r = {np.corrcoef(codes == 2, y)[0, 1]:.2f} for “high” against the rest"


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-12, 0), (1e-3, 1.7e9), (1e30, 0)])
def test_shortened_numbers_keep_their_shape(scale, shift):
    values = scale * x + shift
    *kept, gap, infinite = numbers(np.r_[values, np.nan, np.inf])
    assert gap is infinite is None
    np.testing.assert_allclose(kept, values, rtol=1e-15, atol=1e-5 * scale)
