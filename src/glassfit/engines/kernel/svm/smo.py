"""Sequential minimal optimisation in two levels.

Each *round* takes a working set of the rows that most violate the optimality conditions, iterates on it
within the processor's cache, and then updates the others' residuals in one product. A small problem is a
single working set. *Shrinking* sets aside rows that sit firmly at a bound, and checks them at the end.
"""

import math
from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel.gram import Gram
from glassfit.engines.kernel.stopping import stop_reason
from glassfit.engines.kernel.svm import smo_loops
from glassfit.engines.kernel.svm.smo_loops import (
    BEST_GAIN,
    GAP,
    INTERCEPT,
    LEAST_COST,
    LOSS,
    Dual,
    SMOWorkspace,
)
from glassfit.kernels import tiles
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints

_WHOLE_PROBLEM, _WORKING_SET, _LEAST_WORKING_SET = 2048, 1024, 16
_PART_SHARE = 0.3  # a round on a subset stops at this share of the violation: other rounds will disturb it
_ROUND_ITERATIONS = 40  # for each member
_WORTH_SHRINKING = 0.9

COLUMNS = (
    "iterations",
    "loss",
    "dual_objective",
    "duality_gap",
    "violation",
    "support_vectors",
    "active_rows",
)


class SMOLimits(NamedTuple):
    """`max_iter` of `None` allows half a million iterations, and 500 more for each row.

    A round on the whole problem leaves `round_share` of the violation; it only sets how often to record.
    """

    tol: float
    max_iter: int | None
    cache_bytes: float
    shrinking: bool
    round_share: float = 0.1


class DualSolution(NamedTuple):
    """`rounds` has a row for each round, from the start, with the `COLUMNS`."""

    coef: Floats
    intercept: float
    rounds: Floats
    stop_reason: str


def solve_dual(
    gram: Gram, target: Floats, low: Floats, high: Floats, epsilon: float, limits: SMOLimits, n_threads: int
) -> DualSolution:
    n = len(target)
    dual = Dual(low, high, gram.diagonal, np.zeros(n), target.copy(), float(epsilon))
    solver, rounds = _Solver(gram, dual, limits, n_threads), []
    most, stalled = limits.max_iter or 500_000 + 500 * n, False
    while True:
        violation = solver.assess()
        reason = stop_reason(violation <= limits.tol, solver.iterations >= most, stalled)
        if reason and solver.unshrink():
            stalled = False
            continue
        rounds.append(solver.record(violation))
        if reason:
            return DualSolution(dual.coef, float(solver.state[INTERCEPT]), np.array(rounds), reason)
        digits = math.log(max(rounds[0][COLUMNS.index("violation")], violation) / limits.tol)
        progress.report("Support vectors", int(100 * (1 - math.log(violation / limits.tol) / digits)), 100)
        if limits.shrinking:
            solver.shrink()
        stalled = not solver.improve(violation, most - solver.iterations)


class _Solver:
    def __init__(self, gram: Gram, dual: Dual, limits: SMOLimits, n_threads: int) -> None:
        self.gram, self.dual, self.limits, self.n_threads = gram, dual, limits, n_threads
        self.target = dual.residual.copy()
        self.active = self.all_rows = np.arange(len(dual.coef))
        self.members = self.all_rows[:0]
        self.shrunk: list[tuple[Ints, Floats]] = []  # rows, and the coefficients when they were shrunk
        self.state, self.iterations, self.objective = np.empty(5), 0, 0.0
        fitting = max(_LEAST_WORKING_SET, math.isqrt(int(limits.cache_bytes / gram.points.dense.itemsize)))
        self.whole_problem, self.working_set = min(_WHOLE_PROBLEM, fitting), min(_WORKING_SET, fitting)

    def assess(self) -> float:
        """How far the best gain exceeds the least cost."""
        self.gains, self.costs = np.empty(len(self.active)), np.empty(len(self.active))
        smo_loops.assess(self.dual, self.active, self.gains, self.costs, self.state)
        return float(self.state[BEST_GAIN] - self.state[LEAST_COST])

    def record(self, violation: float) -> tuple[float, ...]:
        """Rows set aside count as still optimal, which leaves the gap to the others."""
        coef, loss, gap = self.dual.coef, float(self.state[LOSS]), max(float(self.state[GAP]), 0.0)
        if self.shrunk:  # their residuals are out of date, but the objective tells their loss
            loss = 2 * self.objective + gap - self.target @ coef + self.dual.epsilon * np.abs(coef).sum()
        n_support = int(np.count_nonzero(coef != 0))
        return self.iterations, loss, self.objective, gap, max(violation, 0.0), n_support, len(self.active)

    def shrink(self) -> None:
        """Set aside the rows that are in no violating pair."""
        if len(self.active) <= self.working_set or len(self.all_rows) <= self.whole_problem:
            return
        keep = (self.gains >= self.state[LEAST_COST]) | (self.costs <= self.state[BEST_GAIN])
        if np.count_nonzero(keep) < _WORTH_SHRINKING * len(keep):
            self.shrunk.append((self.active[~keep], self.dual.coef.copy()))
            self.active, self.gains, self.costs = self.active[keep], self.gains[keep], self.costs[keep]

    def unshrink(self) -> bool:
        """Bring back the rows set aside, up to date. Says whether there were any."""
        shrunk, self.shrunk, self.active = self.shrunk, [], self.all_rows
        for rows, coef in shrunk:
            self._update_residuals(rows, self.all_rows, self.dual.coef - coef)
        return bool(shrunk)

    def improve(self, violation: float, most: int) -> int:
        """One round; returns its iterations."""
        members, others = self._choose()
        share = _PART_SHARE if len(others) else self.limits.round_share
        tolerance = max(0.9 * self.limits.tol, violation * share)
        if members is not self.members:
            self.members = members
            self.positions, self.work = _workspace(self.gram, members)
        before, most = self.dual.coef[members], min(most, _ROUND_ITERATIONS * max(len(members), 256))
        iterations, increase = smo_loops.optimise(
            self.dual, members, self.gram.points, self.positions, self.work, tolerance, most
        )
        if len(others):
            self._update_residuals(others, members, self.dual.coef[members] - before)
        self.iterations += iterations
        self.objective += increase
        return iterations

    def _choose(self) -> tuple[Ints, Ints]:
        """The working set and the other active rows. Members strictly inside their bounds stay in it."""
        if len(self.active) <= self.whole_problem:
            return self.active, self.active[:0]
        chosen = np.zeros(len(self.all_rows), bool)
        chosen[self.members] = True
        chosen = chosen[self.active] & (self.gains == self.costs)
        free = np.flatnonzero(chosen)
        if (spare := len(free) - self.working_set // 2) > 0:
            chosen[np.roll(free, -self.iterations)[:spare]] = False
        each = (self.working_set - min(len(free), self.working_set // 2)) // 2
        intercept = self.state[INTERCEPT]
        for excess in (self.gains - intercept, intercept - self.costs):
            chosen[_violators(excess, each, self.iterations)] = True
        return self.active[chosen], self.active[~chosen]

    def _update_residuals(self, rows: Ints, members: Ints, change: Floats) -> None:
        if (moved := np.flatnonzero(change)).size:
            effect = self.gram.product(rows, members[moved], change[moved, None], self.n_threads)
            self.dual.residual[rows] -= effect[:, 0]


def _violators(excess: Floats, count: int, turn: int) -> Ints:
    """The worst few rows, and an even spread of the other violators.

    The worst alone all lie in one corner, and a fit to them would swing wildly everywhere else.
    """
    violating = np.flatnonzero(excess > 0)
    if len(violating) <= count:
        return np.argpartition(excess, -count)[-count:]
    n_worst = 1 + count // 10
    spread = (turn + np.arange(count - n_worst) * len(violating) // (count - n_worst)) % len(violating)
    picks: Ints = np.concatenate([np.argpartition(excess[violating], -n_worst)[-n_worst:], spread])
    return violating[picks]


def _workspace(gram: Gram, members: Ints) -> tuple[Ints, SMOWorkspace]:
    depth, width = tiles.panel_shape(gram.points)
    n, n_panels, compiled = len(members), -(-len(members) // width), len(gram.positions) > 0
    room = tiles.aligned((6 + depth * compiled + n, n_panels * width), gram.points.dense.dtype)
    lanes, panels, rows = room[:6], room[6:-n].reshape(-1, depth, width), room[-n:]
    if compiled:
        slots = np.full(n + 1, -1)
        slots[-1] = 0
        return gram.positions[members], SMOWorkspace(lanes, panels, rows, slots)
    rows[:, :n], rows[:, n:] = gram.block(members), 0.0
    return members, SMOWorkspace(lanes, panels, rows, np.arange(n + 1))
