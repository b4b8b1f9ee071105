"""Copies of one library: the warning, and --dedupe."""

import pytest

from support.lab import MODULE, SUFFIX, contents, dynamic, need, platforms, runpath, sh

COUNTER = "static int n = 40; int outer(void) { return ++n; }"
NAMES = ("libouter.so", "libouter.so.1", "libouter.so.1.2.3")
#: The module counts to 41. Through each other name, ctypes must reach the same counter.
COUNT = """import ctypes, os, pkg.native; pkg.native.value(); folder = os.path.dirname(pkg.native.__file__)
print(*(ctypes.CDLL(f"{folder}/lib/{name}").outer() for name in ("libouter.so", "libouter.so.1.2.3")))"""


def copies(library, folder="pkg/lib"):
    return {f"{folder}/{name}": library for name in NAMES}


def with_copies(lab, source=COUNTER, *flags, **wheel):
    outer = lab.library("libouter.so.1", source, *flags)
    return lab.wheel({MODULE: lab.extension("outer()", outer, runpath("$ORIGIN/lib")), **copies(outer)}, **wheel)


def test_copies_have_a_state_each_and_get_a_warning(lab):
    wheel = with_copies(lab)
    for command in ("repair", "show", "check"):
        lab.report(command, wheel)
        lab.assert_found("duplicate-library", file="pkg/lib/libouter.so.1", naming=NAMES, hint=["--dedupe"])
    assert lab.answer(lab.repair(wheel), code=COUNT) == "41 41"


def test_one_copy_serves_every_name_on_old_glibc_and_a_second_repair_changes_nothing(lab, old_root):
    wheel = with_copies(lab, pure=True)
    tags = platforms(lab.repair(wheel))
    repaired = lab.keep(lab.repair(wheel, "--dedupe", "--fail-on", "warning", "--json", env={"PATH": ""}))
    lab.assert_found("deduplicated", hint=["-l:libouter.so.1"])
    assert platforms(repaired) == tags
    assert lab.answer(repaired, code=COUNT) == lab.answer_in(old_root("2.17"), COUNT) == "42 43"
    assert lab.run("check", "--load", "--fail-on", "warning", repaired).returncode == 0, lab.said
    for flags in ([], ["--dedupe"]):
        assert lab.repair(repaired, *flags, "--fail-on", "warning").read_bytes() == repaired.read_bytes()


def test_the_kept_copy_is_retargeted_and_stripped(lab, old_root):
    wheel = with_copies(lab, COUNTER + "int pthread_once(); void *new = pthread_once;", "-g")
    lab.deploy(lab.repair(wheel, "--dedupe", "--strip", "--retarget", "--plat", "manylinux_2_17_x86_64"))
    assert lab.answer_in(old_root("2.17"), COUNT) == "42 43"


def test_links_to_other_names_lead_to_the_copy_that_has_the_symbol_versions(lab):
    (script := lab.folder / "versions").write_text("V1 { global: outer; local: *; };")
    built = [lab.compile(name, COUNTER, "-shared", f"-Wl,--version-script={script}") for name in NAMES[:2]]
    files = {f"pkg/{name}": built[0] for name in NAMES}
    for package, library in zip(("pkg/a", "pkg/b"), built, strict=True):
        flags = [f"-L{lab.build}", f"-l:{library.name}", runpath("$ORIGIN/..")]
        files[f"{package}/native{SUFFIX}"] = lab.extension("outer()", *flags).read_bytes()
    lab.deploy(lab.repair(lab.wheel(files), "--dedupe"))
    assert lab.python("import pkg.a.native as a, pkg.b.native as b; print(a.value(), b.value())") == "41 42"
    needed = [[name for name in dynamic(path, "NEEDED") if "outer" in name] for path in lab.platlib.rglob("native*")]
    assert needed == [["libouter.so.1"]] * 2


@pytest.mark.parametrize(
    ("cc", "arch", "runner"),
    [
        ("musl-gcc", "x86_64", []),
        ("i686-linux-gnu-gcc", "i686", ["qemu-i386-static", "-L", "/usr/i686-linux-gnu"]),
        ("aarch64-linux-gnu-gcc", "aarch64", ["qemu-aarch64-static", "-L", "/usr/aarch64-linux-gnu"]),
        ("s390x-linux-gnu-gcc", "s390x", ["qemu-s390x-static", "-L", "/usr/s390x-linux-gnu"]),
    ],
)
def test_a_stub_loads_on_musl_and_other_processors(lab, cc, arch, runner):
    source = """#include <dlfcn.h>
    int main(int argc, char **argv) {
        for (int i = 1; i < argc; i++) __builtin_printf("%d ", ((int (*)(void))dlsym(dlopen(argv[i], 2), "outer"))());
    }"""
    files = {"pkg/tool": lab.compile("tool", source, cc=cc), **copies(lab.library("libouter.so.1", COUNTER, cc=cc))}
    lab.deploy(lab.repair(lab.wheel(files, tag=f"py3-none-linux_{arch}"), "--dedupe"))
    paths = [lab.platlib / "pkg/lib" / name for name in NAMES]
    emulator = [need(runner[0]), *runner[1:]] if runner else []
    assert (
        sh(*emulator, lab.platlib / "pkg/tool", *paths, env={"LD_LIBRARY_PATH": f"{runner[-1]}/lib"} if runner else {})
        == "41 42 43"
    )
    assert sh(need("eu-elflint"), "--gnu-ld", paths[0]) == "No errors"


@pytest.mark.parametrize("option", ["--include", "--include-data"])
def test_symlinks_that_are_copied_in_become_stubs(lab, option):
    outer = lab.library("plugins/libouter.so.1", COUNTER)
    outer.with_name("libouter.so").symlink_to(outer.name)
    folder, value = (
        ("", f"{outer.parent}/libouter.so*") if option == "--include" else (f"{outer.parent}/", outer.parent)
    )
    prelude = f'#include <dlfcn.h>\n#define CALL(name) ((int (*)(void))dlsym(dlopen("{folder}" name, 2), "outer"))()'
    wheel = lab.wheel(lab.extension('CALL("libouter.so") + CALL("libouter.so.1")', prelude=prelude))
    repaired = lab.repair(wheel, option, value, "--dedupe", "--fail-on", "warning")
    assert lab.answer(repaired) == str(41 + 42)
    assert lab.run("check", "--load", "--fail-on", "warning", repaired).returncode == 0, lab.said


def test_those_who_link_against_the_wheel_name_the_kept_file(lab):
    lab.install(lab.repair(with_copies(lab), "--dedupe"))
    folder = lab.platlib / "pkg/lib"
    source = 'int outer(void); int main(void) { __builtin_printf("%d", outer()); }'
    assert sh(lab.compile("user", source, f"-L{folder}", "-l:libouter.so.1", runpath(folder))) == "41"
    with pytest.raises(AssertionError, match="undefined reference"):
        lab.compile("user", source, f"-L{folder}", "-louter", runpath(folder))


def test_modules_programs_and_files_in_other_folders_are_no_copies(lab):
    module, library = lab.extension("42"), lab.library("libouter.so.1", COUNTER)
    tool = lab.compile("tool", "int main(void) { return 0; }")
    files = {MODULE: module, "pkg/native.abi3.so": module, "pkg/one": tool, "pkg/two": tool}
    files |= {"pkg/a/libouter.so.1": library, "pkg/b/libouter.so.1": library}
    assert "duplicate-library" not in lab.codes("show", lab.wheel(files))
    shipped = contents(lab.repair(lab.wheel(files), "--dedupe"))
    assert all(shipped[name] == path.read_bytes() for name, path in files.items())
