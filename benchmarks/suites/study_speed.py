"""A study's time and loss beside another checkout's, its growth with the rows, and scoring one row.

BASELINE_SRC names the `src` folder of the checkout to compare with, and STUDY_TABLES=a,b limits the tables.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
from scipy.stats import gmean
from sklearn.datasets import make_classification

import glassfit as gf
from benchmarks.harness import (
    THREADS,
    best_in_turns,
    best_seconds,
    peak_megabytes,
    print_table,
    real_split,
    synthetic_split,
    table_index,
)
from glassfit.runtime.errors import collecting_warnings

SMALL = ("2,000 x 20", "1,500 x 50, 32 classes")
ONE_ROW = ("california_housing", "diamonds", "adult", "ames_housing")


def synthetic_table(n_rows):
    split = synthetic_split(n_rows, 20, "regression", n_test=1)
    return pl.DataFrame(split.X).with_columns(y=split.y)


def load(data, name):
    if name == SMALL[0]:
        return synthetic_table(2000), "y"
    if name == SMALL[1]:
        X, y = make_classification(
            1500, 50, n_informative=12, n_classes=32, n_clusters_per_class=1, random_state=0
        )
        return pl.DataFrame(X).with_columns(y=pl.Series(y).cast(pl.String)), "y"
    entry = table_index(data)[name]
    return pl.read_parquet(data / "tables" / entry["file"]), entry["target"]


def measure(data, name):
    """CPU seconds, the test's loss and the choice. A study of a few rows compiles the loops first."""
    table, target = load(data, name)
    with collecting_warnings():
        gf.fit(table.sample(300, seed=0), target, n_jobs=THREADS, folds=2, set={"n_estimators": 3})
        started = time.process_time()
        study = gf.fit(table, target, n_jobs=THREADS)
        return time.process_time() - started, study.test().score, study.chosen


def measured_in(source, data, names):
    command = [sys.executable, "-m", __spec__.name, str(data), *names]
    run = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(source)}, stdout=subprocess.PIPE, check=True
    )
    return json.loads(run.stdout)


def beside_baseline(title, data, names):
    sources = Path(gf.__file__).parents[1], os.environ["BASELINE_SRC"]
    now, before = (measured_in(source, data, names) for source in sources)
    rows = [
        {"table": name, "CPU s": own[0], "baseline CPU s": other[0], "time ratio": own[0] / other[0]}
        | {"loss ratio": own[1] / other[1], "chosen": own[2]}
        for name, own, other in zip(names, now, before, strict=True)
    ]
    total = {key: sum(row[key] for row in rows) for key in ("CPU s", "baseline CPU s")}
    total["time ratio"] = total["CPU s"] / total["baseline CPU s"]
    total["loss ratio"] = gmean([row["loss ratio"] for row in rows])
    print_table(title, [*rows, {"table": "all", **total, "chosen": ""}])


def one_row(data, name):
    from lightgbm import LGBMClassifier, LGBMRegressor

    split = real_split(data, name)
    X, y = split.X[:5000], split.y[:5000]
    settings = {"preset": "plain", "n_estimators": 200}
    with collecting_warnings():
        study = gf.fit(X.assign(target=y), "target", model="boosting", folds=2, set=settings)
    peer = (LGBMRegressor if split.task == "regression" else LGBMClassifier)(n_estimators=200, verbose=-1)
    booster, frame = peer.fit(X, y).booster_, X[:1]
    row = frame.to_dict("records")[0]
    works = lambda: study.predict(row), lambda: booster.predict(frame, num_threads=1)
    hundreds = [lambda work=work: [work() for _ in range(100)] for work in works]
    own, theirs = (1e4 * seconds for seconds in best_in_turns(hundreds, rounds=10))
    return {"table": name, "glassfit (us)": own, "LightGBM (us)": theirs, "speed-up": theirs / own}


def _fitting(what, n_rows):
    def fit(table):
        if what == "study":
            return gf.fit(table, "y", n_jobs=THREADS)
        return gf.BoostingRegressor(n_jobs=THREADS).fit(table.drop("y"), table["y"])

    table = synthetic_table(n_rows)
    fit(table.head(500))
    return lambda: fit(table)


def growth():
    rows = [
        {"fit": what, "rows": f"{n_rows:,}", "seconds": best_seconds(_fitting(what, n_rows), most=1)}
        | {"MB": peak_megabytes(_fitting, what, n_rows)}
        for what in ("default booster", "study")
        for n_rows in (30_000, 300_000)
    ]
    print_table("Ten times the rows, on 20 columns", rows)


def run(data):
    names = [name for name in os.environ.get("STUDY_TABLES", ",".join(table_index(data))).split(",") if name]
    if os.environ.get("BASELINE_SRC"):
        beside_baseline("Small studies", data, SMALL)
        if names:
            beside_baseline("Studies of the real tables", data, names)
    if names:
        print_table("One dict, guard and interval included", [one_row(data, name) for name in ONE_ROW])
    growth()


if __name__ == "__main__":
    print(json.dumps([measure(Path(sys.argv[1]), name) for name in sys.argv[2:]]))
