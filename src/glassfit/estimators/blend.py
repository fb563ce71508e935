"""A blend: the weighted mean of several estimators' raw scores. A study chooses its weights."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from glassfit.estimators.base import Estimator
from glassfit.estimators.families import BLEND, FAMILIES, KERNEL_RIDGE
from glassfit.estimators.parameters import POSITIVE
from glassfit.estimators.predictors import Classifier, Regressor, totals
from glassfit.estimators.training import open_target, target_name
from glassfit.losses.links import INVERSE_LINKS
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.errors import InputError, collecting_warnings
from glassfit.runtime.storable import require, storable
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.rows import Encoded
from glassfit.tables.targets import read_exposure, read_weights
from glassfit.trace.record import Choice, Trace, numbered_steps


@dataclass(frozen=True)
class MemberInputs:
    """The same rows as each member encodes them, where those differ: families make other features of text."""

    matrices: list[Matrix]

    def __len__(self) -> int:
        return len(self.matrices[0])

    def __getitem__(self, rows: Any) -> "MemberInputs":
        return MemberInputs([matrix[rows] for matrix in self.matrices])


@storable("BlendModel")
@dataclass(frozen=True, eq=False)
class BlendModel:
    """Fitted `members` by name, and their `weights` in the same order."""

    members: dict[str, Any]
    weights: Floats

    def __post_init__(self) -> None:
        members = list(self.members.values())
        are_fitted = all(isinstance(each, Estimator) and hasattr(each, "model_") for each in members)
        require(members and are_fitted, "the blend has fitted members")
        require(
            all(each._family in FAMILIES.values() for each in members), "the members are of known families"
        )
        require(self.weights.shape == (len(members),), "each member has a weight")
        require((self.weights > 0).all() and np.isclose(self.weights.sum(), 1), "the weights add up to 1")
        scales = {(each._link, each._quantiles, *each._task.class_names) for each in members}
        require(len(scales) == 1, "the members' raw scores are on one scale")

    @property
    def weighted(self) -> list[tuple[float, Any]]:
        return list(zip(self.weights.tolist(), self.members.values(), strict=True))

    def inputs(self, values: Matrix | MemberInputs) -> list[Matrix]:
        return values.matrices if isinstance(values, MemberInputs) else [values] * len(self.members)

    def raw(self, values: Matrix | MemberInputs) -> Floats:
        """A member's quantiles are put in order first, as its own predictions are."""
        total: Any = 0.0
        for (weight, member), inputs in zip(self.weighted, self.inputs(values), strict=True):
            raw = member.predict_raw(Encoded(inputs))
            total = total + weight * (np.sort(raw, axis=1) if member._link == "sort" else raw)
        return np.asarray(total)


def weights_text(weights: Mapping[str, float]) -> str:
    """Such as `60% boosting, 40% kernel`."""
    ranked = sorted(weights, key=weights.__getitem__, reverse=True)
    return ", ".join(f"{weights[name]:.0%} {name}" for name in ranked)


class Blend(Estimator):
    """What `study.model` is when a blend was chosen. docs/blend.md describes it.

    Args:
        estimators: Pairs of a name and an estimator, as in scikit-learn's voting estimators.
        weights: One for each of them; equal by default.
        n_jobs: The threads of every member.
        random_state: The seed of every member; `None` leaves each its own.
    """

    _family = BLEND

    estimators: Any
    model_: BlendModel

    def __init__(
        self, estimators: Any = (), weights: Any = None, *, n_jobs: int | None = -1, random_state: Any = None
    ) -> None:
        self._keep_parameters(locals())

    def set_params(self, **parameters: Any) -> Self:
        super().set_params(**parameters)
        if "n_jobs" in parameters and hasattr(self, "model_"):
            for member in self.named_estimators_.values():
                member.set_params(n_jobs=self.n_jobs)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, validation_rows: Any = None) -> Self:
        """Fit each member to the rows. The weights stay as they were given.

        `validation_rows` go to the members that hold rows out.
        """
        return self._fit_members(X, y, sample_weight, validation_rows, None)

    def _fit_members(self, X: Any, y: Any, sample_weight: Any, validation_rows: Any, exposure: Any) -> Self:
        started, members = time.perf_counter(), self._unfitted_members()
        for member in members.values():
            holds_out = member._family.holdout(member) == "validation_rows"
            held = {"validation_rows": validation_rows} if holds_out else {}
            if exposure is None:
                member.fit(X, y, sample_weight, **held)
            elif has_fit_parameter(member, "exposure"):
                member.fit(X, y, sample_weight, exposure=exposure, **held)
            else:
                member.fit(X, *self._rates(self._open(X).n_rows, y, sample_weight, exposure), **held)
        return self._hold(members, time.perf_counter() - started)

    def _rates(self, n_rows: int, y: Any, sample_weight: Any, exposure: Any) -> tuple[Floats, Floats]:
        """The target and weights for a member that takes no exposure."""
        weight = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, np.float64)
        rows = read_weights(sample_weight, n_rows)[1]
        kept = slice(None) if rows is None else rows
        target = self._task.encode(open_target(y, n_rows, type(self).__name__), target_name(y), rows)
        own = RowMetadata(target, weight[kept], exposure=read_exposure(exposure, n_rows, rows))
        assert own.exposure is not None
        rates, weights = np.zeros((2, n_rows))
        rates[kept], weights[kept] = own.per_unit().target, own.per_unit().weights / own.mean(own.exposure)
        return rates, weights

    def _unfitted_members(self) -> dict[str, Any]:
        self._check_parameters()
        weights = [1.0] * len(self.estimators) if self.weights is None else list(self.weights)
        if not (0 < len(dict(self.estimators)) == len(weights) and all(map(POSITIVE.allows, weights))):
            raise InputError("A blend needs estimators with distinct names, and a weight above 0 for each.")
        seed = {} if self.random_state is None else {"random_state": self.random_state}
        return {name: clone(each).set_params(n_jobs=self.n_jobs, **seed) for name, each in self.estimators}

    def _hold(self, members: dict[str, Any], seconds: float | None = None) -> Self:
        """Become fitted, with members that were all fitted to the same rows."""
        weights = np.ones(len(members)) if self.weights is None else np.array(self.weights, np.float64)
        self.model_ = BlendModel(members, weights / weights.sum())
        # Kernel ridge fits squared error to rates or to signs, so another member describes the blend better.
        usual = min(members.values(), key=lambda member: member._family is KERNEL_RIDGE)
        self.schema_, self.trace_ = heaviest_member(self).schema_, self._trace(usual.trace_, seconds)
        if isinstance(self, Classifier):
            self.classes_ = usual.classes_
        return self

    def _trace(self, usual: Trace, seconds: float | None) -> Trace:
        """A row for each member, with the training loss that it recorded if that is the blend's loss."""
        traces = {name: member.trace_ for name, member in self.named_estimators_.items()}
        losses = [
            own.history["train_loss"][own.history["step"] <= own.best_step][-1]
            if own.loss.get("name") == usual.loss.get("name")
            else np.nan
            for own in traces.values()
        ]
        findings = [
            replace(finding, message=f"In the blend's {name} member: {finding.message}")
            for name, own in traces.items()
            for finding in own.findings
        ]
        is_hurried = any(own.stop_reason == "time_limit" for own in traces.values())
        return Trace(
            "weighted mean of raw scores",
            numbered_steps(train_loss=losses, member=list(traces), weight=self.model_.weights),
            best_step=len(traces),
            stop_reason="time_limit" if is_hurried else "solved",
            stop_message=f"A weighted mean of raw scores: {weights_text(self.weights_)}.",
            loss=usual.loss,
            choices=tuple(
                Choice(f"{name}.{choice.name}", choice.value, choice.reason)
                for name, own in traces.items()
                for choice in own.choices
            ),
            findings=tuple(findings),
            details={key: usual.details[key] for key in usual.details.keys() & {"loss"}},
            seed=usual.seed,
            n_rows=usual.n_rows,
            seconds=sum(own.seconds for own in traces.values()) if seconds is None else seconds,
            settings={
                f"{name}.{key}": value for name, own in traces.items() for key, value in own.settings.items()
            },
            fingerprint=usual.fingerprint,
        )

    def _encode(self, X: Any) -> Any:
        if not self.schema_.text:
            return super()._encode(X)
        first, *others = self.estimators_
        matrices = [first._encode(X)]
        with collecting_warnings():  # the first has raised them
            return MemberInputs(matrices + [member._encode(X) for member in others])

    def predict_raw(self, X: Any) -> Floats:
        """The weighted mean of the members' raw scores."""
        return self.model_.raw(self._encode(X))

    @property
    def _allows_infinity(self) -> bool:  # type: ignore[override]
        return all(member._allows_infinity for _, member in self.estimators)

    @property
    def _allows_sparse(self) -> bool:  # type: ignore[override]
        return all(member._allows_sparse for _, member in self.estimators)

    @property
    def named_estimators_(self) -> dict[str, Any]:
        """The fitted members, by name."""
        return dict(self.model_.members)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members."""
        return list(self.model_.members.values())

    @property
    def weights_(self) -> dict[str, float]:
        """Each member's weight, by name. They add up to 1."""
        return dict(zip(self.model_.members, self.model_.weights.tolist(), strict=True))

    @property
    def feature_importances_(self) -> Floats:
        """The weighted mean of the members' own."""
        return np.asarray(
            sum(weight * member.feature_importances_ for weight, member in self.model_.weighted)
        )

    def _saved_parameters(self) -> dict[str, Any]:
        """The fitted members hold their own parameters."""
        return {"weights": self.model_.weights.tolist(), "n_jobs": self.n_jobs}

    def _check_state(self) -> None:
        require(isinstance(self.model_, BlendModel), "the estimator has a blend")
        for member in self.estimators_:
            require(member.schema_.columns == self.schema_.columns, "the members have the blend's columns")
            require(member._task.class_names == self._task.class_names, "the members have its classes")
            require((member._link, member._quantiles) == (self._link, self._quantiles), "they have its loss")
        if not self.estimators:
            self.estimators = [(name, clone(member)) for name, member in self.named_estimators_.items()]


@storable("BlendRegressor")
class BlendRegressor(Blend, Regressor):
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, validation_rows: Any = None, exposure: Any = None
    ) -> Self:
        """As `Blend.fit`. With an `exposure`, `y` is a total and the blend predicts a rate."""
        return self._fit_members(X, y, sample_weight, validation_rows, exposure)

    def predict(self, X: Any, *, exposure: Any = None) -> Floats:
        """The prediction for one unit of exposure, or with `exposure` each row's total."""
        return totals(INVERSE_LINKS[self._link](self.predict_raw(X)), X, exposure)


@storable("BlendClassifier")
class BlendClassifier(Blend, Classifier):
    def predict_proba(self, X: Any) -> Floats:
        """The probabilities that the mean log odds give, as (row, class)."""
        return self._probabilities_of(self.predict_raw(X))


def members_of(model: Estimator) -> dict[str, Any]:
    """A blend's fitted members, the heaviest first; of any other model, itself."""
    if not isinstance(model, Blend):
        return {model._family.name: model}
    return {
        name: model.model_.members[name]
        for name in sorted(model.weights_, key=lambda name: -model.weights_[name])
    }


def heaviest_member(model: Estimator) -> Any:
    return next(iter(members_of(model).values()))


def traced_member(model: Estimator) -> Any:
    """The member whose steps are shown by default: the heaviest that has a replay, if any has."""
    return max(members_of(model).values(), key=lambda member: member._family.can_replay)
