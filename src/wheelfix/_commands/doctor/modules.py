"""Find the extension modules that a module's name, a distribution's name or an environment stands for."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from wheelfix._commands.doctor.binary import read_binary
from wheelfix._commands.doctor.python import Python
from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError, usage
from wheelfix._model.findings import Finding, error
from wheelfix._model.text import abbreviate
from wheelfix._platforms.pythons import split_suffix
from wheelfix._provenance.environment import Distribution, Environment
from wheelfix._runtime.paths import exists, files_under, is_dir, is_file, list_folder, real_path
from wheelfix._wheel.contents import has_init_function


def tagged_suffix(path: str) -> str | None:
    """Return a file's suffix if it is that of a module for one Python."""
    module, suffix = split_suffix(path) or (path, None)
    return path.removeprefix(module) if suffix and suffix.python else None


def is_environment(path: str) -> bool:
    """Tell whether a path is a virtual environment, a conda environment or another prefix with a Python."""
    return any(is_file(os.path.join(path, name)) for name in ("pyvenv.cfg", "bin/python"))


def modules_of_environment(python: Python) -> list[str]:
    """List the extension modules in the site-packages folders, and those for another Python that have no stand-in."""
    sites = dict.fromkeys(real_path(site) for site in python.path if os.path.isabs(site) and _is_site(site))
    files = [path for site in sites for path in _importable_files(site)]
    modules = [path for path in files if _is_module(path, python)]
    served = {_stem(path) for path in (*modules, *(path for path in files if path.endswith(".py")))}
    return [*modules, *(path for path in files if tagged_suffix(path) and _stem(path) not in served)]


def modules_of_name(name: str, python: Python) -> list[str]:
    """List the extension modules of a module, a package or a distribution or, if it has none, its other binaries.

    `python` has been asked for that module.
    """
    installed = Environment([site for site in python.path if site])
    distribution = installed.get(canonicalize_name(name))
    if python.origin is None and distribution is None:
        raise RefusedError(_not_found(name, python))
    files = [path for top in python.folders for path in sorted(files_under(top), key=os.path.split)]
    paths = [python.origin] if python.origin and python.origin.endswith(".so") else []
    if not paths and python.origin:
        # cffi, for one, keeps its extension module outside its package.
        for owner in owners_of(python.origin, installed):
            files += [path for path in _binaries(owner) if os.path.dirname(path) == owner.site]
    paths += [path for path in files if _is_module(path, python)]
    if not paths and distribution:
        files += _binaries(distribution)
        paths = [path for path in files if _is_module(path, python)]
    if not paths:
        if foreign := sorted(set(filter(tagged_suffix, map(os.path.basename, files)))):
            raise RefusedError(wrong_python(foreign, python))
        owners = [distribution] if distribution else owners_of(python.origin, installed) if python.origin else []
        paths = [path for owner in owners for path in _own_libraries(owner) or _programs(owner)]
    if not paths:
        what = "is built into the interpreter" if python.origin == "built-in" else "has no compiled file"
        raise usage(f"{name} {what}, so there is no binary to examine", "name the module or file that fails")
    return list(dict.fromkeys(os.path.join(os.getcwd(), path) for path in paths))


def owners_of(path: str, installed: Environment) -> list[Distribution]:
    """List the distributions whose RECORD has this file."""
    folder, name = os.path.split(path)
    # Only the folder is resolved, since an installer may have made the file a link to its cache.
    real = os.path.join(os.path.realpath(folder), name)
    return [one for one in installed.all() if PurePosixPath(os.path.relpath(real, one.site)) in one.files]


def wrong_python(paths: Sequence[str], python: Python) -> Finding:
    """Return the error for modules with another Python's suffix."""
    message = f"{python.name} does not import {abbreviate(paths)}: the suffix is another Python's"
    details = (f"it imports {', '.join(f'*{suffix}' for suffix in python.suffixes)}",)
    remedy = "install the build for this Python, or name the other interpreter with --python"
    return error(Code.WRONG_INTERPRETER, message, file=paths[0], details=details, remedy=remedy)


def _is_site(folder: str) -> bool:
    """Tell whether packages are installed in a folder of sys.path. The others hold the standard library, or sources."""
    is_named_so = os.path.basename(folder) in ("site-packages", "dist-packages")
    return is_dir(folder) and (is_named_so or any(name.endswith(".dist-info") for name in list_folder(folder)))


def _importable_files(site: str) -> Iterator[str]:
    """Yield the files of the packages under a folder. A package may be a link, as Spack and Nix make them."""
    for name in list_folder(site):
        top = os.path.join(site, name)
        if not is_dir(top):
            yield top
        elif name.isidentifier():
            for path in files_under(top):
                if all(part.isidentifier() for part in os.path.relpath(path, top).split("/")[:-1]):
                    yield path


def _stem(path: str) -> tuple[str, str]:
    folder, name = os.path.split(path)
    return folder, name.partition(".")[0]


def _binaries(distribution: Distribution) -> list[str]:
    return sorted(os.path.join(distribution.site, path) for paths in distribution.libraries.values() for path in paths)


def _own_libraries(distribution: Distribution) -> list[str]:
    """List the libraries that ctypes or cffi may open. A vendored one is examined with the file that needs it."""
    return [path for path in _binaries(distribution) if not os.path.dirname(path).endswith(".libs")]


def _programs(distribution: Distribution) -> list[str]:
    """List the compiled programs, in the environment's bin folder or in a package."""
    programs = []
    for path in (os.path.normpath(os.path.join(distribution.site, file)) for file in distribution.files):
        with suppress(RefusedError):
            programs += [path] if read_binary(path, path).is_program else []
    return programs


def _is_module(path: str, python: Python) -> bool:
    stem, _, suffix = os.path.basename(path).partition(".")
    if suffix != "so":
        # mypyc names a package's shared module after a hash, which may start with a digit.
        return f".{suffix}" in python.suffixes and f"_{stem}".isidentifier()
    try:
        return has_init_function(path, read_binary(path, path))
    except RefusedError as refusal:
        # A file that cannot be read may be a module, so it gets a report.
        return isinstance(refusal.__cause__, OSError) and exists(path)


def _not_found(module: str, python: Python) -> Finding:
    start, folders = f"{module.rpartition('.')[2]}.", python.folders or ([] if "." in module else python.path)
    paths = (os.path.join(folder, name) for folder in folders for name in Host().listing(folder or "."))
    if foreign := [path for path in paths if os.path.basename(path).startswith(start) and path.endswith(".so")]:
        return wrong_python(foreign, python)
    message = f"{module} is no file, and no module or distribution that {python.name} can find"
    return error(Code.MODULE_NOT_FOUND, message, remedy="check the name, or name another interpreter with --python")
