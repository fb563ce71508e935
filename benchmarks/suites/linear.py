"""Least squares, the lasso and logistic regression beside scikit-learn, and the digits on NIST's sets."""

import json
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV, lasso_path
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import glassfit as gf
from benchmarks.harness import (
    THREADS,
    best_in_turns,
    best_seconds,
    peak_megabytes,
    print_table,
    real_split,
    table_index,
)

SHAPE = (500_000, 100)
EQUAL = 1e-6  # two objectives this close, as a share, count as equal


def synthetic(n_rows, n_columns, correlation=0.0):
    """Normal columns, each correlated with its neighbour, and a target with logistic noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    for j in range(1, n_columns if correlation else 0):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    return X, X @ rng.normal(0, 1.5 / n_columns**0.5, n_columns) + rng.logistic(size=n_rows)


def prepare_least_squares(library):
    X, y = synthetic(*SHAPE)
    model = gf.LinearRegressor(n_jobs=THREADS) if library == "glassfit" else LinearRegression()
    model.fit(X[:1000], y[:1000])
    return lambda: model.fit(X, y)


def least_squares():
    X, y = synthetic(*SHAPE)
    ours = gf.LinearRegressor(n_jobs=THREADS).fit(X[:1000], y[:1000])
    own_seconds = best_seconds(lambda: ours.fit(X, y))
    peers = {
        "LinearRegression": LinearRegression(),
        "Ridge(alpha=0), by Cholesky": Ridge(0, solver="cholesky"),
    }
    rows = []
    for name, peer in peers.items():
        seconds = best_seconds(lambda peer=peer: peer.fit(X, y))
        gap = float(np.abs(peer.coef_ - ours.coef_).max())
        rows.append(
            {
                "peer": name,
                "peer s": seconds,
                "glassfit s": own_seconds,
                "ratio": seconds / own_seconds,
                "largest gap": gap,
            }
        )
    print_table(
        "Least squares, 500,000 x 100 (targets: 5x and 1.5x; only glassfit's includes standard errors)", rows
    )
    memory = {name: peak_megabytes(prepare_least_squares, name) for name in ("glassfit", "scikit-learn")}
    rows = [
        {"library": name, "extra MB": mb, "share of X": mb * 2**20 / X.nbytes} for name, mb in memory.items()
    ]
    print_table("Extra memory of that fit (target: under 0.25 of X)", rows)


def lasso_paths(shape=(10_000, 500)):
    """Both get the same centred table and penalties, and both times include the Gram matrix."""
    shared = synthetic(*shape)[0] + np.random.default_rng(1).standard_normal((shape[0], 1))
    tables = {f"neighbours, {rho}": synthetic(*shape, rho)[0] for rho in (0.5, 0.9)} | {"all, 0.5": shared}
    ours, rows = gf.LinearRegressor(l1_ratio=1, standardize=False, n_jobs=THREADS), []
    for name, X in tables.items():
        X, rng = X - X.mean(axis=0), np.random.default_rng(2)
        y = X[:, ::20] @ rng.standard_normal(X[:, ::20].shape[1]) + 3 * rng.standard_normal(len(X))
        own = partial(gf.path, ours, X, y - y.mean())
        peer = partial(lasso_path, X, y - y.mean(), alphas=own().alphas / len(X), precompute=True)
        own_seconds, seconds = best_in_turns([own, peer])
        times = {"glassfit s": own_seconds, "scikit-learn s": seconds, "ratio": seconds / own_seconds}
        rows.append({"correlation": name, **times, "largest gap": np.abs(own().coef - peer()[1].T).max()})
    print_table("A lasso path of 100 penalties, {:,} x {} (target: 1x)".format(*shape), rows)


def wide_search(shapes=((2000, 2000), (1000, 5000))):
    rows = []
    for shape in shapes:
        (X, y), ours = synthetic(*shape), gf.LinearRegressor("auto", n_jobs=THREADS)
        peer = RidgeCV(ours.fit(X, y).trace_.details["alpha_candidates"])
        own_seconds, seconds = best_in_turns([partial(ours.fit, X, y), partial(peer.fit, X, y)], 2)
        rows.append({"table": "{:,} x {:,}".format(*shape), "glassfit s": own_seconds, "RidgeCV s": seconds})
    print_table("alpha='auto' on a wide table, with the same candidates", rows)


def objective(model, X, y):
    return log_loss(y, model.predict_proba(X)) + (model.coef_**2).sum() / (2 * len(y))


def fastest_peer(X, y, lowest):
    """The quickest solver, each at the loosest tolerance that reaches the objective.

    Solvers that lose by far on a table of this size are left out, to keep the suite short.
    """
    solvers = ["lbfgs", "newton-cg", "newton-cholesky"] + ["liblinear"] * bool(X.size < 1e6 and y.max() == 1)
    results = []
    for solver in solvers:
        for tol in 10.0 ** -np.arange(3, 9):
            peer = LogisticRegression(solver=solver, tol=tol, max_iter=5000)
            seconds = best_seconds(lambda peer=peer: peer.fit(X, y), most=1)
            if results and seconds > 1.5 * min(results)[0]:
                break
            if objective(peer, X, y) <= lowest * (1 + EQUAL):
                again = best_seconds(lambda peer=peer: peer.fit(X, y), budget=0.5, most=3)
                results.append((min(seconds, again), f"{solver}, tol {tol:g}"))
                break
    return min(results)


def logistic_tables(data):
    for shape, correlation in ((SHAPE, 0.0), ((200_000, 50), 0.8)):
        X, y = synthetic(*shape, correlation)
        yield f"{shape[0]:,} x {shape[1]}, correlation {correlation}", X, (y > 0).astype(int)
    for name in ("adult", "magic_telescope", "spambase", "satimage", "letter"):
        if name in table_index(data):
            split = real_split(data, name)
            yield name, StandardScaler().fit_transform(pd.get_dummies(split.X).fillna(0)), split.y


def logistic(data):
    """Both get the same standardised matrix, in row order, and C = 1."""
    rows = []
    for name, X, y in logistic_tables(data):
        X = np.ascontiguousarray(X)
        ours = gf.LinearClassifier(standardize=False, n_jobs=THREADS)
        own_seconds = best_seconds(lambda ours=ours, X=X, y=y: ours.fit(X, y), budget=1.5)
        # BLAS threads slow scikit-learn on small tables, so it runs there with one.
        with threadpool_limits(THREADS if X.size > 5e6 else 1):
            seconds, peer = fastest_peer(X, y, objective(ours, X, y))
        times = {"peer s": seconds, "glassfit s": own_seconds, "ratio": seconds / own_seconds}
        rows.append({"table": name, "fastest peer": peer, "solver": ours.trace_.solver, **times})
    print_table("Logistic regression at an equal objective (target: 1.5x)", rows)


def digits(model, X, y, certified):
    model.fit(X, y)
    found = [model.intercept_, *model.coef_][not model.fit_intercept :]
    return float(np.clip(-np.log10(np.abs(np.divide(found, certified) - 1).max() + 1e-15), 0, 15).round(1))


def nist(folder):
    rows = []
    for name, entry in json.loads((folder / "certified.json").read_text()).items():
        table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
        X = table[:, 1:] ** np.arange(1, entry["degree"] + 1) if table.shape[1] == 2 else table[:, 1:]
        case = X, table[:, 0], np.array(entry["coefficients"], float)
        kinds = {"glassfit": gf.LinearRegressor, "scikit-learn": LinearRegression}
        rows.append(
            {"set": name}
            | {k: digits(kind(fit_intercept=entry["intercept"]), *case) for k, kind in kinds.items()}
        )
    print_table("Correct digits in the worst coefficient, of 15 (target: 12, and 7 on Filip)", rows)


def run(data):
    with warnings.catch_warnings(), threadpool_limits(THREADS):
        warnings.simplefilter("ignore")
        if (data / "nist").is_dir():
            nist(data / "nist")
        least_squares()
        lasso_paths()
        wide_search()
        logistic(data)
