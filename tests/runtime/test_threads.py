import threading

import pytest

from glassfit.runtime import progress
from glassfit.runtime.threads import map_blocks, map_tasks, thread_count


def test_results_come_back_in_order_and_calls_may_nest():
    results = map_tasks(lambda i: sum(map_tasks(lambda j: i * j, range(5), 3)), range(20), 4)
    assert results == [10 * i for i in range(20)]


@pytest.mark.parametrize("n_threads", [1, 3])
def test_blocks_do_not_depend_on_the_threads(n_threads):
    assert map_blocks(lambda start, stop: (start, stop), 10, 4, n_threads) == [(0, 4), (4, 8), (8, 10)]


def test_one_failure_cancels_the_other_tasks():
    both_running = threading.Barrier(2, timeout=60)

    def task(index):
        both_running.wait()
        if index:
            raise KeyError("first")
        while True:
            progress.stop_if_cancelled()

    with pytest.raises(KeyError, match="first"):
        map_tasks(task, range(2), 2)


def test_a_deadline_follows_the_work_onto_other_threads():
    both_running = threading.Barrier(2, timeout=60)
    with progress.time_limit(-1):
        assert map_tasks(lambda _: (both_running.wait(), progress.out_of_time())[1], range(2), 2) == [
            True,
            True,
        ]
    assert not progress.out_of_time()


def test_n_jobs_has_scikit_learns_meaning():
    assert (thread_count(None), thread_count(3), thread_count(-10_000)) == (1, 3, 1)
    assert thread_count(-2) == max(1, thread_count(-1) - 1)
