"""Running a graph in onnxruntime, on inputs prepared as the manual says."""

import numpy as np
import onnx
import onnxruntime
import polars as pl

import glassfit as gf


def feed(session, X):
    if isinstance(X, np.ndarray):
        return {"X": X.astype(float)}

    def cells(column, kind):
        if kind == "tensor(string)":
            return column.cast(pl.String).fill_null("").to_numpy()
        return (
            column.dt.epoch("us") / 1e6 if column.dtype.is_temporal() else column.cast(pl.Float64)
        ).to_numpy()

    return {port.name: cells(X[port.name], port.type) for port in session.get_inputs()}


def session_of(graph):
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)


def run(model, X):
    session = session_of(gf.to_onnx(model))
    return dict(
        zip([port.name for port in session.get_outputs()], session.run(None, feed(session, X)), strict=True)
    )


def assert_agrees(model, X, tolerance=1e-9):
    outputs = run(model, X)
    if not hasattr(model, "classes_"):
        np.testing.assert_allclose(outputs["prediction"], model.predict(X), rtol=0, atol=tolerance)
        return
    assert outputs["prediction"].tolist() == model.predict(X).tolist()
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(X), rtol=0, atol=tolerance)
    else:
        scores, raw = outputs["scores"], model.decision_function(X)
        np.testing.assert_allclose(scores if raw.ndim == 2 else scores[:, 1], raw, rtol=0, atol=tolerance)


def table(n=400, seed=0):
    """Columns of every kind, and a score that depends on each."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    shop, city, hours = rng.integers(0, 5, n), rng.zipf(1.3, n) % 90, rng.integers(-30_000, 30_000, n)
    missing, flag = rng.random(n) < 0.15, rng.random(n) < 0.5
    X = pl.DataFrame(
        {
            "a": a,
            "b, <m²>": pl.Series(np.where(missing, np.nan, 1e4 + 50 * b)).fill_nan(None),
            "shop": [None if code == 4 else "pqr가"[code] for code in shop],
            "city": [f"city {code}" for code in city],
            "flag": flag,
            "when": (hours * 3_600_000).astype("M8[ms]"),
        }
    )
    score = a + np.where(missing, 2, a * b) + shop % 3 + city % 2 + flag + (hours // 24 % 7 < 2)
    return X, score - score.mean() + 0.3 * rng.normal(size=n)


def strange_rows(n=120):
    """New rows, with unseen categories and with gaps where training had none."""
    X, row = table(n, seed=1)[0], pl.int_range(n)
    unseen = {
        name: pl.when(row % 7 == at).then(pl.lit("new")).otherwise(name)
        for at, name in enumerate(["shop", "city"])
    }
    return X.with_columns(**unseen).with_columns(
        pl.when(row % 11 != at).then(name) for at, name in enumerate(X.columns)
    )


TARGETS = {
    "number": lambda score: score,
    "two classes": lambda score: np.where(score > 0, "yes", "no"),
    "four classes": lambda score: np.array([0, 1, 3, 7])[np.digitize(score, [-1, 0, 1])],
}
