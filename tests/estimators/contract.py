"""What every estimator must get right. Each family's tests subclass these and supply `make`."""

import multiprocessing
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import glassfit as gf


def mixed_table(n=240, seed=0):
    """Every kind of column, with gaps, and a target that depends on each."""
    rng = np.random.default_rng(seed)
    size, count, flag = rng.normal(size=n), rng.integers(0, 9, n), rng.random(n) < 0.5
    colour, days = rng.choice(["red", "green", "blue"], n), rng.integers(0, 300, n)
    y = 2 * size + 0.5 * count + flag + 2 * (colour == "red") + days / 200 + rng.normal(0, 0.1, n)
    table = pl.DataFrame({"size": size, "count": count, "flag": flag, "colour": colour})
    table = table.with_columns(day=pl.Series(np.datetime64("2024-01-01") + days))
    hidden = {name: pl.Series(rng.random(n) < 0.05) for name in ("size", "count", "flag", "colour")}
    return table.with_columns(pl.when(~gap).then(pl.col(name)).alias(name) for name, gap in hidden.items()), y


def _fit_and_send(model, X, y, pipe):
    pipe.send(model.fit(X, y).predict_raw(X))


class EstimatorContract:
    tolerance = 1e-7  # how closely the solver repeats itself on an equivalent problem

    def make(self, **settings):
        """The estimator at its defaults."""
        raise NotImplementedError

    def make_exact(self, **settings):
        """The estimator set so that its fit depends on neither chance nor row order."""
        return self.make(**settings)

    def make_quick(self, **settings):
        """The estimator for tests that fit it many times."""
        return self.make(**settings)

    def target(self, y):
        return y

    def test_columns_are_matched_by_name(self):
        X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
        model = self.make().fit(X, self.target(3 * X["a"].to_numpy()))
        expected = model.predict_raw(X)
        np.testing.assert_allclose(model.predict_raw(X[["b", "a"]]), expected, atol=1e-12)
        np.testing.assert_allclose(model.predict_raw(X.assign(extra="text")), expected, atol=1e-12)
        with pytest.raises(gf.InputError, match="'b'"):
            model.predict(X[["a"]])

    def test_any_column_name_comes_back_unchanged(self):
        names = ["a,b", "x[0]", "<b>", "가격", "a b", "a_b"]
        values = np.random.default_rng(0).normal(size=(120, 6))
        model = self.make().fit(pl.DataFrame(values, schema=names), self.target(values[:, 4]))
        assert model.feature_names_in_.tolist() == names

    def test_every_container_gives_the_same_predictions(self):
        table, y = mixed_table()
        expected = self.make_quick().fit(table, self.target(y)).predict_raw(table)
        plain = table.to_pandas()
        containers = [
            plain,
            plain.convert_dtypes(),
            plain.astype({"colour": "category"}),
            plain.astype(object).to_numpy(),
            table.to_pandas(use_pyarrow_extension_array=True),
            table.cast({"colour": pl.Categorical}),
            table.to_arrow(),
            pa.table(
                {**table.to_dict(as_series=False), "colour": table["colour"].to_arrow().dictionary_encode()}
            ),
        ]
        for X in containers:
            np.testing.assert_array_equal(self.make_quick().fit(X, self.target(y)).predict_raw(X), expected)

    def test_a_sparse_matrix_is_read_or_refused_as_the_tags_say(self):
        X = np.random.default_rng(0).poisson(0.4, (80, 3)).astype(float)
        sparse, y = scipy.sparse.csr_array(X), self.target(X[:, 0] + np.arange(80) / 80)
        dense = self.make_quick().fit(X, y)
        if dense.__sklearn_tags__().input_tags.sparse:
            raw = self.make_quick().fit(sparse, y).predict_raw(sparse)
            np.testing.assert_allclose(raw, dense.predict_raw(X), atol=1e-9)
            return
        for call in (lambda: self.make().fit(sparse, y), lambda: dense.predict(sparse)):
            with pytest.raises(gf.InputError, match="sparse"):
                call()

    def test_whole_weights_equal_repeats_and_zero_equals_dropping(self):
        table, y = mixed_table(150)
        y, weight = self.target(y), np.random.default_rng(1).integers(0, 4, 150)
        repeats = np.repeat(np.arange(150), weight)
        weighted = self.make_exact().fit(table, y, sample_weight=weight).predict_raw(table)
        repeated = self.make_exact().fit(table[repeats], y[repeats]).predict_raw(table)
        np.testing.assert_allclose(weighted, repeated, atol=self.tolerance * np.abs(repeated).max())

    def test_weights_that_sum_to_one_still_learn(self):
        table, y = mixed_table()
        model = self.make().fit(table, self.target(y), sample_weight=np.full(len(y), 1 / len(y)))
        assert model.score(table, self.target(y)) > 0.8
        assert "weight_factor" in [choice.name for choice in model.trace_.choices]

    def test_one_enormous_weight_does_not_drown_the_rest(self):
        x, weight = np.tile([-1.0, 1.0], 500), np.ones(1000)
        weight[0] = 1e6
        model = self.make().fit(x[:, None], x, sample_weight=weight)
        np.testing.assert_allclose(model.predict([[-1.0], [1.0]]), [-1, 1], atol=0.11)

    @pytest.mark.parametrize("bad", [np.nan, np.inf])
    def test_a_missing_or_infinite_target_is_refused_by_row(self, bad):
        y = np.tile([0.0, 1.0], 20)
        y[17] = bad
        with pytest.raises(gf.InputError, match="row 17"):
            self.make().fit(np.arange(40.0)[:, None], y)

    @pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
    def test_threads_and_forks_give_the_same_model(self):
        X = np.random.default_rng(0).normal(size=(1200, 6))
        y = self.target(X[:, 0] + np.sin(X[:, 1]))
        expected = self.make_quick(n_jobs=2).fit(X, y).predict_raw(X)
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(lambda _: self.make_quick(n_jobs=2).fit(X, y).predict_raw(X), range(2)))
        if "fork" in multiprocessing.get_all_start_methods():
            context = multiprocessing.get_context("fork")
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(
                target=_fit_and_send, args=(self.make_quick(n_jobs=2), X, y, sender), daemon=True
            )
            child.start()
            assert receiver.poll(300)
            results.append(receiver.recv())
            child.join()
        for result in results:
            np.testing.assert_allclose(result, expected, rtol=0, atol=1e-10)

    def test_a_fit_no_better_than_a_constant_warns_once(self):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.make().fit(np.ones((60, 2)), np.tile([0.0, 1.0], 30))
        [message] = [str(warning.message) for warning in caught if warning.category is gf.FitWarning]
        assert "no better than a constant" in message

    def test_saving_and_pickling_keep_every_bit(self, tmp_path):
        table, y = mixed_table()
        model = self.make().fit(table, self.target(y))
        gf.save(model, tmp_path / "model.glassfit")
        for copy in (gf.load(tmp_path / "model.glassfit"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(copy.predict_raw(table), model.predict_raw(table))
            np.testing.assert_array_equal(copy.predict(table), model.predict(table))
            assert copy.get_params() == model.get_params()
            assert copy.trace_.steps.equals(model.trace_.steps)

    def test_it_works_in_a_pipeline_and_a_grid_search(self):
        X = np.random.default_rng(0).normal(size=(150, 3))
        pipeline = make_pipeline(StandardScaler(), clone(self.make()))
        search = GridSearchCV(
            pipeline, {f"{pipeline.steps[1][0]}__n_jobs": [1, 2]}, cv=2, error_score="raise"
        )
        assert search.fit(X, self.target(X[:, 0])).best_score_ > 0.7


class RegressorContract(EstimatorContract):
    def test_categories_keep_their_meaning_and_a_new_one_is_central(self):
        codes = np.arange(400) % 4
        model = self.make().fit(pl.DataFrame({"kind": np.array(list("abcd"))[codes]}), 10.0 * codes)
        two = pd.DataFrame({"kind": pd.Categorical(["c", "d"])})
        np.testing.assert_allclose(model.predict(two), [20, 30], atol=1.2)
        with pytest.warns(gf.DataWarning, match="'kind'"):
            assert 9 < model.predict(pl.DataFrame({"kind": ["e"]}))[0] < 21

    def test_an_unexpected_gap_gets_a_central_value(self):
        x = np.linspace(100, 200, 400)
        model = self.make().fit(pl.DataFrame({"x": x}), x)
        with pytest.warns(gf.DataWarning, match="'x'"):
            assert model.predict(pl.DataFrame({"x": [None]}))[0] == pytest.approx(150, abs=5)

    def test_the_targets_unit_does_not_matter(self):
        table, y = mixed_table(400)
        scores = [
            r2_score(target[300:], self.make().fit(table[:300], target[:300]).predict(table[300:]))
            for target in (y, y * 1e-6, y * 1e20, y + 1e9)
        ]
        assert scores[0] > 0.7
        np.testing.assert_allclose(scores[1:3], scores[0], atol=2e-3)
        # Adding 1e9 rounds the target itself, which can send a randomised fit down another path.
        assert scores[3] == pytest.approx(scores[0], abs=0.01)

    def test_a_column_shaped_target_gives_the_same_fit(self):
        table, y = mixed_table()
        with pytest.warns(UserWarning, match="column-vector"):
            model = self.make().fit(table, y[:, None])
        np.testing.assert_array_equal(model.predict(table), self.make().fit(table, y).predict(table))


class ClassifierContract(EstimatorContract):
    def target(self, y):
        return np.where(y > np.median(y), "high", "low")

    @pytest.mark.parametrize("n", [12, 1500])
    def test_a_class_of_one_row_stays_and_is_reported(self, n):
        X = np.random.default_rng(0).normal(size=(n, 2))
        y = (X[:, 0] > 0).astype(int)
        y[5] = 3
        with pytest.warns(gf.FitWarning, match="Class 3 has only one row"):
            model = self.make().fit(X, y)
        assert model.classes_.tolist() == [0, 1, 3]
        assert model.predict_raw(X).shape == (n, 3)
