"""Which paths are a library's own, and that nothing private ships unasked."""

import os

import pytest

from support.data_libraries import READS, shipped_data, wheel_of, with_data
from support.lab import contents, runpath, sh
from support.packages import install_deb, write

AUTO = ["--include-data", "auto"]
KEY = "-----BEGIN PRIVATE KEY-----\n" + "c2VjcmV0" * 8 + "\n-----END PRIVATE KEY-----\n"


def naming(lab, name, *paths, flags=()):
    strings = "".join(f'const char *path{number} = "{path}";\n' for number, path in enumerate(paths))
    return lab.library(name, strings + READS % "path0", *flags)


def found(lab, wheel, *arguments, **options):
    """The paths that a repair ships or redirects."""
    return sorted(entry["path"] for entry in lab.report("show", wheel, *arguments, **options)["data"])


def test_in_a_private_prefix_a_library_owns_its_data_and_not_its_build(lab):
    own = ["data/grid.bin", "lib/outer", "share/formatted", "share/listed"]
    others = ["", "/bin/tool", "/include/outer", "/lib", "/share", "/share/doc/outer", "/share/locale", "/etc/outer"]
    others += ["/src/outer", "/outer/main.c", "/outer", "/vendor", "/tests/input", "/share/absent", "/share/empty"]
    files = ["data/grid.bin", "lib/outer/a", "share/formatted/1.dat", "share/listed/a", "bin/tool", "include/outer/a"]
    files += ["share/doc/outer/a", "share/locale/a", "etc/outer/a", "src/outer/a", "outer/main.c", "vendor/Makefile"]
    write(lab.build, dict.fromkeys([*files, "tests/input", "share/in-url/a", "share/in-debug-info/a"], ""))
    write(lab.folder, {"elsewhere/a": ""})
    (lab.build / "share/empty").mkdir()
    strings = [f"{lab.build}/{path}" for path in ("data/grid.bin", "lib//outer/", "share/formatted/%d.dat")]
    strings += [f"/usr/absent:{lab.build}/share/listed", f"https://example.org{lab.build}/share/in-url"]
    strings += [lab.folder / "elsewhere", *(f"{lab.build}{path}" for path in others)]
    debug = ["-g", f"-fdebug-prefix-map={os.getcwd()}={lab.build}/share/in-debug-info"]
    wheel = wheel_of(lab, naming(lab, "lib/libouter.so.1", *strings, flags=debug))
    assert found(lab, wheel) == [f"{lab.build}/{path}" for path in own]


def test_in_a_shared_prefix_a_path_must_bear_the_librarys_name(lab):
    root = write(lab.folder / "root", {f"usr/local/share/{name}/a": "" for name in ("outer-1.2", "other")})
    library = naming(lab, "libouter.so.1", "/usr/local/share/outer-1.2", "/usr/local/share/other", "/usr/local/share")
    write(root, {"usr/local/lib/libouter.so.1": library})
    wheel = lab.wheel(lab.extension("outer()", library, runpath("/usr/local/lib")))
    assert found(lab, wheel, "--sysroot", root) == ["/usr/local/share/outer-1.2"]


def test_a_packaged_library_owns_what_its_source_built_or_a_package_put_under_its_name(lab):
    root = lab.folder / "root"
    paths = [
        "/usr/share/words",
        "/usr/lib/outer",
        "/usr/lib/other",
        "/usr/lib/jvm",
        "/usr/lib/dri",
        "/usr/share/unowned",
        "/usr/lib",
    ]
    library = naming(lab, "libouter.so.1", *paths)
    # The helper takes the control file's further fields with the version.
    ours = "1.0-1\nSource: outer (1.0)"
    install_deb(lab, root, "libouter1", {"usr/lib/libouter.so.1": library, "usr/lib/dri/a": ""}, ours)
    install_deb(lab, root, "words", {"usr/share/words/a": ""}, ours)
    theirs = ["usr/lib/outer/a", "usr/lib/other/a", "usr/lib/jvm/a"]
    install_deb(lab, root, "stranger", dict.fromkeys(theirs, ""))
    write(root, {"usr/share/unowned/a": ""})
    wheel = lab.wheel(lab.extension("outer()", library))
    assert found(lab, wheel, "--sysroot", root) == ["/usr/lib/outer", "/usr/share/words"]


def test_another_projects_data_ships_for_a_library_that_the_wheel_links(lab):
    root, inner = lab.folder / "root", naming(lab, "libinner.so.1", "/usr/share/deep")
    outer = naming(lab, "libouter.so.1", "/usr/share/words", "/usr/share/themes", flags=[inner])
    install_deb(lab, root, "libinner1", {"usr/lib/libinner.so.1": inner})
    install_deb(lab, root, "libouter1", {"usr/lib/libouter.so.1": outer})
    install_deb(lab, root, "stranger", {f"usr/share/{name}/a": "" for name in ("words", "themes", "deep")})
    assert found(lab, lab.wheel(lab.extension("outer()", outer)), "--sysroot", root) == ["/usr/share/words"]
    lab.assert_found("data-passed-over", naming=["/usr/share/deep"])


def test_data_in_the_xdg_folders_under_the_name_of_a_needed_library(lab):
    root, speller = lab.folder / "root", lab.library("libspeller.so.1", "void g_get_system_data_dirs(void) {}")
    source = 'char *folders[] = {"speller", "other"}; int outer(void) { return g_get_system_data_dirs(); }'
    outer = lab.library("libouter.so.1", "int g_get_system_data_dirs(void);" + source, speller)
    install_deb(lab, root, "libouter1", {"usr/lib/libouter.so.1": outer, "usr/lib/libspeller.so.1": speller})
    install_deb(lab, root, "words", {"usr/share/speller/a": "", "usr/share/other/a": ""})
    assert found(lab, lab.wheel(lab.extension("outer()", outer)), "--sysroot", root) == ["/usr/share/speller"]


#: A library, a string in it, a file on the machine, and the path that ships or leads to the user's own.
TABLE = [
    ("libproj.so.25", "/usr/share/proj", "usr/share/proj/proj.db", "/usr/share/proj"),
    ("libgdal.so.32", "/usr/share/gdal", "usr/share/gdal/header.dxf", "/usr/share/gdal"),
    ("libmagic.so.1", "/etc/magic:/usr/share/misc/magic", "usr/share/misc/magic.mgc", "/usr/share/misc/magic.mgc"),
    ("libgirepository-1.0.so.1", "/usr/lib", "usr/lib/girepository-1.0/a.typelib", "/usr/lib/girepository-1.0"),
    ("libsasl2.so.3", "/usr/lib64/sasl2", "usr/lib64/sasl2/a.so", "/usr/lib64/sasl2"),
    ("libsasl2.so.2", "/usr/lib/sasl2", "usr/lib/sasl2/berkeley_db.txt", "/usr/lib/sasl2"),
    ("libkrb5.so.3", "/usr/lib/krb5/plugins", "usr/lib/krb5/plugins/preauth/a.so", "/usr/lib/krb5/plugins"),
    ("libmariadb.so.3", "/usr/lib/mariadb/plugin", "usr/lib/mariadb/plugin/a.so", "/usr/lib/mariadb/plugin"),
    ("libodbc.so.2", "/usr/lib/odbc", "usr/lib/odbc/a.so", "/usr/lib/odbc"),
    (
        "libnetcdf.so.19",
        "/usr/local/hdf5/lib/plugin",
        "usr/local/hdf5/lib/plugin/a.so",
        "/usr/local/hdf5/lib/plugin",
    ),
    ("libcrypto.so.3", "/usr/lib/ossl-modules", "usr/lib/ossl-modules/a.so", "/usr/lib/ossl-modules"),
    ("libcrypto.so.3", "/usr/lib/ssl", "usr/lib/ssl/misc/tool", None),
    ("libcrypto.so.3", "/usr/lib/ssl/certs", "a", "/usr/lib/ssl/certs"),
    ("libgnutls.so.30", "/etc/ssl/certs/ca-certificates.crt", "a", "/etc/ssl/certs/ca-certificates.crt"),
    ("libs2n.so.1", "/etc/ssl/cert.pem:/etc/ssl/ca-bundle.pem:/etc/pki/tls/certs/ca-bundle.crt", "a", None),
    ("libva.so.2", "/usr/lib/va", "usr/lib/va/a.so", None),
]


def test_the_table(lab):
    root, plugin, libraries = lab.folder / "root", lab.library("a.so"), []
    for name in dict.fromkeys(row[0] for row in TABLE):
        libraries.append(naming(lab, name, *(string for library, string, _, _ in TABLE if library == name)))
        write(root, {f"usr/lib/{name}": libraries[-1]})
    write(root, {file: plugin if ".so" in file else "" for _, _, file, _ in TABLE})
    wheel = lab.wheel(lab.extension("outer()", *libraries))
    assert found(lab, wheel, "--sysroot", root) == sorted(path for *_, path in TABLE if path)


def test_auto_takes_nothing_private_and_lists_it(lab):
    private = ["outer.conf", "server.key", ".token", ".ssh/known", "private/a", "notes.txt", "service.json", "closed"]
    private += ["client_secret.json", "api-key.txt", "db_password", "outer.conf~", "token.bak", "outer.lic", "Keys/a"]
    private += ["license.dat", "licence.txt", "credentials/prod.json", "shut/customers.db"]
    files = dict.fromkeys(private, "secret") | {"notes.txt": KEY, "service.json": KEY.replace("\n", "\\n")}
    wheel, folder = with_data(lab, files | {"armour": "-----BEGIN PRIVATE KEY-----\0PEM key"})
    (folder / "closed").chmod(0o600)
    (folder / "shut").chmod(0o700)
    write(lab.folder, {"home/diary": "secret", "elsewhere/a": "secret"})
    write(lab.build, {"etc/outer": "secret", "share/tls/site.pem": "secret", "share/public": ""})
    links = {"to-etc": "/etc/passwd", "to-home": lab.folder / "home", "away": lab.folder / "elsewhere"}
    links |= {"to-prefix-etc": "../../etc/outer", "to-key": "../tls/site.pem"}
    for name, target in {**links, "public": "../public"}.items():
        (folder / name).symlink_to(target)
    repaired = lab.repair(wheel, *AUTO, "--json", env={"HOME": lab.folder / "home"})
    assert shipped_data(repaired) == ["armour", "public", "table"]
    assert not any(b"secret" in content for content in contents(repaired).values())
    lab.assert_found("data-passed-over", naming=[folder / name.partition("/")[0] for name in (*private, *links)])


def test_a_file_that_a_library_names_in_a_closed_folder_is_private(lab):
    wheel, folder = with_data(lab, folder="share/outer/v1")
    folder.parent.chmod(0o700)
    lab.refuse_with("private-data", wheel, file=folder, naming=[f"in {folder.parent}, which is closed"])
    assert shipped_data(lab.repair(wheel, "--exclude-data", folder)) == []
    assert lab.answer(lab.repair(wheel, "--include-data", folder)) == "42"


@pytest.mark.parametrize("how", ["auto", "named"])
def test_data_that_was_installed_under_a_strict_umask_ships(lab, how):
    wheel, folder = with_data(lab, {"more/table": ""})
    sh("chmod", "-R", "go=", lab.build)
    assert shipped_data(lab.repair(wheel, "--include-data", folder if how == "named" else "auto")) == ["table"] * 2


def test_a_private_ca_bundle_is_never_swapped_for_the_users_and_ships_when_it_is_named(lab):
    wheel, folder = with_data(lab, {"cacert.pem": "42"})
    bundle = folder / "cacert.pem"
    wheel = wheel_of(lab, naming(lab, "lib/libouter.so.1", bundle, folder))
    for options in ([], AUTO):
        assert "certificates" not in {path["kind"] for path in lab.report("show", wheel, *options)["data"]}
        lab.assert_found("private-data", file=bundle, hint=[f"--include-data {bundle}"])
    assert "private-data" not in lab.codes("show", wheel, "--exclude-data", bundle)
    repaired = lab.repair(wheel, "--include-data", bundle, "--json")
    assert lab.found("private-data") == []
    assert lab.answer(repaired) == "42"


def test_in_a_private_prefix_only_the_public_certificates_lead_to_the_users(lab):
    public = ["/opt/1/ssl/cacert.pem", "/opt/a/ssl/cert.pem", "/opt/a/ssl/certs", "/opt/link/cacert.pem"]
    library = naming(lab, "libouter.so.1", *public, "/opt/b/ssl/certs", "/opt/b/ssl/cert.pem", "/etc/b/cacert.pem")
    record = '{"name": "ca-certificates", "version": "1", "files": ["ssl/cacert.pem"]}'
    files = ["opt/1/ssl/cacert.pem", "etc/ssl/cert.pem", "opt/b/ssl/certs/ours.0", "opt/b/ssl/cert.pem", "opt/link/a"]
    root = write(lab.folder / "root", {"usr/lib/libouter.so.1": library, "opt/1/conda-meta/ca.json": record})
    write(root, dict.fromkeys(files, ""))
    write(root, {"opt/a/ssl/certs/.keep": ""})
    (root / "opt/link/cacert.pem").symlink_to("/etc/ssl/cert.pem")
    entry = lab.report("show", lab.wheel(lab.extension("outer()", library)), "--sysroot", root, *AUTO)
    assert sorted(path["path"] for path in entry["data"]) == public


def test_a_hard_link_into_etc_is_private(lab):
    library = naming(lab, "libouter.so.1", "/usr/share/outer")
    root = write(lab.folder / "root", {"usr/lib/libouter.so.1": library, "usr/share/outer/a": "", "etc/shadow": "x"})
    os.link(root / "etc/shadow", root / "usr/share/outer/b")
    assert shipped_data(lab.repair(lab.wheel(lab.extension("outer()", library)), "--sysroot", root, *AUTO)) == ["a"]


@pytest.mark.parametrize(("prefix", "ships"), [("", False), (".local/", False), (".envs/outer/", True)])
def test_in_a_home_folder_only_a_prefix_of_its_own_counts(lab, prefix, ships):
    wheel, folder = with_data(lab, library=f"{prefix}lib/libouter.so.1", folder=f"{prefix}share/outer")
    assert found(lab, wheel, env={"HOME": lab.build}) == [str(folder)] * ships
    assert bool(lab.found("private-data", severity="error")) != ships


def test_a_named_folder_ships_without_its_secrets_until_they_are_named_too(lab):
    certificate = KEY.replace("PRIVATE KEY", "CERTIFICATE")
    secrets = {"test.pem": KEY, "notes": KEY, "closed": "", "credentials/prod.json": "", "license.dat": ""}
    wheel, folder = with_data(lab, {"outer.conf": "", "ca.pem": certificate, **secrets})
    (folder / "closed").chmod(0o600)
    (folder / "users").symlink_to("/etc/passwd")
    (folder / "alias").symlink_to("license.dat")
    private = [folder / name for name in (*secrets, "users", "alias")]
    assert shipped_data(lab.repair(wheel, "--include-data", folder, "--json")) == ["ca.pem", "outer.conf", "table"]
    lab.assert_found("private-data", naming=private, severity="warning")
    for cure, files in (("--exclude-data", 3), ("--include-data", 10)):
        repaired = lab.repair(wheel, "--include-data", folder, *(f"{cure}={path}" for path in private), "--json")
        assert (len(shipped_data(repaired)), lab.found("private-data")) == (files, [])
    lab.refuse_with(
        "cannot-ship-data", wheel, "--include-data", write(lab.build / "keys", {"a": KEY}), naming=["keys/a"]
    )


def test_a_file_that_auto_passes_over_ships_when_it_is_named(lab):
    wheel, folder = with_data(lab, {"outer.ini": "", "site.ini": ""})
    assert shipped_data(lab.repair(wheel, *AUTO, "--include-data", folder / "outer.ini")) == ["outer.ini", "table"]


def test_secrets_in_a_named_folder_are_known_by_their_names_too(lab):
    wheel, folder = with_data(lab, {".git/config": "", "store.p12": "", ".gitkeep": ""})
    lab.report("show", wheel, "--include-data", folder)
    warning = lab.assert_found("private-data", naming=[folder / ".git/config", folder / "store.p12"])
    assert ".gitkeep" not in warning["message"]
