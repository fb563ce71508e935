import pickle

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as oracle
from sklearn.base import BaseEstimator, ClassifierMixin

import glassfit as gf
from tests.study.samples import frauds, houses, loans, quick_fit


def values(result):
    return dict(result.metrics.select("metric", "value").rows())


def finding(study, code):
    return next((own for own in study.findings if own.code == code), None)


def banded():
    return houses(600).with_columns(band=(pl.col("price") // 150).clip(1, 3).cast(pl.Int64)).drop("price")


@pytest.mark.parametrize("options", [{}, {"cost": "fn=5,fp=1"}, {"cost": "fn=5,fp=1", "review_cost": 0.6}])
def test_every_figure_is_that_of_the_decisions_made(options):
    table = loans(1500)
    study = quick_fit(table, "outcome", slice="owner", **options)
    held, tested = study.validation, study.predict(table[study.test_rows]).with_columns(row=study.test_rows)
    for result, scored in ((study, held), (study.test(), tested)):
        rows, p = table[scored["row"]], scored["p_bad"].to_numpy()
        bad, selected = (rows["outcome"] == "bad").to_numpy(), (scored["prediction"] == "bad").to_numpy()
        kept = ~((p > 0.12) & (p < 0.4) & ("review_cost" in options))
        y, decided = bad[kept], selected[kept]
        names = ("accuracy", "balanced_accuracy", "precision", "recall", "f1")
        expected = {name: getattr(oracle, f"{name}_score")(y, decided) for name in names}
        expected["lift"] = expected["precision"] / y.mean()
        expected["average_precision"] = oracle.average_precision_score(bad, p)
        assert {name: values(result)[name] for name in expected} == pytest.approx(expected)
        assert result.metrics.select(pl.col("value").is_between("low", "high").all()).item()

        counts = {
            rule: own for rule, *own in result.decisions["rule", "missed", "false_alarms", "reviewed"].rows()
        }
        assert counts["in use"] == [(y & ~decided).sum(), (~y & decided).sum(), (~kept).sum()]
        if options:
            assert counts["likeliest class"] == [(bad & (p < 0.5)).sum(), (~bad & (p > 0.5)).sum(), 0]
            assert result.decisions["cost"][0] == pytest.approx(values(result)["cost"])

        owner = (rows["owner"] == "yes").to_numpy()
        rates, own = result.slice_rates.row(by_predicate=pl.col("value") == "yes", named=True), owner & kept
        assert rates["base_rate"] == pytest.approx(bad[owner].mean())
        assert rates["selection_rate"] == pytest.approx(selected[own].mean())
        assert rates["false_negative_rate"] == pytest.approx(1 - selected[own & bad].mean())
        assert rates["false_positive_rate"] == pytest.approx(selected[own & ~bad].mean())
        assert (
            rates["false_negative_rate_low"]
            < rates["false_negative_rate"]
            < rates["false_negative_rate_high"]
        )
    right = study.confusion.filter(pl.col("actual") == pl.col("decided"))
    assert right["rows"].sum() / study.confusion["rows"].sum() == pytest.approx(values(study)["accuracy"])


def test_the_curves_are_scikit_learns():
    table = loans()
    study = quick_fit(table, "outcome")
    bad, p = table["outcome"].gather(study.validation["row"]) == "bad", study.validation["p_bad"]
    alarms, recalls, thresholds = oracle.roc_curve(bad, p, drop_intermediate=False)
    curve = study.threshold_curve
    at = np.searchsorted(-thresholds, -curve["threshold"].to_numpy())
    assert curve["recall"].to_numpy() == pytest.approx(recalls[at])
    assert curve["false_positive_rate"].to_numpy() == pytest.approx(alarms[at])
    assert curve["precision"].to_numpy() == pytest.approx(oracle.precision_recall_curve(bad, p)[0][::-1][at])
    assert curve.row(-1)[1:] == pytest.approx((1, bad.mean(), 1, 1, 1))


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy", "average_precision", "accuracy"])
def test_a_metric_of_classes_can_choose_at_the_threshold_in_use(metric, tmp_path):
    gf.save(quick_fit(loans(), "outcome", metric=metric, cost="fn=3,fp=1"), tmp_path / "study")
    study = gf.load(tmp_path / "study")
    assert study.calibration is None
    assert study.comparison.filter("chosen")["score"].item() == pytest.approx(values(study)[metric])
    assert study.test(loans()).score == values(study.test_result)[metric]


def test_several_classes_get_macro_averages_and_rates_for_each_class():
    table = banded()
    study = quick_fit(table, "band", metric="f1", slice="garden", cost={3: {2: 4}})
    y, decided = table["band"].gather(study.validation["row"]), study.validation["prediction"]
    for name in ("precision", "recall", "f1"):
        assert values(study)[name] == pytest.approx(
            getattr(oracle, f"{name}_score")(y, decided, average="macro")
        )
    assert "lift" not in values(study)
    assert study.threshold_curve is None
    assert study.decisions["wrong"][0] == (y != decided).sum()
    assert study.slice_rates.group_by("value").agg(pl.sum("base_rate"))[
        "base_rate"
    ].to_list() == pytest.approx([1, 1])


def test_a_model_that_misses_a_rare_class_says_so_and_its_remedy_works():
    study = quick_fit(frauds(), "fraud")
    found, (caught, positives) = finding(study, "low-recall"), study.decisions["caught", "positives"].row(0)
    assert caught < 5 < 100 < positives
    assert (study.verdict, found.severity) == ("caution", "warning")
    assert f"catches {caught} of {positives} held-out rows of 'yes'" in study.reason
    mended = quick_fit(frauds(), "fraud", cost="fn=20,fp=1")
    caught, alarms = mended.decisions["caught", "false_alarms"].row(0)
    assert f"cost='fn=20,fp=1' would catch {caught}, with {alarms:,} false alarms" in found.remedy
    assert not {"no-cheaper-than-constant", "low-recall"} & {own.code for own in mended.findings}


def test_the_missed_class_may_be_the_negative_one():
    assert "cost='fn=1,fp=20'" in finding(quick_fit(frauds(), "fraud", positive="no"), "low-recall").remedy


def test_a_missed_class_among_several_is_only_a_notice():
    table = banded().with_columns(band=pl.when(pl.int_range(600) % 15 == 0).then(4).otherwise("band"))
    found = finding(quick_fit(table, "band"), "low-recall")
    assert (found.severity, found.evidence["class"]) == ("info", 4)
    assert finding(quick_fit(banded(), "band"), "low-recall") is None


def test_a_tie_in_the_decisions_is_not_blamed_on_the_probabilities():
    study = quick_fit(frauds(), "fraud", metric="accuracy")
    assert study.verdict == "do-not-use"
    assert "although its probabilities are" in study.reason


@pytest.mark.parametrize(
    ("options", "rival"),
    [
        ({"cost": "fn=2000,fp=1"}, "deciding 'yes' for every row"),
        ({"cost": "fn=1,fp=20"}, "deciding 'no' for every row"),
        ({"cost": "fn=200,fp=10", "review_cost": 0.01}, "sending every row to review"),
    ],
)
def test_a_model_that_saves_nothing_at_the_users_costs_must_not_be_used(options, rival):
    study = quick_fit(frauds(), "fraud", **options)
    found = finding(study, "no-cheaper-than-constant")
    assert (study.verdict, study.reason) == ("do-not-use", found.message)
    assert rival in found.message
    assert found.evidence["cost"] >= found.evidence["constant_cost"]
    assert finding(study, "no-better-than-baseline") is None
    assert ("accuracy" in values(study)) == ("review_cost" not in options)


@pytest.mark.parametrize("miss", [80, 150])  # at 150 the saving rests on a few rows without one miss
def test_a_saving_that_may_be_luck_is_a_caution(miss):
    study = quick_fit(frauds(), "fraud", cost={"fn": miss})
    found = finding(study, "no-cheaper-than-constant")
    assert (study.verdict, found.severity) == ("caution", "warning")
    assert 0 < found.evidence["saving"] <= found.evidence["margin"]


@pytest.mark.parametrize("seed", range(4))
def test_a_model_that_saves_money_raises_neither_finding(seed):
    study = quick_fit(loans(seed=seed), "outcome", cost="fn=5,fp=1")
    assert not {"no-cheaper-than-constant", "low-recall"} & {own.code for own in study.findings}


def test_compare_gives_the_cost_and_records_what_it_ran():
    options = {"cost": "fn=5,fp=1", "set": {"max_iter": 50}, "metric": "auc", "seeds": 2, "n_jobs": 1}
    result = pickle.loads(pickle.dumps(gf.compare(loans(2000), "outcome", vary={"C": [1e-5, 1]}, **options)))
    shrunk, free = result.summary["cost"]
    assert shrunk == pytest.approx(result.constant_cost)  # its probabilities never reach the threshold
    assert free < 0.7 * shrunk
    assert result.families == {"C=1e-05": "linear", "C=1": "linear"}
    assert {key: result.settings[key] for key in ("vary", "set", "cost")} == {
        "vary": {"C": [1e-5, 1]},
        "set": {"max_iter": 50},
        "cost": "fn=5,fp=1",
    }


def test_compare_says_when_the_best_by_the_metric_is_not_the_cheapest():
    class Timid(ClassifierMixin, BaseEstimator):
        """It ranks by the true log odds, but is never sure of anything."""

        def fit(self, X, y):
            self.classes_ = np.array(["bad", "good"])
            return self

        def predict_proba(self, X):
            bad = 0.5 + np.asarray(2 * X["debt"] - X["income"]) / 1000
            return np.column_stack([bad, 1 - bad])

    options = {"cost": "fn=5,fp=1", "metric": "auc", "seeds": 1, "n_jobs": 1}
    table = loans(2000).with_columns(
        pl.Series(f"noise{k}", np.random.default_rng(k + 1).normal(size=2000)) for k in range(60)
    )
    result = gf.compare(table, "outcome", model="linear", challengers={"timid": Timid()}, **options)
    assert result.best == "timid"
    assert "At your costs, linear is cheaper than timid" in result.reason
