"""Imports are renamed on processors where only patchelf can make the string table grow."""

import os
import shutil
from contextlib import closing

import pytest

from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import read_elf
from wheelfix._elf.image import ElfError
from wheelfix._elf.patch import Patcher
from wheelfix._elf.strippable import StripLevel
from wheelfix._elf.symbols import Import
from wheelfix._runtime.runtime import Runtime

from support.lab import dynamic, need, rpath, sh

EMULATORS = {"i686": "qemu-i386-static", "s390x": "qemu-s390x-static"}
#: Calls atoi directly and through a pointer, and exports enough for its hash table to have several buckets.
USER = """
int atoi(const char *), (*volatile pointer)(const char *) = atoi;
int a, b, c, d, e, f, g, h;
int outer(void) { return atoi("1") + pointer("1"); }
"""
MAIN = 'int outer(void), printf(const char *, ...); int main(void) { printf("%d", outer()); }'


def rebind(path, old, new, strip=None, **fields):
    """Have the file take `new` from libnew.so, in place of the import that `old` accepts."""
    before = read_elf(str(path))
    (symbol,) = filter(old, before.symbols.imports)
    needed = [entry.name for entry in before.needed]
    needed.insert(needed.index("libc.so.6"), "libnew.so")
    edit = Edit(strip, needed_names=tuple(needed), rebind=((symbol, Import(new, None, None, False)),), **fields)
    with closing(Runtime(os.environ)) as runtime:
        patched, _ = Patcher(runtime).rewrite(str(path), path.name, before, edit, runtime.scratch)
        shutil.copyfile(patched.path, path)
    assert dynamic(path, "NEEDED") == needed


def run(program, arch):
    root = f"/usr/{arch}-linux-gnu"
    return sh(need(EMULATORS[arch]), "-L", root, "-E", f"LD_LIBRARY_PATH={root}/lib", program)


@pytest.mark.parametrize("arch", EMULATORS)
@pytest.mark.parametrize("hashes", ["gnu", "sysv"])
def test_a_librarys_import_is_taken_from_a_new_dependency(lab, arch, hashes):
    cc = f"{arch}-linux-gnu-gcc"
    lab.library("libnew.so", "int replaced(void) { return 21; }", cc=cc)
    library = lab.library("libouter.so", USER, "-fno-builtin", f"-Wl,--hash-style={hashes}", cc=cc)
    program = lab.compile("tool", MAIN, library, rpath(lab.build), cc=cc)
    assert run(program, arch) == "2"
    rebind(library, lambda symbol: symbol.name == "atoi", "replaced", StripLevel.ALL if hashes == "gnu" else None)
    assert run(program, arch) == "42"
    sh(need(f"{arch}-linux-gnu-strip"), library)
    assert run(program, arch) == "42"


@pytest.mark.parametrize(("arch", "flags"), [("i686", "-pie"), ("s390x", "-pie"), ("i686", "-no-pie -fno-pic")])
def test_a_programs_import_is_taken_from_a_new_dependency(lab, arch, flags):
    cc = f"{arch}-linux-gnu-gcc"
    lab.library("libnew.so", "int replaced(void) { return 21; }", cc=cc)
    program = lab.compile("tool", USER + MAIN, "-fno-builtin", *flags.split(), rpath(lab.build), cc=cc)
    rebind(program, lambda symbol: symbol.name == "atoi", "replaced")
    assert run(program, arch) == "42"


def test_one_version_of_a_symbol_is_renamed_and_the_other_stays(lab):
    cc = "i686-linux-gnu-gcc"
    lab.library("libnew.so", "int replaced(void) { return 42; }", cc=cc)
    source = """__asm__(".symver old, fopen@GLIBC_2.0"); int old(char *, char *), fopen(char *, char *);
        int outer(void) { return old("/absent", "r") + fopen("/absent", "r"); }"""
    program = lab.compile("tool", source + MAIN, "-fno-builtin", rpath(lab.build), cc=cc)
    rebind(program, lambda symbol: (symbol.name, symbol.version) == ("fopen", "GLIBC_2.0"), "replaced")
    assert run(program, "i686") == "42"


def test_other_changes_to_the_tables_are_refused(lab):
    library = lab.library("libouter.so", USER, "-fno-builtin", cc="i686-linux-gnu-gcc")
    with pytest.raises(ElfError, match="i686"):
        rebind(library, lambda symbol: symbol.name == "atoi", "replaced", plain_relocations=True)


def test_a_big_endian_program_at_a_fixed_address_is_refused_since_patchelf_corrupts_it(lab):
    program = lab.compile("tool", USER + MAIN, "-fno-builtin", "-no-pie", cc="s390x-linux-gnu-gcc")
    with pytest.raises(ElfError):
        rebind(program, lambda symbol: symbol.name == "atoi", "replaced")
