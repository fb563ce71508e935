"""The model families: what each can do, and how a study sets it up. Importing this loads none of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import glassfit

if TYPE_CHECKING:
    from glassfit.estimators.task import Task
    from glassfit.losses.base import Loss

Holdout = Literal["validation_rows", "groups", "X_val"]

_STUDY_SMOOTHING = 0.65
_MIN_ROWS_FOR_HIGH_RATE = 8000
_MIN_ROWS_FOR_ONE_SPLIT = 400  # with fewer, one set of held-out rows is too small to choose by
_EXACT_KERNEL_ROWS = 5_000
_FIXED_KERNEL_SETTINGS = {"kernel", "gamma", "alpha", "degree", "coef0", "standardize"}

LINEAR_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")


@dataclass(frozen=True)
class Family:
    """An estimator names its family in `_family`. What that cannot do is refused by name.

    Attributes:
        is_staged: It is fitted in stages, and can be scored on other rows after each.
        time_share: Its share of a study's time limit, relative to the other families'.
    """

    name: str
    can_replay: bool = False
    can_explain: bool = False
    can_export: bool = False
    can_distribute: bool = False
    is_staged: bool = False
    time_share: float = 4.0

    def default_estimator(self, task: "Task", n_rows: int) -> Any:
        """What a study fits, before the user's settings."""
        raise NotImplementedError

    def minimises(self, loss: "Loss") -> bool:
        """Whether its regressor can be fitted by this loss. One that cannot sits a study out."""
        return loss.name == "squared_error"

    def configure(self, estimator: Any, settings: Mapping[str, Any]) -> None:
        estimator.set_params(**settings)

    def note(self, estimator: Any, n_rows: int) -> str:
        """The end of a sentence "The model is ...", if there is something that the user should know."""
        return ""

    def holdout(self, estimator: Any) -> Holdout | None:
        """The keyword of `fit` by which a study chooses the rows that the estimator validates on."""
        return None

    def repeats_splits(self, estimator: Any, n_rows: int) -> bool:
        """Whether it validates on several sets of rows where one, as `validation_rows`, would nearly do."""
        return False

    def quicker(self, estimator: Any, n_rows: int) -> dict[str, Any]:
        """Settings for a fit that is only scored, which save much time at nearly the same loss."""
        return {}

    def same_steps(self, model: Any) -> dict[str, Any]:
        """Settings that make a new fit stop where time stopped this one. Without any, the clock does."""
        return {}

    def shape(self, model: Any) -> dict[str, Any]:
        """What makes a fitted model large: `trees`, `mean_depth` or `support_vectors`."""
        return {}


def _estimator(stem: str, task: "Task", **parameters: Any) -> Any:
    return getattr(glassfit, stem + ("Regressor" if task.is_regression else "Classifier"))(**parameters)


class _LinearFamily(Family):
    def default_estimator(self, task: "Task", n_rows: int) -> Any:
        own: dict[str, Any] = {"splines": "auto"} if task.is_regression else {"max_categories": 5_000}
        return _estimator("Linear", task, alpha="auto", **own)

    def minimises(self, loss: "Loss") -> bool:
        return loss.name in LINEAR_LOSSES

    def configure(self, estimator: Any, settings: Mapping[str, Any]) -> None:
        if "C" in settings:
            estimator.set_params(alpha=None)  # the user's penalty takes the place of the search
        super().configure(estimator, settings)

    def holdout(self, estimator: Any) -> Holdout | None:
        return "groups" if estimator.alpha == "auto" else None

    def same_steps(self, model: Any) -> dict[str, Any]:
        return {"alpha": model.alpha_, "max_iter": max(1, model.n_iter_)}


class _BoostingFamily(Family):
    def default_estimator(self, task: "Task", n_rows: int) -> Any:
        return _estimator("Boosting", task)

    def configure(self, estimator: Any, settings: Mapping[str, Any]) -> None:
        """Quantiles are calibrated on the folds, which holds for the final model only if all smooth alike."""
        super().configure(estimator, settings)
        is_open = getattr(estimator, "smoothing", None) == "auto"
        if is_open and "smoothing" not in estimator._unused_parameters():
            estimator.set_params(smoothing=_STUDY_SMOOTHING)

    def minimises(self, loss: "Loss") -> bool:
        return True

    def holdout(self, estimator: Any) -> Holdout | None:
        """Being given `validation_rows` would make a booster stop early, so one that would not gets none."""
        return "validation_rows" if estimator._stops_early() else "X_val"

    def repeats_splits(self, estimator: Any, n_rows: int) -> bool:
        is_automatic = estimator.preset == "auto" and estimator.validation_fraction == "auto"
        return is_automatic and n_rows >= _MIN_ROWS_FOR_ONE_SPLIT and bool(estimator._stops_early())

    def quicker(self, estimator: Any, n_rows: int) -> dict[str, Any]:
        """About twice the rate that it would choose. On a small table that would cost too much loss."""
        is_open = estimator.preset == estimator.learning_rate == estimator.n_estimators == "auto"
        if not is_open or n_rows < _MIN_ROWS_FOR_HIGH_RATE or not estimator._stops_early():
            return {}
        return {"learning_rate": round(min(max(n_rows**0.5 / 4500, 0.08), 0.2), 2)}

    def shape(self, model: Any) -> dict[str, Any]:
        steps, depths = model.trace_.history["step"], model.trace_.history["depth"]
        kept = depths[(steps > 0) & (steps <= model.trace_.best_step)]
        return {"trees": model.model_.n_trees, "mean_depth": float(kept.mean()) if len(kept) else 0.0}


class _KernelFamily(Family):
    def shape(self, model: Any) -> dict[str, Any]:
        return {"support_vectors": len(model.support_)}


class _KernelRidgeFamily(_KernelFamily):
    def default_estimator(self, task: "Task", n_rows: int) -> Any:
        n_centers = None if n_rows <= _EXACT_KERNEL_ROWS else 1000 if n_rows <= 20_000 else 500
        # The passes over the rows that come after this tolerance change no test loss.
        own: dict[str, Any] = {"n_centers": n_centers, "tol": 1e-3} if n_centers else {"n_centers": None}
        return _estimator("KernelRidge", task, gamma="search", alpha="auto", learn_metric=True, **own)

    def configure(self, estimator: Any, settings: Mapping[str, Any]) -> None:
        if _FIXED_KERNEL_SETTINGS & settings.keys():
            estimator.set_params(learn_metric=False)  # the user's kernel takes the place of the learned one
        super().configure(estimator, settings)

    def note(self, estimator: Any, n_rows: int) -> str:
        centres = estimator.n_centers
        return f"approximated by up to {centres:,} centres" if centres and centres < n_rows else ""

    def holdout(self, estimator: Any) -> Holdout | None:
        return "validation_rows"


class _BlendFamily(Family):
    def repeats_splits(self, estimator: Any, n_rows: int) -> bool:
        return any(member._family.repeats_splits(member, n_rows) for _, member in estimator.estimators)

    def shape(self, model: Any) -> dict[str, Any]:
        return {
            key: size for member in model.estimators_ for key, size in member._family.shape(member).items()
        }


_ALL: dict[str, Any] = dict.fromkeys(("can_replay", "can_explain", "can_export", "can_distribute"), True)

LINEAR = _LinearFamily("linear", **_ALL, time_share=1.0)
BOOSTING = _BoostingFamily("boosting", **_ALL, is_staged=True)
KERNEL_RIDGE = _KernelRidgeFamily(
    "kernel", can_explain=True, can_export=True, can_distribute=True, time_share=2.0
)
SVM = _KernelFamily("svm", can_explain=True, can_export=True)
PERCEPTRON = _KernelFamily("perceptron", can_replay=True, can_explain=True, can_export=True)
GAUSSIAN_PROCESS = _KernelFamily("gaussian process", can_explain=True, can_export=True)
BLEND = _BlendFamily("blend", can_explain=True, can_export=True)  # of `FAMILIES`, and less simple than any

# Those that a study compares. Among tied models it chooses the first, so the simplest goes first.
FAMILIES: dict[str, Family] = {family.name: family for family in (LINEAR, BOOSTING, KERNEL_RIDGE)}
