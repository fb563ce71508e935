"""Boosting on a Dask cluster beside lightgbm.dask, from Parquet files that no worker could hold.

Each library gets a fresh cluster of single-threaded processes. Only glassfit's workers have the memory
limit: LightGBM's keep the raw rows, and it cannot recover from one being ended. The clusters are on
127.0.0.1, but while it fits, LightGBM opens sockets of its own that listen on every interface.
"""

import contextlib
import logging
import os
import tempfile
import time
import warnings
from pathlib import Path

import dask
import dask.dataframe as dd
import lightgbm
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import glassfit as gf
from benchmarks.harness import THREADS, Split, memory_kb, print_table, synthetic_split

N_ROWS = int(os.environ.get("CLUSTER_ROWS", 10_000_000))
N_STAGES = int(os.environ.get("CLUSTER_STAGES", 30))
N_COLUMNS, N_FILES, N_LEAVES = 28, 40, 63
N_WARM_UP_STAGES = 6
MEMORY_LIMIT = 2e9
NAMES = [f"x{at}" for at in range(N_COLUMNS)]


def write_files(folder):
    """The files, some small ones to warm up on, and the test rows."""
    split = synthetic_split(N_ROWS, N_COLUMNS)
    for at, rows in enumerate(np.array_split(np.arange(N_ROWS), N_FILES)):
        table = pd.DataFrame(split.X[rows], columns=NAMES).assign(y=split.y[rows])
        table.to_parquet(folder / f"rows-{at:02}.parquet", use_dictionary=False)
        if at < 4 * THREADS:
            table[:5000].to_parquet(folder / f"small-{at}.parquet")
    test = pd.DataFrame(split.X_test, columns=NAMES, copy=True)
    return Split(split.name, split.task, None, test, np.arange(2), split.y_test.copy())


def fit_glassfit(table, n_stages):
    model = gf.BoostingClassifier(preset="plain", n_estimators=n_stages, max_leaf_nodes=N_LEAVES)
    return gf.dask.fit(model, table, "y")


def fit_lightgbm(table, n_stages):
    model = lightgbm.DaskLGBMClassifier(n_estimators=n_stages, num_leaves=N_LEAVES, verbose=-1)
    # Left to tune its reads, Dask would cut the table and its target at different rows.
    with warnings.catch_warnings(), dask.config.set({"optimization.tune.active": False}):
        warnings.simplefilter("ignore")
        return model.fit(table[NAMES], table["y"]).to_local()


@contextlib.contextmanager
def cluster(memory_limit):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options |= {"n_workers": THREADS, "threads_per_worker": 1, "memory_limit": memory_limit}
    with LocalCluster(**options) as workers, Client(workers) as client:
        yield client


def measure(fit, folder, test, memory_limit):
    with cluster(memory_limit) as client:
        warm_up = fit(dd.read_parquet(folder / "small-*.parquet"), N_WARM_UP_STAGES)
        started = time.perf_counter()
        model = fit(dd.read_parquet(folder / "rows-*.parquet"), N_STAGES)
        seconds = time.perf_counter() - started
        peak = max(client.run(memory_kb, "VmHWM").values()) / 1e6 * 1.024
    return (
        warm_up,
        model,
        {"seconds": seconds, "largest worker's peak, GB": peak, "test log loss": test.loss(model)},
    )


def print_costs(trace, small):
    traffic, stages = trace.details["cluster"], trace.history["seconds"][1:].sum()
    trips_a_small_tree = small.details["cluster"]["round_trips"] / N_WARM_UP_STAGES
    costs = {
        "seconds before the first tree": trace.seconds - stages,
        "seconds a tree": stages / N_STAGES,
        "round trips a tree": traffic["round_trips"] / N_STAGES,
        "MB a tree from each worker": traffic["bytes"] / N_STAGES / THREADS / 1e6,
        "ms a round trip on a small table": 1e3
        * np.median(small.history["seconds"][2:])
        / trips_a_small_tree,
    }
    print_table("glassfit's costs", [costs])


def run(data):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        test = write_files(folder)
        warm_up, model, ours = measure(fit_glassfit, folder, test, MEMORY_LIMIT)
        print_costs(model.trace_, warm_up.trace_)
        theirs = measure(fit_lightgbm, folder, test, 0)[-1]
    print_table(
        f"{test.name} ({8 * N_ROWS * N_COLUMNS / 1e9:.2f} GB) in {N_FILES} files, {N_STAGES} trees of "
        f"{N_LEAVES} leaves, {THREADS} workers; glassfit's limited to {MEMORY_LIMIT / 1e9:g} GB each",
        [
            {"library": library, **row, "LightGBM's time over this": theirs["seconds"] / row["seconds"]}
            for library, row in (("glassfit.dask", ours), ("lightgbm.dask", theirs))
        ],
    )
