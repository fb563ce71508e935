import subprocess
import sys

import numpy as np
import pytest

import glassfit as gf
from glassfit.runtime import limits
from glassfit.runtime.errors import InputError

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how much memory is free")


@linux
def test_more_than_the_machine_has_is_refused():
    limits.require_memory(2**25, "A small fit")
    with pytest.raises(InputError, match=r"A large fit needs about 1,024\.0 TiB of memory, and .* Sample"):
        limits.require_memory(2**50, "A large fit", "Sample.")


@linux
@pytest.mark.parametrize("cap", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_the_process_cap_counts(cap):
    code = (
        f"import resource; resource.setrlimit(resource.{cap}, (2**28, 2**28))\n"
        "from glassfit.runtime.limits import available_memory; print(available_memory())"
    )
    assert 2**27 < float(subprocess.check_output([sys.executable, "-c", code])) < 2**28


def test_the_tightest_control_group_counts(tmp_path):
    (tmp_path / "own").write_text("0::/outer/inner\n")
    (tmp_path / "outer" / "inner").mkdir(parents=True)
    (tmp_path / "outer" / "inner" / "memory.max").write_text("max\n")
    (tmp_path / "outer" / "memory.max").write_text("1000\n")
    (tmp_path / "outer" / "memory.stat").write_text("anon 300\nfile 600\n")
    assert limits._container_free(tmp_path, tmp_path / "own") == 700


def test_a_failed_allocation_is_a_refusal():
    with (
        pytest.raises(InputError, match="This fit ran out of memory"),
        limits.refusing_memory_errors("This fit"),
    ):
        bytearray(2**60)


@pytest.mark.parametrize(
    "name", ["BoostingRegressor", "LinearRegressor", "SVMRegressor", "KernelRidgeRegressor"]
)
def test_a_fit_that_cannot_have_its_memory_is_refused(name, monkeypatch):
    X = np.random.default_rng(0).normal(size=(3000, 3000 if name == "LinearRegressor" else 1500))
    monkeypatch.setattr(limits, "available_memory", lambda: 1000.0)
    with pytest.raises(InputError, match=r"needs about .* of memory"):
        getattr(gf, name)().fit(X, X[:, 0])


def test_too_many_columns_or_classes_are_refused():
    with pytest.raises(InputError, match="100,001 columns; the limit is 100,000"):
        gf.LinearRegressor().fit(np.zeros((2, 100_001)), [0, 1])
    with pytest.raises(InputError, match="10,001 classes; the limit is 10,000"):
        gf.LinearClassifier().fit(np.zeros((10_001, 1)), np.arange(10_001))
