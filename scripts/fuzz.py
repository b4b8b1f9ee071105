#!/usr/bin/env python3
"""Fuzz wheelfix's zip, wheel, ELF and ld.so.cache parsing. Needs atheris and gcc.

    scripts/fuzz.py                     every target, 20 minutes in all
    scripts/fuzz.py elf --seconds 60
    scripts/fuzz.py elf --replay FILE   run one saved input

A target may raise its parser's own error, and nothing else. It has 10 seconds and 1 GB for an input.
"""

import argparse
import contextlib
import io
import os
import re
import struct
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

Target = Callable[[bytes], None]
WHEEL_NAME = "p-1-py3-none-any.whl"
WHEEL_FILES = {
    "p/a.py": b"print(1)\n" * 9,
    "p-1.data/scripts/\xe9": b"",
    "p-1.dist-info/METADATA": b"Name: p\nVersion: 1\n",
    "p-1.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "p-1.dist-info/RECORD": b'p/a.py,sha256=AA,81\n"p/b",sha512=AA,\np-1.dist-info/RECORD,,\n',
}
#: The wheel target reads its input as members: a kind (a file, or "l" for a symlink), a name and the content.
NEXT_MEMBER, NEXT_FIELD = b"\xfe", b"\xff"
LIBRARY = """
#include <math.h>
#include <stdio.h>
double f(double x) { puts("f"); return cos(x); }
int main(void) { return stdout != 0; }
"""


def refill(fd: int, data: bytes) -> int:
    """Replace an open file's content."""
    os.ftruncate(fd, 0)
    os.pwrite(fd, data, 0)
    return fd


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
    # With these thresholds at nothing, zipfile writes every ZIP64 field and record.
    limits = zipfile.ZIP64_LIMIT, zipfile.ZIP_FILECOUNT_LIMIT
    zipfile.ZIP64_LIMIT = zipfile.ZIP_FILECOUNT_LIMIT = 0
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a", b"one")
        archive.writestr("b", b"two")
    zipfile.ZIP64_LIMIT, zipfile.ZIP_FILECOUNT_LIMIT = limits
    yield file.getvalue()


def wheel_target(folder: Path) -> Target:
    """Fuzz the wheel reader. A mutated zip would fail its CRC, so this packs mutated names and content soundly."""
    from wheelfix._model.errors import BadWheelError
    from wheelfix._runtime.runtime import Runtime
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

    return run


def wheel_seeds(folder: Path) -> Iterator[bytes]:
    files = [b"f" + name.encode() + NEXT_FIELD + data for name, data in WHEEL_FILES.items()]
    links = [b"l" + name + NEXT_FIELD + to for name, to in ((b"p/b", b"a.py"), (b"q", b"./p"), (b"r/s", b"../q/b"))]
    yield NEXT_MEMBER.join(files)
    yield NEXT_MEMBER.join(files + links)
    yield NEXT_MEMBER.join([*files, b"f./p\\c.so\xff\x7fELF\2\1", b"fP-1.0.data/purelib/p/a.py\xff"])


def elf_target(folder: Path) -> Target:
    """Fuzz the ELF parser, the edits in place and their verification."""
    from wheelfix._elf.edit import NO_EDIT
    from wheelfix._elf.facts import parse
    from wheelfix._elf.image import ElfError, Image
    from wheelfix._elf.inplace import Editor
    from wheelfix._elf.verify import verify_edit

    fd = os.memfd_create("elf")

    def run(data: bytes) -> None:
        with contextlib.suppress(ElfError):
            if (elf := parse(Image.of_bytes(data))) is None:
                return
            list(elf.symbols.exports())
            elf.symbols.defines("f")
            editor = Editor(refill(fd, data))
            editor.unlink([link.name for link in elf.links[:1]])
            editor.clear_stack_flag()
            editor.place_sections()
            editor.erase_strings(elf.search_path)
            list(verify_edit(Image.of_bytes(data), editor.image, elf, NO_EDIT))

    return run


def elf_seeds(folder: Path) -> Iterator[bytes]:
    (script := folder / "versions").write_text("V1 { global: f; };")
    small = ["-s", "-fPIC", "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16,-z,common-page-size=16"]
    for command in (
        ["gcc", "-shared", f"-Wl,-soname=libf.so,-rpath=/a:$ORIGIN,--version-script={script}", "-lm"],
        ["gcc", "-shared", "-Wl,--hash-style=sysv,-z,x86-64-v2,-z,pack-relative-relocs,--filter=libg.so", "-lm"],
        ["gcc", "-no-pie", "-fno-pic", "-lm"],
        ["gcc", "-m32", "-shared", "-nostdlib", "-ffreestanding"],
        ["aarch64-linux-gnu-gcc", "-shared", "-lm"],
        ["aarch64-linux-gnu-gcc", "-mbig-endian", "-shared", "-nostdlib", "-ffreestanding"],
    ):
        source = "int g(void); int f(void) { return g(); }" if "-nostdlib" in command else LIBRARY
        arguments = [command[0], "-o", folder / "seed", *small, "-x", "c", "-", *command[1:]]
        # Only the first is required: the other compilers and flags are not everywhere.
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            subprocess.run(arguments, input=source, text=True, capture_output=True, check=True)
            yield (folder / "seed").read_bytes()


def ldcache_target(folder: Path) -> Target:
    """Fuzz the ld.so.cache parser."""
    from wheelfix._loader.ldcache import parse_cache

    def run(data: bytes) -> None:
        assert not any("\0" in path for paths in parse_cache(data).values() for path in paths)

    return run


def ldcache_seeds(folder: Path) -> Iterator[bytes]:
    strings = b"libf.so.1\0/lib/libf.so.1\0"
    for order in "<>":
        new = b"glibc-ld.so.cache1.1" + struct.pack(order + "II20xiIIIQ", 1, len(strings), 0x303, 72, 82, 0, 0)
        old = b"ld.so-1.7.0\0" + struct.pack(order + "IiII", 1, 0x303, 0, 10)
        yield from (new + strings, old + strings, old + bytes(4) + new + strings)


#: Each target, its seeds, and its share of the time.
TARGETS = {
    "zip": (zip_target, zip_seeds, 0.3),
    "wheel": (wheel_target, wheel_seeds, 0.2),
    "elf": (elf_target, elf_seeds, 0.45),
    "ldcache": (ldcache_target, ldcache_seeds, 0.05),
}


def fuzz_here(name: str, flags: list[str]) -> None:
    """Run one target in this process, which libFuzzer ends when it is done."""
    import atheris

    warnings.simplefilter("ignore")
    with atheris.instrument_imports(include=["wheelfix"]):
        target = TARGETS[name][0](Path(tempfile.mkdtemp()))
    atheris.Setup([sys.argv[0], *flags], target)
    atheris.Fuzz()


def fuzz(name: str, seconds: int, folder: Path) -> bool:
    """Fuzz one target in a child process, and return whether it found no failure."""
    corpus, log = folder / name, folder / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary, log.open("w") as output:
        seeds = list(TARGETS[name][1](Path(temporary)))
        if not seeds:
            sys.exit(f"cannot build the seeds for {name}: is gcc installed?")
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        flags = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-print_final_stats=1"]
        command = [sys.executable, __file__, "--here", name, *flags, f"-artifact_prefix={folder}/{name}-", corpus]
        status = subprocess.call(command, stdout=output, stderr=output, env=os.environ | {"TMPDIR": temporary})
    text = log.read_text(errors="replace")
    runs = re.findall(r"(?:number_of_executed_units: |^#)(\d+)", text, re.MULTILINE) or [0]
    outcome = f"FAILED, see {log}" if status else f"no failure in {seconds} s"
    print(f"{name:8} {int(runs[-1]):>12,} executions, {outcome}", flush=True)
    return not status


def main() -> None:
    if sys.argv[1:2] == ["--here"]:
        fuzz_here(sys.argv[2], sys.argv[3:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=int, default=1200, help="the time for all targets together")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="keeps the corpus, logs and crashes")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    names = arguments.targets or list(TARGETS)
    if unknown := set(names) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    if arguments.replay:
        with tempfile.TemporaryDirectory() as temporary:
            for name in names:
                TARGETS[name][0](Path(temporary))(arguments.replay.read_bytes())
        return
    unit = arguments.seconds / sum(TARGETS[name][2] for name in names)
    passed = [fuzz(name, max(1, round(unit * TARGETS[name][2])), arguments.folder) for name in names]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
