from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from glassfit.runtime.blas import one_blas_thread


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
