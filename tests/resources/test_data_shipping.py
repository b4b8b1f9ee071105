"""--include-data: what ships, where it goes, and that it is found there."""

import os
import sysconfig
from pathlib import Path

import pytest

from support.data_libraries import LOADS, READS, shipped_data, wheel_of, with_data, with_plugin
from support.lab import ASK, MODULE, contents, runpath, sh, vendored
from support.packages import components, install_deb, licences, write
from support.toolchains import plat

AUTO = ["--include-data", "auto"]
SYSTEM = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "")


def warnings(lab, wheel, *arguments):
    return lab.codes("show", wheel, *arguments, severity="warning")


def test_data_ships_with_no_flag_unless_it_is_left_out(lab):
    wheel, folder = with_data(lab)
    for options in (["--include-data", "none"], ["--exclude-data", folder]):
        assert not any("redirect" in name or "table" in name for name in contents(lab.repair(wheel, *options)))
    write(lab.build, {"pyproject.toml": '[tool.wheelfix]\ninclude-data = ["none"]\n'})
    assert lab.report("show", wheel, "--config", lab.build / "pyproject.toml")["data"] == []
    lab.misuse("repair", wheel, *AUTO, "--include-data", "none", naming=["none", "auto"])
    assert warnings(lab, wheel) == set()
    assert lab.answer(lab.repair(wheel)) == "42"


@pytest.mark.parametrize("how", ["auto", "folder", "file", "link"])
def test_data_is_found_at_the_path_that_the_library_was_built_with(lab, how):
    wheel, folder = with_data(lab)
    (lab.build / "link").symlink_to(folder)
    named = {"auto": "auto", "folder": folder, "file": folder / "table", "link": "build/link"}[how]
    repaired = lab.repair(wheel, "--include-data", named)
    assert lab.report("check", repaired, "--load")["status"] == "passed"
    assert lab.answer(repaired) == "42"


def test_the_report_lists_what_ships_with_its_size(lab):
    wheel, folder = with_data(lab, {"more/big": "x" * 5000, "empty": ""})
    listed = [{"path": str(folder), "kind": "data", "library": "libouter.so.1", "files": 3, "size": 5002}]
    assert lab.report("show", wheel, *AUTO)["data"] == lab.report("repair", wheel, *AUTO)["data"] == listed
    lab.repair(wheel, *AUTO)
    lab.assert_said(f"{folder} (3 files, 5.0 kB)")


def test_nothing_else_in_the_process_is_redirected_and_the_users_files_are_still_found(lab):
    wheel, folder = with_data(lab, {"other": "1"})
    lab.install(lab.repair(wheel, "--include-data", folder))
    (folder / "table").write_text("7")
    assert lab.python(f"{ASK}; print(open({str(folder / 'table')!r}).read())") == "42\n7"
    lab.install(lab.repair(wheel, "--include-data", folder, "--exclude-data", "table"))
    assert lab.python() == "7"


def test_two_wheels_ship_different_data_for_one_path(lab):
    def repaired(name, number):
        wheel, folder = with_data(lab, {"table": number}, name=name)
        return lab.keep(lab.repair(wheel, "--include-data", folder))

    lab.deploy(repaired("one", "1"), repaired("two", "2"))
    # Even the first one's redirector, were it made global, must not serve the second.
    code = f"""import ctypes, glob, one.native
ctypes.CDLL(glob.glob("{lab.platlib}/one.libs/libwheelfix-redirect*.so")[0], ctypes.RTLD_GLOBAL)
import two.native
print(one.native.value(), two.native.value())"""
    assert lab.python(code) == "1 2"
    names = [{name for name in contents(repaired("pkg", number)) if "libouter" in name} for number in "12"]
    assert names[0] != names[1]


@pytest.mark.parametrize("how", ["default", "auto", "named"])
def test_the_result_is_reproducible_and_a_second_repair_changes_nothing(lab, old_root, how):
    wheel, folder = with_data(lab)
    options = [*{"default": [], "auto": AUTO, "named": ["--include-data", folder]}[how], "--strip", *plat("2.17")]
    first = lab.keep(lab.repair(wheel, *options))
    os.utime(folder / "table", (1, 1))
    assert lab.repair(wheel, *options).read_bytes() == first.read_bytes()
    lab.deploy(first)
    assert lab.answer_in(old_root("2.17")) == "42"
    for again in ([], options):
        assert lab.repair(first, *again).read_bytes() == first.read_bytes()
    lab.refuse_with("cannot-ship-data", first, "--include-data", lab.prefix)


def test_auto_is_refused_once_the_libraries_have_been_copied(lab):
    lab.refuse_with("cannot-ship-data", lab.keep(lab.repair(with_data(lab)[0])), *AUTO)


@pytest.mark.parametrize(
    ("place", "opened_as"),
    [
        ("lib/outer/plug.so", '"{}/lib/outer/plug.so"'),
        ("lib/outer/plug.so", 'beside("outer/plug.so")'),
        ("libexec/outer/plug.so", 'beside("../libexec/outer/plug.so")'),
    ],
)
def test_a_plugin_gets_its_closure_and_binds_to_the_library_that_opens_it(lab, place, opened_as):
    wheel, plugin = with_plugin(lab, place, opened_as.format(lab.build))
    repaired = lab.repair(wheel, "--include-data", plugin.parent)
    assert "libtwo.so.1" in vendored(repaired)
    assert lab.codes("check", repaired, "--load") == {"loaded-by"}
    assert lab.answer(repaired) == "42"


def test_a_plugin_counts_towards_the_tag_and_is_retargeted(lab, old_root):
    source = "#include <sys/random.h>\nint run(void) { char byte; return 41 + getrandom(&byte, 1, 0); }"
    plugin = lab.library("plugins/plug.so", source)
    assert lab.report("show", lab.wheel(lab.extension("1")), "--include-data", plugin)["tag"] == "manylinux_2_26_x86_64"
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", LOADS % f'"{plugin}"'))
    lab.deploy(lab.repair(wheel, *AUTO, *plat("2.17")))
    assert lab.answer_in(old_root("2.17")) == "42"


def test_a_plugin_is_loaded_once_by_all_its_names(lab):
    plugin = lab.library("lib/outer/plug.so.1", "int run(void) { static int runs; return ++runs; }")
    (plugin.parent / "plug.so").symlink_to(plugin.name)
    both = f'(((int (*)(void))dlsym(dlopen("{plugin}", RTLD_NOW), "run"))(), beside("outer/plug.so"))'
    repaired = lab.repair(
        wheel_of(lab, lab.library("lib/libouter.so.1", LOADS % both)), "--include-data", plugin.parent
    )
    assert shipped_data(repaired) == ["plug.so", "plug.so.1"]
    assert lab.codes("check", repaired) == set()
    assert lab.answer(repaired) == "2"


def test_a_plugin_that_cannot_load_is_passed_over_by_auto_and_refused_by_name(lab):
    wheel, plugin = with_plugin(lab, "lib/outer/plug.so", f'"{lab.build}/lib/outer/plug.so"')
    lab.library("lib/outer/spare.so")
    (lab.build / "lib/libtwo.so.1").unlink()
    assert lab.report("show", wheel, *AUTO)["status"] == "repairable"
    lab.assert_found("data-passed-over", file=plugin, naming=["libtwo.so.1"])
    lab.refuse_with("missing-library", wheel, "--include-data", plugin.parent, library="libtwo.so.1")


@pytest.mark.parametrize("opened_as", ['"libouter_avx2.so.1"', 'beside("libouter_avx2.so.1")'])
def test_a_sibling_that_is_opened_by_name(lab, opened_as):
    wheel, sibling = with_plugin(lab, "lib/libouter_avx2.so.1", opened_as)
    cures = [[], ["--include", sibling], ["--include-data", sibling], ["--include-data", sibling.parent]]
    for cure in cures:
        lab.install(lab.repair(wheel, *cure, "--json"))
        assert lab.found(severity="warning") == []
        hidden = lab.build.rename(lab.folder / "hidden")
        assert lab.python() == "42"
        hidden.rename(lab.build)


@pytest.mark.parametrize("opened_as", ['"libinner.so.2"', '"libinner.so"', 'beside("libinner.so.2")'])
def test_a_vendored_library_that_is_opened_by_its_old_name_is_the_same_copy(lab, opened_as):
    inner = lab.library("lib/libinner.so.2", "int run(void) { static int runs; return ++runs; }")
    (inner.parent / "libinner.so").symlink_to(inner.name)
    source = "int run(void);\n" + LOADS % f"(run(), {opened_as})"
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", source, inner, runpath("$ORIGIN")))
    assert lab.answer(lab.repair(wheel)) == "2"


def test_a_library_that_keeps_its_name_needs_no_redirector(lab):
    inner = lab.library("lib/libinner.so.2", "int run(void) { return 42; }")
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", LOADS % f'"{inner.name}"', inner, runpath("$ORIGIN")))
    assert lab.answer(lab.repair(wheel, "--keep-name", inner.name, env={"CC": "no-such-cc"})) == "42"


def test_a_program_in_the_data_does_not_lose_its_libpython_in_silence(lab):
    wheel, folder = with_data(lab)
    python = lab.library("lib/libpython3.11.so.1.0", "int Py_Main(void) { return 0; }")
    lab.compile("share/outer/tool", "int Py_Main(void); int main(void) { return Py_Main(); }", python)
    lab.refuse_with("embeds-python", wheel, "--include-data", folder, hint=[f"--exclude-data {folder / 'tool'}"])
    assert lab.answer(lab.repair(wheel, "--include-data", folder, "--exclude-data", folder / "tool")) == "42"


def test_a_module_for_another_python_in_the_data_is_not_the_wheels(lab):
    wheel, _ = with_data(lab)
    lab.extension("1", name="share/outer/native.cpython-38-x86_64-linux-gnu.so")
    repaired = lab.repair(wheel, *AUTO)
    assert len(shipped_data(repaired)) == 2
    assert lab.report("check", repaired)["status"] == "passed"


@pytest.mark.parametrize("entry", ["$ORIGIN/plugins", "{}"])
def test_a_library_that_is_opened_by_name_along_its_openers_search_path(lab, entry):
    plugin = lab.library("lib/plugins/libplug.so", "int run(void) { return 42; }")
    core = lab.library("lib/libouter.so.1", LOADS % '"libplug.so"', runpath(entry.format(plugin.parent)))
    wheel = wheel_of(lab, core)
    assert lab.answer(lab.repair(wheel)) == "42"


def test_a_plugin_that_is_named_alone_keeps_its_place(lab):
    wheel, plugin = with_plugin(lab, "lib/outer/plug.so", '"$ORIGIN/outer/plug.so"')
    assert lab.answer(lab.repair(wheel, "--include-data", plugin)) == "42"


def test_dlopen_still_searches_by_its_callers_own_path(lab):
    helper = lab.library("libhelper.so", "int run(void) { return 42; }")
    module = lab.extension("outer()", runpath("$ORIGIN/helpers"), prelude=LOADS % '"libhelper.so"')
    wheel = lab.wheel({MODULE: module, "pkg/helpers/libhelper.so": helper})
    data = write(lab.build / "data", {"table": ""})
    assert lab.answer(lab.repair(wheel, "--include-data", data, env={"CC": "gcc -O0 -flto"})) == "42"


def test_a_file_that_libstdcxx_examines_for_a_library_is_found(lab):
    folder = write(lab.build / "share/outer", {"table": "42"})
    source = f'#include <filesystem>\nextern "C" int outer() {{ return std::filesystem::file_size("{folder}/table"); }}'
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", source, "-std=c++17", cc="g++"))
    repaired = lab.repair(wheel, "--json")
    assert not lab.found("not-redirected")
    assert lab.answer(repaired) == "2"


def test_shipped_files_are_in_the_sbom_with_their_packages_and_licences(lab):
    root = lab.folder / "root"
    library = lab.library("libproj.so.25", READS % '"/usr/share/proj/table"' + 'char *p = "/usr/share/proj";')
    install_deb(lab, root, "libproj25", {"usr/lib/libproj.so.25": library})
    install_deb(lab, root, "grids", {"usr/share/proj/table": "42", "usr/share/doc/grids/copyright": "Grid terms"})
    repaired = lab.repair(lab.wheel(lab.extension("outer()", library)), "--sysroot", root, *AUTO)
    table = components(repaired)["table"]
    assert (table["type"], table["bom-ref"]) == ("file", "pkg.libs/rootfs/usr/share/proj/table")
    assert table["purl"].startswith("pkg:deb/debian/grids@1.0-1")
    assert licences(repaired)["vendored/grids/copyright"] == b"Grid terms"
    assert lab.answer(repaired) == "42"


def test_odd_names_stay_text(lab):
    wheel, folder = with_data(lab, {"a\tb": "", "c\\d": "", "é $(x) *": ""}, folder="share/it's ü; #1")
    repaired = lab.repair(wheel, "--include-data", folder, "--json")
    lab.assert_found("data-passed-over", naming=["a\tb", "c\\d"])
    assert shipped_data(repaired) == ["table", "é $(x) *"]
    assert lab.answer(repaired) == "42"


def test_settings_are_relative_to_their_file(lab):
    wheel, _ = with_data(lab, {"extra": "", "a.md": ""})
    settings = 'include-data = ["auto", "share/outer"]\nexclude-data = ["share/outer/extra", "*.md"]'
    write(lab.build, {"pyproject.toml": f"[tool.wheelfix]\n{settings}\n"})
    assert shipped_data(lab.repair(wheel, "--config", lab.build / "pyproject.toml")) == ["table"]


def test_a_named_path_that_cannot_ship_is_refused(lab):
    wheel, folder = with_data(lab)
    (lab.build / "empty").mkdir()
    write(lab.build / "deep", {"d/" * 17 + "file": ""})
    with open(write(lab.build / "large", {"file": ""}) / "file", "w") as sparse:
        sparse.truncate(1_000_000_001)
    many = write(lab.build / "many", {"0": ""})
    for number in range(1, 20_001):
        os.link(many / "0", many / str(number))
    os.mkfifo(lab.build / "pipe")
    for name in ("missing", "empty", "deep", "large", "many", "pipe"):
        lab.refuse_with("cannot-ship-data", wheel, "--include-data", lab.build / name, file=lab.build / name)
    lab.misuse("repair", wheel, "--include-data", "", naming=["--include-data"])
    (folder / "loop").symlink_to(".")
    (folder / "broken").symlink_to("nowhere")
    assert shipped_data(lab.repair(wheel, "--include-data", folder)) == ["table"]


def test_without_a_compiler_for_the_target_it_is_refused(lab):
    wheel, folder = with_data(lab)
    lab.refuse_with("cannot-redirect", wheel, *AUTO, env={"CC": "no-such-cc"}, naming=["no-such-cc"])
    program = lab.compile(
        "program", READS % f'"{folder}/table"' + "int main() { return outer(); }", cc="s390x-linux-gnu-gcc"
    )
    other = lab.wheel({"pkg/program": program}, tag="py3-none-linux_s390x")
    lab.refuse_with("cannot-redirect", other, "--include-data", folder, env={"CC": "gcc"}, naming=["s390x"])


def test_musl(lab):
    folder = write(lab.build / "share/outer", {"table": "42"})
    program = lab.compile(
        "program", READS % f'"{folder}/table"' + 'int main() { printf("%d", outer()); }', cc="musl-gcc"
    )
    wheel = lab.wheel({"pkg/program": program}, tag="py3-none-linux_x86_64")
    lab.refuse_with("cannot-redirect", wheel, "--include-data", folder, env={"CC": "gcc"})
    lab.deploy(lab.repair(wheel, "--include-data", folder, env={"CC": "musl-gcc"}))
    assert sh(lab.platlib / "pkg/program") == "42"


def test_a_certificate_path_leads_to_the_users_own_and_ships_nothing(lab, old_root):
    bundle = lab.build / "ssl/cert.pem"
    wheel = wheel_of(lab, lab.library("lib/libcurl.so.4", READS % f'"{bundle}"'))
    assert warnings(lab, wheel) == warnings(lab, wheel, "--include-data", bundle) == set()
    repaired = lab.repair(wheel, *plat("2.17"))
    assert shipped_data(repaired) == []
    lab.deploy(repaired)
    users = write(lab.folder, {"users": "42"}) / "users"
    python = ["/python/bin/python", "-B", "-c", ASK]
    for place in ("/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/ca-bundle.pem"):
        assert lab.run_in(old_root("2.17"), "--tmpfs", "/etc", "--ro-bind", users, place, *python) == "42"
    assert lab.run_in(old_root("2.17"), "--tmpfs", "/etc", *python) == "-1"


def test_real_openssl_loads_its_legacy_provider(lab):
    prelude = "void *OSSL_PROVIDER_load(void *, const char *);"
    module = lab.extension('!!OSSL_PROVIDER_load(0, "legacy")', SYSTEM / "libcrypto.so.3", prelude=prelude)
    lab.install(lab.repair(lab.wheel(module), *AUTO))
    loaded = lab.python(f"{ASK}; print(*{{line.split()[-1] for line in open('/proc/self/maps') if 'legacy' in line}})")
    assert loaded.split()[:2] == ["1", str(lab.platlib / "pkg.libs/ossl-modules/legacy.so")]


def test_a_sibling_may_take_its_symbols_from_another_shipped_file(lab):
    lab.library("lib/libouter_core.so", "int core(void) { return 42; }")
    lab.library("lib/libouter_avx2.so", "int core(void); int run(void) { return core(); }")
    opened_as = '(dlopen("libouter_core.so", RTLD_NOW | RTLD_GLOBAL), "libouter_avx2.so")'
    wheel = wheel_of(lab, lab.library("lib/libouter.so.1", LOADS % opened_as))
    repaired = lab.repair(wheel, *AUTO, "--json")
    assert lab.found(severity="warning") == []
    assert lab.codes("check", repaired, severity="warning") == set()
    assert lab.answer(repaired) == "42"


@pytest.mark.parametrize("is_linked", [True, False])
def test_a_module_that_opens_a_library_by_name_gets_it(lab, is_linked):
    library = lab.library("lib/libplug.so.1", "int plug(void) { return 42; }")
    prelude = """#include <dlfcn.h>
        static int outer(void) { void *h = dlopen("libplug.so.1", RTLD_NOW);
            return h ? ((int (*)(void))dlsym(h, "plug"))() : -1; }"""
    wheel = lab.wheel(lab.extension("outer()", *[library] * is_linked, runpath(library.parent), prelude=prelude))
    lab.install(wheel)
    assert lab.python() == "42"
    assert lab.answer(lab.repair(wheel)) == "42"
