"""Record a slow peer's test loss and CPU time on the small tables, for the suite `accuracy`.

    python -m benchmarks.record_peers xrfm --data folder [TABLE ...]
    python -m benchmarks.record_peers autogluon --data folder [TABLE ...]

It needs the peer, pandas and pyarrow, but not glassfit, so it can run in an environment of its own.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import table_index
from benchmarks.small_tables import small_split

RECORD = Path(__file__).parent / "suites" / "recorded_peers.json"


def cpu_seconds():
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def fit_xrfm(split):
    """At its defaults on one thread, with the preprocessing that its manual recommends."""
    import torch
    from xrfm import xRFM

    torch.set_num_threads(1)
    text = list(split.X.select_dtypes("category"))
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=65), text),
        remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
    )
    X, X_test = encoder.fit_transform(split.X).astype("f4"), encoder.transform(split.X_test).astype("f4")
    is_regression, mean, unit = split.task == "regression", split.y.mean(), split.y.std()
    y = ((split.y - mean) / unit).astype("f4") if is_regression else split.y
    X, X_val, y, y_val = train_test_split(X, y, test_size=0.2, random_state=0)
    model, started = xRFM(device=torch.device("cpu"), random_state=0, verbose=False), cpu_seconds()
    model.fit(X, y, X_val, y_val)
    seconds = cpu_seconds() - started
    return model.predict(X_test).ravel() * unit + mean if is_regression else model.predict_proba(
        X_test
    ), seconds


def fit_autogluon(split):
    """Its default preset, told the task and the loss by which it is judged."""
    from autogluon.tabular import TabularPredictor

    is_regression = split.task == "regression"
    metric = "root_mean_squared_error" if is_regression else "log_loss"
    with tempfile.TemporaryDirectory() as folder:
        model = TabularPredictor(
            "(target)", problem_type=split.task, eval_metric=metric, path=folder, verbosity=0
        )
        started = cpu_seconds()
        model.fit(split.X.assign(**{"(target)": split.y}))
        seconds = cpu_seconds() - started
        return np.asarray((model.predict if is_regression else model.predict_proba)(split.X_test)), seconds


PEERS = {"xrfm": (fit_xrfm, "xrfm"), "autogluon": (fit_autogluon, "autogluon.tabular")}


def recorded():
    return json.loads(RECORD.read_text()) if RECORD.exists() else {}


def record(peer, data, name):
    split, (fit, package) = small_split(data, name), PEERS[peer]
    with contextlib.redirect_stdout(io.StringIO()):
        predicted, seconds = fit(split)
    loss = (root_mean_squared_error if split.task == "regression" else log_loss)(split.y_test, predicted)
    result = {"loss": float(f"{loss:.6g}"), "cpu_seconds": round(seconds, 2), "version": version(package)}
    results = recorded()
    results.setdefault(peer, {})[name] = result
    RECORD.write_text(json.dumps(results, indent=1) + "\n")
    print(name, result, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.record_peers")
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("tables", nargs="*", help="all of the data folder's by default")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of real tables")
    options = parser.parse_intermixed_args()
    for table in options.tables or table_index(options.data):
        record(options.peer, options.data, table)
