"""Fast linear models, boosted trees and kernel machines that show their arithmetic."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from glassfit.runtime import processes as _processes  # noqa: F401  (it must be there before any fork)
from glassfit.runtime.former_modules import FormerModuleFinder
from glassfit.runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from glassfit import kernels as kernels
    from glassfit import losses as losses
    from glassfit.estimators.boosting.estimators import BoostingClassifier as BoostingClassifier
    from glassfit.estimators.boosting.estimators import BoostingRegressor as BoostingRegressor
    from glassfit.estimators.kernel.gaussian_process import (
        GaussianProcessRegressor as GaussianProcessRegressor,
    )
    from glassfit.estimators.kernel.pca import KernelPCA as KernelPCA
    from glassfit.estimators.kernel.perceptron import KernelPerceptron as KernelPerceptron
    from glassfit.estimators.kernel.ridge import KernelRidgeClassifier as KernelRidgeClassifier
    from glassfit.estimators.kernel.ridge import KernelRidgeRegressor as KernelRidgeRegressor
    from glassfit.estimators.kernel.svm import SVMClassifier as SVMClassifier
    from glassfit.estimators.kernel.svm import SVMRegressor as SVMRegressor
    from glassfit.estimators.linear.estimators import LinearClassifier as LinearClassifier
    from glassfit.estimators.linear.estimators import LinearRegressor as LinearRegressor
    from glassfit.estimators.linear.path import path as path
    from glassfit.export.graph import to_onnx as to_onnx
    from glassfit.inspection.diagnose import diagnose as diagnose
    from glassfit.inspection.explain.contributions import explain as explain
    from glassfit.inspection.replay.steps import replay as replay
    from glassfit.report.plot import plot as plot
    from glassfit.runtime.errors import DataWarning as DataWarning
    from glassfit.runtime.errors import FitWarning as FitWarning
    from glassfit.runtime.errors import InputError as InputError
    from glassfit.study.compare.variation import compare as compare
    from glassfit.study.files import load as load
    from glassfit.study.files import save as save
    from glassfit.study.fit import fit as fit
    from glassfit.study.serving.effects import effects as effects
    from glassfit.study.study import Study as Study
    from glassfit.tables.read import read_table as read_table
    from glassfit.trace.finding import Finding as Finding

# Each name is imported on first use, so that `glassfit --help` loads nothing heavy.
_HOMES = {
    "BoostingClassifier": "estimators.boosting.estimators",
    "BoostingRegressor": "estimators.boosting.estimators",
    "DataWarning": "runtime.errors",
    "Finding": "trace.finding",
    "FitWarning": "runtime.errors",
    "GaussianProcessRegressor": "estimators.kernel.gaussian_process",
    "InputError": "runtime.errors",
    "KernelPCA": "estimators.kernel.pca",
    "KernelPerceptron": "estimators.kernel.perceptron",
    "KernelRidgeClassifier": "estimators.kernel.ridge",
    "KernelRidgeRegressor": "estimators.kernel.ridge",
    "LinearClassifier": "estimators.linear.estimators",
    "LinearRegressor": "estimators.linear.estimators",
    "SVMClassifier": "estimators.kernel.svm",
    "SVMRegressor": "estimators.kernel.svm",
    "Study": "study.study",
    "compare": "study.compare.variation",
    "diagnose": "inspection.diagnose",
    "effects": "study.serving.effects",
    "explain": "inspection.explain.contributions",
    "fit": "study.fit",
    "load": "study.files",
    "path": "estimators.linear.path",
    "plot": "report.plot",
    "read_table": "tables.read",
    "replay": "inspection.replay.steps",
    "save": "study.files",
    "to_onnx": "export.graph",
}
_SUBMODULES = ("dask", "kernels", "losses")

__all__ = list(_HOMES)

sys.meta_path.append(FormerModuleFinder())


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"glassfit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'glassfit' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"glassfit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, "kernels", "losses", "__version__"]


def _unpickle(name: str, version: int, state: dict[str, Any]) -> Any:
    """Every pickle names this function, so it can never move or change its arguments."""
    return import_module("glassfit.study.files").unpickle(name, version, state)
