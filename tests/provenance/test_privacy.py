"""Nothing private ships as a licence, real licences do, and the report tells of both."""

import base64
import gzip
import os
import re
import subprocess
from pathlib import Path

import pytest

from wheelfix._loader.host import Host
from wheelfix._provenance.licences import LicenceReader
from wheelfix._provenance.package import Package
from wheelfix._provenance.privacy import LibraryInstallation, Privacy
from wheelfix._provenance.secrets import private_by_content, secret_by_content, secret_by_name
from wheelfix._provenance.wording import reads_as_a_licence

from support.data_libraries import shipped_data, with_data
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
    assert privacy.by_location("/dev/shm/outer/LICENSE", installation.prefix) is None
    assert privacy.by_location("/dev/shm/other/LICENSE", installation.prefix) == "under /dev"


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
        b"The author disclaims copyright to this source code.",
        b"As long as you retain this notice you can do whatever you want with this stuff.",
        b"Copyright Jane Doe 2019-2024",
        b"(MIT OR Apache-2.0)\n",
        b"Outer\n=====\nThis product contains code by Jane Doe, from https://example.org/9f8a7b6c5d4e3f2a.",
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
    forms["encrypted"] = ["pkcs8", "-topk8", "-passout", "pass:x", "-outform", "DER"]
    forms["pkcs12"] = ["pkcs12", "-export", "-nocerts", "-passout", "pass:"]
    for form, arguments in forms.items():
        sh(openssl, *arguments, "-in", key, "-out", tmp_path / form)
    found = {form: (tmp_path / form).read_bytes() for form in forms}
    for form in ("pem", "public"):
        pem = found[form]
        found |= {f"{form} {codec}": pem.decode().encode(codec) for codec in ("utf-16", "utf-16-le", "utf-16-be")}
        found |= {f"{form} gzip": gzip.compress(pem), f"{form} base64": b"key: " + base64.encodebytes(pem)}
        for newline in (b"\n# ", b'\\n"\n"', b"&#10;", b"\nVersion: GnuPG v2\n\n"):
            found[f"{form} {newline}"] = pem.replace(b"/", b"\\/").replace(b"\n", newline)
    shipped = [form for form, content in found.items() if not secret_by_content("table", content)]
    assert shipped == [form for form in found if form.startswith("public")]


@pytest.mark.parametrize(
    ("name", "text", "is_private"),
    [
        *((name, "", True) for name in ("credentials.csv", "secrets.prod.yaml", "client_secret_123.json", "prod.env")),
        *((name, "", True) for name in ("id_rsa_deploy", "license.dat.1", "server.key.gz", "keys/prod.bin", "token")),
        *((name, "1234", True) for name in ("solver.license", "licenses/node1.dat", "private/customers.db")),
        ("license_2024.txt", "Serial number: 4F2A-99C1", True),
        ("slack_token.txt", "9f8a7b6c5d4e3f2a1b0c", True),
        ("db.json", '{"password":"hunter22"}', True),
        ("db", "DB_PASSWORD=hunter22\n", True),
        ("jwk.json", '{"kty":"RSA","d":"c2VjcmV0"}', True),
        ("ssh2", KEY.replace("-----BEGIN PRIVATE KEY-----", "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----"), True),
        *((name, "a", False) for name in ("bos_token.json", "drop-shadow.xml", "en.key.png", "private/qobject_p.h")),
        *((name, "a", False) for name in ("Secret-1.typelib", "sha256_password.so.3", "license_plates.xml")),
        ("LICENSE", "MIT\n", False),
        ("icon.svg.license", "SPDX-License-Identifier: MIT", False),
        ("de.json", '{"password": "Passwort", "length": 8}', False),
    ],
)
def test_data_is_private_by_its_name_and_content(name, text, is_private):
    assert bool(secret_by_name(name) or private_by_content(name, text.encode())) == is_private


def test_a_copyright_header_does_not_make_a_key_file_a_licence(lab):
    bodies = {
        "license.txt": "HostID=00aa11bb22cc\nSignature=9f8a7b6c5d4e3f2a",
        "licenses/letters": "License key: ABCD-EFGH-JKLM",
        "licenses/next-line": "Your license key is\n\n  4F2A-99C1-77B0",
        "licenses/flex": "FEATURE solver acme 9.1 permanent 1 ABCDEF123456",
        "licenses/fields": "TYPE=NODE\nSEATS=five",
        "licenses/blob": "9f8a7b6c5d4e3f2a1b0c",
        "licenses/server": "Ask https://bob:pass@licences.example/",
        "licenses/keygen.py": "print(1)",
        "licenses/customers.csv": "Acme,license agreement",
    }
    files = {name: f"# Copyright (c) 2024 Acme Inc. All rights reserved.\n{body}\n" for name, body in bodies.items()}
    wheel, prefix = sdk(lab, {"LICENSE": TERMS, **files})
    (prefix / "LICENSE.u16").write_bytes((TERMS + KEY).encode("utf-16"))
    assert names(lab.repair(wheel, "--json")) == ["LICENSE"]
    assert len(lab.assert_found("licence-passed-over")["details"]) == len(files) + 1


@pytest.mark.parametrize("closed", ["lib/libouter.so.1", "lib"])
def test_one_closed_file_or_folder_is_no_sign_of_a_strict_umask(lab, closed):
    wheel, folder = with_data(lab, {"customers.db": ""})
    write(lab.build, {"LICENSE": TERMS, "license.txt": f"{TERMS}for us alone"})
    sh("chmod", "go=", closed, "license.txt", folder / "customers.db", cwd=lab.build)
    repaired = lab.repair(wheel, "--include-data", "auto")
    assert shipped_data(repaired) == ["table"]
    assert "LICENSE" in names(repaired) and "license.txt" not in names(repaired)


def test_a_closed_file_stays_behind_in_a_named_folder_from_mktemp(lab):
    wheel, folder = with_data(lab, {"customers.db": ""})
    sh("chmod", "go=", folder, folder / "customers.db")
    assert shipped_data(lab.repair(wheel, "--include-data", folder)) == ["table"]


def test_a_symlink_to_a_licence_may_leave_the_prefix_within_a_closed_build_folder(lab):
    wheel, prefix = sdk(lab, {"../src/COPYING": TERMS, "../vault/deal": f"{TERMS}for us alone"})
    (prefix / "LICENSE").symlink_to("../src/COPYING")
    (prefix / "NOTICE").symlink_to("../vault/deal")
    sh("chmod", "go=", lab.build, lab.build / "vault")
    assert names(lab.repair(wheel)) == ["COPYING"]


def test_the_downloads_folder_is_no_prefix(lab):
    library = lab.library("home/Downloads/libouter.so.1")
    write(library.parent, {"license-outer.txt": TERMS, "LICENSE": TERMS})
    wheel = lab.wheel(lab.extension("1", library, runpath(library.parent)))
    assert names(lab.repair(wheel, env={"HOME": lab.build / "home"})) == []


@pytest.mark.parametrize(("call", "path", "status"), [("%%stat", "LICENSE", 1), ("openat", "", 0)])
def test_permission_denied_drops_no_licence_in_silence(lab, call, path, status):
    wheel, prefix = sdk(lab, {"LICENSE": TERMS})
    fault = [need("strace"), "-f", "-o", os.devnull, "-P", prefix / path, "-e", f"inject={call}:error=EACCES"]
    command = [*fault, *WHEELFIX, "repair", wheel, "-w", lab.out]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    said = f"{prefix / path}: Permission denied" if status else f"{prefix}, which is a folder that this user may not"
    assert (done.returncode, said in done.stdout + done.stderr) == (status, True)


def test_every_copyright_file_of_this_machine_may_ship():
    need("dpkg")
    texts = sorted({os.path.realpath(path) for path in Path("/usr/share/doc").glob("lib*/copyright") if path.exists()})
    package, host = Package("all", "1", "pkg:deb/all", texts=tuple(texts)), Host()
    found = LicenceReader(host, Privacy(host, os.environ)).read(package, os.path.realpath("/bin/sh"))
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
    for command in (["repair"], ["repair", "--dry-run"]):
        lab.run(*command, wheel, "-v", *options)
        lab.assert_said(*(f"{name} from {source}" for name, source in added.items()))
    # A hash in a name covers the redirector, which `show` does not compile.
    lab.run("show", wheel, "-v", *options)
    lab.assert_said(*(f"{re.split('-[0-9a-f]{12}', name)[-1]} from {source}" for name, source in added.items()))
