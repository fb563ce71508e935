"""What the two boosting estimators share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from glassfit.engines.boosting.auto.defaults import make_plan
from glassfit.engines.boosting.early_stopping import stops_early
from glassfit.engines.boosting.features.binned import Columns
from glassfit.engines.boosting.features.derived import CategoryLookup, Projection
from glassfit.engines.boosting.fit import fit
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.problem import BoostingProblem
from glassfit.engines.boosting.scores import Dataset
from glassfit.estimators import parameters as rule
from glassfit.estimators.base import Estimator
from glassfit.estimators.boosting.rules import stage_rules
from glassfit.estimators.families import BOOSTING
from glassfit.estimators.objective import check_domain
from glassfit.estimators.training import (
    Training,
    open_target,
    read_offset,
    read_validation_rows,
    vector_digest,
)
from glassfit.losses.base import Loss
from glassfit.losses.choosing import check_own_loss, is_built_in, is_loss_like
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.errors import DataWarning, InputError, warn
from glassfit.runtime.storable import require
from glassfit.runtime.threads import thread_count
from glassfit.tables.frames import warn_of_misalignment
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.schema import Schema
from glassfit.tables.targets import read_exposure, read_weights
from glassfit.trace.finding import Finding
from glassfit.trace.record import Choice, Trace

OWN_LOSS = rule.Rule("an object with value and gradient methods", is_loss_like)
UNSAVED_LOSS = "(a loss object that was not saved)"

_PLANNED = {
    "n_estimators": rule.whole(1) | rule.AUTO,
    "learning_rate": rule.POSITIVE | rule.AUTO,
    "max_leaf_nodes": rule.whole(2) | rule.one_of("auto", None),
    "max_depth": rule.whole(1) | rule.NONE,
    "min_samples_leaf": rule.whole(1) | rule.AUTO,
    "l2_regularization": rule.NON_NEGATIVE | rule.AUTO,
    "max_bins": rule.whole(2, 255) | rule.AUTO,
    "subsample": rule.SHARE | rule.AUTO,
    "max_features": rule.SHARE | rule.AUTO,
    "random_thresholds": rule.whole(0, 255) | rule.AUTO,
    "derived_features": rule.BOOLEAN | rule.AUTO,
    "vector_leaves": rule.BOOLEAN | rule.AUTO,
    "early_stopping": rule.BOOLEAN | rule.AUTO,
    "validation_fraction": rule.PROPER_SHARE | rule.AUTO,
    "n_iter_no_change": rule.whole(1) | rule.AUTO,
    "tol": rule.NON_NEGATIVE | rule.AUTO,
    "refit": rule.BOOLEAN | rule.AUTO,
}
RULES = _PLANNED | {
    "preset": rule.one_of("auto", "plain"),
    "monotonic_cst": rule.instance_of("a dict by column name, a list", dict, list, tuple, np.ndarray)
    | rule.NONE,
}


class ValidationArguments(NamedTuple):
    """The keywords of `fit` that concern validation."""

    X_val: Any = None
    y_val: Any = None
    sample_weight_val: Any = None
    base_margin_val: Any = None
    validation_rows: Any = None
    exposure_val: Any = None

    @property
    def beside_rows(self) -> dict[str, Any]:
        """Those that have a value for each row of `X_val`."""
        return {name: getattr(self, name) for name in self._fields[1:] if name.endswith("_val")}

    def warn_of_misalignment(self, X: Any) -> None:
        warn_of_misalignment(X, validation_rows=self.validation_rows)
        warn_of_misalignment(self.X_val, "X_val", **self.beside_rows)


class Boosting(Estimator):
    _family = BOOSTING
    _allows_infinity: ClassVar[bool] = True
    _allows_sparse: ClassVar[bool] = True
    model_: Forest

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
    ) -> Self:
        """Fit the trees.

        Args:
            X: The rows: an array, a SciPy sparse matrix, or a pandas, Polars or Arrow table.
            y: The target of each row.
            sample_weight: A frequency for each row: 2 means the row twice, and 0 drops it.
            X_val: Rows that are scored at every stage and never trained on.
            y_val: The targets of `X_val`.
            sample_weight_val: The weights of `X_val`.
            base_margin: A raw score for each row to start from, in place of the best constant.
            base_margin_val: The starting raw scores of `X_val`; needed with `X_val` and `base_margin`.
            validation_rows: In place of `X_val`, the rows of `X` that early stopping holds out: a mask or row
                numbers.

        Returns:
            The estimator itself, fitted.
        """
        arguments = ValidationArguments(X_val, y_val, sample_weight_val, base_margin_val, validation_rows)
        arguments.warn_of_misalignment(X)
        return self._fit(X, y, sample_weight, arguments, base_margin=base_margin)

    def _make_loss(self, training: Training) -> tuple[Loss, tuple[Choice, ...]]:
        raise NotImplementedError

    def _given(self) -> dict[str, Any]:
        """The planned parameters that the user set, in built-in types."""
        values = {name: getattr(self, name, "auto") for name in _PLANNED}
        return {name: np.asarray(value).item() for name, value in values.items() if value != "auto"}

    def _stops_early(self) -> bool:
        return stops_early(self.preset, self._given())

    def _problem(self, training: Training, loss: Loss) -> BoostingProblem:
        rows, columns = dataset_of(training.values, training.metadata), self._columns(training.table)
        rows = rows.in_units_of(loss._exposure_unit(rows.mean_exposure or 1.0))
        return BoostingProblem(
            rows, columns, loss, training.task.n_classes, training.seed, training.n_threads
        )

    def _train(self, training: Training, *extra: Any) -> tuple[Forest, Trace]:
        arguments: ValidationArguments = extra[0]
        loss, choices = self._make_loss(training)
        check_domain(loss, training.target, training.rows)
        if not is_built_in(loss):
            check_own_loss(loss, training.target)
        problem = self._problem(training, loss)
        validation = self._validation(training, loss, arguments)
        held_out = read_validation_rows(arguments.validation_rows, training, keep_classes=True)
        given = self._given()
        if held_out is not None:
            given = {"early_stopping": True} | given
        plan = make_plan(problem, self.preset, given, validation is not None)
        forest, trace, left_out = fit(problem, plan, validation, held_out)

        details = trace.details | {"loss": loss if is_built_in(loss) else None}
        if training.metadata.offset is not None:
            details["base_margin"] = vector_digest(training.metadata.offset)
        if left_out is not None:
            details["held_out"] = np.packbits(left_out)
        if forest.derived:
            labels = list(map(str, training.task.classes))
            details["derived_features"] = [
                each.describe(training.schema.names, labels) for each in forest.derived
            ]
        unused = self._unused_in_fit(training, validation is not None, plan.stopping is not None)
        findings = (*trace.findings, *unused)
        return forest, replace(trace, choices=(*choices, *trace.choices), details=details, findings=findings)

    def _unused_in_fit(self, training: Training, has_validation: bool, stops: bool) -> list[Finding]:
        holdout = ("validation_fraction", "refit")
        unused = dict.fromkeys(holdout, "when X_val is given") if has_validation else {}
        if not stops:
            unused = dict.fromkeys(("n_iter_no_change", "tol", *holdout), "without early stopping")
        if training.task.name == "binary":
            unused["vector_leaves"] = "with two classes"
        return self._unused_findings(unused)

    def _columns(self, schema: Schema) -> Columns:
        n_levels, n_columns = schema.inputs.arrays.n_levels, len(schema.columns)
        given = {} if self.monotonic_cst is None else self.monotonic_cst
        if not isinstance(given, dict) and len(given) != n_columns:
            raise InputError(f"monotonic_cst has {len(given)} entries for {n_columns} columns.")
        directions = np.zeros(len(n_levels), np.int64)
        for column, direction in given.items() if isinstance(given, dict) else enumerate(given):
            at = schema.position(column, "monotonic_cst")
            if direction not in (-1, 0, 1):
                raise InputError(
                    f"monotonic_cst must be -1, 0 or 1, but is {direction!r} for {schema.names[at]!r}."
                )
            if direction and n_levels[at] >= 0:
                raise InputError(f"monotonic_cst names {schema.names[at]!r}, whose categories have no order.")
            directions[at] = direction
        return Columns(n_levels, directions, tuple(np.flatnonzero(schema.arrays.is_date).tolist()))

    def _validation(self, training: Training, loss: Loss, arguments: ValidationArguments) -> Dataset | None:
        if arguments.X_val is None:
            for name, value in arguments.beside_rows.items():
                if value is not None:
                    raise InputError(f"{name} was given without X_val.")
            return None
        if arguments.y_val is None or arguments.validation_rows is not None:
            raise InputError("X_val needs y_val, and cannot be combined with validation_rows.")
        if (training.metadata.offset is None) != (arguments.base_margin_val is None):
            raise InputError("With X_val, give both base_margin and base_margin_val, or neither.")
        if (training.metadata.exposure is None) != (arguments.exposure_val is None):
            raise InputError("With X_val, give both exposure and exposure_val, or neither.")
        frame = self._open(arguments.X_val)
        if not frame.n_rows:
            raise InputError("X_val has no rows.")
        weight, rows, _ = read_weights(arguments.sample_weight_val, frame.n_rows)
        values = training.table.encode_inputs(frame, type(self).__name__, rows, training.n_threads)
        cells = open_target(arguments.y_val, frame.n_rows, type(self).__name__)
        target = training.task.encode(cells, "y_val", rows)
        check_domain(loss, target, rows)
        if training.class_factors is not None:
            weight = training.class_factors[target.astype(np.intp)] * (1.0 if weight is None else weight)
        offset = read_offset(arguments.base_margin_val, frame.n_rows, training.task.loss.n_outputs, rows)
        exposure = read_exposure(arguments.exposure_val, frame.n_rows, rows, "exposure_val")
        return dataset_of(values, RowMetadata(target, weight, offset, exposure=exposure))

    def _margin_for(self, X: Any, base_margin: Any, n_rows: int) -> Floats | None:
        warn_of_misalignment(X, base_margin=base_margin)
        if base_margin is None and self.model_.fitted_with_margin:
            warn(
                DataWarning,
                ["The model was fitted with a base_margin but is given none, so scores start from 0."],
            )
        return read_offset(base_margin, n_rows, self._task.loss.n_outputs, None)

    def predict_raw(self, X: Any, *, base_margin: Any = None) -> Floats:
        """The raw score, before any link. `trace_.loss` says what it means.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.

        Returns:
            One score a row; or an array of (row, class) for three classes or more, or of (row, quantile) for
            a list of quantiles. With an exposure, it is for one unit.
        """
        forest, n_threads, raw = self.model_, thread_count(self.n_jobs), None
        if base_margin is None and not forest.fitted_with_margin and self.schema_.fits_as_it_is(X):
            raw = forest.predict_finite(X, n_threads)
        if raw is None:
            values = self._encode(X)
            raw = forest.predict_raw(values, self._margin_for(X, base_margin, len(values)), n_threads)
        return self._shaped(raw)

    def _shaped(self, raw: Floats) -> Floats:
        return raw if raw.shape[1] > 1 or self.model_.link == "sort" else raw[:, 0]

    def _staged_raw(self, X: Any, base_margin: Any) -> Iterator[Floats]:
        values = self._encode(X)
        stages = self.model_.staged_raw(values, self._margin_for(X, base_margin, len(values)))
        return map(self._shaped, stages)

    def rules(self, step: int) -> str:
        """The trees of one stage, as rules in the table's own names and units.

        Args:
            step: The stage, counted from 1.

        Returns:
            Indented text, with a line for each branch and leaf.
        """
        return stage_rules(
            self.model_, self.schema_.inputs, list(map(str, self._quantiles or self._task.classes)), step
        )

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the gain of all splits."""
        return self.schema_.by_column(self.model_.importances())

    @property
    def n_estimators_(self) -> int:
        """The number of stages that the model holds."""
        return self.model_.n_stages

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = super()._saved_parameters()
        if not (isinstance(self.loss, str) or is_built_in(self.loss)):
            parameters["loss"] = UNSAVED_LOSS  # prediction needs only its link, which the forest holds
        return parameters

    def _check_state(self) -> None:
        forest, columns, n_classes = self.model_, self.schema_.inputs.columns, self._task.n_classes
        n_outputs = len(self._quantiles) or self._task.loss.n_outputs
        require(isinstance(forest, Forest) and forest.n_columns == len(columns), "the trees fit the columns")
        require(len(forest.base) == n_outputs, "the trees fit the classes or quantiles")
        for binning in forest.binnings:
            column = columns[binning.source] if binning.source < len(columns) else None
            n_places = len(column.levels) + 2 if column and column.kind == "category" else 0
            require(len(binning.level_codes) == n_places, "each category has a bin")
        learned = [each.outcome for each in forest.derived if isinstance(each, CategoryLookup | Projection)]
        require(
            all(-1 <= outcome < max(n_classes, 1) for outcome in learned), "statistics are of known classes"
        )


def dataset_of(values: Matrix, metadata: RowMetadata) -> Dataset:
    return Dataset(values, metadata.per_unit().target, metadata.weight, metadata.offset, metadata.exposure)
