"""What the two boosting estimators share."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from glassfit.engines.boosting.auto.defaults import make_plan
from glassfit.engines.boosting.early_stopping import stops_early
from glassfit.engines.boosting.features.binned import Columns
from glassfit.engines.boosting.features.derived import CategoryLookup, Projection
from glassfit.engines.boosting.fit import Score, ValidationSetup, fit, make_schedule
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.problem import BoostingProblem
from glassfit.engines.boosting.scores import Dataset
from glassfit.estimators import parameters as rule
from glassfit.estimators.base import Estimator
from glassfit.estimators.boosting.constraints import GROUP_SIZES, read_directions, read_interactions
from glassfit.estimators.boosting.continuation import (
    check_room,
    earlier_fit,
    kept_stages,
    margin_digest,
    must_grow_again,
    plan_after,
)
from glassfit.estimators.boosting.rules import stage_rules
from glassfit.estimators.boosting.scoring import UNSAVED_SCORING, ScoredRows, check_scoring, make_score
from glassfit.estimators.families import BOOSTING
from glassfit.estimators.objective import check_domain
from glassfit.estimators.training import (
    Training,
    open_target,
    read_offset,
    read_validation_rows,
)
from glassfit.losses.base import Loss
from glassfit.losses.choosing import check_own_loss, is_built_in, is_loss_like
from glassfit.runtime.arrays import Flags, Floats, Int32s, Matrix
from glassfit.runtime.errors import DataWarning, InputError, warn
from glassfit.runtime.processes import require_polars_threads
from glassfit.runtime.storable import require
from glassfit.runtime.threads import thread_count
from glassfit.tables.frames import warn_of_misalignment
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.rows import is_python_table, python_frame
from glassfit.tables.schema import Schema
from glassfit.tables.targets import read_exposure, read_weights
from glassfit.trace.finding import Finding
from glassfit.trace.record import Choice, Trace

if TYPE_CHECKING:
    import polars as pl

OWN_LOSS = rule.Rule("an object with value and gradient methods", is_loss_like)
UNSAVED_LOSS = "(a loss object that was not saved)"

_NO_LIMIT = rule.whole(-1, -1)._replace(wanted="-1")
_PLANNED = {
    "n_estimators": rule.whole(1) | rule.AUTO,
    "learning_rate": rule.POSITIVE | rule.AUTO,
    "max_leaf_nodes": rule.whole(2) | rule.one_of("auto", None),
    "max_depth": rule.whole(1) | _NO_LIMIT | rule.NONE,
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
    "l1_regularization": rule.NON_NEGATIVE,
    "min_split_gain": rule.NON_NEGATIVE,
    "min_child_weight": rule.NON_NEGATIVE,
    "category_l2": rule.NON_NEGATIVE | rule.AUTO,
    "min_samples_category": rule.whole(0) | rule.AUTO,
    "smoothing": rule.PROPER_SHARE | rule.AUTO,
}
RULES = _PLANNED | {
    "preset": rule.one_of("auto", "plain", "lightgbm"),
    "scoring": rule.Rule(
        "a scorer's name or a function", lambda value: isinstance(value, str) or callable(value)
    ),
    "warm_start": rule.BOOLEAN,
    "rescale_weights": rule.BOOLEAN | rule.AUTO,
    "interaction_cst": rule.instance_of("a list of lists of columns", list, tuple, np.ndarray)
    | rule.one_of(*GROUP_SIZES, None),
    "monotonic_cst": rule.instance_of("a dict by column name, a list", dict, list, tuple, np.ndarray)
    | rule.NONE,
}


class FitArguments(NamedTuple):
    """What `fit` was given for validation and for following its progress."""

    X: Any
    callbacks: Any = None
    X_val: Any = None
    y_val: Any = None
    sample_weight_val: Any = None
    base_margin_val: Any = None
    validation_rows: Any = None
    exposure_val: Any = None

    @property
    def beside_rows(self) -> dict[str, Any]:
        """Those that have a value for each row of `X_val`."""
        return {
            name: getattr(self, name) for name in self._fields if name.endswith("_val") and name != "X_val"
        }

    def warn_of_misalignment(self) -> None:
        warn_of_misalignment(self.X, validation_rows=self.validation_rows)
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
        callbacks: Any = None,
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
            callbacks: Functions that get each stage's row of the trace as a dict, and return true to stop.

        Returns:
            The estimator itself, fitted.
        """
        arguments = FitArguments(
            X, callbacks, X_val, y_val, sample_weight_val, base_margin_val, validation_rows
        )
        arguments.warn_of_misalignment()
        return self._fit(X, y, sample_weight, arguments, base_margin=base_margin)

    def _make_loss(self, training: Training) -> tuple[Loss, tuple[Choice, ...]]:
        raise NotImplementedError

    def _given(self) -> dict[str, Any]:
        """The planned parameters that the user set, in built-in types."""
        values = {name: getattr(self, name, "auto") for name in _PLANNED}
        given = {name: np.asarray(value).item() for name, value in values.items() if value != "auto"}
        if given["max_depth"] == -1:
            given["max_depth"] = None
        return given if self.scoring == "loss" else given | {"scoring": True}

    def _stops_early(self) -> bool:
        return stops_early(self.preset, self._given())

    def _continues(self) -> bool:
        return bool(self.warm_start) and "model_" in vars(self)

    def _problem(self, training: Training, loss: Loss) -> BoostingProblem:
        rows, columns = dataset_of(training.values, training.metadata), self._columns(training.table)
        rows = rows.in_units_of(loss._exposure_unit(rows.mean_exposure or 1.0))
        return BoostingProblem(
            rows, columns, loss, training.task.n_classes, training.seed, training.n_threads
        )

    def _penalty_factor(self, training: Training) -> float:
        """Small weights are always rescaled inside. Penalties that grow with them undo it."""
        rescales = self.preset != "lightgbm" if self.rescale_weights == "auto" else self.rescale_weights
        return 1.0 if rescales else training.weight_factor

    def _train(self, training: Training, *extra: Any) -> tuple[Forest, Trace]:
        arguments: FitArguments = extra[0]
        check_scoring(self.scoring)
        callbacks = _checked_callbacks(arguments.callbacks)
        loss, choices = self._make_loss(training)
        check_domain(loss, training.target, training.rows)
        if not is_built_in(loss):
            check_own_loss(loss, training.target)
        problem = replace(
            self._problem(training, loss),
            interactions=read_interactions(self.interaction_cst, training.table),
            penalty_factor=self._penalty_factor(training),
        )
        validation, given, earlier = self._validation(training, loss, arguments), self._given(), None
        if validation.held_out is not None:
            given = {"early_stopping": True} | given
        if self._continues() and self.model_.n_stages:
            earlier = earlier_fit(self.model_, self.trace_, training, loss, self._settings())
        tried = earlier.for_validation(problem) if earlier else problem
        plan = make_plan(tried, self.preset, given, validation.table is not None)
        schedule = make_schedule(tried, plan_after(earlier, plan, given) if earlier else plan, validation)
        findings = self._unused_in_fit(training, validation.table is not None, plan.stopping is not None)
        if earlier:
            findings += check_room(earlier, schedule.plan)
            earlier = None if must_grow_again(earlier, schedule.plan, self._settings()) else earlier
            choices = (*choices, kept_stages(earlier))
        forest, trace = fit(problem, schedule, validation, callbacks, earlier)

        details = trace.details | {"loss": loss if is_built_in(loss) else None}
        if digest := margin_digest(training):
            details["base_margin"] = digest
        if forest.derived:
            labels = list(map(str, training.task.classes))
            details["derived_features"] = [
                each.describe(training.schema.names, labels) for each in forest.derived
            ]
        choices, findings = (*choices, *trace.choices), [*trace.findings, *findings]
        return forest, replace(trace, choices=choices, details=details, findings=tuple(findings))

    def _set_fitted(self, training: Training, model: Any, trace: Trace) -> Self:
        if self._penalty_factor(training) != 1:
            choices = tuple(choice for choice in training.choices if choice.name != "weight_factor")
            training = replace(training, choices=choices)
        return super()._set_fitted(training, model, trace)

    def _unused_in_fit(self, training: Training, has_validation: bool, stops: bool) -> list[Finding]:
        holdout = ("validation_fraction", "refit")
        unused = dict.fromkeys(holdout, "when X_val is given") if has_validation else {}
        if not stops:
            names = ("n_iter_no_change", "tol", *holdout, *["scoring"] * (not has_validation))
            unused = dict.fromkeys(names, "without early stopping")
        if training.task.name == "binary":
            unused["vector_leaves"] = "with two classes"
        return self._unused_findings(unused)

    def _columns(self, schema: Schema) -> Columns:
        dates = tuple(np.flatnonzero(schema.arrays.is_date).tolist())
        return Columns(schema.inputs.arrays.n_levels, read_directions(self.monotonic_cst, schema), dates)

    def _validation(self, training: Training, loss: Loss, arguments: FitArguments) -> ValidationSetup:
        values, scored = self._validation_table(training, loss, arguments)
        held_out = read_validation_rows(arguments.validation_rows, training, keep_classes=True)

        def encode(X: Any) -> Matrix:
            table = python_frame(X) if is_python_table(X) else self._open(X)
            return training.table.encode_inputs(table, type(self).__name__)

        def scoring(held: Flags | None) -> Score:
            rows = np.flatnonzero(() if held is None else held)
            own = scored or ScoredRows(arguments.X, training.row_numbers[rows], training.metadata.take(rows))
            return make_score(self.scoring, training.task, loss.link, encode, own)

        table = None if values is None or scored is None else dataset_of(values, scored.metadata)
        return ValidationSetup(table, held_out, None if self.scoring == "loss" else scoring)

    def _validation_table(
        self, training: Training, loss: Loss, arguments: FitArguments
    ) -> tuple[Matrix, ScoredRows] | tuple[None, None]:
        if arguments.X_val is None:
            for name, value in arguments.beside_rows.items():
                if value is not None:
                    raise InputError(f"{name} was given without X_val.")
            return None, None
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
        return values, ScoredRows(
            arguments.X_val, rows, RowMetadata(target, weight, offset, exposure=exposure)
        )

    def _margin_for(self, X: Any, base_margin: Any, n_rows: int) -> Floats | None:
        warn_of_misalignment(X, base_margin=base_margin)
        if base_margin is None and self.model_.fitted_with_margin:
            warn(
                DataWarning,
                ["The model was fitted with a base_margin but is given none, so scores start from 0."],
            )
        return read_offset(base_margin, n_rows, self._task.loss.n_outputs, None)

    def _last_stage(self, n_stages: int | None) -> int:
        most = self.model_.n_stages
        if n_stages is not None and not (wanted := rule.whole(0, most)).allows(n_stages):
            raise InputError(
                f"n_stages must be {wanted.wanted}, the stages that the model holds, not {n_stages!r}."
            )
        return most if n_stages is None else int(n_stages)

    def predict_raw(self, X: Any, *, base_margin: Any = None, n_stages: int | None = None) -> Floats:
        """The raw score, before any link. `trace_.loss` says what it means.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            base_margin: A raw score for each row to start from. Give it if `fit` was given one.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            One score a row; or an array of (row, class) for three classes or more, or of (row, quantile) for
            a list of quantiles. With an exposure, it is for one unit.
        """
        forest, n_threads, raw = self.model_, thread_count(self.n_jobs), None
        is_whole = base_margin is None and n_stages is None and not forest.fitted_with_margin
        if is_whole and self.schema_.fits_as_it_is(X):
            raw = forest.predict_finite(X, n_threads)
        if raw is None:
            values, last = self._encode(X), self._last_stage(n_stages)
            raw = forest.predict_raw(values, self._margin_for(X, base_margin, len(values)), n_threads, last)
        return self._shaped(raw)

    def _shaped(self, raw: Floats) -> Floats:
        return raw if raw.shape[1] > 1 or self.model_.link == "sort" else raw[:, 0]

    def _staged_raw(self, X: Any, base_margin: Any, n_stages: int | None = None) -> Iterator[Floats]:
        values, last = self._encode(X), self._last_stage(n_stages)
        stages = self.model_.staged_raw(values, self._margin_for(X, base_margin, len(values)), last)
        return map(self._shaped, stages)

    def apply(self, X: Any, *, n_stages: int | None = None) -> Int32s:
        """The leaf that each row reaches in each tree.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            n_stages: How many of the model's first stages to use; all by default.

        Returns:
            An array of (row, tree), with trees and leaves numbered as in `nodes`.
        """
        return self.model_.leaves(self._encode(X), thread_count(self.n_jobs), self._last_stage(n_stages))

    def nodes(self) -> "pl.DataFrame":
        """The whole forest as a table, in the columns' own names and units.

        Returns:
            A Polars frame with a row for each split and each leaf: `tree`, `stage`, `node`, `parent`, `depth`
            and `rows`. A split has `left`, `right`, `column`, `threshold` or `categories`, `missing_left` and
            `gain`; a leaf has `leaf` and `value`. A tree for one `class` or `quantile` names it.
        """
        from glassfit.estimators.boosting.nodes import node_frame

        self._check_fitted()
        require_polars_threads("A table of nodes")
        outputs, factor = (
            self._quantiles or self._task.labels,
            self.trace_.details["settings"].get("penalty_factor", 1.0),
        )
        return node_frame(self.model_, self.schema_.inputs, list(outputs), factor)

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
        if callable(self.scoring):
            parameters["scoring"] = UNSAVED_SCORING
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


def _checked_callbacks(callbacks: Any) -> list[Callable[[dict[str, Any]], Any]]:
    if not (callbacks is None or (isinstance(callbacks, list | tuple) and all(map(callable, callbacks)))):
        raise InputError(f"callbacks must be a list of functions, not {callbacks!r:.80}.")
    return list(callbacks or ())


def dataset_of(values: Matrix, metadata: RowMetadata) -> Dataset:
    return Dataset(values, metadata.per_unit().target, metadata.weight, metadata.offset, metadata.exposure)
