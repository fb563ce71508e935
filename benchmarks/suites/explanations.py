"""Exact TreeSHAP beside LightGBM's `pred_contrib` and XGBoost's `pred_contribs`, on forests of one size."""

import lightgbm
import numpy as np
import xgboost

import glassfit as gf
from benchmarks.harness import THREADS, best_seconds, print_table, real_split, synthetic_split, table_index

TREES, ROWS = 100, 500


def compare(split, leaves):
    regression, X = split.task == "regression", split.X_test[:ROWS]
    shared = {"n_estimators": TREES, "learning_rate": 0.1, "n_jobs": THREADS}
    ours = (gf.BoostingRegressor if regression else gf.BoostingClassifier)(
        preset="plain", max_leaf_nodes=leaves, min_samples_leaf=20, **shared
    ).fit(split.X, split.y)
    light = (lightgbm.LGBMRegressor if regression else lightgbm.LGBMClassifier)(
        num_leaves=leaves, verbose=-1, **shared
    ).fit(split.X, split.y)
    xgb = (xgboost.XGBRegressor if regression else xgboost.XGBClassifier)(
        max_leaves=leaves, max_depth=0, grow_policy="lossguide", enable_categorical=True, **shared
    ).fit(split.X, split.y)
    matrix = xgboost.DMatrix(X, enable_categorical=True)
    miss = np.abs(gf.explain(ours, X).sum_horizontal().to_numpy() - ours.predict_raw(X)).max()
    seconds = {
        "glassfit s": best_seconds(lambda: gf.explain(ours, X)),
        "LightGBM s": best_seconds(lambda: light.predict(X, pred_contrib=True), budget=0.5),
        "XGBoost s": best_seconds(lambda: xgb.get_booster().predict(matrix, pred_contribs=True), budget=0.5),
    }
    ratios = {f"x {peer}": seconds[f"{peer} s"] / seconds["glassfit s"] for peer in ("LightGBM", "XGBoost")}
    return {"table": split.name, "leaves": leaves, **seconds, **ratios, "sum less score": float(miss)}


def run(data):
    synthetic = synthetic_split(30_000, 28)
    cases = [(synthetic, 31), (synthetic, 255)]
    cases += [
        (real_split(data, name), 63) for name in ("adult", "california_housing") if name in table_index(data)
    ]
    title = f"Shapley values of {ROWS:,} rows from {TREES} trees (target: 3x LightGBM)"
    print_table(title, [compare(*case) for case in cases])
