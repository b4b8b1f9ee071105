"""Find the licence of a library that no package owns. A file counts only if something ties it to the library."""

import os
import re

from wheelfix._loader.host import Host
from wheelfix._provenance.package import Package, files, is_licence_name, licences_in

#: Many projects install into these, so a licence file at the top of one could be anybody's.
_SHARED_PREFIXES = {"", "/usr", "/usr/local", "/opt", "/tmp", "/root", "/home"}
#: A folder with one of these is the Python project's own, or an environment.
_PYTHON_PROJECT_MARKERS = {"pyproject.toml", "setup.py", "pyvenv.cfg", "conda-meta"}


def _project(name: str) -> str:
    """Reduce a name to its project: libfoo.so.1, libfoo-2.so, Foo-1.2.3 and foo-1.2-HASH all give foo."""
    return re.split(r"\.so\b|[-_.]v?\d", name.lower())[0].removeprefix("lib")


def describe(host: Host, path: str) -> Package | None:
    """Return a package record with the library's licence texts, or None if none is found."""
    folder, _, name = path[len(host.root) :].rpartition("/")
    project = _project(name)
    if not project:
        return None
    match = re.fullmatch(r"(.*)/lib(?:32|64)?(?:/[^/]+-linux-[^/]+)?", folder)
    prefix = match[1] if match else folder
    texts = _by_name(host, folder, prefix, project) or _by_folder(host, folder, prefix, project)
    return Package(project, texts=texts) if texts else None


def _by_name(host: Host, folder: str, prefix: str, project: str) -> tuple[str, ...]:
    """Find licence texts named after the library: share/licenses/foo, share/doc/foo, LICENSE.foo."""
    for parent in (f"{prefix}/share/licenses", f"{prefix}/share/doc", f"{prefix}/share"):
        named = [f"{parent}/{name}" for name in host.listing(parent) if _project(name) == project]
        if len(named) == 1:
            texts = files(host, named) if parent.endswith("licenses") else licences_in(host, named[0])
            if texts:
                return texts
    beside = filter(is_licence_name, host.listing(folder))
    return files(host, (f"{folder}/{n}" for n in beside if project in map(_project, re.split(r"[-_.]", n))))


def _by_folder(host: Host, folder: str, prefix: str, project: str) -> tuple[str, ...]:
    """Find the nearest licence above the library, if its folder is named after it or holds no other project."""
    alone = all(_project(name).startswith(project) for name in host.listing(folder) if ".so" in name)
    here = folder
    for _ in range(4):
        if here in _SHARED_PREFIXES or _PYTHON_PROJECT_MARKERS.intersection(host.listing(here)):
            break
        parent, name = os.path.split(here)
        if texts := licences_in(host, here):
            # Environment modules and Homebrew install to NAME/VERSION.
            named = _project(os.path.basename(parent) if name[:1].isdigit() else name) == project
            return texts if named or (alone and here in (folder, prefix)) else ()
        here = parent.rstrip("/")
    return ()
