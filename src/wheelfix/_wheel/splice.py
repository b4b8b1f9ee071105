"""Leave a finished deflate stream open, so that another can follow it. libdeflate can only write finished ones.

The last block's "final" bit is cleared, and an empty stored block pads the stream to a whole byte. Only an inflater
knows where that block starts and ends. zlib tells, given Z_BLOCK, which Python's module does not offer: hence ctypes.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_uint, c_ulong, c_void_p

_Z_BLOCK, _RAW_STREAM = 5, -15
#: The parts of `data_type`: how many bits of the last byte are unread, and whether a block has just ended.
_UNREAD_BITS, _BETWEEN_BLOCKS = 7, 128
#: An empty stored block is three zero bits, zeros up to the next byte, and these.
_STORED_HEADER_BITS, _EMPTY_LENGTHS = 3, b"\0\0\xff\xff"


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
    """Reopens streams with the inflater of one shared library. Threads may share it."""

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
        raw, output = bytearray(finished) + bytes(1 + len(_EMPTY_LENGTHS)), bytearray(len(content) + 1)
        stream = _Stream(next_in=_address(raw), next_out=_address(output), avail_out=len(output))
        if self._start(stream, _RAW_STREAM, *self._version):
            raise MemoryError
        try:
            stream.avail_in, was_final = len(finished), False
            while not was_final:
                if not stream.avail_in:
                    return None
                was_final = self._clear_final_bit(stream, raw)
                if not self._read_block(stream):
                    return None
            if stream.avail_in:
                return None
            ending = bytes(stream.data_type & _UNREAD_BITS < _STORED_HEADER_BITS) + _EMPTY_LENGTHS
            end, stream.avail_in = len(finished) + len(ending), len(ending)
            raw[len(finished) : end] = ending
            if self._clear_final_bit(stream, raw) or not self._read_block(stream):
                return None
            is_open = not stream.avail_in and stream.data_type == _BETWEEN_BLOCKS
            del output[stream.total_out :]
            return raw[:end] if is_open and output == content else None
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
