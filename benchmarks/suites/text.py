"""Free text at default settings: loss beside the recorded peers, CPU time beside TF-IDF, and growth."""

import json
import time
import warnings
from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import glassfit as gf
from benchmarks.harness import Split, peak_megabytes, print_table

MODELS = {
    "boosting": ("Boosting", {}),
    "boosting, no text": ("Boosting", {"text_features": []}),
    'linear, alpha="auto"': ("Linear", {"alpha": "auto"}),
}


def text_splits(data):
    """Each table's entry in the index, and its shuffled 75/25 split."""
    index = data / "text" / "index.json"
    for entry in json.loads(index.read_text()) if index.exists() else []:
        X = pd.read_parquet(index.parent / entry["file"])
        y, regression = X.pop(entry["target"]), entry["task"] == "regression"
        y = y.to_numpy(float) if regression else pd.factorize(y, sort=True)[0]
        parts = train_test_split(X, y, test_size=0.25, random_state=0, stratify=None if regression else y)
        yield entry, Split(entry["name"], entry["task"], *parts)


def model_for(split, name="boosting"):
    stem, settings = MODELS[name]
    return getattr(gf, stem + ("Regressor" if split.task == "regression" else "Classifier"))(
        n_jobs=1, **settings
    )


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def accuracy(tables):
    rows = []
    for entry, split in tables:
        best = min(peer["loss"] for peer in entry["peers"].values())
        losses = {name: split.loss(model_for(split, name).fit(split.X, split.y)) for name in MODELS}
        rows.append({"table": split.name} | {name: loss / best for name, loss in losses.items()})
    means = {name: geometric_mean(row[name] for row in rows) for name in MODELS}
    print_table("Test loss over the best recorded peer's (target: 0.95)", [*rows, {"table": "mean"} | means])


def recipe(X, texts):
    """TF-IDF of words and word pairs beside the other columns, with a cross-validated penalty."""
    numbers = list(X.select_dtypes("number"))
    columns = make_column_transformer(
        *((TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), name) for name in texts),
        (StandardScaler(), numbers),
        (OneHotEncoder(handle_unknown="ignore"), X.columns.difference([*texts, *numbers])),
    )
    return make_pipeline(columns, LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000))


def speed(entry, split):
    texts, own = entry["text_columns"], model_for(split)
    peer = recipe(split.X, texts)
    seconds = {
        "glassfit": cpu_seconds(partial(own.fit, split.X, split.y)),
        "TF-IDF and logistic regression": cpu_seconds(
            partial(peer.fit, split.X.fillna(dict.fromkeys(texts, "")), split.y)
        ),
    }
    split.X_test = split.X_test.fillna(dict.fromkeys(texts, ""))
    rows = [
        {"model": name, "CPU s": taken, "test log loss": split.loss(model)}
        for (name, taken), model in zip(seconds.items(), (own, peer), strict=True)
    ]
    print_table(f"Fitting {split.name} (target: a third of the time)", rows)


def longer(split, column, times, cell_bytes):
    """A fit to `times` the rows, each text joined to half of another so that none is a copy."""
    model_for(split).fit(split.X[:500], split.y[:500])
    rows, rng = np.tile(np.arange(len(split.y)), times), np.random.default_rng(0)
    X, texts = split.X.iloc[rows].reset_index(drop=True), split.X[column].fillna("").tolist()
    others = rng.permutation(rows)
    X[column] = [texts[a][:150] + " " + texts[b][150:] for a, b in zip(rows, others, strict=True)]
    if cell_bytes:
        X.loc[0, column] = (" ".join(texts) * 10)[:cell_bytes]
    return partial(model_for(split).fit, X, split.y[rows])


def growth(entry, split):
    cases = {"as it is": (1, 0), "one cell of 10 MB": (1, 10**7), "ten times the rows": (10, 0)}
    rows = []
    for name, case in cases.items():
        arguments = split, entry["text_columns"][-1], *case
        taken = cpu_seconds(longer(*arguments))
        rows.append({"table": name, "CPU s": taken, "extra MB": peak_megabytes(longer, *arguments)})
    print_table(f"Growth, from {split.name}", rows)


def run(data):
    if not (tables := list(text_splits(data))):
        return
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        accuracy(tables)
        for entry, split in tables:
            if entry["name"] == "clothing_reviews":
                speed(entry, split)
                growth(entry, split)
