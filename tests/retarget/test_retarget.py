"""--retarget, from the command line to a real old loader."""

import json
import os
import re
import subprocess
import sys

import pytest

from wheelfix._retarget.rules import rows

from support.lab import CP, INFO, MODULE, PROJECT, contents, dynamic, need, platforms, runpath, sh, vendored
from support.toolchains import debian_testing, emulated, natively, newest, plat, sysroot

SHIM = "libwheelfix-shim.so"
#: An alias, a renamed alias, a compatible version, a shim function and the shim's variable.
MIXED = """#include <fcntl.h>
    #include <math.h>
    #include <pthread.h>
    #include <stdlib.h>
    #include <sys/single_threaded.h>
    #include <sys/stat.h>
    int fcntl64(int, int, ...);
    static void *work(void *p) { return (void *)40; }
    static long answer(void) {
        pthread_t thread; void *result; struct stat status; volatile double zero = 0;
        pthread_create(&thread, 0, work, 0); pthread_join(thread, &result);
        return (long)result + exp(zero) + !stat(realpath("/", 0), &status) + __libc_single_threaded
            + (fcntl64(-1, F_GETFD) + 1);
    }"""
PROGRAM = (
    MIXED
    + """
    #include <stdio.h>
    static const char *words[] = {"constructed", "never"}, *said;
    __attribute__((constructor)) static void start(void) { said = words[0]; }
    int main(void) { printf("%s %ld", said, answer()); }"""
)


def mixed(lab, *flags, **options):
    return lab.extension("answer()", "-lm", *flags, prelude=MIXED, **options)


def crowded(lab, pie=True):
    """A linker flag that puts data, which cannot move, directly after the program headers."""
    usual = re.split("={20,}", sh(need("ld"), "--verbose", *["-pie"] * pie))[1]
    (lab.folder / "crowded.ld").write_text(usual.replace("SIZEOF_HEADERS;", "SIZEOF_HEADERS; .first : { QUAD(1) }"))
    return f"-Wl,-T,{lab.folder}/crowded.ld"


def minor(wheel):
    return min(int(tag.split("_")[2]) for tag in platforms(wheel) if tag.startswith("manylinux_"))


def findings(lab, code, command, wheel, *arguments, **options):
    return [f for f in lab.report(command, wheel, *arguments, **options)["findings"] if f["code"] == code]


def assert_sound(*paths):
    """binutils finds nothing amiss, and agrees with the dynamic section on where the tables are."""
    for path in paths:
        done = subprocess.run(["readelf", "--all", "--wide", path], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        for section, tag in ((".dynstr", "STRTAB"), (".gnu.version_r", "VERNEED"), (".rela.plt", "JMPREL")):
            if entry := re.search(rf"\({tag}\) +0x(\w+)", done.stdout):
                assert re.search(rf"{section} +\w+ +0*{entry[1]} ", done.stdout)


@pytest.mark.parametrize("glibc", ["2.17", "2.28"])
def test_a_module_and_its_libraries_run_on_a_real_old_glibc(lab, old_root, glibc):
    library = lab.library("lib/libouter.so.1", MIXED + "int outer(void) { return answer(); }", "-lm")
    module = lab.extension(
        "answer() + outer()", "-lm", library, runpath(library.parent), prelude=MIXED + "int outer();"
    )
    repaired = lab.repair(lab.wheel(module), *plat(glibc))
    assert minor(repaired) <= int(glibc[2:]) and vendored(repaired) == ["libouter.so.1", SHIM]
    assert lab.answer(repaired) == lab.answer_in(old_root(glibc)) == "84"
    assert lab.run("check", repaired, "--load", "--sysroot", old_root(glibc)).returncode == 0, lab.said
    assert_sound(*lab.platlib.rglob("*.so*"))
    # Images are often slimmed by stripping all that is installed.
    sh("strip", *lab.platlib.rglob("*.so*"))
    assert lab.answer_in(old_root(glibc)) == "84"
    assert not any(os.fsencode(lab.folder) in data for data in contents(repaired).values())


def test_every_tag_down_to_2_17_is_reached_and_2_28_is_the_default(lab):
    wheel = lab.wheel(mixed(lab))
    assert lab.report("show", wheel)["tag"] == "manylinux_2_34_x86_64"
    for glibc in ("2.24", "2.26", "2.27", "2.31"):
        assert lab.answer(repaired := lab.repair(wheel, *plat(glibc))) == "42"
        assert minor(repaired) <= int(glibc[2:])
    repaired = lab.repair(wheel, "--retarget", env={"AUDITWHEEL_PLAT": "manylinux_2_34_x86_64"})
    assert platforms(repaired) == ["manylinux_2_28_x86_64"]


@pytest.mark.parametrize(
    "flags",
    [
        "-pie",
        "-no-pie -fno-PIC",
        f"-no-pie -fno-PIC -Wl,-rpath=$ORIGIN/{'long' * 900}",
        "-fPIE -pie -fno-plt -Wl,-z,now",
        "-pie -Wl,-z,pack-relative-relocs,-z,now",
        "-pie -Wl,--hash-style=sysv,-z,noseparate-code,-z,max-page-size=0x200000",
        "-pie CROWDED",
        "-no-pie -fno-PIC CROWDED",
        "-pie -fuse-ld=gold",
        "-pie -fuse-ld=lld -Wl,--pack-dyn-relocs=relr",
        "-no-pie -fuse-ld=lld",
        "-pie -fuse-ld=mold",
    ],
    ids=lambda flags: flags[:60],
)
def test_a_program_starts_however_it_was_linked(lab, old_root, flags):
    if linker := re.search(r"fuse-ld=(\w+)", flags):
        need(f"ld.{linker[1]}")
    words = [crowded(lab, "-no-pie" not in flags) if word == "CROWDED" else word for word in flags.split()]
    program = lab.compile("tool", PROGRAM + "char room[3 << 20];", "-lm", *words)
    lab.install(lab.repair(lab.wheel({"pkg/tool": program}), *plat("2.17")))
    path = lab.platlib / "pkg/tool"
    assert sh(path) == lab.run_in(old_root("2.17"), "/mnt/pkg/tool") == "constructed 42"
    assert_sound(path)
    if "CROWDED" not in flags:
        sh("strip", path, "-o", stripped := path.with_name("stripped"))
        assert sh(stripped) == "constructed 42"
    # Where Linux before 5.18 tells the loader to look for the headers.
    listing = sh("readelf", "--segments", "--wide", path)
    headers, first = (re.search(rf"{kind} +(\w+) (\w+)", listing).groups() for kind in ("PHDR", "LOAD"))
    assert int(headers[1], 16) - int(headers[0], 16) == int(first[1], 16) - int(first[0], 16)


POINTERS = "".join(f"static int n{i} = {i};" for i in range(200)) + (
    "static struct { int *p; long gap; } all[] = {" + "".join(f"{{&n{i}}}," for i in range(200)) + "};"
    "static long sum(void) { long s = 0; for (int i = 0; i < 200; i++) s += *all[i].p; return s; }"
)


@pytest.mark.parametrize("flags", ["-Wl,-z,lazy", "-Wl,-z,now"])
def test_packed_relocations_are_expanded(lab, old_root, flags):
    module = lab.extension("sum()", flags, "-Wl,-z,pack-relative-relocs", prelude=POINTERS)
    assert "(RELR)" in sh("readelf", "--dynamic", module)
    repaired = lab.repair(lab.wheel(module), *plat("2.17"))
    assert lab.answer(repaired) == lab.answer_in(old_root("2.17")) == "19900"
    assert vendored(repaired) == []
    assert_sound(lab.platlib / MODULE)


@pytest.mark.parametrize("flags", ["-Wl,-z,pack-relative-relocs", "-fuse-ld=lld -Wl,--pack-dyn-relocs=relr"])
def test_a_library_with_only_packed_relocations_gets_a_table(lab, old_root, flags):
    if "lld" in flags:
        need("ld.lld")
    source = POINTERS + "int outer(void) { return sum(); }"
    library = lab.library("lib/libouter.so.1", source, "-nostartfiles", *flags.split())
    lab.deploy(lab.repair(lab.wheel(lab.extension("outer()", library, runpath(library.parent))), *plat("2.17")))
    assert lab.answer_in(old_root("2.17")) == "19900"
    assert_sound(*lab.platlib.rglob("*.so*"))


def test_a_build_against_glibc_2_39_runs_on_2_28(lab, cached, old_root):
    prelude = (
        MIXED
        + """#include <stdio.h>
        static long modern(void) {
            char text[8]; int number; volatile double nine = 9;
            strlcpy(text, "0b101 7", sizeof text); sscanf(text, "%*s %d", &number);
            return strtol(text, 0, 0) * 100 + number * 10 + fmod(nine, 4); }""".replace("#", "\n#")
    )
    flags = ["-lm", "-fno-builtin", "-Wl,-z,mark-plt,-z,pack-relative-relocs"]
    module = lab.extension("modern() * 100 + answer()", *flags, prelude=prelude, cc=newest(cached, "gcc"))
    assert "GLIBC_2.38" in sh("readelf", "--version-info", module)
    lab.install(lab.repair(lab.wheel(module), "--retarget", "--json"))
    assert lab.answer_in(old_root("2.28")) == lab.python() == "57142"
    lab.assert_found("retarget-difference", symbols=["__isoc23_sscanf"], severity="warning")
    lab.assert_found("retarget-difference", symbols=["exp", "fmod"], severity="note")


def test_each_alias_is_found_in_the_library_that_the_2_17_loader_expects(lab, cached, old_root):
    keys = [
        (name, version)
        for version, some in rows("x86_64").items()
        for row in some
        if row.rule.treatment in ("alias", "compatible") and row.rule.floor == 17 and 0 < row.rule.since <= 39
        for name in row.names
    ]
    source = "".join(f'extern char s{n}; __asm__(".symver s{n}, {"@".join(key)}");' for n, key in enumerate(keys))
    source += f"char *all[] = {{{','.join(f'&s{n}' for n in range(len(keys)))}}}; int main(void) {{ return 0; }}"
    program = lab.compile("tool", source, "-lm", cc=newest(cached, "gcc"))
    assert len(keys) > 200 and sh(*natively(cached, program)) == ""
    lab.install(lab.repair(lab.wheel({"pkg/tool": program}), *plat("2.17"), "--disable-isa-ext-check"))
    assert sh(lab.platlib / "pkg/tool") == lab.run_in(old_root("2.17"), "/mnt/pkg/tool") == ""


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_the_table_agrees_with_real_builds_of_glibc(cached, arch):
    new, old = (sysroot(cached, arch, glibc) / "lib64" for glibc in ("2.39", "2.17"))
    proposed = sh(sys.executable, PROJECT / "scripts/propose_rules.py", "--arch", arch, "--new", new, "--old", old)
    lines = [line.split("\t") for line in proposed.splitlines()]
    assert ["GLIBC_2.30", "shim", "-", "-", "twalk_r", "warning", "UNREVIEWED"] in lines
    # Whatever an old glibc has under the same name has a rule. CentOS 7 has aarch64's _mcount.
    assert {line[4] for line in lines if line[1] != "shim"} <= {"_mcount"}


def test_the_table_agrees_with_a_real_build_of_glibc_2_43(cached):
    new, old = debian_testing(cached) / "usr/lib/x86_64-linux-gnu", sysroot(cached, "x86_64", "2.17") / "lib64"
    proposed = sh(sys.executable, PROJECT / "scripts/propose_rules.py", "--new", new, "--old", old)
    lines = [line.split("\t") for line in proposed.splitlines()]
    assert lines and [line for line in lines if line[1] != "shim" and line[0] <= "GLIBC_2.43"] == []


def test_a_file_that_fits_is_left_alone_and_aliases_need_no_compiler(lab):
    fits = lab.library("libfits.so", "int getpid(); int f(void) { return getpid(); }")
    module = lab.extension("!!dlopen(0, RTLD_NOW) * 42", prelude="#include <dlfcn.h>")
    wheel = lab.wheel({MODULE: module, "pkg/libfits.so": fits})
    repaired = lab.repair(wheel, *plat("2.17"), env={"CC": "absent"})
    assert contents(repaired)["pkg/libfits.so"] == fits.read_bytes() and vendored(repaired) == []
    assert lab.answer(repaired) == "42"
    assert dynamic(lab.platlib / MODULE, "NEEDED") == ["libdl.so.2", "libc.so.6"]


def test_a_weak_reference_is_null_only_where_the_function_is_absent(lab, old_root):
    prelude = 'extern char wanted __asm__("copy_file_range") __attribute__((weak));'
    repaired = lab.repair(lab.wheel(lab.extension("&wanted != 0", prelude=prelude)), *plat("2.17"), "--json")
    lab.assert_found("retarget-difference", symbols=["copy_file_range"], severity="note")
    assert (vendored(repaired), lab.answer(repaired), lab.answer_in(old_root("2.17"))) == ([], "1", "0")


def test_a_reference_without_a_version_is_lowered_too(lab, old_root):
    source = """long getrandom(void *, long, int); int fcntl64(int, int, ...);
        int outer(void) { char b[43]; return getrandom(b, 43, 0) + fcntl64(-1, 1); }"""
    library = lab.library("lib/libouter.so.1", source, "-nostdlib")
    lab.deploy(lab.repair(lab.wheel(lab.extension("outer()", library, runpath(library.parent))), *plat("2.17")))
    assert lab.answer_in(old_root("2.17")) == "42"


def test_a_file_whose_only_version_goes_still_loads(lab, old_root):
    library = lab.library(
        "lib/libouter.so.1", "int gettid(); int outer(void) { return gettid() > 0; }", "-nostartfiles"
    )
    lab.deploy(lab.repair(lab.wheel(lab.extension("outer()", library, runpath(library.parent))), *plat("2.17")))
    assert lab.python() == lab.answer_in(old_root("2.17")) == "1"


def test_the_output_is_reproducible_and_a_second_repair_changes_nothing(lab):
    wheel, scratch = lab.wheel(mixed(lab)), lab.folder / "other scratch"
    scratch.mkdir()
    first = lab.keep(lab.repair(wheel, *plat("2.17")))
    elsewhere = {"TMPDIR": scratch, "LD_RUN_PATH": "/nowhere"}
    assert lab.repair(wheel, *plat("2.17"), "-j1", env=elsewhere, cwd=scratch).read_bytes() == first.read_bytes()
    for arguments in (plat("2.17"), []):
        assert lab.repair(first, *arguments).read_bytes() == first.read_bytes()


def test_a_retargeted_wheel_can_be_lowered_further(lab, old_root):
    module = lab.extension("answer() + getentropy(0, 0) + 0 * arc4random()", "-lm", prelude=MIXED)
    repaired = lab.repair(lab.keep(lab.repair(lab.wheel(module), "--retarget")), *plat("2.17"))
    assert lab.answer(repaired) == lab.answer_in(old_root("2.17")) == "42"


def test_several_wheels_of_a_run_get_their_own_shims(lab, old_root):
    library = lab.library("lib/libouter.so.1", MIXED + "int outer(void) { return answer(); }", "-lm")
    for name, expression in (("one", "outer()"), ("two", "outer() + arc4random_uniform(1)")):
        lab.wheel(lab.extension(expression, library, runpath(library.parent)), name=name)
    assert lab.run("repair", lab.folder / "in", "-w", lab.out, *plat("2.17")).returncode == 0, lab.said
    lab.deploy(*lab.out.iterdir())
    code = "import one.native as a, two.native as b; print(a.value(), b.value())"
    assert lab.answer_in(old_root("2.17"), code) == "42 42"


def test_stripping_and_clearing_the_stack_flag_go_together_with_it(lab, old_root):
    files = {MODULE: mixed(lab, "-g", "-Wl,-z,execstack"), "pkg/tool": lab.compile("tool", PROGRAM, "-lm", "-g")}
    lab.deploy(lab.repair(lab.wheel(files), *plat("2.17"), "--strip", "--clear-execstack"))
    assert lab.answer_in(old_root("2.17")) == "42"
    assert lab.run_in(old_root("2.17"), "/mnt/pkg/tool") == "constructed 42"
    listing = sh("readelf", "--sections", "--segments", "--wide", lab.platlib / MODULE, lab.platlib / "pkg/tool")
    assert ".symtab" not in listing and ".debug" not in listing and "RWE" not in listing


def test_each_difference_is_reported_and_recorded(lab):
    prelude = "#include <glob.h>\n#include <math.h>\nvoid *all[] = {glob, lgamma, pow, log};"
    wheel = lab.wheel(lab.extension("0", "-lm", prelude=prelude))
    found = findings(lab, "retarget-difference", "show", wheel, *plat("2.17"))
    assert [(finding["symbols"], finding["severity"]) for finding in found] == [
        (["glob64"], "warning"),
        (["lgamma"], "warning"),
        (["log", "pow"], "note"),
    ]
    said = [f"{', '.join(finding['symbols'])}: {finding['message']}" for finding in found]
    sbom = json.loads(contents(lab.repair(wheel, *plat("2.17")))[f"{INFO}/sboms/wheelfix.cdx.json"])
    assert [p["value"] for p in sbom["metadata"]["properties"] if p["name"].endswith("difference")] == said


UNVERSIONED = """#define _GNU_SOURCE
    #include <signal.h>
    #include <stdio.h>
    #include <time.h>
    #include <unistd.h>
    long innocent(char *text, struct tm *time) {
        usleep(250); printf("100%%b"); strftime(text, 9, "%b", time); return printf("%d", 1) + sysconf(_SC_PAGESIZE); }
    #ifdef GUILTY
    long stack(void) { return SIGSTKSZ; }
    void bits(int n) { fprintf(stderr, "flags %#08b\\n", n); }
    #endif"""


@pytest.mark.parametrize(
    "cc, flags",
    [("gcc", "-O0"), ("gcc", "-O2 -fno-plt"), ("gcc", "-O2 -Wl,-z,ibtplt"), ("aarch64-linux-gnu-gcc", "-O2")],
)
def test_needs_without_a_version_get_a_warning(lab, cc, flags):
    arch = "x86_64" if cc == "gcc" else "aarch64"
    files = {
        f"pkg/lib{n}.so": lab.library(f"lib{n}.so", UNVERSIONED, f"-D{n}", *flags.split(), cc=cc)
        for n in ("GUILTY", "NOT")
    }
    wheel = lab.wheel(files, tag=f"py3-none-linux_{arch}")
    found = findings(lab, "unversioned-need", "show", wheel, "--retarget")
    assert [finding["file"] for finding in found] == ["pkg/libGUILTY.so"] * 2
    assert "SIGSTKSZ" in found[0]["message"] and "%#08b" in found[1]["message"]
    assert findings(lab, "unversioned-need", "show", wheel, *plat("2.35", arch)) == []


def test_all_that_cannot_be_lowered_is_refused_at_once(lab):
    library = lab.library("lib/libouter.so.1", "void _Fork(), twalk_r(), stat(); void *p[] = {_Fork, twalk_r, stat};")
    wheel = lab.wheel(lab.referring_to("__rseq_size", library, runpath(library.parent)))
    lab.refuse_with("cannot-retarget", wheel, "--retarget")
    errors = lab.found(severity="error")
    assert [(f["code"], f["file"], f["symbols"]) for f in errors] == [
        ("cannot-retarget", MODULE, ["__rseq_size"]),
        ("cannot-retarget", "libouter.so.1", ["_Fork", "twalk_r"]),
    ]


@pytest.mark.parametrize("cc", ["absent --flag", "'open", "false", "true", "musl-gcc"])
def test_without_a_usable_compiler_the_symbols_that_need_one_are_named(lab, cc):
    if cc == "musl-gcc":
        need(cc)
    symbols = ["__libc_single_threaded", "stat64"]
    lab.refuse_with(
        "cannot-retarget", lab.wheel(mixed(lab)), "--retarget", symbols=symbols, hint=["CC"], env={"CC": cc}
    )


def test_a_linker_that_would_break_the_shim_is_refused(lab, old_root):
    need("ld.mold")
    if lab.run(
        "repair", lab.wheel(mixed(lab)), "-w", lab.out, *plat("2.17"), "--json", env={"CC": "gcc -fuse-ld=mold"}
    ).returncode:
        lab.assert_found("cannot-retarget", hint=["CC"])
    else:
        # A later mold may get it right.
        lab.deploy(*lab.out.iterdir())
        assert lab.answer_in(old_root("2.17")) == "42"


def test_files_that_cannot_take_a_new_segment_are_refused(lab):
    files = {
        "pkg/bundle": lab.compile("bundle", PROGRAM, "-lm").read_bytes() + b"an archive",
        "pkg/huge": lab.compile("huge", PROGRAM + "char room[1 << 30];", "-lm", crowded(lab)),
    }
    lab.refuse_with("cannot-retarget", lab.wheel(files), "--retarget", file="pkg/bundle")
    lab.assert_found("cannot-retarget", file="pkg/huge")


def test_other_platforms_are_refused(lab):
    other = lab.library("libother.so", "int stat(); void *p = stat;", cc="s390x-linux-gnu-gcc")
    wheel = lab.wheel({"pkg/libother.so": other}, tag="py3-none-linux_s390x")
    lab.refuse_with("cannot-retarget", wheel, "--retarget", naming=["s390x"])
    wheel = lab.wheel(mixed(lab))
    lab.refuse_with("cannot-retarget", wheel, *plat("2.12"), naming=["manylinux_2_17_x86_64"])
    lab.refuse_with("cannot-retarget", wheel, "--retarget", "--plat", "linux_x86_64", naming=["linux_x86_64"])


def test_an_aarch64_program_and_library_run_on_2_17(lab, cached):
    cc, packed = (
        "aarch64-linux-gnu-gcc",
        ["-fuse-ld=lld", f"-B{os.path.dirname(need('ld.lld'))}", "-Wl,--pack-dyn-relocs=relr"],
    )
    library = lab.library("lib/libsum.so", POINTERS + "long total(void) { return sum(); }", *packed, cc=cc)
    assert "(RELR)" in sh("readelf", "--dynamic", library)
    source = PROGRAM.replace("said, answer()", "said, answer() + total()").replace("int main", "long total(); int main")
    program = lab.compile("tool", source, "-lm", library, runpath(library.parent), cc=cc)
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": program}, tag=f"{CP}-none-linux_aarch64"), *plat("2.17", "aarch64")))
    assert sh(*emulated(cached, "2.17"), lab.platlib / "pkg/tool") == "constructed 19942"
    assert_sound(lab.platlib / "pkg/tool", *lab.platlib.rglob("*.so"))


def test_show_says_how_far_retargeting_reaches(lab):
    wheel = lab.wheel(mixed(lab))
    (hint,) = findings(lab, "retarget-hint", "show", wheel)
    assert "--plat manylinux_2_17_x86_64" in hint["message"]
    assert findings(lab, "retarget-hint", "show", lab.keep(lab.repair(wheel, *plat("2.17")))) == []
