"""wheelfix's own sdist and wheel, and all that they need, for installs and isolated builds that ask no index.

A package called wheelfix on an index would be a stranger's.
"""

import hashlib
import os
import sys
from email import message_from_bytes
from pathlib import Path
from typing import NamedTuple

import pytest

from support.lab import CP, PROJECT, contents, sh

_BACKENDS = ["hatchling", "meson-python", "ninja", "scikit-build-core", "setuptools"]


class Distributions(NamedTuple):
    sdist: Path
    wheel: Path
    #: Points pip, build and uv at these files and at nothing else.
    env: dict


def metadata(wheel):
    (data,) = (data for name, data in contents(wheel).items() if name.endswith(".dist-info/METADATA"))
    return message_from_bytes(data)


@pytest.fixture(scope="session")
def distributions(cached, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributions")
    # The wheel is built from the sdist, so whatever the sdist lacks is missed.
    sh(sys.executable, "-m", "build", "--no-isolation", "-o", folder / "dist", PROJECT)
    (sdist,), (wheel,) = folder.glob("dist/*.tar.gz"), folder.glob("dist/*.whl")
    wanted = [*_BACKENDS, *metadata(wheel).get_all("Requires-Dist")]
    others = cached(
        f"distributions-{CP}-{hashlib.sha256(repr(wanted).encode()).hexdigest()[:12]}",
        lambda target: sh(sys.executable, "-m", "pip", "download", "--only-binary", ":all:", "-d", target, *wanted),
    )
    links = [wheel.parent.as_uri(), others.as_uri()]
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = {links!r}\n")
    env = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": " ".join(links),
        "PIP_NO_CACHE_DIR": "1",
        "UV_CONFIG_FILE": folder / "uv.toml",
        "UV_CACHE_DIR": folder / "uv-cache",
        "UV_OFFLINE": "1",
        "UV_PYTHON": sys.executable,
    }
    return Distributions(sdist, wheel, env)
