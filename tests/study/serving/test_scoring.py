import datetime
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import glassfit as gf
from glassfit.runtime.errors import collecting_warnings
from glassfit.study.serving import scoring
from tests.study.samples import houses, loans, quick_fit
from tests.support import needs_data, real_table

pytestmark = pytest.mark.filterwarnings("error::glassfit.runtime.errors.DataWarning")
NEW = houses(100, seed=1).drop("price")


@pytest.fixture(scope="module")
def study():
    return quick_fit(houses(1000), "price")


def changed(row, column, value):
    return NEW.with_columns(pl.when(pl.int_range(100) == row).then(value).otherwise(column).alias(column))


def test_clean_rows_pass_quietly_in_any_column_order(study):
    scored = study.predict(NEW)
    assert scored.columns == ["prediction", "lower", "upper", "flags"]
    assert (scored["flags"] == "").sum() >= 99
    assert study.predict(NEW.select(NEW.columns[::-1]).with_columns(extra=1)).equals(scored)
    assert study.predict(NEW.sort("area").head(15)).height == 15  # a corner of the data is not drift


def test_one_row_and_no_rows(study):
    row, expected = NEW.row(0, named=True), study.predict(NEW.head(1))
    assert all(study.predict(given).equals(expected) for given in (row, [row], pd.Series(row)))
    assert study.predict(NEW.clear()).schema == expected.schema


def test_other_spellings_of_a_category_score_the_same(study):
    typed = NEW.with_columns(pl.col("garden").replace({"no": "No", "yes": "Yes "}))
    with pytest.warns(gf.DataWarning, match="'garden': read 'No' as 'no', 'Yes ' as 'yes'"):
        assert study.predict(typed).equals(study.predict(NEW))


def test_an_unseen_category_is_flagged(study):
    with pytest.warns(gf.DataWarning, match="'zone' has categories not seen in training .'east'. in 1 row"):
        assert study.predict(changed(4, "zone", pl.lit("east")))["flags"][4] == "unseen:zone"


def test_a_column_that_always_brings_new_categories_is_no_news():
    table = houses(1500).with_columns(
        street=pl.Series(np.random.default_rng(0).zipf(1.5, 1500)).cast(pl.String)
    )
    scored = quick_fit(table[:1000], "price").predict(table[1000:])
    assert not scored["flags"].str.contains("street").any()


@pytest.mark.parametrize("column", ["age", "garden"])
def test_a_blank_column_stops_the_table_unless_allowed(study, column):
    blank = NEW.with_columns(pl.lit(None).alias(column))
    with pytest.raises(gf.InputError, match=f"'{column}' was never blank.*allow_blank=True"):
        study.predict(blank.head(20))
    for rows, allowed in ((19, False), (100, True)):
        with pytest.warns(gf.DataWarning, match=f"'{column}' had no missing values"):
            scored = study.predict(blank.head(rows), allow_blank=allowed)
        assert scored["flags"].str.contains(f"missing:{column}").all()


@pytest.mark.parametrize("n_rows", [1, 5, 100])
def test_a_column_in_other_units_is_named_and_its_rows_flagged(study, n_rows):
    with pytest.warns(gf.DataWarning, match="Drift in column 'area'.* times their size") as caught:
        scored = study.predict(NEW.head(n_rows).with_columns(pl.col("area") * 12))
    assert "rooms" not in str(caught[0].message)
    assert (scored["flags"] == "extrapolation:area").all()


def test_once_a_column_drifts_every_row_out_of_range_is_flagged():
    table = houses(300).with_columns(age=pl.Series(np.random.default_rng(0).lognormal(size=300)))
    study, new = quick_fit(table, "price"), table.with_columns(pl.col("age") * 12)
    with pytest.warns(gf.DataWarning, match="Drift in column 'age'"):
        flagged = study.predict(new)["flags"].str.contains("extrapolation:age$")
    assert (flagged == (new["age"] > table["age"].gather(study.training_rows).max())).all()


def test_a_column_that_goes_mostly_blank_is_named():
    study = quick_fit(houses().with_columns(age=pl.when(pl.int_range(400) % 20 > 0).then("age")), "price")
    study.predict(changed(3, "age", None))
    with pytest.warns(gf.DataWarning, match="Drift in column 'age': 100% is missing"):
        study.predict(NEW.with_columns(age=None))


def test_a_column_that_shrinks_within_its_range_is_named(study):
    with pytest.warns(gf.DataWarning, match="Drift in column 'age'.*1/1[0-4] of"):
        study.predict(NEW.with_columns(pl.col("age") / 12 + 0.2))


def test_a_word_among_numbers_is_refused_by_cell(study, tmp_path, monkeypatch):
    table = changed(77, "age", pl.lit("n/a?"))
    table.write_csv(tmp_path / "new.csv")
    monkeypatch.setattr(scoring, "_BATCH_CELLS", 32 * 30)
    for given in (table, tmp_path / "new.csv"):
        with pytest.raises(gf.InputError, match=r"'age'.*row 77.*'n/a\?'"):
            study.predict(given)


def test_a_row_inside_every_range_but_far_from_all_rows_is_flagged(study):
    row = {"area": 190.0, "rooms": 1.6, "age": 40.0, "garden": "no", "zone": "west"}
    assert study.predict(row)["flags"].item() == "extrapolation:area+rooms"


def hollow_shapes():
    rng = np.random.default_rng(0)
    for n_columns in (2, 3):
        points = rng.normal(size=(1500, n_columns))
        shell = points / np.linalg.norm(points, axis=1, keepdims=True)
        yield shell + rng.normal(0, 0.03, points.shape), [0.0] * n_columns
    yield rng.normal(size=(600, 6)) + 10 * rng.integers(0, 2, (600, 1)), [5.0] * 6
    parts = rng.normal(size=(1500, 4))
    yield np.column_stack([parts, parts.sum(axis=1) + rng.normal(0, 0.05, 1500)]), [0.5, 0.5, 0.5, 0.5, -0.5]


@pytest.mark.parametrize(("X", "stray"), list(hollow_shapes()))
def test_hollows_and_broken_relations_are_flagged(X, stray):
    study = quick_fit(pl.DataFrame(X).with_columns(y=X[:, 0] + np.cos(np.arange(len(X)))), "y")
    assert study.predict(np.array([stray]))["flags"].item().startswith("extrapolation")
    assert (study.predict(X[study.test_rows])["flags"] != "").mean() < 0.03


def test_none_and_a_postal_code_stay_categories(tmp_path):
    table = houses().with_columns(price=pl.col("price") + 100 * (pl.col("zone") == "01234"))
    table.write_csv(tmp_path / "t.csv")
    study = quick_fit(tmp_path / "t.csv", "price")
    for zone in ("01234", "None"):
        rows = table.filter(zone=zone)
        rows.write_csv(tmp_path / "new.csv")
        assert study.predict(tmp_path / "new.csv").equals(study.predict(rows))


def test_later_rows_are_expected_of_a_study_in_time():
    days = pl.date_range(datetime.date(2020, 1, 1), datetime.date(2021, 5, 14), eager=True)
    table = houses(500).with_columns(day=days)
    scored = quick_fit(table[:400], "price", time="day").predict(table[400:])
    assert not scored["flags"].str.contains("day").any()


def test_batches_change_nothing(study, monkeypatch):
    table = NEW.with_columns(pl.col("area") * 12, age=pl.when(pl.int_range(100) >= 40).then("age"))
    with collecting_warnings() as whole_notices:
        whole = study.predict(table)
    monkeypatch.setattr(scoring, "_BATCH_CELLS", 32 * 30)
    with collecting_warnings() as notices:
        batches = list(study.predict_batches(table.lazy()))
    assert len(batches) == 4
    assert pl.concat(batches)["flags"].equals(whole["flags"])
    assert pl.concat(batches)["prediction"].to_numpy() == pytest.approx(whole["prediction"].to_numpy())
    assert list(map(str, notices)) == list(map(str, whole_notices))
    with pytest.raises(gf.InputError, match="all 100 rows"):
        next(study.predict_batches(NEW.with_columns(age=None)))


def test_kept_columns_lead_and_are_untouched(study, tmp_path):
    table = NEW.with_columns(id=pl.format("00{}", pl.int_range(100)))
    table.write_csv(tmp_path / "new.csv")
    for given in (table, tmp_path / "new.csv", pd.DataFrame(table.to_dict(as_series=False))):
        assert study.predict(given, keep="id").to_series(0).equals(table["id"])
    with pytest.raises(gf.InputError, match="name of a column of the result"):
        study.predict(NEW.with_columns(lower=1), keep="lower")


def test_long_identifiers_from_pandas_stay_exact(study):
    frame = pd.DataFrame(NEW.head(2).to_dict(as_series=False)).assign(id=pd.array([2**60 + 1, None], "Int64"))
    assert study.predict(frame, keep="id")["id"].to_list() == [2**60 + 1, None]


def test_empty_text_counts_as_blank(study):
    with pytest.raises(gf.InputError, match="'zone' was never blank"):
        study.predict(NEW.with_columns(zone=pl.lit(" ")))


def test_a_missing_column_is_named(study):
    with pytest.raises(gf.InputError, match=r"needs: 'area'. Did you mean 'areas'"):
        study.predict(NEW.rename({"area": "areas"}))


def test_reasons_are_the_three_largest_contributions(study):
    reasons, effects = study.predict(NEW, explain=True), gf.explain(study.model, NEW).drop("base")
    for row in range(5):
        ranked = sorted(effects.columns, key=lambda name: -abs(effects[name][row]))
        assert [reasons[f"reason_{n}"][row].split(" = ")[0] for n in (1, 2, 3)] == ranked[:3]


def test_reasons_for_a_class_point_toward_the_decision():
    study = quick_fit(loans(), "outcome", model="boosting", set={"n_estimators": 20})
    scored = study.predict({"debt": [2.0, -2.0], "income": [0.0, 0.0], "owner": ["no", "no"]}, explain=True)
    assert scored["prediction"].to_list() == ["bad", "good"]
    assert scored["reason_1"].str.contains(r"^debt = -?2 \(\+").all()


def reasons_of(scored, row):
    """Each reason's column and amount."""
    texts = filter(None, (scored[f"reason_{n}"][row] for n in (1, 2, 3)))
    found = (re.fullmatch(r"(\w+) = .* \((?:about )?(\S+)(?: ± \S+)?\)", text) for text in texts)
    return {match[1]: float(match[2].replace(",", "")) for match in found}


@pytest.mark.parametrize("model", ["linear", "boosting", "kernel"])
def test_a_refusal_lists_no_point_in_its_favour(model):
    study = quick_fit(loans(400), "outcome", model=model, positive="bad", cost="fn=5,fp=1", folds=1)
    scored = study.predict({"debt": [0.65, -1.5], "income": [1.3, -1.0], "owner": ["no"] * 2}, explain=True)
    assert scored["prediction"].to_list() == ["bad", "good"]
    assert scored["p_bad"][0] < 0.5  # only the costs refuse it
    for row, reason in enumerate(reasons_of(scored, row) for row in range(2)):
        assert next(iter(reason)) == "debt", row
        assert "income" not in reason
        assert min(reason.values()) > 0


@pytest.mark.parametrize("cost", [None, [[0, 1, 1], [3, 0, 3], [1, 1, 0]]])
def test_a_column_that_helps_a_rival_class_more_is_no_reason(cost):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    scores = X @ [[-3, 1, 2], [-1, 2, -1]] + rng.gumbel(size=(3000, 3))
    table = pl.DataFrame(
        {"income": X[:, 0], "tenure": X[:, 1], "tier": np.array(list("abc"))[scores.argmax(1)]}
    )
    study, row = (
        quick_fit(table, "tier", cost=cost, folds=1),
        pl.DataFrame({"income": [2.0], "tenure": [1.0]}),
    )
    scored = study.predict(row, explain=True)
    assert scored["prediction"][0] == "b"
    assert gf.explain(study.model, row, label="b")["income"][0] > 1
    assert list(reasons_of(scored, 0)) == ["tenure"]


def test_a_kernel_models_reasons_are_estimates_with_their_errors():
    study = quick_fit(houses(100), "price", model="kernel")
    with collecting_warnings():
        scored = study.predict(NEW[:1], explain=True)
        assert study.predict(NEW.clear(), explain=True).schema == scored.schema
    parts, errors = gf.explain(study.model, NEW[:1], return_std=True)
    name, amount = next(iter(reasons_of(scored, 0).items()))
    error = re.search(r"\(about \S+ ± (\S+)\)", scored["reason_1"][0])[1]
    assert amount == pytest.approx(parts[name][0], rel=0.01)
    assert float(error.replace(",", "")) == pytest.approx(errors[name][0], rel=0.06)


@needs_data
@pytest.mark.parametrize("name", ["concrete", "bike_sharing", "spambase"])
def test_real_rows_pass_quietly(name):
    table, target = real_table(name)
    study = quick_fit(table, target)
    assert (study.predict(table[study.test_rows])["flags"] != "").mean() < 0.02
    study.predict(table.head(200))
