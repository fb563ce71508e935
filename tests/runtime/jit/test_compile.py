import os
import subprocess
import sys

from glassfit.runtime.jit import compile as compiling

_COUNT_COMPILES = """
from numba.core import event
import numpy as np, glassfit as gf
X = np.random.default_rng(0).normal(size=(200, 3))
with event.install_recorder("numba:compile") as recorder:
    gf.BoostingRegressor(preset="plain", n_estimators=2).fit(X, X[:, 0]).predict(X)
print(len(recorder.buffer))
"""


def test_a_second_process_compiles_nothing():
    runs = [
        subprocess.check_output([sys.executable, "-c", _COUNT_COMPILES], env=os.environ) for _ in range(2)
    ]
    assert int(runs[1]) == 0


def test_a_change_in_an_imported_file_outdates_the_cache(tmp_path, monkeypatch):
    package = tmp_path / "glassfit"
    package.mkdir()
    (package / "caller.py").write_text("from glassfit.middle import f\n")
    (package / "middle.py").write_text("from glassfit import callee\n")
    monkeypatch.setattr(compiling, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(compiling, "_scan", compiling._scan.__wrapped__)
    stamps = set()
    for callee, bystander in [("A = 1", ""), ("A = 1", "B = 2"), ("A = 2", "")]:
        (package / "callee.py").write_text(callee)
        (package / "bystander.py").write_text(bystander)
        stamps.add(compiling._stamp.__wrapped__(package / "caller.py"))
    assert len(stamps) == 2
