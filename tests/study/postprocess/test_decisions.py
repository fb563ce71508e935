import numpy as np
import polars as pl
import pytest

import glassfit as gf
from benchmarks.study_simulations import NOISES, on_new_rows
from glassfit.losses.links import class_probabilities
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.postprocess.calibration import calibrate
from glassfit.tables.metadata import RowMetadata
from tests.study.samples import houses, loans, quick_fit


def calibrated(seed, confidence):
    rng, rows = np.random.default_rng(seed), np.arange(1000)
    odds = rng.normal(0, 2, 1000)
    y = (rng.random(1000) < class_probabilities(odds)[:, 1]) * 1.0
    held = HeldOut(rows, RowMetadata(y), rows % 5, 2.25)
    return calibrate(held, class_probabilities(confidence * odds))[0]


def test_calibration_mends_overconfidence_and_leaves_good_probabilities_alone():
    assert calibrated(0, confidence=3).slope == pytest.approx(1 / 3, rel=0.15)
    assert all(calibrated(seed, confidence=1) is None for seed in range(10))


def test_a_study_applies_its_calibration():
    study, new = quick_fit(loans(), "outcome", set={"alpha": 500}), loans(4000, seed=1)
    bad = (new["outcome"] == "bad").to_numpy()
    before, after = study.model.predict_proba(new)[:, 0], study.predict(new)["p_bad"].to_numpy()
    assert np.mean((after - bad) ** 2) < 0.9 * np.mean((before - bad) ** 2)


@pytest.mark.parametrize(
    "cost",
    ["fn=5,fp=1", {"fn": 5}, "0,5;1,0", "[[0, 5], [1, 0]]", [[0, 5], [1, 0]], {"bad": {"good": 5}}],
)
def test_costs_set_the_threshold_and_leave_the_model_alone(cost):
    new, study = loans(500, seed=1), quick_fit(loans(), "outcome", cost=cost)
    scored = study.predict(new)
    assert scored.columns == ["prediction", "p_bad", "p_good", "flags"]
    assert study.policy.threshold == pytest.approx(1 / 6)
    assert ((scored["prediction"] == "bad") == (scored["p_bad"] > 1 / 6)).all()
    assert ((study.model.predict(new) == "bad") == (scored["p_bad"] > 0.5).to_numpy()).all()


def test_the_positive_class_decides_which_mistake_is_which():
    policy = quick_fit(loans(), "outcome", cost="fn=5,fp=1", positive="Good").policy
    assert policy.costs.tolist() == [[0, 1], [5, 0]]


def test_a_review_cost_sets_a_band_and_lowers_the_cost(tmp_path):
    study = quick_fit(loans(), "outcome", cost="fn=5,fp=1", review_cost=0.3, output=tmp_path / "s")
    assert study.policy.review_band == pytest.approx((0.06, 0.7))
    scored = gf.load(tmp_path / "s").predict(loans(500, seed=1))
    assert (scored["flags"].str.contains("review") == scored["p_bad"].is_between(0.06, 0.7)).all()
    without = quick_fit(loans(), "outcome", cost="fn=5,fp=1", review_cost=0.9)
    assert without.policy.review_band is None
    costs = [own.metrics.filter(metric="cost")["value"].item() for own in (study, without)]
    assert costs[0] < costs[1]


def test_a_matrix_decides_among_several_classes():
    table = houses().with_columns(band=(pl.col("price") // 150).clip(1, 3).cast(pl.Int64)).drop("price")
    costs = np.array([[0, 1, 1], [1, 0, 1], [20, 20, 0]])
    scored = quick_fit(table, "band", cost=costs).predict(table)
    expected = (scored.select("p_1", "p_2", "p_3").to_numpy() @ costs).argmin(axis=1) + 1
    assert scored["prediction"].to_list() == expected.tolist()


@pytest.mark.parametrize(
    "cost", ["fn", "fn=five", "fn=-1", "fx=1", "0,1", "0,1;1", "1,0;0,1", "fn=0,fp=0", 5]
)
def test_bad_costs_are_refused(cost):
    with pytest.raises(gf.InputError, match="cost"):
        quick_fit(loans(100), "outcome", cost=cost)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", NOISES)
def test_intervals_cover_nine_in_ten_and_clean_rows_pass_quietly(noise):
    coverage, flagged = np.mean([on_new_rows(seed, noise, 800) for seed in range(5)], axis=0)
    assert 0.88 <= coverage <= 0.92
    assert flagged < 0.015


def test_intervals_widen_where_errors_grow():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 4000)
    study = quick_fit(pl.DataFrame({"x": x, "y": 5 * x + x * rng.normal(size=4000)}), "y", coverage=0.8)
    scored = study.predict({"x": [2.0, 9.0]})
    assert (scored["upper"] - scored["prediction"]).to_list() == pytest.approx([2 * 1.28, 9 * 1.28], rel=0.15)
    assert study.slices["coverage"].is_between(0.76, 0.84).all()


def test_a_slice_that_the_intervals_fail_is_reported():
    def codes(table):
        return {f.code: f for f in quick_fit(table, "price", slice="zone").findings}

    table, noise = houses(1500), pl.Series(np.random.default_rng(5).normal(0, 50, 1500))
    noisy = table.with_columns(price=pl.col("price") + (pl.col("zone") == "west") * noise)
    assert "'zone' is west" in codes(noisy)["uneven-coverage"].message
    assert "uneven-coverage" not in codes(table)
