"""The study's cost beside one default CatBoost fit, and its honesty by simulation."""

import json
import os
import time

import numpy as np
import polars as pl

import glassfit as gf
from benchmarks import study_simulations as simulations
from benchmarks.harness import THREADS, print_table, real_split, table_index
from glassfit.runtime.errors import collecting_warnings

SIDE_BY_SIDE = ("concrete", "bike_sharing")  # CatBoost is timed afresh on these, to check its record

CONTESTS = {
    "steady, 100 rows": (simulations.line, 100, {}),
    "unsteady, 100 rows": (simulations.steps, 100, {}),
    "unsteady, accuracy, 300 rows": (simulations.steps, 300, {"metric": "accuracy"}),
    "unsteady, AUC, 300 rows": (simulations.steps, 300, {"metric": "auc"}),
    "unsteady, log loss, 300 rows": (simulations.steps, 300, {"metric": "log_loss"}),
    "30 groups of 20 rows": (simulations.line, 600, {"group_size": 20}),
    "quality varies by fit, 5 folds": (simulations.moody, 3000, {}),
    "quality varies by fit, 3 folds": (simulations.moody, 3000, {"n_folds": 3}),
    "steady, one split": (simulations.line, 3000, {"n_folds": 1}),
    "no signal, 100 rows": (simulations.line, 100, {"slopes": (0, 0, 0)}),
    "no signal, AUC, 300 rows": (simulations.steps, 300, {"slopes": (0, 0, 0), "metric": "auc"}),
    "not equal: one leads by 11%, 1,000 rows": (simulations.line, 1000, {"slopes": (1, 1.3, 1)}),
}
# The classes' shares, the rows, how far apart the classes lie, and the cost of a miss.
CLASSIFIERS = {
    "80 positives in 200": ((0.6, 0.4), 200, 1),
    "20 in 200": ((0.9, 0.1), 200, 1),
    "9 in 300, a miss costs 20": ((0.97, 0.03), 300, 1, 20),
    "9 in 300, nearly separable": ((0.97, 0.03), 300, 2.5),
    "20 in 2,000, a miss costs 50": ((0.99, 0.01), 2000, 0.7, 50),
    "40 in 2,000, hardly any caught": ((0.98, 0.02), 2000, 1),
    "four classes, one rare": ((0.7, 0.2, 0.07, 0.03), 300, 1.5),
    "twenty classes": ((0.05,) * 20, 300, 3),
}


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def study_cost(data, name, recorded):
    """The whole table: so the study trains on 80% of it, where CatBoost's record is for 75%."""
    entry = table_index(data)[name]
    table = pl.read_parquet(data / "tables" / entry["file"])
    with collecting_warnings():
        gf.fit(
            table.sample(300, seed=0), entry["target"], n_jobs=THREADS, set={"n_estimators": 3}
        )  # compiles
        study, wall, cpu = timed(lambda: gf.fit(table, entry["target"], n_jobs=THREADS))
    with collecting_warnings():
        flagged = (study.predict(table[study.test_rows])["flags"] != "").mean()
    coverage = study.test().coverage
    return {
        "table": name,
        "study s": wall,
        "study CPU s": cpu,
        "CatBoost CPU s": recorded,
        "ratio": cpu / recorded,
        "chosen": study.chosen,
        "verdict": study.verdict,
        "test coverage": "" if coverage is None else f"{coverage:.1%}",
        "flagged": f"{flagged:.1%}",
    }


def catboost_again(data, name, recorded):
    from catboost import CatBoostRegressor

    split = real_split(data, name)
    text = table_index(data)[name]["categorical"]
    model = CatBoostRegressor(
        thread_count=THREADS, verbose=False, cat_features=text, allow_writing_files=False
    )
    _, wall, cpu = timed(lambda: model.fit(split.X, split.y))
    return {"table": name, "seconds": wall, "CPU s": cpu, "recorded CPU s": recorded}


def cost(data):
    """STUDY_TABLES=a,b limits it to some tables."""
    peers = json.loads((data / "tables" / "peers.json").read_text())
    recorded = {name: peers[name]["catboost"]["cpu_seconds"] for name in table_index(data)}
    names = os.environ.get("STUDY_TABLES", ",".join(recorded)).split(",")
    rows = [study_cost(data, name, recorded[name]) for name in names]
    total = {key: sum(row[key] for row in rows) for key in ("study s", "study CPU s", "CatBoost CPU s")}
    total |= {"table": "all", "ratio": total["study CPU s"] / total["CatBoost CPU s"]}
    print_table("A whole study against one default CatBoost fit", [*rows, dict.fromkeys(rows[0], "") | total])
    again = [catboost_again(data, name, recorded[name]) for name in SIDE_BY_SIDE if name in names]
    print_table("CatBoost here and now, against its record", again)


def honesty(n_contests=500, n_studies=30):
    print_table(
        f"Three equal models, {n_contests:,} runs each",
        (
            {"case": case}
            | {
                key: f"{share:.1%}"
                for key, share in simulations.outcomes(n_contests, learner, n, **more).items()
            }
            for case, (learner, n, more) in CONTESTS.items()
        ),
    )
    rows = []
    for noise in simulations.NOISES:
        for n_rows in (200, 1000, 5000):
            with collecting_warnings() as notices:
                runs = np.array([simulations.on_new_rows(seed, noise, n_rows) for seed in range(n_studies)])
            coverage, flagged = runs.mean(axis=0)
            rows.append(
                {"noise": noise, "rows": n_rows, "coverage": f"{coverage:.1%}"}
                | {"its sd": f"{runs[:, 0].std():.1%}", "flagged": f"{flagged:.2%}", "notices": len(notices)}
            )
    print_table(f"90% intervals and the guard on clean new rows, {n_studies} studies each", rows)


def class_intervals(n_runs=500):
    rows = [{"case": case} | simulations.class_coverage(n_runs, *own) for case, own in CLASSIFIERS.items()]
    title = f"Coverage of a classifier's 95% intervals, {n_runs} test sets each"
    print_table(title, [dict.fromkeys(rows[0], "") | row for row in rows])


def run(data):
    if table_index(data):
        cost(data)
    honesty()
    class_intervals()
