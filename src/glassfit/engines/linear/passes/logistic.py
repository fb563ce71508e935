"""The binary log loss and its gradient over a block of numbers, in a single trip through memory.

Rows go in tiles that stay in the fastest cache: scores, then the loss's own loop, then the sums. The
next tile is fetched meanwhile. `objective.py` does the same in three sweeps for every other case, through
`Loss._evaluate`, which a loop cannot call.
"""

import numpy as np

from glassfit.engines.linear.rows import LinearBlock
from glassfit.engines.linear.terms import Terms
from glassfit.losses.passes import binary_pass
from glassfit.runtime.arrays import Floats, read_only
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.vector import Vector, lane, load, multiply_add, prefetch, splat, store

_TILE = 32


@inline
def _total(vector: Vector) -> float:
    total: float = (lane(vector, 0) + lane(vector, 1)) + (lane(vector, 2) + lane(vector, 3))
    return total


@inline
def _score_four(numbers: Floats, i: int, centres: Floats, slopes: Floats, offset: float, out: Floats) -> None:
    d = len(slopes)
    a = b = c = e = splat(0.0, 4)
    for j in range(0, d - 3, 4):
        at, centre, slope = i * d + j, load(centres, j, 4), load(slopes, j, 4)
        prefetch(numbers, (i + _TILE) * d + 4 * j)
        a = multiply_add(load(numbers, at, 4) - centre, slope, a)
        b = multiply_add(load(numbers, at + d, 4) - centre, slope, b)
        c = multiply_add(load(numbers, at + 2 * d, 4) - centre, slope, c)
        e = multiply_add(load(numbers, at + 3 * d, 4) - centre, slope, e)
    out[0], out[1] = _total(a) + offset, _total(b) + offset
    out[2], out[3] = _total(c) + offset, _total(e) + offset
    for j in range(d // 4 * 4, d):
        for k in range(4):
            out[k] += (numbers[i + k, j] - centres[j]) * slopes[j]


@inline
def _add_four(numbers: Floats, i: int, centres: Floats, gradients: Floats, sums: Floats) -> None:
    d = len(sums)
    p, q, r, s = gradients[0], gradients[1], gradients[2], gradients[3]
    for j in range(0, d - 3, 4):
        at, centre = i * d + j, load(centres, j, 4)
        prefetch(numbers, (i + _TILE) * d + 4 * j + 8)
        total = multiply_add(load(numbers, at, 4) - centre, p, load(sums, j, 4))
        total = multiply_add(load(numbers, at + d, 4) - centre, q, total)
        total = multiply_add(load(numbers, at + 2 * d, 4) - centre, r, total)
        store(sums, j, multiply_add(load(numbers, at + 3 * d, 4) - centre, s, total))
    for j in range(d // 4 * 4, d):
        for k in range(4):
            sums[j] += (numbers[i + k, j] - centres[j]) * gradients[k]


@loop
def _tiles(
    numbers: Floats,
    y: Floats,
    weight: Floats,
    centres: Floats,
    coef: Floats,
    sums: Floats,
    work: Floats,
    out: Floats,
) -> float:
    raw, gradients, loss = work[0], work[1], 0.0
    for at in range(0, len(y), _TILE):
        for i in range(0, _TILE, 4):
            _score_four(numbers, at + i, centres, coef[1:], coef[0], raw[i:])
        loss += binary_pass(y[at : at + _TILE], raw, weight[at : at + _TILE], out, work[2])
        for i in range(_TILE):
            gradients[i] = out[i, 0] * weight[at + i]
            sums[0] += gradients[i]
        for i in range(0, _TILE, 4):
            _add_four(numbers, at + i, centres, gradients[i:], sums[1:])
    return loss


def _padded(array: Floats) -> Floats:
    tile = np.zeros((_TILE, *array.shape[1:]))
    tile[: len(array)] = array
    return tile


def logistic_gradient(block: LinearBlock, terms: Terms, parameters: Floats) -> tuple[float, Floats]:
    """The total loss and its gradient. The last tile is filled up with rows that weigh nothing."""
    assert isinstance(block.numbers, np.ndarray)
    whole = len(block.target) // _TILE * _TILE
    scales, sums = np.append(1.0, terms.scales), np.zeros(terms.size)
    rest = terms.centres, parameters[0] / scales, sums, np.empty((3, _TILE)), np.empty((_TILE, 2))
    loss = _tiles(block.numbers, block.target[:whole], block.weight, *rest)
    if whole < len(block.target):
        numbers, y, weight = (_padded(part[whole:]) for part in (block.numbers, block.target, block.weight))
        loss += _tiles(read_only(numbers), y, weight, *rest)
    return loss, (sums / scales)[None]
