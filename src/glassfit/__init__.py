"""Fast linear models, boosted trees and kernel machines that show their arithmetic."""

from importlib import import_module
from typing import Any

from glassfit.runtime.version import __version__ as __version__

# Each name is imported on first use, so that `glassfit --help` loads nothing heavy.
_HOMES = {
    "BoostingClassifier": "estimators.boosting",
    "BoostingRegressor": "estimators.boosting",
    "DataWarning": "runtime.errors",
    "Finding": "trace.finding",
    "FitWarning": "runtime.errors",
    "GaussianProcessRegressor": "estimators.gaussian_process",
    "InputError": "runtime.errors",
    "KernelPCA": "estimators.kernel_pca",
    "KernelPerceptron": "estimators.perceptron",
    "KernelRidgeClassifier": "estimators.kernel_ridge",
    "KernelRidgeRegressor": "estimators.kernel_ridge",
    "LinearClassifier": "estimators.linear",
    "LinearRegressor": "estimators.linear",
    "SVMClassifier": "estimators.svm",
    "SVMRegressor": "estimators.svm",
    "Study": "study.study",
    "compare": "study.variation",
    "diagnose": "inspection.diagnose",
    "explain": "inspection.explain",
    "fit": "study.fit",
    "load": "study.files",
    "plot": "report.plot",
    "read_table": "tables.read",
    "replay": "inspection.replay",
    "save": "study.files",
    "to_onnx": "export.graph",
}
_SUBMODULES = ("dask", "kernels", "losses")

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"glassfit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'glassfit' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"glassfit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, "kernels", "losses", "__version__"]
