import numpy as np
import pytest
from sklearn import metrics as oracle

import glassfit as gf
from benchmarks.study_simulations import class_coverage
from glassfit.estimators.task import REGRESSION, Task
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import METRICS, PRECISION, RECALL, find_metric
from glassfit.study.evaluation.uncertainty import paired_difference, score_interval
from glassfit.tables.metadata import RowMetadata

# The others are a study's own loss, and tests/study/test_losses.py has them.
FIXED = {name: metric for name, metric in METRICS.items() if name not in ("deviance", "pinball", "loss")}
EVERY = FIXED | {"precision": PRECISION, "recall": RECALL}


def held(y, weight=None, fold=None, cluster=None):
    rows, positive = np.arange(len(y)), 1 if set(y) == {0, 1} else None
    metadata = RowMetadata(y.astype(float), weight, group=cluster)
    return HeldOut(rows, metadata, 0 * rows if fold is None else fold, positive=positive)


def sample(name, n, rng, n_classes=2):
    if name in ("rmse", "mse", "mae", "r2"):
        predicted = rng.normal(size=n)
        return predicted + rng.normal(size=n), predicted
    p = rng.dirichlet(np.ones(n_classes), n).round(1) + 0.01  # with ties
    p /= p.sum(axis=1, keepdims=True)
    return (rng.random((n, 1)) > p.cumsum(axis=1)).sum(axis=1), p


def squeeze(p):
    return p[:, 1] if p.shape[1] == 2 else p


def of_decisions(score):
    return lambda y, p, **kw: score(
        y, p.argmax(axis=1), average="binary" if p.shape[1] == 2 else "macro", **kw
    )


def brier(y, p, **weights):
    """Class by class, which every release of scikit-learn can do."""
    scores = [oracle.brier_score_loss(y == k, column, **weights) for k, column in enumerate(p.T)]
    return scores[1] if len(scores) == 2 else sum(scores)


ORACLES = {
    "rmse": oracle.root_mean_squared_error,
    "mse": oracle.mean_squared_error,
    "mae": oracle.mean_absolute_error,
    "r2": oracle.r2_score,
    "log_loss": oracle.log_loss,
    "auc": lambda y, p, **kw: oracle.roc_auc_score(y, squeeze(p), multi_class="ovr", **kw),
    "brier": brier,
    "accuracy": lambda y, p, **kw: oracle.accuracy_score(y, p.argmax(axis=1), **kw),
    "balanced_accuracy": lambda y, p, **kw: oracle.balanced_accuracy_score(y, p.argmax(axis=1), **kw),
    "average_precision": lambda y, p, **kw: oracle.average_precision_score(y, squeeze(p), **kw),
    "f1": of_decisions(oracle.f1_score),
    "precision": of_decisions(oracle.precision_score),
    "recall": of_decisions(oracle.recall_score),
}


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", EVERY)
def test_scores_agree_with_scikit_learn(name, n_classes):
    rng = np.random.default_rng(0)
    (y, predicted), weight = sample(name, 300, rng, n_classes), rng.uniform(0.5, 3, 300)
    expected = ORACLES[name](y, predicted, sample_weight=weight)
    assert EVERY[name].score(held(y, weight), predicted) == pytest.approx(expected)
    assert score_interval(EVERY[name], held(y, weight), predicted).value == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", [name for name, metric in EVERY.items() if metric.share])
def test_a_pseudo_value_is_the_rows_influence(name, n_classes):
    y, predicted = sample(name, 60, np.random.default_rng(0), n_classes)
    losses = EVERY[name].losses(held(y), predicted)
    nudged = [1 - ORACLES[name](y, predicted, sample_weight=1 + 1e-6 * row) for row in np.eye(60)[:8]]
    slopes = (np.array(nudged) - losses.mean()) * 60 / 1e-6
    assert losses[:8] - losses.mean() == pytest.approx(slopes, abs=1e-4)


@pytest.mark.parametrize(
    "case", [((0.97, 0.03), 300, 2.5), ((0.9, 0.1), 200, 1, 5), ((0.7, 0.27, 0.03), 300, 1.5)]
)
def test_intervals_hold_where_a_class_is_rare(case):
    coverage = class_coverage(150, *case)
    assert min(coverage.values()) >= 0.89
    assert np.mean(list(coverage.values())) >= 0.94


@pytest.mark.parametrize("name", FIXED)
def test_intervals_cover_the_true_score(name):
    rng = np.random.default_rng(1)
    y, predicted = sample(name, 200_000, rng)
    truth = METRICS[name].score(held(y), predicted)
    parts = zip(y.reshape(-1, 200)[:400], predicted.reshape(1000, 200, *predicted.shape[1:]), strict=False)
    intervals = [score_interval(METRICS[name], held(own), p) for own, p in parts]
    assert 0.92 <= np.mean([low <= truth <= high for _, low, high in intervals]) <= 0.98


def test_no_mistakes_in_few_rows_is_not_certainty():
    y = np.arange(20) % 2
    interval = score_interval(METRICS["accuracy"], held(y), np.eye(2)[y])
    assert interval == pytest.approx((1, 0.839, 1), abs=1e-3)


def test_copies_of_a_row_do_not_narrow_an_interval():
    y, predicted = sample("rmse", 50, np.random.default_rng(0))
    copies = np.repeat(np.arange(50), 10)
    once = score_interval(METRICS["rmse"], held(y), predicted)
    repeated = score_interval(METRICS["rmse"], held(y[copies], cluster=copies), predicted[copies])
    assert repeated == pytest.approx(once)


def test_the_auc_of_a_constant_is_a_half_however_the_folds_differ():
    y, fold = np.array([0, 0, 0, 1, 0, 1, 1, 1]), np.repeat([0, 1], 4)
    assert METRICS["auc"].score(held(y, fold=fold), np.array([[0.25, 0.75], [0.75, 0.25]])[fold]) == 0.5


def test_a_few_huge_losses_do_not_hide_a_far_better_model():
    y = np.append(np.random.default_rng(0).lognormal(size=99), 200.0)
    rows, metric = held(y), METRICS["rmse"]
    close, constant = metric.losses(rows, 0.95 * y), metric.losses(rows, np.full(100, y.mean()))
    assert abs(rows.mean(constant - close)) < rows.margin(constant - close)  # the plain test sees a tie
    difference = paired_difference(metric, rows, close, constant, 1e-9)
    assert difference.better
    assert difference.low < difference.value < difference.high < 0


def test_metrics_are_found_by_their_usual_spellings():
    assert find_metric("ROC-AUC", Task(np.arange(2))).name == "auc"
    with pytest.raises(gf.InputError, match="Did you mean 'rmse'"):
        find_metric("rsme", REGRESSION)
    with pytest.raises(gf.InputError, match=r"always reported.*'f1'"):
        find_metric("recall", Task(np.arange(2)))
    with pytest.raises(gf.InputError, match="does not fit a regression"):
        find_metric("auc", REGRESSION)
