"""Every estimator learns from free text, and stays a glass box."""

import io
import pickle
import unicodedata
import zipfile

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone

import glassfit as gf
from tests.estimators.text.reviews import BAD, FILLER, GOOD, reviews

pytestmark = pytest.mark.filterwarnings("ignore:Learning from the words")

X, Y = reviews()
NEW, NEW_Y = reviews(200, seed=1)
X[7, "price"] = NEW[7, "price"] = X[8, "shop"] = NEW[8, "shop"] = None
KINDS = {
    "boosting": gf.BoostingRegressor(n_estimators=60, learning_rate=0.15),
    "terms": gf.LinearRegressor(alpha=1.0),
    "unpenalised": gf.LinearRegressor(),
    "kernel": gf.KernelRidgeRegressor(alpha=0.1),
}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return clone(KINDS[request.param]).set_params(n_jobs=1).fit(X, Y)


def quick(kind=gf.BoostingRegressor, **settings):
    return kind(**{"preset": "plain", "n_estimators": 40, "learning_rate": 0.2, "n_jobs": 1} | settings)


def saved_text(model, tmp_path):
    gf.save(model, tmp_path / "model.glassfit")
    with zipfile.ZipFile(io.BytesIO((tmp_path / "model.glassfit").read_bytes())) as archive:
        return b"".join(map(archive.read, archive.namelist())).decode("latin-1")


def test_the_words_are_learned(model):
    assert model.score(NEW, NEW_Y) > 0.85
    assert model.feature_names_in_.tolist() == X.columns


def test_a_row_is_predicted_alike_in_any_container_or_company(model):
    expected = model.predict(NEW)
    np.testing.assert_array_equal(model.predict(NEW.to_pandas().iloc[:, ::-1]), expected)
    np.testing.assert_allclose(model.predict(NEW.row(3, named=True)), expected[3], rtol=1e-12)
    assert model.predict(NEW[:0]).shape == (0,)


def test_the_column_gets_one_contribution_and_it_follows_its_words(model):
    parts = gf.explain(model, NEW[:60])
    assert parts.columns == [*X.columns, "base"]
    np.testing.assert_allclose(parts.sum_horizontal(), model.predict_raw(NEW[:60]), atol=1e-9)
    truth = [sum(map(text.count, GOOD)) - sum(map(text.count, BAD)) for text in NEW["review"][:60]]
    assert np.corrcoef(parts["review"], truth)[0, 1] > 0.9
    if hasattr(model, "feature_importances_"):
        assert model.feature_importances_.sum() == pytest.approx(1)
        assert model.feature_importances_.argsort().tolist() == [2, 1, 0]


def test_files_and_pickles_keep_it(model, tmp_path):
    gf.save(model, tmp_path / "model.glassfit")
    for loaded in (gf.load(tmp_path / "model.glassfit"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW))


def test_onnx_and_effects_refuse_it_by_name(model):
    with pytest.raises(gf.InputError, match="text in 'review'"):
        gf.to_onnx(model)
    with pytest.raises(gf.InputError, match="'review' is text"):
        gf.effects(model, NEW, "review")
    assert set(gf.effects(model, NEW[:30])["column"]) == {"price", "shop"}


def test_a_penalised_linear_model_has_a_term_for_each_word():
    model = gf.LinearRegressor(alpha=1.0).fit(X, Y)
    summary = model.summary().filter(column="review", term=pl.col("term").str.extract(r"^(review: \w+)$"))
    ranked = summary.sort("coef")["term"].str.slice(8).to_list()
    assert (set(ranked[:3]), set(ranked[-3:])) == (set(BAD), set(GOOD))
    assert len(model.coef_) == len(model.term_names_) > 1000


@pytest.mark.parametrize("preset", ["plain", "auto"])
def test_a_replay_adds_up_and_shows_the_scores_that_training_saw(preset):
    model = quick(preset=preset, n_estimators=5, early_stopping=False).fit(X, Y)
    steps = gf.replay(model, X, Y, steps=range(1, 6))
    np.testing.assert_allclose(steps["score_before"] + steps["shrunken_output"], steps["score_after"])
    np.testing.assert_array_equal(steps.filter(step=5)["score_after"], model.predict_raw(X))
    loss = (steps.filter(step=5)["pseudo_residual"] ** 2).mean()
    assert loss == pytest.approx(model.trace_.history["train_loss"][4], rel=1e-6)
    edited = X.with_columns(pl.col("review").str.replace("itchy", "itchy!"))
    with pytest.raises(gf.InputError, match="differ in 'review'"):
        gf.replay(model, edited, Y)


def test_a_linear_replay_ends_at_the_model():
    model = gf.LinearRegressor(alpha=1.0).fit(X, Y)
    last = gf.replay(model, X, Y, steps=[model.trace_.best_step], rows=range(5), h=0)
    np.testing.assert_allclose(last["prediction"], model.predict(X[:5]), atol=1e-9)


@pytest.mark.parametrize("kind", [gf.BoostingClassifier, gf.LinearClassifier, gf.SVMClassifier])
@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_classes(kind, edges):
    model = (quick(kind) if kind is gf.BoostingClassifier else kind()).fit(X, np.digitize(Y, edges))
    assert model.score(NEW, np.digitize(NEW_Y, edges)) > 0.7
    raw = model.predict_raw(NEW[:5])
    np.testing.assert_allclose(gf.explain(model, NEW[:5]).sum_horizontal(), raw.reshape(5, -1).max(axis=1))


def test_components_need_no_target():
    table = pl.concat([X[:100], reviews(100, filler=[word + "ish" for word in FILLER[:20]])[0]])
    first = gf.KernelPCA(1, kernel="linear", standardize=False).fit_transform(table.select("review"))[:, 0]
    assert abs(np.corrcoef(first, np.arange(200) < 100)[0, 1]) > 0.9


@pytest.mark.parametrize("n_copies", [1, 4])
def test_a_target_of_noise_is_not_memorised_even_from_copies(n_copies):
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.repeat(np.arange(500 // n_copies), n_copies))
    noise = rng.normal(size=500)[rows]
    model = quick()
    training = model._prepare(X[rows].with_columns(price=rng.normal(size=len(rows))), noise, None)
    assert np.corrcoef(training.values[:, -1], noise)[0, 1] < 0.15


def test_the_model_is_the_same_for_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("glassfit.engines.text.products._BLOCK_PRODUCTS", 500)
    np.testing.assert_array_equal(*(quick(n_jobs=n).fit(X, Y).predict(NEW) for n in (1, 3)))


def test_validation_rows_weights_and_constraints_go_with_it():
    weight = np.arange(500) % 3
    model = quick(monotonic_cst=[0, 1, 0], early_stopping=True).fit(X, Y, weight, X_val=NEW, y_val=NEW_Y)
    loss = np.mean((model.predict(NEW) - NEW_Y) ** 2)
    assert model.trace_.history["validation_loss"][model.trace_.best_step] == pytest.approx(loss)
    rising = model.predict(NEW[[0] * 20].with_columns(price=np.linspace(-2, 2, 20)))
    assert (np.diff(rising) >= 0).all()
    assert "review: score" in model.rules(1)


SCRIPTS = {
    "korean": (("최고예요", "훌륭한", "만족합니다"), ("별로예요", "실망했다", "최악이네"), 0xB098, " "),
    "japanese": (("素晴らしい", "満足", "おすすめ"), ("残念", "最悪", "ひどい"), 0x5100, ""),
    "chinese": (("满意", "推荐", "漂亮"), ("失望", "糟糕", "退货"), 0x5100, ""),
    "hindi": (("बढ़िया", "सुंदर", "अच्छा"), ("खराब", "बेकार", "घटिया"), 0x0915, " "),
    "accented": (("génial", "süß", "pěkný"), ("déçu", "dårlig", "kötü"), 0x00E0, " "),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_other_scripts(script):
    good, bad, first, between = SCRIPTS[script]
    filler = [chr(first + at % 13) + chr(first + at // 13) for at in range(150)]
    (table, y), (new, new_y) = (reviews(n, n, good, bad, filler, between) for n in (400, 100))
    model = gf.LinearRegressor(alpha=1.0).fit(table, y)
    assert model.score(new, new_y) > 0.8
    decomposed = pl.Series([unicodedata.normalize("NFD", text) for text in new["review"]])
    np.testing.assert_array_equal(model.predict(new.with_columns(review=decomposed)), model.predict(new))


def test_it_says_what_it_decided_and_text_features_settles_it():
    with pytest.warns(gf.DataWarning, match="words of 'review', as free text; see text_features"):
        model = quick().fit(X, Y)
    assert {"terms of review", "text penalty"} <= {choice.name for choice in model.trace_.choices}
    for settled in ("review", [0], [True, False, False]):
        np.testing.assert_array_equal(quick(text_features=settled).fit(X, Y).predict(X), model.predict(X))
    labels = quick(categorical_features=["review"]).fit(X, Y)
    assert not labels.schema_.text
    assert quick(text_features=[]).fit(X, Y).schema_ == labels.schema_
    assert quick(text_features=["shop"]).fit(X, Y).schema_.text_positions == [2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text_features": ["price"]}, "'price', which holds numbers"),
        ({"text_features": ["reveiw"]}, "not a column. Did you mean 'review'"),
        ({"text_features": 3}, "text_features must be"),
        ({"text_features": ["review"], "categorical_features": [0]}, "in both"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(gf.InputError, match=message):
        quick(**settings).fit(X, Y)


@pytest.mark.parametrize("kind", ["boosting", "terms"])
@pytest.mark.filterwarnings("ignore:Reading 'token'")
def test_a_file_holds_nothing_that_fewer_than_three_rows_share(kind, tmp_path):
    texts = X["review"].to_list()
    texts[0], texts[1], texts[2] = "zyxxyq told me", "zyxxyq told me ", None
    tokens = [f"{code:032x}" for code in np.random.default_rng(0).integers(2**62, size=500).tolist()]
    model = clone(KINDS[kind]).fit(X.with_columns(review=pl.Series(texts), token=pl.Series(tokens)), Y)
    content = saved_text(model, tmp_path)
    assert "superb" in content
    assert not any(secret in content for secret in ("zyx", texts[3], tokens[3]))


@pytest.mark.parametrize("cells", [[None] * 40, [""] * 40, ["one"] * 40, [f"only{n}" for n in range(40)]])
@pytest.mark.parametrize("estimator", [quick(), gf.LinearRegressor(alpha=1.0), gf.KernelPCA(1)])
@pytest.mark.filterwarnings("ignore::glassfit.DataWarning")
def test_text_with_nothing_to_learn(cells, estimator):
    table = pl.DataFrame({"note": pl.Series(cells, dtype=pl.String), "x": np.arange(40.0)})
    model = clone(estimator).set_params(text_features=["note"]).fit(table, np.arange(40.0))
    assert np.isfinite(model.predict_raw(table.with_columns(note=pl.lit("new words")))).all()


def test_only_the_start_of_a_huge_cell_is_read():
    model, start = gf.LinearRegressor(alpha=1.0).fit(X, Y), "superb " * 20_000
    huge = NEW[[0, 0]].with_columns(review=pl.Series([start + "awful " * 2_000_000, start]))
    assert np.ptp(model.predict(huge)) == 0
    texts = pl.Series([huge["review"][0], "", "NA", *X["review"][3:]])
    with pytest.warns(gf.DataWarning, match="read as a missing value"):
        assert model.fit(X.with_columns(review=texts), Y).score(NEW, NEW_Y) > 0.85


def test_diagnose_refits_on_the_words():
    model = quick().fit(X, Y)
    codes = {finding.code for finding in gf.diagnose(model, X, Y)}
    assert not codes & {"no-better-than-baseline", "duplicate-rows", "target-leak"}


def test_a_warm_start_keeps_the_terms():
    model = quick(n_estimators=3, warm_start=True).fit(X, Y).set_params(n_estimators=6).fit(X, Y)
    np.testing.assert_array_equal(model.predict(NEW), quick(n_estimators=6).fit(X, Y).predict(NEW))
    vocabulary = model.schema_.text[0].vocabulary
    model.set_params(n_estimators=8).fit(NEW, NEW_Y)
    assert model.schema_.text[0].vocabulary is vocabulary
    np.testing.assert_array_equal(gf.replay(model, NEW, NEW_Y, steps=[8])["score_after"], model.predict(NEW))


def test_a_learned_metric_gives_the_column_one_share():
    shares = gf.KernelRidgeRegressor(learn_metric=True, n_jobs=1).fit(X[:200], Y[:200]).feature_importances_
    assert (len(shares), shares.argmax(), shares.sum()) == (3, 0, pytest.approx(1))


def test_a_lasso_keeps_the_words_that_matter():
    model = gf.LinearRegressor(30.0, l1_ratio=1).fit(X, Y)
    kept = " ".join(np.array(model.term_names_)[model.coef_ != 0])
    assert all(word[1:4] in kept for word in (*GOOD, *BAD))
    assert np.count_nonzero(model.coef_) < 100
