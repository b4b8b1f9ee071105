"""Each vendored library is traced to the package that installed it."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest
from packageurl import PackageURL

from wheelfix._loader.host import Host
from wheelfix._provenance.conda import _channel
from wheelfix._provenance.dpkg import Database
from wheelfix._provenance.package import purl

from support.lab import PROJECT, need, runpath, sh
from support.packages import components, install_deb, licences, write

OUTER = "int outer(void) { return 42; }"
MULTIARCH = "usr/lib/x86_64-linux-gnu"


@pytest.fixture
def outer(lab):
    return lab.library("libouter.so.1", OUTER)


@pytest.fixture
def wheel(lab, outer):
    return lab.wheel(lab.extension("outer()", outer))


@pytest.fixture
def root(lab):
    """A sysroot with a merged /usr."""
    root = write(lab.folder / "root", {"etc/os-release": 'ID=testos\nVERSION_ID="9.1"\n'})
    for name in ("lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    return root


def purl_in(lab, wheel, root):
    return components(lab.repair(wheel, "--sysroot", root))["libouter.so.1"].get("purl")


def test_this_machines_packages_are_those_that_dpkg_names(lab):
    query = need("dpkg-query")
    path = Path(sh("gcc", "-print-file-name=libgomp.so.1")).resolve()
    package = sh(query, "--search", path).partition(": ")[0]
    expected = sh(query, "--show", "--showformat=${Package} ${Version} ${Architecture}", package).split()
    found = PackageURL.from_string(components(lab.repair(lab.wheel(lab.extension("1", path))))["libgomp.so.1"]["purl"])
    assert [found.type, found.name, found.version, found.qualifiers["arch"]] == ["deb", *expected]


@pytest.mark.parametrize(
    ("package", "folder"),
    [("libouter1", MULTIARCH), ("libouter1", "lib/x86_64-linux-gnu"), ("libouter-x1", MULTIARCH), ("zoo", "usr/lib")],
    ids=["by-policy", "merged-usr", "similar-name", "unrelated-name"],
)
def test_a_debian_package_is_found_in_a_sysroot(lab, wheel, outer, root, package, folder):
    for number in range(8):
        write(root, {f"var/lib/dpkg/info/m{number}.list": "/opt/libouter.so.1\n"})
    install_deb(lab, root, package, {f"{folder}/libouter.so.1": outer}, version="2:1.0+dfsg-1")
    assert purl_in(lab, wheel, root) == f"pkg:deb/testos/{package}@2:1.0%2Bdfsg-1?arch=amd64&distro=testos-9.1"


def test_a_namesake_in_another_folder_is_not_the_packages(lab, wheel, outer, root):
    install_deb(lab, root, "libouter1", {"opt/libouter.so.1": outer})
    write(root, {"usr/lib/libouter.so.1": outer})
    assert purl_in(lab, wheel, root) is None


def test_a_file_that_was_overwritten_is_no_longer_the_packages(lab, wheel, outer, root):
    install_deb(lab, root, "libouter1", {f"{MULTIARCH}/libouter.so.1": outer})
    installed, later = root / MULTIARCH / "libouter.so.1", (time.time() + 60,) * 2
    os.utime(installed, later)
    assert purl_in(lab, wheel, root) is not None
    shutil.copy(lab.library("other/libouter.so.1", "int outer(void) { return 7; }"), installed)
    os.utime(installed, later)
    assert purl_in(lab, wheel, root) is None


def test_a_diverted_path_belongs_to_the_package_that_diverted_it(lab, wheel, outer, root):
    name = f"{MULTIARCH}/libouter.so.1"
    install_deb(lab, root, "libouter1", {name: outer})
    sh(need("dpkg-divert"), "--root", root, "--package", "rival", "--rename", "--add", f"/{name}")
    install_deb(lab, root, "rival", {name: outer})
    assert purl_in(lab, wheel, root).startswith("pkg:deb/testos/rival@")


def install_rpm(lab, root, outer, database, mark):
    spec = f"""Name: outer-libs\nEpoch: 3\nVersion: 1.2\nRelease: 4.el9\nSummary: test
License: LGPLv2+\nAutoReqProv: no
%global __os_install_post %{{nil}}\n%global _build_id_links none\n%description\ntest\n%install
install -D {outer} %{{buildroot}}/lib64/libouter.so.1
mkdir -p %{{buildroot}}/usr/share/outer && echo terms > %{{buildroot}}/usr/share/outer/COPYING
%files\n/lib64/libouter.so.1\n{mark} /usr/share/outer/COPYING\n"""
    top = write(lab.folder / "rpm", {"outer.spec": spec})
    sh(need("rpmbuild"), "--define", f"_topdir {top}", "--dbpath", top / "db", "-bb", top / "outer.spec")
    sh(need("rpm"), "--dbpath", root / database, "--install", "--justdb", "--nodeps", *top.glob("RPMS/*/*.rpm"))
    write(root, {"usr/lib64/libouter.so.1": outer, "usr/share/outer/COPYING": "terms\n"})


RPM = "pkg:rpm/testos/outer-libs@1.2-4.el9?arch=x86_64&distro=testos-9.1&epoch=3"


@pytest.mark.parametrize(("database", "mark"), [("var/lib/rpm", "%doc"), ("usr/lib/sysimage/rpm", "%license")])
def test_an_rpm_is_found_in_a_sysroot(lab, wheel, outer, root, database, mark):
    install_rpm(lab, root, outer, database, mark)
    repaired = lab.repair(wheel, "--json", "--sysroot", root)
    assert components(repaired)["libouter.so.1"]["purl"] == RPM
    assert licences(repaired) == {"vendored/outer-libs/COPYING": b"terms\n"}
    lab.assert_found("copyleft", library="libouter.so.1", details=["libouter.so.1: LGPLv2+"])


def snapshot(root):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


@pytest.mark.parametrize("database", ["var/lib/rpm", "usr/lib/sysimage/rpm"])
def test_a_sysroots_rpm_database_is_only_read(lab, wheel, outer, root, database):
    install_rpm(lab, root, outer, database, "%license")
    for name in (".rpm.lock", "rpmdb.sqlite-shm", "rpmdb.sqlite-wal"):
        (root / database / name).unlink(missing_ok=True)
    before = snapshot(root)
    assert purl_in(lab, wheel, root) == RPM
    assert snapshot(root) == before


def test_rpm_creates_no_database_beside_one_of_another_format(lab, wheel, outer, root):
    need("rpm")
    write(root, {"usr/lib64/libouter.so.1": outer, "usr/lib/sysimage/rpm/Packages.db": "RpmP"})
    before = snapshot(root)
    # An rpm that was built with SUSE's format finds this file damaged. Any other lacks the format.
    lab.refuse_with("tool-failed", wheel, "--sysroot", root, file=root / "usr/lib/sysimage/rpm")
    assert snapshot(root) == before


def test_an_rpm_database_is_found_through_the_sysroots_own_symlinks(lab, wheel, outer, root):
    install_rpm(lab, root, outer, "usr/share/rpm", "%license")
    (root / "var/lib/rpm").mkdir(parents=True)
    for file in (root / "usr/share/rpm").iterdir():
        (root / "var/lib/rpm" / file.name).symlink_to(f"/usr/share/rpm/{file.name}")
    assert purl_in(lab, wheel, root) == RPM


@pytest.mark.parametrize("store", ["rpmdb.sqlite", "Packages"])
def test_a_damaged_rpm_database_is_an_error(lab, wheel, outer, root, store):
    need("rpm")
    write(root, {"usr/lib64/libouter.so.1": outer, f"var/lib/rpm/{store}": "damaged " * 1000})
    lab.refuse_with("tool-failed", wheel, "--sysroot", root, file=root / "var/lib/rpm", naming=["cannot open"])


def test_an_rpm_is_found_on_the_machine_itself(lab, wheel, outer, root):
    install_rpm(lab, root, outer, "var/lib/rpm", "%license")
    # This machine, with the package's database and library laid over it.
    shutil.copy(os.path.realpath("/usr/lib64/ld-linux-x86-64.so.2"), root / "usr/lib64/ld-linux-x86-64.so.2")
    mounts = [
        "--dev-bind",
        "/",
        "/",
        "--bind",
        root / "var/lib",
        "/var/lib",
        "--bind",
        root / "usr/lib64",
        "/usr/lib64",
    ]
    sh(need("bwrap"), *mounts, need("wheelfix"), "repair", wheel, "-w", lab.out, "--lib-dir", "/usr/lib64")
    found = PackageURL.from_string(components(next(lab.out.iterdir()))["libouter.so.1"]["purl"])
    assert (found.type, found.name, found.version) == ("rpm", "outer-libs", "1.2-4.el9")
    # rpm's status is not 0 for a file that no package owns, which is no failure.
    stray = lab.wheel(lab.extension("1", lab.library(root / "usr/lib64/libstray.so")), folder="other")
    shutil.rmtree(lab.out)
    sh(need("bwrap"), *mounts, need("wheelfix"), "repair", stray, "-w", lab.out, "--lib-dir", "/usr/lib64")
    assert "purl" not in components(next(lab.out.iterdir()))["libstray.so"]


def test_an_alpine_package_is_found_in_a_sysroot(lab, wheel, outer, root):
    database = (
        "P:decoy\nV:1-r0\nA:x86_64\nF:opt\nR:libouter.so.1\n\n"
        "C:Q1AAAA\nP:libouter\nV:1.2.13-r1\nA:x86_64\nL:Zlib\no:outer\nF:etc\nF:lib\nR:libouter.so.1\na:0:0:755\n\n"
    )
    files = {"lib/apk/db/installed": database, "lib/libouter.so.1": outer, "usr/share/licenses/outer/LICENSE": "terms"}
    repaired = lab.repair(wheel, "--sysroot", write(root, files))
    part = components(repaired)["libouter.so.1"]
    assert part["purl"] == "pkg:apk/testos/libouter@1.2.13-r1?arch=x86_64&distro=testos-9.1"
    assert part["licenses"] == [{"license": {"name": "Zlib"}}]
    assert licences(repaired) == {"vendored/libouter/LICENSE": b"terms"}


def test_a_real_conda_package_is_named_with_its_licence(lab, cached):
    def create(folder):
        sh(sys.executable, PROJECT / "scripts/conda_prefix.py", folder, "--no-deps", "yaml=0.2.5")

    folder = cached("yaml-0.2.5", create) / "lib"
    module = lab.extension("1", folder / "libyaml.so", runpath(folder))
    repaired = lab.repair(lab.wheel(module))
    found = PackageURL.from_string(components(repaired)["libyaml-0.so.2"]["purl"])
    assert (found.type, found.name, found.version, found.qualifiers["channel"]) == (
        "conda",
        "yaml",
        "0.2.5",
        "conda-forge",
    )
    assert [b"Permission is hereby granted" in text for text in licences(repaired).values()] == [True]


def test_damaged_records_do_not_stop_a_repair(lab, wheel, outer, root):
    good = {"name": "outer", "version": "1", "files": ["lib/libouter.so.1"], "channel": f"file://{lab.folder}"}
    records = {"a": '{"files": ["lib/libouter.so.1"', "b": '["lib/libouter.so.1"]', "z": json.dumps(good)}
    write(root, {f"env/conda-meta/{name}.json": text for name, text in records.items()})
    write(root, {"env/lib/libouter.so.1": outer, "usr/lib/libouter.so.1": outer})
    assert components(lab.repair(wheel, "--lib-dir", root / "env/lib"))["libouter.so.1"]["purl"] == "pkg:conda/outer@1"
    junk = ("var/lib/dpkg/status", "lib/apk/db/installed")
    write(root, {**dict.fromkeys(junk, "R:libouter.so.1"), "var/lib/dpkg/info/x.list": "/usr/lib/libouter.so.1\n"})
    assert purl_in(lab, wheel, root) is None


def test_a_damaged_conda_record_that_alone_names_the_library_is_an_error(lab, wheel, outer, root):
    write(root, {"env/conda-meta/a.json": '{"files": ["lib/libouter.so.1"', "env/lib/libouter.so.1": outer})
    lab.refuse_with("system-error", wheel, "--lib-dir", root / "env/lib", file=root / "env/conda-meta/a.json")


def test_a_library_copied_from_a_python_distribution_names_it(lab, wheel, outer):
    files = {"Big_Lib/libouter.so.1": outer, "Big_Lib-1.0.dist-info/licenses/LICENSE": "terms"}
    lab.install(lab.wheel(files, name="Big_Lib", metadata="License-Expression: MIT\n"))
    repaired = lab.repair(wheel, "--lib-dir", lab.platlib / "Big_Lib")
    assert components(repaired)["libouter.so.1"]["purl"] == "pkg:pypi/big-lib@1.0"
    assert licences(repaired) == {"vendored/big-lib/LICENSE": b"terms"}


@pytest.mark.parametrize(
    ("channel", "name"),
    [
        ("conda-forge", "conda-forge"),
        ("https://example.org/conda-forge/linux-64", "conda-forge"),
        ("https://example.org/pkgs/main/linux-64/", "main"),
        ("https://user:secret@example.org/t/secret/ours/label/dev/linux-64", "ours"),
        ("https://example.org/t/secret/linux-64", ""),
        ("file:///home/me/conda-bld/linux-64", ""),
    ],
)
def test_a_conda_channel_is_named_without_paths_or_tokens(channel, name):
    assert _channel(channel, "linux-64") == name


def test_a_purl_is_in_the_reference_librarys_canonical_form():
    qualifiers = {"distro": "a b", "arch": "amd64"}
    expected = PackageURL("deb", "debian", "libstdc++6", "1:2~rc+b1", qualifiers).to_string()
    assert purl("deb", "debian", "libstdc++6", "1:2~rc+b1", **qualifiers, epoch="") == expected


def test_a_file_that_two_packages_list_has_one_owner_whatever_was_looked_up_before(lab, root):
    install_deb(lab, root, "aaaaaa", {"usr/share/both": "text"})
    install_deb(lab, root, "bbbbbb", {"usr/share/own": "text"})
    with open(root / "var/lib/dpkg/info/bbbbbb.list", "a") as listed:
        listed.write("/usr/share/both\n")
    # These keep the guess by the folder's name from reaching either.
    write(root, {f"var/lib/dpkg/info/m{number}.list": "" for number in range(4)})
    both, own = (str(root.resolve() / "usr/share" / name) for name in ("both", "own"))
    fresh, used = Database(Host(root)), Database(Host(root))
    assert used.owners([own])[own].name == "bbbbbb"
    assert fresh.owners([both])[both].name == used.owners([both])[both].name == "aaaaaa"
