import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from glassfit.engines.text import fit as engine
from glassfit.engines.text.products import N_FITS, Lines
from glassfit.estimators.text.folds import make_folds

RNG = np.random.default_rng(0)
TERMS = sparse.random_array((300, 40), density=0.2, random_state=RNG, format="csr")
NO_OTHERS, ROWS = sparse.csr_array((300, 0)), np.arange(300)


def test_groups_and_copies_stay_together():
    copies, groups = np.where(ROWS < 20, ROWS % 10, ROWS), ROWS // 5
    numbers = make_folds(copies, groups, None, None, 0).numbers
    assert len(set(numbers)) == engine.N_FOLDS
    for units in (copies, groups):
        assert len(set(zip(units, numbers, strict=True))) == len(set(units))


def test_a_very_common_row_is_in_every_fold():
    assert len(set(make_folds(ROWS % 2, None, None, ROWS % 2, 0).numbers[::2])) == engine.N_FOLDS


def test_in_time_a_row_is_scored_by_earlier_ones_alone():
    times = RNG.permutation(300) // 4 * 1.0
    folds = make_folds(ROWS, None, times, None, 0)
    learning = folds.learning()
    assert learning[:, -1].all()
    for fold in range(1, engine.N_FOLDS):
        assert times[learning[:, fold]].max() < times[folds.numbers == fold].min()


def test_the_products_are_scipys():
    block = RNG.normal(size=(40, 3, N_FITS)).astype(np.float32)
    expected = np.einsum("ij,jkl->ikl", TERMS.toarray(), block)
    np.testing.assert_allclose(Lines.of(TERMS, 1).times(block), expected, atol=1e-5)


@pytest.mark.parametrize("link", ["identity", "logit", "softmax"])
def test_each_fit_is_scikit_learns_on_its_own_rows(link, monkeypatch):
    monkeypatch.setattr(engine, "_prior_variances", lambda *_: np.float32(1))
    monkeypatch.setattr("glassfit.engines.text.newton._LEAST_GAIN", 1e-4)
    signal = TERMS @ RNG.normal(size=40) + RNG.normal(size=300)
    y = signal if link == "identity" else np.digitize(signal, [0] if link == "logit" else [-1, 1])
    target = np.eye(3)[y] if link == "softmax" else 1.0 * y[:, None]
    folds = make_folds(ROWS, None, None, None, 0)
    fit = engine.fit_terms([TERMS], NO_OTHERS, target, np.ones(300), link, folds, 1)
    peer = Ridge(fit.alpha) if link == "identity" else LogisticRegression(C=1 / fit.alpha)
    [column], held = fit.columns, folds.numbers == 2
    np.testing.assert_allclose(column.coef.T, np.atleast_2d(peer.fit(TERMS, y).coef_), atol=0.03)
    scores = TERMS @ np.atleast_2d(peer.fit(TERMS[~held], y[~held]).coef_).T
    np.testing.assert_allclose(column.held_out[held], (scores - scores.mean(axis=0))[held], atol=0.05)
