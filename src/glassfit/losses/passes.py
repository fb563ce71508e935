"""A pass gives each row's gradient and hessian, and the rows' total loss, in compiled code.

The arguments are those of `Loss._evaluate`.
"""

import numpy as np

from glassfit.runtime.arrays import Floats
from glassfit.runtime.jit.compile import inline, loop, summing_loop
from glassfit.runtime.jit.elementary import exp, log
from glassfit.runtime.jit.vector import get, lane, load, put, splat

NO_PASS, SQUARED_PASS, BINARY_PASS, MULTINOMIAL_PASS, LOG_MEAN_PASS, SMOOTH_PASS, PINBALL_PASS = range(7)
SMOOTH_FIELDS = ("level", "density", "low", "high", "near", "whole", "least", "window", "unit")
_LEVEL, _DENSITY, _LOW, _HIGH, _NEAR, _WHOLE, _LEAST, _WINDOW, _UNIT = range(len(SMOOTH_FIELDS))
_TILE = 512


def work_size(n_outputs: int, n_rows: int) -> tuple[int, int]:
    """The shape of the scratch memory that a pass over `n_rows` needs."""
    return (n_outputs + 3, _TILE) if n_outputs > 1 else (1, n_rows)


@summing_loop
def squared_pass(y: Floats, raw: Floats, weight: Floats, out: Floats) -> float:
    total = 0.0
    for i in range(len(y)):
        error = raw[i] - y[i]
        put(out, 2 * i, error)
        put(out, 2 * i + 1, 1.0)
        total += error * error * (weight[i] if len(weight) else 1.0)
    return total / 2


@summing_loop
def pinball_pass(y: Floats, raw: Floats, weight: Floats, out: Floats, slopes: Floats) -> float:
    """`slopes` has the gradient of a score above its target, and of one below."""
    total, above, below = 0.0, slopes[0, 0], slopes[0, 1]
    for i in range(len(y)):
        gradient = above if raw[i] > y[i] else below if raw[i] < y[i] else 0.0
        put(out, 2 * i, gradient)
        put(out, 2 * i + 1, 1.0)
        total += (raw[i] - y[i]) * gradient * (weight[i] if len(weight) else 1.0)
    return total


@inline
def _weighted_total(values: Floats, weight: Floats) -> float:
    """Summed apart from the derivatives, so that those need no reordering to vectorise."""
    if len(weight):
        for i in range(len(values)):
            values[i] *= weight[i]
    size = len(values)
    while size > 1:
        half = size // 2
        size -= half
        upper = values[size:]
        for i in range(half):
            values[i] += upper[i]
    return values[0] if size else 0.0


@inline
def _sum_of_logs(values: Floats) -> float:
    """For values from 1 to 2. Products of 512 cannot overflow, and need only one logarithm."""
    total, whole = 0.0, len(values) & -16
    for first in range(0, whole, 8192):
        product = splat(1.0, 16)
        for at in range(first, min(whole, first + 8192), 16):
            product = product * load(values, at, 16)
        for k in range(16):
            total += log(lane(product, k))
    for at in range(whole, len(values)):
        total += log(values[at])
    return total


@loop
def binary_pass(y: Floats, raw: Floats, weight: Floats, out: Floats, values: Floats) -> float:
    for i in range(len(y)):
        odds = exp(-abs(raw[i]))
        likelier = 1.0 / (1.0 + odds)
        rarer = odds * likelier
        put(out, 2 * i, (1.0 - y[i]) - rarer if raw[i] >= 0 else rarer - y[i])
        put(out, 2 * i + 1, likelier * rarer)
        values[i] = 1.0 + odds
    logs = 0.0 if len(weight) else _sum_of_logs(values)
    for i in range(len(y)):
        values[i] = (log(values[i]) if len(weight) else 0.0) + (
            (raw[i] if raw[i] > 0 else 0.0) - y[i] * raw[i]
        )
    return logs + _weighted_total(values, weight)


@loop
def log_mean_pass(y: Floats, raw: Floats, weight: Floats, out: Floats, values: Floats, own: Floats) -> float:
    """Half a deviance. `own` has its power, and a factor on the Poisson hessian.

    Poisson and gamma are limits of the others, with formulas of their own.
    """
    power, damping = own[0, 0], own[0, 1]
    if power == 1:
        for i in range(len(y)):
            mean = exp(raw[i])
            put(out, 2 * i, mean - y[i])
            put(out, 2 * i + 1, mean * damping)
            values[i] = y[i] * (log(y[i] if y[i] > 0 else 1.0) - raw[i] - 1) + mean
    elif power == 2:
        for i in range(len(y)):
            ratio = y[i] * exp(-raw[i])
            put(out, 2 * i, 1 - ratio)
            put(out, 2 * i + 1, ratio)
            values[i] = ratio - log(y[i]) + raw[i] - 1
    else:
        low, high = power - 1, 2 - power
        by_low, by_high = 1 / low, 1 / high
        for i in range(len(y)):
            actual, expected = y[i] * exp(-low * raw[i]), exp(high * raw[i])
            put(out, 2 * i, expected - actual)
            put(out, 2 * i + 1, low * actual + high * expected)
            values[i] = actual * by_low + expected * by_high
        for i in range(len(y)):
            if y[i] > 0:  # most are not, and the branch saves their logarithms
                values[i] -= exp(high * log(y[i])) * by_low * by_high
    return _weighted_total(values, weight)


@inline
def log_mean_step(gradient: float, hessian: float, power: float) -> float:
    """log(sum y m^(1-p) / sum m^(2-p)), the best step for rows with these sums. A penalty on the hessian
    adds to both. Rows that are all zero have no optimum, and take a finite step down."""
    ratio = gradient / hessian
    return log(max(1 - (2 - power) * ratio, 1e-3)) - log(max(1 + (power - 1) * ratio, 1e-9))


@loop
def log_mean_steps(gradient: Floats, hessian: Floats, power: float, out: Floats) -> None:
    for at in range(out.size):
        put(out, at, log_mean_step(get(gradient, at), get(hessian, at), power))


@inline
def _multinomial_tile(y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, work: Floats) -> float:
    """One tile of rows from `start`, class by class, so that every inner loop runs along the rows."""
    n_classes, n = len(raw), len(y)
    top, total, values = work[n_classes, :n], work[n_classes + 1, :n], work[n_classes + 2, :n]
    for i in range(n):
        top[i], total[i] = -np.inf, 0.0
    for k in range(n_classes):
        scores = raw[k, start:]
        for i in range(n):
            top[i] = scores[i] if scores[i] > top[i] else top[i]
    for k in range(n_classes):
        scores, odds = raw[k, start:], work[k]
        for i in range(n):
            odds[i] = exp(scores[i] - top[i])
            total[i] += odds[i]
    for i in range(n):
        values[i] = log(total[i]) + top[i]
        total[i] = 1.0 / total[i]
    for i in range(n):
        values[i] -= raw[int(y[i]), start + i]
    for k in range(n_classes):
        odds, derivatives = work[k], out[k, start:]
        for i in range(n):
            probability = odds[i] * total[i]
            put(derivatives, 2 * i, probability - (1.0 if y[i] == k else 0.0))
            put(derivatives, 2 * i + 1, probability * (1.0 - probability))
    return _weighted_total(values, weight)


@loop
def multinomial_pass(y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, work: Floats) -> float:
    total = 0.0
    for at in range(0, len(y), _TILE):
        total += _multinomial_tile(y[at : at + _TILE], raw, weight[at : at + _TILE], out, start + at, work)
    return total


@inline
def _smooth_quantile(
    y: Floats, raw: Floats, start: int, k: int, own: Floats, out: Floats, values: Floats
) -> None:
    """The step from 0 to 1 in the pinball's gradient becomes the integral of an Epanechnikov kernel."""
    scores, first, last = raw[k, start:], raw[0, start:], raw[-1, start:]
    low, high = raw[int(own[_LOW]), start:], raw[int(own[_HIGH]), start:]
    level, near, whole, least, unit = own[_LEVEL], own[_NEAR], own[_WHOLE], own[_LEAST], own[_UNIT]
    by_window, density = 1 / own[_WINDOW], own[_DENSITY] * unit
    for i in range(len(y)):
        spread = near * abs(get(high, i) - get(low, i)) + whole * abs(get(last, i) - get(first, i)) + least
        error, by_spread = get(scores, i) - get(y, i), 1 / spread
        t = error * by_spread * by_window
        t = -1.0 if t < -1.0 else t
        t = 1.0 if t > 1.0 else t
        put(out, 2 * i, (0.5 + t * (0.75 - 0.25 * t * t) - level) * unit)
        put(out, 2 * i + 1, density * by_spread)
    for i in range(len(y)):
        error = get(scores, i) - get(y, i)
        put(values, i, get(values, i) + (error if error > 0 else 0.0) - level * error)


@loop
def smooth_pass(
    y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, work: Floats, parameters: Floats
) -> float:
    """`parameters` has the `SMOOTH_FIELDS` of each quantile, which `working.py` explains."""
    total = 0.0
    for at in range(0, len(y), _TILE):
        tile = y[at : at + _TILE]
        values = work[0, : len(tile)]
        for i in range(len(tile)):
            put(values, i, 0.0)
        for k in range(len(raw)):
            _smooth_quantile(tile, raw, start + at, k, parameters[k], out[k, start + at :], values)
        total += _weighted_total(values, weight[at : at + _TILE])
    return total


@inline
def run_pass(
    kind: int,
    parameters: Floats,
    y: Floats,
    raw: Floats,
    weight: Floats,
    out: Floats,
    start: int,
    work: Floats,
) -> float:
    """`y` and `weight` hold only the rows from `start` that are wanted."""
    stop = start + len(y)
    if kind == SQUARED_PASS:
        return squared_pass(y, raw[0, start:stop], weight, out[0, start:stop])
    if kind == PINBALL_PASS:
        return pinball_pass(y, raw[0, start:stop], weight, out[0, start:stop], parameters)
    if kind == BINARY_PASS:
        return binary_pass(y, raw[0, start:stop], weight, out[0, start:stop], work[0, : stop - start])
    if kind == LOG_MEAN_PASS:
        return log_mean_pass(y, raw[0, start:stop], weight, out[0, start:stop], work[0, : len(y)], parameters)
    if kind == SMOOTH_PASS:
        return smooth_pass(y, raw, weight, out, start, work, parameters)
    return multinomial_pass(y, raw, weight, out, start, work)
