"""Support vector machines: the dual problems of regression, of two classes, and of each pair of classes."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel.gram import Gram, open_gram
from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.ridge.calibration import fit_sigmoid
from glassfit.engines.kernel.stopping import ENDINGS
from glassfit.engines.kernel.svm.smo import COLUMNS, DualSolution, SMOLimits, solve_dual
from glassfit.kernels import Kernel, Linear
from glassfit.losses.averages import weighted_quantile
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.threads import map_tasks
from glassfit.trace.finding import Finding, check_beats_constant
from glassfit.trace.record import Trace, numbered_steps

_FOLDS = 5
_MANY_PAIRS, _LONG_ROUND = 20, 0.02
# A float32 kernel value is out by about 1e-7. It is used where that, times the coefficients, stays well
# below the tolerance in a fit and below 1e-4 in a prediction; and only where it saves noticeable time.
_SINGLE_ROWS, _SINGLE_BOUND_PER_TOL, _SINGLE_COEF_NORM = 512, 1e5, 300.0


@dataclass(frozen=True)
class SVMProblem:
    kernel: Kernel
    features: Floats
    weight: Floats
    C: float
    limits: SMOLimits
    n_threads: int

    @cached_property
    def bounds(self) -> Floats:
        """How large each row's coefficient may grow."""
        return self.C * self.weight

    @property
    def origin(self) -> Floats | None:
        """A linear SVM is the same about any origin, and loses no digits about the mean."""
        return self.features.mean(axis=0) if isinstance(self.kernel, Linear) else None

    def gram(self, largest_target: float) -> Gram:
        largest = max(float(self.bounds.max()), 10 * largest_target)
        single = len(self.features) > _SINGLE_ROWS and largest <= _SINGLE_BOUND_PER_TOL * self.limits.tol
        features = self.features if (origin := self.origin) is None else self.features - origin
        return open_gram(self.kernel, features, self.limits.cache_bytes, single)

    def machine(
        self, gram: Gram, support: Ints, coef: Floats, intercept: Floats, owners: Ints | None
    ) -> Machine:
        machine = Machine(self.kernel, self.features[support], coef, intercept, support, owners=owners)
        if (origin := self.origin) is not None:
            return replace(machine, intercept=2 * intercept - machine.raw(origin[None])[0])
        norm = np.sqrt((machine.weights**2).sum(axis=0)).max()
        return replace(machine, single=bool(gram.points.dense.itemsize == 4 and norm <= _SINGLE_COEF_NORM))


def fit_regression(problem: SVMProblem, target: Floats, epsilon: float) -> tuple[Machine, Trace]:
    bounds = problem.bounds
    # The best constant is a median of the tube's edges.
    edges = np.concatenate([target - epsilon, target + epsilon])
    constant = weighted_quantile(edges, np.tile(bounds, 2), 0.5)
    target = target - constant
    with one_blas_thread():
        gram = problem.gram(float(np.abs(target).max()))
        solved = solve_dual(gram, target, -bounds, bounds, epsilon, problem.limits, problem.n_threads)
    support = np.flatnonzero(solved.coef)
    intercept = np.array([solved.intercept + constant])
    machine = problem.machine(gram, support, solved.coef[support, None], intercept, None)
    trace = _trace([solved], float(bounds.sum()), float(bounds @ np.maximum(np.abs(target) - epsilon, 0.0)))
    if not support.size and np.ptp(target) > 0:
        cause = f"Every target lies within epsilon={epsilon:g} of one value. Lower epsilon."
        finding = Finding(
            "no-better-than-constant", "critical", "The model is no better than a constant.", cause
        )
        trace = replace(trace, findings=trace.findings or (finding,))
    # A regressor's score is an amount in the user's units, where float32 rounding would show.
    return replace(machine, single=False), trace


class _ClassPair(NamedTuple):
    """The machine between two classes: its support vectors' rows, its total bound and a constant's loss."""

    solved: DualSolution
    support: Ints
    total: float
    constant_loss: float
    sigmoid: Floats | None


def fit_classes(
    problem: SVMProblem, labels: Ints, n_classes: int, calibration_seed: int | None
) -> tuple[Machine, Trace, Floats | None]:
    """A machine for each pair of classes and, given a seed, a (slope, offset) that calibrates each.

    A pair's score is positive for its first class; with only two classes, for the second.
    """
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    pairs = list(combinations(range(n_classes), 2))
    n_threads = min(problem.n_threads, -(-2 * problem.n_threads // len(pairs)))
    if len(pairs) > _MANY_PAIRS:  # between rounds a thread takes the GIL, and holds up the others
        problem = replace(problem, limits=problem.limits._replace(round_share=_LONG_ROUND))

    def fit_pair(at: int) -> _ClassPair:
        progress.report("Pairs of classes", at, len(pairs))
        first, second = pairs[at]
        rows = np.concatenate([members[first], members[second]])
        signs = np.full(len(rows), 1.0 if n_classes == 2 else -1.0)
        signs[: len(members[first])] *= -1
        with progress.watching(None) if n_classes > 2 else nullcontext():
            return _fit_pair(problem, gram.among(rows), rows, signs, calibration_seed, n_threads)

    with one_blas_thread():
        gram = problem.gram(1.0)
        fits = map_tasks(fit_pair, range(len(pairs)), problem.n_threads)
    support, coef = _merge(fits, pairs, labels, members)
    intercepts = np.array([fit.solved.intercept for fit in fits])
    machine = problem.machine(gram, support, coef, intercepts, labels[support])
    total, constant_loss = sum(fit.total for fit in fits), sum(fit.constant_loss for fit in fits)
    trace = _trace([fit.solved for fit in fits], total, constant_loss)
    return machine, trace, None if calibration_seed is None else np.array([fit.sigmoid for fit in fits])


def _solve_svc(gram: Gram, signs: Floats, bounds: Floats, limits: SMOLimits, n_threads: int) -> DualSolution:
    signed = signs * bounds
    return solve_dual(gram, signs, np.minimum(signed, 0.0), np.maximum(signed, 0.0), 0.0, limits, n_threads)


def _fit_pair(
    problem: SVMProblem, gram: Gram, rows: Ints, signs: Floats, seed: int | None, n_threads: int
) -> _ClassPair:
    bounds, sigmoid = problem.bounds[rows], None
    solved = _solve_svc(gram, signs, bounds, problem.limits, n_threads)
    if seed is not None:
        scores = _cross_validated(gram, signs, bounds, problem.limits, seed, n_threads)
        sigmoid = fit_sigmoid(scores, signs, problem.weight[rows])
    used, total = np.flatnonzero(solved.coef), float(bounds.sum())
    constant_loss = total - abs(float(signs @ bounds))
    return _ClassPair(solved._replace(coef=solved.coef[used]), rows[used], total, constant_loss, sigmoid)


def _cross_validated(
    gram: Gram, signs: Floats, bounds: Floats, limits: SMOLimits, seed: int, n_threads: int
) -> Floats:
    """Each row's score from a machine that did not see it. A class's only row is never held out."""
    folds, scores = np.empty(len(signs), np.int64), np.empty(len(signs))
    order = np.lexsort((uniforms(stream(seed, "calibration"), len(signs)), signs))
    folds[order] = np.arange(len(signs)) % _FOLDS
    alone = np.bincount(signs > 0)[(signs > 0).astype(int)] == 1
    for fold in range(min(_FOLDS, len(signs))):
        train, held = np.flatnonzero((folds != fold) | alone), np.flatnonzero(folds == fold)
        solved = _solve_svc(gram.among(train), signs[train], bounds[train], limits, n_threads)
        used = np.flatnonzero(solved.coef)
        sums = gram.product(held, train[used], solved.coef[used, None], n_threads)
        scores[held] = sums[:, 0] + solved.intercept
    return scores


def _merge(
    fits: list[_ClassPair], pairs: list[tuple[int, int]], labels: Ints, members: list[Ints]
) -> tuple[Ints, Floats]:
    """All support vectors, class by class, each with a coefficient against each other class."""
    rows = np.concatenate([fit.support for fit in fits])
    others = np.repeat([sum(pair) for pair in pairs], [len(fit.support) for fit in fits]) - labels[rows]
    coef = np.zeros((len(labels), len(members) - 1))
    coef[rows, others - (others > labels[rows])] = np.concatenate([fit.solved.coef for fit in fits])
    by_class = np.concatenate(members)
    support = by_class[np.count_nonzero(coef, axis=1)[by_class] > 0]
    return support, coef[support]


def _trace(solutions: list[DualSolution], total: float, constant_loss: float) -> Trace:
    """Over several machines each column is a sum, but `violation` is the largest.

    A machine that has finished repeats its last round.
    """
    lengths = np.array([len(solved.rounds) for solved in solutions])
    steps, stacked = np.arange(lengths.max()), np.concatenate([solved.rounds for solved in solutions])
    rounds = stacked[(np.cumsum(lengths) - lengths)[:, None] + np.minimum(steps, lengths[:, None] - 1)]
    history = dict(zip(COLUMNS, rounds.sum(axis=0).T.copy(), strict=True))
    history["violation"] = np.max(rounds[:, :, COLUMNS.index("violation")], axis=0)
    history = numbered_steps(train_loss=history.pop("loss") / total, **history)
    for name in ("iterations", "support_vectors", "active_rows"):
        history[name] = history[name].astype(np.int64)

    reason = next((s.stop_reason for s in solutions if s.stop_reason != "converged"), "converged")
    iterations, gap = int(history["iterations"][-1]), float(history["duality_gap"][-1])
    share = gap / (history["dual_objective"][-1] + gap) if gap else 0.0
    ending = "Reached the limit on work" if reason == "max_iter" else ENDINGS[reason]
    percent = f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
    message = f"{ending} after {iterations:,} iterations, with a duality gap of {percent}."
    if reason == "converged" and share >= 0.1:  # the classes lie apart, so the objective is next to nothing
        message = (
            f"Met the tolerance on every margin after {iterations:,} iterations. The duality gap is still "
            f"{percent}, since a C this large for the kernel magnifies what the tolerance leaves."
        )
    cause = "The columns may not vary, C may be too small, or the kernel too wide."
    findings = check_beats_constant(float(history["train_loss"][-1]), constant_loss / total, cause)
    if reason != "converged":
        remedy = "Scale the columns, lower C, or raise tol or max_iter."
        findings.insert(0, Finding("unfinished", "warning", message, remedy, evidence={"duality_gap": gap}))
    return Trace(
        "sequential minimal optimisation",
        history,
        best_step=len(steps) - 1,
        stop_reason=reason,
        stop_message=message,
        findings=tuple(findings),
        details={"iterations": iterations, "duality_gap": gap, "machines": len(solutions)},
    )
