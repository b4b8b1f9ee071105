"""Requirements are installed with the user's index settings, in releases that the sysroot can run."""

import os
from contextlib import closing

import pytest

from wheelfix._platforms.tags import parse_tag
from wheelfix._roots.virtualenv import InstallTarget, VirtualEnvironment, install_with_requirements
from wheelfix._runtime.runtime import Runtime

from support.lab import CP, INFO, environment, need

OLD = "py3-none-manylinux_2_17_x86_64"
ON_3_10 = "Requires-Python: >=3.10\n"


@pytest.fixture(params=["pip", "uv"])
def index(request, lab):
    """The variables that send one installer to the folder `index` alone, and leave the other without an index."""
    need("bwrap")
    need(request.param)
    (lab.folder / "index").mkdir()
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": 1, "UV_OFFLINE": 1, "UV_NO_CACHE": 1}
    return settings | {f"{request.param.upper()}_FIND_LINKS": lab.folder / "index"}


def test_releases_and_markers_are_the_roots_and_not_this_machines(lab, index):
    for platform in ("manylinux_2_12", "manylinux_2_28"):
        lab.wheel({"dep.py": f"print('{platform}')"}, "dep", f"cp310-cp310-{platform}_x86_64", folder="index")
    lab.wheel({"backport.py": ""}, "backport", "py3-none-any", folder="index")
    runner = {
        "runner.py": "def main(): import backport, dep, optional, pkg; print(open('/venv/share/x').read())",
        "runner-1.0.dist-info/entry_points.txt": "[console_scripts]\nrunner = runner:main\n",
        "runner-1.0.data/data/share/x": "data",
    }
    needs = "Requires-Dist: pkg\nRequires-Dist: backport; python_version < '3.11'\n"
    lab.wheel(runner, "runner", "py3-none-any", metadata=needs, folder="index")
    lab.wheel({"optional.py": ""}, "optional", "py3-none-any", folder="index")
    needs = "Requires-Dist: dep\nRequires-Dist: absent; python_version > '3.10'\n"
    extra = "Provides-Extra: more\nRequires-Dist: optional; extra == 'more'\n"
    wheel = lab.wheel({"pkg.py": ""}, tag=OLD, metadata=ON_3_10 + needs + extra)
    settings = 'test-command = "runner"\ntest-requires = ["runner>=1,<2", "pkg[more]"]'
    (lab.folder / "pyproject.toml").write_text(f"[tool.wheelfix]\n{settings}\n")
    assert lab.report("test", wheel, env=index).get("log") == "manylinux_2_12\ndata\n", lab.said


@pytest.mark.parametrize(
    ("abi", "platform"),
    [("cp313t", "manylinux_2_28_x86_64"), ("cp313", "manylinux_2_27_x86_64"), ("cp313t", "manylinux_2_27_aarch64")],
)
def test_any_abi_and_glibc_gets_its_own_release(lab, index, abi, platform):
    for one in ("cp313", "cp313t"):
        for other in (
            platform,
            platform.replace("2_2", "2_1"),
            platform.replace("2_27", "2_28"),
            "manylinux_2_29_x86_64",
        ):
            lab.wheel({"dep.py": f"{one} {other}"}, "dep", f"cp313-{one}-{other}", folder="index")
    wheel = lab.wheel({"pkg.py": ""}, tag=f"cp313-{abi}-{platform}", metadata="Requires-Dist: dep\n")
    venv = VirtualEnvironment(lab.folder / "venv", "/venv", "python3.13")
    with closing(Runtime(environment(index))) as runtime:
        install_with_requirements(wheel, [], venv, InstallTarget(parse_tag(platform), abi, "3.13.1"), runtime)
    assert (venv.site_packages / "dep.py").read_text() == f"{abi} {platform}"


def test_a_requirement_that_the_root_cannot_run_is_named(lab, index):
    lab.wheel({"newer.py": ""}, "newer", "py3-none-manylinux_2_28_x86_64", folder="index")
    lab.report("test", lab.wheel({"pkg.py": ""}, tag=OLD, metadata=f"{ON_3_10}Requires-Dist: newer\n"), env=index)
    lab.assert_found("install-failed", naming=["newer"])


def test_a_draft_takes_its_requirement_from_the_same_run(lab, index):
    lab.wheel({"dep/__init__.py": "1 / 0"}, "dep", f"{CP}-{CP}-manylinux_2_17_x86_64", folder="index")
    lab.wheel(lab.extension("1"), "dep")
    lab.wheel({"pkg.py": "import dep.native"}, tag=f"{CP}-none-any", metadata="Requires-Dist: dep\n")
    assert lab.run("repair", "--test", lab.folder / "in", "-w", lab.out, env=index).returncode == 0, lab.said
    assert len(list(lab.out.iterdir())) == 2


def test_a_wheel_of_the_run_may_be_a_requirement_by_its_path_too(lab, index):
    dep = lab.wheel({"dep.py": ""}, "dep", OLD, metadata=ON_3_10)
    lab.wheel({"pkg.py": "import dep"}, tag=OLD, metadata=f"{ON_3_10}Requires-Dist: dep\n")
    assert lab.run("test", dep.parent, "--test-requires", dep, env=index).returncode == 0, lab.said


def test_a_variant_is_installed_with_its_requirements(lab, index):
    lab.wheel({"dep.py": ""}, "dep", OLD, folder="index")
    files = {"pkg.py": "import dep", f"{INFO}/variant.json": "{}"}
    wheel = lab.wheel(files, tag=OLD, metadata=f"{ON_3_10}Requires-Dist: dep\n")
    variant = wheel.rename(wheel.with_name(f"{wheel.stem}-cu13.whl"))
    assert lab.run("test", variant, env=index).returncode == 0, lab.said


def test_a_requirement_with_broken_entry_points_is_named(lab, index):
    lab.wheel({"dep.py": "", "dep-1.0.dist-info/entry_points.txt": "nonsense"}, "dep", OLD, folder="index")
    lab.report("test", lab.wheel({"pkg.py": ""}, tag=OLD, metadata=f"{ON_3_10}Requires-Dist: dep\n"), env=index)
    lab.assert_found("install-failed", naming=["dep-1.0"])


def test_a_requirement_is_never_an_option_of_the_installer(lab, index):
    lab.report("test", lab.wheel({"pkg.py": ""}, tag=OLD, metadata=ON_3_10), "--test-requires=--help", env=index)
    lab.assert_found("install-failed")


@pytest.mark.parametrize("requirement", [".[test]", "./runner-1.0.tar.gz", "runner @ git+file:///runner"])
def test_a_requirement_that_would_be_built_for_this_machine_is_refused(lab, requirement):
    need("bwrap")
    lab.report("test", lab.wheel({"pkg.py": ""}, tag=OLD, metadata=ON_3_10), "--test-requires", requirement)
    lab.assert_found("install-failed", hint=["pkg[EXTRA]"])
