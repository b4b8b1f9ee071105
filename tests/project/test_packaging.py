"""wheelfix as it is shipped: what its sdist and wheel hold, and that it works once installed."""

# ruff: noqa: F811

import os
import shutil
import sys
import tarfile
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from lab import PROJECT, contents, need, sh
from shelf import metadata, shelf  # noqa: F401


def files_under(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder.parent).as_posix() for path in found}


def test_the_wheel_is_pure_and_holds_every_file_of_the_package(shelf):
    names = {name for name in contents(shelf.wheel) if ".dist-info/" not in name}
    assert shelf.wheel.name.endswith("-py3-none-any.whl")
    assert names == files_under(PROJECT / "src/wheelfix")
    assert {
        "wheelfix/py.typed",
        "wheelfix/_platforms/data/tag-ceilings.tsv",
        "wheelfix/_stages/rewrite/retarget/c/shim.h",
    } <= names


def test_the_sdist_can_be_tested_and_holds_no_binary(shelf):
    with tarfile.open(shelf.sdist) as sdist:
        starts = {member.name.partition("/")[2]: sdist.extractfile(member).read(4) for member in sdist}
    assert {"LICENSE", "README.md", "docs/tutorial.md", "tests/lab.py", "fixtures/hooks/answer.c"} <= starts.keys()
    assert [name for name, start in starts.items() if start in (b"\x7fELF", b"PK\3\4")] == []


def test_the_distributions_are_fit_for_an_index(shelf):
    assert sh(need("twine"), "--no-color", "check", "--strict", shelf.sdist, shelf.wheel).count("PASSED") == 2


@pytest.mark.parametrize(
    "platform, machine, compiled",
    [
        ("darwin", "arm64", set()),
        ("darwin", "x86_64", set()),
        ("win32", "AMD64", set()),
        ("linux", "s390x", {"patchelf"}),
        ("linux", "aarch64", {"patchelf", "deflate", "isal"}),
    ],
)
def test_compiled_dependencies_are_required_only_where_they_have_wheels(shelf, platform, machine, compiled):
    system = {"sys_platform": platform, "platform_machine": machine}
    requirements = map(Requirement, metadata(shelf.wheel).get_all("Requires-Dist"))
    names = {item.name for item in requirements if not item.marker or item.marker.evaluate(system)}
    assert names - {"packaging", "rich", "tomli"} == compiled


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
def test_an_installed_wheelfix_repairs_with_no_patchelf_on_path(lab, shelf, install, form):
    command = install(lab.folder / "installed", getattr(shelf, form), shelf.env)
    wheel = lab.wheel(lab.chain())
    sh(*command, "repair", wheel, "-w", lab.out, env={"PATH": Path(os.devnull)}, cwd=lab.folder)
    assert lab.answer(*lab.out.iterdir()) == "42"
