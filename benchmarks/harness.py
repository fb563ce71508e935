"""What the suites share: tables, timing, peak memory and printing."""

import json
import multiprocessing
import re
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

THREADS = 2


@dataclass
class Split:
    name: str
    task: str
    X: object
    X_test: object
    y: np.ndarray
    y_test: np.ndarray

    def loss(self, model):
        """RMSE or log loss on the test rows."""
        if self.task == "regression":
            return root_mean_squared_error(self.y_test, model.predict(self.X_test))
        return log_loss(self.y_test, model.predict_proba(self.X_test), labels=np.unique(self.y))


def table_index(data: Path):
    """The real tables by name; none where the folder is absent."""
    index = data / "tables" / "index.json"
    return {entry["name"]: entry for entry in json.loads(index.read_text())} if index.exists() else {}


def real_split(data: Path, name, seed=0):
    """A shuffled 75/25 split, with text as pandas categoricals and classes as 0, 1, 2, ..."""
    entry = table_index(data)[name]
    X = pd.read_parquet(data / "tables" / entry["file"]).astype(
        dict.fromkeys(entry["categorical"], "category")
    )
    y, regression = X.pop(entry["target"]), entry["task"] == "regression"
    y = y.to_numpy(float) if regression else pd.factorize(y, sort=True)[0]
    parts = train_test_split(X, y, test_size=0.25, random_state=seed, stratify=None if regression else y)
    return Split(name, entry["task"], *parts)


def synthetic_split(n_rows, n_columns, task="binary", n_test=None):
    """Normal columns, of which 14 bear on the target: linearly, in a product and through curves."""
    rng = np.random.default_rng(0)
    slopes = 0.4 * rng.standard_normal(10)
    X = rng.standard_normal((n_rows + (n_test or min(100_000, n_rows)), n_columns))
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:13] @ slopes + np.abs(X[:, 13]) - 0.8
    y = signal + rng.logistic(size=len(X))
    y = y if task == "regression" else (y > 0).astype(np.int64)
    return Split(f"{n_rows:,} x {n_columns}", task, X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:])


def best_seconds(work, budget=2.0, most=7):
    """The quickest of up to `most` runs; it stops repeating once `budget` seconds are spent."""
    times = []
    while len(times) < most and sum(times) < budget:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def best_in_turns(works, rounds=4):
    """Each one's quickest run. Taking turns keeps a slow spell of the machine from deciding a close race."""
    times = [[best_seconds(work, most=1) for work in works] for _ in range(rounds)]
    return np.min(times, axis=0).tolist()


def memory_kb(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _extra_memory(prepare, arguments):
    work = prepare(*arguments)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before = memory_kb("VmRSS")
    work()
    return (memory_kb("VmHWM") - before) / 1024


def peak_megabytes(prepare, *arguments):
    """How far `prepare(*arguments)()` lifts a fresh process's memory above what preparing took (Linux)."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_extra_memory, (prepare, arguments))


def print_table(title, rows):
    """Print dicts with equal keys as a Markdown table."""
    print(f"\n### {title}\n")
    for position, row in enumerate(rows):
        if position == 0:
            print("| " + " | ".join(row) + " |\n|---" + "|--:" * (len(row) - 1) + "|")
        cells = (f"{value:.4g}" if isinstance(value, float) else str(value) for value in row.values())
        print("| " + " | ".join(cells) + " |", flush=True)
