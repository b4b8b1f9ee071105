"""Vendoring, patching, retagging and writing."""

import re
import zipfile

import pytest

from support.lab import (
    INFO,
    MODULE,
    PYTHON_TAGS,
    SUFFIX,
    contents,
    dynamic,
    need,
    platforms,
    rpath,
    runpath,
    sh,
    vendored,
    write_zip,
)

OLDEST = ["manylinux1_x86_64", "manylinux_2_5_x86_64"]
OUTER = "int outer(void) { return 42; }"
THROUGH = "int inner(void); int outer(void) { return inner(); }"


def libs(lab):
    return sorted((lab.platlib / "pkg.libs").iterdir())


def test_the_closure_is_vendored_under_hashed_names(lab):
    repaired = lab.repair(lab.wheel(lab.chain()))
    assert lab.answer(repaired) == "42"
    inner, outer = libs(lab)
    assert re.fullmatch(r"libinner-[0-9a-f]{12}\.so\.2", inner.name)
    assert dynamic(inner, "SONAME", "RPATH", "RUNPATH") == [inner.name]
    assert inner.name in dynamic(outer, "NEEDED") and dynamic(outer, "RPATH") == ["$ORIGIN"]
    assert dynamic(lab.platlib / MODULE, "RPATH") == ["$ORIGIN/../pkg.libs"]
    assert dynamic(lab.platlib / MODULE, "RUNPATH") == []


@pytest.mark.parametrize("glibc", ["2.17", "2.28"])
def test_the_result_works_in_a_bare_old_root(lab, old_root, glibc):
    lab.deploy(lab.repair(lab.wheel(lab.chain())))
    assert lab.answer_in(old_root(glibc)) == "42"
    assert lab.answer_in(old_root(glibc), "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))") == f"glibc {glibc}"


def test_the_name_and_wheel_file_carry_the_tag_and_its_alias(lab):
    repaired = lab.repair(lab.wheel(lab.chain()))
    assert platforms(repaired) == OLDEST
    assert re.findall("Tag: (.*)", contents(repaired)[f"{INFO}/WHEEL"].decode()) == [
        f"{PYTHON_TAGS}-{p}" for p in OLDEST
    ]
    lab.assert_said("libouter.so.1 and 1 library that it needs", "manylinux_2_5_x86_64", repaired)


def test_system_libraries_stay_with_the_system_whatever_the_link_calls_them(lab):
    alias = lab.compile("lib/libz.so", "", "-shared")
    module = lab.extension("42", f"-L{alias.parent}", "-lz", "-lstdc++", runpath(alias.parent))
    alias.unlink()
    alias.symlink_to(sh("gcc", "-print-file-name=libz.so.1"))
    repaired = lab.repair(lab.wheel(module))
    assert vendored(repaired) == [] and lab.answer(repaired) == "42"
    assert "libz.so.1" in dynamic(lab.platlib / MODULE, "NEEDED")


@pytest.mark.parametrize("name", ["libutil.so", "libutil.so.0", "libxnet.so"])
def test_a_private_library_named_like_one_of_glibcs_is_vendored(lab, name):
    private = lab.library(f"lib/{name}", OUTER)
    repaired = lab.repair(lab.wheel(lab.extension("outer()", private, runpath(private.parent))))
    assert vendored(repaired) == [name] and lab.answer(repaired) == "42"


def test_an_excluded_link_by_path_is_kept_like_a_search_path_entry(lab):
    plain = lab.compile("site/plain.so", OUTER, "-shared")
    wheel = lab.wheel(lab.extension("outer()", plain))
    lab.repair(wheel, "--json", "--exclude", "plain.so")
    lab.assert_found("rpath-dropped", severity="warning", file=MODULE, hint=[f"--keep-rpath {plain.parent}"])
    lab.install(lab.repair(wheel, "--json", "--exclude", "plain.so", "--keep-rpath", plain.parent))
    assert lab.found(severity="warning") == [] and lab.python() == "42"
    beside = lab.compile("beside.so", OUTER, "-shared", "-Wl,-soname=$ORIGIN/../other/beside.so")
    lab.install(lab.repair(lab.wheel(lab.extension("outer()", beside)), "--exclude", "beside.so"))
    assert "$ORIGIN/../other/beside.so" in dynamic(lab.platlib / MODULE, "NEEDED")


def test_no_trace_of_the_build_folder_is_shipped(lab):
    plain = lab.compile("a/plain.so", OUTER, "-shared", runpath(lab.build / "unused"))
    files = {MODULE: lab.extension("outer()", plain, rpath(lab.build / "b"))}
    files["pkg/libidle.so"] = lab.library("libidle.so", "", runpath(lab.build / "c"))
    repaired = lab.repair(lab.wheel(files))
    assert [name for name, data in contents(repaired).items() if bytes(lab.build) in data] == []
    assert lab.answer(repaired) == "42"


def test_erasing_a_search_path_spares_a_symbol_that_shares_its_tail(lab):
    module = lab.extension("outer()", lab.library("libouter.so", OUTER), runpath("$ORIGIN", "/build/outer"))
    assert module.read_bytes().count(b"outer\0") == 2, "the linker no longer shares the tail"
    assert lab.answer(lab.repair(lab.wheel({MODULE: module, "pkg/libouter.so": lab.build / "libouter.so"}))) == "42"


def test_origin_entries_stay_and_others_go_unless_kept(lab):
    wheel = lab.wheel(lab.extension("42", runpath("/ci/lib", "$ORIGIN/../neighbour", "/opt/site/lib", "relative", "")))
    lab.install(lab.repair(wheel, "--keep-rpath", "/opt/*"))
    assert dynamic(lab.platlib / MODULE, "RPATH", "RUNPATH") == ["$ORIGIN/../neighbour:/opt/site/lib"]


def test_dropping_the_entry_that_found_an_excluded_library_is_a_warning(lab):
    wheel = lab.wheel(lab.chain())
    lab.repair(wheel, "--json", "--exclude", "libouter*")
    hint = [f"--keep-rpath {lab.build / 'lib'}"]
    lab.assert_found("rpath-dropped", severity="warning", file=MODULE, library="libouter.so.1", hint=hint)
    lab.install(lab.repair(wheel, "--json", "--exclude", "libouter*", "--keep-rpath", lab.build / "lib"))
    assert lab.found(severity="warning") == [] and lab.python() == "42"


def test_a_name_changes_with_anything_that_its_library_reaches(lab):
    def names(value, *arguments):
        inner = lab.library("lib/libinner.so", f"int inner(void) {{ return {value}; }}")
        outer = lab.library("lib/libouter.so", THROUGH, inner, runpath("$ORIGIN"))
        repaired = lab.repair(lab.wheel(lab.extension("outer()", outer, runpath(outer.parent))), *arguments)
        return {name for name in contents(repaired) if name.startswith("pkg.libs/libouter")}

    assert len(names(1) | names(1) | names(2) | names(1, "--strip") | names(1, "--exclude", "libinner.so")) == 4


def test_names_within_a_cycle_cover_the_whole_cycle(lab):
    def repaired(value):
        stub = lab.library("lib/libouter.so")
        inner = lab.library("lib/libinner.so", f"int inner(void) {{ return {value}; }}", stub, runpath("$ORIGIN"))
        outer = lab.library("lib/libouter.so", THROUGH, inner, runpath("$ORIGIN"))
        module = lab.extension("outer()", outer, runpath(outer.parent))
        return lab.keep(lab.repair(lab.wheel(module, name=f"p{value}")))

    code = "import p1.native, p2.native; print(p1.native.value(), p2.native.value())"
    assert lab.answer(repaired(1), repaired(2), code=code) == "1 2"


def test_one_library_under_two_names_is_shipped_once(lab):
    counter = lab.compile("lib/libcount.so", "static int n; int outer(void) { return ++n; }", "-shared")
    (counter.parent / "libalias.so").symlink_to(counter.name)
    link = [f"-L{counter.parent}", runpath(counter.parent)]
    files = {
        f"{name}/native{SUFFIX}": lab.extension("outer()", *link, f"-l{name}", name=name) for name in ("count", "alias")
    }
    repaired = lab.repair(lab.wheel(files))
    code = "import count.native, alias.native; print(count.native.value(), alias.native.value())"
    assert len(vendored(repaired)) == 1 and lab.answer(repaired, code=code) == "1 2"


@pytest.mark.parametrize(
    "name",
    [
        "libpython3.so",
        "libpython3.7m.so.1.0",
        "libpython3.13td.so.1.0",
        "libpython3.8.so.rh-python38-1.0",
        "libpypy3.10-c.so",
    ],
)
def test_libpython_is_unlinked_from_extensions_and_their_libraries(lab, name):
    python = lab.library(f"python/{name}")
    outer = lab.library("lib/libouter.so", OUTER, python)
    repaired = lab.repair(lab.wheel(lab.extension("outer()", outer, python, runpath(outer.parent))))
    assert vendored(repaired) == ["libouter.so"] and lab.answer(repaired) == "42"


def test_a_program_that_embeds_python_is_refused_unless_libpython_is_excluded(lab):
    python = lab.library("lib/libpython3.12.so.1.0")
    outer = lab.library("lib/libouter.so", OUTER, python, runpath("$ORIGIN"))
    wheel = lab.wheel({"pkg/tool": lab.compile("tool", "int main(void) {}", outer, runpath(outer.parent))})
    lab.refuse_with("embeds-python", wheel, file="pkg/tool", library=python.name)
    lab.install(lab.repair(wheel, "--exclude", "libpython*"))
    assert python.name in dynamic(*libs(lab), "NEEDED")


def test_a_private_loader_is_replaced_by_the_systems(lab):
    program = lab.compile(
        "tool", 'int main(void) { puts("ran"); }', "-include", "stdio.h", "-Wl,-I/nix/ld-linux-x86-64.so.2"
    )
    lab.deploy(lab.repair(lab.wheel({"pkg/tool": program})))
    assert sh(lab.platlib / "pkg/tool") == "ran"


def test_a_failure_names_every_missing_library_its_user_and_the_places_tried(lab):
    deep = lab.library("gone/libdeep.so.3")
    outer = lab.library("lib/libouter.so", OUTER, deep, runpath("/first"))
    module = lab.extension("outer()", outer, lab.library("gone/libnear.so"), runpath(outer.parent))
    env = {"LD_LIBRARY_PATH": "/second"}
    lab.refuse_with("missing-library", lab.wheel(module), env=env, file=MODULE, library="libnear.so")
    tried = ["/first (RUNPATH)", "/second (LD_LIBRARY_PATH)", "ld.so.cache"]
    lab.assert_found("missing-library", file="libouter.so", library="libdeep.so.3", naming=tried, hint=["--lib-dir"])
    # Errors go to standard error as text too.
    lab.assert_said(*(f"tried {place}" for place in tried[:2]), "hint: ")


def test_a_copy_that_lacks_a_needed_version_is_refused(lab):
    def versioned(folder, version):
        (lab.folder / "map").write_text(f"{version} {{ outer; }};")
        return lab.library(f"{folder}/libouter.so", OUTER, f"-Wl,--version-script={lab.folder}/map")

    old, new = versioned("old", "OUTER_1"), versioned("new", "OUTER_2")
    wheel = lab.wheel(lab.extension("outer()", new, runpath(old.parent)))
    lab.refuse_with("missing-version", wheel, library=old.name, version="OUTER_2", symbols=["outer"], naming=[old])
    assert lab.answer(lab.repair(wheel, "--lib-dir", new.parent)) == "42"


def test_unchanged_members_keep_their_compressed_bytes(lab):
    wheel = lab.wheel({MODULE: lab.chain(), "pkg/words.txt": "".join(f"word {n}\n" for n in range(9000))})
    files = contents(wheel)
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)

    def size(path):
        with zipfile.ZipFile(path) as archive:
            return archive.getinfo("pkg/words.txt").compress_size

    assert size(lab.repair(wheel)) == size(wheel) > size(lab.repair(wheel, "-z", "9"))
    assert size(lab.repair(wheel, env={"AUDITWHEEL_ZIP_COMPRESSION_LEVEL": 0})) == len(files["pkg/words.txt"])
    assert size(lab.repair(write_zip(wheel, files, zipfile.ZIP_STORED))) < len(files["pkg/words.txt"]) / 2


def test_the_bytes_depend_on_neither_threads_nor_environment(lab):
    wheel = lab.wheel(lab.chain())
    first = lab.repair(wheel, "-j", "1", env={"PYTHONHASHSEED": 1, "TZ": "UTC"}).read_bytes()
    for library in (lab.build / "lib").iterdir():
        library.touch()
        library.chmod(0o444)
    assert lab.repair(wheel, "-j", "7", env={"PYTHONHASHSEED": 2, "TZ": "Asia/Tokyo"}, umask=0o77).read_bytes() == first


def test_source_date_epoch_dates_every_member(lab):
    wheel = lab.wheel(lab.chain())
    with zipfile.ZipFile(lab.repair(wheel, env={"SOURCE_DATE_EPOCH": 1700000000})) as archive:
        assert {info.date_time for info in archive.infolist()} == {(2023, 11, 14, 22, 13, 20)}
    lab.misuse("repair", wheel, env={"SOURCE_DATE_EPOCH": "yesterday"}, naming=["SOURCE_DATE_EPOCH", "yesterday"])


@pytest.mark.parametrize(
    "arguments", [[], ["--strip"], ["--plat", "manylinux_2_28_x86_64", "--only-plat"], ["-z", "9"]]
)
def test_a_second_repair_changes_nothing(lab, arguments):
    once = lab.keep(lab.repair(lab.wheel(lab.chain()), *arguments))
    lab.deploy(once)
    twice = lab.repair(once, *arguments)
    assert (twice.name, twice.read_bytes()) == (once.name, once.read_bytes())


def test_neither_the_input_nor_a_library_is_touched(lab):
    wheel = lab.wheel(lab.chain())
    watched = [wheel, *(lab.build / "lib").iterdir()]
    before = [(path.read_bytes(), path.stat().st_mtime_ns) for path in watched]
    lab.repair(wheel, "--strip")
    assert [(path.read_bytes(), path.stat().st_mtime_ns) for path in watched] == before


def test_patchelf_runs_once_for_each_file_and_is_not_taken_from_path(lab):
    wheel = lab.wheel(lab.chain_and_program())
    decoy = lab.folder / "bin/patchelf"
    decoy.parent.mkdir()
    decoy.write_text(f'#!/bin/sh\necho "$1" >>{lab.folder}/calls\nexec {need("patchelf")} "$@"\n')
    decoy.chmod(0o755)
    lab.repair(wheel, env={"PATH": decoy.parent})
    assert not (lab.folder / "calls").exists()
    lab.repair(wheel, "--patchelf", decoy)
    assert len((lab.folder / "calls").read_text().splitlines()) == 1 + 4


def test_signatures_of_the_old_record_go(lab):
    wheel = lab.wheel(lab.chain())
    repaired = lab.repair(write_zip(wheel, contents(wheel) | {f"{INFO}/RECORD.jws": b"{}"}))
    assert [name for name in contents(repaired) if "RECORD" in name] == [f"{INFO}/RECORD"]


class TestAuditwheelCommandLines:
    def test_plat_adds_the_better_tag_unless_only_plat(self, lab):
        wheel = lab.wheel(lab.chain())
        wanted = ["manylinux2014_x86_64", "manylinux_2_17_x86_64"]
        assert platforms(lab.repair(wheel, "--plat", "manylinux2014_x86_64", "--only-plat")) == wanted
        assert platforms(lab.repair(wheel, "--json", env={"AUDITWHEEL_PLAT": wanted[1]})) == sorted(wanted + OLDEST)
        lab.assert_found("target-origin", naming=[wanted[1], "AUDITWHEEL_PLAT"])
        assert platforms(lab.repair(wheel, "--plat", "auto", env={"AUDITWHEEL_PLAT": wanted[1]})) == OLDEST

    def test_plat_fixes_the_vendored_set(self, lab):
        expat = lab.library("lib/libexpat.so.1", "int XML_ErrorString;")
        wheel = lab.wheel(lab.referring_to("XML_ErrorString", expat, runpath(expat.parent)))
        best = lab.repair(wheel)
        assert vendored(best) == [] and "manylinux_2_12_x86_64" in platforms(best)
        oldest = lab.repair(wheel, "--plat", "manylinux1_x86_64")
        assert vendored(oldest) == ["libexpat.so.1"] and platforms(oldest) == OLDEST

    def test_the_best_tag_in_a_refusal_leaves_out_what_only_the_refused_tag_vendors(self, lab):
        expat = lab.library("lib/libexpat.so.1", "int arc4random(void); int outer(void) { return arc4random(); }")
        wheel = lab.wheel(lab.extension("outer()", expat, runpath(expat.parent)))
        lab.refuse_with("tag-out-of-reach", wheel, "--plat", "manylinux1_x86_64", naming=["manylinux_2_12_x86_64"])
        lab.assert_found("too-new-version", file=expat.name, symbols=["arc4random"])

    def test_excluding_a_system_library_is_pointed_out(self, lab):
        lab.repair(lab.wheel(lab.extension("42", "-lz")), "--json", "--exclude", "libz.so.1")
        lab.assert_found("unmatched-pattern", library="libz.so.1", naming=["--exclude libz.so.1"])

    def test_a_linux_tag_can_be_kept_or_asked_for(self, lab):
        wheel = lab.wheel(lab.chain())
        for arguments in (["--no-update-tags"], ["--plat", "linux_x86_64"]):
            repaired = lab.repair(wheel, *arguments)
            assert repaired.name == wheel.name and len(vendored(repaired)) == 2

    def test_no_update_tags_never_keeps_a_false_tag(self, lab):
        wheel = lab.wheel(lab.referring_to("statx"), tag=f"{PYTHON_TAGS}-manylinux1_x86_64")
        lab.refuse_with("tag-out-of-reach", wheel, "--no-update-tags", naming=["--no-update-tags"])
        lab.assert_found("too-new-version", file=MODULE, symbols=["statx"])

    @pytest.mark.parametrize("suffix, folder", [(".deps", "pkg.deps"), ("/.libs", "pkg/.libs")])
    def test_lib_sdir(self, lab, suffix, folder):
        assert lab.answer(lab.repair(lab.wheel(lab.chain()), "-L", suffix)) == "42"
        assert len(list((lab.platlib / folder).iterdir())) == 2

    def test_strip_reaches_vendored_and_untouched_files(self, lab):
        wheel = lab.wheel({MODULE: lab.chain(), "pkg/libidle.so": lab.library("libidle.so")})
        assert lab.answer(lab.repair(wheel, "--strip")) == "42"
        for path in [*libs(lab), lab.platlib / MODULE, lab.platlib / "pkg/libidle.so"]:
            assert ".symtab" not in sh("readelf", "--sections", path)

    def test_patcher_none_only_retags(self, lab):
        env = {"AUDITWHEEL_PATCHER": "none"}
        lab.refuse_with("cannot-patch", lab.wheel(lab.chain()), env=env, file=MODULE, naming=["--patcher none"])
        assert platforms(lab.repair(lab.wheel(lab.extension("42")), "--patcher", "none")) == OLDEST

    def test_a_pure_wheel_needs_its_flag(self, lab):
        wheel = lab.wheel({"pkg.py": ""}, tag="py3-none-any", pure=True)
        lab.refuse_with("pure-wheel", wheel, hint=["--allow-pure-python-wheel"])
        assert lab.repair(wheel, "--allow-pure-python-wheel").read_bytes() == wheel.read_bytes()

    def test_options_may_stand_anywhere_and_the_default_folder_is_wheelhouse(self, lab):
        wheels = [lab.wheel(lab.chain(), name=name) for name in ("one", "two")]
        assert lab.run("-v", "repair", wheels[0], "--strip", wheels[1]).returncode == 0
        assert len(list((lab.folder / "wheelhouse").iterdir())) == 2
        assert re.fullmatch(r"wheelfix \d+\.\d+\.\d+\n", lab.run("-V").stdout)

    @pytest.mark.parametrize(
        "arguments",
        [
            ["--plat", "manylinux_x"],
            ["-z", "12"],
            ["-L", "/../x"],
            ["--frobnicate"],
            ["-j", "-1"],
            ["--sysroot", "none"],
        ],
    )
    def test_wrong_usage_exits_2(self, lab, arguments):
        lab.misuse("repair", lab.wheel(lab.extension("42")), *arguments, naming=[arguments[-1]])
