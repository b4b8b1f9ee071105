#!/usr/bin/env python3
"""Write the table of the glibc and zlib release that introduced each symbol, from real builds.

    scripts/symbol_releases.py [--cache DIR] > src/wheelfix/_platforms/data/symbol-releases.tsv

glibc keeps every old version of a symbol, so the oldest version in a recent build is the release that
brought it. Needs wheelfix[test], for conda-forge's sysroots and zlib, and, for the
other architectures, Debian's apt-get and dpkg-deb.
"""

import argparse
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from conda_prefix import install

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import read_elf
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import is_libc

CONDA = {"x86_64": "64", "aarch64": "aarch64"}
DEBIAN = {
    "i686": "i386",
    "armv7l": "armhf",
    "ppc64": "ppc64",
    "ppc64le": "ppc64el",
    "s390x": "s390x",
    "riscv64": "riscv64",
}
# CentOS 5 and 6 have zlib 1.2.3, which holds every symbol up to this version.
OLDEST_ZLIB = (1, 2, 2, 4)


def conda(cache: Path, package: str) -> Path:
    """Return the folder of a conda-forge package, downloading it if needed."""
    prefix = cache / package
    if not prefix.exists():
        install(prefix, [package], alone=True)
    return prefix


def debian(cache: Path, package: str) -> Path:
    """Return the folder of an unpacked Debian package, downloading it if needed."""
    prefix = cache / package
    if not prefix.exists():
        subprocess.run(["apt-get", "download", "-qq", package], check=True, cwd=cache, stdout=subprocess.DEVNULL)
        subprocess.run(["dpkg-deb", "-x", *cache.glob(f"{package}_*.deb"), prefix], check=True)
    return prefix


def oldest_versions(paths: list[Path], arch: str, family: str) -> dict[str, tuple[int, ...]]:
    """Map each symbol that these libraries export to its oldest version in a family."""
    oldest: dict[str, tuple[int, ...]] = {}
    for path in paths:
        if not path.is_file() or not path.read_bytes().startswith(b"\x7fELF"):
            continue
        elf = read_elf(str(path))
        for symbol in elf.symbols.exports() if elf and elf.arch == arch else ():
            match = re.fullmatch(rf"{family}_([\d.]+)", symbol.version or "")
            if match and symbol.name != symbol.version:
                version = tables.version_of(match[1])
                oldest[symbol.name] = min(version, oldest.get(symbol.name, version))
    if not oldest:
        raise SystemExit(f"found no {family} build for {arch}")
    return oldest


def glibc(prefix: Path, arch: str) -> dict[str, tuple[int, ...]]:
    """Map each symbol of the glibc under a prefix to its oldest version."""
    return oldest_versions([p for p in prefix.rglob("*.so.*") if is_libc(p.name)], arch, "GLIBC")


def print_rows(column: str, family: str, symbols: dict[str, tuple[int, ...]], floor: tuple[int, ...]) -> None:
    """Print the symbols newer than `floor`, one row for each release."""
    releases = defaultdict(list)
    for name, version in sorted(symbols.items()):
        if version > floor:
            releases[version].append(name)
    for version, names in sorted(releases.items()):
        print(column, f"{family}_{'.'.join(map(str, version))}", " ".join(names), sep="\t")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/wheelfix/symbol-releases")
    cache = parser.parse_args().cache.absolute()
    cache.mkdir(parents=True, exist_ok=True)
    builds = {arch: glibc(conda(cache, f"sysroot_linux-{name}=2.39"), arch) for arch, name in CONDA.items()}
    builds |= {arch: glibc(debian(cache, f"libc6-{name}-cross"), arch) for arch, name in DEBIAN.items()}
    print("column\trelease\tsymbols")
    for arch in ARCHES:
        own = builds.get(arch, {})
        # Where the build at hand is older than x86_64's, or there is none, x86_64's is used for the rest.
        newest = max(own.values(), default=())
        later = {name: version for name, version in builds["x86_64"].items() if version > newest}
        floor = (2, tables.ceilings(arch)[0].minor)
        print_rows(arch, "GLIBC", later | own, floor)
    zlib = oldest_versions([conda(cache, "libzlib") / "lib/libz.so.1"], "x86_64", "ZLIB")
    print_rows("zlib", "ZLIB", zlib, OLDEST_ZLIB)


if __name__ == "__main__":
    main()
