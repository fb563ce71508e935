"""The checks on real fits, through `gf.diagnose`."""

import re
import warnings

import numpy as np
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import glassfit as gf
from glassfit.inspection.checks.findings import Findings
from glassfit.inspection.diagnose import CHECKS, examine
from glassfit.storage.archive import saved_size
from glassfit.study.evaluation.verdict import judge
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


def table(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pl.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n), "shop": rng.choice(list("pqr"), n)})
    return X, X["a"].to_numpy(), X["b"].to_numpy(), rng.normal(size=n)


def found(model, X, y):
    return {finding.code: finding for finding in gf.diagnose(model.fit(X, y), X, y)}


@pytest.mark.parametrize("family", ["Linear", "Boosting", "KernelRidge"])
def test_a_sound_model_on_clean_data_is_usable_and_nothing_is_printed(family, capsys):
    X, a, b, noise = table()
    for task, y in (("Regressor", a + b + noise), ("Classifier", np.where(a + b + noise > 0, "yes", "no"))):
        settings = {"n_estimators": 60, "learning_rate": 0.1, "max_depth": 2} if family == "Boosting" else {}
        model = getattr(gf, family + task)(**settings).fit(X, y)
        with warnings.catch_warnings(action="error"):
            findings = gf.diagnose(model, X, y)
        assert isinstance(findings, list)
        assert findings == []
        assert ("poor-calibration" in findings.not_run) == (task == "Regressor")
    assert capsys.readouterr() == ("", "")


def test_training_rows_do_not_flatter_a_model_that_memorised_noise():
    X, _, _, noise = table()
    model = gf.BoostingRegressor(preset="plain", n_estimators=60, learning_rate=0.5, min_samples_leaf=1)
    findings = found(model, X, noise)
    assert model.score(X, noise) > 0.9
    assert {"no-better-than-baseline", "overfitting"} <= findings.keys()


def test_new_rows_are_scored_by_the_model_itself_with_a_curve_of_its_stages():
    (X, a, _, noise), (X_new, a_new, _, noise_new) = table(), table(seed=1)
    model = gf.BoostingRegressor(preset="plain", n_estimators=80, learning_rate=0.3, min_samples_leaf=2)
    findings = gf.diagnose(model.fit(X, 2 * a + noise), X_new, 2 * a_new + noise_new)
    evidence = next(finding.evidence for finding in findings if finding.code == "overfitting")
    assert evidence["best_step"] < 20 < evidence["kept_step"]
    assert evidence["validation_loss"] == pytest.approx(
        np.mean((model.predict(X_new) - 2 * a_new - noise_new) ** 2)
    )
    assert "unstable-seeds" in findings.not_run


def test_underfitting_for_want_of_capacity():
    X, a, b, noise = table()
    for model, y in (
        (gf.LinearRegressor(), a**2 + noise / 3),
        (gf.LinearRegressor(alpha=1e4), a + b + noise / 3),
    ):
        evidence = found(model, X, y)["underfitting"].evidence
        assert evidence["cause"] == "capacity"
        assert evidence["tiny_ratio"] > 0.2


def test_underfitting_for_want_of_signal():
    X, a, _, noise = table(3000)
    model = gf.BoostingRegressor(preset="plain", n_estimators=20, min_samples_leaf=500)
    evidence = found(model, X, 0.2 * a + noise)["underfitting"].evidence
    assert evidence["cause"] == "signal"
    assert evidence["tiny_ratio"] < 0.2


def test_a_correct_model_of_a_weak_signal_draws_no_warning():
    X, a, _, _ = table(4000)
    y = np.random.default_rng(1).random(len(a)) < 1 / (1 + np.exp(3.1 - 0.6 * a))  # 5% positives
    findings = found(gf.LinearClassifier(), X, y)
    assert findings["underfitting"].evidence["cause"] == "signal"
    assert judge(list(findings.values()))[0] == "usable"


def test_underfitting_from_a_wrong_loss():
    class Shifted(gf.losses.Loss):
        def value(self, y, raw):
            return (raw - y - 2) ** 2 / 2

        def gradient(self, y, raw):
            return raw - y - 2

    X, a, b, noise = table()
    model = gf.BoostingRegressor(preset="plain", loss=Shifted(), n_estimators=40)
    assert found(model, X, a + b + noise / 3)["underfitting"].evidence["cause"] == "loss"


def test_underfitting_from_bad_labels():
    X, a, b, noise = table()
    with_codes = np.where(np.arange(len(a)) % 100 == 0, -999, a + b + noise)
    assert found(gf.LinearRegressor(), X, with_codes)["underfitting"].evidence["cause"] == "labels"
    contradictory = np.concatenate([a > 0, a < 0])
    assert (
        found(gf.LinearClassifier(), pl.concat([X, X]), contradictory)["underfitting"].evidence["cause"]
        == "labels"
    )


def test_a_diverged_or_unfinished_solver_is_passed_on():
    X, a, b, noise = table()
    assert "diverged" in found(gf.LinearRegressor(solver="gd", learning_rate=5.0), X, a + b + noise)
    assert "unfinished" in found(
        gf.LinearRegressor(solver="gd", learning_rate=1e-3, max_iter=5), X, a + b + noise
    )


def test_a_fit_at_the_mercy_of_its_seed():
    X, a, b, noise = table()
    settings = {"preset": "plain", "n_estimators": 10, "learning_rate": 1.0, "min_samples_leaf": 2}
    assert (
        found(gf.BoostingRegressor(subsample=0.3, **settings), X, a + b + noise)["unstable-seeds"].loss_share
        > 0.3
    )
    assert "unstable-seeds" not in found(gf.BoostingRegressor(**settings), X, a + b + noise)


def test_class_weights_spoil_calibration_but_not_the_verdict():
    X, a, b, noise = table(2000)
    findings = found(gf.LinearClassifier(class_weight="balanced"), X, a + b + 2 * noise > 3.5)
    assert "poor-calibration" in findings
    assert "no-better-than-baseline" not in findings


def test_rows_of_weight_zero_are_left_out_and_the_others_keep_their_numbers():
    X, a, b, noise = table()
    y, weight = a + b + noise, np.where(np.arange(len(a)) < 10, 0.0, 2.0)
    y[[3, 50]] = 1e4, 40
    findings = gf.diagnose(gf.LinearRegressor().fit(X, y, weight), X, y, weight)
    assert next(finding for finding in findings if finding.code == "dominant-rows").evidence["rows"] == [50]


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e20, 0), (1, 1e9)])
def test_the_targets_unit_changes_nothing(scale, shift):
    X, a, b, noise = table()
    y = a + b**2 + noise
    assert (
        found(gf.LinearRegressor(), X, y * scale + shift).keys() == found(gf.LinearRegressor(), X, y).keys()
    )


@pytest.mark.parametrize("n", [3, 12, 30])
def test_a_tiny_table_is_too_little_data_and_says_what_did_not_run(n):
    X, a, b, noise = table(n)
    findings = gf.diagnose(gf.LinearRegressor().fit(X, a + b + noise), X, a + b + noise)
    assert judge(findings)[0] == "too-little-data"
    assert {"weak-slice", "curved-residuals"} <= findings.not_run.keys() <= CHECKS.keys()


def test_awkward_columns_and_targets_break_no_check():
    X, a, b, noise = table(200)
    X = X.with_columns(
        empty=pl.lit(None, pl.Float64),
        constant=1,
        huge=pl.Series(np.where(b > 1, np.inf, 1e200 * noise)),
        day=pl.Series(np.datetime64("2024-01-01") + np.arange(200) % 50),
        name=pl.Series([None if at % 9 == 0 else f"n{at}" for at in range(200)]),
        flag=pl.Series(b > 0),
    )
    lone = np.where(np.arange(200) == 0, 7, a > noise)
    for kind, y in (
        (gf.BoostingRegressor, a + noise),
        (gf.BoostingRegressor, 0 * a),
        (gf.BoostingClassifier, lone),
    ):
        model = kind(preset="plain", n_estimators=10).fit(X, y)
        with warnings.catch_warnings(action="error"):
            findings = gf.diagnose(model, X, y)
        assert "target-leak" not in [finding.code for finding in findings]


def test_a_precomputed_kernel_has_no_columns_to_check():
    _, a, b, noise = table(200)
    gram = gf.kernels.RBF(gamma=0.5)(np.column_stack([a, b]))
    findings = gf.diagnose(gf.KernelRidgeRegressor("precomputed").fit(gram, a + noise), gram, a + noise)
    assert findings == []
    assert "precomputed" in findings.not_run["collinear-columns"]


def test_out_of_fold_predictions_with_named_slices():
    X, a, _, noise = table()
    weak = np.arange(len(a)) % 4 == 0
    y = 2 * a + noise * np.where(weak, 2, 1)
    slices = {"site": pl.Series(np.where(weak, "north", "south"))}
    findings = examine(gf.LinearRegressor().fit(X, y), X, y, 2 * a, slices=slices)
    assert [(finding.columns, finding.evidence["slice"]) for finding in findings] == [(("site",), "north")]
    assert saved_size(findings) > 0
    assert Findings.from_state(findings.to_state()).not_run == findings.not_run


def test_what_cannot_be_diagnosed_is_refused():
    X, a, _, _ = table(50)
    with pytest.raises(gf.InputError, match="not a Ridge"):
        gf.diagnose(Ridge(), X, a)
    with pytest.raises(NotFittedError):
        gf.diagnose(gf.LinearRegressor(), X, a)
    with pytest.raises(gf.InputError, match="50 rows but y has 49"):
        gf.diagnose(gf.LinearRegressor().fit(X, a), X, a[1:])


def test_the_reference_lists_every_code_and_no_other():
    def raised(is_monitoring):
        after_fit = {"monitoring", "serving"}
        paths = [
            path for path in (ROOT / "src").rglob("*.py") if bool(after_fit & {*path.parts}) == is_monitoring
        ]
        return set(re.findall(r'Finding\(\s*"([a-z-]+)"', "".join(path.read_text() for path in paths)))

    page = (ROOT / "docs" / "findings.md").read_text()
    assert set(re.findall(r"^\| `([a-z-]+)` \| (?:critical|warning|info)", page, re.MULTILINE)) == raised(
        False
    )
    assert raised(True) <= set(re.findall(r"`([a-z-]+)`", (ROOT / "docs" / "monitoring.md").read_text()))
