"""The task: regression, or classification with its classes. It says what targets and predictions are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from glassfit.losses.base import Loss
from glassfit.losses.classification import BinaryLogLoss, MultinomialLogLoss
from glassfit.losses.regression import SquaredError
from glassfit.runtime.arrays import Floats, Ints
from glassfit.tables.cells import Cells
from glassfit.tables.columns import label_text
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.targets import class_positions, finite_numbers

UNSEEN_CLASS = 1e-6  # the probability of a class that a model never saw


@dataclass(frozen=True, eq=False)
class Task:
    """`classes` is empty for regression.

    An encoded target is a number, or a position among the classes. A row's prediction is a number, a
    number for each of several quantiles, or a probability for each class.

    Attributes:
        own_loss: What a regression is judged by in place of squared error.
    """

    classes: NDArray[Any]
    own_loss: Loss | None = None

    @property
    def name(self) -> Literal["regression", "binary", "multiclass"]:
        return "regression" if self.is_regression else "binary" if self.n_classes == 2 else "multiclass"

    @property
    def is_regression(self) -> bool:
        return not self.n_classes

    @property
    def is_classification(self) -> bool:
        return not self.is_regression

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def labels(self) -> list[Any]:
        return list(self.classes.tolist())

    @cached_property
    def class_names(self) -> list[str]:
        return [label_text(label) for label in self.labels]

    @property
    def loss(self) -> Loss:
        """What predictions are judged by. It also says how many raw scores a row has."""
        if self.is_regression:
            return self.own_loss or SquaredError()
        return BinaryLogLoss() if self.n_classes == 2 else MultinomialLogLoss(self.n_classes)

    def encode(self, cells: Cells, name: str, rows: Ints | None = None) -> Floats:
        """The targets of `rows`. One that is missing, infinite or of an unknown class is refused by row."""
        if self.is_regression:
            return finite_numbers(cells, name, rows)
        return class_positions(cells, name, self.classes, rows)

    def decode(self, target: Floats) -> NDArray[Any]:
        return target if self.is_regression else self.classes[target.astype(np.intp)]

    def strata(self, target: Floats) -> Ints | None:
        """What a split should keep in proportion: the classes, or the rows that have a count or a claim."""
        if self.loss.link == "log":
            return (target > 0).astype(np.int64)
        return None if self.is_regression else np.nan_to_num(target).astype(np.int64)

    def as_predictions(self, target: Floats) -> Floats:
        """What a model would predict that was sure of these targets."""
        if self.is_regression:
            return target if self.loss.n_outputs == 1 else np.tile(target[:, None], self.loss.n_outputs)
        return np.eye(self.n_classes)[target.astype(np.intp)]

    def blank_predictions(self, n_rows: int) -> Floats:
        return self.as_predictions(np.zeros(n_rows)) * np.nan

    def middle(self, predicted: Floats) -> Floats:
        """One number a row: of several quantiles, the one nearest to the median."""
        return predicted[:, self.loss._middle] if self.is_regression and predicted.ndim == 2 else predicted

    def probability_columns(self, predicted: Floats) -> dict[str, Floats]:
        return {f"p_{name}": predicted[:, at] for at, name in enumerate(self.class_names)}

    def baseline(self, training: RowMetadata, loss: Loss | None = None) -> Floats:
        """The constant prediction with the least `loss`."""
        rates = training.per_unit()
        constant = (loss or self.loss)._baseline(rates.target, rates.weight)
        if self.is_regression:
            return constant
        shares = np.maximum(constant, UNSEEN_CLASS)
        return np.asarray(shares / shares.sum())

    @property
    def method(self) -> str:
        """The method of a scikit-learn estimator that gives the predictions."""
        return "predict" if self.is_regression else "predict_proba"

    def predict(self, model: Any, X: Any, unseen: float = UNSEEN_CLASS) -> Floats:
        """The predictions of any scikit-learn estimator."""
        return self.aligned(getattr(model, self.method)(X), model, unseen)

    def aligned(self, output: Any, model: Any, unseen: float = UNSEEN_CLASS) -> Floats:
        """What `method` gave, as predictions. The model may have seen only some of the classes."""
        output = np.asarray(output, np.float64)
        if self.is_regression:
            return np.asarray(output.reshape(-1) if self.loss.n_outputs == 1 else output)
        if (places := self.places_of(model)) == list(range(self.n_classes)):
            return np.asarray(output)
        widened = np.full((len(output), self.n_classes), unseen)
        widened[:, places] = output
        return np.asarray(widened / widened.sum(axis=1, keepdims=True))

    def places_of(self, model: Any) -> list[int]:
        """Where each of a classifier's own classes lies among these."""
        place = {name: at for at, name in enumerate(self.class_names)}
        return [place[name] for name in Task(model.classes_).class_names]


REGRESSION = Task(np.empty(0))
