"""Whole studies of counts, claims and quantiles, refitted, beside the recorded peers."""

import json
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from sklearn.model_selection import train_test_split

import glassfit as gf
from benchmarks.harness import THREADS, print_table, real_split

LEVELS = [0.1, 0.5, 0.9]


def _study(table, target, **options):
    started = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        study = gf.fit(table, target, refit=True, n_jobs=THREADS, **options)
    return study, time.process_time() - started


def claims(data):
    index, ratios = data / "counts" / "index.json", []
    for entry in json.loads(index.read_text()) if index.exists() else []:
        table, target, exposure = (
            pd.read_parquet(index.parent / entry["file"]),
            entry["target"],
            entry["exposure"],
        )
        training, test = train_test_split(table, test_size=0.25, random_state=0)
        study, seconds = _study(training, target, loss=entry["task"], exposure=exposure)
        with warnings.catch_warnings(action="ignore"):
            rates = study.predict(test)["rate"]
        power = 1 if entry["task"] == "poisson" else 1.5
        loss = mean_tweedie_deviance(
            test[target] / test[exposure], rates, sample_weight=test[exposure], power=power
        )
        peer, recorded = min(entry["peers"].items(), key=lambda pair: pair[1]["loss"])
        ratios.append(loss / recorded["loss"])
        row = {"table": entry["name"], "chosen": study.chosen, "verdict": study.verdict, "deviance": loss}
        yield row | {"best peer": peer, "deviance / its": ratios[-1], "CPU seconds": seconds}
    if ratios:
        yield (
            dict.fromkeys(row, "")
            | {"table": "geometric mean", "best peer": ""}
            | {
                "deviance / its": float(np.exp(np.mean(np.log(ratios)))),
                "CPU seconds": "",
            }
        )


def quantiles(data):
    recorded = data / "tables" / "quantile_peers.json"
    for name, peers in (json.loads(recorded.read_text()) if recorded.exists() else {}).items():
        split = real_split(data, name)
        study, seconds = _study(split.X.assign(target=split.y), "target", quantiles=LEVELS)
        with warnings.catch_warnings(action="ignore"):
            predicted = study.predict(split.X_test).select(f"q_{level}" for level in LEVELS).to_numpy()
        losses = [
            mean_pinball_loss(split.y_test, own, alpha=q) for q, own in zip(LEVELS, predicted.T, strict=True)
        ]
        covered = (predicted[:, 0] <= split.y_test) & (split.y_test <= predicted[:, -1])
        yield {
            "table": name,
            "chosen": study.chosen,
            "pinball / best peer's": np.mean(losses) / min(peer["pinball"] for peer in peers.values()),
            "coverage": covered.mean(),
            "peers' best coverage": max(peer["coverage"] for peer in peers.values()),
            "CPU seconds": seconds,
        }


def run(data):
    print_table("Counts and amounts with an exposure", claims(data))
    print_table("The 0.1, 0.5 and 0.9 quantiles", quantiles(data))
