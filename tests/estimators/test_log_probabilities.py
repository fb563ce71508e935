import numpy as np
import pytest

import glassfit as gf

X = np.random.default_rng(0).normal(size=(90, 2))
RANKS = (X[:, 0] + np.random.default_rng(1).normal(0, 0.5, 90)).argsort().argsort()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        gf.LinearClassifier(),
        gf.BoostingClassifier(preset="plain", n_estimators=5),
        gf.KernelRidgeClassifier(),
        gf.SVMClassifier(probability=True),
    ],
    ids=lambda model: type(model).__name__,
)
def test_they_are_the_logarithms_of_the_probabilities(model, n_classes):
    model.fit(X, RANKS * n_classes // 90)
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X), rtol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_they_stay_exact_where_a_probability_rounds_to_zero(n_classes):
    y, far = RANKS * n_classes // 90, np.array([[5000.0, 0.0]])
    linear = gf.LinearClassifier().fit(X, y)
    raw = linear.predict_raw(far)[0]
    assert linear.predict_proba(far)[0, 0] < 1e-300
    assert linear.predict_log_proba(far)[0, 0] == pytest.approx(-raw if n_classes == 2 else raw[0] - raw[2])


def test_boosting_takes_a_base_margin():
    model = gf.BoostingClassifier(preset="plain", n_estimators=5).fit(
        X, RANKS // 45, base_margin=np.zeros(90)
    )
    margin = np.full(90, 2000.0)
    logs = model.predict_log_proba(X, base_margin=margin)
    np.testing.assert_allclose(logs[:, 0], -model.predict_raw(X, base_margin=margin))


def test_a_classifier_without_probabilities_has_no_logarithms():
    assert not hasattr(gf.SVMClassifier(), "predict_log_proba")
    assert not hasattr(gf.KernelPerceptron(), "predict_log_proba")
