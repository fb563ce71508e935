"""Saves a file of each model type that has none yet, beside what it predicts.

    python -m tests.storage.make_saved

A saved file stands for its format's version and must open for ever: never delete one or make it again.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.runtime.migrations import FORMAT_VERSION
from tests.support import PENGUINS

SAVED = Path(__file__).parent / "saved"
MASS = "body_mass_g"

# Each file's target and how to fit it.
ESTIMATORS = {
    "BoostingRegressor": (MASS, lambda: gf.BoostingRegressor()),
    "BoostingRegressor-quantile": (
        MASS,
        lambda: gf.BoostingRegressor(loss="quantile", quantile=0.8, n_estimators=4),
    ),
    **{
        f"BoostingRegressor-{loss}": (MASS, lambda loss=loss: gf.BoostingRegressor(loss=loss, n_estimators=2))
        for loss in ("absolute_error", "huber", "poisson", "gamma")
    },
    "BoostingClassifier": ("species", lambda: gf.BoostingClassifier(n_estimators=8)),
    "BoostingClassifier-derived": (
        "sex",
        lambda: gf.BoostingClassifier(n_estimators=8, derived_features=True),
    ),
    "LinearRegressor": (MASS, lambda: gf.LinearRegressor()),
    "LinearClassifier": ("species", lambda: gf.LinearClassifier()),
    "KernelPerceptron": ("sex", lambda: gf.KernelPerceptron(kernel=gf.kernels.Polynomial())),
    "SVMClassifier": ("species", lambda: gf.SVMClassifier(probability=True)),
    "SVMRegressor": (MASS, lambda: gf.SVMRegressor(kernel=gf.kernels.Matern() + 2 * gf.kernels.Linear())),
    "KernelRidgeRegressor": (
        MASS,
        lambda: gf.KernelRidgeRegressor(kernel=gf.kernels.RBF() * gf.kernels.Laplacian()),
    ),
    "KernelRidgeClassifier": ("species", lambda: gf.KernelRidgeClassifier(n_centers=30)),
    "KernelRidgeClassifier-learned": ("species", lambda: gf.KernelRidgeClassifier(learn_metric=True)),
    "KernelPCA": (MASS, lambda: gf.KernelPCA()),
    "GaussianProcessRegressor": (MASS, lambda: gf.GaussianProcessRegressor()),
}
STUDIES = {
    "Study-regression": (MASS, {"model": "linear", "log_target": True}),
    "Study-calibrated": ("species", {"model": "boosting", "set": {"n_estimators": 3, "learning_rate": 0.05}}),
    "Study-blend": (MASS, {"model": "blend", "folds": 2, "set": {"n_estimators": 60}}),
    "Study-classification": ("sex", {"model": "linear", "cost": {"fn": 5, "fp": 1}, "review_cost": 0.3}),
}


def penguins():
    """With a date and a column of many labels, which boosting derives columns from."""
    table = gf.read_table(PENGUINS)
    row = pl.int_range(pl.len())
    return table.with_columns(
        seen=pl.date("year", row % 12 + 1, row % 28 + 1), nest=pl.format("n{}", row * 7 % 60)
    )


def fit(name):
    target, recipe = (ESTIMATORS | STUDIES)[name]
    table = penguins().drop_nulls(target)
    with warnings.catch_warnings(action="ignore"):
        if name in STUDIES:
            study = gf.fit(table.drop("seen", "nest"), target, **recipe)
            study.test()
            return study
        table = table.drop("seen", "nest").gather_every(4) if "Boosting" not in name else table
        return recipe().fit(table.drop(target), table[target])


def outputs(model):
    """All that a model gives for some rows, as lists by name."""
    rows = penguins().gather_every(43)
    with warnings.catch_warnings(action="ignore"):
        if isinstance(model, gf.Study):
            return model.predict(rows).to_dict(as_series=False)
        methods = ("predict", "predict_raw", "predict_proba", "transform")
        found = {name: getattr(model, name)(rows) for name in methods if hasattr(model, name)}
        if isinstance(model, gf.GaussianProcessRegressor):
            found["std"] = model.predict(rows, return_std=True)[1]
    return {name: np.ravel(values).tolist() for name, values in found.items()}


def assert_outputs(model, recorded):
    found = outputs(model)
    for name, expected in recorded.items():
        # Another processor may round otherwise, most of all in a kernel's single precision.
        near = [pytest.approx(x, rel=1e-4, abs=1e-5) if isinstance(x, float) else x for x in expected]
        assert found[name] == near, name


def main():
    folder = SAVED / f"v{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ESTIMATORS | STUDIES:
        if not (path := folder / f"{name}.glassfit").exists():
            model = fit(name)
            gf.save(model, path)
            path.with_suffix(".json").write_text(json.dumps(outputs(model)) + "\n")
            print(f"Saved {path.name}")


if __name__ == "__main__":
    main()
