"""Fuzz targets for zips, wheels and static libraries. Each imports wheelfix itself, so that atheris instruments it."""

import contextlib
import io
import json
import os
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path

from fuzzing import Target, refill

WHEEL_NAME = "p-1-py3-none-any.whl"
WHEEL_FILES = {
    "p/a.py": b"print(1)\n" * 9,
    "p-1.data/scripts/\xe9": b"",
    "p-1.dist-info/METADATA": b"Metadata-Version: 2.4\nName: p\nVersion: 1\nRequires-Dist: q>1\nLicense-File: a\n",
    "p-1.dist-info/entry_points.txt": b"[console_scripts]\np = p.a:main [x]\n",
    "p-1.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "p-1.dist-info/RECORD": b'p/a.py,sha256=AA,81\n"p/b",sha512=AA,\np-1.dist-info/RECORD,,\n',
}
#: The wheel target reads its input as members: a kind (a file, or "l" for a symlink), a name and the content.
NEXT_MEMBER, NEXT_FIELD = b"\xfe", b"\xff"


def zip_target(folder: Path) -> Target:
    """Fuzz the zip reader, and compare what it reads with zipfile."""
    from wheelfix._wheel.zipread import Unpacker, ZipError, ZipReader

    fd = os.memfd_create("zip")

    def run(data: bytes) -> None:
        try:
            reader = ZipReader(refill(fd, data))
            ours = [b"".join(Unpacker(reader, entry)) for entry in reader.entries]
        except ZipError:
            return
        # pip reads with zipfile, so where both accept an archive they must see the same bytes.
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                theirs = [archive.read(info) for info in archive.infolist()]
        except Exception:
            return
        assert ours == theirs

    return run


def zip_seeds(folder: Path) -> Iterator[bytes]:
    class Pipe(io.BytesIO):
        """zipfile writes data descriptors where it cannot seek."""

        def seek(self, *_: object) -> int:
            raise OSError

    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        for file in (io.BytesIO(), Pipe()):
            with zipfile.ZipFile(file, "w", method) as archive:
                for name in list(WHEEL_FILES)[:2]:
                    archive.writestr(name, WHEEL_FILES[name])
            yield file.getvalue()
    # With these thresholds at zero, zipfile writes every ZIP64 field and record.
    limits = zipfile.ZIP64_LIMIT, zipfile.ZIP_FILECOUNT_LIMIT
    zipfile.ZIP64_LIMIT = zipfile.ZIP_FILECOUNT_LIMIT = 0
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a", b"one")
        archive.writestr("b", b"two")
    zipfile.ZIP64_LIMIT, zipfile.ZIP_FILECOUNT_LIMIT = limits
    yield file.getvalue()


def wheel_target(folder: Path) -> Target:
    """Fuzz the wheel reader. A mutated zip would fail its CRC, so this builds a valid zip from mutated members."""
    from wheelfix._commands.check.upload import upload_errors
    from wheelfix._model.errors import BadWheelError
    from wheelfix._provenance.history import read_history
    from wheelfix._runtime.runtime import Runtime
    from wheelfix._wheel.installable import installer_errors
    from wheelfix._wheel.wheel import open_wheel

    fd, path = os.memfd_create("wheel"), folder / WHEEL_NAME
    path.symlink_to(f"/proc/self/fd/{fd}")
    shared = Runtime({"TMPDIR": str(folder)}, jobs=1)

    def run(data: bytes) -> None:
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for member in data.split(NEXT_MEMBER):
                name, _, content = member[1:].partition(NEXT_FIELD)
                info = zipfile.ZipInfo(name.decode("utf-8", "replace").strip("\0") or "x")
                info.external_attr = (0o120777 if member[:1] == b"l" else 0o100644) << 16
                archive.writestr(info, content)
        refill(fd, file.getvalue())
        with contextlib.suppress(BadWheelError), open_wheel(str(path), shared) as wheel:
            for place in wheel.members:
                assert not {"", ".", ".."} & set(place.path.split("/")), place
            wheel.info.render(wheel.name, True)
            list(installer_errors(wheel))
            upload_errors(wheel)
            read_history(wheel)

    return run


def wheel_seeds(folder: Path) -> Iterator[bytes]:
    from wheelfix._provenance.history import FORMAT, FORMAT_KEY, SBOM_PATH

    files = [b"f" + name.encode() + NEXT_FIELD + data for name, data in WHEEL_FILES.items()]
    symlinks = [b"l" + name + NEXT_FIELD + to for name, to in ((b"p/b", b"a.py"), (b"q", b"./p"), (b"r/s", b"../q/b"))]
    yield NEXT_MEMBER.join(files)
    yield NEXT_MEMBER.join(files + symlinks)
    record = {"metadata": {"properties": [{"name": FORMAT_KEY, "value": FORMAT}]}, "components": [{"name": "a"}]}
    yield NEXT_MEMBER.join([*files, f"fp-1.dist-info/{SBOM_PATH}".encode() + NEXT_FIELD + json.dumps(record).encode()])
    yield NEXT_MEMBER.join([*files, b"f./p\\c.so\xff\x7fELF\2\1", b"fP-1.0.data/purelib/p/a.py\xff"])


def archive_target(folder: Path) -> Target:
    """Fuzz the reader of static libraries."""
    from wheelfix._elf.archive import Archive, ArchiveError

    def run(data: bytes) -> None:
        with contextlib.suppress(ArchiveError):
            archive = Archive(data)
            for member in map(archive.member, list(archive.index.values())[:4]):
                member.undefine(lambda name: name.startswith("f"))
                member.undefined()

    return run


def archive_seeds(folder: Path) -> Iterator[bytes]:
    source = b"int g(void); int f(void) { return g(); }"
    subprocess.run(["gcc", "-c", "-o", "f.o", "-x", "c", "-"], input=source, cwd=folder, check=True)
    subprocess.run(["ar", "rcs", "libf.a", "f.o"], cwd=folder, check=True)
    yield (folder / "libf.a").read_bytes()
