"""The policy tables, compared with the installed auditwheel's and with real libraries."""

import json
import re
from importlib.resources import files

import pytest

from wheelfix._elf.arch import ARCHES
from wheelfix._platforms import tables
from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.symbols import PROJECTS
from wheelfix._platforms.tags import Tag, parse_tag

from support.lab import need, sh


def policies(libc):
    """auditwheel's rows, by minor version."""
    rows = json.loads((files("auditwheel") / f"policy/{libc}linux-policy.json").read_text())
    return {int(row["name"].rpartition("_")[2]): row for row in rows if row["name"] != "linux"}


def their_versions(row, arch):
    return {f"{family}_{version}" for family, listed in row["symbol_versions"][arch].items() for version in listed}


def test_the_same_tags_and_aliases_as_auditwheel():
    theirs = {
        f"{name}_{arch}"
        for row in policies("many").values()
        for arch in row["symbol_versions"]
        for name in (row["name"], *row["aliases"])
    }
    ours = {text for arch in ARCHES for row in tables.ceilings(arch) for text in Tag(GLIBC, row.minor, arch).spellings}
    assert sorted(ours ^ theirs) == []


@pytest.mark.parametrize("arch", ARCHES)
def test_each_tag_allows_the_versions_that_auditwheel_allows(arch):
    rows = {
        minor: their_versions(row, arch) for minor, row in policies("many").items() if arch in row["symbol_versions"]
    }
    differences = []
    for version in sorted(set().union(*rows.values())):
        first = tables.first_allowing_version(arch, version)
        for minor, allowed in rows.items():
            ours = first is not None and first <= minor
            if ours != (version in allowed):
                differences.append(f"manylinux_2_{minor}: only {'wheelfix' if ours else 'auditwheel'} allows {version}")
    assert differences == []


def test_each_tag_allows_the_libraries_and_bars_the_symbols_that_auditwheel_does():
    differences = []
    for minor, row in policies("many").items():
        libraries = {name for name, first in tables.system_libraries().items() if first <= minor}
        differences += [f"manylinux_2_{minor}: {name}" for name in libraries ^ set(row["lib_whitelist"])]
        ours = {
            (library, symbol)
            for symbol, firsts in tables.unreliable_symbols().items()
            for library, first in firsts.items()
            if first is None or first > minor
        }
        theirs = {(library, symbol) for library, symbols in row["blacklist"].items() for symbol in symbols}
        differences += [f"manylinux_2_{minor}: {symbol} of {library}" for library, symbol in ours ^ theirs]
    assert sorted(differences) == []


def test_musllinux_allows_the_libraries_that_auditwheel_does():
    for row in policies("musl").values():
        names = [*row["lib_whitelist"], "libstdc++.so.6", "libgcc_s.so.1"]
        allowed = [name for name in names if MUSL.first_allowing("x86_64", name) is not None]
        assert allowed == row["lib_whitelist"]


@pytest.mark.parametrize("minor", [17, 28])
def test_a_symbol_is_dated_after_a_glibc_exactly_when_that_glibc_lacks_it(old_root, minor):
    libraries = [path for path in (old_root(f"2.{minor}") / "lib64").iterdir() if is_libc(path.name)]
    listing = sh(need("nm"), "--dynamic", "--defined-only", "--with-symbol-versions", *libraries)
    present = set(re.findall(r"(\w+)@+GLIBC_2", listing))
    dated = {name: tables.version_of(v.removeprefix("GLIBC_")) for name, v in tables.first_versions("x86_64").items()}
    assert len(dated) > 1000
    assert sorted(name for name, version in dated.items() if (version <= (2, minor)) != (name in present)) == []


def records(table):
    heading, *body = tables.rows(table)
    return [dict(zip(heading, row, strict=True)) for row in body]


@pytest.mark.parametrize("project", sorted(set(PROJECTS.values())))
def test_a_librarys_ceiling_is_its_oldest_version_among_the_tags_distributions(project):
    releases = [(tables.version_of(row["glibc"])[1], row[project]) for row in records("library-versions")]
    ceilings = {row["tag"]: row[project] for row in records("library-ceilings")}
    expected, ceiling = {}, None
    for tag in ceilings:
        minor = int(tag.rpartition("_")[2])
        # A release that could not be checked is trusted to have only what the tag before it promises.
        if (minor, "-") not in releases:
            covered = (version for glibc, version in releases if glibc >= minor and version != "-")
            ceiling = min(covered, key=tables.version_of)
        expected[tag] = ceiling
    assert ceilings == expected


def test_every_distribution_that_reports_name_has_its_library_versions_listed():
    listed = [row[:3] for row in tables.rows("library-versions")]
    assert [row for row in tables.rows("distributions") if row not in listed] == []


@pytest.mark.parametrize("text", ["manylinux_2_17", "manylinux_3_0_x86_64", "manylinux2_x86_64", "any", "win_amd64"])
def test_other_text_is_no_linux_tag(text):
    assert parse_tag(text) is None


def test_a_tag_reaches_the_oldest_release_whose_glibc_is_new_enough():
    assert Tag(GLIBC, 28, "x86_64").distributions() == ("RHEL 8", "Ubuntu 20.04", "Debian 10")
    assert Tag(GLIBC, 99, "x86_64").distributions() == ()
