"""A quadratic plus an L1 penalty, by coordinate descent and by Newton steps on the non-zero coordinates.

Sweeps find which coordinates are zero, but crawl where terms are correlated. So once they have cost enough,
a Newton step solves for the others at once. Its Cholesky factor is updated as coordinates come and go, which
makes each point of a lasso path cheap.
"""

import numpy as np

from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.jit.compile import inline, summing_loop
from glassfit.runtime.progress import stop_if_cancelled

_DAMPING = 1e-11  # lets dependent terms share a factor; a step along them ends where one reaches zero
_MOST_ROUNDS = 100


@inline
def _add_multiple(total: Floats, factor: float, values: Floats) -> None:
    for j in range(len(total)):
        total[j] += factor * values[j]


@summing_loop
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@inline
def _solve_transposed(upper: Floats, vector: Floats) -> None:
    for i in range(len(vector)):
        vector[i] /= upper[i, i]
        _add_multiple(vector[i + 1 :], -vector[i], upper[i][i + 1 :])


@inline
def _append(upper: Floats, members: Ints, n: int, column: Floats, diagonal: float, work: Floats) -> None:
    for i in range(n):
        work[i] = column[members[i]]
    _solve_transposed(upper, work[:n])
    for i in range(n):
        upper[i, n] = work[i]
    upper[n, n] = np.sqrt(max(diagonal - _dot(work[:n], work[:n]), 0.0) + _DAMPING * diagonal)


@inline
def _delete(upper: Floats, members: Ints, n: int, at: int) -> None:
    """Close the gap, and rotate neighbouring rows until the factor is triangular again."""
    for i in range(n):
        row = upper[i][max(at, i - 1) : n]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(at, n - 1):
        members[i] = members[i + 1]
        first, second = upper[i][i : n - 1], upper[i + 1][i : n - 1]
        length = np.hypot(first[0], second[0])
        cosine, sine = first[0] / length, second[0] / length
        for j in range(len(first)):
            first[j], second[j] = cosine * first[j] + sine * second[j], cosine * second[j] - sine * first[j]


@summing_loop
def _newton_step(
    quadratic: tuple[Floats, Floats, Floats],
    x: Floats,
    gradient: Floats,
    upper: Floats,
    members: Ints,
    n: int,
    work: Floats,
) -> int:
    """To the lowest point among those with no other signs. Returns how many coordinates the factor holds."""
    (hessian, ridge, lasso), (before, pull, step) = quadratic, (work[0], work[1], work[2])
    for i in range(n - 1, -1, -1):
        if x[members[i]] == 0:
            _delete(upper, members, n, i)
            n -= 1
    for j in range(len(x)):
        before[j], pull[j] = x[j], 0.0
    for i in range(n):
        pull[members[i]] = 1.0
    for j in range(len(x)):
        if x[j] != 0 and not pull[j]:
            _append(upper, members, n, hessian[j], hessian[j, j] + ridge[j], step)
            members[n] = j
            n += 1
        pull[j] = -gradient[j] - (lasso[j] if x[j] > 0 else -lasso[j])
    left = 1.0
    while n:
        for i in range(n):
            step[i] = left * pull[members[i]]
        _solve_transposed(upper, step[:n])
        for i in range(n - 1, -1, -1):
            step[i] = (step[i] - _dot(step[i + 1 : n], upper[i][i + 1 : n])) / upper[i, i]
        length, blocking = 1.0, -1
        for i in range(n):
            j = members[i]
            if lasso[j] and (x[j] + length * step[i]) * x[j] <= 0:
                length, blocking = -x[j] / step[i] if x[j] else 0.0, i
        for i in range(n):
            x[members[i]] += length * step[i]
        if blocking < 0:
            break
        x[members[blocking]], left = 0.0, left * (1 - length)
        _delete(upper, members, n, blocking)
        n -= 1
    for j in range(len(x)):
        if x[j] != before[j]:
            _add_multiple(gradient, x[j] - before[j], hessian[j])
            gradient[j] += (x[j] - before[j]) * ridge[j]
    return n


@summing_loop
def _sweep_until(
    quadratic: tuple[Floats, Floats, Floats], x: Floats, gradient: Floats, members: Ints, tol: float
) -> bool:
    """Sweep until no subgradient is above `tol`, which returns true, or until a Newton step is due."""
    (hessian, ridge, lasso), spent = quadratic, 0.0
    while True:
        worst = 0.0
        for j in range(len(x)):
            slope = abs(gradient[j] + (lasso[j] if x[j] > 0 else -lasso[j]))
            worst = max(worst, slope if x[j] else abs(gradient[j]) - lasso[j])
        if not worst > tol:
            return True
        n_used, n_kept, is_first = 0, 0, not spent
        for j in range(len(x)):
            curvature = hessian[j, j] + ridge[j]
            free = curvature * x[j] - gradient[j]
            new = np.copysign(max(abs(free) - lasso[j], 0.0), free) / curvature if curvature > 0 else 0.0
            if new != x[j] and not (x[j] and is_first and len(members)):  # the factor will move those
                _add_multiple(gradient, new - x[j], hessian[j])
                gradient[j] += (new - x[j]) * ridge[j]
                x[j] = new
            n_used += x[j] != 0
        for j in members:
            n_kept += x[j] != 0
        spent += len(x) * (n_used + 20.0)
        if 8 * spent >= (n_used + len(members) - 2 * n_kept) * float(n_used) ** 2:
            return False


class PenalisedQuadratic:
    """Holds a hessian, and the factor of its last solution's non-zero coordinates."""

    def __init__(self, hessian: Floats) -> None:
        self._hessian, size = np.ascontiguousarray(hessian), len(hessian)
        self._upper, self._members, self._n = np.empty((size, size)), np.empty(size, np.int64), 0
        self._ridge, self._work = np.zeros(size), np.empty((3, size))

    def minimise(self, x: Floats, gradient: Floats, ridge: Floats, lasso: Floats, tol: float) -> None:
        """Move `x`, and with it the `gradient` of all but the L1 penalty. `ridge` adds to the diagonal."""
        if not np.array_equal(ridge, self._ridge):
            self._ridge, self._n = ridge, 0
        quadratic = self._hessian, ridge, lasso
        for _ in range(_MOST_ROUNDS):
            stop_if_cancelled()
            if _sweep_until(quadratic, x, gradient, self._members[: self._n], tol):
                break
            self._n = _newton_step(quadratic, x, gradient, self._upper, self._members, self._n, self._work)
        x += 0.0  # no zero is negative
