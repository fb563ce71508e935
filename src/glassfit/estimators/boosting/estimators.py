"""Gradient-boosted trees for regression and classification."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from glassfit.estimators import parameters as rule
from glassfit.estimators.boosting.base import OWN_LOSS, RULES, Boosting, FitArguments
from glassfit.estimators.objective import LOSS_RULES, default_score, make_loss, unused_loss_parameters
from glassfit.estimators.predictors import Classifier, Regressor, log_probabilities, totals
from glassfit.estimators.training import Training
from glassfit.losses.base import Loss
from glassfit.losses.choosing import as_loss
from glassfit.losses.links import INVERSE_LINKS, class_probabilities
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable
from glassfit.tables.frames import warn_of_misalignment
from glassfit.trace.record import Choice


@storable("BoostingRegressor")
class BoostingRegressor(Boosting, Regressor):
    """Histogram gradient boosting for a numeric target.

    A parameter left at "auto" is filled in by the preset, and `trace_.choices` says how.

    Args:
        loss: "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie", or a
            `Loss`.
        quantile: The quantile that the "quantile" loss predicts; the median by default. A rising list gives
            one model that predicts a column for each, and needs no `loss`.
        huber_delta: The residual beyond which the "huber" loss is linear, in the target's units.
        power: The power of the "tweedie" loss, from 1 (Poisson) to 2 (gamma).
        preset: "auto" chooses settings from the data; "plain" is the textbook algorithm; "lightgbm" adds
            LightGBM's own rules for categories, counts of rows and log-link losses to that.
        n_estimators: The most stages. Setting it turns automatic early stopping off, unless `X_val` is given.
        learning_rate: The share of each tree that is added.
        max_leaf_nodes: The most leaves of a tree; `None` is no limit.
        max_depth: The greatest depth of a tree; `None` or -1 is no limit.
        min_samples_leaf: The fewest rows in a leaf, counted by weight.
        l2_regularization: Added to each leaf's sum of hessians.
        max_bins: The most bins for a column, up to 255; missing values have one more.
        subsample: Each row's chance of being used for a stage's splits and leaves.
        max_features: The share of features that a split may choose from.
        random_thresholds: How many random thresholds three trees in four try for each number; 0 tries all.
        derived_features: Whether trees may also split on features derived from the columns.
        monotonic_cst: 1 or -1 where the raw score may only rise or only fall: a dict by column, or a list.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        early_stopping: Whether to stop when validation stops improving, and keep the best stage.
        validation_fraction: The share of rows held out for early stopping, unless `X_val` is given.
        n_iter_no_change: How many stages without improvement end the fit.
        tol: The least fall in validation loss, or rise in the score, that counts as an improvement.
        refit: Whether to fit again on all rows once held-out rows have chosen the number of stages.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: The seed, or a NumPy generator; `None` draws a seed, which the trace records.
        scoring: What early stopping watches: "loss", the name of a scikit-learn scorer such as "roc_auc", or
            a function of (estimator, X, y) that is higher for a better model.
        warm_start: Whether `fit` keeps the stages that the model has, and adds more up to `n_estimators`.
        l1_regularization: Each leaf's sum of gradients moves toward zero by this much.
        min_split_gain: The least gain of a split, on the scale of `nodes` and of LightGBM.
        min_child_weight: The least sum of hessians in a leaf.
        interaction_cst: Which columns may share a path from the root: lists of names or positions,
            "pairwise" or "no_interactions". The columns that no list has form one more.
        category_l2: A further L2 penalty on both sides of a split of a category with four levels or more.
        min_samples_category: The fewest rows on each side of such a split.
        rescale_weights: Whether weights that average below 1 are rescaled to average 1. If not, penalties
            meet them as they are, and only the limits on rows still count an average row as one.
        smoothing: For a list of quantiles with early stopping, the window over which their losses are
            smoothed, as a share of the row's spread. More of it widens the band.

    Attributes:
        n_estimators_: The number of stages that the model holds.
        feature_importances_: Each column's share of the gain of all splits.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if the table had names.
        trace_: The record of the fit: its steps, automatic choices and findings.

    Examples:
        >>> import glassfit as gf
        >>> table = gf.read_table("examples/penguins.csv").drop_nulls()
        >>> X, y = table.drop("body_mass_g"), table["body_mass_g"]
        >>> model = gf.BoostingRegressor(preset="plain", n_estimators=30).fit(X, y)
        >>> model.n_estimators_, model.score(X, y) > 0.85
        (30, True)
    """

    _rules = RULES | LOSS_RULES | {"loss": LOSS_RULES["loss"] | OWN_LOSS}

    def __init__(
        self,
        loss: str | Loss = "squared_error",
        *,
        quantile: float | Sequence[float] | None = None,
        huber_delta: float | str = "auto",
        power: float = 1.5,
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
        text_features: Any = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int | str = "auto",
        tol: float | str = "auto",
        refit: bool | str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 0,
        scoring: str | Callable[..., float] = "loss",
        warm_start: bool = False,
        l1_regularization: float = 0.0,
        min_split_gain: float = 0.0,
        min_child_weight: float = 0.0,
        interaction_cst: Any = None,
        category_l2: float | str = "auto",
        min_samples_category: int | str = "auto",
        rescale_weights: bool | str = "auto",
        smoothing: float | str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        base_margin: Any = None,
        base_margin_val: Any = None,
        validation_rows: Any = None,
        exposure: Any = None,
        exposure_val: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Fit the trees.

        Args:
            X: The rows: an array, or a pandas, Polars or Arrow table.
            y: The target of each row.
            sample_weight: A frequency for each row: 2 means the row twice, and 0 drops it.
            X_val: Rows that are scored at every stage and never trained on.
            y_val: The targets of `X_val`.
            sample_weight_val: The weights of `X_val`.
            base_margin: A raw score for each row to start from, in place of the best constant.
            base_margin_val: The starting raw scores of `X_val`; needed with `X_val` and `base_margin`.
            validation_rows: In place of `X_val`, the rows of `X` that early stopping holds out: a mask or row
                numbers.
            exposure: How much of each row was observed, such as years insured. `y` is then a total over it,
                and the model learns the rate for one unit.
            exposure_val: The exposures of `X_val`; needed with `X_val` and `exposure`.
            callbacks: Functions that get each stage's row of the trace as a dict, and return true to stop.

        Returns:
            The estimator itself, fitted.
        """
        arguments = FitArguments(
            X, callbacks, X_val, y_val, sample_weight_val, base_margin_val, validation_rows, exposure_val
        )
        arguments.warn_of_misalignment()
        return self._fit(X, y, sample_weight, arguments, base_margin=base_margin, exposure=exposure)

    def _make_loss(self, training: Training) -> tuple[Loss, tuple[Choice, ...]]:
        return make_loss(self._parameters(), training)

    def _unused_parameters(self) -> dict[str, str]:
        unused = unused_loss_parameters(self._parameters())
        if np.size(self.quantile) < 2 or self.preset != "auto":
            unused["smoothing"] = "without a list of quantiles and preset='auto'"
        return unused

    def predict(
        self, X: Any, *, base_margin: Any = None, exposure: Any = None, n_stages: int | None = None
    ) -> Floats:
        """Predict what the loss aims at, such as the mean or a quantile.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.
            exposure: Each row's exposure, for its total. Without it, the prediction is for one unit.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            One prediction a row, in the target's units. For a list of quantiles, an array of (row, quantile)
            whose columns never cross.
        """
        raw = self.predict_raw(X, base_margin=base_margin, n_stages=n_stages)
        return totals(INVERSE_LINKS[self.model_.link](raw), X, exposure)

    def staged_predict(
        self, X: Any, *, base_margin: Any = None, exposure: Any = None, n_stages: int | None = None
    ) -> Iterator[Floats]:
        """The predictions after each stage.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.
            exposure: Each row's exposure, for its total. Without it, the prediction is for one unit.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            An iterator over what `predict` would give with 1, 2, ... stages.
        """
        stages = self._staged_raw(X, base_margin, n_stages)
        return (totals(INVERSE_LINKS[self.model_.link](raw), X, exposure) for raw in stages)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> float:
        """scikit-learn's default score.

        Args:
            X: The rows to predict.
            y: Their true targets.
            sample_weight: A weight for each row.
            exposure: Each row's exposure, over which `y` is a total.

        Returns:
            R squared. For a list of quantiles, the mean share of a constant's pinball loss that each saves.
        """
        warn_of_misalignment(X, y=y, sample_weight=sample_weight)
        return default_score(y, self.predict(X, exposure=exposure), sample_weight, self._quantiles)


@storable("BoostingClassifier")
class BoostingClassifier(Boosting, Classifier):
    """Histogram gradient boosting for two or more classes.

    A parameter left at "auto" is filled in by the preset, and `trace_.choices` says how.

    Args:
        loss: "log_loss", or a `Loss` whose link is "logit" (two classes) or "softmax".
        class_weight: A factor on the weights of each class's rows: a dict by class, or "balanced".
        vector_leaves: With three classes or more, whether one tree a stage serves all of them.
        preset: "auto" chooses settings from the data; "plain" is the textbook algorithm; "lightgbm" adds
            LightGBM's own rules for categories, counts of rows and log-link losses to that.
        n_estimators: The most stages. Setting it turns automatic early stopping off, unless `X_val` is given.
        learning_rate: The share of each tree that is added.
        max_leaf_nodes: The most leaves of a tree; `None` is no limit.
        max_depth: The greatest depth of a tree; `None` or -1 is no limit.
        min_samples_leaf: The fewest rows in a leaf, counted by weight.
        l2_regularization: Added to each leaf's sum of hessians.
        max_bins: The most bins for a column, up to 255; missing values have one more.
        subsample: Each row's chance of being used for a stage's splits and leaves.
        max_features: The share of features that a split may choose from.
        random_thresholds: How many random thresholds three trees in four try for each number; 0 tries all.
        derived_features: Whether trees may also split on features derived from the columns.
        monotonic_cst: 1 or -1 where the raw score may only rise or only fall: a dict by column, or a list.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        early_stopping: Whether to stop when validation stops improving, and keep the best stage.
        validation_fraction: The share of rows held out for early stopping, unless `X_val` is given.
        n_iter_no_change: How many stages without improvement end the fit.
        tol: The least fall in validation loss, or rise in the score, that counts as an improvement.
        refit: Whether to fit again on all rows once held-out rows have chosen the number of stages.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: The seed, or a NumPy generator; `None` draws a seed, which the trace records.
        scoring: What early stopping watches: "loss", the name of a scikit-learn scorer such as "roc_auc", or
            a function of (estimator, X, y) that is higher for a better model.
        warm_start: Whether `fit` keeps the stages that the model has, and adds more up to `n_estimators`.
        l1_regularization: Each leaf's sum of gradients moves toward zero by this much.
        min_split_gain: The least gain of a split, on the scale of `nodes` and of LightGBM.
        min_child_weight: The least sum of hessians in a leaf.
        interaction_cst: Which columns may share a path from the root: lists of names or positions,
            "pairwise" or "no_interactions". The columns that no list has form one more.
        category_l2: A further L2 penalty on both sides of a split of a category with four levels or more.
        min_samples_category: The fewest rows on each side of such a split.
        rescale_weights: Whether weights that average below 1 are rescaled to average 1. If not, penalties
            meet them as they are, and only the limits on rows still count an average row as one.

    Attributes:
        classes_: The class labels, sorted.
        n_estimators_: The number of stages that the model holds.
        feature_importances_: Each column's share of the gain of all splits.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if the table had names.
        trace_: The record of the fit: its steps, automatic choices and findings.

    Examples:
        >>> import glassfit as gf
        >>> table = gf.read_table("examples/penguins.csv").drop_nulls()
        >>> X, y = table.drop("species"), table["species"]
        >>> model = gf.BoostingClassifier(preset="plain", n_estimators=30).fit(X, y)
        >>> model.classes_.tolist()
        ['Adelie', 'Chinstrap', 'Gentoo']
        >>> model.predict_proba(X[:2]).shape
        (2, 3)
    """

    _rules = RULES | {"loss": rule.one_of("log_loss") | OWN_LOSS}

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
        text_features: Any = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int | str = "auto",
        tol: float | str = "auto",
        refit: bool | str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 0,
        scoring: str | Callable[..., float] = "loss",
        warm_start: bool = False,
        l1_regularization: float = 0.0,
        min_split_gain: float = 0.0,
        min_child_weight: float = 0.0,
        interaction_cst: Any = None,
        category_l2: float | str = "auto",
        min_samples_category: int | str = "auto",
        rescale_weights: bool | str = "auto",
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

    def decision_function(self, X: Any, *, base_margin: Any = None, n_stages: int | None = None) -> Floats:
        """The raw score, under scikit-learn's name for it.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            For two classes one score a row, positive for the second class; else an array of (row, class).
        """
        return self.predict_raw(X, base_margin=base_margin, n_stages=n_stages)

    def predict(self, X: Any, *, base_margin: Any = None, n_stages: int | None = None) -> NDArray[Any]:
        """Predict the most probable class.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            One of `classes_` for each row.
        """
        return self._labels(self.predict_raw(X, base_margin=base_margin, n_stages=n_stages))

    def predict_proba(self, X: Any, *, base_margin: Any = None, n_stages: int | None = None) -> Floats:
        """The probability of each class.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            An array of (row, class), in the order of `classes_`. Each row sums to 1.
        """
        return class_probabilities(self.predict_raw(X, base_margin=base_margin, n_stages=n_stages))

    def predict_log_proba(self, X: Any, *, base_margin: Any = None, n_stages: int | None = None) -> Floats:
        """The natural logarithm of `predict_proba`, exact even where a probability would round to 0 or 1.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            An array of (row, class), in the order of `classes_`.
        """
        return log_probabilities(self.predict_raw(X, base_margin=base_margin, n_stages=n_stages))

    def staged_predict(
        self, X: Any, *, base_margin: Any = None, n_stages: int | None = None
    ) -> Iterator[NDArray[Any]]:
        """The predicted classes after each stage.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            An iterator over what `predict` would give with 1, 2, ... stages.
        """
        return map(self._labels, self._staged_raw(X, base_margin, n_stages))

    def staged_predict_proba(
        self, X: Any, *, base_margin: Any = None, n_stages: int | None = None
    ) -> Iterator[Floats]:
        """The probabilities after each stage.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            An iterator over what `predict_proba` would give with 1, 2, ... stages.
        """
        return map(class_probabilities, self._staged_raw(X, base_margin, n_stages))
