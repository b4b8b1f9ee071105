"""The console script. It imports nothing slow until an interrupt can no longer show a traceback."""

import _signal  # type: ignore[import-not-found]
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wheelfix._stages.write.head_start import HeadStart


def _tune() -> None:
    """Set the interpreter up for a short run on several threads."""
    # A run makes many records and few cycles. At the usual rate, tracing them takes a tenth of its time.
    gc.set_threshold(200_000, 10, 10)
    # A thread that comes back from hashing or compressing would otherwise wait 5 ms for its turn.
    sys.setswitchinterval(0.0001)
    # glibc returns freed memory to the kernel until it has seen a larger block freed, so each buffer would fault anew.
    bytes(8 << 20)


def _head_start(words: list[str]) -> "HeadStart | None":
    """Start on the first wheel of what looks like a repair, unless the user has counted the threads."""
    wheels = [word for word in words if word.endswith(".whl")]
    if words[:1] != ["repair"] or not wheels or any(word.startswith(("-j", "--jo")) for word in words):
        return None
    from wheelfix._stages.write.head_start import HeadStart

    return HeadStart(wheels[0], os.environ)


def run() -> None:
    """Set up signals and the interpreter for a short run, then start the command line."""
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    _tune()
    head_start = _head_start(sys.argv[1:])
    from wheelfix._frontend.cli import main

    main.run(head_start)


if __name__ == "__main__":
    run()
