"""A new loss and a new family each need only their own definition: nothing in the source knows of these."""

import pickle
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.cli.main import run
from glassfit.estimators.families import FAMILIES, Family
from glassfit.estimators.predictors import Regressor
from glassfit.losses.regression import REGRESSION_LOSSES, regression_loss
from glassfit.runtime.storable import NAME_BY_TYPE, TYPE_BY_NAME, storable
from glassfit.trace.record import Trace


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Also takes back whatever a test registers."""
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-3, 3, (2, 400))
    y = 5 * np.sin(2 * a) + rng.normal(0, 0.3, 400)
    y[7] = 20
    monkeypatch.chdir(tmp_path)
    frame = pl.DataFrame({"a": a, "b": b, "y": y})
    frame.write_csv("table.csv")
    yield frame
    FAMILIES.pop("neighbours", None)
    REGRESSION_LOSSES.pop("log_cosh", None)
    for kind in [kind for kind in NAME_BY_TYPE if kind.__module__ == __name__]:
        TYPE_BY_NAME.pop(NAME_BY_TYPE.pop(kind))


def add_loss():
    @regression_loss
    @dataclass(frozen=True)
    class LogCosh(gf.losses.Loss):
        name = "log_cosh"

        def value(self, y, raw):
            return np.logaddexp(raw - y, y - raw) - np.log(2)

        def gradient(self, y, raw):
            return np.tanh(raw - y)

        @property
        def _metric(self):
            return self

    return LogCosh


def test_a_new_loss_passes_through_a_study(table, tmp_path):
    kind = add_loss()
    assert run(["fit", "table.csv", "-t", "y", "--model", "boosting", "--set", "loss=log_cosh"]) == 0
    study = gf.load("table.glassfit")
    assert study.verdict in ("usable", "caution")
    assert study.model.trace_.details["loss"] == kind()
    assert study.comparison["objective"].to_list() == [None, "log_cosh"]
    assert "log_cosh" in (tmp_path / "table.html").read_text("utf-8")

    X, y, _, _ = study.training_data()
    first = gf.replay(study.model, X, y, steps=[1])
    np.testing.assert_allclose(first["pseudo_residual"], np.tanh(y - first["score_before"]), atol=1e-12)
    assert pickle.loads(pickle.dumps(study)).predict(table).equals(study.predict(table))


def test_the_checks_judge_a_model_by_its_new_loss(table):
    loss = add_loss()()
    model = gf.BoostingRegressor(loss="log_cosh", n_estimators=50).fit(table["a", "b"], table["y"])
    new, y = table["a", "b"][:200], table["y"].to_numpy()[200:]
    [finding] = [each for each in gf.diagnose(model, new, y) if each.code == "no-better-than-baseline"]
    assert "log cosh" in finding.message
    assert finding.evidence["loss"] == pytest.approx(loss.value(y, model.predict(new)).mean())
    assert finding.evidence["baseline_loss"] == pytest.approx(loss.value(y, loss.best_constant(y)).mean())


def test_a_cluster_refuses_a_new_loss_by_name(table):
    add_loss()
    with pytest.raises(gf.InputError, match="loss='log_cosh' is not available on a cluster"):
        gf.dask.fit(gf.BoostingRegressor(loss="log_cosh"), table, "y")


class NeighboursFamily(Family):
    def default_estimator(self, task, n_rows):
        return Neighbours()

    def note(self, estimator, n_rows):
        return f"the median of {estimator.n_neighbors} rows"


class Neighbours(Regressor):
    """The median target of the rows that are nearest in the first column."""

    _family = NeighboursFamily("neighbours")

    def __init__(self, n_neighbors=5, n_jobs=None):
        self._keep_parameters(locals())

    def _train(self, training):
        model = training.values[:, 0].copy(), training.target
        loss = np.mean((self._medians(model, model[0]) - training.target) ** 2)
        history = {"step": np.array([0]), "train_loss": np.array([loss])}
        return model, Trace("nearest neighbours", history, 0, "solved", "There is nothing to fit.")

    def _medians(self, model, x):
        return np.median(model[1][np.abs(x[:, None] - model[0]).argsort()[:, : self.n_neighbors]], axis=1)

    def predict_raw(self, X):
        return self._medians(self.model_, self._encode(X)[:, 0])


def test_a_new_family_passes_through_a_study(table, tmp_path):
    FAMILIES["neighbours"] = Neighbours._family
    storable("Neighbours")(Neighbours)
    assert run(["fit", "table.csv", "-t", "y", "--model", "neighbours", "--set", "n_neighbors=7"]) == 0
    assert run(["test", "table.glassfit"]) == 0
    study = gf.load("table.glassfit")
    assert (study.chosen, study.model.n_neighbors) == ("neighbours", 7)
    assert "The neighbours model is the median of 7 rows." in study.notes
    assert "dominant-rows" in [finding.code for finding in study.findings]
    assert study.importance["column"][0] == "a"
    assert np.median(np.abs(study.predict(table)["prediction"] - table["y"])) < 0.4
    assert "nearest neighbours" in (tmp_path / "table.html").read_text("utf-8")


def test_a_new_family_joins_the_comparison_and_is_refused_what_it_cannot_do(table):
    FAMILIES["neighbours"] = Neighbours._family
    study = gf.fit(table, "y", metric="mae", set={"n_estimators": 3, "kernel.alpha": 1e3})
    assert study.comparison["model"].to_list()[:5] == [
        "baseline",
        "linear",
        "boosting",
        "kernel",
        "neighbours",
    ]
    assert study.chosen == "neighbours"
    X, y, _, _ = study.training_data()
    for attempt in (
        lambda: gf.save(study, "study.glassfit"),
        lambda: gf.replay(study.model, X, y),
        lambda: gf.explain(study.model, X),
        lambda: gf.to_onnx(study),
        lambda: gf.dask.fit(Neighbours(), X, y),
    ):
        with pytest.raises(gf.InputError, match="Neighbours"):
            attempt()
