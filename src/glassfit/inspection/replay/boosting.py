"""Boosting stages, row by row, recomputed from the model's trees and the fit's own random draws."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.problem import working_loss
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree.sampling import draw_sample
from glassfit.engines.boosting.warm_start import Inherited, trained_rows, training_codes
from glassfit.estimators.boosting.base import Boosting
from glassfit.estimators.boosting.rules import check_stage
from glassfit.estimators.training import Training, read_offset, vector_digest
from glassfit.losses.base import Loss
from glassfit.losses.choosing import as_loss
from glassfit.runtime.arrays import Bytes, Flags, Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.tables.columns import as_category
from glassfit.tables.frames import open_column


def replay(
    model: Boosting,
    training: Training,
    steps: list[int],
    rows: Ints,
    *,
    base_margin: Any = None,
    groups: Any = None,
) -> pl.DataFrame:
    """A row for each stage, row and output; with `groups`, for each stage and group. Step 0 is the start."""
    forest, stages = model.model_, [step for step in steps if step]
    inherited = Inherited.of(model.trace_)
    for step in stages:
        check_stage(forest, step)
        if step <= inherited.n_stages:
            raise InputError(
                f"Stage {step} cannot be replayed: warm_start kept the first {inherited.n_stages:,} from "
                f"a fit with other rows or settings. Give later steps."
            )
    trained = trained_rows(model.trace_, len(training.target))
    if groups is not None:
        return _group_counts(model, training, stages, trained, groups)

    problem = model._problem(_with_offset(model, training, base_margin), _loss_of(model))
    margin = None if problem.rows.margin is None else problem.rows.margin[rows]
    exposure = 1.0 if problem.rows.exposure is None else problem.rows.exposure[rows, None]
    loss = working_loss(problem.loss, BoostingSettings(**model.trace_.details["settings"]))
    served = training.values if training.served is None else training.served
    serving = _StageScorer(forest, forest.codes(served[rows]), len(rows), margin)
    own_codes = training_codes(forest, model.trace_, inherited, problem, rows)
    if own_codes is None and training.served is not None:
        own_codes = forest.codes(training.values[rows])
    learning = serving if own_codes is None else _StageScorer(forest, own_codes, len(rows), margin)

    frames = []
    for step in steps:
        before, trained_before = serving.after(max(step - 1, 0)), learning.after(max(step - 1, 0))
        stage: dict[str, Any] = dict.fromkeys(
            ("pseudo_residual", "hessian", "sampled", "leaf", "tree_output")
        )
        shrunken = np.zeros_like(before)
        if step:
            y, scores = problem.rows.target[rows], model._shaped(trained_before)
            leaf, shrunken = serving.leaves(step)
            stage = {
                "pseudo_residual": 0.0 - loss.gradient(y, scores).reshape(before.shape) * exposure,
                "hessian": loss._curvature(y, scores).reshape(before.shape) * exposure,
                "sampled": np.repeat(_sampled(model, step, trained)[rows], before.shape[1]),
                "leaf": leaf,
                "tree_output": shrunken / forest.learning_rate,
            }
        columns = {
            "score_before": before,
            **stage,
            "shrunken_output": shrunken,
            "score_after": serving.after(step),
        }
        if own_codes is not None:
            columns |= {
                "training_score": trained_before,
                "training_leaf": learning.leaves(step)[0] if step else None,
            }
        frames.append(_frame(step, model, training.row_numbers[rows], columns))
    return pl.concat(frames, how="vertical_relaxed")


def _frame(step: int, model: Boosting, rows: Ints, columns: dict[str, Any]) -> pl.DataFrame:
    numbers = np.repeat(rows, len(model.model_.base))
    keys: dict[str, Any] = {"step": np.full(len(numbers), step), "row": numbers}
    if model._quantiles:
        keys["quantile"] = model._quantiles * len(rows)
    elif len(numbers) > len(rows):
        keys["class"] = model._task.labels * len(rows)
    return pl.DataFrame(
        keys | {name: None if cells is None else np.ravel(cells) for name, cells in columns.items()}
    )


class _StageScorer:
    """Some rows' raw scores, moving forward through the stages."""

    def __init__(self, forest: Forest, codes: Bytes, n_rows: int, margin: Floats | None) -> None:
        self._forest, self._codes, self._raw, self._stage = forest, codes, forest.start(n_rows, margin), 0

    def after(self, step: int) -> Floats:
        self._forest.add_stages(self._codes, self._raw, self._stage, step)
        self._stage = step
        return self._raw.copy()

    def leaves(self, step: int) -> tuple[Ints, Floats]:
        """Each row's leaf and its value, as (row, output)."""
        forest, n_rows = self._forest, len(self._raw)
        found, values = [], []
        for index in range((step - 1) * forest.trees_per_stage, step * forest.trees_per_stage):
            found.append(forest.leaves_in(index, self._codes, n_rows).astype(np.int64))
            values.append(forest.values[forest.tree(index)[1]][found[-1]])
        return np.broadcast_to(np.stack(found, axis=1), self._raw.shape), np.hstack(values)


def _loss_of(model: Boosting) -> Loss:
    loss = model.trace_.details.get("loss") or (None if isinstance(model.loss, str) else model.loss)
    if loss is None:
        raise InputError("The model's own loss object was not saved. Give it back with set_params(loss=...).")
    return as_loss(loss)


def _with_offset(model: Boosting, training: Training, base_margin: Any) -> Training:
    offset = read_offset(base_margin, training.n_table_rows, training.task.loss.n_outputs, training.rows)
    if model.trace_.details.get("base_margin") != (None if offset is None else vector_digest(offset)):
        raise InputError("This is not the data that the model was fitted on: give the fit's own base_margin.")
    return replace(training, metadata=replace(training.metadata, offset=offset))


def _sampled(model: Boosting, step: int, trained: Flags) -> Flags:
    drawn, sampled = np.empty(int(trained.sum()), np.uint8), trained.copy()
    draw_sample(model.trace_.seed or 0, step, model.trace_.details["settings"]["subsample"], 0, drawn)
    sampled[trained] = drawn
    return sampled


def _group_counts(
    model: Boosting, training: Training, steps: list[int], trained: Flags, groups: Any
) -> pl.DataFrame:
    if isinstance(groups, str):
        at = training.schema.position(groups, "groups")
        distinct, codes = np.unique(training.values[:, at], return_inverse=True)
        labels = [training.schema.columns[at].show(value) for value in distinct]
    else:
        cells = as_category(open_column(groups, "groups")[0])
        if len(cells.values) <= training.row_numbers[-1] or (
            training.rows is None and len(cells.values) != len(trained)
        ):
            raise InputError(f"groups has {len(cells.values):,} entries, and needs one for each row.")
        names = np.array([*cells.labels, "missing"], object)[cells.values[training.row_numbers]]
        distinct, codes = np.unique(names, return_inverse=True)
        labels = distinct.tolist()
    sampled = [np.bincount(codes[_sampled(model, step, trained)], minlength=len(labels)) for step in steps]
    counts = {
        "step": np.repeat(np.array(steps, np.int64), len(labels)),
        "group": pl.Series(labels * len(steps), dtype=pl.String),
        "rows": np.tile(np.bincount(codes), len(steps)),
        "sampled": np.array(sampled, np.int64).ravel(),
    }
    return pl.DataFrame(counts).with_columns(missed=pl.col("sampled") == 0)
