"""Report the longest chain of steps that cannot overlap in one repair: its time on any number of cores.

    python scripts/benchmark/chain.py WHEEL [OPTION...]

The repair runs on one thread, and each step is charged its CPU time. Tasks that wheelfix hands to its threads
together could run at once, so only the longest of them counts towards the chain.
"""

import os
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from wheelfix.__main__ import _tune
from wheelfix._runtime.workers import Workers

#: Seconds, by the name of the step.
Chain = Counter[str]
_SHORTEST_SHARE = 0.01
#: A step is known by the function that a thread was given.
_STEPS = {
    "repair_all.repair_group": "resolving, judging and planning",
    "Wheel._scan_all": "parsing the largest member",
    "Workers.pipe.produce": "inflating the largest member, and gathering the zip's bytes",
    "Workers.pipe.consume_all": "hashing and spooling the largest member, and writing the zip",
    "verify_zip.verify": "reading the zip back",
    "inspect": "looking up packages",
    "DigestStore.sha256": "hashing a library",
    "Writer._pack_all.produce": "reading an edit back, and compressing a file whole",
    "PiecePacker.pack.digest": "hashing a patched file",
    "PiecePacker.pack.compress": "finding the blocks to keep",
    "PiecePacker._compress_all": "compressing a piece",
    "PiecePacker._compress_all.produce": "compressing a piece, or reading kept blocks back",
}


def cpu_seconds() -> tuple[float, float]:
    """Return the CPU time so far of this process, and of the programs that it has run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time(), children.ru_utime + children.ru_stime


def _name_of(work: Callable[..., Any]) -> str:
    name = getattr(work, "func", work).__qualname__
    return name.replace(".<locals>", "").removesuffix(".<lambda>")


class Tracer:
    """Stands in for the thread pool, and keeps the longest chain of the task that is running."""

    def __init__(self) -> None:
        self.chain, self._step, self._clock = Chain(), "start-up and reporting", (0.0, 0.0)

    def charge(self) -> None:
        """Add the time since the last call to the current step."""
        (own, programs), self._clock = self._clock, cpu_seconds()
        self.chain[self._step] += self._clock[0] - own
        self.chain["patchelf and other programs"] += self._clock[1] - programs

    def run(self, calls: Sequence[tuple[Callable[..., Any], tuple[Any, ...]]]) -> list[Any]:
        """Make calls that could overlap, and extend the chain by the longest."""
        self.charge()
        before, step, longest, results = self.chain, self._step, Chain(), []
        for work, arguments in calls:
            self.chain, self._step = Chain(), _name_of(work)
            results.append(work(*arguments))
            self.charge()
            longest = max(longest, self.chain, key=Counter.total)
        self.chain, self._step = before + longest, step
        return results


def main() -> None:
    _tune()
    tracer = Tracer()
    Workers.map = lambda _, work, items, size=None: tracer.run([(work, (item,)) for item in items])
    Workers.both = lambda _, one, other: tuple(tracer.run([(one, ()), (other, ())]))
    from wheelfix._frontend.cli.console import Console
    from wheelfix._frontend.cli.main import main as wheelfix

    with tempfile.TemporaryDirectory() as folder:
        words = ["repair", "--quiet", "--jobs", "1", "--wheel-dir", folder, *sys.argv[1:]]
        if status := wheelfix(words, Console(sys.stderr, sys.stderr, os.environ), os.environ):
            sys.exit(status)
        tracer.charge()
    work, chain = sum(cpu_seconds()), tracer.chain.total()
    for step, seconds in tracer.chain.most_common():
        if seconds >= _SHORTEST_SHARE * chain:
            print(f"{seconds:7.2f} s  {_STEPS.get(step, step)}")
    print(f"{chain:7.2f} s  in the longest chain, of {work:.2f} s of work: enough for {work / chain:.1f} cores")


if __name__ == "__main__":
    main()
