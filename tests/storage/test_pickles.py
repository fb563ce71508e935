"""Pickles name no private module, and those of every release still open. Never make those again."""

import gzip
import io
import json
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest

import glassfit as gf
from tests.storage.make_saved import SAVED, assert_outputs, outputs

PICKLES = SAVED.parent / "pickles"
MODELS = sorted(PICKLES.glob("v*/*.json"))


def unpickled(path):
    return pickle.loads(gzip.decompress(path.with_suffix(".pickle.gz").read_bytes()))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_pickle_predicts_what_it_did(path, tmp_path):
    model = unpickled(path)
    assert_outputs(model, json.loads(path.read_text()))
    gf.save(model, tmp_path / "model.glassfit")
    assert_outputs(gf.load(tmp_path / "model.glassfit"), json.loads(path.read_text()))


def test_released_pickles_of_what_no_file_can_hold():
    others = unpickled(PICKLES / "v1" / "others")
    X = others["X"]
    for name, inputs in (("own_kernel", X), ("pipeline", X), ("precomputed", X @ X.T)):
        model, expected = others[name]
        np.testing.assert_allclose(model.predict(inputs), expected, rtol=1e-4, atol=1e-4)
    assert others["unfitted"].loss == gf.losses.Huber(2.0)
    assert others["unfitted"].fit(X, X[:, 0]).trace_.loss["name"] == "huber"
    assert others["variation"].summary["setting"].to_list() == ["linear"]
    assert others["mercer"].valid
    assert others["gradient"].passed
    assert isinstance(others["error"], gf.InputError)


def modules_named(value):
    named = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    return Watching(io.BytesIO(pickle.dumps(value))).load(), named


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_new_pickle_names_no_private_module(path):
    model = unpickled(path)
    expected = outputs(model)  # which also fills its caches
    again, named = modules_named(model)
    assert {module for module in named if "glassfit" in module} == {"glassfit"}
    assert outputs(again) == expected


def test_nor_does_a_pickle_of_what_no_file_can_hold():
    others = unpickled(PICKLES / "v1" / "others")
    del others["error"]
    again, named = modules_named(others)
    assert {module for module in named if "glassfit" in module} == {"glassfit"}
    assert again["pipeline"][0][0].transform(others["X"]).columns == ["kernelpca0", "kernelpca1"]
    assert not hasattr(again["unfitted"], "model_")


class Shrunk(gf.LinearRegressor):
    def __init__(self, factor=0.5):
        super().__init__()
        self.factor = factor


def test_a_pickle_keeps_a_subclass_and_what_the_user_added(tmp_path):
    X = np.arange(10.0)[:, None]
    study = unpickled(PICKLES / "v1" / "Study-regression")
    models = [Shrunk(0.25).fit(X, X[:, 0]), gf.LinearRegressor().fit(X, X[:, 0]), study]
    for model in models:
        model.owner = "pricing"
    joblib.dump(models, tmp_path / "models.joblib")
    again = joblib.load(tmp_path / "models.joblib", mmap_mode="r")
    assert [(type(model), model.owner) for model in again] == [(type(model), "pricing") for model in models]
    assert again[0].factor == 0.25
    np.testing.assert_array_equal(again[1].predict(X), models[1].predict(X))


def test_a_released_pickle_opens_before_anything_is_imported():
    path = PICKLES / "v1" / "Study-calibrated.pickle.gz"
    code = f"import gzip, pickle; print(pickle.load(gzip.open({str(path)!r})).chosen)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "boosting"


def test_a_pickle_from_a_newer_release_is_refused():
    with pytest.raises(gf.InputError, match="format version 99, from a newer glassfit"):
        gf._unpickle("Finding", 99, {})


@pytest.mark.parametrize(
    "path", [path for path in MODELS if "Study" not in path.stem], ids=lambda path: path.stem
)
def test_skops_must_trust_only_the_estimators_own_class(path):
    skops = pytest.importorskip("skops.io")
    model = unpickled(path)
    model.owner = "pricing"
    content = skops.dumps(model)
    trusted = skops.get_untrusted_types(data=content)
    assert trusted == [f"{type(model).__module__}.{type(model).__name__}"]
    again = skops.loads(content, trusted)
    assert (outputs(again), again.owner) == (outputs(model), "pricing")


def test_a_state_of_another_class_or_with_damage_is_refused():
    X = np.arange(10.0)[:, None]
    state = gf.LinearRegressor().fit(X, X[:, 0]).__getstate__()
    with pytest.raises(gf.InputError, match="it is a SVMRegressor"):
        gf.SVMRegressor().__setstate__(state)
    with pytest.raises(gf.InputError, match="cut short"):
        gf.LinearRegressor().__setstate__({name: content[:200] for name, content in state.items()})
