"""Threads for work that releases the GIL: inflating, hashing, compressing, waiting for patchelf."""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
_MAX_THREADS = 16
_PIPE_BATCH = 4


class Stopped(BaseException):
    """Unwinds a worker once the run has been interrupted."""


def available_cpus(cgroups: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """Count the CPUs that this process may use, by its affinity and its cgroup's CPU quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def read_words(*paths: str) -> list[str]:
        found = []
        for path in paths:
            with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
                found += file.read().split()
        return found

    groups = {"/"}
    for line in read_words(membership):
        group = line.split(":", 2)[-1]
        while group.startswith("/") and group not in groups:
            groups.add(group)
            group = os.path.dirname(group)
    for group in groups:
        cgroup_v1 = f"{cgroups}/cpu{group}/cpu.cfs_quota_us", f"{cgroups}/cpu{group}/cpu.cfs_period_us"
        limit = read_words(f"{cgroups}{group}/cpu.max") or read_words(*cgroup_v1)
        if len(limit) == 2 and all(word.isdigit() and int(word) for word in limit):
            cpus = min(cpus, -(-int(limit[0]) // int(limit[1])))
    return cpus


class _Batch:
    """The tasks of one `map` call."""

    def __init__(self, task: Callable[[int], object], order: Sequence[int], parent: "_Batch | None") -> None:
        self.task, self.pending, self.running = task, deque(order), 0
        #: The enclosing `map` calls, outermost first.
        self.ancestors: tuple[_Batch, ...] = (*parent.ancestors, parent) if parent else ()
        self.failures: dict[int, BaseException] = {}


class Workers:
    """A pool whose `map` may be called from inside a task: wheels, then members, then pieces of one.

    concurrent.futures deadlocks on such nesting, since a waiting caller keeps its thread. Here the
    caller works on its own batch, so `jobs` bounds the busy threads at every depth.
    """

    def __init__(self, jobs: int = 0) -> None:
        self.jobs = jobs or min(available_cpus(), _MAX_THREADS)
        self._changed = threading.Condition()
        self._batches: list[_Batch] = []
        self._threads: list[threading.Thread] = []
        self._current = threading.local()
        self._stopped = False

    def map(
        self, work: Callable[[Item], Value], items: Sequence[Item], size: Callable[[Item], int] | None = None
    ) -> list[Value]:
        """Apply `work` to each item and return the results in order. With `size`, the largest items start first."""
        results: list[Any] = [None] * len(items)

        def task(index: int) -> None:
            results[index] = work(items[index])

        order = sorted(range(len(items)), key=lambda index: -size(items[index]) if size else 0)
        batch = _Batch(task, order, getattr(self._current, "batch", None))
        try:
            with self._changed:
                self._batches.append(batch)
                self._start_threads(len(items) - 1)
                self._changed.notify_all()
            self._run_tasks(batch)
        except BaseException:
            # Only a signal gets here. Callers are about to close files that running tasks still read.
            self.close()
            raise
        with self._changed:
            self._batches.remove(batch)
        if batch.failures:
            raise batch.failures[min(batch.failures)]
        return results

    def both(self, one: Callable[[], Item], other: Callable[[], Value]) -> tuple[Item, Value]:
        """Call two functions, in parallel if a thread is free, and return both results."""
        works: list[Callable[[], Any]] = [one, other]
        first, second = self.map(lambda work: work(), works)
        return first, second

    def pipe(self, items: Iterator[Item], consume: Callable[[Item], None]) -> None:
        """Consume items in order while, if a thread is free, the next few are produced."""

        def produce() -> list[Item]:
            return list(islice(items, _PIPE_BATCH))

        def consume_all(some: list[Item]) -> None:
            for item in some:
                consume(item)

        ready = produce()
        while ready:
            ready, _ = self.both(produce, partial(consume_all, ready))

    def check(self) -> None:
        """Raise Stopped after an interrupt. Long loops call this, so that Ctrl-C works in the middle of a file."""
        if self._stopped:
            raise Stopped

    def close(self) -> None:
        """Stop the threads and wait for them."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                if thread.is_alive():
                    thread.join()

    def _start_threads(self, wanted: int) -> None:
        for _ in range(min(wanted, self.jobs - 1 - len(self._threads))):
            thread = threading.Thread(target=self._thread_main, name="wheelfix", daemon=True)
            # Append before starting, so that `close` finds it if a signal arrives in between.
            self._threads.append(thread)
            # Under a limit on processes or memory, the threads that exist do the work.
            with suppress(RuntimeError):
                thread.start()

    def _thread_main(self) -> None:
        with suppress(Stopped):
            self._run_tasks(None)

    def _run_tasks(self, own: _Batch | None) -> None:
        """Run pending tasks until the batch `own` is done, or, without one, until the pool closes."""
        while True:
            with self._changed:
                while True:
                    self.check()
                    if own and not own.pending and not own.running:
                        return
                    # A caller runs only its own batch and those nested in it. Other tasks may need a lock it holds.
                    allowed = (b for b in self._batches if own is None or b is own or own in b.ancestors)
                    if batch := next((b for b in allowed if b.pending), None):
                        break
                    self._changed.wait()
                index = batch.pending.popleft()
                batch.running += 1
            self._run(batch, index)

    def _run(self, batch: _Batch, index: int) -> None:
        outer, self._current.batch = getattr(self._current, "batch", None), batch
        try:
            batch.task(index)
        except Exception as failure:
            with self._changed:
                batch.failures[index] = failure
                batch.pending.clear()
        finally:
            self._current.batch = outer
            with self._changed:
                batch.running -= 1
                self._changed.notify_all()


class Budget:
    """Bounds the bytes that tasks hold at once. A task larger than the whole budget runs alone."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()

    @contextmanager
    def hold(self, size: int) -> Iterator[None]:
        """Wait until this many bytes are free, and reserve them for the block."""
        size = min(size, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._changed:
                self._free += size
                self._changed.notify_all()


class Allowance:
    """A thread-safe quota of bytes. Unlike a Budget, it never blocks and is never refilled."""

    def __init__(self, total: int) -> None:
        self._left, self._lock = total, threading.Lock()

    def take(self, size: int) -> bool:
        """Use up this many bytes, and tell whether there were enough."""
        with self._lock:
            if size > self._left:
                return False
            self._left -= size
            return True


class Memo(Generic[Key, Value]):
    """A cache that computes each key's value once, however many threads ask."""

    def __init__(self) -> None:
        self._values: dict[Key, Value] = {}
        self._locks: dict[Key, threading.Lock] = {}

    def get(self, key: Key, compute: Callable[[], Value]) -> Value:
        """Return the key's value, computing it on first use."""
        if key not in self._values:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._values:
                    self._values[key] = compute()
        return self._values[key]
