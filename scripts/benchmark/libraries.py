"""Time our ELF reader against pyelftools, and our zip writer against wheel, on the wheels that are given.

    python scripts/benchmark/libraries.py WHEEL...

docs/architecture.md quotes the results. The times are CPU time in one thread.
"""

import io
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from elftools.elf.elffile import ELFFile
from wheel.wheelfile import WheelFile

from wheelfix._elf.facts import parse
from wheelfix._elf.image import MAGIC, Image
from wheelfix._runtime.runtime import Runtime
from wheelfix._wheel.wheel import open_wheel
from wheelfix._wheel.zipwrite import ZipMember, ZipTimestamp, verify_zip, write_zip


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def read_with_pyelftools(data: bytes) -> list[object]:
    """Read less than `parse` does: the dynamic entries and the names of the imports."""
    elf = ELFFile(io.BytesIO(data))
    dynamic, symbols = elf.get_section_by_name(".dynamic"), elf.get_section_by_name(".dynsym")
    if dynamic is None or symbols is None:
        return []
    return [*dynamic.iter_tags(), *(s.name for s in symbols.iter_symbols() if s["st_shndx"] == "SHN_UNDEF")]


def copy_with_wheel(path: Path, folder: str) -> None:
    with WheelFile(path) as source, WheelFile(Path(folder, path.name), "w") as target:
        for info in source.infolist():
            if not info.is_dir() and info.filename != source.record_path:
                target.writestr(info.filename, source.read(info))


def copy_with_ours(path: Path, folder: str) -> None:
    with (
        closing(Runtime({}, jobs=1)) as runtime,
        open_wheel(str(path), runtime) as wheel,
        open(Path(folder, path.name), "w+b") as file,
    ):
        items = [ZipMember(member.file.name, 0o644, ZipTimestamp(), member.packed) for member in wheel.members.values()]
        write_zip(file, items, lambda done: None, runtime.workers)
        file.flush()
        verify_zip(file.fileno(), items, runtime.workers)


def compare(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        binaries = [data for data in map(archive.read, archive.namelist()) if data.startswith(MAGIC)]
    theirs = seconds(lambda: [read_with_pyelftools(data) for data in binaries])
    ours = seconds(lambda: [parse(Image.of_bytes(data)) for data in binaries])
    print(f"{path.name}\n  {len(binaries)} ELF files: pyelftools {theirs:.2f} s, ours {ours:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = seconds(lambda: copy_with_wheel(path, folder)), seconds(lambda: copy_with_ours(path, folder))
    print(f"  reading and rewriting the zip: wheel {theirs:.2f} s, ours {ours:.2f} s")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        compare(Path(argument))
