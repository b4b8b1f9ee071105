"""The lines by which a repaired package loads its providers' libraries from another site-packages.

An RPATH such as $ORIGIN/../host/lib reaches only the wheel's own site-packages, and only Python knows the others. Once
a library is loaded by its path, glibc gives it to each file that needs its SONAME. The lines run on Python 2.7 too.
"""

import ast
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

#: A missing library raises nothing here, since the package may work without the module, or load the library itself.
#: The second pass is for a library that needs a later one in a way that the repair could not see.
_LOAD = """
# Added by wheelfix: load the libraries that other distributions install, if those are in another folder of sys.path.
def {name}():
    import os, sys
    shared_libraries = {libraries}
    here = {here}
    sites = [site for site in [here] + sys.path if isinstance(site, str)]
    found, problems = [], {{}}
    for library, folders, provider in shared_libraries:
        paths = ((site, os.path.join(site or ".", folder, library)) for site in sites for folder in folders)
        site, path = next((pair for pair in paths if os.path.isfile(pair[1])), (None, None))
        if path:
            found.append((library, path, site))
        else:
            problems[library] = "install %s, since no folder of sys.path has %s/%s" % (provider, folders[0], library)
    for library, path, site in found * 2 if any(entry[2] != here for entry in found) else []:
        try:
            import ctypes
            try:
                ctypes.CDLL(library, getattr(os, "RTLD_NOLOAD", 4))
            except OSError:
                ctypes.CDLL(path, ctypes.RTLD_LOCAL)
            problems.pop(library, None)
        except (ImportError, OSError) as error:
            problems[library] = "%s cannot be loaded: %s" % (path, error)
"""
_EXPLAIN = """\
    from importlib import machinery
    class Explainer(machinery.ExtensionFileLoader):
        def create_module(self, spec):
            try:
                return machinery.ExtensionFileLoader.create_module(self, spec)
            except ImportError as error:
                problem = problems.get((error.msg or "").partition(":")[0])
                if problem:
                    error.msg += "; " + problem
                raise
"""
_IN_PYTHON_FILE = f"""{_LOAD}\
    if not problems or sys.version_info < (3, 5):
        return
{_EXPLAIN}\
    class Finder:
        def find_spec(self, name, path=None, target=None):
            spec = machinery.PathFinder.find_spec(name, path) if name in {{modules}} else None
            if spec and spec.loader.__class__ is machinery.ExtensionFileLoader:
                spec.loader = Explainer(name, spec.origin)
                return spec
    sys.meta_path.insert(0, Finder())
{{name}}()
del {{name}}

"""
#: Python prefers a package to an extension module of the same name. The module then takes the package's place.
_AS_PACKAGE = f"""{_LOAD}{_EXPLAIN}\
    from importlib import util
    paths = (os.path.dirname(__file__) + suffix for suffix in machinery.EXTENSION_SUFFIXES)
    path = next(filter(os.path.isfile, paths), None)
    if path is None:
        raise ImportError("%s is built for another Python" % __name__, name=__name__)
    loader = (Explainer if problems else machinery.ExtensionFileLoader)(__name__, path)
    spec = util.spec_from_file_location(__name__, path, loader=loader)
    del sys.modules[__name__]
    module = sys.modules[__name__] = util.module_from_spec(spec)
    loader.exec_module(module)
{{name}}()
"""
_TABLE = re.compile(rb"^    shared_libraries = (\[.*\])$", re.MULTILINE)


class SharedLibrary(NamedTuple):
    """A library of another distribution."""

    name: str
    #: The folders under site-packages that may hold it.
    folders: tuple[str, ...]
    #: What a user installs to get it.
    provider: str


def lines_for_file(prefix: str, up: str | None, libraries: Iterable[SharedLibrary], modules: Sequence[str]) -> str:
    """Return the lines to insert into a Python file, whose names start with `prefix`.

    `up` leads from the file's folder to the site-packages of the wheel's binaries, where a fixed path does. An import
    of one of `modules` that fails for lack of a library says what to install.
    """
    return _IN_PYTHON_FILE.format(
        name=f"{prefix}load", here=_here(up), libraries=_table(libraries), modules=ascii(list(modules))
    )


def loader_package(up: str, libraries: Iterable[SharedLibrary]) -> bytes:
    """Return NAME/__init__.py for an extension module NAME that no Python file of the wheel precedes."""
    return _AS_PACKAGE.format(name="load", here=_here(up), libraries=_table(libraries)).lstrip().encode()


def libraries_loaded_by(source: bytes) -> list[SharedLibrary]:
    """List the libraries that such lines in a Python file load, without running it."""
    libraries = []
    for table in _TABLE.findall(source):
        # The package's own code may have a line that looks the same.
        with suppress(ValueError, TypeError, SyntaxError, RecursionError):
            rows = ast.literal_eval(table.decode())
            libraries += [SharedLibrary(str(name), tuple(map(str, folders)), str(by)) for name, folders, by in rows]
    return libraries


def _here(up: str | None) -> str:
    # The kernel resolves `..` as it does for $ORIGIN, also where the package's folder is a symlink.
    return f'os.path.join(os.path.dirname(globals().get("__file__") or ""), {up!a})' if up else "None"


def _table(libraries: Iterable[SharedLibrary]) -> str:
    return ascii([tuple(library) for library in libraries])
