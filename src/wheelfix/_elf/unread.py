"""Search and slice a large table of a file without holding it in memory."""

from collections.abc import Callable

_FIRST_STEP, _LARGEST_STEP = 1 << 9, 1 << 20


class UnreadBytes:
    """A range of a file with `len`, slices and `find`, as for bytes. It works only while the file is open."""

    def __init__(self, read_at: Callable[[int, int], bytes], size: int) -> None:
        self._read_at, self._size = read_at, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        return self._read_at(start, max(0, stop - start))

    def find(self, wanted: bytes, start: int = 0) -> int:
        """Return the first offset from `start` at which these bytes lie, or -1."""
        # Most searches are for the end of a name, which is near.
        step = _FIRST_STEP
        while start < self._size:
            found = self[start : start + step + len(wanted)].find(wanted)
            if found >= 0:
                return start + found
            start, step = start + step, min(2 * step, _LARGEST_STEP)
        return -1
