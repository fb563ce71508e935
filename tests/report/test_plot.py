import numpy as np
import pytest
from plotly.graph_objects import Figure
from sklearn.exceptions import NotFittedError

import glassfit as gf
from tests.report.pages import penguin_study

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 2))
y = X[:, 0] + 0.5 * rng.normal(size=80)
ESTIMATORS = [name for name in gf.__all__ if name.endswith(("Regressor", "Classifier", "Perceptron", "PCA"))]


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_has_a_curve(name):
    model = getattr(gf, name)(**{"n_estimators": 5} if "Boosting" in name else {})
    model.fit(X, y if name.endswith("Regressor") else y > 0)
    figure, steps = gf.plot(model), model.trace_.steps.drop_nulls("train_loss")
    assert isinstance(figure, Figure)
    assert list(figure.data[0].x) == steps["step"].to_list()
    assert list(figure.data[0].y) == steps["train_loss"].to_list()


def test_the_kept_stage_is_marked_on_the_validation_curve():
    model = gf.BoostingRegressor(preset="plain", learning_rate=0.5, min_samples_leaf=1, n_iter_no_change=5)
    figure = gf.plot(model.fit(X[:50], y[:50], X_val=X[50:], y_val=y[50:]))
    validation = figure.data[1]
    assert figure.layout.shapes[0].x0 == validation.x[np.argmin(validation.y)] < validation.x[-1]


def test_a_study_gives_the_curve_of_its_model():
    study = penguin_study("body_mass_g", "linear")
    assert gf.plot(study) == gf.plot(study.model)


def test_anything_else_is_refused():
    with pytest.raises(gf.InputError, match="not a list"):
        gf.plot([1, 2])
    with pytest.raises(NotFittedError):
        gf.plot(gf.LinearRegressor())
