"""A virtual environment for a Python that need not run on this machine, and wheels installed into it."""

import configparser
import os
import shlex
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from zipfile import BadZipFile

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.sources import WheelFile
from installer.utils import parse_wheel_filename

from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import error
from wheelfix._runtime.scratch import writing
from wheelfix._wheel.places import Place

#: `python -m pytest` puts the project's folder first on sys.path, where the package's source may lie.
_PREFER_INSTALLED = '''\
"""Written by wheelfix: import the wheel under test from site-packages, even where its source comes first."""
import os
import sys
from importlib.machinery import PathFinder


class InstalledFirst:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, [os.path.dirname(__file__)]) if name in {names!a} else None
        if spec and spec.submodule_search_locations is not None:
            # A namespace package would search sys.path again.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec


sys.meta_path.insert(sys.meta_path.index(PathFinder), InstalledFirst)
'''


class VirtualEnvironment:
    """Its files are in `folder`, and its programs know that folder as `seen_at`.

    `python_name` is what the interpreter's folder under lib/ is called, such as python3.11 or python3.13t.
    """

    def __init__(self, folder: Path, seen_at: str, python_name: str) -> None:
        self.folder, self._seen_at, self._python_name = folder, seen_at, python_name
        self.site_packages = folder / "lib" / python_name / "site-packages"
        #: As its programs know it.
        self.python = f"{seen_at}/bin/python"

    def path_of(self, place: Place) -> str:
        """Where its programs find a member of an installed wheel."""
        return self._seen_at + place.in_venv(self._python_name)

    def create(self, base: str, emulator: Sequence[str] = (), shell: str = "/bin/sh") -> None:
        """Make it an environment of the interpreter at `base`. With `emulator`, that qemu command starts it."""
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
        check()
        headers = self.folder / "include/site" / self._python_name / parse_wheel_filename(wheel.name).distribution
        folders = {"purelib": self.site_packages, "platlib": self.site_packages, "headers": headers}
        folders |= {"scripts": self.folder / "bin", "data": self.folder}
        scheme = {name: os.fspath(folder) for name, folder in folders.items()}
        destination = SchemeDictionaryDestination(scheme, self.python, "posix", overwrite_existing=True)
        try:
            with writing(os.fspath(self.folder)), warnings.catch_warnings(), WheelFile.open(wheel) as source:
                # It warns of each __pycache__ that it passes over.
                warnings.simplefilter("ignore", RuntimeWarning)
                installer.install(source, destination, {})
        except (InstallerError, BadZipFile, ValueError, KeyError, AssertionError, configparser.Error) as cause:
            message = f"{wheel.name} cannot be installed: {cause!r}"
            raise RefusedError(error("install-failed", message, remedy="`wheelfix check` may say why")) from cause

    def prefer_installed(self, names: Sequence[str]) -> None:
        """Have these top-level modules come from this environment, whatever is earlier on sys.path."""
        with writing(os.fspath(self.site_packages)):
            (self.site_packages / "_wheelfix_test.py").write_text(_PREFER_INSTALLED.format(names=tuple(names)))
            (self.site_packages / "_wheelfix_test.pth").write_text("import _wheelfix_test\n")
