"""Boosting with no arguments, beside the peers' defaults.

The peers' losses and times are read from `tables/peers.json` in the data folder, since CatBoost
takes twelve minutes. A few small tables are timed side by side as well.
"""

import json
import time
import warnings
from functools import partial
from statistics import geometric_mean

import catboost
import chimeraboost
import lightgbm

import glassfit as gf
from benchmarks.harness import THREADS, best_seconds, print_table, real_split, table_index

PEERS = {"catboost": "CatBoost", "chimeraboost": "ChimeraBoost", "lightgbm": "LightGBM", "xgboost": "XGBoost"}
SIDE_BY_SIDE = ("ames_housing", "magic_telescope", "amazon_access", "satimage", "california_housing", "adult")


def default_model(library, prefix, split, **options):
    return getattr(library, prefix + ("Regressor" if split.task == "regression" else "Classifier"))(**options)


def _scores(data, recorded):
    for name in table_index(data):
        split = real_split(data, name)
        model = default_model(gf, "Boosting", split, n_jobs=THREADS)
        started = time.process_time()
        model.fit(split.X, split.y)
        cpu_seconds, peers = time.process_time() - started, recorded[name]
        light = default_model(lightgbm, "LGBM", split, n_jobs=THREADS, verbose=-1).fit(split.X, split.y)
        ours, theirs = (best_seconds(partial(each.predict, split.X_test), 0.3) for each in (model, light))
        loss, unit = split.loss(model), peers["catboost"]["loss"]
        yield {
            "table": name,
            "loss": loss,
            "glassfit": loss / unit,
            **{PEERS[peer]: peers[peer]["loss"] / unit if peer in peers else "" for peer in list(PEERS)[1:]},
            "fit (s)": model.trace_.seconds,
            "fit (CPU s)": cpu_seconds,
            "CatBoost (CPU s)": peers["catboost"]["cpu_seconds"],
            "prediction time / LightGBM's": ours / theirs,
        }


def _side_by_side(data):
    for name in (name for name in SIDE_BY_SIDE if name in table_index(data)):
        split, options = real_split(data, name), {"thread_count": THREADS}
        options["cat_features"] = table_index(data)[name]["categorical"] or None
        for column in options["cat_features"] or ():  # CatBoost refuses a missing category
            split.X[column] = split.X[column].cat.add_categories("(missing)").fillna("(missing)")
        models = {
            "glassfit": default_model(gf, "Boosting", split, n_jobs=THREADS),
            "CatBoost": default_model(
                catboost, "CatBoost", split, verbose=0, allow_writing_files=False, **options
            ),
            "ChimeraBoost": default_model(chimeraboost, "ChimeraBoost", split, random_state=0, **options),
        }
        models["ChimeraBoost"].fit(split.X[:1500], split.y[:1500])  # it compiles too
        yield {"table": name} | {
            peer: best_seconds(partial(model.fit, split.X, split.y), most=1) for peer, model in models.items()
        }


def _with_summary(rows, label, summarise):
    columns = {key: [row[key] for row in rows if row[key] != ""] for key in list(rows[0])[1:]}
    return [*rows, {"table": label} | {key: summarise(key, values) for key, values in columns.items()}]


def run(data):
    if not (data / "tables" / "peers.json").exists():
        return
    warnings.simplefilter("ignore")
    recorded = json.loads((data / "tables" / "peers.json").read_text())

    def summarise(key, values):
        return "" if key == "loss" else sum(values) if key.endswith("s)") else geometric_mean(values)

    print_table(
        "Test loss as a share of CatBoost's",
        _with_summary(list(_scores(data, recorded)), "geometric mean, or total", summarise),
    )
    print_table(
        "Seconds to fit, side by side",
        _with_summary(list(_side_by_side(data)), "total", lambda _, times: sum(times)),
    )
