#!/usr/bin/env python3
"""Write the tables of what each system library exports, and since which release, from real builds.

    scripts/system_symbols.py [--cache DIR]

It rewrites src/wheelfix/_platforms/data/symbols/. The names are those of Debian's builds and of
conda-forge's. A symbol's release is the one in Debian's .symbols file, unless an older build has it.
Needs wheelfix[test], apt-get and dpkg-deb.
"""

import argparse
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from symbol_releases import conda

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import read_elf
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import is_glibc

OUTPUT = Path(__file__).parent.parent / "src/wheelfix/_platforms/data/symbols"
MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
OLD, STABLE, NEW = "bullseye", "trixie", "sid"
DEBIAN = {
    "x86_64": "amd64",
    "i686": "i386",
    "aarch64": "arm64",
    "armv7l": "armhf",
    "ppc64": "ppc64",
    "ppc64le": "ppc64el",
    "s390x": "s390x",
    "riscv64": "riscv64",
    "loongarch64": "loong64",
}
#: Debian has no musl for these, so the nearest architecture stands in.
MUSL_STAND_INS = {"ppc64": "ppc64le", "loongarch64": "riscv64"}
#: What musl's WHATSNEW lists for 1.2.0 to 1.2.2, the oldest build that Debian still serves.
EARLY_MUSL_1_2 = re.compile(r"_Fork|gettid|reallocarray|tc[gs]etwinsize|__\w*time64(_r)?")
#: Debian adds these to its musl, and Alpine does not.
DEBIANS_OWN = re.compile(r"fts_\w+")
#: GCC's libraries differ by architecture. Each one's package, less the architecture.
RUNTIMES = {"libstdc++.so.6": "libstdc++6", "libgcc_s.so.1": "libgcc-s1", "libatomic.so.1": "libatomic1"}
#: Libraries that count by symbol versions, or have not changed since the oldest tag.
UNDATED = {
    "libz.so.1": "zlib1g",
    "libXrender.so.1": "libxrender1",
    "libICE.so.6": "libice6",
    "libSM.so.6": "libsm6",
    "libGL.so.1": "libgl1",
    "libGLX.so.0": "libglx0",
    "libEGL.so.1": "libegl1",
    "libOpenGL.so.0": "libopengl0",
    "libGLESv1_CM.so.1": "libgles1",
    "libGLESv2.so.2": "libgles2",
    "libGLdispatch.so.0": "libglvnd0",
}
DATED = {
    **{f"lib{part}-2.0.so.0": "libglib2.0-0t64" for part in ("glib", "gobject", "gthread", "gio", "gmodule")},
    "libexpat.so.1": "libexpat1",
    "libX11.so.6": "libx11-6",
    "libXext.so.6": "libxext6",
}
#: Debian raises a symbol's version when its behaviour changes. These builds show that it was there before.
WITNESSES = ("glib=2.48.0", "glib=2.56.2", "libglib=2.68.4", "libglib=2.72.1", "expat=2.1.0", "xorg-libx11=1.6.4")
#: Every linker used to export these.
LINKER_MARKS = {"_init", "_fini", "_end", "_edata", "__bss_start"}

#: The release that brought each symbol, by architecture. "-" is for one that every release has.
Table = dict[str, dict[str, str]]


def debian(cache: Path, suite: str, package: str, arch: str = "amd64") -> Path:
    """Unpack one suite's build of a package, with its control files. The machine's own lists stay as they are."""
    state = cache / f"{suite}-{arch}"
    settings = {
        "Dir::Etc::sourcelist": state / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": state / "lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": state,
        "APT::Architecture": arch,
        "APT::Sandbox::User": "root",
        "Acquire::Languages": "none",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    if not any(state.glob("lists/*_Packages*")):
        (state / "lists/partial").mkdir(parents=True, exist_ok=True)
        (state / "sources.list").write_text(f"deb [arch={arch} signed-by={KEYRING}] {MIRROR} {suite} main\n")
        subprocess.run([*apt, "update"], check=True)
    prefix = state / package
    if not prefix.exists():
        subprocess.run([*apt, "download", package], check=True, cwd=state)
        subprocess.run(["dpkg-deb", "-R", *state.glob(f"{package}_*.deb"), prefix], check=True)
    return prefix


def exports(paths: Iterable[Path], arch: str = "x86_64") -> set[str]:
    names: set[str] = set()
    for path in paths:
        elf = read_elf(str(path)) if path.is_file() and path.read_bytes().startswith(b"\x7fELF") else None
        if elf and elf.arch == arch:
            names |= {symbol.name for symbol in elf.symbols.exports() if symbol.name != symbol.version}
    return names - LINKER_MARKS


def undated(names: set[str]) -> dict[str, str]:
    if not names:
        raise SystemExit("a package no longer holds the library that it is read for")
    return dict.fromkeys(names, "-")


def glibc(cache: Path) -> Table:
    table = {}
    for arch, name in DEBIAN.items():
        builds = [debian(cache, NEW, f"libc6-{name}-cross")]
        if arch in ("x86_64", "aarch64"):
            builds.append(conda(cache, f"sysroot_linux-{arch.removeprefix('x86_')}=2.17"))
        table[arch] = undated(exports((p for build in builds for p in build.rglob("*.so.*") if is_glibc(p.name)), arch))
    return table


def musl(cache: Path) -> Table:
    def build(suite: str, arch: str) -> set[str]:
        return exports(debian(cache, suite, "musl", DEBIAN[arch]).rglob("libc.so"), arch)

    old, new = build(OLD, "x86_64"), build(NEW, "x86_64")
    # Since 1.2.4 the loader itself answers names such as fopen64, which the library no longer exports.
    later, dropped = {name for name in new - old if not DEBIANS_OWN.fullmatch(name)}, old - new
    table = {
        arch: {
            name: "1.2" if name in later or EARLY_MUSL_1_2.fullmatch(name) else "-"
            for name in build(STABLE, arch) | later | dropped
            if not DEBIANS_OWN.fullmatch(name)
        }
        for arch in DEBIAN
        if arch not in MUSL_STAND_INS
    }
    return table | {arch: table[other] for arch, other in MUSL_STAND_INS.items()}


def runtime(cache: Path, library: str, package: str) -> Table:
    builds = {arch: debian(cache, NEW, f"{package}-{name}-cross") for arch, name in DEBIAN.items()}
    return {arch: undated(exports(build.rglob(library), arch)) for arch, build in builds.items()}


def dated(cache: Path, library: str, package: str) -> dict[str, str]:
    build = debian(cache, NEW, package)
    names, releases = undated(exports(build.rglob(library))), {}
    for name, version in re.findall(r"^ (\S+)@\S+ (?:\d+:)?([\d.]*\d)", (build / "DEBIAN/symbols").read_text(), re.M):
        if name in names:
            releases[name] = version
    for witness in WITNESSES:
        version = witness.partition("=")[2]
        for name in exports([conda(cache, witness) / "lib" / library]) & releases.keys():
            releases[name] = min(releases[name], version, key=tables.version_of)
    # The first release in the file is merely when Debian began to keep it.
    first = min(releases.values(), key=tables.version_of)
    return names | {name: "-" if release == first else release for name, release in releases.items()}


def write(name: str, table: Table) -> None:
    """Write a row for each release and set of architectures."""
    where = defaultdict(list)
    for arch in ARCHES:
        for symbol, release in table[arch].items():
            where[symbol, release].append(arch)
    rows = defaultdict(list)
    for (symbol, release), arches in sorted(where.items()):
        rows["*" if len(arches) == len(ARCHES) else " ".join(arches), release].append(symbol)
    order = sorted(rows, key=lambda row: (row[0], () if row[1] == "-" else tables.version_of(row[1])))
    lines = ["architectures\trelease\tsymbols", *("\t".join([*row, " ".join(rows[row])]) for row in order)]
    (OUTPUT / f"{name.partition('.so')[0]}.tsv").write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/wheelfix/symbol-releases")
    cache = parser.parse_args().cache.absolute()
    cache.mkdir(parents=True, exist_ok=True)
    OUTPUT.mkdir(exist_ok=True)
    write("glibc", glibc(cache))
    for library, package in RUNTIMES.items():
        write(library, runtime(cache, library, package))
    for library, package in UNDATED.items():
        names = exports(path for suite in (OLD, NEW) for path in debian(cache, suite, package).rglob(library))
        write(library, dict.fromkeys(ARCHES, undated(names)))
    write("musl", musl(cache))
    for library, package in DATED.items():
        write(library, dict.fromkeys(ARCHES, dated(cache, library, package)))


if __name__ == "__main__":
    main()
