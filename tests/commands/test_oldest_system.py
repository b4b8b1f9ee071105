"""`wheelfix test`: the sysroot that the wheel runs in, and the report."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

import wheelfix
from wheelfix._commands.test.claims import claimed_abis
from wheelfix._wheel.names import parse_name

from support.lab import CP, MODULE, PROJECT, SUFFIX, environment, need, runpath, sh

OLD = f"{CP}-{CP}-manylinux_2_17_x86_64"
IS_42 = "from pkg import native; assert native.value() == 42"
STAT = '#include <sys/stat.h>\nstatic int outer(void) { struct stat s; return stat("/", &s) + 42; }'


def python(code):
    return ["--test-command", shlex.join(["python", "-c", code])]


def instruction(lab, text, glibc="2_17"):
    prelude = f'static int outer(void) {{ __asm__ volatile("{text}"); return 42; }}'
    return lab.wheel(lab.extension("outer()", prelude=prelude), tag=f"{CP}-{CP}-manylinux_{glibc}_x86_64")


@pytest.fixture(autouse=True)
def bubblewrap():
    need("bwrap")


@pytest.fixture
def wheel(lab):
    return lab.wheel(lab.extension("42"), tag=OLD)


@pytest.mark.parametrize(
    ("claim", "glibc"), [("manylinux1", "2.17"), ("manylinux_2_17", "2.17"), ("manylinux_2_24", "2.28")]
)
def test_the_root_has_the_oldest_glibc_that_satisfies_the_tag(lab, claim, glibc):
    wheel = lab.wheel(lab.extension("42"), tag=f"{CP}-{CP}-{claim}_x86_64.manylinux_2_34_x86_64")
    report = lab.report("test", wheel, *python(f"{IS_42}; import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"))
    assert (report["status"], report["libc"], report["log"]) == ("passed", f"glibc {glibc}", f"glibc {glibc}\n")
    assert bool(lab.found("newer-than-claimed")) == (claim != "manylinux_2_17")


def test_the_text_names_the_system_and_shows_the_output(lab, wheel):
    assert lab.run("test", wheel, "--test-command", r"printf 'said\033[2J\n'").returncode == 0
    lab.assert_said("glibc 2.17", f"Python 3.{sys.version_info.minor}.", "x86_64", r"said\x1b[2J")


@pytest.mark.parametrize(
    ("tag", "metadata"),
    [("cp310-abi3", ""), ("cp38-abi3", "Requires-Python: >=3.10.2\n"), ("py2.py3-none", "Requires-Python: >=3.10\n")],
)
def test_the_root_has_the_oldest_python_that_the_wheel_claims(lab, tag, metadata):
    wheel = lab.wheel({"pkg.py": ""}, tag=f"{tag}-manylinux_2_17_x86_64", metadata=metadata)
    assert lab.report("test", wheel)["python"].startswith("3.10.") and lab.findings == []


@pytest.mark.parametrize(
    ("tag", "code"),
    [
        (f"{CP}-{CP}-linux_x86_64", "no-root"),
        (f"{CP}-{CP}-musllinux_1_2_x86_64", "no-root"),
        (f"{CP}-{CP}-manylinux_2_99_x86_64", "no-root"),
        (f"{CP}-{CP}-manylinux_2_17_s390x", "no-root"),
        (f"{CP}-{CP}-win_amd64", "other-system"),
        ("pp311-pypy311_pp73-manylinux_2_17_x86_64", "test-impossible"),
    ],
)
def test_a_wheel_that_cannot_be_tested_does_not_pass(lab, tag, code):
    assert lab.run("test", "--json", lab.wheel({"pkg.py": ""}, tag=tag)).returncode == 1
    lab.assert_found(code, severity="error")


def test_a_test_that_would_run_nothing_does_not_pass(lab, wheel):
    assert lab.codes("test", lab.wheel({"pkg/table.dat": ""}, tag=OLD, folder="data")) == {"test-impossible"}
    lab.misuse("test", wheel, "--test-command", " ", naming=["--test-command"])


@pytest.mark.parametrize(("entry_points", "metadata"), [("nonsense", ""), ("", "Requires-Dist: a >=1.*\n")])
def test_a_wheel_that_installers_refuse_does_not_pass(lab, entry_points, metadata):
    wheel = lab.wheel({"pkg.py": "", "pkg-1.0.dist-info/entry_points.txt": entry_points}, tag=OLD, metadata=metadata)
    assert lab.codes("test", wheel, severity="error") == {"uninstallable"}


def test_a_false_tag_fails_with_doctors_diagnosis(lab):
    assert lab.run("test", "--json", lab.wheel(lab.extension("outer()", prelude=STAT), tag=OLD)).returncode == 1
    lab.assert_found("import-failed", file=MODULE)
    lab.assert_found("missing-version", library="libc.so.6", version="GLIBC_2.33", symbols=["stat64"])


def test_only_the_load_error_that_happened_is_diagnosed(lab):
    unused = lab.extension("outer()", prelude=STAT, name="unused.so")
    files = {"pkg/__init__.py": "", MODULE: lab.chain(), "pkg/libunused.so": unused}
    codes = lab.codes("test", lab.wheel(files, tag=OLD), *python(IS_42), env={"LD_LIBRARY_PATH": lab.build / "lib"})
    assert codes == {"import-failed", "test-failed", "missing-library"}
    lab.assert_found("missing-library", library="libouter.so.1")


def test_each_module_that_fails_crashes_or_exits_is_named(lab):
    crash = lab.extension("0", prelude="__attribute__((constructor)) void crash(void) { abort(); }", name="crash.so")
    files = {
        "pkg/__init__.py": "",
        MODULE: lab.extension("42"),
        f"pkg/deep/native{SUFFIX}": crash,
        "pkg/libplain.so": lab.library("libplain.so"),
        "raises.py": "1 / 0",
        "exits.py": "raise SystemExit(0)",
        "stops.py": "import ctypes; ctypes.CDLL(None).exit(0)",
    }
    report = lab.report("test", lab.wheel(files, tag=OLD))
    assert (report["status"], report["imported"]) == ("failed", ["pkg", "pkg.native"])
    assert len(lab.found("import-failed")) == 4
    lab.assert_found("import-failed", naming=["stops"])
    lab.assert_found("import-failed", naming=["raises", "ZeroDivisionError"])
    lab.assert_found("import-failed", naming=["exits"])
    lab.assert_found("test-crashed", naming=["pkg.deep.native", "SIGABRT"])


@pytest.mark.parametrize(
    ("files", "imported"),
    [
        ({"ns/a/__init__.py": "", "ns/b/c/__init__.py": "", "samples/run.py": "1 / 0"}, ["ns.a", "ns.b.c"]),
        ({"ns/a.py": "print('said')"}, ["ns.a"]),
        ({"pkg.pth": "import os\n./lib/\n", "lib/a/__init__.py": "assert __name__ == 'a'"}, ["a"]),
        ({"quiet.py": "import os; os.close(1)"}, ["quiet"]),
    ],
)
def test_the_code_in_a_namespace_or_behind_a_pth_file_is_imported(lab, files, imported):
    report = lab.report("test", lab.wheel(files, tag=OLD), "--test-timeout", 10**400)
    assert (report["status"], report["imported"]) == ("passed", imported)
    assert report["log"] in ("", "said\n")


def test_a_fallback_does_not_pass_for_a_module_that_this_python_cannot_import(lab):
    other = "pkg/native.cpython-35m-x86_64-linux-gnu.so"
    files = {"pkg/__init__.py": "", "pkg/native.py": "", other: lab.extension("42")}
    assert lab.report("test", lab.wheel(files, tag=OLD))["imported"] == ["pkg"]
    lab.assert_found("import-failed", file=other, naming=[SUFFIX])


@pytest.mark.parametrize(("abis", "oldest"), [("abi3t", ["cp315t", "cp316t"]), ("abi3.abi3t", ["cp315", "cp315t"])])
def test_abi3t_claims_the_free_threaded_pythons(abis, oldest):
    assert claimed_abis(parse_name(f"pkg-1.0-cp315-{abis}-manylinux_2_28_x86_64.whl")[0], [])[:2] == oldest


@pytest.mark.parametrize("glibc", ["2_17", "2_28"])
def test_the_root_lends_the_libraries_of_the_tag_and_no_others(lab, glibc):
    code = """if True:
        import bz2, ctypes, curses, lzma, readline, sqlite3, ssl, sys, uuid, zlib
        for name in sys.argv[1:]:
            try:
                print(ctypes.CDLL(name)._name)
            except OSError:
                pass
    """
    allowed = (
        "libstdc++.so.6 libatomic.so.1 libz.so.1 libexpat.so.1 libgobject-2.0.so.0 libXext.so.6 libSM.so.6 libGL.so.1"
    )
    # Python, GLib and X11 have all of these loaded by now, under other names.
    others = "libsqlite3.so.0 libssl.so.3 libffi.so.8 libffi.so.6 liblzma.so.5 libxcb.so.1 libuuid.so.1 libgomp.so.1"
    command = f"{shlex.join(['python', '-c', code])} {allowed} {others} libpython3.so"
    wheel = lab.wheel({"pkg.py": ""}, tag=f"{CP}-{CP}-manylinux_{glibc}_x86_64")
    assert lab.report("test", wheel, "--test-command", command)["log"].split() == allowed.split()


def test_the_root_has_no_file_or_variable_of_this_machine(lab, wheel):
    command = f"env; cat /proc/1/environ; test ! -e {lab.folder} && test ! -e {sys.prefix} && test ! -e /usr/include"
    report = lab.report("test", wheel, "--test-command", command, env={"PROJ_DATA": "leaked"})
    assert report["status"] == "passed" and "PATH=" in report["log"] and "leaked" not in report["log"]


def test_iconv_users_certificates_and_the_shell_work(lab, wheel):
    code = """if True:
        import ctypes, getpass, multiprocessing, os, socket, ssl
        assert ctypes.CDLL(None).iconv_open(b"EUC-JP", b"UTF-8") != -1
        assert os.system("echo a | sed s/a/b/ | awk '{print}' | grep -q b && /usr/bin/env python -V") == 0
        assert getpass.getuser() and socket.gethostbyname(socket.gethostname()) and multiprocessing.Lock()
        assert ssl.create_default_context(cafile="/etc/pki/tls/certs/ca-bundle.crt").get_ca_certs()
    """
    assert lab.run("test", wheel, *python(code)).returncode == 0, lab.said


def test_ctypes_finds_a_system_library_by_its_short_name(lab, wheel):
    code = "from ctypes.util import find_library as f; print(f('m'), f('absent'))"
    assert lab.report("test", wheel, *python(code))["log"] == "libm.so.6 None\n"


def test_a_python_whose_venv_has_setuptools_has_it_here(lab):
    wheel = lab.wheel({"pkg.py": "import setuptools"}, tag="cp310-cp310-manylinux_2_17_x86_64")
    assert lab.run("test", wheel).returncode == 0, lab.said


def test_the_projects_source_does_not_shadow_the_wheel(lab, wheel):
    (lab.folder / "pkg").mkdir()
    (lab.folder / "pkg/__init__.py").write_text("raise ImportError('the source')")
    (lab.folder / "helper.py").write_text("")
    assert lab.run("test", wheel, *python(f"import helper; {IS_42}")).returncode == 0, lab.said


def test_the_wheels_scripts_and_programs_are_on_path(lab):
    program = lab.compile("tool", 'void _start(void) { puts("program"); exit(0); }', "-nostartfiles", "-O0")
    files = {
        "pkg.py": "def main(): print('entry point')",
        "pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\nhello = pkg:main\n",
        "pkg-1.0.data/scripts/tool": program,
    }
    report = lab.report("test", lab.wheel(files, tag=OLD), "--test-command", "hello && tool")
    assert report["log"] == "entry point\nprogram\n"


def test_the_commands_status_is_reported(lab, wheel):
    report = lab.report("test", wheel, "--test-command", "echo one; echo two > /dev/stderr; exit 3")
    assert (report["status"], report["exit_status"]) == ("failed", 3)
    lab.assert_found("test-failed", details=["one", "two"])
    lab.report("test", wheel, "--test-command", "pytest")
    lab.assert_found("test-failed", hint=["--test-requires"])


@pytest.mark.parametrize(
    ("text", "fails_on", "runs_on"),
    [("pshufb %xmm0, %xmm0", "baseline", "x86-64-v2"), ("vzeroupper", "x86-64-v2", "x86-64-v3")],
)
def test_an_instruction_above_the_level_is_illegal_even_in_a_child(lab, text, fails_on, runs_on):
    need("qemu-x86_64-static")
    child = f"import subprocess, sys; sys.exit(128 - subprocess.call([sys.executable, '-c', {IS_42!r}]))"
    assert lab.codes("test", instruction(lab, text), "--cpu", fails_on, *python(child)) == {
        "test-failed",
        "test-crashed",
    }
    lab.assert_found("test-crashed", naming=["SIGILL"])
    report = lab.report("test", instruction(lab, text), "--cpu", runs_on, *python(IS_42))
    assert (report["status"], report["cpu"]) == ("passed", f"{runs_on} under qemu")


def test_a_glibc_that_needs_a_newer_processor_is_no_fault_of_the_wheel(lab):
    need("qemu-x86_64-static")
    assert lab.codes("test", instruction(lab, "nop", "2_34"), "--cpu", "baseline", *python(IS_42)) == {
        "newer-processor"
    }
    assert "test-crashed" in lab.codes(
        "test", instruction(lab, "vzeroupper", "2_34"), "--cpu", "baseline", *python(IS_42)
    )


def test_an_aarch64_wheel_runs_under_qemu(lab):
    need("qemu-aarch64-static")
    library = lab.library("libanswer.so", "int answer(void) { return 42; }", cc="aarch64-linux-gnu-gcc")
    loads = "import ctypes, platform; print(platform.machine(), ctypes.CDLL(__path__[0] + '/libanswer.so').answer())"
    wheel = lab.wheel({"pkg/__init__.py": loads, "pkg/libanswer.so": library}, tag="cp311-cp311-manylinux_2_17_aarch64")
    assert lab.report("test", wheel, "--test-command", "python -c 'import pkg' | cat")["log"] == "aarch64 42\n"
    assert lab.report("test", wheel, "--cpu", "baseline")["status"] == "passed"
    assert lab.codes("test", wheel, "--cpu", "x86-64-v2") == {"test-impossible"}


def test_without_qemu_the_hint_is_the_command_that_installs_it(lab, wheel):
    (lab.folder / "bin").mkdir()
    (lab.folder / "bin/bwrap").symlink_to(need("bwrap"))
    lab.report("test", wheel, "--cpu", "baseline", env={"PATH": lab.folder / "bin"})
    lab.assert_found("tool-missing", hint=["install qemu-user-static"])


def test_the_users_own_root_serves_with_its_python_or_without_one(lab, wheel, old_root):
    code = "import os, sys; print(os.confstr('CS_GNU_LIBC_VERSION'), os.path.isdir('/mnt'))"
    offline = {"WHEELFIX_CONDA_MIRROR": lab.folder / "absent"}
    assert (
        lab.report("test", wheel, "--sysroot", old_root("2.28"), *python(code), env=offline)["log"]
        == "glibc 2.28 True\n"
    )
    (lab.folder / "root/usr").mkdir(parents=True)
    sh("cp", "-a", old_root("2.17") / "lib64", lab.folder / "root/usr")
    (lab.folder / "root/lib64").symlink_to("/usr/lib64")
    assert lab.report("test", wheel, "--sysroot", lab.folder / "root", *python(code))["log"] == "glibc 2.17 False\n"

    assert "missing-version" in lab.codes(
        "test", lab.wheel(lab.extension("outer()", prelude=STAT), tag=OLD), "--sysroot", lab.folder / "root"
    )
    newer = lab.wheel({"pkg.py": ""}, tag=f"{CP}-{CP}-manylinux_2_28_x86_64")
    assert lab.codes("test", newer, "--sysroot", lab.folder / "root") == {"test-impossible"}
    musl = lab.wheel({"pkg.py": ""}, tag=f"{CP}-{CP}-musllinux_1_2_x86_64")
    assert lab.codes("test", musl, "--sysroot", lab.folder / "root") == {"no-root"}
    lab.misuse("test", wheel, "--sysroot", lab.folder / "absent", naming=["--sysroot"])


def test_a_sysroot_that_repairs_use_too_gets_a_warning(lab, wheel, old_root):
    (lab.folder / "pyproject.toml").write_text(f"[tool.wheelfix]\nsysroot = '{old_root('2.17')}'\n")
    assert lab.codes("test", wheel) == {"tested-in-sysroot"}
    assert lab.codes("test", wheel, "--sysroot", old_root("2.17")) == set()


def test_one_failure_in_a_folder_does_not_stop_the_rest(lab):
    lab.wheel({"bad.py": "1 / 0"}, name="bad", tag=OLD)
    lab.wheel({"good.py": ""}, name="good", tag=OLD)
    (lab.folder / "in/misnamed.whl").write_text("")
    done = lab.run("test", "--json", lab.folder / "in")
    assert [entry["status"] for entry in json.loads(done.stdout)["wheels"]] == ["failed", "passed", "failed"]
    assert done.returncode == lab.run("test", lab.folder / "in").returncode == 1


def test_the_api_returns_a_failure_as_a_result(lab, wheel, capfd):
    assert wheelfix.test(wheel).imported == ("pkg", "pkg.native")
    result = wheelfix.test(wheel, test_command="echo why; false")
    assert (result.ok, result.exit_status, result.log, capfd.readouterr()) == (False, 1, "why\n", ("", ""))


def test_pytest_does_not_collect_the_public_names(lab):
    (lab.folder / "test_user.py").write_text("from wheelfix import *\ndef test_own(): assert test and TestResult\n")
    assert "1 passed in" in sh(sys.executable, "-m", "pytest", "-q", "-W", "error", "test_user.py", cwd=lab.folder)


def test_without_the_extra_the_hint_says_how_to_get_it(lab, wheel):
    code = "import runpy, sys; sys.modules[sys.argv.pop(1)] = None; runpy.run_module('wheelfix', run_name='__main__')"
    for module in ("rattler", "installer"):
        command = [sys.executable, "-c", code, module, "test", wheel]
        env = environment({"WHEELFIX_CACHE": lab.folder / "cache"})
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        assert done.returncode == 1 and "wheelfix[test]" in done.stderr, done.stderr


# repair --test


def reading_the_build_machine(lab):
    (lab.folder / "table.dat").write_text("")
    # A repair would notice the path if it were a string in the library.
    codes = ", ".join(str(byte ^ 128) for byte in bytes(lab.folder / "table.dat"))
    source = f"""int outer(void) {{
        char path[] = {{{codes}, 0}};
        for (char *p = path; *p; p++) *p ^= 128;
        return access(path, 0) + 42; }}"""
    library = lab.library("lib/libouter.so.1", source, "-O0")
    return lab.wheel(lab.extension("outer()", library, runpath(library.parent)))


def test_a_repair_that_fails_its_test_writes_nothing(lab):
    wheel = reading_the_build_machine(lab)
    assert lab.report("repair", wheel, "-w", lab.folder / "untested")["test"] is None
    lab.install(*(lab.folder / "untested").iterdir())
    lab.python(IS_42)
    lab.refuse_with("test-failed", wheel, "--test", *python(IS_42), naming=["AssertionError"])
    assert list(lab.out.iterdir()) == []
    with pytest.raises(wheelfix.RefusedError, match="AssertionError"):
        wheelfix.repair(wheel, lab.out, test=True, test_command=python(IS_42)[1])


def test_a_repair_that_passes_is_the_same_wheel_and_carries_its_test(lab):
    wheel = lab.wheel(lab.chain())
    untested = lab.repair(wheel).read_bytes()
    (lab.folder / "pyproject.toml").write_text(f"[tool.wheelfix]\ntest = true\ntest-command = {python(IS_42)[1]!r}\n")
    report = lab.report("repair", wheel, "-w", "tested")
    assert (report["test"]["status"], report["test"]["exit_status"]) == ("passed", 0)
    assert (lab.folder / report["output"]).read_bytes() == untested
    assert lab.report("repair", wheel, "--no-test")["test"] is None


def test_a_repair_writes_the_wheels_of_a_folder_that_pass(lab):
    lab.wheel({"bad.py": "1 / 0"}, name="bad", tag=OLD)
    lab.wheel({"mac.py": "1 / 0"}, name="mac", tag=f"{CP}-{CP}-macosx_11_0_arm64")
    lab.wheel(lab.chain())
    assert lab.run("repair", "--json", "--test", lab.folder / "in", "-w", lab.out).returncode == 1
    assert sorted(path.name.partition("-")[0] for path in lab.out.iterdir()) == ["mac", "pkg"]
    assert len(lab.found("not-tested")) == 1


def test_only_a_test_downloads_anything(lab):
    cache = {"WHEELFIX_CACHE": lab.folder / "cache"}
    wheel = lab.wheel(lab.chain())
    assert "not-tested" in lab.codes("repair", wheel, "--test", "--dry-run", env=cache)
    assert lab.run("check", "--load", lab.repair(wheel, env=cache), env=cache).returncode == 0
    assert not (lab.folder / "cache").exists()
    lab.misuse("repair", wheel, "--cpu", "baseline", naming=["--cpu", "--test"])


def test_a_test_command_for_a_repair_is_not_passed_over_in_silence(lab, wheel):
    with pytest.raises(wheelfix.UsageError):
        wheelfix.repair(wheel, lab.out, test_command="false")
    options = wheelfix.Options(test_command="false")
    with pytest.raises(wheelfix.UsageError):
        wheelfix.repair(wheel, lab.out, options)
    assert wheelfix.repair(wheel, lab.out, options, test=False).test is None


def test_without_a_root_the_hint_names_commands_that_take_one(lab):
    wheel = lab.wheel(lab.extension("42"), tag=f"{CP}-{CP}-manylinux_2_99_x86_64")
    lab.report("check", wheel, "--oldest")
    lab.assert_found("no-root", hint=["wheelfix test --sysroot", "wheelfix check --load --sysroot"])


def test_a_build_hook_tests_its_wheel(lab):
    project = shutil.copytree(PROJECT / "fixtures/hooks/setuptools", lab.folder / "project")
    library = lab.library("libanswer.so", (PROJECT / "fixtures/hooks/answer.c").read_text())
    env = environment(dict.fromkeys(("LIBRARY_PATH", "LD_LIBRARY_PATH"), library.parent))
    with open(project / "pyproject.toml", "a") as settings:
        settings.write('test = true\ntest-command = "python check.py"\n')
    for value, wheels in ((41, 0), (42, 1)):
        (project / "check.py").write_text(f"import demo; assert demo.value() == {value}")
        build = [sys.executable, "-c", "import wheelfix.backend; wheelfix.backend.build_wheel('dist')"]
        done = subprocess.run(build, cwd=project, env=env, capture_output=True, text=True)
        assert (done.returncode, len(list(project.glob("dist/*")))) == (1 - wheels, wheels), done.stderr
        assert ("AssertionError" in done.stderr) == (not wheels)


def test_the_reports_obey_the_schema(lab, wheel):
    schema = Draft202012Validator(json.loads((PROJECT / "docs/reference/report.schema.json").read_text()))
    for arguments in (["test"], ["test", "--test-command", "false"], ["repair", "--test"]):
        schema.validate(json.loads(lab.run(*arguments, wheel, "--json").stdout))


def test_fail_on_applies_to_a_tests_findings(lab):
    wheel = lab.wheel(lab.extension("42"), tag=f"{CP}-{CP}-manylinux_2_5_x86_64")
    assert lab.report("test", wheel, "--fail-on", "newer-than-claimed")["status"] == "failed"
    lab.refuse_with("newer-than-claimed", wheel, "--test", "--fail-on", "newer-than-claimed")
