"""The blend, from its weights to everything that a study does with its model."""

import json
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyRegressor

import glassfit as gf
from glassfit.cli.main import run
from glassfit.estimators.task import REGRESSION
from glassfit.report.page import study_sections
from glassfit.study.data.target import Transform
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.selection import blending
from glassfit.study.selection.candidates import Candidate
from glassfit.tables.metadata import RowMetadata
from tests.study.samples import houses, loans, quick_fit

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning", "ignore::glassfit.FitWarning")
TREES = {
    "n_estimators": 60,
    "preset": "plain",
    "max_leaf_nodes": 10,
    "min_samples_leaf": 5,
    "learning_rate": 0.2,
}


def table(n=400, seed=0):
    """A slope, a smooth ridge and a zigzag: something for each family."""
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.uniform(-1, 1, (4, n))
    c = np.floor(16 * c)
    score = a + d + 0.6 * np.sin(3 * (a + b)) + 0.8 * (c % 3 == 0) + 0.15 * rng.normal(size=n)
    columns = {"a": a, "b": b, "c": c, "d": d, "zone": rng.choice(["east", "west"], n)}
    return pl.DataFrame(columns | {"score": score, "years": rng.uniform(1, 3, n)})


def fit(rows, **keywords):
    return quick_fit(rows, "score", **{"model": "blend", "folds": 2, "set": TREES} | keywords)


score = pl.col("score")
CASES = {
    "number": (score, {}),
    "logarithm": (score.exp(), {"log_target": True}),
    "rate": (score * pl.col("years"), {"exposure": "years"}),
    "counts": ((score.exp() * pl.col("years")).round(), {"loss": "poisson", "exposure": "years"}),
    "quantiles": (score + 3 * pl.col("a"), {"quantiles": [0.4, 0.5, 0.6]}),
    "two classes": (score > 0.3, {"cost": {"fn": 4, "fp": 1}}),
    "three classes": (pl.format("{} {}", score > 0, score > 0.9), {}),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    target, keywords = CASES[request.param]
    rows = table().with_columns(score=target)
    return fit(rows, **keywords), rows


@pytest.fixture(scope="module")
def study():
    return fit(table())


def test_the_raw_score_and_the_contributions_are_the_members_weighted_sums(case):
    blend, X = case[0].model, case[1][:6]
    assert len(blend.weights_) > 1
    assert sum(blend.weights_.values()) == pytest.approx(1)
    members = [(blend.weights_[name], member) for name, member in blend.named_estimators_.items()]
    method = "predict" if case[0].quantiles else "predict_raw"
    raw = sum(weight * getattr(member, method)(X) for weight, member in members)
    np.testing.assert_allclose(blend.predict_raw(X), raw, atol=1e-12)
    which = (
        {"label": blend.classes_[-1]} if case[0].classes else {"quantile": 0.6} if case[0].quantiles else {}
    )
    parts = gf.explain(blend, X, **which).to_numpy()
    expected = sum(weight * gf.explain(member, X, **which).to_numpy() for weight, member in members)
    np.testing.assert_allclose(parts, expected, atol=1e-12)
    np.testing.assert_allclose(parts.sum(axis=1), raw.reshape(6, -1)[:, -1], atol=1e-9)


def test_the_weights_are_sought_on_the_scale_that_the_model_uses(case):
    study, rows = case
    blend, target, X = study.model, study._design.target, rows[:20]

    def predicted(model):
        return target.transform.inverse(target.task.predict(model, X))

    members = [SimpleNamespace(model=each, predicted=predicted(each)) for each in blend.estimators_]
    mixer = blending._Mixer(members, SimpleNamespace(task=target.task, target=target))
    shares = tuple(round(20 * weight) for weight in blend.weights_.values())
    np.testing.assert_allclose(mixer.mixed(shares, mixer.raw), predicted(blend), atol=1e-9)


def test_a_file_a_pickle_one_row_and_onnx_predict_the_same(case, tmp_path):
    study, X = case[0], case[1][:30]
    expected = study.predict(X)
    gf.save(study, tmp_path / "blend.glassfit")
    for copy in (gf.load(tmp_path / "blend.glassfit"), pickle.loads(pickle.dumps(study))):
        assert copy.predict(X).equals(expected)
    numbers = [name for name, kind in expected.schema.items() if kind == pl.Float64]
    np.testing.assert_allclose(study.predict(X.row(0, named=True))[numbers], expected[numbers][:1], atol=1e-9)
    outputs = pytest.importorskip("tests.export.runtime").run(study, X)
    found = (
        outputs["probabilities"] if study.classes else np.column_stack([outputs[name] for name in numbers])
    )
    np.testing.assert_allclose(found, expected[numbers], atol=1e-6)


def test_reasons_effects_and_the_report(case):
    study, rows = case
    assert study.predict(rows[:3], explain=True)["reason_1"].null_count() == 0
    assert gf.effects(study, rows[:60], "a")["effect"].std() > 0
    blocks = {block.anchor for section in study_sections(study) for block in section.blocks}
    assert {"weights", "contributions", "replay", "curve"} <= blocks
    assert ("metric" in blocks) == ("kernel" in study.model.weights_)


def test_it_beats_its_members_on_new_rows_and_its_intervals_hold(study):
    new = table(2000, seed=1)
    errors = [np.mean((each.predict(new) - new["score"].to_numpy()) ** 2) for each in study.model.estimators_]
    scored = study.predict(new)
    assert ((scored["prediction"] - new["score"]) ** 2).mean() < min(errors)
    assert 0.85 < new["score"].is_between(scored["lower"], scored["upper"]).mean() < 0.98
    assert study.comparison["model"].to_list() == ["baseline", "linear", "boosting", "kernel", "blend"]
    assert f"{study.model.weights_['kernel']:.0%} kernel" in study.choice_reason


def test_choosing_the_weights_does_not_flatter_the_score(monkeypatch):
    """Three members are pure noise about a constant target, so the truth is known for any weights."""
    monkeypatch.setattr(blending, "_STEPS", (4,))
    problem = SimpleNamespace(task=REGRESSION, target=SimpleNamespace(transform=Transform()))
    model, rng, reported, flattered, true = (
        SimpleNamespace(_link="identity"),
        np.random.default_rng(0),
        [],
        [],
        [],
    )
    for _ in range(300):
        held = HeldOut(np.arange(15), RowMetadata(rng.normal(size=15)), np.arange(15) % 5)
        mixer = blending._Mixer(
            [SimpleNamespace(model=model, predicted=p) for p in rng.normal(size=(3, 15))], problem
        )
        search = blending._WeightSearch(mixer, held, METRICS["mse"])
        shares = search.best(range(3))
        reported.append(METRICS["mse"].score(held, search.held_out_predictions(range(3))))
        flattered.append(METRICS["mse"].score(held, mixer.mixed(shares, mixer.raw)))
        true.append(1 + np.sum((np.array(shares) / 20) ** 2))
    assert np.mean(flattered) < np.mean(true) - 0.15
    assert np.mean(reported) == pytest.approx(np.mean(true), abs=0.08)


def test_auto_takes_it_only_when_measurably_better_and_it_costs_no_fit_in_the_folds(monkeypatch):
    fits, original = [], Candidate.fit
    monkeypatch.setattr(Candidate, "fit", lambda self, *rest: fits.append(self.name) or original(self, *rest))
    plain = quick_fit(houses(150), "price", model="auto", folds=2, set={"n_estimators": 100})
    assert (plain.chosen, "blend" in plain.tied, "blend" in fits) == ("linear", False, False)
    assert plain.comparison.filter(model="blend")["status"].item() in ("tied", "worse", "skipped")
    # Only the kernel can follow the ridge, and it has no indicator for most of the shops.
    rng = np.random.default_rng(0)
    X, shop = rng.uniform(-1, 1, (1500, 3)), rng.integers(0, 150, 1500)
    rows = pl.DataFrame(X).with_columns(
        shop=pl.Series([f"shop {k}" for k in shop]), score=np.sin(5 * X.sum(axis=1)) + 0.7 * (-1) ** shop
    )
    mixed = fit(rows, model="auto", folds=5, set={"n_estimators": 5})
    assert (mixed.chosen, mixed.tied) == ("blend", [])


def test_a_limit_leaves_a_member_out(study):
    sizes = dict(study.comparison.select("model", "size_bytes").rows())
    limit = 1.1 * sizes["blend"]  # the fold's blend is within it, and the final one is not
    smaller = fit(table(), max_size=limit)
    assert set(smaller.model.weights_) != set(study.model.weights_)
    assert Candidate("blend", None).size(smaller.model) <= limit
    with pytest.raises(gf.InputError, match=r"blend: .* ms a row is over the limit"):
        fit(table(100), max_latency=1e-6)


def test_a_loaded_study_refits_its_members_at_the_same_weights(study, tmp_path):
    gf.save(study, tmp_path / "blend.glassfit")
    loaded = gf.load(tmp_path / "blend.glassfit")
    loaded.test(table(), refit=True)
    assert loaded.model.weights_ == pytest.approx(study.model.weights_)
    assert {member.trace_.n_rows for member in loaded.model.estimators_} == {400}


def test_its_own_fit_gives_a_kernel_the_rates():
    rows = table(150).with_columns(total=score * pl.col("years"))
    X, weight = rows.select("a", "b"), np.arange(150) % 3
    blend = blending.BlendRegressor([("kernel", gf.KernelRidgeRegressor())])
    found = clone(blend).fit(X, rows["total"], weight, exposure=rows["years"])
    years = rows["years"].to_numpy()
    alone = gf.KernelRidgeRegressor().fit(
        X, rows["score"], weight * years / np.average(years, weights=weight)
    )
    np.testing.assert_allclose(found.predict(X, exposure=years), alone.predict(X) * years, atol=1e-9)


def test_members_read_text_in_their_own_ways():
    rows, rng = table(300), np.random.default_rng(0)
    words = [" ".join(rng.choice([f"word{k}" for k in range(40)], 8)) for _ in range(300)]
    rows = rows.with_columns(note=pl.Series(words)).with_columns(
        score=score + pl.col("note").str.contains("word7 ")
    )
    study = fit(rows, text="note")
    blend, X = study.model, rows[:4]
    assert {"linear", "kernel"} <= blend.weights_.keys()
    raw = sum(blend.weights_[name] * member.predict(X) for name, member in blend.named_estimators_.items())
    np.testing.assert_allclose(gf.explain(blend, X).sum_horizontal(), raw, atol=1e-6)
    assert study.predict(X.row(0, named=True), explain=True)["prediction"].item() == pytest.approx(raw[0])
    assert study.predict(X.row(0, named=True))["prediction"].item() == pytest.approx(raw[0])
    assert len(blend.feature_importances_) == len(study.features)
    assert "words" in [section.anchor for section in study_sections(study)]


def test_trace_reaches_each_member(tmp_path, capsys):
    table().write_csv(source := tmp_path / "rows.csv")
    study = fit(source, output=(path := str(tmp_path / "blend.glassfit")))

    def traced(*flags):
        assert run(["trace", path, *flags, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert traced()["weights"] == study.model.weights_
    assert traced("--member", "kernel") == traced()["members"]["kernel"]
    assert list(traced("--member", "kernel")["feature_importances"]) == study.features
    assert traced("--steps", "1", "--rows", "0-9")["model"] == "BoostingRegressor"
    assert run(["trace", path]) == 0
    assert "kernel, with weight" in capsys.readouterr().out
    assert run(["trace", path, "--member", "svm"]) == 2
    assert "its members are" in capsys.readouterr().err


def test_what_cannot_be_blended_is_refused_by_name(study):
    with pytest.raises(gf.InputError, match="Replay a member"):
        gf.replay(study.model, *study.training_data()[:2])
    with pytest.raises(gf.InputError, match="has no blend"):
        gf.compare(table(60), "score", model="blend")
    with pytest.raises(gf.InputError, match="A challenger is called 'blend'"):
        fit(table(60), challengers={"blend": DummyRegressor()})
    with pytest.raises(gf.InputError, match="weights add up to 1"):
        replace(study.model.model_, weights=2 * study.model.model_.weights)
    fixed = quick_fit(loans(150), "outcome", model="blend", folds=2, set=TREES | {"kernel.gamma": 0.1})
    assert "kernel" not in fixed.model.weights_
