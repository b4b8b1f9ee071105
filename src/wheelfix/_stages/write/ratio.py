"""Keep a wheel from being compressed so well that PyPI takes it for a zip bomb."""

import zlib

from wheelfix._model import limits
from wheelfix._runtime.scratch import Scratch, writing
from wheelfix._wheel import codec
from wheelfix._wheel.zipread import DEFLATED
from wheelfix._wheel.zipwrite import Item, Packed


def within_ratio(items: list[Item], scratch: Scratch) -> list[Item]:
    """Return the members, with as much left uncompressed as PyPI's limit on the ratio demands. Mostly that is none."""
    smallest = limits.smallest_for_pypi(sum(item.packed.size for item in items))
    lacking = smallest - sum(item.packed.compressed_size for item in items)
    if lacking <= 0:
        return items
    loosened = {}
    for item in sorted(items, key=lambda item: item.packed.compressed_size - item.packed.size):
        if lacking > 0 and item.packed.method == DEFLATED:
            loosened[item.name] = _partly_stored(item.packed, item.packed.compressed_size + lacking, scratch)
            lacking -= loosened[item.name].compressed_size - item.packed.compressed_size
    return [item._replace(packed=loosened.get(item.name, item.packed)) for item in items]


def _partly_stored(packed: Packed, wanted: int, scratch: Scratch) -> Packed:
    """Write a deflate stream that starts with stored blocks, until it has the wanted size."""
    path, raw_crc = scratch.path(), 0
    with writing(path), open(path, "wb") as file:
        for piece in codec.inflate_stream(packed.chunks(), packed.size):
            stream = zlib.compressobj(0 if file.tell() < wanted else codec.ZLIB_LEVEL, zlib.DEFLATED, -zlib.MAX_WBITS)
            raw = stream.compress(piece) + stream.flush(zlib.Z_SYNC_FLUSH)
            raw_crc = codec.crc32(raw, raw_crc)
            file.write(raw)
        file.write(codec.END_OF_STREAM)
        size = file.tell()
    return packed._replace(
        compressed_size=size, raw_crc=codec.crc32(codec.END_OF_STREAM, raw_crc), source=path, offset=0
    )
