import math
from fractions import Fraction

import numpy as np

from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.elementary import exp, log
from glassfit.runtime.sums import exact_sum


@loop
def _exp_and_log(x, out):
    for i in range(len(x)):
        out[0, i], out[1, i] = exp(x[i]), log(abs(x[i]))


def test_exp_and_log_match_numpy():
    x = np.concatenate([np.linspace(-700, 700, 5000), np.random.default_rng(0).normal(size=5000)])
    out = np.empty((2, len(x)))
    _exp_and_log(x, out)
    np.testing.assert_allclose(out, [np.exp(x), np.log(np.abs(x))], rtol=1e-15)


def test_an_exact_sum_loses_nothing():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=300) * 10.0 ** rng.integers(-300, 300, 300), [5e-324, -0.0])
    assert exact_sum(values) == sum(map(Fraction, values))
    assert float(exact_sum(values[::-1])) == math.fsum(values)


def test_draws_are_uniform_and_can_be_read_from_any_position():
    draws = uniforms(stream(0, "rows", 1), 100_000)
    np.testing.assert_array_equal(uniforms(stream(0, "rows", 1), 10, first=500), draws[500:510])
    assert np.abs(np.histogram(draws, 10, (0, 1))[0] - 10_000).max() < 400
    assert abs(np.corrcoef(draws, uniforms(stream(0, "rows", 2), 100_000))[0, 1]) < 0.015
