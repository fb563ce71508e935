import subprocess
import sys

import pytest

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
    assert limits._container_room(tmp_path, tmp_path / "own") == 700


def test_a_failed_allocation_is_a_refusal():
    with (
        pytest.raises(InputError, match="This fit ran out of memory"),
        limits.refusing_memory_errors("This fit"),
    ):
        bytearray(2**60)
