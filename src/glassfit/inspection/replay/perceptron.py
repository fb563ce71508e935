"""A kernel perceptron's epochs, run again and shown row by row."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.engines.kernel.perceptron import Epoch, EpochUpdates
from glassfit.estimators.kernel.perceptron import KernelPerceptron, problem_of
from glassfit.estimators.kernel.setup import Setup, from_gram
from glassfit.estimators.training import Training
from glassfit.runtime.arrays import Ints
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import InputError


def replay(model: KernelPerceptron, training: Training, steps: list[int], rows: Ints) -> pl.DataFrame:
    """Each row as it was shown in each epoch, in that order. Step 0 is the state before the first.

    `score_before` is the row's score when its turn came, `update` what a mistake added to its coefficient,
    and `score_after` its score at the epoch's end. With is_multiclass classes all are the true class's, and
    `rival` is the best other class. An averaging model adds `averaged_score`, which is what it predicts by.
    """
    last, fitted, settings = model.trace_.best_step, model.model_, model.trace_.settings
    if steps[-1] > last:
        raise InputError(f"There is no step {steps[-1]}: the perceptron ran for {last} epochs.")
    kernel = fitted.machine.kernel
    setup = from_gram(training) if kernel is None else Setup(kernel, fitted.expansion, fitted.standardize)
    problem = problem_of(training, setup, settings["shuffle"])
    updates = EpochUpdates.empty(len(problem.labels), fitted.machine.n_outputs)
    start = Epoch(np.arange(len(problem.labels)), updates, *[updates.before] * 4)
    epochs = {0: start} if steps[0] == 0 else {}
    with one_blas_thread():
        epochs |= {step: epoch for step, epoch in enumerate(problem.epochs(steps[-1]), 1) if step in steps}
    frames = [_frame(step, epoch, training, rows, settings["average"]) for step, epoch in epochs.items()]
    return pl.concat(frames)


def _frame(step: int, epoch: Epoch, training: Training, wanted: Ints, average: bool) -> pl.DataFrame:
    rows, updates = epoch.order[np.isin(epoch.order, wanted)], epoch.updates
    labels, names = training.target[rows].astype(np.intp), pl.Series(training.task.labels)
    is_multiclass = updates.before.shape[1] > 1
    true_class = (rows, labels * is_multiclass)
    columns: dict[str, Any] = {
        "step": np.full(len(rows), step),
        "row": training.row_numbers[rows],
        "label": names.gather(labels),
        "score_before": updates.before[true_class],
    }
    if is_multiclass:
        others = updates.before[rows]
        others[np.arange(len(rows)), labels] = -np.inf
        columns |= {"rival": names.gather(others.argmax(axis=1)), "rival_score": others.max(axis=1)}
    columns |= {
        "mistake": updates.mistakes[rows] > 0,
        "update": updates.change[true_class],
        "coefficient": epoch.coef[true_class],
        "score_after": epoch.scores[true_class],
    }
    return pl.DataFrame(columns | ({"averaged_score": epoch.mean_scores[true_class]} if average else {}))
