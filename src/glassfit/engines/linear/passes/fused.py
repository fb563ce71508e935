"""A loss of one score and its gradient over a block, in a single trip through memory.

Rows go in tiles that stay in the fastest cache: scores, then the loss's own loop, then the sums. The
next tile is fetched meanwhile. This serves the binary log loss and the deviances. `objective.py` does the
same in three sweeps for every other case, through `Loss._evaluate`, which a loop cannot call.
"""

import numpy as np

from glassfit.engines.linear.passes.deviance import deviance_pass
from glassfit.engines.linear.rows import LinearBlock
from glassfit.engines.linear.terms import Terms
from glassfit.losses.passes import binary_pass
from glassfit.runtime.arrays import Floats, Int32s, read_only
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.vector import Vector, get, lane, load, multiply_add, prefetch, put, splat, store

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
    rows: tuple[Floats, Int32s, Floats, Floats],
    power: float,
    centres: Floats,
    coef: Floats,
    totals: tuple[Floats, Floats],
    work: Floats,
    out: Floats,
) -> float:
    """`power` is 0 for the log loss. `coef` has the offset, a zero for no code, and then the slopes.

    `totals` has the sums of the ones and the numbers, then copies of the indicators' that take turns.
    """
    (numbers, codes, y, weight), (sums, banks), d = rows, totals, rows[0].shape[1]
    raw, gradients, loss, mask, size = work[0], work[1], 0.0, len(banks) - 1, banks.shape[1]
    for at in range(0, len(y), _TILE):
        for i in range(0, _TILE, 4):
            _score_four(numbers, at + i, centres, coef[2 : 2 + d], coef[0], raw[i:])
        for c in range(codes.shape[1]):
            for i in range(_TILE):
                raw[i] += get(coef, codes[np.uint64(at + i), c] + 2)
        if power:
            deviance_pass(y[at : at + _TILE], raw, power, work[2:])
            for i in range(_TILE):
                loss += work[2, i] * get(weight, at + i)
                gradients[i] = work[3, i] * get(weight, at + i)
        else:
            loss += binary_pass(y[at : at + _TILE], raw, weight[at : at + _TILE], out, work[2])
            for i in range(_TILE):
                gradients[i] = out[i, 0] * weight[at + i]
        total = sums[0]
        for i in range(_TILE):
            total += gradients[i]
        sums[0] = total
        for i in range(0, _TILE, 4):
            _add_four(numbers, at + i, centres, gradients[i:], sums[1 : 1 + d])
        for c in range(codes.shape[1]):
            for i in range(_TILE):
                place = (i & mask) * size + codes[np.uint64(at + i), c] + 1
                put(banks, place, get(banks, place) + gradients[i])
    return loss


def fused_gradient(
    block: LinearBlock, terms: Terms, power: float, parameters: Floats
) -> tuple[float, Floats]:
    """The total loss and its gradient. The last tile is filled up with rows that weigh nothing."""
    assert isinstance(block.numbers, np.ndarray)
    n_rows, own = len(block.target), slice(1 + terms.n_numbers, None)
    scales, centres, sums = (
        np.append(1.0, terms.scales),
        terms.centres[terms.n_numbers :],
        np.zeros(terms.size),
    )
    coef = np.concatenate(
        [[parameters[0, 0] - parameters[0, own] @ centres, 0.0], parameters[0, 1:] / terms.scales]
    )
    banks, whole = np.zeros((8 if terms.size <= 256 else 1, terms.size)), n_rows // _TILE * _TILE
    rest = float(power), terms.centres, coef, (sums, banks), np.empty((5, _TILE)), np.empty((_TILE, 2))
    target, weight = read_only(block.target), read_only(block.weight)
    loss = _tiles((block.numbers, block.codes, target[:whole], weight), *rest)
    if whole < n_rows:
        tail = np.minimum(np.arange(whole, whole + _TILE), n_rows - 1)
        weight = read_only(weight[tail] * (np.arange(_TILE) < n_rows - whole))
        loss += _tiles(
            (read_only(block.numbers[tail]), block.codes[tail], read_only(target[tail]), weight), *rest
        )
    sums[own] = banks[:, own].sum(axis=0) - sums[0] * centres
    return (loss if loss > 0 or np.isnan(loss) else 0.0), (sums / scales)[None]
