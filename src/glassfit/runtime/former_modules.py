"""Pickles of format 1 name each class by the module that it was in then. This lets them find it."""

from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A module's former path in the package, and its present one.
_MOVED = {
    "engines.boosting.binning": "engines.boosting.features.binning",
    "engines.boosting.derived": "engines.boosting.features.derived",
    "engines.boosting.encoding": None,  # only caches, which are made again
    "engines.boosting.model": "engines.boosting.model.forest",
    "engines.kernel.calibration": "engines.kernel.ridge.calibration",
    "engines.kernel.pairs": "engines.kernel.svm.pairs",
    "estimators.boosting": "estimators.boosting.estimators",
    "estimators.gaussian_process": "estimators.kernel.gaussian_process",
    "estimators.kernel_base": "estimators.kernel.base",
    "estimators.kernel_pca": "estimators.kernel.pca",
    "estimators.kernel_ridge": "estimators.kernel.ridge",
    "estimators.linear": "estimators.linear.estimators",
    "estimators.linear_model": "estimators.linear.model",
    "estimators.perceptron": "estimators.kernel.perceptron",
    "estimators.svm": "estimators.kernel.svm",
    "study.calibration": "study.postprocess.calibration",
    "study.conformal": "study.postprocess.conformal",
    "study.guard": "study.serving.guard",
    "study.policy": "study.postprocess.policy",
    "study.problem": "study.data.problem",
    "study.ranges": "study.serving.ranges",
    "study.sealed": "study.evaluation.test_set",
    "study.source": "study.data.source",
    "study.target": "study.data.target",
    "study.territory": "study.serving.novelty",
    "study.variation": "study.compare.variation",
}
_RENAMED = {"Lookup": "CategoryLookup", "Support": "TrainingDomain", "Territory": "NoveltyDetector"}


class _Discarded:
    def __new__(cls, *_: Any) -> "_Discarded":
        return super().__new__(cls)


def former_classes(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a former module, or for the package that has taken its path."""
    home = _MOVED[module.removeprefix("glassfit.")]

    def find(name: str) -> Any:
        if not name[:1].isupper():
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(f"glassfit.{home}"), _RENAMED.get(name, name)) if home else _Discarded

    return find


class FormerModuleFinder:
    """It goes last in `sys.meta_path`, so it is asked only for modules that do not exist."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_former = name.startswith("glassfit.") and name.removeprefix("glassfit.") in _MOVED
        return ModuleSpec(name, self) if is_former else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = former_classes(module.__name__)
