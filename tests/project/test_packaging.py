"""wheelfix as it is shipped: what its sdist and wheel hold, and that it works once installed."""

# ruff: noqa: F811

import os
import re
import shutil
import sys
import tarfile
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.distributions import distributions, metadata  # noqa: F401
from support.lab import PROJECT, contents, need, sh

PURE = {"abi3info", "packaging", "rich", "tomli", "trove-classifiers"}


def files_under(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder.parent).as_posix() for path in found}


def test_the_wheel_is_pure_and_holds_every_file_of_the_package(distributions):
    names = {name for name in contents(distributions.wheel) if ".dist-info/" not in name}
    assert distributions.wheel.name.endswith("-py3-none-any.whl")
    assert names == files_under(PROJECT / "src/wheelfix")
    assert {
        "wheelfix/py.typed",
        "wheelfix/_platforms/data/tag-ceilings.tsv",
        "wheelfix/_retarget/c/shim.h",
    } <= names


def test_the_sdist_can_be_tested_and_holds_no_binary(distributions):
    with tarfile.open(distributions.sdist) as sdist:
        starts = {member.name.partition("/")[2]: sdist.extractfile(member).read(4) for member in sdist}
    assert {
        "LICENSE",
        "README.md",
        "docs/tutorial.md",
        "tests/support/lab.py",
        "fixtures/hooks/answer.c",
    } <= starts.keys()
    assert [name for name, start in starts.items() if start in (b"\x7fELF", b"PK\3\4")] == []


def test_the_distributions_are_fit_for_an_index(distributions):
    assert (
        sh(need("twine"), "--no-color", "check", "--strict", distributions.sdist, distributions.wheel).count("PASSED")
        == 2
    )


def required(distributions, python="3.11", implementation="cpython", platform="linux", machine="x86_64"):
    """The requirements that an installer would take from the wheel on such a system."""
    system = {
        "python_version": python,
        "implementation_name": implementation,
        "sys_platform": platform,
        "platform_machine": machine,
        "extra": "",
    }
    requirements = map(Requirement, metadata(distributions.wheel).get_all("Requires-Dist"))
    return [item for item in requirements if not item.marker or item.marker.evaluate(system)]


@pytest.mark.parametrize(
    "system, compiled",
    [
        ({"platform": "darwin", "machine": "arm64"}, set()),
        ({"platform": "darwin"}, set()),
        ({"platform": "win32", "machine": "AMD64"}, set()),
        ({"machine": "s390x"}, {"patchelf"}),
        ({"machine": "aarch64"}, {"capstone", "patchelf", "deflate", "zlib-ng"}),
        ({"python": "3.13"}, {"capstone", "patchelf"}),
        ({"python": "3.14"}, {"capstone", "patchelf", "deflate", "zlib-ng"}),
        ({"python": "3.15"}, {"capstone", "patchelf", "zlib-ng"}),
        ({"python": "3.16"}, {"capstone", "patchelf"}),
        ({"implementation": "pypy"}, {"capstone", "patchelf"}),
    ],
)
def test_compiled_dependencies_are_required_only_where_they_have_wheels(distributions, system, compiled):
    assert {item.name for item in required(distributions, **system)} - PURE == compiled


@pytest.mark.parametrize("abi", ["cp310", "cp313t", "cp314t", "cp315", "cp315t", "pypy311_pp73"])
def test_the_index_has_a_wheel_of_every_dependency(distributions, abi, tmp_path):
    python, is_pypy = "3." + re.search(r"3(\d\d)", abi)[1], abi.startswith("pypy")
    requirements = required(distributions, python, "pypy" if is_pypy else "cpython")
    wanted = [f"{item.name}{item.specifier}" for item in requirements if item.name not in PURE]
    target = ["--python-version", python, "--implementation", "pp" if is_pypy else "cp", "--abi", abi]
    target += ["--platform", "manylinux2014_x86_64", "--platform", "manylinux_2_5_x86_64"]
    sh(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary", ":all:", "-d", tmp_path, *target, *wanted)
    assert len(list(tmp_path.glob("*.whl"))) == len(wanted)


def with_pip(folder, source, env):
    venv.create(folder, symlinks=True)
    sh(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-compile", source, env=env)
    return [folder / "bin/wheelfix"]


def into_a_target(folder, source, env):
    sh(sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder, source, env=env)
    # A bare environment has no other patchelf beside its interpreter.
    venv.create(folder / "bare", symlinks=True)
    return [shutil.which("env"), f"PYTHONPATH={folder}", folder / "bare/bin/python", "-m", "wheelfix"]


def as_a_uv_tool(folder, source, env):
    folders = {"UV_TOOL_DIR": folder / "tools", "UV_TOOL_BIN_DIR": folder / "bin"}
    sh(need("uv"), "tool", "install", source, env=env | folders, cwd=folder.parent)
    return [folder / "bin/wheelfix"]


@pytest.mark.parametrize("install, form", [(with_pip, "wheel"), (into_a_target, "wheel"), (as_a_uv_tool, "sdist")])
def test_an_installed_wheelfix_repairs_with_no_patchelf_on_path(lab, distributions, install, form):
    command = install(lab.folder / "installed", getattr(distributions, form), distributions.env)
    wheel = lab.wheel(lab.chain_and_program())
    sh(*command, "repair", wheel, "-w", lab.out, env={"PATH": Path(os.devnull)}, cwd=lab.folder)
    assert lab.answer(*lab.out.iterdir()) == "42"
