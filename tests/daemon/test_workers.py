import threading

from clues.daemon.workers import WorkerPool, retry_starved_pools
from tests.support.scripts import eventually


def test_tasks_run_at_once_up_to_the_limit_and_the_rest_in_order():
    gate, started = threading.Semaphore(0), []
    pool = WorkerPool(3, print)
    for number in range(6):
        pool.submit(lambda number=number: (started.append(number), gate.acquire()))
    eventually(lambda: len(started) == 3)
    assert (sorted(started), pool.threads, pool.unfinished) == ([0, 1, 2], 3, 6)
    for number in (3, 4, 5):
        gate.release()
        eventually(lambda number=number: started[-1] == number)
    gate.release(3)
    eventually(lambda: not pool.unfinished)


def test_idle_threads_end_even_while_a_trickle_of_work_goes_on():
    pool, together = WorkerPool(20, print, idle_time=0.5), threading.Barrier(21)
    for _ in range(20):
        pool.submit(together.wait)
    together.wait(60)
    eventually(lambda: pool.submit(int) or pool.threads <= 2)
    eventually(lambda: pool.threads == 0)
    pool.submit(together.abort)
    eventually(lambda: together.broken)


def test_a_task_that_raises_is_reported_and_costs_nothing_else():
    seen = []
    pool = WorkerPool(1, seen.append)
    pool.submit(lambda: 1 / 0)
    pool.submit(lambda: seen.append("next"))
    eventually(lambda: len(seen) == 2)
    assert isinstance(seen[0], ZeroDivisionError) and seen[1] == "next"


def test_work_survives_a_moment_without_threads():
    pool, done = WorkerPool(1, print), threading.Event()
    usual = threading.stack_size(2**60)  # no system can start such a thread
    try:
        pool.submit(done.set)
        retry_starved_pools()
    finally:
        threading.stack_size(usual)
    assert pool.threads == 0
    retry_starved_pools()
    assert done.wait(60)
