"""The thread pool, the memory budget and the count of CPUs."""

import os
import threading
import time

import pytest

from wheelfix._runtime.workers import Allowance, Budget, Memo, Workers, available_cpus


@pytest.fixture(params=[1, 2, 5])
def workers(request):
    pool = Workers(request.param)
    yield pool
    pool.close()


class Gauge:
    """Records the peak amount that threads hold at once."""

    def __init__(self):
        self.lock, self.now, self.most = threading.Lock(), 0, 0

    def hold(self, amount):
        with self.lock:
            self.now += amount
            self.most = max(self.most, self.now)
        time.sleep(0.001)
        with self.lock:
            self.now -= amount
        return amount


def test_nested_maps_keep_their_order_and_the_bound_on_threads(workers):
    gauge = Gauge()

    def row(one):
        return workers.map(lambda other: gauge.hold(1) * one * other, range(6), size=lambda other: other)

    assert workers.map(row, range(6)) == [[one * other for other in range(6)] for one in range(6)]
    assert gauge.most <= workers.jobs


def test_all_threads_work_at_once(workers):
    barrier = threading.Barrier(workers.jobs, timeout=300)
    assert sorted(workers.map(lambda _: barrier.wait(), range(workers.jobs))) == list(range(workers.jobs))


def test_a_failure_waits_for_running_tasks_and_leaves_the_pool_usable(workers):
    gauge = Gauge()
    with pytest.raises(ZeroDivisionError):
        workers.map(lambda number: gauge.hold(1) / (number - 3), range(50))
    assert gauge.now == 0 and workers.map(str, [1, 2]) == ["1", "2"]


def test_a_memo_computes_once_even_if_that_takes_the_pool(workers):
    memo, calls = Memo(), []

    def compute():
        calls.append(None)
        return sum(workers.map(Gauge().hold, range(5)))

    assert workers.map(lambda _: memo.get("key", compute), range(9)) == [10] * 9 and len(calls) == 1


def test_a_budget_bounds_what_is_held_and_admits_what_exceeds_it(workers):
    budget, gauge = Budget(10), Gauge()

    def task(size):
        with budget.hold(size):
            return gauge.hold(min(size, 10))

    assert len(workers.map(task, [4, 6, 99, 3, 7, 5] * 3)) == 18 and gauge.most == 10


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"a/b/cpu.max": "max 100000"}, None),
        ({"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_control_groups_quota_limits_the_cpus(tmp_path, files, quota):
    for name, text in {**files, "membership": "0::/a/b"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    cpus = len(os.sched_getaffinity(0))
    assert available_cpus(str(tmp_path), str(tmp_path / "membership")) == min(cpus, quota or cpus)


def test_a_pipe_keeps_the_order_and_reads_only_a_little_ahead(workers):
    made, seen = [], []
    workers.pipe((made.append(n) or n for n in range(100)), lambda n: seen.append((n, len(made) - n)))
    assert [n for n, _ in seen] == list(range(100)) and max(ahead for _, ahead in seen) <= 8


def test_a_failure_at_either_end_of_a_pipe_is_raised(workers):
    with pytest.raises(ZeroDivisionError):
        workers.pipe((1 / (9 - n) for n in range(20)), lambda _: None)
    with pytest.raises(ZeroDivisionError):
        workers.pipe(iter(range(20)), lambda n: 1 / (9 - n))


def test_an_allowance_is_never_overdrawn(workers):
    allowance = Allowance(10)
    assert sum(workers.map(allowance.take, [3] * 20)) == 3
    assert [allowance.take(2), allowance.take(1)] == [False, True]
