import json

import numpy as np
import onnx
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import glassfit as gf
from glassfit.cli.main import run as glassfit
from glassfit.export import graph as exporting
from glassfit.kernels import RBF, Laplacian, Linear, Matern, Polynomial
from glassfit.study.postprocess.calibration import Calibration
from tests.export.runtime import TARGETS, assert_agrees, feed, run, session_of, strange_rows, table

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning", "ignore::glassfit.FitWarning")
TOLERANCES = {"Linear": 1e-9, "Boosting": 1e-9, "KernelRidge": 1e-4, "SVM": 1e-4}


def estimator(family, target, **settings):
    return getattr(gf, family + ("Regressor" if target == "number" else "Classifier"))(**settings)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", TOLERANCES)
def test_a_model_of_a_table_agrees_on_unseen_categories_and_gaps(family, target):
    X, score = table()
    model = estimator(family, target).fit(X, TARGETS[target](score))
    assert [port.name for port in gf.to_onnx(model).graph.input] == X.columns
    assert_agrees(model, strange_rows(), TOLERANCES[family])


@pytest.mark.parametrize("family", TOLERANCES)
@pytest.mark.parametrize("categorical", [None, [2]])
def test_a_model_of_an_array_takes_one_matrix(family, categorical):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(300, 2)), rng.choice([0.5, 3, -7, np.nan], 300)])
    model = estimator(family, "number", categorical_features=categorical).fit(X, X[:, 0] + (X[:, 2] == 3))
    assert exporting.describe(gf.to_onnx(model))["inputs"] == [
        {"name": "X", "type": "double", "shape": ["rows", 3]}
    ]
    X[:5, 0], X[5:10, 2] = np.nan, 99
    for rows in (X, X[:1]):
        assert_agrees(model, rows, TOLERANCES[family])


@pytest.mark.parametrize("family", ["Linear", "Boosting", "KernelRidge"])
def test_text_alone_and_a_constant_target(family):
    X, score = table(100)
    assert_agrees(
        estimator(family, "number").fit(X["shop", "city"], score), strange_rows(), TOLERANCES[family]
    )
    assert_agrees(estimator(family, "number").fit(X, 0 * score + 3), strange_rows(), TOLERANCES[family])


@pytest.mark.parametrize(
    "kernel",
    [
        Linear(),
        Polynomial(3, 0.1),
        Laplacian(),
        Matern(0.5),
        Matern(1.5),
        Matern(2.5),
        2 * RBF() * Linear() + RBF(0.3),
    ],
    ids=repr,
)
def test_each_kernel(kernel):
    X, score = table(150)
    assert_agrees(gf.KernelRidgeRegressor(kernel).fit(X, score), strange_rows(), 1e-4)


@pytest.mark.parametrize("target", ["two classes", "four classes"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_an_svms_calibrated_probabilities(target, kernel):
    X, score = table()
    assert_agrees(
        gf.SVMClassifier(kernel, probability=True).fit(X, TARGETS[target](score)), strange_rows(), 1e-4
    )


def test_a_perceptron_and_the_mean_of_a_gaussian_process():
    X, score = table(150)
    assert_agrees(gf.KernelPerceptron().fit(X, TARGETS["four classes"](score)), strange_rows(), 1e-4)
    assert_agrees(gf.GaussianProcessRegressor().fit(X, score), strange_rows(), 1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_a_learned_metric(target):
    X, score = table(200)
    model = estimator("KernelRidge", target, learn_metric=True).fit(X, TARGETS[target](score))
    for rows in (X, strange_rows(), X.with_columns(a=pl.col("a") * 1e200)):
        assert_agrees(model, rows, 1e-7)


def test_a_low_rank_kernel_model_far_from_the_origin():
    x = np.linspace(0, 20, 400)[:, None]
    model = gf.KernelRidgeRegressor(gamma=1.0, n_centers=40, standardize=False).fit(
        x + 1.7e9, np.sin(x[:, 0])
    )
    assert_agrees(model, x + 1.7e9 + 0.01, 1e-4)


@pytest.mark.parametrize("labels", [[False, True], [1.0, 4.0], ["나", "b"]], ids=str)
def test_labels_keep_their_type(labels):
    X, score = table(100)
    model = gf.LinearClassifier().fit(X, np.array(labels)[(score > 0) * 1])
    assert {type(label) for label in run(model, X)["prediction"].tolist()} == {type(labels[0])}
    assert json.loads({p.key: p.value for p in gf.to_onnx(model).metadata_props}["classes"]) == sorted(labels)


def test_gaps_in_text_may_be_empty_or_pythons_own_unless_they_are_categories():
    X = pl.DataFrame({"kind": ["None", "a", None] * 20})
    session = session_of(gf.to_onnx(gf.LinearRegressor().fit(X, [1.0, 2.0, 5.0] * 20)))
    [predicted] = session.run(None, {"kind": np.array(["None", "a", "", np.nan], object)})
    np.testing.assert_allclose(predicted, [1, 2, 5, 5])


def test_numbers_declared_as_categories_arrive_as_text():
    X = pl.DataFrame({"zip": [10.0, 20.0, 30.5] * 20})
    model = gf.LinearRegressor(categorical_features=["zip"]).fit(X, [5.0, 1.0, 3.0] * 20)
    [predicted] = session_of(gf.to_onnx(model)).run(None, {"zip": np.array(["10", "20.0", "30.5"], object)})
    np.testing.assert_allclose(predicted, [5, 1, 3])


def test_columns_may_have_the_names_of_the_graphs_own_values():
    X, score = table(100)
    X = X.rename({"a": "prediction", "shop": "constant_0", "city": "Unsqueeze_0"})
    model = gf.LinearRegressor().fit(X, score)
    np.testing.assert_allclose(run(model, X)["prediction_"], model.predict(X))


def test_what_cannot_be_exported_is_refused_by_name():
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60.0)

    def my_kernel(A, B):
        return A @ B.T

    refused = {
        "my_kernel": gf.KernelRidgeRegressor(RBF() + my_kernel).fit(X, y),
        "precomputed": gf.KernelRidgeRegressor("precomputed").fit(X @ X.T, y),
        "Matern.*Bessel": gf.KernelRidgeRegressor(Matern(1.0)).fit(X, y),
        "base_margin": gf.BoostingRegressor(preset="plain", n_estimators=2).fit(X, y, base_margin=y / 2),
        "KernelPCA": gf.KernelPCA().fit(X),
        "Ridge": Ridge().fit(X, y),
        "column 0 has an empty name": gf.LinearRegressor().fit(pl.DataFrame({"": y}), y),
    }
    for name, model in refused.items():
        with pytest.raises(gf.InputError, match=name):
            gf.to_onnx(model)
    with pytest.raises(NotFittedError):
        gf.to_onnx(gf.LinearRegressor())


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    with pytest.raises(gf.InputError, match=r"glassfit\[onnx\]"):
        gf.to_onnx(None)


@pytest.mark.parametrize("log_target", [False, True])
def test_a_study_of_numbers_brings_its_transform_and_intervals(log_target):
    X, score = table(800)
    study = gf.fit(X.with_columns(y=np.exp(score / 3)), target="y", model="linear", log_target=log_target)
    outputs, expected = run(study, strange_rows()), study.predict(strange_rows())
    assert list(outputs) == ["prediction", "lower", "upper"]
    for name, values in outputs.items():
        np.testing.assert_allclose(values, expected[name], rtol=0, atol=1e-9)


def test_a_study_of_classes_brings_its_calibration_and_policy():
    X, score = table(800)
    X = X.with_columns(y=TARGETS["two classes"](score))
    study = gf.fit(X, target="y", model="linear", cost={"fn": 5, "fp": 1}, review_cost=0.5)
    study.calibration = Calibration(0.6, np.array([0.2, -0.1]))
    outputs, expected = run(study, strange_rows()), study.predict(strange_rows())
    np.testing.assert_allclose(outputs["probabilities"], expected["p_no", "p_yes"], rtol=0, atol=1e-9)
    assert outputs["prediction"].tolist() == expected["prediction"].to_list()
    assert outputs["review"].tolist() == ["review" in (flags or "") for flags in expected["flags"]]
    assert outputs["review"].any()
    assert (outputs["prediction"] != study.model.predict(strange_rows())).any()


def test_the_command_writes_the_graph_and_never_over_the_model(tmp_path, capsys):
    X, score = table(100)
    model, saved = gf.LinearRegressor().fit(X, score), str(tmp_path / "m.glassfit")
    gf.save(model, saved)
    assert glassfit(["export", saved, "--json"]) == 0
    assert [port["name"] for port in json.loads(capsys.readouterr().out)["inputs"]] == X.columns
    session = session_of(onnx.load(tmp_path / "m.onnx"))
    np.testing.assert_allclose(session.run(None, feed(session, X))[0], model.predict(X))

    assert glassfit(["export", saved, "-o", str(tmp_path / "other.onnx")]) == 0
    assert "guards stay behind" in capsys.readouterr().err
    assert glassfit(["export", saved, "-o", saved]) == glassfit(["export", str(tmp_path / "absent")]) == 2
    assert gf.load(saved).predict(X).tolist() == model.predict(X).tolist()


def test_small_numbers_as_categories_are_known_in_the_spelling_of_polars():
    X = pl.DataFrame({"rate": [1e-7, 1e-5, 0.1, 1e21] * 10})
    model = gf.LinearRegressor(categorical_features=["rate"]).fit(X, np.arange(40) % 4)
    np.testing.assert_allclose(run(model, X)["prediction"], np.arange(40) % 4, atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "tweedie", "exposure": "years"},
        {"quantiles": [0.1, 0.5, 0.9], "exposure": "years"},
        {"quantiles": 0.8, "log_target": True},
    ],
    ids=str,
)
def test_a_study_brings_its_exposure_and_its_calibrated_quantiles(options):
    X, score = table()
    X = X.with_columns(years=np.random.default_rng(0).uniform(0.2, 1, len(X)))
    known = X.with_columns(y=X["years"] * np.exp(score / 3))
    study = gf.fit(known, "y", model="boosting", set={"n_estimators": 10}, folds=2, **options)
    outputs, expected = run(study, X), study.predict(X).drop("flags")
    assert list(outputs) == expected.columns
    for name, values in outputs.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-9)
