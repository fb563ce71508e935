"""The Poisson, gamma and Tweedie losses with both derivatives, as one compiled pass over the rows.

With variance power p and mean m, all three are made of `actual` = y m^(1-p) and `expected` = m^(2-p).
"""

from glassfit.runtime.arrays import Floats
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.elementary import exp, log

_TINY = 1e-300


@loop
def deviance_pass(y: Floats, raw: Floats, power: float, out: Floats) -> None:
    """The rows of `out` receive each row's half deviance, gradient and hessian."""
    values, gradients, hessians = out[0], out[1], out[2]
    for i in range(len(y)):
        values[i] = log(y[i] if y[i] > _TINY else _TINY)
    if power == 1:
        for i in range(len(y)):
            hessians[i] = exp(raw[i])
        for i in range(len(y)):
            gradients[i] = hessians[i] - y[i]
            values[i] = y[i] * (values[i] - raw[i]) + gradients[i]
    elif power == 2:
        for i in range(len(y)):
            hessians[i] = y[i] * exp(-raw[i])
        for i in range(len(y)):
            gradients[i] = 1.0 - hessians[i]
            values[i] = (raw[i] - values[i]) - gradients[i]
    else:
        down, up = power - 1, 2 - power
        for i in range(len(y)):
            values[i] = exp(up * values[i]) if y[i] > 0 else 0.0
        for i in range(len(y)):
            hessians[i] = y[i] * exp(-down * raw[i])
        for i in range(len(y)):
            gradients[i] = exp(up * raw[i])
        for i in range(len(y)):
            actual, expected = hessians[i], gradients[i]
            gradients[i], hessians[i] = expected - actual, down * actual + up * expected
            values[i] = (up * actual + down * expected - values[i]) * (1 / (down * up))
