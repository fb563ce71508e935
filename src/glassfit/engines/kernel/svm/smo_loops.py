"""The loops of sequential minimal optimisation.

Classification and regression share one dual, with one signed coefficient for each row:

    maximise  target.coef - epsilon sum |coef| - coef'K coef / 2,  with low <= coef <= high and sum coef = 0

With residual = target - K coef, raising a coefficient gains `residual + rise` per unit; lowering it costs
`residual + fall`; `rise` and `fall` are epsilon with a sign, or infinite at a bound. The optimum is reached
when no gain exceeds any cost. Each iteration moves weight from one row to another.
"""

from typing import NamedTuple

import numpy as np

from glassfit.kernels.tile_loops import PackedPoints, apply_profile, compare_with_panel, pack
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.lanes import largest
from glassfit.runtime.jit.vector import load, multiply_add, select, splat, store

LANES = 16
_FLAT = 1e-12  # the curvature taken between two rows that the kernel cannot tell apart

# The rows of `SMOWorkspace.lanes`, and the entries of `assess`'s output.
RESIDUAL, RISE, FALL, DIAGONAL, INDEX, CONSTANTS = range(6)
BEST_GAIN, LEAST_COST, INTERCEPT, LOSS, GAP = range(5)


class Dual(NamedTuple):
    low: Floats
    high: Floats
    diagonal: Floats
    coef: Floats
    residual: Floats
    epsilon: float


class SMOWorkspace(NamedTuple):
    """A working set, in the kernel's precision and padded to whole panels.

    Kernel rows are computed when first wanted and kept in `rows`; `slots[i]` says where, or is -1.
    The last slot counts the rows kept.
    """

    lanes: Matrix
    panels: Matrix
    rows: Matrix
    slots: Ints


@inline
def _rise(coef: float, high: float, epsilon: float) -> float:
    return -np.inf if coef >= high else -epsilon if coef >= 0 else epsilon


@inline
def _fall(coef: float, low: float, epsilon: float) -> float:
    return np.inf if coef <= low else epsilon if coef <= 0 else -epsilon


@routine
def _kernel_row(points: PackedPoints, positions: Ints, work: SMOWorkspace, i: int) -> int:
    if work.slots[i] < 0:
        work.slots[i] = work.slots[-1]
        work.slots[-1] += 1
        row = work.rows[work.slots[i]]
        for p in range(len(work.panels)):
            compare_with_panel(points, positions[i], work.panels[p], row, p * work.panels.shape[2])
        apply_profile(points, row)
    return work.slots[i]  # type: ignore[no-any-return]


@inline
def _move_and_scan(lanes: Matrix, raised: Matrix, lowered: Matrix, step: float) -> tuple[int, float, float]:
    """Bring the residuals up to date; return the row of greatest gain, that gain, and the least cost."""
    n = lanes.shape[1]
    best = splat(lanes[CONSTANTS, 0], LANES)
    least, where = 0 - best, load(lanes, INDEX * n, LANES)
    for at in range(0, n, LANES):
        change = load(lowered, at, LANES) - load(raised, at, LANES)
        residual = multiply_add(change, step, load(lanes, at, LANES))
        store(lanes, at, residual)
        gain = residual + load(lanes, RISE * n + at, LANES)
        cost = residual + load(lanes, FALL * n + at, LANES)
        where = select(gain > best, load(lanes, INDEX * n + at, LANES), where)
        best, least = select(gain > best, gain, best), select(cost < least, cost, least)
    top = largest(best)
    return int(largest(select(best == top, where, 0))), top, -largest(0 - least)


@inline
def _partner(lanes: Matrix, row: Matrix, i: int, gain: float) -> int:
    """The row to lower that raises the dual most, by the second-order rule of Fan, Chen and Lin."""
    n = lanes.shape[1]
    best, where = splat(lanes[CONSTANTS, 0], LANES), load(lanes, INDEX * n, LANES)
    own = lanes[DIAGONAL, i]
    for at in range(0, n, LANES):
        slope = gain - (load(lanes, at, LANES) + load(lanes, FALL * n + at, LANES))
        slope = select(slope > 0, slope, 0)
        curvature = multiply_add(load(row, at, LANES), -2.0, load(lanes, DIAGONAL * n + at, LANES) + own)
        improvement = slope * slope / select(curvature > _FLAT, curvature, _FLAT)
        where = select(improvement > best, load(lanes, INDEX * n + at, LANES), where)
        best = select(improvement > best, improvement, best)
    return int(largest(select(best == largest(best), where, 0)))


@inline
def _set_limits(dual: Dual, row: int, lanes: Matrix, i: int) -> None:
    lanes[RISE, i] = _rise(dual.coef[row], dual.high[row], dual.epsilon)
    lanes[FALL, i] = _fall(dual.coef[row], dual.low[row], dual.epsilon)


@routine
def _fill_workspace(
    dual: Dual, members: Ints, points: PackedPoints, positions: Ints, work: SMOWorkspace
) -> None:
    lanes = work.lanes
    lanes[CONSTANTS, 0] = -np.inf
    for i in range(lanes.shape[1]):
        lanes[INDEX, i] = i
        if i < len(members):
            lanes[RESIDUAL, i], lanes[DIAGONAL, i] = dual.residual[members[i]], dual.diagonal[members[i]]
            _set_limits(dual, members[i], lanes, i)
        else:
            lanes[RESIDUAL, i], lanes[DIAGONAL, i], lanes[RISE, i], lanes[FALL, i] = 0, 0, -np.inf, np.inf
    if work.slots[-1] == 0:
        for p in range(len(work.panels)):
            pack(points, positions[p * work.panels.shape[2] :], work.panels[p])


@loop
def optimise(
    dual: Dual,
    members: Ints,
    points: PackedPoints,
    positions: Ints,
    work: SMOWorkspace,
    tolerance: float,
    most: int,
) -> tuple[int, float]:
    """Iterate on the members until they meet the tolerance. Returns the iterations and the dual's rise."""
    _fill_workspace(dual, members, points, positions, work)
    lanes, coef = work.lanes, dual.coef
    raised = lowered = lanes[INDEX]
    step, iterations, increase = 0.0, 0, 0.0
    while True:
        i, gain, cost = _move_and_scan(lanes, raised, lowered, step)
        if iterations >= most or not gain - cost > tolerance:
            break
        raised = work.rows[_kernel_row(points, positions, work, i)]
        j = _partner(lanes, raised, i, gain)
        slope = np.float64(gain) - (lanes[RESIDUAL, j] + lanes[FALL, j])
        if not slope > 0:
            break
        lowered = work.rows[_kernel_row(points, positions, work, j)]
        curvature = max(np.float64(raised[i]) - raised[j] - lowered[i] + lowered[j], _FLAT)
        # A coefficient stops at zero, where the slope changes, and lands on a bound exactly.
        up, down = members[i], members[j]
        ceiling, floor = 0.0 if coef[up] < 0 else dual.high[up], 0.0 if coef[down] > 0 else dual.low[down]
        step = min(slope / curvature, min(ceiling - coef[up], coef[down] - floor))
        reach = step * (1 + 1e-12)
        coef[up] = ceiling if reach >= ceiling - coef[up] else coef[up] + step
        coef[down] = floor if reach >= coef[down] - floor else coef[down] - step
        _set_limits(dual, up, lanes, i)
        _set_limits(dual, down, lanes, j)
        iterations, increase = iterations + 1, increase + step * (slope - step * curvature / 2)
    for i in range(len(members)):
        dual.residual[members[i]] = lanes[RESIDUAL, i]
    return iterations, increase


@loop
def assess(dual: Dual, active: Ints, gains: Floats, costs: Floats, out: Floats) -> None:
    """Each active row's gain and cost; the intercept; and those rows' loss and duality gap."""
    best, least, free_total, n_free = -np.inf, np.inf, 0.0, 0
    for at in range(len(active)):
        i = np.uint64(active[at])
        gains[at] = gain = dual.residual[i] + _rise(dual.coef[i], dual.high[i], dual.epsilon)
        costs[at] = cost = dual.residual[i] + _fall(dual.coef[i], dual.low[i], dual.epsilon)
        best, least = gain if gain > best else best, cost if cost < least else least
        free_total, n_free = free_total + (gain if gain == cost else 0.0), n_free + (gain == cost)
    intercept = free_total / n_free if n_free else (best + least) / 2
    loss, gap = 0.0, 0.0
    for at in range(len(active)):
        row = np.uint64(active[at])
        error, coef = dual.residual[row] - intercept, dual.coef[row]
        above, below = error - dual.epsilon, -error - dual.epsilon
        own = dual.high[row] * (above + abs(above)) / 2 - dual.low[row] * (below + abs(below)) / 2
        loss, gap = loss + own, gap + (own - coef * error + dual.epsilon * abs(coef))
    out[BEST_GAIN], out[LEAST_COST], out[INTERCEPT] = best, least, intercept
    out[LOSS], out[GAP] = loss, gap
