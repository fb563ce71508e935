import numpy as np
import pandas as pd
import pytest
from sklearn import decomposition

import glassfit as gf
from tests.estimators.contract import mixed_table

X = np.random.default_rng(0).normal(size=(700, 3)) * [2, 1, 0.5]


@pytest.mark.parametrize(
    ("n", "n_centers", "tolerance"), [(100, None, 1e-9), (700, None, 1e-9), (700, 200, 2e-3)]
)
def test_it_agrees_with_scikit_learn(n, n_centers, tolerance):
    ours = gf.KernelPCA(4, gamma=0.1, n_centers=n_centers, standardize=False).fit(X[:n])
    theirs = decomposition.KernelPCA(4, kernel="rbf", gamma=0.1, eigen_solver="dense").fit(X[:n])
    found, expected = ours.transform(X + 0.1), theirs.transform(X + 0.1)
    signs = np.sign((found * expected).sum(axis=0)) if n_centers else 1
    np.testing.assert_allclose(signs * found, expected, atol=tolerance)
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=tolerance)


@pytest.mark.parametrize("n_centers", [None, 50])
def test_a_linear_kernel_gives_ordinary_components_and_no_more(n_centers):
    model = gf.KernelPCA(None, kernel="linear", n_centers=n_centers, standardize=False).fit(X[:200])
    np.testing.assert_allclose(
        abs(model.transform(X)), abs(decomposition.PCA().fit(X[:200]).transform(X)), atol=1e-8
    )
    assert model.trace_.steps["train_loss"][0] == pytest.approx(X[:200].var(axis=0).sum())
    assert model.trace_.steps["train_loss"][-1] == pytest.approx(0, abs=1e-9)
    with pytest.warns(gf.FitWarning, match="only 3 dimensions"):
        scores = model.set_params(n_components=6).fit_transform(X[:200])
    assert scores.any(axis=0).tolist() == [True] * 3 + [False] * 3


def test_whole_weights_equal_repeats_on_any_table():
    table, _ = mixed_table(150)
    weight = np.random.default_rng(1).integers(0, 4, 150)
    weighted = gf.KernelPCA(3).fit(table, sample_weight=weight).transform(table)
    model = gf.KernelPCA(3).fit(table[np.repeat(np.arange(150), weight)])
    repeated = model.transform(table.select(table.columns[::-1]))
    np.testing.assert_allclose(weighted, repeated, atol=1e-9)


def test_too_few_centres_for_the_components_are_named():
    with pytest.warns(gf.FitWarning, match="(?s)centres span only 4.*raise n_centers"):
        assert gf.KernelPCA(8, n_centers=4).fit_transform(X[:100]).shape == (100, 4)


def test_it_can_return_a_frame():
    table = pd.DataFrame(X[:50], columns=list("abc"))
    scores = gf.KernelPCA().set_output(transform="pandas").fit_transform(table)
    assert scores.columns.tolist() == ["kernelpca0", "kernelpca1"]


@pytest.mark.parametrize("n_centers", [None, 5])
def test_rows_that_are_all_alike_have_no_axis(n_centers):
    with pytest.warns(gf.FitWarning, match="only 0 dimensions"):
        assert not gf.KernelPCA(n_centers=n_centers).fit_transform(np.ones((600, 2))).any()
