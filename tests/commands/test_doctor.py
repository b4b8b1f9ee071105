"""`doctor` and `lddtree`. Each verdict is compared with the real loader's."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.lab import MODULE, PYTHON, SUFFIX, environment, need, rpath, runpath, sh

OPEN = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"


def succeeds(*command, env=None):
    return subprocess.run(command, env=environment(env), capture_output=True, check=False).returncode == 0


def loads(lab, library, env=None, python=sys.executable):
    """doctor's verdict on a library, which must be the loader's too."""
    status = lab.run("doctor", "--json", library, "--python", python, env=env).returncode
    assert status == int(not succeeds(python, "-c", OPEN, library, env=env)), lab.said
    return status == 0


def runs(lab, program, env=None):
    status = lab.run("doctor", program, env=env).returncode
    assert status == int(not succeeds(program, env={"LD_BIND_NOW": "1", **(env or {})})), lab.said
    return status == 0


def outer(lab, folder, version=None, symbol="outer", **options):
    script = lab.folder / "versions.map"
    script.write_text(f"{version} {{ {symbol}; }};")
    flags = [f"-Wl,--version-script={script}"] if version else []
    return lab.library(f"{folder}/libouter.so.1", f"int {symbol}(void) {{ return 0; }}", *flags, **options)


def place(lab, module, name=f"pkg/sub/native{SUFFIX}"):
    """Install a module under a package whose own code must not run."""
    path = lab.folder / "site" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    (lab.folder / "site/pkg/__init__.py").write_text(f"open({str(lab.folder / 'imported')!r}, 'w')")
    shutil.copy(module, path)
    return {"PYTHONPATH": lab.folder / "site"}


def test_a_deleted_vendored_library_calls_for_reinstalling_the_wheel(lab):
    lab.deploy(lab.repair(lab.wheel(lab.chain())))
    next(lab.platlib.glob("pkg.libs/libinner*")).unlink()
    assert not loads(lab, lab.platlib / MODULE)
    lab.assert_found("missing-library", hint=["reinstall the wheel"])


def test_a_missing_library_comes_with_its_chain_and_the_places_tried(lab):
    module = lab.chain()
    assert loads(lab, module)
    (lab.build / "lib/libinner.so.2").unlink()
    assert not loads(lab, module)
    library = lab.build / "lib/libouter.so.1"
    tried = [f"{library.parent} (RUNPATH)", "ld.so.cache"]
    lab.assert_found("missing-library", file=library, library="libinner.so.2", chain=[module, library], naming=tried)


def test_the_text_report_gives_the_verdict_with_its_evidence_and_hint(lab):
    old, new = outer(lab, "old", "OUTER_1"), outer(lab, "new", "OUTER_2")
    middle = lab.library("lib/libmiddle.so", "int outer(void); void *p = outer;", new)
    module = lab.extension("1", middle, runpath(middle.parent))
    assert lab.run("doctor", module, env={"LD_LIBRARY_PATH": new.parent}).returncode == 0
    lab.assert_said(module, "loads")
    assert lab.run("doctor", module, env={"LD_LIBRARY_PATH": f"{old.parent}:{new.parent}"}).returncode == 1
    lab.assert_said(
        "define: outer",
        f"{module} -> {middle}",
        f"taken: {old}, chosen by {old.parent} (LD_LIBRARY_PATH)",
        f"shadowed: {new} (LD_LIBRARY_PATH)",
        f"hint: put {new.parent} before {old.parent} in LD_LIBRARY_PATH",
        "fails",
    )


@pytest.mark.parametrize("link", [rpath, runpath])
def test_a_copy_that_an_ancestors_runpath_does_not_hand_down_is_pointed_out(lab, link):
    inner = lab.library("lib/libinner.so.2")
    module = lab.extension("1", lab.library("lib/libouter.so.1", "", inner), link(inner.parent))
    assert loads(lab, module) == (link is rpath)
    if link is runpath:
        naming, hint = [f"not searched: {inner} (RUNPATH of {module})"], [f"{inner.parent} first in LD_LIBRARY_PATH"]
        lab.assert_found("missing-library", library=inner.name, naming=naming, hint=hint)
        assert loads(lab, module, {"LD_LIBRARY_PATH": inner.parent})


@pytest.mark.parametrize("lack", ["version", "versioned symbol", "symbol"])
def test_the_entry_that_chose_a_bad_copy_is_named_with_the_copy_that_it_shadows(lab, lack):
    versions = {"version": ("OUTER_1", "OUTER_2"), "versioned symbol": ("OUTER_2", "OUTER_2")}.get(lack, (None, None))
    old, new = outer(lab, "old", versions[0], "other"), outer(lab, "new", versions[1])
    module = lab.extension("outer()", new)
    assert not loads(lab, module, {"LD_LIBRARY_PATH": f"{old.parent}:{new.parent}"})
    lab.assert_found(
        "missing-version" if lack == "version" else "undefined-symbol",
        file=module,
        library=new.name,
        symbols=["outer"],
        naming=[f"taken: {old}", f"{old.parent} (LD_LIBRARY_PATH)", f"shadowed: {new} (LD_LIBRARY_PATH)"],
        hint=[f"{new.parent} before {old.parent} in LD_LIBRARY_PATH"],
    )
    assert loads(lab, module, {"LD_LIBRARY_PATH": f"{new.parent}:{old.parent}"})


@pytest.mark.parametrize("link", [rpath, runpath])
def test_ld_library_path_outranks_a_runpath_but_not_an_rpath(lab, link):
    old, new = outer(lab, "old", "OUTER_1"), outer(lab, "new", "OUTER_2")
    module = lab.extension("outer()", new, link(old.parent))
    assert loads(lab, module, {"LD_LIBRARY_PATH": new.parent}) == (link is runpath)
    if link is rpath:
        lab.assert_found("missing-version", library=new.name, version="OUTER_2", hint=["RPATH", f"LD_PRELOAD={new}"])
        assert loads(lab, module, {"LD_PRELOAD": new})


def test_the_runtime_beside_a_compiler_on_path_is_found(lab):
    old, new = outer(lab, "old", "OUTER_1"), outer(lab, "gcc/lib64", "OUTER_2")
    module = lab.extension("outer()", new, runpath(old.parent))
    assert not loads(lab, module, {"PATH": f"{lab.build}/gcc/bin:{os.environ['PATH']}"})
    naming, hint = ["OUTER_1", f"not searched: {new}"], [f"{new.parent} first in LD_LIBRARY_PATH"]
    lab.assert_found("missing-version", library=new.name, version="OUTER_2", naming=naming, hint=hint)


def test_the_interpreters_own_rpath_picks_an_old_libstdcxx_as_in_conda(lab, old_root):
    prefix = lab.folder / "conda"
    for folder in ("bin", "lib", "conda-meta"):
        (prefix / folder).mkdir(parents=True)
    python = shutil.copy(os.path.realpath(sys.executable), prefix / "bin/python")
    (prefix / "pyvenv.cfg").write_text(f"home = {os.path.dirname(os.path.realpath(sys.executable))}\n")
    entries = f"$ORIGIN/../lib:{sys.base_prefix}/lib:{sysconfig.get_config_var('LIBDIR')}"
    sh(need("patchelf"), "--force-rpath", "--set-rpath", entries, python)
    for libpython in Path(sys.base_prefix, "lib").glob("libpython3*"):
        (prefix / "lib" / libpython.name).symlink_to(libpython)
    shutil.copy(old_root("2.28") / "lib64/libstdc++.so.6", prefix / "lib")
    module = lab.referring_to("_ZSt28__throw_bad_array_new_lengthv", "-lstdc++")

    assert not loads(lab, module, python=python)
    found = lab.assert_found(
        "missing-version",
        library="libstdc++.so.6",
        version="GLIBCXX_3.4.29",
        naming=[f"{prefix}/bin/../lib (RPATH of {python})", "shadowed: "],
        hint=["conda install"],
    )
    (better,) = re.findall(r"LD_PRELOAD=(\S+)", found["remedy"])
    assert not loads(lab, module, {"LD_LIBRARY_PATH": os.path.dirname(better)}, python)
    assert loads(lab, module, {"LD_PRELOAD": better}, python)


def test_a_library_that_is_already_loaded_beats_the_files_own_rpath(lab):
    old, new = outer(lab, "old", "OUTER_1"), outer(lab, "new", "OUTER_2")
    assert not loads(lab, lab.extension("outer()", new, rpath(new.parent)), {"LD_PRELOAD": old})
    naming = ["already loaded", f"shadowed: {new}"]
    lab.assert_found("missing-version", library=new.name, version="OUTER_2", naming=naming, hint=["out of LD_PRELOAD"])


def test_a_glibc_that_is_too_old_points_to_retargeting(lab):
    (lab.folder / "map").write_text("GLIBC_2.99 { future; };")
    libm = lab.library("libm.so.6", "int future;", "-nostdlib", f"-Wl,--version-script={lab.folder}/map")
    assert not loads(lab, lab.referring_to("future", libm))
    lab.assert_found("missing-version", version="GLIBC_2.99", symbols=["future"], hint=["--retarget"])


@pytest.mark.parametrize(
    ("symbol", "hint"), [("nowhere", "link it against"), ("PyString_FromString", "another Python")]
)
def test_a_symbol_that_nothing_defines(lab, symbol, hint):
    assert not loads(lab, lab.referring_to(symbol))
    lab.assert_found("undefined-symbol", library=None, symbols=[symbol], hint=[hint])


def test_weak_symbols_and_the_interpreters_libraries_are_no_fault(lab):
    prelude = 'extern char absent __attribute__((weak)); extern char cos_ __asm__("cos");'
    assert loads(lab, lab.extension("&absent - &cos_", "-nostdlib", prelude=prelude))


@pytest.mark.parametrize(
    ("size", "flag", "code", "naming"),
    [
        (8, "-ftls-model=initial-exec", None, []),
        (9000, "-ftls-model=global-dynamic", None, []),
        (9000, "-ftls-model=initial-exec", "static-tls", ["9,000"]),
        (8, "-Wl,-z,nodlopen", "no-dlopen", []),
    ],
)
def test_what_loads_at_start_up_but_not_through_dlopen(lab, size, flag, code, naming):
    library = lab.library("liba.so", f"__thread char a[{size}]; char *get() {{ return a; }}", flag)
    assert loads(lab, library) == (code is None)
    if code:
        lab.assert_found(code, file=library, naming=naming, hint=[f"LD_PRELOAD={library}"])
        assert loads(lab, library, {"LD_PRELOAD": library})


def test_a_linker_script_stops_the_search_and_a_file_of_another_class_does_not(lab):
    good = outer(lab, "good")
    first = outer(lab, "first", cc="i686-linux-gnu-gcc")
    module = lab.extension("outer()", good, rpath(first.parent, good.parent))
    assert loads(lab, module)
    first.write_text("GROUP ( libouter.a )\n" * 9)
    assert not loads(lab, module)
    lab.assert_found("unusable-library", library=good.name, naming=["linker script", f"shadowed: {good}"])


@pytest.mark.parametrize(
    ("cc", "code", "platform"),
    [("aarch64-linux-gnu-gcc", "wrong-architecture", "aarch64"), ("musl-gcc", "wrong-platform", "musl")],
)
def test_a_file_for_another_platform(lab, cc, code, platform):
    library = lab.library("liba.so", cc=cc)
    assert not loads(lab, library)
    lab.assert_found(code, file=library, naming=[platform])


@pytest.mark.parametrize("cc", ["gcc", "musl-gcc"])
def test_a_program_is_judged_without_python_and_from_where_its_symlink_leads(lab, cc):
    library = outer(lab, "app/lib", cc=cc)
    program = lab.compile("app/bin/tool", "int main() { return outer(); }", library, runpath("$ORIGIN/../lib"), cc=cc)
    (lab.folder / "tool").symlink_to(program)
    assert runs(lab, lab.folder / "tool")
    outer(lab, "app/lib", symbol="other", cc=cc)
    assert not runs(lab, lab.folder / "tool")


def test_a_program_whose_loader_is_absent(lab):
    program = lab.compile("tool", "int main() {}", "-Wl,--dynamic-linker=/absent/ld.so")
    assert lab.run("doctor", "--json", program).returncode == 1
    lab.assert_found("foreign-loader", file=program, naming=["/absent/ld.so"])


@pytest.mark.parametrize("name", ["pkg.sub.native", "pkg"])
def test_a_module_is_found_without_running_any_of_its_code(lab, name):
    env = place(lab, lab.chain())
    assert lab.run("doctor", name, env=env).returncode == 0, lab.said
    (lab.build / "lib/libinner.so.2").unlink()
    assert lab.run("doctor", "--json", name, env=env).returncode == 1
    chain = [lab.folder / f"site/pkg/sub/native{SUFFIX}", lab.build / "lib/libouter.so.1"]
    lab.assert_found("missing-library", library="libinner.so.2", chain=chain)
    assert not (lab.folder / "imported").exists()


@pytest.mark.parametrize(
    ("filename", "name", "code"),
    [
        ("native.cpython-38-x86_64-linux-gnu.so", "pkg.native", "wrong-interpreter"),
        ("native.cpython-38-x86_64-linux-gnu.so", "pkg", "wrong-interpreter"),
        (f"renamed{SUFFIX}", "pkg.renamed", "missing-entry-point"),
        (f"native{SUFFIX}", "pkg.absent", "module-not-found"),
    ],
)
def test_a_module_that_python_would_not_import(lab, filename, name, code):
    done = lab.run("doctor", "--json", name, env=place(lab, lab.extension("1"), f"pkg/{filename}"))
    assert (done.returncode, [f["code"] for f in json.loads(done.stdout)["files"][0]["findings"]]) == (1, [code])


def test_real_packages_that_import_are_found_sound(lab):
    for name in ("_ctypes", "_ssl", "_sqlite3", "rpds"):
        if name in sys.builtin_module_names:
            lab.misuse("doctor", name, naming=[name, "no binary"])
        else:
            assert lab.run("doctor", name).returncode == 0, lab.said


@pytest.mark.parametrize("command", ["doctor", "lddtree"])
def test_what_is_no_binary_gets_a_clear_error(lab, command):
    (lab.folder / "text.so").write_text("text")
    (lab.folder / "short.so").write_bytes(lab.library("liba.so").read_bytes()[:200])
    os.mkfifo(lab.folder / "pipe.so")
    expected = {
        "text.so": ("not-a-binary", "not an ELF file"),
        "short.so": ("broken-elf", "cut short"),
        "pipe.so": ("not-a-binary", "not a regular"),
        "no.so": ("unreadable", "No such file"),
    }
    for name, (code, cause) in expected.items():
        assert lab.run(command, "--json", name).returncode == 1
        assert Path(lab.assert_found(code, naming=[name, cause])["file"]).name == name


def test_a_python_that_is_none_and_a_module_without_a_binary_are_wrong_usage(lab):
    lab.misuse("doctor", "textwrap", naming=["textwrap", "no binary"])
    lab.misuse("doctor", "json", naming=["json", "no binary"])
    lab.misuse("doctor", "_ssl", "--python", need("false"), naming=[need("false")], hint=["--python"])


@pytest.fixture
def venv(lab):
    """An environment with a distribution whose package has a top-level extension module, and with a sound one."""
    folder = lab.folder / "venv"
    sh(sys.executable, "-m", "venv", "--without-pip", folder)
    files = {"directory/__init__.py": "import native", f"native{SUFFIX}": lab.chain()}
    lab.install(lab.wheel(files, name="py_directory"), lab.wheel(lab.extension("1", name="sound.so"), name="sound"))
    shutil.copytree(lab.platlib, folder / "lib" / PYTHON / "site-packages", dirs_exist_ok=True)
    return folder


def examined(lab, *arguments):
    files = json.loads(lab.run("doctor", "--json", *arguments).stdout)["files"]
    return {file["path"].partition("site-packages/")[2]: file["status"] for file in files}


def test_a_package_a_distribution_and_an_environment_lead_to_their_modules(lab, venv):
    assert set(examined(lab, "venv").values()) == {"passed"}
    (lab.build / "lib/libinner.so.2").unlink()
    for name in ("directory", "py-directory", "Py_Directory"):
        assert examined(lab, name, "--python", venv) == {f"native{SUFFIX}": "failed"}
    assert examined(lab, "venv") == {f"native{SUFFIX}": "failed", f"sound/native{SUFFIX}": "passed"}
    assert lab.run("doctor", venv).returncode == 1
    lab.assert_said("libinner.so.2 is missing", "1 of 2 binaries", venv / "bin/python")
    assert lab.run("doctor", "--json", "py-absent", "--python", venv).returncode == 1
    lab.assert_found("module-not-found", naming=["py-absent", "distribution"])


def test_a_distribution_without_modules_leads_to_its_libraries(lab, venv):
    library = lab.library("libsound.so", "", lab.library("libgone.so"))
    wheel = lab.wheel({"player.py": "", "_data/libsound.so": library, "p.libs/libv.so": library}, name="py_player")
    sh(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-index", wheel)
    for name in ("player", "py-player"):
        assert examined(lab, name, "--python", venv) == {"_data/libsound.so": "failed"}


def test_a_distribution_of_programs_leads_to_them(lab, venv):
    tool = lab.compile("tool", "int main() {}", "-Wl,--no-as-needed", lab.library("libgone.so"))
    wheel = lab.wheel({"tools-1.0.data/scripts/tool": tool, "tools-1.0.data/scripts/text": "#!/bin/sh"}, name="tools")
    sh(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-index", wheel)
    assert lab.run("doctor", "--json", "tools", "--python", venv).returncode == 1
    lab.assert_found("missing-library", library="libgone.so", chain=[venv / "bin/tool"])


@pytest.mark.parametrize("suffix", [SUFFIX, ".abi3.so"])
def test_a_package_whose_module_was_built_under_another_name(lab, suffix):
    lab.run("doctor", "--json", "pkg", env=place(lab, lab.extension("1"), f"pkg/renamed{suffix}"))
    lab.assert_found("missing-entry-point", severity="warning", naming=["PyInit_renamed"])


def test_an_environment_that_outlived_its_python(lab, venv):
    package = venv / "lib" / PYTHON / "site-packages/sound"
    old = shutil.copy(package / f"native{SUFFIX}", package / "native.cpython-38-x86_64-linux-gnu.so")
    assert lab.run("doctor", venv).returncode == 0
    (package / f"native{SUFFIX}").unlink()
    assert lab.run("doctor", "--json", venv).returncode == 1
    lab.assert_found("wrong-interpreter", file=old)
    (venv / "bin/python").unlink()
    assert lab.run("doctor", "--json", venv).returncode == 1
    lab.assert_found("unreadable", naming=["bin/python"])


@pytest.mark.parametrize(("metadata", "severity"), [("Requires-Dist: base\n", "warning"), ("", "error")])
def test_a_library_that_a_requirement_installs_may_be_loaded_by_it(lab, venv, metadata, severity):
    library = lab.library("base/libbase.so")
    plugin = lab.wheel(lab.extension("1", library, name="plugin.so"), name="plugin", metadata=metadata)
    lab.install(plugin, lab.wheel({"base/libbase.so": library}, name="base"))
    shutil.copytree(lab.platlib, venv / "lib" / PYTHON / "site-packages", dirs_exist_ok=True)
    assert lab.run("doctor", "--json", venv).returncode == (severity == "error")
    lab.assert_found("missing-library", library="libbase.so", severity=severity, hint=["import base first"])


def links(branches):
    for branch in branches:
        yield branch
        yield from links(branch["needs"])


def tree(lab, *arguments, **options):
    return list(links(json.loads(lab.run("lddtree", "--json", *arguments, **options).stdout)["files"][0]["needs"]))


def test_lddtree_finds_the_files_that_ldd_finds_and_names_each_rule(lab):
    deep, far = lab.library("lib/libdeep.so"), lab.library("far/libfar.so")
    shadowed = shutil.copy(deep, far.parent)
    module = lab.extension("1", lab.library("lib/libouter.so.1", "", deep, far), "-lz", rpath("$ORIGIN/lib"))
    env = {"LD_LIBRARY_PATH": far.parent}
    found = {link["name"]: link for link in reversed(tree(lab, module, env=env))}
    theirs = dict(re.findall(r"(\S+) => (\S+)", sh(need("ldd"), module, env=env)))
    assert {name: link["path"] for name, link in found.items() if not name.startswith("ld-")} == theirs
    rules = [found[name]["rule"] for name in ("libouter.so.1", "libdeep.so", "libfar.so", "libz.so.1")]
    assert rules == ["RPATH", f"RPATH of {module}", "LD_LIBRARY_PATH", "ld.so.cache"]
    assert found["libdeep.so"]["shadows"] == [f"{shadowed} (LD_LIBRARY_PATH)"]
    assert f"|   |-- libfar.so => {far} (LD_LIBRARY_PATH)" in lab.run("lddtree", module, env=env).stdout


def test_lddtree_prints_a_cycle_once_and_a_miss_with_the_places_tried(lab):
    b = lab.library("libb.so", "", lab.library("liba.so"), lab.library("gone/libgone.so"), rpath("$ORIGIN"))
    a = lab.library("liba.so", "", b, rpath("$ORIGIN"))
    assert lab.run("lddtree", a).returncode == 1
    lab.assert_said(f"liba.so => {a} (already loaded)", "libgone.so => not found", f"tried {lab.build} (RPATH)")


def test_lddtree_stays_inside_a_sysroot(lab):
    cc, root = "s390x-linux-gnu-gcc", lab.build / "root"
    library = lab.library("root/opt/liba.so", "", outer(lab, "root/opt/lib", cc=cc), rpath("$ORIGIN/lib"), cc=cc)
    (root / "liba.so").symlink_to("/opt/liba.so")
    for name in (library, "/opt/liba.so"):
        paths = {link["name"]: link["path"] for link in tree(lab, name, "--sysroot", root)}
        assert paths == {"libouter.so.1": "/opt/lib/libouter.so.1", "libc.so.6": None}
