#!/usr/bin/env python3
"""Install conda-forge's packages into a folder, for the tests and the other scripts. Needs wheelfix[test]."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

import rattler

from wheelfix._roots.conda import Channel
from wheelfix._roots.store import cache_folder

#: No package asks for a newer glibc, so each spec gets its newest build.
ANY_GLIBC = "2.999"


def install(folder: Path, specs: Sequence[str], arch: str = "x86_64", alone: bool = False) -> None:
    """Install the packages that `specs` name and, unless `alone`, those that they need."""
    channel = Channel(str(cache_folder(os.environ) / "conda"), os.environ.get("WHEELFIX_CONDA_MIRROR"))
    wanted = [rattler.MatchSpec(spec) for spec in specs]
    packages = channel.solve([str(spec) for spec in wanted], arch, ANY_GLIBC)
    if packages is None:
        raise SystemExit(f"{channel.name} cannot provide {', '.join(specs)} for {arch}")
    if alone:
        packages = [package for package in packages if any(spec.matches(package) for spec in wanted)]
    channel.install(packages, str(folder.absolute()), arch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("specs", nargs="+", metavar="SPEC", help="such as sysroot_linux-64=2.28")
    parser.add_argument("--arch", default="x86_64")
    parser.add_argument("--no-deps", action="store_true", help="leave out the packages that they need")
    arguments = parser.parse_args()
    install(arguments.folder, arguments.specs, arguments.arch, arguments.no_deps)
