"""Gradient descent as the textbook has it: from zero, with all parameters moved at once.

A *step* is one update. An *epoch* is one pass over the rows: a step for each batch.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassfit.engines.linear import products
from glassfit.engines.linear.objective import Objective, Point
from glassfit.engines.linear.problem import LinearProblem, LinearSettings, SolverRun, record_step
from glassfit.engines.linear.rows import LinearBlock, LocalRows
from glassfit.engines.linear.solvers.stability import Curvature, diagnose_run, measure_curvature
from glassfit.engines.linear.terms import EPSILON, Terms
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.progress import out_of_time, report
from glassfit.trace.record import Choice

_DEFAULT_STEPS, _FEWEST_EPOCHS = 10_000, 20
_BATCH_TOLERANCE = 1e-4
_DIVERGED = 100.0  # times the starting objective
_WATCHED_CELLS = 2**17  # in a larger table the loss of all rows is measured only between epochs


class Batches(NamedTuple):
    """Which rows each step uses. The order of an epoch is a hash of the seed, so it is never stored."""

    n_rows: int
    size: int
    seed: int

    @property
    def per_epoch(self) -> int:
        return -(-self.n_rows // self.size)

    def of_epoch(self, epoch: int) -> list[Ints]:
        """As even in size as can be: a small last batch would make a wild step."""
        order = np.argsort(uniforms(stream(self.seed, "batches", epoch), self.n_rows), kind="stable")
        return np.array_split(order, self.per_epoch)


def on_batch(objective: Objective, batch: Ints) -> Objective:
    """The objective as one batch estimates it, without bias also where rows have weights."""
    rows = objective.rows
    if not isinstance(rows, LocalRows):
        raise InputError("batch_size needs the rows in one process. Leave it out for full-batch descent.")
    part = LocalRows(rows.whole.take(batch))
    return replace(objective, rows=part, total=objective.total * len(batch) / rows.n_rows)


def descent_objective(problem: LinearProblem, alpha: float) -> Objective:
    terms = problem.terms if problem.terms.standardize else problem.terms.in_user_units()
    return Objective(problem.rows.packed(), terms, problem.loss, alpha, terms.total)


def _block_longest(block: LinearBlock, terms: Terms) -> float:
    pieces = block.pieces(max(64, 2**18 // terms.size))
    return max(float((products.dense(p, terms, np.sqrt(p.weight)) ** 2 @ terms.active).max()) for p in pieces)


def _automatic_rate(objective: Objective, curvature: Curvature, batches: Batches) -> Choice:
    """1 / L. A batch can curve more than the table: L is then its expected smoothness (Gower et al. 2019)."""
    if batches.per_epoch == 1:
        reason = f"1 over the largest curvature of the loss, {curvature.largest:.4g}: half the stable limit"
        return Choice("learning_rate", float(f"{1 / curvature.largest:.4g}"), reason)
    n, size = batches.n_rows, batches.n_rows // batches.per_epoch
    longest = objective.rows.total(_block_longest, objective.terms, merge=max) * n / objective.total
    one_row = curvature.of_loss * longest + float(objective.ridge.max())
    smoothness = (n * (size - 1) * curvature.largest + (n - size) * one_row) / (size * (n - 1))
    reason = "1 over the curvature that a batch can have, and halved after each epoch that gains nothing"
    return Choice("learning_rate", float(f"{1 / (smoothness or 1.0):.4g}"), reason)


class _GradientDescent:
    """The state of one run, and its history."""

    def __init__(self, problem: LinearProblem, settings: LinearSettings, alpha: float) -> None:
        self.objective = objective = descent_objective(problem, alpha)
        n_rows, terms = problem.rows.n_rows, objective.terms
        self.settings, self.curvature = settings, measure_curvature(objective)
        self.batches = Batches(n_rows, min(settings.batch_size or n_rows, n_rows), settings.seed)
        automatic = settings.learning_rate is None
        self.choices = [_automatic_rate(objective, self.curvature, self.batches)] if automatic else []
        self.rate: float = settings.learning_rate or self.choices[0].value
        self.history: dict[str, list[float]] = {}
        self.step = self.best_step = 0
        self.start = self.point = self.best = objective.at(np.zeros((problem.loss.n_outputs, terms.size)))
        self.cosine = 1.0  # the cosine between the last two gradients
        # Measured at the best constant, so that the tolerance does not depend on the target's offset.
        self.unit = _norm(objective.at(problem.constant_fit()).gradient) or _norm(self.start.gradient)

    def run(self) -> str:
        """Returns why it stopped."""
        per_epoch = self.batches.per_epoch
        epochs = self.settings.max_iter or max(_FEWEST_EPOCHS, _DEFAULT_STEPS // per_epoch)
        reason = "max_iter"
        for epoch in range(epochs):
            report("Descending", epoch, epochs)
            if self._is_flat() or (epoch and out_of_time()):
                reason = "tol" if self._is_flat() else "time_limit"
                break
            before = self.point
            self.point = self.objective.at(self._epoch(epoch))
            lengths = _norm(before.gradient) * _norm(self.point.gradient)
            self.cosine = float(np.vdot(before.gradient, self.point.gradient)) / (lengths or 1.0)
            if self.point.value < self.best.value:
                self.best, self.best_step = self.point, self.step
            if not self.point.value <= _DIVERGED * self.start.value:
                reason = "runaway"
                break
            if per_epoch > 1 and self.choices and self.point.value >= before.value:
                self.rate /= 2
        self._record(self.point.parameters, self.point.loss, self.point)
        return reason

    def _is_flat(self) -> bool:
        tol, norm = self.settings.tol, _norm(self.point.gradient)
        if tol is None and self.batches.per_epoch == 1:
            rounding = 8 * EPSILON * (self.curvature.largest * _norm(self.point.parameters) + self.unit)
            return norm <= rounding
        return tol != 0 and norm <= (tol or _BATCH_TOLERANCE) * self.unit

    def _epoch(self, epoch: int) -> Floats:
        parameters, objective = self.point.parameters, self.objective
        if self.batches.per_epoch == 1:
            return self._update(self.point.loss, self.point)
        tracked = objective.rows.n_rows * parameters.size <= _WATCHED_CELLS
        for position, batch in enumerate(self.batches.of_epoch(epoch)):
            loss = self.point.loss if position == 0 else objective.at(parameters).loss if tracked else np.nan
            estimate = on_batch(objective, batch).at(parameters)
            parameters = self._update(loss, estimate)
            if not estimate.value <= _DIVERGED**2 * self.start.value * objective.rows.n_rows:
                break
        return parameters

    def _update(self, loss: float, estimate: Point) -> Floats:
        self._record(estimate.parameters, loss, estimate)
        self.step += 1
        return estimate.parameters - self.rate * estimate.gradient

    def _record(self, parameters: Floats, loss: float, estimate: Point) -> None:
        self.settings.watch(self.step, self.objective.terms, parameters)
        record_step(self.history, train_loss=loss, epoch=self.step // self.batches.per_epoch)
        if self.batches.per_epoch > 1:
            record_step(self.history, batch_loss=estimate.loss)
        record_step(self.history, gradient_norm=_norm(estimate.gradient), learning_rate=self.rate)


def _norm(array: Floats) -> float:
    return math.sqrt(np.vdot(array, array))


def descend(problem: LinearProblem, settings: LinearSettings, alpha: float, exact: SolverRun) -> SolverRun:
    """Run gradient descent and compare it with `exact`. A run that diverges keeps its best step."""
    descent = _GradientDescent(problem, settings, alpha)
    terms, batches = descent.objective.terms, descent.batches
    with np.errstate(over="ignore", invalid="ignore"):
        ending = descent.run()
    curvature, rate = descent.curvature, descent.history["learning_rate"][0]
    rising = descent.point.value > descent.best.value + 1e-12 * descent.start.value
    diverged = ending == "runaway" or (rising and problem.is_least_squares and rate > curvature.stable_limit)
    held, step = (descent.best, descent.best_step) if diverged else (descent.point, descent.step)

    coefficients = terms.to_user(held.parameters)
    reason = "diverged" if diverged else ending
    run = SolverRun("gd", coefficients, descent.history, step, reason, "", descent.choices)
    gap = curvature.distance(held.parameters - terms.to_working(exact.coefficients))
    run.details = {
        "learning_rate": rate,
        "stable_limit": curvature.stable_limit,
        "updates": descent.step,
        "epochs": descent.step // batches.per_epoch,
        "batch_size": batches.size,
        "gap_to_exact": gap / problem.target.scale,
        "coefficient_gap": float(np.abs(coefficients - exact.coefficients).max()),
        "exact_loss": exact.train_loss,
    }
    diagnose_run(run, terms, descent.cosine, batches.per_epoch)
    return run
