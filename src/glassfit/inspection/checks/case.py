"""A case: the rows, the model and its predictions, as every check sees them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from glassfit.estimators.base import Estimator
from glassfit.estimators.task import Task
from glassfit.losses.base import Loss
from glassfit.losses.classification import ZeroOneLoss
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.tables.columns import Column
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.schema import Schema

Transform = tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]
_SAMPLE_CELLS = 1_500_000
_LARGEST_ERROR = 1e140  # a diverged model's errors still square and sum to a finite number


class NotRun(Exception):
    """A check does not apply, or lacks what it needs. The message says which."""


class Curve(NamedTuple):
    """A learning curve. `kept` is the position in `steps` of the step that the fitted model uses."""

    steps: NDArray[Any]
    train: Floats
    validation: Floats
    kept: int


@dataclass(frozen=True)
class Case:
    """Encoded rows, and what is known of a model on them.

    Attributes:
        metric: The loss by which predictions are judged.
        predicted, baseline: What the model and the best constant predict for rows that they did
            not learn from: a number a row, or a probability a row and class; NaN for other rows.
        rows: Each row's number in the caller's table.
        slices: The columns that the user wants errors compared across, with their encoded values.
        transform: To and from the scale on which the model was fitted.
        train_loss: The model's loss, by `metric`, on rows that it did learn from.
        n_independent: How many separate observations the scored rows are, if some belong together.
        refit_rows: The most rows on which a check may repeat the whole fit; 0 forbids any fit.
        learned_from: Whether these are the model's training rows.
        time: The column that the user named as time.
        known: The columns that, the user says, are known at the moment of prediction; `None` where
            the user has no way to say so.
        class_factors: The model's class weights, which `weight` includes.
    """

    schema: Schema
    values: Matrix
    metadata: RowMetadata
    rows: Ints
    task: Task
    metric: Loss
    target_name: str = "y"
    model: Estimator | None = None
    predicted: Floats | None = None
    baseline: Floats | None = None
    slices: tuple[tuple[Column, Floats], ...] = ()
    transform: Transform | None = None
    train_loss: float | None = None
    curve: Curve | None = None
    tied_with_baseline: bool = False
    n_independent: int | None = None
    refit_rows: int = 0
    learned_from: bool = True
    time: str | None = None
    known: frozenset[str] | None = None
    class_factors: Floats | None = None
    why_unscored: str = "It needs predictions for rows that the model did not learn from."

    def __len__(self) -> int:
        return len(self.metadata)

    @cached_property
    def _rates(self) -> RowMetadata:
        return self.metadata.per_unit()

    @property
    def target(self) -> Floats:
        """With an exposure it is a rate, as the predictions are, and `weight` includes the exposure."""
        return self._rates.target

    @property
    def weight(self) -> Floats:
        return self._rates.weights

    @property
    def totals(self) -> "Case":
        """The rows as the table has them: with an exposure, the target is each row's total."""
        predicted = None if self.predicted is None else self.metadata.totals(self.predicted)
        metadata = replace(self.metadata, exposure=None)
        return replace(self, metadata=metadata, predicted=predicted, baseline=None)

    @property
    def is_noisy_by_nature(self) -> bool:
        """Whether the loss is a deviance: counts and claims scatter widely around even a perfect mean."""
        return self.metric.link == "log"

    @property
    def lacks_probabilities(self) -> bool:
        """Whether the model is a classifier that gives only labels."""
        return isinstance(self.metric, ZeroOneLoss)

    def take(self, at: NDArray[Any]) -> "Case":
        return replace(
            self,
            values=np.asfortranarray(self.values[at], np.float64),
            metadata=self.metadata.take(at),
            rows=self.rows[at],
            predicted=None if self.predicted is None else self.predicted[at],
            baseline=None if self.baseline is None else self.baseline[at],
            slices=tuple((column, values[at]) for column, values in self.slices),
        )

    def sample_size(self, most: int) -> int:
        """How many rows `sample` takes: at most `most`, and fewer from a wide table."""
        return min(most, len(self), max(1000, _SAMPLE_CELLS // len(self.schema.columns)))

    def sample(self, most: int) -> "Case":
        """Some of the rows, shuffled; the same ones every time."""
        return self.take(np.random.default_rng(0).choice(len(self), self.sample_size(most), replace=False))

    def require_rows(self, least: int) -> Self:
        if len(self) < least:
            raise NotRun(f"It needs {least} rows, and there are {len(self)}.")
        return self

    def columns(self, *kinds: str) -> list[tuple[Column, Floats]]:
        """Each column of these kinds (by default, of any) with its values."""
        return [
            (column, self.values[:, at])
            for at, column in enumerate(self.schema.columns)
            if not kinds or column.kind in kinds
        ]

    def mean(self, values: Floats) -> float:
        return self._rates.mean(values)

    @cached_property
    def scored(self) -> "Case":
        """The rows that have a prediction."""
        if self.predicted is None:
            raise NotRun(self.why_unscored)
        has_prediction = np.isnan(self.predicted.reshape(len(self), -1)).sum(axis=1) == 0
        if not has_prediction.any():
            raise NotRun("No row has a prediction that is a number.")
        return self if has_prediction.all() else self.take(has_prediction)

    @property
    def predictions(self) -> Floats:
        assert self.predicted is not None, "ask `scored` for them"
        return self.predicted

    @property
    def middle(self) -> Floats:
        """The predictions; of several quantiles, the one nearest to the median."""
        return self.task.middle(self.predictions)

    @cached_property
    def baseline_predictions(self) -> Floats:
        if self.baseline is not None:
            return self.baseline
        constant = self.metric._baseline(self.target, self.weight)
        return np.broadcast_to(constant, (len(self), *constant.shape))

    @property
    def constant_loss(self) -> float:
        """The mean loss of the best constant for these very rows."""
        return replace(self, baseline=None).baseline_loss

    def losses_of(self, predicted: Floats) -> Floats:
        return self.metric._row_losses(self.target, self._bounded(self.target, predicted))

    def residuals(self, target: Floats, predicted: Floats) -> Floats:
        return self.metric._residuals(target, self._bounded(target, predicted))

    def _bounded(self, target: Floats, predicted: Floats) -> Floats:
        if self.task.is_classification:
            return predicted
        return np.clip(predicted.T, target - _LARGEST_ERROR, target + _LARGEST_ERROR).T

    def targets_of(self, at: NDArray[Any]) -> "Case":
        """`take` for work that reads only the targets and weights, so that no column is copied."""
        return replace(self, metadata=self.metadata.take(at))

    @cached_property
    def losses(self) -> Floats:
        return self.losses_of(self.predictions)

    @cached_property
    def loss(self) -> float:
        return self.mean(self.losses)

    def share_of_loss(self, at: NDArray[Any]) -> float:
        return float((self.losses[at] @ self.weight[at]) / (self.losses @ self.weight))

    @cached_property
    def baseline_loss(self) -> float:
        return self.mean(self.losses_of(self.baseline_predictions))

    @property
    def is_exact(self) -> bool:
        """Whether the errors are too small, beside the baseline's, for their pattern to matter."""
        return self.loss <= 1e-6 * self.baseline_loss

    def on_fitted_scale(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return values if self.transform is None else self.transform[0](values)
