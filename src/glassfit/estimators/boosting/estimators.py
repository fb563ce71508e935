"""Gradient-boosted trees for regression and classification."""

from collections.abc import Iterator
from typing import Any, ClassVar

from numpy.typing import NDArray

from glassfit.estimators import parameters as rule
from glassfit.estimators.base import Classifier, Regressor
from glassfit.estimators.boosting.base import OWN_LOSS, RULES, Boosting
from glassfit.estimators.training import Training
from glassfit.losses.base import Loss
from glassfit.losses.choosing import as_loss
from glassfit.losses.links import INVERSE_LINKS, class_probabilities
from glassfit.losses.regression import REGRESSION_LOSSES
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable
from glassfit.trace.record import Choice


@storable("BoostingRegressor")
class BoostingRegressor(Boosting, Regressor):
    """Histogram gradient boosting for a numeric target.

    A parameter left at `"auto"` is filled in by the preset, and `trace_.choices` says how.

    Args:
        loss: `squared_error`, `absolute_error`, `huber`, `quantile`, `poisson`, `gamma`, or a `Loss`.
        quantile: The quantile that the `quantile` loss predicts; the median by default.
        huber_delta: Where the `huber` loss turns straight, in the target's units.
        preset: `auto` chooses settings from the data; `plain` is the textbook algorithm.
        n_estimators: The most stages. Setting it turns automatic early stopping off.
        learning_rate: The share of each tree that is added.
        max_leaf_nodes, max_depth: Limits on a tree; `None` is no limit.
        min_samples_leaf: The fewest rows in a leaf, counted by weight.
        l2_regularization: Added to each leaf's hessian.
        max_bins: The most bins for a column, up to 255; missing values have their own.
        subsample: The share of rows that a stage uses for its splits and leaves.
        max_features: The share of features that a split may choose from.
        random_thresholds: How many random cuts three trees in four try for each number; 0 tries all.
        derived_features: Whether trees may also split on features derived from the columns.
        monotonic_cst: 1 or -1 for columns in which predictions may only rise or only fall.
        categorical_features: Columns to treat as categories, besides those that hold text.
        early_stopping: Whether to stop when validation loss stops falling, and keep the best stage.
        validation_fraction: The share of rows held out for that, unless `X_val` is given.
        n_iter_no_change, tol: The patience, and the least fall in loss that counts.
        refit: Whether to fit again on all rows once held-out rows have chosen the stage.
        n_jobs: Threads. The model is the same for any number.
        random_state: The seed; `None` draws one, which the trace records.
    """

    _rules: ClassVar[dict[str, rule.Rule]] = RULES | {
        "loss": rule.named_in(REGRESSION_LOSSES) | OWN_LOSS,
        "quantile": rule.PROPER_SHARE | rule.NONE,
        "huber_delta": rule.POSITIVE | rule.AUTO,
    }

    def __init__(
        self,
        loss: str | Loss = "squared_error",
        *,
        quantile: float | None = None,
        huber_delta: float | str = "auto",
        preset: str = "auto",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_leaf_nodes: int | str | None = "auto",
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        l2_regularization: float | str = "auto",
        max_bins: int | str = "auto",
        subsample: float | str = "auto",
        max_features: float | str = "auto",
        random_thresholds: int | str = "auto",
        derived_features: bool | str = "auto",
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        early_stopping: bool | str = "auto",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int | str = "auto",
        tol: float | str = "auto",
        refit: bool | str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _make_loss(self, training: Training) -> tuple[Loss, tuple[Choice, ...]]:
        if isinstance(self.loss, str):
            kind = REGRESSION_LOSSES[self.loss]
            loss, chosen = kind._from_parameters(self._parameters(), training.target, training.weight)
            return loss, tuple(Choice(name, *choice) for name, choice in chosen.items())
        loss = as_loss(self.loss)
        if loss.n_outputs != 1:
            raise InputError(f"A regressor needs a loss with one output, not {loss.n_outputs}.")
        return loss, ()

    def _unused_parameters(self) -> dict[str, str]:
        others = (kind for kind in REGRESSION_LOSSES.values() if self.loss != kind.name)
        return {name: f"unless loss={kind.name!r}" for kind in others for name in kind._parameter_names}

    def predict(self, X: Any, *, base_margin: Any = None) -> Floats:
        raw = self.predict_raw(X, base_margin=base_margin)
        return INVERSE_LINKS[self.model_.link](raw)

    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[Floats]:
        """The predictions after each stage."""
        stages = self._staged_raw(X, base_margin)
        return map(INVERSE_LINKS[self.model_.link], stages)


@storable("BoostingClassifier")
class BoostingClassifier(Boosting, Classifier):
    """Histogram gradient boosting for two or more classes.

    It takes the parameters of `BoostingRegressor`, but for those of its losses, and these:

    Args:
        loss: `log_loss`, or a `Loss` whose link is `logit` (two classes) or `softmax`.
        class_weight: A weight for each class's rows, as a dict, or `balanced`.
        vector_leaves: With three classes or more, whether one tree a stage serves all of them.
    """

    _rules: ClassVar[dict[str, rule.Rule]] = RULES | {"loss": rule.one_of("log_loss") | OWN_LOSS}

    def __init__(
        self,
        loss: str | Loss = "log_loss",
        *,
        class_weight: dict[Any, float] | str | None = None,
        vector_leaves: bool | str = "auto",
        preset: str = "auto",
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_leaf_nodes: int | str | None = "auto",
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        l2_regularization: float | str = "auto",
        max_bins: int | str = "auto",
        subsample: float | str = "auto",
        max_features: float | str = "auto",
        random_thresholds: int | str = "auto",
        derived_features: bool | str = "auto",
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        early_stopping: bool | str = "auto",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int | str = "auto",
        tol: float | str = "auto",
        refit: bool | str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _make_loss(self, training: Training) -> tuple[Loss, tuple[Choice, ...]]:
        usual = training.task.loss
        loss = usual if isinstance(self.loss, str) else as_loss(self.loss)
        if (loss.link, loss.n_outputs) != (usual.link, usual.n_outputs):
            raise InputError(
                f"For {training.task.n_classes} classes, the loss needs link={usual.link!r} and "
                f"n_outputs={usual.n_outputs}, not {loss.link!r} and {loss.n_outputs}."
            )
        return loss, ()

    def decision_function(self, X: Any, *, base_margin: Any = None) -> Floats:
        return self.predict_raw(X, base_margin=base_margin)

    def predict(self, X: Any, *, base_margin: Any = None) -> NDArray[Any]:
        return self._labels(self.predict_raw(X, base_margin=base_margin))

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Floats:
        """A column for each of `classes_`."""
        return class_probabilities(self.predict_raw(X, base_margin=base_margin))

    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[NDArray[Any]]:
        """The predicted classes after each stage."""
        return map(self._labels, self._staged_raw(X, base_margin))

    def staged_predict_proba(self, X: Any, *, base_margin: Any = None) -> Iterator[Floats]:
        return map(class_probabilities, self._staged_raw(X, base_margin))
