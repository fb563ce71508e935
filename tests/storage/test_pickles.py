"""Pickles made by every release still open. Like the saved files, they must never be made again."""

import gzip
import json
import pickle

import numpy as np
import pytest

import glassfit as gf
from tests.storage.make_saved import SAVED, assert_outputs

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
