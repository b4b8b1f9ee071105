"""Estimate how far a file compresses, from a sample of it."""

import os
from collections.abc import Callable

from wheelfix._model.errors import doing
from wheelfix._wheel import codec

_SLICE = 8 << 10
#: One slice for so many bytes, within these bounds.
_STRIDE, _FEWEST, _MOST = 50 * _SLICE, 4, 64
#: Slices lose the matches that reach back into what precedes them. Measured on Debian's libraries.
_SLICING_LOSS = 1.09


def compressed_size(read_at: Callable[[int, int], bytes], size: int) -> int:
    """Estimate the deflated size of some content. `read_at` takes an offset and a length."""
    slices = min(max(size // _STRIDE, _FEWEST), _MOST)
    if size <= slices * _SLICE:
        return min(size, len(codec.deflate(read_at(0, size), None))) if size else 0
    sample = b"".join(read_at((size - _SLICE) * (2 * n + 1) // (2 * slices), _SLICE) for n in range(slices))
    ratio = len(codec.deflate(sample, None)) / (slices * _SLICE)
    # What does not compress has no matches to lose.
    return size if ratio > 0.98 else int(size * ratio / _SLICING_LOSS)


def compressed_file_size(path: str) -> int:
    """Estimate the deflated size of a file."""
    with doing("read", path), open(path, "rb", buffering=0) as file:
        fd = file.fileno()
        return compressed_size(lambda offset, length: os.pread(fd, length, offset), os.fstat(fd).st_size)
