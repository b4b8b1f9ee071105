"""The fuzzer's targets and their seeds. A target imports wheelfix only when it is made, so that atheris sees it."""

import os
from collections.abc import Callable

Target = Callable[[bytes], None]


def refill(fd: int, data: bytes) -> int:
    """Replace an open file's content."""
    os.ftruncate(fd, 0)
    os.pwrite(fd, data, 0)
    return fd
