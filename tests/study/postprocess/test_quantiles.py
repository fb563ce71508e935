"""A study's quantiles hold on new rows, never cross, and are what the test and the report describe."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_pinball_loss

import glassfit as gf
from glassfit.report.page import write_report

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning")
LEVELS, NAMES = [0.1, 0.5, 0.9], ["q_0.1", "q_0.5", "q_0.9"]


def demand(n_rows=2500, seed=0, slope=10):
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform(0, 1, (3, n_rows))
    return pl.DataFrame(
        {"a": a, "b": b, "c": c, "y": 30 + slope * a + (0.3 + 5 * b) * rng.normal(size=n_rows)}
    )


@pytest.fixture(scope="module")
def study():
    """Its trees overfit, so that its own band is far too narrow."""
    settings = {"preset": "plain", "n_estimators": 150, "min_samples_leaf": 5}
    return gf.fit(demand(), "y", quantiles="0.9,0.1,0.5", model="boosting", set=settings)


def test_calibration_mends_a_band_that_is_too_narrow(study):
    new = demand(20_000, seed=1)
    y, bare, scored = new["y"].to_numpy()[:, None], study.model.predict(new), study.predict(new)
    assert scored.columns == ["prediction", *NAMES, "flags"]
    assert scored["prediction"].equals(scored["q_0.5"], check_names=False)
    calibrated = scored.select(NAMES).to_numpy()
    assert np.ptp((y < bare).mean(axis=0)) < 0.74
    np.testing.assert_allclose((y < calibrated).mean(axis=0), LEVELS, atol=0.025)
    assert (np.diff(calibrated, axis=1) >= 0).all()
    np.testing.assert_allclose(study.reliability["observed"], LEVELS, atol=0.01)


def test_the_test_scores_the_calibrated_quantiles(study, tmp_path):
    gf.save(study, tmp_path / "s.glassfit")
    loaded, test = gf.load(tmp_path / "s.glassfit"), demand()[study.test_rows]
    result, scored = loaded.test(demand()), study.predict(test)
    losses = [
        mean_pinball_loss(test["y"], scored[name], alpha=q) for q, name in zip(LEVELS, NAMES, strict=True)
    ]
    assert (result.metric, result.score) == ("pinball", pytest.approx(np.mean(losses)))
    assert result.coverage == pytest.approx(test["y"].is_between(scored["q_0.1"], scored["q_0.9"]).mean())
    write_report(loaded, tmp_path / "s.html")
    assert "q_0.1 to q_0.9 covers" in (tmp_path / "s.html").read_text("utf-8")


def test_effects_and_reasons_are_by_quantile(study):
    found = (
        gf.effects(study, demand(), "b")
        .group_by("quantile", maintain_order=True)
        .agg(rise=pl.col("effect").last() - pl.col("effect").first())
    )
    np.testing.assert_allclose(found["rise"], [-6.4, 0, 6.4], atol=2.5)
    reasons = study.predict({"a": 0.99, "b": 0.5, "c": 0.5}, explain=True)
    assert reasons["reason_1"][0].startswith("a = 0.99 (+")


def test_a_model_that_knows_only_the_spread_is_of_use():
    study = gf.fit(demand(slope=0), "y", quantiles=[0.1, 0.9], model="linear")
    assert (study.verdict, study.importance["column"][0]) == ("usable", "b")
    assert study.predict(demand(5)).columns == ["q_0.1", "q_0.9", "flags"]


@pytest.mark.parametrize(
    "options", [{"quantiles": 0.9}, {"set": {"loss": "quantile", "quantile": 0.9}}], ids=str
)
def test_one_quantile_is_the_prediction_whichever_family_wins(options):
    study, new = gf.fit(demand(1000), "y", folds=2, **options), demand(5000, seed=1)
    assert (study.metric, study.quantiles) == ("pinball", [0.9])
    assert (new["y"] < study.predict(new)["prediction"]).mean() == pytest.approx(0.9, abs=0.03)


def test_quantiles_of_a_logarithm_keep_their_units_and_those_of_a_count_their_sign():
    table, new = (demand(n).with_columns((pl.col("y") / 5).exp()) for n in (1500, 8000))
    scored = gf.fit(table, "y", quantiles=LEVELS, log_target=True, model="linear").predict(new)
    assert new["y"].is_between(scored["q_0.1"], scored["q_0.9"]).mean() == pytest.approx(0.8, abs=0.04)
    counts = table.with_columns(y=np.random.default_rng(0).poisson(8 * table["a"] ** 3))
    assert gf.fit(counts, "y", quantiles=LEVELS, model="linear").predict(new)["q_0.1"].min() == 0


def test_a_challenger_that_predicts_one_number_is_refused():
    with pytest.raises(gf.InputError, match="a column for each of the 3 quantiles"):
        gf.fit(demand(300), "y", quantiles=LEVELS, model="linear", challengers=[Ridge()])
