import fcntl
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("lab")

from lab import PROJECT, PYTHON, Lab, need, sh  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def lab(tmp_path):
    yield Lab(tmp_path)
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture(scope="session")
def cached():
    """cached(name, make) gives a folder that make(folder) builds once, for all runs and workers."""
    cache = Path(os.environ.get("WHEELFIX_CACHE", Path.home() / ".cache/wheelfix"))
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
    """old_root("2.17") is a bare root with that real glibc, and this Python's version at /python."""

    def build(glibc, folder):
        path = os.pathsep.join([os.path.dirname(need("micromamba")), os.environ["PATH"]])
        sh(PROJECT / "scripts/old-root", glibc, folder, PYTHON.removeprefix("python"), env={"PATH": path})

    return lambda glibc: cached(f"root-{glibc}-{PYTHON}", lambda folder: build(glibc, folder))
