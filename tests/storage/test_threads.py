import itertools
import multiprocessing
import subprocess
import sys
import threading
from unittest.mock import Mock

import pytest

from shardprep.errors import OptionError
from shardprep.storage.retry import retry_on_disk
from shardprep.storage.threads import ThreadPool, in_order


def test_results_and_errors_come_in_order_whichever_ends_first():
    failed = threading.Event()

    def work(number):
        if number == 2:
            failed.set()
            raise KeyError(number)
        return failed.wait(30) and number

    with ThreadPool(3) as pool:
        results = pool.map(work, range(9), 3)
        assert [next(results), next(results)] == [0, 1]
        with pytest.raises(KeyError):
            next(results)


def test_a_scan_starts_with_few_requests_and_never_runs_far_ahead():
    drawn = []
    items = (drawn.append(number) or number for number in itertools.count())
    results = itertools.islice(in_order(abs, items, lambda _: 1), 100)
    ahead = [len(drawn) - number for number in results]
    assert (ahead[0], max(ahead)) == (4, 32)


def test_an_item_that_needs_no_request_runs_on_the_callers_thread():
    threads = in_order(lambda _: threading.current_thread(), range(6), lambda number: number % 2)
    assert [each is threading.current_thread() for each in threads] == [True, False] * 3


def test_closing_refuses_the_calls_that_have_not_begun():
    begun, released = threading.Event(), threading.Event()
    with ThreadPool(1, grace=0) as pool:
        first, second = pool.submit(lambda: begun.set() or released.wait(30)), pool.submit(int)
        assert begun.wait(30)
    released.set()
    assert first.result()
    for refused in (second, pool.submit(int)):
        with pytest.raises(OptionError, match="closed"):
            refused.result()


def test_a_forked_child_does_not_wait_for_its_parents_threads():
    released = threading.Event()

    def wait():
        with pytest.raises(OptionError, match="before a fork"):
            future.result(30)

    with ThreadPool(1) as pool:
        future = pool.submit(released.wait)
        child = multiprocessing.get_context("fork").Process(target=wait)
        child.start()
        child.join()
        released.set()
    assert (child.exitcode, future.result()) == (0, True)


def test_a_stalled_request_does_not_hold_up_the_exit():
    code = (
        "import threading; from shardprep.storage.threads import in_order, run_detached\n"
        "stall = threading.Event().wait; run_detached(stall)\n"
        "scan = in_order(lambda n: n and stall(), range(9), lambda n: 1); next(scan)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize(
    ("error", "pauses"),
    [
        (OSError, [0.05, 0.2, 0.8]),
        (FileNotFoundError, [0.05, 0.2, 0.8]),
        (PermissionError, []),
        (ValueError, []),
    ],
)
def test_a_disk_gets_three_short_pauses_for_a_fault_that_may_pass(monkeypatch, error, pauses):
    slept, read = [], Mock(side_effect=error)
    monkeypatch.setattr("shardprep.storage.retry.time", Mock(sleep=slept.append))
    with pytest.raises(error):
        retry_on_disk(read)
    assert (slept, read.call_count) == (pauses, len(pauses) + 1)
