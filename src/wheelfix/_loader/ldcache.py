"""Parse ld.so.cache, in glibc's old, new and combined formats."""

import struct
import sys

_OLD, _NEW = b"ld.so-1.7.0", b"glibc-ld.so.cache1.1"
_OLD_HEADER, _OLD_ENTRY, _NEW_HEADER, _NEW_ENTRY = 16, 12, 48, 24
_LONGEST_PATH = 4096


def parse_cache(data: bytes) -> dict[str, list[str]]:
    """Map each library name to its paths, in the loader's order. Like the loader, ignore what is damaged."""
    if data.startswith(_NEW):
        return _parse_new(data, 0)
    if not data.startswith(_OLD) or not (counted := _count(data, 12, _OLD_HEADER, _OLD_ENTRY)):
        return {}
    order, number = counted
    end = _OLD_HEADER + number * _OLD_ENTRY
    if (start := data.find(_NEW, end, end + 8 + len(_NEW))) >= 0:
        return _parse_new(data, start)
    rows = struct.iter_unpack(order + "4xII", data[_OLD_HEADER:end])
    return _collect(data, end, list(rows))


def _parse_new(data: bytes, start: int) -> dict[str, list[str]]:
    first = start + _NEW_HEADER
    if not (counted := _count(data, start + len(_NEW), first, _NEW_ENTRY)):
        return {}
    order, number = counted
    rows = struct.iter_unpack(order + "4xII4xQ", data[first : first + number * _NEW_ENTRY])
    # An entry with hardware capabilities is a build for some processors only.
    return _collect(data, start, [(name, path) for name, path, capabilities in rows if not capabilities])


def _count(data: bytes, at: int, first: int, entry_size: int) -> tuple[str, int] | None:
    """Return the byte order, which may differ in a sysroot, and the number of entries."""
    if len(data) < first:
        return None
    number, order = min((struct.unpack_from(order + "I", data, at)[0], order) for order in "<>")
    return (order, number) if first + number * entry_size <= len(data) else None


def _collect(data: bytes, base: int, rows: list[tuple[int, int]]) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    encoding = sys.getfilesystemencoding()
    for name, path in rows:
        name_end = data.find(b"\0", base + name, base + name + _LONGEST_PATH)
        path_end = data.find(b"\0", base + path, base + path + _LONGEST_PATH)
        if name_end >= 0 and path_end >= 0:
            key = data[base + name : name_end].decode(encoding, "surrogateescape")
            paths.setdefault(key, []).append(data[base + path : path_end].decode(encoding, "surrogateescape"))
    return paths
