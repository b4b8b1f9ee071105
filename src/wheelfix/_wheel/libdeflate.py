"""The system's libdeflate, with the interface of the `deflate` package, for the Pythons that do not install that.

Importing this raises ImportError where the system has none.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p

try:
    _library = ctypes.CDLL("libdeflate.so.0")
except OSError as cause:
    raise ImportError(str(cause)) from cause

_new_compressor = ctypes.CFUNCTYPE(c_void_p, c_int)(("libdeflate_alloc_compressor", _library))
_new_decompressor = ctypes.CFUNCTYPE(c_void_p)(("libdeflate_alloc_decompressor", _library))
_free_compressor = ctypes.CFUNCTYPE(None, c_void_p)(("libdeflate_free_compressor", _library))
_free_decompressor = ctypes.CFUNCTYPE(None, c_void_p)(("libdeflate_free_decompressor", _library))
_bound = ctypes.CFUNCTYPE(c_size_t, c_void_p, c_size_t)(("libdeflate_deflate_compress_bound", _library))
#: The compressor or decompressor, the input and its size, and the output and its size.
_ARGUMENTS = (c_void_p, c_char_p, c_size_t, c_void_p, c_size_t)
_compress = ctypes.CFUNCTYPE(c_size_t, *_ARGUMENTS)(("libdeflate_deflate_compress", _library))
_decompress = ctypes.CFUNCTYPE(c_int, *_ARGUMENTS, POINTER(c_size_t))(("libdeflate_deflate_decompress", _library))


class DeflateError(Exception):
    """The compressed bytes are damaged."""


def deflate_compress(data: bytes | bytearray | memoryview, level: int) -> bytes:
    """Compress a buffer as a raw deflate stream."""
    if not (compressor := _new_compressor(level)):
        raise MemoryError
    try:
        output = ctypes.create_string_buffer(_bound(compressor, len(data)))
        return ctypes.string_at(output, _compress(compressor, bytes(data), len(data), output, len(output)))
    finally:
        _free_compressor(compressor)


def deflate_decompress(data: bytes | bytearray | memoryview, size: int) -> bytes:
    """Inflate a raw deflate stream of up to `size` bytes."""
    if not (decompressor := _new_decompressor()):
        raise MemoryError
    try:
        output, written = ctypes.create_string_buffer(size), c_size_t()
        if _decompress(decompressor, bytes(data), len(data), output, size, written):
            raise DeflateError
        return ctypes.string_at(output, written.value)
    finally:
        _free_decompressor(decompressor)
