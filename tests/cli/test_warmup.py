import subprocess
import sys

from tests.support import PENGUINS

CODE = f"""
import gc, warnings
import numba
import glassfit as gf
from glassfit.cli.main import run

def versions():
    loops = (found for found in gc.get_objects() if isinstance(found, numba.core.dispatcher.Dispatcher))
    kept = [loop for loop in loops if loop.stats.cache_path]
    return {{(loop.__name__, str(types)) for loop in kept for types in loop.signatures}}

assert run(["warmup"]) == 0
before = versions()
warnings.simplefilter("ignore")
for target in ("body_mass_g", "species"):
    for model in ("linear", "boosting", "kernel"):
        gf.fit({str(PENGUINS)!r}, target, model=model, folds=1).predict({str(PENGUINS)!r})
print(len(before), sorted(versions() - before))
"""


def test_after_a_warmup_a_study_needs_no_other_loop():
    printed = subprocess.check_output([sys.executable, "-c", CODE], text=True).splitlines()
    n_loops, missed = printed[-1].split(" ", 1)
    assert printed[0].startswith("Ready after")
    assert (int(n_loops) > 30, missed) == (True, "[]")
