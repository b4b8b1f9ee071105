"""--strip, --strip-debug and --debug-dir, checked with binutils and gdb."""

import re

import pytest

from support.lab import MODULE, contents, need, runpath, sh

LOWERED = ["--retarget", "--plat", "manylinux_2_17_x86_64"]
#: pthread_once is of glibc 2.34, so that --retarget rewrites the file.
OUTER = "\n\nint outer(void) { return 42; }\nint pthread_once(); void *new = pthread_once;"


def with_debug(lab, *flags):
    outer = lab.library("lib/libouter.so.1", OUTER, "-g", *flags)
    return lab.wheel(lab.extension("outer()", "-g", *flags, outer, runpath(outer.parent)))


def sections(path):
    return set(re.findall(r"\] (\.\S+)", sh("readelf", "--sections", "--wide", path)))


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def line_of(function, binary, debug):
    """What gdb knows of a function's source line."""
    setting = f"set debug-file-directory {debug}"
    return sh(need("gdb"), "-nx", "-batch", "-iex", setting, "-ex", f"info line {function}", binary)


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("flags", [["--strip-debug"], ["--strip"], ["--strip-debug", *LOWERED]], ids=" ".join)
def test_gdb_finds_source_lines_for_the_installed_wheel(lab, flags, build_id):
    debug = lab.folder / "debug"
    repaired = lab.repair(with_debug(lab, f"-Wl,--build-id={build_id}"), *flags, "--debug-dir", debug, "--json")
    assert lab.answer(repaired) == "42" and not lab.found(severity="warning")
    (library,) = lab.platlib.glob("pkg.libs/libouter*")
    for binary, function in ((library, "outer"), (lab.platlib / MODULE, "PyInit_native")):
        assert ".debug_info" not in sections(binary)
        assert (".symtab" in sections(binary)) == ("--strip" not in flags)
        assert line_of(function, binary, debug).startswith("Line ")
        assert not line_of(function, binary, lab.folder).startswith("Line ")
    assert line_of("outer", library, debug).startswith("Line 3 ")


def test_a_file_that_is_redirected_and_then_retargeted_keeps_its_debug_file(lab):
    (data := lab.build / "data").mkdir(parents=True)
    (data / "table").write_text("")
    source = f'{OUTER}\nint access(); int has_data(void) {{ return access("{data}/table", 0); }}'
    outer, debug = lab.library("lib/libouter.so.1", source, "-g", "-Wl,--build-id=none"), lab.folder / "debug"
    wheel = lab.wheel(
        lab.extension("outer() + has_data()", outer, runpath(outer.parent), prelude="int outer(), has_data();")
    )
    assert lab.answer(lab.repair(wheel, *LOWERED, "--include-data", data, "--strip", "--debug-dir", debug)) == "42"
    assert line_of("outer", next(lab.platlib.glob("pkg.libs/libouter*")), debug).startswith("Line 3 ")


@pytest.mark.parametrize("flags", [["-no-pie"], ["-pie", "-fuse-ld=mold"]], ids=" ".join)
def test_a_patched_program_keeps_its_added_build_id(lab, flags):
    outer, debug = lab.library("lib/libouter.so.1", OUTER), lab.folder / "debug"
    source = 'int outer(void); int main(void) { __builtin_printf("%d", outer()); }'
    tool = lab.compile("tool", source, "-g", "-Wl,--build-id=none", *flags, outer, runpath(outer.parent))
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": tool}), "--strip", "--debug-dir", debug))
    assert sh(lab.platlib / "pkg/tool") == "42"
    assert line_of("main", lab.platlib / "pkg/tool", debug).startswith("Line 1 ")


@pytest.mark.parametrize("tool", ["llvm-strip", "eu-strip"])
def test_other_strip_programs_lose_no_debug_information(lab, tool):
    debug = lab.folder / "debug"
    lab.install(lab.repair(with_debug(lab), "--strip-debug", "--debug-dir", debug, env={"STRIP": need(tool)}))
    assert ".debug_info" not in sections(lab.platlib / MODULE)
    assert line_of("PyInit_native", lab.platlib / MODULE, debug).startswith("Line ")


@pytest.mark.parametrize("cc", ["gcc", "i686-linux-gnu-gcc", "s390x-linux-gnu-gcc"])
def test_an_added_build_id_is_reproducible_and_names_the_debug_file(lab, cc):
    tool = lab.compile("tool", "int main(void) { return 0; }", "-g", "-Wl,--build-id=none", cc=cc)
    arch = cc.partition("-")[0].replace("gcc", "x86_64")
    wheel, debug = lab.wheel({"pkg/tool": tool}, tag=f"py3-none-linux_{arch}"), lab.folder / "debug"
    first, second = (lab.repair(wheel, "--strip", "--debug-dir", debug).read_bytes() for _ in range(2))
    assert first == second
    lab.install(*lab.out.iterdir())
    (kept,) = files_in(debug)
    for path in (kept, lab.platlib / "pkg/tool"):
        assert f"Build ID: {kept.parent.name}{kept.stem}" in sh(need("eu-readelf"), "--notes", path)


def test_a_second_strip_does_not_replace_the_debug_files_with_less(lab):
    debug = lab.folder / "debug"
    once = lab.keep(lab.repair(with_debug(lab), "--strip-debug", "--debug-dir", debug))
    assert lab.report("repair", once, "--strip-debug")["status"] == "unchanged"
    lab.install(lab.repair(once, "--strip", "--debug-dir", debug))
    assert line_of("PyInit_native", lab.platlib / MODULE, debug).startswith("Line ")


@pytest.mark.parametrize("flags", [[], LOWERED], ids=["written", "rewritten"])
def test_a_repair_that_writes_no_wheel_leaves_no_debug_files(lab, flags):
    wheel, debug = with_debug(lab), lab.folder / "debug"
    flags = [*flags, "--strip", "--debug-dir", debug]
    lab.refuse_with("unmatched-pattern", wheel, *flags, "--exclude", "libnone*", "--fail-on", "warning")
    assert lab.run("repair", wheel, *flags, "--dry-run").returncode == 0
    # A folder in the output's place makes the very last step fail.
    (lab.out / lab.report("repair", wheel, *flags, "--dry-run")["output"].rpartition("/")[2]).mkdir(parents=True)
    assert lab.run("repair", wheel, *flags, "-w", lab.out).returncode == 1
    assert files_in(debug) == []


def test_a_debug_folder_that_cannot_be_written_holds_the_wheel_back(lab):
    (debug := lab.folder / "debug").mkdir()
    (debug / ".build-id").write_text("in the way")
    lab.refuse_with("system-error", with_debug(lab), "--strip", "--debug-dir", debug, hint=["--debug-dir"])
    assert files_in(debug) == [debug / ".build-id"]


def test_a_debug_folder_needs_stripping(lab):
    lab.misuse("repair", "a.whl", "--debug-dir", "debug", naming=["--debug-dir"], hint=["--strip-debug"])


@pytest.mark.parametrize("linker", ["gold", "lld", "mold"])
def test_thread_local_data_survives(lab, linker):
    need(f"ld.{linker}")
    source = "__thread int one = 42; __thread char rest[300]; int outer(void) { return one + rest[299]; }"
    outer = lab.library("lib/libouter.so.1", source, f"-fuse-ld={linker}")
    repaired = lab.repair(lab.wheel(lab.extension("outer()", outer, runpath(outer.parent))), "--strip", "--json")
    assert not lab.found("not-stripped")
    assert lab.answer(repaired) == "42"


@pytest.mark.parametrize("flags", [[], LOWERED], ids=["written", "rewritten"])
@pytest.mark.parametrize("script", ["exit 3", 'exec strip --remove-section=.text "$@"'], ids=["fails", "damages"])
def test_a_file_that_strip_cannot_handle_ships_whole(lab, script, flags):
    wheel, debug, strip = with_debug(lab), lab.folder / "debug", lab.folder / "bad-strip"
    strip.write_text(f"#!/bin/sh\n{script}\n")
    strip.chmod(0o755)
    flags, env = [*flags, "--strip", "--debug-dir", debug], {"STRIP": strip}
    lab.refuse_with("not-stripped", wheel, *flags, "--fail-on", "not-stripped", env=env)
    repaired = lab.repair(wheel, *flags, "--json", env=env)
    assert len(lab.found("not-stripped", file="libouter.so.1", severity="warning", naming=[strip])) == 1
    assert lab.answer(repaired) == "42"
    assert ".debug_info" in sections(lab.platlib / MODULE) and files_in(debug) == []


def test_a_retargeted_file_with_data_right_behind_its_headers_is_stripped(lab):
    (script := lab.folder / "script").write_text("SECTIONS { .first : { *(.first) } } INSERT AFTER .note.gnu.build-id;")
    source = OUTER + '; __attribute__((section(".first"), used)) const char first[99] = "data";'
    outer = lab.library("lib/libouter.so.1", source, f"-Wl,-T,{script}")
    lowered = lab.keep(lab.repair(lab.wheel(lab.extension("outer()", outer, runpath(outer.parent))), *LOWERED))
    assert lab.answer(lab.repair(lowered, "--strip", "--json")) == "42"
    assert not lab.found("not-stripped")
    assert ".symtab" not in sections(next(lab.platlib.glob("pkg.libs/libouter*")))


@pytest.mark.usefixtures("each_editor")
@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_library_linked_with_omagic_and_repaired_before_still_loads(lab, linker):
    """With -N, p_align is a few bytes, so strip feels free to put a segment where it cannot be mapped."""
    need(f"ld.{linker}")
    outer = lab.library("lib/libouter.so.1", OUTER, f"-fuse-ld={linker}", "-Wl,-N,-Bdynamic", "-static-libgcc")
    first = lab.keep(lab.repair(lab.wheel(lab.extension("outer()", outer, runpath(outer.parent)))))
    assert lab.answer(first) == "42"
    assert lab.answer(lab.repair(first, "--strip")) == "42"


def test_a_file_with_a_payload_ships_whole(lab):
    data = lab.compile("tool", "int main(void) { return 0; }").read_bytes() + b"a signature"
    repaired = lab.repair(lab.wheel({"pkg/tool": data}), "--strip", "--json")
    lab.assert_found("not-stripped", file="pkg/tool")
    assert contents(repaired)["pkg/tool"] == data
