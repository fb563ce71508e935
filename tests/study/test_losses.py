"""A study follows its loss and its exposure from the fit to the report, against a known truth."""

import numpy as np
import polars as pl
import pytest
from scipy.integrate import trapezoid
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_absolute_error, mean_tweedie_deviance

import glassfit as gf
from glassfit.cli.main import run
from glassfit.report.page import study_sections
from glassfit.study.data.objective import loss_hint

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning")


def policies(n_rows=6000, seed=0, level=0.0):
    """With each row's true `rate` of claims, and a mean claim of 100."""
    rng = np.random.default_rng(seed)
    age, zone = rng.uniform(18, 80, n_rows), rng.choice(["city", "town", "land"], n_rows)
    years = rng.uniform(0.02, 1, n_rows)
    rate = np.exp(level + 0.5 - 0.03 * age + 0.7 * (zone == "city"))
    claims = rng.poisson(rate * years)
    columns = {"age": age, "zone": zone, "noise": rng.normal(size=n_rows), "years": years}
    return pl.DataFrame(columns | {"claims": claims, "cost": rng.gamma(2 * claims, 50), "rate": rate})


def fit_claims(table, target="claims", **options):
    unused = {"claims", "cost", "rate"} - {target}
    return gf.fit(table.drop(unused), target, **{"loss": "poisson", "exposure": "years", **options})


@pytest.fixture(scope="module")
def study():
    return fit_claims(policies(), set={"n_estimators": 40})


def test_each_family_minimises_the_loss_or_sits_out(study):
    rows = {row["model"]: row for row in study.comparison.to_dicts()}
    assert [rows[name]["objective"] for name in ("linear", "boosting")] == ["poisson", "poisson"]
    assert rows["kernel"]["status"] == "skipped"
    assert "The kernel family cannot minimise the Poisson deviance, so it sits out." in study.notes
    assert (study.loss, study.metric, study.exposure, study.verdict) == (
        "poisson",
        "deviance",
        "years",
        "usable",
    )
    assert study.features == ["age", "zone", "noise"]
    assert study.importance.filter("significant")["column"].to_list() == ["age", "zone"]


def test_the_rate_is_the_true_one_and_the_prediction_is_for_the_exposure(study):
    new = policies(4000, seed=1)
    scored = study.predict(new)
    assert scored.columns == ["prediction", "rate", "lower", "upper", "flags"]
    assert np.abs(np.log(scored["rate"] / new["rate"])).mean() < 0.08
    np.testing.assert_allclose(scored["prediction"], scored["rate"] * new["years"])
    assert scored["lower"].min() >= 0
    assert (
        0.89 < new["claims"].is_between(scored["lower"], scored["upper"]).mean() < 0.95
    )  # whole numbers tie


def test_the_scores_are_the_deviance_of_the_rates_weighted_by_exposure():
    table = policies(2000)
    study = fit_claims(table, "cost", loss=None, power=1.3, model="linear")
    result, test, training = study.test(), table[study.test_rows], table[study.training_rows]

    def deviance(rates):
        return mean_tweedie_deviance(
            test["cost"] / test["years"], rates, sample_weight=test["years"], power=1.3
        )

    assert result.score == pytest.approx(deviance(study.predict(test)["rate"]))
    constant = np.full(len(test), training["cost"].sum() / training["years"].sum())
    assert result.metrics["baseline"][0] == pytest.approx(deviance(constant))


def test_actual_against_expected_adds_up_and_the_gini_is_the_true_one(study):
    table, parts = policies()[study.training_rows], study.actual_expected
    for column in ("(prediction)", "age", "zone"):
        own = parts.filter(column=column)
        assert own["exposure"].sum() == pytest.approx(table["years"].sum())
        assert own["exposure"].dot(own["actual"]) == pytest.approx(table["claims"].sum())
    city = table.filter(zone="city")
    assert parts.filter(value="city")["actual"].item() == pytest.approx(
        city["claims"].sum() / city["years"].sum()
    )
    tenths = parts.filter(column="(prediction)")
    assert tenths["expected"].is_sorted()
    assert tenths["expected"].is_between(tenths["low"], tenths["high"]).sum() >= 8

    rates = np.sort(policies(200_000, seed=2)["rate"].to_numpy())
    truth = 1 - 2 * np.mean(rates.cumsum() / rates.sum())
    _, gini, low, high, _ = study.metrics.filter(metric="gini").row(0)
    assert low < truth < high < low + 0.15
    curve = study.lorenz_curve
    assert gini == pytest.approx(1 - 2 * trapezoid(curve["target_share"], curve["exposure_share"]), abs=2e-3)


def test_the_report_shows_them(study):
    [section] = [each for each in study_sections(study) if each.anchor == "totals"]
    titles = [block.title for block in section.blocks]
    assert titles[0] == "By tenth of the prediction"
    assert titles[1].startswith("Lorenz curve: Gini 0.3")
    assert titles[2:4] == ["By age", "By zone"]


def test_the_unit_of_the_exposure_changes_only_the_rate():
    table = policies(2000)
    in_days = table.with_columns(pl.col("years") * 365)
    years, days = (fit_claims(own, model="linear").predict(own) for own in (table, in_days))
    np.testing.assert_allclose(days["prediction"], years["prediction"], rtol=1e-4)
    np.testing.assert_allclose(days["rate"] * 365, years["rate"], rtol=1e-4)


@pytest.mark.parametrize("bad", [0.0, -1.0, None])
def test_a_bad_exposure_is_refused_by_row(study, bad):
    table = policies(200)
    table[17, "years"] = bad
    with pytest.raises(gf.InputError, match=r"exposure 'years'.* row 17"):
        fit_claims(table)
    with pytest.raises(gf.InputError, match=r"exposure 'years'.* row 17"):
        study.predict(table)
    with pytest.raises(gf.InputError, match="'years'"):
        study.predict(table.drop("years"))


@pytest.mark.parametrize("leak", [pl.col("claims") / pl.col("years"), pl.col("claims") * 120.0], ids=str)
def test_a_leak_of_the_rate_or_of_the_total_is_found(leak):
    study = fit_claims(policies(1500).with_columns(paid=leak), model="linear")
    assert (study.verdict, study.reason[:13]) == ("do-not-use", "Column 'paid'")


@pytest.mark.parametrize(
    ("target", "loss", "level"), [("claims", "poisson", -2.5), ("cost", "tweedie", -1.0)]
)
def test_a_right_model_of_rare_claims_draws_no_warning(target, loss, level):
    study = fit_claims(policies(20_000, level=level), target, loss=loss, model="linear", slice="zone")
    assert study.verdict == "usable", study.reason


def test_diagnose_judges_by_the_deviance_and_sees_a_missed_curve():
    rng = np.random.default_rng(0)
    x, years = rng.uniform(-2, 2, (4000, 1)), rng.uniform(0.1, 1, 4000)
    y = rng.poisson(years * np.exp(0.5 * x[:, 0] - x[:, 0] ** 2))
    model = gf.LinearRegressor(loss="poisson").fit(x, y, exposure=years)
    [curved] = [each for each in gf.diagnose(model, x, y, exposure=years) if each.code == "curved-residuals"]
    assert (curved.severity, "of the deviance" in curved.message) == ("warning", True)
    shuffled = rng.permutation(y)
    [poor] = [each for each in gf.diagnose(model, x, shuffled, exposure=years) if "baseline" in each.code]
    expected = mean_tweedie_deviance(shuffled / years, model.predict(x), sample_weight=years, power=1)
    assert poor.evidence["loss"] == pytest.approx(expected)
    with pytest.raises(gf.InputError, match="fitted with an exposure"):
        gf.diagnose(model, x, y)


def test_a_family_or_a_challenger_without_the_keyword_is_fitted_to_the_rates():
    table = policies(1500)
    study = fit_claims(table, loss=None, model="kernel")
    assert study.predict(table)["prediction"].sum() == pytest.approx(table["claims"].sum(), rel=0.1)
    assert any("poisson" in note for note in study.notes)
    scores = fit_claims(table, model="linear", challengers=[PoissonRegressor(alpha=1e-4)]).comparison["score"]
    assert scores[2] == pytest.approx(scores[1], rel=0.01)


def test_set_means_the_same_and_a_median_is_judged_as_one():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 1500)
    table = pl.DataFrame({"x": x, "y": 5 * x + rng.exponential(3, 1500)})
    flagged = gf.fit(table, "y", loss="absolute", model="linear")
    assert gf.fit(table, "y", set={"loss": "absolute_error"}, model="linear").metrics.equals(flagged.metrics)
    scored = flagged.predict(table)
    assert (table["y"] < scored["prediction"]).mean() == pytest.approx(0.5, abs=0.03)
    assert (scored["upper"] - scored["prediction"] > 1.5 * (scored["prediction"] - scored["lower"])).all()
    test = table[flagged.test_rows]
    assert flagged.test().score == pytest.approx(
        mean_absolute_error(test["y"], flagged.predict(test)["prediction"])
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "poison"}, "no loss 'poison'.*poisson"),
        ({"loss": "gamma"}, "above zero.* row"),
        ({"power": 1.5}, "power asks for loss='tweedie'"),
        ({"quantiles": [0.5, 1]}, "between 0 and 1"),
        ({"set": {"loss": "huber"}}, "another option for 'huber'"),
        ({"model": "kernel"}, "cannot minimise"),
        ({"task": "classification"}, "needs numbers"),
        ({"loss": None, "metric": "deviance"}, "does not go with squared error"),
        ({"loss": None, "log_target": True}, "cannot be combined"),
    ],
)
def test_a_contradiction_is_refused(options, message):
    with pytest.raises(gf.InputError, match=message):
        fit_claims(policies(200), **options)


def test_the_hint_names_the_loss_for_counts_and_claims_only():
    rng, table = np.random.default_rng(0), policies()
    assert "poisson" in loss_hint(table["claims"].to_numpy() * 1.0, "y")
    assert "tweedie" in loss_hint(table["cost"].round().to_numpy(), "y")
    ratings, prices = rng.integers(1, 6, 999) * 1.0, rng.lognormal(8, 1, 999).round()
    assert [loss_hint(y, "y") for y in (ratings, prices, rng.normal(size=999))] == [None] * 3


def test_the_commands_carry_the_exposure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = policies(1000).drop("cost", "rate")
    table.to_pandas().to_csv("p.csv", sep=";", decimal=",", index=False)
    fit = "fit p.csv -t claims --loss poisson --exposure Years --model boosting --set n_estimators=20 --refit"
    for line in (fit, "trace p.glassfit --steps 1", "predict p.glassfit p.csv -o out.csv --explain"):
        assert run(line.split()) == 0, line
    assert "by Poisson deviance, in proportion to years" in capsys.readouterr().out
    scored = pl.read_csv("out.csv")
    np.testing.assert_allclose(scored["prediction"], scored["rate"] * table["years"])
    assert "could not be replayed" not in (tmp_path / "p.html").read_text("utf-8")
    result = gf.compare(table, "claims", loss="poisson", exposure="years", vary={"alpha": [1, 1e5]}, seeds=1)
    assert (result.metric, result.best) == ("deviance", "alpha=1")
