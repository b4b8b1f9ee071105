"""Create a virtual environment for a Python that need not run on this machine, and install a wheel into it.

pip or uv resolves the requirements on this machine, so the user's index settings, credentials and certificates apply.
"""

import configparser
import os
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import canonicalize_name

from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError
from wheelfix._model.findings import error
from wheelfix._platforms.libc import GLIBC
from wheelfix._platforms.tags import Tag
from wheelfix._roots.catalog import GLIBC_MINORS
from wheelfix._runtime.paths import files_under, read_if_present
from wheelfix._runtime.process import execute, which
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import writing
from wheelfix._wheel.names import parse_name
from wheelfix._wheel.places import Place

#: What import_hook.py is installed as. `warnings` takes a file with these two words in its name for part of the import
#: system, so a module's DeprecationWarning still points at the line that imports it.
_HOOK = "_wheelfix_importlib_bootstrap"
#: pip chooses wheels by --python-version, but evaluates markers with its own `platform` module, so that is patched.
_PIP = """
import platform, runpy, sys
version, machine = sys.argv.pop(1), sys.argv.pop(1)
platform.python_version = lambda: version
platform.python_version_tuple = lambda: tuple(version.split("."))
platform.machine = lambda: machine
if sys.path[0] == "":
    del sys.path[0]
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
#: uv has no option for a free-threaded Python, nor for most glibc releases. It asks the interpreter, with `-c PROGRAM`.
_UV_PYTHON = """
import os, platform, sys, sysconfig
free_threaded, glibc, machine = sys.argv[1:4]
sysconfig.get_config_vars()["Py_GIL_DISABLED"] = int(free_threaded)
sysconfig.get_platform = lambda: "linux-" + machine
platform.machine = lambda: machine
os.confstr = lambda name: glibc
exec(sys.argv[-1])
"""
_UV_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_REMEDY = "a requirement needs a wheel that this system takes; --test-requires accepts the path of one"


class VirtualEnvironment:
    """A virtual environment in `folder`, which is mounted at `seen_at` when its programs run.

    `python_name` is what the interpreter's folder under lib/ is called, such as python3.11 or python3.13t.
    """

    def __init__(self, folder: Path, seen_at: str, python_name: str) -> None:
        self.folder, self._seen_at, self._python_name = folder, seen_at, python_name
        self.site_packages = folder / "lib" / python_name / "site-packages"
        #: The interpreter's path under `seen_at`.
        self.python = f"{seen_at}/bin/python"

    def path_of(self, place: Place) -> str:
        """Return the path, under `seen_at`, of an installed wheel's member."""
        return self._seen_at + place.in_venv(self._python_name)

    def create(self, base: str, emulator: Sequence[str] = (), shell: str = "/bin/sh") -> None:
        """Create the environment for the interpreter at `base`, which runs under the qemu command `emulator` if any."""
        programs = self.folder / "bin"
        with writing(os.fspath(self.folder)):
            self.site_packages.mkdir(parents=True)
            programs.mkdir()
            (self.folder / "lib64").symlink_to("lib")
            settings = f"home = {os.path.dirname(base)}\ninclude-system-site-packages = false\n"
            (self.folder / "pyvenv.cfg").write_text(settings, encoding="utf-8")
            if emulator:
                # -0 makes this script sys.executable, so a Python that the test starts is emulated too.
                start = shlex.join([*emulator, "-0", self.python, base])
                (programs / "python").write_text(f'#!{shell}\nexec {start} "$@"\n', encoding="utf-8")
                (programs / "python").chmod(0o755)
            else:
                (programs / "python").symlink_to(base)
            for name in ("python3", self._python_name):
                (programs / name).symlink_to("python")

    def install(self, wheel: Path, check: Callable[[], None]) -> None:
        """Install one wheel, without its requirements."""
        # `installer` comes with the optional `test` extra.
        import installer
        from installer.destinations import SchemeDictionaryDestination
        from installer.exceptions import InstallerError
        from installer.sources import WheelFile
        from installer.utils import parse_wheel_filename

        check()
        headers = self.folder / "include/site" / self._python_name / parse_wheel_filename(wheel.name).distribution
        folders = {"purelib": self.site_packages, "platlib": self.site_packages, "headers": headers}
        folders |= {"scripts": self.folder / "bin", "data": self.folder}
        scheme = {name: os.fspath(folder) for name, folder in folders.items()}
        destination = SchemeDictionaryDestination(scheme, self.python, "posix", overwrite_existing=True)
        try:
            with writing(os.fspath(self.folder)), warnings.catch_warnings(), WheelFile.open(wheel) as source:
                # It warns of each __pycache__ that it skips.
                warnings.simplefilter("ignore", RuntimeWarning)
                installer.install(source, destination, {})
        except (InstallerError, BadZipFile, ValueError, KeyError, AssertionError, configparser.Error) as cause:
            message = f"{wheel.name} cannot be installed: {cause!r}"
            raise RefusedError(error(Code.INSTALL_FAILED, message, remedy="`wheelfix check` may say why")) from cause

    def prefer_installed(self, names: Sequence[str], code: Sequence[Place] = (), project: str | None = None) -> None:
        """Have these top-level modules come from this environment, though `project` has their source.

        The wheel's files in `code` cannot import the project's modules either. It is the current folder by default.
        """
        hook = Path(__file__).with_name("import_hook.py").read_text(encoding="utf-8")
        arguments = (list(names), list(map(self.path_of, code)), project or os.getcwd())
        with writing(os.fspath(self.site_packages)):
            (self.site_packages / f"{_HOOK}.py").write_text(f"{hook}\n\ninstall{arguments!a}\n", encoding="utf-8")
            (self.site_packages / f"{_HOOK}.pth").write_text(f"import {_HOOK}\n")


class InstallTarget(NamedTuple):
    """The system to install for."""

    #: The newest platform tag that it accepts.
    tag: Tag
    abi: str
    #: As in 3.11.9.
    python_version: str

    @property
    def platforms(self) -> list[str]:
        tags = [self.tag._replace(minor=minor) for minor in range(self.tag.minor, -1, -1)]
        return [*(spelling for tag in tags for spelling in tag.spellings), f"linux_{self.tag.arch}"]

    def takes(self, filename: str) -> bool:
        """Tell whether an installer on that system would accept a wheel of this file name."""
        version = tuple(map(int, self.python_version.split(".")[:2]))
        accepted = [
            *cpython_tags(version, [self.abi], self.platforms),
            *compatible_tags(version, f"cp3{version[1]}", self.platforms),
        ]
        return not set(map(str, accepted)).isdisjoint(parse_name(filename)[0].tags)


def install_with_requirements(
    wheel: Path,
    requirements: Sequence[str],
    environment: VirtualEnvironment,
    destination: InstallTarget,
    runtime: Runtime,
    siblings: Sequence[Path] = (),
) -> None:
    """Install the wheel, its dependencies and `requirements`. A wheel in `siblings` is preferred to the index's."""
    _refuse_sources(requirements, wheel)
    work = Path(runtime.scratch.path())
    # To an installer, two paths for one distribution are a conflict, even where they lead to one file.
    own = canonicalize_name(parse_name(wheel.name)[0].distribution)
    # So a requirement that is a path to the wheel under test becomes its name, with the extras.
    requirements = [
        re.sub(r".*\.whl[^\[;]*", own, text) if _distribution_in(text) == own else text for text in requirements
    ]
    pins = {_distribution_in(path.name): path for path in siblings if destination.takes(path.name)}
    for given in (own, *map(_distribution_in, requirements)):
        pins.pop(given, None)
    with writing(os.fspath(work)):
        work.mkdir()
        (work / "pins.txt").write_text("".join(f"{name} @ {path.as_uri()}\n" for name, path in pins.items()))
    wanted = ["--only-binary", ":all:", "--constraint", (work / "pins.txt").as_uri(), "--", os.fspath(wheel)]
    wanted += requirements
    if uv := _preferred_uv(runtime.environ):
        _run_installer("uv", [uv, "pip", "install", *_uv_options(destination, work), *wanted], destination, runtime)
        _move_from_prefix(work / "prefix", environment)
    else:
        pip = [sys.executable, "-c", _PIP, destination.python_version, destination.tag.arch, "download"]
        _run_installer("pip", [*pip, *_pip_options(destination, work / "wheels"), *wanted], destination, runtime)
        downloads = sorted((work / "wheels").iterdir())
        _refuse_sources([os.fspath(path) for path in downloads], wheel)
        for path in downloads:
            environment.install(path, runtime.workers.check)


def link_as(path: str, name: str, runtime: Runtime) -> Path:
    """Return a temporary symlink called `name` to the file, since installers read a wheel's file name."""
    # pip and uv do not read a variant label yet.
    link = Path(runtime.scratch.path(), str(parse_name(name)[0]._replace(variant=None)))
    with writing(os.fspath(link)):
        link.parent.mkdir()
        link.symlink_to(os.path.abspath(path))
    return link


def _distribution_in(requirement: str) -> str:
    """Return the distribution name if the requirement is a wheel's path or URL, and otherwise an empty string."""
    match = re.search(r"(?:^|/)([\w.]+)-[^/]+\.whl(?:$|[#?\[\s;])", requirement)
    return canonicalize_name(match[1]) if match else ""


def _refuse_sources(requirements: Sequence[str], wheel: Path) -> None:
    """Refuse a folder, an sdist or a repository, which would be built for this machine and not for the target."""
    for text in requirements:
        location = text.partition(";")[0].strip()
        if ("/" in location or location.startswith(".")) and not re.search(r"\.whl(?:$|[#?\[])", location):
            name = parse_name(wheel.name)[0].distribution
            remedy = f"give a name or a wheel; for an extra of the wheel under test, write {name}[EXTRA]"
            message = f"the requirement {os.path.basename(location) or location} would have to be built"
            raise RefusedError(error(Code.INSTALL_FAILED, message, remedy=remedy))


def _preferred_uv(environ: Mapping[str, str]) -> str | None:
    """Return uv's path if the user has configured its index, or if there is no pip."""
    uv = which("uv", environ) or which(os.path.join(os.path.dirname(sys.executable), "uv"), environ)
    has_pip = find_spec("pip") is not None
    if not (uv or has_pip):
        remedy = "run `python -m pip install 'wheelfix[test]'` in wheelfix's environment, or put uv on PATH"
        raise MachineError(error(Code.TOOL_MISSING, "installing requirements needs pip or uv", remedy=remedy))
    return uv if not has_pip or any(_uv_index_settings(environ)) else None


def _uv_index_settings(environ: Mapping[str, str]) -> Iterator[object]:
    yield from map(environ.get, (*_UV_INDEX_VARIABLES, "UV_CONFIG_FILE"))
    configs = environ.get("XDG_CONFIG_HOME") or os.path.join(environ.get("HOME", "/"), ".config")
    for path in (Path("uv.toml"), Path(configs, "uv/uv.toml"), Path("/etc/uv/uv.toml")):
        yield re.search(r"index|find-links", _text(path))
    yield re.search(r"^\[\[tool\.uv\.index\]\]", _text(Path("pyproject.toml")), re.MULTILINE)


def _text(path: Path) -> str:
    return read_if_present(path, skip_forbidden=True).decode("utf-8", "replace")


def _pip_options(destination: InstallTarget, folder: Path) -> list[str]:
    options = ["--quiet", "--no-input", "--disable-pip-version-check", "--dest", os.fspath(folder)]
    options += ["--python-version", destination.python_version, "--implementation", "cp", "--abi", destination.abi]
    return [*options, *(f"--platform={platform}" for platform in destination.platforms)]


def _uv_options(destination: InstallTarget, work: Path) -> list[str]:
    """Return the options that install into `work`/prefix, with an interpreter there that describes the destination."""
    tag, python = destination.tag, work / "python"
    answers = [str(int(destination.abi.endswith("t"))), f"glibc 2.{tag.minor}", tag.arch]
    with writing(os.fspath(python)):
        start = shlex.join([sys.executable, "-I", "-B", "-c", _UV_PYTHON, *answers])
        python.write_bytes(os.fsencode(f'#!/bin/sh\nexec {start} "$@"\n'))
        python.chmod(0o755)
    options = ["--quiet", "--python", os.fspath(python), "--python-version", destination.python_version]
    options += ["--prefix", os.fspath(work / "prefix"), "--link-mode", "copy"]
    if tag.libc is not GLIBC:
        return [*options, "--python-platform", f"{tag.arch}-unknown-linux-musl"]
    # On musl, uv never asks for glibc's version. The option knows all the sysroots from conda-forge.
    is_known = tag.minor in GLIBC_MINORS
    return [*options, "--python-platform", f"{tag.arch}-manylinux_2_{tag.minor}"] if is_known else options


def _run_installer(name: str, command: Sequence[str], destination: InstallTarget, runtime: Runtime) -> None:
    temporary = runtime.scratch.path()
    with writing(temporary):
        os.mkdir(temporary)
    # An installer that is killed cannot remove its temporary files.
    environ = runtime.environ | {"TMPDIR": temporary, "PIP_REQUIRE_VIRTUALENV": "0"}
    outcome = execute(command, environ, check=runtime.workers.check)
    if outcome.status:
        lines = [line.strip() for line in outcome.stderr.splitlines() if line.strip()]
        details = [line for line in lines if not line.startswith("WARNING: Location")][-8:] or [outcome.reason]
        message = f"{name} cannot install the requirements for Python {destination.python_version} on {destination.tag}"
        raise RefusedError(error(Code.INSTALL_FAILED, message, details=tuple(details), remedy=_REMEDY))


def _move_from_prefix(prefix: Path, environment: VirtualEnvironment) -> None:
    """Move what uv installed into the environment. Its layout and shebangs are for the Python that runs wheelfix."""
    ours = os.fsencode(sys.executable)
    with writing(os.fspath(environment.folder)):
        for path in map(Path, files_under(prefix)):
            relative = re.sub(r"^lib(64)?/python[^/]+/site-packages/", "", os.fspath(path.relative_to(prefix)))
            is_in_site = prefix / relative != path
            target = (environment.site_packages if is_in_site else environment.folder) / relative
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.parent == prefix / "bin" and (script := path.read_bytes()).startswith(b"#!"):
                path.write_bytes(script.replace(ours, os.fsencode(environment.python), 1))
            path.replace(target)
