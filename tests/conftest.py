import fcntl
import os
import shutil
import sys
from contextlib import closing

import pytest
from hypothesis import settings

from wheelfix._model.options import Options
from wheelfix._roots.store import SysrootStore, cache_folder
from wheelfix._runtime.runtime import Runtime

pytest.register_assert_rewrite("support")

from support.lab import CP, PROJECT, Lab  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

#: The files of `-m quick`. They need no network, no tool but gcc and binutils, and only the `quick` dependency group.
QUICK = """
    commands/test_repair commands/test_show frontend/test_api frontend/test_help frontend/test_text loader/test_ldcache
    project/test_docs project/test_format_1 resources/test_data_defaults runtime/test_files runtime/test_process
    runtime/test_workers stages/judge/test_verdict stages/plan/test_lookups stages/plan/test_manifest wheel/test_pieces
    wheel/test_zip
"""
QUICK_FILES = {(PROJECT / f"tests/{name}.py").resolve(strict=True) for name in QUICK.split()}


def pytest_ignore_collect(collection_path, config):
    """Under `-m quick`, do not import the other files: some need packages that a free-threaded Python lacks."""
    is_other = collection_path.name.startswith("test_") and collection_path.resolve() not in QUICK_FILES
    return True if is_other and config.option.markexpr == "quick" else None


def pytest_itemcollected(item):
    # What is cached is downloaded the first time.
    if item.path.resolve() in QUICK_FILES and "cached" not in item.fixturenames:
        item.add_marker("quick")


@pytest.fixture
def lab(tmp_path):
    yield Lab(tmp_path)
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def appending(monkeypatch):
    """Have the command line treat every file as too large for patchelf."""
    code = "import runpy, wheelfix._elf.patch as patch; patch.LARGEST_FOR_PATCHELF = 0; "
    code += "runpy.run_module('wheelfix', run_name='__main__')"
    monkeypatch.setattr("support.lab.WHEELFIX", [sys.executable, "-c", code])


@pytest.fixture(params=["appending", "patchelf"])
def each_editor(request):
    """Run a test with the appender, and then as usual."""
    if request.param == "appending":
        request.getfixturevalue("appending")


@pytest.fixture(scope="session")
def cached():
    """cached(name, make) gives a folder that make(folder) builds once, for all runs and workers."""
    cache = cache_folder(os.environ)
    cache.mkdir(parents=True, exist_ok=True)

    def get(name, make):
        folder, done = cache / name, cache / f"{name}.done"
        with open(cache / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (done.exists() and folder.exists()):
                shutil.rmtree(folder, ignore_errors=True)
                make(folder)
                done.touch()
        return folder

    return get


@pytest.fixture(scope="session")
def old_root(cached):
    """old_root("2.17") is the root that `wheelfix test` uses, as one folder, with this Python's version at /python."""

    def build(glibc, folder):
        with closing(Runtime(os.environ)) as runtime:
            store = SysrootStore(runtime, Options(conda_mirror=os.environ.get("WHEELFIX_CONDA_MIRROR")), glibc)
            system, python = store.system("x86_64", int(glibc.removeprefix("2."))), store.python("x86_64", CP)
        shutil.copytree(system.folder, folder, symlinks=True)
        shutil.copytree(python.folder, folder / "python", symlinks=True)
        for mount_point in ("dev", "mnt", "proc", "tmp"):
            (folder / mount_point).mkdir()

    return lambda glibc: cached(f"test-root-{glibc}-{CP}", lambda folder: build(glibc, folder))
