"""Four panels about a kernel: its Gram matrix, a lifted space, its feature map and its spectrum."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from glassfit.estimators.kernel.svm import SVMClassifier
from glassfit.kernels import RBF, Polynomial, check_mercer
from glassfit.playground.points import Points
from glassfit.playground.views.scene import Panel, dots
from glassfit.report import charts
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError

_GRAM_POINTS = 20  # of each class
_MERCER_POINTS = 9
_SERIES_DEGREE = 6
_POWERS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def distance(A: Floats, B: Floats) -> Floats:
    """|a - b|, which looks like a kernel and is not one."""
    lengths: Floats = np.linalg.norm(A[:, None] - B, axis=2)
    return lengths


def _standardised(points: Points) -> Floats:
    """The points after any standardising that the estimator does."""
    if not points.own_units:
        return points.X
    spread = points.X.std(axis=0)
    scaled: Floats = (points.X - points.X.mean(axis=0)) / np.where(spread > 0, spread, 1.0)
    return scaled


def panels(points: Points, kernel: Any) -> list[Panel]:
    X = _standardised(points)
    return [_gram(points, X, kernel), _squares(points), _explicit_map(X, kernel), _spectrum(X, kernel)]


def _gram(points: Points, X: Floats, kernel: Any) -> Panel:
    assert points.classes is not None
    groups = [X[points.y == code][:_GRAM_POINTS] for code in (0, 1)]
    rows = np.vstack([group[np.argsort(np.arctan2(group[:, 1], group[:, 0]))] for group in groups])
    gram, first = kernel(rows, rows), len(groups[0])
    look = (
        {"colours": charts.OPPOSED, "zmid": 0} if gram.min() < 0 else {"zmin": 0, "zmax": float(gram.max())}
    )
    scale = {
        "showscale": True,
        "colorbar": {"thickness": 8, "outlinewidth": 0, "xpad": 4, "ypad": 0, **charts.PLAIN_NUMBERS},
    }
    trace = charts.heatmap(gram, hovertemplate="%{z:.3g}<extra></extra>", **look, **scale)
    ticks = {
        "tickvals": [first / 2, (first + len(rows)) / 2],
        "ticktext": points.classes,
    }
    axes = charts.axis(showgrid=False, **ticks), charts.axis(showgrid=False, autorange="reversed", **ticks)
    edges = [charts.rule(x=first - 0.5, colour=charts.INK), charts.rule(y=first - 0.5, colour=charts.INK)]
    figure = charts.figure([trace], *axes, shapes=edges, margin={"l": 24, "r": 8, "t": 6, "b": 22})
    caption = f"k(a, b) for {len(rows)} of the points, by class and then by angle."
    return Panel("The Gram matrix", caption, figure)


@lru_cache(4)
def _squares(points: Points) -> Panel:
    title, lifted = "The points at (x₁², x₂²)", _standardised(points) ** 2
    ends = [[-0.04 * top, 1.04 * top] for top in lifted.max(axis=0).tolist()]
    traces = [trace | {"showlegend": False} for trace in dots(points, lifted, size=5)]
    try:
        model = SVMClassifier("linear", C=10, max_iter=5_000, standardize=False, n_jobs=1)
        model.fit(lifted, points.y)
        (u, v), constant = model.coef_[0], model.intercept_[0]
        accuracy = np.mean(model.predict(lifted) == points.y)
        caption = f"A line here gets {accuracy:.1%} right. In the plane it is a conic, like a circle."
        if abs(v) > 1e-9 * abs(u):
            traces.append(charts.line(ends[0], -(constant + u * np.array(ends[0])) / v, "", charts.INK))
    except InputError as refusal:
        caption = str(refusal)
    figure = charts.figure(traces, charts.axis("x₁²", range=ends[0]), charts.axis("x₂²", range=ends[1]))
    return Panel(title, caption, figure)


def _products(pair: Floats, kernel: Any) -> tuple[list[str], Floats]:
    """Each feature's name, and its value at one point times its value at the other."""
    features = kernel.feature_map(pair)
    names = [
        name.replace("x0", "x₁").replace("x1", "x₂").replace("^", "").translate(_POWERS)
        for name in features.columns
    ]
    return ["1" if name == "¹" else name for name in names], features.to_numpy().prod(axis=0)


def _series(pair: Floats, gamma: float) -> tuple[list[str], Floats]:
    """The start of the RBF's endless map: exp(-g a.a) exp(-g b.b) times the sum of (2g a.b)^k / k!."""
    damping = math.exp(-gamma * float((pair**2).sum()))
    names, products = ["1"], [np.ones(1)]
    for degree in range(1, _SERIES_DEGREE + 1):
        more, terms = _products(pair, Polynomial(degree, 2 * gamma, coef0=0))
        names, products = names + more, [*products, terms / math.factorial(degree)]
    return names, damping * np.concatenate(products)


def _explicit_map(X: Floats, kernel: Any) -> Panel:
    title = "The explicit map"
    if kernel is distance:
        return Panel(
            title, "", text="There is none. A map would give every\nGram matrix eigenvalues of 0 or more."
        )
    central = X[np.linalg.norm(X, axis=1).argmin()]  # the RBF's series converges soonest near the origin
    pair = X[np.argsort(np.linalg.norm(X - central, axis=1))[[0, max(1, len(X) // 10)]]]
    is_infinite = isinstance(kernel, RBF)
    names, products = _series(pair, kernel.gamma) if is_infinite else _products(pair, kernel)
    value, total = float(kernel(pair)[0, 1]), float(products.sum())
    hover = [f"{name}: {product:.4g}" for name, product in zip(names, products, strict=True)]
    traces = [
        charts.bars(products, "product", charts.SKY, hover),
        charts.line(range(len(names)), products.cumsum(), "sum", charts.BLUE, dots=len(names) <= 10),
        charts.line([-0.5, len(names) - 0.5], [value, value], "k(a, b)", charts.RED, dash="dot"),
    ]
    across = charts.named_axis(names) if len(names) <= 10 else charts.axis("feature")
    caption = f"For two points, φ(a)·φ(b) = {total:.6g} over {len(names)} features, and k(a, b) = {value:.6g}"
    caption += ". The RBF's map never ends." if is_infinite else f": they differ by {abs(total - value):.1g}."
    return Panel(title, caption, charts.figure(traces, across, charts.axis()))


def _spectrum(X: Floats, kernel: Any) -> Panel:
    rows = X[:_MERCER_POINTS]
    own, failing = (check_mercer(each, rows, method="jacobi") for each in (kernel, distance))
    series = [] if kernel is distance else [("this kernel", own, charts.BLUE)]
    series.append(("distance", failing, charts.RED))
    traces = [
        charts.bars(
            check.eigenvalues[::-1] / (np.abs(check.eigenvalues).max() or 1.0),
            name,
            colour,
            [f"{value:.4g}" for value in check.eigenvalues[::-1]],
            at=range(1, len(rows) + 1),
        )
        for name, check, colour in series
    ]
    figure = charts.figure(
        traces, charts.axis("eigenvalue", dtick=1), charts.axis("share of the largest", zeroline=True)
    )
    assert own.off_diagonal_norms is not None
    caption = f"{len(rows)} points, {len(own.off_diagonal_norms) - 1} sweeps of Jacobi rotations. "
    if kernel is not distance:
        caption += f"This kernel has {own._n_negative or 'no'} negative eigenvalue. "
    caption += f"Distance has {failing._n_negative} below 0, so it is no kernel."
    return Panel("The Mercer spectrum", caption, figure)
