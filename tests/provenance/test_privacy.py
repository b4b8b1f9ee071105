"""Nothing private ships as a licence, real licences do, and the report tells of both."""

import os
import subprocess
from pathlib import Path

import pytest

from wheelfix._loader.host import Host
from wheelfix._provenance.licences import read_licence_texts
from wheelfix._provenance.package import Package
from wheelfix._provenance.privacy import LibraryInstallation, Privacy, secret_by_content
from wheelfix._provenance.wording import reads_as_a_licence

from support.data_libraries import with_data
from support.lab import INFO, WHEELFIX, contents, environment, need, runpath, sh
from support.packages import TERMS, install_deb, licences, write

KEY = "-----BEGIN PRIVATE KEY-----\n" + "c2VjcmV0" * 8 + "\n-----END PRIVATE KEY-----\n"


def sdk(lab, files, prefix="outer-9.1"):
    """A wheel that needs an unpackaged library, and that library's prefix, which holds these files."""
    outer = lab.library(f"{prefix}/lib/libouter.so.1")
    return lab.wheel(lab.extension("1", outer, runpath(outer.parent))), write(lab.build / prefix, files)


def names(wheel):
    return sorted(name.rpartition("/")[2] for name in licences(wheel))


def test_files_that_are_only_named_like_licences_are_held_back_each_with_its_reason(lab):
    held = {
        "license.key": (TERMS, "a licence key"),
        "LICENSE.signed": (TERMS + KEY, "a key or a secret"),
        "license.txt": (f"{TERMS}Serial number: 4F2A-99C1\n", "a licence key"),
        "licenses/server": (f"# {TERMS}FEATURE outer acme 9.1 permanent \\\n SIGN=0A1B\n", "a licence key"),
        "licensing/customers.csv": ("name,license\nAcme,site\n", "not worded as a licence"),
        "Notice_2024.pdf": (f"%PDF-1.4\n{TERMS}", "not a text file"),
        "LICENSE.draft": (TERMS, "closed to other users"),
        "licenses/shut/contract": (TERMS, f"in {lab.build}/outer-9.1/licenses/shut, which is closed to other users"),
        "licenses/.old/contract": (TERMS, "hidden"),
        "licenses/huge": (TERMS * 120_000, "larger than 8.4 MB"),
    }
    wheel, prefix = sdk(lab, {"LICENSE": TERMS, **{name: text for name, (text, _) in held.items()}})
    (prefix / "LICENSE.draft").chmod(0o640)
    (prefix / "licenses/shut").chmod(0o700)
    home = write(lab.folder / "home", {"contract": f"{TERMS}for us alone"})
    (prefix / "COPYING").symlink_to(home / "contract")
    assert names(lab.repair(wheel, "--json", env={"HOME": home})) == ["LICENSE"]
    reasons = [f"{prefix / name} is {reason}" for name, (_, reason) in held.items()]
    assert set(lab.assert_found("licence-passed-over")["details"]) == {*reasons, f"{home}/contract is in a home folder"}


def test_a_licence_key_does_not_hide_the_licence_further_up(lab):
    wheel, _ = sdk(lab, {"share/outer/license.dat": "1", "lib/license.key": "2", "EULA.txt": TERMS})
    assert names(lab.repair(wheel)) == ["EULA.txt"]


@pytest.mark.parametrize("prefix", ["home", "home/.local"])
def test_in_a_home_folder_only_a_licence_under_the_librarys_name_ships(lab, prefix):
    wheel, folder = sdk(lab, {"LICENSE": f"{TERMS}of something else"}, prefix)
    assert names(lab.repair(wheel, env={"HOME": lab.build / "home"})) == []
    write(folder, {"share/doc/outer/COPYING": TERMS})
    assert names(lab.repair(wheel, env={"HOME": lab.build / "home"})) == ["COPYING"]


@pytest.mark.parametrize("closed", [["home"], ["home/.cache/outer-9.1"], ["-R", "home"]], ids=" ".join)
def test_licences_ship_from_a_build_that_only_its_owner_can_read(lab, closed):
    files = ["EULA.txt", "NOTICE", "ThirdPartyNotices.txt", "licenses/ssl/LICENSE"]
    wheel, _ = sdk(lab, {name: TERMS + name for name in files}, "home/.cache/outer-9.1")
    sh("chmod", "go=", *closed, cwd=lab.build)
    repaired = lab.repair(wheel, "--json", env={"HOME": lab.build / "home"})
    assert (names(repaired), lab.found("licence-passed-over")) == (["EULA.txt", "LICENSE", *files[1:3]], [])


def test_a_build_in_shared_memory_is_no_part_of_the_machine():
    privacy, installation = Privacy(Host(), {}), LibraryInstallation("/dev/shm/outer")
    assert privacy.by_place("/dev/shm/outer/LICENSE", installation.prefix) is None
    assert privacy.by_place("/dev/shm/other/LICENSE", installation.prefix) == "under /dev"


def test_a_packages_licence_that_leads_to_a_private_file_is_held_back(lab):
    root, outer = write(lab.folder / "root", {"etc/contract": TERMS}), lab.library("libouter.so.1")
    install_deb(lab, root, "libouter1", {"usr/lib/libouter.so.1": outer, "usr/share/doc/libouter1/README": ""})
    (root / "usr/share/doc/libouter1/copyright").symlink_to("/etc/contract")
    assert names(lab.repair(lab.wheel(lab.extension("1", outer)), "--sysroot", root, "--json")) == []
    lab.assert_found("licence-passed-over", file=root / "etc/contract")


@pytest.mark.parametrize(
    "text",
    [
        "END USER LICENSE AGREEMENT\r\nSerial number: ________".encode("utf-16"),
        "© 1998 Société Générale".encode("latin-1"),
        b"<html><p>All <b>rights</b>&nbsp;reserved</p>",
        b"/* This program is distributed\n * WITHOUT ANY\n * WARRANTY */\0",
        b"This product includes software developed at the Apache Software Foundation",
        b"Endbenutzer-Lizenzvertrag",
    ],
)
def test_a_licence_is_known_in_any_encoding_or_markup(text):
    assert reads_as_a_licence(text)
    assert secret_by_content("LICENSE", text, is_licence=True) is None


@pytest.mark.parametrize("algorithm", [["RSA"], ["EC", "-pkeyopt", "ec_paramgen_curve:P-256"], ["ED25519"]])
def test_real_private_keys_are_known_by_their_content_and_public_ones_are_not(tmp_path, algorithm):
    openssl, key = need("openssl"), tmp_path / "key"
    sh(openssl, "genpkey", "-algorithm", *algorithm, "-out", key)
    forms = {"pem": ["pkey"], "der": ["pkey", "-outform", "DER"], "public": ["pkey", "-pubout"]}
    forms["pkcs8"] = ["pkcs8", "-topk8", "-nocrypt", "-outform", "DER"]
    for form, arguments in forms.items():
        sh(openssl, *arguments, "-in", key, "-out", tmp_path / form)
    assert [form for form in forms if not secret_by_content("table", (tmp_path / form).read_bytes())] == ["public"]


def test_every_copyright_file_of_this_machine_may_ship():
    need("dpkg")
    texts = sorted({os.path.realpath(path) for path in Path("/usr/share/doc").glob("lib*/copyright") if path.exists()})
    package, host = Package("all", "1", "pkg:deb/all", texts=tuple(texts)), Host()
    found = read_licence_texts(package, os.path.realpath("/bin/sh"), host, Privacy(host, os.environ))
    assert ([text.source for text in found.own], found.passed_over) == (texts, ())


@pytest.mark.parametrize(("call", "path"), [("openat", "LICENSE"), ("read", "LICENSE"), ("openat", "share/outer")])
def test_a_failed_read_of_a_licence_or_of_data_is_an_error(lab, call, path):
    wheel, _ = with_data(lab)
    write(lab.build, {"LICENSE": TERMS})
    fault = [need("strace"), "-f", "-o", os.devnull, "-P", lab.build / path, "-e", f"inject={call}:error=EIO"]
    command = [*fault, *WHEELFIX, "repair", wheel, "-w", lab.out]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert done.returncode == 1
    assert f"{lab.build / path}: Input/output error" in done.stderr


def test_every_added_file_is_listed_with_its_source(lab):
    wheel, folder = with_data(lab)
    write(lab.build, {"LICENSE": TERMS})
    options = ["--include-data", "auto"]
    entry = lab.report("repair", wheel, "-w", lab.out, *options)
    added = {file["name"]: file["source"] for file in entry["added"]}
    assert added.keys() == contents(entry["output"]).keys() - contents(wheel).keys()
    assert added[f"{INFO}/licenses/vendored/outer/LICENSE"] == str(lab.build / "LICENSE")
    assert {str(folder / "table"), str(lab.build / "lib/libouter.so.1"), "wheelfix"} < set(added.values())
    for command in (["repair"], ["repair", "--dry-run"], ["show"]):
        lab.run(*command, wheel, "-v", *options)
        lab.assert_said(*(f"{name} from {source}" for name, source in added.items()))
