import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import Ridge

import glassfit as gf
from tests.study.samples import houses, loans


def test_settings_run_over_seeds_on_one_split():
    settings = {"n_estimators": 40, "early_stopping": True, "subsample": 0.6}
    result = gf.compare(houses(), "price", vary={"learning_rate": [0.2, 0.005]}, seeds=3, set=settings)
    assert (result.best, result.tied) == ("learning_rate=0.2", [])
    assert result.summary["status"].to_list() == ["best", "worse"]
    assert (result.n_training_rows, result.n_validation_rows) == (256, 64)  # 80 more are sealed
    assert result.runs["seed"].to_list() == [0, 1, 2] * 2
    assert result.runs["score"].n_unique() == 6
    assert result.runs.select("best_step", "size_bytes", "latency_ms", "fit_seconds").to_numpy().min() > 0
    stages = result.curves.filter(pl.col("step") > 0)
    assert stages.select("setting", "seed").n_unique() == 6
    assert stages["validation_loss"].null_count() == stages["leaves"].null_count() == 0
    assert (result.summary["worst_slice_score"] > result.summary["score"]).all()


def test_a_fixed_number_of_stages_is_kept_and_still_has_a_validation_curve():
    result = gf.compare(
        houses(), "price", vary={"n_estimators": [5, 60]}, seeds=1, set={"learning_rate": 0.9}
    )
    assert result.runs["best_step"].to_list() == [5, 60]
    assert result.curves["validation_loss"][-1] == pytest.approx(result.runs["score"][1] ** 2)


def test_near_settings_are_tied_and_a_steady_model_never_flips():
    trees = ExtraTreesClassifier(5)
    result = gf.compare(loans(), "outcome", vary={"C": [1, 1.01]}, seeds=3, challengers={"trees": trees})
    assert result.tied == ["C=1", "C=1.01"]
    assert result.reason == "C=1 and C=1.01 are tied on log loss."
    steady, _, unsteady = result.summary["changed_share"]
    assert steady == 0 < 0.05 < unsteady


def test_a_slice_that_regresses_behind_a_better_mean_is_found():
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=4000), rng.random(4000) < 0.1
    table = pl.DataFrame({"x": x, "rare": rare, "y": np.where(rare, -x, 2 * x) + rng.normal(0, 0.3, 4000)})
    result = gf.compare(table, "y", vary={"alpha": [1e6, 0]}, model="linear", seeds=2, slice="rare")
    assert result.regressions.select("setting", "against", "column", "value").rows() == [
        ("alpha=0", "alpha=1000000.0", "rare", "true")
    ]
    assert gf.compare(houses(), "price", vary={"alpha": [1e6, 0]}, model="linear").regressions.is_empty()


def test_every_combination_runs_and_the_family_may_vary():
    result = gf.compare(
        houses(100), "price", vary={"model": ["linear", "kernel"], "alpha": [0.1, 1]}, seeds=[7]
    )
    assert result.runs["setting"][-1] == "model=kernel, alpha=1"
    assert result.runs["support_vectors"].is_null().to_list() == [True, True, False, False]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"vary": {"learning_rat": [1, 2]}}, "Did you mean 'learning_rate'"),
        ({"vary": {"learning_rate": [0.1, -1]}}, "learning_rate must be"),
        ({"vary": {"learning_rate": [0.1, 0.1]}}, "distinct values"),
        ({"vary": {"random_state": [1, 2]}}, "use seed="),
        ({"vary": ["tol"]}, "must be a dict"),
        ({"vary": {"alpha": [1]}, "challengers": {"alpha=1": Ridge()}}, "More than one"),
        ({"seeds": 0}, "seeds must be"),
    ],
)
def test_bad_variations_are_named(keywords, message):
    with pytest.raises(gf.InputError, match=message):
        gf.compare(houses(60), "price", **keywords)
