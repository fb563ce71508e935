"""How faithful contributions are, and their speed beside LightGBM and XGBoost on forests of one size."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost

import glassfit as gf
from benchmarks.harness import THREADS, best_seconds, print_table, real_split, synthetic_split, table_index

TREES, ROWS = 100, 500
TRAINING_ROWS, COMPARED_ROWS, WALKS = 10_000, 100, 200


def booster(split, **settings):
    kind = gf.BoostingRegressor if split.task == "regression" else gf.BoostingClassifier
    return kind(n_jobs=THREADS, **settings)


def additive_misses(n_rows, shape, n_noise, correlation, seed):
    """Each column's miss of its true part in 6a + 4b^2 - 9c + a category's effect, over the part's spread."""
    rng = np.random.default_rng(seed)
    draws = (
        rng.uniform(-2, 2, (n_rows, 4 + n_noise))
        if shape == "uniform"
        else rng.normal(size=(n_rows, 4 + n_noise))
    )
    numbers = (1 - correlation) ** 0.5 * draws[:, 1:] + correlation**0.5 * draws[:, :1]
    level = rng.integers(3, size=n_rows)
    X = pd.DataFrame(numbers).add_prefix("x")
    X.insert(3, "category", np.array(list("uvw"))[level])
    truth = np.c_[6 * X["x0"], 4 * X["x1"] ** 2, -9 * X["x2"], 15.0 - 15 * level]
    y = truth.sum(axis=1) + rng.normal(0, 2, n_rows)
    row = {"rows": n_rows, "columns": shape, "noise columns": n_noise, "correlation": correlation}
    for name, derived in (("default", "auto"), ("no derived features", False)):
        model = gf.BoostingRegressor(derived_features=derived, n_jobs=THREADS).fit(X, y)
        errors = gf.explain(model, X).to_numpy()[:, :4] - (truth - truth.mean(axis=0))
        misses = np.sqrt((errors**2).mean(axis=0)) / truth.std(axis=0)
        row[name] = ", ".join(f"{100 * miss:.0f}" for miss in misses)
    return row


def sampled_shapley(model, rows, background):
    """Of the last raw score, from a random order of the columns for each background row, by `predict_raw`."""
    rng, (n, d) = np.random.default_rng(0), rows.shape
    both, values = pd.concat([rows, background]), np.zeros(rows.shape)
    for walk in range(len(background)):
        steps = rng.permutation(d)
        sources = np.where(steps[:, None, None] < np.arange(d + 1)[:, None], np.arange(n), n + walk)
        mixed = pd.DataFrame(
            {name: both[name].array.take(at.ravel()) for name, at in zip(both, sources, strict=True)}
        )
        scores = model.predict_raw(mixed).reshape(d + 1, n, -1)[..., -1]
        values += np.diff(scores, axis=0)[steps].T / len(background)
    return values


def least_correlation(model, split):
    """Between contributions and sampled Shapley values, over the five columns where those are largest."""
    rows, label = split.X_test[:COMPARED_ROWS], None if split.task == "regression" else split.y.max()
    sampled = sampled_shapley(model, rows, split.X[:WALKS])
    parts = gf.explain(model, rows, label=label).to_numpy()
    leading = np.argsort(-np.abs(sampled).mean(axis=0))[:5]
    return float(min(np.corrcoef(parts[:, at], sampled[:, at])[0, 1] for at in leading))


def faithfulness(split):
    X, y = split.X[:TRAINING_ROWS], split.y[:TRAINING_ROWS]
    default, plain = booster(split).fit(X, y), booster(split, preset="plain").fit(X, y)
    return {
        "table": split.name,
        "derived features": len(default.trace_.details.get("derived_features", ())),
        "default": least_correlation(default, split),
        "plain": least_correlation(plain, split),
    }


def compare(split, leaves):
    """With no `leaves`, the default model, whose size the peers then take."""
    regression, X = split.task == "regression", split.X_test[:ROWS]
    plain = {"preset": "plain", "n_estimators": TREES, "max_leaf_nodes": leaves, "min_samples_leaf": 20}
    ours = booster(split, **(plain | {"learning_rate": 0.1} if leaves else {})).fit(split.X, split.y)
    settings, derived = ours.trace_.details["settings"], ours.trace_.details.get("derived_features", ())
    leaves = settings["max_leaf_nodes"]
    shared = {
        "n_estimators": ours.n_estimators_,
        "learning_rate": settings["learning_rate"],
        "n_jobs": THREADS,
    }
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
    size = {"trees": ours.n_estimators_, "leaves": leaves, "derived features": len(derived)}
    return {"table": split.name, **size, **seconds, **ratios, "sum less score": float(miss)}


def run_faithfulness(data):
    cases = [
        (4000, "uniform", 0, 0.0),
        (1500, "uniform", 3, 0.0),
        (10_000, "uniform", 20, 0.0),
        (4000, "uniform", 3, 0.5),
        (4000, "normal", 3, 0.0),
    ]
    rows = [additive_misses(*case, seed=100 + seed) for seed, case in enumerate(cases)]
    print_table("Miss of a, b, c and the category, in % of each one's spread (target: under 10)", rows)
    title = (
        "Least correlation with sampled Shapley values among five leading columns (target: 0.95, or plain's)"
    )
    print_table(title, (faithfulness(real_split(data, name)) for name in table_index(data)))


def run_speed(data):
    synthetic = synthetic_split(30_000, 28)
    real = [("adult", 63), ("california_housing", 63), ("california_housing", None), ("spambase", None)]
    cases = [(synthetic, 31), (synthetic, 255)]
    cases += [(real_split(data, name), leaves) for name, leaves in real if name in table_index(data)]
    print_table(f"Contributions of {ROWS:,} rows (target: 10x LightGBM)", [compare(*case) for case in cases])


def run(data):
    run_faithfulness(data)
    run_speed(data)
