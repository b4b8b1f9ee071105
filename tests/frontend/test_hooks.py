"""The samples in fixtures/hooks, built by real front ends. WHEELFIX_TEST_MATRIX=full builds every pairing."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile

import pytest

from support.distributions import distributions  # noqa: F401
from support.lab import CP, PROJECT, contents, environment, need, platforms, sh, vendored

SAMPLES = PROJECT / "fixtures/hooks"
ASK = "import demo; print(demo.value())"
UNREPAIRED = f"demo-1.0-{CP}-{CP}-linux_x86_64.whl"
PURE = "from setuptools import setup\nsetup(py_modules=[])\n"
#: The command, and what turns its build isolation off.
FRONT_ENDS = {
    "setup.py": (["setup.py", "bdist_wheel", "-d"], []),
    "pip": (["-m", "pip", "wheel", "-v", "--no-deps", ".", "-w"], ["--no-build-isolation"]),
    # It builds the sdist, and the wheel from that.
    "build": (["-m", "build", "-o"], ["--no-isolation"]),
    "uv": (["-m", "uv", "build", "--wheel", "--no-create-gitignore", "-o"], ["--no-build-isolation"]),
}
MATRIX = [
    ("cmdclass", "setup.py", False),
    ("cmdclass", "pip", False),
    ("cmdclass", "build", False),
    ("setuptools", "pip", True),
    ("setuptools", "uv", False),
    ("meson-python", "pip", False),
    ("meson-python", "uv", True),
    ("scikit-build-core", "build", True),
]
if os.environ.get("WHEELFIX_TEST_MATRIX") == "full":
    MATRIX[1:] = [
        (sample, front_end, isolated)
        for sample in ("cmdclass", "setuptools", "meson-python", "scikit-build-core")
        for front_end in ("pip", "build", "uv")
        for isolated in (False, True)
    ]
both_hooks = pytest.mark.parametrize("sample", ["cmdclass", "setuptools"])


class Project:
    """A copy of a sample, on a machine that has its library."""

    def __init__(self, lab, sample, settings=""):
        self.lab, self.sample, self.folder, self.tmp = lab, sample, lab.folder / "my project", lab.folder / "tmp"
        shutil.copytree(SAMPLES / sample, self.folder, ignore=shutil.ignore_patterns("build", "*.egg-info"))
        self.edit("pyproject.toml", 'hook = "always"\n', "")
        self.edit("pyproject.toml", "[tool.wheelfix]\n", f"[tool.wheelfix]\n{settings}\n")
        self.tmp.mkdir()
        library = lab.library("libanswer.so", (SAMPLES / "answer.c").read_text())
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.env = {"LIBRARY_PATH": library.parent, "LD_LIBRARY_PATH": library.parent, "PATH": path, "TMPDIR": self.tmp}

    def edit(self, name, old, new):
        (self.folder / name).write_text((self.folder / name).read_text().replace(old, new))

    def python(self, *arguments, status=0, **env):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment(self.env | env), cwd=self.folder)
        self.lab.said = done.stdout + done.stderr
        assert done.returncode == status, self.lab.said
        return done

    def call(self, hook, *arguments, prelude="", **options):
        """Call one hook of the sample's backend, as a front end does but without its cost."""
        module = "setuptools.build_meta" if self.sample == "cmdclass" else "wheelfix.backend"
        self.lab.out.mkdir(exist_ok=True)
        arguments = [str(self.lab.out), *arguments]
        return self.python("-c", f"{prelude}\nimport {module} as b; print(b.{hook}(*{arguments!r}))", **options)

    def build(self, **options):
        shutil.rmtree(self.lab.out, ignore_errors=True)
        done = self.call("build_wheel", **options)
        (wheel,) = self.lab.out.iterdir()
        assert done.stdout.splitlines()[-1] == wheel.name
        assert not list(self.tmp.glob("wheelfix-*"))
        return wheel

    def fail(self, status, *naming, **options):
        done = self.call("build_wheel", status=status, **options)
        assert [phrase for phrase in naming if phrase not in done.stderr] == [], done.stderr
        assert "Traceback" not in self.lab.said
        assert not list(self.lab.folder.rglob("*.whl"))


@pytest.mark.parametrize("sample, front_end, isolated", MATRIX)
def test_a_build_delivers_only_the_repaired_wheel(lab, request, sample, front_end, isolated):
    if sample == "scikit-build-core":
        need("cmake")
    project = Project(lab, sample)
    if sample == "meson-python" and front_end == "build":
        # Meson makes an sdist only of what is committed.
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Sample"]):
            sh(need("git"), *words, cwd=project.folder)
    command, unisolated = FRONT_ENDS[front_end]
    env = (
        request.getfixturevalue("distributions").env if isolated else {"UV_PYTHON": sys.executable, "UV_NO_CACHE": "1"}
    )
    project.python(*command, lab.out, *([] if isolated else unisolated), **env)
    (wheel,) = (path for path in lab.out.iterdir() if path.name != "demo-1.0.tar.gz")
    lab.assert_said(f"wheelfix: {UNREPAIRED}", "vendored  libanswer.so", f"wrote     {wheel.name}")
    assert all(platform.startswith("manylinux") for platform in platforms(wheel))
    assert lab.answer(wheel, code=ASK) == "42"


def test_pip_installs_the_repaired_wheel(lab):
    project = Project(lab, "setuptools")
    project.python("-m", "pip", "install", "--no-build-isolation", "--no-index", "--target", lab.platlib, ".")
    shutil.rmtree(lab.build)
    assert lab.python(ASK) == "42"


@both_hooks
def test_a_failed_repair_fails_the_build_and_leaves_no_wheel(lab, sample):
    Project(lab, sample).fail(1, "libanswer.so", "[tool.wheelfix]", "WHEELFIX_HOOK=0", LD_LIBRARY_PATH="")


def test_a_front_end_reports_the_failure(lab):
    project = Project(lab, "setuptools", 'deny = "libanswer*"')
    project.python("-m", "pip", "wheel", "--no-build-isolation", "--no-index", "-w", lab.out, ".", status=1)
    lab.assert_said("libanswer.so is denied")
    assert not list(lab.folder.rglob("*.whl"))


@both_hooks
def test_the_switch_turns_the_hook_off(lab, sample):
    wheel = Project(lab, sample).build(WHEELFIX_HOOK="0")
    assert wheel.name == UNREPAIRED and not vendored(wheel)
    assert "wheelfix:" not in lab.said


@both_hooks
def test_on_request_repairs_only_when_asked(lab, sample):
    project = Project(lab, sample, 'hook = "on-request"')
    assert project.build().name == UNREPAIRED
    lab.assert_said("WHEELFIX_HOOK=1")
    assert vendored(project.build(WHEELFIX_HOOK="1")) == ["libanswer.so"]


@pytest.mark.parametrize(
    "sample, settings, env, naming",
    [
        ("cmdclass", "", {"WHEELFIX_HOOK": "maybe"}, ["WHEELFIX_HOOK", "maybe"]),
        ("cmdclass", 'exclued = "x"', {}, ["exclued", "the nearest is exclude"]),
        ("setuptools", 'hook = "sometimes"', {}, ["always, on-request"]),
        ("setuptools", 'plat = "manylinux"', {}, ["pyproject.toml", "not a platform tag"]),
    ],
)
def test_wrong_settings_stop_the_build_before_it_compiles(lab, sample, settings, env, naming):
    project = Project(lab, sample, settings)
    project.fail(2, *naming, **env)
    assert not list(project.folder.rglob("*.o"))


@pytest.mark.parametrize(
    "line, naming",
    [
        ("", "names no backend"),
        ('backend = "meson-python"', "is not MODULE or MODULE:OBJECT"),
        ('backend = "absent.api"', "[build-system] requires"),
        ('backend = "json"', "has no build_wheel"),
        ('backend = "json:absent"', "has no build_wheel"),
        ('backend = "wheelfix.backend"', "is wheelfix's own"),
    ],
)
def test_an_unusable_backend_is_named(lab, line, naming):
    project = Project(lab, "setuptools")
    project.edit("pyproject.toml", 'backend = "setuptools.build_meta"', line)
    project.fail(2, "pyproject.toml", naming)


@both_hooks
def test_settings_steer_the_repair_but_not_the_delivery(lab, sample):
    settings = 'lib-dir = "../build"\nonly_plat = true\nwheel-dir = "elsewhere"\ndry-run = true\nquiet = true'
    project = Project(lab, sample, settings)
    wheel = project.build(LD_LIBRARY_PATH="", AUDITWHEEL_PLAT="manylinux_2_28_x86_64")
    assert platforms(wheel) == ["manylinux_2_28_x86_64"] and vendored(wheel) == ["libanswer.so"]
    assert "wheelfix:" not in lab.said and not (project.folder / "elsewhere").exists()


def test_the_report_and_its_warnings_go_to_standard_error(lab):
    done = Project(lab, "setuptools", 'exclude = "libanswr.so"').call("build_wheel")
    assert "vendored  libanswer.so" in done.stderr and "libanswr.so matches nothing" in done.stderr
    assert "vendored" not in done.stdout


def test_later_commands_are_told_of_the_repaired_wheel_alone(lab):
    project = Project(lab, "cmdclass")
    project.edit("setup.py", "\nsetup(", "\ndistribution = setup(")
    project.edit("setup.py", "})\n", "})\nimport json; print(json.dumps(distribution.dist_files))\n")
    listed = json.loads(project.python("setup.py", "sdist", "bdist_wheel").stdout.splitlines()[-1])
    (wheel,) = project.folder.glob("dist/*.whl")
    assert "manylinux" in wheel.name
    python = sysconfig.get_python_version()
    assert listed == [["sdist", "", "dist/demo-1.0.tar.gz"], ["bdist_wheel", python, f"dist/{wheel.name}"]]


def test_the_command_can_be_named_in_pyproject_and_keeps_its_options(lab):
    project = Project(lab, "setuptools")
    table = '[tool.setuptools.cmdclass]\nbdist_wheel = "wheelfix.setuptools.bdist_wheel"\n'
    project.edit("pyproject.toml", "[tool.wheelfix]", f"{table}[tool.wheelfix]")
    project.python("setup.py", "bdist_wheel", "--build-number", "7")
    (wheel,) = project.folder.glob("dist/*")
    assert wheel.name.startswith(f"demo-1.0-7-{CP}-{CP}-manylinux")


def test_both_hooks_together_repair_once(lab):
    project = Project(lab, "setuptools")
    shutil.copy(SAMPLES / "cmdclass/setup.py", project.folder)
    wheel = project.build()
    assert lab.said.count("wheelfix: demo") == 1
    assert lab.answer(wheel, code=ASK) == "42"


@both_hooks
def test_sdists_and_editable_installs_pass_through(lab, sample):
    project = Project(lab, sample, 'deny = "libanswer*"')
    project.call("build_sdist")
    with tarfile.open(lab.out / "demo-1.0.tar.gz") as sdist:
        assert "demo-1.0/demo.c" in sdist.getnames()
    project.call("build_editable")
    (wheel,) = lab.out.glob("*.whl")
    assert platforms(wheel) == ["linux_x86_64"] and any(name.endswith(".pth") for name in contents(wheel))


def test_the_wheel_keeps_the_metadata_that_was_prepared(lab):
    project = Project(lab, "setuptools")
    project.edit("pyproject.toml", "[tool.wheelfix]", '[project.scripts]\ndemo = "demo:value"\n[tool.wheelfix]')
    project.call("prepare_metadata_for_build_wheel")
    prepared = lab.out / "demo-1.0.dist-info"
    (prepared / "extra.txt").write_text("only in the prepared folder")
    project.call("build_wheel", {"--build-option": "--build-number=3"}, str(prepared))
    (wheel,) = lab.out.glob("demo-1.0-3-*manylinux*.whl")
    for name in ("METADATA", "entry_points.txt", "extra.txt"):
        assert contents(wheel)[f"{prepared.name}/{name}"] == (prepared / name).read_bytes()


def test_a_pure_wheel_passes_through(lab):
    project = Project(lab, "setuptools")
    (project.folder / "setup.py").write_text(PURE)
    assert project.build().name == "demo-1.0-py3-none-any.whl"


def test_a_linux_wheel_whose_extension_was_not_built_needs_leave(lab):
    project = Project(lab, "cmdclass")
    project.edit("setup.py", '["answer"]', '["absent"], optional=True')
    project.fail(1, "has no binaries", "allow-pure-python-wheel")
    project.edit("pyproject.toml", "[tool.wheelfix]", "[tool.wheelfix]\nallow-pure-python-wheel = true")
    assert project.build().name == UNREPAIRED


def test_a_cross_build_for_another_system_passes_through(lab):
    project = Project(lab, "cmdclass")
    project.python("setup.py", "bdist_wheel", "--plat-name", "win_amd64", "-d", lab.out)
    (wheel,) = lab.out.iterdir()
    assert platforms(wheel) == ["win_amd64"] and not vendored(wheel)


IN_TREE = """
import os
from setuptools import build_meta

class api:
    build_sdist = build_meta.build_sdist

    def build_wheel(*arguments):
        name = build_meta.build_wheel(*arguments)
        os.chdir("/")
        return name
"""


def test_an_in_tree_backend_is_wrapped_with_no_hook_that_it_lacks(lab):
    project = Project(lab, "setuptools", 'backend-path = "tools"\nlib-dir = "../build"')
    project.edit("pyproject.toml", '"setuptools.build_meta"', '"own:api"')
    (project.folder / "tools").mkdir()
    (project.folder / "tools/own.py").write_text(IN_TREE)
    code = "from wheelfix.backend import *; print(*(name for name in dir() if name[0] != '_'))"
    assert project.python("-c", code).stdout.split() == ["build_sdist", "build_wheel"]
    # With no hook for the metadata, pip builds the wheel to learn it.
    project.python("-m", "pip", "wheel", "--no-build-isolation", "--no-index", "-w", lab.out, ".", LD_LIBRARY_PATH="")
    assert lab.answer(*lab.out.iterdir(), code=ASK) == "42"


@pytest.mark.parametrize("sample, module", [("setuptools", "setuptools.build_meta"), ("meson-python", "mesonpy")])
def test_the_optional_hooks_are_the_wrapped_backends_own(lab, sample, module):
    code = f"""
import wheelfix.backend as ours, {module} as theirs
for name in ("get_requires_for_build_", "prepare_metadata_for_build_"):
    for hook in (name + "wheel", name + "editable", name + "sdist", "build_editable"):
        assert getattr(ours, hook, None) == getattr(theirs, hook, None), hook
print(hasattr(ours, "prepare_metadata_for_build_wheel"))
"""
    assert Project(lab, sample).python("-c", code).stdout.strip() == str(sample == "setuptools")


# setuptools must go on building for this machine, so only what is imported after it sees the other system.
ELSEWHERE = """
import os, signal, sys, setuptools.build_meta, setuptools.command.bdist_wheel, setuptools.command.build_ext
for module in ("fcntl", "resource", "mmap", "termios", "deflate", "wheelfix._commands", "wheelfix._elf"):
    sys.modules[module] = None
for name in ("pread", "pwrite", "sched_getaffinity", "O_TMPFILE", "memfd_create", "copy_file_range"):
    vars(os).pop(name, None)
del signal.SIGHUP, signal.SIGPIPE
sys.platform = "freebsd14"
"""


@both_hooks
def test_another_system_builds_without_importing_the_pipeline(lab, sample):
    assert Project(lab, sample).build(prelude=ELSEWHERE, WHEELFIX_HOOK="1").name == UNREPAIRED


def test_a_wheel_that_calls_itself_pure_is_still_held_to_its_plat(lab):
    built = lab.wheel(lab.chain(), tag="py3-none-any", pure=True)
    project = Project(lab, "setuptools", 'backend-path = ["."]\nplat = "manylinux_2_28_aarch64"')
    project.edit("pyproject.toml", '"setuptools.build_meta"', '"copier"')
    (project.folder / "copier.py").write_text(
        f"import shutil\ndef build_wheel(folder, *_):\n    return shutil.copy({str(built)!r}, folder)\n"
    )
    project.call("build_wheel", status=1)
    lab.assert_said("cannot be manylinux_2_28_aarch64")
    assert list(lab.out.iterdir()) == []
