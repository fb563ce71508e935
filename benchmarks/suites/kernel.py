"""SVMs beside scikit-learn's and, where it is installed, Intel's; and kernel ridge on large tables."""

import importlib.util
import multiprocessing
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import root_mean_squared_error
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import glassfit as gf
from benchmarks.harness import (
    THREADS,
    best_seconds,
    peak_megabytes,
    print_table,
    real_split,
    synthetic_split,
    table_index,
)

SVM_TABLES = ("magic_telescope", "letter", "adult")
CENTRES = 2000


def as_numbers(split):
    """One matrix for every library: numbers standardised, with gaps at the mean, and categories one-hot."""
    table, n = pd.concat([split.X, split.X_test]), len(split.X)
    numbers = table.select_dtypes("number").columns
    table[numbers] = ((table[numbers] - table[numbers][:n].mean()) / table[numbers][:n].std()).fillna(0.0)
    values = np.ascontiguousarray(pd.get_dummies(table).to_numpy(float))
    return values[:n], values[n:], 1 / values[:n].var(axis=0).sum()


def svm_makers(gamma):
    makers = {"glassfit": partial(gf.SVMClassifier, gamma=gamma, standardize=False, n_jobs=THREADS)}
    if importlib.util.find_spec("sklearnex"):
        from sklearnex.svm import SVC as IntelSVC

        makers["intelex"] = partial(IntelSVC, gamma=gamma, n_jobs=THREADS)
    return makers | {"scikit-learn": partial(SVC, gamma=gamma)}


def svm_rows(split, skip=()):
    X, X_test, gamma = as_numbers(split)
    rows = []
    for library, make in svm_makers(gamma).items():
        if library in skip:
            continue
        make().fit(X[::8], split.y[::8]).predict(X_test[:100])
        model, predictions = make(), []
        fit = best_seconds(partial(model.fit, X, split.y))
        predict = best_seconds(lambda m=model, kept=predictions: kept.append(m.predict(X_test)), budget=1.0)
        ours = rows[0] if rows else {"fit s": fit, "predict s": predict}
        rows.append(
            {
                "table": f"{split.name} ({len(X):,} x {X.shape[1]})",
                "library": library,
                "fit s": fit,
                "fit / glassfit": fit / ours["fit s"],
                "predict s": predict,
                "predict / glassfit": predict / ours["predict s"],
                "accuracy": float(np.mean(predictions[0] == split.y_test)),
                "support vectors": len(model.support_),
            }
        )
    return rows


def ridge_row(name, X, y, X_test, y_test, gamma):
    """scikit-learn has no intercept, so it gets the centred target."""
    ours = gf.KernelRidgeRegressor(gamma=gamma, standardize=False, n_jobs=THREADS)
    exact = KernelRidge(kernel="rbf", gamma=gamma)
    seconds = best_seconds(partial(ours.fit, X, y), budget=3.0)
    with threadpool_limits(THREADS):
        exact_seconds = best_seconds(partial(exact.fit, X, y - y.mean()), most=1)
    error = root_mean_squared_error(y_test, ours.predict(X_test))
    exact_error = root_mean_squared_error(y_test, exact.predict(X_test) + y.mean())
    return {
        "table": name,
        "glassfit s": seconds,
        "scikit-learn s": exact_seconds,
        "ratio": exact_seconds / seconds,
        "test RMSE": error,
        "exact RMSE": exact_error,
        "excess error": f"{error / exact_error - 1:+.2%}",
    }


def ridge_rows(data):
    if "diamonds" in table_index(data):
        split = real_split(data, "diamonds")
        X, X_test, gamma = as_numbers(split)
        name, parts = (
            "diamonds, 20,000 rows",
            (X[:20_000], split.y[:20_000], X_test[:5000], split.y_test[:5000]),
        )
    else:
        split, gamma = synthetic_split(20_000, 28, "regression", 5000), 1 / 28
        name, parts = split.name, (split.X, split.y, split.X_test, split.y_test)
    return [ridge_row(name, *parts, gamma)]


def _large_fit(n_rows, report):
    split = synthetic_split(n_rows, 28, "regression", 10_000)
    model = gf.KernelRidgeRegressor(n_centers=CENTRES, n_jobs=THREADS)
    gf.KernelRidgeRegressor(n_centers=20).fit(split.X[:500], split.y[:500]).predict(split.X[:5])

    def work():
        started = time.perf_counter()
        model.fit(split.X, split.y)
        report.update({"fit s": time.perf_counter() - started, "passes": model.n_iter_})
        report.update({"test RMSE": split.loss(model), "table MB": split.X.nbytes / 2**20})

    return work


def scaling_rows():
    rows = []
    with multiprocessing.get_context("spawn").Manager() as manager:
        for n_rows in (250_000, 1_000_000):
            report = manager.dict()
            extra = peak_megabytes(_large_fit, n_rows, report)
            per_million = report["fit s"] * 1e6 / n_rows
            rows.append(
                {"rows": f"{n_rows:,}", **report, "s a million rows": per_million, "extra peak MB": extra}
            )
    return rows


def run(data):
    tables = [name for name in SVM_TABLES if name in table_index(data)]
    splits = [real_split(data, name) for name in tables] or [_synthetic_classes()]
    print_table("RBF SVM at C = 1", (row for split in splits for row in svm_rows(split)))
    print_table("Kernel ridge at its defaults, beside the exact solve", ridge_rows(data))
    print_table(f"Kernel ridge on 28 columns with {CENTRES:,} centres", scaling_rows())


def _synthetic_classes():
    split = synthetic_split(12_000, 28, n_test=4000)
    split.X, split.X_test = pd.DataFrame(split.X), pd.DataFrame(split.X_test)
    return split
