#!/usr/bin/env python3
"""Propose rows for the retargeting rules.tsv, and check those that it has, against real glibc builds.

    scripts/propose_rules.py [--arch ARCH] [--glibc 2.39] [--cache DIR]
    scripts/propose_rules.py [--arch ARCH] --new FOLDER --old FOLDER

Standard output gets a row for each symbol of the new build that is too new for glibc 2.17 and has no rule. A
proposal is only a lead: __libc_start_main has the same address in both versions, and behaves differently. Faults in
the table go to standard error, and the exit status is then 1. The builds come from conda-forge,
unless folders of glibc's libraries are given. Needs wheelfix[test] installed.
"""

import argparse
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from conda_prefix import install

from wheelfix._elf.image import DT_SYMTAB, Image
from wheelfix._elf.symbols import Symbols
from wheelfix._platforms import tables
from wheelfix._platforms.libraries import FIRST_VERSION, is_libc
from wheelfix._retarget.rules import OLDEST, rows, rules_for

CONDA = {"x86_64": "64", "aarch64": "aarch64"}
#: For each name and version, the libraries that define it and its address in each.
Build = dict[tuple[str, str], dict[str, int]]


def fetch(cache: Path, arch: str, glibc: str) -> Path:
    """Return the library folder of a conda-forge glibc, downloading it if needed."""
    prefix, package = cache / f"{arch}-{glibc}", f"sysroot_linux-{CONDA[arch]}={glibc}"
    if not prefix.exists():
        install(prefix, [package], alone=True)
    return prefix / f"{arch}-conda-linux-gnu/sysroot/lib64"


def read_build(folder: Path) -> Build:
    """Read the versioned symbols of the glibc in a folder."""
    build: Build = defaultdict(dict)
    for path in sorted(folder.glob("*.so.*")):
        if not is_libc(path.name) or path.name.startswith(("libmvec", "libc_malloc", "libthread_db", "libnsl")):
            continue
        image = Image.of_bytes(path.read_bytes())
        symbols = Symbols(image, False)
        data = image.read(image.table(DT_SYMTAB, "symbols"), 24 * len(symbols.infos), "symbols")
        for row, (section, address) in enumerate(struct.iter_unpack("<6xHQ8x", data)):
            name, version = symbols.name(row), symbols.defined_versions.get(symbols.version_numbers[row] & 0x7FFF, "")
            if section and version.startswith("GLIBC_2") and name != version and "_placeholder" not in name:
                build[name, version][path.name] = address
    if not build:
        raise SystemExit(f"{folder} holds no glibc")
    return dict(build)


def release(version: str) -> tuple[int, ...]:
    return tables.version_of(version.removeprefix("GLIBC_"))


def same_code(new: Build, one: tuple[str, str], other: tuple[str, str]) -> bool:
    """Tell whether two versioned symbols have one address in one library."""
    return bool(new[one].items() & new.get(other, {}).items())


def proposals(arch: str, new: Build, old: Build) -> Iterator[str]:
    """Yield a row for each symbol that is too new and has no rule."""
    latest = dict(sorted(old, key=lambda key: release(key[1])))
    groups = defaultdict(list)
    for name, version in sorted(new):
        if release(version) <= (2, OLDEST) or rules_for(arch, name, version):
            continue
        # Only the same name counts. By address alone, exp2 would become __exp2_finite, which sets no errno.
        if earlier := latest.get(name):
            treatment = "alias" if same_code(new, (name, version), (name, earlier)) else "compatible"
            groups[version, treatment, min(old[name, earlier]), earlier].append(name)
        else:
            groups[version, "shim", "-", "-"].append(name)
    for row in sorted(groups, key=lambda row: (release(row[0]), row)):
        yield "\t".join([*row, " ".join(groups[row]), "warning", "UNREVIEWED"])


def faults(arch: str, new: Build, old: Build) -> Iterator[str]:
    """Yield each way in which the existing rules contradict the two builds."""
    newest, newest_old = (max(release(version) for _, version in build) for build in (new, old))
    named = {(name, version) for version, some in rows(arch).items() for row in some for name in row.names}
    for name, version in sorted(named):
        if not version.startswith("GLIBC_") or release(version) > newest:
            continue
        if (name, version) not in new:
            if arch == "x86_64":
                yield f"{name}@{version} is not in the new build"
            continue
        for rule in (rule for rule in rules_for(arch, name, version) if rule.treatment in ("alias", "compatible")):
            target = rule.name, rule.version
            if target not in new:
                yield f"{name}: the new build lacks {rule.name}@{rule.version}"
            elif release(rule.version) <= min(newest_old, (2, OLDEST)) and rule.home not in old.get(target, {}):
                yield f"{name}: the old {rule.home} lacks {rule.name}@{rule.version}"
            elif any(n == rule.name and release(rule.version) < release(v) <= (2, OLDEST) for n, v in old):
                # A later version is what a build on the old system would have used.
                yield f"{name}: the old build has a later version than {rule.name}@{rule.version}"
            elif rule.treatment == "alias" and name == rule.name and not same_code(new, (name, version), target):
                yield f"{name}@{version} is not the same code as {rule.version}, so it is no alias"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arch", choices=FIRST_VERSION, default="x86_64")
    parser.add_argument("--glibc", default="2.39")
    parser.add_argument("--new", type=Path)
    parser.add_argument("--old", type=Path)
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/wheelfix/propose-rules")
    given = parser.parse_args()
    new = read_build(given.new or fetch(given.cache.absolute(), given.arch, given.glibc))
    old = read_build(given.old or fetch(given.cache.absolute(), given.arch, f"2.{OLDEST}"))
    for row in proposals(given.arch, new, old):
        print(row)
    found = list(faults(given.arch, new, old))
    sys.stderr.writelines(f"{fault}\n" for fault in found)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
