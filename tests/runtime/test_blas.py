import threading
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from glassfit.runtime import blas
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.threads import map_tasks


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_the_limit_lasts_until_the_last_holder_leaves_on_whatever_thread():
    with one_blas_thread():
        pass
    before, first, second = blas_threads(), one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        second.__enter__()
        other.submit(first.__exit__, None, None, None).result()
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


class PerThreadLibrary(threading.local):
    """As MKL is. The tests' usual BLAS has one limit for the process."""

    num_threads = 8

    def set_num_threads(self, n):
        self.num_threads = n


def test_a_per_thread_limit_holds_on_the_pool_and_for_each_holder(monkeypatch):
    library, shared, all_running = PerThreadLibrary(), blas._libraries()[0], threading.Barrier(3, timeout=60)
    monkeypatch.setattr(blas, "_libraries", lambda: (shared, [library]))

    def limits():
        return map_tasks(lambda _: (all_running.wait(), library.num_threads)[1], range(3), 3)

    def as_second_holder():
        with one_blas_thread():
            inside = library.num_threads
        return inside, library.num_threads

    with one_blas_thread(), ThreadPoolExecutor(1) as other:
        assert limits() == [1, 1, 1]
        assert other.submit(as_second_holder).result() == (1, 8)
    assert limits() == [8, 8, 8]
