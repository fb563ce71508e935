"""Two sets of claims on one folder stand for two processes, each with its own compiled functions."""

import threading

import pytest
from numba.core.errors import TypingError

from glassfit.runtime.jit import parallel
from glassfit.runtime.jit.compile import inline, loop, routine, summing_loop

pytestmark = pytest.mark.skipif(not parallel.IS_SUPPORTED, reason="needs file locks")

SOURCE = """
@inline
def double(x):
    return 2 * x

@routine
def add_one(x):
    return x + 1

@loop
def whole(x):
    return add_one(double(x))

@routine
def inner(x):
    return double(x)

@loop
def outer(x):
    return inner(x)

@loop
def faulty(x):
    return x.no_such_field
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (file := tmp_path / "program.py").write_text(SOURCE)

    def fresh(loop=loop):
        names = {"__name__": __name__, "inline": inline, "routine": routine, "loop": loop}
        exec(compile(SOURCE, file, "exec"), names)
        return names

    return fresh


def claimed_by_another(function, folder):
    owner = parallel.Claims(str(folder))
    assert owner.obtain(function._cache, (function.typeof_pyval(3),)) is None
    return owner


@pytest.mark.parametrize(("kind", "is_shared"), [(loop, True), (summing_loop, False)])
def test_a_helper_compiles_the_pieces_of_a_claimed_loop(program, tmp_path, kind, is_shared):
    first, second, helper = program(kind), program(kind), parallel.Claims(str(tmp_path))
    owner = claimed_by_another(first["whole"], tmp_path)
    with helper.in_force(), helper.unless_claimed():
        second["whole"](3)
        pytest.fail("the loop is another's to compile")
    with owner.in_force():
        assert first["whole"](3) == 7
    assert [bool(first[name].stats.cache_hits) for name in ("double", "add_one")] == [is_shared] * 2
    assert (second["whole"](3), bool(second["whole"].stats.cache_hits)) == (7, True)


def test_a_process_that_waits_takes_over_from_an_owner_that_ends(program, tmp_path):
    owner = claimed_by_another(program()["whole"], tmp_path)
    [name] = owner._held
    threading.Timer(0.3, owner.release, [name]).start()
    with parallel.Claims(str(tmp_path)).in_force():
        assert program()["whole"](3) == 7
        assert not owner._held


def test_looking_for_pieces_does_not_spoil_the_compile_around_it(program, tmp_path):
    owner = claimed_by_another(program()["inner"], tmp_path)
    [name] = owner._held
    threading.Timer(1, owner.release, [name]).start()
    with parallel.Claims(str(tmp_path)).in_force():
        assert program()["outer"](3) == 6


def test_a_compile_that_fails_gives_up_its_claim(program, tmp_path):
    claims = parallel.Claims(str(tmp_path))
    with claims.in_force():
        with pytest.raises(TypingError, match="no_such_field"):
            program()["faulty"](3)
        assert not claims._held


def test_no_process_waits_for_ever(program, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "_MOST_WAITING_SECONDS", 0.1)
    owner = claimed_by_another(program()["whole"], tmp_path)
    with parallel.Claims(str(tmp_path)).in_force():
        assert program()["whole"](3) == 7
    owner.release(*owner._held)
