"""Fuzz targets for ELF files and ld.so.cache."""

import contextlib
import os
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from fuzzing import Target, refill

#: Where the appender extends the last segment, the file grows by its .bss, up to this limit.
STATIC_ARRAYS = 260 << 20
LIBRARY = """
#include <math.h>
#include <stdio.h>
double f(double x) { puts("/usr/lib/f-%d:libf.so.1"); return cos(x) * x; }
__thread int counter;
int main(void) { return stdout != 0; }
"""


def elf_target(folder: Path) -> Target:
    """Fuzz the readers of facts, symbols, strings and code, the edits in place and their verification."""
    from wheelfix._elf import image
    from wheelfix._elf.append import edit_names
    from wheelfix._elf.code import sample_avx_code
    from wheelfix._elf.edit import NO_EDIT, Edit
    from wheelfix._elf.facts import Elf, parse
    from wheelfix._elf.image import ElfError, Image
    from wheelfix._elf.inplace import Editor
    from wheelfix._elf.layout import APPENDABLE
    from wheelfix._elf.strings import read_strings
    from wheelfix._elf.strip import read_build_id
    from wheelfix._elf.symbols import SymbolNames
    from wheelfix._elf.verify import verify_edit
    from wheelfix._runtime.files import DiskFile, LazyCopy
    from wheelfix._runtime.scratch import Scratch
    from wheelfix._stages.inspect.instructions import disassemble

    fd = os.memfd_create("elf")

    def append_lazily(elf: Elf) -> None:
        if elf.arch not in APPENDABLE:
            return
        edit = Edit(soname="libnew.so", search_path=("$ORIGIN",), renames=tuple((n, "new") for n, _ in elf.needed[:1]))
        original = DiskFile(fd)
        with (
            contextlib.closing(Scratch(tempfile.gettempdir())) as scratch,
            contextlib.closing(LazyCopy(original, scratch)) as copy,
            contextlib.suppress(ElfError),
        ):
            edit_names(Editor(copy), elf, edit)
            assert copy.size < 6 * original.size + STATIC_ARRAYS
            verify_edit(Image.of_file(original), Image.of_file(copy), elf, edit, copy.is_untouched)

    def run(data: bytes) -> None:
        # Half the inputs have their string table read on demand, as a very large one is.
        image._SMALL_TABLE = 0 if zlib.crc32(data) % 2 else len(data)
        with contextlib.suppress(ElfError):
            if (elf := parse(Image.of_bytes(data))) is None:
                return
            list(elf.symbols.exports())
            elf.symbols.defines("f")
            list(elf.symbols.exports(SymbolNames(["f"])))
            read_build_id(Image.of_bytes(data))
            if sample := sample_avx_code(Image.of_bytes(data)):
                disassemble(sample)
            read_strings(f"/proc/self/fd/{refill(fd, data)}", ["usr"], libraries=True)
            append_lazily(elf)
            editor = Editor(DiskFile(fd))
            editor.remove_needed([entry.name for entry in elf.needed[:1]])
            editor.clear_stack_flag()
            editor.place_sections()
            editor.erase_strings(elf.search_path)
            editor.drop_emptied_segments(Image.of_bytes(data))
            verify_edit(Image.of_bytes(data), editor.image, elf, NO_EDIT)

    return run


def elf_seeds(folder: Path) -> Iterator[bytes]:
    (script := folder / "versions").write_text("V1 { global: f; };")
    small = ["-s", "-fPIC", "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16,-z,common-page-size=16"]
    for command in (
        ["gcc", "-shared", f"-Wl,-soname=libf.so,-rpath=/a:$ORIGIN,--version-script={script}", "-lm"],
        ["gcc", "-shared", "-Wl,--hash-style=sysv,-z,x86-64-v2,-z,pack-relative-relocs,--filter=libg.so", "-lm"],
        ["gcc", "-shared", "-O2", "-march=haswell", "-ffast-math", "-ftls-model=initial-exec", "-lm"],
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


def retable_target(folder: Path) -> Target:
    """Fuzz the rewriting of dynamic tables, with edits like those of a lowered tag and of private libraries."""
    from wheelfix._elf.dynamic_tables import rewrite_tables
    from wheelfix._elf.edit import Edit
    from wheelfix._elf.facts import Elf, parse
    from wheelfix._elf.image import ElfError, Image
    from wheelfix._elf.layout import APPENDABLE
    from wheelfix._elf.symbols import Import

    fd = os.memfd_create("elf")

    def edits(elf: Elf) -> Iterator[Edit]:
        needed = (*(entry.name for entry in elf.needed), "libnew.so")
        rebind = tuple((old, Import(f"new_{old.name}", None, None, old.weak)) for old in elf.symbols.imports)
        yield Edit(needed_names=needed, rebind=rebind, plain_relocations=True)
        exports = [symbol.name for symbol in elf.symbols.exports()]
        yield Edit(
            needed_names=needed,
            versions=tuple((need[:2], (need.library, f"NEW_{need.version}")) for need in elf.version_needs),
            undefine=tuple(Import(name, "libnew.so", "NEW_1", False) for name in exports[:1]),
            demote=frozenset(exports),
            version_prefix="NEW_" if elf.symbols.defined_versions else "",
        )
        yield Edit(
            needed_names=needed,
            rebind=tuple((old, old._replace(library="libnew.so", version="NEW_1")) for old in elf.symbols.imports[:1]),
            define=(("NEW_2", tuple(elf.symbols.definitions()[1])),),
            require=(("libnew.so", "NEW_1"),),
            hide=frozenset({"NEW_1", "NEW_2"}),
        )

    def run(data: bytes) -> None:
        try:
            elf = parse(Image.of_bytes(data))
        except ElfError:
            return
        if elf is None or elf.arch not in APPENDABLE:
            return
        for edit in edits(elf):
            with contextlib.suppress(ElfError):
                rewrite_tables(f"/proc/self/fd/{refill(fd, data)}", elf, edit)
            # A packed word can stand for 63 relocations.
            assert os.fstat(fd).st_size < 200 * len(data) + STATIC_ARRAYS

    return run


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
