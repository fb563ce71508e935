import pickle
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import glassfit as gf
from glassfit.storage.archive import saved_size
from glassfit.study.selection import cross_validation
from tests.study.samples import QUICK, houses, loans, quick_fit
from tests.support import needs_recent_polars


def curved(n=500):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-2, 2, (2, n))
    return pl.DataFrame({"a": a, "b": b, "y": a + 2 * a * b + rng.normal(0, 0.3, n)})


@pytest.fixture(scope="module")
def study():
    return gf.fit(houses(), "price", set=QUICK)


def test_a_linear_truth_gets_the_linear_model(study):
    assert (study.chosen, study.verdict, study.task) == ("linear", "usable", "regression")
    rows = {row["model"]: row for row in study.comparison.to_dicts()}
    assert list(rows) == ["baseline", "linear", "boosting", "kernel", "blend"]
    assert rows["linear"]["score"] == pytest.approx(15, rel=0.1)
    assert (rows["boosting"]["trees"], rows["linear"]["training_rows"]) == (30, 256)
    assert rows["boosting"]["mean_depth"] > 1
    assert rows["kernel"]["support_vectors"] > 0
    assert all(
        rows[name][key] > 0 for name in list(rows)[1:] for key in ("latency_ms", "size_bytes", "spread")
    )
    assert study.importance["column"][0] == "area"
    assert "usable" in repr(study)


def test_a_curved_truth_does_not():
    assert gf.fit(curved(), "y", set=QUICK).chosen != "linear"


def test_the_threads_change_nothing(study):
    alone = gf.fit(houses(), "price", set=QUICK, n_jobs=1)
    assert alone.comparison["score"].equals(study.comparison["score"])


def test_every_container_gives_the_same_study(tmp_path):
    table = houses(200).with_columns(pl.col("age").round().cast(pl.Int64))
    table.write_csv(tmp_path / "t.csv")
    first = quick_fit(table, "price")
    frame = pd.DataFrame(table.to_dict(as_series=False))
    typed = frame.astype({"garden": "category", "age": "Int64"})
    for given in (frame, typed, table.to_arrow(), table.lazy(), tmp_path / "t.csv"):
        assert quick_fit(given, "PRICE").predict(table).equals(first.predict(table))
        assert first.read(given).height == 200


def test_a_saved_study_predicts_the_same_bits_and_holds_no_rows(study, tmp_path):
    gf.save(study, tmp_path / "s.glassfit")
    table = houses()
    for copy in (gf.load(tmp_path / "s.glassfit"), pickle.loads(pickle.dumps(study))):
        assert copy.predict(table).equals(study.predict(table))
        assert (copy.verdict, copy.notes) == (study.verdict, study.notes)
        with pytest.raises(gf.InputError, match="not fitted on a file"):
            copy.test()
    with zipfile.ZipFile(tmp_path / "s.glassfit") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    for name in ("area", "price"):
        values = table[name].to_numpy()
        assert sum(v.tobytes() in content or repr(float(v)).encode() in content for v in values) < 30


def test_identifiers_constants_and_blank_targets_are_set_aside_in_one_notice():
    table = houses(200).with_columns(
        CustomerID=pl.int_range(200) * 37 + 11,
        name=pl.format("house {}", pl.int_range(200)),
        counter=pl.int_range(200),
        country=pl.lit("NZ"),
        price=pl.when(pl.int_range(200) != 7).then("price"),
    )
    with pytest.warns(gf.DataWarning) as caught:
        study = gf.fit(table, "price", model="linear")
    assert len(caught) == 1
    assert all(
        word in str(caught[0].message) for word in ("CustomerID", "'name'", "counter", "country", "row 7")
    )
    assert study.features == houses().columns[:-1]
    assert "CustomerID" in quick_fit(table, "price", use="customerid").features


def test_long_whole_numbers_get_a_note_or_stay_exact_as_categories():
    table = houses(100).with_columns(code=pl.Series([2**60, 2**60 + 1, 2**60 + 2, None] * 25))
    assert any("'code' has whole numbers too long" in note for note in quick_fit(table, "price").notes)
    levels = quick_fit(table, "price", categorical="code").input_range.filter(column="code")["levels"]
    assert levels.item() == 3


@pytest.mark.parametrize(
    "cells",
    [
        [b"a", b"b"],
        *(pytest.param(nested, marks=needs_recent_polars) for nested in ([{"a": 1}, {"a": 2}], [[1], [2]])),
    ],
)
def test_a_column_that_no_model_can_read_is_named(cells):
    table = houses(60).with_columns(odd=pl.Series(cells * 30))
    with pytest.raises(gf.InputError, match=r"'odd', row 0.*drop="):
        quick_fit(table, "price")
    assert "odd" not in quick_fit(table, "price", drop="odd").features


def test_a_keyword_for_files_is_not_ignored_in_silence():
    study = quick_fit(houses(60), "price", encoding="cp1252")
    assert any(note.startswith("encoding= has no effect") for note in study.notes)
    with pytest.warns(gf.DataWarning, match="sep= has no effect"):
        study.predict(houses(60), sep=";")


def test_a_target_garbled_by_its_encoding_is_explained(tmp_path):
    (tmp_path / "t.csv").write_bytes("площадь,цена\n1,2\n3,4\n".encode("cp1251"))
    with pytest.raises(gf.InputError, match=r"(?s)is not a column.*pass encoding"):
        gf.fit(tmp_path / "t.csv", "цена")


def test_a_system_that_does_not_tell_its_free_memory_can_fit(monkeypatch):
    monkeypatch.setattr(cross_validation, "available_memory", lambda: float("inf"))
    assert quick_fit(houses(60), "price", n_jobs=2).n_folds == 5


def test_a_clear_lead_on_too_few_groups_is_too_little_data():
    table = houses(300).with_columns(year=pl.int_range(300) // 100)
    study = quick_fit(table, "price", time="year", group="year")
    assert study.verdict == "too-little-data"
    assert "100 rows, which count as 1 " in study.reason


def test_a_counter_that_bears_on_the_target_is_kept():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"dose": np.arange(100), "b": rng.random(100), "y": 3.0 * np.arange(100)})
    assert quick_fit(table, "y").features == ["dose", "b"]


@pytest.mark.parametrize(
    ("values", "task", "positive"),
    [
        ([0, 1], "binary", 1),
        ([0.0, 1.0], "binary", 1),
        ([True, False], "binary", True),
        (["yes", "yes", "no"], "binary", "yes"),
        (["good", "good", "bad"], "binary", "bad"),
        ([0, 1, 3], "multiclass", None),
        (list(range(10)), "multiclass", None),
        ([3, 4, 5, 6, 7, 8], "regression", None),
        ([0.5, 1.5], "regression", None),
    ],
)
def test_the_task_is_inferred(values, task, positive):
    study = quick_fit(houses(120).with_columns(y=pl.Series((values * 60)[:120])), "y")
    assert (study.task, study.positive) == (task, positive)


def test_a_pandas_category_of_numbers_keeps_its_labels():
    frame = pd.DataFrame({"x": np.arange(90) / 9, "y": pd.Categorical(np.repeat([3, 5, 8], 30))})
    study = quick_fit(frame, "y")
    assert study.predict(frame)["prediction"].unique().sort().to_list() == [3, 5, 8]
    assert study.test(frame).n_rows == 18


def test_the_task_can_be_overridden():
    table = houses(120).with_columns(y=pl.Series([3, 4, 5] * 40))
    assert quick_fit(table, "y", task="classification").classes == [3, 4, 5]


def test_a_logged_target_is_scored_and_predicted_in_its_own_units():
    table = houses().with_columns((pl.col("price") / 100).exp())
    study, plain = quick_fit(table, "price", log_target=True), quick_fit(table, "price")
    assert study.comparison["score"][1] < 0.6 * plain.comparison["score"][1]
    assert study.comparison["score"][0] == plain.comparison["score"][0]
    scored = study.predict(table)
    assert scored["prediction"].to_numpy() == pytest.approx(np.exp(study.model.predict(table)))
    assert (scored["lower"] > 0).all()


def test_the_metric_decides_but_does_not_train():
    by_mae, by_rmse = (quick_fit(houses(), "price", metric=metric) for metric in ("mae", "rmse"))
    assert by_mae.comparison["score"][1] == by_rmse.metrics.filter(metric="mae")["value"].item()
    assert by_mae.comparison["objective"][1] == "squared_error"
    assert by_mae.predict(houses()).equals(by_rmse.predict(houses()))


def test_weights_count_in_the_fit_and_in_the_scores():
    noisy = pl.int_range(400) % 2 == 0
    table = houses().with_columns(
        w=pl.when(noisy).then(1e-6).otherwise(1.0), price=pl.col("price") + 500 * noisy.cast(pl.Int64)
    )
    study = quick_fit(table, "price", weight="w")
    assert "w" not in study.features
    assert study.comparison["score"][1] == pytest.approx(15, rel=0.3)  # unweighted, it would be 250


def test_training_data_is_what_the_model_was_fitted_on():
    study = quick_fit(houses().with_columns(w=pl.int_range(400) % 3), "price", weight="w", log_target=True)
    X, y, weight, rows = study.training_data()
    assert gf.replay(study.model, X, y, sample_weight=weight).height > 0
    assert X["area"].equals(houses()["area"].gather(rows))


def test_limits_rule_models_out():
    free = gf.fit(curved(), "y", set=QUICK)
    limit = 1.5 * free.comparison["size_bytes"][1]
    study = gf.fit(curved(), "y", set=QUICK, max_size=limit)
    assert study.comparison["status"].to_list()[2:] == ["ruled out"] * 3
    assert (study.chosen, saved_size(study.model) <= limit) == ("linear", True)
    assert "Kernel is ruled out" in study.choice_reason
    with pytest.raises(gf.InputError, match=r"Every model is ruled out.*over the limit of 0.001 ms"):
        quick_fit(curved(), "y", max_latency="1us")


def test_the_final_model_meets_the_size_limit_too():
    fold_size = quick_fit(curved(), "y", model="kernel", set={"gamma": 0.1}).comparison["size_bytes"][1]
    with pytest.raises(gf.InputError, match="ruled out"):
        quick_fit(curved(), "y", model="kernel", set={"gamma": 0.1}, max_size=1.05 * fold_size)


def test_a_time_limit_still_leaves_a_model():
    study = gf.fit(houses(), "price", time_limit=1e-4)
    assert study.comparison["status"].to_list() == ["worse", "best", "skipped", "skipped", "skipped"]
    assert "Boosting ran out of time" in study.choice_reason


@pytest.mark.parametrize("kind", ["polars", "pandas", "parquet"])
@pytest.mark.parametrize("target", ["price", "garden"])
def test_any_column_name_is_only_a_name(target, kind, tmp_path):
    i = pl.int_range(400)
    table = houses().with_columns(
        id=i, w=1 + i % 2, g=i // 4, day=pl.date(2024, 1, 1) + pl.duration(days=i // 8)
    )
    odd = {name: f"^{name}x.*$" for name in table.columns} | {"age": "*", "rooms": "방, [m²] <b>"}
    renamed = pl.DataFrame({odd[name]: table[name] for name in table.columns})
    if kind == "parquet":
        renamed.write_parquet(tmp_path / "t.parquet")
    renamed = {"polars": renamed, "pandas": renamed.to_pandas()}.get(kind, tmp_path / "t.parquet")
    roles = {"target": target, "weight": "w", "group": "g", "time": "day", "slice": "zone", "drop": "id"}
    plain = quick_fit(table, **roles)
    study = quick_fit(renamed, **{key: odd[name] for key, name in roles.items()})
    assert study.test(renamed).score == pytest.approx(plain.test().score)
    assert study.predict(renamed, keep=[odd["id"], "*"], explain=True).columns[:2] == [odd["id"], "*"]


def test_a_family_that_cannot_take_the_table_is_left_out_with_the_true_row():
    table = houses().with_columns(age=pl.when(pl.int_range(400) == 390).then(np.inf).otherwise("age"))
    study = quick_fit(table, "price", model="auto", set=QUICK)
    assert study.chosen == "boosting"
    assert "'age' is infinite in row 390" in study.comparison["note"][1]


def test_settings_reach_the_families_that_use_them():
    study = quick_fit(houses(), "price", model="auto", set=QUICK | {"learning_rate": 0.3})
    assert study.chosen == "linear"
    assert "unused-parameter" not in [finding.code for finding in study.findings]
    assert quick_fit(houses(), "price", set={"solver": "gd"}).model.trace_.steps.height > 5
    assert quick_fit(loans(), "outcome", set={"C": 0.5}).model.alpha_ == 2


def test_challengers_join_the_comparison_but_are_never_chosen():
    by_name = make_column_transformer((StandardScaler(), ["a", "b"]))
    study = quick_fit(
        curved(), "y", challengers={"neighbours": make_pipeline(by_name, KNeighborsRegressor())}
    )
    assert (study.chosen, study.comparison["status"][2]) == ("linear", "better")
    assert "The challenger neighbours does measurably better" in study.choice_reason


def test_a_challenger_that_cannot_read_text_or_give_probabilities_is_helped():
    for study in (
        quick_fit(houses(), "price", challengers=[LinearRegression()]),
        quick_fit(loans(), "outcome", challengers=LinearSVC()),
    ):
        assert study.comparison["score"][2] == pytest.approx(study.comparison["score"][1], rel=0.02)
        assert "one-hot" in study.comparison["note"][2]


@pytest.mark.parametrize("n_rows", [5, 12, 30])
def test_a_tiny_table_gets_a_model_and_a_warning_verdict(n_rows):
    table = houses(n_rows).select("area", "price")
    study = quick_fit(table, "price", model="auto")
    assert study.verdict == "too-little-data"
    assert study.predict(table)["upper"].is_finite().all()
    with pytest.raises(gf.InputError, match="too-little-data"):
        quick_fit(table, "price", strict=True)


def test_a_shuffled_target_and_a_leak_are_not_to_be_used():
    table = houses()
    assert quick_fit(table.with_columns(pl.col("price").shuffle(0)), "price").verdict == "do-not-use"
    assert quick_fit(table.with_columns(tax=pl.col("price") / 50), "price").verdict == "do-not-use"


def test_use_answers_the_question_whether_a_column_leaks():
    table = houses()
    noise = np.random.default_rng(0).normal(0, 0.1 * table["price"].std(), table.height)
    table = table.with_columns(Valuation=pl.col("price") + noise)
    for use, severity in (([], "warning"), (["Valuation"], "info")):
        findings = quick_fit(table, "price", use=use).findings
        assert [(f.code, f.severity) for f in findings if "leak" in f.code] == [("possible-leak", severity)]


def test_larger_tables_get_fewer_folds_and_say_so():
    study = quick_fit(houses(13_000), "price")
    assert study.n_folds == 3
    assert any("3 folds instead of 5" in note for note in study.notes)
    assert study.validation.height == 5_000


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target": "prise"}, "Did you mean 'price'"),
        ({"drop": ["areas"]}, "drop 'areas' is not a column"),
        ({"drop": "price"}, "cannot name the target"),
        ({"drop": houses(1).columns[:-1]}, "No column is left"),
        ({"model": "forest"}, "model must be"),
        ({"weight": "zone"}, "^The weight 'zone', row [0-9]+: .* is not a number"),
        ({"challengers": 3}, "must be a scikit-learn regressor"),
        ({"time": "garden"}, "is not a date"),
        ({"positive": "yes"}, "needs two classes"),
        ({"target": "garden", "positive": "maybe"}, "not a class of 'garden'"),
        ({"target": "garden", "log_target": True}, "needs numbers"),
        ({"target": "zone", "task": "binary"}, "needs two classes"),
        ({"task": "classification"}, "continuous"),
        ({"cost": "fn=5"}, "regression target"),
        ({"max_size": "big"}, "max_size must be"),
        ({"seed": -1}, "seed must be"),
        ({"set": {"alfa": 1}}, "Did you mean 'alpha'"),
        ({"set": {"alpha": -1}}, "alpha must be"),
        ({"set": {"boosting.tol": 1}}, "leaves that out"),
        ({"challengers": [LinearSVC()]}, "must be a scikit-learn regressor"),
        ({"log_taget": True}, "Did you mean 'log_target'"),
    ],
)
def test_bad_options_are_named(keywords, message):
    with pytest.raises(gf.InputError, match=message):
        quick_fit(houses(60), **{"target": "price"} | keywords)


@pytest.mark.parametrize(
    ("price", "message"),
    [
        (pl.lit(3.0), "3 in every row"),
        (pl.lit(None, pl.Float64), "missing in every row"),
        (pl.when(pl.int_range(60) == 41).then(np.inf).otherwise("price"), "infinite.* in row 41"),
        (pl.when(pl.int_range(60) == 41).then(-2.0).otherwise("price"), r"negative in row 41 \(-2\)"),
    ],
)
def test_bad_targets_are_named(price, message):
    with pytest.raises(gf.InputError, match=message):
        quick_fit(houses(60).with_columns(price=price), "price", log_target=True)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "a file's path or a frame"),
        ([{"y": 1}, 3], "Row 1 is 3"),
        ({"a": [[1], [1, 2]], "y": [1, 2]}, "'a', row 0"),
    ],
)
def test_what_is_not_a_table_is_refused(table, message):
    with pytest.raises(gf.InputError, match=message):
        gf.fit(table, "y")
