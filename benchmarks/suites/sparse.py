"""Sparse input: the TF-IDF of real reviews, beside LightGBM and liblinear. Times are CPU seconds."""

import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import glassfit as gf
from benchmarks.boosters import glassfit_model, lightgbm_model
from benchmarks.harness import Split, peak_megabytes, print_table

C = 4.0


def reviews(data):
    """Words and word pairs that two reviews share, on a shuffled 75/25 split."""
    table = pd.read_parquet(data / "text" / "clothing_reviews.parquet")
    texts, y = table["title"].fillna("") + " " + table["review"].fillna(""), table["recommended"]
    y = pd.factorize(y, sort=True)[0]
    train, test, *targets = train_test_split(texts, y, test_size=0.25, random_state=0, stratify=y)
    terms = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    return Split("reviews", "binary", terms.fit_transform(train), terms.transform(test), *targets)


def models():
    return {
        "glassfit, 100 trees": glassfit_model("binary", max_leaf_nodes=31).set_params(n_jobs=1),
        "LightGBM, 100 trees": lightgbm_model("binary", num_leaves=31).set_params(n_jobs=1),
        "glassfit, logistic": gf.LinearClassifier(C=C, standardize=False, n_jobs=1),
        "liblinear": LogisticRegression(C=C, solver="liblinear"),
    }


def warmed(name, split):
    """A fit of all the rows, once a small one has loaded the code."""
    model = models()[name]
    model.fit(split.X[:500], split.y[:500])
    return partial(model.fit, split.X, split.y)


def measure(name, split, rounds):
    fit, seconds = warmed(name, split), []
    for _ in range(rounds):
        started = time.process_time()
        model = fit()
        seconds.append(time.process_time() - started)
    return {"model": name, "CPU s": np.min(seconds), "test log loss": split.loss(model)}


def run(data):
    if not (data / "text").is_dir():
        return
    split = reviews(data)
    with threadpool_limits(1):
        rows = [
            measure(name, split, rounds=2) | {"extra MB": peak_megabytes(warmed, name, split)}
            for name in models()
        ]
    size = "{:,} x {:,} with {:,} stored values".format(*split.X.shape, split.X.nnz)
    print_table(f"TF-IDF, {size} (targets: twice LightGBM's speed, and liblinear's)", rows)
