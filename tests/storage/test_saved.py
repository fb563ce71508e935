"""Files saved by every release still open, and no change to one gets past loading to do harm."""

import copy
import io
import json
import os
import pkgutil
import random
import subprocess
import sys
import warnings
from importlib import import_module

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import glassfit as gf
from glassfit.runtime.migrations import FORMAT_VERSION
from glassfit.runtime.storable import TYPE_BY_NAME
from glassfit.storage import archive
from tests.storage.make_saved import ESTIMATORS, SAVED, STUDIES, assert_outputs, outputs, penguins
from tests.support import ROOT

FILES = sorted(SAVED.glob("v*/*.glassfit"))
PRESENT = SAVED / f"v{FORMAT_VERSION}"
ROUNDS = int(os.environ.get("GLASSFIT_FUZZ", 1))


def python(code, **environment):
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT, env=os.environ | environment
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_every_model_type_has_a_saved_file():
    names = {*ESTIMATORS, *STUDIES}
    assert {path.stem for path in PRESENT.glob("*.glassfit")} >= names, (
        "run python -m tests.storage.make_saved"
    )
    public = {name for name in gf.__all__ if hasattr(getattr(gf, name), "get_params")}
    assert public <= names


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_file_predicts_what_it_did(path, tmp_path):
    model = gf.load(path)
    assert_outputs(model, json.loads(path.with_suffix(".json").read_text()))
    gf.save(model, tmp_path / "again.glassfit")
    assert outputs(gf.load(tmp_path / "again.glassfit")) == outputs(model)


def test_loading_imports_one_family_and_can_reach_every_stored_type():
    for module in pkgutil.walk_packages(gf.__path__, "glassfit."):
        if ".dask" not in module.name and ".export" not in module.name:
            import_module(module.name)
    code = f"""
import sys, glassfit as gf
gf.load({str(PRESENT / "LinearRegressor.glassfit")!r})
print([name for name in sys.modules if name.endswith(("engines.boosting", "engines.kernel", "study.study"))])
from glassfit.study.files import find_type
for name in {list(TYPE_BY_NAME)!r}:
    find_type(name)
"""
    assert python(code).strip() == "[]"


def test_loading_and_scoring_import_no_report_command_or_compiler():
    """The first run may have to compile."""
    code = f"""
import gc, sys, sklearn.base, warnings
before = set(sys.modules)
import glassfit as gf
warnings.simplefilter("ignore")
for name in ("Study-calibrated", "BoostingClassifier-derived"):
    model = gf.load({str(PRESENT)!r} + f"/{{name}}.glassfit")
    model.predict(dict.fromkeys(getattr(model, "model", model).schema_.names))
unwanted = "glassfit.report glassfit.playground glassfit.cli plotly jinja2 typer starlette sklearn.metrics"
print(gc.isenabled(), sorted({{*unwanted.split(), "numba.np.arraymath"}} & set(sys.modules) - before))
"""
    assert "True []" in (python(code).strip() for _ in range(2))


def test_only_models_are_saved_and_loaded(tmp_path):
    path = tmp_path / "model.glassfit"
    with pytest.raises(gf.InputError, match="not a dict"):
        gf.save({}, path)
    with pytest.raises(gf.InputError, match="No such file"):
        gf.load(path)
    with pytest.raises(gf.InputError, match="by its path, not by a BytesIO"):
        gf.load(io.BytesIO())
    archive.write_archive([1], path)
    with pytest.raises(gf.InputError, match="neither an estimator nor a study"):
        gf.load(path)
    with path.open("wb") as file:
        archive.pack({archive.STATE: b'{"type": "os.system", "state": {}}'}, file)
    with pytest.raises(gf.InputError, match=r"does not know, 'os\.system'"):
        gf.load(path)


def places(node, trail=""):
    """Each container in the JSON with one of its keys, and the way there. A trace feeds no loop."""
    for key, child in node.items() if isinstance(node, dict) else [*enumerate(node)][:: len(node) // 4 + 1]:
        if key not in ("trace", "type", "array", "frame"):
            yield node, key, f"{trail}.{key}"
            if isinstance(child, dict | list):
                yield from places(child, f"{trail}.{key}")


def changed_array(array, rng):
    array = np.atleast_1d(array).copy()
    if array.size and array.dtype.kind in "iu" and rng.random() < 0.6:
        limits = np.iinfo(array.dtype)
        array.flat[rng.randrange(array.size)] = rng.choice([limits.max, limits.min, max(-1, limits.min), 100])
        return array
    return rng.choice(
        [
            array[:-1],
            array[..., :-1],
            array[:0],
            array[None],
            np.concatenate([array, array]),
            array.astype("i1"),
        ]
    )


def changed(members, rng):
    """One value or array made wrong, as someone who can seal a file might."""
    members, state = dict(members), json.loads(members[archive.STATE])
    found = list(places(state))
    arrays = [
        place for place in found if isinstance(place[0][place[1]], dict) and "array" in place[0][place[1]]
    ]
    is_array = rng.random() < 0.6
    node, key, trail = rng.choice(arrays if is_array else found)
    value = node[key]
    if is_array:
        name, file = f"arrays/{value['array']}.npy", io.BytesIO()
        np.save(file, changed_array(np.load(io.BytesIO(members[name])), rng))
        members[name] = file.getvalue()
    elif isinstance(value, list):
        node[key] = rng.choice([value[:-1], value + copy.deepcopy(value[-1:]), []])
    else:
        node[key] = rng.choice([-1, 0, 1000, 2**31] if type(value) is int else [None, -1, "", 1e300])
    return members | {archive.STATE: json.dumps(state).encode()}, trail


def fuzz(name, folder, n_changes):
    """The changes that loaded, and then raised something other than a refusal."""
    with (PRESENT / f"{name}.glassfit").open("rb") as file:
        members, _ = archive.unpack(file)
    faults = {}
    rows = penguins().head(40)
    for seed in range(n_changes):
        with warnings.catch_warnings(action="ignore"):
            mutant, trail = changed(members, random.Random(seed))
            with (folder / "mutant.glassfit").open("wb") as file:
                archive.pack(mutant, file)
            try:
                model = gf.load(folder / "mutant.glassfit")
                outputs(model)
                if not name.startswith("Study"):
                    gf.explain(model, rows[:4])
            except (gf.InputError, NotFittedError):
                pass
            except Exception as error:
                faults[trail.replace(".state", "")] = f"seed {seed}: {error!r:.90}"
    return faults


@pytest.mark.parametrize("name", ESTIMATORS | STUDIES)
def test_a_changed_file_is_refused_or_harmless(name, tmp_path):
    gf.load(PRESENT / f"{name}.glassfit")  # or every change would be refused for another reason
    assert fuzz(name, tmp_path, 20 * ROUNDS) == {}
