"""Zips that zipfile would not write, and a small wheel to start from."""

import struct
import zipfile
import zlib

from support.lab import INFO, MODULE, contents

WHEEL, METADATA, RECORD = (f"{INFO}/{name}" for name in ("WHEEL", "METADATA", "RECORD"))


def member(name, data=b"", **fields):
    """One member of raw_zip. `fields` override the header fields, with wrong values if need be."""
    name = name.encode() if isinstance(name, str) else name
    mode = 0o100755 if data.startswith(b"\x7fELF") else 0o100644
    defaults = {"flags": 0 if name.isascii() else 0x800, "method": 0, "time": 0, "date": 0x5AC1, "mode": mode}
    return defaults | {"name": name, "data": data, "crc": zlib.crc32(data), "size": len(data), "extra": b""} | fields


def bomb(name, size, start=b"", fill=b"\0"):
    """A deflated member of `size` MiB after `start`, made by repeating one compressed MiB."""
    block = (fill * (1 << 20))[: 1 << 20]
    pieces, crc = [], zlib.crc32(start)
    for piece in (start, block):
        stream = zlib.compressobj(9, zlib.DEFLATED, -15)
        pieces.append(stream.compress(piece) + stream.flush(zlib.Z_FULL_FLUSH))
    for _ in range(size):
        crc = zlib.crc32(block, crc)
    return member(name, pieces[0] + pieces[1] * size + b"\3\0", method=8, crc=crc, size=len(start) + (size << 20))


def raw_zip(path, members):
    """Write a zip by hand. A member's `local` holds the fields in which its local header differs from the directory."""
    body, directory = bytearray(), bytearray()

    def header(m):
        size, extra = m["size"], m["extra"]
        if size >= 0xFFFFFFFF:
            size, extra = 0xFFFFFFFF, struct.pack("<HHQ", 1, 8, size)
        values = (20, m["flags"], m["method"], m["time"], m["date"], m["crc"], len(m["data"]), size)
        return struct.pack("<5H3I2H", *values, len(m["name"]), len(extra)), m["name"] + extra

    for m in members:
        fixed, rest = header(m)
        where = struct.pack("<3H2I", 0, 0, 0, m["mode"] << 16, m.get("offset", len(body)))
        directory += b"PK\1\2\x14\3" + fixed + where + rest
        body += b"PK\3\4" + b"".join(header(m | m.get("local", {}))) + m["data"]
    number = len(members) & 0xFFFF
    end = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, number, number, len(directory), len(body), 0)
    path.write_bytes(body + directory + end)
    return path


def rewrite(wheel, *added, without=()):
    """The wheel with these members added. One that has the name of an old member does not replace it."""
    kept = [member(name, data) for name, data in contents(wheel).items() if name not in without]
    return raw_zip(wheel, [*kept, *added])


def symlink_member(name, target):
    return member(name, target.encode(), mode=0o120777)


def simple_wheel(lab, module, files=None, **options):
    return lab.wheel({"pkg/__init__.py": "", MODULE: module, **(files or {})}, **options)


def modes(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {info.filename: info.external_attr >> 16 for info in archive.infolist()}
