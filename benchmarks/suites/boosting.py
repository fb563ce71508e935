"""Fitting and prediction beside LightGBM and XGBoost, at equal settings."""

import warnings
from functools import partial
from statistics import geometric_mean

from benchmarks.boosters import (
    LEAVES,
    STAGES,
    glassfit_model,
    lightgbm_model,
    short_splits,
    splits,
    xgboost_model,
)
from benchmarks.harness import (
    best_in_turns,
    best_seconds,
    print_table,
    real_split,
    synthetic_split,
    table_index,
)


def _predictor(model, task):
    return model.predict if task == "regression" else model.predict_proba


def _beside(table, unit, scale, times):
    ratio = min(times["LightGBM"], times["XGBoost"]) / times["glassfit"]
    return {
        "table": table,
        **{f"{name} ({unit})": scale * time for name, time in times.items()},
        "speed-up": ratio,
    }


def _print_with_mean(title, rows):
    if not rows:
        return
    mean = dict.fromkeys(rows[0], "") | {"table": "geometric mean"}
    print_table(title, [*rows, mean | {"speed-up": geometric_mean(row["speed-up"] for row in rows)}])


def _one_row(split, models):
    """The peers by their quickest routes, which skip their scikit-learn wrappers."""
    row = split.X_test[:1].copy()
    calls = {
        "glassfit": partial(_predictor(models["glassfit"], split.task), row),
        "LightGBM": partial(models["LightGBM"].booster_.predict, row, num_threads=1),
        "XGBoost": partial(models["XGBoost"].get_booster().inplace_predict, row),
    }
    return {
        name: best_seconds(lambda call=call: [call() for _ in range(200)]) / 200
        for name, call in calls.items()
    }


def _fits_and_predictions(tables, title, n_stages, n_leaves):
    fits, batches, singles = [], [], []
    for split in tables:
        glassfit_model(split.task, n_estimators=1).fit(split.X, split.y).predict(split.X_test)
        theirs = {"n_estimators": n_stages, "num_leaves": n_leaves}
        models = {
            "glassfit": glassfit_model(split.task, n_estimators=n_stages, max_leaf_nodes=n_leaves),
            "LightGBM": lightgbm_model(split.task, **theirs),
            "XGBoost": xgboost_model(split.task, n_estimators=n_stages, max_leaves=n_leaves),
            "quantised LightGBM": lightgbm_model(split.task, **theirs, use_quantized_grad=True),
        }
        works = [partial(model.fit, split.X, split.y) for model in models.values()]
        times = dict(zip(models, best_in_turns(works, 3 if len(split.y) > 40_000 else 5), strict=True))
        relative_loss = split.loss(models["glassfit"]) / split.loss(models["LightGBM"])
        fits.append(_beside(split.name, "s", 1, times) | {"loss / LightGBM's": relative_loss})
        del models["quantised LightGBM"]
        works = [partial(_predictor(model, split.task), split.X_test) for model in models.values()]
        rounds = [[best_seconds(work, 0.1) for work in works] for _ in range(3)]
        times = dict(zip(models, map(min, *rounds), strict=True))
        batches.append(_beside(split.name, "ms", 1e3, times))
        if not hasattr(split.X, "columns"):
            singles.append(_beside(split.name, "us", 1e6, _one_row(split, models)))
    _print_with_mean(f"{title}: fit", fits)
    _print_with_mean(f"{title}: prediction of the test rows", batches)
    _print_with_mean(f"{title}: prediction of one NumPy row", singles)


def _other_losses(split):
    for loss, objective in [("quantile", "quantile"), ("absolute_error", "l1")]:
        ours = glassfit_model(split.task, loss=loss, **({"quantile": 0.9} if loss == "quantile" else {}))
        models = [ours, lightgbm_model(split.task, objective=objective, alpha=0.9)]
        ours.fit(split.X[:100], split.y[:100])
        times = best_in_turns([partial(model.fit, split.X, split.y) for model in models], 3)
        losses = [
            ours.trace_.details["loss"].mean(split.y_test, model.predict(split.X_test)) for model in models
        ]
        yield {
            "table": split.name,
            "loss": loss,
            "glassfit (s)": times[0],
            "LightGBM (s)": times[1],
            "speed-up": times[1] / times[0],
            "loss / LightGBM's": losses[0] / losses[1],
        }


def run(data):
    warnings.simplefilter("ignore")
    _fits_and_predictions(splits(data), "Long and synthetic tables", STAGES, LEAVES)
    _fits_and_predictions(short_splits(data), "Short tables from frames", 200, 31)
    tables = [synthetic_split(200_000, 28, "regression")]
    tables += [real_split(data, name) for name in ["california_housing"] if name in table_index(data)]
    print_table("Quantile (0.9) and absolute loss", (row for split in tables for row in _other_losses(split)))
