"""wheelfix must take the library that the loader takes. Wherever it can, the real loader is the judge."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import wheelfix

from support.lab import MODULE, SUFFIX, Lab, dynamic, environment, need, rpath, runpath, sh, vendored

THROUGH = "int inner(void); int outer(void) { return inner(); }"


def copies(lab, *values):
    return [lab.library(f"{value}/libinner.so", f"int inner(void) {{ return {value}; }}") for value in values]


def direct(lab, *flags, name="native.so"):
    return lab.extension("inner()", *flags, prelude="int inner(void);", name=name)


def rules(lab, wheel, *arguments, **options):
    return {
        library["name"]: library["rule"] for library in lab.report("show", wheel, *arguments, **options)["vendored"]
    }


def rpath_before_the_environment(lab, one, two):
    return direct(lab, one, rpath(one.parent)), {"LD_LIBRARY_PATH": two.parent}, "RPATH"


def environment_before_runpath(lab, one, two):
    return direct(lab, one, runpath(one.parent)), {"LD_LIBRARY_PATH": f"/none;{two.parent}"}, "LD_LIBRARY_PATH"


def an_empty_entry_is_the_current_folder(lab, one, two):
    shutil.copy(two, lab.folder)
    return direct(lab, one, runpath(one.parent)), {"LD_LIBRARY_PATH": "/none:"}, "LD_LIBRARY_PATH"


def rpath_is_inherited(lab, one, two):
    outer = lab.library("1/libouter.so", THROUGH, two)
    return lab.extension("outer()", outer, rpath(one.parent)), {"LD_LIBRARY_PATH": two.parent}, f"RPATH of {MODULE}"


def runpath_shuts_out_inherited_rpath(lab, one, two):
    outer = lab.library("1/libouter.so", THROUGH, two, runpath("/none"))
    return lab.extension("outer()", outer, rpath(one.parent)), {"LD_LIBRARY_PATH": two.parent}, "LD_LIBRARY_PATH"


def rpath_passes_through_a_library_with_runpath(lab, one, two):
    middle = lab.library("2/libmiddle.so", "int inner(void); int middle(void) { return inner(); }", two)
    outer = lab.library(
        "1/libouter.so", "int middle(void); int outer(void) { return middle(); }", middle, runpath(two.parent)
    )
    return lab.extension("outer()", outer, rpath(one.parent)), {}, f"RPATH of {MODULE}"


def dot_dot_is_physical(lab, one, two):
    outer = lab.library("2/sub/libouter.so", THROUGH, two, runpath("${ORIGIN}/.."))
    (one.parent / "link").symlink_to(outer.parent)
    return lab.extension("outer()", outer, runpath(one.parent / "link")), {}, "RUNPATH"


def the_lib_token(lab, one, two):
    for folder in ("lib/x86_64-linux-gnu", "lib64"):
        shutil.copytree(two.parent, lab.build / folder)
    return direct(lab, one, runpath(lab.build / "$LIB", one.parent)), {}, "RUNPATH"


def another_elf_class_is_skipped(lab, one, two):
    lab.library("1/libinner.so", "int inner(void) { return 1; }", cc="i686-linux-gnu-gcc")
    return direct(lab, two, runpath(one.parent, two.parent)), {}, "RUNPATH"


@pytest.mark.parametrize(
    "layout",
    [
        rpath_before_the_environment,
        environment_before_runpath,
        an_empty_entry_is_the_current_folder,
        rpath_is_inherited,
        runpath_shuts_out_inherited_rpath,
        rpath_passes_through_a_library_with_runpath,
        dot_dot_is_physical,
        the_lib_token,
        another_elf_class_is_skipped,
    ],
)
def test_each_rule_agrees_with_the_loader_and_is_named(lab, layout):
    module, env, rule = layout(lab, *copies(lab, 1, 2))
    wheel = lab.wheel(module)
    lab.install(wheel)
    expected = lab.python(env=env)
    assert rules(lab, wheel, env=env)["libinner.so"] == rule
    assert lab.answer(lab.repair(wheel, env=env)) == expected


def test_a_soname_that_is_already_loaded_answers_for_another_name(lab):
    (one,) = copies(lab, 1)
    outer = lab.library("lib/libouter.so", THROUGH, one)
    stand_in = lab.library("lib/libfirst.so")
    module = lab.extension("outer()", stand_in, outer, runpath(outer.parent))
    shutil.copy(one, stand_in)
    assert lab.answer(lab.repair(lab.wheel(module))) == "1"


def test_the_cache_finds_a_system_package(lab):
    assert rules(lab, lab.wheel(lab.extension("42", "-lyaml"))) == {"libyaml-0.so.2": "ld.so.cache"}


def test_nodeflib_shuts_out_the_cache_and_the_default_folders(lab):
    wheel = lab.wheel(lab.extension("42", "-lyaml", "-Wl,-z,nodefaultlib"))
    lab.refuse_with("missing-library", wheel, library="libyaml-0.so.2")


def test_our_options_rank_as_documented(lab):
    one, two, three, four = copies(lab, 1, 2, 3, 4)
    wheel = lab.wheel(direct(lab, one))

    def source(*arguments, **env):
        return Path(lab.report("show", wheel, *arguments, env=env)["vendored"][0]["source"])

    assert source("--lib-dir", four.parent, AUDITWHEEL_LD_LIBRARY_PATH=two.parent) == four
    assert source(AUDITWHEEL_LD_LIBRARY_PATH=two.parent, LD_LIBRARY_PATH=one.parent) == two
    assert source("--ldpaths", three.parent, AUDITWHEEL_LD_LIBRARY_PATH=two.parent) == two
    assert source("--ldpaths", three.parent, LD_LIBRARY_PATH=one.parent) == three
    wheel = lab.wheel(lab.extension("42", "-lyaml"))
    lab.refuse_with("missing-library", wheel, "--ldpaths", three.parent, library="libyaml-0.so.2")


def test_an_ancestors_runpath_is_the_last_resort_and_gets_a_note(lab):
    (one,) = copies(lab, 1)
    outer = lab.library("1/libouter.so", THROUGH, one)
    assert lab.answer(lab.repair(lab.wheel(lab.extension("outer()", outer, runpath(one.parent))), "--json")) == "1"
    lab.assert_found("last-resort", severity="note", file=outer.name, library=one.name)


def test_a_library_that_two_modules_would_give_different_dependencies_is_refused(lab):
    one, two = copies(lab, 1, 2)
    outer = lab.library("lib/libouter.so", THROUGH, one)
    files = {
        f"p{copy.parent.name}/native{SUFFIX}": lab.extension(
            "outer()", outer, rpath(outer.parent, copy.parent), name=f"m{n}"
        )
        for n, copy in enumerate((one, two))
    }
    wheel = lab.wheel(files)
    lab.refuse_with(
        "ambiguous-library", wheel, file=outer.name, library=one.name, naming=[one, two], hint=["--lib-dir"]
    )
    assert lab.answer(lab.repair(wheel, "--lib-dir", two.parent), code="import p1.native as m; print(m.value())") == "2"


class TestLibrariesThatTheWheelHolds:
    def test_a_path_is_added_to_a_stripped_copy_of_the_hosts_build(self, lab):
        (one,) = copies(lab, 1)
        sh(need("strip"), one, "-o", lab.folder / one.name)
        files = {MODULE: direct(lab, one, rpath(one.parent)), "pkg/lib/libinner.so": lab.folder / one.name}
        repaired = lab.repair(lab.wheel(files))
        assert vendored(repaired) == [] and lab.answer(repaired) == "1"
        assert dynamic(lab.platlib / MODULE, "RPATH") == ["$ORIGIN/lib"]

    def test_a_vendored_library_uses_it_too(self, lab):
        (one,) = copies(lab, 1)
        outer = lab.library("1/libouter.so", THROUGH, one, runpath("$ORIGIN"))
        files = {MODULE: lab.extension("outer()", outer, runpath(one.parent)), "pkg/libinner.so": one}
        repaired = lab.repair(lab.wheel(files))
        assert vendored(repaired) == ["libouter.so"] and lab.answer(repaired) == "1"

    def test_it_is_known_by_its_soname(self, lab):
        (one,) = copies(lab, 1)
        repaired = lab.repair(lab.wheel({MODULE: direct(lab, one), "pkg/libinner.so.1.2": one}))
        assert vendored(repaired) == [] and lab.answer(repaired) == "1"

    def test_of_several_the_one_in_reach_wins_and_none_in_reach_is_refused(self, lab):
        one, two = copies(lab, 1, 2)
        held = {"pkg/a/libinner.so": one, "pkg/b/libinner.so": two}
        wheel = lab.wheel({MODULE: direct(lab, one), **held})
        lab.refuse_with("ambiguous-library", wheel, file=MODULE, library=one.name, naming=held)
        assert lab.answer(lab.repair(lab.wheel({MODULE: direct(lab, one, runpath("$ORIGIN/b")), **held}))) == "2"

    def test_a_path_through_a_folder_that_does_not_exist_reaches_nothing(self, lab):
        (one,) = copies(lab, 1)
        files = {MODULE: direct(lab, one, runpath("$ORIGIN/none/../lib")), "pkg/lib/libinner.so": one}
        assert lab.answer(lab.repair(lab.wheel(files))) == "1"

    def test_it_finds_its_own_libraries_through_the_module_that_loads_it(self, lab):
        one, two = copies(lab, 1, 2)
        outer = lab.library("libouter.so", THROUGH, one)
        files = {MODULE: lab.extension("outer()", outer, rpath("$ORIGIN", one.parent)), "pkg/libouter.so": outer}
        assert lab.answer(lab.repair(lab.wheel(files), env={"LD_LIBRARY_PATH": two.parent})) == "1"

    def test_a_new_path_may_not_expose_a_stray_copy_of_a_system_library(self, lab):
        (one,) = copies(lab, 1)
        files = {
            MODULE: direct(lab, one, "-lz"),
            "pkg/lib/libinner.so": one,
            "pkg/lib/libz.so.1": lab.library("libz.so.1"),
        }
        lab.refuse_with("bad-search-path", lab.wheel(files), library="libz.so.1", naming=["pkg/lib/libz.so.1"])

    def test_its_own_build_of_a_system_library_is_used_with_a_warning(self, lab):
        own = lab.library("lib/libXrender.so.1", "int inner(void) { return 5; }")
        wheel = lab.wheel({MODULE: direct(lab, own), f"pkg/lib/{own.name}": own})
        assert lab.answer(lab.repair(wheel, "--json")) == "5"
        lab.assert_found("system-name", severity="warning", library=own.name)

    def test_a_text_file_in_the_librarys_way_is_refused(self, lab):
        (one,) = copies(lab, 1)
        files = {"pkg/libinner.so": "lib/libinner.so", "pkg/lib/libinner.so": one}
        wheel = lab.wheel({MODULE: direct(lab, one, runpath("$ORIGIN", "$ORIGIN/lib")), **files})
        lab.refuse_with("unusable-library", wheel, file=MODULE, library=one.name, naming=["pkg/libinner.so"])
        assert "unusable-library" in lab.codes("check", wheel)

    def test_a_sound_file_is_not_patched(self, lab):
        (one,) = copies(lab, 1)
        module = direct(lab, one, runpath("$ORIGIN"))
        lab.install(lab.repair(lab.wheel({MODULE: module, "pkg/libinner.so": one})))
        assert (lab.platlib / MODULE).read_bytes() == module.read_bytes()


FOLDERS, NAMES = ("a", "b", "c"), ("libp.so", "libq.so", "libr.so", "libs.so")
_entries = st.lists(st.sampled_from([*FOLDERS, "$ORIGIN", "$ORIGIN/../b"]), max_size=3, unique=True)
_files = st.tuples(st.lists(st.sampled_from(NAMES), max_size=3, unique=True), st.booleans(), _entries)
_spots = st.tuples(st.sampled_from(FOLDERS), st.sampled_from(NAMES))


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("blank")).compile("blank.so", "", "-shared", "-nostdlib")


@settings(max_examples=80, suppress_health_check=[HealthCheck.too_slow])
@given(
    root=_files.filter(lambda file: file[0]),
    libraries=st.dictionaries(_spots, _files, min_size=8),
    links=st.dictionaries(_spots, st.sampled_from(FOLDERS), max_size=2),
    path=st.lists(st.sampled_from(FOLDERS), max_size=2),
)
def test_random_layouts_agree_with_the_loader(blank, root, libraries, links, path):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        lab = Lab(Path(scratch).resolve())

        def make(folder, name, needed, old_style, entries):
            (lab.build / folder).mkdir(parents=True, exist_ok=True)
            arguments = ["--set-soname", name, *(word for other in needed for word in ("--add-needed", other))]
            if entries := [entry if "$" in entry else str(lab.build / entry) for entry in entries]:
                arguments += ["--set-rpath", ":".join(entries), *["--force-rpath"] * old_style]
            sh(need("patchelf"), *arguments, "--output", lab.build / folder / name, blank)

        for spot, file in libraries.items():
            make(*spot, *file)
        for (folder, name), other in links.items():
            if (folder, name) not in libraries and (other, name) in libraries and (lab.build / folder).is_dir():
                (lab.build / folder / name).symlink_to(f"../{other}/{name}")
        make("far/away", "root.so", *root)
        patch.setenv("LD_LIBRARY_PATH", ":".join(str(lab.build / folder) for folder in path))
        code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"
        command = [sys.executable, "-S", "-c", code, lab.build / "far/away/root.so"]
        env = environment({"LD_LIBRARY_PATH": os.environ["LD_LIBRARY_PATH"]})
        real = subprocess.run(command, capture_output=True, text=True, env=env)
        result = wheelfix.show(lab.wheel({"pkg/root.so": lab.build / "far/away/root.so"}))
        if real.returncode:
            assert {"missing-library", "last-resort"} & {finding.code for finding in result.findings}
        else:
            mapped = {word for word in real.stdout.split() if word.startswith(scratch) and word.endswith(NAMES)}
            assert {library.source for library in result.vendored} == mapped
            assert "last-resort" not in {finding.code for finding in result.findings}
