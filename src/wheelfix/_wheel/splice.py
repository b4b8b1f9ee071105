"""Leave a finished deflate stream open, so that another can follow it. libdeflate can only write finished ones.

The last block's "final" bit is cleared, and an empty stored block pads the stream to a whole byte. Only an inflater
knows where that block starts and ends. zlib tells, given Z_BLOCK, which Python's module does not offer: hence ctypes.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_uint, c_ulong, c_void_p

_Z_NO_FLUSH, _Z_BLOCK, _RAW_STREAM = 0, 5, -15
#: The parts of `data_type`: how many bits of the last byte are unread, and where in the stream the inflater is.
_UNREAD_BITS, _IN_LAST_BLOCK, _BETWEEN_BLOCKS = 7, 64, 128
_STEP = 256 << 10
#: No block of libdeflate's holds more content than this, and up to the last one the inflater need not stop.
_LONGEST_BLOCK = 300 << 10
#: An empty stored block is three zero bits, zeros up to the next byte, and these.
STORED_HEADER_BITS, EMPTY_LENGTHS = 3, b"\0\0\xff\xff"


class _Stream(ctypes.Structure):
    """zlib's z_stream. zlib-ng's is the same up to `data_type`, and no longer."""

    _fields_ = (
        ("next_in", c_void_p),
        ("avail_in", c_uint),
        ("total_in", c_ulong),
        ("next_out", c_void_p),
        ("avail_out", c_uint),
        ("total_out", c_ulong),
        ("message_state_and_allocator", c_void_p * 5),
        ("data_type", c_int),
        ("checksum_and_reserved", c_ulong * 2),
    )


class Splicer:
    """Reopens streams and finds their blocks, with the inflater of one shared library. Threads may share it."""

    def __init__(self, library: str, prefix: str = "") -> None:
        """Load zlib, or zlib-ng with its prefix. Raises OSError or AttributeError where that fails."""
        loaded, stream = ctypes.CDLL(library), POINTER(_Stream)

        def function(name: str, *more: type) -> Callable[..., int]:
            return ctypes.CFUNCTYPE(c_int, stream, *more)((prefix + name, loaded))

        if prefix:
            self._start, self._version = function("inflateInit2", c_int), tuple[object, ...]()
        else:
            self._start = function("inflateInit2_", c_int, c_char_p, c_int)
            self._version = (b"1", ctypes.sizeof(_Stream))
        self._inflate, self._end = function("inflate", c_int), function("inflateEnd")
        self._prime = function("inflatePrime", c_int, c_int)

    def reopen(self, finished: bytes | bytearray | memoryview, content: bytes) -> bytearray | None:
        """Return the stream left open, or None unless it inflates to `content`.

        Each change is made before the inflater gets there, so this is also the read-back of the result.
        """
        head = len(content) - _LONGEST_BLOCK
        return (head > 0 and self._reopen(finished, content, head)) or self._reopen(finished, content, 0)

    def _reopen(self, finished: bytes | bytearray | memoryview, content: bytes, head: int) -> bytearray | None:
        """Do the work of `reopen`. This also fails if the last block starts within the first `head` bytes."""
        raw, output = bytearray(finished) + bytes(1 + len(EMPTY_LENGTHS)), bytearray(len(content) + 1)
        with self._inflating() as stream:
            stream.next_in, stream.avail_in, stream.next_out = _address(raw), len(finished), _address(output)
            if head:
                stream.avail_out = head
                if self._inflate(stream, _Z_NO_FLUSH) or stream.data_type & (_IN_LAST_BLOCK | _BETWEEN_BLOCKS):
                    return None
            stream.avail_out, was_final = len(output) - stream.total_out, False
            if head and not self._read_block(stream):
                return None
            while not was_final:
                if not stream.avail_in:
                    return None
                was_final = self._clear_final_bit(stream, raw)
                if not self._read_block(stream):
                    return None
            if stream.avail_in:
                return None
            ending = bytes(stream.data_type & _UNREAD_BITS < STORED_HEADER_BITS) + EMPTY_LENGTHS
            end, stream.avail_in = len(finished) + len(ending), len(ending)
            raw[len(finished) : end] = ending
            if self._clear_final_bit(stream, raw) or not self._read_block(stream):
                return None
            is_open = not stream.avail_in and stream.data_type == _BETWEEN_BLOCKS
            del output[stream.total_out :]
            return raw[:end] if is_open and output == content else None

    def blocks(self, chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int | None]]:
        """Inflate a stream step by step, until its last block or any damage.

        Each step gives some content and, if a block ends with that, how many bits of the stream have been read.
        """
        output = bytearray(_STEP)
        with self._inflating() as stream:
            for chunk in filter(None, map(bytearray, chunks)):
                stream.next_in, stream.avail_in = _address(chunk), len(chunk)
                while stream.avail_in:
                    stream.next_out, stream.avail_out = _address(output), _STEP
                    if self._inflate(stream, _Z_BLOCK) or stream.data_type & _IN_LAST_BLOCK:
                        return
                    content = bytes(memoryview(output)[: _STEP - stream.avail_out])
                    bits = 8 * stream.total_in - (stream.data_type & _UNREAD_BITS)
                    yield content, bits if stream.data_type & _BETWEEN_BLOCKS else None

    @contextmanager
    def _inflating(self) -> Iterator[_Stream]:
        stream = _Stream()
        if self._start(stream, _RAW_STREAM, *self._version):
            raise MemoryError
        try:
            yield stream
        finally:
            self._end(stream)

    def _clear_final_bit(self, stream: _Stream, raw: bytearray) -> bool:
        """Clear the first bit of the block that comes next, and tell whether it was set."""
        unread = stream.data_type & _UNREAD_BITS
        byte, bit = divmod(8 * stream.total_in - unread, 8)
        was_set = bool(raw[byte] >> bit & 1)
        raw[byte] &= ~(1 << bit)
        if was_set and unread:
            # The inflater has already taken that byte, so its copy is replaced.
            self._prime(stream, -1, 0)
            self._prime(stream, unread, raw[byte] >> bit)
        return was_set

    def _read_block(self, stream: _Stream) -> bool:
        return not self._inflate(stream, _Z_BLOCK) and bool(stream.data_type & _BETWEEN_BLOCKS)


def _address(buffer: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))
