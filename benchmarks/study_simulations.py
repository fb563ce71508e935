"""Simulations of the study's honesty. The tests run them small, and the `study` suite large."""

import numpy as np
import polars as pl

import glassfit as gf
from glassfit.estimators.families import FAMILIES
from glassfit.losses.links import sigmoid, softmax
from glassfit.study.data.problem import TRAINING, Design, Problem
from glassfit.study.data.target import Target
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import METRICS, PRECISION, RECALL
from glassfit.study.evaluation.uncertainty import lift_interval, score_interval
from glassfit.study.postprocess.policy import Policy
from glassfit.study.selection.candidates import Candidate
from glassfit.study.selection.cross_validation import Entry
from glassfit.study.selection.leaderboard import Leaderboard, ServingLimits
from glassfit.tables.metadata import RowMetadata


def line(x, y, new, rng):
    """A steady learner."""
    slope = np.mean((x - x.mean()) * y) / x.var()
    return y.mean() + slope * (new - x.mean())


def steps(x, y, new, rng):
    """An unsteady learner: the mean in each of many bins, with edges at random."""
    edges = np.sort(rng.choice(x, max(3, len(x) // 8)))
    bins, size = edges.searchsorted(x), len(edges) + 1
    return ((np.bincount(bins, y, size) + y.mean()) / (np.bincount(bins, minlength=size) + 1))[
        edges.searchsorted(new)
    ]


def moody(x, y, new, rng):
    """A learner whose quality changes from fit to fit, as with early stopping on few rows."""
    return y.mean() + rng.uniform(0.3, 1.0) * (line(x, y, new, rng) - y.mean())


def contest(seed, learner, n_rows, metric="rmse", n_folds=5, slopes=(1, 1, 1), group_size=1):
    """The study's own folds and leaderboard for three models, each of which sees one of three columns.

    With equal slopes the three are equally good, by symmetry.
    """
    rng = np.random.default_rng(seed)
    groups = np.arange(n_rows) // group_size
    X, noise = rng.normal(size=(n_rows, 3))[groups], rng.normal(size=n_rows)[groups]
    y = X @ np.array(slopes, float) + noise + 0.3 * rng.normal(size=n_rows)
    target = Target("y") if metric in ("rmse", "mae", "r2") else Target("y", np.array([0, 1]), 1)
    y = y if target.classes is None else (rng.random(n_rows) < sigmoid(2 * y)).astype(int)
    table = pl.DataFrame({"row": np.arange(n_rows), "group": groups, "y": y})
    problem = Problem(table, Design(target, ["row"], np.full(n_rows, TRAINING, np.int8), seed, group="group"))
    folds = problem.splitter.folds(problem.usable, n_folds)

    def entry(name, predict):
        predicted = np.concatenate([predict(fold.training, fold.held) for fold in folds])
        if target.classes is not None:
            predicted = np.clip(np.column_stack([1 - predicted, predicted]), 0.02, 0.98)
        return Entry(Candidate(name, None), predicted=predicted)

    entries = [entry("baseline", lambda seen, held: np.full(len(held), y[seen].mean()))]
    for name, x in zip(FAMILIES, X.T, strict=True):
        entries.append(entry(name, lambda seen, held, x=x: learner(x[seen], y[seen], x[held], rng)))
    return Leaderboard(entries, problem.held_out(folds), METRICS[metric], target.task, ServingLimits())


def outcomes(n_runs, *arguments, **keywords):
    """How often one model is named the winner, any is called worse, and the baseline is beaten."""
    runs = [contest(seed, *arguments, **keywords) for seed in range(n_runs)]
    return {
        "winner": np.mean([len(run.tied) == 1 for run in runs]),
        "not all tied": np.mean([len(run.tied) < 3 for run in runs]),
        "beats baseline": np.mean([run.beats_baseline for run in runs]),
    }


NOISES = {
    "even": lambda rng, signal: signal + rng.normal(size=len(signal)),
    "growing": lambda rng, signal: signal + np.exp(signal / 3) * rng.normal(size=len(signal)),
    "heavy-tailed": lambda rng, signal: signal + rng.standard_t(2, size=len(signal)),
    "skewed": lambda rng, signal: signal + rng.lognormal(size=len(signal)),
}


def on_new_rows(seed, noise, n_rows, model="linear"):
    """What a study says of 2,000 clean new rows: their coverage, and the share that it flags."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows + 2_000, 4))
    X[:, 3] = np.exp(X[:, 3] / 2)
    table = pl.DataFrame(X, list("abcd")).with_columns(y=NOISES[noise](rng, 2 * X[:, 0] + X[:, 1]))
    scored, y = (
        gf.fit(table[:n_rows], "y", model=model, seed=seed).predict(table[n_rows:]),
        table["y"][n_rows:],
    )
    return ((scored["lower"] <= y) & (y <= scored["upper"])).mean(), (scored["flags"] != "").mean()


def class_coverage(n_runs, shares, n_rows, separation, miss_cost=1):
    """How often each 95% interval of a fixed classifier holds its value on 100,000 rows."""
    rng, n_classes = np.random.default_rng(0), len(shares)
    positive = 1 if n_classes == 2 else None
    policy = None if miss_cost == 1 else Policy(np.array([[0.0, 1.0], [miss_cost, 0.0]]))

    def intervals(n):
        y, rows = rng.choice(n_classes, n, p=shares), np.arange(n)
        signal = rng.normal(size=(n, n_classes)) + separation * np.eye(n_classes)[y]
        probabilities = softmax(separation * signal + np.log(shares))
        held = HeldOut(rows, RowMetadata(y * 1.0), 0 * rows, positive=positive, policy=policy)
        metrics = [metric for metric in (*METRICS.values(), PRECISION, RECALL) if metric.share]
        found = {metric.name: score_interval(metric, held, probabilities) for metric in metrics}
        return found | ({"lift": lift_interval(held, probabilities)} if positive else {})

    truths, runs = intervals(100_000), [intervals(n_rows) for _ in range(n_runs)]
    return {
        name: np.mean(
            [run[name].low <= truth <= run[name].high for run in runs if not np.isnan(run[name].value)]
        )
        for name, (truth, _, _) in truths.items()
    }
