"""What the two linear estimators share: the way from a table to the engine, and back."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import is_regressor

from glassfit.engines.linear.fit import fit_linear
from glassfit.engines.linear.problem import LinearSettings
from glassfit.engines.linear.rows import LinearRows
from glassfit.engines.linear.statistics import FitStatistics
from glassfit.estimators.base import Estimator
from glassfit.estimators.families import LINEAR
from glassfit.estimators.linear.design import LinearDesign, moments_of, stored_share
from glassfit.estimators.linear.model import LinearModel
from glassfit.estimators.linear.splines import (
    SPLINES,
    asks_for_splines,
    bend,
    columns_to_bend,
    curve_spreads,
    straight,
)
from glassfit.estimators.linear.text import measured_importances
from glassfit.estimators.objective import check_domain
from glassfit.estimators.parameters import (
    AUTO,
    BOOLEAN,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    Rule,
    instance_of,
    whole,
)
from glassfit.estimators.task import REGRESSION
from glassfit.estimators.training import Training
from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import FitWarning, InputError, warn
from glassfit.runtime.sparse.matrix import SparseMatrix
from glassfit.runtime.storable import require
from glassfit.runtime.threads import thread_count
from glassfit.tables.expansion import FIRST_LEVEL_SLOT, Expansion, plan_expansion, reference_codes
from glassfit.tables.moments import Moments
from glassfit.tables.schema import Schema
from glassfit.trace.finding import Finding
from glassfit.trace.record import Choice, Trace

if TYPE_CHECKING:
    import polars as pl

# The most indicator terms. The Gram matrix grows with their square; L-BFGS never forms it, so allows more.
_GRAM_INDICATORS, _SPARSE_INDICATORS = 1000, 20_000
_LIMITS = dict.fromkeys(("max_iter", "tol"), "on the exact solver")


def settings_of(
    parameters: dict[str, Any], alpha: float | None, seed: int, grouped: bool = False
) -> LinearSettings:
    rate = parameters["learning_rate"]
    return LinearSettings(
        alpha,
        parameters["solver"],
        None if rate == "auto" else float(rate),
        None if parameters["batch_size"] is None else int(parameters["batch_size"]),
        parameters["max_iter"],
        parameters["tol"],
        seed,
        grouped,
        0.0 if alpha == 0 else float(parameters.get("l1_ratio", 0.0)),
    )


def _pooling(schema: Schema, expansion: Expansion) -> Iterator[Choice]:
    for at, start, stop in zip(expansion.coded, expansion.starts, expansion.starts[1:], strict=False):
        codes = expansion.lookup[start + FIRST_LEVEL_SLOT : stop]
        if (pooled := int(np.unique(codes, return_counts=True)[1].max(initial=0))) > 1:
            reason = f"of {len(codes):,}; they are rare, or beyond the limit on terms, and share one effect"
            yield Choice(f"pooled levels of {schema.names[at]}", pooled, reason)


class LinearEstimator(Estimator):
    """A fit is `_design` and then `_solve`. A cluster calls the same two, so neither reads rows itself."""

    _family = LINEAR
    _allows_sparse = True
    _rules: ClassVar[dict[str, Rule]] = {
        "alpha": NON_NEGATIVE | AUTO,
        "l1_ratio": Rule("a number from 0 to 1", lambda value: NON_NEGATIVE.allows(value) and value <= 1),
        "fit_intercept": BOOLEAN,
        "max_categories": whole(1),
        "reference_levels": instance_of("a dict of levels by column", dict) | NONE,
        "splines": SPLINES,
        "learning_rate": POSITIVE | AUTO,
        "batch_size": whole(1) | NONE,
        "max_iter": whole(1) | NONE,
        "tol": NON_NEGATIVE | NONE,
    }

    model_: LinearModel

    def _penalty(self) -> float | None:
        """The alpha that the parameters ask for; `None` to search for it."""
        return None if self.alpha == "auto" else float(self.alpha)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the coefficients.

        Args:
            X: The rows: an array, a sparse matrix, or a pandas, Polars or Arrow table.
            y: The target of each row.
            sample_weight: A frequency for each row: 2 means the row twice, and 0 drops it.
            groups: A label for each row. With `alpha="auto"`, rows with the same label are held out together.
                Without a penalty, the standard errors are clustered by it.

        Returns:
            The estimator itself, fitted.
        """
        return self._fit(X, y, sample_weight, groups=groups)

    def _train(self, training: Training, *extra: Any) -> tuple[LinearModel, Trace]:
        loss, choices = self._checked_loss(training)
        columns, is_sparse = (
            columns_to_bend(self.splines, training.schema, loss),
            isinstance(training.values, SparseMatrix),
        )
        if columns and is_sparse and asks_for_splines(self.splines):
            raise InputError("splines is not available for a sparse table. Leave it out.")
        if columns and (is_sparse or self._has_lasso):
            columns, choices = (
                [],
                choices + straight(f"{'a sparse table' if is_sparse else 'an L1 penalty'} has none"),
            )
        groups = self._useful_groups(training.metadata.group, bool(columns))
        training = replace(training, metadata=replace(training.metadata, group=groups))
        design = self._design_of(training)
        settings = settings_of(self._parameters(), self._penalty(), training.seed, groups is not None)
        if columns:
            design, settings, bends = bend(design, training, columns, loss, settings)
            choices += bends
        model, trace = self._solve(design.rows_of(training), design, loss, settings, choices)
        if training.table.text:
            trace = replace(
                trace, details=trace.details | {"importances": measured_importances(model, training)}
            )
        return model, trace

    def _takes_terms(self) -> bool:
        """Thousands of terms need a penalty, a smooth loss and a solver that forms no Gram matrix."""
        is_smooth = getattr(self, "loss", None) not in ("absolute_error", "quantile", "huber")
        is_plain = getattr(self, "quantile", None) is None and not asks_for_splines(self.splines)
        return self._penalty() != 0 and is_smooth and is_plain and self.solver not in ("gd", "newton")

    def _useful_groups(self, groups: Ints | None, bends: bool) -> Ints | None:
        if groups is not None and self._penalty() and not bends:
            warn(FitWarning, ["groups has no effect unless alpha='auto', or there is no penalty."])
            return None
        if groups is not None and not groups.any():
            if self._penalty() is None or bends:
                what = "alpha" if self._penalty() is None else "the splines"
                raise InputError(f"groups has only one group, so none can be held out to choose {what}.")
            warn(FitWarning, ["groups has only one group, so the standard errors are not clustered."])
            return None
        return groups

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.solver == "gd" and asks_for_splines(self.splines):
            raise InputError("solver='gd' cannot fit splines. Leave one of the two out.")
        if self._has_lasso and (self.solver == "gd" or asks_for_splines(self.splines)):
            other = "solver='gd'" if self.solver == "gd" else "splines"
            raise InputError(f"l1_ratio is not available with {other}. Leave one of the two out.")

    @property
    def _has_lasso(self) -> bool:
        return bool(self.l1_ratio) and self._penalty() != 0

    def _checked_loss(self, training: Training) -> tuple[Loss, tuple[Choice, ...]]:
        loss, choices = self._make_loss(training)
        if training.task.is_regression:
            check_domain(loss, training.target, training.rows)
        return loss, choices

    def _design_of(self, training: Training) -> LinearDesign:
        design = self._design(training.schema, moments_of(training))
        return replace(design, stored_share=stored_share(training.values))

    def _make_loss(self, training: Training) -> tuple[Loss, tuple[Choice, ...]]:
        return training.task.loss, ()

    @property
    def _loss(self) -> Loss:
        """The loss that the fit minimised."""
        loss: Loss = self.trace_.details.get("loss", self._task.loss)
        return loss

    def _design(self, schema: Schema, moments: Moments) -> LinearDesign:
        """Without a penalty each category needs a reference level; with one, all levels shrink alike."""
        penalised = self._penalty() != 0
        sparse = penalised and self.solver in ("auto", "lbfgs")
        expansion = plan_expansion(
            schema,
            moments,
            max_levels=self.max_categories,
            max_indicators=_SPARSE_INDICATORS if sparse else max(_GRAM_INDICATORS, self.max_categories),
            reference=not penalised,
            intercept=self.fit_intercept,
            references=reference_codes(schema, self.reference_levels),
        )
        return LinearDesign(schema, expansion, moments, bool(self.fit_intercept), bool(self.standardize))

    def _solve(
        self,
        rows: LinearRows,
        design: LinearDesign,
        loss: Loss,
        settings: LinearSettings,
        choices: tuple[Choice, ...] = (),
    ) -> tuple[LinearModel, Trace]:
        solution, trace = fit_linear(rows, design.terms, loss, settings)
        coefficients, alpha, inference, withheld, statistics = solution
        if inference is not None and getattr(self, "class_weight", None) is not None:
            inference, withheld = None, "class weights are not counts of rows"
            statistics = FitStatistics(statistics.deviance, statistics.null_deviance)
        coef, intercepts = coefficients[:, 1:].T.copy(), coefficients[:, 0].copy()
        fitted = design.expansion, coef, intercepts, design.intercept, alpha
        model = LinearModel(
            *fitted, inference, withheld, statistics, design.smoothing, curve_spreads(rows, design, coef)
        )
        details = {"loss": loss} if is_regressor(self) and loss.name != REGRESSION.loss.name else {}
        choices = (*choices, *_pooling(design.schema, design.expansion), *trace.choices)
        idle = super()._unused_findings(_LIMITS) if trace.solver == "exact" else []
        findings = (*trace.findings, *idle)
        return model, replace(trace, choices=choices, findings=findings, details=trace.details | details)

    def _unused_findings(self, unused: dict[str, str]) -> list[Finding]:
        """Whether the solver has any use for its limits depends on the table, so `_solve` says that."""
        return super()._unused_findings({name: why for name, why in unused.items() if name not in _LIMITS})

    def _unused_parameters(self) -> dict[str, str]:
        unused: dict[str, str] = {}
        if self._penalty() == 0:
            unused["l1_ratio"] = "without a penalty"
        if self.solver != "gd":
            unused |= dict.fromkeys(("learning_rate", "batch_size"), "unless solver='gd'")
            if self._penalty() == 0:
                unused["standardize"] = "without a penalty, unless solver='gd'"
        return unused | (_LIMITS if self._is_direct() else {})

    def _is_direct(self) -> bool:
        """Whether the solver takes no steps that `max_iter` or `tol` could end."""
        return False

    def _check_state(self) -> None:
        require(isinstance(self.model_, LinearModel), "the estimator holds a linear model")
        self.model_.expansion.check(self.schema_.inputs)
        require(isinstance(self._loss, Loss), "the trace holds a loss")
        require(self.model_.n_outputs == self._loss.n_outputs, "each class has its coefficients")

    def predict_raw(self, X: Any) -> Floats:
        values = self._encode(X)
        raw = self.model_.predict(values, thread_count(self.n_jobs))
        return raw[:, 0] if self.model_.n_outputs == 1 and not self._quantiles else raw

    def summary(self, level: float = 0.95, *, robust: bool = False) -> "pl.DataFrame":
        """The coefficients and their uncertainty.

        Args:
            level: The confidence level of `lower` and `upper`.
            robust: Whether `lower`, `upper` and `p_value` use the sandwich standard error, not the classical.
                After `fit(groups=...)`, both are the clustered one.

        Returns:
            A Polars frame with a row a term: `term`, `column`, `coef`, `standardized_coef`, `std_error`,
            `robust_std_error`, `lower`, `upper`, `p_value`, `vif` and `note`, after `class` for three classes
            or more, or `quantile` for a list of them. What would be invalid is null, and `note` says why. A
            log link adds `rate_ratio`, and two classes add `odds_ratio`, each with its `_lower` and `_upper`.
        """
        from glassfit.estimators.linear.summary import summarise

        columns = [self.schema_.names[at] for at in self.schema_.sources.tolist()]
        return summarise(self.model_, columns, self._output_labels, self._link, level, robust)

    @property
    def _output_labels(self) -> dict[str, list[Any]]:
        """A column that tells the outputs apart, by its name; none for a single score."""
        if self._quantiles:
            return {"quantile": list(self._quantiles)}
        return {"class": self.classes_.tolist()} if self.model_.n_outputs > 1 else {}

    @property
    def term_names_(self) -> list[str]:
        """What each entry of `coef_` multiplies: the terms, in the order of their columns."""
        expansion = self.model_.expansion
        return [expansion.names[term] for term in expansion.column_order]

    @property
    def feature_importances_(self) -> Floats:
        """For each column, the standard deviation of what its terms add to the score, as a share of the sum.

        Where a column has several terms, `coef_` is longer than the table is wide. Give scikit-learn's
        selectors `importance_getter="feature_importances_"` then.
        """
        if self.schema_.text:
            return np.array(self.trace_.details["importances"])
        return self.model_.importances()

    @property
    def alpha_(self) -> float:
        """The penalty that was used: the one given, or the one that "auto" chose."""
        return self.model_.alpha

    @property
    def deviance_(self) -> float:
        """The deviance on the training rows. For least squares, the residual sum of squares."""
        return self.model_.statistics.deviance

    @property
    def null_deviance_(self) -> float:
        """The deviance of the best constant."""
        return self.model_.statistics.null_deviance

    @property
    def dispersion_(self) -> float:
        """Pearson's statistic over the residual degrees of freedom; NaN where the errors are withheld."""
        return self.model_.statistics.dispersion

    @property
    def aic_(self) -> float:
        """Akaike's information criterion, lower for a better model; NaN where the errors are withheld."""
        return self.model_.statistics.aic

    @property
    def n_iter_(self) -> int:
        """Epochs of gradient descent, or steps of another solver."""
        return int(self.trace_.details.get("epochs", self.trace_.history["step"][-1]))
