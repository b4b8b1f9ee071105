"""Find the paths that a library puts together from parts, so that no string holds the whole of one.

vips has "%s/vips-modules-%d.%d", Qt has "lib/qt5/plugins", and gdk-pixbuf has only "gdk-pixbuf-2.0". The search starts
from the folders that are installed near the library, and asks whether its strings mention them.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from wheelfix._elf.strings import Strings, strings_with
from wheelfix._loader.dlopen import opens_libraries
from wheelfix._loader.graph import Binary
from wheelfix._loader.host import Host
from wheelfix._provenance.privacy import is_under
from wheelfix._resources.locations import Location, is_folder, is_named_after, project_name

#: These serve whoever builds against a library.
_DEVELOPMENT_FOLDERS = {"bin", "include", "src", "doc", "examples", "tests", "mkspecs", "cmake", "pkgconfig"}
#: With these, a library learns a folder that none of its strings names.
_LOCATING_FUNCTIONS = {"dladdr", "dladdr1", "dlinfo", "dl_iterate_phdr", "g_get_system_data_dirs"}
_CONVERSION = re.compile(r"%[-\d.*]*[lz]*[sdiu]")


def assembled_paths(
    host: Host, binary: Binary, library: Location, source: str | None, strings: Strings, folders: Sequence[str]
) -> list[str]:
    """List the paths in the nearby `folders` that the library may put together. `source` names its source package."""
    if not folders or binary.host_path is None:
        return []
    texts = strings_with(binary.host_path, {_literal_start(posixpath.basename(folder)) for folder in folders})
    # A path may stand in a list or a template, such as "<prefix:lib/aspell>".
    texts = {part for text in texts for part in re.split(r"[:;=<>{}\"']", text) if part == text or "/" in part}
    found: set[str] = set()
    for folder in folders:
        base, name = posixpath.split(folder)
        for text in texts:
            if "/" in text:
                found.update(_completed(host, folder, _components(text)))
            elif _is_named_by(name, _CONVERSION.sub("*", text)) and is_named_after(name, library, source):
                # A project's bare name is common in its strings, so there must be a base to join it to.
                knows_base = base in strings.paths or library.prefix in strings.paths or _locates_folders(binary)
                if knows_base and (base != library.folder or opens_libraries(binary.elf)):
                    found.add(folder)
    # A folder such as lib/qt5 is named only as the base of those in it.
    inner = [path for path in found if is_folder(host, path)]
    return sorted(
        path
        for path in found
        if not (any(other != path and is_under(other, path) for other in inner) and _is_mostly_folders(host, path))
        and _DEVELOPMENT_FOLDERS.isdisjoint(path[len(library.prefix) :].split("/"))
    )


def namesakes(folders: Iterable[str], library: Location, source: str | None) -> Iterator[str]:
    """Yield those of the folders near a library that bear its name."""
    for folder in folders:
        base, name = posixpath.split(folder)
        if base != library.prefix and is_named_after(name, library, source):
            yield folder


def in_system_data(host: Host, binary: Binary) -> list[str]:
    """List the folders that a library finds through GLib's XDG folders, under the name of a library that it needs.

    Enchant's plugin for libhunspell finds the system's dictionaries so, also from a conda environment.
    """
    if binary.host_path is None or all(s.name != "g_get_system_data_dirs" for s in binary.elf.symbols.imports):
        return []
    names = {project_name(entry.name) for entry in binary.elf.needed}.intersection(host.listing("/usr/share"))
    return [f"/usr/share/{name}" for name in sorted(names & strings_with(binary.host_path, names))]


def mentioned(host: Host, file: str, paths: Sequence[str]) -> Iterator[str]:
    """Yield those of the paths that the binary in `file` names, whole or from some folder on."""
    texts = strings_with(file, {posixpath.basename(path) for path in paths})
    for path in paths:
        name = posixpath.basename(path)
        for text in texts:
            parts = _components(text)
            # A bare word such as "private" says nothing about a folder of that name.
            if name in parts and ("/" in text or not is_folder(host, path)):
                at = parts.index(name) + 1
                rest = takewhile(_is_literal, parts[at:])
                if path.endswith("/" + "/".join(parts[:at])) and host.real(posixpath.join(path, *rest)):
                    yield path
                    break


def _completed(host: Host, folder: str, parts: list[str]) -> Iterator[str]:
    """Yield the path that a relative one stands for, if it leads through the folder."""
    base, name = posixpath.split(folder)
    for at, part in enumerate(parts):
        if _is_named_by(name, part) and f"{base}/".endswith("/".join(["", *parts[:at], ""])):
            path = posixpath.normpath(posixpath.join(folder, *takewhile(_is_literal, parts[at + 1 :])))
            yield from [path] if host.real(path) else ()


def _components(text: str) -> list[str]:
    """Split a path or a format, without what stands for the folder that it is joined to. A conversion becomes `*`."""
    parts = [part for part in _CONVERSION.sub("*", text).split("/") if part]
    while parts and parts[0] in (".", "..", "*"):
        del parts[0]
    return parts


def _is_named_by(name: str, part: str) -> bool:
    # fnmatch compiles each pattern, and most parts are plain words.
    return name == part or (not _is_literal(part) and part.startswith(_literal_start(name)) and fnmatchcase(name, part))


def _is_literal(part: str) -> bool:
    return "*" not in part


def _literal_start(name: str) -> str:
    """Return a name up to its version, which a format may fill in."""
    start = re.split(r"\d", name)[0]
    return start if len(start) > 2 else name


def _is_mostly_folders(host: Host, path: str) -> bool:
    names = host.listing(path)
    return 2 * sum(is_folder(host, f"{path}/{name}") for name in names) > len(names)


def _locates_folders(binary: Binary) -> bool:
    return any(symbol.name in _LOCATING_FUNCTIONS for symbol in binary.elf.symbols.imports)
