"""What a lowered file's symbols bind to, and which files get the fixes for old functions."""

import pytest

from support.lab import ASK, CP, MODULE, contents, need, runpath, sh, vendored
from support.toolchains import plat


@pytest.mark.parametrize("style", ["gnu", "sysv", "both"])
def test_a_fixed_address_program_and_its_library_agree_on_addresses(lab, old_root, style):
    names = "#include <math.h>\n#include <sys/stat.h>\nint fcntl64(); extern int __signgam;\n"
    source = names + "int same(void *f, void *g, int *v) { return (f == stat) + (g == fcntl64) + (v == &__signgam); }"
    library = lab.library("lib/libsame.so", source, "-lm")
    source = names + 'int exported; int main(void) { printf("%d", same(stat, fcntl64, &__signgam)); }'
    flags = ["-no-pie", "-fno-PIC", f"-Wl,--hash-style={style}", "-rdynamic", "-lm", library, runpath(library.parent)]
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": lab.compile("tool", source, *flags)}), *plat("2.17")))
    assert lab.run_in(old_root("2.17"), "/mnt/pkg/tool") == "3"
    sh("strip", lab.platlib / "pkg/tool")
    assert sh(lab.platlib / "pkg/tool") == "3"


#: It prints whether _DYNAMIC leads to the symbols' names, and to the loader's list of files.
DYNAMIC = """#include <link.h>
    #include <stdio.h>
    #include <string.h>
    int outer(void);
    int main(void) {
        const char *names = 0; size_t size = 0; struct r_debug *loader = 0;
        for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++)
            if (entry->d_tag == DT_STRTAB) names = (char *)entry->d_un.d_ptr;
            else if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
            else if (entry->d_tag == DT_DEBUG) loader = (void *)entry->d_un.d_ptr;
        printf("%d %d", !!memmem(names, size, "outer", 6), loader && loader->r_map->l_ld == _DYNAMIC && outer()); }"""


def reading_dynamic(lab, flags, arguments):
    library = lab.library("lib/libouter.so", "int outer(void) { return 1; }")
    program = lab.compile("tool", DYNAMIC, "-D_GNU_SOURCE", *flags, library)
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": program}), "--lib-dir", library.parent, *arguments))
    return lab.platlib / "pkg/tool"


@pytest.mark.parametrize("flag", ["-no-pie", "-pie"])
@pytest.mark.parametrize("arguments", [plat("2.17"), []], ids=["retargeted", "plain"])
def test_a_programs_dynamic_section_stays_where_its_code_looks(lab, flag, arguments):
    program = reading_dynamic(lab, [flag], arguments)
    assert sh(program) == "1 1"
    sh("strip", program)
    assert sh(program) == "1 1"


def test_a_dynamic_section_without_spare_room_leaves_a_copy(lab):
    need("ld.lld")
    assert sh(reading_dynamic(lab, ["-no-pie", "-fuse-ld=lld"], [])) == "1 0"


def test_the_shim_takes_no_other_librarys_function_for_glibcs(lab, old_root):
    namesake = lab.library("libnamesake.so", "long getrandom(void *key, long size) { return size; }")
    prelude = """#include <sys/random.h>
        static long random_key(void) { long key = 0; getrandom(&key, sizeof key, 0); return key != 0; }"""
    files = {MODULE: lab.extension("random_key()", prelude=prelude), "pkg/libnamesake.so": namesake}
    lab.deploy(lab.repair(lab.wheel(files), *plat("2.17")))
    code = f"import ctypes; ctypes.CDLL('/mnt/pkg/libnamesake.so', ctypes.RTLD_GLOBAL); {ASK}"
    assert lab.answer_in(old_root("2.17"), code) == "1"


def test_a_weak_reference_does_not_fall_back_on_the_old_fmemopen(lab):
    prelude = """#pragma weak fmemopen
        static long size(void) { FILE *f = fmemopen("a\\0b", 3, "r"); fseek(f, 0, SEEK_END); return ftell(f); }"""
    assert lab.answer(lab.repair(lab.wheel(lab.extension("size()", prelude=prelude)), *plat("2.17"))) == "3"


CHMOD = """#include <fcntl.h>
    #include <sys/stat.h>
    int outer(void) { creat("/tmp/file", 0600); return lchmod("/tmp/file", 0640); }"""


def test_a_new_build_gets_the_fixes_though_no_symbol_is_too_new(lab, old_root):
    first = lab.keep(lab.repair(lab.wheel(lab.extension("outer()", prelude=CHMOD)), "--retarget"))
    lab.install(first)
    assert lab.answer_in(old_root("2.28")) == "0"
    assert lab.repair(first, "--retarget").read_bytes() == first.read_bytes()


def test_an_earlier_shim_does_not_come_to_call_itself(lab, old_root):
    module = lab.extension("outer() + getentropy(0, 0) + 0 * arc4random() + 0 * gettid()", prelude=CHMOD)
    lab.deploy(lab.repair(lab.keep(lab.repair(lab.wheel(module), "--retarget")), *plat("2.17")))
    assert lab.answer_in(old_root("2.17")) == "0"


def test_files_that_may_come_from_an_old_system_get_no_fixes(lab):
    library = lab.library("lib/libouter.so", CHMOD)
    repaired = lab.repair(lab.wheel(lab.extension("outer()", library, runpath(library.parent))), "--retarget")
    assert vendored(repaired) == ["libouter.so"]
    module = lab.extension("outer()", prelude=CHMOD)
    claiming = lab.wheel(module, tag=f"{CP}-{CP}-manylinux_2_28_x86_64")
    assert contents(lab.repair(claiming, "--retarget"))[MODULE] == module.read_bytes()
