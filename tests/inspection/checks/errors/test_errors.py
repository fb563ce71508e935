"""The checks of a model's predictions, given as arrays."""

from dataclasses import replace

import numpy as np
import pytest

from glassfit.inspection.checks.case import Curve, NotRun
from glassfit.inspection.checks.errors import calibration, curvature, dominance, slices, spread
from glassfit.inspection.checks.fit import baseline, overfitting
from glassfit.losses import Quantile
from glassfit.losses.classification import ZeroOneLoss
from glassfit.losses.links import sigmoid, softmax
from glassfit.tables.metadata import RowMetadata
from tests.inspection.checks.cases import case_of, codes, normal_columns, two_columns

ERROR_CHECKS = [baseline, curvature, spread, dominance, slices]


def regression(n=1000, seed=0, noise=lambda rng, columns, n: rng.normal(size=n)):
    """A model that has the mean exactly right."""
    rng = np.random.default_rng(seed)
    columns = {**normal_columns(rng, n, "ab"), "shop": rng.choice(list("pqrstuvw"), n)}
    mean = 2 * columns["a"] + 20
    return case_of(columns, mean + noise(rng, columns, n), predicted=mean)


def binary(n=2000, seed=0, sharpen=1.0):
    rng = np.random.default_rng(seed)
    columns = {**normal_columns(rng, n, "ab"), "shop": rng.choice(list("pqrstuvw"), n)}
    score = 2 * columns["a"] + 3 * (columns["shop"] != "p") - 1
    y = rng.random(n) < sigmoid(score)
    return case_of(columns, y, classes=True, predicted=two_columns(sigmoid(sharpen * score)))


def naming_slices(case):
    return replace(case, slices=tuple(case.columns("category")))


@pytest.mark.parametrize("n", [60, 1000])
def test_a_right_model_raises_nothing(n):
    for seed in range(5):
        assert [found for check in ERROR_CHECKS for found in check.check(regression(n, seed))] == []
        for check in (baseline, curvature, dominance, slices, calibration):
            assert check.check(binary(3 * n, seed)) == []


def test_predictions_of_a_shuffled_target_are_no_better_than_the_baseline():
    for seed in range(20):
        for case in (regression(300), binary(300)):
            shuffled = replace(
                case, metadata=RowMetadata(np.random.default_rng(seed).permutation(case.target))
            )
            assert codes(baseline.check(shuffled)) == ["no-better-than-baseline"]


def test_a_gain_that_one_huge_row_would_hide_still_counts():
    case = regression(200)
    target, predicted = case.target.copy(), case.predicted.copy()
    target[0], predicted[0] = 5000, 4000
    assert baseline.check(replace(case, metadata=RowMetadata(target), predicted=predicted)) == []


def test_a_gain_that_two_confident_mistakes_would_hide_still_counts():
    case = binary(400)
    predicted = case.predicted.copy()
    predicted[np.flatnonzero(case.target == 1)[:2]] = [1 - 1e-7, 1e-7]
    assert baseline.check(replace(case, predicted=predicted)) == []


def test_the_callers_tie_with_the_baseline_stands():
    assert codes(baseline.check(replace(regression(), tied_with_baseline=True))) == [
        "no-better-than-baseline"
    ]


def test_a_quantile_is_judged_by_its_own_loss():
    case = regression()
    high = replace(case, predicted=case.predicted + 2.326, metric=Quantile(0.99))
    assert baseline.check(high) == curvature.check(high) == []


def test_rows_without_a_prediction_are_left_out():
    case = regression()
    predicted = np.where(np.arange(len(case)) < 500, np.nan, case.predicted)
    assert replace(case, predicted=predicted).scored.rows.tolist() == list(range(500, 1000))
    with pytest.raises(NotRun, match="needs predictions"):
        baseline.check(replace(case, predicted=None))


def test_a_rising_validation_curve_counts_only_if_the_model_holds_its_end():
    steps, train = np.arange(5), np.array([4.0, 2, 1, 0.5, 0.1])
    curve = Curve(steps, train, np.array([4.0, 3, 2, 2.2, 2.5]), 4)
    [finding] = overfitting.check(replace(regression(), curve=curve))
    assert (finding.evidence["best_step"], finding.loss_share) == (2, pytest.approx(0.2))
    assert finding.remedy.index("leakage") < finding.remedy.index("capacity")
    assert overfitting.check(replace(regression(), curve=curve._replace(kept=2))) == []


def test_memorising_counts_only_if_little_carries_over():
    case = replace(regression(), train_loss=0.01)
    assert overfitting.check(case) == []
    assert codes(overfitting.check(replace(case, predicted=case.predicted[::-1]))) == ["overfitting"]


def test_a_missed_curve_names_its_column_and_is_not_taken_for_spread():
    case = regression(noise=lambda rng, columns, n: columns["b"] ** 2 - 1 + rng.normal(size=n))
    [finding] = curvature.check(case)
    assert (finding.columns, finding.severity) == (("b",), "warning")
    assert 0.5 < finding.loss_share < 0.7  # the square's variance is 2 of 3
    assert spread.check(regression(noise=lambda rng, c, n: np.exp(c["a"] / 2) + rng.normal(size=n))) == []


def test_spread_that_grows_is_reported_once():
    case = regression(noise=lambda rng, columns, n: np.exp(0.6 * columns["a"]) * rng.normal(size=n) / 2)
    [finding] = spread.check(case)
    assert 4 < finding.evidence["ratio"] < 7
    assert "log_target=True" in finding.remedy
    assert slices.check(case) == []


def test_relative_errors_are_as_they_should_be_for_a_logarithm():
    case = regression()
    case = replace(case, metadata=RowMetadata(np.exp(case.target / 4)), predicted=np.exp(case.predicted / 4))
    assert codes(spread.check(case)) == ["growing-spread"]
    assert spread.check(replace(case, transform=(np.log, np.exp))) == []


def test_one_row_that_makes_most_of_the_loss_is_named_by_the_callers_number():
    case = regression(500)
    case.target[7] += 30
    [finding] = dominance.check(replace(case, rows=case.rows + 100))
    assert finding.evidence["rows"] == [107]
    assert finding.loss_share == pytest.approx(case.losses[7] / case.losses.sum())
    assert finding.severity == "warning"


def test_a_few_wrong_labels_dominate_a_sharp_classifier():
    a = np.random.default_rng(0).normal(size=500)
    y = (a > 0) ^ (np.arange(500) < 5)
    case = case_of({"a": a}, y, classes=True, predicted=two_columns(np.where(a > 0, 0.999, 0.001)))
    assert sorted(dominance.check(case)[0].evidence["rows"]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("prepare", [naming_slices, lambda case: case], ids=["named", "unasked"])
def test_a_weak_slice_is_found(prepare):
    noisy = regression(
        noise=lambda rng, columns, n: np.where(columns["shop"] == "q", 2.5, 1) * rng.normal(size=n)
    )
    case = binary()
    scrambled = np.where(case.values[:, 2] == 1, np.arange(len(case)) % 2, case.target)
    for weak in (noisy, replace(case, metadata=RowMetadata(scrambled))):
        finding = slices.check(prepare(weak))[0]
        assert (finding.columns, finding.evidence["slice"], finding.severity) == (("shop",), "q", "warning")


NOISES = {
    "normal": lambda rng, columns, n: rng.normal(size=n),
    "heavy": lambda rng, columns, n: rng.standard_t(2.5, n),
    "skewed": lambda rng, columns, n: rng.lognormal(size=n),
}


@pytest.mark.parametrize("kind", [*NOISES, "log loss", "error rate"])
def test_the_slice_check_fires_on_at_most_one_in_twenty_tables_without_a_weak_slice(kind):
    def null_table(seed):
        n = (100, 400)[seed % 2]
        if kind in NOISES:
            return regression(n, seed, NOISES[kind])
        rng = np.random.default_rng(seed)
        columns = {"a": rng.normal(size=n), "shop": rng.choice(list("pqrstuvw"), n)}
        p = sigmoid(3 * columns["a"])
        case = case_of(columns, rng.random(n) < p, classes=True, predicted=two_columns(p))
        return replace(case, metric=case.metric if kind == "log loss" else ZeroOneLoss())

    assert np.mean([bool(slices.check(naming_slices(null_table(seed)))) for seed in range(300)]) <= 0.05


@pytest.mark.parametrize("sharpen", [0.4, 3.0])
def test_probabilities_too_timid_or_too_bold_are_poorly_calibrated(sharpen):
    assert codes(calibration.check(binary(sharpen=sharpen))) == ["poor-calibration"]


def test_calibration_of_many_classes():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2000, 5))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert calibration.check(case_of(scores, y, classes=True, predicted=softmax(scores))) == []
    assert calibration.check(case_of(scores, y, classes=True, predicted=softmax(3 * scores))) != []
