"""`wheelfix test` says when it cannot run the wheel's own programs as a user would."""

import json

import pytest

from support.lab import CP, WHEELFIX, assert_found, findings_in, need, runpath, sh

#: These run on any glibc, since they use none of it. The program exits with 0 if its library gives 42.
LIBRARY = "int answer(void) { return 42; }"
PROGRAM = 'int answer(void); void _start(void) { __asm__("syscall" : : "a"(60), "D"(answer() - 42)); }'
RUN = "\"$(python -c 'import pkg; print(pkg.__path__[0])')/tool\""


@pytest.fixture
def wheel(lab):
    need("bwrap")
    library = lab.library("libanswer.so", LIBRARY, "-nostdlib")
    program = lab.compile("tool", PROGRAM, "-nostdlib", library, runpath("$ORIGIN"))
    files = {"pkg/__init__.py": "", "pkg/tool": program, "pkg/libanswer.so": library}
    return lab.wheel(files, tag=f"{CP}-{CP}-manylinux_2_17_x86_64")


def test_under_bubblewrap_a_program_runs_and_there_is_no_warning(lab, wheel):
    assert lab.report("test", wheel, "--test-command", RUN)["status"] == "passed", lab.said
    assert not lab.found("programs-untested")


def test_under_qemu_programs_are_not_emulated(lab, wheel):
    need("qemu-x86_64-static")
    assert lab.report("test", wheel, "--cpu", "baseline")["status"] == "passed", lab.said
    lab.assert_found("programs-untested", severity="warning", naming=["qemu"])


def test_in_a_chroot_a_program_has_no_origin(lab, wheel):
    # This fetches the sysroot, if need be, as the user who owns the cache.
    assert lab.run("test", wheel).returncode == 0, lab.said
    (lab.folder / "project").mkdir()
    container = [need("bwrap"), "--unshare-user", "--uid", "0", "--disable-userns", "--dev-bind", "/", "/"]
    container += ["--cap-drop", "ALL", "--cap-add", "CAP_SYS_CHROOT"]
    command = [*WHEELFIX, "test", "--json", wheel, "--test-command", f"{RUN} || echo $?"]
    document = json.loads(sh(*container, *command, cwd=lab.folder / "project"))
    assert "libanswer.so: cannot open shared object file" in document["wheels"][0]["log"]
    assert_found(findings_in(document), "programs-untested", severity="warning", hint=["bubblewrap"])
