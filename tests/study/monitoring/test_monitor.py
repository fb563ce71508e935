import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import glassfit as gf
from glassfit.study.monitoring import sampling
from glassfit.study.serving import scoring
from tests.storage.make_saved import SAVED, penguins
from tests.study.samples import houses, loans, quick_fit

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning")
MONDAY = datetime.date(2024, 1, 1)


def with_noise(table):
    return table.with_columns(noise=np.random.default_rng(table.height).normal(size=table.height))


@pytest.fixture(scope="module")
def study():
    return quick_fit(with_noise(houses(1500)), "price")


@pytest.fixture(scope="module")
def later():
    """Twenty weeks of 140 rows."""
    days = [MONDAY + datetime.timedelta(row // 20) for row in range(2800)]
    return with_noise(houses(2800, 1)).with_columns(day=pl.Series(days))


@pytest.fixture(scope="module")
def classifier():
    return quick_fit(loans(3000), "outcome", cost="fn=5,fp=1", review_cost=0.6)


def codes(result):
    return [finding.code for finding in result.findings]


def metric(result, name):
    return result.metrics.filter(metric=name).row(0, named=True)


def from_week(table, week, change, column="price", until=99):
    start, end = (MONDAY + datetime.timedelta(weeks=each) for each in (week, until))
    return table.with_columns(pl.col(column) + change * pl.col("day").is_between(start, end, "left"))


def test_rows_from_the_same_source_are_steady_and_the_scores_are_the_true_ones(study, later):
    before, result = pickle.dumps(study), study.monitor(later)
    assert (result.status, result.findings, result.cause, result.periods.height) == ("steady", [], None, 0)
    scored, rmse = study.predict(later), metric(result, "rmse")
    assert rmse["value"] == pytest.approx(((scored["prediction"] - later["price"]) ** 2).mean() ** 0.5)
    training_mean = study.read()["price"][study.training_rows].mean()
    assert rmse["baseline"] == pytest.approx(((later["price"] - training_mean) ** 2).mean() ** 0.5)
    inside = (scored["lower"] <= later["price"]) & (later["price"] <= scored["upper"])
    assert metric(result, "coverage")["value"] == pytest.approx(inside.mean())
    assert (
        result.metrics.select("metric", "promised").rows() == study.metrics.select("metric", "value").rows()
    )
    assert pickle.dumps(study) == before


def test_shifts_are_ranked_by_their_true_effect_and_not_by_their_size(study, later):
    moved = later.with_columns(pl.col("area") + 20, pl.col("age") + 25, pl.col("noise") + 3).drop("price")
    result = study.monitor(moved)
    shifts = result.drift.filter("shifted")
    assert (result.status, result.metrics.height) == ("drifted", 0)
    assert shifts.select("column", "matters").rows() == [("area", True), ("age", True), ("noise", False)]
    assert shifts["prediction_shift"][:2].to_list() == pytest.approx([2 * 20, -25], rel=0.12)
    assert shifts["size"].arg_max() == 2


def test_a_shift_that_does_not_move_the_prediction_is_told_but_raises_no_alarm(study, later):
    result = study.monitor(later.with_columns(pl.col("noise") + 1))
    assert (result.status, codes(result)) == ("steady", ["harmless-shift"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"garden": pl.lit("yes")}, "are 'no'|are 'yes'"),
        ({"garden": pl.lit("patio")}, "100% are categories that training never met"),
        ({"area": pl.lit(None, pl.Float64)}, "100% are missing"),
        ({"area": pl.col("area") * 10.76}, "100% are above"),
    ],
)
def test_a_broken_column_is_named(study, later, change, words):
    result = study.monitor(later.head(300).with_columns(**change).drop("price"))
    assert (result.status, result.findings[0].columns) == ("drifted", tuple(change))
    assert result.drift["change"].str.contains(words)[0]


def test_columns_that_no_longer_go_together_are_drift(study, later):
    result = study.monitor(later.with_columns(pl.col("rooms").shuffle(0)).drop("price"))
    assert (result.status, codes(result)) == ("drifted", ["novel-rows"])


def test_a_real_but_slight_change_in_many_rows_is_steady(study):
    many = with_noise(houses(60_000, 2))
    result = study.monitor(many.with_columns(pl.col("price") + 4, pl.col("noise") + 0.1))
    assert metric(result, "rmse")["low"] > 15.3  # the errors' own deviation is 15
    assert result.status == "steady"


def test_copies_of_a_few_rows_count_as_those_few(study, later):
    repeated = later.head(40).sample(20_000, with_replacement=True, seed=0)
    assert study.monitor(repeated).status == "steady"


@pytest.mark.parametrize(
    ("area", "price", "status", "cause"),
    [
        (0, 15, "degraded", "relation"),
        (20, 0, "degraded", "inputs"),
        (20, 40, "drifted", None),
        (20, 80, "degraded", "both"),
    ],
)
def test_it_says_whether_the_inputs_moved_or_the_relation_did(study, later, area, price, status, cause):
    result = study.monitor(later.with_columns(pl.col("area") + area, pl.col("price") + price))
    assert (result.status, result.cause) == (status, cause)


def test_only_rows_with_an_outcome_are_scored(study, later):
    some = later.with_columns(price=pl.when(pl.int_range(pl.len()) < 500).then("price"))
    result = study.monitor(some)
    assert (result.n_rows, result.n_outcomes) == (2800, 500)
    assert result.metrics.equals(study.monitor(later.head(500)).metrics)
    assert "worse-than-promised" in study.monitor(later.head(3)).skipped_checks


def test_the_slice_that_got_worse_comes_first_and_every_slice_has_its_rows(study, later):
    result = study.monitor(later.with_columns(pl.col("price") + 25 * (pl.col("zone") == "west")))
    assert result.slices.row(0)[:3] == ("zone", "west", (later["zone"] == "west").sum())
    assert set(result.slices.group_by("column").agg(pl.sum("rows"))["rows"]) == {2800}
    own = study.read()[study.training_rows].with_columns(pl.col("noise") + 1e-3)  # new, but in the same bins
    sizes = (each.slices.filter(column="area").sort("value")["rows"] for each in (study.monitor(own), study))
    assert next(sizes).equals(next(sizes))


def test_the_week_in_which_it_broke_is_named(study, later):
    result = study.monitor(from_week(from_week(later, 18, 40), 16, 20), time="Day")
    assert (result.status, result.period, result.cause) == ("degraded", "week", "relation")
    assert result.reason.startswith("It broke in the week of 2024-04-22")
    assert result.periods["status"].to_list() == ["steady"] * 16 + ["degraded"] * 4
    assert result.periods["rows"].to_list() == [140] * 20


def test_a_last_week_that_the_whole_would_hide_decides_the_status(study, later):
    broken, moved = from_week(later, 19, 20), from_week(later, 19, -25, "age").drop("price")
    assert study.monitor(broken).status == "steady"
    assert study.monitor(broken, time="day").status == "degraded"
    assert study.monitor(moved, time="day").reason.startswith("Since the week of 2024-05-13, column 'age'")


def test_a_bad_week_that_is_over_is_told_as_that(study, later):
    result = study.monitor(from_week(later, 5, 20, until=6), time="day")
    assert (result.status, codes(result)) == ("steady", ["bad-period"])
    assert "2024-02-05, and has recovered" in result.findings[0].message


@pytest.mark.parametrize(
    ("time", "unit", "first", "n_periods"),
    [
        (pl.col("day").dt.strftime("%d/%m/%Y"), "week", "2024-01-01", 20),
        (pl.col("day").dt.strftime("W%V %Y"), "when", "W01 2024", 20),
        (pl.col("day").dt.month(), "when", "1", 5),
        (pl.int_range(pl.len()), "when", "0 to 139", 20),
        (pl.col("day").dt.truncate("1w"), "week", "2024-01-01", 20),
        (pl.col("day").dt.truncate("1mo"), "month", "2024-01", 5),
        (pl.col("day").clip(upper_bound=datetime.date(2024, 1, 9)), "day", "2024-01-01", 9),
        (pl.col("day").cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"), "week", "2024-01-01", 20),
    ],
)
def test_periods_follow_the_kind_of_time(study, later, time, unit, first, n_periods):
    result = study.monitor(later.select(*study.features, when=time).reverse(), time="when")
    assert (result.period, result.periods["period"][0], result.periods.height) == (unit, first, n_periods)


def test_a_table_larger_than_the_sample_keeps_its_few_outcomes_however_it_is_cut(study, later, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 300)
    some = later.with_columns(price=pl.when(pl.int_range(pl.len()) % 20 == 0).then("price"))
    whole = study.monitor(some)
    monkeypatch.setattr(scoring, "_BATCH_CELLS", 32 * 170)
    in_batches = study.monitor(some)
    assert in_batches.drift.equals(whole.drift)
    assert in_batches.metrics.equals(study.monitor(some.drop_nulls()).metrics)
    assert "a random 300 of the new rows" in in_batches.notes[-1]
    with pytest.raises(gf.InputError, match="row 2000"):
        study.monitor(later.with_columns(later["area"].cast(pl.String).scatter(2000, "wide")))


def test_training_rows_are_left_out_in_any_order_and_after_a_spreadsheet(study, later, tmp_path):
    mixed = pl.concat([study.read()[study.training_rows], later.drop("day").head(400)])
    mixed.sample(fraction=1, shuffle=True, seed=0).to_pandas().to_csv(
        tmp_path / "all.csv", sep=";", decimal=",", float_format="%.13f", index=False
    )
    result = study.monitor(tmp_path / "all.csv")
    assert (result.n_training_rows, result.n_outcomes, codes(result)) == (1200, 400, ["training-rows"])
    assert result.metrics["value"].to_list() == pytest.approx(study.monitor(later.head(400)).metrics["value"])


def test_the_sealed_rows_are_named_and_after_a_refit_they_are_training_rows():
    table = houses()
    study = quick_fit(table, "price")
    assert codes(study.monitor(table)) == ["training-rows", "sealed-rows"]
    study.test(refit=True)
    result = study.monitor(table)
    assert (result.n_training_rows, result.metrics.height) == (400, 0)
    assert result.reason.startswith("Nothing was judged")
    with pytest.raises(gf.InputError, match="No row is new"):
        study.monitor(table, strict=True)


def test_rows_that_repeat_by_coincidence_are_new():
    def survey(n, seed):
        answers = np.random.default_rng(seed).integers(0, 3, (n, 3))
        return pl.DataFrame(answers, list("abc")).with_columns(
            y=answers.sum(axis=1) + houses(n, seed)["age"] / 40
        )

    study = quick_fit(survey(600, 0), "y")
    result = study.monitor(survey(500, 1))
    assert (result.status, result.n_outcomes) == ("steady", 500)
    assert "same inputs" in result.skipped_checks["training-rows"]
    assert study.monitor(pl.concat([survey(600, 0), survey(500, 1)])).n_training_rows == 480


def test_a_classifier_is_scored_by_its_policy_and_estimates_its_accuracy(classifier):
    table = loans(4000, 1)
    scored, result = classifier.predict(table), classifier.monitor(table)
    is_bad, decided = table["outcome"] == "bad", ~scored["flags"].str.contains("review")
    accuracy = (scored["prediction"] == table["outcome"]).filter(decided).mean()
    assert result.status == "steady"
    assert metric(result, "accuracy")["value"] == pytest.approx(accuracy)
    assert metric(result, "log_loss")["value"] == pytest.approx(log_loss(is_bad, scored["p_bad"]))
    assert metric(result, "auc")["value"] == pytest.approx(roc_auc_score(is_bad, scored["p_bad"]))
    assert metric(result, "cost")["worse"] is False
    blind = classifier.monitor(table.drop("outcome"))
    assert blind.estimated_accuracy == pytest.approx(accuracy, abs=0.02)
    assert "still calibrated" in blind.findings[0].remedy

    broken = classifier.monitor(table.with_columns(pl.col("outcome").shuffle(0)))
    assert {"worse-than-promised", "lost-its-lead", "miscalibrated"} <= set(codes(broken))


def test_outcomes_may_be_respelled_or_new_but_not_all_unknown(classifier):
    table, first = loans(600, 1), pl.int_range(pl.len()) < 60
    respelled = classifier.monitor(table.with_columns(pl.col("outcome").str.to_uppercase() + " "))
    assert respelled.metrics.equals(classifier.monitor(table).metrics)
    for label, n_outcomes, found in (("NA", 540, []), ("frozen", 600, ["new-class"])):
        result = classifier.monitor(
            table.with_columns(outcome=pl.when(first).then(pl.lit(label)).otherwise("outcome"))
        )
        assert (result.n_outcomes, codes(result)) == (n_outcomes, found)
    with pytest.raises(gf.InputError, match="one of the study's classes"):
        classifier.monitor(table.with_columns(outcome=pl.lit("x")))


def claims(n, seed, factor=1.0):
    rng = np.random.default_rng(seed)
    risk, years, weight = rng.normal(size=n), rng.uniform(0.1, 1, n), rng.gamma(4, size=n)
    counts = rng.poisson(factor * years * np.exp(0.5 * risk - 0.5))
    return pl.DataFrame({"risk": risk, "years": years, "weight": weight, "claims": counts})


def test_claims_are_judged_as_rates_and_in_total():
    study = quick_fit(claims(6000, 0), "claims", loss="poisson", exposure="years", weight="weight")
    tested, result = study.test(), study.monitor(study.read()[study.test_rows])
    assert np.allclose(*(own.metrics["value", "low", "high"] for own in (tested, result)))
    assert study.monitor(claims(3000, 1).select("risk")).status == "steady"
    fewer = study.monitor(claims(6000, 1, 0.7))
    assert (fewer.status, codes(fewer)[0]) == ("degraded", "miscalibrated")
    with pytest.raises(gf.InputError, match="lacks their exposure"):
        study.monitor(claims(50, 1).drop("years"))


@pytest.mark.parametrize(
    "options",
    [
        {"log_target": True},
        {"quantiles": [0.1, 0.9]},
        {"quantiles": [0.8]},
        {"group": "street"},
        {"time": "street"},
    ],
)
def test_each_kind_of_study_scores_its_test_rows_as_test_does(options):
    def table(seed):
        return houses(800, seed).with_columns(street=pl.int_range(pl.len()) // 4 + 200 * seed)

    study = quick_fit(table(0), "price", **options, drop=[] if "street" in options.values() else ["street"])
    tested, result = study.test(), study.monitor(study.read()[study.test_rows])
    figures = [own.metrics["value", "low", "high", "baseline"].to_numpy() for own in (tested, result)]
    assert np.allclose(*figures, equal_nan=True)
    assert study.monitor(table(1)).status == "steady"
    assert study.monitor(table(1).with_columns(pl.col("price") + 30)).status == "degraded"


def test_new_groups_with_their_own_values_are_no_drift():
    def visits(seed):
        rng, clinic = np.random.default_rng(seed), np.arange(3000) // 100
        size, names = rng.normal(size=30)[clinic], np.char.add("c", (clinic + 30 * seed).astype(str))
        return pl.DataFrame(
            {"clinic": names, "size": size, "age": (age := rng.normal(size=3000))}
        ).with_columns(y=size + age + rng.normal(size=3000))

    study = quick_fit(visits(0), "y", group="clinic")
    for table in map(visits, range(1, 5)):
        assert study.monitor(table).status == study.monitor(table.drop("clinic", "y")).status == "steady"
    assert study.monitor(table.with_columns(pl.col("age") + 0.5).drop("y")).status == "drifted"


@pytest.mark.parametrize("name", ["Study-regression", "Study-calibrated", "Study-classification"])
def test_a_released_study_runs_what_it_can_and_names_the_rest(name, tmp_path):
    study = gf.load(SAVED / "v1" / f"{name}.glassfit")
    own = penguins().drop_nulls(study.target)
    result = study.monitor(own, time="seen", output=tmp_path / "page.html")
    assert (result.n_training_rows, result.n_outcomes) == (study.n_training_rows, study.n_test_rows)
    assert metric(result, study.metric)["value"] == pytest.approx(study.test_result.score)
    assert {"training-rows", "category-drift", "baseline"} <= result.skipped_checks.keys()
    moved = study.monitor(own.with_columns(pl.col("bill_depth_mm") + 3).drop(study.target))
    assert (moved.n_training_rows, moved.drift["column"][0]) == (0, "bill_depth_mm")


def test_bad_input_is_named(study, later):
    for table, options, words in (
        (later.drop("area"), {}, "lacks a column"),
        (later.head(0), {}, "empty"),
        (later, {"time": "dya"}, "Did you mean 'day'"),
        (later, {"time": "garden"}, "must hold dates or numbers"),
        (later.with_columns(price=np.inf), {}, "infinite in row 0"),
        (later, {"tiem": "day"}, "no keyword 'tiem'"),
    ):
        with pytest.raises(gf.InputError, match=words):
            study.monitor(table, **options)
