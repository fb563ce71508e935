"""The checks: what they cost on the real tables, and how often they fire on simulated ones."""

import numpy as np
import polars as pl

import glassfit as gf
from benchmarks.check_simulations import FALSE_ALARMS, FAULTS, share_of_tables
from benchmarks.harness import THREADS, best_seconds, print_table, real_split, table_index
from glassfit.inspection.diagnose import examine
from glassfit.runtime.errors import collecting_warnings

TABLES_A_KIND = 400


def cost(data, name):
    """The checks that a study runs, here on a linear model and rows that it has not seen."""
    split = real_split(data, name)
    X, y = split.X[:50_000], split.y[:50_000]
    regression = split.task == "regression"
    model = (gf.LinearRegressor if regression else gf.LinearClassifier)(alpha=1.0, n_jobs=THREADS)
    model.fit(split.X_test[:50_000], split.y_test[:50_000])
    predicted = model.predict(X) if regression else model.predict_proba(X)
    seconds = best_seconds(lambda: examine(model, X, y, predicted), budget=0.8, most=2)
    return {"table": name, "rows": len(X), "columns": X.shape[1], "seconds": seconds}


def false_alarms(kind, n_rows):
    """A linear truth, a linear model, and two slice columns that have no bearing on anything."""
    slices = warnings = 0
    for seed in range(TABLES_A_KIND):
        rng = np.random.default_rng(seed)
        X = pl.DataFrame(rng.normal(size=(2 * n_rows, 4))).with_columns(
            region=rng.choice(list("abcdefgh"), 2 * n_rows), shop=rng.integers(0, 20, 2 * n_rows).astype(str)
        )
        score = X[:, :4].to_numpy() @ [3.0, -2.0, 1.0, 0.0]
        if kind == "two classes":
            y = score + rng.logistic(size=len(X)) > 0
            model = gf.LinearClassifier().fit(X[:n_rows, :4], y[:n_rows])
        else:
            y = score + (rng.normal(size=len(X)) if kind == "normal noise" else rng.standard_t(3, len(X)))
            model = gf.LinearRegressor().fit(X[:n_rows, :4], y[:n_rows])
        X, y = X[n_rows:], y[n_rows:]
        predicted = getattr(model, "predict_proba", model.predict)(X)
        findings = examine(model, X, y, predicted, slices=X["region", "shop"].to_dict())
        slices += any(finding.code == "weak-slice" for finding in findings)
        warnings += any(finding.severity != "info" for finding in findings)
    shares = {"weak-slice": slices / TABLES_A_KIND, "any warning": warnings / TABLES_A_KIND}
    return {"target": kind, "rows": n_rows, **{name: f"{share:.1%}" for name, share in shares.items()}}


def shares(simulations):
    for name, (fires, make, kinds) in simulations.items():
        for kind in kinds:
            found = {n: share_of_tables(TABLES_A_KIND, fires, make, n, **kind) for n in (300, 1000, 4000)}
            yield {
                "what": name,
                "kind": str(kind),
                **{f"{n} rows": f"{share:.1%}" for n, share in found.items()},
            }


def costs(data):
    with collecting_warnings():  # rare categories that the model has not met
        print_table("All the checks of a study", (cost(data, name) for name in table_index(data)))


def simulations():
    kinds = ("normal noise", "heavy tails", "two classes")
    rows = (false_alarms(kind, n_rows) for kind in kinds for n_rows in (200, 1000))
    print_table(f"Share of {TABLES_A_KIND} clean tables with a finding", rows)
    print_table(f"False alarms on {TABLES_A_KIND} tables with known predictions", shares(FALSE_ALARMS))
    print_table(f"Faults found in {TABLES_A_KIND} tables", shares(FAULTS))


def run(data):
    costs(data)
    simulations()
