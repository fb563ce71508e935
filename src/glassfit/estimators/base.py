"""What every estimator shares: checking, encoding, the trace's common facts, warnings and saving."""

import contextlib
import inspect
import time
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError

from glassfit.estimators.families import Family
from glassfit.estimators.parameters import COMMON_RULES, Rule
from glassfit.estimators.task import REGRESSION, Task
from glassfit.estimators.training import (
    Training,
    open_target,
    read_groups,
    read_offset,
    refuse_infinities,
    rescaling_choices,
    seed_of,
    target_name,
    vector_digest,
    with_classes_checked,
)
from glassfit.losses.base import Loss
from glassfit.losses.classification import ZeroOneLoss
from glassfit.runtime import limits
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.errors import FitWarning, InputError, listing, warn
from glassfit.runtime.finite import all_finite
from glassfit.runtime.sparse.matrix import stored_values
from glassfit.runtime.storable import NAME_BY_TYPE, require
from glassfit.runtime.threads import thread_count
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.frames import Frame, open_frame, warn_of_misalignment
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.rows import Encoded, is_python_table, ordinary_row, python_frame
from glassfit.tables.schema import Schema
from glassfit.tables.summary import summarize
from glassfit.tables.targets import class_labels, read_exposure, read_weights
from glassfit.trace.finding import Finding
from glassfit.trace.record import Trace

TARGET_KEY, WEIGHT_KEY, EXPOSURE_KEY = "(target)", "(weights)", "(exposure)"
_LEARNED = ("classes", "schema", "model", "trace")
_MODEL_FILE = "(model file)"


@cache
def _defaults_of(kind: type) -> dict[str, Any]:
    return {name: each.default for name, each in sorted(inspect.signature(kind).parameters.items())}


class _Unfitted:
    """Stands in for a fitted attribute until a fit sets it, so that reading it early says what is wrong."""

    def __get__(self, estimator: "Estimator | None", owner: type) -> Self:
        if estimator is None:
            return self
        raise NotFittedError(f"This {owner.__name__} instance is not fitted yet. Call fit first.")


_UNFITTED: Any = _Unfitted()


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A subclass gives its `_family`, its parameters' `_rules`, `_train` and `predict_raw`.

    All that a fit learns is in `schema_`, `model_` (the engine's arrays), `trace_` and `classes_`.
    Other fitted attributes are properties of those, so saving needs no code in a subclass.
    """

    _family: ClassVar[Family] = Family("other")
    _rules: ClassVar[dict[str, Rule]] = {}
    _allows_infinity: ClassVar[bool] = False
    _allows_sparse: ClassVar[bool] = False
    _supervised: ClassVar[bool] = True

    schema_: Schema = _UNFITTED
    model_: Any = _UNFITTED
    trace_: Trace = _UNFITTED

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as attributes, unchanged, as scikit-learn asks."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _defaults(self) -> dict[str, Any]:
        """The defaults of glassfit's own class, since a user's subclass may leave some parameters out."""
        return _defaults_of(next((kind for kind in type(self).__mro__ if kind in NAME_BY_TYPE), type(self)))

    def _parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def _settings(self) -> dict[str, Any]:
        """The parameters as a trace records them."""
        return {name: _plain(value) for name, value in self._parameters().items()}

    def _continues(self) -> bool:
        """Whether the next fit builds on the last, and so keeps its schema and classes."""
        return False

    def _train(self, training: Training, *extra: Any) -> tuple[Any, Trace]:
        """Call the engine. Returns its fitted model and its part of the trace."""
        raise NotImplementedError

    def _unused_parameters(self) -> dict[str, str]:
        """Parameters that have no effect with the others given, each with the end of a sentence on why."""
        return {}

    def _check_state(self) -> None:
        """After loading, `require` that `model_` agrees with `schema_` and `classes_`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to a table.

        Args:
            X: The rows: an array, or a pandas, Polars or Arrow table.
            y: The target of each row.
            sample_weight: A frequency for each row: 2 means the row twice, and 0 drops it.

        Returns:
            The estimator itself, fitted.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, *extra: Any, **by_row: Any) -> Self:
        started = time.perf_counter()
        self._check_parameters()
        with limits.refusing_memory_errors("This fit"):
            training = self._prepare(X, y, sample_weight, **by_row)
            model, trace = self._train(training, *extra)
        trace = replace(trace, n_rows=len(training.values), seconds=time.perf_counter() - started)
        return self._set_fitted(training, model, trace)

    def _check_parameters(self) -> None:
        for name, value in self._parameters().items():
            rule = self._rules.get(name) or COMMON_RULES.get(name)
            if rule and not rule.allows(value):
                raise InputError(f"{name} must be {rule.wanted}, not {value!r}.")

    def _open(self, X: Any) -> Frame:
        return open_frame(X, self._allows_sparse)

    def _prepare(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        base_margin: Any = None,
        groups: Any = None,
        exposure: Any = None,
        fitted: bool = False,
    ) -> Training:
        """The caller's data as arrays. With `fitted`, by the schema and classes already learned."""
        frame, n_threads = self._open(X), thread_count(self.n_jobs)
        limits.check_columns(frame.n_columns, frame.sparse is not None)
        size = f"A table of {frame.n_rows:,} rows and {frame.n_dense_columns:,} columns"
        limits.require_memory(8 * frame.n_rows * frame.n_dense_columns, size)
        by_row = {"base_margin": base_margin, "groups": groups, "exposure": exposure}
        warn_of_misalignment(frame, y=y, sample_weight=sample_weight, **by_row)
        weight, rows, factor = read_weights(sample_weight, frame.n_rows)
        is_known = fitted or self._continues()
        if is_known:
            schema, values = self.schema_, self.schema_.encode(frame, type(self).__name__, rows, n_threads)
            seen = summarize(values, n_threads)
        else:
            categorical, text = (getattr(self, f"{kind}_features", None) for kind in ("categorical", "text"))
            schema, values, seen = learn_schema(frame, categorical, rows, n_threads, text)
        if seen.n_infinite.any() and not self._allows_infinity:
            refuse_infinities(values, schema, rows)

        texts = schema.texts(frame, rows)
        fingerprint = schema.fingerprint(seen) | schema.text_fingerprint(texts)
        target, task = np.empty(0), self._task if is_known else REGRESSION
        if self._supervised:
            cells, name = open_target(y, frame.n_rows, type(self).__name__), target_name(y)
            if is_classifier(self) and not is_known:
                classes, target = class_labels(cells, name, rows)
                task = Task(classes)
            else:
                target = task.encode(cells, name, rows)
            fingerprint[TARGET_KEY] = vector_digest(target)
        if weight is not None:
            fingerprint[WEIGHT_KEY] = vector_digest(weight)
        if (exposure := read_exposure(exposure, frame.n_rows, rows)) is not None:
            fingerprint[EXPOSURE_KEY] = vector_digest(exposure)

        random_state = getattr(self, "random_state", 0)
        keeps_seed = fitted or (is_known and not isinstance(random_state, int | np.integer))
        seed = (self.trace_.seed or 0) if keeps_seed else seed_of(random_state)
        offset = read_offset(base_margin, frame.n_rows, task.loss.n_outputs, rows)
        metadata = RowMetadata(
            target, weight, offset, read_groups(groups, frame.n_rows, rows), None, exposure
        )
        training = Training(schema, values, metadata, rows, task, seed, n_threads, fingerprint)
        training = replace(training, choices=rescaling_choices(factor), n_table_rows=frame.n_rows)
        if task.is_classification:
            parameters = self.trace_.settings if fitted else vars(self)  # a replay ignores later set_params
            training = with_classes_checked(training, parameters.get("class_weight"))
        if not texts:
            return training
        from glassfit.estimators.text import learning

        if is_known:
            return learning.with_text_known(training, texts, self.trace_)
        return learning.with_text_learned(training, frame, texts, self._takes_terms())

    def _takes_terms(self) -> bool:
        """Whether the engine gets the terms of free text, as a sparse matrix, in place of its scores."""
        return False

    def _training_again(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> Training:
        """The rows of this very fit, for a replay; any other data is refused."""
        self._check_fitted()
        training = self._prepare(X, y, sample_weight, exposure=exposure, fitted=True)
        then, now = self.trace_.fingerprint, training.fingerprint
        if differing := [key for key in then | now if then.get(key) != now.get(key)]:
            cause = f"the values or their order differ in {listing(differing)}"
            if (WEIGHT_KEY in then) != (WEIGHT_KEY in now):
                cause = f"the fit had {'sample weights' if WEIGHT_KEY in then else 'no sample weights'}"
            elif (EXPOSURE_KEY in then) != (EXPOSURE_KEY in now):
                cause = f"the fit had {'an exposure' if EXPOSURE_KEY in then else 'no exposure'}"
            elif len(training.values) != self.trace_.n_rows:
                cause = f"it has {len(training.values):,} rows, and the fit had {self.trace_.n_rows:,}"
            raise InputError(f"This is not the data that the model was fitted on: {cause}.")
        return training

    def _set_fitted(self, training: Training, model: Any, trace: Trace) -> Self:
        """Set all the fitted attributes at once, and raise the fit's findings as one warning."""
        trace = replace(
            trace,
            choices=(*training.choices, *trace.choices),
            findings=(*training.findings, *trace.findings, *self._unused_findings(self._unused_parameters())),
            seed=training.seed,
            settings=self._settings(),
            fingerprint=training.fingerprint,
            details=trace.details | training.details,
        )
        self.schema_, self.model_, self.trace_ = training.table, model, trace
        if training.task.is_classification:
            self.classes_: NDArray[Any] = training.task.classes
        warn(FitWarning, [str(finding) for finding in trace.findings if finding.severity != "info"])
        return self

    def _unused_findings(self, unused: dict[str, str]) -> list[Finding]:
        defaults = self._defaults()
        return [
            Finding(
                "unused-parameter",
                "warning",
                f"{name}={getattr(self, name)!r} has no effect {why}.",
                "Leave it out, or change the other settings.",
                evidence={"parameter": name},
            )
            for name, why in unused.items()
            if _plain(getattr(self, name)) != _plain(defaults[name])
        ]

    def _check_fitted(self) -> None:
        _ = self.model_

    @property
    def _task(self) -> Task:
        return REGRESSION

    @property
    def _has_probabilities(self) -> bool:
        return hasattr(self, "predict_proba")

    @property
    def _link(self) -> str:
        """How the loss turns a raw score into a prediction. A kernel machine's scores have no link."""
        return self.trace_.loss.get("link", "identity")

    @property
    def _metric(self) -> Loss:
        """The loss by which the checks judge the fitted model."""
        task, loss = self._task, self.trace_.details.get("loss") or getattr(self, "loss", None)
        if isinstance(loss, Loss) and loss._metric:
            return loss._metric
        return task.loss if task.is_regression or self._has_probabilities else ZeroOneLoss(task.n_classes)

    @property
    def _quantiles(self) -> tuple[float, ...]:
        """Those of a model that predicts a column for each; else none."""
        return getattr(self.trace_.details.get("loss"), "quantiles", ())

    @property
    def _has_exposure(self) -> bool:
        """Whether it was fitted with one, so that what it predicts for one unit is a rate."""
        return EXPOSURE_KEY in self.trace_.fingerprint

    def _encode(self, X: Any) -> Matrix:
        """New rows as the matrix of the schema's `inputs`."""
        if type(X) is dict:
            X = ordinary_row(self.schema_.columns, X) or X
        if type(X) is Encoded:
            return X.values
        X = python_frame(X) if is_python_table(X) else X
        n_threads = thread_count(self.n_jobs)
        table = X if self.schema_.fits_as_it_is(X) else self._open(X)
        values = self.schema_.encode_inputs(table, type(self).__name__, None, n_threads)
        if not self._allows_infinity and not all_finite(stored_values(values), n_threads):
            refuse_infinities(values, self.schema_.inputs)
        return values

    def _encode_table(self, frame: Frame) -> Matrix:
        """The same without the features of text: a value for each of the table's own columns."""
        return self.schema_.encode(frame, type(self).__name__) if self.schema_.text else self._encode(frame)

    def predict_raw(self, X: Any) -> Floats:
        """The raw score, before any link. `trace_.loss` says what it means.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            One score a row, or with three classes or more an array of (row, class).
        """
        raise NotImplementedError

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        return len(self.schema_.columns)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns seen in `fit`. It exists only if the table had names."""
        if not self.schema_.named:
            raise AttributeError(
                "feature_names_in_ is defined only after a fit on a table with column names."
            )
        return np.array(self.schema_.names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, self._allows_sparse
        return tags

    def _saved_parameters(self) -> dict[str, Any]:
        """Override to stand in for, or to refuse, a parameter that a file cannot hold."""
        parameters: dict[str, Any] = self.get_params(deep=False)
        if "random_state" in parameters and not isinstance(parameters["random_state"], int | None):
            parameters["random_state"] = self.trace_.seed
        return {name: _plain(value, keep=True) for name, value in parameters.items()}

    def _learned_state(self) -> dict[str, Any]:
        return {name: getattr(self, f"{name}_", None) for name in _LEARNED}

    def to_state(self) -> dict[str, Any]:
        """What `glassfit.save` writes of a fitted estimator.

        Returns:
            A dict for `from_state`. What it holds is private.
        """
        self._check_fitted()
        return {"parameters": self._saved_parameters(), **self._learned_state()}

    def _pickled_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Unlike a file, a pickle takes an unfitted estimator, the user's code and any other attribute."""
        parameters, learned = self._parameters(), self._learned_state() if "model_" in vars(self) else {}
        stored = {*parameters, *(f"{name}_" for name in learned)}
        others = {name: value for name, value in vars(self).items() if name not in stored}
        return {"parameters": parameters, **learned}, others

    def __getstate__(self) -> dict[str, Any]:
        """For skops, MLflow's default format, whose user must vouch for every class that it meets.

        With the fit inside a model file, that is one class, and the state is checked when it is loaded.
        Pickle comes here only for a user's subclass.
        """
        from glassfit.study.files import to_bytes

        if type(self) in NAME_BY_TYPE and "model_" in vars(self):
            with contextlib.suppress(InputError):  # no file holds a user's function
                return {_MODEL_FILE: to_bytes(self), **self._pickled_state()[1]}
        return dict(super().__getstate__())

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """A parameter that is newer than the pickle takes its default."""
        if _MODEL_FILE in attributes:
            from glassfit.study.files import from_bytes

            attributes = dict(attributes)
            loaded = from_bytes(attributes.pop(_MODEL_FILE))
            require(type(loaded) is type(self), f"it is a {type(self).__name__}")
            attributes |= vars(loaded)
        super().__setstate__(self._defaults() | vars(self) | attributes)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild an estimator, as `glassfit.load` does. A state whose parts disagree is refused.

        Args:
            state: What `to_state` returned.

        Returns:
            An estimator that predicts as the saved one did.
        """
        estimator = cls(**state["parameters"])
        if state.keys() == {"parameters"}:
            return estimator
        require(isinstance(state["schema"], Schema), "the estimator has a schema")
        require(isinstance(state["trace"], Trace), "the estimator has a trace")
        require(len(state["schema"].text) == len(state["schema"].text_positions), "its text has terms")
        estimator.schema_ = state["schema"]
        estimator.model_ = state["model"]
        estimator.trace_ = state["trace"]
        if is_classifier(estimator):
            classes = state["classes"]
            is_vector = isinstance(classes, np.ndarray) and classes.ndim == 1
            require(is_vector and len(classes) > 1, "there are classes")
            estimator.classes_ = classes
        require(COMMON_RULES["n_jobs"].allows(estimator.n_jobs), "n_jobs is a number of threads")
        estimator._check_state()
        return estimator


def _plain(value: Any, keep: bool = False) -> Any:
    """A parameter in built-in types. Any other object becomes its description, unless `keep` is set."""
    if value is None or type(value) in (bool, int, float, str) or (keep and type(value) in NAME_BY_TYPE):
        return value
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(entry, keep) for key, entry in value.items()}
    if isinstance(value, list | tuple | set | range):
        return [_plain(entry, keep) for entry in value]
    if keep:
        return value
    return repr(value) if type(value) in NAME_BY_TYPE else getattr(value, "__name__", type(value).__name__)
