import ast
import os
import pickle
import subprocess
import sys

import pytest

from glassfit.runtime.jit import cache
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


@pytest.mark.parametrize(
    "statement",
    [
        "from glassfit.inner.callee import f",
        "from glassfit.inner import callee as c",
        "from glassfit.inner import (  # a comment (with brackets)\n    other,\n    callee,\n)",
        "from glassfit.inner import other, \\\n    callee",
        "import glassfit.inner.callee",
        "import os, glassfit.inner.callee as c",
        "from . import callee",
        "from .callee import f",
        "from ..inner.callee import f",
    ],
)
def test_a_change_in_an_imported_file_outdates_the_cache(tmp_path, monkeypatch, statement):
    inner = tmp_path / "glassfit" / "inner"
    inner.mkdir(parents=True)
    (inner / "caller.py").write_text("from glassfit.inner.middle import f\n")
    (inner / "middle.py").write_text(statement)
    monkeypatch.setattr(cache, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(cache, "_scan", cache._scan.__wrapped__)
    stamps = []
    for callee, bystander in [("A = 1", ""), ("A = 1", "B = 2"), ("A = 2", "B = 2")]:
        (inner / "callee.py").write_text(callee)
        (inner / "bystander.py").write_text(bystander)
        stamps.append(cache._stamp.__wrapped__(inner / "caller.py"))
    assert stamps[0] == stamps[1] != stamps[2]


def test_no_module_imports_where_the_scan_does_not_look():
    """That is, under an `if`, a `try` or a `with` at its top level."""
    for file in (cache._SOURCE_ROOT / "glassfit").rglob("*.py"):
        for block in ast.parse(file.read_bytes()).body:
            if isinstance(block, ast.If | ast.Try | ast.With) and "TYPE_CHECKING" not in ast.unparse(block):
                imports = [node for node in ast.walk(block) if isinstance(node, ast.Import | ast.ImportFrom)]
                assert not [n for n in imports if "glassfit" in ast.unparse(n) or getattr(n, "level", 0)], (
                    file
                )


def _triple(x):
    return 3 * x


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[::-1],
        lambda content: pickle.dumps("another object"),
        lambda content: content.replace(b"_triple", b"_tripIe").replace(b"ELF", b"ELK"),
    ],
    ids=["empty", "cut short", "garbage", "another pickle", "changed inside"],
)
def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def cache_hits():
        triple = compiling.loop(_triple)
        assert triple(2) == 6
        return sum(triple.stats.cache_hits.values())

    assert [cache_hits(), cache_hits()] == [0, 1]
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [cache_hits(), cache_hits()] == [0, 1]


@pytest.fixture
def from_a_wheel(tmp_path, monkeypatch):
    """Compiles a loop as if for one processor, ships it, and says whether another processor loads it."""
    monkeypatch.setattr(cache, "PRECOMPILED", tmp_path / "wheel")

    def call_on(target, folder):
        monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / folder))
        monkeypatch.setattr(cache, "own_target", lambda: target)
        triple = compiling.loop(_triple)
        assert triple(2) == 6
        return bool(triple.stats.cache_hits)

    def is_loaded(built_for, run_on, change=lambda: None):
        assert not call_on(built_for, "build")
        next((tmp_path / "build").iterdir()).rename(cache.PRECOMPILED)
        change()
        return call_on(run_on, "user")

    return is_loaded


COMMON = ("x86_64-linux", cache.COMMON_CPU, cache.COMMON_FEATURES)
NEWER = ("x86_64-linux", "znver4", cache.COMMON_FEATURES + ",+avx512f")
OLDER = ("x86_64-linux", "ivybridge", cache.COMMON_FEATURES.replace("+avx2", "-avx2"))


@pytest.mark.parametrize(
    ("built_for", "run_on", "expected"),
    [
        (NEWER, NEWER, True),
        (COMMON, NEWER, True),
        (COMMON, OLDER, False),
        (NEWER, COMMON, False),
        (COMMON, ("x86_64-windows", *NEWER[1:]), False),
    ],
)
def test_a_wheels_code_runs_only_where_it_was_meant_to(from_a_wheel, built_for, run_on, expected):
    assert from_a_wheel(built_for, run_on) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("numba.__version__", "0.1.0"),
        ("sys.abiflags", "t"),
        ("numba.config.CPU_NAME", "znver4"),
        ("numba.config.BOUNDSCHECK", 2),
        ("glassfit.runtime.jit.cache._stamp", lambda file: "edited"),
    ],
)
def test_nor_with_another_numba_python_or_source(from_a_wheel, monkeypatch, name, value):
    assert not from_a_wheel(COMMON, NEWER, lambda: monkeypatch.setattr(name, value, raising=False))


def test_a_wheels_code_needs_no_folder_to_write_in(from_a_wheel, monkeypatch):
    no_folder = lambda: monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])  # noqa: E731
    assert from_a_wheel(COMMON, NEWER, no_folder)
