#!/usr/bin/env python3
"""Measure a repair's time and peak memory at a usual size and at ten times that. Needs gcc.

    scripts/scaling.py              members, bytes and libraries
    scripts/scaling.py --extremes   70,000 members, and a member over 4 GB; needs 14 GB under TMPDIR

Every output is read back with zipfile and its library is loaded. docs/reference/performance.md has the figures.
"""

import argparse
import base64
import ctypes
import hashlib
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

WHEEL = "pkg-1.0-py3-none-linux_" + os.uname().machine + ".whl"
MB = 10**6
Members = Iterator[tuple[str, Iterable[bytes]]]


class Case(NamedTuple):
    """The shape of one wheel to measure."""

    title: str
    members: int = 0
    megabytes: int = 0
    libraries: int = 1
    stored: bool = False
    #: Whether the large member is noise, so that its compressed size and the offsets after it are as large.
    noise: bool = False


USUAL = [
    Case("2,000 members", members=2000),
    Case("20,000 members", members=20_000),
    Case("a deflated member of 100 MB", megabytes=100),
    Case("a deflated member of 1,000 MB", megabytes=1000),
    Case("a stored member of 100 MB", megabytes=100, stored=True),
    Case("a stored member of 1,000 MB", megabytes=1000, stored=True),
    Case("20 libraries", libraries=20),
    Case("200 libraries", libraries=200),
]
EXTREMES = [
    Case("70,000 members", members=70_000),
    Case("a deflated member of 4,400 MB", megabytes=4400),
    Case("an incompressible member of 4,400 MB", megabytes=4400, stored=True, noise=True),
]


def libraries(folder: Path, number: int) -> Path:
    """Build a chain in which each library needs the two below it. The top one's f() counts them."""
    below: list[Path] = []
    for index in range(number + 1):
        name, path = "f" if index == number else f"f{index}", folder / f"lib{index}.so"
        body = f"f{index - 1}() + 1" if index else "0"
        source = f"int f{max(index - 1, 0)}(void); int {name}(void) {{ return {body}; }}"
        link = f"-Wl,--no-as-needed,-soname={path.name},-rpath={folder}"
        command = ["gcc", "-shared", "-fPIC", link, "-o", path, "-x", "c", "-", "-x", "none", *below[-2:]]
        subprocess.run(command, input=source, text=True, check=True)
        below.append(path)
    return below[-1]


def members(case: Case, folder: Path) -> Members:
    """Yield each member's name, and its content in pieces."""
    source = random.Random(0)
    words = [source.randbytes(4).hex().encode() for _ in range(2000)]
    text = b" ".join(source.choices(words, k=MB // 8))[:MB]
    yield "pkg/large.bin", (source.randbytes(MB) if case.noise else text for _ in range(case.megabytes))
    for index in range(case.members):
        start = source.randrange(MB - 5000)
        yield f"pkg/{index // 50}/{index}.py", [text[start : start + 5000]]
    yield "pkg/libtop.so", [libraries(folder, case.libraries).read_bytes()]
    tag = WHEEL.removeprefix("pkg-1.0-").removesuffix(".whl")
    yield "pkg-1.0.dist-info/METADATA", [b"Metadata-Version: 2.1\nName: pkg\nVersion: 1.0\n"]
    yield "pkg-1.0.dist-info/WHEEL", [f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()]


def build(case: Case, folder: Path) -> None:
    """Write the case's wheel."""
    (folder / "lib").mkdir()
    method, record = zipfile.ZIP_STORED if case.stored else zipfile.ZIP_DEFLATED, []
    with zipfile.ZipFile(folder / WHEEL, "w", method, compresslevel=1) as archive:
        for name, pieces in members(case, folder / "lib"):
            digest, size = hashlib.sha256(), 0
            with archive.open(name, "w", force_zip64=case.megabytes > 2000) as member:
                for piece in pieces:
                    digest.update(piece)
                    size += member.write(piece)
            record.append(f"{name},sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')},{size}\n")
        archive.writestr("pkg-1.0.dist-info/RECORD", "".join(record) + "pkg-1.0.dist-info/RECORD,,\n")


def verify(case: Case, folder: Path) -> None:
    """Check the repaired wheel's members, and load its library without the build's."""
    shutil.rmtree(folder / "lib")
    (output,) = (folder / "out").iterdir()
    with zipfile.ZipFile(folder / WHEEL) as old, zipfile.ZipFile(output) as new:
        assert new.testzip() is None
        for info in old.infolist():
            if info.filename.endswith((".py", ".bin")):
                twin = new.getinfo(info.filename)
                assert (twin.CRC, twin.file_size) == (info.CRC, info.file_size)
        new.extractall(folder / "site", [name for name in new.namelist() if name.endswith(".so")])
    assert ctypes.CDLL(str(folder / "site/pkg/libtop.so")).f() == case.libraries


def in_subprocess(work: Callable[[Case, Path], None], case: Case, folder: Path) -> None:
    """Do the work in a child, so that this process stays small: a child's peak memory starts from its parent's."""
    process = multiprocessing.Process(target=work, args=(case, folder))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"cannot {work.__name__} the wheel with {case.title}")


def measure(folder: Path) -> tuple[float, float, float]:
    """Repair once. Return wall seconds, CPU seconds with patchelf's, and the largest process's peak megabytes."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    command = [sys.executable, "-m", "wheelfix", "repair", "-q", str(folder / WHEEL), "-w", str(folder / "out")]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    if status:
        sys.exit("the repair failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--extremes", action="store_true")
    parser.add_argument("--runs", type=int, default=3, help="the least time and the most memory of so many runs")
    arguments = parser.parse_args()
    print("| Wheel | Wall time | CPU time | Peak memory |\n|---|--:|--:|--:|", flush=True)
    for case in EXTREMES if arguments.extremes else USUAL:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            in_subprocess(build, case, folder)
            wall, cpu, memory = zip(*(measure(folder) for _ in range(arguments.runs)), strict=True)
            in_subprocess(verify, case, folder)
        print(f"| {case.title} | {min(wall):.2f} s | {min(cpu):.2f} s | {max(memory):.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
