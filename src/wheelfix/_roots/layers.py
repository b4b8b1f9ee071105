"""Build the three layers of a sysroot, each in a folder of its own: the system libraries, a Python and a shell.

A layer's own dependencies are vendored under new names. Python's ctypes needs libffi, for example, and under its usual
name that copy would also satisfy a wheel that forgot to vendor libffi.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.edit import NO_EDIT, Edit
from wheelfix._elf.facts import Elf, read_if_elf
from wheelfix._elf.patch import Patcher
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import error
from wheelfix._platforms.libraries import is_glibc
from wheelfix._platforms.tables import system_libraries
from wheelfix._roots.catalog import DOWNLOADS, GLIBC_MINORS, OWN_SYSROOT_REMEDY, PYTHON, SHELL, LayerContents
from wheelfix._roots.conda import SUBDIRS, Channel, CondaPackage
from wheelfix._runtime.paths import exists, is_dir, is_symlink

_SHELL_PACKAGES = ("bash", "coreutils", "diffutils", "findutils", "gawk", "grep", "gzip", "sed", "tar", "which")
#: A process must not hold two of either, so Python shares the system's with the wheel.
_COMPILER_RUNTIME = ("libgcc_s.so.1", "libstdc++.so.6")
#: Some builds of SQLite need ICU, which needs a newer libstdc++ than an old sysroot has.
_WITHOUT_ICU = "icu <0a0"


def binary_at(path: Path) -> Elf | None:
    """Parse a program or shared library. Return None for any other file, and for a symlink."""
    return read_if_elf(path) if path.is_file() and not path.is_symlink() else None


class LayerBuilder:
    """Builds layers from conda packages. `progress` takes a download's size, and returns a callback for bytes done."""

    def __init__(self, channel: Channel, patcher: Patcher, progress: Callable[[int], Callable[[int], None]]) -> None:
        self._channel, self._patcher, self._progress = channel, patcher, progress

    def system(self, layer: Path, arch: str, minor: int) -> LayerContents:
        """Install glibc 2.`minor` and the other libraries that its tag allows, each in a release of about that age."""
        libraries = layer / "lib64"
        with self._glibc(layer, arch, minor) as sysroot:
            _copy_glibc(sysroot, libraries)
            shutil.copytree(sysroot / "usr/lib64/gconv", layer / "usr/lib64/gconv")
            if is_dir(sysroot / "usr/lib/locale/C.utf8"):
                shutil.copytree(sysroot / "usr/lib/locale/C.utf8", layer / "usr/lib/locale/C.utf8")
        loader = Path(ARCHES[arch].glibc_loader)
        if loader.parent.name != "lib64":
            _symlink(layer / loader.relative_to("/"), f"../lib64/{loader.name}")
        # For programs that run /usr/bin/env and the like. RHEL has its certificates at that path.
        _symlink(layer / "usr/bin", f"..{SHELL}/bin")
        _symlink(layer / "etc/pki/tls/certs/ca-bundle.crt", f"{PYTHON}/ssl/cacert.pem")
        _symlink(layer / "usr/share/zoneinfo", f"{PYTHON}/share/zoneinfo")
        (layer / "etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
        (layer / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        (layer / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n")
        (layer / "etc/group").write_text("root:x:0:\nnobody:x:65534:\n")
        return LayerContents(glibc=minor, versions=self._add_allowed_libraries(layer, arch, minor))

    def _add_allowed_libraries(self, layer: Path, arch: str, minor: int) -> dict[str, str]:
        """Return the release of each library. One that the channel lacks for this architecture is skipped."""
        table = _library_table(minor)
        public = {name for names, _ in table for name in names}
        versions = {}
        for names, specs in table:
            solutions = ((spec, self._channel.solve([spec], arch, f"2.{minor}", oldest=True)) for spec in specs)
            spec, packages = next((solution for solution in solutions if solution[1]), ("", None))
            if packages is None:
                continue
            with self._prefix(layer, packages, arch, "/usr") as prefix:
                private = _PrivateLibraries(prefix / "lib", layer / "lib64", "system", public, self._patcher)
                for name in names:
                    shutil.copy(prefix / "lib" / name, layer / "lib64")
                    private.vendor_for(layer / "lib64" / name)
                    versions[name] = _version(packages, spec.split()[0])
        return versions

    def python(self, layer: Path, arch: str, abi: str) -> LayerContents:
        """Install the newest patch release of the CPython with this ABI tag that runs on the oldest glibc."""
        minor = abi.removeprefix("cp3").rstrip("mt")
        specs = [f"python 3.{minor}.*", f"python_abi 3.{minor}.* *_{abi}"]
        for glibc in GLIBC_MINORS:
            if packages := self._channel.solve(specs, arch, f"2.{glibc}", constraints=[_WITHOUT_ICU]):
                break
        else:
            raise self._lacking(f"CPython {abi} for {arch}")
        with self._prefix(layer, packages, arch, PYTHON) as prefix:
            for folder in ("include", "ssl", "share/terminfo", "share/zoneinfo", *_subfolders(prefix, "lib")):
                if is_dir(prefix / folder):
                    unwanted = shutil.ignore_patterns("*.a", "config-3.*")
                    shutil.copytree(prefix / folder, layer / folder, symlinks=True, ignore=unwanted)
            private = _PrivateLibraries(prefix / "lib", layer / "lib", "python", _COMPILER_RUNTIME, self._patcher)
            for library in sorted(layer.glob("lib/*/**/*.so")):
                private.vendor_for(library)
            _symlink(layer / f"bin/python3.{minor}{'t' * abi.endswith('t')}", "python")
            shutil.copy(prefix / "bin/python", layer / "bin/python")
            # $ORIGIN in a program needs /proc, which a chroot lacks. This also makes conda's RPATH a RUNPATH.
            private.vendor_for(layer / "bin/python", Edit(search_path=(f"{PYTHON}/lib",), as_runpath=True))
        return LayerContents(glibc=glibc, versions={"python": _version(packages, "python")})

    def shell(self, layer: Path, arch: str) -> LayerContents:
        """Install bash and the usual utilities, with a glibc of their own, so that they run in any sysroot."""
        glibc = GLIBC_MINORS[0]
        packages = self._channel.solve(_SHELL_PACKAGES, arch, f"2.{glibc}")
        if packages is None:
            raise self._lacking(f"{', '.join(_SHELL_PACKAGES)} for {arch}")
        with self._glibc(layer, arch, glibc) as sysroot:
            _copy_glibc(sysroot, layer / "lib")
        loader = f"{SHELL}/lib/{os.path.basename(ARCHES[arch].glibc_loader)}"
        # Unlike a RUNPATH, an RPATH also applies when glibc loads its NSS modules.
        edit = Edit(interpreter=loader, search_path=(f"{SHELL}/lib",))
        with self._prefix(layer, packages, arch, SHELL) as prefix:
            shutil.copytree(prefix / "bin", layer / "bin", symlinks=True)
            private = _PrivateLibraries(prefix / "lib", layer / "lib", "shell", (), self._patcher)
            for program in sorted((layer / "bin").iterdir()):
                if (elf := binary_at(program)) and elf.interpreter:
                    private.vendor_for(program, edit)
        if not exists(layer / "bin/sh"):
            _symlink(layer / "bin/sh", "bash")
        return LayerContents(glibc=glibc, versions={"bash": _version(packages, "bash")})

    @contextmanager
    def _glibc(self, layer: Path, arch: str, minor: int) -> Iterator[Path]:
        name = f"sysroot_{SUBDIRS[arch]}"
        packages = self._channel.solve([f"{name} 2.{minor}.*"], arch, f"2.{minor}")
        if packages is None:
            raise self._lacking(f"glibc 2.{minor} for {arch}")
        alone = [package for package in packages if package.name.normalized == name]
        with self._prefix(layer, alone, arch, "/usr") as prefix:
            yield next(prefix.glob("*-conda-linux-gnu/sysroot"))

    @contextmanager
    def _prefix(self, layer: Path, packages: Sequence[CondaPackage], arch: str, seen_at: str) -> Iterator[Path]:
        """Install packages into a temporary conda prefix beside the layer, to copy from."""
        advance = self._progress(sum(package.size or 0 for package in packages))
        with tempfile.TemporaryDirectory(dir=layer.parent, ignore_cleanup_errors=True) as prefix:
            downloads = layer.with_name(DOWNLOADS)
            self._channel.install(packages, prefix, arch, seen_at=seen_at, downloads=downloads, advance=advance)
            yield Path(prefix)

    def _lacking(self, what: str) -> MachineError:
        remedy = f"name a fuller mirror with --conda-mirror, or {OWN_SYSROOT_REMEDY}"
        return MachineError(error(Code.NO_ROOT, f"{self._channel.name} has no {what}", remedy=remedy))


class _PrivateLibraries:
    """Vendors libraries from `source` into `folder`, with `label` in their names. Those in `public` are left alone."""

    def __init__(self, source: Path, folder: Path, label: str, public: Collection[str], patcher: Patcher) -> None:
        self._source, self._folder, self._label, self._public, self._patcher = source, folder, label, public, patcher

    def vendor_for(self, binary: Path, edit: Edit = NO_EDIT) -> None:
        """Vendor the dependencies of `binary`, point its DT_NEEDED entries at them, and also apply `edit` to it."""
        if (elf := binary_at(binary)) is None:
            return
        private = [name for name, _ in elf.needed if name not in self._public and (self._source / name).exists()]
        edit = edit._replace(renames=tuple((name, self._vendor(name)) for name in private))
        if edit != NO_EDIT:
            path = os.fspath(binary)
            with self._patcher.patched(path, path, elf, edit, self._patcher.runtime.scratch) as (file, _):
                data = file.read_at(0, file.size)
            binary.chmod(0o755)
            binary.write_bytes(data)

    def _vendor(self, name: str) -> str:
        private = name.replace(".so", f"-{self._label}.so", 1)
        copy = self._folder / private
        if not copy.exists():
            shutil.copyfile(self._source / name, copy)
            self.vendor_for(copy, Edit(soname=private))
        return private


def _library_table(minor: int) -> list[tuple[list[str], list[str]]]:
    """Read libraries.tsv: each group of libraries, and the packages that have it for this glibc, the best first."""
    heading, *rows = (line.split("\t") for line in Path(__file__).with_name("libraries.tsv").read_text().splitlines())
    return [(row[0].split(), row[heading.index(f"2.{minor}")].split("|")) for row in rows]


def _copy_glibc(sysroot: Path, folder: Path) -> None:
    """Copy the glibc libraries that a tag allows, with the loader and the NSS modules for users and hosts."""
    folder.mkdir()
    for path in (sysroot / "lib64").iterdir():
        is_wanted = path.name in system_libraries() or path.name.startswith(("ld", "libnss_files.", "libnss_dns."))
        if is_wanted and is_glibc(path.name):
            shutil.copy(path, folder)


def _subfolders(prefix: Path, folder: str) -> list[str]:
    return [f"{folder}/{path.name}" for path in (prefix / folder).iterdir() if is_dir(path) and not is_symlink(path)]


def _symlink(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def _version(packages: Sequence[CondaPackage], name: str) -> str:
    return next(str(package.version) for package in packages if package.name.normalized == name)
