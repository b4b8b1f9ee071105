"""Fetching and caching sysroots from a local conda mirror. `check --oldest` needs only glibc from it."""

import asyncio
import functools
import hashlib
import http.server
import io
import json
import subprocess
import tarfile
import threading
import time

import pytest

import wheelfix
from wheelfix._roots.conda import Channel

from support.lab import CP, WHEELFIX, assert_found, environment

PACKAGE = "sysroot_linux-64-2.17-0.tar.bz2"


@pytest.fixture
def wheel(lab):
    return lab.wheel(lab.extension("42"), tag=f"{CP}-{CP}-manylinux_2_17_x86_64")


@pytest.fixture
def mirror(lab, old_root):
    """A channel whose one package has the loader and libc of a real glibc 2.17."""
    top = "x86_64-conda-linux-gnu/sysroot"
    names = ("ld-linux-x86-64.so.2", "libc.so.6")
    files = {f"{top}/lib64/{name}": (old_root("2.17") / "lib64" / name).read_bytes() for name in names}
    files[f"{top}/usr/lib64/gconv/gconv-modules"] = b""
    record = {"name": "sysroot_linux-64", "version": "2.17", "build": "0", "build_number": 0, "subdir": "noarch"}
    files |= {"info/files": "\n".join(files).encode(), "info/index.json": json.dumps(record).encode()}
    folder = lab.folder / "mirror/noarch"
    folder.mkdir(parents=True)
    with tarfile.open(folder / PACKAGE, "w:bz2", compresslevel=1) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    data = (folder / PACKAGE).read_bytes()
    record |= {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data), "depends": []}
    (folder / "repodata.json").write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": {PACKAGE: record}}))
    return folder.parent


@pytest.fixture
def server(mirror):
    """Serves the mirror. `requests` lists what was asked for, and a path that ends in `stalls` gets no answer."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if server.stalls and self.path.endswith(server.stalls):
                closing.wait()
                return None
            return super().send_head()

        def log_request(self, *_):
            server.requests.append(f"{self.command} {self.path}")

        def log_error(self, *_):
            pass

    closing = threading.Event()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=mirror)) as server:
        server.requests, server.stalls, server.url = [], None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        closing.set()
        server.shutdown()


def check(lab, wheel, mirror):
    cache = {"WHEELFIX_CACHE": lab.folder / "cache"}
    return lab.report("check", wheel, "--load", "--oldest", "--conda-mirror", mirror, env=cache)


def test_one_command_proves_a_tag_or_disproves_it(lab, wheel):
    assert lab.report("check", wheel, "--oldest")["loaded"]
    lab.assert_found("loaded-by", naming=["glibc 2.17"], remedy=None)
    lab.report(
        "check", lab.wheel(lab.referring_to("getentropy", "-nostdlib"), tag=wheel.stem[8:]), "--load", "--oldest"
    )
    lab.assert_found("undefined-symbol", symbols=["getentropy"])
    lab.misuse("check", wheel, "--oldest", "--sysroot", "/", naming=["--oldest", "--sysroot"])


def test_two_runs_at_once_fetch_once_and_a_later_one_not_at_all(lab, wheel, server):
    env = environment({"WHEELFIX_CACHE": lab.folder / "cache", "WHEELFIX_CONDA_MIRROR": server.url})
    runs = [subprocess.Popen([*WHEELFIX, "check", "-q", "--oldest", wheel], env=env) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert server.requests.count(f"GET /noarch/{PACKAGE}") == 1
    server.requests.clear()
    assert check(lab, wheel, server.url)["loaded"] and server.requests == []


@pytest.mark.parametrize("served", [True, False])
def test_a_package_that_differs_from_its_digest_is_refused_and_not_kept(lab, wheel, mirror, server, served):
    place, index = server.url if served else mirror, mirror / "noarch/repodata.json"
    package = mirror / "noarch" / PACKAGE
    sound = package.read_bytes()
    with tarfile.open(fileobj=io.BytesIO(sound)) as old, tarfile.open(package, "w:bz2", compresslevel=2) as new:
        for member in old:
            new.addfile(member, old.extractfile(member))
    assert index.exists() and check(lab, wheel, place)["status"] == "failed"
    lab.assert_found("download-failed")
    assert [path.suffix for path in (lab.folder / "cache").glob("roots-*/*")] == [".lock"]
    package.write_bytes(sound)
    assert check(lab, wheel, place)["loaded"]


def test_no_thread_of_rattlers_is_left_in_python_to_crash_the_exit(lab, mirror, monkeypatch):
    wake, entered, left = asyncio.SelectorEventLoop._write_to_self, [], []

    def wake_and_linger(loop):
        is_rattlers = threading.get_ident() != caller
        entered.extend([loop] * is_rattlers)
        wake(loop)
        if is_rattlers:
            time.sleep(0.3)
            left.append(loop)

    caller = threading.get_ident()
    monkeypatch.setattr(asyncio.SelectorEventLoop, "_write_to_self", wake_and_linger)
    assert Channel(str(lab.folder / "cache"), str(mirror)).solve(["sysroot_linux-64"], "x86_64", "2.17")
    assert left == entered != []


def test_a_package_without_a_digest_is_refused(lab, wheel, mirror):
    index = mirror / "noarch/repodata.json"
    index.write_text(index.read_text().replace("sha256", "unknown"))
    check(lab, wheel, mirror)
    lab.assert_found("download-failed", naming=[PACKAGE])


def test_a_wrong_mirror_is_named_without_its_password(lab, wheel, mirror, server):
    check(lab, wheel, server.url.replace("://", "://user:hunter2@") + "/t/hunter2/absent")
    lab.assert_found("download-failed", naming=["/absent"])
    assert "hunter2" not in lab.said
    check(lab, lab.wheel(lab.extension("42"), tag=f"{CP}-{CP}-manylinux_2_28_x86_64"), mirror)
    lab.assert_found("no-root", naming=["2.28"])
    cache = {"WHEELFIX_CACHE": lab.folder / "cache"}
    lab.misuse("check", wheel, "--oldest", "--conda-mirror", "./absent", naming=["absent"], env=cache)


def test_what_a_killed_run_left_is_built_again(lab, wheel, mirror):
    assert check(lab, wheel, mirror)["loaded"]
    (record,) = (lab.folder / "cache").glob("roots-*/*/contents.json")
    record.write_text("{")
    (record.parent.with_name(f"{record.parent.name}.draft") / "files/lib64").mkdir(parents=True)
    assert check(lab, wheel, mirror)["loaded"]
    assert not list((lab.folder / "cache").glob("roots-*/*.draft"))


def test_a_damaged_root_is_fetched_again_or_else_named(lab, wheel, mirror):
    assert check(lab, wheel, mirror)["loaded"]
    (libc,) = (lab.folder / "cache").glob("roots-*/*/files/lib64/libc.so.6")
    sound, extra = libc.read_bytes(), libc.with_name("libextra.so")
    for damage in (libc.unlink, lambda: libc.write_bytes(bytes(len(sound))), extra.touch):
        damage()
        assert check(lab, wheel, mirror)["status"] == "passed"
        lab.assert_found("damaged-cache", naming=[lab.folder / "cache"])
        assert libc.read_bytes() == sound and not extra.exists()
    # A cache that is restored from an archive has new times, and is sound.
    libc.touch()
    (mirror / "noarch" / PACKAGE).unlink()
    assert check(lab, wheel, mirror)["loaded"] and not lab.found("damaged-cache")
    libc.unlink()
    check(lab, wheel, mirror)
    lab.assert_found("download-failed", naming=[libc.parents[2], "libc.so.6 is missing"])


@pytest.mark.parametrize("stalls", [(".json", ".zst", ".bz2"), PACKAGE], ids=["index", "package"])
def test_a_mirror_that_never_answers_is_given_up(lab, wheel, server, stalls, monkeypatch):
    monkeypatch.setattr("wheelfix._roots.conda._STALL_SECONDS", 2)
    monkeypatch.setenv("WHEELFIX_CACHE", str(lab.folder / "cache"))
    server.stalls = stalls
    findings = wheelfix.check(wheel, oldest=True, conda_mirror=server.url).findings
    assert_found(findings, "download-failed", naming=[server.url, "has sent nothing"])


def test_a_cache_that_cannot_be_made_names_its_variable(lab, wheel, mirror):
    (lab.folder / "cache").write_text("")
    check(lab, wheel, mirror)
    lab.assert_found("system-error", hint=["WHEELFIX_CACHE"])
