"""How often `monitor` raises a false alarm, and how often it catches a change; and what it costs.

Set EVIDENTLY_PYTHON to a Python that has Evidently and PyArrow, to put its default drift test beside it.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.special import expit

import glassfit as gf
from benchmarks.harness import best_in_turns, print_table, table_index
from glassfit.runtime.errors import collecting_warnings

SIZES = {200: 5, 1_000: 3, 10_000: 1, 100_000: 1}  # rows, and batches of them for each study
TRAINING_ROWS, MOST_REAL_ROWS, DETECTION_ROWS = 2_500, 10_000, 1_000
SCENARIOS = {
    "a number": {},
    "200 columns": {},
    "heavy tails, gaps, categories": {},
    "log target": {"log_target": True},
    "weights": {"weight": "w"},
    "groups": {"group": "g"},
    "time": {"time": "t", "drop": ["t"]},
    "quantiles": {"quantiles": [0.1, 0.5, 0.9]},
    "counts with exposure": {"loss": "poisson", "exposure": "e"},
    "two classes": {},
    "a rare class with costs": {"cost": "fn=20,fp=1"},
    "four classes": {},
}
WITH_RMSE = list(SCENARIOS)[:7]


def simulated(name, n, rng, start=0):
    """`x0` is the leading column of five that bear on `y`."""
    X, noise, more = rng.normal(size=(n, 200 if name == "200 columns" else 10)), rng.normal(size=n), {}
    if name == "groups":  # of ten rows, which share half of their columns and of their error
        more["g"] = start + (group := np.arange(n) // 10)
        X[:, 1::2], noise = X[:, 1::2][10 * group], (noise + rng.normal(size=n)[group]) / 2**0.5
    if name == "time":  # half of the columns, and the error, follow their last value
        X[:, 1::2], noise = (lfilter([0.6], [1, -0.8], own, axis=0) for own in (X[:, 1::2], noise))
        more["t"] = start + np.arange(n)
    signal = X[:, :5] @ [1, 0.7, 0.5, 0.3, 0.2]
    y = signal + noise
    if name.startswith("heavy"):
        y = signal + rng.standard_t(4, n)
        X[:, 5:] = np.where(rng.random((n, 5)) < 0.1, np.nan, np.exp(X[:, 5:]))
        more = {"few": rng.choice(list("abc"), n), "many": np.char.add("k", rng.zipf(1.6, n).astype(str))}
    elif name == "log target":
        y = np.exp(3 + 0.3 * y)
    elif name == "weights":
        more["w"] = rng.gamma(2, size=n)
    elif name.startswith("counts"):
        more["e"] = rng.uniform(0.1, 1, n)
        y = rng.poisson(more["e"] * np.exp(0.4 * signal - 1.5))
    elif name == "four classes":
        y = np.array(list("abcd"))[np.digitize(y, [-1.5, 0, 1])]
    elif "class" in name:
        y = np.where(rng.random(n) < expit(signal - 4 * ("rare" in name)), "yes", "no")
    return pl.DataFrame({f"x{at}": column for at, column in enumerate(X.T)} | more | {"y": y})


def shifted(study, batch, column, deviation):
    """Half a deviation in one column, and no outcomes."""
    return batch.with_columns(batch[column] + deviation / 2).drop(study.target)


def with_more_error(study, batch, rng):
    """Noise in the outcomes that makes this batch's RMSE 20% higher."""
    errors = (batch[study.target] - study.predict(batch)["prediction"]).to_numpy()
    noise = rng.normal(size=len(errors))
    noise -= errors * (noise @ errors) / (errors @ errors)
    noise *= np.sqrt((1.2**2 - 1) * (errors @ errors) / (noise @ noise))
    return batch.with_columns(batch[study.target] + noise)


def share(flags):
    return f"{np.mean(flags):.1%}" if len(flags) else ""


def summary(found, label):
    """A row for each case, and one for all of them."""
    keys = [*SIZES, "shift", "RMSE +20%"]
    found["all"] = {key: [flag for own in found.values() for flag in own[key]] for key in keys}
    print({key: len(flags) for key, flags in found["all"].items()}, "batches")
    return [
        {label: name} | {f"{key:,} rows" if key in SIZES else key: share(own[key]) for key in keys}
        for name, own in found.items()
    ]


def by_simulation(n_studies=10):
    found = {name: defaultdict(list) for name in SCENARIOS}
    for name, options in SCENARIOS.items():
        for seed in range(n_studies):
            rng, own = np.random.default_rng([1, seed]), found[name]
            study = gf.fit(simulated(name, TRAINING_ROWS, rng), "y", model="linear", **options)
            draw = partial(simulated, name, rng=rng, start=TRAINING_ROWS)
            for size, n_batches in SIZES.items():
                own[size] += [study.monitor(draw(size)).status != "steady" for _ in range(n_batches)]
            for batch in map(draw, [DETECTION_ROWS] * 3):
                own["shift"].append(study.monitor(shifted(study, batch, "x0", 1)).status == "drifted")
                if name in WITH_RMSE:
                    own["RMSE +20%"].append(
                        study.monitor(with_more_error(study, batch, rng)).status == "degraded"
                    )
    print_table("False alarms and detection, by simulation", summary(found, "study"))


def evidently_shares(training, batches):
    """The share of each batch's columns that Evidently calls drifted."""
    with tempfile.TemporaryDirectory() as folder:
        training.write_parquet(Path(folder, "training.parquet"))
        for at, batch in enumerate(batches):
            batch.select(training.columns).write_parquet(Path(folder, f"{at:04}.parquet"))
        command = [os.environ["EVIDENTLY_PYTHON"], Path(__file__).parents[1] / "evidently_drift.py", folder]
        environment = {"DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1"}
        printed = subprocess.check_output(command, text=True, env=environment)
    return json.loads(printed.splitlines()[-1])


def real_batches(study, training, pool, rng):
    """By kind, batches of the rows that the study never had. One larger than they are repeats them."""

    def draw(size):
        return pool[rng.choice(pool.height, size, replace=size > pool.height)]

    batches = {size: [draw(size) for _ in range(n_batches)] for size, n_batches in SIZES.items()}
    size = min(DETECTION_ROWS, pool.height)
    numeric = (name for name in study.importance["column"].head(3) if training[name].dtype.is_numeric())
    if column := next(numeric, None):
        batches["shift"] = [shifted(study, draw(size), column, training[column].std()) for _ in range(5)]
    if study.task == "regression" and size == DETECTION_ROWS:
        batches["RMSE +20%"] = [with_more_error(study, draw(size), rng) for _ in range(5)]
    return batches


def on_real_tables(data, n_studies=2, names=None):
    found, peer = {}, {rule: defaultdict(list) for rule in ("glassfit", "Evidently", "Evidently, any column")}
    for name, entry in table_index(data).items():
        if names and name not in names:
            continue
        table = pl.read_parquet(data / "tables" / entry["file"])
        table = table.with_columns(pl.col(entry["categorical"]).cast(pl.String))
        own = found[name] = defaultdict(list)
        for seed in range(n_studies):
            rng, n_rows = np.random.default_rng(seed), min(MOST_REAL_ROWS, table.height // 2)
            order = rng.permutation(table.height)
            training, pool = table[order[:n_rows]], table[order[n_rows:]]
            options = {"task": entry["task"], "categorical": entry["categorical"], "seed": seed}
            study = gf.fit(training, entry["target"], model=("boosting", "linear")[seed % 2], **options)
            compared = []
            for kind, batches in real_batches(study, training, pool, rng).items():
                wanted = {"shift": ["drifted"], "RMSE +20%": ["degraded"]}.get(kind, ["drifted", "degraded"])
                alarms = [study.monitor(batch).status in wanted for batch in batches]
                own[kind] += alarms
                if kind in (200, 1_000, "shift") or (kind == 10_000 and pool.height >= kind):
                    compared += [(kind, *pair) for pair in zip(batches[:2], alarms, strict=False)]
            if "EVIDENTLY_PYTHON" in os.environ and not seed:
                reference = training[study.training_rows].select(study.features)
                shares = evidently_shares(reference, [batch for _, batch, _ in compared])
                for (kind, _, alarm), drifted in zip(compared, shares, strict=True):
                    for rule, flag in zip(peer, (alarm, drifted >= 0.5, drifted > 0), strict=True):
                        peer[rule][kind].append(flag)
    print_table("False alarms and detection, on real tables", summary(found, "table"))
    if peer["glassfit"]:
        print({kind: len(flags) for kind, flags in peer["glassfit"].items()}, "batches")
        rows = [
            {"test": rule} | {str(kind): share(flags) for kind, flags in own.items()}
            for rule, own in peer.items()
        ]
        print_table("Beside Evidently, on the same batches", rows)


def against_predict(sizes=(1_000, 200_000, 2_000_000)):
    """Both commands from their start, on a CSV file with outcomes."""
    rows, rng = [], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        model, table, scores = (str(Path(folder, name)) for name in ("m.glassfit", "new.csv", "scores.csv"))
        glassfit = [sys.executable, "-c", "from glassfit.cli.main import main; main()"]
        commands = [[*glassfit, "predict", model, table, "-o", scores], [*glassfit, "monitor", model, table]]
        works = [partial(subprocess.run, command, check=True, capture_output=True) for command in commands]
        for name in ("a number", "four classes"):
            gf.fit(simulated(name, TRAINING_ROWS, rng), "y", model="boosting", output=model)
            for size in sizes:
                simulated(name, size, rng).write_csv(table, float_precision=5)
                predict, monitor = best_in_turns(works, rounds=2)
                rows.append(
                    {
                        "study": name,
                        "rows": size,
                        "predict, s": predict,
                        "monitor, s": monitor,
                        "ratio": monitor / predict,
                    }
                )
    print_table("The time of monitor and of predict", rows)


def run(data):
    with collecting_warnings():
        by_simulation()
        if table_index(data):
            on_real_tables(data)
        against_predict()
