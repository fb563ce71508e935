"""The dual perceptron: f(x) = the sum over rows of coef times k(row, x), with no intercept.

Rows are visited in turn, and a mistake adds the row's label to its own coefficient. With several classes it
adds 1 for the true class and takes 1 from the best other. A row of weight w is visited w times in succession.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassfit.engines.kernel.gram import Gram, open_gram
from glassfit.engines.kernel.model import Machine
from glassfit.kernels import Kernel
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.jit.compile import inline, loop
from glassfit.trace.finding import Finding, Severity, check_beats_constant
from glassfit.trace.record import Trace, numbered_steps

_WHOLE_GRAM, _BLOCK, _CACHE_BYTES = 2048, 256, 2**27
_UNIT_STEPS = 64  # after so many mistakes running, a heavy row takes growing steps


class EpochUpdates(NamedTuple):
    """What happened at each row in an epoch. `before` and `change` are (row, output).

    `timed_change` is `change` with each update multiplied by the number of earlier visits, for averaging.
    """

    before: Floats
    change: Floats
    timed_change: Floats
    mistakes: Floats

    @classmethod
    def empty(cls, n_rows: int, n_outputs: int) -> "EpochUpdates":
        before, change, timed_change = np.zeros((3, n_rows, n_outputs))
        return cls(before, change, timed_change, np.zeros(n_rows))


class Epoch(NamedTuple):
    """`coef` and `scores` are the perceptron's at the end; `mean_` ones are averages over all visits."""

    order: Ints
    updates: EpochUpdates
    coef: Floats
    scores: Floats
    mean_coef: Floats
    mean_scores: Floats


@inline
def _add(scores: Floats, output: int, row: Floats, amount: float) -> None:
    own = scores[output]
    for j in range(len(row)):
        own[j] += amount * row[j]


@inline
def _margin(scores: Floats, i: int, label: int) -> tuple[float, int]:
    """The row's margin over the best other class, and that class; -1 if there is one score."""
    if len(scores) == 1:
        return (2 * label - 1) * scores[0, i], -1
    rival = 1 if label == 0 else 0
    for other in range(len(scores)):
        if other != label and scores[other, i] > scores[rival, i]:
            rival = other
    return scores[label, i] - scores[rival, i], rival


@loop
def _visit_rows(
    gram: Floats,
    rows: Ints,
    order: Ints,
    labels: Ints,
    weight: Floats,
    starts: Floats,
    scores: Floats,
    updates: EpochUpdates,
) -> None:
    """Visit `rows[order]` in turn. `gram` and `scores`, which is (output, row), are those of `rows`."""
    for i in order:
        row, label, n_visits = rows[i], labels[rows[i]], 0.0
        for output in range(len(scores)):
            updates.before[row, output] = scores[output, i]
        while n_visits < weight[row]:
            margin, rival = _margin(scores, i, label)
            if margin > 0:
                break
            step = min(weight[row] - n_visits, 1.0 + n_visits // _UNIT_STEPS)
            moves = ((0, (2 * label - 1) * step), (-1, 0.0)) if rival < 0 else ((label, step), (rival, -step))
            for output, amount in moves:
                if output >= 0:
                    _add(scores, output, gram[i], amount)
                    updates.change[row, output] += amount
                    updates.timed_change[row, output] += amount * (starts[row] + n_visits)
            n_visits += step
        updates.mistakes[row] = n_visits


@dataclass(frozen=True)
class PerceptronProblem:
    """The rows to learn. With a `seed`, each epoch visits them in a new order."""

    kernel: Kernel
    features: Floats
    labels: Ints
    weight: Floats
    n_classes: int
    seed: int | None
    n_threads: int

    def order(self, epoch: int) -> Ints:
        n = len(self.labels)
        if self.seed is None:
            return np.arange(n)
        return np.argsort(uniforms(stream(self.seed, "order", epoch), n))

    def epochs(self, most: int) -> Iterator[Epoch]:
        """Run until an epoch makes no mistake."""
        n, k, total = len(self.labels), self.n_classes if self.n_classes > 2 else 1, self.weight.sum()
        # Coefficients and scores, each beside its sum weighted by time, from which the averages follow.
        coef, scores, starts = np.zeros((n, 2 * k)), np.zeros((n, 2 * k)), np.empty(n)
        for epoch in range(most):
            order, updates = self.order(epoch), EpochUpdates.empty(n, k)
            starts[order] = epoch * total + np.cumsum(self.weight[order]) - self.weight[order]
            for rows, in_block, block in self._blocks(order):
                progress.report("Epochs", epoch, most)
                own = scores[rows, :k].T.copy()
                _visit_rows(block, rows, in_block, self.labels, self.weight, starts, own, updates)
                moved = rows[updates.mistakes[rows] > 0]
                change = np.hstack([updates.change[moved], updates.timed_change[moved]])
                coef[moved] += change
                scores += self._effect(moved, change)
            means = (both[:, :k] - both[:, k:] / ((epoch + 1) * total) for both in (coef, scores))
            yield Epoch(order, updates, coef[:, :k].copy(), scores[:, :k].copy(), *means)
            if not updates.mistakes.any():
                return

    @cached_property
    def _gram(self) -> Gram:
        return open_gram(self.kernel, self.features, _CACHE_BYTES)

    @cached_property
    def _whole_gram(self) -> Floats | None:
        return self._gram.block(np.arange(len(self.labels))) if len(self.labels) <= _WHOLE_GRAM else None

    def _blocks(self, order: Ints) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Some rows, the order in which to visit them, and their Gram matrix. A small table is one block."""
        if self._whole_gram is not None:
            yield np.arange(len(order)), order, self._whole_gram
            return
        for first in range(0, len(order), _BLOCK):
            rows = order[first : first + _BLOCK]
            yield rows, np.arange(len(rows)), self._gram.block(rows)

    def _effect(self, moved: Ints, change: Floats) -> Floats | float:
        """What changing some rows' coefficients adds to every row's score."""
        if not moved.size:
            return 0.0
        if self._whole_gram is not None:
            return self._whole_gram[moved].T @ change
        return self._gram.product(np.arange(len(self.labels)), moved, change, self.n_threads)

    def error(self, scores: Floats) -> float:
        predicted = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > 0
        return float(self.weight @ (predicted != self.labels) / self.weight.sum())


def fit_perceptron(problem: PerceptronProblem, max_iter: int, average: bool) -> tuple[Machine, Trace]:
    steps, reason = [(problem.error(np.zeros((len(problem.labels), 1))), 0.0, 0)], "max_iter"
    with one_blas_thread():
        for epoch in problem.epochs(max_iter):
            coef, scores = (epoch.mean_coef, epoch.mean_scores) if average else (epoch.coef, epoch.scores)
            support = np.flatnonzero(coef.any(axis=1))
            steps.append((problem.error(scores), float(epoch.updates.mistakes.sum()), len(support)))
            if not steps[-1][1] or progress.out_of_time():
                reason = "time_limit" if steps[-1][1] else "converged"
                break
    intercept = np.zeros(coef.shape[1])
    machine = Machine(problem.kernel, problem.features[support], coef[support], intercept, support)
    return machine, _trace(problem, steps, reason, average)


def _trace(
    problem: PerceptronProblem, steps: Sequence[tuple[float, ...]], reason: str, average: bool
) -> Trace:
    errors, mistakes, support = map(np.array, zip(*steps, strict=True))
    last, totals = len(steps) - 1, np.bincount(problem.labels, problem.weight)
    cause = "The columns may not vary, or this kernel cannot part the classes."
    findings = check_beats_constant(float(errors[-1]), float(1 - totals.max() / totals.sum()), cause)
    message = f"Epoch {last} was a clean pass."
    if reason != "converged":
        message = f"There was no clean pass: epoch {last}, the last, made {mistakes[-1]:,g} mistakes."
        remedy = "The classes may overlap: use a narrower kernel, average=True, or an SVM."
        evidence = {"mistakes": float(mistakes[-1])}
        severity: Severity = "info" if average else "warning"
        findings.append(Finding("unfinished", severity, message, remedy, evidence=evidence))
    whole = (mistakes == np.round(mistakes)).all() and mistakes.max() < 2**53
    mistakes = mistakes.astype(np.int64) if whole else mistakes
    history = numbered_steps(train_loss=errors, mistakes=mistakes, support_vectors=support)
    loss = {"name": "error_rate", "domain": "classes", "raw_score": "the sum of coefficient times kernel"}
    return Trace("dual perceptron", history, last, reason, message, loss, findings=tuple(findings))
