import numpy as np
import pytest

import glassfit as gf
from glassfit.engines.kernel import perceptron
from glassfit.kernels import RBF

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 2))
SIGNAL = X[:, 0] * X[:, 1] + 0.3 * RNG.normal(size=90)
KERNEL = RBF(0.7)


def plain_perceptron(gram, labels, epochs):
    """The last coefficients, their average, and each epoch's mistakes."""
    n_classes = labels.max() + 1
    coef, seen, mistakes = np.zeros((len(labels), n_classes if n_classes > 2 else 1)), [], []
    while len(mistakes) < epochs and mistakes[-1:] != [0]:
        mistakes.append(0)
        for i, label in enumerate(labels):
            scores = gram[i] @ coef
            rival = np.where(np.arange(len(scores)) == label, -np.inf, scores).argmax()
            if n_classes == 2 and (2 * label - 1) * scores[0] <= 0:
                coef[i], mistakes[-1] = coef[i] + 2 * label - 1, mistakes[-1] + 1
            elif n_classes > 2 and scores[label] <= scores[rival]:
                coef[i, label], coef[i, rival] = coef[i, label] + 1, coef[i, rival] - 1
                mistakes[-1] += 1
            seen.append(coef.copy())
    return coef, np.mean(seen, axis=0), mistakes


@pytest.mark.parametrize("cuts", [[0.0], [-0.4, 0.4]])
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("by_blocks", [False, True])
def test_it_is_the_textbook_algorithm(cuts, average, by_blocks, monkeypatch):
    if by_blocks:
        monkeypatch.setattr(perceptron, "_WHOLE_GRAM", 0)
        monkeypatch.setattr(perceptron, "_BLOCK", 32)
    labels = np.digitize(SIGNAL, cuts)
    last, mean, mistakes = plain_perceptron(KERNEL(X), labels, 8)
    model = gf.KernelPerceptron(KERNEL, max_iter=8, average=average, standardize=False).fit(X, labels)
    coef = mean if average else last
    np.testing.assert_array_equal(model.support_, np.flatnonzero(coef.any(axis=1)))
    np.testing.assert_allclose(model.dual_coef_.T, coef[model.support_], atol=1e-12)
    assert model.trace_.steps["mistakes"].to_list() == [0, *mistakes]
    assert model.trace_.steps["train_loss"][-1] == pytest.approx(1 - model.score(X, labels))


@pytest.mark.parametrize("cuts", [[0.0], [-0.4, 0.4]])
def test_averaging_counts_a_weight_as_repeats(cuts):
    labels, weight = np.digitize(SIGNAL, cuts), np.arange(90) % 4
    model = gf.KernelPerceptron(average=True, max_iter=5)
    repeated = model.fit(np.repeat(X, weight, axis=0), np.repeat(labels, weight)).predict_raw(X)
    np.testing.assert_allclose(model.fit(X, labels, weight).predict_raw(X), repeated, atol=1e-9)


def test_enormous_weights_take_bounded_work():
    model = gf.KernelPerceptron("linear", coef0=0.0).fit([[0.0], [0.0]], [0, 1], [1e15, 1e15])
    assert model.trace_.stop_reason == "max_iter"


@pytest.mark.parametrize("cuts", [[0.0], [-0.4, 0.4]])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_replay_adds_up_to_the_model(cuts, shuffle):
    labels = np.array(["a", "b", "c"])[np.digitize(SIGNAL, cuts)]
    weight = (np.arange(90) % 5 > 0) * 1.0
    source = np.random.default_rng(0)  # it moves on, so a replay must use the recorded seed
    model = gf.KernelPerceptron(max_iter=4, shuffle=shuffle, random_state=source).fit(X, labels, weight)
    frame = gf.replay(model, X, labels, steps=range(5), sample_weight=weight)
    assert (
        frame.select("step", "mistake")
        .group_by("step")
        .sum()
        .sort("step")["mistake"]
        .equals(model.trace_.steps["mistakes"], check_dtypes=False)
    )
    assert frame.filter(step=1)["row"].is_sorted() != shuffle
    last = frame.filter(step=4).sort("row")
    assert last["label"].to_list() == labels[weight > 0].tolist()
    np.testing.assert_array_equal(
        frame.select("row", "update").group_by("row").sum().sort("row")["update"], last["coefficient"]
    )
    raw = model.predict_raw(X[weight > 0])
    own = raw if raw.ndim == 1 else raw[np.arange(len(raw)), np.searchsorted(model.classes_, last["label"])]
    np.testing.assert_allclose(last["score_after"], own, atol=1e-10)
    with pytest.raises(gf.InputError, match="4 epochs"):
        gf.replay(model, X, labels, steps=[5], sample_weight=weight)
